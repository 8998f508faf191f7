/* Compares two models' values, and reports on each tensor, role and layer. */
#include "base/arguments.h"
#include "check/distance.h"
#include "check/pairing.h"
#include "family/roles.h"

typedef struct comparing {
    wm_survey *survey;
    wm_report *report;
    double tolerance;
    wm_pairing pairing;
    wm_distance *distances; /* by pair */
} comparing;

typedef struct request {
    const wm_model *other;
    double tolerance;
} request;

#define DISTANCE_MEMBERS(distance)                                                  \
    {"max_abs", wm_distance_largest(distance)}, {"rms", wm_distance_rms(distance)}, \
        {"relative_rms", wm_distance_relative(distance)},                           \
    {                                                                               \
        "cosine_distance", wm_distance_cosine(distance)                             \
    }

/* Gives the number of tensors that changed. */
static size_t report_tensors(const comparing *self)
{
    static const wm_distance unmeasured = {.count = 0};
    wm_report *report = self->report;
    wm_list changed = {0};
    wm_list reshaped = {0};
    wm_distance overall = unmeasured;
    size_t unchanged = 0;
    for (size_t i = 0; i < self->pairing.selected_count[0]; i++) {
        const wm_tensor *a = self->pairing.selected[0][i];
        const wm_tensor *b = wm_model_find(self->pairing.sides[1], a->name);
        size_t pair = wm_pair_of(&self->pairing, a);
        const wm_distance *distance = pair ? &self->distances[pair - 1] : &unmeasured;
        wm_distance_merge(&overall, distance);
        if (!b || (pair && wm_same_shape(a, b) && distance->gaps.largest <= self->tolerance)) {
            unchanged += b != NULL;
            continue;
        }
        int64_t rows = pair ? wm_shared_rows(a, b) : 0;
        if (!wm_same_shape(a, b)) {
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

static void report_roles(const comparing *self)
{
    wm_distance distances[WM_ROLE_COUNT] = {{.count = 0}};
    uint64_t counts[WM_ROLE_COUNT] = {0};
    bool has_quantised = false;
    for (size_t i = 0; i < self->pairing.count; i++) {
        wm_role role = wm_role_of(NULL, self->pairing.pairs[0][i]->name);
        wm_distance_merge(&distances[role], &self->distances[i]);
        counts[role]++;
        has_quantised |= wm_is_quantised(self->pairing.pairs[0][i]) ||
                         wm_is_quantised(self->pairing.pairs[1][i]);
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
    TRY(wm_layers_in(self->survey->arena, self->pairing.sides[0], &layers, self->survey->error));
    wm_list rows = {0};
    for (size_t i = 0; i < wm_layers_count(layers); i++) {
        const wm_layer *layer = wm_layers_get(layers, i);
        wm_distance distance = {.count = 0};
        for (size_t j = 0; j < wm_layer_tensor_count(layer); j++) {
            size_t pair = wm_pair_of(&self->pairing, wm_layer_tensor(layer, j));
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
    comparing self = {.survey = survey, .report = survey->report, .tolerance = asked->tolerance};
    wm_pairing *pairing = &self.pairing;
    REQUIRE(asked->other, "the second model", survey->error);
    if (!(asked->tolerance >= 0)) {
        return FAIL(survey->error, WM_ERR_ARGUMENT, "the tolerance is a number from zero up");
    }
    TRY(wm_pair_models(survey, asked->other, pairing));
    self.distances = ARENA_ARRAY(survey->arena, wm_distance, pairing->count);
    TRY(wm_measure_distances(survey, pairing->pairs[0], pairing->pairs[1], pairing->count,
                             self.distances));
    size_t changed = report_tensors(&self);
    wm_report_set(self.report, "only_in_a", wm_list_value(&pairing->alone[0]));
    wm_report_set(self.report, "only_in_b", wm_list_value(&pairing->alone[1]));
    wm_report_set(self.report, "mapped", wm_bool_value(pairing->is_mapped));
    wm_report_set(self.report, "equal",
                  wm_bool_value(!changed && !pairing->alone[0].count && !pairing->alone[1].count));
    report_roles(&self);
    return report_layers(&self);
}

wm_status wm_model_diff(const wm_model *a, const wm_model *b, double tolerance,
                        const wm_scan_options *options, wm_report **report, wm_error *error)
{
    return wm_survey_run(a, options, run, &(request){b, tolerance}, report, error);
}
