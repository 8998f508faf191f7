/* Random compositions of views and casts equal a naive evaluator, whatever the tiling. */
#include "fixtures.h"

enum {
    MOST_AXES = 4
};

/* A tensor, and beside it its values worked out one at a time. */
typedef struct pair {
    const wm_tensor *tensor;
    float *values;
} pair;

/* The values of `view`, whose first is base[origin] and whose axes have these strides there. */
static pair evaluate(const wm_tensor *view, const float *base, int64_t origin,
                     const int64_t *strides)
{
    uint64_t count = wm_tensor_value_count(view);
    float *values = memory_for(4 * count);
    for (uint64_t i = 0; i < count; i++) {
        int64_t from = origin;
        int64_t rest = (int64_t)i;
        for (size_t axis = view->rank; axis-- > 0; rest /= view->shape[axis]) {
            from += rest % view->shape[axis] * strides[axis];
        }
        values[i] = base[from];
    }
    return (pair){view, values};
}

static int64_t stride_of(const wm_tensor *tensor, size_t axis)
{
    int64_t stride = 1;
    while (++axis < tensor->rank) {
        stride *= tensor->shape[axis];
    }
    return stride;
}

static pair random_slice(pair base)
{
    wm_slice slices[MOST_AXES];
    int64_t strides[MOST_AXES] = {0};
    int64_t origin = 0;
    size_t kept = 0;
    for (size_t axis = 0; axis < base.tensor->rank; axis++) {
        int64_t extent = base.tensor->shape[axis];
        int64_t low = (int64_t)random_below((uint64_t)extent / 4 + 1);
        int64_t high = extent - (int64_t)random_below((uint64_t)extent / 4 + 1);
        int64_t step = random_below(2) ? 1 : (int64_t)random_below(3) + 1;
        if (random_below(8) == 0) {
            slices[axis] = (wm_slice){.kind = WM_SLICE_INDEX, .start = low};
        } else {
            slices[axis] =
                random_below(4) ? range(low, high, step) : range(high - 1, low - 1 - extent, -step);
            strides[kept++] = slices[axis].step * stride_of(base.tensor, axis);
        }
        origin += slices[axis].start * stride_of(base.tensor, axis);
    }
    wm_tensor *view;
    CHECK_OK(wm_make_slice(&scratch, base.tensor, slices, base.tensor->rank, &view, &last_error));
    return evaluate(view, base.values, origin, strides);
}

static pair random_transpose(pair base)
{
    uint8_t order[MOST_AXES] = {0};
    for (uint8_t axis = 0; axis < base.tensor->rank; axis++) {
        size_t other = (size_t)random_below(axis + 1U);
        order[axis] = order[other];
        order[other] = axis;
    }
    int64_t strides[MOST_AXES] = {0};
    for (size_t axis = 0; axis < base.tensor->rank; axis++) {
        strides[axis] = stride_of(base.tensor, order[axis]);
    }
    wm_tensor *view;
    CHECK_OK(wm_make_transpose(&scratch, base.tensor, order, &view, &last_error));
    return evaluate(view, base.values, 0, strides);
}

/* Joins a tensor, a reversed view of it, and itself again. */
static pair random_concat(pair base)
{
    if (!base.tensor->rank || wm_tensor_value_count(base.tensor) > 500000) {
        return base;
    }
    size_t axis = (size_t)random_below(base.tensor->rank);
    wm_slice slices[MOST_AXES] = {ALL, ALL, ALL, ALL};
    slices[axis].step = -1;
    wm_tensor *reversed;
    wm_tensor *joined;
    CHECK_OK(wm_make_slice(&scratch, base.tensor, slices, axis + 1, &reversed, &last_error));
    CHECK_OK(wm_make_concat(&scratch, (const wm_tensor *[]){base.tensor, reversed, base.tensor}, 3,
                            axis, &joined, &last_error));
    float *values = memory_for(4 * wm_tensor_value_count(joined));
    int64_t inner = stride_of(base.tensor, axis);
    int64_t extent = base.tensor->shape[axis];
    for (int64_t i = 0; i < (int64_t)wm_tensor_value_count(joined); i++) {
        int64_t along = i / inner % (3 * extent);
        int64_t from = along / extent == 1 ? 2 * extent - 1 - along : along % extent;
        values[i] = base.values[(i / inner / (3 * extent) * extent + from) * inner + i % inner];
    }
    return (pair){joined, values};
}

static pair random_split(pair base)
{
    if (!base.tensor->rank || base.tensor->rank == MOST_AXES) {
        return base;
    }
    size_t axis = (size_t)random_below(base.tensor->rank);
    int64_t inner = 1 + (int64_t)random_below(12);
    while (base.tensor->shape[axis] % inner) {
        inner--;
    }
    wm_tensor *split;
    CHECK_OK(wm_make_split(&scratch, base.tensor, axis, inner, &split, &last_error));
    return (pair){split, base.values};
}

static pair random_merge(pair base)
{
    if (base.tensor->rank < 2) {
        return base;
    }
    wm_tensor *merged;
    CHECK_OK(wm_make_merged(&scratch, base.tensor, (size_t)random_below(base.tensor->rank - 1U),
                            &merged, &last_error));
    return (pair){merged, base.values};
}

static pair cast_to(pair base, wm_dtype dtype)
{
    wm_tensor *cast;
    CHECK_OK(wm_make_cast(&scratch, base.tensor, dtype, 0, &cast, &last_error));
    return (pair){cast, base.values};
}

static pair random_cast(pair base)
{
    return cast_to(base, random_below(2) ? WM_DTYPE_F64 : WM_DTYPE_F32);
}

static pair random_tensor(void)
{
    static const uint64_t widest[MOST_AXES + 1] = {0, 300000, 900, 90, 24};
    size_t rank = (size_t)random_below(MOST_AXES + 1);
    int64_t shape[MOST_AXES];
    size_t count = 1;
    for (size_t axis = 0; axis < rank; axis++) {
        shape[axis] = 1 + (int64_t)random_below(widest[rank]);
        count *= (size_t)shape[axis];
    }
    float *values = memory_for(4 * count);
    for (size_t i = 0; i < count; i++) {
        values[i] = (float)i;
    }
    return (pair){tensor_in_memory("F32", shape, rank, counting_floats(count), 4 * count), values};
}

static bool append(void *builder, const void *data, size_t size)
{
    wm_builder_add(builder, data, size);
    return true;
}

static void check_values(pair expected, const wm_read_options *options)
{
    const uint8_t *got = read_all(expected.tensor, options);
    for (uint64_t i = 0; i < wm_tensor_value_count(expected.tensor); i++) {
        CHECK(float_at(got, i) == expected.values[i]);
    }
    wm_builder streamed = {.arena = &scratch};
    CHECK_OK(wm_tensor_stream(expected.tensor, append, &streamed, options, &last_error));
    CHECK(streamed.items && streamed.count == expected.tensor->bytes &&
          memcmp(streamed.items, got, streamed.count) == 0);
}

static void compositions_equal_a_naive_evaluator(void)
{
    static pair (*const steps[])(pair) = {random_slice, random_transpose, random_concat,
                                          random_cast,  random_split,     random_merge};
    static const uint64_t budgets[] = {0, 64 << 10, 1 << 20};
    for (unsigned round = 0; round < 600; round++) {
        on_case("round %u", round);
        pair current = random_tensor();
        for (uint64_t depth = random_below(8); depth > 0; depth--) {
            current = steps[random_below(COUNT_OF(steps))](current);
        }
        wm_read_options options = {.struct_size = sizeof options,
                                   .threads = 1 + round % 4,
                                   .memory_budget = budgets[round % 3]};
        check_values(cast_to(current, WM_DTYPE_F32), &options);
        wm_arena_free(&scratch);
    }
}

static void packed_values_are_sliced_through_a_cast(void)
{
    /* The codes 0 to 7 and then 1 to 4, in rows that do and do not end with a block. */
    static const uint8_t codes[] = {0x10, 0x32, 0x54, 0x76, 0x21, 0x43};
    static float values[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6, 0.5F, 1, 1.5F, 2};
    static const int64_t shapes[][2] = {{3, 4}, {4, 3}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        const wm_tensor *packed = tensor_in_memory("F4", shapes[i], 2, codes, sizeof codes);
        wm_tensor *view;
        CHECK_FAILS(
            wm_tensor_slice(packed, (wm_slice[]){ALL, range(1, 3, 1)}, 2, &view, &last_error),
            WM_ERR_ARGUMENT, "Cast it first");
        for (unsigned round = 0; round < 50; round++) {
            check_values(random_slice(cast_to((pair){packed, values}, WM_DTYPE_F32)), NULL);
        }
    }
}

void run_tests(void)
{
    RUN(compositions_equal_a_naive_evaluator);
    RUN(packed_values_are_sliced_through_a_cast);
}
