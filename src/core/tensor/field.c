/* One field of each block of a tensor: its scales, say, or its codes. */
#include "tensor/fill.h"

typedef struct field {
    const wm_tensor *blocks;
    size_t offset;
    size_t size;
} field;

static int64_t values_in_field(const wm_tensor *tensor)
{
    return (int64_t)(((const field *)tensor->detail)->size / wm_dtypes[tensor->dtype].block_bytes);
}

static void find_blocks(const wm_tensor *tensor, const wm_region *region, wm_region *blocks)
{
    const field *self = tensor->detail;
    int64_t block_values = wm_dtypes[self->blocks->dtype].block_values;
    wm_region_copy(blocks, region);
    wm_axis *last = &blocks->axes[tensor->rank - 1];
    last->start = last->start / values_in_field(tensor) * block_values;
    last->count = last->count / values_in_field(tensor) * block_values;
}

static uint64_t cover_field(const wm_tensor *tensor, wm_region *region)
{
    const field *self = tensor->detail;
    wm_region blocks;
    wm_axis_align(&region->axes[tensor->rank - 1], values_in_field(tensor),
                  tensor->shape[tensor->rank - 1]);
    find_blocks(tensor, region, &blocks);
    return wm_region_bytes(&blocks, self->blocks->dtype);
}

static wm_status fill_field(const wm_tensor *tensor, const wm_region *region, wm_worker *worker)
{
    const field *self = tensor->detail;
    const wm_dtype_info *type = &wm_dtypes[self->blocks->dtype];
    wm_region blocks;
    find_blocks(tensor, region, &blocks);
    TRY(wm_fill_scratch(self->blocks, &blocks, worker));
    size_t count = (size_t)(wm_region_values(&blocks) / type->block_values);
    for (size_t i = 0; i < count; i++) {
        memcpy(region->out + i * self->size, blocks.out + i * type->block_bytes + self->offset,
               self->size);
    }
    return WM_STATUS_OK;
}

wm_status wm_make_field(wm_arena *arena, const wm_tensor *blocks, size_t offset, size_t size,
                        wm_dtype dtype, wm_tensor **result, wm_error *error)
{
    static const wm_tensor_kind kind = {.fill = fill_field, .cover = cover_field};
    int64_t shape[WM_RANK_MAX];
    memcpy(shape, blocks->shape, blocks->rank * sizeof *shape);
    shape[blocks->rank - 1] /= wm_dtypes[blocks->dtype].block_values;
    shape[blocks->rank - 1] *= (int64_t)(size / wm_dtypes[dtype].block_bytes);
    TRY(wm_tensor_derive(arena, blocks, &kind, dtype, shape, blocks->rank, result, error));
    (*result)->detail = wm_arena_copy(arena, &(field){blocks, offset, size}, sizeof(field));
    TRY_ALLOC((*result)->detail, error);
    return WM_STATUS_OK;
}
