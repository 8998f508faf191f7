/* For each output: factor the Hessian of its stream's inputs, correct the rows, round and write
 * them, and take the stream through what was written. Without a stream, only round and write. */
#include "quantise/rounder.h"

#include "base/checked.h"
#include "base/xxh64.h"
#include "os/parallel.h"
#include "tensor/quantised.h"

/* Where a matrix goes in one output. */
typedef struct destination {
    wm_output_file *file; /* NULL if it is left to the writer */
    size_t number;        /* of the tensor in that file */
    float factor;         /* that it is enlarged by, or 0 */
} destination;

enum {
    /* The ways in which a grid orders a Hessian's columns: by runs of 16 to 128, in octets or not.
     */
    ORDERS = 8
};

/* Several matrices often have the same inputs. */
typedef struct cached_hessian {
    wm_hessian factor;
    uint64_t key;
    uint64_t next_row; /* of the matrix that it last served */
    size_t position;
} cached_hessian;

typedef struct worker_scratch {
    wm_activations carried;
    VECTOR(uint8_t) bytes;
} worker_scratch;

/* ---- Starting and finishing ---- */

/* Whether encoding a matrix's F32 values gives the bytes that the output should have. */
static bool can_encode(const wm_rounder *self, const wm_tensor *source, const wm_tensor *output)
{
    if (wm_grid_of(output->dtype)) {
        return wm_is_quantiser(output);
    }
    return wm_is_float(source->dtype) && source->dtype != WM_DTYPE_F64 &&
           self->network->kernels.encode[output->dtype];
}

static wm_status add_destinations(wm_rounder *self, size_t output, wm_output_file *file,
                                  wm_error *error)
{
    const wm_catalog *catalog = &self->network->catalog;
    const float *factors = self->outputs[output].factors;
    file->is_written = ARENA_ARRAY(catalog->arena, bool, file->tensors.count);
    TRY_ALLOC(file->is_written, error);
    for (size_t i = 0; i < file->tensors.count; i++) {
        const wm_tensor *tensor = file->tensors.items[i].tensor;
        size_t position = wm_catalog_position(catalog, wm_tensor_text(tensor));
        if (position != WM_TABLE_ABSENT &&
            can_encode(self, catalog->entries.items[position].tensor, tensor)) {
            self->destinations[position * self->count + output] =
                (destination){file, i, factors ? factors[position] : 0};
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_start_rounder(wm_rounder *self, const wm_network *network, wm_writer *writer,
                           const wm_rounded_output *outputs, size_t count, wm_error *error)
{
    uint64_t places = (uint64_t)network->catalog.entries.count * count;
    *self = (wm_rounder){.network = network, .writer = writer, .outputs = outputs, .count = count};
    self->destinations = ARENA_ARRAY(&self->arena, destination, places);
    self->written = ARENA_ARRAY(&self->arena, uint64_t, places);
    self->hessians = ARENA_ARRAY(&self->arena, cached_hessian, ORDERS + count);
    self->workers = ARENA_ARRAY(&self->arena, worker_scratch, network->threads);
    TRY_ALLOC(self->destinations && self->written && self->hessians && self->workers, error);
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < outputs[i].files->count; j++) {
            TRY(add_destinations(self, i, &outputs[i].files->items[j], error));
        }
    }
    return WM_STATUS_OK;
}

static const wm_tensor *tensor_at(destination to)
{
    return to.file->tensors.items[to.number].tensor;
}

void wm_finish_rounder(wm_rounder *self)
{
    bool has_started = self->destinations && self->written;
    for (size_t i = 0; has_started && i < self->network->catalog.entries.count * self->count; i++) {
        destination to = self->destinations[i];
        if (to.file) {
            to.file->is_written[to.number] = self->written[i] == tensor_at(to)->bytes;
        }
    }
    for (size_t i = 0; self->hessians && i < ORDERS + self->count; i++) {
        wm_arena_free(&self->hessians[i].factor.arena);
    }
    wm_arena_free(&self->arena);
}

/* ---- The Hessian ---- */

static size_t order_of(const wm_grid *grid)
{
    return (size_t)wm_min(grid->run / 32, 3) + (grid->codebook ? 4U : 0U);
}

static cached_hessian *hessian_for(const wm_rounder *self, size_t stream, const wm_grid *grid)
{
    return &self->hessians[stream ? ORDERS + stream - 1 : order_of(grid)];
}

static uint64_t key_of(wm_activations inputs, const wm_grid *grid)
{
    uint64_t key = order_of(grid);
    for (size_t panel = 0; panel < inputs.panels; panel++) {
        key = wm_xxh64(wm_panel_of(inputs, panel), inputs.width * sizeof(wm_lanes), key);
    }
    return key;
}

static wm_status update_hessian(wm_rounder *self, const wm_observation *seen, size_t stream,
                                const wm_grid *grid, wm_error *error)
{
    cached_hessian *cached = hessian_for(self, stream, grid);
    const wm_tensor *matrix = self->network->catalog.entries.items[seen->position].tensor;
    /* Each matrix of a stack has inputs of its own. */
    bool continues = matrix->rank == 2 && cached->position == seen->position &&
                     cached->next_row == seen->first_row && seen->first_row;
    cached->position = seen->position;
    cached->next_row = seen->first_row + seen->rows;
    wm_activations inputs = wm_stream(seen->inputs, seen->streams, stream);
    uint64_t key = continues ? cached->key : key_of(inputs, grid);
    if (key == cached->key && cached->factor.columns == inputs.width) {
        return WM_STATUS_OK;
    }
    cached->key = key;
    wm_activations residual =
        seen->residual.panels ? wm_stream(seen->residual, seen->streams, 0) : seen->residual;
    return (stream ? wm_factor_dense : wm_factor_low_rank)(&cached->factor, self->network, inputs,
                                                           residual, grid, error);
}

/* ---- Writing rows ---- */

typedef struct encoding {
    const wm_rounder *rounder;
    const wm_observation *seen;
    const wm_hessian *hessian; /* NULL for a dtype that has no search */
    const float *values;
    float *decoded; /* or NULL */
    destination to;
    size_t row_bytes;
} encoding;

static void scale_values(const float *values, size_t count, float factor, float *scaled)
{
    for (size_t i = 0; i < count; i++) {
        scaled[i] = factor * values[i];
    }
}

static wm_status encode_rows(void *context, unsigned worker, uint64_t task, wm_error *error)
{
    const encoding *self = context;
    const wm_kernels *kernels = &self->rounder->network->kernels;
    const worker_scratch *scratch = &self->rounder->workers[worker];
    const wm_output_file *file = self->to.file;
    wm_dtype dtype = tensor_at(self->to)->dtype;
    size_t first = (size_t)task * WM_ROUNDED_ROWS;
    size_t rows = (size_t)wm_min(WM_ROUNDED_ROWS, self->seen->rows - first);
    size_t start = first * self->seen->inputs.width;
    size_t blocks = rows * self->row_bytes / wm_dtypes[dtype].block_bytes;
    size_t count = rows * self->seen->inputs.width;
    const float *values = self->values + start;
    if (self->to.factor != 0) {
        scale_values(values, count, self->to.factor, self->decoded + start);
        values = self->decoded + start;
    }
    bool fits = self->hessian ? wm_round_rows(self->hessian, kernels, dtype, values, rows,
                                              scratch->carried.data, scratch->bytes.items)
                              : kernels->encode[dtype](values, scratch->bytes.items, blocks);
    if (!fits) {
        return WM_ERR_RANGE;
    }
    if (self->decoded) {
        float *decoded = self->decoded + start;
        kernels->decode[dtype](scratch->bytes.items, decoded, blocks);
        if (self->to.factor != 0) {
            scale_values(decoded, count, 1 / self->to.factor, decoded);
        }
    }
    uint64_t offset = (self->seen->first_row + first) * self->row_bytes;
    return wm_sink_write(file->sink, file->offsets.items[self->to.number] + offset,
                         scratch->bytes.items, rows * self->row_bytes, error);
}

static wm_status equip_workers(wm_rounder *self, const encoding *job, wm_error *error)
{
    size_t stride = job->hessian ? job->hessian->stride + 1 : 0;
    for (worker_scratch *each = self->workers; each < self->workers + self->network->threads;
         each++) {
        TRY_ALLOC(
            VECTOR_RESERVE(&self->arena, &each->bytes, WM_ROUNDED_ROWS * job->row_bytes) &&
                (each->carried.width >= stride ||
                 wm_allocate_activations(&self->arena, WM_PANEL_GROUP, stride, &each->carried)),
            error);
    }
    return WM_STATUS_OK;
}

/* A tied head is also the embedding, which must keep its meaning. */
static bool is_embedding(const wm_rounder *self, const wm_observation *seen)
{
    return strcmp(self->network->catalog.entries.items[seen->position].tensor->name,
                  "token_embd.weight") == 0;
}

/* With a stream, leaves the rows in self->rows as they were written. */
static wm_status write_rows(wm_rounder *self, const wm_observation *seen, destination to,
                            size_t stream, uint64_t *written, wm_error *error)
{
    wm_dtype dtype = tensor_at(to)->dtype;
    const wm_grid *grid = wm_grid_of(dtype);
    size_t columns = seen->inputs.width;
    encoding job = {self, seen, .values = seen->weights, .to = to,
                    .row_bytes =
                        columns / wm_dtypes[dtype].block_values * wm_dtypes[dtype].block_bytes};
    if (stream || to.factor != 0) {
        TRY_ALLOC(VECTOR_RESERVE(&self->arena, &self->rows, (uint64_t)seen->rows * columns), error);
        job.decoded = self->rows.items;
    }
    if (grid) {
        TRY(update_hessian(self, seen, stream, grid, error));
        job.hessian = &hessian_for(self, stream, grid)->factor;
    }
    if (grid && stream && !job.hessian->is_blind && !is_embedding(self, seen)) {
        TRY(wm_correct_rows(job.hessian, self->network, seen, stream, job.decoded, error));
        job.values = job.decoded;
    }
    TRY(equip_workers(self, &job, error));
    TRY(wm_open_output(self->writer, to.file, error));
    TRY(wm_parallel(wm_divide_up(seen->rows, WM_ROUNDED_ROWS), self->network->threads, encode_rows,
                    &job, error));
    *written += (uint64_t)seen->rows * job.row_bytes;
    return wm_report_written(self->writer, (uint64_t)seen->rows * job.row_bytes, error);
}

wm_status wm_round_observed(wm_rounder *self, const wm_observation *seen, wm_error *error)
{
    for (size_t output = 0; output < self->count; output++) {
        size_t place = seen->position * self->count + output;
        size_t stream = self->outputs[output].stream;
        const float *weights = seen->weights;
        if (self->destinations[place].file) {
            wm_status status = write_rows(self, seen, self->destinations[place], stream,
                                          &self->written[place], error);
            /* A value that does not fit leaves its tensor to the writer, to saturate or name. */
            if (status && status != WM_ERR_RANGE) {
                return status;
            }
            weights = status ? weights : self->rows.items;
        }
        if (stream && !seen->is_head) {
            TRY(wm_multiply_rows(self->network, weights,
                                 wm_stream(seen->inputs, seen->streams, stream),
                                 wm_stream(seen->outputs, seen->streams, stream), error));
        }
    }
    return WM_STATUS_OK;
}
