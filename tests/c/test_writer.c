/* The writer, on several outputs of one source. */
#include "base/bytes.h"
#include "convert/convert.h"
#include "fixtures.h"

enum {
    ROWS = 40,
    COLUMNS = 768,
    TENSOR_BYTES = ROWS * COLUMNS * 4
};

typedef struct observer {
    atomic_uint_least64_t bytes_read;
} observer;

static bool produce(void *context, uint64_t offset, void *buffer, size_t size)
{
    observer *self = context;
    atomic_fetch_add(&self->bytes_read, size);
    for (size_t at = 0; at < size; at += 4) {
        wm_store_float((uint8_t *)buffer + at, (float)((offset + at) % 251) - 99);
    }
    return true;
}

static wm_model *new_model(observer *source)
{
    static const char *const names[] = {"blk.10.a.weight", "output.weight", "blk.2.a.weight",
                                        "blk.2.b.weight"};
    static const int64_t shape[] = {ROWS, COLUMNS};
    wm_tensor_data tensors[COUNT_OF(names)];
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        tensors[i] = (wm_tensor_data){names[i], WM_DTYPE_F32, 2, shape, NULL, produce, source};
    }
    wm_model *model;
    CHECK_OK(wm_model_from_tensors(tensors, COUNT_OF(tensors), &model, &last_error));
    CHECK(wm_model_defer(&scratch, model));
    return model;
}

static void the_source_is_read_once_at_any_budget(void)
{
    static const char *const mixes[] = {"q4_k_m", "f32", "bf16"};
    observer source = {0};
    const wm_model *model = new_model(&source);
    for (uint64_t budget = 64 * KIB; budget <= 16 * MIB; budget *= 16) {
        const char *folder = temporary_folder();
        const char *pattern = wm_path_join(&scratch, folder, "{quant}.gguf");
        wm_convert_options options = {
            .struct_size = sizeof options, .memory_budget = budget, .quant = "q4_k_m,f32,bf16"};
        atomic_store(&source.bytes_read, 0);
        CHECK_OK(wm_model_convert(model, pattern, &options, NULL, &last_error));
        CHECK(atomic_load(&source.bytes_read) == 4 * TENSOR_BYTES);
        for (size_t i = 0; i < COUNT_OF(mixes); i++) {
            on_case("%s in %" PRIu64, mixes[i], budget);
            const char *path = wm_arena_format(&scratch, "%s/%s.gguf", folder, mixes[i]);
            wm_text together = read_file(path);
            wm_convert_options alone = {
                .struct_size = sizeof alone, .flags = WM_CONVERT_FORCE, .quant = mixes[i]};
            CHECK_OK(wm_model_convert(model, path, &alone, NULL, &last_error));
            CHECK(wm_text_equal(together, read_file(path)));
            wm_os_remove(path);
        }
    }
}

void run_tests(void)
{
    RUN(the_source_is_read_once_at_any_budget);
}
