/* Reorders the rows of each attention head from Hugging Face's order, in which a rotary pair is
 * half a head apart, to Meta's and ggml's, in which it is adjacent: row 2i + p of a head of size D
 * comes from row p D / 2 + i. */
#include "base/checked.h"
#include "tensor/fill.h"
#include "tensor/strided.h"

typedef struct rotary {
    const wm_tensor *base;
    int64_t head_size;
} rotary;

/* Fetches whole heads as they lie, and reorders them in memory. */
static wm_status fill_heads(const rotary *self, const wm_region *region, int64_t done,
                            int64_t heads, wm_worker *worker)
{
    int64_t size = self->head_size;
    size_t used = worker->used;
    wm_region stored;
    wm_region_copy(&stored, region);
    stored.axes[0].start += done;
    stored.axes[0].count = heads * size;
    TRY(wm_fill_scratch(self->base, &stored, worker));
    int64_t from = stored.axes[0].stride;
    int64_t to = region->axes[0].stride;
    wm_walk walk;
    wm_walk_start(&walk, wm_dtypes[self->base->dtype].block_bytes, region->out + done * to);
    wm_walk_add(&walk, heads, size * from, size * to);
    wm_walk_add(&walk, 2, size / 2 * from, to);
    wm_walk_add(&walk, size / 2, from, 2 * to);
    if (region->rank == 2) {
        wm_walk_add(&walk, region->axes[1].count, stored.axes[1].stride, region->axes[1].stride);
    }
    wm_walk_simplify(&walk);
    wm_walk_copy(walk.legs, walk.count, walk.run, stored.out, walk.to);
    worker->used = used;
    return WM_STATUS_OK;
}

static wm_status fill_rotary(const wm_tensor *tensor, const wm_region *region, wm_worker *worker)
{
    const rotary *self = tensor->detail;
    const wm_axis *rows = &region->axes[0];
    int64_t size = self->head_size;
    wm_region piece;
    wm_region_copy(&piece, region);
    for (int64_t done = 0; done < rows->count;) {
        int64_t in_head = (rows->start + done * rows->step) % size;
        uint64_t head_bytes =
            wm_region_bytes(region, tensor->dtype) / (uint64_t)rows->count * (uint64_t)size;
        int64_t heads = (int64_t)wm_min((uint64_t)((rows->count - done) / size),
                                        wm_worker_room(worker) / head_bytes);
        if (tensor->flags & WM_TENSOR_REMOTE && heads && !in_head && rows->step == 1) {
            TRY(fill_heads(self, region, done, heads, worker));
            done += heads * size;
            continue;
        }
        int64_t count = (int64_t)wm_min((uint64_t)(rows->count - done),
                                        (uint64_t)((size - 1 - in_head) / rows->step + 1));
        /* Within a head, every second row wanted is evenly spaced in the base. */
        for (int64_t first = 0; first < 2 && first < count; first++) {
            int64_t row = rows->start + (done + first) * rows->step;
            int64_t from = row - row % size + row % 2 * (size / 2) + row % size / 2;
            piece.out = region->out + (done + first) * rows->stride;
            piece.axes[0] = (wm_axis){from, (count - first + 1) / 2, rows->step, 2 * rows->stride};
            TRY(wm_fill(self->base, &piece, worker));
        }
        done += count;
    }
    return WM_STATUS_OK;
}

wm_status wm_make_rotary(wm_arena *arena, const wm_tensor *base, int64_t head_size,
                         wm_tensor **result, wm_error *error)
{
    static const wm_tensor_kind kind = {.fill = fill_rotary};
    if (!base->dtype || !base->rank || base->rank > 2 || head_size < 2 || head_size % 2 ||
        base->shape[0] % head_size || wm_dtypes[base->dtype].block_values > 1) {
        return FAIL(error, WM_ERR_FORMAT,
                    "%.200s is %s %s, which is not heads of %" PRId64
                    " rows. Check that the config belongs to these weights.",
                    base->name, wm_tensor_dtype_name(base),
                    wm_shape_words(base->shape, base->rank).text, head_size);
    }
    TRY(wm_tensor_derive(arena, base, &kind, base->dtype, base->shape, base->rank, result, error));
    (*result)->detail = wm_arena_copy(arena, &(rotary){base, head_size}, sizeof(rotary));
    TRY_ALLOC((*result)->detail, error);
    return WM_STATUS_OK;
}
