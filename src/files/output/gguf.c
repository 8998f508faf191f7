/* Lays out little-endian GGUF, version 3. The layout is in format/gguf.c. */
#include "format/ggml_types.h"
#include "output/file.h"
#include "syntax/json_write.h"

enum {
    DEFAULT_ALIGNMENT = 32,
    MAX_GGML_NAME = 63,
    MAX_GGML_DIMS = 4,
    NO_TYPE = 99
};

static void put_number(wm_builder *out, size_t width, uint64_t value)
{
    uint8_t bytes[8];
    wm_store_le(bytes, width, value);
    wm_builder_add(out, bytes, width);
}

static void put_string(wm_builder *out, wm_text text)
{
    put_number(out, 8, text.size);
    wm_builder_add(out, text.data, text.size);
}

/* A value that was not read from GGUF gets a type that holds it exactly. */
static uint32_t type_of(const wm_value *value)
{
    switch (value->type) {
    case WM_VALUE_STRING:
        return WM_GGUF_STRING;
    case WM_VALUE_ARRAY:
        return WM_GGUF_ARRAY;
    case WM_VALUE_BOOL:
        return wm_gguf_value_number(WM_DTYPE_BOOL);
    case WM_VALUE_INT:
        return wm_gguf_value_number(value->dtype ? value->dtype : WM_DTYPE_I64);
    case WM_VALUE_UINT:
        return wm_gguf_value_number(WM_DTYPE_U64);
    case WM_VALUE_FLOAT:
        return wm_gguf_value_number(value->dtype ? value->dtype : WM_DTYPE_F64);
    default:
        return NO_TYPE;
    }
}

/* An array that is read lazily holds numbers of one dtype, or strings. */
static uint32_t item_type_of(const wm_value *array)
{
    if (array->dtype) {
        return wm_gguf_value_number(array->dtype);
    }
    return array->count && !array->is_lazy ? type_of(&array->as.items[0]) : WM_GGUF_STRING;
}

/* GGUF has no objects, nulls or mixed arrays. */
static bool can_hold(const wm_value *value)
{
    bool can = type_of(value) != NO_TYPE;
    for (size_t i = 0; can && value->type == WM_VALUE_ARRAY && !value->is_lazy && !value->dtype &&
                       i < value->count;
         i++) {
        can = type_of(&value->as.items[i]) == type_of(&value->as.items[0]) &&
              can_hold(&value->as.items[i]);
    }
    return can;
}

typedef struct array_writer {
    wm_builder *out;
    uint32_t item_type;
} array_writer;

static wm_status put_value(wm_builder *out, uint32_t type, const wm_value *value, wm_error *error);

static wm_status put_item(void *context, size_t index, const wm_value *item, wm_error *error)
{
    (void)index;
    const array_writer *writer = context;
    return put_value(writer->out, writer->item_type, item, error);
}

static wm_status put_value(wm_builder *out, uint32_t type, const wm_value *value, wm_error *error)
{
    wm_dtype dtype = wm_dtype_from_gguf_value(type);
    if (type == WM_GGUF_STRING) {
        put_string(out, (wm_text){value->as.string, value->count});
    } else if (type == WM_GGUF_ARRAY) {
        array_writer writer = {out, item_type_of(value)};
        put_number(out, 4, writer.item_type);
        put_number(out, 8, value->count);
        TRY(wm_value_each(value, put_item, &writer, error));
    } else if (wm_is_float(dtype)) {
        double real = wm_value_float(value);
        put_number(out, wm_dtypes[dtype].block_bytes,
                   dtype == WM_DTYPE_F32 ? wm_float_bits((float)real) : wm_double_bits(real));
    } else {
        put_number(out, wm_dtypes[dtype].block_bytes, value->as.large);
    }
    return WM_STATUS_OK;
}

static wm_status put_member(wm_builder *out, wm_member member, wm_error *error)
{
    if (!can_hold(&member.value)) {
        wm_builder text = {.arena = out->arena};
        TRY(wm_json_write(&text, &member.value, false, error));
        member.value = wm_string_value((wm_text){text.items, text.count});
    }
    put_string(out, wm_text_of(member.key));
    put_number(out, 4, type_of(&member.value));
    return put_value(out, type_of(&member.value), &member.value, error);
}

static void put_record(wm_builder *out, const wm_tensor *tensor, uint64_t offset)
{
    put_string(out, wm_tensor_text(tensor));
    put_number(out, 4, tensor->rank);
    for (size_t i = tensor->rank; i-- > 0;) {
        put_number(out, 8, (uint64_t)tensor->shape[i]);
    }
    uint64_t type = wm_ggml_number(tensor->dtype);
    if (!tensor->dtype) {
        const char *digits = wm_tensor_dtype_name(tensor) + strlen(WM_GGML_UNKNOWN_TYPE);
        wm_parse_digits(&digits, &type);
    }
    put_number(out, 4, type);
    put_number(out, 8, offset);
}

static wm_status lay_out_shard(wm_catalog *catalog, const wm_shard *shard, const wm_members *keys,
                               uint64_t alignment, wm_output_files *files, wm_error *error)
{
    wm_output_file file = {.path = shard->path};
    wm_builder header = {.arena = catalog->arena};
    wm_builder_add(&header, "GGUF\3\0\0\0", 8);
    put_number(&header, 8, shard->count);
    put_number(&header, 8, keys->count);
    for (size_t i = 0; i < keys->count; i++) {
        TRY(put_member(&header, keys->items[i], error));
    }
    for (size_t i = 0; i < shard->count; i++) {
        put_record(&header, shard->tensors[i], file.size);
        TRY(wm_output_add(catalog->arena, &file, shard->tensors[i], alignment, error));
    }
    TRY(wm_output_set_header(&file, &header, alignment, error));
    TRY_ALLOC(VECTOR_PUSH(catalog->arena, files, file), error);
    return WM_STATUS_OK;
}

static wm_status note_unloadable(wm_catalog *catalog, wm_error *error)
{
    wm_strings names = {0};
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const wm_tensor *tensor = catalog->entries.items[i].tensor;
        if (tensor->name_size > MAX_GGML_NAME || tensor->rank > MAX_GGML_DIMS) {
            TRY_ALLOC(VECTOR_PUSH(catalog->arena, &names, tensor->name), error);
        }
    }
    if (names.count) {
        return wm_catalog_diagnose(catalog, WM_CODE_READER_LIMIT, error,
                                   "ggml loads no name over 63 bytes and no tensor of over 4 "
                                   "dimensions, but these are written as they are: %s",
                                   wm_format_names(&names, 2).text);
    }
    return WM_STATUS_OK;
}

wm_status wm_lay_out_gguf(wm_catalog *catalog, const char *path, uint64_t max_bytes,
                          wm_output_files *files, wm_error *error)
{
    wm_arena *arena = catalog->arena;
    const wm_value *stated = wm_member_value(&catalog->metadata, "general.alignment");
    uint64_t alignment = stated ? wm_value_uint(stated) : DEFAULT_ALIGNMENT;
    if (!alignment || alignment & (alignment - 1) || (stated && stated->dtype != WM_DTYPE_U32)) {
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "general.alignment must be a power of two. Pass --unset general.alignment.");
    }
    wm_shard *shards;
    size_t count;
    TRY(note_unloadable(catalog, error));
    TRY(wm_cut_shards(catalog, path, max_bytes, &shards, &count, error));
    if (count > UINT16_MAX) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "a GGUF can be split in at most 65535 files. Raise --max-shard-size.");
    }
    for (size_t i = 0; i < count; i++) {
        /* The first file has the metadata. Each has the split.* keys, and the alignment. */
        wm_members keys = i == 0 ? catalog->metadata : (wm_members){0};
        keys.capacity = keys.count;
        TRY_ALLOC(i == 0 || !stated ||
                      VECTOR_PUSH(arena, &keys, (wm_member){"general.alignment", *stated}),
                  error);
        const wm_member place[] = {
            {"split.no", wm_typed(wm_uint_value(i), WM_DTYPE_U16)},
            {"split.count", wm_typed(wm_uint_value(count), WM_DTYPE_U16)},
            {"split.tensors.count", wm_typed(wm_uint_value(catalog->entries.count), WM_DTYPE_I32)},
        };
        for (size_t j = 0; count > 1 && j < COUNT_OF(place); j++) {
            TRY_ALLOC(VECTOR_PUSH(arena, &keys, place[j]), error);
        }
        TRY(lay_out_shard(catalog, &shards[i], &keys, alignment, files, error));
    }
    return WM_STATUS_OK;
}
