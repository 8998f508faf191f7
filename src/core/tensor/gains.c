/* The factors by which DoRA brings each row of a weight to the length that it has learnt. */
#include <math.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/checked.h"
#include "tensor/fill.h"
#include "tensor/product.h"

enum {
    MOST_ROWS = 256 /* at once */
};

typedef struct gains {
    const wm_tensor *matrix;
    const wm_tensor *magnitudes;
    bool remembers;
    _Atomic(uint8_t *) all; /* threads may race to work them out; one result stays */
} gains;

static wm_status add_squares(const gains *self, wm_axis rows, double *sums, wm_worker *worker)
{
    int64_t width = self->matrix->shape[1];
    int64_t most = (int64_t)wm_max(wm_worker_room(worker) / 4 / (uint64_t)rows.count, 1);
    size_t used = worker->used;
    for (int64_t first = 0; first < width; first += most) {
        size_t count = (size_t)wm_min((uint64_t)most, (uint64_t)(width - first));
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

static wm_status work_out(const gains *self, wm_axis rows, uint8_t *out, wm_worker *worker)
{
    size_t used = worker->used;
    uint64_t whole_rows = wm_worker_room(worker) / 4 / (uint64_t)self->matrix->shape[1];
    uint64_t most = self->remembers ? MOST_ROWS : wm_min(wm_max(whole_rows, 1), MOST_ROWS);
    for (int64_t left = rows.count; left; left -= rows.count) {
        double sums[MOST_ROWS] = {0};
        const float *magnitudes;
        rows.count = (int64_t)wm_min((uint64_t)left, most);
        TRY(add_squares(self, rows, sums, worker));
        TRY(wm_fill_floats(self->magnitudes, &(wm_region){.rank = 1, .axes = {rows}}, worker,
                           &magnitudes));
        for (int64_t i = 0; i < rows.count; i++, out += 4) {
            /* A row of zeros stays one. */
            wm_store_float(out, sums[i] == 0 ? 0 : magnitudes[i] / (float)sqrt(sums[i]));
        }
        rows.start += rows.count * rows.step;
        worker->used = used;
    }
    return WM_STATUS_OK;
}

static wm_status remember(gains *self, const wm_tensor *tensor, wm_worker *worker)
{
    uint8_t *all = malloc((size_t)tensor->bytes);
    uint8_t *none = NULL;
    TRY_ALLOC(all, worker->error);
    wm_status status = work_out(self, (wm_axis){0, tensor->shape[0], 1, 0}, all, worker);
    if (status || !atomic_compare_exchange_strong(&self->all, &none, all)) {
        free(all);
    }
    return status;
}

static wm_status fill_gains(const wm_tensor *tensor, const wm_region *region, wm_worker *worker)
{
    gains *self = (gains *)tensor->detail;
    const wm_axis *rows = &region->axes[0];
    if (!self->remembers) {
        return work_out(self, *rows, region->out, worker);
    }
    if (!atomic_load(&self->all)) {
        TRY(remember(self, tensor, worker));
    }
    const uint8_t *all = atomic_load(&self->all);
    for (int64_t i = 0; i < rows->count; i++) {
        memcpy(region->out + 4 * i, all + 4 * (rows->start + i * rows->step), 4);
    }
    return WM_STATUS_OK;
}

/* The filling keeps its own scratch within bounds. */
static uint64_t cover_gains(const wm_tensor *tensor, wm_region *region)
{
    (void)tensor;
    (void)region;
    return 0;
}

static void forget(void *context)
{
    free(atomic_load(&((gains *)context)->all));
}

wm_status wm_make_gains(wm_arena *arena, const wm_tensor *matrix, const wm_tensor *magnitudes,
                        bool remembers, wm_tensor **result, wm_error *error)
{
    static const wm_tensor_kind kind = {.fill = fill_gains, .cover = cover_gains};
    gains *self = ARENA_NEW(arena, gains);
    wm_tensor *floats;
    TRY_ALLOC(self && wm_arena_defer(arena, forget, self), error);
    TRY(wm_make_cast(arena, magnitudes, WM_DTYPE_F32, 0, &floats, error));
    self->matrix = matrix;
    self->magnitudes = floats;
    self->remembers = remembers || matrix->transposed;
    TRY(wm_tensor_derive(arena, matrix, &kind, WM_DTYPE_F32, (int64_t[]){matrix->shape[0], 1}, 2,
                         result, error));
    (*result)->detail = self;
    wm_tensor_add_input(*result, floats);
    (*result)->transposed = 0;
    return WM_STATUS_OK;
}
