/* A vector of 4- or 8-bit codes, each replaced by its entry in a table of F32. Of two codes in a
 * byte, the high nibble comes first. */
#include "base/checked.h"
#include "tensor/fill.h"

typedef struct lookup {
    const wm_tensor *codes;
    const wm_tensor *table;
    int64_t per_byte;
} lookup;

static uint64_t cover_lookup(const wm_tensor *tensor, wm_region *region)
{
    const lookup *self = tensor->detail;
    wm_axis_align(&region->axes[0], self->per_byte, tensor->shape[0]);
    return (uint64_t)(region->axes[0].count / self->per_byte) + self->table->bytes;
}

static wm_status fill_lookup(const wm_tensor *tensor, const wm_region *region, wm_worker *worker)
{
    const lookup *self = tensor->detail;
    const wm_axis *axis = &region->axes[0];
    wm_region table;
    wm_region codes;
    wm_region_whole(&table, self->table);
    wm_region_whole(&codes, self->codes);
    codes.axes[0].start = axis->start / self->per_byte;
    codes.axes[0].count = (axis->count + self->per_byte - 1) / self->per_byte;
    TRY(wm_fill_scratch(self->table, &table, worker));
    TRY(wm_fill_scratch(self->codes, &codes, worker));
    for (size_t i = 0; i < (size_t)axis->count; i++) {
        size_t code = self->per_byte == 1 ? codes.out[i]
                                          : (unsigned)codes.out[i / 2] >> (i % 2 ? 0 : 4) & 15U;
        memcpy(region->out + 4 * i, table.out + 4 * code, 4);
    }
    return WM_STATUS_OK;
}

wm_status wm_make_lookup(wm_arena *arena, const wm_tensor *codes, unsigned bits, int64_t count,
                         const wm_tensor *table, wm_tensor **result, wm_error *error)
{
    static const wm_tensor_kind kind = {.fill = fill_lookup, .cover = cover_lookup};
    if (table->rank != 1 || table->shape[0] != 1 << bits) {
        return FAIL(error, WM_ERR_FORMAT,
                    "%.200s should list %d values, but has shape %s. Download the model again.",
                    table->name, 1 << bits, wm_format_shape(table->shape, table->rank).text);
    }
    int64_t length = (int64_t)wm_divide_up((uint64_t)count, 8 / bits);
    wm_tensor *bytes;
    wm_tensor *wide_table;
    TRY(wm_make_reinterpreted(arena, codes, WM_DTYPE_U8, &length, 1, &bytes, error));
    TRY(wm_make_cast(arena, table, WM_DTYPE_F32, 0, &wide_table, error));
    TRY(wm_tensor_derive(arena, bytes, &kind, WM_DTYPE_F32, &count, 1, result, error));
    (*result)->detail =
        wm_arena_copy(arena, &(lookup){bytes, wide_table, 8 / bits}, sizeof(lookup));
    TRY_ALLOC((*result)->detail, error);
    wm_tensor_add_input(*result, wide_table);
    return WM_STATUS_OK;
}
