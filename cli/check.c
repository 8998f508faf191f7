/* weightmap verify, stats and hash: the commands that read all of one model. */
#include <string.h>

#include "cli.h"
#include "print.h"

enum {
    MAX_NOTES = 10
};

wm_scan_options scan_options(const arguments *args, size_t models, progress *bar)
{
    *bar = start_progress();
    return (wm_scan_options){sizeof(wm_scan_options), show_progress, bar,
                             args->operands.items + models, args->operands.count - models};
}

typedef wm_status (*scan_fn)(const wm_model *, const wm_scan_options *, wm_report **, wm_error *);

static wm_report *scan(const arguments *args, const wm_model *model, scan_fn job)
{
    progress bar;
    wm_scan_options options = scan_options(args, 1, &bar);
    wm_report *report;
    wm_error error;
    end_progress(&bar, job(model, &options, &report, &error), &error);
    return report;
}

static bool is_finding(const wm_value *findings, const char *message)
{
    for (size_t i = 0; i < wm_value_count(findings); i++) {
        if (strcmp(text_in(item_of(findings, i), "message"), message) == 0) {
            return true;
        }
    }
    return false;
}

/* `model` is NULL for references. */
static void print_findings(const arguments *args, const wm_report *report, const wm_model *model,
                           const char *scope)
{
    const wm_value *result = wm_report_value(report);
    const wm_value *findings = wm_value_find(result, "findings");
    const wm_value *notes = wm_value_find(result, "notes");
    bool is_ok = finding_unless(report, "ok");
    keep_model_diagnostics(model);
    if (report_as_json(args, report)) {
        return;
    }
    for (size_t i = 0; i < wm_model_diagnostic_count(model) && i < MAX_NOTES; i++) {
        const char *message = wm_model_diagnostic(model, i)->message;
        if (!is_finding(findings, message)) {
            put_format("note: %s\n", printable(message));
        }
    }
    for (size_t i = 0; i < wm_value_count(notes) && i < MAX_NOTES; i++) {
        put_format("note: %s\n", printable(text_in(item_of(notes, i), "message")));
    }
    if (wm_value_count(notes) > MAX_NOTES) {
        put_format("note: and %zu more; --json lists them all\n",
                   wm_value_count(notes) - MAX_NOTES);
    }
    for (size_t i = 0; i < wm_value_count(findings); i++) {
        put_format("finding: %s\n", printable(text_in(item_of(findings, i), "message")));
    }
    const char *count = is_ok ? "No findings" : format_counted(wm_value_count(findings), "finding");
    put_verdict(is_ok, format_string("%s in %s.", count, scope));
}

/* False if the operand is not a file of references. */
static bool verify_references(const arguments *args, const wm_open_options *options)
{
    wm_report *report;
    wm_error error;
    wm_status status = wm_verify_references(args->operands.items[0], options, &report, &error);
    if (status == WM_ERR_ARGUMENT) {
        return false;
    }
    require(status, &error);
    if (args->operands.count > 1) {
        die(EXIT_USAGE, "references are checked by the file, so leave out the globs");
    }
    uint64_t count = number_in(wm_report_value(report), "source_count");
    print_findings(args, report, NULL, format_counted(count, "referenced file"));
    return true;
}

static void allow_findings(wm_open_options *options)
{
    static const char *const findings[] = {"mixed-steps", "unknown-ranks", "newer-checkpoint"};
    size_t count = COUNT_OF(findings);
    const char **codes = allocate(options->allow_count + count, sizeof *codes);
    memcpy(codes, findings, sizeof findings);
    for (size_t i = 0; i < options->allow_count; i++) {
        codes[count + i] = options->allow[i];
    }
    options->allow = codes;
    options->allow_count += (uint32_t)count;
}

static void run_verify(const arguments *args)
{
    /* Missing data and format violations are then findings, and the rest is still checked. */
    wm_open_options options = open_options(args, args->operands.items[0]);
    options.flags = (options.flags | WM_OPEN_PARTIAL) & ~(uint32_t)WM_OPEN_STRICT;
    allow_findings(&options);
    wm_model *model;
    wm_error error;
    wm_status status = wm_model_open(args->operands.items[0], &options, &model, &error);
    if ((status == WM_ERR_FORMAT || status == WM_ERR_LIMIT) && verify_references(args, &options)) {
        return;
    }
    require(status, &error);
    const wm_report *report = scan(args, model, wm_model_verify);
    const wm_value *result = wm_report_value(report);
    print_findings(
        args, report, model,
        format_string("%s, %s and %s", format_counted(number_in(result, "tensor_count"), "tensor"),
                      format_counted(number_in(result, "crc_count"), "CRC"),
                      format_counted(number_in(result, "sha256_count"), "SHA-256 digest")));
}

static void run_stats(const arguments *args)
{
    const wm_model *model = open_model(args, args->operands.items[0]);
    const wm_report *report = scan(args, model, wm_model_stats);
    if (report_as_json(args, report)) {
        return;
    }
    const wm_value *tensors = wm_value_find(wm_report_value(report), "tensors");
    table rows = {.alignment = "lrrrrrrr", .has_heading = true};
    TABLE_ROW(&rows, "name", "min", "max", "mean", "std", "zeros", "NaN", "inf");
    for (size_t i = 0; i < wm_value_count(tensors); i++) {
        const wm_value *row = item_of(tensors, i);
        TABLE_ROW(&rows, text_in(row, "name"), format_number_in(row, "min"),
                  format_number_in(row, "max"), format_number_in(row, "mean"),
                  format_number_in(row, "std"), format_number_in(row, "zeros"),
                  format_number_in(row, "nans"), format_number_in(row, "infinities"));
    }
    table_print(&rows);
}

static void run_hash(const arguments *args)
{
    const wm_model *model = open_model(args, args->operands.items[0]);
    const wm_report *report = scan(args, model, wm_model_hash);
    if (report_as_json(args, report)) {
        return;
    }
    const wm_value *result = wm_report_value(report);
    const wm_value *tensors = wm_value_find(result, "tensors");
    for (size_t i = 0; i < wm_value_count(tensors); i++) {
        put_format("%s  %s\n", text_in(item_of(tensors, i), "hash"),
                   printable(text_in(item_of(tensors, i), "name")));
    }
    put_format("%s  (all %s, version %" PRIu64 ")\n", text_in(result, "hash"),
               format_counted(wm_value_count(tensors), "tensor"), number_in(result, "version"));
}

const command verify_command = {
    .name = "verify",
    .operands = "SRC [GLOB...]",
    .summary = "Check the format, the checksums and the values",
    .examples = "./model\nhf://owner/name --json\nreferences.json\n",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = run_verify,
};

const command stats_command = {
    .name = "stats",
    .operands = "SRC [GLOB...]",
    .summary = "Show each tensor's range, mean, deviation, zeros and non-finite values",
    .examples = "./model\nmodel.gguf '*attn*' --json\n",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = run_stats,
};

const command hash_command = {
    .name = "hash",
    .operands = "SRC [GLOB...]",
    .summary = "Hash each tensor and the model, whatever the container",
    .examples = "./model\nmodel.pt --root state_dict --json\n",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = run_hash,
};
