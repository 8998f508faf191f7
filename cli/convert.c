/* weightmap convert: any model to safetensors or GGUF, and a GGUF back for transformers. */
#include <ctype.h>
#include <string.h>

#include "cli.h"
#include "print.h"

static const flag_option flags[] = {
    {"force", WM_CONVERT_FORCE},
    {"dry-run", WM_CONVERT_DRY_RUN},
    {"saturate", WM_CONVERT_SATURATE},
    {"keep-rest", WM_CONVERT_KEEP_REST},
    {"container-only", WM_CONVERT_CONTAINER_ONLY},
    {"vocab-only", WM_CONVERT_VOCAB_ONLY},
    {"calibrate", WM_CONVERT_CALIBRATE},
    {0},
};

/* The changes to metadata, in the order given. */
static void read_changes(const arguments *args, wm_convert_options *options)
{
    wm_pair *changes = allocate(args->names.count, sizeof *changes);
    const char **files = allocate(args->names.count, sizeof *files);
    size_t count = 0;
    for (size_t i = 0; i < args->names.count; i++) {
        const char *name = args->names.items[i];
        const char *given = args->values.items[i];
        wm_pair *next = &changes[count];
        if (strcmp(name, "unset") == 0) {
            next->key = given;
        } else if (strcmp(name, "set") == 0) {
            next->key = split_pair(given, name, &next->value);
        } else if (strcmp(name, "set-file") == 0) {
            const char *path;
            next->key = split_pair(given, name, &path);
            files[count] = expand_home(path);
            next->value = read_text(files[count]);
        }
        count += next->key != NULL;
    }
    options->metadata = changes;
    options->metadata_files = files;
    options->metadata_count = count;
}

/* Each is a size, or the name of a mix. */
const wm_size_limit *option_size_limits(const arguments *args, size_t *count)
{
    const char *list = option_value(args, "size");
    wm_size_limit *sizes = allocate(list ? strlen(list) + 1 : 0, sizeof *sizes);
    while (list) {
        size_t length = strcspn(list, ",");
        const char *item = format_string("%.*s", (int)length, list);
        wm_size_limit *next = &sizes[(*count)++];
        if (isalpha((unsigned char)*item)) {
            next->mix = item;
        } else {
            next->bytes = parse_size(item, "size");
        }
        list = list[length] ? list + length + 1 : NULL;
    }
    return sizes;
}

uint64_t option_calibration_memory(const arguments *args)
{
    if (has_option(args, "memory") && !has_option(args, "calibrate")) {
        die(EXIT_USAGE, "--memory bounds --calibrate. Without that, a conversion needs little.");
    }
    return option_size(args, "memory");
}

wm_convert_options convert_options(const arguments *args)
{
    string_list only = option_values(args, "only");
    string_list drop = option_values(args, "drop");
    wm_convert_options options = {
        .struct_size = sizeof options,
        .dtype = option_dtype(args, "dtype"),
        .quant = option_value(args, "quant"),
        .layers = option_value(args, "layers"),
        .only = only.items,
        .only_count = only.count,
        .drop = drop.items,
        .drop_count = drop.count,
        .max_shard_bytes = option_size(args, "max-shard-size"),
        .flags = option_flags(args, flags),
        .vocab_folder = option_path(args, "vocab-dir"),
        .context_length = option_tokens(args, "context-length", 1, UINT32_MAX),
        .norm_eps = option_real(args, "norm-eps"),
        .rope_base = option_real(args, "rope-base"),
        .target = option_value(args, "target"),
        .base = option_path(args, "base"),
        .imatrix = option_path(args, "imatrix"),
        .types_from = option_path(args, "types-from"),
        .mmproj = option_path(args, "mmproj"),
        .mtp = option_value(args, "mtp"),
        .text = option_path(args, "text"),
        .tokens = option_tokens(args, "tokens", 1, UINT32_MAX),
        .memory_budget = option_calibration_memory(args),
    };
    options.renames = option_pairs(args, "rename", &options.rename_count);
    options.sizes = option_size_limits(args, &options.size_count);
    options.tensor_types = option_pairs(args, "tensor-type", &options.tensor_type_count);
    read_changes(args, &options);
    return options;
}

void print_files(const wm_value *result)
{
    const wm_value *files = wm_value_find(result, "files");
    uint64_t total = number_in(result, "total_bytes");
    table rows = {.alignment = "lrl"};
    for (size_t i = 0; i < wm_value_count(files); i++) {
        const wm_value *file = item_of(files, i);
        TABLE_ROW(&rows, text_in(file, "path"), format_size(number_in(file, "size_bytes")),
                  flag_in(file, "kept") ? "kept" : "");
    }
    table_print(&rows);
    print_replaced_and_removed(result);
    put_format("%s %s (%s) in %s\n", flag_in(result, "written") ? "wrote" : "would write",
               format_size(total), format_counted(total, "byte"),
               format_counted(wm_value_count(files), "file"));
}

static void print_calibration(const wm_value *result)
{
    if (wm_value_find(result, "models")) {
        put("\n");
        print_scores(result);
    }
}

const char *option_output(const arguments *args)
{
    const char *output = option_path(args, "output");
    if (!output) {
        die(EXIT_USAGE, "name the output with -o: a .safetensors file, a .gguf file or a folder");
    }
    return output;
}

void convert_and_report(const arguments *args, const wm_model *model, const char *output,
                        wm_convert_options options)
{
    progress bar = start_progress();
    options.progress = show_progress;
    options.stage = show_stage;
    options.progress_context = &bar;
    wm_report *report;
    wm_error error;
    end_progress(&bar, wm_model_convert(model, output, &options, &report, &error), &error);
    if (!report_as_json(args, report)) {
        print_types(wm_value_find(wm_report_value(report), "types"),
                    options.flags & WM_CONVERT_DRY_RUN);
        print_files(wm_report_value(report));
        print_calibration(wm_value_find(wm_report_value(report), "calibration"));
    }
}

static void run(const arguments *args)
{
    const char *output = option_output(args);
    wm_convert_options options = convert_options(args);
    convert_and_report(args, open_model(args, args->operands.items[0]), output, options);
}

static const option options[] = {
    {"output", "OUT", "a .safetensors file, a .gguf file or a folder", 'o'},
    {"target", "T",
     "a folder for transformers, from a GGUF; or with --quant, mlx or compressed-tensors", 0},
    {"mmproj", "FILE", "for GGUF: also write the vision projector, to this .gguf file", 0},
    {"mtp", "inside|apart|none", "for GGUF: where the layer that drafts tokens goes", 0},
    {"dtype", "T", "cast the float tensors", 0},
    {"quant", "Q[,Q...]",
     "for GGUF: a mix such as Q4_K_M, IQ4_XS or F16; several go to a {quant} in OUT", 0},
    {"size", "SIZE", "for GGUF: choose the types that fit this size, or a mix's; or several", 0},
    {"calibrate", NULL, "take minutes to round by thousands of tokens, and measure the result", 0},
    {"text", "FILE", "calibrate on this UTF-8 text (default: a built-in mixture)", 0},
    {"tokens", "N", "calibrate on N tokens (default: 8192)", 0},
    {"memory", "SIZE", "calibrate in at most this much memory", 0},
    {"imatrix", "FILE|none", "round by llama-imatrix's file, or plainly, in place of the estimate",
     0},
    {"tensor-type", "GLOB=TYPE", "for GGUF: give these tensors that type; can be repeated", 0},
    {"types-from", "SRC", "for GGUF: give each tensor the type that it has in that GGUF", 0},
    {"base", "SRC", "for an adapter: its base, to make a GGUF for llama.cpp's --lora", 0},
    {"saturate", NULL, "clamp values that do not fit the dtype, instead of failing", 0},
    {"layers", "0-7,12", "write only these layers", 0},
    {"keep-rest", NULL, "with --layers, also write the embeddings and the head", 0},
    {"only", "GLOB", "write only the tensors that match; can be repeated", 0},
    {"drop", "GLOB", "leave out the tensors that match; can be repeated", 0},
    {"rename", "OLD=NEW", "replace text in names, or with * whole names; can be repeated", 0},
    {"set", "KEY=VALUE", "set metadata; can be repeated", 0},
    {"set-file", "KEY=FILE", "set metadata to the text of a file; can be repeated", 0},
    {"unset", "KEY", "remove metadata; can be repeated", 0},
    {"max-shard-size", "SIZE", "write shards with at most so many bytes of tensors", 0},
    {"container-only", NULL, "for GGUF: keep names and values as they are", 0},
    {"vocab-only", NULL, "for GGUF: write the tokenizer and no tensors", 0},
    {"vocab-dir", "DIR", "for GGUF or --target: take the tokenizer from this folder", 0},
    {"context-length", "N", "for GGUF: the context length, in place of the model's", 0},
    {"norm-eps", "X", "for GGUF: the epsilon of the norms, where the model lacks it", 0},
    {"rope-base", "X", "for GGUF: the rotary base, likewise", 0},
    {"dry-run", NULL, "show what would be written, replaced and removed", 0},
    {"force", NULL, "replace an existing output", 'f'},
    {0},
};

const command convert_command = {
    .name = "convert",
    .operands = "SRC -o OUT",
    .summary = "Write a model as safetensors, or as a GGUF that llama.cpp runs",
    .examples =
        "./model -o model.gguf --quant q4_k_m\n./model -o model.gguf --size 4GiB --calibrate\n"
        "model.pt --root state_dict -o ./out --dtype "
        "bf16 --max-shard-size 5GB\n./model -o part.safetensors --layers 8-15\n"
        "model.gguf -o ./out --target transformers\n",
    .min_operands = 1,
    .max_operands = 1,
    .options = options,
    .run = run,
};
