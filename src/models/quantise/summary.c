/* Approximates the Hessian H = D + UU' of a matrix's quantisation error, which is the second moment
 * of its inputs. The importance is the diagonal D, and the directions are the columns of U: the
 * sample's leading principal components. The first token is treated separately: its massive
 * activations in a few channels matter, but are not typical of the other tokens. */
#include <float.h>
#include <math.h>

#include "quantise/signal.h"

enum {
    OTHER_TOKENS = WM_BATCH - 1,
    ITERATIONS = 24
};

/* So small a sample misses some channels, and overstates what a direction explains. */
static const float damping = 0.25F;
static const float shrinkage = 0.7F;
static const float min_unexplained = 0.1F;
static const float first_token_share = 0.2F;

static float dot(const float *a, const float *b)
{
    float sum = 0;
    for (size_t t = 0; t < WM_BATCH; t++) {
        sum += a[t] * b[t];
    }
    return sum;
}

/* Sets each channel's mean square. Gives the total, which is not finite if an input is not. */
static double mean_squares(wm_batch batch, float *squares)
{
    double total = 0;
    double roots = 0;
    for (size_t i = 0; i < batch.width; i++) {
        float sum = 0;
        for (size_t t = 1; t < WM_BATCH; t++) {
            sum += batch.channels[i][t] * batch.channels[i][t];
        }
        squares[i] = sum / (float)OTHER_TOKENS;
        total += (double)squares[i] + (double)(batch.channels[i][0] * batch.channels[i][0]);
        roots += (double)sqrtf(sqrtf(squares[i])) / (double)batch.width;
    }
    /* A mean of fourth roots is not swayed by outliers. */
    float typical = (float)(roots * roots * roots * roots);
    for (size_t i = 0; i < batch.width; i++) {
        squares[i] += damping * typical;
    }
    return typical > FLT_MIN ? total : (double)NAN;
}

/* The tokens' Gram matrix, with every channel scaled to the same mean square. */
static void gram_matrix(wm_batch batch, const float *squares, wm_channel *gram)
{
    memset(gram, 0, WM_BATCH * sizeof *gram);
    for (size_t i = 0; i < batch.width; i++) {
        wm_channel scaled;
        for (size_t t = 0; t < WM_BATCH; t++) {
            scaled[t] = t ? batch.channels[i][t] / squares[i] / (float)batch.width : 0;
        }
        for (size_t s = 1; s < WM_BATCH; s++) {
            for (size_t t = 0; t < WM_BATCH; t++) {
                gram[s][t] += batch.channels[i][s] * scaled[t];
            }
        }
    }
}

/* The Gram matrix's leading eigenvectors, by power iteration with Gram-Schmidt deflation. */
static void power_iteration(wm_channel *gram, wm_channel *eigenvectors, size_t count)
{
    for (size_t k = 0; k < count; k++) {
        float *vector = eigenvectors[k];
        for (size_t t = 0; t < WM_BATCH; t++) {
            vector[t] = k ? gram[k][t] : 1;
        }
        for (int round = 0; round < ITERATIONS; round++) {
            wm_channel next;
            for (size_t t = 0; t < WM_BATCH; t++) {
                next[t] = dot(gram[t], vector);
            }
            for (size_t j = 0; j < k; j++) {
                float projection = dot(next, eigenvectors[j]);
                for (size_t t = 0; t < WM_BATCH; t++) {
                    next[t] -= projection * eigenvectors[j][t];
                }
            }
            float length = sqrtf(dot(next, next));
            for (size_t t = 0; t < WM_BATCH; t++) {
                vector[t] = length > 1e-3F ? next[t] / length : 0;
            }
        }
    }
}

static void first_token_direction(wm_batch batch, const float *squares, float *direction)
{
    double own = 0;
    double usual = 0;
    for (size_t i = 0; i < batch.width; i++) {
        own += (double)(batch.channels[i][0] * batch.channels[i][0]);
        usual += (double)squares[i];
    }
    float scale = sqrtf(first_token_share * (own > usual ? (float)(usual / own) : 1));
    for (size_t i = 0; i < batch.width; i++) {
        direction[i] = scale * batch.channels[i][0];
    }
}

/* Computes U, and subtracts the variance that it explains from `squares`. */
static void find_directions(wm_batch batch, wm_detail detail, float *squares)
{
    float *directions = squares + batch.width;
    size_t count = WM_DIRECTIONS - (detail == WM_DETAIL_FIRST_TOKEN);
    wm_channel gram[WM_BATCH];
    wm_channel eigenvectors[WM_DIRECTIONS];
    gram_matrix(batch, squares, gram);
    power_iteration(gram, eigenvectors, count);
    if (count < WM_DIRECTIONS) {
        first_token_direction(batch, squares, directions + count * batch.width);
    }
    for (size_t i = 0; i < batch.width; i++) {
        float unexplained = squares[i];
        for (size_t k = 0; k < count; k++) {
            float loading =
                dot(batch.channels[i], eigenvectors[k]) * sqrtf(shrinkage / (float)OTHER_TOKENS);
            directions[k * batch.width + i] = loading;
            unexplained -= loading * loading;
        }
        squares[i] = fmaxf(unexplained, min_unexplained * squares[i]);
    }
}

void wm_summarise_inputs(wm_batch batch, wm_detail detail, float *importance)
{
    if (!(mean_squares(batch, importance) < 1e30)) {
        size_t rows = detail == WM_DETAIL_DIAGONAL ? 1 : 1 + WM_DIRECTIONS;
        memset(importance, 0, rows * batch.width * sizeof *importance);
        return;
    }
    if (detail != WM_DETAIL_DIAGONAL) {
        find_directions(batch, detail, importance);
    }
    for (size_t i = 0; i < batch.width; i++) {
        importance[i] += batch.channels[i][0] * batch.channels[i][0] / (float)WM_BATCH;
    }
}
