/* weightmap plan, split and report: the commands that take nodes. */
#include <string.h>

#include "cli.h"
#include "print.h"

static wm_plan_options read_plan_options(const arguments *args)
{
    string_list given = option_values(args, "node");
    wm_node *nodes = allocate(given.count, sizeof *nodes);
    for (size_t i = 0; i < given.count; i++) {
        const char *size;
        nodes[i].name = split_pair(given.items[i], "node", &size);
        nodes[i].capacity = parse_size(size, "node");
    }
    const char *context = option_value(args, "context");
    bool seeks_context = context && strcmp(context, "max") == 0;
    return (wm_plan_options){
        .struct_size = sizeof(wm_plan_options),
        .kv_dtype = option_dtype(args, "kv-dtype"),
        .nodes = nodes,
        .node_count = given.count,
        .flags = (has_option(args, "fill") ? WM_PLAN_FILL : 0) |
                 (seeks_context ? WM_PLAN_LONGEST_CONTEXT : 0),
        .context = seeks_context ? 0 : option_tokens(args, "context", 0, INT64_MAX),
        .reserve = option_size(args, "reserve"),
        .quant = option_value(args, "quant"),
        .size = option_size(args, "size"),
    };
}

static const char *format_layers(const wm_value *layers)
{
    size_t count = wm_value_count(layers);
    if (!count) {
        return "none";
    }
    const char *first = wm_value_string(item_of(layers, 0));
    const char *last = wm_value_string(item_of(layers, count - 1));
    size_t stack = strrchr(first, '.') ? (size_t)(strrchr(first, '.') + 1 - first) : 0;
    return count == 1 ? first
                      : format_string("%s to %s (%zu)", first,
                                      last + (strncmp(first, last, stack) == 0 ? stack : 0), count);
}

static const char *format_share(const wm_value *node)
{
    return format_string("%.1f%%", 100 * (double)number_in(node, "total_bytes") /
                                       (double)number_in(node, "capacity_bytes"));
}

static void print_llama_cpp(const wm_value *placement)
{
    const wm_value *devices = wm_value_find(placement, "devices");
    bool is_host_named = false;
    table rows = {.alignment = "lrrrrrrr", .has_heading = true};
    put_format("\nFor llama.cpp: %s\n", text_in(placement, "arguments"));
    TABLE_ROW(&rows, "device", "layers", "weights", "KV cache", "compute", "total", "used");
    for (size_t i = 0; i < wm_value_count(devices); i++) {
        const wm_value *device = item_of(devices, i);
        is_host_named = number_in(device, "capacity_bytes");
        TABLE_ROW(&rows, text_in(device, "name"), format_number_in(device, "layer_count"),
                  format_size(number_in(device, "weight_bytes")),
                  format_size(number_in(device, "kv_bytes")),
                  format_size(number_in(device, "compute_bytes")),
                  format_size(number_in(device, "total_bytes")),
                  is_host_named ? format_share(device) : "");
    }
    table_print(&rows);
    if (wm_value_count(devices) > 2 && !strstr(text_in(placement, "arguments"), "--rpc")) {
        put("These are GPUs of one machine. For several machines, name each node HOST:PORT.\n");
    }
    if (!flag_in(placement, "fits")) {
        put(is_host_named ? "That is more than the cpu has.\n"
                          : "The GPUs do not hold it all. To leave the rest with the cpu, add "
                            "--node cpu=SIZE.\n");
    }
}

static void print_plan(const wm_value *plan, const wm_plan_options *options)
{
    const wm_value *nodes = wm_value_find(plan, "nodes");
    const wm_value *assumptions = wm_value_find(plan, "assumptions");
    bool cache_is_known = true;
    table rows = {.alignment = "llrrrrl", .has_heading = true};
    TABLE_ROW(&rows, "node", "layers", "weights", "KV cache", "capacity", "used");
    for (size_t i = 0; i < wm_value_count(nodes); i++) {
        const wm_value *node = item_of(nodes, i);
        uint64_t capacity = number_in(node, "capacity_bytes");
        uint64_t over = number_in(node, "shortfall_bytes");
        cache_is_known = !is_null_in(node, "kv_bytes");
        TABLE_ROW(&rows, text_in(node, "name"), format_layers(wm_value_find(node, "layers")),
                  format_size(number_in(node, "weight_bytes")),
                  cache_is_known ? format_size(number_in(node, "kv_bytes")) : "unknown",
                  format_size(capacity), format_share(node),
                  over ? format_string("%s over", format_size(over)) : "");
    }
    table_print(&rows);
    put("\nAssumed:\n");
    for (size_t i = 0; i < wm_value_count(assumptions); i++) {
        put_format("  %s\n", printable(wm_value_string(item_of(assumptions, i))));
    }
    const wm_value *llama_cpp = wm_value_find(plan, "llama_cpp");
    if (wm_value_count(llama_cpp)) {
        print_llama_cpp(llama_cpp);
    }
    uint64_t shortfall = number_in(plan, "shortfall_bytes");
    put("\n");
    if (!shortfall && options->flags & WM_PLAN_LONGEST_CONTEXT) {
        put_format("The longest context is %s.\n",
                   format_counted(number_in(plan, "context"), "token"));
    }
    if (!shortfall && options->quant && strcmp(options->quant, "max") == 0) {
        put_format("The largest quantisation is %s.\n", text_in(plan, "quant"));
    }
    if (shortfall) {
        put_verdict(false, format_string("It does not fit, by %s (%s).", format_size(shortfall),
                                         format_counted(shortfall, "byte")));
    } else if (!flag_in(plan, "fits")) {
        put_verdict(false, "Whether it fits is not known. Allow for the cache with --reserve.");
    } else {
        put_verdict(true, cache_is_known ? "It fits." : "It fits, if the reserve holds the cache.");
    }
}

static void run_plan(const arguments *args)
{
    wm_plan_options options = read_plan_options(args);
    wm_destination device_map = option_destination(args, "device-map", false);
    wm_destination topology = option_destination(args, "topology", false);
    options.device_map = device_map.path ? &device_map : NULL;
    options.topology = topology.path ? &topology : NULL;
    const wm_model *model = open_model(args, args->operands.items[0]);
    wm_report *report;
    wm_error error;
    require(wm_model_plan(model, &options, &report, &error), &error);
    finding_unless(report, "fits");
    if (!report_as_json(args, report)) {
        print_plan(wm_report_value(report), &options);
        print_replaced_and_removed(wm_report_value(report));
    }
}

static void run_split(const arguments *args)
{
    wm_plan_options plan = read_plan_options(args);
    wm_destination to = option_destination(args, "output", true);
    wm_split_options options = {.struct_size = sizeof options,
                                .flags = to.replace ? WM_SPLIT_FORCE : 0,
                                .node = option_value(args, "for"),
                                .max_shard_bytes = option_size(args, "max-shard-size"),
                                .progress = show_progress,
                                .imatrix = option_path(args, "imatrix")};
    wm_destination topology = option_destination(args, "topology", false);
    plan.topology = topology.path ? &topology : NULL;
    const wm_model *model = open_model(args, args->operands.items[0]);
    progress bar = start_progress();
    options.progress_context = &bar;
    wm_report *report;
    wm_error error;
    end_progress(&bar, wm_model_split(model, to.path, &plan, &options, &report, &error), &error);
    bool fits = finding_unless(report, "fits");
    if (report_as_json(args, report)) {
        return;
    }
    print_plan(wm_report_value(report), &plan);
    if (fits) {
        put("\n");
        print_files(wm_report_value(report));
    }
    uint64_t kept = number_in(wm_report_value(report), "kept_count");
    if (kept) {
        put_format("of which %s in %s were there already\n",
                   format_size(number_in(wm_report_value(report), "kept_bytes")),
                   format_counted(kept, "tensor"));
    }
}

static void run_report(const arguments *args)
{
    wm_plan_options options = read_plan_options(args);
    wm_destination to = option_destination(args, "output", true);
    const wm_model *model = open_model(args, args->operands.items[0]);
    const wm_model *other =
        args->operands.count > 1 ? open_model(args, args->operands.items[1]) : NULL;
    wm_report *plan = NULL;
    wm_report *report;
    wm_error error;
    if (options.node_count || options.context || options.reserve || options.quant || options.size ||
        options.flags) {
        require(wm_model_plan(model, &options, &plan, &error), &error);
        show_report_diagnostics(plan);
    }
    if (other || has_option(args, "values")) {
        progress bar = start_progress();
        wm_scan_options scanning = {sizeof scanning, show_progress, &bar, NULL, 0};
        end_progress(&bar,
                     wm_model_write_value_page(model, other, plan, &to, &scanning, &report, &error),
                     &error);
    } else {
        require(wm_model_write_page(model, plan, &to, &report, &error), &error);
    }
    if (!report_as_json(args, report)) {
        print_replaced_and_removed(wm_report_value(report));
        put_format("wrote %s (%s)\n", printable(to.path),
                   format_size(number_in(wm_report_value(report), "size_bytes")));
    }
}

/* clang-format off */
#define NODE_OPTIONS \
    {"node", "NAME=SIZE", "a machine and its memory; give one for each, in order", 0}, \
    {"fill", NULL, "fill each node in turn, in place of balancing them", 0}, \
    {"context", "N|max", "add the KV cache for so many tokens, or the most that fit (default: 0)", 0}, \
    {"kv-dtype", "T", "the dtype of that cache (default: the model's, or F16 for GGUF)", 0}, \
    {"reserve", "SIZE", "keep so much free on each node (default: 0)", 0}
#define QUANT_OPTION                                                   \
    {"quant", "Q|max", "plan for the sizes after 'convert --quant Q', or the largest that fits", 0}, \
    {"size", "SIZE", "the same, for 'convert --size SIZE'", 0}
/* clang-format on */

static const option plan_options[] = {
    NODE_OPTIONS,
    QUANT_OPTION,
    {"device-map", "F.json", "write a device_map for Accelerate", 0},
    {"topology", "F.yml", "write a topology for cake", 0},
    {"force", NULL, "replace those files if they exist", 'f'},
    {0},
};

const command plan_command = {
    .name = "plan",
    .operands = "SRC --node NAME=SIZE...",
    .summary = "Work out which layers go on which machine",
    .examples = "./model --node desk=24GiB --node laptop=16GiB --context 8192 --reserve "
                "1GiB\n./model --node 0=24GiB --node cpu=64GiB --fill --device-map map.json\n"
                "model.gguf --node gpu=8GiB --context max\n",
    .min_operands = 1,
    .max_operands = 1,
    .options = plan_options,
    .run = run_plan,
};

static const option split_options[] = {
    {"output", "DIR", "gets a folder for each node", 'o'},
    NODE_OPTIONS,
    {"quant", "Q|max", "write GGUFs of 'convert --quant Q', or of the largest mix that fits", 0},
    {"size", "SIZE", "the same, for 'convert --size SIZE'", 0},
    {"imatrix", "FILE|none", "round those by llama-imatrix's file, or plainly", 0},
    {"topology", "F.yml", "place for cake, and write its topology", 0},
    {"for", "NAME", "write only this node's share", 0},
    {"max-shard-size", "SIZE", "the most bytes of tensors in a file (default: 2GiB)", 0},
    {"force", NULL, "replace files from another model or plan", 'f'},
    {0},
};

const command split_command = {
    .name = "split",
    .operands = "SRC --node NAME=SIZE... -o DIR",
    .summary = "Write each machine's share as a checkpoint",
    .examples = "./model --node a=24GiB --node b=16GiB -o shares\nhf://owner/name --node a=24GiB "
                "--node b=16GiB -o shares --for b\n",
    .min_operands = 1,
    .max_operands = 1,
    .options = split_options,
    .run = run_split,
};

static const option report_options[] = {
    {"output", "F.html", "the page", 'o'},
    {"values", NULL, "read the values, for histograms, heat maps and a chart by layer", 0},
    NODE_OPTIONS,
    QUANT_OPTION,
    {"force", NULL, "replace an existing file that is not such a page", 'f'},
    {0},
};

const command report_command = {
    .name = "report",
    .operands = "SRC [OTHER] -o F.html",
    .summary = "Write a page that shows a model, or where two differ",
    .examples = "./model -o model.html --values\n./model ./tuned -o changes.html\n./model -o "
                "model.html --node a=24GiB --node b=16GiB\n",
    .min_operands = 1,
    .max_operands = 2,
    .options = report_options,
    .run = run_report,
};
