/* Places a model's layers on nodes, and reports the result. */
#include "plan/plan.h"

#include "base/checked.h"
#include "plan/partition.h"

enum {
    MOST_TRIAL_STEPS = 1 << 22,
    UNEQUAL = 8 /* times the first node's capacity */
};

static uint64_t weights_of(const wm_plan *plan, size_t first, size_t end)
{
    uint64_t bytes = plan->weights_before[end] - plan->weights_before[first];
    for (size_t i = 0; i < plan->repeats.count; i++) {
        const wm_repeat *repeat = &plan->repeats.items[i];
        if (repeat->earlier < first && repeat->group >= first && repeat->group < end) {
            bytes += repeat->bytes;
        }
    }
    return bytes;
}

static uint64_t load_of_groups(const void *context, size_t node, size_t first, size_t end)
{
    (void)node;
    const wm_plan *plan = context;
    return weights_of(plan, first, end) + (plan->cache_before[end] - plan->cache_before[first]) +
           plan->options.reserve;
}

/* In a balanced plan, the first node has the first group and the last node the last. */
static size_t first_group(const wm_plan *plan, size_t node, size_t first_layer)
{
    return first_layer + (node > 0) + (node == plan->options.node_count);
}

static uint64_t load_of_layers(const void *context, size_t node, size_t first, size_t end)
{
    return load_of_groups(context, node, first_group(context, node, first),
                          first_group(context, node + 1, end));
}

static size_t layers_of(const wm_plan *plan, const size_t *starts, size_t node)
{
    uint64_t first = wm_max(starts[node], 1);
    return (size_t)(wm_max(wm_min(starts[node + 1], plan->layer_count + 1), first) - first);
}

static wm_status fill(const wm_plan *plan, size_t **starts)
{
    wm_partition problem = {
        plan->options.nodes, plan->options.node_count, plan->layer_count + 2, load_of_groups, plan,
        plan->is_joined};
    *starts = ARENA_ARRAY(plan->arena, size_t, (uint64_t)problem.node_count + 1);
    TRY_ALLOC(*starts, plan->error);
    wm_partition_fill(&problem, *starts);
    return WM_STATUS_OK;
}

static wm_status balance(wm_plan *plan)
{
    wm_partition problem = {
        plan->options.nodes, plan->options.node_count, plan->layer_count, load_of_layers, plan,
        plan->is_joined + 1};
    TRY(wm_partition_solve(&problem, plan->arena, &plan->starts, plan->error));
    for (size_t node = 0; node <= problem.node_count; node++) {
        plan->starts[node] = first_group(plan, node, plan->starts[node]);
    }
    return WM_STATUS_OK;
}

static uint64_t shortfall_of(const wm_plan *plan, size_t node)
{
    uint64_t load = load_of_groups(plan, node, plan->starts[node], plan->starts[node + 1]);
    return load - wm_min(load, plan->options.nodes[node].capacity);
}

wm_status wm_place_groups(wm_plan *plan, uint64_t *shortfall)
{
    size_t count = plan->layer_count + 2;
    uint64_t most;
    TRY(wm_measure_caches(plan));
    if (!wm_add(plan->weights_before[count], plan->cache_before[count], &most) ||
        !wm_add(most, plan->options.reserve, &most) ||
        !wm_multiply(most, plan->options.node_count, &most)) {
        return FAIL(plan->error, WM_ERR_ARGUMENT,
                    "the sizes are beyond counting. Check --context and --reserve.");
    }
    /* Each trial of the search iterates over the tied tensors. */
    if (plan->repeats.count > MOST_TRIAL_STEPS / (plan->layer_count + 1)) {
        return FAIL(
            plan->error, WM_ERR_UNSUPPORTED,
            "%s has too many ties between its layers to plan. Convert it first, which undoes them.",
            plan->source->catalog.files.items[0]);
    }
    if (plan->options.flags & WM_PLAN_FILL) {
        TRY(fill(plan, &plan->starts));
    } else {
        TRY(balance(plan));
    }
    *shortfall = 0;
    for (size_t node = 0; !wm_plans_rpc(plan) && node < plan->options.node_count; node++) {
        *shortfall += shortfall_of(plan, node);
    }
    return WM_STATUS_OK;
}

static bool seeks_quantisation(const wm_plan_options *options)
{
    return options->quant && strcmp(options->quant, "max") == 0;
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
    if (options->flags & ~(uint64_t)(WM_PLAN_FILL | WM_PLAN_LONGEST_CONTEXT)) {
        return FAIL(plan->error, WM_ERR_ARGUMENT, "a plan takes no unknown flag");
    }
    if (seeks_quantisation(options) &&
        (options->size || options->flags & WM_PLAN_LONGEST_CONTEXT)) {
        return FAIL(plan->error, WM_ERR_ARGUMENT,
                    "the largest quantisation is sought for a given --context, and with no --size");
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

static bool holds_embedding(const wm_plan *plan, size_t first, size_t end)
{
    bool holds = false;
    for (size_t at = first; at < end; at++) {
        for (size_t i = 0; i < plan->groups[at].non_layer.count; i++) {
            holds = holds || plan->groups[at].non_layer.items[i] == plan->embedding;
        }
    }
    return holds;
}

static wm_value describe_node(const wm_plan *plan, size_t node)
{
    wm_report *report = plan->report;
    const wm_node *given = &plan->options.nodes[node];
    size_t first = plan->starts[node];
    size_t end = plan->starts[node + 1];
    wm_list layers = {0};
    wm_list non_layer = {0};
    for (size_t at = first; at < end; at++) {
        const wm_plan_group *group = &plan->groups[at];
        if (group->layer) {
            wm_report_push(report, &layers, wm_name_value(group->name));
        }
        for (size_t i = 0; i < group->non_layer.count; i++) {
            if (group->non_layer.items[i] != plan->embedding || !holds_embedding(plan, first, at)) {
                wm_report_push(report, &non_layer, wm_name_value(group->non_layer.items[i]->name));
            }
        }
    }
    wm_value cache = {0};
    if (plan->cache_is_known || !plan->options.context) {
        cache = wm_uint_value(plan->cache_before[end] - plan->cache_before[first]);
    }
    return RECORD(report, {"name", wm_report_format(report, "%s", given->name)},
                  {"capacity_bytes", wm_uint_value(given->capacity)},
                  {"layers", wm_list_value(&layers)}, {"other_tensors", wm_list_value(&non_layer)},
                  {"weight_bytes", wm_uint_value(weights_of(plan, first, end))},
                  {"kv_bytes", cache}, {"reserve_bytes", wm_uint_value(plan->options.reserve)},
                  {"total_bytes", wm_uint_value(load_of_groups(plan, node, first, end))},
                  {"shortfall_bytes", wm_uint_value(shortfall_of(plan, node))});
}

/* Equal utilisation suits equal machines, but wastes a small, fast one before a large one. */
static wm_status suggest_filling(const wm_plan *plan)
{
    const wm_node *nodes = plan->options.nodes;
    size_t *filled;
    TRY(fill(plan, &filled));
    size_t now = layers_of(plan, plan->starts, 0);
    size_t then = layers_of(plan, filled, 0);
    uint64_t last = nodes[plan->options.node_count - 1].capacity;
    if (then > now && (!now || last / UNEQUAL >= nodes[0].capacity)) {
        wm_report_diagnose(
            plan->report, WM_CODE_UNEVEN_PLAN,
            "%s gets %zu of the %zu layers, since the nodes are given equal shares of "
            "their capacity. With --fill it gets %zu.",
            nodes[0].name, now, plan->layer_count, then);
    }
    return WM_STATUS_OK;
}

/* The host comes last, and has no capacity unless a node stands for it. */
static wm_value named_devices(const wm_value *devices)
{
    const wm_value *host = &devices->as.items[devices->count - 1];
    bool is_named = wm_value_uint(wm_value_find(host, "capacity_bytes"));
    return wm_array_value(devices->as.items, devices->count - !is_named);
}

/* *fits covers all that the plan shows: llama.cpp's placement too, and the requested cache. Shares
 * and topologies are for other runtimes. */
static wm_status describe(wm_plan *plan, uint64_t shortfall, bool is_sought, bool *fits)
{
    wm_report *report = plan->report;
    wm_list rows = {0};
    wm_value llama_cpp = {0};
    uint64_t llama_cpp_shortfall;
    for (size_t node = 0; node < plan->options.node_count; node++) {
        wm_report_push(report, &rows, describe_node(plan, node));
    }
    wm_describe_caches(plan);
    if (plan->options.reserve) {
        WM_ASSUME(plan, "%s on each node is kept for activations and the runtime",
                  wm_format_size(plan->options.reserve).text);
    } else {
        WM_ASSUME(plan, "nothing is kept for activations and the runtime; --reserve does that");
    }
    if (!(plan->options.flags & WM_PLAN_FILL) && !wm_plans_rpc(plan)) {
        TRY(suggest_filling(plan));
    }
    TRY(wm_plan_llama_cpp(plan, &llama_cpp, &llama_cpp_shortfall));
    TRY_ALLOC(!report->failed, plan->error);
    bool is_for_others = plan->is_for_shares || plan->options.topology;
    if (is_sought || !is_for_others) {
        shortfall = wm_max(shortfall, llama_cpp_shortfall);
    }
    if (is_for_others) {
        llama_cpp = (wm_value){0};
    }
    bool leaves_cache_out =
        plan->options.context && !plan->cache_is_known && !plan->options.reserve;
    *fits = !shortfall && !leaves_cache_out;
    const char *quant = plan->options.quant;
    wm_report_set(report, "fits", wm_bool_value(*fits));
    wm_report_set(report, "shortfall_bytes", wm_uint_value(shortfall));
    wm_report_set(report, "context", wm_uint_value(plan->options.context));
    wm_report_set(report, "quant", quant ? wm_report_format(report, "%s", quant) : (wm_value){0});
    const wm_value *devices = wm_plans_rpc(plan) ? wm_value_find(&llama_cpp, "devices") : NULL;
    wm_report_set(report, "nodes", devices ? named_devices(devices) : wm_list_value(&rows));
    wm_report_set(report, "assumptions", wm_list_value(&plan->assumptions));
    wm_report_set(report, "llama_cpp", llama_cpp);
    return WM_STATUS_OK;
}

wm_status wm_make_plan(wm_plan *plan, const wm_model *model, const wm_plan_options *options,
                       wm_report *report, bool *fits, wm_error *error)
{
    *plan = (wm_plan){.is_for_shares = plan->is_for_shares,
                      .imatrix = plan->imatrix,
                      .source = model,
                      .model = model,
                      .report = report,
                      .arena = wm_report_arena(report),
                      .error = error};
    TRY(wm_options_copy(&plan->options, sizeof plan->options, options, error));
    TRY(check_options(plan));
    TRY(wm_guard_new(report, false, &plan->guard, error));
    bool is_sought =
        seeks_quantisation(&plan->options) || plan->options.flags & WM_PLAN_LONGEST_CONTEXT;
    if (seeks_quantisation(&plan->options)) {
        TRY(wm_find_largest_quantisation(plan));
    }
    TRY(wm_measure_weights(plan));
    if (plan->options.flags & WM_PLAN_LONGEST_CONTEXT) {
        TRY(wm_find_longest_context(plan));
    }
    uint64_t shortfall;
    TRY(wm_place_groups(plan, &shortfall));
    TRY(describe(plan, shortfall, is_sought, fits));
    return wm_export_plan(plan, *fits);
}

wm_status wm_model_plan(const wm_model *model, const wm_plan_options *options, wm_report **report,
                        wm_error *error)
{
    wm_plan plan = {0};
    bool fits;
    wm_report *made;
    wm_status status = wm_report_start(model, &made, error);
    if (!status) {
        status = wm_make_plan(&plan, model, options, made, &fits, error);
    }
    return wm_report_finish(made, status, report, error);
}
