/* A weighted sum of tensors, in F32, added from first to last. */
#include "base/bytes.h"
#include "tensor/fill.h"

/* A sum that is a term of another is filled by recursion. */
enum {
    MAX_DEPTH = 32
};

typedef struct sum {
    VECTOR(wm_term) terms; /* all F32 */
    unsigned depth;
} sum;

static void multiply(uint8_t *values, size_t bytes, float weight)
{
    for (size_t at = 0; at < bytes; at += sizeof(float)) {
        wm_store_float(values + at, weight * wm_load_float(values + at));
    }
}

static void add_weighted(uint8_t *restrict sums, const uint8_t *restrict values, size_t bytes,
                         float weight)
{
    for (size_t at = 0; at < bytes; at += sizeof(float)) {
        wm_store_float(sums + at, wm_load_float(sums + at) + weight * wm_load_float(values + at));
    }
}

static uint64_t cover_sum(const wm_tensor *tensor, wm_region *region)
{
    return wm_region_bytes(region, tensor->dtype);
}

static wm_status fill_sum(const wm_tensor *tensor, const wm_region *region, wm_worker *worker)
{
    const sum *self = tensor->detail;
    const wm_term *terms = self->terms.items;
    size_t bytes = (size_t)wm_region_bytes(region, WM_DTYPE_F32);
    TRY(wm_fill(terms[0].tensor, region, worker));
    if (terms[0].weight != 1) {
        multiply(region->out, bytes, (float)terms[0].weight);
    }
    uint8_t *scratch;
    wm_region next;
    TRY(wm_worker_alloc(worker, bytes, &scratch));
    wm_region_copy(&next, region);
    wm_region_pack(&next, WM_DTYPE_F32, scratch);
    for (size_t i = 1; i < self->terms.count; i++) {
        TRY(wm_fill(terms[i].tensor, &next, worker));
        add_weighted(region->out, scratch, bytes, (float)terms[i].weight);
    }
    return WM_STATUS_OK;
}

static const wm_tensor_kind kind = {.fill = fill_sum, .cover = cover_sum};

/* (a + b) + c is a + b + c to the bit, so a running total does not nest. */
static wm_status add_term(wm_arena *arena, sum *self, wm_term term, wm_error *error)
{
    const sum *inner = term.tensor->kind == &kind ? term.tensor->detail : NULL;
    if (inner && !self->terms.count && term.weight == 1) {
        self->depth = inner->depth;
        TRY_ALLOC(VECTOR_APPEND(arena, &self->terms, &inner->terms), error);
        return WM_STATUS_OK;
    }
    if (inner && inner->depth >= self->depth) {
        self->depth = inner->depth + 1;
    }
    if (self->depth > MAX_DEPTH) {
        return FAIL(error, WM_ERR_LIMIT,
                    "sums of %.200s are nested over %d deep. Give each tensor its weight, and add "
                    "those.",
                    term.tensor->name, MAX_DEPTH);
    }
    wm_tensor *floats;
    TRY(wm_make_cast(arena, term.tensor, WM_DTYPE_F32, 0, &floats, error));
    TRY_ALLOC(VECTOR_PUSH(arena, &self->terms, (wm_term){floats, term.weight}), error);
    return WM_STATUS_OK;
}

wm_status wm_make_sum(wm_arena *arena, const wm_term *terms, size_t count, wm_tensor **result,
                      wm_error *error)
{
    const wm_tensor *first = terms[0].tensor;
    sum *self = ARENA_NEW(arena, sum);
    TRY_ALLOC(self, error);
    for (size_t i = 0; i < count; i++) {
        const wm_tensor *other = terms[i].tensor;
        if (!wm_same_shape(first, other)) {
            return FAIL(error, WM_ERR_ARGUMENT, "%.200s is %s and %.200s is %s, which have no sum",
                        first->name, wm_format_shape(first->shape, first->rank).text, other->name,
                        wm_format_shape(other->shape, other->rank).text);
        }
        TRY(add_term(arena, self, terms[i], error));
    }
    TRY(wm_tensor_derive(arena, first, &kind, WM_DTYPE_F32, first->shape, first->rank, result,
                         error));
    (*result)->detail = self;
    (*result)->flags |= WM_TENSOR_COMPUTED;
    for (size_t i = 0; i < self->terms.count; i++) {
        wm_tensor_add_input(*result, self->terms.items[i].tensor);
    }
    return WM_STATUS_OK;
}
