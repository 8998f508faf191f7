/* weightmap eval: how well models predict a text, and how far each strays from the first. */
#include "cli.h"
#include "print.h"

void print_scores(const wm_value *result)
{
    const wm_value *models = wm_value_find(result, "models");
    table rows = {.alignment = "lrrrrr", .has_heading = true};
    if (wm_value_count(models) > 1) {
        TABLE_ROW(&rows, "model", "size", "perplexity", "KL divergence", "median",
                  "same top token");
    } else {
        TABLE_ROW(&rows, "model", "size", "perplexity");
    }
    for (size_t i = 0; i < wm_value_count(models); i++) {
        const wm_value *row = item_of(models, i);
        const char *size = format_size(number_in(row, "tensor_bytes"));
        const char *perplexity = format_string("%.3f", real_in(row, "perplexity"));
        if (!i) {
            TABLE_ROW(&rows, text_in(row, "path"), size, perplexity);
            continue;
        }
        TABLE_ROW(
            &rows, text_in(row, "path"), size, perplexity,
            format_string("%.5f +- %.5f", real_in(row, "kl_divergence"), real_in(row, "kl_error")),
            format_string("%.5f", real_in(row, "kl_median")),
            format_string("%.1f%%", 100 * real_in(row, "top1_agreement")));
    }
    table_print(&rows);
    put_format("\n%s scored, with a context of %" PRIu64 ". This measures the weights: "
               "llama.cpp also rounds activations.\n",
               format_counted(number_in(item_of(models, 0), "token_count"), "token"),
               number_in(result, "context"));
}

static void run(const arguments *args)
{
    progress bar;
    wm_eval_options options = {.struct_size = sizeof options,
                               .context = (uint32_t)option_tokens(args, "context", 2, UINT32_MAX),
                               .tokens = option_tokens(args, "tokens", 2, UINT32_MAX),
                               .text = option_path(args, "text"),
                               .other_count = args->operands.count - 1,
                               .progress = show_progress,
                               .progress_context = &bar};
    const wm_model **models = allocate(args->operands.count, sizeof *models);
    for (size_t i = 0; i < args->operands.count; i++) {
        models[i] = open_model(args, args->operands.items[i]);
    }
    options.others = models + 1;
    wm_report *report;
    wm_error error;
    bar = start_progress();
    end_progress(&bar, wm_model_eval(models[0], &options, &report, &error), &error);
    if (!report_as_json(args, report)) {
        print_scores(wm_report_value(report));
    }
}

static const option options[] = {
    {"text", "FILE", "measure on this UTF-8 text (default: a built-in mixture)", 0},
    {"context", "N", "cut the text into sequences of N tokens (default: 512)", 0},
    {"tokens", "N", "use at most N tokens (default: the whole text)", 0},
    {0},
};

const command eval_command = {
    .name = "eval",
    .operands = "SRC [OTHER...]",
    .summary = "Run models, for their perplexity and their divergence from the first",
    .examples = "./model model-Q4_K_M.gguf model-Q6_K.gguf\nmodel.gguf --text own.txt --json\n",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .options = options,
    .run = run,
};
