/* Times one load into fresh memory. Prints the seconds, the sum of its 16-bit words, and the peak.
 *
 *   bench_load raw|f32|slices SRC THREADS   through weightmap, from opening to the last byte
 *   bench_load direct SRC THREADS           the same as raw, past the page cache
 *   bench_load pread FILE THREADS           a safetensors file's data by bare pread
 *   bench_load pread-direct FILE THREADS    the same, past the page cache
 *   bench_load copy FILE THREADS            the slices: rows by pread, and columns by memcpy
 *   bench_load copy-again FILE THREADS      the same, into memory that has been written to
 *   bench_load fill SRC THREADS             memset of as many bytes as SRC has in F32
 */
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "clock.h"
#include "weightmap.h"

enum {
    MOST_THREADS = 64,
    PAGE = 4096,
    TASK = 8 << 20
};

typedef struct span {
    char *data;
    size_t size;
} span;

/* So many runs of the file, which go to memory one after the other. */
typedef struct task {
    size_t from;
    size_t to;
    size_t size;
    size_t count;
    size_t stride;
} task;

/* The work of a side without weightmap. Threads take the next task until there is none. */
typedef struct bare {
    void (*run)(const struct bare *self, task each);
    int file;
    const char *mapping;
    span all;
    task tasks[4096];
    size_t count;
    atomic_size_t next;
} bare;

static void require(bool condition)
{
    if (!condition) {
        abort();
    }
}

static size_t sliced_axis(const wm_tensor *tensor)
{
    return strstr(wm_tensor_name(tensor), "o_proj") || strstr(wm_tensor_name(tensor), "down_proj");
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
    size_t axis = sliced_axis(tensor);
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

/* ---- The machine's limits ---- */

static void read_task(const bare *self, task each)
{
    require(pread(self->file, self->all.data + each.to, each.size, (off_t)each.from) > 0);
}

static void fill_task(const bare *self, task each)
{
    memset(self->all.data + each.to, 1, each.size);
}

static void copy_task(const bare *self, task each)
{
    if (each.count == 1) {
        read_task(self, each);
        return;
    }
    for (size_t i = 0; i < each.count; i++) {
        memcpy(self->all.data + each.to + i * each.size,
               self->mapping + each.from + i * each.stride, each.size);
    }
    /* The other sides also unmap what they have touched before their time ends. */
    madvise((void *)(self->mapping + each.from / PAGE * PAGE), each.count * each.stride,
            MADV_DONTNEED);
}

static void add_task(bare *self, size_t from, size_t size, size_t count, size_t stride)
{
    require(self->count < sizeof self->tasks / sizeof *self->tasks);
    self->tasks[self->count++] = (task){from, self->all.size, size, count, stride};
    self->all.size += size * count;
}

static void add_range(bare *self, size_t from, size_t size)
{
    for (size_t at = 0; at < size; at += TASK) {
        add_task(self, from + at, size - at < TASK ? size - at : TASK, 1, 0);
    }
}

static void add_slices(bare *self, const wm_model *model)
{
    for (size_t i = 0; i < wm_model_tensor_count(model); i++) {
        const wm_tensor *tensor = wm_model_tensor(model, i);
        size_t size = (size_t)wm_tensor_bytes(tensor);
        size_t rows = sliced_axis(tensor) ? (size_t)wm_tensor_shape(tensor)[0] : 1;
        int64_t offset;
        require(!wm_tensor_offset(tensor, &offset, NULL));
        if (wm_tensor_rank(tensor) == 2) {
            add_task(self, (size_t)offset + size / rows * 3 / 8, size / rows / 8, rows,
                     size / rows);
        } else {
            add_range(self, (size_t)offset, size);
        }
    }
}

static void *take_tasks(void *argument)
{
    bare *self = argument;
    for (size_t i; (i = atomic_fetch_add(&self->next, 1)) < self->count;) {
        self->run(self, self->tasks[i]);
    }
    return NULL;
}

static void run_tasks(bare *self, uint32_t threads)
{
    pthread_t ids[MOST_THREADS];
    self->all.data = self->all.data ? self->all.data : wm_buffer_alloc(self->all.size);
    require(self->all.data);
    for (size_t i = 0; i < threads; i++) {
        require(pthread_create(&ids[i], NULL, take_tasks, self) == 0);
    }
    for (size_t i = 0; i < threads; i++) {
        pthread_join(ids[i], NULL);
    }
}

/* Whole pages are read, as direct reads need. */
static span read_bare(bare *self, const char *path, int flags, uint32_t threads)
{
    uint64_t header;
    self->run = read_task;
    self->file = open(path, O_RDONLY);
    require(pread(self->file, &header, sizeof header, 0) == sizeof header &&
            fcntl(self->file, F_SETFL, flags) == 0);
    size_t size = (size_t)lseek(self->file, 0, SEEK_END);
    add_range(self, 0, (size + PAGE - 1) / PAGE * PAGE);
    run_tasks(self, threads);
    return (span){self->all.data + sizeof header + header, size - sizeof header - (size_t)header};
}

static span copy_bare(bare *self, const char *path, bool is_again, uint32_t threads, double *start)
{
    self->run = copy_task;
    add_slices(self, open_model(path, 0, threads));
    if (is_again) {
        self->all.data = wm_buffer_alloc(self->all.size);
        require(self->all.data);
        memset(self->all.data, 1, self->all.size);
    }
    *start = seconds_now();
    self->file = open(path, O_RDONLY);
    size_t size = (size_t)lseek(self->file, 0, SEEK_END);
    self->mapping = mmap(NULL, size, PROT_READ, MAP_SHARED, self->file, 0);
    require(self->mapping != MAP_FAILED);
    run_tasks(self, threads);
    return self->all;
}

static span load(const char *how, const char *path, uint32_t threads, double *start)
{
    static bare self;
    if (strcmp(how, "fill") == 0) {
        self.run = fill_task;
        add_range(&self, 0, (size_t)wm_model_bytes(open_model(path, 0, threads)));
        run_tasks(&self, threads);
        return (span){0};
    }
    if (strstr(how, "pread")) {
        return read_bare(&self, path, strstr(how, "direct") ? O_DIRECT : 0, threads);
    }
    if (strstr(how, "copy")) {
        return copy_bare(&self, path, strstr(how, "again"), threads, start);
    }
    return load_with_weightmap(path, how, threads);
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
    span all = load(argv[1], argv[2], threads, &start);
    double seconds = seconds_now() - start;
    int64_t sum = 0;
    for (size_t i = 0; i < all.size / 2; i++) {
        sum += ((const int16_t *)(const void *)all.data)[i];
    }
    if (!all.data) {
        printf("%.6f -\n", seconds);
    } else {
        printf("%.6f %" PRId64 " %ld\n", seconds, sum, peak_kib());
    }
    return 0;
}
