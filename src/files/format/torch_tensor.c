/* Describes the storages and tensors that a PyTorch pickle names.
 *
 *     storage  a persistent id ("storage", class, key, device, count of items[, view]), where the
 *              view of the non-zip format is None or (key, offset, count)
 *     tensor   (storage, offset, shape, strides, ...), counted in the tensor's items
 */
#include "base/checked.h"
#include "format/torch.h"

static const struct {
    const char *name; /* after "torch." */
    wm_dtype dtype;
} types[] = {
    {"FloatStorage", WM_DTYPE_F32},
    {"BFloat16Storage", WM_DTYPE_BF16},
    {"HalfStorage", WM_DTYPE_F16},
    {"DoubleStorage", WM_DTYPE_F64},
    {"LongStorage", WM_DTYPE_I64},
    {"IntStorage", WM_DTYPE_I32},
    {"ShortStorage", WM_DTYPE_I16},
    {"CharStorage", WM_DTYPE_I8},
    {"ByteStorage", WM_DTYPE_U8},
    {"BoolStorage", WM_DTYPE_BOOL},
    {"ComplexFloatStorage", WM_DTYPE_C64},
    {"ComplexDoubleStorage", WM_DTYPE_C128},
    {"QInt8Storage", WM_DTYPE_I8},
    {"QUInt8Storage", WM_DTYPE_U8},
    {"QInt32Storage", WM_DTYPE_I32},
    {"storage.UntypedStorage", WM_DTYPE_U8},
    {"UntypedStorage", WM_DTYPE_U8},
    {"storage._UntypedStorage", WM_DTYPE_U8},
    {"float32", WM_DTYPE_F32},
    {"bfloat16", WM_DTYPE_BF16},
    {"float16", WM_DTYPE_F16},
    {"float64", WM_DTYPE_F64},
    {"int64", WM_DTYPE_I64},
    {"int32", WM_DTYPE_I32},
    {"int16", WM_DTYPE_I16},
    {"int8", WM_DTYPE_I8},
    {"uint8", WM_DTYPE_U8},
    {"bool", WM_DTYPE_BOOL},
    {"complex64", WM_DTYPE_C64},
    {"complex128", WM_DTYPE_C128},
    {"uint16", WM_DTYPE_U16},
    {"uint32", WM_DTYPE_U32},
    {"uint64", WM_DTYPE_U64},
    {"complex32", WM_DTYPE_C32},
    {"float8_e4m3fn", WM_DTYPE_F8_E4M3},
    {"float8_e4m3fnuz", WM_DTYPE_F8_E4M3FNUZ},
    {"float8_e5m2", WM_DTYPE_F8_E5M2},
    {"float8_e5m2fnuz", WM_DTYPE_F8_E5M2FNUZ},
    {"float8_e8m0fnu", WM_DTYPE_F8_E8M0},
    {"float4_e2m1fn_x2", WM_DTYPE_F4},
    /* These have no meaning of their own, so they appear as the integers that hold them. */
    {"bits8", WM_DTYPE_U8},
    {"bits16", WM_DTYPE_U16},
    {"bits1x8", WM_DTYPE_U8},
    {"bits2x4", WM_DTYPE_U8},
    {"bits4x2", WM_DTYPE_U8},
};

wm_dtype wm_torch_dtype(const char *name)
{
    if (!name || !wm_starts_with(name, "torch.")) {
        return WM_DTYPE_UNKNOWN;
    }
    name += strlen(wm_starts_with(name, "torch.cuda.") ? "torch.cuda." : "torch.");
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (strcmp(name, types[i].name) == 0) {
            return types[i].dtype;
        }
    }
    return WM_DTYPE_UNKNOWN;
}

bool wm_torch_size(const wm_pickle *value, int64_t *shape, size_t *rank)
{
    const wm_pickle *dimensions = wm_pickle_item(wm_pickle_arguments(value, "torch.Size"), 0);
    uint64_t values;
    return wm_pickle_shape(dimensions ? dimensions : value, shape, rank) &&
           wm_shape_count(shape, *rank, &values);
}

const char *wm_torch_keep(const wm_torch *torch, wm_text text)
{
    wm_arena *lasting = torch->catalog->arena;
    return torch->unpickler.arena == lasting ? text.data
                                             : wm_arena_copy(lasting, text.data, text.size);
}

/* NULL for the id of anything else, such as a module's source. */
static const wm_text *storage_key(const wm_pickle *id)
{
    const char *what = wm_pickle_text(wm_pickle_item(id, 0), WM_PICKLE_STRING);
    const wm_pickle *key = wm_pickle_item(id, 2);
    return what && strcmp(what, "storage") == 0 && wm_pickle_text(key, WM_PICKLE_STRING)
               ? &key->as.text
               : NULL;
}

wm_status wm_torch_list_storages(wm_torch *torch)
{
    wm_arena *arena = torch->catalog->arena;
    for (size_t i = 0; i < torch->unpickler.persistent_ids.count; i++) {
        const wm_pickle *id = torch->unpickler.persistent_ids.items[i];
        const wm_text *key = storage_key(id);
        if (!key) {
            continue;
        }
        /* With an unknown class, the items are taken to be bytes. */
        wm_torch_storage storage = {
            .dtype = wm_torch_dtype(wm_pickle_text(wm_pickle_item(id, 1), WM_PICKLE_GLOBAL))};
        uint64_t count;
        if (key->size > 255 || !wm_pickle_count(wm_pickle_item(id, 4), &count) ||
            !wm_dtype_size(storage.dtype, count, &storage.bytes)) {
            return FAIL(
                torch->error, WM_ERR_FORMAT,
                "%s describes its storage %.*s wrongly. The file is damaged: download it again.",
                torch->file, TEXT_ARGS(*key));
        }
        TRY_ALLOC(MAP_ADD(arena, &torch->storages, *key, storage), torch->error);
    }
    return WM_STATUS_OK;
}

/* Tensors with equal layouts are tied. The fields up to `sizes[2 * rank]` are compared as bytes. */
typedef struct layout {
    uint64_t storage;
    uint64_t offset; /* in bytes */
    uint64_t dtype;
    uint64_t negated; /* bit 0 for real parts, and bit 1 for imaginary ones */
    uint64_t rank;
    int64_t sizes[2 * WM_RANK_MAX]; /* the shape, and then the strides in bytes */
} layout;

/* Gives the end of the last byte that the tensor reaches. False if the arguments are invalid. */
static bool read_layout(const wm_pickle *arguments, layout *view, uint64_t *end)
{
    uint64_t width = wm_dtypes[view->dtype].block_bytes;
    const wm_pickle *window = wm_pickle_item(wm_pickle_item(arguments, 0)->as.id, 5);
    uint64_t first = 0;
    if ((wm_pickle_item(window, 1) && !wm_pickle_count(wm_pickle_item(window, 1), &first)) ||
        !wm_pickle_count(wm_pickle_item(arguments, 1), &view->offset) ||
        !wm_add(view->offset, first, &view->offset) ||
        !wm_multiply(view->offset, width, &view->offset) || !wm_add(view->offset, width, end)) {
        return false;
    }
    bool empty = false;
    for (size_t i = 0; i < view->rank; i++) {
        uint64_t extent;
        uint64_t stride;
        uint64_t reach;
        if (!wm_pickle_count(wm_pickle_item(wm_pickle_item(arguments, 2), i), &extent) ||
            !wm_pickle_count(wm_pickle_item(wm_pickle_item(arguments, 3), i), &stride) ||
            !wm_multiply(extent > 1 ? stride : 0, width, &stride) ||
            !wm_multiply(extent ? extent - 1 : 0, stride, &reach) || !wm_add(*end, reach, end)) {
            return false;
        }
        empty = empty || !extent;
        view->sizes[i] = (int64_t)extent;
        view->sizes[view->rank + i] = (int64_t)stride;
    }
    if (empty) {
        view->offset = 0;
        *end = 0;
    }
    return true;
}

static bool is_set(const wm_pickle *flags, const char *name)
{
    enum {
        MAX_FLAGS = 16
    };
    const wm_pickle *flag =
        flags && flags->kind == WM_PICKLE_DICT && flags->as.items.count <= 2 * (size_t)MAX_FLAGS
            ? wm_pickle_find(flags, name)
            : NULL;
    return flag && flag->kind == WM_PICKLE_BOOL && flag->as.integer;
}

wm_status wm_torch_tie(wm_torch *torch, wm_text key, wm_tensor *tensor)
{
    wm_tensor **first = MAP_ADD(torch->catalog->arena, &torch->views, key, tensor);
    TRY_ALLOC(first, torch->error);
    if (*first != tensor) {
        tensor->tied_to = *first;
    }
    return WM_STATUS_OK;
}

static wm_status add_view(wm_torch *torch, wm_text name, const layout *view)
{
    wm_catalog *catalog = torch->catalog;
    wm_error *error = torch->error;
    wm_torch_storage *storage = &torch->storages.items[view->storage];
    /* torch counts a packed pair of F4 as one item. */
    int64_t shape[WM_RANK_MAX] = {1};
    int64_t strides[WM_RANK_MAX] = {0};
    memcpy(shape, view->sizes, (size_t)view->rank * sizeof *shape);
    memcpy(strides, view->sizes + view->rank, (size_t)view->rank * sizeof *strides);
    size_t rank = (size_t)wm_max(view->rank, view->dtype == WM_DTYPE_F4);
    if (view->dtype == WM_DTYPE_F4) {
        shape[rank - 1] = (int64_t)((uint64_t)shape[rank - 1] * 2);
    }

    wm_tensor *tensor;
    uint64_t values;
    TRY(wm_catalog_new_tensor(catalog, storage->source, name, &tensor, error));
    TRY(wm_catalog_set_shape(catalog, tensor, shape, rank, &values, error));
    tensor->dtype = (uint8_t)view->dtype;
    tensor->offset = values ? storage->offset + view->offset : 0;
    if (!wm_dtype_size(tensor->dtype, values, &tensor->bytes)) {
        return wm_catalog_limit(catalog, WM_LIMIT_EXPANSION, UINT64_MAX, torch->file, error);
    }
    TRY(wm_stored_set_strides(catalog->arena, tensor, strides, error));
    if (torch->big_endian) {
        TRY(wm_swap_in_place(catalog->arena, tensor, error));
    }
    if (view->negated) {
        TRY(wm_negate_in_place(catalog->arena, tensor, view->negated & 1, view->negated & 2,
                               error));
    }
    if (!values) {
        return WM_STATUS_OK;
    }
    wm_text key = {(const char *)view,
                   offsetof(layout, sizes) + 2 * (size_t)view->rank * sizeof(int64_t)};
    TRY(wm_torch_tie(torch, key, tensor));
    if (!tensor->tied_to) {
        storage->viewed_bytes += wm_min(tensor->bytes, storage->bytes - storage->viewed_bytes);
    }
    return WM_STATUS_OK;
}

/* Lists a tensor of an unknown type, with its whole storage for its bytes. */
static wm_status add_opaque(wm_torch *torch, wm_text name, const layout *view, const char *type)
{
    wm_torch_storage *storage = &torch->storages.items[view->storage];
    storage->viewed_bytes = storage->bytes;
    wm_tensor *tensor;
    uint64_t values;
    TRY(wm_catalog_new_tensor(torch->catalog, storage->source, name, &tensor, torch->error));
    TRY(wm_catalog_set_shape(torch->catalog, tensor, view->sizes, (size_t)view->rank, &values,
                             torch->error));
    tensor->offset = storage->offset;
    tensor->bytes = storage->bytes;
    tensor->detail = wm_torch_keep(torch, wm_text_of(type ? type : "?"));
    TRY_ALLOC(tensor->detail, torch->error);
    return wm_catalog_diagnose(
        torch->catalog, WM_CODE_UNKNOWN_DTYPE, torch->error,
        "%s gives %.200s the unknown dtype %.60s, so only its storage's raw bytes can be read",
        torch->file, tensor->name, wm_tensor_dtype_name(tensor));
}

wm_status wm_torch_add_tensor(wm_torch *torch, wm_text name, const wm_pickle *arguments,
                              const wm_pickle *dtype, const wm_pickle *flags)
{
    const wm_pickle *reference = wm_pickle_item(arguments, 0);
    const wm_pickle *shape = wm_pickle_item(arguments, 2);
    const wm_text *key =
        reference && reference->kind == WM_PICKLE_PERSISTENT ? storage_key(reference->as.id) : NULL;
    wm_torch_storage *storage = NULL;
    const char *type = NULL;
    layout view;
    uint64_t end = 0;
    if (key && shape && shape->kind == WM_PICKLE_SEQUENCE) {
        TRY(wm_torch_limit(torch, WM_LIMIT_RANK, shape->as.items.count));
        type =
            wm_pickle_text(dtype ? dtype : wm_pickle_item(reference->as.id, 1), WM_PICKLE_GLOBAL);
        view.storage = wm_name_set_find(&torch->storages.names, *key);
        view.dtype = (uint64_t)wm_torch_dtype(type);
        view.negated = (is_set(flags, "neg") ? 3U : 0U) ^ (is_set(flags, "conj") ? 2U : 0U);
        view.rank = shape->as.items.count;
        storage = read_layout(arguments, &view, &end) ? &torch->storages.items[view.storage] : NULL;
    }
    if (!storage || (view.dtype && end > storage->bytes)) {
        return FAIL(torch->error, WM_ERR_FORMAT,
                    "%s describes %.*s as lying outside any storage. The file is damaged: download "
                    "it again.",
                    torch->file, TEXT_ARGS(name));
    }
    storage->reached = true;
    if (!storage->source || !wm_within(storage->offset, storage->bytes, storage->source->size)) {
        storage->viewed_bytes = storage->bytes;
        const char *kept = wm_arena_copy(torch->catalog->arena, name.data, name.size);
        TRY_ALLOC(kept && VECTOR_PUSH(torch->catalog->arena, &torch->lost, kept), torch->error);
        return WM_STATUS_OK;
    }
    return view.dtype ? add_view(torch, name, &view) : add_opaque(torch, name, &view, type);
}
