/* weightmap release: a folder of GGUFs, with a card that gives the divergence of each. */
#include "cli.h"
#include "print.h"

static const flag_option flags[] = {
    {"force", WM_CONVERT_FORCE},
    {"dry-run", WM_CONVERT_DRY_RUN},
    {"calibrate", WM_CONVERT_CALIBRATE},
    {0},
};

static void print_release(const wm_value *result)
{
    print_files(result);
    if (wm_value_find(result, "models")) {
        put("\n");
        print_scores(result);
    }
    if (flag_in(result, "written")) {
        table rows = {.alignment = "ll"};
        TABLE_ROW(&rows, "recommended", text_in(result, "recommended"));
        TABLE_ROW(&rows, "to upload it", text_in(result, "upload"));
        put("\n");
        table_print(&rows);
    }
}

static void run(const arguments *args)
{
    const char *folder = option_path(args, "output");
    if (!folder) {
        die(EXIT_USAGE, "name the folder with -o");
    }
    progress bar;
    wm_release_options options = {
        .struct_size = sizeof options,
        .flags = option_flags(args, flags),
        .quant = option_value(args, "quant"),
        .text = option_path(args, "text"),
        .tokens = option_tokens(args, "tokens", 1, UINT32_MAX),
        .memory_budget = option_calibration_memory(args),
        .max_shard_bytes = option_size(args, "max-shard-size"),
        .name = option_value(args, "name"),
        .repository = option_value(args, "repo"),
        .base_model = option_value(args, "base-model"),
        .progress = show_progress,
        .stage = show_stage,
        .progress_context = &bar,
    };
    options.sizes = option_size_limits(args, &options.size_count);
    const wm_model *model = open_model(args, args->operands.items[0]);
    wm_report *report;
    wm_error error;
    bar = start_progress();
    end_progress(&bar, wm_model_write_release(model, folder, &options, &report, &error), &error);
    if (!report_as_json(args, report)) {
        print_release(wm_report_value(report));
    }
}

static const option options[] = {
    {"output", "DIR", "the folder to write", 'o'},
    {"quant", "Q[,Q...]", "the mixes (default: six, from Q3_K_M to Q8_0)", 0},
    {"size", "SIZE", "in their place: choose the types that fit this size, or a mix's; or several",
     0},
    {"calibrate", NULL, "take minutes to round by thousands of tokens", 0},
    {"text", "FILE", "calibrate on this UTF-8 text (default: a built-in mixture)", 0},
    {"tokens", "N", "calibrate on N tokens (default: 8192)", 0},
    {"memory", "SIZE", "calibrate in at most this much memory", 0},
    {"name", "NAME", "begin the files' names with this (default: the source's name)", 0},
    {"repo", "OWNER/NAME", "where on the Hub it will be, for the commands that are shown", 0},
    {"base-model", "OWNER/NAME", "the source's repository, if it is a folder of your own", 0},
    {"max-shard-size", "SIZE", "write shards with at most so many bytes of tensors (default: 49GB)",
     0},
    {"dry-run", NULL, "show what would be written and replaced", 0},
    {"force", NULL, "replace existing files", 'f'},
    {0},
};

const command release_command = {
    .name = "release",
    .operands = "SRC -o DIR",
    .summary = "Write a folder to upload: GGUFs, and a card with the divergence of each",
    .examples = "hf://owner/name -o name-GGUF\n./adapter -o out --quant q4_k_m,q8_0 --calibrate\n",
    .min_operands = 1,
    .max_operands = 1,
    .options = options,
    .run = run,
};
