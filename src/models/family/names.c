/* Strips, expands and matches tensor names. */
#include "family/names.h"

#include <stdio.h>

#include "catalog/layer_name.h"

/* What a model's class, a multimodal wrapper, PEFT, DDP and a trainer's checkpoint put first. */
static const char *const prefixes[] = {"model.",       "language_model.", "text_model.",
                                       "transformer.", "base_model.",     "module.",
                                       "app.",         "state_dict.",     "llm."};
/* What wrappers put before a vision tower. */
static const char *const tower_prefixes[] = {"vision_tower.", "vision_model.", "visual."};
/* What torch.compile, FSDP, activation checkpointing and PEFT put anywhere. */
static const char *const infixes[] = {"_orig_mod.", "_fsdp_wrapped_module.",
                                      "_checkpoint_wrapped_module.", "base_layer."};

const char *wm_tensor_place(const wm_catalog *catalog, const wm_tensor *tensor)
{
    return tensor->source ? tensor->source->name : wm_catalog_title(catalog);
}

static size_t length_of_any(const char *const *segments, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++) {
        if (*name == *segments[i] && wm_starts_with(name, segments[i])) {
            return strlen(segments[i]);
        }
    }
    return 0;
}

static size_t length_to_skip(const wm_family *family, const char *rest, bool is_first)
{
    size_t length = length_of_any(infixes, COUNT_OF(infixes), rest);
    if (!length && is_first) {
        length = length_of_any(prefixes, COUNT_OF(prefixes), rest);
    }
    if (!length && is_first && family->flags & WM_FAMILY_PROJECTOR) {
        length = length_of_any(tower_prefixes, COUNT_OF(tower_prefixes), rest);
    }
    if (!length && is_first && family->root) {
        length = length_of_any(&family->root, 1, rest);
    }
    return length;
}

static void append(wm_short_name *name, size_t *size, const char *text, size_t length)
{
    if (length >= sizeof name->text - *size) {
        length = sizeof name->text - *size - 1;
    }
    memcpy(name->text + *size, text, length);
    *size += length;
    name->text[*size] = '\0';
}

wm_short_name wm_bare_name(const wm_family *family, const char *name)
{
    wm_short_name bare = {""};
    size_t size = 0;
    while (*name) {
        size_t length = length_to_skip(family, name, !size);
        if (length) {
            name += length;
            continue;
        }
        if (!size && family->saved_layers && wm_starts_with(name, family->saved_layers)) {
            append(&bare, &size, "layers.", strlen("layers."));
            name += strlen(family->saved_layers);
        }
        /* TensorFlow's names for the parts of a norm. */
        if (wm_ends_with(bare.text, "Norm.") && strcmp(name, "gamma") == 0) {
            name = "weight";
        } else if (wm_ends_with(bare.text, "Norm.") && strcmp(name, "beta") == 0) {
            name = "bias";
        }
        length = strcspn(name, ".");
        length += name[length] == '.';
        append(&bare, &size, name, length);
        name += length;
    }
    return bare;
}

wm_short_name wm_expand_name(const char *pattern, uint64_t layer, uint64_t expert, bool is_bias)
{
    wm_short_name name = {""};
    size_t size = 0;
    while (*pattern) {
        size_t plain = strcspn(pattern, "#<@*");
        append(&name, &size, pattern, plain);
        pattern += plain;
        char filling[24] = "";
        if (*pattern == '*') {
            snprintf(filling, sizeof filling, "%s", is_bias ? "bias" : "weight");
        } else if (*pattern) {
            uint64_t number = *pattern == '@' ? expert : layer - (*pattern == '<');
            snprintf(filling, sizeof filling, "%" PRIu64, number);
        }
        append(&name, &size, filling, strlen(filling));
        pattern += *pattern != '\0';
    }
    return name;
}

bool wm_name_fits(const char *pattern, const char *bare_name)
{
    for (; *pattern && *pattern != '*'; pattern++) {
        uint64_t number;
        bool is_number = strchr("#<@", *pattern);
        if (is_number ? !wm_parse_digits(&bare_name, &number) : *bare_name++ != *pattern) {
            return false;
        }
    }
    if (*pattern) {
        return strcmp(bare_name, "weight") == 0 || strcmp(bare_name, "bias") == 0;
    }
    return !*bare_name;
}

bool wm_is_in_mtp_layer(const wm_hparams *hp, const char *name)
{
    wm_layer_name_parts parts;
    return wm_parse_layer_name(name, NULL, &parts) && parts.certain &&
           parts.number >= hp->layer_count && parts.number - hp->layer_count < hp->mtp_layer_count;
}
