/* The operations of a transformer, on a batch. */
#include "quantise/signal.h"

#include <math.h>

#include "base/bytes.h"
#include "tensor/reader.h"

wm_status wm_new_batch(wm_arena *arena, size_t width, wm_batch *batch, wm_error *error)
{
    *batch = (wm_batch){ARENA_ARRAY(arena, wm_channel, width), width};
    TRY_ALLOC(batch->channels, error);
    return WM_STATUS_OK;
}

typedef struct projection {
    wm_kernels kernels;
    wm_batch in;
    wm_batch out;
} projection;

static wm_status project_tile(void *context, const wm_tile *tile, wm_error *error)
{
    const projection *self = context;
    size_t row_bytes = self->in.width * sizeof(float);
    (void)error;
    self->kernels.multiply(tile->data, tile->size / row_bytes, self->in.width, *self->in.channels,
                           self->out.channels[tile->offset / row_bytes]);
    return WM_STATUS_OK;
}

wm_status wm_project(wm_arena *arena, const wm_tensor *matrix, wm_batch in, wm_batch out,
                     unsigned threads, wm_error *error)
{
    projection self = {.in = in, .out = out};
    wm_tensor *floats;
    wm_tensor *rows;
    wm_kernels_init(&self.kernels, wm_best_tier());
    TRY(wm_make_cast(arena, matrix, WM_DTYPE_F32, 0, &floats, error));
    /* Wrapping it in a concatenation makes each tile whole rows. */
    TRY(wm_make_concat(arena, (const wm_tensor *[]){floats}, 1, 0, &rows, error));
    wm_read_options options = {.struct_size = sizeof options, .threads = threads};
    return wm_read_tiles(&(wm_read_request){.tensor = rows}, 1, project_tile, &self, &options,
                         error);
}

void wm_normalise_batch(wm_batch batch, size_t size, bool subtracts_mean, float epsilon)
{
    for (wm_channel *run = batch.channels; run < batch.channels + batch.width; run += size) {
        wm_channel means = {0};
        wm_channel squares = {0};
        for (size_t i = 0; subtracts_mean && i < size; i++) {
            for (size_t t = 0; t < WM_BATCH; t++) {
                means[t] += run[i][t] / (float)size;
            }
        }
        for (size_t i = 0; i < size; i++) {
            for (size_t t = 0; t < WM_BATCH; t++) {
                run[i][t] -= means[t];
                squares[t] += run[i][t] * run[i][t];
            }
        }
        for (size_t t = 0; t < WM_BATCH; t++) {
            squares[t] = 1 / sqrtf(squares[t] / (float)size + epsilon);
        }
        for (size_t i = 0; i < size; i++) {
            for (size_t t = 0; t < WM_BATCH; t++) {
                run[i][t] *= squares[t];
            }
        }
    }
}

/* Approximates exp(-x), for x >= 0. */
static inline float exp_negative(float x)
{
    float power = 1 + (x < 32 ? x : 32) * (1.0F / 256);
    for (int i = 0; i < 8; i++) {
        power *= power;
    }
    return 1 / power;
}

void wm_activate_batch(wm_batch batch, wm_activation_kind activation)
{
    float *values = *batch.channels;
    size_t count = batch.width * WM_BATCH;
    if (activation == WM_ACTIVATION_RELU || activation == WM_ACTIVATION_SQUARED_RELU) {
        for (size_t i = 0; i < count; i++) {
            float x = values[i] > 0 ? values[i] : 0;
            values[i] = activation == WM_ACTIVATION_RELU ? x : x * x;
        }
        return;
    }
    if (activation == WM_ACTIVATION_SIGMOID) {
        for (size_t i = 0; i < count; i++) {
            float tail = exp_negative(fabsf(values[i]));
            values[i] = (values[i] > 0 ? 1 : tail) / (1 + tail);
        }
        return;
    }
    /* GELU is approximated by x sigmoid(1.702 x). */
    float slope = activation == WM_ACTIVATION_GELU ? 1.702F : 1;
    for (size_t i = 0; i < count; i++) {
        float size = fabsf(values[i]);
        float tail = exp_negative(slope * size);
        values[i] = (values[i] + size) / 2 - size * tail / (1 + tail);
    }
}

/* The softmax of the scaled dot products: scores[s][t] is token t's attention to token s. */
static void attention_weights(const wm_attention *self, size_t head, wm_channel *scores)
{
    size_t size = self->queries.width / self->heads;
    wm_channel *queries = self->queries.channels + head * size;
    wm_channel *keys = self->keys.channels + head / (self->heads / self->kv_heads) * size;
    wm_channel maxima;
    wm_channel totals = {0};
    for (size_t s = 0; s < WM_BATCH; s++) {
        wm_channel sums = {0};
        for (size_t i = 0; i < size; i++) {
            for (size_t t = 0; t < WM_BATCH; t++) {
                sums[t] += keys[i][s] * queries[i][t];
            }
        }
        for (size_t t = 0; t < WM_BATCH; t++) {
            scores[s][t] = self->is_causal && t < s ? -INFINITY : sums[t] * self->scale;
            maxima[t] = s && maxima[t] > scores[s][t] ? maxima[t] : scores[s][t];
        }
    }
    for (size_t s = 0; s < WM_BATCH; s++) {
        for (size_t t = 0; t < WM_BATCH; t++) {
            scores[s][t] = exp_negative(maxima[t] - scores[s][t]);
            totals[t] += scores[s][t];
        }
    }
    for (size_t s = 0; s < WM_BATCH; s++) {
        for (size_t t = 0; t < WM_BATCH; t++) {
            scores[s][t] /= totals[t];
        }
    }
}

void wm_attend(const wm_attention *attention, wm_batch out)
{
    size_t size = attention->values.width / attention->kv_heads;
    wm_channel scores[WM_BATCH];
    for (size_t head = 0; head < attention->heads; head++) {
        wm_channel *values =
            attention->values.channels + head / (attention->heads / attention->kv_heads) * size;
        attention_weights(attention, head, scores);
        for (size_t i = 0; i < size; i++) {
            wm_channel sums = {0};
            for (size_t s = 0; s < WM_BATCH; s++) {
                for (size_t t = 0; t < WM_BATCH; t++) {
                    sums[t] += values[i][s] * scores[s][t];
                }
            }
            memcpy(out.channels[head * size + i], sums, sizeof sums);
        }
    }
}

void wm_route_top_k(wm_batch scores, size_t count)
{
    for (size_t t = 0; t < WM_BATCH; t++) {
        float best = INFINITY;
        float threshold = INFINITY;
        for (size_t chosen = 0; chosen < count && chosen < scores.width; chosen++) {
            float next = -INFINITY;
            for (size_t i = 0; i < scores.width; i++) {
                float each = scores.channels[i][t];
                next = each < threshold && each > next ? each : next;
            }
            threshold = next;
            best = chosen ? best : next;
        }
        float total = 0;
        for (size_t i = 0; i < scores.width; i++) {
            float *each = &scores.channels[i][t];
            *each = *each >= threshold ? exp_negative(best - *each) : 0;
            total += *each;
        }
        for (size_t i = 0; total > 0 && i < scores.width; i++) {
            scores.channels[i][t] /= total;
        }
    }
}
