/* Opens the files beside a model. */
#include "model/sidecar.h"

#include <math.h>

#include "syntax/json.h"

wm_status wm_sidecar_open(const wm_settings *settings, wm_arena *arena, const char *name,
                          wm_source **source, wm_error *error)
{
    *source = NULL;
    if (!settings->folder) {
        return WM_STATUS_OK;
    }
    const char *path = wm_path_join(arena, settings->folder, name);
    TRY_ALLOC(path, error);
    const wm_store *store = settings->store;
    TRY(wm_store_open_if_there(store, arena, path, source, error));
    if (*source) {
        /* The store may be another than the model's own, as for a tokenizer from elsewhere. */
        return wm_inputs_add(settings->owner->inputs, *source, error);
    }
    return store->check_absent ? store->check_absent(store, arena, path, error) : WM_STATUS_OK;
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
    return WM_STATUS_OK;
}

/* The tree is fresh from the parser, so it may still be changed. */
static wm_status respell(const wm_limits *limits, wm_arena *arena, wm_value *value, wm_error *error)
{
    for (size_t i = 0; wm_value_key(value, i); i++) {
        TRY(respell(limits, arena, (wm_value *)&value->as.members[i].value, error));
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
    return *value ? respell(&settings->limits, arena, (wm_value *)*value, error) : WM_STATUS_OK;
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
    const wm_store *store = settings->store;
    if (!settings->folder || store->lists_on_request) {
        return WM_STATUS_OK;
    }
    const char *path = wm_path_join(arena, settings->folder, subfolder);
    TRY_ALLOC(path, error);
    wm_error attempt;
    wm_status status = store->list(store, arena, path, names, &attempt);
    if (status && status != WM_ERR_NOT_FOUND) {
        return FAIL(error, status, "%s", attempt.message);
    }
    TRY_ALLOC(wm_strings_sort(arena, names), error);
    return WM_STATUS_OK;
}
