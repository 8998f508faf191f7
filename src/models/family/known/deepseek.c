/* The families with multi-head latent attention (MLA), which llama.cpp runs as "deepseek2". A
 * token's keys and values are expanded from one latent vector. Only that and a RoPE part are
 * cached: llama.cpp absorbs the keys' up projection into the queries, and the values' into the
 * output. */
#include "family/known/experts.h"

#define QUERY_WIDTH "(qk_nope_head_dim + qk_rope_head_dim)"
#define CACHED_WIDTH "(kv_lora_rank + qk_rope_head_dim)"

/* GGUFs from before llama.cpp cached the latent form lack key_length_mla, and keep whole heads. */
#define IS_EXPANDED "(@block_count && !@attention.key_length_mla)"
#define LATENT_CACHE                                                                          \
    IS_EXPANDED " ? num_key_value_heads * (@attention.key_length + (@attention.value_length " \
                "?? @attention.key_length)) : " CACHED_WIDTH

/* By these sizes llama.cpp recognises the published models whose queries have no latent form. */
#define SEEMS_LITE                                                                        \
    "(num_hidden_layers == 26 || num_hidden_layers == 27 || (num_hidden_layers == 48 && " \
    "vocab_size == 128256))"

static const wm_trait latent_attention = {
    .defaults = JSON({
        "kv_lora_rank": 512, "q_lora_rank": 1536, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64,
        "v_head_dim": 128
    }),
    .fixed = JSON({"attention_bias": [false], "rope_interleave": [true], "moe_layer_freq": [1]}),
    .derived = DEFINITIONS({"q_lora_rank", "null"}, {"num_key_value_heads", "num_attention_heads"}),
    .recovered = DEFINITIONS(
        {"q_lora_rank", SEEMS_LITE " ? null : @attention.q_lora_rank || null"},
        {"qk_nope_head_dim",
         "(@attention.key_length_mla ?? @attention.key_length) - qk_rope_head_dim"},
        {"v_head_dim", "@attention.value_length_mla ?? @attention.value_length"}),
    .keys = KEYS(
        {"attention.head_count_kv", IS_EXPANDED " ? num_attention_heads : 1", U32},
        {"attention.key_length", IS_EXPANDED " ? " QUERY_WIDTH " : " CACHED_WIDTH, U32},
        {"attention.value_length", IS_EXPANDED " ? v_head_dim : kv_lora_rank", U32},
        {"attention.key_length_mla", QUERY_WIDTH, U32},
        {"attention.value_length_mla", "(v_head_dim)", U32},
        {"attention.q_lora_rank", "q_lora_rank ?? 0", U32, "!" SEEMS_LITE, WM_KEY_MAY_BE_ZERO},
        {"attention.kv_lora_rank", "kv_lora_rank", U32},
        {"rope.dimension_count", "qk_rope_head_dim", U32, NULL, WM_KEY_REPLACES}),
    .checks = CHECKS(
        {"num_key_value_heads == num_attention_heads", WM_CODE_UNSUPPORTED_SETTING,
         "has fewer num_key_value_heads than heads, and latent attention has keys for every head"},
        {"!q_lora_rank || !" SEEMS_LITE, WM_CODE_WILL_NOT_LOAD,
         "has a q_lora_rank, and llama.cpp takes a model of {num_hidden_layers} layers to have "
         "none"},
        {"rms_norm_eps <= 0.0001", WM_CODE_OTHER_ANSWERS,
         "has an rms_norm_eps of {rms_norm_eps}, which llama.cpp also uses for the norms of the "
         "latent vectors, where transformers has 1e-06",
         .is_recorded = true}),
    /* transformers computes the first two, and uses its own code in place of DeepSeek's. */
    .harmless = GLOBS("head_dim", "qk_head_dim", "auto_map", "ep_size", "seq_aux"),
};

/* Here YaRN's attention factor, from mscale_all_dim, scales all of each head, and llama.cpp cannot
 * scale the RoPE part separately. */
static const wm_trait latent_yarn = {
    .recovered = DEFINITIONS(
        {"rope_scaling.mscale_all_dim",
         "@rope.scaling.yarn_log_multiplier ? "
         "round(@rope.scaling.yarn_log_multiplier * 10000000) / 1000000.0 : null"},
        {"rope_scaling.mscale", "rope_scaling.mscale_all_dim"}),
    .keys = KEYS(
        {"rope.scaling.yarn_log_multiplier", "0.1 * rope_scaling.mscale_all_dim", F32,
         "$is_yarn && rope_scaling.mscale_all_dim"},
        {"rope.scaling.attn_factor", "1.0", F32, "@rope.scaling.attn_factor", WM_KEY_REPLACES}),
    .checks = CHECKS(
        {"!$is_stretched || ($is_yarn && rope_scaling.mscale_all_dim && $attention_factor == 1)",
         WM_CODE_OTHER_ANSWERS,
         "has {rope_scaling.rope_type} rope scaling, and with latent attention llama.cpp follows "
         "only yarn whose mscale and mscale_all_dim are given and equal"}),
};

#define LATENT_TRAITS                                                                       \
    &wm_sizes, &wm_rms_norm, &wm_rope, &wm_vocabulary_key, &wm_head, &wm_silu,              \
        &latent_attention, &wm_rope_scaling, &latent_yarn, &wm_experts, &wm_narrow_experts, \
        &wm_shared_experts, &wm_leading_dense_layers, &wm_causal

static const wm_rule whole_queries[] = {
    {"layers.#.self_attn.q_proj.*", "blk.#.attn_q.*",
     "num_attention_heads * " QUERY_WIDTH ", hidden_size"},
    {0},
};

static const wm_rule latent_queries[] = {
    {"layers.#.self_attn.q_a_proj.*", "blk.#.attn_q_a.*", "q_lora_rank, hidden_size"},
    {"layers.#.self_attn.q_a_layernorm.*", "blk.#.attn_q_a_norm.*", "q_lora_rank"},
    {"layers.#.self_attn.q_b_proj.*", "blk.#.attn_q_b.*",
     "num_attention_heads * " QUERY_WIDTH ", q_lora_rank"},
    {0},
};

#define EXPANSION_SHAPE "num_attention_heads * (qk_nope_head_dim + v_head_dim), kv_lora_rank"
#define BY_HEAD REARRANGE("(num_attention_heads n) r", "num_attention_heads n r")

static const wm_rule latent_keys_and_values[] = {
    {"layers.#.self_attn.kv_a_proj_with_mqa.*", "blk.#.attn_kv_a_mqa.*",
     CACHED_WIDTH ", hidden_size"},
    {"layers.#.self_attn.kv_a_layernorm.*", "blk.#.attn_kv_a_norm.*", "kv_lora_rank"},
    {"layers.#.self_attn.kv_b_proj.weight", "blk.#.attn_k_b.weight", EXPANSION_SHAPE,
     STEPS(BY_HEAD, TAKE(1, "0", "qk_nope_head_dim"), TRANSPOSE)},
    {"layers.#.self_attn.kv_b_proj.weight", "blk.#.attn_v_b.weight", EXPANSION_SHAPE,
     STEPS(BY_HEAD, TAKE(1, "qk_nope_head_dim", "v_head_dim"))},
    {"layers.#.self_attn.kv_b_proj.weight", "blk.#.attn_kv_b.weight", EXPANSION_SHAPE, NULL,
     WM_RULE_BACK_ONLY},
    {"layers.#.self_attn.o_proj.*", "blk.#.attn_output.*",
     "hidden_size, num_attention_heads * v_head_dim"},
    {0},
};

#define LATENT_PARTS(...)                      \
    PARTS({wm_embedding_rules},                \
          {wm_norm_rules},                     \
          {whole_queries, "!q_lora_rank"},     \
          {latent_queries, "q_lora_rank"},     \
          {latent_keys_and_values},            \
          {wm_gated_mlp_rules, IS_DENSE},      \
          __VA_ARGS__,                         \
          {wm_shared_expert_rules, IS_SPARSE}, \
          {wm_final_norm_rules},               \
          {wm_head_rules})

/* ---- DeepSeek-V3 and Kimi K2 ---- */

/* Without the key, llama.cpp recognises GLM-4.7-Flash by its sizes. */
#define HAS_SIGMOID                                                                      \
    "(@expert_gating_func ? @expert_gating_func == " SIGMOID_GATING " : @vocab_size == " \
    "154880 && (@block_count == 47 || @block_count == 48))"

static const wm_trait biased_router = {.fixed = JSON({"topk_method": ["noaux_tc"]})};

#define V3_TRAITS \
    &wm_grouped_router, &wm_sigmoid_router, &biased_router, &wm_mtp_layers, LATENT_TRAITS

static const char *const unadapted[] = {"*.attn_[qkv]*", "output.weight", NULL};

const wm_family wm_deepseek_v3 = {
    .model_type = "deepseek_v3",
    .wrappers = GLOBS("kimi_k2"),
    .gguf_name = "deepseek2",
    .gguf_when = HAS_SIGMOID,
    .class_name = "DeepseekV3ForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_LATENT_CACHE,
    .unadapted = unadapted,
    .defaults = JSON({
        "num_hidden_layers": 61, "max_position_embeddings": 4096, "hidden_size": 7168,
        "intermediate_size": 18432, "num_attention_heads": 128, "num_key_value_heads": 128,
        "vocab_size": 129280, "moe_intermediate_size": 2048, "num_local_experts": 256,
        "num_experts_per_tok": 8, "n_group": 8, "topk_group": 4, "routed_scaling_factor": 2.5,
        "first_k_dense_replace": 3, "num_nextn_predict_layers": 1
    }),
    .traits = TRAITS(V3_TRAITS, &wm_first_k_dense),
    .parts = LATENT_PARTS({wm_router_bias_rules, IS_SPARSE}, {wm_expert_rules, IS_SPARSE}),
    .cached = LATENT_CACHE,
};

/* ---- GLM-4.7-Flash ---- */

#define TYPE_BY_POSITION "(" IS_DENSE " ? 'dense' : 'sparse')"

static const wm_trait glm4_moe_lite = {
    .derived = DEFINITIONS(
        {"$dense_layers", "mlp_layer_types ? first(mlp_layer_types[layer] != 'dense') : 1"},
        {"mlp_layer_types", TYPE_BY_POSITION}),
    .checks = CHECKS({"all(mlp_layer_types[layer] == " TYPE_BY_POSITION ")",
                      WM_CODE_UNSUPPORTED_SETTING,
                      "has mlp_layer_types with a dense layer after a sparse one, which llama.cpp "
                      "cannot follow"}),
    .harmless = GLOBS("first_k_dense_replace"),
};

/* The same computation as DeepSeek-V3, except that its value heads are as wide as its queries. */
const wm_family wm_glm4_moe_lite = {
    .model_type = "glm4_moe_lite",
    .gguf_name = "deepseek2",
    .gguf_when = HAS_SIGMOID " && @attention.key_length_mla && "
                             "@attention.key_length_mla == @attention.value_length_mla",
    .class_name = "Glm4MoeLiteForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_OWN_TOKENIZER | WM_FAMILY_LATENT_CACHE,
    .unadapted = unadapted,
    .defaults = JSON({
        "num_hidden_layers": 47, "max_position_embeddings": 202752, "hidden_size": 2048,
        "intermediate_size": 10240, "num_attention_heads": 20, "num_key_value_heads": 20,
        "vocab_size": 154880, "rms_norm_eps": 1e-5, "moe_intermediate_size": 1536,
        "num_local_experts": 64, "num_experts_per_tok": 4, "routed_scaling_factor": 1.8,
        "q_lora_rank": 768, "qk_nope_head_dim": 192, "v_head_dim": 256
    }),
    .traits = TRAITS(V3_TRAITS, &glm4_moe_lite),
    .parts = LATENT_PARTS({wm_router_bias_rules, IS_SPARSE}, {wm_expert_rules, IS_SPARSE}),
    .cached = LATENT_CACHE,
};

/* ---- DeepSeek-V2 ---- */

/* It ranks the groups by the best expert of each, and llama.cpp by the best two, as V3 does. So the
 * keys for groups are only ever read. */
#define CHOOSES_GROUPS "(topk_method == 'group_limited_greedy' && topk_group < n_group)"

static const wm_trait deepseek_v2 = {
    .defaults = JSON({
        "topk_method": "greedy", "n_group": null, "topk_group": null, "routed_scaling_factor": 1.0
    }),
    .fixed = JSON({"scoring_func": ["softmax"], "norm_topk_prob": [false], "mlp_bias": [false]}),
    .aliases = ALIASES({"num_local_experts", {"num_experts", "n_routed_experts"}}),
    .recovered = DEFINITIONS({"topk_method", "(n_group ?? 1) > 1 ? 'group_limited_greedy' : null"},
                             {"routed_scaling_factor", "1.0"}),
    .keys = KEYS({"expert_gating_func", SOFTMAX_GATING, U32},
                 {"expert_group_count", "n_group", U32, CHOOSES_GROUPS},
                 {"expert_group_used_count", "topk_group", U32, CHOOSES_GROUPS},
                 {"expert_weights_norm", "false", FLAG, "@expert_weights_norm"},
                 {"expert_weights_scale", "routed_scaling_factor", F32}),
    .checks = CHECKS({"topk_method == 'greedy' || (topk_method == 'group_limited_greedy' && "
                      "topk_group == n_group)",
                      WM_CODE_OTHER_ANSWERS,
                      "has the topk_method {topk_method}, and llama.cpp would choose other "
                      "experts: it ranks groups by their best two, and this family by one"}),
};

const wm_family wm_deepseek_v2 = {
    .model_type = "deepseek_v2",
    .gguf_name = "deepseek2",
    .class_name = "DeepseekV2ForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_LATENT_CACHE,
    .unadapted = unadapted,
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 2048, "hidden_size": 4096,
        "intermediate_size": 11008, "num_attention_heads": 32, "vocab_size": 102400,
        "moe_intermediate_size": 1407, "num_local_experts": 64, "n_shared_experts": 2
    }),
    .traits = TRAITS(&deepseek_v2, LATENT_TRAITS, &wm_first_k_dense),
    .parts = LATENT_PARTS({wm_expert_rules, IS_SPARSE}),
    .cached = LATENT_CACHE,
};
