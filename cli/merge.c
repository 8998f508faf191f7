/* weightmap merge: several models as one. */
#include <stdlib.h>
#include <string.h>

#include "cli.h"

static wm_merge_method option_method(const arguments *args)
{
    static const char *const names[] = {
        [WM_MERGE_MEAN] = "mean", [WM_MERGE_TASK] = "task", [WM_MERGE_SLERP] = "slerp"};
    const char *name = option_value(args, "method");
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (!name || strcmp(name, names[i]) == 0) {
            return (wm_merge_method)i;
        }
    }
    die(EXIT_USAGE, "--method is mean, task or slerp, and not '%s'", name);
}

static const double *option_weights(const arguments *args)
{
    const char *at = option_value(args, "weights");
    size_t count = args->operands.count;
    double *weights = at ? allocate(count, sizeof *weights) : NULL;
    for (size_t i = 0; weights && i < count; i++) {
        char *end;
        weights[i] = strtod(at, &end);
        if (end == at || *end != (i + 1 < count ? ',' : '\0')) {
            die(EXIT_USAGE,
                "--weights takes a number for each of the %zu models, with commas between", count);
        }
        at = end + 1;
    }
    return weights;
}

static void run(const arguments *args)
{
    const char *output = option_output(args);
    const char *base = option_path(args, "base");
    wm_convert_options converting = convert_options(args);
    wm_merge_options options = {.struct_size = sizeof options,
                                .method = option_method(args),
                                .weights = option_weights(args),
                                .progress = show_progress};
    const wm_model **models = allocate(args->operands.count, sizeof(const wm_model *));
    for (size_t i = 0; i < args->operands.count; i++) {
        models[i] = open_model(args, args->operands.items[i]);
    }
    options.base = base ? open_model(args, base) : NULL;
    progress bar = start_progress();
    options.progress_context = &bar;
    wm_model *merged;
    wm_error error;
    end_progress(&bar, wm_model_merge(models, args->operands.count, &options, &merged, &error),
                 &error);
    show_model_diagnostics(merged);
    converting.base = NULL;
    convert_and_report(args, merged, output, converting);
}

static const option options[] = {
    {"output", "OUT", "a .safetensors file, a .gguf file or a folder", 'o'},
    {"method", "mean|task|slerp", "how to merge (default: mean)", 0},
    {"base", "SRC", "for task: the model that the others were tuned from", 0},
    {"weights", "W,W...", "one for each model (default: all 1)", 0},
    {"target", "T", "as for convert: transformers, mlx or compressed-tensors", 0},
    {"dtype", "T", "of the float tensors (default: as in the base, or the first model)", 0},
    {"quant", "Q[,Q...]", "as for convert: a mix such as Q4_K_M", 0},
    {"size", "SIZE", "as for convert: choose the types that fit this size", 0},
    {"calibrate", NULL, "as for convert: round by thousands of tokens", 0},
    {"imatrix", "FILE|none", "as for convert: round by that file, or plainly", 0},
    {"max-shard-size", "SIZE", "write shards with at most so many bytes of tensors", 0},
    {"dry-run", NULL, "show what would be written, replaced and removed", 0},
    {"force", NULL, "replace an existing output", 'f'},
    {0},
};

const command merge_command = {
    .name = "merge",
    .operands = "SRC... -o OUT",
    .summary = "Write the mean of several models, or another blend of them",
    .examples =
        "./a ./b -o ./soup\n./a ./b --method slerp --weights 0.7,0.3 -o blend.gguf --quant q4_k_m\n"
        "./chat ./code --method task --base ./base --weights 1,0.5 -o ./both\n",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .options = options,
    .run = run,
};
