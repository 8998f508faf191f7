/* Phi-3 and Phi-4, whose projections are fused, as llama.cpp takes them. */
#include <float.h>
#include <math.h>

#include "family/known/common.h"
#include "family/known/divisors.h"

/* ---- LongRoPE: a divisor for each frequency, in one list for the original context and another
 * for beyond it. llama.cpp takes them as tensors. ---- */

#define LONG_DIVISORS "rope_factors_long.weight"
#define SHORT_DIVISORS "rope_factors_short.weight"

static wm_status add_list(const wm_config *config, const char *setting, const char *name,
                          wm_catalog *draft, wm_error *error)
{
    const wm_value *list = wm_get(config, setting);
    int64_t count = config->hparams.rope.dims / 2;
    if (wm_value_type_of(list) != WM_VALUE_ARRAY || list->count != (uint64_t)count ||
        count > WM_MAX_FREQUENCIES) {
        return wm_fail_setting(config, setting, error);
    }
    wm_divisors divisors = {.count = count};
    for (size_t i = 0; i < list->count; i++) {
        double divisor = wm_value_float(wm_value_item(list, i, NULL));
        if (!(divisor >= FLT_MIN && divisor <= FLT_MAX)) {
            return wm_fail_setting(config, setting, error);
        }
        divisors.items[i] = (float)divisor;
    }
    return wm_add_divisors(draft, name, &divisors, error);
}

static wm_status add_lists(const wm_config *config, wm_catalog *draft, wm_error *error)
{
    if (config->hparams.rope.scaling != WM_ROPE_LONGROPE) {
        return WM_STATUS_OK;
    }
    TRY(add_list(config, "rope_scaling.long_factor", LONG_DIVISORS, draft, error));
    return add_list(config, "rope_scaling.short_factor", SHORT_DIVISORS, draft, error);
}

static wm_status recover_list(wm_config *config, const char *setting, const char *name,
                              wm_error *error)
{
    wm_divisors divisors;
    TRY(wm_read_divisors(config, name, &divisors, error));
    size_t count = (size_t)divisors.count;
    if (!count) {
        wm_refuse_divisors(config, name);
        return WM_STATUS_OK;
    }
    wm_value *items = ARENA_ARRAY(config->arena, wm_value, count);
    TRY_ALLOC(items, error);
    for (size_t i = 0; i < count; i++) {
        items[i] = wm_float_value((double)divisors.items[i]);
    }
    wm_set(config, setting, wm_array_value(items, count));
    return WM_STATUS_OK;
}

static wm_status recover_lists(wm_config *config, wm_error *error)
{
    if (!wm_get(config, "rope_scaling.rope_type")) {
        return WM_STATUS_OK;
    }
    TRY(recover_list(config, "rope_scaling.long_factor", LONG_DIVISORS, error));
    return recover_list(config, "rope_scaling.short_factor", SHORT_DIVISORS, error);
}

static void recover_longrope(wm_config *config)
{
    wm_assume(config, "original_max_position_embeddings", wm_take_key(config, "context_length"));
    const wm_value *factor = wm_take_key(config, "rope.scaling.attn_factor");
    if (wm_has_tensor(config, LONG_DIVISORS) || wm_has_tensor(config, SHORT_DIVISORS)) {
        wm_assume_text(config, "rope_scaling.rope_type", "longrope");
        wm_assume(config, "rope_scaling.attention_factor", factor);
        wm_assume_real(config, "rope_scaling.attention_factor", 1);
    }
}

/* The first releases call it "su" or "yarn". */
static void read_longrope(wm_config *config, wm_hparams *hp)
{
    wm_rope_hparams *rope = &hp->rope;
    const char *type = wm_value_string(wm_get(config, "rope_scaling.rope_type"));
    rope->scaling = wm_rope_scaling_of(config);
    rope->attention_factor = 1;
    if (!type || !wm_globs_match(GLOBS("longrope", "su", "yarn"), type)) {
        return;
    }
    rope->scaling = WM_ROPE_LONGROPE;
    rope->factor = wm_get_real(config, "rope_scaling.factor",
                               hp->trained_context / fmax(rope->original_context, 1));
    double usual = rope->factor > 1 ? sqrt(1 + log(rope->factor) / log(rope->original_context)) : 1;
    rope->attention_factor = wm_get_real(config, "rope_scaling.attention_factor", usual);
}

static void check_longrope(wm_checker *check, const wm_hparams *hp)
{
    bool is_long = hp->rope.scaling == WM_ROPE_LONGROPE;
    uint32_t original = hp->rope.original_context;
    wm_require(check, is_long || hp->rope.scaling == WM_ROPE_UNSCALED, WM_CODE_UNSUPPORTED_SETTING,
               "has %s rope scaling, which transformers' Phi-3 does not have",
               wm_show(check, "rope_scaling.rope_type"));
    wm_require(check, !is_long || hp->context_length <= original, WM_CODE_SLIGHT_DIFFERENCE,
               "has a long_factor, which transformers uses for texts of more than %u tokens, and "
               "llama.cpp for any text once its context is larger. For short texts, run it with "
               "-c %u", original, original);
}

static void write_longrope(wm_key_writer *keys, const wm_hparams *hp)
{
    if (hp->rope.scaling == WM_ROPE_LONGROPE ||
        wm_value_float(wm_config_key(keys->config, "rope.scaling.attn_factor")) != 0) {
        wm_put_real(keys, "rope.scaling.attn_factor", hp->rope.attention_factor);
    }
}

static const wm_trait longrope = {
    .defaults = JSON({
        "original_max_position_embeddings": 4096, "rope_scaling.rope_type": "default",
        "rope_scaling.long_factor": null, "rope_scaling.short_factor": null,
        "rope_scaling.factor": null, "rope_scaling.attention_factor": null,
        "rope_scaling.original_max_position_embeddings": null
    }),
    .bindings = BINDINGS({"original_max_position_embeddings", FIELD(rope.original_context),
                          "rope.scaling.original_context_length"}),
    .recover = recover_longrope,
    .recover_added = recover_lists,
    .read = read_longrope,
    .check = check_longrope,
    .write = write_longrope,
    .add_tensors = add_lists,
    .added = GLOBS(LONG_DIVISORS, SHORT_DIVISORS),
};

/* ---- The family ---- */

/* The published configs name custom code that is now in transformers, and have settings that
 * neither reads. */
static const wm_trait leftovers = {
    .harmless = GLOBS("auto_map", "full_attn_mod", "interpolate_factor"),
};

static const wm_rule layers[] = {
    {"layers.#.self_attn.qkv_proj.*", "blk.#.attn_qkv.*",
     "num_attention_heads * head_dim + 2 * " KEY_SHAPE},
    {"layers.#.self_attn.o_proj.*", "blk.#.attn_output.*", OUTPUT_SHAPE},
    {"layers.#.mlp.gate_up_proj.*", "blk.#.ffn_up.*", "2 * intermediate_size, hidden_size"},
    {"layers.#.mlp.down_proj.*", "blk.#.ffn_down.*", "hidden_size, intermediate_size"},
    {0},
};

const wm_family wm_phi3 = {
    .model_type = "phi3",
    .gguf_name = "phi3",
    .class_name = "Phi3ForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_OWN_TOKENIZER,
    .hparams = HPARAMS(.gate = WM_GATE_FUSED),
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 4096, "hidden_size": 3072,
        "intermediate_size": 8192, "num_attention_heads": 32, "vocab_size": 32064,
        "rms_norm_eps": 1e-5
    }),
    .traits = TRAITS(&wm_sizes, &wm_gqa, &wm_square_attention, &wm_rms_norm,
                     &wm_partial_rope, &wm_vocabulary_key, &wm_head, &wm_silu, &wm_window,
                     &wm_unsupported_window, &longrope, &leftovers),
    .parts = PARTS({wm_embedding_rules},
                   {wm_norm_rules},
                   {layers},
                   {wm_final_norm_rules},
                   {wm_head_rules}),
};
