/* Finds a block's tensors, checks their shapes, and streams them through the matrix kernel. */
#include <stdio.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/checked.h"
#include "catalog/title.h"
#include "eval/pass.h"
#include "family/names.h"
#include "family/sizes.h"
#include "os/parallel.h"
#include "tensor/reader.h"

enum {
    STREAMED_VALUES = 1 << 22, /* of a matrix, at once */
    THREAD_ROWS = 64,          /* at least, so that an observer can keep every thread busy */
    TASK_ROWS = 192,
    LOOKUPS_AT_ONCE = 256
};

/* ---- Finding ---- */

static wm_short_name full_name(const wm_pass *self, const char *module, const char *suffix)
{
    wm_short_name name;
    if (self->layer) {
        snprintf(name.text, sizeof name.text, "%s.%u.%s%s", self->stack, self->layer_number, module,
                 suffix);
    } else {
        snprintf(name.text, sizeof name.text, "%s%s", module, suffix);
    }
    return name;
}

static bool has_tensor(const wm_pass *self, const char *module, const char *suffix)
{
    wm_short_name name = full_name(self, module, suffix);
    return wm_catalog_named(&self->network->catalog, name.text) != NULL;
}

bool wm_has_weights(const wm_pass *self, const char *module)
{
    return has_tensor(self, module, ".weight");
}

/* NULL after an error. */
static const wm_tensor *claim(wm_pass *self, const char *module, const char *suffix)
{
    const wm_catalog *catalog = &self->network->catalog;
    wm_short_name name = full_name(self, module, suffix);
    size_t position = wm_catalog_position(catalog, wm_text_of(name.text));
    if (!self->status && position == WM_TABLE_ABSENT) {
        self->status = FAIL(self->error, WM_ERR_INCOMPLETE,
                            "%s has nothing for %s, so it cannot be run. Use the whole model.",
                            wm_catalog_title(catalog), name.text);
    }
    if (self->status) {
        return NULL;
    }
    self->network->is_used[position] = true;
    return catalog->entries.items[position].tensor;
}

/* Gives the tensor, or NULL after an error. */
static const wm_tensor *require_shape(wm_pass *self, const wm_tensor *tensor, bool fits)
{
    if (tensor && !fits) {
        self->status = wm_fail_shape(&self->network->config, tensor, self->error);
    }
    return fits ? tensor : NULL;
}

/* ---- Reading ---- */

static wm_status describe_floats(wm_arena *arena, const wm_tensor *tensor, const wm_slice *slices,
                                 size_t slice_count, wm_read_request *request, wm_error *error)
{
    wm_tensor *view;
    TRY(wm_make_slice(arena, tensor, slices, slice_count, &view, error));
    TRY(wm_make_cast(arena, view, WM_DTYPE_F32, 0, &view, error));
    request->tensor = view;
    request->size = (size_t)view->bytes;
    return WM_STATUS_OK;
}

static void read_floats(wm_pass *self, const wm_tensor *tensor, const wm_slice *slices,
                        size_t slice_count, float *values)
{
    wm_arena arena = {0};
    wm_read_request request = {.buffer = values};
    if (!self->status) {
        self->status = describe_floats(&arena, tensor, slices, slice_count, &request, self->error);
    }
    if (!self->status) {
        wm_read_options options = {.struct_size = sizeof options,
                                   .threads = self->network->threads};
        self->status = wm_tensor_read(request.tensor, values, request.size, &options, self->error);
        wm_to_host_floats(values, request.size / sizeof *values);
    }
    wm_arena_free(&arena);
}

static const float *load(wm_pass *self, const char *module, const char *suffix, uint64_t count)
{
    const wm_tensor *tensor = claim(self, module, suffix);
    tensor = require_shape(self, tensor, tensor && wm_tensor_value_count(tensor) == count);
    float *values = wm_scratch(self, self->batch->panels.count ? count : 0, sizeof *values);
    if (values) {
        read_floats(self, tensor, NULL, 0, values);
    }
    return self->status ? NULL : values;
}

const float *wm_load(wm_pass *self, const char *name, uint64_t count)
{
    return load(self, name, "", count);
}

const float *wm_load_weight(wm_pass *self, const char *module, uint64_t count)
{
    /* One norm of Falcon-H1 has no suffix. */
    return load(self, module, has_tensor(self, module, "") ? "" : ".weight", count);
}

const float *wm_load_bias(wm_pass *self, const char *module, uint64_t count)
{
    return has_tensor(self, module, ".bias") ? load(self, module, ".bias", count) : NULL;
}

/* ---- Matrices ---- */

typedef struct product {
    const wm_kernels *kernels;
    const float *weights;
    wm_activations in;
    wm_activations out;
    size_t row_blocks;
} product;

static wm_status multiply_block(void *context, unsigned worker, uint64_t task, wm_error *error)
{
    const product *self = context;
    size_t panel = (size_t)task / self->row_blocks * WM_PANEL_GROUP;
    size_t row = (size_t)task % self->row_blocks * TASK_ROWS;
    (void)worker;
    (void)error;
    self->kernels->matmul(
        &(wm_matmul){.weights = self->weights + row * self->in.width,
                     .weight_stride = self->in.width,
                     .rows = (size_t)wm_min(TASK_ROWS, self->out.width - row),
                     .depth = self->in.width,
                     .in = wm_panel_of(self->in, panel),
                     .in_stride = self->in.stride,
                     .out = wm_panel_of(self->out, panel) + row,
                     .out_stride = self->out.stride,
                     .panels = (size_t)wm_min(WM_PANEL_GROUP, self->out.panels - panel)});
    return WM_STATUS_OK;
}

wm_status wm_multiply_rows(const wm_network *self, const float *weights, wm_activations x,
                           wm_activations out, wm_error *error)
{
    product job = {&self->kernels, weights, x, out, (size_t)wm_divide_up(out.width, TASK_ROWS)};
    return wm_parallel(job.row_blocks * wm_divide_up(out.panels, WM_PANEL_GROUP), self->threads,
                       multiply_block, &job, error);
}

size_t wm_streamed_rows(const wm_network *self, size_t columns)
{
    return (size_t)wm_round_up(wm_divide_up(STREAMED_VALUES, columns),
                               (uint64_t)THREAD_ROWS * self->threads);
}

static void multiply_and_show(wm_pass *self, const wm_tensor *matrix, wm_observation seen)
{
    const wm_network *network = self->network;
    if (!self->status) {
        self->status = wm_multiply_rows(network, seen.weights, seen.inputs,
                                        wm_exact_part(seen.outputs, seen.streams), self->error);
    }
    if (!self->status && network->observe) {
        seen.position = wm_catalog_position(&network->catalog, wm_tensor_text(matrix));
        self->status = network->observe(network->context, &seen, self->error);
    }
}

/* A matrix of one row may be stored as a vector. */
static bool is_matrix(const wm_tensor *tensor, wm_matrix_part part, size_t columns)
{
    const int64_t shape[] = {(int64_t)part.stack, (int64_t)part.rows, (int64_t)columns};
    size_t rank = part.stack ? 3 : part.rows == 1 && tensor->rank == 1 ? 1 : 2;
    return columns && wm_has_shape(tensor, shape + 3 - rank, rank);
}

static void apply(wm_pass *self, wm_matrix_part part, wm_activations x, wm_activations out,
                  wm_activations residual)
{
    size_t depth = self->depth;
    const wm_tensor *matrix = claim(self, part.module, ".weight");
    matrix = require_shape(self, matrix, matrix && is_matrix(matrix, part, x.width));
    size_t step = matrix ? (size_t)wm_min(wm_streamed_rows(self->network, x.width), out.width) : 0;
    float *weights = wm_row_buffer(self, out.panels ? (uint64_t)step * x.width : 0);
    for (size_t done = 0; weights && !self->status && done < out.width; done += step) {
        wm_activations some = wm_channels(out, done, (size_t)wm_min(step, out.width - done));
        int64_t first = (int64_t)(part.first + done);
        const wm_slice slices[] = {{.kind = WM_SLICE_INDEX, .start = (int64_t)part.index},
                                   {WM_SLICE_RANGE, first, first + (int64_t)some.width, 1}};
        read_floats(self, matrix, slices + !part.stack, matrix->rank - 1U, weights);
        multiply_and_show(
            self, matrix,
            (wm_observation){.first_row = (uint64_t)part.index * part.rows + (uint64_t)first,
                             .rows = some.width,
                             .weights = weights,
                             .inputs = x,
                             .outputs = some,
                             .streams = self->streams,
                             .residual = residual,
                             .is_head = !self->hidden.width});
    }
    const float *biases = wm_load_bias(self, part.module, wm_max(part.stack, 1) * part.rows);
    if (biases) {
        wm_affine(self, out, NULL, biases + part.index * part.rows + part.first, out.width);
    }
    self->depth = depth;
}

void wm_apply_matrix(wm_pass *self, wm_matrix_part part, wm_activations x, wm_activations out)
{
    apply(self, part, x, out, (wm_activations){0});
}

wm_activations wm_project_out(wm_pass *self, const char *module, wm_activations x)
{
    wm_activations out = wm_new_activations(self, x.panels, self->hp->hidden_size);
    apply(self, (wm_matrix_part){module, out.width, 0, 0, 0}, x, out, self->residual);
    return out;
}

wm_activations wm_linear_of(wm_pass *self, const char *module, size_t stack, size_t index,
                            size_t rows, wm_activations x)
{
    wm_activations out = wm_new_activations(self, x.panels, rows);
    wm_apply_matrix(self, (wm_matrix_part){module, rows, 0, stack, index}, x, out);
    return out;
}

wm_activations wm_linear(wm_pass *self, const char *module, size_t rows, wm_activations x)
{
    return wm_linear_of(self, module, 0, 0, rows, x);
}

/* ---- Embeddings ---- */

/* Into a buffer that has `width` values for each. */
static wm_status read_rows(const wm_tensor *table, const int32_t *rows, size_t count, size_t first,
                           size_t width, float *values, wm_arena *arena, wm_error *error)
{
    wm_read_request *requests = ARENA_ARRAY(arena, wm_read_request, count);
    TRY_ALLOC(requests, error);
    for (size_t i = 0; i < count; i++) {
        if (rows[i] < 0 || rows[i] >= table->shape[0]) {
            return FAIL(error, WM_ERR_FORMAT,
                        "%s has %" PRId64 " rows, and the text needs row %" PRId32
                        ". Use the model's own tokenizer, and a context that it was trained for.",
                        table->name, table->shape[0], rows[i]);
        }
        const wm_slice slices[] = {{.kind = WM_SLICE_INDEX, .start = rows[i]},
                                   {WM_SLICE_RANGE, (int64_t)first, (int64_t)(first + width), 1}};
        requests[i].buffer = values + i * width;
        TRY(describe_floats(arena, table, slices, COUNT_OF(slices), &requests[i], error));
    }
    TRY(wm_read(&(wm_reading){.requests = requests, .count = count}, NULL, error));
    wm_to_host_floats(values, count * width);
    return WM_STATUS_OK;
}

typedef struct lookup {
    int32_t row;
    size_t token;
} lookup;

static int by_row(const void *a, const void *b)
{
    const lookup *left = a;
    const lookup *right = b;
    return (left->row > right->row) - (left->row < right->row);
}

/* Serves the first of some sorted lookups, reading each row once, and gives their number. */
static size_t serve_lookups(wm_pass *self, const wm_tensor *table, const lookup *wanted,
                            size_t count, size_t first, wm_activations out)
{
    int32_t rows[LOOKUPS_AT_ONCE];
    size_t distinct = 0;
    size_t served = 0;
    for (; served < count && distinct < LOOKUPS_AT_ONCE; distinct++) {
        rows[distinct] = wanted[served].row;
        while (served < count && wanted[served].row == rows[distinct]) {
            served++;
        }
    }
    /* Whole blocks of the table's type, since a slice cannot cut one. */
    size_t block = wm_dtypes[table->dtype].block_values ? wm_dtypes[table->dtype].block_values : 1;
    size_t skipped = first % block;
    size_t span = (size_t)wm_round_up(skipped + out.width, block);
    float *values = wm_row_buffer(self, (uint64_t)distinct * span);
    if (values) {
        wm_arena arena = {0};
        self->status =
            read_rows(table, rows, distinct, first - skipped, span, values, &arena, self->error);
        wm_arena_free(&arena);
    }
    for (size_t i = 0; values && !self->status && i < served; i++) {
        values += i && wanted[i].row != wanted[i - 1].row ? span : 0;
        for (size_t c = 0; c < out.width; c++) {
            *wm_at(out, wanted[i].token, c) = values[skipped + c];
        }
    }
    return served;
}

void wm_look_up(wm_pass *self, const char *module, size_t width, size_t first, const int32_t *rows,
                wm_activations out)
{
    size_t depth = self->depth;
    size_t count = out.panels * WM_PANEL;
    const wm_tensor *table = claim(self, module, ".weight");
    table =
        require_shape(self, table, table && table->rank == 2 && table->shape[1] == (int64_t)width);
    lookup *wanted = wm_scratch(self, count, sizeof *wanted);
    if (table && wanted) {
        for (size_t token = 0; token < count; token++) {
            wanted[token] = (lookup){rows[token], token};
        }
        qsort(wanted, count, sizeof *wanted, by_row);
        for (size_t done = 0; !self->status && done < count;) {
            done += serve_lookups(self, table, wanted + done, count - done, first, out);
        }
    }
    self->depth = depth;
}
