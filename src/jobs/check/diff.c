/* Pairs two models' tensors by name, and reports on each tensor and layer. */
#include "base/arguments.h"
#include "base/checked.h"
#include "check/distance.h"
#include "convert/convert.h"
#include "family/roles.h"
#include "scheme/scheme.h"

typedef struct comparing {
    wm_survey *survey;
    wm_report *report;
    const wm_model *sides[2];
    double tolerance;
    const wm_tensor **pairs[2]; /* those whose values can be compared */
    size_t pair_count;
    wm_distance *distances; /* by pair */
    size_t *pair_of;        /* by position in the first model: its pair plus one, or 0 */
} comparing;

typedef struct request {
    const wm_model *other;
    double tolerance;
} request;

static bool has_llama_cpp_names(const wm_model *model)
{
    return wm_model_find(model, "token_embd.weight") != NULL;
}

/* A GGUF's separate scales are folded into its matrices, unless the other side has them too. */
static wm_status fold_scales(comparing *self)
{
    const wm_survey *survey = self->survey;
    bool has_scales[2];
    for (size_t side = 0; side < 2; side++) {
        TRY(wm_has_ggml_scales(&self->sides[side]->catalog, survey->arena, &has_scales[side],
                               survey->error));
    }
    if (has_scales[0] == has_scales[1]) {
        return WM_STATUS_OK;
    }
    const wm_model **scaled = &self->sides[has_scales[1]];
    return wm_preview_gguf(survey->arena, *scaled, &(wm_convert_options){0}, scaled, survey->error);
}

/* To compare a model with a GGUF, applies the conversion's tensor mapping to it. */
static wm_status map_names(comparing *self, bool *mapped)
{
    size_t source = has_llama_cpp_names(self->sides[0]);
    const wm_model *model = self->sides[source];
    *mapped = false;
    if (has_llama_cpp_names(model) || !has_llama_cpp_names(self->sides[!source]) ||
        wm_format_has(&model->catalog, WM_FORMAT_GGUF_KEYS)) {
        return WM_STATUS_OK;
    }
    wm_error problem;
    bool drafts = wm_catalog_any_matches(&self->sides[!source]->catalog, "blk.*.nextn.*");
    wm_convert_options options = {.mtp = drafts ? "inside" : "none"};
    wm_status status =
        wm_preview_gguf(self->survey->arena, model, &options, &self->sides[source], &problem);
    if (status == WM_ERR_UNSUPPORTED || status == WM_ERR_INCOMPLETE || status == WM_ERR_FORMAT) {
        wm_report_diagnose(self->report, WM_CODE_MATCHED_BY_NAME,
                           "the tensors are compared by name, without llama.cpp's mapping: %s",
                           problem.message);
        return WM_STATUS_OK;
    }
    *mapped = !status;
    return wm_pass_on(status, &problem, self->survey->error);
}

static bool same_shape(const wm_tensor *a, const wm_tensor *b)
{
    return a->rank == b->rank &&
           (!a->rank || memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) == 0);
}

static size_t *pair_slot(const comparing *self, const wm_tensor *tensor)
{
    return &self->pair_of[wm_catalog_position(&self->sides[0]->catalog, wm_tensor_text(tensor))];
}

/* Lists one side's tensors that the globs match, and those of them that the other side lacks. */
static wm_status list_side(comparing *self, size_t side, const wm_tensor ***tensors, size_t *count,
                           wm_list *alone)
{
    const wm_scan_options *options = &self->survey->options;
    *tensors = ARENA_ARRAY(self->survey->arena, const wm_tensor *,
                           wm_model_tensor_count(self->sides[side]));
    TRY_ALLOC(*tensors, self->survey->error);
    TRY(wm_model_select(self->sides[side], options->globs, options->glob_count, *tensors, count,
                        self->survey->error));
    for (size_t i = 0; i < *count; i++) {
        if (!wm_model_find(self->sides[!side], (*tensors)[i]->name)) {
            wm_report_push(self->report, alone, wm_name_value((*tensors)[i]->name));
        }
    }
    return WM_STATUS_OK;
}

/* The rows that two embeddings or heads share after a vocabulary resize. Otherwise zero. */
static int64_t shared_rows(const wm_tensor *a, const wm_tensor *b)
{
    if (!a->dtype || !b->dtype || a->rank != b->rank || a->rank < 1 || a->rank > 2 ||
        a->shape[0] == b->shape[0] || (a->rank == 2 && a->shape[1] != b->shape[1]) ||
        wm_tensor_is_ragged(a) || wm_tensor_is_ragged(b)) {
        return 0;
    }
    wm_role role = wm_role_of(NULL, a->name);
    if (role != WM_ROLE_EMBEDDING && role != WM_ROLE_HEAD) {
        return 0;
    }
    return (int64_t)wm_min((uint64_t)a->shape[0], (uint64_t)b->shape[0]);
}

static wm_status add_pair(comparing *self, const wm_tensor *a, const wm_tensor *b)
{
    const wm_tensor *sides[] = {a, b};
    wm_slice rows = {WM_SLICE_RANGE, 0, shared_rows(a, b), 1};
    if (!wm_can_compare(a, b) || !(rows.stop || same_shape(a, b))) {
        return WM_STATUS_OK;
    }
    for (size_t side = 0; side < 2; side++) {
        wm_tensor *part = NULL;
        if (rows.stop) {
            TRY(wm_make_slice(self->survey->arena, sides[side], &rows, 1, &part,
                              self->survey->error));
        }
        self->pairs[side][self->pair_count] = part ? part : sides[side];
    }
    *pair_slot(self, a) = ++self->pair_count;
    return WM_STATUS_OK;
}

static wm_status measure(comparing *self, const wm_tensor **tensors, size_t count)
{
    wm_arena *arena = self->survey->arena;
    self->pairs[0] = ARENA_ARRAY(arena, const wm_tensor *, count);
    self->pairs[1] = ARENA_ARRAY(arena, const wm_tensor *, count);
    self->distances = ARENA_ARRAY(arena, wm_distance, count);
    self->pair_of = ARENA_ARRAY(arena, size_t, wm_model_tensor_count(self->sides[0]));
    TRY_ALLOC(self->pairs[0] && self->pairs[1] && self->pair_of, self->survey->error);
    for (size_t i = 0; i < count; i++) {
        const wm_tensor *other = wm_model_find(self->sides[1], tensors[i]->name);
        if (other) {
            TRY(add_pair(self, tensors[i], other));
        }
    }
    return wm_scan_run(self->survey, &(wm_scan){.tensors = self->pairs[0],
                                                .partners = self->pairs[1],
                                                .count = self->pair_count,
                                                .summary_size = sizeof(wm_distance),
                                                .summarise = wm_distance_summarise,
                                                .merge = wm_distance_merge,
                                                .totals = self->distances});
}

#define DISTANCE_MEMBERS(distance)                                                  \
    {"max_abs", wm_distance_largest(distance)}, {"rms", wm_distance_rms(distance)}, \
        {"relative_rms", wm_distance_relative(distance)},                           \
    {                                                                               \
        "cosine_distance", wm_distance_cosine(distance)                             \
    }

/* Gives the number of tensors that changed. */
static size_t report_tensors(const comparing *self, const wm_tensor **tensors, size_t count)
{
    static const wm_distance unmeasured = {.count = 0};
    wm_report *report = self->report;
    wm_list changed = {0};
    wm_list reshaped = {0};
    wm_distance overall = unmeasured;
    size_t unchanged = 0;
    for (size_t i = 0; i < count; i++) {
        const wm_tensor *a = tensors[i];
        const wm_tensor *b = wm_model_find(self->sides[1], a->name);
        size_t pair = *pair_slot(self, a);
        const wm_distance *distance = pair ? &self->distances[pair - 1] : &unmeasured;
        wm_distance_merge(&overall, distance);
        if (!b || (pair && same_shape(a, b) && distance->gaps.largest <= self->tolerance)) {
            unchanged += b != NULL;
            continue;
        }
        int64_t rows = pair ? shared_rows(a, b) : 0;
        if (!same_shape(a, b)) {
            wm_report_push(report, &reshaped, wm_name_value(a->name));
        }
        wm_report_push(
            report, &changed,
            RECORD(report, {"name", wm_name_value(a->name)}, DISTANCE_MEMBERS(distance),
                   {"dtype_a", wm_name_value(wm_tensor_dtype_name(a))},
                   {"dtype_b", wm_name_value(wm_tensor_dtype_name(b))},
                   {"shape_a", wm_report_shape(report, a)}, {"shape_b", wm_report_shape(report, b)},
                   {"shared_rows", rows ? wm_uint_value((uint64_t)rows) : (wm_value){0}}));
    }
    wm_report_set(report, "changed", wm_list_value(&changed));
    wm_report_set(report, "reshaped", wm_list_value(&reshaped));
    wm_report_set(report, "unchanged_count", wm_uint_value(unchanged));
    wm_report_set(report, "overall", RECORD(report, DISTANCE_MEMBERS(&overall)));
    return changed.count;
}

static bool is_quantised(const wm_tensor *tensor)
{
    return wm_dtypes[tensor->dtype].class == WM_CLASS_BLOCKS ||
           tensor->flags & WM_TENSOR_DEQUANTISED;
}

static void report_roles(const comparing *self)
{
    wm_distance distances[WM_ROLE_COUNT] = {{.count = 0}};
    uint64_t counts[WM_ROLE_COUNT] = {0};
    bool has_quantised = false;
    for (size_t i = 0; i < self->pair_count; i++) {
        wm_role role = wm_role_of(NULL, self->pairs[0][i]->name);
        wm_distance_merge(&distances[role], &self->distances[i]);
        counts[role]++;
        has_quantised |= is_quantised(self->pairs[0][i]) || is_quantised(self->pairs[1][i]);
    }
    wm_list rows = {0};
    for (size_t role = 0; role < WM_ROLE_COUNT; role++) {
        if (counts[role]) {
            wm_report_push(self->report, &rows,
                           RECORD(self->report, {"name", wm_name_value(wm_role_names[role])},
                                  {"tensor_count", wm_uint_value(counts[role])},
                                  DISTANCE_MEMBERS(&distances[role])));
        }
    }
    wm_report_set(self->report, "roles", wm_list_value(&rows));
    wm_report_set(self->report, "quantised", wm_bool_value(has_quantised));
}

static wm_status report_layers(const comparing *self)
{
    const wm_layers *layers;
    TRY(wm_layers_in(self->survey->arena, self->sides[0], &layers, self->survey->error));
    wm_list rows = {0};
    for (size_t i = 0; i < wm_layers_count(layers); i++) {
        const wm_layer *layer = wm_layers_get(layers, i);
        wm_distance distance = {.count = 0};
        for (size_t j = 0; j < wm_layer_tensor_count(layer); j++) {
            size_t pair = *pair_slot(self, wm_layer_tensor(layer, j));
            if (pair) {
                wm_distance_merge(&distance, &self->distances[pair - 1]);
            }
        }
        if (distance.count) {
            wm_report_push(self->report, &rows,
                           RECORD(self->report, {"name", wm_name_value(wm_layer_name(layer))},
                                  DISTANCE_MEMBERS(&distance)));
        }
    }
    wm_report_set(self->report, "layers", wm_list_value(&rows));
    return WM_STATUS_OK;
}

static wm_status run(wm_survey *survey, const void *context)
{
    const request *asked = context;
    comparing self = {.survey = survey,
                      .report = survey->report,
                      .sides = {survey->model, asked->other},
                      .tolerance = asked->tolerance};
    REQUIRE(asked->other, "the second model", survey->error);
    if (!(asked->tolerance >= 0)) {
        return FAIL(survey->error, WM_ERR_ARGUMENT, "the tolerance is a number from zero up");
    }
    TRY_ALLOC(wm_owner_hold(survey->arena, asked->other->settings.owner), survey->error);
    bool mapped;
    TRY(fold_scales(&self));
    TRY(map_names(&self, &mapped));
    const wm_tensor **tensors[2];
    size_t counts[2];
    wm_list alone[2] = {{0}};
    for (size_t side = 0; side < 2; side++) {
        TRY(list_side(&self, side, &tensors[side], &counts[side], &alone[side]));
    }
    TRY(wm_check_globs(survey, self.sides[0], self.sides[1]));
    TRY(measure(&self, tensors[0], counts[0]));
    size_t changed = report_tensors(&self, tensors[0], counts[0]);
    wm_report_set(self.report, "only_in_a", wm_list_value(&alone[0]));
    wm_report_set(self.report, "only_in_b", wm_list_value(&alone[1]));
    wm_report_set(self.report, "mapped", wm_bool_value(mapped));
    wm_report_set(self.report, "equal",
                  wm_bool_value(!changed && !alone[0].count && !alone[1].count));
    report_roles(&self);
    return report_layers(&self);
}

wm_status wm_model_diff(const wm_model *a, const wm_model *b, double tolerance,
                        const wm_scan_options *options, wm_report **report, wm_error *error)
{
    return wm_survey_run(a, options, run, &(request){b, tolerance}, report, error);
}
