/* A base plus a low-rank product. Every tile needs much of the right factor, so workers cache
 * it. */
#include "tensor/product.h"

#include "base/checked.h"
#include "tensor/fill.h"

enum {
    STRIP = 1024 /* columns: with WM_PRODUCT_ROWS of them, they stay in the first-level cache */
};

typedef struct sum {
    const wm_tensor *base; /* or NULL */
    wm_product given;
    const wm_tensor *floats[2]; /* the factors */
} sum;

/* Points the addend at the next strip of the right factor's columns, from the region's column
 * `at`. */
static wm_status get_strip(const sum *self, const wm_region *region, size_t at, wm_addend *addend,
                           wm_worker *worker)
{
    const wm_tensor *right = self->floats[1];
    size_t last = region->rank - 1;
    size_t first = (size_t)region->axes[last].start + at;
    addend->columns = (size_t)wm_min(STRIP, (size_t)region->axes[last].count - at);
    TRY(wm_worker_cache_matrix(worker, right, last == 2 ? region->axes[0].start : 0,
                               &addend->right));
    if (addend->right) {
        addend->right += first;
        addend->stride = (size_t)right->shape[last];
        return WM_STATUS_OK;
    }
    uint64_t block = self->base ? wm_dtypes[self->base->dtype].block_values : 1;
    uint64_t blocks = wm_max(wm_worker_budget(worker) / 4 / addend->rank / block, 1);
    addend->stride = addend->columns = (size_t)wm_min(addend->columns, blocks * block);
    wm_region strip;
    wm_region_copy(&strip, region);
    strip.axes[last - 1] = (wm_axis){0, (int64_t)addend->rank, 1, 0};
    strip.axes[last] = (wm_axis){(int64_t)first, (int64_t)addend->columns, 1, 0};
    return wm_fill_floats(right, &strip, worker, &addend->right);
}

/* `base` and `out` are packed, with `width` values to a row. This computes the addend's part, which
 * begins at the value `first`. */
static void add_rows(const sum *self, const wm_addend *addend, const uint8_t *base, uint8_t *out,
                     size_t first, size_t width, const wm_kernels *kernels)
{
    _Alignas(64) float values[WM_PRODUCT_ROWS * STRIP];
    if (!base || addend->rows < WM_PRODUCT_ROWS) {
        memset(values, 0, WM_PRODUCT_ROWS * addend->columns * sizeof *values);
    }
    for (size_t row = 0; base && row < addend->rows; row++) {
        const wm_dtype_info *type = &wm_dtypes[self->base->dtype];
        size_t block = (first + row * width) / type->block_values;
        kernels->decode[self->base->dtype](base + block * type->block_bytes,
                                           values + row * addend->columns,
                                           addend->columns / type->block_values);
    }
    kernels->add_product(addend, values);
    for (size_t row = 0; row < addend->rows; row++) {
        kernels->encode[WM_DTYPE_F32](values + row * addend->columns,
                                      out + 4 * (first + row * width), addend->columns);
    }
}

static wm_status fill_matrix(const sum *self, const wm_region *region, wm_worker *worker)
{
    size_t last = region->rank - 1;
    size_t rows = (size_t)region->axes[last - 1].count;
    size_t width = (size_t)region->axes[last].count;
    wm_addend addend = {.rank = (size_t)self->floats[0]->shape[last], .scale = self->given.scale};
    const uint8_t *base = NULL;
    const float *left;
    wm_region part;
    wm_region_copy(&part, region);
    if (self->base) {
        TRY(wm_fill_scratch(self->base, &part, worker));
        base = part.out;
    }
    part.axes[last] = (wm_axis){0, (int64_t)addend.rank, 1, 0};
    TRY(wm_fill_floats(self->floats[0], &part, worker, &left));
    size_t used = worker->used;
    for (size_t at = 0; at < width; at += addend.columns) {
        TRY(get_strip(self, region, at, &addend, worker));
        for (size_t row = 0; row < rows; row += WM_PRODUCT_ROWS) {
            addend.rows = (size_t)wm_min(WM_PRODUCT_ROWS, rows - row);
            addend.left = left + row * addend.rank;
            add_rows(self, &addend, base, region->out, row * width + at, width, worker->kernels);
        }
        worker->used = used;
    }
    return WM_STATUS_OK;
}

static wm_status fill_sum(const wm_tensor *tensor, const wm_region *region, wm_worker *worker)
{
    if (tensor->rank == 2) {
        return fill_matrix(tensor->detail, region, worker);
    }
    const wm_axis *stack = &region->axes[0];
    size_t used = worker->used;
    wm_region matrix;
    wm_region_copy(&matrix, region);
    for (int64_t i = 0; i < stack->count; i++) {
        matrix.axes[0] = (wm_axis){stack->start + i * stack->step, 1, 1, 0};
        matrix.out = region->out + i * stack->stride;
        TRY(fill_matrix(tensor->detail, &matrix, worker));
        worker->used = used;
    }
    return WM_STATUS_OK;
}

static uint64_t cover_sum(const wm_tensor *tensor, wm_region *region)
{
    const sum *self = tensor->detail;
    wm_dtype dtype = self->base ? self->base->dtype : WM_DTYPE_F32;
    size_t last = tensor->rank - 1U;
    wm_axis_align(&region->axes[last], wm_dtypes[dtype].block_values, tensor->shape[last]);
    uint64_t left = (uint64_t)region->axes[last - 1].count * (uint64_t)self->floats[0]->shape[last];
    return wm_region_bytes(region, dtype) + 4 * left;
}

static const wm_tensor_kind kind = {.fill = fill_sum, .cover = cover_sum};

wm_status wm_make_product(wm_arena *arena, const wm_tensor *base, wm_product product,
                          wm_tensor **result, wm_error *error)
{
    size_t rank = product.left->rank;
    int64_t shape[3];
    memcpy(shape, product.left->shape, rank * sizeof *shape);
    shape[rank - 1] = product.right->shape[rank - 1];
    sum *self = wm_arena_copy(arena, &(sum){.base = base, .given = product}, sizeof *self);
    TRY_ALLOC(self, error);
    TRY(wm_tensor_derive(arena, base ? base : product.left, &kind, WM_DTYPE_F32, shape, rank,
                         result, error));
    uint8_t flags = base ? base->flags : 0;
    for (size_t side = 0; side < 2; side++) {
        wm_tensor *floats;
        TRY(wm_make_cast(arena, side ? product.right : product.left, WM_DTYPE_F32, 0, &floats,
                         error));
        self->floats[side] = floats;
        flags |= floats->flags & WM_TENSOR_REMOTE;
    }
    (*result)->detail = self;
    (*result)->source = NULL;
    (*result)->flags = flags | WM_TENSOR_COMPUTED | WM_TENSOR_ADAPTED;
    (*result)->transposed = base ? base->transposed : 0;
    return WM_STATUS_OK;
}

const wm_product *wm_factors_of(const wm_tensor *tensor)
{
    const sum *self = tensor->detail;
    return tensor->kind == &kind && !self->base ? &self->given : NULL;
}

static bool can_join(const wm_product *first, const wm_product *other, size_t axis)
{
    size_t last = first->left->rank - 1U;
    if (!other || other->scale != first->scale || other->left->rank != first->left->rank ||
        other->left->shape[last] != first->left->shape[last]) {
        return false;
    }
    if (axis == WM_NEW_STACK) {
        return last == 1;
    }
    /* Copies of one recipe, or of one stored tensor. */
    const wm_tensor *a = first->right;
    const wm_tensor *b = other->right;
    return axis + 1 == last && a->detail == b->detail && a->source == b->source &&
           a->offset == b->offset;
}

static wm_status join_side(wm_arena *arena, const wm_tensor *const *parts, size_t count,
                           size_t axis, bool is_left, const wm_tensor **joined, wm_error *error)
{
    const wm_tensor **factors = ARENA_ARRAY(arena, const wm_tensor *, count);
    wm_tensor *made;
    TRY_ALLOC(factors, error);
    for (size_t i = 0; i < count; i++) {
        factors[i] = ((const sum *)parts[i]->detail)->floats[!is_left];
        if (axis == WM_NEW_STACK) {
            TRY(wm_make_slice(arena, factors[i], &(wm_slice){.kind = WM_SLICE_NEW_AXIS}, 1, &made,
                              error));
            factors[i] = made;
        }
    }
    TRY(wm_make_concat(arena, factors, count, axis == WM_NEW_STACK ? 0 : axis, &made, error));
    *joined = made;
    return WM_STATUS_OK;
}

wm_status wm_join_products(wm_arena *arena, const wm_tensor *const *parts, size_t count,
                           size_t axis, wm_tensor **joined, wm_error *error)
{
    const wm_product *first = wm_factors_of(parts[0]);
    *joined = NULL;
    for (size_t i = 0; i < count; i++) {
        if (!first || !can_join(first, wm_factors_of(parts[i]), axis)) {
            return WM_STATUS_OK;
        }
    }
    wm_product product = *first;
    TRY(join_side(arena, parts, count, axis, true, &product.left, error));
    if (axis == WM_NEW_STACK) {
        TRY(join_side(arena, parts, count, axis, false, &product.right, error));
    }
    return wm_make_product(arena, NULL, product, joined, error);
}
