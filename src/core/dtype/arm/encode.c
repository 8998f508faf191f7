/* The block encoders' NEON tier: lanes as four registers. */
#include "dtype/kernels.h"

#ifdef WM_HAVE_NEON
#include <arm_neon.h>

typedef float32x4x4_t lanes;

/* Returns the lanes that an expression in i gives for each register. */
#define RETURN_EACH(expression)       \
    lanes result;                     \
    for (size_t i = 0; i < 4; i++) {  \
        result.val[i] = (expression); \
    }                                 \
    return result

static inline lanes set1(float value)
{
    RETURN_EACH(vdupq_n_f32(value));
}

static inline lanes get(const float *values)
{
    RETURN_EACH(vld1q_f32(values + 4 * i));
}

static inline void put(float *values, lanes x)
{
    for (size_t i = 0; i < 4; i++) {
        vst1q_f32(values + 4 * i, x.val[i]);
    }
}

static inline lanes plus(lanes a, lanes b)
{
    RETURN_EACH(vaddq_f32(a.val[i], b.val[i]));
}

static inline lanes minus(lanes a, lanes b)
{
    RETURN_EACH(vsubq_f32(a.val[i], b.val[i]));
}

static inline lanes times(lanes a, lanes b)
{
    RETURN_EACH(vmulq_f32(a.val[i], b.val[i]));
}

static inline lanes divide(lanes a, lanes b)
{
    RETURN_EACH(vdivq_f32(a.val[i], b.val[i]));
}

static inline lanes square_root(lanes a)
{
    RETURN_EACH(vsqrtq_f32(a.val[i]));
}

static inline lanes if_greater(lanes a, lanes b, lanes yes, lanes no)
{
    RETURN_EACH(vbslq_f32(vcgtq_f32(a.val[i], b.val[i]), yes.val[i], no.val[i]));
}

/* NEON's own minimum and maximum treat NaN and signed zeros differently. */
static inline lanes lane_min(lanes a, lanes b)
{
    return if_greater(b, a, a, b);
}

static inline lanes lane_max(lanes a, lanes b)
{
    return if_greater(a, b, a, b);
}

static inline lanes look_up_lanes(const float *table, lanes index)
{
    uint8x16x4_t bytes = vld1q_u8_x4((const uint8_t *)table);
    for (size_t part = 0; part < 4; part++) {
        uint32x4_t places =
            vmlaq_n_u32(vdupq_n_u32(0x03020100), vcvtq_u32_f32(index.val[part]), 0x04040404);
        index.val[part] = vreinterpretq_f32_u8(vqtbl4q_u8(bytes, vreinterpretq_u8_u32(places)));
    }
    return index;
}

static inline void transpose(float32x4_t *rows)
{
    float32x4x2_t even = vzipq_f32(rows[0], rows[2]);
    float32x4x2_t odd = vzipq_f32(rows[1], rows[3]);
    for (size_t i = 0; i < 2; i++) {
        rows[2 * i] = vzip1q_f32(even.val[i], odd.val[i]);
        rows[2 * i + 1] = vzip2q_f32(even.val[i], odd.val[i]);
    }
}

static inline void load_runs(const float *values, size_t length, lanes *x)
{
    for (size_t part = 0; part < 4; part++) {
        for (size_t at = 0; at < length; at += 4) {
            float32x4_t rows[4];
            for (size_t i = 0; i < 4; i++) {
                rows[i] = vld1q_f32(values + (4 * part + i) * length + at);
            }
            transpose(rows);
            for (size_t i = 0; i < 4; i++) {
                x[at + i].val[part] = rows[i];
            }
        }
    }
}

static inline void store_runs(const lanes *q, size_t length, uint8_t *bytes)
{
    for (size_t part = 0; part < 4; part++) {
        for (size_t at = 0; at < length; at += 16) {
            /* Packing four values into each lane first leaves a quarter as much to transpose. */
            float32x4_t words[4];
            for (size_t word = 0; word < 4; word++) {
                int32x4_t packed = vdupq_n_s32(0);
                for (size_t i = 4; i-- > 0;) {
                    packed = vsliq_n_s32(vcvtq_s32_f32(q[at + 4 * word + i].val[part]), packed, 8);
                }
                words[word] = vreinterpretq_f32_s32(packed);
            }
            transpose(words);
            for (size_t i = 0; i < 4; i++) {
                vst1q_u8(bytes + (4 * part + i) * length + at, vreinterpretq_u8_f32(words[i]));
            }
        }
    }
}

#include "dtype/encode_lanes.h"

void wm_install_encoders_neon(wm_kernels *kernels)
{
    install_encoders(kernels);
}
#endif
