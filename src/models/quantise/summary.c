/* From a sample of a matrix's inputs to a guide: each channel's mean square, and the few directions
 * along which the channels vary together.
 *
 * The first token is set apart. Models give it huge values in a few channels, which matter, but
 * which must not pass for what all tokens have. */
#include <float.h>
#include <math.h>

#include "quantise/signal.h"

enum {
    OTHERS = WM_BATCH - 1,
    ITERATIONS = 24
};

/* So small a sample misses some channels, and overstates what a direction explains. */
static const float floor_share = 0.25F;
static const float trusted_share = 0.7F;
static const float least_unexplained = 0.1F;
static const float first_token_share = 0.2F;

static float dot(const float *a, const float *b)
{
    float sum = 0;
    for (size_t t = 0; t < WM_BATCH; t++) {
        sum += a[t] * b[t];
    }
    return sum;
}

/* Gives their sum, which is not finite if the signal is not. */
static double measure_sizes(wm_signal signal, float *squares)
{
    double total = 0;
    double roots = 0;
    for (size_t i = 0; i < signal.width; i++) {
        float sum = 0;
        for (size_t t = 1; t < WM_BATCH; t++) {
            sum += signal.channels[i][t] * signal.channels[i][t];
        }
        squares[i] = sum / (float)OTHERS;
        total += (double)squares[i] + (double)(signal.channels[i][0] * signal.channels[i][0]);
        roots += (double)sqrtf(sqrtf(squares[i])) / (double)signal.width;
    }
    /* A mean of fourth roots is not swayed by outliers. */
    float typical = (float)(roots * roots * roots * roots);
    for (size_t i = 0; i < signal.width; i++) {
        squares[i] += floor_share * typical;
    }
    return typical > FLT_MIN ? total : (double)NAN;
}

/* How alike each two tokens are, with every channel at the same size. */
static void compare_tokens(wm_signal signal, const float *squares, wm_channel *likeness)
{
    memset(likeness, 0, WM_BATCH * sizeof *likeness);
    for (size_t i = 0; i < signal.width; i++) {
        wm_channel scaled;
        for (size_t t = 0; t < WM_BATCH; t++) {
            scaled[t] = t ? signal.channels[i][t] / squares[i] / (float)signal.width : 0;
        }
        for (size_t s = 1; s < WM_BATCH; s++) {
            for (size_t t = 0; t < WM_BATCH; t++) {
                likeness[s][t] += signal.channels[i][s] * scaled[t];
            }
        }
    }
}

/* The leading eigenvectors, by powers: each is a blend of the tokens. */
static void find_blends(wm_channel *likeness, wm_channel *blends, size_t count)
{
    for (size_t k = 0; k < count; k++) {
        float *blend = blends[k];
        for (size_t t = 0; t < WM_BATCH; t++) {
            blend[t] = k ? likeness[k][t] : 1;
        }
        for (int round = 0; round < ITERATIONS; round++) {
            wm_channel next;
            for (size_t t = 0; t < WM_BATCH; t++) {
                next[t] = dot(likeness[t], blend);
            }
            for (size_t j = 0; j < k; j++) {
                float overlap = dot(next, blends[j]);
                for (size_t t = 0; t < WM_BATCH; t++) {
                    next[t] -= overlap * blends[j][t];
                }
            }
            float length = sqrtf(dot(next, next));
            for (size_t t = 0; t < WM_BATCH; t++) {
                blend[t] = length > 1e-3F ? next[t] / length : 0;
            }
        }
    }
}

static void take_first_token(wm_signal signal, const float *squares, float *direction)
{
    double own = 0;
    double usual = 0;
    for (size_t i = 0; i < signal.width; i++) {
        own += (double)(signal.channels[i][0] * signal.channels[i][0]);
        usual += (double)squares[i];
    }
    float scale = sqrtf(first_token_share * (own > usual ? (float)(usual / own) : 1));
    for (size_t i = 0; i < signal.width; i++) {
        direction[i] = scale * signal.channels[i][0];
    }
}

/* What the directions explain is taken out of `squares`. */
static void find_directions(wm_signal signal, wm_detail detail, float *squares)
{
    float *directions = squares + signal.width;
    size_t count = WM_DIRECTIONS - (detail == WM_DETAIL_FIRST_TOKEN);
    wm_channel likeness[WM_BATCH];
    wm_channel blends[WM_DIRECTIONS];
    compare_tokens(signal, squares, likeness);
    find_blends(likeness, blends, count);
    if (count < WM_DIRECTIONS) {
        take_first_token(signal, squares, directions + count * signal.width);
    }
    for (size_t i = 0; i < signal.width; i++) {
        float left = squares[i];
        for (size_t k = 0; k < count; k++) {
            float load = dot(signal.channels[i], blends[k]) * sqrtf(trusted_share / (float)OTHERS);
            directions[k * signal.width + i] = load;
            left -= load * load;
        }
        squares[i] = fmaxf(left, least_unexplained * squares[i]);
    }
}

void wm_summarise(wm_signal signal, wm_detail detail, float *importance)
{
    if (!(measure_sizes(signal, importance) < 1e30)) {
        size_t rows = detail == WM_DETAIL_SIZES ? 1 : 1 + WM_DIRECTIONS;
        memset(importance, 0, rows * signal.width * sizeof *importance);
        return;
    }
    if (detail != WM_DETAIL_SIZES) {
        find_directions(signal, detail, importance);
    }
    for (size_t i = 0; i < signal.width; i++) {
        importance[i] += signal.channels[i][0] * signal.channels[i][0] / (float)WM_BATCH;
    }
}
