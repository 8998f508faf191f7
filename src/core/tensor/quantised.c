/* A row is encoded from its start to its end, so this kind fills whole rows. */
#include "tensor/quantised.h"

#include <float.h>
#include <math.h>

#include "base/bytes.h"
#include "base/checked.h"
#include "dtype/convert.h"
#include "dtype/grids.h"
#include "tensor/fill.h"

typedef struct quantised {
    const wm_tensor *base;
    const wm_guide *guide;
} quantised;

/* ---- From the Hessian to each column's weight and feedback ---- */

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

/* Normalises the weights to a mean of 1, dividing by *unit. None is left at zero, since a column
 * that was inactive in calibration may be active on other text. */
static wm_status read_weights(const wm_tensor *importance, int64_t matrix, wm_column *columns,
                              size_t count, wm_worker *worker, double *unit)
{
    const uint8_t *values = NULL;
    *unit = 0;
    if (importance) {
        TRY(read_row(importance, matrix, worker, &values));
    }
    for (size_t i = 0; values && i < count; i++) {
        float value = wm_load_float(values + 4 * i);
        if (!(value >= 0 && value <= FLT_MAX)) {
            return FAIL(worker->error, WM_ERR_FORMAT,
                        "the importance %.200s has a value that is negative or not finite. Make "
                        "the file again, or pass --imatrix estimate.",
                        importance->name);
        }
        *unit += (double)value / (double)count;
    }
    for (size_t i = 0; i < count; i++) {
        double weight = values && *unit > 0 ? (double)wm_load_float(values + 4 * i) / *unit : 1;
        columns[i] = (wm_column){.weight = (float)(weight + 1e-7)};
    }
    return WM_STATUS_OK;
}

/* GPTQ's error feedback, by the LDL factor of H = D + UU', from the last column backwards. Each
 * weight becomes its pivot. The Schur complement keeps the form D + U core U', so `core` is the
 * cost of the error carried into a column, given that later columns compensate optimally. */
static void factorise_hessian(wm_column *columns, size_t count)
{
    double core[WM_DIRECTIONS][WM_DIRECTIONS] = {{0}};
    for (size_t k = 0; k < WM_DIRECTIONS; k++) {
        core[k][k] = 1;
    }
    for (wm_column *column = columns + count; column-- > columns;) {
        double core_u[WM_DIRECTIONS] = {0};
        double weight = (double)column->weight;
        for (size_t k = 0; k < WM_DIRECTIONS; k++) {
            for (size_t j = 0; j < WM_DIRECTIONS; j++) {
                core_u[k] += core[k][j] * (double)column->loads[j];
            }
            weight += core_u[k] * (double)column->loads[k];
        }
        weight = fmax(weight, (double)column->weight);
        column->weight = (float)weight;
        for (size_t k = 0; k < WM_DIRECTIONS; k++) {
            double gain = core_u[k] / weight;
            column->gains[k] = (float)gain;
            for (size_t j = 0; j < WM_DIRECTIONS; j++) {
                core[k][j] -= gain * core_u[j];
            }
        }
    }
}

static wm_status read_columns(const wm_guide *guide, int64_t matrix, wm_column *columns,
                              size_t count, wm_worker *worker)
{
    size_t used = worker->used;
    double unit;
    TRY(read_weights(guide->importance, matrix, columns, count, worker, &unit));
    for (int64_t k = 0; guide->directions && unit > 0 && k < WM_DIRECTIONS; k++) {
        const uint8_t *loads;
        double scale = 1 / sqrt(unit);
        worker->used = used;
        TRY(read_row(guide->directions, k, worker, &loads));
        for (size_t i = 0; i < count; i++) {
            columns[i].loads[k] = (float)((double)wm_load_float(loads + 4 * i) * scale);
        }
    }
    if (guide->directions) {
        factorise_hessian(columns, count);
    }
    worker->used = used;
    return WM_STATUS_OK;
}

/* ---- Filling ---- */

static wm_status encode_rows(const wm_tensor *tensor, const wm_region *input, size_t rows,
                             const wm_column *columns, wm_search *search, wm_worker *worker)
{
    const quantised *self = tensor->detail;
    const wm_dtype_info *from = &wm_dtypes[self->base->dtype];
    const wm_dtype_info *to = &wm_dtypes[tensor->dtype];
    size_t width = (size_t)tensor->shape[tensor->rank - 1];
    uint8_t *out = search->out;
    for (size_t first = 0; first < rows; first += WM_SEARCH_ROWS) {
        search->row_count = (size_t)wm_min(WM_SEARCH_ROWS, rows - first);
        memset(search->carried, 0, sizeof search->carried);
        for (size_t at = 0; at < width; at += WM_SEARCH_COLUMNS) {
            search->column_count = (size_t)wm_min(WM_SEARCH_COLUMNS, width - at);
            search->columns = columns + at;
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
static wm_status fill_matrix(const wm_tensor *tensor, const wm_region *region,
                             const wm_column *columns, wm_search *search, wm_worker *worker)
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
        TRY(encode_rows(tensor, &input, (size_t)batch->count, columns, search, worker));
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
    TRY(wm_worker_alloc(worker, (uint64_t)width * sizeof(wm_column), &memory));
    wm_column *columns = (wm_column *)(void *)memory;
    wm_search search = {.has_directions = self->guide->directions != NULL,
                        .out = region->out,
                        .out_stride = width / type->block_values * type->block_bytes};
    wm_region matrix;
    wm_region_copy(&matrix, region);
    for (int64_t i = 0; i < (tensor->rank == 3 ? region->axes[0].count : 1); i++) {
        int64_t number = 0;
        if (tensor->rank == 3) {
            number = region->axes[0].start + i * region->axes[0].step;
            matrix.axes[0] = (wm_axis){number, 1, 1, 0};
        }
        TRY(read_columns(self->guide, number, columns, width, worker));
        TRY(fill_matrix(tensor, &matrix, columns, &search, worker));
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

wm_status wm_make_quantised(wm_arena *arena, const wm_tensor *base, wm_dtype dtype,
                            const wm_guide *guide, wm_tensor **result, wm_error *error)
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
    (*result)->detail = wm_arena_copy(arena, &(quantised){base, guide}, sizeof(quantised));
    TRY_ALLOC((*result)->detail, error);
    return WM_STATUS_OK;
}
