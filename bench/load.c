/* Times one load into fresh memory. Prints the seconds, the sum of its 16-bit words, and the peak.
 *
 *   bench_load raw|f32|slices SRC THREADS   through weightmap, from opening to the last byte
 *   bench_load direct SRC THREADS           the same as raw, past the page cache
 *   bench_load pread FILE THREADS           a safetensors file's data by bare pread
 *   bench_load fill SRC THREADS             memset of as many bytes as SRC has in F32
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
    MOST_THREADS = 64,
    PAGE = 4096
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

/* For slices, the share of the fourth of eight ranks. */
static wm_tensor *view_of(const wm_tensor *tensor, const char *how)
{
    wm_tensor *view;
    if (strcmp(how, "slices") != 0 || wm_tensor_rank(tensor) != 2) {
        require(!wm_tensor_cast(tensor,
                                strcmp(how, "f32") == 0 ? WM_DTYPE_F32 : wm_tensor_dtype(tensor), 0,
                                &view, NULL));
        return view;
    }
    const int64_t *shape = wm_tensor_shape(tensor);
    size_t axis =
        strstr(wm_tensor_name(tensor), "o_proj") || strstr(wm_tensor_name(tensor), "down_proj");
    wm_slice slices[2] = {{WM_SLICE_RANGE, 0, shape[0], 1}, {WM_SLICE_RANGE, 0, shape[1], 1}};
    slices[axis] = (wm_slice){WM_SLICE_RANGE, shape[axis] * 3 / 8, shape[axis] * 4 / 8, 1};
    require(!wm_tensor_slice(tensor, slices, 2, &view, NULL));
    return view;
}

static wm_model *open_model(const char *path, uint32_t flags, uint32_t threads)
{
    wm_open_options options = {
        .struct_size = sizeof options, .flags = WM_OPEN_DEQUANTIZE | flags, .threads = threads};
    wm_model *model;
    require(!wm_model_open(path, &options, &model, NULL));
    return model;
}

static span load_with_weightmap(const char *path, const char *how, uint32_t threads)
{
    bool is_direct = strcmp(how, "direct") == 0;
    const wm_model *model = open_model(path, is_direct ? WM_OPEN_DIRECT : 0, threads);
    size_t count = wm_model_tensor_count(model);
    wm_read_request *requests = calloc(count + 1, sizeof *requests);
    require(requests);
    span all = {0};
    for (size_t i = 0; i < count; i++) {
        const wm_tensor *view = view_of(wm_model_tensor(model, i), how);
        requests[i] = (wm_read_request){view, NULL, (size_t)wm_tensor_bytes(view)};
        all.size += requests[i].size;
    }
    /* The tensors follow each other in the file, so all of them then lie as they do there. */
    int64_t offset = 0;
    require(!is_direct ||
            (!wm_model_warning_count(model) && !wm_tensor_offset(requests->tensor, &offset, NULL)));
    all.data = wm_buffer_alloc(all.size + PAGE);
    require(all.data);
    all.data += offset % PAGE;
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

static void *fill_span(void *argument)
{
    const span *part = argument;
    return memset(part->data, 1, part->size);
}

static span data_of(const char *path)
{
    span all = {.file = open(path, O_RDONLY)};
    uint64_t header;
    require(pread(all.file, &header, sizeof header, 0) == sizeof header);
    all.offset = (off_t)(sizeof header + header);
    all.size = (size_t)(lseek(all.file, 0, SEEK_END) - all.offset);
    return all;
}

static span in_parallel(span all, void *(*work)(void *), uint32_t threads)
{
    all.data = wm_buffer_alloc(all.size);
    require(all.data);
    pthread_t ids[MOST_THREADS];
    span parts[MOST_THREADS];
    for (size_t i = 0; i < threads; i++) {
        size_t start = all.size * i / threads;
        parts[i] = (span){all.data + start, all.size * (i + 1) / threads - start, all.file,
                          all.offset + (off_t)start};
        require(pthread_create(&ids[i], NULL, work, &parts[i]) == 0);
    }
    for (size_t i = 0; i < threads; i++) {
        pthread_join(ids[i], NULL);
    }
    return all;
}

/* getrusage() would count the memory of the process that started this one. */
static long peak_kib(void)
{
    char text[4096] = {0};
    require(read(open("/proc/self/status", O_RDONLY), text, sizeof text - 1) > 0);
    const char *field = strstr(text, "VmHWM:");
    return field ? strtol(field + strlen("VmHWM:"), NULL, 10) : 0;
}

int main(int argc, char **argv)
{
    require(argc == 4);
    uint32_t threads = (uint32_t)strtoul(argv[3], NULL, 10);
    require(threads >= 1 && threads <= MOST_THREADS);
    double start = seconds_now();
    bool fills = strcmp(argv[1], "fill") == 0;
    span all =
        fills ? in_parallel((span){.size = (size_t)wm_model_bytes(open_model(argv[2], 0, threads))},
                            fill_span, threads)
        : strcmp(argv[1], "pread") == 0 ? in_parallel(data_of(argv[2]), read_span, threads)
                                        : load_with_weightmap(argv[2], argv[1], threads);
    double seconds = seconds_now() - start;
    int64_t sum = 0;
    for (size_t i = 0; i < all.size / 2; i++) {
        sum += ((const int16_t *)(const void *)all.data)[i];
    }
    if (fills) {
        printf("%.6f -\n", seconds);
    } else {
        printf("%.6f %" PRId64 " %ld\n", seconds, sum, peak_kib());
    }
    return 0;
}
