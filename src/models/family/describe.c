/* The public reports of a model's config, and of the families. */
#include "catalog/report.h"
#include "catalog/sidecar.h"
#include "family/config.h"
#include "family/denoisers.h"

static wm_value or_null(const wm_value *value)
{
    return value ? *value : (wm_value){0};
}

/* Requests adapter_config.json only for a model that looks like an adapter. */
static wm_status describe_adapter(const wm_model *model, wm_report *report, wm_error *error)
{
    enum {
        PEFT = 1,
        GGUF,
        MLX
    };
    /* Our name, and then each format's. */
    static const char *const keys[][4] = {
        {"method", "peft_type", "adapter.type", "fine_tune_type"},
        {"base", "base_model_name_or_path", "general.base_model.0.name", "model"},
        {"rank", "r", "", "rank"},
        {"alpha", "lora_alpha", "adapter.lora.alpha", ""}};
    const wm_catalog *catalog = &model->catalog;
    const wm_value *settings = NULL;
    size_t dialect = wm_value_find(&model->metadata, keys[0][GGUF]) ? GGUF : PEFT;
    if (dialect == GGUF) {
        settings = &model->metadata;
    } else if (catalog->files.count && wm_globs_match(GLOBS("adapter_*", "*adapters.safetensors"),
                                                      wm_path_name(catalog->files.items[0]))) {
        TRY(wm_sidecar_settings(catalog->settings, wm_report_arena(report), "adapter_config.json",
                                &settings, error));
    }
    const wm_value *parameters = wm_value_find(settings, "lora_parameters");
    dialect = parameters ? MLX : dialect;
    wm_members members = {0};
    for (size_t i = 0; settings && i < COUNT_OF(keys); i++) {
        const wm_value *value = wm_value_find(settings, keys[i][dialect]);
        value = value ? value : wm_value_find(parameters, keys[i][dialect]);
        TRY(wm_put_member(wm_report_arena(report), &members, keys[i][0], or_null(value), error));
    }
    wm_report_set(report, "adapter", settings ? wm_object_value(&members) : (wm_value){0});
    return WM_STATUS_OK;
}

static wm_status describe_config(const wm_model *model, wm_report *report, wm_error *error)
{
    wm_config config;
    wm_value object;
    TRY(wm_config_of(model, wm_report_arena(report), &config, error));
    TRY(wm_config_object(&config, &object, error));
    const wm_denoiser *denoiser = wm_find_denoiser(&model->catalog);
    const char *family = denoiser        ? denoiser->name
                         : config.family ? config.family->model_type
                                         : NULL;
    wm_report_set(report, "family", wm_name_value(family));
    wm_report_set(report, "config", object);
    TRY(describe_adapter(model, report, error));
    if (config.problem) {
        wm_report_diagnose(report, WM_CODE_BAD_SETTING, "%s", config.problem->message);
    }
    wm_report_repeat(report, config.diagnostics.items, config.diagnostics.count);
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
    const char *marker = family->flags & WM_FAMILY_BY_CLASS ? family->class_name : family->marker;
    return RECORD(report, {"name", wm_name_value(family->model_type)},
                  {"setting", wm_name_value(marker)}, {"wrappers", wm_list_value(&wrappers)},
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
