/* weightmap refs: the model's files as a virtual Zarr dataset. */
#include "cli.h"
#include "print.h"

static void run(const arguments *args)
{
    static const flag_option flags[] = {
        {"nested", WM_REFERENCES_NESTED}, {"as-unsigned", WM_REFERENCES_UNSIGNED}, {0}};
    wm_destination to = option_destination(args, "output", true);
    string_list drop = option_values(args, "drop");
    wm_reference_options options = {
        .struct_size = sizeof options,
        .flags = option_flags(args, flags),
        .zarr_format = (uint32_t)option_number(args, "zarr-format", 3),
        .chunk_bytes = option_size(args, "chunk-size"),
        .base_url = option_value(args, "base-url"),
        .drop = drop.items,
        .drop_count = drop.count,
    };
    options.dimensions = option_pairs(args, "dims", &options.dimension_count);
    const wm_model *model = open_model(args, args->operands.items[0]);
    wm_report *report;
    wm_error error;
    require(wm_model_write_references(model, &to, &options, &report, &error), &error);
    const wm_value *result = wm_report_value(report);
    if (!report_as_json(args, report, model, NULL)) {
        print_losses(result);
        put_format("wrote %s: %s in %s\n", printable(to.path),
                   counted(number_in(result, "array_count"), "array"),
                   counted(number_in(result, "chunk_count"), "chunk"));
    }
}

static const option options[] = {
    {"output", "F.json", "the file of Kerchunk references", 'o'},
    {"zarr-format", "2|3", "the version of Zarr's metadata (default: 3)", 0},
    {"chunk-size", "SIZE", "cut tensors into chunks of about this size (default: 8MiB)", 0},
    {"base-url", "URL", "where readers will find the model's folder", 0},
    {"nested", NULL, "make a group for each dot in a name", 0},
    {"dims", "GLOB=A,B", "name the dimensions of the tensors that match; can be repeated", 0},
    {"drop", "GLOB", "leave out the tensors that match; can be repeated", 0},
    {"as-unsigned", NULL, "show BF16 and FP8 as unsigned integers, which any reader knows", 0},
    {"force", NULL, "replace an existing file that is not references", 'f'},
    {0},
};

const command refs_command = {
    .name = "refs",
    .operands = "SRC -o F.json",
    .summary = "Write references that make the model a virtual Zarr dataset",
    .examples = "./model -o model.json\n./model -o model.json --base-url https://example.com/model "
                "--dims '*embed*=token,width'\n",
    .least_operands = 1,
    .most_operands = 1,
    .options = options,
    .run = run,
};
