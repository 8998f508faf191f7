/* Mappings, threads and files that misbehave: the promises that rest on the system layer. */
#include <stdio.h>

#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

#include "fixtures.h"
#include "os/parallel.h"

enum {
    ROWS = 512,
    COLUMNS = 3001,
    ROW_BYTES = 4 * COLUMNS,
    BYTES = ROWS * ROW_BYTES
};

static const char *matrix_file(void)
{
    wm_text file =
        one_tensor_file("F32", (int64_t[]){ROWS, COLUMNS}, 2, counting_floats(BYTES / 4), BYTES);
    return write_file(file.data, file.size);
}

/* NULL if the tensor has to be read. */
static wm_borrow *borrow_one(const wm_tensor *tensor, uint32_t flags)
{
    wm_borrow *borrow;
    CHECK(!wm_borrow_batch(&tensor, 1, flags, &borrow, NULL));
    return borrow;
}

static void a_borrow_outlives_its_model(void)
{
    wm_model *model;
    const char *path = matrix_file();
    CHECK_OK(wm_model_open(path, NULL, &model, &last_error));
    const wm_tensor *matrix = wm_model_find(model, "t");
    wm_borrow *shared = borrow_one(matrix, 0);
    wm_borrow *private = borrow_one(matrix, WM_BORROW_WRITABLE);
    memset(wm_borrow_data(private), 0, 400);
    CHECK(float_at(read_all(matrix, NULL), 7) == 7);
    wm_model_release(model);
    CHECK(float_at(wm_borrow_data(shared), 7) == 7 && float_at(wm_borrow_data(private), 7) == 0);
    CHECK(float_at(wm_borrow_data(private), 100000) == 100000);
    wm_borrow_release(shared);
    wm_borrow_release(private);
}

static void borrowing_never_copies(void)
{
    const char *path = matrix_file();
    CHECK(!borrow_one(wm_model_find(open_in(wm_local_store(), path, WM_OPEN_NO_MMAP), "t"), 0));
    CHECK(!borrow_one(wm_model_find(open_in(&new_rough_store()->store, path, 0), "t"), 0));
    wm_tensor *columns;
    const wm_tensor *tensor = wm_model_find(open_in(wm_local_store(), path, 0), "t");
    CHECK_OK(wm_make_slice(&scratch, tensor, (wm_slice[]){ALL, range(0, 4, 1)}, 2, &columns,
                           &last_error));
    CHECK(!borrow_one(columns, 0));
}

/* Reads, maps and reads one row again, while other threads do the same to the same file. */
static wm_status read_and_map(void *matrix, unsigned worker, uint64_t task, wm_error *problem)
{
    (void)worker;
    uint64_t row = task * 197 % ROWS;
    wm_slice index = {.kind = WM_SLICE_INDEX, .start = (int64_t)row};
    wm_tensor *view;
    uint8_t before[ROW_BYTES];
    uint8_t after[ROW_BYTES];
    TRY(wm_tensor_slice(matrix, &index, 1, &view, problem));
    TRY(wm_tensor_read(view, before, sizeof before, NULL, problem));
    wm_borrow *borrow = borrow_one(view, task % 2 ? WM_BORROW_WRITABLE : 0);
    TRY(wm_tensor_read(view, after, sizeof after, NULL, problem));
    for (uint64_t i = 0; i < COLUMNS; i++) {
        CHECK(float_at(before, i) == (float)(row * COLUMNS + i));
    }
    CHECK(memcmp(before, after, ROW_BYTES) == 0 &&
          memcmp(before, wm_borrow_data(borrow), ROW_BYTES) == 0);
    wm_borrow_release(borrow);
    wm_tensor_release(view);
    return WM_STATUS_OK;
}

static void reads_interleave_with_mappings(void)
{
    const wm_tensor *matrix = wm_model_find(open_in(wm_local_store(), matrix_file(), 0), "t");
    CHECK_OK(wm_parallel(4000, 8, read_and_map, (void *)matrix, &last_error));
}

static void a_shortened_file_is_an_error(void)
{
    const char *path = matrix_file();
    const wm_tensor *matrix = wm_model_find(open_in(wm_local_store(), path, 0), "t");
    FILE *emptied = fopen(path, "wb");
    CHECK(emptied && fclose(emptied) == 0);
    CHECK_FAILS(wm_tensor_read(matrix, memory_for(BYTES), BYTES, NULL, &last_error), WM_ERR_IO,
                "changed after it was opened");
    wm_borrow *borrow;
    CHECK_FAILS(wm_borrow_batch(&matrix, 1, 0, &borrow, &last_error), WM_ERR_IO,
                "changed after it was opened");
}

#ifndef _WIN32
static void a_forked_child_reads_with_threads(void)
{
    const wm_tensor *matrix = wm_model_find(open_in(wm_local_store(), matrix_file(), 0), "t");
    const uint8_t *parent = read_all(matrix, NULL);
    pid_t child = fork();
    if (child == 0) {
        _exit(memcmp(read_all(matrix, NULL), parent, BYTES) != 0);
    }
    int status = -1;
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    CHECK_EQUAL(status, 0);
}
#endif

void run_tests(void)
{
    RUN(a_borrow_outlives_its_model);
    RUN(borrowing_never_copies);
    RUN(reads_interleave_with_mappings);
    RUN(a_shortened_file_is_an_error);
#ifndef _WIN32
    RUN(a_forked_child_reads_with_threads);
#endif
}
