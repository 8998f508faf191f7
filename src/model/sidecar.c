/* Opens the files beside a model. */
#include "model/sidecar.h"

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
    return wm_store_open_if_there(settings->store, arena, path, source, error);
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
