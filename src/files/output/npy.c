/* Writes NumPy's .npy format, version 1.0: the magic, a u16 length, a Python dict padded with
 * spaces and a newline so that the data starts at a multiple of 64, and the data. */
#include "base/arguments.h"
#include "output/file.h"

#define MAGIC "\x93NUMPY"

enum {
    LENGTH_AT = 8,
    DICT_AT = 10,
    ALIGNMENT = 64
};

static wm_status lay_out(wm_arena *arena, const wm_tensor *tensor, wm_output_file *file,
                         wm_error *error)
{
    const wm_dtype_info *type = &wm_dtypes[tensor->dtype];
    if (!type->numpy) {
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "%s is %s, which NumPy's format cannot hold. Cast it with --dtype f32, or take "
                    "its bytes with --raw.",
                    tensor->name, wm_tensor_dtype_name(tensor));
    }
    wm_builder header = {.arena = arena};
    wm_builder_add(&header, MAGIC "\1\0\0\0", DICT_AT);
    wm_builder_format(&header, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                      type->block_bytes == 1 ? '|' : '<', type->numpy);
    for (size_t i = 0; i < tensor->rank; i++) {
        wm_builder_format(&header, "%s%" PRId64, i ? ", " : "", tensor->shape[i]);
    }
    wm_builder_string(&header, tensor->rank == 1 ? ",), }" : "), }");
    wm_builder_format(&header, "%*s\n", (int)(ALIGNMENT - 1 - header.count % ALIGNMENT), "");
    TRY_ALLOC(!header.failed, error);
    wm_store_le(header.items + LENGTH_AT, 2, header.count - DICT_AT);

    TRY(wm_output_add(arena, file, tensor, 1, error));
    return wm_output_set_header(file, &header, 1, error);
}

/* `opening` is as for the guard. An .npy file has no mark that identifies it as our output. */
static wm_status save(const wm_tensor *tensor, const wm_destination *to, const char *opening,
                      const wm_read_options *options, wm_report **report, wm_error *error)
{
    REQUIRE(tensor, "the tensor", error);
    wm_report *made;
    wm_output_file file = {.path = tensor->name};
    wm_status status = wm_report_start_on(tensor->owner, &made, error);
    if (!status) {
        status = lay_out(wm_report_arena(made), tensor, &file, error);
    }
    if (!status) {
        wm_report_set(made, "size_bytes", wm_uint_value(file.size));
        status = wm_output_send(made, &file, to, opening, options, error);
    }
    return wm_report_finish(made, status, report, error);
}

wm_status wm_tensor_save_npy(const wm_tensor *tensor, const char *path,
                             const wm_read_options *options, wm_error *error)
{
    REQUIRE(path, "the path", error);
    return save(tensor, &(wm_destination){.path = path}, "", options, NULL, error);
}

wm_status wm_tensor_write_npy(const wm_tensor *tensor, const wm_destination *to,
                              const wm_read_options *options, wm_report **report, wm_error *error)
{
    if (report) {
        *report = NULL;
    }
    return save(tensor, to, NULL, options, report, error);
}
