/* RoPE, and the kinds of RoPE scaling that llama.cpp has keys for. */
#include <math.h>

#include "family/known/common.h"

#define BASE {"rope_theta", FIELD(rope.freq_base), "rope.freq_base"}

/* Some of Ollama's files have another key. Without either, llama.cpp assumes this base. */
static void recover_base(wm_config *config)
{
    wm_assume(config, "rope_theta", wm_take_key(config, "rope.global.freq_base"));
    wm_assume_real(config, "rope_theta", 10000);
}

static void check_whole_rope(wm_checker *check, const wm_hparams *hp)
{
    (void)hp;
    wm_require(check, wm_get_real(check->config, "partial_rotary_factor", 1) == 1,
               WM_CODE_CONFLICTING_SETTINGS,
               "has a partial_rotary_factor, which this family does not follow: as in "
               "transformers, all of each head is rotated");
}

const wm_trait wm_rope = {
    .defaults = JSON({"rope_theta": 1e4, "partial_rotary_factor": null}),
    .bindings = BINDINGS({NULL, FIELD(usual.head_dim), "rope.dimension_count"}, BASE),
    .harmless = GLOBS("rope_scaling", "rope_parameters"),
    .recover = recover_base,
    .check = check_whole_rope,
};

static void recover_partial_rope(wm_config *config)
{
    const wm_hparams *hp = &config->hparams;
    recover_base(config);
    wm_assume_real(config, "partial_rotary_factor",
                   hp->rope.dims && wm_head_dim(hp) ? (double)hp->rope.dims / wm_head_dim(hp) : 1);
}

static void read_partial_rope(wm_config *config, wm_hparams *hp)
{
    hp->rope.dims =
        wm_whole_size(hp->usual.head_dim * wm_get_real(config, "partial_rotary_factor", 1));
}

static void check_partial_rope(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, hp->rope.dims && hp->rope.dims % 2 == 0, WM_CODE_UNSUPPORTED_SETTING,
               "has a partial_rotary_factor that rotates %u of a head's %u values, and llama.cpp "
               "needs one or more whole pairs", hp->rope.dims, hp->usual.head_dim);
}

const wm_trait wm_partial_rope = {
    .defaults = JSON({"rope_theta": 1e4, "partial_rotary_factor": 1.0}),
    .bindings = BINDINGS({NULL, FIELD(rope.dims), "rope.dimension_count", WM_KEY_READ_BACK}, BASE),
    .harmless = GLOBS("rope_scaling", "rope_parameters"),
    .recover = recover_partial_rope,
    .read = read_partial_rope,
    .check = check_partial_rope,
};

bool wm_skips_rope_if_fourth(const wm_scope *at)
{
    return at->layer->skips_rope == ((at->number + 1) % 4 == 0);
}

/* ---- Scaling ---- */

wm_rope_scaling_kind wm_rope_scaling_of(const wm_config *config)
{
    static const char *const names[WM_ROPE_UNKNOWN] = {
        "default", "linear", "yarn", "dynamic", "mrope", "llama3", "longrope", "proportional"};
    size_t kind = 0;
    while (kind < WM_ROPE_UNKNOWN &&
           !wm_setting_is(config, "rope_scaling.rope_type", names[kind])) {
        kind++;
    }
    return (wm_rope_scaling_kind)kind;
}

double wm_yarn_mscale(double factor, double multiplier)
{
    return factor > 1 ? 1 + multiplier * (0.1 * log(factor)) : 1;
}

bool wm_has_log_multiplier(const wm_scope *at)
{
    const wm_rope_hparams *rope = &at->hp->rope;
    return at->config->family->flags & WM_FAMILY_READS_YARN && rope->scaling == WM_ROPE_YARN &&
           rope->factor > 1 && rope->mscale == 1 && rope->mscale_all_dim != 0;
}

/* The attention factor that llama.cpp computes itself, and then multiplies by attn_factor. */
static double implied_attention_factor(const wm_config *config)
{
    const wm_rope_hparams *rope = &config->hparams.rope;
    wm_scope at = wm_scope_at(config, 0);
    return rope->scaling != WM_ROPE_YARN ? 1
           : wm_yarn_mscale(rope->factor, 1) /
             wm_yarn_mscale(rope->factor, wm_has_log_multiplier(&at) ? rope->mscale_all_dim : 0);
}

static void recover_scaling(wm_config *config)
{
    const wm_value *type = wm_take_key(config, "rope.scaling.type");
    const wm_value *factor = wm_take_key(config, "rope.scaling.factor");
    const wm_value *context = wm_take_key(config, "rope.scaling.original_context_length");
    const wm_value *attention = wm_take_key(config, "rope.scaling.attn_factor");
    const wm_value *beta_fast = wm_take_key(config, "rope.scaling.yarn_beta_fast");
    const wm_value *beta_slow = wm_take_key(config, "rope.scaling.yarn_beta_slow");
    const wm_value *truncate = wm_take_key(config, "rope.scaling.yarn_truncate");
    factor = factor ? factor : wm_take_key(config, "rope.scale_linear");
    if (wm_value_float(factor) == 0 ||
        (wm_value_string(type) && strcmp(wm_value_string(type), "none") == 0)) {
        return;
    }
    wm_assume(config, "rope_scaling.factor", factor);
    wm_assume(config, "rope_scaling.rope_type", type);
    wm_assume_text(config, "rope_scaling.rope_type", "linear");
    if (wm_setting_is(config, "rope_scaling.rope_type", "yarn")) {
        wm_assume(config, "rope_scaling.original_max_position_embeddings",
                  context ? context : wm_take_key(config, "context_length"));
        if (wm_value_float(attention) != 0) {
            wm_assume_real(config, "rope_scaling.attention_factor",
                           wm_value_float(attention) * wm_yarn_mscale(wm_value_float(factor), 1));
        }
    }
    wm_assume(config, "rope_scaling.beta_fast", beta_fast);
    wm_assume(config, "rope_scaling.beta_slow", beta_slow);
    wm_assume(config, "rope_scaling.truncate",
              truncate ? truncate : wm_take_key(config, "rope.scaling.truncate"));
}

static void read_scaling(wm_config *config, wm_hparams *hp)
{
    wm_rope_hparams *rope = &hp->rope;
    rope->scaling = wm_rope_scaling_of(config);
    rope->supported |= 1U << WM_ROPE_UNSCALED | 1U << WM_ROPE_LINEAR | 1U << WM_ROPE_YARN |
                       1U << WM_ROPE_DYNAMIC;
    rope->original_context = wm_get_count(
        config, "original_max_position_embeddings",
        wm_get_count(config, "rope_scaling.original_max_position_embeddings", hp->trained_context));
    rope->attention_factor = 1;
    if (rope->scaling != WM_ROPE_YARN) {
        return;
    }
    if (rope->original_context) {
        wm_assume_real(config, "rope_scaling.factor",
                       (double)hp->trained_context / rope->original_context);
    }
    double factor = wm_yarn_mscale(rope->factor, 1);
    if (rope->mscale != 0 && rope->mscale_all_dim != 0) {
        factor = wm_yarn_mscale(rope->factor, rope->mscale) /
                 wm_yarn_mscale(rope->factor, rope->mscale_all_dim);
    }
    rope->attention_factor = wm_get_real(config, "rope_scaling.attention_factor", factor);
    rope->truncates = wm_value_flag(wm_get(config, "rope_scaling.truncate"), true);
}

static void check_scaling(wm_checker *check, const wm_hparams *hp)
{
    const wm_rope_hparams *rope = &hp->rope;
    unsigned flags = check->config->family->flags;
    wm_require(check, rope->supported & 1U << rope->scaling, WM_CODE_OTHER_ANSWERS,
               "has %s rope scaling, which llama.cpp does not have for this family",
               wm_show(check, "rope_scaling.rope_type"));
    if (rope->scaling == WM_ROPE_DYNAMIC) {
        wm_limit_context(check, hp->trained_context,
                         "has dynamic rope scaling, which llama.cpp lacks");
    }
    if (rope->scaling != WM_ROPE_YARN) {
        return;
    }
    wm_require_to_run(check,
                      flags & WM_FAMILY_READS_YARN ||
                          (wm_beta_fast(rope) == 32 && wm_beta_slow(rope) == 1),
                      WM_CODE_OTHER_ANSWERS,
                      "has yarn rope scaling with a beta_fast or beta_slow that llama.cpp does not "
                      "read from a file. It answers rightly only if it is run with "
                      "--yarn-beta-fast %g --yarn-beta-slow %g",
                      wm_beta_fast(rope), wm_beta_slow(rope));
    wm_require_to_run(check, rope->truncates || flags & WM_FAMILY_UNTRUNCATED_YARN,
                      WM_CODE_OTHER_ANSWERS,
                      "has yarn rope scaling with truncate = false, and llama.cpp always "
                      "truncates");
    wm_require(check,
               rope->attention_factor == implied_attention_factor(check->config) ||
                   rope->freq_base_swa == 0 || flags & WM_FAMILY_UNSCALED_WINDOWS,
               WM_CODE_OTHER_ANSWERS,
               "has yarn rope scaling with an attention_factor or mscale of its own, which "
               "llama.cpp would apply to the sliding layers too");
}

static void write_scaling(wm_key_writer *keys, const wm_hparams *hp)
{
    const wm_rope_hparams *rope = &hp->rope;
    bool is_yarn = rope->scaling == WM_ROPE_YARN;
    if (is_yarn || rope->scaling == WM_ROPE_LINEAR) {
        wm_put_text(keys, "rope.scaling.type", is_yarn ? "yarn" : "linear");
        wm_put_real(keys, "rope.scaling.factor", rope->factor);
    }
    if (is_yarn) {
        wm_put_size(keys, "rope.scaling.original_context_length", rope->original_context);
    }
    if (is_yarn && rope->beta_fast != 0) {
        wm_put_real(keys, "rope.scaling.yarn_beta_fast", rope->beta_fast);
    }
    if (is_yarn && rope->beta_slow != 0) {
        wm_put_real(keys, "rope.scaling.yarn_beta_slow", rope->beta_slow);
    }
    if (is_yarn && wm_get(keys->config, "rope_scaling.truncate")) {
        wm_put_flag(keys, "rope.scaling.yarn_truncate", rope->truncates);
    }
    double ratio = rope->attention_factor / implied_attention_factor(keys->config);
    bool was_stated = wm_value_float(wm_config_key(keys->config, "rope.scaling.attn_factor")) != 0;
    if (ratio != 1 || (was_stated && rope->scaling != WM_ROPE_LLAMA3)) {
        wm_put_real(keys, "rope.scaling.attn_factor", ratio);
    }
}

const wm_trait wm_rope_scaling = {
    .defaults = JSON({
        "original_max_position_embeddings": null, "rope_scaling.rope_type": "default",
        "rope_scaling.factor": null, "rope_scaling.original_max_position_embeddings": null,
        "rope_scaling.attention_factor": null, "rope_scaling.mscale": null,
        "rope_scaling.mscale_all_dim": null, "rope_scaling.beta_fast": null,
        "rope_scaling.beta_slow": null, "rope_scaling.truncate": null,
        "rope_scaling.finetuned": null
    }),
    .bindings = BINDINGS({"rope_scaling.factor", FIELD(rope.factor)},
                         {"rope_scaling.mscale", FIELD(rope.mscale)},
                         {"rope_scaling.mscale_all_dim", FIELD(rope.mscale_all_dim)},
                         {"rope_scaling.beta_fast", FIELD(rope.beta_fast)},
                         {"rope_scaling.beta_slow", FIELD(rope.beta_slow)}),
    /* Not yarn_attn_factor: converters put either of two settings there, and transformers reads
     * only one of them. */
    .harmless = GLOBS("rope.scaling.truncate", "rope.scaling.yarn_log_multiplier",
                      "rope.scaling.finetuned", "rope.scale_linear"),
    .recover = recover_scaling,
    .read = read_scaling,
    .check = check_scaling,
    .write = write_scaling,
};

/* ---- M-RoPE ---- */

void wm_read_rope_sections(wm_config *config, const wm_value *sections)
{
    for (size_t i = 0; sections && i < COUNT_OF(config->hparams.rope.sections); i++) {
        const wm_value *item = wm_item_of(config, sections, i, "mrope_section");
        config->hparams.rope.sections[i] = wm_count_in(config, item, "mrope_section");
    }
}

void wm_put_rope_sections(wm_key_writer *keys, const wm_hparams *hp)
{
    const uint32_t *sections = hp->rope.sections;
    const wm_value items[] = {wm_uint_value(sections[0]), wm_uint_value(sections[1]),
                              wm_uint_value(sections[2]), wm_uint_value(0)};
    wm_put_list(keys, "rope.dimension_sections", WM_DTYPE_I32, items, COUNT_OF(items));
}
