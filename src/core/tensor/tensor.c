/* What every tensor has: an owner, a name, a dtype and a shape. */
#include "tensor/tensor.h"

#include <stdio.h>

#include "base/arguments.h"
#include "base/checked.h"

void *wm_owner_new(size_t size)
{
    wm_arena arena = {0};
    wm_owner *owner = wm_arena_array(&arena, 1, size);
    if (owner) {
        atomic_init(&owner->references, 1);
        owner->arena = arena;
    }
    return owner;
}

void wm_owner_release(wm_owner *owner)
{
    if (atomic_fetch_sub(&owner->references, 1) == 1) {
        wm_arena_free(&owner->arena);
    }
}

static void release_held(void *owner)
{
    wm_owner_release(owner);
}

bool wm_owner_hold(wm_arena *arena, wm_owner *other)
{
    atomic_fetch_add(&other->references, 1);
    return wm_arena_defer(arena, release_held, other);
}

bool wm_shape_count(const int64_t *shape, size_t rank, uint64_t *count)
{
    bool empty = false;
    *count = 1;
    for (size_t i = 0; i < rank; i++) {
        empty = empty || shape[i] == 0;
        if (shape[i] < 0 || (shape[i] && !wm_multiply(*count, (uint64_t)shape[i], count))) {
            return false;
        }
    }
    *count = empty ? 0 : *count;
    return true;
}

wm_shape_text wm_format_shape(const int64_t *shape, size_t rank)
{
    wm_shape_text result = {"["};
    size_t length = 1;
    size_t i = 0;
    for (; i < rank && length + 32 < sizeof result.text; i++) {
        length += (size_t)snprintf(result.text + length, 32, "%s%" PRId64, i ? ", " : "", shape[i]);
    }
    snprintf(result.text + length, sizeof result.text - length, "%s]", i < rank ? ", ..." : "");
    return result;
}

bool wm_tensor_is_ragged(const wm_tensor *tensor)
{
    int64_t row = tensor->rank ? tensor->shape[tensor->rank - 1] : 1;
    return row % wm_dtypes[tensor->dtype].block_values != 0;
}

wm_status wm_make_copy(wm_arena *arena, const wm_tensor *base, wm_tensor **copy, wm_error *error)
{
    *copy = ARENA_NEW(arena, wm_tensor);
    TRY_ALLOC(*copy, error);
    **copy = *base;
    (*copy)->tied_to = NULL;
    return WM_STATUS_OK;
}

wm_status wm_tensor_derive(wm_arena *arena, const wm_tensor *base, const wm_tensor_kind *kind,
                           wm_dtype dtype, const int64_t *shape, size_t rank, wm_tensor **tensor,
                           wm_error *error)
{
    uint64_t values;
    uint64_t bytes;
    if (!wm_shape_count(shape, rank, &values) || !wm_dtype_size(dtype, values, &bytes)) {
        return FAIL(error, WM_ERR_UNSUPPORTED, "%s cannot be %s with shape %s", base->name,
                    wm_dtypes[dtype].name, wm_format_shape(shape, rank).text);
    }
    wm_tensor *made = ARENA_NEW(arena, wm_tensor);
    const int64_t *kept_shape = wm_arena_copy(arena, shape, rank * sizeof *shape);
    TRY_ALLOC(made && kept_shape, error);
    *made = (wm_tensor){
        .kind = kind,
        .owner = base->owner,
        .name = base->name,
        .name_size = base->name_size,
        .shape = kept_shape,
        .bytes = bytes,
        .source = base->source,
        .dtype = (uint8_t)dtype,
        .rank = (uint8_t)rank,
        .flags = base->flags,
        .transposed = base->transposed,
    };
    *tensor = made;
    return WM_STATUS_OK;
}

void wm_tensor_add_input(wm_tensor *tensor, const wm_tensor *input)
{
    tensor->flags |= input->flags;
    if (!tensor->transposed) {
        tensor->transposed = input->transposed;
    }
    /* The members of one archive are different sources with one name. */
    if (tensor->source && (!input->source || input->source->name != tensor->source->name)) {
        tensor->source = NULL;
    }
}

wm_status wm_tensor_rename(wm_arena *arena, wm_tensor *tensor, wm_text name, wm_error *error)
{
    const char *copy = name.size <= INT32_MAX ? wm_arena_copy(arena, name.data, name.size) : NULL;
    TRY_ALLOC(copy, error);
    tensor->name = copy;
    tensor->name_size = (uint32_t)name.size;
    return WM_STATUS_OK;
}

const char *wm_tensor_name(const wm_tensor *tensor)
{
    return tensor ? tensor->name : NULL;
}

wm_dtype wm_tensor_dtype(const wm_tensor *tensor)
{
    return tensor ? tensor->dtype : WM_DTYPE_UNKNOWN;
}

const char *wm_tensor_dtype_name(const wm_tensor *tensor)
{
    if (!tensor) {
        return NULL;
    }
    return tensor->dtype == WM_DTYPE_UNKNOWN ? tensor->detail : wm_dtypes[tensor->dtype].name;
}

size_t wm_tensor_rank(const wm_tensor *tensor)
{
    return tensor ? tensor->rank : 0;
}

const int64_t *wm_tensor_shape(const wm_tensor *tensor)
{
    return tensor ? tensor->shape : NULL;
}

uint64_t wm_tensor_value_count(const wm_tensor *tensor)
{
    if (!tensor) {
        return 0;
    }
    uint64_t count = 1;
    for (size_t i = 0; i < tensor->rank; i++) {
        count *= (uint64_t)tensor->shape[i];
    }
    return count;
}

uint64_t wm_tensor_bytes(const wm_tensor *tensor)
{
    return tensor ? tensor->bytes : 0;
}

const wm_tensor *wm_tensor_tied_to(const wm_tensor *tensor)
{
    return tensor ? tensor->tied_to : NULL;
}

const char *wm_tensor_file(const wm_tensor *tensor)
{
    return tensor && tensor->source ? tensor->source->name : NULL;
}

wm_status wm_tensor_offset(const wm_tensor *tensor, int64_t *offset, wm_error *error)
{
    REQUIRE(offset, "the place for the offset", error);
    *offset = -1;
    REQUIRE(tensor, "the tensor", error);
    if (!wm_tensor_is_verbatim(tensor)) {
        return WM_STATUS_OK;
    }
    uint64_t start = 0;
    if (tensor->source->type->find_start) {
        TRY(tensor->source->type->find_start(tensor->source, &start, error));
    }
    *offset = (int64_t)(start + tensor->offset);
    return WM_STATUS_OK;
}
