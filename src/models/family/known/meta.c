/* Llama under Meta's names, with its params.json or a legacy GGML header. Neither says all that a
 * GGUF needs, so some sizes are taken from the tensors, and two settings may have to be assumed. */
#include "family/formula.h"
#include "family/known/common.h"
#include "family/reading.h"
#include "catalog/sidecar.h"

#define QUERY_ROWS "rows('layers.0.attention.wq.weight')"
#define KEY_ROWS "rows('layers.0.attention.wk.weight')"

static const wm_trait params = {
    .defaults = JSON({"use_scaled_rope": false}),
    .aliases = ALIASES({"hidden_size", {"dim", "n_embd"}},
                       {"num_hidden_layers", {"n_layers", "n_layer"}},
                       {"num_attention_heads", {"n_heads", "n_head"}},
                       {"num_key_value_heads", {"n_kv_heads"}},
                       {"max_position_embeddings", {"max_seq_len", "max_position_embeddings"}},
                       {"rms_norm_eps", {"norm_eps"}}),
    .derived = DEFINITIONS(
        {"head_dim", "(" QUERY_ROWS " ?? hidden_size) / num_attention_heads"},
        {"num_key_value_heads", KEY_ROWS " ? " KEY_ROWS " / head_dim : null"},
        {"intermediate_size", "rows('layers.0.feed_forward.w1.weight')"},
        {"rope_scaling.rope_type", "use_scaled_rope ? 'llama3' : 'default'"},
        {"rope_scaling.factor", "use_scaled_rope ? 8.0 : null"},
        {"rope_scaling.low_freq_factor", "use_scaled_rope ? 1.0 : null"},
        {"rope_scaling.high_freq_factor", "use_scaled_rope ? 4.0 : null"},
        {"rope_scaling.original_max_position_embeddings", "use_scaled_rope ? 8192 : null"}),
    .harmless = GLOBS("multiple_of", "ffn_dim_multiplier", "hidden_dim", "max_batch_size",
 "quantization", "quantization_config",
                      /* The rest of a legacy header. */
                      "n_vocab", "n_mult", "n_rot", "ftype", "tokens", "scores", "container",
                      "version"),
};

static const wm_rule rules[] = {
    {"tok_embeddings.*", "token_embd.*", "vocab_size, hidden_size"},
    {"layers.#.attention_norm.*", "blk.#.attn_norm.*", "hidden_size"},
    {"layers.#.attention.wq.*", "blk.#.attn_q.*", QUERY_SHAPE},
    {"layers.#.attention.wk.*", "blk.#.attn_k.*", KEY_SHAPE},
    {"layers.#.attention.wv.*", "blk.#.attn_v.*", KEY_SHAPE},
    {"layers.#.attention.wo.*", "blk.#.attn_output.*", OUTPUT_SHAPE},
    {"layers.#.ffn_norm.*", "blk.#.ffn_norm.*", "hidden_size"},
    {"layers.#.feed_forward.w1.*", "blk.#.ffn_gate.*", "intermediate_size, hidden_size"},
    {"layers.#.feed_forward.w3.*", "blk.#.ffn_up.*", "intermediate_size, hidden_size"},
    {"layers.#.feed_forward.w2.*", "blk.#.ffn_down.*", "hidden_size, intermediate_size"},
    {"norm.*", "output_norm.*", "hidden_size"},
    {"output.*", "output.*", "vocab_size, hidden_size", NULL, WM_RULE_HEAD},
    {0},
};

static const wm_family meta_llama = {
    .model_type = "llama",
    .gguf_name = "llama",
    .class_name = "LlamaForCausalLM",
    .flags = WM_FAMILY_SHARED_TOKENIZER,
    .defaults = JSON({"rms_norm_eps": null, "rope_scaling.rope_type": null}),
    .traits = TRAITS(&params, ROTARY_DECODER, &wm_rope_scaling, &wm_llama3_rope),
    .parts = PARTS({rules}),
};

/* Llama 3.1, Llama 3, Llama 2 and LLaMA, told apart by their other settings. */
static wm_status assume_context(wm_config *self, wm_error *error)
{
    wm_scope scope = {.config = self, .error = error};
    int64_t context;
    if (wm_config_get(self, "max_position_embeddings") ||
        wm_find_member(&self->overrides, "$context")) {
        return WM_STATUS_OK;
    }
    TRY(wm_evaluate_count(&scope,
                          "use_scaled_rope ? 131072 : rope_theta > 10000 ? 8192 : "
                          "(rms_norm_eps ?? 0) > 0.000005 ? 4096 : 2048",
                          &context));
    TRY(wm_config_set(self, "max_position_embeddings", wm_int_value(context), error));
    return wm_config_diagnose(self, WM_CODE_ASSUMED_SETTING, error,
                          "the model does not record its max_position_embeddings, so %" PRId64
                          " is assumed; --context-length sets it",
                          context);
}

static wm_status assume_epsilon(wm_config *self, wm_error *error)
{
    if (wm_config_get(self, "rms_norm_eps") || wm_find_member(&self->overrides, "rms_norm_eps")) {
        return WM_STATUS_OK;
    }
    TRY(wm_config_set(self, "rms_norm_eps", wm_float_value(5e-6), error));
    return wm_config_diagnose(self, WM_CODE_ASSUMED_SETTING, error,
                          "the model does not record its rms_norm_eps, so 5e-06 is assumed; "
                          "--norm-eps (1e-6 for LLaMA, 1e-5 for Llama 2) sets it");
}

wm_status wm_read_params(wm_config *self, wm_error *error)
{
    const wm_settings *place = self->catalog->settings;
    wm_error problem;
    if (!wm_catalog_find(self->catalog, wm_text_of("tok_embeddings.weight"))) {
        return WM_STATUS_OK;
    }
    self->source = WM_CONFIG_PARAMS;
    self->whole = self->metadata;
    if (!wm_format_has(self->catalog, WM_FORMAT_LEGACY_HEADER)) {
        TRY(wm_sidecar_settings(place, self->arena, "params.json", &self->whole, error));
        if (!self->whole) {
            wm_error_set(&problem, WM_ERR_UNSUPPORTED,
                         "%s has Meta's tensor names, but no params.json beside it. Put it there, "
                         "or pass --container-only.",
                         self->file);
            return wm_defer_problem(self, WM_ERR_UNSUPPORTED, &problem, error);
        }
        self->file = wm_path_join(self->arena, place->folder, "params.json");
        TRY_ALLOC(self->file, error);
    }
    self->given = self->whole;
    self->family = &meta_llama;
    self->name = meta_llama.model_type;
    TRY(wm_take_settings(self, error));
    TRY(wm_defer_problem(self, assume_context(self, &problem), &problem, error));
    return assume_epsilon(self, error);
}
