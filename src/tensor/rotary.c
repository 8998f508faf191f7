/* Reorders the rows of each attention head from Hugging Face's order, in which a rotary pair is
 * half a head apart, to Meta's and ggml's, in which it is adjacent: row 2i + p of a head of size D
 * comes from row p D / 2 + i. */
#include "base/checked.h"
#include "tensor/fill.h"

typedef struct rotary {
    const wm_tensor *base;
    int64_t head_size;
} rotary;

static wm_status fill_rotary(const wm_tensor *tensor, const wm_region *region, wm_worker *worker)
{
    const rotary *self = tensor->detail;
    const wm_axis *rows = &region->axes[0];
    int64_t size = self->head_size;
    wm_region piece;
    wm_region_copy(&piece, region);
    for (int64_t done = 0; done < rows->count;) {
        int64_t in_head = (rows->start + done * rows->step) % size;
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
    if (!base->dtype || !base->rank || head_size < 2 || head_size % 2 ||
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
