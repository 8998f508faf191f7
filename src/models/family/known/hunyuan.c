/* Hunyuan, dense and with experts. Its QK norm comes after RoPE. */
#include <math.h>

#include "family/known/experts.h"

/* Its "dynamic" scaling with an alpha is NTK-aware scaling by that constant: a larger base. */
static void read_alpha(wm_config *config, wm_hparams *hp)
{
    double alpha = wm_get_real(config, "rope_scaling.alpha", 0);
    double dim = hp->usual.head_dim;
    if (hp->rope.scaling == WM_ROPE_DYNAMIC && alpha > 0 && dim > 2) {
        hp->rope.freq_base *= pow(alpha, dim / (dim - 2));
        hp->rope.scaling = WM_ROPE_UNSCALED;
    }
}

static const wm_trait hunyuan = {
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 2048, "hidden_size": 4096,
        "intermediate_size": 11008, "num_attention_heads": 32, "vocab_size": 290943,
        "rms_norm_eps": 1e-5
    }),
    /* The makers' own code has other forms, which transformers and llama.cpp both lack. */
    .fixed = JSON({
        "use_qk_norm": [true], "use_rotary_pos_emb": [true], "use_cla": [false], "use_mla": [false],
        "mlp_bias": [false], "norm_type": ["rms"]
    }),
    /* Those forms' sizes, and the settings of a tower and a classifier that it does not have. */
    .harmless = GLOBS("auto_map", "attention_head_dim", "cla_share_factor", "*_lora_rank",
                      "qk_*_head_dim", "v_head_dim", "*_id", "org_vocab_size", "anyres_*", "vit_*",
                      "num_media_embeds", "*xdrope*", "add_classification_head", "class_num",
                      "dense_list", "pool_type", "skip_cls_token", "rope.scaling.*"),
};

static const wm_trait ntk_alpha = {
    .defaults = JSON({"rope_scaling.alpha": null}),
    .read = read_alpha,
};

#define HUNYUAN_TRAITS \
    &hunyuan, ROTARY_DECODER, &wm_silu, &wm_attention_bias, &wm_rope_scaling, &ntk_alpha

static const wm_rule qk_norms[] = {
    {"layers.#.self_attn.query_layernorm.*", "blk.#.attn_q_norm.*", "head_dim"},
    {"layers.#.self_attn.key_layernorm.*", "blk.#.attn_k_norm.*", "head_dim"},
    {0},
};

#define HUNYUAN_PARTS(feed_forward)                    \
    PARTS({wm_embedding_rules},                        \
          {wm_norm_rules},                             \
          {wm_qkv_rules, .bias = WM_BIAS_ATTENTION},   \
          {qk_norms},                                  \
          {wm_attention_output_rules},                 \
          {feed_forward},                              \
          {wm_final_norm_rules},                       \
          {wm_head_rules})

const wm_family wm_hunyuan_dense = {
    .model_type = "hunyuan_v1_dense",
    .gguf_name = "hunyuan-dense",
    .class_name = "HunYuanDenseV1ForCausalLM",
    .root = "model.",
    .hparams = HPARAMS(.qk_norm = WM_QK_NORM_WEIGHTED_AFTER_ROPE),
    .traits = TRAITS(HUNYUAN_TRAITS),
    .parts = HUNYUAN_PARTS(wm_gated_mlp_rules),
};

/* ---- With experts, which are as wide as intermediate_size, as the shared one is ---- */

/* A config may give the number that a token uses for each layer. */
static uint32_t used_in_layer(wm_config *config, uint32_t layer)
{
    const wm_value *item = wm_item_of(config, wm_get(config, "moe_topk"), layer, "moe_topk");
    return wm_count_in(config, item, "moe_topk");
}

static void read_experts(wm_config *config, wm_hparams *hp)
{
    hp->moe.used_count = used_in_layer(config, 0);
    hp->moe.shared_size = hp->usual.intermediate_size;
}

static void check_experts(wm_checker *check, const wm_hparams *hp)
{
    bool is_even = true;
    for (uint32_t i = 0; i < hp->layer_count; i++) {
        is_even &= used_in_layer(check->config, i) == hp->moe.used_count;
    }
    wm_require(check, is_even, WM_CODE_UNSUPPORTED_SETTING,
               "has a moe_topk that varies by layer, and llama.cpp has one for all");
    wm_check_used_experts(check, hp);
}

static const wm_trait experts = {
    .defaults = JSON({"num_local_experts": 1, "moe_topk": 1}),
    .fixed = JSON({
        "norm_topk_prob": [true], "routed_scaling_factor": [1.0], "use_mixed_mlp_moe": [true],
        "group_limited_greedy": [false], "moe_layer_num_skipped": [0]
    }),
    .aliases = ALIASES({"num_local_experts", {"num_local_experts", "num_experts"}}),
    .bindings = BINDINGS({"num_local_experts", FIELD(moe.expert_count), "expert_count"},
                         {"moe_topk", FIELD(moe.used_count), "expert_used_count", WM_LENIENT},
                         {NULL, FIELD(moe.expert_size), "expert_feed_forward_length"},
                         {NULL, FIELD(moe.shared_size), "expert_shared_feed_forward_length"}),
    /* The tensors' shapes show whether the first two agree. */
    .harmless = GLOBS("moe_intermediate_size", "num_shared_expert", "expert_shared_count",
                      "n_group", "topk_group"),
    .read = read_experts,
    .check = check_experts,
};

static const wm_rule expert_rules[] = {
    {"layers.#.mlp.gate.wg.*", "blk.#.ffn_gate_inp.*", "num_local_experts, hidden_size"},
    {"layers.#.mlp.experts.@.gate_proj.*", "blk.#.ffn_gate_exps.*", "expert_size, hidden_size"},
    {"layers.#.mlp.experts.@.up_proj.*", "blk.#.ffn_up_exps.*", "expert_size, hidden_size"},
    {"layers.#.mlp.experts.@.down_proj.*", "blk.#.ffn_down_exps.*", "hidden_size, expert_size"},
    EXPERTS_STACKED("mlp.experts", "expert_size"),
    SHARED_EXPERT("mlp.shared_mlp"),
    {0},
};

const wm_family wm_hunyuan_moe = {
    .model_type = "hunyuan_v1_moe",
    .wrappers = GLOBS("hunyuan"),
    .gguf_name = "hunyuan-moe",
    .class_name = "HunYuanMoEV1ForCausalLM",
    .root = "model.",
    .hparams = HPARAMS(.qk_norm = WM_QK_NORM_WEIGHTED_AFTER_ROPE, .moe.normalises = true),
    .traits = TRAITS(HUNYUAN_TRAITS, &experts),
    .parts = HUNYUAN_PARTS(expert_rules),
};
