/* What depends on a token's position: RoPE with its kinds of scaling, and the temperature. */
#include <math.h>

#include "eval/pass.h"

typedef struct rotation {
    const wm_pass *pass;
    wm_activations x;
    size_t head_dim;
    size_t first;
    size_t pairs;
    double base;
    bool is_scaled;
    const float *divisors[2]; /* for sequences up to the original context, and for longer ones */
} rotation;

/* The pair that turns so many times over the original context. */
static double pair_turning(const rotation *self, double turns)
{
    const double two_pi = 6.283185307179586;
    return (double)self->pairs * log(self->pass->hp->rope.original_context / (turns * two_pi)) /
           log(self->base);
}

/* YaRN leaves the fast frequencies, divides the slow ones, and has a linear ramp between. */
static double yarn_multiplier(const rotation *self, size_t pair)
{
    const wm_rope_hparams *rope = &self->pass->hp->rope;
    double low = pair_turning(self, wm_beta_fast(rope));
    double high = pair_turning(self, wm_beta_slow(rope));
    low = fmax(rope->truncates ? floor(low) : low, 0);
    high = fmin(rope->truncates ? ceil(high) : high, 2 * (double)self->pairs - 1);
    double ramp = fmin(fmax(((double)pair - low) / (high == low ? 0.001 : high - low), 0), 1);
    return 1 - ramp + ramp / rope->factor;
}

static float frequency_of(const rotation *self, size_t pair, size_t length)
{
    const wm_hparams *hp = self->pass->hp;
    wm_rope_scaling_kind scaling = self->is_scaled ? hp->rope.scaling : WM_ROPE_UNSCALED;
    double base = self->base;
    if (scaling == WM_ROPE_DYNAMIC && length > hp->trained_context) {
        double stretch = hp->rope.factor * ((double)length / hp->trained_context - 1) + 1;
        base *= pow(stretch, (double)self->pairs / ((double)self->pairs - 1));
    }
    double frequency = pow(base, -(double)pair / (double)self->pairs);
    const float *divisors = self->divisors[length > hp->rope.original_context];
    if (divisors) {
        frequency /= (double)divisors[pair];
    }
    if (scaling == WM_ROPE_LINEAR) {
        frequency /= hp->rope.factor;
    } else if (scaling == WM_ROPE_YARN) {
        frequency *= yarn_multiplier(self, pair);
    }
    return (float)frequency;
}

static void rotate_panel(const void *context, size_t panel, unsigned worker)
{
    const rotation *self = context;
    const wm_rope_hparams *rope = &self->pass->hp->rope;
    size_t position = wm_position_of(self->pass->batch, panel * WM_PANEL);
    size_t length = wm_sequence_at(self->pass->batch, panel).length;
    double magnitude = self->is_scaled && rope->attention_factor != 0 ? rope->attention_factor : 1;
    (void)worker;
    for (size_t pair = 0; pair < self->pairs; pair++) {
        float frequency = frequency_of(self, pair, length);
        wm_lanes cosine;
        wm_lanes sine;
        for (size_t t = 0; t < WM_PANEL; t++) {
            double angle = (double)((float)(position + t) * frequency);
            cosine[t] = (float)(cos(angle) * magnitude);
            sine[t] = (float)(sin(angle) * magnitude);
        }
        for (size_t head = 0; head < self->x.width; head += self->head_dim) {
            wm_lanes *values = wm_panel_of(self->x, panel) + head + self->first;
            float *a = values[rope->pairs_adjacent ? 2 * pair : pair];
            float *b = values[rope->pairs_adjacent ? 2 * pair + 1 : pair + self->pairs];
            for (size_t t = 0; t < WM_PANEL; t++) {
                float turned = a[t] * cosine[t] - b[t] * sine[t];
                b[t] = a[t] * sine[t] + b[t] * cosine[t];
                a[t] = turned;
            }
        }
    }
}

/* These tensors lie outside the layers. */
static void load_divisors(wm_pass *self, rotation *job)
{
    const wm_layer_hparams *layer = self->layer;
    self->layer = NULL;
    if (self->hp->rope.scaling == WM_ROPE_LONGROPE) {
        job->divisors[0] = wm_load_weight(self, "rope_factors_short", job->pairs);
        job->divisors[1] = wm_load_weight(self, "rope_factors_long", job->pairs);
    } else if (wm_has_weights(self, "rope_freqs")) {
        job->divisors[0] = job->divisors[1] = wm_load_weight(self, "rope_freqs", job->pairs);
    }
    self->layer = layer;
}

void wm_rotate(wm_pass *self, wm_activations x, size_t head_dim, size_t first)
{
    const wm_rope_hparams *rope = &self->hp->rope;
    if (rope->freq_base == 0 || self->layer->skips_rope) {
        return;
    }
    bool has_own_base = self->layer->mask == WM_MASK_SLIDING && rope->freq_base_swa != 0;
    rotation job = {.pass = self,
                    .x = x,
                    .head_dim = head_dim,
                    .first = first,
                    .pairs = (rope->dims ? rope->dims : head_dim - first) / 2,
                    .base = has_own_base ? rope->freq_base_swa : rope->freq_base,
                    .is_scaled = !has_own_base};
    if (!self->status && first + 2 * job.pairs > head_dim) {
        self->status = FAIL(self->error, WM_ERR_FORMAT,
                            "%s rotates %zu values of a head that has %zu. Correct it.",
                            self->network->config.file, 2 * job.pairs, head_dim);
    }
    size_t depth = self->depth;
    if (job.is_scaled) {
        load_divisors(self, &job);
    }
    wm_for_each(self, x.panels, rotate_panel, &job);
    self->depth = depth;
}

void wm_apply_temperature(wm_pass *self, wm_activations queries)
{
    const wm_hparams *hp = self->hp;
    if (hp->temperature_scale == 0 || !hp->temperature_floor ||
        (hp->tempers_only_without_rope && !self->layer->skips_rope)) {
        return;
    }
    wm_activations factors = wm_new_activations(self, queries.panels, 1);
    for (size_t token = 0; token < factors.panels * WM_PANEL; token++) {
        size_t position = wm_position_of(self->batch, token) + hp->tempers_only_without_rope;
        size_t floors = position / hp->temperature_floor;
        *wm_at(factors, token, 0) = (float)(1 + hp->temperature_scale * log1p((double)floors));
    }
    wm_multiply_by(self, queries, factors);
}
