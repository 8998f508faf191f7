/* gpt-oss. Its experts are stored transposed, with the columns of the gate and of the up projection
 * interleaved. Transposing those that are published in MXFP4 gives their blocks as they are. */
#include "family/known/experts.h"

/* A config without RoPE settings gets the published YaRN, which has truncate = false. llama.cpp
 * truncates the ends of the ramp for every gpt-oss, and reads no key for that. */
static void derive_yarn(wm_config *config)
{
    bool is_json = config->source != WM_CONFIG_GGUF;
    bool is_usual =
        is_json && !wm_get(config, "rope_scaling.rope_type") &&
        !wm_value_count(wm_get(config, "rope_parameters"));
    wm_assume_text(config, "rope_scaling.rope_type", is_usual ? "yarn" : "default");
    if (is_usual) {
        wm_assume_real(config, "rope_scaling.factor", 32);
        wm_assume_size(config, "rope_scaling.original_max_position_embeddings", 4096);
    }
    wm_assume_flag(config, "rope_scaling.truncate", is_json && !is_usual);
}

static void check_yarn(wm_checker *check, const wm_hparams *hp)
{
    wm_require_to_run(check, hp->rope.scaling != WM_ROPE_YARN || hp->rope.truncates,
                      WM_CODE_SLIGHT_DIFFERENCE,
                      "has yarn's truncate off, and llama.cpp rounds the ends of the ramp all the "
                      "same, so its logits depart a little from transformers'");
}

static const wm_trait usual_yarn = {
    .defaults = JSON({"rope_scaling.rope_type": null, "rope_parameters": null}),
    .nullable = GLOBS("rope_scaling.factor", "rope_scaling.original_max_position_embeddings",
                      "rope_scaling.truncate"),
    .derive = derive_yarn,
    .check = check_yarn,
};

static void check_window(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, wm_some_slide(hp), WM_CODE_UNSUPPORTED_SETTING,
               "has no layer with a sliding window, which llama.cpp needs for gpt-oss");
}

static const wm_trait gpt_oss = {
    .fixed = JSON({"swiglu_limit": [7.0], "swiglu_alpha": [1.702], "attention_bias": [true]}),
    .aliases = ALIASES({"num_local_experts", {"num_experts", "num_local_experts"}}),
    .bindings = BINDINGS({NULL, FIELD(moe.expert_size), "expert_feed_forward_length"}),
    /* transformers reads none of these. */
    .harmless = GLOBS("experts_per_token", "initial_context_length", "hidden_act"),
    .check = check_window,
};

static const wm_rule norms_and_sinks[] = {
    {"layers.#.input_layernorm.*", "blk.#.attn_norm.*", "hidden_size"},
    {"layers.#.self_attn.sinks", "blk.#.attn_sinks.weight", "num_attention_heads"},
    {"layers.#.post_attention_layernorm.*", "blk.#.post_attention_norm.*", "hidden_size"},
    {0},
};

#define EVERY_OTHER(first)                                      \
    REARRANGE("e (n 2) ...", "e n 2 ..."), TAKE(2, first, "1"), \
        REARRANGE("e n 1 ...", "e n ...")
#define FUSED_SHAPE "num_local_experts, hidden_size, 2 * intermediate_size"
#define FUSED_BIAS_SHAPE "num_local_experts, 2 * intermediate_size"

static const wm_rule experts[] = {
    {"layers.#.mlp.router.*", "blk.#.ffn_gate_inp.*", "num_local_experts, hidden_size"},
    {"layers.#.mlp.experts.gate_up_proj", "blk.#.ffn_gate_exps.weight", FUSED_SHAPE,
     STEPS(TRANSPOSE, EVERY_OTHER("0"))},
    {"layers.#.mlp.experts.gate_up_proj", "blk.#.ffn_up_exps.weight", FUSED_SHAPE,
     STEPS(TRANSPOSE, EVERY_OTHER("1"))},
    {"layers.#.mlp.experts.gate_up_proj_bias", "blk.#.ffn_gate_exps.bias", FUSED_BIAS_SHAPE,
     STEPS(EVERY_OTHER("0"))},
    {"layers.#.mlp.experts.gate_up_proj_bias", "blk.#.ffn_up_exps.bias", FUSED_BIAS_SHAPE,
     STEPS(EVERY_OTHER("1"))},
    {"layers.#.mlp.experts.down_proj", "blk.#.ffn_down_exps.weight",
     "num_local_experts, intermediate_size, hidden_size", STEPS(TRANSPOSE)},
    {"layers.#.mlp.experts.down_proj_bias", "blk.#.ffn_down_exps.bias",
     "num_local_experts, hidden_size"},
    {0},
};

/* Quantisers store each expert apart, as plain linear modules. Unsloth keeps the gate and the up
 * projection in one. */
#define GATE_UP_ROWS "2 * intermediate_size, hidden_size"

static const wm_rule separate_experts[] = {
    EXPERTS_APART("mlp.experts", "intermediate_size"),
    {"layers.#.mlp.router.linear.*", "blk.#.ffn_gate_inp.*", "num_local_experts, hidden_size"},
    {"layers.#.mlp.experts.gate_up_projs.@.*", "blk.#.ffn_gate_exps.*", GATE_UP_ROWS,
     STEPS(EVERY_OTHER("0"))},
    {"layers.#.mlp.experts.gate_up_projs.@.*", "blk.#.ffn_up_exps.*", GATE_UP_ROWS,
     STEPS(EVERY_OTHER("1"))},
    {"layers.#.mlp.experts.down_projs.@.*", "blk.#.ffn_down_exps.*",
     "hidden_size, intermediate_size"},
    SWITCHED_EXPERTS("mlp.experts", "intermediate_size"),
    {"layers.#.mlp.experts.gate_proj.bias", "blk.#.ffn_gate_exps.bias",
     "num_local_experts, intermediate_size", NULL, MLX},
    {"layers.#.mlp.experts.up_proj.bias", "blk.#.ffn_up_exps.bias",
     "num_local_experts, intermediate_size", NULL, MLX},
    {"layers.#.mlp.experts.down_proj.bias", "blk.#.ffn_down_exps.bias",
     "num_local_experts, hidden_size", NULL, MLX},
    {0},
};

const wm_family wm_gpt_oss = {
    .model_type = "gpt_oss",
    .gguf_name = "gpt-oss",
    .class_name = "GptOssForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_UNTRUNCATED_YARN,
    .hparams = HPARAMS(.layer_period = 2, .activation = WM_CLAMPED_SWIGLU, .moe.normalises = true),
    .defaults = JSON({
        "num_hidden_layers": 36, "max_position_embeddings": 131072, "hidden_size": 2880,
        "intermediate_size": 2880, "num_attention_heads": 64, "num_key_value_heads": 8,
        "head_dim": 64, "vocab_size": 201088, "rms_norm_eps": 1e-5, "rope_theta": 150000.0,
        "sliding_window": 128, "num_local_experts": 128, "num_experts_per_tok": 4
    }),
    .traits = TRAITS(ROTARY_DECODER, &wm_periodic_window, &usual_yarn, &wm_rope_scaling,
                     &wm_experts, &gpt_oss),
    .parts = PARTS({wm_embedding_rules},
                   {norms_and_sinks},
                   {wm_qkv_rules, .bias = WM_BIAS_ALWAYS},
                   {wm_attention_output_rules, .bias = WM_BIAS_ALWAYS},
                   {experts, .bias = WM_BIAS_ALWAYS},
                   {separate_experts, .bias = WM_BIAS_ALWAYS, .flags = FOREIGN},
                   {wm_final_norm_rules},
                   {wm_head_rules, .flags = WM_RULE_NEVER_TIED}),
};
