/* The block encoders' scalar tier: lanes as a plain array. */
#include <math.h>

#include "dtype/kernels.h"

typedef struct lanes {
    float at[16];
} lanes;

/* Returns the lanes that an expression in i gives. */
#define RETURN_EACH(expression)       \
    lanes result;                     \
    for (size_t i = 0; i < 16; i++) { \
        result.at[i] = (expression);  \
    }                                 \
    return result

static inline lanes set1(float value)
{
    RETURN_EACH(value);
}

static inline lanes get(const float *values)
{
    RETURN_EACH(values[i]);
}

static inline void put(float *values, lanes x)
{
    memcpy(values, x.at, sizeof x.at);
}

static inline lanes plus(lanes a, lanes b)
{
    RETURN_EACH(a.at[i] + b.at[i]);
}

static inline lanes minus(lanes a, lanes b)
{
    RETURN_EACH(a.at[i] - b.at[i]);
}

static inline lanes times(lanes a, lanes b)
{
    RETURN_EACH(a.at[i] * b.at[i]);
}

static inline lanes divide(lanes a, lanes b)
{
    RETURN_EACH(a.at[i] / b.at[i]);
}

static inline lanes square_root(lanes a)
{
    RETURN_EACH(sqrtf(a.at[i]));
}

static inline lanes if_greater(lanes a, lanes b, lanes yes, lanes no)
{
    RETURN_EACH(a.at[i] > b.at[i] ? yes.at[i] : no.at[i]);
}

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
    RETURN_EACH(table[(int)index.at[i]]);
}

static inline void load_runs(const float *values, size_t length, lanes *x)
{
    for (size_t i = 0; i < 16 * length; i++) {
        x[i % length].at[i / length] = values[i];
    }
}

static inline void store_runs(const lanes *q, size_t length, uint8_t *bytes)
{
    for (size_t i = 0; i < 16 * length; i++) {
        bytes[i] = (uint8_t)(int)q[i % length].at[i / length];
    }
}

#include "dtype/encode_lanes.h"

void wm_install_encoders(wm_kernels *kernels)
{
    install_encoders(kernels);
}
