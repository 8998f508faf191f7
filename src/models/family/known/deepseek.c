/* The families with multi-head latent attention (MLA), which llama.cpp runs as "deepseek2". A
 * token's keys and values are expanded from one latent vector. Only that and a RoPE part are
 * cached: llama.cpp absorbs the keys' up projection into the queries, and the values' into the
 * output. */
#include <math.h>

#include "family/known/experts.h"
#include "family/known/mtp.h"

/* By these sizes llama.cpp recognises the published models whose queries have no latent form. */
static bool seems_lite(const wm_hparams *hp)
{
    return hp->layer_count == 26 || hp->layer_count == 27 ||
           (hp->layer_count == 48 && hp->vocab_size == 128256);
}

static void recover_latent_attention(wm_config *config)
{
    uint32_t query_rank = wm_key_count(config, "attention.q_lora_rank", 0);
    uint32_t key_dim = wm_key_count(config, "attention.key_length_mla",
                                    wm_key_count(config, "attention.key_length", 0));
    uint32_t rotated = config->hparams.rope.dims;
    wm_assume_size(config, "q_lora_rank", seems_lite(&config->hparams) ? 0 : query_rank);
    wm_assume_size(config, "qk_nope_head_dim", key_dim > rotated ? key_dim - rotated : 0);
    wm_assume_size(config, "v_head_dim",
                   wm_key_count(config, "attention.value_length_mla",
                                wm_key_count(config, "attention.value_length", 0)));
}

static void read_latent_attention(wm_config *config, wm_hparams *hp)
{
    hp->usual.head_dim = hp->mla.nope_dims + hp->rope.dims;
    /* GGUFs from before llama.cpp cached the latent form lack key_length_mla. */
    hp->mla.caches_heads =
        config->source == WM_CONFIG_GGUF && !wm_key_count(config, "attention.key_length_mla", 0);
}

static void check_latent_attention(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, hp->usual.kv_head_count == hp->head_count, WM_CODE_UNSUPPORTED_SETTING,
               "has fewer num_key_value_heads than heads, and latent attention has keys for every "
               "head");
    wm_require(check, !hp->mla.q_lora_rank || !seems_lite(hp), WM_CODE_WILL_NOT_LOAD,
               "has a q_lora_rank, and llama.cpp takes a model of %u layers to have none",
               hp->layer_count);
    wm_require_to_run(check, hp->norm_eps <= 1e-4, WM_CODE_OTHER_ANSWERS,
                      "has an rms_norm_eps of %g, which llama.cpp also uses for the norms of the "
                      "latent vectors, where transformers has 1e-06", hp->norm_eps);
}

static void write_latent_attention(wm_key_writer *keys, const wm_hparams *hp)
{
    const wm_mla_hparams *mla = &hp->mla;
    wm_put_size(keys, "attention.head_count_kv", mla->caches_heads ? hp->head_count : 1);
    wm_put_size(keys, "attention.key_length",
                mla->caches_heads ? hp->usual.head_dim
                                  : (uint64_t)mla->kv_lora_rank + hp->rope.dims);
    wm_put_size(keys, "attention.value_length",
                mla->caches_heads ? hp->usual.value_dim : mla->kv_lora_rank);
}

static bool has_rank_key(const wm_scope *at)
{
    return !seems_lite(at->hp);
}

static const wm_trait latent_attention = {
    .defaults = JSON({
        "kv_lora_rank": 512, "q_lora_rank": 1536, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64,
        "v_head_dim": 128
    }),
    .fixed = JSON({"attention_bias": [false], "rope_interleave": [true], "moe_layer_freq": [1]}),
    .nullable = GLOBS("q_lora_rank", "num_key_value_heads"),
    .bindings = BINDINGS(
        {"num_key_value_heads", FIELD(usual.kv_head_count)},
        {"q_lora_rank", FIELD(mla.q_lora_rank)},
        {"qk_nope_head_dim", FIELD(mla.nope_dims)},
        {"v_head_dim", FIELD(usual.value_dim)},
        {NULL, COMPUTED, "attention.head_count_kv"},
        {NULL, COMPUTED, "attention.key_length"},
        {NULL, COMPUTED, "attention.value_length"},
        {NULL, FIELD(usual.head_dim), "attention.key_length_mla"},
        {NULL, FIELD(usual.value_dim), "attention.value_length_mla"},
        {NULL, FIELD(mla.q_lora_rank), "attention.q_lora_rank", WM_KEY_MAY_BE_ZERO, has_rank_key},
        {"kv_lora_rank", FIELD(mla.kv_lora_rank), "attention.kv_lora_rank"},
        {"qk_rope_head_dim", FIELD(rope.dims), "rope.dimension_count", WM_KEY_REPLACES}),
    /* transformers computes the first two, and uses its own code in place of DeepSeek's. */
    .harmless = GLOBS("head_dim", "qk_head_dim", "auto_map", "ep_size", "seq_aux"),
    .recover = recover_latent_attention,
    .read = read_latent_attention,
    .check = check_latent_attention,
    .write = write_latent_attention,
};

/* ---- YaRN. Its attention factor, from mscale_all_dim, scales all of each head, and llama.cpp
 * cannot scale the RoPE part separately. ---- */

static void recover_yarn(wm_config *config)
{
    double multiplier = wm_value_float(wm_take_key(config, "rope.scaling.yarn_log_multiplier"));
    if (multiplier != 0) {
        wm_assume_real(config, "rope_scaling.mscale_all_dim", round(multiplier * 1e7) / 1e6);
        wm_assume_real(config, "rope_scaling.mscale", config->hparams.rope.mscale_all_dim);
    }
}

static void read_yarn(wm_config *config, wm_hparams *hp)
{
    double mscale = wm_yarn_mscale(hp->rope.factor, hp->rope.mscale_all_dim);
    if (!wm_setting_is(config, "rope_scaling.rope_type", "default")) {
        hp->attention_scale = mscale * mscale / sqrt(hp->usual.head_dim);
    }
}

static void check_yarn(wm_checker *check, const wm_hparams *hp)
{
    const wm_rope_hparams *rope = &hp->rope;
    bool is_followed = rope->scaling == WM_ROPE_YARN
                           ? rope->mscale_all_dim != 0 && rope->attention_factor == 1
                           : rope->scaling != WM_ROPE_LINEAR;
    wm_require(check, is_followed, WM_CODE_OTHER_ANSWERS,
               "has %s rope scaling, and with latent attention llama.cpp follows only yarn whose "
               "mscale and mscale_all_dim are given and equal",
               wm_show(check, "rope_scaling.rope_type"));
}

static void write_yarn(wm_key_writer *keys, const wm_hparams *hp)
{
    if (hp->rope.scaling == WM_ROPE_YARN && hp->rope.mscale_all_dim != 0) {
        wm_put_real(keys, "rope.scaling.yarn_log_multiplier", 0.1 * hp->rope.mscale_all_dim);
    }
    if (wm_value_float(wm_config_key(keys->config, "rope.scaling.attn_factor")) != 0) {
        wm_put_real(keys, "rope.scaling.attn_factor", 1);
    }
}

static const wm_trait latent_yarn = {
    .bindings = BINDINGS({NULL, COMPUTED, "rope.scaling.attn_factor", WM_KEY_REPLACES}),
    .recover = recover_yarn,
    .read = read_yarn,
    .check = check_yarn,
    .write = write_yarn,
};

/* ---- What the families have in common ---- */

#define LATENT_HPARAMS .usual.mixer = WM_MIXER_LATENT_ATTENTION, .rope.pairs_adjacent = true
#define LATENT_TRAITS                                                                       \
    &wm_sizes, &wm_rms_norm, &wm_rope, &wm_vocabulary_key, &wm_head, &wm_silu,              \
        &latent_attention, &wm_rope_scaling, &latent_yarn, &wm_experts, &wm_narrow_experts, \
        &wm_shared_experts, &wm_leading_dense_layers, &wm_causal

static const wm_rule whole_queries[] = {
    {"layers.#.self_attn.q_proj.*", "blk.#.attn_q.*", QUERY_SHAPE},
    {0},
};

static const wm_rule latent_queries[] = {
    {"layers.#.self_attn.q_a_proj.*", "blk.#.attn_q_a.*", "q_lora_rank, hidden_size"},
    {"layers.#.self_attn.q_a_layernorm.*", "blk.#.attn_q_a_norm.*", "q_lora_rank"},
    {"layers.#.self_attn.q_b_proj.*", "blk.#.attn_q_b.*",
     "num_attention_heads * head_dim, q_lora_rank"},
    {0},
};

static bool has_latent_queries(const wm_scope *at)
{
    return at->hp->mla.q_lora_rank;
}

static bool has_whole_queries(const wm_scope *at)
{
    return !has_latent_queries(at);
}

#define EXPANSION_SHAPE \
    "num_attention_heads * qk_nope_head_dim + num_attention_heads * v_head_dim, kv_lora_rank"
#define BY_HEAD REARRANGE("(num_attention_heads n) r", "num_attention_heads n r")

static const wm_rule latent_keys_and_values[] = {
    {"layers.#.self_attn.kv_a_proj_with_mqa.*", "blk.#.attn_kv_a_mqa.*",
     "kv_lora_rank + qk_rope_head_dim, hidden_size"},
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

#define LATENT_PARTS(...)                         \
    PARTS({wm_embedding_rules},                   \
          {wm_norm_rules},                        \
          {whole_queries, has_whole_queries},     \
          {latent_queries, has_latent_queries},   \
          {latent_keys_and_values},               \
          {wm_gated_mlp_rules, wm_is_dense},      \
          __VA_ARGS__,                            \
          {wm_shared_expert_rules, wm_is_sparse}, \
          {wm_final_norm_rules},                  \
          {wm_head_rules})

/* ---- DeepSeek-V3 and Kimi K2 ---- */

/* Without the key, llama.cpp recognises GLM-4.7-Flash by its sizes. */
static bool has_sigmoid_gating(const wm_config *config)
{
    uint64_t gating = wm_value_uint(wm_config_key(config, "expert_gating_func"));
    uint64_t blocks = wm_value_uint(wm_config_key(config, "block_count"));
    return gating ? gating == SIGMOID_GATING
                  : wm_value_uint(wm_config_key(config, "vocab_size")) == 154880 &&
                        (blocks == 47 || blocks == 48);
}

static const wm_trait biased_router = {.fixed = JSON({"topk_method": ["noaux_tc"]})};

#define V3_TRAITS \
    &wm_mtp, &wm_grouped_router, &wm_sigmoid_router, &biased_router, LATENT_TRAITS

/* llama.cpp drafts only with latent queries. */
static const wm_rule_group mtp_parts[] = {
    {wm_mtp_rules, has_latent_queries},
    {wm_norm_rules, has_latent_queries},
    {latent_queries, has_latent_queries},
    {latent_keys_and_values, has_latent_queries},
    {wm_router_bias_rules, has_latent_queries},
    {wm_expert_rules, has_latent_queries},
    {wm_shared_expert_rules, has_latent_queries},
    {0},
};

static const char *const unadapted[] = {"*.attn_[qkv]*", "output.weight", NULL};

const wm_family wm_deepseek_v3 = {
    .model_type = "deepseek_v3",
    .wrappers = GLOBS("kimi_k2"),
    .gguf_name = "deepseek2",
    .claims_gguf = has_sigmoid_gating,
    .class_name = "DeepseekV3ForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_MTP_APART,
    .unadapted = unadapted,
    .hparams = HPARAMS(LATENT_HPARAMS, .moe.gating = WM_GATING_SIGMOID),
    .defaults = JSON({
        "num_hidden_layers": 61, "max_position_embeddings": 4096, "hidden_size": 7168,
        "intermediate_size": 18432, "num_attention_heads": 128, "num_key_value_heads": 128,
        "vocab_size": 129280, "moe_intermediate_size": 2048, "num_local_experts": 256,
        "num_experts_per_tok": 8, "n_group": 8, "topk_group": 4, "routed_scaling_factor": 2.5,
        "first_k_dense_replace": 3, "num_nextn_predict_layers": 1
    }),
    .traits = TRAITS(V3_TRAITS, &wm_first_k_dense),
    .parts = LATENT_PARTS({wm_router_bias_rules, wm_is_sparse}, {wm_expert_rules, wm_is_sparse}),
    .mtp_parts = mtp_parts,
};

/* ---- GLM-4.7-Flash ---- */

static bool is_listed_as(wm_config *config, uint32_t layer, const char *type)
{
    const wm_value *types = wm_get(config, "mlp_layer_types");
    const char *name = wm_value_string(wm_item_of(config, types, layer, "mlp_layer_types"));
    return name && strcmp(name, type) == 0;
}

static void derive_dense_layers(wm_config *config)
{
    wm_hparams *hp = &config->hparams;
    if (config->source != WM_CONFIG_GGUF) {
        bool is_listed = wm_value_count(wm_get(config, "mlp_layer_types"));
        uint32_t count = 0;
        while (is_listed && count < hp->layer_count && is_listed_as(config, count, "dense")) {
            count++;
        }
        hp->moe.leading_dense_count = is_listed ? count : 1;
    }
    wm_value *types = wm_assume_by_layer(config, "mlp_layer_types");
    for (uint32_t i = 0; types && i < hp->layer_count; i++) {
        types[i] = wm_name_value(i < hp->moe.leading_dense_count ? "dense" : "sparse");
    }
}

static void check_dense_layers(wm_checker *check, const wm_hparams *hp)
{
    bool are_sparse = true;
    for (uint32_t i = hp->moe.leading_dense_count; i < hp->layer_count; i++) {
        are_sparse = are_sparse && is_listed_as(check->config, i, "sparse");
    }
    wm_require(check, are_sparse, WM_CODE_UNSUPPORTED_SETTING,
               "has mlp_layer_types with a dense layer after a sparse one, which llama.cpp cannot "
               "follow");
}

static const wm_trait glm4_moe_lite = {
    .nullable = GLOBS("mlp_layer_types"),
    .harmless = GLOBS("first_k_dense_replace"),
    .derive = derive_dense_layers,
    .check = check_dense_layers,
};

/* The same computation as DeepSeek-V3, except that its value heads are as wide as its queries. */
static bool is_glm4_moe_lite(const wm_config *config)
{
    uint64_t key_dim = wm_value_uint(wm_config_key(config, "attention.key_length_mla"));
    return has_sigmoid_gating(config) && key_dim &&
           key_dim == wm_value_uint(wm_config_key(config, "attention.value_length_mla"));
}

const wm_family wm_glm4_moe_lite = {
    .model_type = "glm4_moe_lite",
    .gguf_name = "deepseek2",
    .claims_gguf = is_glm4_moe_lite,
    .class_name = "Glm4MoeLiteForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_OWN_TOKENIZER | WM_FAMILY_MTP_APART,
    .unadapted = unadapted,
    .hparams = HPARAMS(LATENT_HPARAMS, .moe.gating = WM_GATING_SIGMOID),
    .defaults = JSON({
        "num_hidden_layers": 47, "max_position_embeddings": 202752, "hidden_size": 2048,
        "intermediate_size": 10240, "num_attention_heads": 20, "num_key_value_heads": 20,
        "vocab_size": 154880, "rms_norm_eps": 1e-5, "moe_intermediate_size": 1536,
        "num_local_experts": 64, "num_experts_per_tok": 4, "routed_scaling_factor": 1.8,
        "q_lora_rank": 768, "qk_nope_head_dim": 192, "v_head_dim": 256
    }),
    .traits = TRAITS(V3_TRAITS, &glm4_moe_lite),
    .parts = LATENT_PARTS({wm_router_bias_rules, wm_is_sparse}, {wm_expert_rules, wm_is_sparse}),
    .mtp_parts = mtp_parts,
};

/* ---- DeepSeek-V2 ---- */

static void recover_v2(wm_config *config)
{
    if (config->hparams.moe.group_count > 1) {
        wm_assume_text(config, "topk_method", "group_limited_greedy");
    }
    wm_assume_real(config, "routed_scaling_factor", 1);
}

/* It ranks the groups by the best expert of each, and llama.cpp by the best two, as V3 does. So the
 * keys for groups are only ever read. */
static bool chooses_groups(const wm_scope *at)
{
    return wm_setting_is(at->config, "topk_method", "group_limited_greedy") &&
           at->hp->moe.used_group_count < at->hp->moe.group_count;
}

static void read_v2(wm_config *config, wm_hparams *hp)
{
    if (wm_setting_is(config, "topk_method", "greedy")) {
        hp->moe.group_count = hp->moe.used_group_count = 0;
    }
}

static void check_v2(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check,
               wm_setting_is(check->config, "topk_method", "greedy") ||
                   (wm_setting_is(check->config, "topk_method", "group_limited_greedy") &&
                    hp->moe.used_group_count == hp->moe.group_count),
               WM_CODE_OTHER_ANSWERS,
               "has the topk_method %s, and llama.cpp would choose other experts: it ranks groups "
               "by their best two, and this family by one", wm_show(check, "topk_method"));
}

static bool was_normalised(const wm_scope *at)
{
    return wm_value_flag(wm_config_key(at->config, "expert_weights_norm"), false);
}

static const wm_trait deepseek_v2 = {
    .defaults = JSON({
        "topk_method": "greedy", "n_group": null, "topk_group": null, "routed_scaling_factor": 1.0
    }),
    .fixed = JSON({"scoring_func": ["softmax"], "norm_topk_prob": [false], "mlp_bias": [false]}),
    .aliases = ALIASES({"num_local_experts", {"num_experts", "n_routed_experts"}}),
    .bindings = BINDINGS(
        {NULL, COMPUTED, "expert_gating_func"},
        {"n_group", FIELD(moe.group_count), "expert_group_count", 0, chooses_groups},
        {"topk_group", FIELD(moe.used_group_count), "expert_group_used_count", 0, chooses_groups},
        {NULL, FIELD(moe.normalises), "expert_weights_norm", 0, was_normalised},
        {"routed_scaling_factor", FIELD(moe.scale), "expert_weights_scale"}),
    .recover = recover_v2,
    .read = read_v2,
    .check = check_v2,
    .write = wm_put_gating,
};

const wm_family wm_deepseek_v2 = {
    .model_type = "deepseek_v2",
    .gguf_name = "deepseek2",
    .class_name = "DeepseekV2ForCausalLM",
    .root = "model.",
    .unadapted = unadapted,
    .hparams = HPARAMS(LATENT_HPARAMS),
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 2048, "hidden_size": 4096,
        "intermediate_size": 11008, "num_attention_heads": 32, "vocab_size": 102400,
        "moe_intermediate_size": 1407, "num_local_experts": 64, "n_shared_experts": 2
    }),
    .traits = TRAITS(&deepseek_v2, LATENT_TRAITS, &wm_first_k_dense),
    .parts = LATENT_PARTS({wm_expert_rules, wm_is_sparse}),
};
