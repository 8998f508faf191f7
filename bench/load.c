/* Times one load into fresh memory, and prints the seconds and the sum of its 16-bit words.
 *
 *     bench_load raw|f32 SRC THREADS   through weightmap, from opening to the last byte
 *     bench_load pread FILE THREADS    a safetensors file's data by bare pread, into huge pages
 */
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "clock.h"
#include "weightmap.h"

enum {
    MOST_THREADS = 64
};

typedef struct span {
    char *data;
    size_t size;
    int file;
    off_t offset;
} span;

static void require(bool condition)
{
    if (!condition) {
        abort();
    }
}

static span load_with_weightmap(const char *path, bool to_f32, uint32_t threads)
{
    wm_open_options options = {.struct_size = sizeof options, .threads = threads};
    wm_model *model;
    require(!wm_model_open(path, &options, &model, NULL));
    size_t count = wm_model_tensor_count(model);
    wm_read_request *requests = calloc(count + 1, sizeof *requests);
    require(requests);
    span all = {0};
    for (size_t i = 0; i < count; i++) {
        const wm_tensor *tensor = wm_model_tensor(model, i);
        wm_tensor *view;
        require(!wm_tensor_cast(tensor, to_f32 ? WM_DTYPE_F32 : wm_tensor_dtype(tensor), 0, &view,
                                NULL));
        requests[i] = (wm_read_request){view, NULL, (size_t)wm_tensor_bytes(view)};
        all.size += requests[i].size;
    }
    all.data = wm_buffer_alloc(all.size);
    require(all.data);
    for (size_t i = 0, at = 0; i < count; at += requests[i++].size) {
        requests[i].buffer = all.data + at;
    }
    require(!wm_read_batch(requests, count, NULL, NULL));
    free(requests);
    return all;
}

static void *read_span(void *argument)
{
    const span *part = argument;
    for (size_t done = 0; done < part->size;) {
        ssize_t count =
            pread(part->file, part->data + done, part->size - done, part->offset + (off_t)done);
        require(count > 0);
        done += (size_t)count;
    }
    return NULL;
}

static span load_with_pread(const char *path, uint32_t threads)
{
    span all = {.file = open(path, O_RDONLY)};
    uint64_t header;
    require(pread(all.file, &header, sizeof header, 0) == sizeof header);
    all.offset = (off_t)(sizeof header + header);
    all.size = (size_t)(lseek(all.file, 0, SEEK_END) - all.offset);
    all.data = wm_buffer_alloc(all.size);
    require(all.data);
    pthread_t ids[MOST_THREADS];
    span parts[MOST_THREADS];
    for (size_t i = 0; i < threads; i++) {
        size_t start = all.size * i / threads;
        parts[i] = (span){all.data + start, all.size * (i + 1) / threads - start, all.file,
                          all.offset + (off_t)start};
        require(pthread_create(&ids[i], NULL, read_span, &parts[i]) == 0);
    }
    for (size_t i = 0; i < threads; i++) {
        pthread_join(ids[i], NULL);
    }
    return all;
}

int main(int argc, char **argv)
{
    require(argc == 4);
    uint32_t threads = (uint32_t)strtoul(argv[3], NULL, 10);
    require(threads >= 1 && threads <= MOST_THREADS);
    double start = seconds_now();
    span all = strcmp(argv[1], "pread") == 0
                   ? load_with_pread(argv[2], threads)
                   : load_with_weightmap(argv[2], strcmp(argv[1], "f32") == 0, threads);
    double seconds = seconds_now() - start;
    int64_t sum = 0;
    for (size_t i = 0; i < all.size / 2; i++) {
        sum += ((const int16_t *)(const void *)all.data)[i];
    }
    printf("%.6f %" PRId64 "\n", seconds, sum);
    return 0;
}
