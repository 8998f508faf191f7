/* weightmap diff: what differs between two models. */
#include "cli.h"
#include "print.h"

static const char *described(const wm_value *row, const char *dtype, const char *shape)
{
    const wm_value *extents = wm_value_find(row, shape);
    const char *text = "";
    for (size_t i = 0; i < wm_value_count(extents); i++) {
        text =
            format_string("%s%s%" PRIu64, text, i ? ", " : "", wm_value_uint(item_of(extents, i)));
    }
    return format_string("%s [%s]", text_in(row, dtype), text);
}

static void add_distance(table *rows, const char *mark, const char *name, const wm_value *row)
{
    bool is_measured = wm_value_type_of(wm_value_find(row, "max_abs")) != WM_VALUE_NULL ||
                       !text_in(row, "dtype_a");
    TABLE_ROW(rows, mark, name, figure_in(row, "max_abs"), figure_in(row, "rms"),
              figure_in(row, "cosine_distance"),
              is_measured ? ""
                          : format_string("%s -> %s", described(row, "dtype_a", "shape_a"),
                                          described(row, "dtype_b", "shape_b")));
}

static size_t add_alone(table *rows, const char *mark, const wm_value *names)
{
    for (size_t i = 0; i < wm_value_count(names); i++) {
        TABLE_ROW(rows, mark, wm_value_string(item_of(names, i)));
    }
    return wm_value_count(names);
}

static void print_text(const wm_value *result, bool equal)
{
    const wm_value *changed = wm_value_find(result, "changed");
    const wm_value *layers = wm_value_find(result, "layers");
    table rows = {.alignment = "llrrrl", .has_heading = true};
    TABLE_ROW(&rows, "", "name", "largest", "RMS", "1 - cosine");
    size_t removed = add_alone(&rows, "-", wm_value_find(result, "only_in_a"));
    size_t added = add_alone(&rows, "+", wm_value_find(result, "only_in_b"));
    for (size_t i = 0; i < wm_value_count(changed); i++) {
        add_distance(&rows, "~", text_in(item_of(changed, i), "name"), item_of(changed, i));
    }
    if (wm_value_count(changed)) {
        TABLE_ROW(&rows, "");
        for (size_t i = 0; i < wm_value_count(layers); i++) {
            if (wm_value_float(wm_value_find(item_of(layers, i), "max_abs")) > 0) {
                add_distance(&rows, "", text_in(item_of(layers, i), "name"), item_of(layers, i));
            }
        }
        add_distance(&rows, "", "overall", wm_value_find(result, "overall"));
    }
    if (!equal) {
        table_print(&rows);
        put("\n");
    }
    put(wm_value_bool(wm_value_find(result, "mapped"))
            ? "Compared under llama.cpp's names, in its order of rows.\n"
            : "");
    const char *same = counted(number_in(result, "unchanged_count"), "tensor");
    put_verdict(equal,
                equal ? format_string("Equal: %s.", same)
                      : format_string(
                            "%zu changed, %zu only in the first, %zu only in the second; %s equal.",
                            wm_value_count(changed), removed, added, same));
}

static void run(const arguments *args)
{
    double tolerance = option_real(args, "tolerance");
    const wm_model *a = open_model(args, args->operands.items[0]);
    const wm_model *b = open_model(args, args->operands.items[1]);
    progress bar;
    wm_scan_options options = scan_options(args, 2, &bar);
    wm_report *report;
    wm_error error;
    end_progress(&bar, wm_model_diff(a, b, tolerance, &options, &report, &error), &error);
    bool equal = finding_unless(report, "equal");
    if (!report_as_json(args, report, a, b)) {
        print_text(wm_report_value(report), equal);
    }
}

static const option options[] = {
    {"tolerance", "X", "take values that differ by at most X as equal (default: 0)", 0},
    {0},
};

const command diff_command = {
    .name = "diff",
    .operands = "A B [GLOB...]",
    .summary = "Compare two models, tensor by tensor and layer by layer",
    .examples = "./base ./fine-tune\n./model model.gguf --tolerance 0.01 --json\n",
    .least_operands = 2,
    .most_operands = SIZE_MAX,
    .options = options,
    .run = run,
};
