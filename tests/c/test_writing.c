/* Writing from the caller's memory, and from a function that produces the bytes. */
#include "base/bytes.h"
#include "fixtures.h"

typedef struct producer {
    atomic_uint_least64_t bytes;
    atomic_bool too_large;
    uint64_t failing_offset;
} producer;

static bool produce_positions(void *context, uint64_t offset, void *buffer, size_t size)
{
    producer *self = context;
    atomic_fetch_add(&self->bytes, size);
    if (size > MIB) {
        atomic_store(&self->too_large, true);
    }
    for (size_t at = 0; at < size; at += 4) {
        wm_store_float((uint8_t *)buffer + at, (float)((offset + at) / 4 % 251));
    }
    return offset + size <= self->failing_offset;
}

static void remove_path(void *path)
{
    wm_os_remove(path);
}

static wm_status write_model(producer *source, const char *path, uint32_t flags)
{
    const wm_tensor_data tensors[] = {
        {.name = "held",
         .dtype = WM_DTYPE_F32,
         .rank = 1,
         .shape = (int64_t[]){6},
         .data = counting_floats(6)},
        {.name = "made",
         .dtype = WM_DTYPE_F32,
         .rank = 2,
         .shape = (int64_t[]){4096, 2048},
         .produce = produce_positions,
         .context = source},
    };
    wm_convert_options options = {.struct_size = sizeof options,
                                  .flags = flags,
                                  .memory_budget = MIB,
                                  .metadata = &(wm_pair){"author", "test"},
                                  .metadata_count = 1};
    wm_model *model;
    CHECK_OK(wm_model_from_tensors(tensors, COUNT_OF(tensors), &model, &last_error));
    wm_status status = wm_model_convert(model, path, &options, NULL, &last_error);
    wm_model_release(model);
    return status;
}

static void a_tensor_streams_through_a_small_budget(void)
{
    static const char *const names[] = {"m.safetensors", "m.gguf"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *folder = temporary_folder();
        const char *path = wm_path_join(&scratch, folder, names[i]);
        CHECK(wm_arena_defer(&scratch, remove_path, (void *)path));
        producer source = {.failing_offset = UINT64_MAX};
        CHECK_OK(write_model(&source, path, 0));
        CHECK(atomic_load(&source.bytes) == 32 * MIB && !atomic_load(&source.too_large));
        CHECK_FAILS(write_model(&source, path, 0), WM_ERR_EXISTS, "WM_CONVERT_FORCE");
        source.failing_offset = 20 * MIB;
        CHECK_FAILS(write_model(&source, path, WM_CONVERT_FORCE), WM_ERR_CANCELLED, "cancelled");

        const wm_model *model = open_in(wm_local_store(), path, WM_OPEN_STRICT);
        CHECK_STRING(wm_value_string(wm_value_find(wm_model_metadata(model), "author")), "test");
        CHECK(float_at(read_all(wm_model_find(model, "held"), NULL), 5) == 5);
        const uint8_t *made = read_all(wm_model_find(model, "made"), NULL);
        for (size_t at = 0; at < 4096 * 2048; at++) {
            CHECK(float_at(made, at) == (float)(at % 251));
        }
        wm_strings left = {0};
        CHECK_OK(wm_os_list(folder, &scratch, &left, &last_error));
        for (size_t j = 0; j < left.count; j++) {
            CHECK(!wm_ends_with(left.items[j], ".tmp"));
        }
    }
}

static void a_tensor_needs_its_data(void)
{
    wm_model *model;
    wm_tensor_data tensor = {.name = "t", .dtype = WM_DTYPE_F32};
    CHECK_FAILS(wm_model_from_tensors(&tensor, 1, &model, &last_error), WM_ERR_ARGUMENT,
                "either data or a function");
}

static void a_saved_tensor_replaces_all_but_its_own_file(void)
{
    wm_text content = one_tensor_file("F32", (int64_t[]){4}, 1, counting_floats(4), 16);
    const char *own = write_file(content.data, content.size);
    const char *other = write_file("notes", 5);
    const wm_model *model = open_in(wm_local_store(), own, 0);
    wm_tensor *view;
    CHECK_OK(wm_tensor_cast(wm_model_find(model, "t"), WM_DTYPE_F16, 0, &view, &last_error));
    CHECK_FAILS(wm_tensor_save_npy(view, own, NULL, &last_error), WM_ERR_EXISTS, "of the source");
    CHECK(wm_text_equal(read_file(own), content));
    CHECK_OK(wm_tensor_save_npy(view, other, NULL, &last_error));
    wm_text saved = read_file(other);
    CHECK(wm_text_starts(saved, "\x93NUMPY"));

    uint64_t want = 0;
    uint64_t got = 0;
    wm_destination to = {.receive = digest_bytes, .context = &got};
    digest_bytes(&want, saved.data, saved.size);
    CHECK_OK(wm_tensor_write_npy(view, &to, NULL, NULL, &last_error));
    CHECK(got == want);
    wm_tensor_release(view);
}

void run_tests(void)
{
    RUN(a_saved_tensor_replaces_all_but_its_own_file);
    RUN(a_tensor_streams_through_a_small_budget);
    RUN(a_tensor_needs_its_data);
}
