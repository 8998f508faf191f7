/* The model families' conventions for tensor names. */
#include "catalog/layer_name.h"

static bool is_layer_word(wm_text segment)
{
    static const char *const endings[] = {"layers", "layer", "blocks", "block"};
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        if (wm_text_ends(segment, endings[i])) {
            return true;
        }
    }
    return wm_text_is(segment, "h") || wm_text_is(segment, "blk") ||
           wm_text_is(segment, "attentions");
}

bool wm_parse_layer_name(const char *name, const wm_text *stack, wm_layer_name_parts *parts)
{
    bool found = false;
    wm_text previous = {name, 0};
    const char *dot;
    for (const char *at = name; (dot = strchr(at, '.')) != NULL; at = dot + 1) {
        const char *end = at;
        uint64_t number;
        if (wm_parse_digits(&end, &number) && end == dot) {
            wm_text before = {name, at == name ? 0 : (size_t)(at - name) - 1};
            bool certain = stack ? wm_text_equal(before, *stack) : is_layer_word(previous);
            if (certain || (!found && !stack)) {
                *parts = (wm_layer_name_parts){before.size, (size_t)(dot - name), number, certain};
                found = true;
            }
            if (certain) {
                break;
            }
        }
        previous = (wm_text){at, (size_t)(dot - at)};
    }
    return found;
}

bool wm_is_embedding_name(const char *name)
{
    /* GPT-NeoX calls its head "embed_out". */
    static const char *const globs[] = {"*embed*",       "*embd*",          "*_emb.*",
                                        "emb.*",         "*wte.*",          "*wpe.*",
                                        "shared.weight", "*.shared.weight", "token_types.*"};
    return wm_any_glob_matches(globs, COUNT_OF(globs), name) && !strstr(name, "embed_out");
}

static bool is_optimizer_word(wm_text segment)
{
    return wm_text_is(segment, "optim") || wm_text_is(segment, "opt_state") ||
           wm_text_starts(segment, "optimizer") || wm_text_starts(segment, "optim_");
}

/* What torch's optimizers keep under "state", whatever the key before that is. */
static bool is_optimizer_slot(const char *name)
{
    static const char *const globs[] = {"*.step", "*exp_avg", "*exp_avg_sq", "*.momentum_buffer"};
    return wm_any_glob_matches(globs, COUNT_OF(globs), name);
}

size_t wm_optimizer_key_size(const char *name)
{
    const char *dot;
    for (const char *at = name; (dot = strchr(at, '.')) != NULL; at = dot + 1) {
        wm_text segment = {at, (size_t)(dot - at)};
        if (*at == 'o' && is_optimizer_word(segment)) {
            return (size_t)(dot - name);
        }
        if (wm_text_is(segment, "state") && is_optimizer_slot(dot)) {
            return at > name + 1 ? (size_t)(at - 1 - name) : (size_t)(dot - name);
        }
    }
    return 0;
}
