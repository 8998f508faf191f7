/* Zarr needs every chunk at full size, the last one too. So either the chunks divide the axis, or
 * the last one runs on into the bytes that follow, which readers drop as padding. */
#include "zarr/chunks.h"

#include "base/checked.h"

enum {
    MAX_SMALL_CHUNKS = 1 << 18
};

static uint64_t chunk_count(uint64_t extent, uint64_t wanted, uint64_t spare_positions)
{
    for (uint64_t away = 0; away <= wanted; away++) {
        if (extent % (wanted + away) == 0) {
            return wanted + away;
        }
        if (3 * away <= wanted && extent % (wanted - away) == 0) {
            return wanted - away;
        }
    }
    if (wm_round_up(extent, wm_divide_up(extent, wanted)) - extent <= spare_positions) {
        return wanted;
    }
    /* Prefer many small chunks to one, with which reading a row reads the whole tensor. */
    for (uint64_t count = 2 * wanted; count <= wm_min(extent, MAX_SMALL_CHUNKS); count++) {
        if (extent % count == 0) {
            return count;
        }
    }
    while (extent % wanted) {
        wanted--;
    }
    return wanted;
}

wm_chunking wm_choose_chunks(const wm_tensor *tensor, uint64_t width, uint64_t target,
                             uint64_t room)
{
    wm_chunking cut = {.length = 1, .unit_bytes = width, .per_line = 1};
    if (!tensor->rank || !tensor->bytes) {
        return cut;
    }
    cut.axis = tensor->rank - 1U;
    while (cut.axis > 0 && (uint64_t)tensor->shape[cut.axis] <= target / cut.unit_bytes) {
        cut.unit_bytes *= (uint64_t)tensor->shape[cut.axis--];
    }
    uint64_t extent = (uint64_t)tensor->shape[cut.axis];
    uint64_t ideal = wm_max(target / cut.unit_bytes, 1);
    uint64_t wanted = wm_max(extent / ideal + (extent % ideal > ideal / 2), 1);
    cut.length = wm_divide_up(extent, chunk_count(extent, wanted, room / cut.unit_bytes));
    cut.per_line = wm_divide_up(extent, cut.length);
    return cut;
}
