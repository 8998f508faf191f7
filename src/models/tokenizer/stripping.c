/* llama.cpp's rule for the white space after added tokens. */
#include "tokenizer/stripping.h"

#include "catalog/ledger.h"

#define NAME_KEY "general.name"
#define PHI3 "Phi-3"

static const char *const exempt[] = {"<unk>", "<s>", "<|endoftext|>"};

bool wm_token_has_rstrip(const wm_token *token)
{
    return wm_token_is_added(token) &&
           !wm_any_glob_matches(exempt, COUNT_OF(exempt), token->text.data);
}

/* With "Phi-3" in its name, llama.cpp refuses a model that lacks one of these. */
static bool has_expected_tokens(const wm_vocabulary *vocabulary)
{
    for (size_t i = 0; i < COUNT_OF(exempt); i++) {
        if (wm_vocabulary_find(vocabulary, wm_text_of(exempt[i])) == WM_NO_TOKEN) {
            return false;
        }
    }
    return vocabulary->algorithm == WM_ALGORITHM_SENTENCEPIECE &&
           wm_vocabulary_find(vocabulary, wm_text_of("</s>")) != WM_NO_TOKEN;
}

bool wm_rstrip_rule_fits(const wm_vocabulary *vocabulary, const wm_name_set *stripping)
{
    if (!stripping->count || !has_expected_tokens(vocabulary)) {
        return false;
    }
    size_t mismatches = 0;
    for (size_t id = 0; id < vocabulary->tokens.count; id++) {
        const wm_token *token = &vocabulary->tokens.items[id];
        mismatches += wm_token_has_rstrip(token) != (wm_name_set_has(stripping, token->text));
    }
    return mismatches < stripping->count;
}

/* The length of "Phi-3" or "Phi3", in any case, if the text begins with it. */
static size_t phi3_at(const char *text)
{
    if (wm_glob_matches("[Pp][Hh][Ii]3*", text)) {
        return strlen("phi3");
    }
    return wm_glob_matches("[Pp][Hh][Ii]-3*", text) ? strlen("phi-3") : 0;
}

static bool has_phi3(const char *name)
{
    while (*name && !phi3_at(name)) {
        name++;
    }
    return *name;
}

/* These two give NULL when memory runs out. */
static const char *with_phi3(wm_arena *arena, const char *name)
{
    if (!name) {
        return PHI3;
    }
    if (strstr(name, "Phi 3")) {
        return wm_text_replacing(arena, wm_text_of(name), "Phi 3", PHI3).data;
    }
    return has_phi3(name) ? name : wm_arena_format(arena, "%s (" PHI3 ")", name);
}

static const char *without_phi3(wm_arena *arena, const char *name)
{
    wm_builder out = {.arena = arena};
    while (*name) {
        size_t length = phi3_at(name);
        if (length) {
            wm_builder_format(&out, "%.3s 3", name);
            name += length;
        } else {
            wm_builder_add(&out, name++, 1);
        }
    }
    return out.failed ? NULL : out.items;
}

wm_status wm_set_name_for_rstrip(const wm_vocabulary *vocabulary)
{
    wm_catalog *draft = vocabulary->draft;
    const char *name = wm_value_string(wm_member_value(&draft->metadata, NAME_KEY));
    if (vocabulary->strips_spaces) {
        name = with_phi3(draft->arena, name);
    } else if (name && has_phi3(name)) {
        name = without_phi3(draft->arena, name);
    } else {
        return WM_STATUS_OK;
    }
    TRY_ALLOC(name, vocabulary->error);
    return wm_put_member(draft->arena, &draft->metadata, NAME_KEY, wm_name_value(name),
                         vocabulary->error);
}

bool wm_name_implies_rstrip(const wm_vocabulary *vocabulary, const wm_value *metadata)
{
    const char *name = wm_find_string(metadata, NAME_KEY);
    return name && has_phi3(name) && has_expected_tokens(vocabulary);
}
