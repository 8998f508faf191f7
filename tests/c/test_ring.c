/* Reading through the caller's ring of buffers, and past the page cache. */
#include "fixtures.h"

enum {
    ROWS = 700,
    COLUMNS = 1531,
    TENSORS = 60,
    DEPTH = 3,
    BUFFER_SIZE = 300000,
    STRIPED_SIZE = 3000000 /* several threads fill one such buffer */
};

static const wm_tensor *open_matrix(uint32_t flags)
{
    size_t count = (size_t)ROWS * COLUMNS;
    wm_text file =
        one_tensor_file("F32", (int64_t[]){ROWS, COLUMNS}, 2, counting_floats(count), 4 * count);
    return wm_model_find(open_in(wm_local_store(), write_file(file.data, file.size), flags), "t");
}

typedef struct device {
    const wm_tensor *tensors[TENSORS];
    uint8_t *copies[TENSORS];
    uint8_t *buffers;
    size_t buffer_size;
    size_t progress_calls;
    size_t last_progress;
    size_t acquired;
    size_t committed;
    size_t most_segments;
    size_t last_acquire; /* the ring gives up there, unless it is 0 */
    size_t last_commit;
} device;

static void *acquire(void *context)
{
    device *self = context;
    CHECK(self->acquired - self->committed < DEPTH);
    uint8_t *buffer = self->buffers + self->acquired++ % DEPTH * self->buffer_size;
    return self->acquired == self->last_acquire ? NULL : buffer;
}

static bool commit(void *context, const wm_segment *segments, size_t count)
{
    device *self = context;
    const uint8_t *buffer = self->buffers + self->committed++ % DEPTH * self->buffer_size;
    const uint8_t *next = segments->data;
    CHECK(next >= buffer);
    for (const wm_segment *each = segments; each < segments + count; next += each++->size) {
        CHECK(each->data == next);
        CHECK(count == 1 || each->size == self->tensors[each->tensor]->bytes);
        memcpy(self->copies[each->tensor] + each->offset, each->data, each->size);
    }
    CHECK(next <= buffer + self->buffer_size);
    self->most_segments = (size_t)wm_max(self->most_segments, count);
    return self->committed != self->last_commit;
}

/* Runs of rows, some empty, and now and then a large one that is cast or transposed. */
static device new_device(const wm_tensor *matrix)
{
    device self = {.buffers = memory_for((uint64_t)DEPTH * BUFFER_SIZE),
                   .buffer_size = BUFFER_SIZE};
    for (int64_t i = 0; i < TENSORS; i++) {
        wm_tensor *view;
        wm_slice rows = i % 20 < 17 ? range(i, i + (i % 9 != 0), 1) : range(i, ROWS, 1);
        CHECK_OK(wm_make_slice(&scratch, matrix, &rows, 1, &view, &last_error));
        if (i % 20 == 18 || i % 7 == 0) {
            CHECK_OK(wm_make_cast(&scratch, view, WM_DTYPE_F64, 0, &view, &last_error));
        } else if (i % 20 == 19) {
            CHECK_OK(wm_make_transpose(&scratch, view, (uint8_t[]){1, 0}, &view, &last_error));
        }
        self.tensors[i] = view;
        self.copies[i] = memory_for(view->bytes);
    }
    return self;
}

/* Only runs of rows, which are copied as they are stored. */
static device new_striped_device(const wm_tensor *matrix)
{
    device self = {.buffers = memory_for((uint64_t)DEPTH * STRIPED_SIZE),
                   .buffer_size = STRIPED_SIZE};
    for (int64_t i = 0; i < TENSORS; i++) {
        wm_tensor *view;
        wm_slice rows = range(i, i % 6 == 5 ? ROWS : i + i * i % 41, 1);
        CHECK_OK(wm_make_slice(&scratch, matrix, &rows, 1, &view, &last_error));
        CHECK(wm_tensor_is_verbatim(view));
        self.tensors[i] = view;
        self.copies[i] = memory_for(view->bytes);
    }
    return self;
}

static bool note_progress(void *context, uint64_t done, uint64_t total)
{
    device *self = context;
    CHECK(done <= total);
    return ++self->progress_calls != self->last_progress;
}

static wm_status send(device *to, uint32_t threads)
{
    wm_ring ring = {sizeof ring, DEPTH, to->buffer_size, acquire, commit, to};
    wm_read_options options = {.struct_size = sizeof options,
                               .threads = threads,
                               .progress = note_progress,
                               .progress_context = to};
    to->acquired = to->committed = to->progress_calls = 0;
    return wm_read_ring(to->tensors, TENSORS, &ring, &options, &last_error);
}

static void a_ring_gets_every_byte(void)
{
    device plain = new_device(open_matrix(0));
    for (uint32_t turn = 0; turn < 3; turn++) {
        on_case("turn %u", turn);
        device to = new_device(open_matrix(turn == 2 ? WM_OPEN_DIRECT : 0));
        CHECK_OK(send(&to, turn ? 4 : 1));
        CHECK_EQUAL(to.committed, to.acquired);
        CHECK(to.most_segments > 4);
        for (size_t i = 0; i < TENSORS; i++) {
            const wm_tensor *tensor = plain.tensors[i];
            CHECK(memcmp(to.copies[i], read_all(tensor, NULL), (size_t)tensor->bytes) == 0);
        }
    }
}

static void a_ring_can_cancel(void)
{
    device to = new_device(open_matrix(0));
    for (size_t last = 1; last < 100; last *= 3) {
        to.last_acquire = last;
        to.last_commit = 0;
        CHECK_FAILS(send(&to, 3), WM_ERR_CANCELLED, "cancelled");
        CHECK_EQUAL(to.acquired, last);
        to.last_acquire = 0;
        to.last_commit = last;
        CHECK_FAILS(send(&to, 3), WM_ERR_CANCELLED, "cancelled");
        CHECK_EQUAL(to.committed, last);
    }
}

/* From eight threads on, the calling one only serves the ring. */
static void stripes_fill_every_byte(void)
{
    const wm_tensor *matrix = open_matrix(0);
    for (uint32_t threads = 3; threads <= 9; threads += 6) {
        on_case("%u threads", threads);
        device to = new_striped_device(matrix);
        CHECK_OK(send(&to, threads));
        CHECK_EQUAL(to.committed, to.acquired);
        CHECK(threads < 8 || to.progress_calls == to.committed + 1);
        for (size_t i = 0; i < TENSORS; i++) {
            const wm_tensor *tensor = to.tensors[i];
            CHECK(memcmp(to.copies[i], read_all(tensor, NULL), (size_t)tensor->bytes) == 0);
        }
    }
}

static void a_caller_that_only_serves_can_cancel(void)
{
    device to = new_striped_device(open_matrix(0));
    size_t *stops[] = {&to.last_acquire, &to.last_commit, &to.last_progress};
    for (size_t i = 0; i < COUNT_OF(stops); i++) {
        *stops[i] = 5;
        CHECK_FAILS(send(&to, 8), WM_ERR_CANCELLED, "cancelled");
        CHECK(to.committed <= 5);
        *stops[i] = 0;
    }
}

static void a_ring_must_be_whole(void)
{
    wm_ring ring = {sizeof ring, 1, 100, acquire, commit, NULL};
    CHECK_FAILS(wm_read_ring(NULL, 0, NULL, NULL, &last_error), WM_ERR_ARGUMENT, "ring");
    CHECK_FAILS(wm_read_ring(NULL, 0, &ring, NULL, &last_error), WM_ERR_ARGUMENT, "64 KiB");
    ring.buffer_size = BUFFER_SIZE;
    CHECK_FAILS(wm_read_ring(NULL, 1, &ring, NULL, &last_error), WM_ERR_ARGUMENT, "tensor");
    CHECK_OK(wm_read_ring(NULL, 0, &ring, NULL, &last_error));
}

static void a_direct_read_fills_any_buffer(void)
{
    const wm_tensor *matrix = open_matrix(WM_OPEN_DIRECT);
    const uint8_t *expected = counting_floats((size_t)ROWS * COLUMNS);
    size_t size = (size_t)matrix->bytes;
    int64_t offset;
    CHECK_OK(wm_tensor_offset(matrix, &offset, &last_error));
    uint8_t *page = memory_for(size + 3 * WM_OS_BLOCK);
    page += (0 - (uintptr_t)page) % WM_OS_BLOCK;
    for (uint8_t *buffer = page + offset - 1; buffer <= page + offset + 1; buffer++) {
        memset(buffer - 1, 0xAA, size + 2);
        CHECK_OK(wm_tensor_read(matrix, buffer, size, NULL, &last_error));
        CHECK(memcmp(buffer, expected, size) == 0 && buffer[-1] == 0xAA && buffer[size] == 0xAA);
    }
}

void run_tests(void)
{
    RUN(a_ring_gets_every_byte);
    RUN(a_ring_can_cancel);
    RUN(stripes_fill_every_byte);
    RUN(a_caller_that_only_serves_can_cancel);
    RUN(a_ring_must_be_whole);
    RUN(a_direct_read_fills_any_buffer);
}
