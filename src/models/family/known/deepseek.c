/* The families that llama.cpp runs as "deepseek2". */
#include "family/known/latent.h"
#include "family/known/mtp.h"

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

#define V3_TRAITS \
    &wm_mtp, &wm_grouped_router, &wm_sigmoid_router, &wm_biased_router, LATENT_TRAITS(&wm_rope)

/* llama.cpp drafts only with latent queries. */
static const wm_rule_group mtp_parts[] = {
    {wm_mtp_rules, wm_has_latent_queries},
    {wm_norm_rules, wm_has_latent_queries},
    {wm_latent_query_rules, wm_has_latent_queries},
    {wm_latent_rules, wm_has_latent_queries},
    {wm_router_bias_rules, wm_has_latent_queries},
    {wm_expert_rules, wm_has_latent_queries},
    {wm_shared_expert_rules, wm_has_latent_queries},
    {0},
};

static const wm_trait v3_defaults = {
    .defaults = JSON({
        "num_hidden_layers": 61, "max_position_embeddings": 4096, "hidden_size": 7168,
        "intermediate_size": 18432, "num_attention_heads": 128, "num_key_value_heads": 128,
        "vocab_size": 129280, "moe_intermediate_size": 2048, "num_local_experts": 256,
        "num_experts_per_tok": 8, "n_group": 8, "topk_group": 4, "routed_scaling_factor": 2.5,
        "first_k_dense_replace": 3, "num_nextn_predict_layers": 1
    }),
};

#define V3_PARTS LATENT_PARTS({wm_router_bias_rules, wm_is_sparse}, {wm_expert_rules, wm_is_sparse})

const wm_family wm_deepseek_v3 = {
    .model_type = "deepseek_v3",
    .wrappers = GLOBS("kimi_k2"),
    .gguf_name = "deepseek2",
    .claims_gguf = has_sigmoid_gating,
    .class_name = "DeepseekV3ForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_MTP_APART,
    .unadapted = wm_latent_unadapted,
    .hparams = HPARAMS(LATENT_HPARAMS, .moe.gating = WM_GATING_SIGMOID),
    .traits = TRAITS(&v3_defaults, V3_TRAITS, &wm_first_k_dense),
    .parts = V3_PARTS,
    .mtp_parts = mtp_parts,
};

/* Its GGUF is read as the row above. */
const wm_family wm_kimi_k25 = {
    .model_type = "kimi_k25",
    .wrappers = GLOBS("kimi_k25"),
    .text_type = "deepseek_v3",
    .gguf_name = "deepseek2",
    .class_name = "DeepseekV3ForCausalLM",
    .root = "model.",
    .saved_layers = "blocks.",
    .flags = WM_FAMILY_OWN_TOKENIZER | WM_FAMILY_MTP_APART,
    .unadapted = wm_latent_unadapted,
    .hparams = HPARAMS(LATENT_HPARAMS, .moe.gating = WM_GATING_SIGMOID),
    .defaults = JSON({"tie_word_embeddings": true}),
    .traits = TRAITS(&v3_defaults, V3_TRAITS, &wm_first_k_dense),
    .parts = V3_PARTS,
    .mtp_parts = mtp_parts,
    .left_out = GLOBS("*vision_tower.*", "*mm_projector.*"),
};

/* ---- GLM-4.7-Flash ---- */

static const wm_trait glm4_moe_lite = {.harmless = GLOBS("first_k_dense_replace")};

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
    .unadapted = wm_latent_unadapted,
    .hparams = HPARAMS(LATENT_HPARAMS, .moe.gating = WM_GATING_SIGMOID),
    .defaults = JSON({
        "num_hidden_layers": 47, "max_position_embeddings": 202752, "hidden_size": 2048,
        "intermediate_size": 10240, "num_attention_heads": 20, "num_key_value_heads": 20,
        "vocab_size": 154880, "rms_norm_eps": 1e-5, "moe_intermediate_size": 1536,
        "num_local_experts": 64, "num_experts_per_tok": 4, "routed_scaling_factor": 1.8,
        "q_lora_rank": 768, "qk_nope_head_dim": 192, "v_head_dim": 256
    }),
    .traits = TRAITS(V3_TRAITS, &wm_listed_dense_layers, &glm4_moe_lite),
    .parts = V3_PARTS,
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
    .unadapted = wm_latent_unadapted,
    .hparams = HPARAMS(LATENT_HPARAMS),
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 2048, "hidden_size": 4096,
        "intermediate_size": 11008, "num_attention_heads": 32, "vocab_size": 102400,
        "moe_intermediate_size": 1407, "num_local_experts": 64, "n_shared_experts": 2
    }),
    .traits = TRAITS(&deepseek_v2, LATENT_TRAITS(&wm_rope), &wm_first_k_dense),
    .parts = LATENT_PARTS({wm_expert_rules, wm_is_sparse}),
};
