/* GLM-5 Next. Most layers have Kimi delta attention (KDA), a delta net whose decay is for each
 * channel. The others have GLM-5's sparse latent attention, without RoPE, over pools of tokens. */
#include "family/known/hybrid.h"
#include "family/known/latent.h"
#include "family/known/mhc.h"
#include "family/known/mtp.h"

#define BOUND "linear_lower_bound"

static void recover_layers(wm_config *config)
{
    wm_recover_layer_types(config, KV_HEADS, "indexed_attention", "linear_attention");
    wm_assume(config, "linear_num_heads", wm_get(config, "num_attention_heads"));
    wm_assume_flag(config, "index_kpool_always_select_tail", true);
}

/* As published, these are in one object. */
static void derive_kda(wm_config *config)
{
    static const wm_pair names[] = {{"head_dim", "linear_head_dim"},
                                    {"num_heads", "linear_num_heads"},
                                    {"short_conv_kernel_size", "linear_conv_kernel_dim"},
                                    {"gate_lower_bound", BOUND}};
    const wm_value *nested = wm_value_find(config->given, "linear_attn_config");
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (wm_value_find(nested, names[i].key)) {
            wm_set(config, names[i].value, *wm_value_find(nested, names[i].key));
        }
    }
    if (wm_value_type_of(nested) && wm_find_flag(nested, "safe_gate", true)) {
        wm_assume_real(config, BOUND, -5);
    }
}

static void read_layers(wm_config *config, wm_hparams *hp)
{
    wm_value *types = wm_assume_by_layer(config, "layer_types");
    for (uint32_t i = 0; types && i < hp->layer_count; i++) {
        types[i] = wm_name_value((i + 1) % 4 ? "linear_attention" : "indexed_attention");
    }
    wm_read_layer_types(config, DELTA_NET_TYPES);
    for (wm_layer_hparams *layer = hp->layers; layer < hp->layers + hp->layer_count; layer++) {
        if (layer->mixer == WM_MIXER_ATTENTION) {
            layer->mixer = WM_MIXER_LATENT_ATTENTION;
        }
    }
    hp->ssm.group_count = hp->ssm.head_count;
    hp->ssm.state_size = hp->ssm.head_dim;
    hp->ssm.inner_size = wm_size_product(hp->ssm.head_count, hp->ssm.head_dim);
    hp->ssm.least_log_decay = wm_get_real(config, BOUND, 0);
}

static void check_layers(wm_checker *check, const wm_hparams *hp)
{
    const wm_value *types = wm_get(check->config, "indexer_types");
    bool shares = false;
    for (uint32_t i = 0; types && i < hp->layer_count; i++) {
        const char *type = wm_value_string(wm_item_of(check->config, types, i, "indexer_types"));
        shares |= hp->layers[i].has_indexer && (!type || strcmp(type, "full") != 0);
    }
    wm_require(check, !shares, WM_CODE_UNSUPPORTED_SETTING,
               "has indexer_types in which a layer with attention has no indexer");
    wm_require_layer_types(check, "linear_attention and indexed_attention");
    wm_require(check, hp->ssm.head_count == hp->head_count, WM_CODE_UNSUPPORTED_SETTING,
               "has %u linear heads and %u others, and llama.cpp has one number for both",
               hp->ssm.head_count, hp->head_count);
    wm_require(check,
               hp->indexer.pool_size > 1 && wm_divides(hp->indexer.pool_size, hp->indexer.top_k),
               WM_CODE_UNSUPPORTED_SETTING,
               "has an index_kpool of %u, and llama.cpp needs one above 1 that divides the "
               "index_topk", hp->indexer.pool_size);
}

static uint32_t kv_heads_of(const wm_scope *at)
{
    return wm_attends(at);
}

static void write_layers(wm_key_writer *keys, const wm_hparams *hp)
{
    wm_put_layer_counts(keys, KV_HEADS, kv_heads_of);
    wm_put_real(keys, "attention.layer_norm_epsilon", 1e-6); /* of the indexer's keys */
    wm_put_flag(keys, "attention.indexer.kpool_select_tail",
                wm_get_flag(keys->config, "index_kpool_always_select_tail"));
    if (wm_get(keys->config, BOUND)) {
        wm_put_negative(keys, "kda.gate_lower_bound", hp->ssm.least_log_decay);
    }
}

static const wm_trait glm5_next = {
    .defaults = JSON({
        "linear_head_dim": 128, "linear_num_heads": 64, "linear_conv_kernel_dim": 4,
        "linear_lower_bound": -5.0, "index_kpool": 16, "index_kpool_always_select_tail": true,
        "indexer_types": null
    }),
    .fixed = JSON({"mla_use_nope": [true]}),
    .nullable = GLOBS("layer_types", BOUND),
    .bindings = BINDINGS(
        {NULL, COMPUTED, KV_HEADS, WM_KEY_REPLACES},
        {"linear_head_dim", FIELD(ssm.head_dim), "kda.head_dim"},
        {"linear_num_heads", FIELD(ssm.head_count)},
        {"linear_conv_kernel_dim", FIELD(ssm.conv_kernel), "ssm.conv_kernel"},
        {BOUND, COMPUTED, "kda.gate_lower_bound"},
        {"index_kpool", FIELD(indexer.pool_size), "attention.indexer.kpool"},
        {"index_kpool_always_select_tail", COMPUTED, "attention.indexer.kpool_select_tail"}),
    /* The tensors show which layers have an indexer, and the rest is not read. */
    .harmless = GLOBS("linear_attn_config", "attention.indexer.types", "indexer_rope_interleave",
                      "index_kpool_compress"),
    .recover = recover_layers,
    .derive = derive_kda,
    .read = read_layers,
    .check = check_layers,
    .write = write_layers,
};

#define WIDE "ssm_inner_size, hidden_size"
#define AS_CONVOLUTION REARRANGE("c 1 k", "1 c 1 k")
#define CHANNELS(which, third)                                                   \
    {"layers.#.self_attn." which "_proj.*", "blk.#.attn_" which ".*", WIDE},     \
    {"layers.#.self_attn." which "_conv1d.*", "blk.#.ssm_conv1d_" which ".*",    \
     "ssm_inner_size, 1, conv_kernel", STEPS(AS_CONVOLUTION)},                   \
    {"layers.#.self_attn.conv1d.*", "blk.#.ssm_conv1d_" which ".*",              \
     "3 * ssm_inner_size, 1, conv_kernel",                                       \
     STEPS(TAKE(0, #third " * ssm_inner_size", "ssm_inner_size"), AS_CONVOLUTION),    \
     WM_RULE_VARIANT}
#define LOW_RANK(module, target, flags)                                                            \
    {"layers.#.self_attn." module "_a_proj.*", target "_a.*", "ssm_head_dim, hidden_size", NULL,   \
     flags},                                                                                       \
    {"layers.#.self_attn." module "_b_proj.*", target "_b.*", "ssm_inner_size, ssm_head_dim", NULL, \
     flags}

/* The variant is transformers' name in memory. */
static const wm_rule kda[] = {
    CHANNELS("q", 0),
    CHANNELS("k", 1),
    CHANNELS("v", 2),
    LOW_RANK("f", "blk.#.ssm_f", 0),
    LOW_RANK("forget_gate.f", "blk.#.ssm_f", WM_RULE_VARIANT),
    {"layers.#.self_attn.dt_bias", "blk.#.ssm_dt.bias", "ssm_inner_size"},
    {"layers.#.self_attn.A_log", "blk.#.ssm_a", "ssm_heads", STEPS(NEGATIVE_EXP)},
    {"layers.#.self_attn.forget_gate.dt_bias", "blk.#.ssm_dt.bias", "ssm_inner_size", NULL,
     WM_RULE_VARIANT},
    {"layers.#.self_attn.forget_gate.A_log", "blk.#.ssm_a", "ssm_heads", STEPS(NEGATIVE_EXP),
     WM_RULE_VARIANT},
    {"layers.#.self_attn.b_proj.*", "blk.#.ssm_beta.*", "ssm_heads, hidden_size"},
    LOW_RANK("g", "blk.#.ssm_g", 0),
    {"layers.#.self_attn.o_norm.*", "blk.#.ssm_norm.*", "ssm_head_dim"},
    {"layers.#.self_attn.o_proj.*", "blk.#.attn_output.*", "hidden_size, ssm_inner_size"},
    {0},
};

static const wm_rule pooling[] = {
    {"layers.#.self_attn.indexer.index_kpool_compress_gate", "blk.#.indexer_compressor_gate.weight",
     "index_head_dim, hidden_size"},
    {"layers.#.self_attn.indexer.index_kpool_compress_ape", "blk.#.indexer_compressor_ape.weight",
     "index_kpool, index_head_dim"},
    {0},
};

#define ATTENTION                                                      \
    {wm_latent_query_rules, wm_attends}, {wm_latent_rules, wm_attends}, \
    {wm_indexer_rules, wm_attends}, {pooling, wm_attends}
#define EXPERTS                                                           \
    {wm_router_bias_rules, wm_is_sparse}, {wm_expert_rules, wm_is_sparse}, \
    {wm_shared_expert_rules, wm_is_sparse}

const wm_family wm_glm5_next = {
    .model_type = "glm5_next_text",
    .wrappers = GLOBS("glm5_next"),
    .gguf_name = "glm5-next",
    .class_name = "Glm5NextForConditionalGeneration",
    .root = "model.language_model.",
    .flags = WM_FAMILY_ALWAYS_WRAPPED,
    .hparams = HPARAMS(LATENT_HPARAMS, .moe.gating = WM_GATING_SIGMOID, .indexer.extra_cached = 2),
    .defaults = JSON({
        "num_hidden_layers": 45, "max_position_embeddings": 1048576, "hidden_size": 4096,
        "intermediate_size": 12288, "num_attention_heads": 64, "num_key_value_heads": 64,
        "vocab_size": 154880, "rms_norm_eps": 1e-5, "moe_intermediate_size": 2048,
        "num_local_experts": 288, "num_experts_per_tok": 8, "routed_scaling_factor": 2.5,
        "qk_nope_head_dim": 256, "qk_rope_head_dim": 0, "v_head_dim": 256, "index_n_heads": 32
    }),
    .traits = TRAITS(&wm_mtp, &wm_sizes, &wm_rms_norm, &wm_vocabulary_key, &wm_head, &wm_silu,
                     &glm5_next, &wm_indexer, &wm_latent_attention, &wm_hybrid, &wm_grouped_router,
                     &wm_sigmoid_router, &wm_biased_router, &wm_experts, &wm_narrow_experts,
                     &wm_shared_experts, &wm_leading_dense_layers, &wm_first_k_dense,
                     &wm_listed_dense_layers, &wm_mhc, &wm_swiglu_limit, &wm_newer_architecture),
    .parts = PARTS({wm_embedding_rules},
                   {wm_mhc_rules},
                   {wm_norm_rules},
                   {kda, wm_recurs},
                   ATTENTION,
                   {wm_gated_mlp_rules, wm_is_dense},
                   EXPERTS,
                   {wm_final_norm_rules},
                   {wm_head_rules, .flags = WM_RULE_NEVER_TIED}),
    .mtp_parts = PARTS({wm_mtp_rules}, {wm_norm_rules}, ATTENTION, EXPERTS),
    .left_out = GLOBS("visual.*", "*.visual.*"),
    .unadapted = GLOBS("*.attn_*", "*.ssm_*", "*.indexer*", "output.weight"),
    .unquantised = GLOBS("*.hc_*", "*.indexer*", "*.ssm_*", "*.attn_kv_a_mqa.*", "*.attn_[kv]_b.*"),
    .sensitive = GLOBS("*.attn_q_[ab].*", "*.nextn.eh_proj.*"),
    .unrunnable = "hyper-connections and Kimi delta attention",
};
