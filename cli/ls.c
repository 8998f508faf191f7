/* weightmap ls: one row for each tensor. */
#include "cli.h"
#include "print.h"

static void print_json(const wm_tensor **tensors, size_t count)
{
    /* Finding an offset can fail, so find all of them before printing any JSON. */
    int64_t *offsets = allocate(count, sizeof *offsets);
    wm_error error;
    for (size_t i = 0; i < count; i++) {
        require(wm_tensor_offset(tensors[i], &offsets[i], &error), &error);
    }
    put("{\"tensors\": [");
    for (size_t i = 0; i < count; i++) {
        put(i ? ",\n{" : "\n{");
        json_tensor_members(tensors[i]);
        put(", \"file\": ");
        json_string(wm_tensor_file(tensors[i]));
        put(", \"offset\": ");
        if (offsets[i] < 0) {
            put("null");
        } else {
            put_count((uint64_t)offsets[i]);
        }
        put("}");
    }
    put("],\n");
    json_diagnostics();
    put("}\n");
}

static void run(const arguments *args)
{
    const wm_model *model = open_model(args, args->operands.items[0]);
    const wm_tensor **tensors = allocate(wm_model_tensor_count(model), sizeof(const wm_tensor *));
    size_t count;
    wm_error error;
    require(wm_model_select(model, args->operands.items + 1, args->operands.count - 1, tensors,
                            &count, &error),
            &error);
    if (!count && args->operands.count > 1) {
        warn("idle-option",
             "no tensor matches. A glob must match the whole name, as '*attn*' would.");
    }
    if (has_option(args, "json")) {
        print_json(tensors, count);
        return;
    }
    table rows = {.alignment = "lllrl"};
    for (size_t i = 0; i < count; i++) {
        const wm_tensor *tensor = tensors[i];
        TABLE_ROW(&rows, wm_tensor_name(tensor), wm_tensor_dtype_name(tensor), format_shape(tensor),
                  format_size(wm_tensor_bytes(tensor)), format_tie(tensor));
    }
    table_print(&rows);
}

const command ls_command = {
    .name = "ls",
    .operands = "SRC [GLOB...]",
    .summary = "List the tensors, in natural order",
    .examples = "./model\n./model '*.layers.0.*' '*embed*' --json\n",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = run,
};
