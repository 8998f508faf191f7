/* The grids of the IQ2 and IQ3 types. The layouts are in decode_codebook.c. */
#include "dtype/codebooks.h"
#include "dtype/grids.h"

enum {
    OCTETS = 32
};

static unsigned code_of(const uint8_t *codes, size_t octet, size_t which)
{
    return codes[octet * WM_OCTET + which];
}

/* Four octets' signs, less the eighth of each, and their scale. */
static void pack_signs_and_scale(const uint8_t *codes, const uint8_t *scales, size_t run,
                                 uint8_t *out)
{
    uint32_t word = (uint32_t)scales[run] << 28;
    for (size_t i = 0; i < 4; i++) {
        word |= (code_of(codes, 4 * run + i, WM_OCTET_SIGNS) & 127) << (7 * i);
    }
    wm_store_le(out, 4, word);
}

static void pack_scales(const uint8_t *scales, size_t count, uint8_t *out)
{
    for (size_t i = 0; i < count; i += 2) {
        out[i / 2] = (uint8_t)(scales[i] | scales[i + 1] << 4);
    }
}

/* Two bits for each octet: those of its index, or one for each of its two. */
static void pack_high_bits(const uint8_t *codes, uint8_t *out)
{
    memset(out, 0, OCTETS / 4);
    for (size_t i = 0; i < OCTETS; i++) {
        unsigned bits =
            code_of(codes, i, WM_OCTET_HIGH_BITS) | code_of(codes, i, WM_OCTET_HIGH_BITS + 1) << 1;
        out[i / 4] |= (uint8_t)(bits << (i % 4 * 2));
    }
}

/* So many codes of each octet, from `which` on. */
static void gather(const uint8_t *codes, size_t octets, size_t which, size_t count, uint8_t *out)
{
    for (size_t i = 0; i < octets; i++) {
        memcpy(out + i * count, codes + i * WM_OCTET + which, count);
    }
}

static void pack_IQ2_XXS(const uint8_t *codes, const uint8_t *scales, const uint8_t *minimums,
                         uint8_t *block)
{
    (void)minimums;
    for (size_t run = 0; run < 8; run++) {
        gather(codes + 32 * run, 4, WM_OCTET_INDEX, 1, block + 2 + 8 * run);
        pack_signs_and_scale(codes, scales, run, block + 6 + 8 * run);
    }
}

static void pack_IQ2_XS(const uint8_t *codes, const uint8_t *scales, const uint8_t *minimums,
                        uint8_t *block)
{
    (void)minimums;
    gather(codes, OCTETS, WM_OCTET_INDEX, 2, block + 2);
    for (size_t i = 0; i < OCTETS; i++) {
        block[3 + 2 * i] = (uint8_t)(code_of(codes, i, WM_OCTET_HIGH_BITS) |
                                     code_of(codes, i, WM_OCTET_SIGNS) << 1);
    }
    pack_scales(scales, 16, block + 66);
}

static void pack_IQ2_S(const uint8_t *codes, const uint8_t *scales, const uint8_t *minimums,
                       uint8_t *block)
{
    (void)minimums;
    gather(codes, OCTETS, WM_OCTET_INDEX, 1, block + 2);
    gather(codes, OCTETS, WM_OCTET_SIGNS, 1, block + 34);
    pack_high_bits(codes, block + 66);
    pack_scales(scales, 16, block + 74);
}

static void pack_IQ3_XXS(const uint8_t *codes, const uint8_t *scales, const uint8_t *minimums,
                         uint8_t *block)
{
    (void)minimums;
    gather(codes, OCTETS, WM_OCTET_INDEX, 2, block + 2);
    for (size_t run = 0; run < 8; run++) {
        pack_signs_and_scale(codes, scales, run, block + 66 + 4 * run);
    }
}

static void pack_IQ3_S(const uint8_t *codes, const uint8_t *scales, const uint8_t *minimums,
                       uint8_t *block)
{
    (void)minimums;
    gather(codes, OCTETS, WM_OCTET_INDEX, 2, block + 2);
    pack_high_bits(codes, block + 66);
    gather(codes, OCTETS, WM_OCTET_SIGNS, 1, block + 74);
    pack_scales(scales, 8, block + 106);
}

/* The levels include the factor by which a type multiplies its scales. IQ2 has no fourth. */
#define IQ2_LEVELS          \
    8, 2,                   \
    {                       \
        2, 6.25F, 10.75F, 0 \
    }

#define GRID(type, size, ...)                                                                   \
    {                                                                                           \
        .dtype = WM_DTYPE_##type, .kind = WM_GRID_CODEBOOK, .run = (size), .most_multiple = 15, \
        .trials = 5, .pack = pack_##type, .codebook = &(const wm_codebook)                      \
        {                                                                                       \
            __VA_ARGS__                                                                         \
        }                                                                                       \
    }

static const wm_grid grids[] = {
    GRID(IQ2_XXS, 32, wm_iq2_xxs_codebook, 256, IQ2_LEVELS, 5.7F, true),
    GRID(IQ2_XS, 16, wm_iq2_xs_codebook, 512, IQ2_LEVELS, 5.8F, true),
    GRID(IQ2_S, 16, wm_iq2_s_codebook, 1024, IQ2_LEVELS, 5.9F, false),
    GRID(IQ3_XXS, 32, wm_iq3_xxs_codebook, 256, 4, 3, {2, 6, 10, 14, 18, 22, 26, 31}, 13.6F, true),
    GRID(IQ3_S, 32, wm_iq3_s_codebook, 512, 4, 3, {2, 6, 10, 14, 18, 22, 26, 30}, 13.3F, false),
};

const wm_grid *wm_codebook_grid_of(wm_dtype dtype)
{
    for (size_t i = 0; i < COUNT_OF(grids); i++) {
        if (grids[i].dtype == dtype) {
            return &grids[i];
        }
    }
    return NULL;
}
