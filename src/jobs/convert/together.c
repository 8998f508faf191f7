/* Writes several GGUFs in one pass over their source. Each round reads some rows into memory, and
 * encodes them for every output. */
#include <stdlib.h>

#include "base/checked.h"
#include "convert/conversion.h"
#include "tensor/reader.h"

enum {
    ROUND_BYTES = 32 << 20,
    MAX_FILLED = 16 /* shards that stay open until their round ends */
};

/* The write position in one output. */
typedef struct cursor {
    const wm_output_file *file;
    wm_sink *sink; /* that file's */
    size_t tensor; /* in it */
} cursor;

typedef struct destination {
    wm_sink *sink;
    uint64_t offset;
} destination;

typedef struct writing {
    wm_job *const *jobs;
    size_t count;
    cursor *cursors;
    wm_guard *guard;
    wm_read_options options;
    wm_error *error;
    uint8_t *memory;
    uint64_t done;
    uint64_t total;
    /* The current round. */
    wm_arena arena;
    size_t used;
    VECTOR(wm_read_request) inputs;
    VECTOR(wm_read_request) outputs;
    VECTOR(destination) destinations;
    VECTOR(wm_sink *) filled; /* files that get their last bytes, and are then closed */
} writing;

static wm_status write_tile(void *context, const wm_tile *tile, wm_error *error)
{
    const destination *to = &((const writing *)context)->destinations.items[tile->request];
    return wm_sink_write(to->sink, to->offset + tile->offset, tile->data, tile->size, error);
}

static wm_status finish_round(writing *self)
{
    const wm_convert_options *chosen = &self->jobs[0]->options;
    TRY(wm_read_batch(self->inputs.items, self->inputs.count, &self->options, self->error));
    TRY(wm_read_tiles(self->outputs.items, self->outputs.count, write_tile, self, &self->options,
                      self->error));
    for (size_t i = 0; i < self->filled.count; i++) {
        TRY(wm_sink_finish(self->filled.items[i], self->error));
    }
    wm_arena_free(&self->arena);
    self->used = 0;
    memset(&self->filled, 0, sizeof self->filled);
    memset(&self->inputs, 0, sizeof self->inputs);
    memset(&self->outputs, 0, sizeof self->outputs);
    memset(&self->destinations, 0, sizeof self->destinations);
    if (chosen->progress && !chosen->progress(chosen->progress_context, self->done, self->total)) {
        return FAIL_CANCELLED(self->error);
    }
    return WM_STATUS_OK;
}

/* `row` counts through all the matrices of a stack. */
static wm_status add_output(writing *self, size_t job, const wm_tensor *part, uint64_t row)
{
    const cursor *at = &self->cursors[job];
    const wm_tensor *whole = at->file->tensors.items[at->tensor].tensor;
    destination to = {at->sink, at->file->offsets.items[at->tensor]};
    if (row) {
        uint64_t rows = wm_tensor_value_count(whole) / (uint64_t)whole->shape[whole->rank - 1];
        to.offset += row * (whole->bytes / rows);
    }
    self->done += part->bytes;
    TRY_ALLOC(VECTOR_PUSH(&self->arena, &self->outputs, (wm_read_request){.tensor = part}) &&
                  VECTOR_PUSH(&self->arena, &self->destinations, to),
              self->error);
    return WM_STATUS_OK;
}

/* Reserves the round's memory for a tensor, and queues its read unless `is_there`. */
static wm_status hold_in_memory(writing *self, const wm_tensor *input, bool is_there,
                                wm_tensor **held)
{
    wm_read_request request = {input, self->memory + self->used, (size_t)input->bytes};
    wm_source *source = wm_memory_source(&self->arena, input->name, request.buffer, request.size);
    wm_tensor *bytes;
    TRY_ALLOC(source && (is_there || VECTOR_PUSH(&self->arena, &self->inputs, request)),
              self->error);
    self->used += request.size;
    TRY(wm_make_vector(&self->arena, input->owner, input->name, source, WM_DTYPE_U8, &bytes,
                       self->error));
    return wm_make_reinterpreted(&self->arena, bytes, input->dtype, input->shape, input->rank, held,
                                 self->error);
}

static wm_status guide_for(writing *self, size_t position, int64_t matrix, const wm_guide **guide)
{
    const wm_guide *guides = self->jobs[0]->guides;
    *guide = guides ? &guides[position] : NULL;
    if (!guides || !guides[position].importance || guides[position].importance->shape[0] == 1) {
        return WM_STATUS_OK;
    }
    wm_tensor *row;
    TRY(wm_make_slice(&self->arena, guides[position].importance,
                      &(wm_slice){WM_SLICE_RANGE, matrix, matrix + 1, 1}, 1, &row, self->error));
    *guide =
        wm_arena_copy(&self->arena, &(wm_guide){row, guides[position].directions}, sizeof **guide);
    TRY_ALLOC(*guide, self->error);
    return WM_STATUS_OK;
}

/* The next rows of a source, which are in one matrix and fit into the round. */
typedef struct batch {
    writing *writing;
    const wm_tensor *source;
    size_t position;
    uint64_t row_bytes;
    int64_t matrix;
    int64_t first;
    int64_t count;
    uint64_t received; /* bytes of them, if the source is streamed */
    wm_status status;
} batch;

static wm_status begin_batch(batch *next)
{
    writing *self = next->writing;
    uint64_t left = (uint64_t)(next->source->shape[next->source->rank - 2] - next->first);
    if (self->used + wm_min(left * next->row_bytes, ROUND_BYTES / 2) > ROUND_BYTES) {
        TRY(finish_round(self));
    }
    next->count = (int64_t)wm_min(left, (ROUND_BYTES - self->used) / next->row_bytes);
    return WM_STATUS_OK;
}

static wm_status add_batch(batch *next)
{
    writing *self = next->writing;
    const wm_tensor *source = next->source;
    size_t position = next->position;
    int64_t matrix = next->matrix;
    int64_t first = next->first;
    const wm_slice slices[] = {{.kind = WM_SLICE_INDEX, .start = matrix},
                               {WM_SLICE_RANGE, first, first + next->count, 1}};
    const wm_guide *guide;
    wm_tensor *rows;
    TRY(wm_make_slice(&self->arena, source, slices + (3 - source->rank), source->rank - 1U, &rows,
                      self->error));
    TRY(hold_in_memory(self, rows, next->received != 0, &rows));
    TRY(guide_for(self, position, matrix, &guide));
    for (size_t job = 0; job < self->count; job++) {
        const wm_tensor *whole = self->jobs[job]->draft.entries.items[position].tensor;
        wm_tensor *part;
        /* The buffer has dequantised values, so repacking reads the source's integers again. */
        if (whole->flags & WM_TENSOR_REPACKED) {
            TRY(wm_make_slice(&self->arena, whole, slices + (3 - source->rank), source->rank - 1U,
                              &part, self->error));
        } else {
            TRY(wm_encode_tensor(self->jobs[job], &self->arena, rows, whole->dtype, guide, &part));
        }
        TRY(add_output(self, job, part,
                       (uint64_t)(matrix * source->shape[source->rank - 2] + first)));
    }
    next->first = (first + next->count) % source->shape[source->rank - 2];
    next->matrix += !next->first;
    next->received = 0;
    return WM_STATUS_OK;
}

static wm_status take_bytes(batch *next, const uint8_t *data, size_t size)
{
    for (size_t done = 0, count = 0; done < size; done += count) {
        if (!next->received) {
            TRY(begin_batch(next));
        }
        uint64_t bytes = (uint64_t)next->count * next->row_bytes;
        count = (size_t)wm_min(size - done, bytes - next->received);
        memcpy(next->writing->memory + next->writing->used + next->received, data + done, count);
        next->received += count;
        if (next->received == bytes) {
            TRY(add_batch(next));
        }
    }
    return WM_STATUS_OK;
}

static bool receive(void *context, const void *data, size_t size)
{
    batch *next = context;
    next->status = take_bytes(next, data, size);
    return !next->status;
}

static wm_status add_matrices(writing *self, const wm_tensor *source, size_t position,
                              uint64_t row_bytes)
{
    batch next = {.writing = self, .source = source, .position = position, .row_bytes = row_bytes};
    /* Reading a transposed tensor by rows would scan its source in every round, so stream it. */
    if (source->transposed && source->bytes > ROUND_BYTES / 2) {
        wm_error problem;
        wm_read_request request = {.tensor = source};
        wm_reading reading = {
            .requests = &request, .count = 1, .receive = receive, .receiver = &next};
        wm_status status = wm_read(&reading, &self->options, &problem);
        TRY(next.status);
        if (status) {
            return FAIL(self->error, status, "%s", problem.message);
        }
        return WM_STATUS_OK;
    }
    while (next.matrix < (source->rank == 3 ? source->shape[0] : 1)) {
        TRY(begin_batch(&next));
        TRY(add_batch(&next));
    }
    return WM_STATUS_OK;
}

/* Tensors other than matrices are small, so each output reads them separately. */
static wm_status add_tensor(writing *self, const wm_tensor *source, size_t position)
{
    if ((source->rank == 2 || source->rank == 3) && source->bytes && source->dtype &&
        !wm_tensor_is_ragged(source)) {
        uint64_t rows = wm_tensor_value_count(source) / (uint64_t)source->shape[source->rank - 1];
        if (source->bytes / rows <= ROUND_BYTES / 2) {
            return add_matrices(self, source, position, source->bytes / rows);
        }
    }
    for (size_t job = 0; job < self->count; job++) {
        TRY(add_output(self, job, self->jobs[job]->draft.entries.items[position].tensor, 0));
    }
    return WM_STATUS_OK;
}

/* Moves an output on to its next tensor, which may be in its next shard. */
static wm_status advance(writing *self, cursor *at)
{
    if (++at->tensor < at->file->tensors.count) {
        return WM_STATUS_OK;
    }
    TRY_ALLOC(VECTOR_PUSH(&self->arena, &self->filled, at->sink), self->error);
    *at = (cursor){.file = at->file + 1};
    if (self->filled.count >= MAX_FILLED) {
        TRY(finish_round(self));
    }
    return wm_output_begin(self->guard, at->file, &at->sink, self->error);
}

static wm_status run(writing *self, const wm_catalog *source)
{
    cursor *cursors = self->cursors = ARENA_ARRAY(source->arena, cursor, self->count);
    TRY_ALLOC(cursors && self->memory, self->error);
    for (size_t job = 0; job < self->count; job++) {
        self->total += wm_output_bytes(&self->jobs[job]->files);
        cursors[job].file = self->jobs[job]->files.items;
        TRY(wm_output_begin(self->guard, cursors[job].file, &cursors[job].sink, self->error));
    }
    for (size_t i = 0; i < source->entries.count; i++) {
        for (size_t job = 0; i && job < self->count; job++) {
            TRY(advance(self, &cursors[job]));
        }
        TRY(add_tensor(self, source->entries.items[i].tensor, i));
    }
    for (size_t job = 0; job < self->count; job++) {
        TRY_ALLOC(VECTOR_PUSH(&self->arena, &self->filled, cursors[job].sink), self->error);
    }
    self->done = self->total;
    return finish_round(self);
}

wm_status wm_write_together(const wm_job *source, wm_job *const *jobs, size_t count,
                            wm_guard *guard)
{
    writing self = {.jobs = jobs,
                    .count = count,
                    .guard = guard,
                    .options = {sizeof self.options, source->options.threads,
                                source->options.memory_budget, NULL, NULL},
                    .error = source->error,
                    .memory = malloc(ROUND_BYTES)};
    wm_status status = run(&self, &source->draft);
    wm_arena_free(&self.arena);
    free(self.memory);
    return status;
}
