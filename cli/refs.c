/* weightmap refs: the model's files as a virtual Zarr dataset. */
#include <string.h>

#include "cli.h"
#include "print.h"

static uint32_t stacking_flags(const arguments *args)
{
    string_list given = option_values(args, "stack");
    uint32_t flags = 0;
    for (size_t i = 0; i < given.count; i++) {
        if (strcmp(given.items[i], "layers") == 0) {
            flags |= WM_REFERENCES_STACK_LAYERS;
        } else if (strcmp(given.items[i], "step") == 0) {
            flags |= WM_REFERENCES_STACK_STEPS;
        } else {
            die(EXIT_USAGE, "--stack takes 'layers' or 'step', not '%s'. For both, give it twice.",
                given.items[i]);
        }
    }
    return flags;
}

static bool has_narrow_floats(const wm_model *model)
{
    bool found = false;
    for (size_t i = 0; !found && i < wm_model_tensor_count(model); i++) {
        const char *dtype = wm_tensor_dtype_name(wm_model_tensor(model, i));
        found = strcmp(dtype, "BF16") == 0 || strncmp(dtype, "F8_", 3) == 0;
    }
    return found;
}

/* The operand itself, unless it is the folder of a training run. */
static string_list checkpoints_of_run(const arguments *args)
{
    wm_open_options options = open_options(args, args->operands.items[0]);
    wm_report *report;
    wm_error error;
    require(wm_list_checkpoints(args->operands.items[0], &options, &report, &error), &error);
    show_report_diagnostics(report);
    const wm_value *found = wm_value_find(wm_report_value(report), "checkpoints");
    string_list list = {allocate(wm_value_count(found), sizeof(const char *)),
                        wm_value_count(found)};
    for (size_t i = 0; i < list.count; i++) {
        list.items[i] = wm_value_string(item_of(found, i));
    }
    if (list.count && options.lora_count) {
        die(EXIT_USAGE, "--lora is for one model, and not for the folder of a run");
    }
    return list.count ? list : args->operands;
}

static void run(const arguments *args)
{
    static const flag_option flags[] = {
        {"nested", WM_REFERENCES_NESTED},
        {"as-unsigned", WM_REFERENCES_UNSIGNED},
        {"shared-dims", WM_REFERENCES_SHARED_DIMENSIONS},
        {0},
    };
    wm_destination to = option_destination(args, "output", true);
    string_list drop = option_values(args, "drop");
    wm_reference_options options = {
        .struct_size = sizeof options,
        .flags = option_flags(args, flags) | stacking_flags(args),
        .zarr_format = (uint32_t)option_number(args, "zarr-format", 3),
        .chunk_bytes = option_size(args, "chunk-size"),
        .base_url = option_value(args, "base-url"),
        .drop = drop.items,
        .drop_count = drop.count,
    };
    options.dimensions = option_pairs(args, "dims", &options.dimension_count);
    string_list sources = args->operands;
    if (options.flags & WM_REFERENCES_STACK_STEPS && sources.count == 1) {
        sources = checkpoints_of_run(args);
    }
    size_t count = sources.count;
    const wm_model **models = allocate(count, sizeof(const wm_model *));
    for (size_t i = 0; i < count; i++) {
        models[i] = open_model(args, sources.items[i]);
    }
    options.others = models + 1;
    options.other_count = count - 1;
    wm_report *report;
    wm_error error;
    require(wm_model_write_references(models[0], &to, &options, &report, &error), &error);
    const wm_value *result = wm_report_value(report);
    if (report_as_json(args, report)) {
        return;
    }
    print_replaced_and_removed(result);
    put_format("wrote %s: %s in %s\n", printable(to.path),
               format_counted(number_in(result, "array_count"), "array"),
               format_counted(number_in(result, "chunk_count"), "chunk"));
    if (!(options.flags & WM_REFERENCES_UNSIGNED) && has_narrow_floats(models[0])) {
        put("note: BF16 and FP8 arrays need weightmap's Python package, and a cast before a sum\n");
    }
}

static const option options[] = {
    {"output", "F.json", "the file of Kerchunk references", 'o'},
    {"zarr-format", "2|3", "the version of Zarr's metadata (default: 3)", 0},
    {"chunk-size", "SIZE", "cut tensors into chunks of about this size (default: 8MiB)", 0},
    {"base-url", "URL", "where readers will find the model's folder", 0},
    {"nested", NULL, "make a group for each dot in a name", 0},
    {"stack", "layers|step",
     "one array for all layers, or for all SRCs or a run's steps; can be repeated", 0},
    {"shared-dims", NULL, "name dimensions by what they run over, such as hidden and token", 0},
    {"dims", "GLOB=A,B", "name the dimensions of the tensors that match; can be repeated", 0},
    {"drop", "GLOB", "leave out the tensors that match; can be repeated", 0},
    {"as-unsigned", NULL, "show BF16 and FP8 as unsigned integers, which any reader knows", 0},
    {"force", NULL, "replace an existing file that weightmap refs did not write", 'f'},
    {0},
};

const command refs_command = {
    .name = "refs",
    .operands = "SRC... -o F.json",
    .summary = "Write references that make the model a virtual Zarr dataset",
    .examples = "./model -o model.json\n./model -o model.json --base-url https://example.com/model "
                "--dims '*embed*=token,width'\n"
                "./run -o run.json --stack step --stack layers --shared-dims\n",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .options = options,
    .run = run,
};
