/* Proportional RoPE, for the layers with full attention. The sliding ones have a base of their own. */
#include <float.h>
#include <math.h>

#include "family/known/common.h"
#include "family/known/divisors.h"

/* The full-attention heads rotate only their first frequencies. llama.cpp takes a divisor for each
 * frequency, and a huge one disables its rotation. */
#define NO_ROTATION 1e30F

static wm_status add_divisors(const wm_config *config, wm_catalog *draft, wm_error *error)
{
    const wm_rope_hparams *rope = &config->hparams.rope;
    int64_t count = config->hparams.global_head_dim / 2;
    bool is_scaled = rope->scaling != WM_ROPE_UNSCALED;
    double fraction = is_scaled ? rope->fraction : 1;
    double factor = is_scaled && wm_get(config, "rope_scaling.factor") ? rope->factor : 1;
    if (count > WM_MAX_FREQUENCIES || !(factor >= FLT_MIN && factor <= FLT_MAX)) {
        return wm_fail_setting(config, "rope_parameters", error);
    }
    wm_divisors divisors = {.count = count};
    for (int64_t i = 0; i < count; i++) {
        bool rotates = (double)i < floor(fraction * (double)count);
        divisors.items[i] = rotates ? (float)factor : NO_ROTATION;
    }
    return wm_add_divisors(draft, WM_DIVISORS, &divisors, error);
}

static wm_status recover_divisors(wm_config *config, wm_error *error)
{
    wm_divisors divisors;
    TRY(wm_read_divisors(config, WM_DIVISORS, &divisors, error));
    uint64_t count = (uint64_t)divisors.count;
    bool fits = count > 0;
    float factor = divisors.items[0];
    uint64_t rotated = 0;
    for (uint64_t i = 0; fits && i < count; i++) {
        float divisor = divisors.items[i];
        rotated += rotated == i && divisor == factor;
        fits = i < rotated ? divisor > 0 && divisor < NO_ROTATION : divisor >= NO_ROTATION;
    }
    if (!fits) {
        wm_refuse_divisors(config, WM_DIVISORS);
        return WM_STATUS_OK;
    }
    if (factor != 1) {
        wm_assume_real(config, "rope_scaling.factor", (double)factor);
    }
    /* transformers multiplies and rounds down, which must give the count again. */
    double fraction = (double)rotated / (double)count;
    if (fraction * (double)count < (double)rotated) {
        fraction = nextafter(fraction, 1);
    }
    wm_assume_real(config, "partial_rotary_factor", fraction);
    return WM_STATUS_OK;
}

static void recover_rope(wm_config *config)
{
    wm_assume_text(config, "rope_scaling.rope_type", "proportional");
    wm_assume_real(config, "rope_theta", 10000);
    wm_assume_real(config, "rope_local_base_freq", 10000);
}

static void read_rope(wm_config *config, wm_hparams *hp)
{
    hp->rope.scaling = wm_rope_scaling_of(config);
    hp->rope.attention_factor = 1;
}

static void check_rope(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check,
               hp->rope.scaling == WM_ROPE_PROPORTIONAL || hp->rope.scaling == WM_ROPE_UNSCALED,
               WM_CODE_OTHER_ANSWERS,
               "has %s rope scaling, which weightmap does not convert for this family",
               wm_show(check, "rope_scaling.rope_type"));
}

const wm_trait wm_proportional_rope = {
    .defaults = JSON({
        "rope_theta": 1e6, "rope_local_base_freq": 1e4, "partial_rotary_factor": 1.0,
        "rope_scaling.rope_type": "default", "rope_scaling.factor": null
    }),
    .bindings = BINDINGS({NULL, FIELD(global_head_dim), "rope.dimension_count"},
                         {NULL, FIELD(usual.head_dim), "rope.dimension_count_swa"},
                         {"rope_theta", FIELD(rope.freq_base), "rope.freq_base"},
                         {"rope_local_base_freq", FIELD(rope.freq_base_swa), "rope.freq_base_swa"},
                         {"rope_scaling.factor", FIELD(rope.factor)},
                         {"partial_rotary_factor", FIELD(rope.fraction)}),
    .harmless = GLOBS("rope_scaling", "rope_parameters"),
    .recover = recover_rope,
    .recover_added = recover_divisors,
    .read = read_rope,
    .check = check_rope,
    .add_tensors = add_divisors,
    .added = GLOBS(WM_DIVISORS),
};
