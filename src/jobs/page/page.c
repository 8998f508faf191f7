/* Writes the report page: page.html, with the model as JSON in the place of its marker. */
#include "catalog/report.h"
#include "family/config.h"
#include "family/roles.h"
#include "output/document.h"
#include "syntax/json_write.h"

#define OPENING "<!DOCTYPE html>\n<!-- weightmap report -->\n"
#define MARKER "@MODEL@"

/* page.html, embedded by the build and NUL-terminated. */
static const unsigned char template[] = {
#include "page.html.inc"
};

typedef struct paging {
    wm_document document;
    wm_builder json;
    const wm_family *family; /* or NULL */
    wm_error *error;
} paging;

/* Moves the JSON so far into the page, escaping '<' so that it cannot close its element. */
static wm_status flush(paging *self)
{
    TRY_ALLOC(!self->json.failed, self->error);
    for (const char *at = self->json.count ? self->json.items : ""; *at;) {
        size_t plain = strcspn(at, "<");
        wm_builder_add(&self->document.text, at, plain);
        wm_builder_string(&self->document.text, at[plain] ? "\\u003c" : "");
        at += plain + (at[plain] != '\0');
    }
    self->json.count = 0;
    return wm_document_drain(&self->document, self->error);
}

static void add_string(paging *self, const char *before, const char *text)
{
    wm_builder_string(&self->json, before);
    wm_json_write_string(&self->json, wm_text_of(text));
}

/* [name, [[short name, role, dtype, shape, bytes, the name that it is tied to], ...]] */
static wm_status add_group(paging *self, const wm_layer *group)
{
    add_string(self, "[", wm_layer_name(group));
    wm_builder_string(&self->json, ",[");
    for (size_t i = 0; i < wm_layer_tensor_count(group); i++) {
        const wm_tensor *tensor = wm_layer_tensor(group, i);
        add_string(self, i ? ",\n[" : "[", wm_layer_short_name(group, i));
        add_string(self, ",", wm_role_names[wm_role_of(self->family, tensor->name)]);
        add_string(self, ",", wm_tensor_dtype_name(tensor));
        wm_builder_string(&self->json, ",[");
        for (size_t axis = 0; axis < tensor->rank; axis++) {
            wm_builder_string(&self->json, axis ? "," : "");
            wm_builder_number(&self->json, (uint64_t)tensor->shape[axis]);
        }
        wm_builder_string(&self->json, "],");
        wm_builder_number(&self->json, tensor->bytes);
        if (tensor->tied_to) {
            add_string(self, ",", tensor->tied_to->name);
        }
        wm_builder_string(&self->json, "]");
        TRY(flush(self));
    }
    wm_builder_string(&self->json, "]]");
    return WM_STATUS_OK;
}

/* Long arrays, such as a vocabulary, are shown only as a count. */
static wm_value brief_metadata(wm_report *report, const wm_model *model)
{
    wm_list rows = {0};
    for (size_t i = 0; i < model->catalog.metadata.count; i++) {
        const wm_member *member = &model->catalog.metadata.items[i];
        bool is_long = member->value.type == WM_VALUE_ARRAY && member->value.count > 16;
        wm_report_push(
            report, &rows,
            RECORD(report, {"key", wm_name_value(member->key)},
                   {"value", is_long ? wm_report_format(report, "(%zu items)", member->value.count)
                                     : member->value}));
    }
    return wm_list_value(&rows);
}

static wm_status describe(const wm_model *model, const wm_report *plan, wm_report *report,
                          wm_value *facts, wm_error *error)
{
    uint64_t parameters;
    TRY(wm_model_count_parameters(model, &parameters, error));
    wm_list warnings = {0};
    for (size_t i = 0; i < model->warnings.count; i++) {
        wm_report_push(report, &warnings, wm_name_value(model->warnings.items[i]));
    }
    const char *location = model->settings.location;
    *facts = RECORD(
        report, {"location", wm_name_value(location ? location : "a model in memory")},
        {"format", wm_name_value(model->catalog.format)},
        {"files", wm_uint_value(model->catalog.files.count)},
        {"parameters", wm_uint_value(parameters)}, {"metadata", brief_metadata(report, model)},
        {"warnings", wm_list_value(&warnings)}, {"plan", plan ? plan->value : (wm_value){0}});
    TRY_ALLOC(!report->failed, error);
    return WM_STATUS_OK;
}

/* The config is optional: if it cannot be read, the roles are guessed from the names. */
static wm_status find_family(paging *self, const wm_model *model, wm_report *report)
{
    wm_config config = {0};
    wm_error problem;
    wm_status status = wm_config_of(model, self->json.arena, &config, &problem);
    TRY_ALLOC(status != WM_ERR_MEMORY, self->error);
    if (status) {
        wm_report_diagnose(report, WM_CODE_MATCHED_BY_NAME,
                           "the tensors' roles are guessed from their names: %s", problem.message);
    }
    self->family = config.family;
    return WM_STATUS_OK;
}

static wm_status run(const wm_model *model, const wm_report *plan, const wm_destination *to,
                     wm_report *report, wm_arena *arena, wm_error *error)
{
    const char *page = (const char *)template;
    const char *marker = strstr(page, MARKER);
    paging self = {.json = {.arena = arena}, .error = error};
    const wm_layers *layers;
    wm_value facts;
    wm_guard *guard;
    if (plan && !wm_value_find(&plan->value, "nodes")) {
        return FAIL(error, WM_ERR_ARGUMENT, "the report for a page must be that of a plan");
    }
    TRY(wm_layers_in(arena, model, &layers, error));
    TRY(find_family(&self, model, report));
    TRY(describe(model, plan, report, &facts, error));
    TRY(wm_guard_new(report, false, &guard, error));
    TRY(wm_document_open(&self.document, arena, guard, to, OPENING));
    wm_builder_add(&self.document.text, page, (size_t)(marker - page));
    wm_builder_string(&self.json, "[");
    TRY(wm_json_write(&self.json, &facts, false, error));
    for (size_t i = 0; i < wm_layers_count(layers) + 2; i++) {
        wm_builder_string(&self.json, ",\n");
        TRY(add_group(&self, wm_layers_group(layers, i)));
    }
    wm_builder_string(&self.json, "]");
    TRY(flush(&self));
    wm_builder_string(&self.document.text, marker + strlen(MARKER));
    TRY(wm_document_close(&self.document, error));
    wm_report_set(report, "size_bytes", wm_uint_value(self.document.size));
    return wm_guard_commit(guard);
}

wm_status wm_model_write_page(const wm_model *model, const wm_report *plan,
                              const wm_destination *to, wm_report **report, wm_error *error)
{
    wm_arena arena = {0};
    wm_report *made;
    wm_status status = wm_report_start(model, &made, error);
    if (!status) {
        status = run(model, plan, to, made, &arena, error);
    }
    wm_arena_free(&arena);
    return wm_report_finish(made, status, report, error);
}
