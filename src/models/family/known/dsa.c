/* DeepSeek-V3.2 and GLM-5: DeepSeek-V3's layers, with DeepSeek sparse attention (DSA). A small
 * indexer scores the earlier tokens, and only the best index_topk are attended to. */
#include "family/known/latent.h"
#include "family/known/mtp.h"

static void give_attention_an_indexer(wm_config *config, wm_hparams *hp)
{
    (void)config;
    hp->is_causal = true; /* its selection is, whatever the setting says */
    for (uint32_t i = 0; i < hp->layer_count; i++) {
        hp->layers[i].has_indexer = hp->layers[i].mixer == WM_MIXER_LATENT_ATTENTION;
    }
}

static void check_indexer(wm_checker *check, const wm_hparams *hp)
{
    uint32_t size = hp->indexer.head_dim;
    wm_require(check, hp->mla.q_lora_rank, WM_CODE_UNSUPPORTED_SETTING,
               "has no q_lora_rank, and an indexer works on the latent queries");
    /* It rotates the indexer's heads by a Hadamard matrix. */
    wm_require(check, size >= hp->rope.dims && size % 64 == 0, WM_CODE_WILL_NOT_LOAD,
               "has an index_head_dim of %u, and llama.cpp needs a multiple of 64 that is at least "
               "the qk_rope_head_dim", size);
}

const wm_trait wm_indexer = {
    .defaults = JSON({"index_topk": 2048, "index_head_dim": 128, "first_k_dense_replace": 3}),
    .fixed = JSON({"mlp_bias": [false]}),
    .aliases = ALIASES({"num_local_experts", {"num_experts", "num_local_experts", "n_routed_experts"}}),
    .bindings = BINDINGS(
        {NULL, COMPUTED, "attention.causal", WM_KEY_REPLACES},
        {"index_n_heads", FIELD(indexer.head_count), "attention.indexer.head_count"},
        {"index_head_dim", FIELD(indexer.head_dim), "attention.indexer.key_length"},
        {"index_topk", FIELD(indexer.top_k), "attention.indexer.top_k"}),
    .harmless = GLOBS("layer_types", "moe_router_dtype", "index_share_for_mtp_iteration",
                      "is_causal"),
    .read = give_attention_an_indexer,
    .check = check_indexer,
};

#define DSA_TRAITS                                                               \
    &wm_mtp, &wm_indexer, &wm_grouped_router, &wm_sigmoid_router, &wm_biased_router, \
        LATENT_TRAITS(&wm_rope), &wm_first_k_dense, &wm_listed_dense_layers

const wm_rule wm_indexer_rules[] = {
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
    LATENT_PARTS({wm_indexer_rules, has_indexer}, {wm_router_bias_rules, wm_is_sparse}, \
                 {wm_expert_rules, wm_is_sparse})
#define DSA_MTP_PARTS(indexer_flags)                                                     \
    PARTS({wm_mtp_rules}, {wm_norm_rules}, {wm_latent_query_rules}, {wm_latent_rules},   \
          {wm_indexer_rules, .flags = (indexer_flags)}, {wm_router_bias_rules},             \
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

/* ---- GLM-5. From 5.2 on, most layers take the selection of the one before. ---- */

#define TYPES_KEY "attention.indexer.types"

/* Without the key, llama.cpp knows GLM-5.2 by its context. */
static void recover_types(wm_config *config)
{
    bool is_stated = wm_take_key(config, TYPES_KEY);
    bool shares = wm_key_count(config, "context_length", 0) >= 1 << 20;
    wm_value *types = wm_assume_by_layer(config, "indexer_types");
    for (uint32_t i = 0; types && i < config->hparams.layer_count; i++) {
        bool is_full = is_stated ? wm_layer_key(config, TYPES_KEY, i) != 0
                                 : !shares || i < 2 || i % 4 == 2;
        types[i] = wm_name_value(is_full ? "full" : "shared");
    }
}

/* As the settings from before indexer_types have it. */
static bool follows_pattern(wm_config *config, uint32_t layer)
{
    const char *letters = wm_value_string(wm_get(config, "index_topk_pattern"));
    uint32_t period = wm_get_count(config, "index_topk_freq", 1);
    uint32_t offset = wm_get_count(config, "index_skip_topk_offset", 2);
    if (letters) {
        return layer < strlen(letters) && letters[layer] == 'F';
    }
    return period < 2 || layer < offset || (layer + 1 - offset) % period == 0;
}

static void read_types(wm_config *config, wm_hparams *hp)
{
    const wm_value *pattern = wm_get(config, "index_topk_pattern");
    wm_assume(config, "indexer_types", wm_value_type_of(pattern) == WM_VALUE_ARRAY ? pattern : NULL);
    wm_value *made = wm_assume_by_layer(config, "indexer_types");
    for (uint32_t i = 0; i < hp->layer_count; i++) {
        if (made) {
            made[i] = wm_name_value(follows_pattern(config, i) ? "full" : "shared");
        }
        const wm_value *type = wm_item_of(config, wm_get(config, "indexer_types"), i, "indexer_types");
        hp->layers[i].has_indexer = !wm_value_string(type) || strcmp(wm_value_string(type), "shared") != 0;
    }
}

static void check_types(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, wm_first_layer(check->config, has_indexer) == 0, WM_CODE_UNSUPPORTED_SETTING,
               "has indexer_types in which the first layer has no selection to share");
    wm_require(check, wm_count_layers(check->config, has_indexer) == hp->layer_count,
               WM_CODE_NEWER_RUNTIME, "has layers without an indexer" NEEDS_NEWER);
    wm_require(check, hp->context_length <= hp->indexer.top_k, WM_CODE_NEWER_RUNTIME,
               "has sparse attention beyond %u tokens" NEEDS_NEWER, hp->indexer.top_k);
}

/* Unlike the other lists, it has no item for an MTP layer. */
static void write_types(wm_key_writer *keys, const wm_hparams *hp)
{
    wm_put_flags(keys, TYPES_KEY, hp->layer_count, has_indexer);
}

static const wm_trait shared_selections = {
    .defaults = JSON({
        "indexer_types": null, "index_topk_pattern": null, "index_topk_freq": null,
        "index_skip_topk_offset": null
    }),
    .fixed = JSON({"indexer_rope_interleave": [true]}),
    .recover = recover_types,
    .read = read_types,
    .check = check_types,
    .write = write_types,
};

const wm_family wm_glm_moe_dsa = {
    .model_type = "glm_moe_dsa",
    .gguf_name = "glm-dsa",
    .class_name = "GlmMoeDsaForCausalLM",
    .root = "model.",
    .hparams = HPARAMS(LATENT_HPARAMS, .moe.gating = WM_GATING_SIGMOID),
    .defaults = JSON({
        "num_hidden_layers": 78, "max_position_embeddings": 202752, "hidden_size": 6144,
        "intermediate_size": 12288, "num_attention_heads": 64, "num_key_value_heads": 64,
        "vocab_size": 154880, "rms_norm_eps": 1e-5, "moe_intermediate_size": 2048,
        "num_local_experts": 256, "num_experts_per_tok": 8, "routed_scaling_factor": 2.5,
        "q_lora_rank": 2048, "qk_nope_head_dim": 192, "v_head_dim": 256, "index_n_heads": 32
    }),
    .traits = TRAITS(DSA_TRAITS, &shared_selections),
    .parts = DSA_PARTS,
    .mtp_parts = DSA_MTP_PARTS(WM_RULE_OPTIONAL),
    .unadapted = unadapted,
};
