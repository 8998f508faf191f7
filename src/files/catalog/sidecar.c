/* Opens the files beside a model. */
#include "catalog/sidecar.h"

#include <math.h>

#include "syntax/json.h"

bool wm_is_vocabulary_file(const char *name)
{
    return wm_globs_match(
        GLOBS("tokenizer.json", "*.model", "*.model.v*", "tekken.json", "vocab.*", "*.tiktoken"),
        name);
}

bool wm_is_tokenizer_file(const char *name)
{
    return wm_is_vocabulary_file(name) ||
           wm_globs_match(GLOBS("tokenizer_config.json", "special_tokens_map.json",
                                "added_tokens.json", "merges.txt", "*chat_template*"),
                          name);
}

static const wm_overlay *overlay_of(const wm_settings *settings)
{
    const wm_overlay *overlay = settings->overlay;
    return overlay && overlay->folder == settings->folder ? overlay : NULL;
}

static wm_status open_overlaid(const wm_settings *settings, const wm_settings *other,
                               wm_arena *arena, const char *name, wm_source **source,
                               wm_error *error)
{
    wm_settings place = *other;
    place.owner = settings->owner;
    return wm_sidecar_open(&place, arena, name, source, error);
}

wm_status wm_overlay_tokenizer(wm_settings *settings, const wm_settings *adapter, wm_error *error)
{
    static const char *const markers[] = {"tokenizer.json",
                                          "tokenizer.model",
                                          "vocab.json",
                                          "vocab.txt",
                                          "spiece.model",
                                          "tekken.json",
                                          "tiktoken.model",
                                          "sentencepiece.bpe.model",
                                          "chat_template.jinja",
                                          "tokenizer_config.json",
                                          "generation_config.json"};
    wm_overlay *overlay = settings->overlay;
    for (size_t i = 0; i < COUNT_OF(markers); i++) {
        wm_source *source;
        TRY(open_overlaid(settings, adapter, &settings->owner->arena, markers[i], &source, error));
        if (source && (wm_is_vocabulary_file(markers[i]) || !overlay->has_tokens)) {
            overlay->tokenizer = adapter;
            overlay->has_tokens = wm_is_vocabulary_file(markers[i]);
            break;
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_sidecar_open(const wm_settings *settings, wm_arena *arena, const char *name,
                          wm_source **source, wm_error *error)
{
    const wm_overlay *overlay = overlay_of(settings);
    *source = NULL;
    if (overlay && overlay->tokenizer &&
        (wm_is_tokenizer_file(name) || strcmp(name, "generation_config.json") == 0)) {
        TRY(open_overlaid(settings, overlay->tokenizer, arena, name, source, error));
        if (*source || (overlay->has_tokens && wm_is_tokenizer_file(name))) {
            return WM_STATUS_OK;
        }
    }
    if (!settings->folder) {
        return WM_STATUS_OK;
    }
    const char *path = wm_path_join(arena, settings->folder, name);
    TRY_ALLOC(path, error);
    const wm_store *store = settings->store;
    TRY(wm_store_open_if_there(store, arena, path, source, error));
    if (*source) {
        /* The store may not be the model's own, as for a tokenizer from elsewhere. */
        return wm_inputs_add(settings->owner->inputs, *source, error);
    }
    if (store->check_absent) {
        return store->check_absent(store, arena, path, error);
    }
    return WM_STATUS_OK;
}

/* With a text_config, the outer config gets only keys that it has, and booleans (the tying). */
static wm_status change_config(const wm_members *changes, wm_arena *arena, wm_value *config,
                               wm_error *error)
{
    wm_value *text = (wm_value *)wm_value_find(config, "text_config");
    bool is_wrapper = wm_value_type_of(text) == WM_VALUE_OBJECT;
    wm_members members = {(wm_member *)config->as.members, config->count, config->count};
    if (is_wrapper) {
        TRY(change_config(changes, arena, text, error));
    }
    for (size_t i = 0; i < changes->count; i++) {
        const wm_member *change = &changes->items[i];
        if (!is_wrapper || change->value.type == WM_VALUE_BOOL ||
            wm_find_member(&members, change->key)) {
            TRY(wm_put_member(arena, &members, change->key, change->value, error));
        }
    }
    *config = wm_object_value(&members);
    return WM_STATUS_OK;
}

wm_status wm_sidecar_json(const wm_settings *settings, wm_arena *arena, const char *name,
                          const wm_value **value, wm_error *error)
{
    wm_source *source;
    *value = NULL;
    TRY(wm_sidecar_open(settings, arena, name, &source, error));
    if (!source) {
        return WM_STATUS_OK;
    }
    wm_value *parsed = ARENA_NEW(arena, wm_value);
    TRY_ALLOC(parsed, error);
    TRY(wm_json_read_file(source, &settings->limits, arena, parsed, error));
    *value = parsed;
    if (overlay_of(settings) && parsed->type == WM_VALUE_OBJECT && !strcmp(name, "config.json")) {
        return change_config(&settings->overlay->config, arena, parsed, error);
    }
    return WM_STATUS_OK;
}

/* Coerces strings to numbers and booleans, in place: the freshly parsed tree is not yet shared. */
static wm_status coerce_values(const wm_limits *limits, wm_arena *arena, wm_value *value,
                               wm_error *error)
{
    for (size_t i = 0; wm_value_key(value, i); i++) {
        TRY(coerce_values(limits, arena, (wm_value *)&value->as.members[i].value, error));
    }
    const char *text = wm_value_string(value);
    if (text && (wm_glob_matches("[Tt]rue", text) || wm_glob_matches("[Ff]alse", text))) {
        *value = wm_bool_value(text[1] == 'r');
    } else if (text && wm_is_digit(text[*text == '-'])) {
        wm_value number;
        wm_status status =
            wm_json_read_text((wm_text){text, value->count}, "", limits, arena, &number, NULL);
        TRY_ALLOC(status != WM_ERR_MEMORY, error);
        *value = status ? *value : number;
    }
    double real = wm_value_float(value);
    if (value->type == WM_VALUE_FLOAT && fabs(real) < 0x1p53 && real == floor(real)) {
        *value = wm_int_value((int64_t)real);
    }
    return WM_STATUS_OK;
}

wm_status wm_sidecar_settings(const wm_settings *settings, wm_arena *arena, const char *name,
                              const wm_value **value, wm_error *error)
{
    TRY(wm_sidecar_json(settings, arena, name, value, error));
    if (*value) {
        return coerce_values(&settings->limits, arena, (wm_value *)*value, error);
    }
    return WM_STATUS_OK;
}

wm_status wm_sidecar_text(const wm_settings *settings, wm_arena *arena, const char *name,
                          wm_text *text, wm_error *error)
{
    wm_source *source;
    *text = (wm_text){0};
    TRY(wm_sidecar_open(settings, arena, name, &source, error));
    if (!source) {
        return WM_STATUS_OK;
    }
    TRY(wm_limit_check(&settings->limits, WM_LIMIT_HEADER_BYTES, source->size, source->name,
                       error));
    return wm_source_text(source, arena, source->size, text, error);
}

wm_status wm_sidecar_list(const wm_settings *settings, wm_arena *arena, const char *subfolder,
                          wm_strings *names, wm_error *error)
{
    const wm_overlay *overlay = overlay_of(settings);
    if (overlay && overlay->has_tokens && wm_is_tokenizer_file(subfolder)) {
        settings = overlay->tokenizer;
    }
    const wm_store *store = settings->store;
    if (!settings->folder || store->lists_on_request) {
        return WM_STATUS_OK;
    }
    const char *path = wm_path_join(arena, settings->folder, subfolder);
    TRY_ALLOC(path, error);
    wm_error attempt;
    wm_status status = store->list(store, arena, path, names, &attempt);
    if (status && status != WM_ERR_NOT_FOUND) {
        return wm_pass_on(status, &attempt, error);
    }
    TRY_ALLOC(wm_strings_sort(arena, names), error);
    return WM_STATUS_OK;
}
