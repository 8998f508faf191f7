/* Llama under Meta's names, with its params.json or a legacy GGML header. Neither says all that a
 * GGUF needs, so some sizes are taken from the tensors, and two settings may have to be assumed. */
#include "catalog/sidecar.h"
#include "family/known/common.h"
#include "family/reading.h"

static const wm_trait params = {
    .defaults = JSON({"use_scaled_rope": false}),
    .aliases = ALIASES({"hidden_size", {"dim", "n_embd"}},
                       {"num_hidden_layers", {"n_layers", "n_layer"}},
                       {"num_attention_heads", {"n_heads", "n_head"}},
                       {"num_key_value_heads", {"n_kv_heads"}},
                       {"max_position_embeddings", {"max_seq_len", "max_position_embeddings"}},
                       {"rms_norm_eps", {"norm_eps"}}),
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
    .hparams = HPARAMS(.rope.pairs_adjacent = true),
    .defaults = JSON({"rms_norm_eps": null, "rope_scaling.rope_type": null}),
    .traits = TRAITS(&params, ROTARY_DECODER, &wm_rope_scaling, &wm_llama3_rope),
    .parts = PARTS({rules}),
};

static void measure_tensors(wm_config *self)
{
    const wm_hparams *hp = &self->hparams;
    uint64_t query_rows = wm_rows_of(self, "layers.0.attention.wq.weight");
    wm_assume_size(self, "head_dim",
                   wm_quotient(query_rows ? query_rows : hp->hidden_size, hp->head_count));
    wm_assume_size(self, "num_key_value_heads",
                   wm_quotient(wm_rows_of(self, "layers.0.attention.wk.weight"), wm_head_dim(hp)));
    wm_assume_size(self, "intermediate_size", wm_rows_of(self, "layers.0.feed_forward.w1.weight"));
}

static void assume_rope_scaling(wm_config *self)
{
    bool is_scaled = wm_get_flag(self, "use_scaled_rope");
    wm_assume_text(self, "rope_scaling.rope_type", is_scaled ? "llama3" : "default");
    if (is_scaled) {
        wm_assume_real(self, "rope_scaling.factor", 8);
        wm_assume_real(self, "rope_scaling.low_freq_factor", 1);
        wm_assume_real(self, "rope_scaling.high_freq_factor", 4);
        wm_assume_size(self, "rope_scaling.original_max_position_embeddings", 8192);
    }
}

/* Llama 3.1, Llama 3, Llama 2 and LLaMA, told apart by their other settings. */
static void assume_context(wm_config *self)
{
    if (wm_get(self, "max_position_embeddings") || self->asked_context) {
        return;
    }
    unsigned context = wm_get_flag(self, "use_scaled_rope")    ? 131072
                       : self->hparams.rope.freq_base > 10000 ? 8192
                       : self->hparams.norm_eps > 5e-6        ? 4096
                                                              : 2048;
    wm_assume_size(self, "max_position_embeddings", context);
    wm_config_diagnose(self, WM_CODE_ASSUMED_SETTING,
                       "the model does not record its max_position_embeddings, so %u is assumed; "
                       "--context-length sets it", context);
}

static void assume_epsilon(wm_config *self)
{
    if (wm_get(self, "rms_norm_eps") || wm_find_member(&self->overrides, "rms_norm_eps")) {
        return;
    }
    wm_assume_real(self, "rms_norm_eps", 5e-6);
    wm_config_diagnose(self, WM_CODE_ASSUMED_SETTING,
                       "the model does not record its rms_norm_eps, so 5e-06 is assumed; "
                       "--norm-eps (1e-6 for LLaMA, 1e-5 for Llama 2) sets it");
}

wm_status wm_read_params(wm_config *self, wm_error *error)
{
    const wm_settings *place = self->catalog->settings;
    if (!wm_has_tensor(self, "tok_embeddings.weight")) {
        return WM_STATUS_OK;
    }
    self->source = WM_CONFIG_PARAMS;
    self->whole = self->metadata;
    if (!wm_format_has(self->catalog, WM_FORMAT_LEGACY_HEADER)) {
        TRY(wm_sidecar_settings(place, self->arena, "params.json", &self->whole, error));
        if (!self->whole) {
            wm_config_fail(self, WM_ERR_UNSUPPORTED,
                           "%s has Meta's tensor names, but no params.json beside it. Put it "
                           "there, or pass --container-only.", self->file);
            return WM_STATUS_OK;
        }
        self->file = wm_path_join(self->arena, place->folder, "params.json");
        TRY_ALLOC(self->file, error);
    }
    self->given = self->whole;
    self->family = &meta_llama;
    self->name = meta_llama.model_type;
    TRY(wm_take_settings(self, error));
    measure_tensors(self);
    assume_rope_scaling(self);
    assume_context(self);
    assume_epsilon(self);
    return WM_STATUS_OK;
}
