/* Applies one scale to each block of values: a multiply-add, a division or a subtraction, in
 * F32. */
#include "base/bytes.h"
#include "base/checked.h"
#include "dtype/finite.h"
#include "tensor/fill.h"

typedef struct scaled {
    const wm_tensor *values;
    const wm_tensor *scales;
    const int64_t *block;
    float addend;
    enum {
        MULTIPLY,
        DIVIDE,
        SUBTRACT
    } operation;
} scaled;

static void region_of_scales(const scaled *self, const wm_region *region, wm_region *scales)
{
    scales->rank = region->rank;
    for (size_t i = 0; i < region->rank; i++) {
        const wm_axis *axis = &region->axes[i];
        int64_t first = axis->start / self->block[i];
        scales->axes[i] = (wm_axis){
            first, (axis->start + (axis->count - 1) * axis->step) / self->block[i] - first + 1, 1,
            0};
    }
}

static uint64_t cover_scaled(const wm_tensor *tensor, wm_region *region)
{
    wm_region scales;
    region_of_scales(tensor->detail, region, &scales);
    /* The values need no scratch, but are traversed twice, so they should fit the cache. */
    return wm_region_bytes(&scales, WM_DTYPE_F32) + wm_region_bytes(region, WM_DTYPE_F32) / 2;
}

static void scale_run(const scaled *self, uint8_t *values, size_t count, float scale)
{
    if (self->operation == SUBTRACT) {
        for (size_t i = 0; i < count; i++) {
            wm_store_float(values + 4 * i, wm_load_float(values + 4 * i) - scale);
        }
        return;
    }
    if (self->operation == DIVIDE) {
        for (size_t i = 0; i < count; i++) {
            wm_store_float(values + 4 * i, wm_load_float(values + 4 * i) / scale);
        }
        return;
    }
    /* Adding a zero would turn -0 into 0, which adding -0 does not. */
    float sum_with = self->addend == 0 ? -0.0F : self->addend;
    for (size_t i = 0; i < count; i++) {
        wm_store_float(values + 4 * i, wm_load_float(values + 4 * i) * scale + sum_with);
    }
}

static void scale_axis(const scaled *self, const wm_region *region, const wm_region *scales,
                       size_t depth, uint8_t *values, const uint8_t *scale)
{
    const wm_axis *axis = &region->axes[depth];
    int64_t block = self->block[depth];
    for (int64_t i = 0; i < axis->count;) {
        int64_t position = axis->start + i * axis->step;
        const uint8_t *own =
            scale + (position / block - scales->axes[depth].start) * scales->axes[depth].stride;
        int64_t run = 1;
        if (depth + 1 < region->rank) {
            scale_axis(self, region, scales, depth + 1, values + i * axis->stride, own);
        } else {
            run = (int64_t)wm_min((uint64_t)(axis->count - i),
                                  (uint64_t)((block - 1 - position % block) / axis->step + 1));
            scale_run(self, values + i * axis->stride, (size_t)run, wm_load_float(own));
        }
        i += run;
    }
}

static wm_status fill_scaled(const wm_tensor *tensor, const wm_region *region, wm_worker *worker)
{
    const scaled *self = tensor->detail;
    wm_region scales;
    region_of_scales(self, region, &scales);
    TRY(wm_fill(self->values, region, worker));
    TRY(wm_fill_scratch(self->scales, &scales, worker));
    size_t count = (size_t)wm_region_values(region);
    bool were_finite = wm_are_finite(region->out, count);
    scale_axis(self, region, &scales, 0, region->out, scales.out);
    if (!were_finite || wm_are_finite(region->out, count)) {
        return WM_STATUS_OK;
    }
    return FAIL(worker->error, WM_ERR_RANGE,
                "%.200s makes a NaN or an infinity of finite values in %.200s, so the scales are "
                "damaged. Download or save the model again.",
                self->scales->name, tensor->name);
}

static wm_status make(wm_arena *arena, const scaled *recipe, wm_tensor **result, wm_error *error)
{
    const wm_tensor *values = recipe->values;
    const wm_tensor *scales = recipe->scales;
    const int64_t *block = recipe->block;
    static const wm_tensor_kind kind = {.fill = fill_scaled, .cover = cover_scaled};
    bool fits = values->rank && scales->rank == values->rank;
    for (size_t i = 0; fits && i < values->rank; i++) {
        fits = block[i] > 0 && (uint64_t)scales->shape[i] ==
                                   wm_divide_up((uint64_t)values->shape[i], (uint64_t)block[i]);
    }
    if (!fits) {
        return FAIL(error, WM_ERR_FORMAT,
                    "%.200s has shape %s, which does not give one scale to each %s block of %s. "
                    "Check that the config belongs to these weights.",
                    scales->name, wm_format_shape(scales->shape, scales->rank).text,
                    wm_format_shape(block, values->rank).text,
                    wm_format_shape(values->shape, values->rank).text);
    }
    wm_tensor *wide_values;
    wm_tensor *wide_scales;
    TRY(wm_make_cast(arena, values, WM_DTYPE_F32, 0, &wide_values, error));
    TRY(wm_make_cast(arena, scales, WM_DTYPE_F32, 0, &wide_scales, error));
    scaled *detail = ARENA_NEW(arena, scaled);
    TRY_ALLOC(detail, error);
    *detail = (scaled){wide_values, wide_scales,
                       wm_arena_copy(arena, block, values->rank * sizeof *block), recipe->addend,
                       recipe->operation};
    TRY_ALLOC(detail->block, error);
    TRY(wm_tensor_derive(arena, wide_values, &kind, WM_DTYPE_F32, values->shape, values->rank,
                         result, error));
    (*result)->detail = detail;
    wm_tensor_add_input(*result, wide_scales);
    return WM_STATUS_OK;
}

wm_status wm_make_scaled(wm_arena *arena, const wm_tensor *values, const wm_tensor *scales,
                         const int64_t *block, float addend, wm_tensor **result, wm_error *error)
{
    return make(arena, &(scaled){values, scales, block, addend, MULTIPLY}, result, error);
}

wm_status wm_make_divided(wm_arena *arena, const wm_tensor *values, const wm_tensor *divisors,
                          const int64_t *block, wm_tensor **result, wm_error *error)
{
    return make(arena, &(scaled){values, divisors, block, 0, DIVIDE}, result, error);
}

wm_status wm_make_shifted(wm_arena *arena, const wm_tensor *values, const wm_tensor *zeros,
                          const int64_t *block, wm_tensor **result, wm_error *error)
{
    return make(arena, &(scaled){values, zeros, block, 0, SUBTRACT}, result, error);
}
