/* Tensors whose values are in the pickle itself, and not in a storage.
 *
 *     array   _reconstruct(...) with the state (version, shape, dtype, is Fortran, data); from
 *             protocol 5, _frombuffer(data, dtype, shape, "C" or "F" or "K"[, order of axes])
 *     scalar  scalar(dtype, data)
 *     dtype   dtype("f4", ...) with the state (version, "<" or ">" or "|", ...)
 *     data    bytes; before protocol 3, _codecs.encode(text, "latin1")
 */
#include "base/checked.h"
#include "format/torch_walk.h"

typedef struct array {
    wm_text data;
    wm_dtype dtype;
    bool big_endian;
    bool fortran;
    size_t rank;
    int64_t shape[WM_RANK_MAX];
} array;

static void read_dtype(const wm_pickle *value, array *result)
{
    const wm_pickle *arguments = wm_pickle_arguments(value, "numpy.dtype");
    const char *name = wm_pickle_text(wm_pickle_item(arguments, 0), WM_PICKLE_STRING);
    if (name) {
        const char *order =
            wm_pickle_text(wm_pickle_item(value->as.call->state, 1), WM_PICKLE_STRING);
        result->dtype = wm_dtype_from_numpy(wm_text_of(name));
        result->big_endian = order && *order == '>';
    }
}

/* Each character of the UTF-8 stands for a byte. */
static wm_status decode_latin1(wm_walker *self, wm_text text, wm_text *bytes)
{
    const wm_torch *torch = self->torch;
    self->decoded_bytes += text.size;
    TRY(wm_torch_limit(torch, WM_LIMIT_HEADER_BYTES, self->decoded_bytes));
    uint8_t *out = wm_arena_alloc(torch->catalog->arena, text.size + 1);
    TRY_ALLOC(out, torch->error);
    size_t size = 0;
    for (size_t at = 0; at < text.size; at++) {
        uint8_t byte = (uint8_t)text.data[at];
        if (byte >= 0x80) {
            byte = (uint8_t)(byte << 6 | (text.data[++at] & 0x3F));
        }
        out[size++] = byte;
    }
    out[size] = 0;
    *bytes = (wm_text){(const char *)out, size};
    return WM_STATUS_OK;
}

/* Leaves data->data NULL if the value is not bytes. */
static wm_status read_data(wm_walker *self, wm_pickle *value, wm_text *data)
{
    if (!value) {
        return WM_STATUS_OK;
    }
    const wm_pickle *text = wm_pickle_item(wm_pickle_arguments(value, "_codecs.encode"), 0);
    if (wm_pickle_text(text, WM_PICKLE_STRING)) {
        TRY(decode_latin1(self, text->as.text, data));
        /* An array that has several names is then decoded once. */
        *value = (wm_pickle){.kind = WM_PICKLE_BYTES, .as.text = *data};
    } else if (value->kind == WM_PICKLE_BYTES || value->kind == WM_PICKLE_STRING) {
        *data = (wm_text){wm_torch_keep(self->torch, value->as.text), value->as.text.size};
        TRY_ALLOC(data->data, self->torch->error);
        if (data->data != value->as.text.data) {
            TRY(wm_walker_charge(self, data->size));
        }
    } else if (wm_pickle_arguments(value, "__builtin__.bytes")) {
        *data = wm_text_of("");
    }
    return WM_STATUS_OK;
}

static bool holds_its_values(const array *described)
{
    uint64_t values;
    uint64_t bytes;
    return described->dtype && described->data.data &&
           wm_shape_count(described->shape, described->rank, &values) &&
           wm_dtype_size(described->dtype, values, &bytes) && bytes == described->data.size;
}

/* Axis i of the tensor is axis order[i] of the data. */
static wm_status add_array(wm_walker *self, const array *described, const uint8_t *order,
                           wm_tensor **added)
{
    wm_catalog *catalog = self->torch->catalog;
    wm_error *error = self->torch->error;
    size_t rank = described->rank;
    int64_t stored[WM_RANK_MAX];
    int64_t stride = wm_dtypes[described->dtype].block_bytes;
    for (size_t i = 0; i < rank; i++) {
        size_t axis = described->fortran ? i : rank - 1 - i;
        stored[axis] = stride;
        stride *= described->data.size ? described->shape[axis] : 1;
    }
    int64_t shape[WM_RANK_MAX];
    int64_t strides[WM_RANK_MAX];
    for (size_t i = 0; i < rank; i++) {
        shape[i] = described->shape[order ? order[i] : i];
        strides[i] = stored[order ? order[i] : i];
    }

    wm_source *source = wm_decoded_source(catalog->arena, self->torch->file, described->data.data,
                                          described->data.size);
    TRY_ALLOC(source, error);
    uint64_t values;
    TRY(wm_walker_charge(self, self->path.count));
    TRY(wm_catalog_new_tensor(catalog, source, wm_walker_name(self), added, error));
    TRY(wm_catalog_set_shape(catalog, *added, shape, rank, &values, error));
    (*added)->dtype = (uint8_t)described->dtype;
    (*added)->bytes = described->data.size;
    TRY(wm_stored_set_strides(catalog->arena, *added, strides, error));
    if (described->big_endian) {
        return wm_swap_in_place(catalog->arena, *added, error);
    }
    return WM_STATUS_OK;
}

/* False unless the value is a permutation of `rank` axes. */
static bool read_order(const wm_pickle *value, size_t rank, uint8_t *order)
{
    bool seen[WM_RANK_MAX] = {false};
    for (size_t i = 0; i < rank; i++) {
        const wm_pickle *axis = wm_pickle_item(value, i);
        if (!axis || axis->kind != WM_PICKLE_INT || (uint64_t)axis->as.integer >= rank ||
            seen[axis->as.integer]) {
            return false;
        }
        order[i] = (uint8_t)axis->as.integer;
        seen[order[i]] = true;
    }
    return true;
}

/* `identity` is an object unique to this array, so that two names for it are tied. */
static wm_status walk_described(wm_walker *self, array *described, const wm_pickle *shape,
                                const wm_pickle *axes, const wm_pickle *identity)
{
    uint8_t order[WM_RANK_MAX];
    if (!wm_pickle_shape(shape, described->shape, &described->rank) ||
        !holds_its_values(described) || (axes && !read_order(axes, described->rank, order))) {
        return wm_walker_leave_out(self);
    }
    wm_torch *torch = self->torch;
    wm_tensor *tensor;
    TRY(wm_torch_limit(torch, WM_LIMIT_RANK, described->rank));
    TRY(add_array(self, described, axes ? order : NULL, &tensor));
    uintptr_t key = (uintptr_t)identity;
    return wm_torch_tie(torch, (wm_text){(const char *)&key, sizeof key}, tensor);
}

wm_status wm_walk_array(wm_walker *self, const wm_pickle *state)
{
    wm_pickle *data = wm_pickle_item(state, 4);
    /* An object array holds a list of its items. */
    if (data && data->kind == WM_PICKLE_SEQUENCE) {
        return wm_walker_visit(self, data);
    }
    const wm_pickle *fortran = wm_pickle_item(state, 3);
    array described = {
        .fortran = fortran && (fortran->kind == WM_PICKLE_BOOL || fortran->kind == WM_PICKLE_INT) &&
                   fortran->as.integer};
    read_dtype(wm_pickle_item(state, 2), &described);
    TRY(read_data(self, data, &described.data));
    return walk_described(self, &described, wm_pickle_item(state, 1), NULL, state);
}

wm_status wm_walk_buffer(wm_walker *self, const wm_pickle *arguments)
{
    const char *layout = wm_pickle_text(wm_pickle_item(arguments, 3), WM_PICKLE_STRING);
    array described = {.fortran = layout && *layout == 'F'};
    read_dtype(wm_pickle_item(arguments, 1), &described);
    TRY(read_data(self, wm_pickle_item(arguments, 0), &described.data));
    const wm_pickle *axes = layout && *layout == 'K' ? wm_pickle_item(arguments, 4) : NULL;
    return walk_described(self, &described, wm_pickle_item(arguments, 2), axes, arguments);
}

/* Null for a type that metadata has no form for. */
static wm_value number_in(const array *scalar)
{
    uint8_t bytes[8];
    size_t size = scalar->data.size;
    if (!size || size > sizeof bytes || !holds_its_values(scalar)) {
        return (wm_value){0};
    }
    memcpy(bytes, scalar->data.data, size);
    if (scalar->big_endian) {
        wm_reverse_bytes(bytes, size);
    }
    return wm_stored_number(scalar->dtype, wm_load_le(bytes, size));
}

wm_status wm_walk_numpy_scalar(wm_walker *self, const wm_pickle *arguments)
{
    array scalar = {0};
    read_dtype(wm_pickle_item(arguments, 0), &scalar);
    TRY(read_data(self, wm_pickle_item(arguments, 1), &scalar.data));
    wm_value number = number_in(&scalar);
    return number.type ? wm_walker_add_metadata(self, number) : wm_walker_leave_out(self);
}

wm_status wm_walk_as_tensor(wm_walker *self, wm_pickle *value)
{
    bool is_list = wm_pickle_item(value, 0) != NULL;
    wm_pickle *const *items = is_list ? value->as.items.items : &value;
    size_t count = is_list ? value->as.items.count : 1;
    TRY(wm_walker_charge(self, 8 * (uint64_t)count));
    for (size_t i = 0; i < count; i++) {
        if (!items[i] || items[i]->kind != items[0]->kind ||
            (items[i]->kind != WM_PICKLE_INT && items[i]->kind != WM_PICKLE_FLOAT)) {
            return wm_walker_visit(self, value);
        }
    }
    char *data = wm_arena_array(self->torch->catalog->arena, count, 8);
    TRY_ALLOC(data, self->torch->error);
    bool is_real = items[0]->kind == WM_PICKLE_FLOAT;
    for (size_t i = 0; i < count; i++) {
        wm_store_le(data + 8 * i, 8,
                    is_real ? wm_double_bits(items[i]->as.real) : (uint64_t)items[i]->as.integer);
    }
    array numbers = {.data = {data, 8 * count},
                     .dtype = is_real ? WM_DTYPE_F64 : WM_DTYPE_I64,
                     .rank = is_list,
                     .shape = {(int64_t)count}};
    wm_tensor *tensor;
    return add_array(self, &numbers, NULL, &tensor);
}
