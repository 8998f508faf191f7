/* What reads touch, how they fail, and how the options behave. */
#include "base/bytes.h"
#include "fixtures.h"

enum {
    ROWS = 1024,
    COLUMNS = 2048,
    BYTES = 4 * ROWS * COLUMNS
};

static const char *matrix_file(void)
{
    wm_text file =
        one_tensor_file("F32", (int64_t[]){ROWS, COLUMNS}, 2, counting_floats(BYTES / 4), BYTES);
    return write_file(file.data, file.size);
}

static void listing_touches_no_tensor_data(void)
{
    rough_store *store = new_rough_store();
    const wm_model *model = open_in(&store->store, matrix_file(), 0);
    wm_layers *layers;
    CHECK_OK(wm_layers_find(model, NULL, &layers, &last_error));
    CHECK_EQUAL(wm_layer_bytes(wm_layers_rest(layers)), BYTES);
    wm_layers_release(layers);
    /* Only the bytes that tell the format can reach past a very short header. */
    CHECK(atomic_load(&store->furthest) <= 512);
}

static void shard_headers_are_read_side_by_side(void)
{
    rough_store *store = new_rough_store();
    store->delay_nanoseconds = 100000000;
    CHECK_EQUAL(wm_model_file_count(open_in(&store->store, CORPUS "/safetensors/no-index", 0)), 2);
    CHECK(atomic_load(&store->overlapped));
}

static void a_slice_reads_only_its_bytes(void)
{
    rough_store *store = new_rough_store();
    const wm_tensor *matrix = wm_model_find(open_in(&store->store, matrix_file(), 0), "t");
    wm_tensor *cast;
    wm_tensor *view;
    CHECK_OK(wm_tensor_cast(matrix, WM_DTYPE_F64, 0, &cast, &last_error));
    CHECK_OK(wm_tensor_slice(cast, (wm_slice[]){range(10, 30, 2), range(-100, WM_SLICE_OMITTED, 1)},
                             2, &view, &last_error));
    wm_tensor_release(cast);
    atomic_store(&store->bytes, 0);
    CHECK(wm_double_from_bits(wm_load64(read_all(view, NULL))) == 11 * COLUMNS - 100);
    CHECK_EQUAL(atomic_load(&store->bytes), 10 * 100 * 4);
    wm_tensor_release(view);
}

static void a_batch_fills_every_buffer(void)
{
    const wm_tensor *matrix = wm_model_find(open_in(wm_local_store(), matrix_file(), 0), "t");
    wm_read_request requests[40];
    for (int64_t i = 0; i < 40; i++) {
        wm_tensor *view;
        wm_slice rows = range(i, i + i % 3 * 300, 1);
        CHECK_OK(wm_make_slice(&scratch, matrix, &rows, 1, &view, &last_error));
        requests[i] = (wm_read_request){view, (uint8_t *)memory_for(view->bytes + 1) + 1,
                                        (size_t)view->bytes};
    }
    CHECK_OK(wm_read_batch(requests, 40, NULL, &last_error));
    for (size_t i = 0; i < 40; i++) {
        for (size_t j = 0; j < requests[i].size / 4; j++) {
            CHECK(float_at(requests[i].buffer, j) == (float)(i * COLUMNS + j));
        }
    }
    CHECK_OK(wm_read_batch(NULL, 0, NULL, &last_error));
    requests[1].size--;
    CHECK_FAILS(wm_read_batch(requests, 40, NULL, &last_error), WM_ERR_ARGUMENT,
                "needs a buffer of");
}

static bool stop_at_once(void *calls, uint64_t done, uint64_t total)
{
    CHECK(done <= total);
    ++*(unsigned *)calls;
    return false;
}

static void progress_can_cancel(void)
{
    unsigned calls = 0;
    const wm_tensor *matrix = wm_model_find(open_in(wm_local_store(), matrix_file(), 0), "t");
    wm_read_options options = {
        .struct_size = sizeof options, .progress = stop_at_once, .progress_context = &calls};
    CHECK_FAILS(wm_tensor_read(matrix, memory_for(BYTES), BYTES, &options, &last_error),
                WM_ERR_CANCELLED, "cancelled");
    CHECK_EQUAL(calls, 1);
    const char *old = write_file("old", 3);
    CHECK_FAILS(wm_tensor_save_npy(matrix, old, &options, &last_error), WM_ERR_CANCELLED,
                "cancelled");
    CHECK_STRING(read_file(old).data, "old");
}

static void options_may_be_older_or_newer(void)
{
    const char *path = CORPUS "/safetensors/sharded/model-00001-of-00002.safetensors";
    struct {
        wm_open_options known;
        uint64_t later;
    } options;
    memset(&options, 0, sizeof options);
    wm_model *model;
    CHECK_FAILS(wm_model_open(path, &options.known, &model, &last_error), WM_ERR_ARGUMENT,
                "struct_size");
    options.known.flags = WM_OPEN_SINGLE;
    for (options.known.struct_size = 4; options.known.struct_size <= sizeof options;
         options.known.struct_size += 4) {
        CHECK_OK(wm_model_open(path, &options.known, &model, &last_error));
        CHECK_EQUAL(wm_model_file_count(model), options.known.struct_size == 4 ? 2 : 1);
        wm_model_release(model);
    }
    options.known.struct_size = sizeof options;
    options.later = 1;
    CHECK_FAILS(wm_model_open(path, &options.known, &model, &last_error), WM_ERR_UNSUPPORTED,
                "Upgrade");
    CHECK(!model);
}

void run_tests(void)
{
    RUN(listing_touches_no_tensor_data);
    RUN(shard_headers_are_read_side_by_side);
    RUN(a_slice_reads_only_its_bytes);
    RUN(a_batch_fills_every_buffer);
    RUN(progress_can_cancel);
    RUN(options_may_be_older_or_newer);
}
