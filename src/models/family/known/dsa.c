/* DeepSeek-V3.2 and GLM-5: DeepSeek-V3's layers, with DeepSeek sparse attention (DSA). A small
 * indexer scores the earlier tokens, and only the best index_topk are attended to. */
#include "family/known/latent.h"
#include "family/known/mtp.h"

static void give_every_layer_an_indexer(wm_config *config, wm_hparams *hp)
{
    (void)config;
    for (uint32_t i = 0; i < hp->layer_count; i++) {
        hp->layers[i].has_indexer = true;
    }
}

static void check_indexer(wm_checker *check, const wm_hparams *hp)
{
    uint32_t size = hp->indexer.head_dim;
    wm_require(check, hp->mla.q_lora_rank, WM_CODE_UNSUPPORTED_SETTING,
               "has no q_lora_rank, and an indexer works on the latent queries");
    /* It rotates the indexer's heads by a Hadamard matrix. */
    wm_require(check, size >= hp->rope.dims && (size & (size - 1)) == 0, WM_CODE_WILL_NOT_LOAD,
               "has an index_head_dim of %u, and llama.cpp needs a power of two that is at least "
               "the qk_rope_head_dim", size);
}

static const wm_trait indexer = {
    .defaults = JSON({"index_topk": 2048, "index_head_dim": 128, "first_k_dense_replace": 3}),
    .fixed = JSON({"mlp_bias": [false]}),
    .aliases = ALIASES({"num_local_experts", {"num_experts", "n_routed_experts"}}),
    .bindings = BINDINGS(
        {"index_n_heads", FIELD(indexer.head_count), "attention.indexer.head_count"},
        {"index_head_dim", FIELD(indexer.head_dim), "attention.indexer.key_length"},
        {"index_topk", FIELD(indexer.top_k), "attention.indexer.top_k"}),
    .harmless = GLOBS("layer_types", "moe_router_dtype", "index_share_for_mtp_iteration"),
    .read = give_every_layer_an_indexer,
    .check = check_indexer,
};

#define DSA_TRAITS                                                               \
    &wm_mtp, &indexer, &wm_grouped_router, &wm_sigmoid_router, &wm_biased_router, \
        LATENT_TRAITS(&wm_rope), &wm_first_k_dense, &wm_listed_dense_layers

static const wm_rule indexer_rules[] = {
    {"layers.#.self_attn.indexer.wq_b.*", "blk.#.indexer.attn_q_b.*",
     "index_n_heads * index_head_dim, q_lora_rank"},
    {"layers.#.self_attn.indexer.wk.*", "blk.#.indexer.attn_k.*", "index_head_dim, hidden_size"},
    {"layers.#.self_attn.indexer.k_norm.weight", "blk.#.indexer.k_norm.weight", "index_head_dim"},
    {"layers.#.self_attn.indexer.k_norm.bias", "blk.#.indexer.k_norm.bias", "index_head_dim"},
    {"layers.#.self_attn.indexer.weights_proj.*", "blk.#.indexer.proj.*",
     "index_n_heads, hidden_size"},
    {0},
};

static bool has_indexer(const wm_scope *at)
{
    return at->layer->has_indexer;
}

#define DSA_PARTS                                                                   \
    LATENT_PARTS({indexer_rules, has_indexer}, {wm_router_bias_rules, wm_is_sparse}, \
                 {wm_expert_rules, wm_is_sparse})
#define DSA_MTP_PARTS(indexer_flags)                                                     \
    PARTS({wm_mtp_rules}, {wm_norm_rules}, {wm_latent_query_rules}, {wm_latent_rules},   \
          {indexer_rules, .flags = (indexer_flags)}, {wm_router_bias_rules},             \
          {wm_expert_rules}, {wm_shared_expert_rules})

static const char *const unadapted[] = {"*.attn_[qkv]*", "*.indexer.*", "output.weight", NULL};

const wm_family wm_deepseek_v32 = {
    .model_type = "deepseek_v32",
    .gguf_name = "deepseek32",
    .class_name = "DeepseekV32ForCausalLM",
    .root = "model.",
    .hparams = HPARAMS(LATENT_HPARAMS, .moe.gating = WM_GATING_SIGMOID),
    .defaults = JSON({
        "num_hidden_layers": 61, "max_position_embeddings": 163840, "hidden_size": 7168,
        "intermediate_size": 18432, "num_attention_heads": 128, "num_key_value_heads": 128,
        "vocab_size": 129280, "moe_intermediate_size": 2048, "num_local_experts": 256,
        "num_experts_per_tok": 8, "n_group": 8, "topk_group": 4, "routed_scaling_factor": 2.5,
        "index_n_heads": 64
    }),
    .traits = TRAITS(DSA_TRAITS, &wm_newer_architecture),
    .parts = DSA_PARTS,
    .mtp_parts = DSA_MTP_PARTS(0),
    .unadapted = unadapted,
};
