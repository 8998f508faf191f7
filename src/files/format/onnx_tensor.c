/* Reads ONNX's TensorProto:
 *
 *     1 shape, 2 type, 3 segment, 8 name
 *     9 raw little-endian bytes; or 4 floats, 10 doubles, 6 strings; or varints: 7 for I64, 11 for
 *       U32 and U64, and 5 for the bits of any other type
 *     13 the location, offset and length of external data, which count if 14 is 1
 *
 * Raw bytes, floats and doubles stay in the file. Varints have to be decoded into memory. */
#include "format/onnx.h"

enum {
    FLOATS = 4,
    SMALL_INTEGERS = 5,
    SIGNED_INTEGERS = 7,
    RAW = 9,
    DOUBLES = 10,
    UNSIGNED_INTEGERS = 11,
    STRING_TYPE = 8
};

typedef struct onnx_type {
    wm_dtype dtype;
    uint8_t bits;
    uint8_t field;    /* that has its values when they are not raw */
    const char *name; /* for when no dtype fits, as for half a byte of F4 at the end */
} onnx_type;

static const onnx_type types[] = {
    [1] = {WM_DTYPE_F32, 32, FLOATS, NULL},
    [2] = {WM_DTYPE_U8, 8, SMALL_INTEGERS, NULL},
    [3] = {WM_DTYPE_I8, 8, SMALL_INTEGERS, NULL},
    [4] = {WM_DTYPE_U16, 16, SMALL_INTEGERS, NULL},
    [5] = {WM_DTYPE_I16, 16, SMALL_INTEGERS, NULL},
    [6] = {WM_DTYPE_I32, 32, SMALL_INTEGERS, NULL},
    [7] = {WM_DTYPE_I64, 64, SIGNED_INTEGERS, NULL},
    [9] = {WM_DTYPE_BOOL, 8, SMALL_INTEGERS, NULL},
    [10] = {WM_DTYPE_F16, 16, SMALL_INTEGERS, NULL},
    [11] = {WM_DTYPE_F64, 64, DOUBLES, NULL},
    [12] = {WM_DTYPE_U32, 32, UNSIGNED_INTEGERS, NULL},
    [13] = {WM_DTYPE_U64, 64, UNSIGNED_INTEGERS, NULL},
    [14] = {WM_DTYPE_C64, 64, FLOATS, NULL},
    [15] = {WM_DTYPE_C128, 128, DOUBLES, NULL},
    [16] = {WM_DTYPE_BF16, 16, SMALL_INTEGERS, NULL},
    [17] = {WM_DTYPE_F8_E4M3, 8, SMALL_INTEGERS, NULL},
    [18] = {WM_DTYPE_F8_E4M3FNUZ, 8, SMALL_INTEGERS, NULL},
    [19] = {WM_DTYPE_F8_E5M2, 8, SMALL_INTEGERS, NULL},
    [20] = {WM_DTYPE_F8_E5M2FNUZ, 8, SMALL_INTEGERS, NULL},
    [21] = {WM_DTYPE_UNKNOWN, 4, SMALL_INTEGERS, "UINT4"},
    [22] = {WM_DTYPE_UNKNOWN, 4, SMALL_INTEGERS, "INT4"},
    [23] = {WM_DTYPE_F4, 4, SMALL_INTEGERS, "FLOAT4E2M1"},
    [24] = {WM_DTYPE_F8_E8M0, 8, SMALL_INTEGERS, NULL},
    [25] = {WM_DTYPE_UNKNOWN, 2, SMALL_INTEGERS, "UINT2"},
    [26] = {WM_DTYPE_UNKNOWN, 2, SMALL_INTEGERS, "INT2"},
    [27] = {WM_DTYPE_F6_E2M3, 6, SMALL_INTEGERS, "FLOAT6E2M3"},
    [28] = {WM_DTYPE_F6_E3M2, 6, SMALL_INTEGERS, "FLOAT6E3M2"},
};

/* It has no bits if the number is unknown. */
static const onnx_type *type_of(const wm_onnx_tensor *tensor)
{
    return &types[tensor->type < COUNT_OF(types) ? tensor->type : 0];
}

bool wm_onnx_is_float(const wm_onnx_tensor *tensor)
{
    return !wm_is_integer(type_of(tensor)->dtype);
}

wm_status wm_onnx_hold(wm_onnx *self, uint64_t bytes)
{
    self->held_bytes += bytes;
    return wm_catalog_limit(self->catalog, WM_LIMIT_HEADER_BYTES, self->held_bytes,
                            self->source->name, self->error);
}

static wm_status take_bytes(wm_onnx *self, const wm_tag *tag, wm_text *bytes)
{
    TRY(wm_onnx_hold(self, tag->end - tag->start));
    *bytes = wm_tag_bytes(&self->in, tag);
    return self->in.status;
}

wm_status wm_onnx_string(wm_onnx *self, const wm_tag *tag, const char **string)
{
    wm_text bytes;
    TRY(take_bytes(self, tag, &bytes));
    *string = wm_arena_copy(self->catalog->arena, bytes.data, bytes.size);
    TRY_ALLOC(*string, self->error);
    if (strlen(*string) != bytes.size) {
        wm_message_is_damaged(&self->in);
    }
    return self->in.status;
}

wm_status wm_onnx_pair(wm_onnx *self, const wm_tag *entry, wm_pair *pair)
{
    *pair = (wm_pair){"", ""};
    for (wm_tag tag = {0}; wm_next_tag(&self->in, entry->end, &tag);) {
        if (tag.number <= 2) {
            TRY(wm_onnx_string(self, &tag, tag.number == 1 ? &pair->key : &pair->value));
        }
    }
    return self->in.status;
}

wm_status wm_onnx_read_shape(wm_onnx *self, const wm_tag *tag, wm_onnx_tensor *tensor)
{
    bool damaged = tag->type != WM_WIRE_VARINT && tag->type != WM_WIRE_DELIMITED;
    wm_message sizes = {.damaged = &damaged};
    TRY(take_bytes(self, tag, &sizes.rest));
    while (sizes.rest.size) {
        TRY(wm_catalog_limit(self->catalog, WM_LIMIT_RANK, tensor->shape.count + 1,
                             self->source->name, self->error));
        int64_t size = (int64_t)wm_take_varint(&sizes);
        TRY_ALLOC(VECTOR_PUSH(self->catalog->arena, &tensor->shape, size), self->error);
    }
    if (damaged) {
        wm_message_is_damaged(&self->in);
    }
    return self->in.status;
}

static bool has_varints(uint64_t field)
{
    return field == SMALL_INTEGERS || field == SIGNED_INTEGERS || field == UNSIGNED_INTEGERS;
}

/* A repeated field may come as several packed runs, or value by value. */
static wm_status read_values(wm_onnx *self, const wm_tag *tag, wm_onnx_tensor *tensor)
{
    if (tag->end == tag->start) {
        return WM_STATUS_OK;
    }
    if (tensor->field && tensor->field != tag->number) {
        wm_message_is_damaged(&self->in);
        return self->in.status;
    }
    bool stays = tag->number == RAW || (!tensor->field && !has_varints(tag->number));
    tensor->field = tag->number;
    if (stays) {
        tensor->offset = tag->start;
        tensor->size = tag->end - tag->start;
        return WM_STATUS_OK;
    }
    wm_builder *held = &tensor->held;
    if (tensor->size) {
        TRY(wm_onnx_hold(self, tensor->size));
        TRY_ALLOC(tensor->size < SIZE_MAX / 2 &&
                      VECTOR_RESERVE(held->arena, held, (size_t)tensor->size + 1),
                  self->error);
        held->count = (size_t)tensor->size;
        tensor->size = 0;
        TRY(wm_source_read(self->source, tensor->offset, held->items, held->count, self->error));
    }
    wm_text bytes;
    TRY(take_bytes(self, tag, &bytes));
    wm_builder_add(held, bytes.data, bytes.size);
    TRY_ALLOC(!held->failed, self->error);
    return WM_STATUS_OK;
}

static wm_status read_external_entry(wm_onnx *self, const wm_tag *tag, wm_onnx_tensor *tensor)
{
    wm_pair pair;
    TRY(wm_onnx_pair(self, tag, &pair));
    if (strcmp(pair.key, "location") == 0) {
        tensor->location = pair.value;
    } else if (strcmp(pair.key, "offset") == 0) {
        tensor->offset_text = pair.value;
    } else if (strcmp(pair.key, "length") == 0) {
        tensor->length_text = pair.value;
    }
    return WM_STATUS_OK;
}

wm_status wm_onnx_read_tensor(wm_onnx *self, const wm_tag *message, wm_onnx_tensor *tensor)
{
    *tensor = (wm_onnx_tensor){.name = "", .location = "", .held.arena = self->catalog->arena};
    for (wm_tag tag = {0}; wm_next_tag(&self->in, message->end, &tag);) {
        switch (tag.number) {
        case 1:
            TRY(wm_onnx_read_shape(self, &tag, tensor));
            break;
        case 2:
            tensor->type = tag.integer;
            break;
        case 3:
            return FAIL(self->error, WM_ERR_UNSUPPORTED,
                        "%s has a tensor in segments, which onnx itself does not read. Export the "
                        "model again.",
                        self->source->name);
        case 8:
            TRY(wm_onnx_string(self, &tag, &tensor->name));
            break;
        case 13:
            TRY(read_external_entry(self, &tag, tensor));
            break;
        case 14:
            tensor->is_external = tag.integer == 1;
            break;
        case FLOATS:
        case SMALL_INTEGERS:
        case SIGNED_INTEGERS:
        case RAW:
        case DOUBLES:
        case UNSIGNED_INTEGERS:
            TRY(read_values(self, &tag, tensor));
            break;
        default:
            break;
        }
    }
    return self->in.status;
}

/* ---- From a TensorProto to a tensor ---- */

static wm_status fail_size(const wm_onnx *self, const wm_tensor *tensor)
{
    return FAIL(self->error, WM_ERR_FORMAT,
                "%s does not give %.200s the values that %s %s takes. Download or export it again.",
                self->source->name, tensor->name, wm_tensor_dtype_name(tensor),
                wm_format_shape(tensor->shape, tensor->rank).text);
}

/* A varint holds one value, or a whole byte of those that have two or four bits. */
static wm_status decode_varints(wm_onnx *self, const wm_onnx_tensor *described,
                                const wm_tensor *tensor, uint64_t values, wm_text *data)
{
    unsigned bits = type_of(described)->bits;
    uint64_t count = bits < 6 ? tensor->bytes : values;
    if (count > data->size) {
        return fail_size(self, tensor);
    }
    TRY(wm_onnx_hold(self, tensor->bytes));
    uint8_t *out = ARENA_ARRAY(self->catalog->arena, uint8_t, tensor->bytes + 1);
    TRY_ALLOC(out, self->error);
    bool damaged = false;
    wm_message varints = {*data, &damaged};
    size_t width = (bits + 7) / 8;
    for (size_t i = 0; i < count; i++) {
        uint64_t value = wm_take_varint(&varints);
        if (bits == 6) {
            uint64_t shifted = (value & 0x3F) << (6 * i % 8);
            out[6 * i / 8] |= (uint8_t)shifted;
            out[6 * i / 8 + 1] |= (uint8_t)(shifted >> 8);
        } else {
            wm_store_le(out + i * width, width, value);
        }
    }
    *data = (wm_text){(const char *)out, (size_t)tensor->bytes};
    if (damaged || varints.rest.size) {
        return fail_size(self, tensor);
    }
    return WM_STATUS_OK;
}

static wm_status place_in_memory(wm_onnx *self, const wm_onnx_tensor *described, wm_tensor *tensor,
                                 uint64_t values)
{
    wm_text data = {described->held.items, described->held.count};
    if (has_varints(described->field)) {
        TRY(decode_varints(self, described, tensor, values, &data));
    }
    if (data.size != tensor->bytes) {
        return fail_size(self, tensor);
    }
    tensor->source =
        wm_decoded_source(self->catalog->arena, self->source->name, data.data, data.size);
    tensor->flags = 0;
    TRY_ALLOC(tensor->source, self->error);
    return WM_STATUS_OK;
}

/* An absent number leaves *number as it is. */
static bool parse_number(const char *text, uint64_t *number)
{
    return !text || (wm_parse_digits(&text, number) && !*text);
}

static wm_status place_outside(wm_onnx *self, const wm_onnx_tensor *described, wm_tensor *tensor)
{
    uint64_t length = tensor->bytes;
    uint64_t end;
    if (!parse_number(described->offset_text, &tensor->offset) ||
        !parse_number(described->length_text, &length) || !wm_add(tensor->offset, length, &end) ||
        (type_of(described)->bits ? length != tensor->bytes : !described->length_text)) {
        return fail_size(self, tensor);
    }
    tensor->bytes = length;
    return wm_onnx_defer(self, described->location);
}

static wm_status set_dtype(wm_onnx *self, const wm_onnx_tensor *described, wm_tensor *tensor,
                           uint64_t values)
{
    const onnx_type *type = type_of(described);
    uint64_t bits;
    bool fits = wm_multiply(values, type->bits, &bits);
    tensor->bytes = wm_divide_up(bits, 8);
    if (type->dtype && values % wm_dtypes[type->dtype].block_values == 0) {
        tensor->dtype = (uint8_t)type->dtype;
    } else {
        tensor->detail =
            type->name ? type->name
                       : wm_arena_format(self->catalog->arena, "ONNX_%" PRIu64, described->type);
        TRY_ALLOC(tensor->detail, self->error);
        self->undecoded = self->undecoded ? self->undecoded : tensor;
    }
    return fits ? WM_STATUS_OK : fail_size(self, tensor);
}

wm_status wm_onnx_add_tensor(wm_onnx *self, const wm_onnx_tensor *described, const char *name)
{
    wm_catalog *catalog = self->catalog;
    if (described->type == STRING_TYPE) {
        name = wm_arena_string(catalog->arena, name);
        TRY_ALLOC(name && VECTOR_PUSH(catalog->arena, &self->texts, name), self->error);
        return WM_STATUS_OK;
    }
    wm_tensor *tensor;
    uint64_t values;
    TRY(wm_catalog_new_tensor(catalog, self->source, wm_text_of(name), &tensor, self->error));
    TRY(wm_catalog_set_shape(catalog, tensor, described->shape.items, described->shape.count,
                             &values, self->error));
    TRY(set_dtype(self, described, tensor, values));
    if (described->is_external) {
        return place_outside(self, described, tensor);
    }
    const onnx_type *type = type_of(described);
    if (described->field && described->field != RAW && described->field != type->field) {
        return fail_size(self, tensor);
    }
    if (described->held.count) {
        return place_in_memory(self, described, tensor, values);
    }
    if (type->bits && described->size != tensor->bytes) {
        return fail_size(self, tensor);
    }
    tensor->offset = described->offset;
    tensor->bytes = described->size;
    return WM_STATUS_OK;
}
