/* weightmap convert: any model to safetensors or GGUF. */
#include <stdlib.h>
#include <string.h>

#include "cli.h"
#include "print.h"

static const struct {
    const char *name;
    uint32_t flag;
} flags[] = {
    {"force", WM_CONVERT_FORCE},
    {"dry-run", WM_CONVERT_DRY_RUN},
    {"saturate", WM_CONVERT_SATURATE},
    {"keep-rest", WM_CONVERT_KEEP_REST},
    {"container-only", WM_CONVERT_CONTAINER_ONLY},
    {"vocab-only", WM_CONVERT_VOCAB_ONLY},
};

/* The values of one option as pairs, and those of another as keys alone, in the order given. */
static const wm_pair *pairs_of(const arguments *args, const char *with_value, const char *without,
                               size_t *count)
{
    wm_pair *pairs = allocate(args->names.count, sizeof *pairs);
    for (size_t i = 0; i < args->names.count; i++) {
        wm_pair *next = &pairs[*count];
        if (strcmp(args->names.items[i], with_value) == 0) {
            next->key = split_pair(args->values.items[i], with_value, &next->value);
        } else if (strcmp(args->names.items[i], without) == 0) {
            next->key = args->values.items[i];
        }
        *count += next->key != NULL;
    }
    return pairs;
}

static double option_real(const arguments *args, const char *name)
{
    const char *text = option_value(args, name);
    char *end = NULL;
    double value = text ? strtod(text, &end) : 0;
    if (text && (*end || !(value > 0 && value < 1e30))) {
        die(EXIT_USAGE, "--%s takes a number above zero, not '%s'", name, text);
    }
    return value;
}

static wm_convert_options read_options(const arguments *args)
{
    string_list only = option_values(args, "only");
    string_list drop = option_values(args, "drop");
    const char *shard_size = option_value(args, "max-shard-size");
    wm_convert_options options = {
        .struct_size = sizeof options,
        .dtype = option_dtype(args, "dtype"),
        .quant = option_value(args, "quant"),
        .layers = option_value(args, "layers"),
        .only = only.items,
        .only_count = only.count,
        .drop = drop.items,
        .drop_count = drop.count,
        .max_shard_bytes = shard_size ? parse_size(shard_size, "max-shard-size") : 0,
        .vocab_folder = option_value(args, "vocab-dir"),
        .context_length = option_number(args, "context-length", UINT32_MAX),
        .norm_eps = option_real(args, "norm-eps"),
        .rope_base = option_real(args, "rope-base"),
    };
    options.renames = pairs_of(args, "rename", "", &options.rename_count);
    options.metadata = pairs_of(args, "set", "unset", &options.metadata_count);
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        options.flags |= has_option(args, flags[i].name) ? flags[i].flag : 0;
    }
    return options;
}

static void print_json(const wm_model *model, const wm_report *report, bool written)
{
    uint64_t total = 0;
    uint64_t bytes;
    const char *path;
    put("{\"files\": [");
    for (size_t i = 0; (path = wm_report_file(report, i, &bytes)) != NULL; i++) {
        put(i ? ", {\"path\": " : "{\"path\": ");
        json_string(path);
        put_format(", \"size_bytes\": %" PRIu64 "}", bytes);
        total += bytes;
    }
    put_format("], \"total_bytes\": %" PRIu64 ", \"written\": %s, \"warnings\": [", total,
               written ? "true" : "false");
    size_t opening = wm_model_warning_count(model);
    for (size_t i = 0; i < opening || wm_report_warning(report, i - opening); i++) {
        put(i ? ", " : "");
        json_string(i < opening ? wm_model_warning(model, i)
                                : wm_report_warning(report, i - opening));
    }
    put("]}\n");
}

static void print_text(const wm_report *report, bool written)
{
    table rows = {.alignment = "lr"};
    uint64_t total = 0;
    uint64_t bytes;
    const char *path;
    size_t count = 0;
    for (; (path = wm_report_file(report, count, &bytes)) != NULL; count++) {
        TABLE_ROW(&rows, path, size_words(bytes));
        total += bytes;
    }
    table_print(&rows);
    put_format("%s %s (%s) in %s\n", written ? "wrote" : "would write", size_words(total),
               counted(total, "byte"), counted(count, "file"));
}

static void run(const arguments *args)
{
    const char *output = option_value(args, "output");
    if (!output) {
        die(EXIT_USAGE, "name the output with -o: a .safetensors file, a .gguf file or a folder");
    }
    wm_convert_options options = read_options(args);
    const wm_model *model = open_model(args, args->operands.items[0]);
    progress bar = start_progress();
    options.progress = show_progress;
    options.progress_context = &bar;
    wm_report *report;
    wm_error error;
    wm_status status = wm_model_convert(model, output, &options, &report, &error);
    end_progress(&bar);
    require(status, &error);
    for (size_t i = 0; wm_report_warning(report, i); i++) {
        warn("%s", wm_report_warning(report, i));
    }
    if (has_option(args, "json")) {
        print_json(model, report, !has_option(args, "dry-run"));
    } else {
        print_text(report, !has_option(args, "dry-run"));
    }
}

static const option options[] = {
    {"output", "OUT", "a .safetensors file, a .gguf file or a folder", 'o'},
    {"dtype", "T", "cast the float tensors", 0},
    {"quant", "Q",
     "for GGUF: F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K_S/M, Q5_K_S/M, Q6_K", 0},
    {"saturate", NULL, "clamp values that do not fit the dtype, instead of failing", 0},
    {"layers", "0-7,12", "write only these layers", 0},
    {"keep-rest", NULL, "with --layers, also write the embeddings and the head", 0},
    {"only", "GLOB", "write only the tensors that match; can be repeated", 0},
    {"drop", "GLOB", "leave out the tensors that match; can be repeated", 0},
    {"rename", "OLD=NEW", "replace text in names, or with * whole names; can be repeated", 0},
    {"set", "KEY=VALUE", "set metadata; can be repeated", 0},
    {"unset", "KEY", "remove metadata; can be repeated", 0},
    {"max-shard-size", "SIZE", "write shards with at most so many bytes of tensors", 0},
    {"container-only", NULL, "for GGUF: keep names and values as they are", 0},
    {"vocab-only", NULL, "for GGUF: write the tokenizer and no tensors", 0},
    {"vocab-dir", "DIR", "for GGUF: take the tokenizer from this folder", 0},
    {"context-length", "N", "for GGUF: the context length, where the model lacks it", 0},
    {"norm-eps", "X", "for GGUF: the epsilon of the norms, likewise", 0},
    {"rope-base", "X", "for GGUF: the rotary base, likewise", 0},
    {"dry-run", NULL, "show the files and their sizes, and write nothing", 0},
    {"force", NULL, "replace an existing output", 'f'},
    {0},
};

const command convert_command = {
    .name = "convert",
    .operands = "SRC -o OUT",
    .summary = "Write a model as safetensors, or as a GGUF that llama.cpp runs",
    .examples = "./model -o model.gguf --quant q4_k_m\nmodel.pt --root state_dict -o ./out --dtype "
                "bf16 --max-shard-size 5GB\n./model -o part.safetensors --layers 8-15\n",
    .least_operands = 1,
    .most_operands = 1,
    .options = options,
    .run = run,
};
