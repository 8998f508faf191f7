/* Opens a model on behalf of another. */
#include "catalog/companion.h"

#include "io/inputs.h"

wm_open_options wm_companion_options(const wm_settings *settings)
{
    const wm_open_options *given = &settings->options;
    /* Errors are reworded for the caller's interface when they leave the library. */
    uint32_t flags = given->flags & (WM_OPEN_ANONYMOUS | WM_OPEN_NO_MMAP);
    return (wm_open_options){.struct_size = sizeof *given,
                             .flags = flags | WM_OPEN_COMMAND_LINE_WORDING,
                             .threads = given->threads,
                             .timeout_seconds = given->timeout_seconds,
                             .attempts = given->attempts,
                             .notice = given->notice,
                             .notice_context = given->notice_context,
                             .allow = given->allow,
                             .allow_count = given->allow_count};
}

wm_status wm_open_companion(wm_catalog *catalog, const char *location, const wm_model **model,
                            wm_error *error)
{
    wm_open_options options = wm_companion_options(catalog->settings);
    wm_limit limits[WM_LIMIT_COUNT];
    wm_model *opened;
    wm_limits_list(&catalog->settings->limits, limits);
    wm_strings allowed = {0};
    TRY(wm_read_allowed(catalog->arena, options.allow, options.allow_count, &allowed, error));
    TRY(wm_read_allowed(catalog->arena, catalog->allowed.items, catalog->allowed.count, &allowed,
                        error));
    options.allow = allowed.items;
    options.allow_count = allowed.count;
    options.limits = limits;
    options.limit_count = WM_LIMIT_COUNT;
    TRY(wm_model_open(location, &options, &opened, error));
    TRY_ALLOC(wm_model_defer(catalog->arena, opened), error);
    TRY(wm_record_folder(opened, error));
    TRY(wm_inputs_adopt(catalog->settings->owner->inputs, opened->owner.inputs, error));
    TRY(wm_catalog_repeat(catalog, &opened->catalog.diagnostics, error));
    *model = opened;
    return WM_STATUS_OK;
}
