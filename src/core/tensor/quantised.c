/* A row is encoded from its start to its end, so this kind fills whole rows. */
#include "tensor/quantised.h"

#include <float.h>

#include "base/bytes.h"
#include "base/checked.h"
#include "dtype/convert.h"
#include "dtype/grids.h"
#include "tensor/fill.h"

typedef struct quantised {
    const wm_tensor *base;
    const wm_tensor *importance;
} quantised;

static wm_status read_row(const wm_tensor *tensor, int64_t row, wm_worker *worker,
                          const uint8_t **values)
{
    wm_region region;
    wm_region_whole(&region, tensor);
    region.axes[0] = (wm_axis){tensor->shape[0] > 1 ? row : 0, 1, 1, 0};
    TRY(wm_fill_scratch(tensor, &region, worker));
    *values = region.out;
    return WM_STATUS_OK;
}

/* Normalises the weights to a mean of 1. None is left at zero, since a column
 * that was inactive in calibration may be active on other text. */
static wm_status read_weights(const wm_tensor *importance, int64_t matrix, float *weights,
                              size_t count, wm_worker *worker)
{
    const uint8_t *values = NULL;
    size_t used = worker->used;
    double unit = 0;
    if (importance) {
        TRY(read_row(importance, matrix, worker, &values));
    }
    for (size_t i = 0; values && i < count; i++) {
        float value = wm_load_float(values + 4 * i);
        if (!(value >= 0 && value <= FLT_MAX)) {
            return FAIL(worker->error, WM_ERR_FORMAT,
                        "the importance %.200s has a value that is negative or not finite. Make "
                        "the file again, or leave out --imatrix.",
                        importance->name);
        }
        unit += (double)value / (double)count;
    }
    for (size_t i = 0; i < count; i++) {
        double weight = values && unit > 0 ? (double)wm_load_float(values + 4 * i) / unit : 1;
        weights[i] = (float)(weight + 1e-7);
    }
    worker->used = used;
    return WM_STATUS_OK;
}

static wm_status encode_rows(const wm_tensor *tensor, const wm_region *input, size_t rows,
                             const float *weights, wm_search *search, wm_worker *worker)
{
    const quantised *self = tensor->detail;
    const wm_dtype_info *from = &wm_dtypes[self->base->dtype];
    const wm_dtype_info *to = &wm_dtypes[tensor->dtype];
    size_t width = (size_t)tensor->shape[tensor->rank - 1];
    uint8_t *out = search->out;
    for (size_t first = 0; first < rows; first += WM_SEARCH_ROWS) {
        search->row_count = (size_t)wm_min(WM_SEARCH_ROWS, rows - first);
        for (size_t at = 0; at < width; at += WM_SEARCH_COLUMNS) {
            search->column_count = (size_t)wm_min(WM_SEARCH_COLUMNS, width - at);
            search->weights = weights + at;
            search->out =
                out + first * search->out_stride + at / to->block_values * to->block_bytes;
            for (size_t row = 0; row < search->row_count; row++) {
                size_t block = ((first + row) * width + at) / from->block_values;
                worker->kernels->decode[self->base->dtype](input->out + block * from->block_bytes,
                                                           search->values + row * WM_SEARCH_COLUMNS,
                                                           search->column_count /
                                                               from->block_values);
            }
            if (!worker->kernels->search[tensor->dtype](search)) {
                return FAIL(worker->error, WM_ERR_RANGE,
                            "%s has a NaN, an infinity or a value too large for %s. Check the "
                            "model, or choose F32.",
                            tensor->name, to->name);
            }
        }
    }
    search->out = out + rows * search->out_stride;
    return WM_STATUS_OK;
}

/* `region` has rows of one matrix. They are read in batches that fit the worker's budget. */
static wm_status fill_matrix(const wm_tensor *tensor, const wm_region *region, const float *weights,
                             wm_search *search, wm_worker *worker)
{
    const quantised *self = tensor->detail;
    const wm_axis *rows = &region->axes[tensor->rank - 2];
    wm_region input;
    wm_region_copy(&input, region);
    wm_axis *batch = &input.axes[tensor->rank - 2];
    batch->count = 1;
    uint64_t row_bytes = wm_region_bytes(&input, self->base->dtype);
    uint64_t spare = (worker->capacity - worker->used) / 2;
    uint64_t budget = tensor->transposed ? spare : wm_worker_budget(worker);
    uint64_t max = wm_max(budget / row_bytes / WM_SEARCH_ROWS, 1) * WM_SEARCH_ROWS;
    max = wm_max(wm_min(max, spare / row_bytes), 1);
    size_t used = worker->used;
    for (int64_t done = 0; done < rows->count; done += batch->count) {
        batch->start = rows->start + done * rows->step;
        batch->count = (int64_t)wm_min(max, (uint64_t)(rows->count - done));
        TRY(wm_fill_scratch(self->base, &input, worker));
        TRY(encode_rows(tensor, &input, (size_t)batch->count, weights, search, worker));
        worker->used = used;
    }
    return WM_STATUS_OK;
}

static wm_status fill_quantised(const wm_tensor *tensor, const wm_region *region, wm_worker *worker)
{
    const quantised *self = tensor->detail;
    const wm_dtype_info *type = &wm_dtypes[tensor->dtype];
    size_t width = (size_t)tensor->shape[tensor->rank - 1];
    uint8_t *memory;
    TRY(wm_worker_alloc(worker, (uint64_t)width * sizeof(float), &memory));
    float *weights = (float *)(void *)memory;
    wm_search search = {.out = region->out,
                        .out_stride = width / type->block_values * type->block_bytes};
    wm_region matrix;
    wm_region_copy(&matrix, region);
    for (int64_t i = 0; i < (tensor->rank == 3 ? region->axes[0].count : 1); i++) {
        int64_t number = 0;
        if (tensor->rank == 3) {
            number = region->axes[0].start + i * region->axes[0].step;
            matrix.axes[0] = (wm_axis){number, 1, 1, 0};
        }
        TRY(read_weights(self->importance, number, weights, width, worker));
        TRY(fill_matrix(tensor, &matrix, weights, &search, worker));
    }
    return WM_STATUS_OK;
}

/* The fill function bounds its own scratch. */
static uint64_t cover_quantised(const wm_tensor *tensor, wm_region *region)
{
    region->axes[tensor->rank - 1] = (wm_axis){0, tensor->shape[tensor->rank - 1], 1, 0};
    return 0;
}

static const wm_tensor *input_of_quantised(const wm_tensor *tensor)
{
    return ((const quantised *)tensor->detail)->base;
}

bool wm_is_quantiser(const wm_tensor *tensor)
{
    return tensor->kind->fill == fill_quantised;
}

wm_status wm_make_quantised(wm_arena *arena, const wm_tensor *base, wm_dtype dtype,
                            const wm_tensor *importance, wm_tensor **result, wm_error *error)
{
    enum {
        MAX_WIDTH = 1 << 17 /* whose columns still fit a worker's default scratch */
    };
    static const wm_tensor_kind kind = {
        .fill = fill_quantised, .cover = cover_quantised, .input = input_of_quantised};
    TRY(wm_make_cast(arena, base, dtype, 0, result, error));
    if (!wm_grid_of(dtype) || dtype == base->dtype || dtype == wm_successor_of(base->dtype) ||
        base->rank < 2 || base->rank > 3 || base->shape[base->rank - 1] > MAX_WIDTH) {
        return WM_STATUS_OK;
    }
    wm_dtype_class class = wm_dtypes[base->dtype].class;
    if (class != WM_CLASS_BLOCKS && (class != WM_CLASS_FLOAT || base->dtype == WM_DTYPE_F64)) {
        wm_tensor *floats;
        TRY(wm_make_cast(arena, base, WM_DTYPE_F32, 0, &floats, error));
        base = floats;
    }
    (*result)->kind = &kind;
    (*result)->flags |= WM_TENSOR_WHOLE_ROWS;
    (*result)->detail = wm_arena_copy(arena, &(quantised){base, importance}, sizeof(quantised));
    TRY_ALLOC((*result)->detail, error);
    return WM_STATUS_OK;
}
