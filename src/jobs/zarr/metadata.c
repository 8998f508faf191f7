/* Each key's value is JSON inside a JSON string. The fixed parts are written with their quotes
 * escaped already, and paths hold nothing that needs escaping. */
#include "zarr/metadata.h"

#include "base/checked.h"
#include "syntax/base64.h"
#include "syntax/json_write.h"

#define QUOTE "\\\""
#define WORD(text) QUOTE text QUOTE
#define KEY(text) WORD(text) ":"

/* Zarr's float8_e4m3 has infinities, and so is not safetensors' F8_E4M3. */
static const char *const type_names[WM_DTYPE_COUNT] = {
    [WM_DTYPE_BOOL] = "bool",
    [WM_DTYPE_U8] = "uint8",
    [WM_DTYPE_I8] = "int8",
    [WM_DTYPE_U16] = "uint16",
    [WM_DTYPE_I16] = "int16",
    [WM_DTYPE_U32] = "uint32",
    [WM_DTYPE_I32] = "int32",
    [WM_DTYPE_U64] = "uint64",
    [WM_DTYPE_I64] = "int64",
    [WM_DTYPE_F16] = "float16",
    [WM_DTYPE_BF16] = "bfloat16",
    [WM_DTYPE_F32] = "float32",
    [WM_DTYPE_F64] = "float64",
    [WM_DTYPE_C64] = "complex64",
    [WM_DTYPE_C128] = "complex128",
    [WM_DTYPE_F8_E4M3] = "float8_e4m3fn",
    [WM_DTYPE_F8_E5M2] = "float8_e5m2",
    [WM_DTYPE_F8_E4M3FNUZ] = "float8_e4m3fnuz",
    [WM_DTYPE_F8_E5M2FNUZ] = "float8_e5m2fnuz",
    [WM_DTYPE_F8_E8M0] = "float8_e8m0fnu",
};

bool wm_zarr_has_dtype(wm_dtype dtype)
{
    return type_names[dtype] != NULL;
}

static void add(wm_zarr_writer *self, const char *text)
{
    wm_builder_string(self->out, text);
}

void wm_zarr_begin_key(wm_zarr_writer *self, wm_text path, const char *rest)
{
    add(self, self->started ? ",\n\"" : "\"");
    self->started = true;
    wm_builder_add(self->out, path.data, path.size);
    wm_builder_add(self->out, "/", path.size > 0);
    add(self, rest);
}

static wm_status add_value(wm_zarr_writer *self, wm_value value)
{
    self->scratch.count = 0;
    TRY(wm_json_write(&self->scratch, &value, false, self->error));
    wm_json_write_escaped(self->out, (wm_text){self->scratch.items, self->scratch.count});
    return WM_STATUS_OK;
}

wm_status wm_zarr_write_group(wm_zarr_writer *self, wm_text path, const wm_value *attributes)
{
    if (self->version_2) {
        wm_zarr_begin_key(self, path, ".zgroup\":\"{" KEY("zarr_format") "2}\"");
        wm_zarr_begin_key(self, path, ".zattrs\":\"");
    } else {
        wm_zarr_begin_key(self, path,
                          "zarr.json\":\"{" KEY("zarr_format") "3," KEY("node_type")
                              WORD("group") "," KEY("attributes"));
    }
    TRY(add_value(self, attributes ? *attributes : wm_object_value(&(wm_members){0})));
    add(self, self->version_2 ? "\"" : "}\"");
    return WM_STATUS_OK;
}

static void add_shape(wm_zarr_writer *self, const wm_zarr_node *node, bool of_chunk)
{
    const wm_zarr_array *array = node->array;
    const wm_tensor *tensor = wm_zarr_tensor(array);
    add(self, "[");
    for (size_t i = 0; i < array->axis_count; i++) {
        wm_builder_add(self->out, ",", i > 0);
        wm_builder_number(self->out, of_chunk ? 1 : array->axes[i]->count);
    }
    for (size_t i = 0; i < tensor->rank; i++) {
        uint64_t extent = (uint64_t)tensor->shape[i];
        if (of_chunk) {
            extent = i < node->chunks.axis    ? 1
                     : i == node->chunks.axis ? node->chunks.length
                                              : wm_max(extent, 1);
        }
        wm_builder_add(self->out, ",", i > 0 || array->axis_count);
        wm_builder_number(self->out, extent);
    }
    add(self, "]");
}

static wm_status add_dimensions(wm_zarr_writer *self, const wm_zarr_node *node)
{
    const wm_zarr_array *array = node->array;
    add(self, "[");
    for (size_t i = 0; i < array->axis_count; i++) {
        wm_builder_add(self->out, ",", i > 0);
        TRY(add_value(self, wm_name_value(array->axes[i]->name)));
    }
    for (size_t i = 0; i < wm_zarr_tensor(array)->rank; i++) {
        wm_builder_add(self->out, ",", i > 0 || array->axis_count);
        if (array->dimensions) {
            TRY(add_value(self, wm_name_value(array->dimensions[i])));
            continue;
        }
        add(self, QUOTE);
        wm_builder_add(self->out, node->flat_name.data, node->flat_name.size);
        add(self, "_dim_");
        wm_builder_number(self->out, i);
        add(self, QUOTE);
    }
    add(self, "]");
    return WM_STATUS_OK;
}

/* The members, without the braces. A tensor's own keys would not be true of a whole stack. */
static wm_status add_attributes(wm_zarr_writer *self, const wm_zarr_array *array)
{
    const wm_tensor *tensor = wm_zarr_tensor(array);
    const wm_value *extras = array->member_count == 1 ? tensor->extras : NULL;
    for (size_t i = 0; extras && i < extras->count; i++) {
        const wm_member *extra = &extras->as.members[i];
        TRY(add_value(self, wm_name_value(extra->key)));
        add(self, ":");
        TRY(add_value(self, extra->value));
        add(self, ",");
    }
    bool is_mixed = false;
    for (size_t i = 1; i < array->member_count; i++) {
        is_mixed |= array->members[i].tensor->dtype != tensor->dtype;
    }
    add(self, KEY("original_dtype") QUOTE);
    add(self, is_mixed ? "mixed" : wm_dtypes[tensor->dtype].name);
    add(self, QUOTE);
    return WM_STATUS_OK;
}

/* xarray reads a fill value as "missing" here, so any other than null would turn weights to NaN. */
static wm_status write_version_2(wm_zarr_writer *self, const wm_zarr_node *node)
{
    const wm_dtype_info *type = &wm_dtypes[node->array->dtype];
    wm_zarr_begin_key(self, node->path, ".zarray\":\"{" KEY("zarr_format") "2," KEY("shape"));
    add_shape(self, node, false);
    add(self, "," KEY("chunks"));
    add_shape(self, node, true);
    add(self, "," KEY("dtype") QUOTE);
    add(self, !type->numpy ? "" : type->block_bytes == 1 ? "|" : "<");
    add(self, type->numpy ? type->numpy : type_names[node->array->dtype]);
    add(self, QUOTE "," KEY("fill_value") "null," KEY("order")
                  WORD("C") "," KEY("compressor") "null," KEY("filters") "null}\"");
    wm_zarr_begin_key(self, node->path, ".zattrs\":\"{");
    TRY(add_attributes(self, node->array));
    add(self, "," KEY("_ARRAY_DIMENSIONS"));
    TRY(add_dimensions(self, node));
    add(self, "}\"");
    return WM_STATUS_OK;
}

static const char *fill_value(wm_dtype dtype)
{
    if (wm_dtypes[dtype].class == WM_CLASS_COMPLEX) {
        return "[0,0]";
    }
    /* E8M0 has no zero. */
    return dtype == WM_DTYPE_BOOL ? "false" : dtype == WM_DTYPE_F8_E8M0 ? "1" : "0";
}

static wm_status write_version_3(wm_zarr_writer *self, const wm_zarr_node *node)
{
    /* clang-format off */
    wm_zarr_begin_key(self, node->path, "zarr.json\":\"{" KEY("zarr_format") "3,"
                      KEY("node_type") WORD("array") "," KEY("shape"));
    add_shape(self, node, false);
    add(self, "," KEY("data_type") QUOTE);
    add(self, type_names[node->array->dtype]);
    add(self, QUOTE "," KEY("fill_value"));
    add(self, fill_value(node->array->dtype));
    add(self, "," KEY("chunk_grid") "{" KEY("name") WORD("regular") ","
              KEY("configuration") "{" KEY("chunk_shape"));
    add_shape(self, node, true);
    add(self, "}}," KEY("chunk_key_encoding") "{" KEY("name") WORD("default") "},"
              KEY("codecs") "[{" KEY("name") WORD("bytes") ","
              KEY("configuration") "{" KEY("endian") WORD("little") "}}]," KEY("attributes") "{");
    /* clang-format on */
    TRY(add_attributes(self, node->array));
    add(self, "}," KEY("dimension_names"));
    TRY(add_dimensions(self, node));
    add(self, "}\"");
    return WM_STATUS_OK;
}

wm_status wm_zarr_write_array(wm_zarr_writer *self, const wm_zarr_node *node)
{
    return self->version_2 ? write_version_2(self, node) : write_version_3(self, node);
}

wm_status wm_zarr_write_coordinate(wm_zarr_writer *self, const wm_zarr_axis *axis)
{
    const char *name = axis->name;
    int64_t length = (int64_t)axis->count;
    wm_tensor vector = {.shape = &length, .rank = 1, .dtype = WM_DTYPE_I64};
    wm_zarr_member member = {.tensor = &vector};
    wm_zarr_array array = {
        .members = &member, .member_count = 1, .dimensions = &name, .dtype = WM_DTYPE_I64};
    wm_zarr_node node = {.array = &array, .chunks.length = axis->count, .path = wm_text_of(name)};
    TRY(wm_zarr_write_array(self, &node));
    self->scratch.count = 0;
    for (size_t i = 0; i < axis->count; i++) {
        uint8_t bytes[sizeof(int64_t)];
        wm_store_le(bytes, sizeof bytes, (uint64_t)axis->labels[i]);
        wm_builder_add(&self->scratch, bytes, sizeof bytes);
    }
    TRY_ALLOC(!self->scratch.failed, self->error);
    wm_zarr_begin_key(self, node.path, self->version_2 ? "0" : "c/0");
    add(self, "\":\"base64:");
    wm_base64_encode(self->out, (wm_text){self->scratch.items, self->scratch.count});
    add(self, "\"");
    return WM_STATUS_OK;
}
