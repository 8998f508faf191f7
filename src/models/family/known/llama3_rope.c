/* Llama 3's RoPE scaling divides low frequencies by a factor, keeps high ones, and interpolates
 * between. llama.cpp takes that as a tensor with a divisor for each frequency. */
#include <float.h>
#include <math.h>

#include "family/known/common.h"
#include "family/known/divisors.h"

enum {
    PUBLISHED_CONTEXT = 8192
};

typedef struct rope_scaling {
    double base;
    double context;
    double factor;
    double low_freq_factor; /* fewer rotations in the context than this: fully scaled */
    double high_freq_factor;
    int64_t count;
} rope_scaling;

static double rotations_of(const rope_scaling *self, int64_t i)
{
    const double two_pi = 6.283185307179586;
    return self->context / (two_pi * pow(self->base, (double)i / (double)self->count));
}

static float divisor_of(const rope_scaling *self, int64_t i)
{
    double rotations = rotations_of(self, i);
    double kept = 0;
    if (rotations >= self->high_freq_factor) {
        kept = 1;
    } else if (rotations > self->low_freq_factor) {
        kept = (rotations - self->low_freq_factor) /
               (self->high_freq_factor - self->low_freq_factor);
    }
    return (float)(1 / (kept + (1 - kept) / self->factor));
}

static wm_status add_divisors(const wm_config *config, wm_catalog *draft, wm_error *error)
{
    const wm_hparams *hp = &config->hparams;
    const wm_rope_hparams *rope = &hp->rope;
    rope_scaling self = {rope->freq_base, rope->original_context, rope->factor,
                         rope->low_freq_factor, rope->high_freq_factor, hp->usual.head_dim / 2};
    if (rope->scaling != WM_ROPE_LLAMA3) {
        return WM_STATUS_OK;
    }
    if (!(self.factor >= FLT_MIN && self.factor <= FLT_MAX)) {
        return wm_fail_setting(config, "rope_scaling.factor", error);
    }
    if (!(self.low_freq_factor > 0 && self.high_freq_factor >= self.low_freq_factor)) {
        return wm_fail_setting(config, "rope_scaling.low_freq_factor and high_freq_factor", error);
    }
    if (!(self.context > 0 && self.base > 0) || self.count > WM_MAX_FREQUENCIES) {
        return wm_fail_setting(config, "llama3 rope scaling", error);
    }
    wm_divisors divisors = {.count = self.count};
    for (int64_t i = 0; i < self.count; i++) {
        divisors.items[i] = divisor_of(&self, i);
    }
    return wm_add_divisors(draft, WM_DIVISORS, &divisors, error);
}

/* ---- From the divisors to settings that give them ---- */

static bool gives(const rope_scaling *self, const float *divisors)
{
    bool agrees = self->low_freq_factor > 0 && self->high_freq_factor > self->low_freq_factor;
    for (int64_t i = 0; agrees && i < self->count; i++) {
        agrees = fabsf(divisor_of(self, i) - divisors[i]) <= 1e-4F * divisors[i];
    }
    return agrees;
}

/* Fits the interpolation, which is linear in the rotations, through frequencies a and b. */
static bool try_line(rope_scaling *self, const float *divisors, int64_t a, int64_t b)
{
    if (a < 0 || b <= a || b >= self->count) {
        return false;
    }
    double kept_a = (self->factor / (double)divisors[a] - 1) / (self->factor - 1);
    double kept_b = (self->factor / (double)divisors[b] - 1) / (self->factor - 1);
    if (!(kept_a > kept_b)) {
        return false;
    }
    double width = (rotations_of(self, a) - rotations_of(self, b)) / (kept_a - kept_b);
    self->low_freq_factor = rotations_of(self, b) - kept_b * width;
    self->high_freq_factor = self->low_freq_factor + width;
    return gives(self, divisors);
}

static bool fit(rope_scaling *self, const float *divisors)
{
    int64_t last_kept = -1;
    int64_t first_scaled = self->count - 1;
    while (last_kept + 1 < self->count && divisors[last_kept + 1] == 1) {
        last_kept++;
    }
    while (first_scaled && divisors[first_scaled - 1] == divisors[self->count - 1]) {
        first_scaled--;
    }
    return gives(self, divisors) || try_line(self, divisors, last_kept + 1, first_scaled - 1) ||
           try_line(self, divisors, first_scaled - 1, first_scaled) ||
           try_line(self, divisors, last_kept, last_kept + 1);
}

static wm_status recover(wm_config *config, wm_error *error)
{
    if (!wm_has_tensor(config, WM_DIVISORS)) {
        return WM_STATUS_OK;
    }
    wm_divisors divisors;
    TRY(wm_read_divisors(config, WM_DIVISORS, &divisors, error));
    /* Only the context's ratios to the two frequency factors matter, so any context serves. */
    rope_scaling self = {.base = config->hparams.rope.freq_base,
                         .context = PUBLISHED_CONTEXT,
                         .low_freq_factor = 1,
                         .high_freq_factor = 4,
                         .count = divisors.count};
    bool fits = self.count && self.base > 1 && !wm_get(config, "rope_scaling.rope_type");
    for (int64_t i = 0; i < self.count; i++) {
        fits = fits && divisors.items[i] >= 1 && divisors.items[i] <= FLT_MAX;
        self.factor = (double)divisors.items[i];
    }
    if (!fits || !fit(&self, divisors.items)) {
        wm_refuse_divisors(config, WM_DIVISORS);
        return WM_STATUS_OK;
    }
    wm_assume_text(config, "rope_scaling.rope_type", "llama3");
    wm_assume_real(config, "rope_scaling.factor", self.factor);
    wm_assume_real(config, "rope_scaling.low_freq_factor", self.low_freq_factor);
    wm_assume_real(config, "rope_scaling.high_freq_factor", self.high_freq_factor);
    wm_set(config, "rope_scaling.original_max_position_embeddings",
           wm_int_value(PUBLISHED_CONTEXT));
    return WM_STATUS_OK;
}

static void support(wm_config *config, wm_hparams *hp)
{
    (void)config;
    hp->rope.supported |= 1U << WM_ROPE_LLAMA3;
}

const wm_trait wm_llama3_rope = {
    .defaults = JSON({"rope_scaling.low_freq_factor": null, "rope_scaling.high_freq_factor": null}),
    .bindings = BINDINGS({"rope_scaling.low_freq_factor", FIELD(rope.low_freq_factor)},
                         {"rope_scaling.high_freq_factor", FIELD(rope.high_freq_factor)}),
    .recover_added = recover,
    .read = support,
    .add_tensors = add_divisors,
    .added = GLOBS(WM_DIVISORS),
};
