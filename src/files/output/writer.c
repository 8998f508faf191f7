/* Queues the outputs' tensors in order, and has the reader work through the queue. */
#include "output/writer.h"

#include <stdlib.h>

#include "base/checked.h"
#include "tensor/reader.h"

enum {
    MAX_QUEUED_FILES = 16 /* they stay open until the queue is flushed */
};

/* A tensor of an output, and its place there. */
typedef struct destination {
    wm_writer *writer;
    const wm_tensor *tensor;
    wm_sink *sink;
    uint64_t offset;
    atomic_uint_least64_t *filled; /* or NULL */
    struct destination *next;      /* another that is served by the same read */
} destination;

typedef struct queue {
    wm_arena arena;
    VECTOR(wm_read_request) reads;
    VECTOR(destination *) destinations; /* a list for each read */
    VECTOR(wm_sink *) files;            /* those whose last tensor is queued */
    bool fans_out;                      /* some read serves several destinations */
} queue;

/* How far one output is queued. */
typedef struct cursor {
    const wm_output_files *files;
    size_t file;
    size_t tensor;
} cursor;

typedef struct writing {
    wm_writer *writer;
    queue queue;
    wm_error *error;
} writing;

static bool report_progress(void *context, uint64_t read, uint64_t to_read)
{
    (void)read;
    (void)to_read;
    wm_writer *writer = context;
    return writer->options.progress(writer->options.progress_context,
                                    wm_min(atomic_load(&writer->done), writer->total),
                                    writer->total);
}

wm_status wm_report_written(wm_writer *writer, uint64_t bytes, wm_error *error)
{
    atomic_fetch_add(&writer->done, bytes);
    if (writer->options.progress && !report_progress(writer, 0, 0)) {
        return FAIL_CANCELLED(error);
    }
    return WM_STATUS_OK;
}

static wm_status run_reading(wm_writer *writer, const wm_reading *reading, wm_error *error)
{
    wm_read_options options = {sizeof options, writer->options.threads,
                               writer->options.memory_budget,
                               writer->options.progress ? report_progress : NULL, writer};
    return wm_read(reading, &options, error);
}

/* ---- Flushing the queue ---- */

static wm_status write_tile(void *context, const wm_tile *tile, wm_error *error)
{
    const destination *to = context;
    atomic_fetch_add(&to->writer->done, tile->size);
    TRY(wm_sink_write(to->sink, to->offset + tile->offset, tile->data, tile->size, error));
    if (to->filled) {
        atomic_fetch_add(to->filled, tile->size);
    }
    return WM_STATUS_OK;
}

static wm_status distribute_tile(void *context, const wm_tile *tile, wm_error *error)
{
    const queue *queued = context;
    for (destination *to = queued->destinations.items[tile->request]; to; to = to->next) {
        if (to->tensor == tile->tensor) {
            TRY(write_tile(to, tile, error));
        } else {
            TRY(wm_encode_tile(tile, to->tensor, write_tile, to));
        }
    }
    return WM_STATUS_OK;
}

static wm_status flush(writing *self)
{
    queue *queued = &self->queue;
    wm_reading reading = {.requests = queued->reads.items,
                          .count = queued->reads.count,
                          .encodes_tiles = queued->fans_out,
                          .consume = distribute_tile,
                          .context = queued};
    TRY(run_reading(self->writer, &reading, self->error));
    for (size_t i = 0; i < queued->files.count; i++) {
        TRY(wm_sink_finish(queued->files.items[i], self->error));
    }
    wm_arena_free(&queued->arena);
    *queued = (queue){0};
    return WM_STATUS_OK;
}

/* ---- Filling the queue ---- */

/* If one of the reads from `first_read` on encodes the same values, those are read instead, and
 * serve both. */
static wm_status enqueue(queue *self, size_t first_read, destination place, wm_error *error)
{
    const wm_tensor *values = wm_before_encoding(place.tensor);
    destination *to = wm_arena_copy(&self->arena, &place, sizeof place);
    TRY_ALLOC(to, error);
    for (size_t i = first_read; i < self->reads.count; i++) {
        if (wm_before_encoding(self->reads.items[i].tensor) == values) {
            self->reads.items[i].tensor = values;
            to->next = self->destinations.items[i];
            self->destinations.items[i] = to;
            self->fans_out = true;
            return WM_STATUS_OK;
        }
    }
    TRY_ALLOC(VECTOR_PUSH(&self->arena, &self->reads, (wm_read_request){.tensor = to->tensor}) &&
                  VECTOR_PUSH(&self->arena, &self->destinations, to),
              error);
    return WM_STATUS_OK;
}

/* NULL at the end, and for a file without tensors. */
static const wm_tensor *next_tensor(const cursor *at)
{
    if (at->file == at->files->count || !at->files->items[at->file].tensors.count) {
        return NULL;
    }
    return at->files->items[at->file].tensors.items[at->tensor].tensor;
}

wm_status wm_open_output(wm_writer *writer, wm_output_file *file, wm_error *error)
{
    if (file->sink) {
        return WM_STATUS_OK;
    }
    TRY(wm_guard_open(writer->guard, file->claim, &file->sink));
    TRY(wm_sink_set_size(file->sink, file->size, error));
    atomic_fetch_add(&writer->done, file->size - file->tensor_bytes);
    return wm_sink_write(file->sink, 0, file->header.data, file->header.size, error);
}

/* Queues an output's next tensor, or its next file if that has none. */
static wm_status advance(writing *self, cursor *at, size_t first_read)
{
    wm_output_file *file = &at->files->items[at->file];
    TRY(wm_open_output(self->writer, file, self->error));
    if (file->tensors.count && !(file->is_written && file->is_written[at->tensor])) {
        destination to = {self->writer,
                          next_tensor(at),
                          file->sink,
                          file->offsets.items[at->tensor],
                          file->filled ? &file->filled[at->tensor] : NULL,
                          NULL};
        TRY(enqueue(&self->queue, first_read, to, self->error));
    }
    at->tensor += file->tensors.count > 0;
    if (at->tensor == file->tensors.count) {
        TRY_ALLOC(VECTOR_PUSH(&self->queue.arena, &self->queue.files, file->sink), self->error);
        *at = (cursor){.files = at->files, .file = at->file + 1};
    }
    return WM_STATUS_OK;
}

/* Advances the first output, and each other one whose next tensor has the same name. */
static wm_status step(writing *self, cursor *cursors, size_t count)
{
    const wm_tensor *tensor = next_tensor(&cursors[0]);
    size_t first_read = self->queue.reads.count;
    TRY(advance(self, &cursors[0], first_read));
    for (size_t i = 1; tensor && i < count; i++) {
        const wm_tensor *other = next_tensor(&cursors[i]);
        if (other && strcmp(other->name, tensor->name) == 0) {
            TRY(advance(self, &cursors[i], first_read));
        }
    }
    return self->queue.files.count < MAX_QUEUED_FILES ? WM_STATUS_OK : flush(self);
}

static wm_status write_all(writing *self, cursor *cursors, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        while (cursors[i].file < cursors[i].files->count) {
            TRY(step(self, cursors + i, count - i));
        }
    }
    return flush(self);
}

wm_status wm_write_outputs(wm_writer *writer, const wm_output_files *outputs, size_t count,
                           wm_error *error)
{
    cursor *cursors = calloc(count, sizeof *cursors);
    TRY_ALLOC(cursors, error);
    for (size_t i = 0; i < count; i++) {
        cursors[i].files = &outputs[i];
    }
    writing self = {.writer = writer, .error = error};
    wm_status status = write_all(&self, cursors, count);
    wm_arena_free(&self.queue.arena);
    free(cursors);
    return status;
}

/* ---- Comparing with an earlier run's file. WM_ERR_EXISTS means that it differs. ---- */

typedef struct comparison {
    wm_writer *writer;
    const wm_output_file *file;
    wm_source *existing;
} comparison;

static wm_status compare(wm_source *existing, uint64_t offset, const void *data, size_t size,
                         wm_error *error)
{
    void *found = malloc(size + 1);
    TRY_ALLOC(found, error);
    wm_status status = wm_source_read(existing, offset, found, size, error);
    if (!status && size && memcmp(found, data, size) != 0) {
        status = WM_ERR_EXISTS;
    }
    free(found);
    return status;
}

static wm_status compare_tile(void *context, const wm_tile *tile, wm_error *error)
{
    const comparison *self = context;
    atomic_fetch_add(&self->writer->done, tile->size);
    return compare(self->existing, self->file->offsets.items[tile->request] + tile->offset,
                   tile->data, tile->size, error);
}

static wm_status compare_file(comparison *self, wm_arena *arena, bool trusts_header,
                              wm_error *error)
{
    const wm_output_file *file = self->file;
    TRY(wm_file_source(arena, file->path, &self->existing, error));
    if (self->existing->size != file->size) {
        return WM_ERR_EXISTS;
    }
    TRY(compare(self->existing, 0, file->header.data, file->header.size, error));
    wm_reading reading = {.requests = file->tensors.items,
                          .count = file->tensors.count,
                          .consume = compare_tile,
                          .context = self};
    return trusts_header ? WM_STATUS_OK : run_reading(self->writer, &reading, error);
}

wm_status wm_keep_if_written(wm_writer *writer, wm_output_file *file, bool trusts_header,
                             wm_error *error)
{
    if (wm_os_kind_of(file->path) == WM_OS_ABSENT) {
        return WM_STATUS_OK;
    }
    wm_arena arena = {0};
    uint64_t done = atomic_load(&writer->done);
    wm_status status =
        compare_file(&(comparison){.writer = writer, .file = file}, &arena, trusts_header, error);
    wm_arena_free(&arena);
    file->is_kept = !status;
    atomic_store(&writer->done, file->is_kept ? done + file->size : done);
    return status == WM_ERR_EXISTS ? WM_STATUS_OK : status;
}
