/* Transposed tensors that are larger than a tile, and so are read in bands. */
#include "base/bytes.h"
#include "fixtures.h"
#include "tensor/reader.h"

typedef struct layout {
    const char *dtype;
    size_t width;
    size_t rank;
    int64_t stored[3];
    uint8_t order[3];
} layout;

static const layout layouts[] = {
    {"U8", 1, 2, {3001, 1999}, {1, 0}},       {"I16", 2, 2, {20011, 131}, {1, 0}},
    {"I16", 2, 2, {5, 600011}, {1, 0}},       {"I16", 2, 2, {700001, 3}, {1, 0}},
    {"I32", 4, 2, {1030, 1279}, {1, 0}},      {"I64", 8, 2, {777, 801}, {1, 0}},
    {"I16", 2, 3, {3, 1100, 901}, {0, 2, 1}}, {"I16", 2, 3, {101, 7, 2403}, {2, 1, 0}},
    {"I32", 4, 3, {50, 30, 570}, {2, 1, 0}},
};

typedef struct sample {
    rough_store *store;
    wm_tensor *tensor;
    uint8_t *expected;
} sample;

static sample make_sample(const layout *given)
{
    const int64_t *stored = given->stored;
    int64_t strides[3] = {0};
    size_t count = 1;
    for (size_t i = given->rank; i-- > 0; count *= (size_t)stored[i]) {
        strides[i] = (int64_t)count;
    }
    uint8_t *data = memory_for(count * given->width + 8);
    for (size_t i = 0; i < count * given->width; i += 8) {
        wm_store_le(data + i, 8, random_below(UINT64_MAX));
    }
    wm_text file = one_tensor_file(given->dtype, stored, given->rank, data, count * given->width);
    sample made = {.store = new_rough_store(), .expected = memory_for(count * given->width)};
    made.store->gap = 4;
    const wm_model *model = open_in(&made.store->store, write_file(file.data, file.size), 0);
    CHECK_OK(wm_make_transpose(&scratch, wm_model_find(model, "t"), given->order, &made.tensor,
                               &last_error));
    const uint8_t *order = given->order;
    uint8_t *out = made.expected;
    for (int64_t i = 0; i < stored[order[0]]; i++) {
        for (int64_t j = 0; j < stored[order[1]]; j++) {
            for (int64_t k = 0; k < (given->rank == 3 ? stored[order[2]] : 1); k++) {
                int64_t at = i * strides[order[0]] + j * strides[order[1]] + k * strides[order[2]];
                memcpy(out, data + (size_t)at * given->width, given->width);
                out += given->width;
            }
        }
    }
    return made;
}

static bool compare_next(void *context, const void *data, size_t size)
{
    const uint8_t **expected = context;
    CHECK(memcmp(data, *expected, size) == 0);
    *expected += size;
    return true;
}

/* With this budget, each sample is several bands. */
static wm_read_options tight(uint32_t threads)
{
    return (wm_read_options){
        .struct_size = sizeof(wm_read_options), .threads = threads, .memory_budget = 4 * MIB};
}

static void every_layout_comes_in_order_and_is_read_once(void)
{
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        on_case("layout %zu", i);
        sample made = make_sample(&layouts[i]);
        CHECK(memcmp(read_all(made.tensor, NULL), made.expected, (size_t)made.tensor->bytes) == 0);
        wm_read_options options = tight(1 + (uint32_t)i % 3);
        const uint8_t *next = made.expected;
        atomic_store(&made.store->bytes, 0);
        CHECK_OK(wm_tensor_stream(made.tensor, compare_next, (void *)&next, &options, &last_error));
        CHECK(next == made.expected + made.tensor->bytes);
        /* Where a band is less than a row, the gaps between its values are read through. */
        CHECK(atomic_load(&made.store->bytes) <=
              (layouts[i].stored[1] == 3 ? 3 : 1) * made.tensor->bytes);
    }
}

static void a_band_makes_for_few_reads(void)
{
    sample made = make_sample(&layouts[1]);
    uint64_t digest = 0;
    atomic_store(&made.store->reads, 0);
    CHECK_OK(wm_tensor_stream(made.tensor, digest_bytes, &digest, NULL, &last_error));
    CHECK(atomic_load(&made.store->reads) < 50);
}

static wm_status compare_sides(void *context, const wm_tile *tile, wm_error *error)
{
    const uint8_t *expected = (const uint8_t *)context + tile->offset;
    bool same = memcmp(tile->data, expected, tile->size) == 0;
    for (size_t i = 0; i < tile->size / 2; i++) {
        same = same && wm_load16(tile->partner_data + 4 * i) == wm_load16(expected + 2 * i);
    }
    return same ? WM_STATUS_OK : FAIL(error, WM_ERR_FORMAT, "a tile differs");
}

static void even_tiles_straddle_the_bands_of_both_sides(void)
{
    sample made = make_sample(&(layout){"I16", 2, 2, {1031, 4099}, {1, 0}});
    wm_tensor *wide;
    CHECK_OK(wm_make_cast(&scratch, made.tensor, WM_DTYPE_I32, 0, &wide, &last_error));
    wm_reading reading = {.requests =
                              (wm_read_request[]){{.tensor = made.tensor}, {.tensor = made.tensor}},
                          .count = 2,
                          .is_even = true,
                          .partners = (const wm_tensor *[]){wide, wide},
                          .consume = compare_sides,
                          .context = made.expected};
    wm_read_options options = tight(3);
    CHECK_OK(wm_read(&reading, &options, &last_error));
}

static void a_failure_frees_the_workers_that_wait(void)
{
    sample made = make_sample(&layouts[4]);
    wm_read_options options = tight(4);
    for (uint64_t failing = 1; failing < 3000; failing *= 3) {
        on_case("read %" PRIu64, failing);
        uint64_t digest = 0;
        atomic_store(&made.store->reads, 0);
        made.store->failing_read = failing;
        CHECK_FAILS(wm_tensor_stream(made.tensor, digest_bytes, &digest, &options, &last_error),
                    WM_ERR_IO, "injected fault");
    }
}

void run_tests(void)
{
    RUN(every_layout_comes_in_order_and_is_read_once);
    RUN(a_band_makes_for_few_reads);
    RUN(even_tiles_straddle_the_bands_of_both_sides);
    RUN(a_failure_frees_the_workers_that_wait);
}
