/* ggml's MXFP4 blocks, from codes and exponents that are separate tensors. A block is its exponent
 * and then 16 bytes, of which byte i has codes i and i + 16; in the separate tensor, it has codes
 * 2i and 2i + 1. In both, the low nibble comes first. */
#include "tensor/fill.h"

enum {
    BLOCK_VALUES = 32,
    CODE_BYTES = BLOCK_VALUES / 2
};

typedef struct mxfp4_parts {
    const wm_tensor *codes;
    const wm_tensor *exponents;
} mxfp4_parts;

static uint64_t cover_blocks(const wm_tensor *tensor, wm_region *region)
{
    return wm_region_bytes(region, tensor->dtype);
}

static void repack(uint8_t exponent, const uint8_t *restrict codes, uint8_t *restrict block)
{
    *block++ = exponent;
    for (size_t i = 0; i < CODE_BYTES / 2; i++) {
        unsigned early = codes[i];
        unsigned late = codes[i + CODE_BYTES / 2];
        block[2 * i] = (uint8_t)((early & 0x0F) | late << 4);
        block[2 * i + 1] = (uint8_t)(early >> 4 | (late & 0xF0));
    }
}

static wm_status fill_blocks(const wm_tensor *tensor, const wm_region *region, wm_worker *worker)
{
    const mxfp4_parts *self = tensor->detail;
    wm_region exponents;
    wm_region codes;
    wm_region_copy(&exponents, region);
    exponents.axes[region->rank - 1].start /= BLOCK_VALUES;
    exponents.axes[region->rank - 1].count /= BLOCK_VALUES;
    wm_region_copy(&codes, &exponents);
    codes.axes[codes.rank++] = (wm_axis){0, CODE_BYTES, 1, 0};
    TRY(wm_fill_scratch(self->exponents, &exponents, worker));
    TRY(wm_fill_scratch(self->codes, &codes, worker));
    size_t count = (size_t)wm_region_values(&exponents);
    for (size_t i = 0; i < count; i++) {
        repack(exponents.out[i], codes.out + i * CODE_BYTES, region->out + i * (1 + CODE_BYTES));
    }
    return WM_STATUS_OK;
}

wm_status wm_make_mxfp4(wm_arena *arena, const wm_tensor *codes, const wm_tensor *exponents,
                        wm_tensor **blocks, wm_error *error)
{
    static const wm_tensor_kind kind = {.fill = fill_blocks, .cover = cover_blocks};
    int64_t shape[WM_RANK_MAX];
    memcpy(shape, exponents->shape, exponents->rank * sizeof *shape);
    shape[exponents->rank - 1] *= BLOCK_VALUES;
    TRY(wm_tensor_derive(arena, codes, &kind, WM_DTYPE_MXFP4, shape, exponents->rank, blocks,
                         error));
    (*blocks)->detail = wm_arena_copy(arena, &(mxfp4_parts){codes, exponents}, sizeof(mxfp4_parts));
    TRY_ALLOC((*blocks)->detail, error);
    wm_tensor_add_input(*blocks, exponents);
    return WM_STATUS_OK;
}

/* ---- Floats tagged with their MXFP4 form ---- */

typedef struct two_forms {
    const wm_tensor *floats;
    const wm_tensor *blocks;
} two_forms;

static wm_status fill_floats(const wm_tensor *tensor, const wm_region *region, wm_worker *worker)
{
    const two_forms *self = tensor->detail;
    return wm_fill(self->floats, region, worker);
}

static const wm_tensor_kind two_forms_kind = {.fill = fill_floats};

wm_status wm_offer_transposed_blocks(wm_arena *arena, const wm_tensor *floats,
                                     const wm_tensor *blocks, wm_tensor **result, wm_error *error)
{
    TRY(wm_tensor_derive(arena, floats, &two_forms_kind, floats->dtype, floats->shape, floats->rank,
                         result, error));
    (*result)->detail = wm_arena_copy(arena, &(two_forms){floats, blocks}, sizeof(two_forms));
    TRY_ALLOC((*result)->detail, error);
    return WM_STATUS_OK;
}

const wm_tensor *wm_transposed_blocks(const wm_tensor *tensor)
{
    return tensor->kind == &two_forms_kind ? ((const two_forms *)tensor->detail)->blocks : NULL;
}
