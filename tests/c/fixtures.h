/* Models and files for tests. All are released, or removed, when the test ends. */
#ifndef TESTS_FIXTURES_H
#define TESTS_FIXTURES_H

#include "check.h"
#include "io/store.h"
#include "tensor/tensor.h"

const char *temporary_path(void);
const char *temporary_folder(void);
void write_file_in(const char *folder, const char *name, const void *data, size_t size);
const char *write_file(const void *data, size_t size);
wm_text read_file(const char *path);

/* A safetensors file with one tensor, "t". */
wm_text one_tensor_file(const char *dtype, const int64_t *shape, size_t rank, const void *data,
                        size_t size);
const wm_tensor *tensor_in_memory(const char *dtype, const int64_t *shape, size_t rank,
                                  const void *data, size_t size);
/* F32 values 0, 1, 2, ... */
uint8_t *counting_floats(size_t count);

wm_model *open_in(const wm_store *store, const char *path, uint32_t flags);
uint8_t *read_all(const wm_tensor *tensor, const wm_read_options *options);
/* A wm_stream_fn that adds to a uint64_t. */
bool digest_bytes(void *digest, const void *data, size_t size);
float float_at(const uint8_t *bytes, uint64_t index);
wm_slice range(int64_t start, int64_t stop, int64_t step);
#define ALL range(WM_SLICE_OMITTED, WM_SLICE_OMITTED, WM_SLICE_OMITTED)

/* The local files, but slow, unmappable, counted, and failing on request. */
typedef struct rough_store {
    wm_store store;
    atomic_uint_least64_t reads;
    atomic_uint_least64_t bytes;
    atomic_uint_least64_t furthest; /* the end of the furthest read */
    uint64_t failing_read;          /* counted from 1; 0 for none */
    uint64_t delay_nanoseconds;
    uint64_t gap; /* of the sources that it opens */
    atomic_int under_way;
    atomic_bool overlapped; /* two reads were under way at once */
} rough_store;

rough_store *new_rough_store(void);

#endif
