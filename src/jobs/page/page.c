/* Writes the report page: page.html, with the model as JSON in the place of its marker, and after
 * it values.html if there are pictures. */
#include "check/pairing.h"
#include "family/config.h"
#include "family/roles.h"
#include "output/document.h"
#include "page/picture.h"
#include "syntax/json_write.h"

#define OPENING "<!DOCTYPE html>\n<!-- weightmap report -->\n"
#define MARKER "@MODEL@"

/* Embedded by the build, and NUL-terminated. */
static const unsigned char template[] = {
#include "page.html.inc"
};
static const unsigned char values_template[] = {
#include "catalog/title.h"
#include "values.html.inc"
};

typedef struct request {
    const wm_report *plan; /* or NULL */
    const wm_destination *to;
    bool shows_values;
    const wm_model *other; /* or NULL */
} request;

typedef struct paging {
    const wm_model *model; /* the survey's, perhaps under the names of the other */
    wm_document document;
    wm_builder json;
    wm_name_set written; /* the pieces of JSON that may be repeated by their number */
    wm_builder piece;
    const wm_family *family; /* or NULL */
    const char **pictures;   /* NULL, or by position in the model */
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

/* Layers repeat their tensors' short names and kinds, so each is spelled only the first time. */
static wm_status add_piece(paging *self, const char *before)
{
    TRY_ALLOC(!self->piece.failed, self->error);
    size_t known = self->written.count;
    size_t number = wm_name_set_add(&self->written, self->json.arena,
                                    (wm_text){self->piece.items, self->piece.count});
    TRY_ALLOC(number != WM_TABLE_ABSENT, self->error);
    wm_builder_string(&self->json, before);
    if (number < known) {
        wm_builder_number(&self->json, number);
    } else {
        wm_builder_add(&self->json, self->piece.items, self->piece.count);
    }
    self->piece.count = 0;
    return WM_STATUS_OK;
}

static void add_string(wm_builder *json, const char *before, const char *text)
{
    wm_builder_string(json, before);
    wm_json_write_string(json, wm_text_of(text));
}

/* [role, dtype, shape, bytes, the name that it is tied to] */
static void spell_kind(wm_builder *json, const wm_tensor *tensor, wm_role role)
{
    add_string(json, "[", wm_role_names[role]);
    add_string(json, ",", wm_tensor_dtype_name(tensor));
    wm_builder_string(json, ",[");
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        wm_builder_string(json, axis ? "," : "");
        wm_builder_number(json, (uint64_t)tensor->shape[axis]);
    }
    wm_builder_string(json, "],");
    wm_builder_number(json, tensor->bytes);
    if (tensor->tied_to) {
        add_string(json, ",", tensor->tied_to->name);
    }
    wm_builder_string(json, "]");
}

static const char **picture_of(const paging *self, const wm_tensor *tensor)
{
    return &self->pictures[wm_catalog_position(&self->model->catalog, wm_tensor_text(tensor))];
}

/* [name, [short name, kind, picture or 0, short name, ...]] */
static wm_status add_group(paging *self, const wm_layer *group)
{
    add_string(&self->json, ",\n[", wm_layer_name(group));
    wm_builder_string(&self->json, ",[");
    for (size_t i = 0; i < wm_layer_tensor_count(group); i++) {
        const wm_tensor *tensor = wm_layer_tensor(group, i);
        const char *picture = self->pictures ? *picture_of(self, tensor) : NULL;
        add_string(&self->piece, "", wm_layer_short_name(group, i));
        TRY(add_piece(self, i ? ",\n" : ""));
        spell_kind(&self->piece, tensor, wm_role_of(self->family, tensor->name));
        TRY(add_piece(self, ","));
        wm_builder_string(&self->json, ",");
        wm_builder_string(&self->json, picture ? picture : "0");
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

static wm_status describe(const wm_survey *survey, const wm_report *plan, wm_value values,
                          wm_value *facts)
{
    const wm_model *model = survey->model;
    wm_report *report = survey->report;
    wm_error *error = survey->error;
    uint64_t parameters;
    TRY(wm_model_count_parameters(model, &parameters, error));
    wm_list warnings = {0};
    for (size_t i = 0; i < model->warnings.count; i++) {
        wm_report_push(report, &warnings, wm_name_value(model->warnings.items[i]));
    }
    *facts = RECORD(
        report, {"location", wm_name_value(wm_model_title(model))}, {"values", values},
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

static wm_status draw(paging *self, wm_survey *survey, const wm_model *other, wm_value *values)
{
    wm_pairing pairing = {.sides = {survey->model}};
    if (other) {
        TRY(wm_pair_models(survey, other, &pairing));
    } else {
        TRY(wm_select_for_survey(survey));
        pairing.pairs[0] = survey->tensors;
        pairing.count = survey->count;
    }
    const char **pictures;
    size_t side;
    TRY(wm_draw_pictures(survey, pairing.pairs[0], pairing.pairs[1], pairing.count, &pictures,
                         &side));
    self->model = pairing.sides[0];
    self->pictures = ARENA_ARRAY(survey->arena, const char *, wm_model_tensor_count(self->model));
    TRY_ALLOC(self->pictures, self->error);
    for (size_t i = 0; i < pairing.count; i++) {
        *picture_of(self, pairing.pairs[0][i]) = pictures[i];
    }
    *values = RECORD(survey->report, {"side", wm_uint_value(side)},
                     {"other", other ? wm_name_value(wm_model_title(other)) : (wm_value){0}},
                     {"only_in_other", wm_list_value(&pairing.alone[1])});
    return WM_STATUS_OK;
}

static wm_status write_model(paging *self, const wm_value *facts)
{
    const char *page = (const char *)template;
    const char *marker = strstr(page, MARKER);
    const wm_layers *layers;
    TRY(wm_layers_in(self->json.arena, self->model, &layers, self->error));
    wm_builder_add(&self->document.text, page, (size_t)(marker - page));
    wm_builder_string(&self->json, "[");
    TRY(wm_json_write(&self->json, facts, false, self->error));
    for (size_t i = 0; i < wm_layers_count(layers) + 2; i++) {
        TRY(add_group(self, wm_layers_group(layers, i)));
    }
    wm_builder_string(&self->json, "]");
    TRY(flush(self));
    wm_builder_string(&self->document.text, marker + strlen(MARKER));
    wm_builder_string(&self->document.text, self->pictures ? (const char *)values_template : "");
    return wm_document_close(&self->document, self->error);
}

static wm_status write_page(wm_survey *survey, const request *asked, wm_arena *arena)
{
    paging self = {survey->model, .json = {.arena = arena}, .piece = {.arena = arena},
                   .error = survey->error};
    wm_value values = {0};
    wm_value facts;
    wm_guard *guard;
    if (asked->plan && !wm_value_find(&asked->plan->value, "nodes")) {
        return FAIL(self.error, WM_ERR_ARGUMENT, "the report for a page must be that of a plan");
    }
    TRY(find_family(&self, survey->model, survey->report));
    TRY(wm_guard_new(survey->report, false, &guard, self.error));
    if (asked->other) {
        TRY(wm_guard_add_inputs(guard, asked->other));
    }
    TRY(wm_document_open(&self.document, arena, guard, asked->to, OPENING));
    if (asked->shows_values) {
        TRY(draw(&self, survey, asked->other, &values));
    }
    TRY(describe(survey, asked->plan, values, &facts));
    TRY(write_model(&self, &facts));
    wm_report_set(survey->report, "size_bytes", wm_uint_value(self.document.size));
    return wm_guard_commit(guard);
}

static wm_status run(wm_survey *survey, const void *context)
{
    wm_arena arena = {0};
    wm_status status = write_page(survey, context, &arena);
    wm_arena_free(&arena);
    return status;
}

wm_status wm_model_write_page(const wm_model *model, const wm_report *plan,
                              const wm_destination *to, wm_report **report, wm_error *error)
{
    return wm_survey_run(model, NULL, run, &(request){plan, to, false, NULL}, report, error);
}

wm_status wm_model_write_value_page(const wm_model *model, const wm_model *other,
                                    const wm_report *plan, const wm_destination *to,
                                    const wm_scan_options *options, wm_report **report,
                                    wm_error *error)
{
    return wm_survey_run(model, options, run, &(request){plan, to, true, other}, report, error);
}
