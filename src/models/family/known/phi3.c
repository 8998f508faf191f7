/* Phi-3 and Phi-4, whose projections are fused, as llama.cpp takes them. */
#include <float.h>

#include "family/formula.h"
#include "family/known/common.h"
#include "family/known/divisors.h"

/* ---- LongRoPE: a divisor for each frequency, in one list for the original context and another
 * for beyond it. llama.cpp takes them as tensors. ---- */

#define LONG_DIVISORS "rope_factors_long.weight"
#define SHORT_DIVISORS "rope_factors_short.weight"

static wm_status add_list(const wm_config *config, const char *setting, const char *name,
                          wm_catalog *draft, wm_error *error)
{
    wm_scope scope = {.config = config, .error = error};
    const wm_value *list = wm_config_get(config, setting);
    int64_t count;
    TRY(wm_evaluate_count(&scope, "$rotated / 2", &count));
    if (wm_value_type_of(list) != WM_VALUE_ARRAY || list->count != (uint64_t)count ||
        count > WM_MAX_FREQUENCIES) {
        return wm_fail_setting(&scope, wm_text_of(setting));
    }
    wm_divisors divisors = {.count = count};
    for (size_t i = 0; i < list->count; i++) {
        double divisor = wm_value_float(wm_value_item(list, i, NULL));
        if (!(divisor >= FLT_MIN && divisor <= FLT_MAX)) {
            return wm_fail_setting(&scope, wm_text_of(setting));
        }
        divisors.items[i] = (float)divisor;
    }
    return wm_add_divisors(draft, name, &divisors, error);
}

static wm_status add_lists(const wm_config *config, wm_catalog *draft, wm_error *error)
{
    if (!wm_value_bool(wm_config_get(config, "$is_long"))) {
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
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "%s has no %s that transformers' longrope can take. Leave out --target to keep "
                    "llama.cpp's names.",
                    config->file, name);
    }
    wm_value *items = ARENA_ARRAY(config->arena, wm_value, count);
    TRY_ALLOC(items, error);
    for (size_t i = 0; i < count; i++) {
        items[i] = wm_float_value((double)divisors.items[i]);
    }
    return wm_config_set(config, setting, wm_array_value(items, count), error);
}

static wm_status recover_lists(wm_config *config, wm_error *error)
{
    if (!wm_config_get(config, "rope_scaling.rope_type")) {
        return WM_STATUS_OK;
    }
    TRY(recover_list(config, "rope_scaling.long_factor", LONG_DIVISORS, error));
    return recover_list(config, "rope_scaling.short_factor", SHORT_DIVISORS, error);
}

/* The first releases call it "su" or "yarn". */
static const wm_trait longrope = {
    .defaults = JSON({
        "original_max_position_embeddings": 4096, "rope_scaling.rope_type": "default",
        "rope_scaling.long_factor": null, "rope_scaling.short_factor": null,
        "rope_scaling.factor": null, "rope_scaling.attention_factor": null,
        "rope_scaling.original_max_position_embeddings": null
    }),
    .derived = DEFINITIONS(
        {"$is_long", "contains(['longrope', 'su', 'yarn'], rope_scaling.rope_type)"},
        {"$stretch", "rope_scaling.factor ?? 1.0 * max_position_embeddings / "
                     "original_max_position_embeddings"},
        {"$attention_factor",
         "!$is_long ? 1.0 : rope_scaling.attention_factor ?? ($stretch <= 1 ? 1.0 : "
         "sqrt(1 + log($stretch) / log(original_max_position_embeddings)))"}),
    .recovered = DEFINITIONS(
        {"original_max_position_embeddings", "$context"},
        {"rope_scaling.rope_type",
         "has('" LONG_DIVISORS "') || has('" SHORT_DIVISORS "') ? 'longrope' : null"},
        {"rope_scaling.attention_factor",
         "rope_scaling.rope_type ? @rope.scaling.attn_factor ?? 1.0 : null"}),
    .keys = KEYS({"rope.scaling.original_context_length", "original_max_position_embeddings", U32},
                 {"rope.scaling.attn_factor", "($attention_factor)", F32,
                  "$is_long || @rope.scaling.attn_factor"}),
    .checks = CHECKS({"$is_long || rope_scaling.rope_type == 'default'",
                      WM_CODE_UNSUPPORTED_SETTING,
                      "has {rope_scaling.rope_type} rope scaling, which transformers' Phi-3 does "
                      "not have"},
                     {"!$is_long || $context <= original_max_position_embeddings",
                      WM_CODE_SLIGHT_DIFFERENCE,
                      "has a long_factor, which transformers uses for texts of more than "
                      "{original_max_position_embeddings} tokens, and llama.cpp for any text once "
                      "its context is larger. For short texts, run it with -c "
                      "{original_max_position_embeddings}"}),
    .add_tensors = add_lists,
    .recover = recover_lists,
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
     "(num_attention_heads + 2 * num_key_value_heads) * head_dim, hidden_size"},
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
