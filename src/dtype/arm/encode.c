/* The block encoders' NEON tier: lanes as two registers. */
#include <arm_neon.h>

#include "dtype/kernels.h"

typedef float32x4x2_t lanes;

#define BOTH(operation, a, b) \
    ((lanes){{operation((a).val[0], (b).val[0]), operation((a).val[1], (b).val[1])}})

static inline lanes all(float value)
{
    return (lanes){{vdupq_n_f32(value), vdupq_n_f32(value)}};
}

static inline lanes get(const float *values)
{
    return (lanes){{vld1q_f32(values), vld1q_f32(values + 4)}};
}

static inline void put(float *values, lanes x)
{
    vst1q_f32(values, x.val[0]);
    vst1q_f32(values + 4, x.val[1]);
}

static inline lanes plus(lanes a, lanes b)
{
    return BOTH(vaddq_f32, a, b);
}

static inline lanes minus(lanes a, lanes b)
{
    return BOTH(vsubq_f32, a, b);
}

static inline lanes times(lanes a, lanes b)
{
    return BOTH(vmulq_f32, a, b);
}

static inline lanes over(lanes a, lanes b)
{
    return BOTH(vdivq_f32, a, b);
}

static inline lanes root(lanes a)
{
    return (lanes){{vsqrtq_f32(a.val[0]), vsqrtq_f32(a.val[1])}};
}

static inline lanes if_greater(lanes a, lanes b, lanes yes, lanes no)
{
    return (lanes){{vbslq_f32(vcgtq_f32(a.val[0], b.val[0]), yes.val[0], no.val[0]),
                    vbslq_f32(vcgtq_f32(a.val[1], b.val[1]), yes.val[1], no.val[1])}};
}

/* NEON's own minimum and maximum treat NaN and signed zeros otherwise. */
static inline lanes low(lanes a, lanes b)
{
    return if_greater(b, a, a, b);
}

static inline lanes high(lanes a, lanes b)
{
    return if_greater(a, b, a, b);
}

static inline lanes pick(const float *table, lanes index)
{
    uint8x16x4_t bytes = vld1q_u8_x4((const uint8_t *)table);
    for (size_t half = 0; half < 2; half++) {
        uint32x4_t places =
            vmlaq_n_u32(vdupq_n_u32(0x03020100), vcvtq_u32_f32(index.val[half]), 0x04040404);
        index.val[half] = vreinterpretq_f32_u8(vqtbl4q_u8(bytes, vreinterpretq_u8_u32(places)));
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
    for (size_t half = 0; half < 2; half++) {
        for (size_t at = 0; at < length; at += 4) {
            float32x4_t rows[4];
            for (size_t i = 0; i < 4; i++) {
                rows[i] = vld1q_f32(values + (4 * half + i) * length + at);
            }
            transpose(rows);
            for (size_t i = 0; i < 4; i++) {
                x[at + i].val[half] = rows[i];
            }
        }
    }
}

static inline void store_runs(const lanes *q, size_t length, uint8_t *bytes)
{
    for (size_t half = 0; half < 2; half++) {
        for (size_t at = 0; at < length; at += 16) {
            /* Four values go into the bytes of each lane, which leaves a quarter as much to turn.
             */
            float32x4_t words[4];
            for (size_t word = 0; word < 4; word++) {
                int32x4_t packed = vdupq_n_s32(0);
                for (size_t i = 4; i-- > 0;) {
                    packed = vsliq_n_s32(vcvtq_s32_f32(q[at + 4 * word + i].val[half]), packed, 8);
                }
                words[word] = vreinterpretq_f32_s32(packed);
            }
            transpose(words);
            for (size_t i = 0; i < 4; i++) {
                vst1q_u8(bytes + (4 * half + i) * length + at, vreinterpretq_u8_f32(words[i]));
            }
        }
    }
}

#include "dtype/encode_lanes.h"

void wm_install_encoders_neon(wm_kernels *kernels)
{
    install_encoders(kernels);
}
