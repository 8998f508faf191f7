/* Mistral 4: DeepSeek-V3's layers, with a softmax router and Llama 4's attention temperature. */
#include "family/known/latent.h"

#define BETA "rope_scaling.llama_4_scaling_beta"
#define FLOOR_KEY "attention.temperature_length"

/* Its config gives the RoPE part as a fraction of the whole head. */
static double rotated_fraction(const wm_hparams *hp)
{
    return hp->rope.dims / ((double)hp->rope.dims + hp->mla.nope_dims);
}

static void recover(wm_config *config)
{
    wm_assume_real(config, "rope_theta", 10000);
    wm_assume_real(config, BETA, 0);
    wm_assume(config, "rope_scaling.original_max_position_embeddings",
              wm_take_key(config, FLOOR_KEY));
}

static void derive(wm_config *config)
{
    if (config->hparams.rope.dims) {
        wm_assume_real(config, "partial_rotary_factor", rotated_fraction(&config->hparams));
    }
}

static void check_fraction(wm_checker *check, const wm_hparams *hp)
{
    double fraction = wm_get_real(check->config, "partial_rotary_factor", 0);
    wm_require(check, wm_whole_size(fraction * hp->usual.head_dim) == hp->rope.dims,
               WM_CODE_UNSUPPORTED_SETTING,
               "has a partial_rotary_factor of %g, where its qk_rope_head_dim makes that %g",
               fraction, rotated_fraction(hp));
}

static const wm_trait rope = {
    .defaults = JSON({"rope_theta": 1e4, "partial_rotary_factor": null}),
    .bindings = BINDINGS({"rope_theta", FIELD(rope.freq_base), "rope.freq_base"}),
    .harmless = GLOBS("rope_scaling", "rope_parameters"),
    .derive = derive,
    .check = check_fraction,
};

static void read_temperature(wm_config *config, wm_hparams *hp)
{
    hp->temperature_floor = hp->rope.original_context;
    if (!wm_get(config, BETA)) {
        wm_reject(config, BETA);
    }
}

static bool has_temperature(const wm_scope *at)
{
    return at->hp->temperature_scale != 0;
}

static const wm_trait mistral4 = {
    .defaults = JSON({
        "rope_scaling.llama_4_scaling_beta": null, "rope_scaling.max_position_embeddings": null
    }),
    .bindings = BINDINGS(
        {BETA, FIELD(temperature_scale), "attention.temperature_scale", 0, has_temperature},
        {NULL, FIELD(temperature_floor), FLOOR_KEY, 0, has_temperature}),
    .harmless = GLOBS("mlp_bias", "sliding_window"),
    .recover = recover,
    .read = read_temperature,
    .write = wm_put_gating,
};

const wm_family wm_mistral4 = {
    .model_type = "mistral4",
    .wrappers = GLOBS("mistral3"),
    .gguf_name = "mistral4",
    .class_name = "Mistral4ForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_OWN_TOKENIZER,
    .hparams = HPARAMS(LATENT_HPARAMS),
    .defaults = JSON({
        "num_hidden_layers": 36, "max_position_embeddings": 1048576, "hidden_size": 4096,
        "intermediate_size": 12288, "num_attention_heads": 32, "num_key_value_heads": 32,
        "vocab_size": 131072, "moe_intermediate_size": 2048, "num_local_experts": 128,
        "num_experts_per_tok": 4, "kv_lora_rank": 256, "q_lora_rank": 1024, "qk_nope_head_dim": 64
    }),
    .rope_parameters = JSON({
        "rope_type": "yarn", "rope_theta": 1e4, "factor": 128.0, "beta_fast": 32.0,
        "beta_slow": 1.0, "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.1,
        "original_max_position_embeddings": 8192
    }),
    .traits = TRAITS(&wm_grouped_router, LATENT_TRAITS(&rope), &wm_first_k_dense, &mistral4),
    .parts = LATENT_PARTS({wm_stacked_expert_rules, wm_is_sparse}),
    .left_out = wm_towers,
    .unadapted = wm_latent_unadapted,
};
