/* Models and files for tests. */
#include "fixtures.h"

#include "base/bytes.h"
#include "io/sink.h"
#include "open/open.h"

static void remove_path(void *path)
{
    wm_os_remove(path);
}

const char *temporary_path(void)
{
    static unsigned made;
    char *path = wm_arena_format(&scratch, "test-%" PRIu64 "-%u.tmp", wm_os_process_id(), made++);
    CHECK(path && wm_arena_defer(&scratch, remove_path, path));
    return path;
}

const char *temporary_folder(void)
{
    const char *path = temporary_path();
    CHECK_OK(wm_os_make_folder(path, &last_error));
    return path;
}

static void write_at(const char *path, const void *data, size_t size)
{
    wm_sink *sink;
    CHECK_OK(wm_sink_create(&scratch, path, &sink, &last_error));
    CHECK_OK(wm_sink_write(sink, 0, data, size, &last_error));
    CHECK_OK(wm_sink_finish(sink, &last_error));
    CHECK_OK(wm_sink_publish(sink, true, &last_error));
}

void write_file_in(const char *folder, const char *name, const void *data, size_t size)
{
    const char *path = wm_path_join(&scratch, folder, name);
    CHECK(path && wm_arena_defer(&scratch, remove_path, (void *)path));
    write_at(path, data, size);
}

const char *write_file(const void *data, size_t size)
{
    const char *path = temporary_path();
    write_at(path, data, size);
    return path;
}

wm_text read_file(const char *path)
{
    wm_arena arena = {0};
    wm_source *source;
    CHECK_OK(wm_file_source(&arena, path, &source, &last_error));
    char *data = memory_for(source->size + 1);
    wm_text text = {data, (size_t)source->size};
    CHECK_OK(wm_source_read(source, 0, data, text.size, &last_error));
    wm_arena_free(&arena);
    return text;
}

wm_text one_tensor_file(const char *dtype, const int64_t *shape, size_t rank, const void *data,
                        size_t size)
{
    wm_builder file = {.arena = &scratch};
    wm_builder_format(&file, "12345678{\"t\":{\"dtype\":\"%s\",\"shape\":[", dtype);
    for (size_t i = 0; i < rank; i++) {
        wm_builder_format(&file, "%s%" PRId64, i ? "," : "", shape[i]);
    }
    wm_builder_format(&file, "],\"data_offsets\":[0,%zu]}}", size);
    CHECK(!file.failed);
    wm_store_le(file.items, 8, file.count - 8);
    wm_builder_add(&file, data, data ? size : 0);
    CHECK(!file.failed);
    return (wm_text){file.items, file.count};
}

static void release_model(void *model)
{
    wm_model_release(model);
}

const wm_tensor *tensor_in_memory(const char *dtype, const int64_t *shape, size_t rank,
                                  const void *data, size_t size)
{
    wm_text file = one_tensor_file(dtype, shape, rank, data, size);
    wm_model *model;
    CHECK_OK(wm_model_open_memory(file.data, file.size, NULL, &model, &last_error));
    CHECK(wm_arena_defer(&scratch, release_model, model));
    return wm_model_find(model, "t");
}

uint8_t *counting_floats(size_t count)
{
    uint8_t *bytes = memory_for(4 * (uint64_t)count);
    for (size_t i = 0; i < count; i++) {
        wm_store_le(bytes + 4 * i, 4, wm_float_bits((float)i));
    }
    return bytes;
}

wm_model *open_in(const wm_store *store, const char *path, uint32_t flags)
{
    wm_open_options options = {.struct_size = sizeof options, .flags = flags, .threads = 4};
    wm_model *model;
    CHECK_OK(wm_model_open_in(store, path, &options, &model, &last_error));
    CHECK(wm_arena_defer(&scratch, release_model, model));
    return model;
}

uint8_t *read_all(const wm_tensor *tensor, const wm_read_options *options)
{
    uint8_t *bytes = memory_for(wm_tensor_bytes(tensor));
    CHECK_OK(wm_tensor_read(tensor, bytes, (size_t)wm_tensor_bytes(tensor), options, &last_error));
    return bytes;
}

bool digest_bytes(void *digest, const void *data, size_t size)
{
    uint64_t sum = *(uint64_t *)digest;
    for (size_t i = 0; i < size; i++) {
        sum = sum * 1099511628211 + ((const uint8_t *)data)[i];
    }
    *(uint64_t *)digest = sum;
    return true;
}

float float_at(const uint8_t *bytes, uint64_t index)
{
    return wm_float_from_bits(wm_load32(bytes + 4 * index));
}

wm_slice range(int64_t start, int64_t stop, int64_t step)
{
    return (wm_slice){WM_SLICE_RANGE, start, stop, step};
}
