/* weightmap diff: what differs between two models. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"
#include "print.h"

enum {
    WORST = 10
};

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

static const char *both_forms(const wm_value *row)
{
    return format_string("%s -> %s", described(row, "dtype_a", "shape_a"),
                         described(row, "dtype_b", "shape_b"));
}

static void add_distance(table *rows, const char *mark, const char *name, const wm_value *row)
{
    bool is_measured = !is_null_in(row, "max_abs");
    uint64_t shared = number_in(row, "shared_rows");
    const char *remark = "";
    if (shared || (!is_measured && text_in(row, "dtype_a"))) {
        remark = both_forms(row);
    }
    if (shared) {
        remark = format_string("%s, over the first %s", remark, format_counted(shared, "row"));
    }
    TABLE_ROW(rows, mark, name, format_number_in(row, "max_abs"), format_number_in(row, "rms"),
              format_number_in(row, "cosine_distance"), remark);
}

static void add_alone(table *rows, const wm_value *result)
{
    static const char *const sides[][2] = {{"-", "only_in_a"}, {"+", "only_in_b"}};
    for (size_t side = 0; side < 2; side++) {
        const wm_value *names = wm_value_find(result, sides[side][1]);
        for (size_t i = 0; i < wm_value_count(names); i++) {
            TABLE_ROW(rows, sides[side][0], wm_value_string(item_of(names, i)));
        }
    }
}

static void print_all(const wm_value *result)
{
    const wm_value *changed = wm_value_find(result, "changed");
    const wm_value *layers = wm_value_find(result, "layers");
    table rows = {.alignment = "llrrrl", .has_heading = true};
    TABLE_ROW(&rows, "", "name", "largest", "RMS", "1 - cosine");
    add_alone(&rows, result);
    for (size_t i = 0; i < wm_value_count(changed); i++) {
        add_distance(&rows, "~", text_in(item_of(changed, i), "name"), item_of(changed, i));
    }
    if (wm_value_count(changed)) {
        TABLE_ROW(&rows, "");
        for (size_t i = 0; i < wm_value_count(layers); i++) {
            if (real_in(item_of(layers, i), "max_abs") > 0) {
                add_distance(&rows, "", text_in(item_of(layers, i), "name"), item_of(layers, i));
            }
        }
        add_distance(&rows, "", "overall", wm_value_find(result, "overall"));
    }
    table_print(&rows);
    put("\n");
}

/* The sort key. Reshaped tensors, and those without a relative error, come first. */
static double severity(const wm_value *row)
{
    if (is_null_in(row, "relative_rms") || number_in(row, "shared_rows")) {
        return HUGE_VAL;
    }
    return real_in(row, "relative_rms");
}

static int worst_first(const void *left, const void *right)
{
    const wm_value *a = *(const wm_value *const *)left;
    const wm_value *b = *(const wm_value *const *)right;
    if (severity(a) == severity(b)) {
        return strcmp(text_in(a, "name"), text_in(b, "name"));
    }
    return severity(a) > severity(b) ? -1 : 1;
}

static const char *relative_error(const wm_value *row)
{
    if (is_null_in(row, "relative_rms")) {
        return "-";
    }
    return format_string("%.2f%%", 100 * real_in(row, "relative_rms"));
}

static const char *types_of(const wm_value *row)
{
    if (isinf(severity(row))) {
        return both_forms(row);
    }
    if (strcmp(text_in(row, "dtype_a"), text_in(row, "dtype_b")) == 0) {
        return "";
    }
    return format_string("%s -> %s", text_in(row, "dtype_a"), text_in(row, "dtype_b"));
}

static void add_error(table *rows, const char *mark, const char *name, const wm_value *row,
                      const char *remark)
{
    TABLE_ROW(rows, mark, name, relative_error(row), format_number_in(row, "max_abs"),
              format_number_in(row, "rms"), remark);
}

/* Training and quantising change nearly every tensor a little, so a list of them all would say
 * nothing. */
static void print_worst(const wm_value *result)
{
    const wm_value *changed = wm_value_find(result, "changed");
    const wm_value *roles = wm_value_find(result, "roles");
    size_t count = wm_value_count(changed);
    const wm_value **ranked = allocate(count, sizeof *ranked);
    for (size_t i = 0; i < count; i++) {
        ranked[i] = item_of(changed, i);
    }
    qsort(ranked, count, sizeof *ranked, worst_first);
    table rows = {.alignment = "llrrrl", .has_heading = true};
    bool is_quantised = flag_in(result, "quantised");
    TABLE_ROW(&rows, "", is_quantised ? "worst first" : "most changed first",
              is_quantised ? "error" : "change", "largest", "RMS");
    add_alone(&rows, result);
    size_t shown = 0;
    for (; shown < count && (shown < WORST || isinf(severity(ranked[shown]))); shown++) {
        add_error(&rows, "~", text_in(ranked[shown], "name"), ranked[shown],
                  types_of(ranked[shown]));
    }
    if (shown < count) {
        TABLE_ROW(&rows, "", format_string("and %zu more: see --all", count - shown));
    }
    TABLE_ROW(&rows, "");
    for (size_t i = 0; i < wm_value_count(roles); i++) {
        const wm_value *role = item_of(roles, i);
        add_error(&rows, "", text_in(role, "name"), role,
                  format_counted(number_in(role, "tensor_count"), "tensor"));
    }
    add_error(&rows, "", "overall", wm_value_find(result, "overall"), "");
    table_print(&rows);
    put("\n");
}

static void print_text(const wm_value *result, bool equal, bool shows_all)
{
    if (!shows_all && count_in(result, "changed")) {
        print_worst(result);
    } else if (!equal) {
        print_all(result);
    }
    put(flag_in(result, "mapped") ? "Compared under llama.cpp's names, in its order of rows.\n"
                                  : "");
    const char *same = format_counted(number_in(result, "unchanged_count"), "tensor");
    put_verdict(equal,
                equal ? format_string("Equal: %s.", same)
                      : format_string(
                            "%zu changed, %zu only in the first, %zu only in the second; %s equal.",
                            count_in(result, "changed"), count_in(result, "only_in_a"),
                            count_in(result, "only_in_b"), same));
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
    if (!report_as_json(args, report)) {
        print_text(wm_report_value(report), equal, has_option(args, "all"));
    }
}

static const option options[] = {
    {"tolerance", "X", "take values that differ by at most X as equal (default: 0)", 0},
    {"all", NULL, "list every changed tensor and layer in order, not just the most changed", 0},
    {0},
};

const command diff_command = {
    .name = "diff",
    .operands = "A B [GLOB...]",
    .summary = "Compare two models, tensor by tensor and layer by layer",
    .examples = "./base ./fine-tune\n./model model.gguf --tolerance 0.01 --json\n",
    .min_operands = 2,
    .max_operands = SIZE_MAX,
    .options = options,
    .run = run,
};
