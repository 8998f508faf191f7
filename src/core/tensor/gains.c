/* DoRA's scales, which bring each row of a weight to its learnt magnitude. */
#include <math.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/checked.h"
#include "tensor/fill.h"
#include "tensor/product.h"

enum {
    MAX_ROWS = 256 /* at once */
};

typedef struct dora_scales {
    const wm_tensor *matrix;
    const wm_tensor *magnitudes;
    bool caches_all;
    _Atomic(uint8_t *) all; /* threads may race to compute them; the first wins */
} dora_scales;

static wm_status add_squares(const dora_scales *self, wm_axis rows, double *sums, wm_worker *worker)
{
    int64_t width = self->matrix->shape[1];
    int64_t max = (int64_t)wm_max(wm_worker_budget(worker) / 4 / (uint64_t)rows.count, 1);
    size_t used = worker->used;
    for (int64_t first = 0; first < width; first += max) {
        size_t count = (size_t)wm_min((uint64_t)max, (uint64_t)(width - first));
        wm_region region = {.rank = 2, .axes = {rows, {first, (int64_t)count, 1, 0}}};
        const float *values;
        TRY(wm_fill_floats(self->matrix, &region, worker, &values));
        for (size_t i = 0; i < count; i++) {
            for (size_t row = 0; row < (size_t)rows.count; row++) {
                sums[row] += (double)values[row * count + i] * (double)values[row * count + i];
            }
        }
        worker->used = used;
    }
    return WM_STATUS_OK;
}

static wm_status compute_scales(const dora_scales *self, wm_axis rows, uint8_t *out,
                                wm_worker *worker)
{
    size_t used = worker->used;
    uint64_t whole_rows = wm_worker_budget(worker) / 4 / (uint64_t)self->matrix->shape[1];
    uint64_t max = self->caches_all ? MAX_ROWS : wm_min(wm_max(whole_rows, 1), MAX_ROWS);
    for (int64_t left = rows.count; left; left -= rows.count) {
        double sums[MAX_ROWS] = {0};
        const float *magnitudes;
        rows.count = (int64_t)wm_min((uint64_t)left, max);
        TRY(add_squares(self, rows, sums, worker));
        TRY(wm_fill_floats(self->magnitudes, &(wm_region){.rank = 1, .axes = {rows}}, worker,
                           &magnitudes));
        for (int64_t i = 0; i < rows.count; i++, out += 4) {
            wm_store_float(out, sums[i] == 0 ? 0 : magnitudes[i] / (float)sqrt(sums[i]));
        }
        rows.start += rows.count * rows.step;
        worker->used = used;
    }
    return WM_STATUS_OK;
}

static wm_status compute_all(dora_scales *self, const wm_tensor *tensor, wm_worker *worker)
{
    uint8_t *all = malloc((size_t)tensor->bytes);
    uint8_t *none = NULL;
    TRY_ALLOC(all, worker->error);
    wm_status status = compute_scales(self, (wm_axis){0, tensor->shape[0], 1, 0}, all, worker);
    if (status || !atomic_compare_exchange_strong(&self->all, &none, all)) {
        free(all);
    }
    return status;
}

static wm_status fill_scales(const wm_tensor *tensor, const wm_region *region, wm_worker *worker)
{
    dora_scales *self = (dora_scales *)tensor->detail;
    const wm_axis *rows = &region->axes[0];
    if (!self->caches_all) {
        return compute_scales(self, *rows, region->out, worker);
    }
    if (!atomic_load(&self->all)) {
        TRY(compute_all(self, tensor, worker));
    }
    const uint8_t *all = atomic_load(&self->all);
    for (int64_t i = 0; i < rows->count; i++) {
        memcpy(region->out + 4 * i, all + 4 * (rows->start + i * rows->step), 4);
    }
    return WM_STATUS_OK;
}

/* The fill function bounds its own scratch. */
static uint64_t cover_scales(const wm_tensor *tensor, wm_region *region)
{
    (void)tensor;
    (void)region;
    return 0;
}

static void free_scales(void *context)
{
    free(atomic_load(&((dora_scales *)context)->all));
}

wm_status wm_make_dora_scales(wm_arena *arena, const wm_tensor *matrix, const wm_tensor *magnitudes,
                              bool caches_all, wm_tensor **result, wm_error *error)
{
    static const wm_tensor_kind kind = {.fill = fill_scales, .cover = cover_scales};
    dora_scales *self = ARENA_NEW(arena, dora_scales);
    wm_tensor *floats;
    TRY_ALLOC(self && wm_arena_defer(arena, free_scales, self), error);
    TRY(wm_make_cast(arena, magnitudes, WM_DTYPE_F32, 0, &floats, error));
    self->matrix = matrix;
    self->magnitudes = floats;
    self->caches_all = caches_all || matrix->transposed;
    TRY(wm_tensor_derive(arena, matrix, &kind, WM_DTYPE_F32, (int64_t[]){matrix->shape[0], 1}, 2,
                         result, error));
    (*result)->detail = self;
    wm_tensor_add_input(*result, floats);
    (*result)->transposed = 0;
    return WM_STATUS_OK;
}
