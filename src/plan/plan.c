/* Places a model's layers on nodes, and reports the result. */
#include "plan/plan.h"

#include "base/checked.h"
#include "plan/partition.h"

enum {
    MOST_TRIAL_STEPS = 1 << 22
};

/* Turns a node's range of layers into its range of groups. */
static void widen(const wm_plan *plan, size_t node, size_t *first, size_t *end)
{
    *first += node > 0;
    *end += node + 1 == plan->options.node_count ? 2 : 1;
}

void wm_plan_groups_of(const wm_plan *plan, size_t node, size_t *first, size_t *end)
{
    *first = plan->starts[node];
    *end = plan->starts[node + 1];
    widen(plan, node, first, end);
}

static uint64_t weights_on(const wm_plan *plan, size_t node, size_t first, size_t end)
{
    widen(plan, node, &first, &end);
    uint64_t bytes = plan->weights_before[end] - plan->weights_before[first];
    for (size_t i = 0; i < plan->repeats.count; i++) {
        const wm_repeat *repeat = &plan->repeats.items[i];
        bytes += repeat->earlier < first && repeat->group >= first && repeat->group < end
                     ? repeat->bytes
                     : 0;
    }
    return bytes;
}

static uint64_t load_on(const void *context, size_t node, size_t first, size_t end)
{
    const wm_plan *plan = context;
    return weights_on(plan, node, first, end) +
           (plan->cache_before[end] - plan->cache_before[first]) + plan->options.reserve;
}

static wm_status check_options(wm_plan *plan)
{
    const wm_plan_options *options = &plan->options;
    wm_name_set names = {0};
    if (!options->node_count || !options->nodes) {
        return FAIL(plan->error, WM_ERR_ARGUMENT,
                    "name the machines in order, as in --node first=24GiB --node second=16GiB");
    }
    if (options->kv_dtype && !wm_dtype_name(options->kv_dtype)) {
        return FAIL(plan->error, WM_ERR_ARGUMENT, "unknown dtype for the KV cache");
    }
    for (size_t i = 0; i < options->node_count; i++) {
        const wm_node *node = &options->nodes[i];
        size_t number =
            wm_name_set_add(&names, plan->arena, wm_text_of(node->name ? node->name : ""));
        TRY_ALLOC(number != WM_TABLE_ABSENT, plan->error);
        if (number != i || !names.items[i].size || !node->capacity) {
            return FAIL(
                plan->error, WM_ERR_ARGUMENT,
                "each node needs a name of its own and a size above zero, and node %zu has not",
                i + 1);
        }
    }
    return WM_STATUS_OK;
}

/* Gives the bytes by which the node is too small. */
static uint64_t report_node(const wm_plan *plan, size_t node, wm_list *rows)
{
    wm_report *report = plan->report;
    const wm_node *given = &plan->options.nodes[node];
    size_t first = plan->starts[node];
    size_t end = plan->starts[node + 1];
    uint64_t load = load_on(plan, node, first, end);
    uint64_t over = load - wm_min(load, given->capacity);
    wm_list names = {0};
    for (size_t i = first; i < end; i++) {
        wm_report_push(report, &names, wm_name_value(plan->layer_names[i]));
    }
    wm_value cache = plan->cache_is_known
                         ? wm_uint_value(plan->cache_before[end] - plan->cache_before[first])
                         : (wm_value){0};
    wm_report_push(
        report, rows,
        RECORD(report, {"name", wm_report_format(report, "%s", given->name)},
               {"capacity_bytes", wm_uint_value(given->capacity)},
               {"layers", wm_list_value(&names)},
               {"weight_bytes", wm_uint_value(weights_on(plan, node, first, end))},
               {"kv_bytes", cache}, {"reserve_bytes", wm_uint_value(plan->options.reserve)},
               {"total_bytes", wm_uint_value(load)}, {"shortfall_bytes", wm_uint_value(over)}));
    return over;
}

wm_status wm_make_plan(wm_plan *plan, const wm_model *model, const wm_plan_options *options,
                       wm_report *report, bool *fits, wm_error *error)
{
    *plan = (wm_plan){
        .model = model, .report = report, .arena = wm_report_arena(report), .error = error};
    TRY(wm_options_copy(&plan->options, sizeof plan->options, options, error));
    TRY(check_options(plan));
    TRY(wm_guard_new(report, false, &plan->guard, error));
    TRY(wm_measure_groups(plan));
    uint64_t most;
    if (!wm_add(plan->weights_before[plan->layer_count + 2], plan->cache_before[plan->layer_count],
                &most) ||
        !wm_add(most, plan->options.reserve, &most) ||
        !wm_multiply(most, plan->options.node_count, &most)) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "the sizes are beyond counting. Check --context and --reserve.");
    }
    /* Each trial of the search goes through the ties. */
    if (plan->repeats.count > MOST_TRIAL_STEPS / (plan->layer_count + 1)) {
        return FAIL(
            error, WM_ERR_UNSUPPORTED,
            "%s has too many ties between its layers to plan. Convert it first, which undoes them.",
            model->catalog.files.items[0]);
    }
    wm_partition problem = {plan->options.nodes, plan->options.node_count, plan->layer_count,
                            load_on, plan};
    TRY(wm_partition_solve(&problem, plan->arena, &plan->starts, error));
    wm_list rows = {0};
    uint64_t shortfall = 0;
    for (size_t node = 0; node < problem.node_count; node++) {
        shortfall += report_node(plan, node, &rows);
    }
    *fits = !shortfall;
    wm_report_set(report, "fits", wm_bool_value(*fits));
    wm_report_set(report, "shortfall_bytes", wm_uint_value(shortfall));
    wm_report_set(report, "nodes", wm_list_value(&rows));
    wm_report_set(report, "assumptions", wm_list_value(&plan->assumptions));
    return wm_export_plan(plan, *fits);
}

wm_status wm_model_plan(const wm_model *model, const wm_plan_options *options, wm_report **report,
                        wm_error *error)
{
    wm_plan plan;
    bool fits;
    wm_report *made;
    wm_status status = wm_report_start(model, &made, error);
    if (!status) {
        status = wm_make_plan(&plan, model, options, made, &fits, error);
    }
    return wm_report_finish(made, status, report, error);
}
