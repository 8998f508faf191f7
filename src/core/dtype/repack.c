/* Rewrites blocks from before GGUF in today's layout. Every integer stays as it is; a scale that
 * was F32 is rounded to F16. */
#include "dtype/blocks.h"
#include "dtype/convert.h"

static const struct {
    wm_dtype successor;
    uint8_t wide_scales; /* the number of F32 fields that the block begins with */
    bool in_pairs;       /* its last 16 bytes hold neighbouring values in each */
} layouts[WM_DTYPE_COUNT] = {
    [WM_DTYPE_Q4_0_V1] = {WM_DTYPE_Q4_0, 1, true},  [WM_DTYPE_Q4_0_V2] = {WM_DTYPE_Q4_0, 1, false},
    [WM_DTYPE_Q4_1_V1] = {WM_DTYPE_Q4_1, 2, true},  [WM_DTYPE_Q4_1_V2] = {WM_DTYPE_Q4_1, 2, false},
    [WM_DTYPE_Q5_0_V1] = {WM_DTYPE_Q5_0, 0, true},  [WM_DTYPE_Q5_1_V1] = {WM_DTYPE_Q5_1, 0, true},
    [WM_DTYPE_Q8_0_V1] = {WM_DTYPE_Q8_0, 1, false},
};

wm_dtype wm_successor_of(wm_dtype dtype)
{
    return layouts[dtype].successor;
}

bool wm_repack(wm_dtype from, const uint8_t *in, uint8_t *out, size_t blocks)
{
    size_t in_bytes = wm_dtypes[from].block_bytes;
    size_t out_bytes = wm_dtypes[layouts[from].successor].block_bytes;
    size_t scales = layouts[from].wide_scales;
    bool fits = true;
    for (; blocks > 0; blocks--, in += in_bytes, out += out_bytes) {
        for (size_t i = 0; i < scales; i++) {
            wm_store_le(out + 2 * i, 2,
                        wm_minifloat_encode(MINIFLOAT_F16, wm_load_float(in + 4 * i), &fits));
        }
        memcpy(out + 2 * scales, in + 4 * scales, in_bytes - 4 * scales);
        const uint8_t *pairs = in + in_bytes - 16;
        for (size_t i = 0; layouts[from].in_pairs && i < 16; i++) {
            out[out_bytes - 16 + i] = (uint8_t)((pairs[i / 2] >> (i % 2 * 4) & 15) |
                                                pairs[8 + i / 2] >> (i % 2 * 4) << 4);
        }
    }
    return fits;
}
