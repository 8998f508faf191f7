/* Pairs the tensors of two saves by name, and compares a row of each. Modification times cannot
 * tell whether they are the same, since a copy or a download gives them new ones. */
#include "open/other_saves.h"

#include <math.h>

#include "base/checked.h"
#include "dtype/minifloat.h"
#include "family/names.h"

enum {
    SAMPLE_VALUES = 1024
};

typedef struct pair {
    const wm_tensor *ours;
    const wm_tensor *theirs;
} pair;

typedef VECTOR(pair) pair_list;

/* PEFT inserts the adapter's name into module names, and strips it when it saves. */
static wm_short_name common_name(const wm_tensor *tensor)
{
    static const wm_family any_family = {0};
    wm_short_name name = wm_bare_name(&any_family, tensor->name);
    char *adapter = strstr(name.text, ".default.");
    if (adapter) {
        const char *rest = adapter + strlen(".default");
        memmove(adapter, rest, strlen(rest) + 1);
    }
    return name;
}

static bool has_floats(const wm_tensor *tensor)
{
    return tensor->bytes && (tensor->dtype == WM_DTYPE_F32 || tensor->dtype == WM_DTYPE_F16 ||
                             tensor->dtype == WM_DTYPE_BF16);
}

static bool are_comparable(const wm_tensor *a, const wm_tensor *b)
{
    return has_floats(a) && has_floats(b) && a->rank && wm_same_shape(a, b);
}

static wm_status find_pairs(const wm_catalog *ours, const wm_catalog *theirs, pair_list *pairs,
                            wm_error *error)
{
    wm_arena *arena = theirs->arena;
    NAME_MAP(const wm_tensor *) named = {0}; /* NULL for an ambiguous name */
    for (size_t i = 0; i < theirs->entries.count; i++) {
        const wm_tensor *tensor = theirs->entries.items[i].tensor;
        const wm_tensor **first =
            MAP_ADD(arena, &named, wm_text_of(common_name(tensor).text), tensor);
        TRY_ALLOC(first, error);
        *first = *first == tensor ? tensor : NULL;
    }
    for (size_t i = 0; i < ours->entries.count; i++) {
        const wm_tensor *tensor = ours->entries.items[i].tensor;
        const wm_tensor **other = MAP_FIND(&named, wm_text_of(common_name(tensor).text));
        if (other && *other && are_comparable(tensor, *other)) {
            TRY_ALLOC(VECTOR_PUSH(arena, pairs, (pair){tensor, *other}), error);
        }
    }
    return WM_STATUS_OK;
}

/* The start of the middle row. */
static wm_status read_sample(wm_arena *arena, const wm_tensor *tensor, float *values, size_t *count,
                             wm_error *error)
{
    wm_slice slices[WM_RANK_MAX];
    size_t last = tensor->rank - 1U;
    for (size_t axis = 0; axis < last; axis++) {
        int64_t middle = tensor->shape[axis] / 2;
        slices[axis] = (wm_slice){WM_SLICE_RANGE, middle, middle + 1, 1};
    }
    *count = (size_t)wm_min((uint64_t)tensor->shape[last], SAMPLE_VALUES);
    slices[last] = (wm_slice){WM_SLICE_RANGE, 0, (int64_t)*count, 1};
    wm_tensor *row;
    wm_tensor *floats;
    TRY(wm_make_slice(arena, tensor, slices, tensor->rank, &row, error));
    TRY(wm_make_cast(arena, row, WM_DTYPE_F32, 0, &floats, error));
    return wm_tensor_read(floats, values, *count * sizeof *values, NULL, error);
}

static float rounded(float value, wm_dtype dtype)
{
    bool fits = true;
    if (dtype == WM_DTYPE_F16) {
        return wm_minifloat_decode(MINIFLOAT_F16, wm_minifloat_encode(MINIFLOAT_F16, value, &fits));
    }
    if (dtype == WM_DTYPE_BF16) {
        uint32_t bits = wm_bf16_encode(value, &fits) << 16;
        memcpy(&value, &bits, sizeof value);
    }
    return value;
}

static bool rounds_to(const float *exact, const float *copy, size_t count, wm_dtype dtype)
{
    for (size_t i = 0; i < count; i++) {
        if (rounded(exact[i], dtype) != copy[i] && !(isnan(exact[i]) && isnan(copy[i]))) {
            return false;
        }
    }
    return true;
}

static wm_status compare_pair(wm_arena *arena, const pair *tensors, bool *is_same, wm_error *error)
{
    static const wm_dtype precisions[] = {WM_DTYPE_F32, WM_DTYPE_BF16, WM_DTYPE_F16};
    float ours[SAMPLE_VALUES];
    float theirs[SAMPLE_VALUES];
    size_t count;
    TRY(read_sample(arena, tensors->ours, ours, &count, error));
    TRY(read_sample(arena, tensors->theirs, theirs, &count, error));
    *is_same = false;
    for (size_t i = 0; !*is_same && i < COUNT_OF(precisions); i++) {
        *is_same = rounds_to(ours, theirs, count, precisions[i]) ||
                   rounds_to(theirs, ours, count, precisions[i]);
    }
    return WM_STATUS_OK;
}

wm_status wm_compare_weights(const wm_catalog *ours, const wm_catalog *theirs, size_t most,
                             wm_comparison *result, wm_error *error)
{
    pair_list pairs = {0};
    *result = (wm_comparison){0};
    TRY(find_pairs(ours, theirs, &pairs, error));
    size_t count = (size_t)wm_min(pairs.count, most);
    for (size_t i = 0; i < count && !result->differing; i++) {
        /* Evenly spread, since a run may train only some layers. */
        const pair *tensors = &pairs.items[(uint64_t)i * pairs.count / count];
        bool is_same;
        TRY(compare_pair(theirs->arena, tensors, &is_same, error));
        result->same_count += is_same;
        result->differing = is_same ? NULL : tensors->ours->name;
    }
    return WM_STATUS_OK;
}
