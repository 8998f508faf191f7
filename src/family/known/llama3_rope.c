/* Llama 3 slows long waves by a factor, leaves short ones, and blends those between. llama.cpp
 * takes that as a tensor with a divisor for each frequency. */
#include <float.h>
#include <math.h>

#include "base/bytes.h"
#include "family/formula.h"
#include "family/known/common.h"

#define DIVISORS "rope_freqs.weight"

enum {
    MOST_FREQUENCIES = 1024,
    PUBLISHED_CONTEXT = 8192
};

typedef struct stretch {
    double base;
    double context;
    double factor;
    double few; /* a wave with so few turns in the context is slowed in full */
    double many;
    int64_t count;
} stretch;

static double turns_of(const stretch *self, int64_t i)
{
    const double two_pi = 6.283185307179586;
    return self->context / (two_pi * pow(self->base, (double)i / (double)self->count));
}

static float divisor_of(const stretch *self, int64_t i)
{
    double turns = turns_of(self, i);
    double kept = 0;
    if (turns >= self->many) {
        kept = 1;
    } else if (turns > self->few) {
        kept = (turns - self->few) / (self->many - self->few);
    }
    return (float)(1 / (kept + (1 - kept) / self->factor));
}

static wm_status add_divisors(const wm_config *config, wm_catalog *draft, wm_error *error)
{
    wm_scope scope = {.config = config, .error = error};
    stretch self;
    bool is_wanted;
    TRY(wm_holds(&scope, "rope_scaling.rope_type == 'llama3'", &is_wanted));
    if (!is_wanted) {
        return WM_STATUS_OK;
    }
    TRY(wm_evaluate_real(&scope, "rope_theta", &self.base));
    TRY(wm_evaluate_real(&scope, "$original_context", &self.context));
    TRY(wm_evaluate_real(&scope, "rope_scaling.factor", &self.factor));
    TRY(wm_evaluate_real(&scope, "rope_scaling.low_freq_factor", &self.few));
    TRY(wm_evaluate_real(&scope, "rope_scaling.high_freq_factor", &self.many));
    TRY(wm_evaluate_count(&scope, "($rotated ?? head_dim) / 2", &self.count));
    if (!(self.factor >= FLT_MIN && self.factor <= FLT_MAX && self.few > 0 &&
          self.many >= self.few && self.context > 0 && self.base > 0) ||
        self.count > MOST_FREQUENCIES) {
        return wm_fail_setting(&scope, wm_text_of("llama3 rope scaling"));
    }
    uint8_t *divisors = ARENA_ARRAY(draft->arena, uint8_t, 4 * (uint64_t)self.count);
    TRY_ALLOC(divisors, error);
    for (int64_t i = 0; i < self.count; i++) {
        wm_store_float(divisors + 4 * i, divisor_of(&self, i));
    }
    wm_tensor *tensor;
    TRY(wm_make_constant(draft->arena, draft->settings->owner, DIVISORS, divisors, self.count,
                         &tensor, error));
    return wm_catalog_append(draft, tensor, error);
}

/* ---- From the divisors to settings that give them ---- */

static bool gives(const stretch *self, const float *divisors)
{
    bool agrees = self->few > 0 && self->many > self->few;
    for (int64_t i = 0; agrees && i < self->count; i++) {
        agrees = fabsf(divisor_of(self, i) - divisors[i]) <= 1e-4F * divisors[i];
    }
    return agrees;
}

/* In the blend, the share that is kept is a straight line over the turns. */
static bool try_line(stretch *self, const float *divisors, int64_t a, int64_t b)
{
    if (a < 0 || b <= a || b >= self->count) {
        return false;
    }
    double kept_a = (self->factor / (double)divisors[a] - 1) / (self->factor - 1);
    double kept_b = (self->factor / (double)divisors[b] - 1) / (self->factor - 1);
    if (!(kept_a > kept_b)) {
        return false;
    }
    double width = (turns_of(self, a) - turns_of(self, b)) / (kept_a - kept_b);
    self->few = turns_of(self, b) - kept_b * width;
    self->many = self->few + width;
    return gives(self, divisors);
}

static bool fit(stretch *self, const float *divisors)
{
    int64_t last_kept = -1;
    int64_t first_slowed = self->count - 1;
    while (last_kept + 1 < self->count && divisors[last_kept + 1] == 1) {
        last_kept++;
    }
    while (first_slowed && divisors[first_slowed - 1] == divisors[self->count - 1]) {
        first_slowed--;
    }
    return gives(self, divisors) || try_line(self, divisors, last_kept + 1, first_slowed - 1) ||
           try_line(self, divisors, first_slowed - 1, first_slowed) ||
           try_line(self, divisors, last_kept, last_kept + 1);
}

static wm_status recover(wm_config *config, wm_error *error)
{
    const wm_tensor *tensor = wm_catalog_find(config->catalog, wm_text_of(DIVISORS));
    if (!tensor) {
        return WM_STATUS_OK;
    }
    /* Only the context over the two counts of turns matters, so any context serves. */
    stretch self = {.base = wm_value_float(wm_config_get(config, "rope_theta")),
                    .context = PUBLISHED_CONTEXT,
                    .few = 1,
                    .many = 4,
                    .count = (int64_t)wm_tensor_value_count(tensor)};
    float divisors[MOST_FREQUENCIES];
    bool fits = tensor->dtype == WM_DTYPE_F32 && self.count && self.count <= MOST_FREQUENCIES &&
                self.base > 1 && !wm_config_get(config, "rope_scaling.rope_type");
    if (fits) {
        TRY(wm_tensor_read(tensor, divisors, (size_t)tensor->bytes, NULL, error));
        for (int64_t i = 0; i < self.count; i++) {
            divisors[i] = wm_load_float((const uint8_t *)&divisors[i]);
            fits = fits && divisors[i] >= 1 && divisors[i] <= FLT_MAX;
        }
        self.factor = (double)divisors[self.count - 1];
    }
    if (!fits || !fit(&self, divisors)) {
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "no rope scaling of transformers gives the " DIVISORS
                    " of %s. Leave out --target to keep llama.cpp's names.",
                    config->file);
    }
    const wm_member settings[] = {
        {"rope_scaling.rope_type", wm_string_value(wm_text_of("llama3"))},
        {"rope_scaling.factor", wm_float_value(self.factor)},
        {"rope_scaling.low_freq_factor", wm_float_value(self.few)},
        {"rope_scaling.high_freq_factor", wm_float_value(self.many)},
        {"rope_scaling.original_max_position_embeddings", wm_int_value(PUBLISHED_CONTEXT)},
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        TRY(wm_config_set(config, settings[i].key, settings[i].value, error));
    }
    return WM_STATUS_OK;
}

const wm_trait wm_llama3_rope = {
    .defaults = JSON({"rope_scaling.low_freq_factor": null, "rope_scaling.high_freq_factor": null}),
    .derived = DEFINITIONS({"$own_rope", "rope_scaling.rope_type == 'llama3'"}),
    .add_tensors = add_divisors,
    .recover = recover,
    .added = GLOBS(DIVISORS),
};
