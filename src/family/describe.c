/* The public reports of a model's config, and of the families. */
#include "family/config.h"
#include "model/report.h"

static wm_status describe_config(const wm_model *model, wm_report *report, wm_error *error)
{
    wm_config config = {
        .arena = wm_report_arena(report), .catalog = &model->catalog, .metadata = &model->metadata};
    wm_value object;
    TRY(wm_read_config(&config, error));
    TRY(wm_config_object(&config, &object, error));
    wm_report_set(report, "family",
                  wm_name_value(config.family ? config.family->model_type : NULL));
    wm_report_set(report, "config", object);
    if (config.problem) {
        wm_report_warn(report, "%s", config.problem->message);
    }
    for (size_t i = 0; i < config.notes.count; i++) {
        wm_report_warn(report, "%s", config.notes.items[i]);
    }
    return WM_STATUS_OK;
}

wm_status wm_model_config(const wm_model *model, wm_report **report, wm_error *error)
{
    wm_report *made;
    wm_status status = wm_report_start(model, &made, error);
    if (!status) {
        status = describe_config(model, made, error);
    }
    return wm_report_finish(made, status, report, error);
}

static wm_value describe_family(wm_report *report, const wm_family *family)
{
    wm_list wrappers = {0};
    for (const char *const *name = family->wrappers; name && *name; name++) {
        if (strcmp(*name, family->model_type) != 0) {
            wm_report_push(report, &wrappers, wm_name_value(*name));
        }
    }
    return RECORD(report, {"name", wm_name_value(family->model_type)},
                  {"setting", wm_name_value(family->marker)},
                  {"wrappers", wm_list_value(&wrappers)},
                  {"architecture", wm_name_value(family->gguf_name)},
                  {"converts", wm_bool_value(family->parts != NULL)});
}

wm_status wm_list_families(wm_report **report, wm_error *error)
{
    wm_report *made = wm_owner_new(sizeof *made);
    wm_list families = {0};
    for (const wm_family *const *family = wm_families; made && *family; family++) {
        wm_report_push(made, &families, describe_family(made, *family));
    }
    if (made) {
        wm_report_set(made, "families", wm_list_value(&families));
    }
    return wm_report_finish(made, WM_STATUS_OK, report, error);
}
