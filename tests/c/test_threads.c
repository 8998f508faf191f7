/* Many threads use one model at once, and each gets what it would get alone. */
#include "fixtures.h"
#include "os/parallel.h"
#include "syntax/json_write.h"

enum {
    THREADS = 12,
    ROUNDS = 4
};

typedef struct shared {
    const wm_model *model;
    uint64_t digests[THREADS * ROUNDS];
} shared;

static wm_status add_value(const wm_value *value, uint64_t *digest, wm_error *error)
{
    wm_arena arena = {0};
    wm_builder text = {.arena = &arena};
    wm_status status = wm_json_write(&text, value, false, error);
    digest_bytes(digest, text.items, text.count);
    wm_arena_free(&arena);
    return status;
}

static wm_status add_tensor(const wm_tensor *tensor, uint64_t *digest, wm_error *error)
{
    wm_borrow *borrow;
    wm_tensor *cast;
    TRY(wm_borrow_batch(&tensor, 1, 0, &borrow, error));
    digest_bytes(digest, borrow ? wm_borrow_data(borrow) : "", borrow ? (size_t)tensor->bytes : 0);
    wm_borrow_release(borrow);
    TRY(wm_tensor_cast(tensor, WM_DTYPE_F64, 0, &cast, error));
    wm_status status = wm_tensor_stream(cast, digest_bytes, digest, NULL, error);
    wm_tensor_release(cast);
    return status;
}

static wm_status use_model(void *context, unsigned worker, uint64_t task, wm_error *error)
{
    (void)worker;
    shared *self = context;
    uint64_t *digest = &self->digests[task];
    wm_report *report;
    wm_layers *layers;
    TRY(add_value(wm_model_metadata(self->model), digest, error));
    for (size_t i = 0; i < wm_model_tensor_count(self->model); i++) {
        TRY(add_tensor(wm_model_tensor(self->model, i), digest, error));
    }
    TRY(wm_layers_find(self->model, NULL, &layers, error));
    *digest += wm_layers_count(layers);
    wm_layers_release(layers);
    TRY(wm_model_stats(self->model, NULL, &report, error));
    wm_status status = add_value(wm_report_value(report), digest, error);
    wm_report_release(report);
    return status;
}

static void threads_share_a_model(void)
{
    wm_text large =
        one_tensor_file("F32", (int64_t[]){700, 600}, 2, counting_floats(420000), 1680000);
    const char *const paths[] = {CORPUS "/gguf/split",          CORPUS "/ggml/gpt4all",
                                 CORPUS "/torch/rezipped",      CORPUS "/torch/meta-llama2",
                                 CORPUS "/quantised/gptq-4bit", write_file(large.data, large.size)};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        on_case("%s", paths[i]);
        shared alone = {.model = open_in(wm_local_store(), paths[i], WM_OPEN_DEQUANTIZE)};
        shared together = {.model = open_in(wm_local_store(), paths[i], WM_OPEN_DEQUANTIZE)};
        size_t tasks = i + 1 < COUNT_OF(paths) ? THREADS * ROUNDS : THREADS;
        CHECK_OK(use_model(&alone, 0, 0, &last_error));
        CHECK_OK(wm_parallel(tasks, THREADS, use_model, &together, &last_error));
        for (size_t task = 0; task < tasks; task++) {
            CHECK(together.digests[task] == alone.digests[0]);
        }
    }
}

void run_tests(void)
{
    RUN(threads_share_a_model);
}
