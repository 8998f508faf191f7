/* GLM-4 as of its 0414 release, and the text model of GLM-4.1V. Their RoPE pairs adjacent values. */
#include "family/known/common.h"

static const wm_rule after_attention[] = {
    {"layers.#.post_self_attn_layernorm.*", "blk.#.post_attention_norm.*", "hidden_size"},
    {"layers.#.mlp.gate_up_proj.*", "blk.#.ffn_up.*", "2 * intermediate_size, hidden_size"},
    {"layers.#.mlp.down_proj.*", "blk.#.ffn_down.*", "hidden_size, intermediate_size"},
    {"layers.#.post_mlp_layernorm.*", "blk.#.post_ffw_norm.*", "hidden_size"},
    {0},
};

const wm_family wm_glm4 = {
    .model_type = "glm4",
    .gguf_name = "glm4",
    .class_name = "Glm4ForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_OWN_TOKENIZER,
    .hparams = HPARAMS(.residual = WM_RESIDUAL_SANDWICH, .gate = WM_GATE_FUSED,
                       .rope.pairs_adjacent = true),
    .defaults = JSON({
        "num_hidden_layers": 40, "max_position_embeddings": 131072, "hidden_size": 4096,
        "intermediate_size": 13696, "num_attention_heads": 32, "num_key_value_heads": 2,
        "head_dim": 128, "vocab_size": 151552, "rms_norm_eps": 1.5625e-7,
        "partial_rotary_factor": 0.5, "attention_bias": true
    }),
    .traits = TRAITS(&wm_sizes, &wm_gqa, &wm_rms_norm, &wm_partial_rope,
                     &wm_vocabulary_key, &wm_head, &wm_rope_scaling, &wm_silu, &wm_attention_bias),
    .parts = PARTS({wm_embedding_rules},
                   {wm_norm_rules},
                   {wm_qkv_rules, .bias = WM_BIAS_ATTENTION},
                   {wm_attention_output_rules},
                   {after_attention},
                   {wm_final_norm_rules},
                   {wm_head_rules}),
};

/* ---- GLM-4.1V. On text it is GLM-4, and converts back to that. ---- */

#define SECTIONS_KEY "rope.dimension_sections"

static void read_sections(wm_config *config, wm_hparams *hp)
{
    (void)hp;
    const wm_value *stored = wm_take_key(config, SECTIONS_KEY);
    wm_read_rope_sections(config, stored ? stored : wm_get(config, "rope_scaling.mrope_section"));
}

static void check_sections(wm_checker *check, const wm_hparams *hp)
{
    const uint32_t *sections = hp->rope.sections;
    wm_require(check, hp->rope.dims < hp->usual.head_dim, WM_CODE_UNSUPPORTED_SETTING,
               "rotates all of each head, where the published models have a "
               "partial_rotary_factor of 0.5");
    wm_require(check,
               sections[0] && sections[1] &&
                   (uint64_t)sections[0] + sections[1] + sections[2] == hp->rope.dims / 2,
               WM_CODE_UNSUPPORTED_SETTING,
               "has an mrope_section of [%u, %u, %u], which does not divide the %u pairs that it "
               "rotates", sections[0], sections[1], sections[2], hp->rope.dims / 2);
}

static const wm_trait glm4v = {
    .defaults = JSON({"rope_scaling.mrope_section": null}),
    /* As published, the text model's settings lie beside the tower's. It always has biases. */
    .harmless = GLOBS("vision_config", "attention_bias"),
    .read = read_sections,
    .check = check_sections,
    .write = wm_put_rope_sections,
};

/* llama.cpp's M-RoPE pairs each value with the one half of the rotated part further on. */
#define BY_HEAD REARRANGE("(n head_dim) ...", "n head_dim ...")
#define AS_ROWS REARRANGE("n head_dim ...", "(n head_dim) ...")
#define ROTATED                                                                   \
    STEPS(BY_HEAD, TAKE(1, "0", "rotary_dim"), REARRANGE("n (p 2) ...", "n (2 p) ..."), \
          PUT(1, "0", "rotary_dim"), AS_ROWS)
#define UNROTATED                                            \
    STEPS(BY_HEAD, TAKE(1, "rotary_dim", "unrotated_dim"), \
          PUT(1, "rotary_dim", "unrotated_dim"), AS_ROWS)

static const wm_rule partly_rotated[] = {
    {"layers.#.self_attn.q_proj.*", "blk.#.attn_q.*", QUERY_SHAPE, ROTATED},
    {"layers.#.self_attn.q_proj.*", "blk.#.attn_q.*", QUERY_SHAPE, UNROTATED},
    {"layers.#.self_attn.k_proj.*", "blk.#.attn_k.*", KEY_SHAPE, ROTATED},
    {"layers.#.self_attn.k_proj.*", "blk.#.attn_k.*", KEY_SHAPE, UNROTATED},
    {"layers.#.self_attn.v_proj.*", "blk.#.attn_v.*", KEY_SHAPE},
    {0},
};

static bool has_sections(const wm_config *config)
{
    return wm_config_key(config, SECTIONS_KEY);
}

const wm_family wm_glm4v = {
    .model_type = "glm4v_text",
    .wrappers = GLOBS("glm4v"),
    .text_type = "glm4",
    .gguf_name = "glm4",
    .claims_gguf = has_sections,
    .class_name = "Glm4ForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_OWN_TOKENIZER,
    .hparams = HPARAMS(.residual = WM_RESIDUAL_SANDWICH, .gate = WM_GATE_FUSED,
                       .rope.sections = {8, 12, 12}),
    .defaults = JSON({
        "num_hidden_layers": 40, "max_position_embeddings": 32768, "hidden_size": 4096,
        "intermediate_size": 13696, "num_attention_heads": 32, "num_key_value_heads": 2,
        "vocab_size": 151552, "rms_norm_eps": 1e-5
    }),
    .traits = TRAITS(&wm_sizes, &wm_gqa, &wm_rms_norm, &wm_partial_rope, &wm_vocabulary_key,
                     &wm_head, &wm_rope_scaling, &wm_silu, &glm4v),
    .parts = PARTS({wm_embedding_rules},
                   {wm_norm_rules},
                   {partly_rotated, .bias = WM_BIAS_ALWAYS},
                   {wm_attention_output_rules},
                   {after_attention},
                   {wm_final_norm_rules},
                   {wm_head_rules}),
    .left_out = GLOBS("visual.*", "*.visual.*"),
};
