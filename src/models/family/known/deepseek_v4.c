/* DeepSeek-V4. One vector is a token's key and its value for all heads. A layer attends to a window,
 * and most also to summaries of the tokens before it: to all those of 128 tokens, or to those of 4
 * that an indexer selects. Its makers and transformers have different names for nearly every
 * tensor; adapters have the second. */
#include "family/known/experts.h"
#include "family/known/mhc.h"
#include "family/known/mtp.h"

enum {
    SPARSE_RATIO = 4,
    HEAVY_RATIO = 128
};

#define RATIOS "attention.compress_ratios"

static const struct {
    const char *type;
    uint32_t ratio;
} layer_types[] = {{"sliding_attention", 0},
                   {"compressed_sparse_attention", SPARSE_RATIO},
                   {"heavily_compressed_attention", HEAVY_RATIO}};

static wm_value type_with_ratio(uint32_t ratio)
{
    size_t i = 0;
    while (i < COUNT_OF(layer_types) && layer_types[i].ratio != ratio) {
        i++;
    }
    return wm_name_value(i < COUNT_OF(layer_types) ? layer_types[i].type : "unknown");
}

static void derive(wm_config *config)
{
    const wm_hparams *hp = &config->hparams;
    const wm_value *ratios = wm_take_key(config, RATIOS);
    ratios = ratios ? ratios : wm_get(config, "compress_ratios");
    wm_value *mixers = wm_assume_by_layer(config, "layer_types");
    for (uint32_t i = 0; mixers && i < hp->layer_count; i++) {
        uint32_t ratio = i > 2 && i % 2 ? SPARSE_RATIO : HEAVY_RATIO;
        if (ratios) {
            ratio = wm_count_in(config, wm_item_of(config, ratios, i, RATIOS), "compress_ratios");
        }
        mixers[i] = type_with_ratio(ratio);
    }
    uint32_t hashed = wm_get_count(config, "num_hash_layers", 3);
    wm_value *blocks = wm_assume_by_layer(config, "mlp_layer_types");
    for (uint32_t i = 0; blocks && i < hp->layer_count; i++) {
        blocks[i] = wm_name_value(i < hashed ? "hash_moe" : "moe");
    }
    uint32_t rotated = wm_get_count(config, "qk_rope_head_dim", 0);
    wm_assume_real(config, "partial_rotary_factor",
                   rotated && hp->usual.head_dim ? (double)rotated / hp->usual.head_dim : 0.125);
    /* transformers adds this only where it splits the rotary settings itself. */
    if (wm_setting_is(config, "rope_scaling.rope_type", "yarn") &&
        !wm_value_find(wm_value_find(config->given, "rope_parameters"), "main")) {
        wm_assume_real(config, "rope_scaling.attention_factor", 1);
    }
}

static void read_layer(wm_config *config, const wm_hparams *hp, uint32_t number)
{
    wm_layer_hparams *layer = &hp->layers[number];
    const wm_value *types = wm_get(config, "layer_types");
    const char *type = wm_value_string(wm_item_of(config, types, number, "layer_types"));
    layer->mixer = WM_MIXER_UNKNOWN;
    layer->mask = WM_MASK_SLIDING;
    for (size_t i = 0; type && i < COUNT_OF(layer_types); i++) {
        if (strcmp(type, layer_types[i].type) == 0) {
            layer->mixer = WM_MIXER_COMPRESSED_ATTENTION;
            layer->compress_ratio = layer_types[i].ratio;
        }
    }
    layer->has_indexer = layer->compress_ratio == SPARSE_RATIO;
    /* A value and a score for each token of a summary. Sparse ones overlap, and are twice as wide. */
    uint64_t width = hp->usual.head_dim;
    if (layer->has_indexer) {
        width = 4 * (width + hp->indexer.head_dim);
    }
    layer->extra_state = 2 * width * layer->compress_ratio;
}

static void read_layers(wm_config *config, wm_hparams *hp)
{
    for (uint32_t i = 0; i < hp->layer_count; i++) {
        read_layer(config, hp, i);
        if (i == hp->moe.hashed_count && wm_has_mlp_type(config, i, "hash_moe")) {
            hp->moe.hashed_count++;
        }
    }
}

static void check_layers(wm_checker *check, const wm_hparams *hp)
{
    bool are_routed = true;
    for (uint32_t i = hp->moe.hashed_count; i < hp->layer_count; i++) {
        are_routed &= wm_has_mlp_type(check->config, i, "moe");
    }
    wm_require(check, are_routed, WM_CODE_UNSUPPORTED_SETTING,
               "has mlp_layer_types other than hash_moe and then moe");
    wm_require_layer_types(check, "those of the compress_ratios 0, 4 and 128");
    wm_require(check, wm_divides(hp->mla.output_groups, hp->head_count),
               WM_CODE_UNSUPPORTED_SETTING, "has %u heads, which its o_groups of %u does not divide",
               hp->head_count, hp->mla.output_groups);
    wm_require(check, hp->indexer.head_dim >= hp->rope.dims && hp->indexer.head_dim % 64 == 0,
               WM_CODE_WILL_NOT_LOAD,
               "has an index_head_dim of %u, and llama.cpp needs a multiple of 64 that is at least "
               "the qk_rope_head_dim", hp->indexer.head_dim);
    wm_require(check, hp->indexer.head_dim != hp->usual.head_dim, WM_CODE_WILL_NOT_LOAD,
               "has an index_head_dim that equals its head_dim, on which llama.cpp crashes");
    wm_require(check, hp->rope.attention_factor == 1, WM_CODE_OTHER_ANSWERS,
               "has yarn rope scaling with an attention factor of %g, and llama.cpp has 1",
               hp->rope.attention_factor);
}

static uint32_t ratio_of(const wm_scope *at)
{
    return at->layer->compress_ratio;
}

static void write_layers(wm_key_writer *keys, const wm_hparams *hp)
{
    /* The converter's list has an item more, for an MTP layer. */
    if (wm_value_count(wm_config_key(keys->config, RATIOS)) <= hp->layer_count) {
        wm_put_layer_counts(keys, RATIOS, ratio_of);
    }
    wm_put_count(keys, "hash_layer_count", hp->moe.hashed_count);
    wm_put_size(keys, "embedding_length_out", (uint64_t)hp->hyper.count * hp->hidden_size);
    wm_put_gating(keys, hp);
}

static const wm_trait deepseek_v4 = {
    .defaults = JSON({
        "q_lora_rank": 1024, "o_groups": 8, "o_lora_rank": 1024, "sliding_window": 128,
        "index_n_heads": 64, "index_head_dim": 128, "index_topk": 512, "routed_scaling_factor": 1.5,
        "compress_rope_theta": 1.6e5, "compress_ratios": null, "num_hash_layers": null,
        "qk_rope_head_dim": null
    }),
    .fixed = JSON({
        "scoring_func": ["sqrtsoftplus"], "norm_topk_prob": [true], "n_shared_experts": [1],
        "num_key_value_heads": [1], "attention_bias": [false], "mlp_bias": [false],
        "is_causal": [true],
        "compress_rates": [{"compressed_sparse_attention": 4, "heavily_compressed_attention": 128}]
    }),
    .nullable = GLOBS("layer_types", "mlp_layer_types"),
    .aliases = ALIASES({"num_local_experts", {"num_local_experts", "n_routed_experts"}},
                       {"moe_intermediate_size", {"intermediate_size", "moe_intermediate_size"}}),
    .bindings = BINDINGS(
        {NULL, COMPUTED, "feed_forward_length", WM_KEY_REPLACES},
        {NULL, COMPUTED, "rope.scaling.attn_factor", WM_KEY_REPLACES},
        {"q_lora_rank", FIELD(mla.q_lora_rank), "attention.q_lora_rank"},
        {"o_groups", FIELD(mla.output_groups), "attention.output_group_count"},
        {"o_lora_rank", FIELD(mla.o_lora_rank), "attention.output_lora_rank"},
        {"sliding_window", FIELD(window), "attention.sliding_window"},
        {"compress_rope_theta", FIELD(rope.compress_base), "attention.compress_rope_freq_base"},
        {"index_n_heads", FIELD(indexer.head_count), "attention.indexer.head_count"},
        {"index_head_dim", FIELD(indexer.head_dim), "attention.indexer.key_length"},
        {"index_topk", FIELD(indexer.top_k), "attention.indexer.top_k"},
        {"num_hash_layers", COMPUTED, "hash_layer_count"},
        {"norm_topk_prob", FIELD(moe.normalises), "expert_weights_norm"},
        {"routed_scaling_factor", FIELD(moe.scale), "expert_weights_scale"}),
    .harmless = GLOBS("auto_map"),
    .derive = derive,
    .read = read_layers,
    .check = check_layers,
    .write = write_layers,
};

/* ---- Tensors: the makers' name, and then transformers' ---- */

#define BOTH(own, renamed, target, shape) \
    {own, target, shape}, {renamed, target, shape, NULL, WM_RULE_VARIANT}
#define IN_LAYER(own, renamed, target, shape) \
    BOTH("layers.#." own, "layers.#." renamed, "blk.#." target, shape)
#define ATTENTION(own, renamed, target, shape) \
    IN_LAYER("attn." own, "self_attn." renamed, target, shape)

static const wm_rule ends[] = {
    BOTH("embed.*", "embed_tokens.*", "token_embd.*", "vocab_size, hidden_size"),
    BOTH("hc_head_fn", "hc_head.hc_fn", "output_hc_fn.weight", "hc_count, hc_count * hidden_size"),
    BOTH("hc_head_base", "hc_head.hc_base", "output_hc_base.weight", "hc_count"),
    BOTH("hc_head_scale", "hc_head.hc_scale", "output_hc_scale.weight", "1"),
    {"norm.*", "output_norm.*", "hidden_size"},
    {"head.*", "output.*", "vocab_size, hidden_size", NULL, WM_RULE_HEAD | WM_RULE_NEVER_TIED},
    {"lm_head.*", "output.*", "vocab_size, hidden_size", NULL,
     WM_RULE_HEAD | WM_RULE_NEVER_TIED | WM_RULE_VARIANT},
    {0},
};

static const wm_rule attention[] = {
    IN_LAYER("attn_norm.*", "input_layernorm.*", "attn_norm.*", "hidden_size"),
    ATTENTION("wq_a.*", "q_a_proj.*", "attn_q_a.*", "q_lora_rank, hidden_size"),
    ATTENTION("q_norm.*", "q_a_norm.*", "attn_q_a_norm.*", "q_lora_rank"),
    ATTENTION("wq_b.*", "q_b_proj.*", "attn_q_b.*", "num_attention_heads * head_dim, q_lora_rank"),
    ATTENTION("wkv.*", "kv_proj.*", "attn_kv.*", "head_dim, hidden_size"),
    ATTENTION("kv_norm.*", "kv_norm.*", "attn_kv_a_norm.*", "head_dim"),
    {"layers.#.attn.norm.*", "blk.#.attn_kv_a_norm.*", "head_dim", NULL, WM_RULE_VARIANT},
    ATTENTION("attn_sink", "sinks", "attn_sinks.weight", "num_attention_heads"),
    ATTENTION("wo_a.*", "o_a_proj.*", "attn_output_a.*",
              "o_groups * o_lora_rank, heads_per_group * head_dim"),
    ATTENTION("wo_b.*", "o_b_proj.*", "attn_output_b.*", "hidden_size, o_groups * o_lora_rank"),
    {0},
};

#define COMPRESSOR(own, renamed, target, width, size)                                        \
    ATTENTION(own "wkv.*", renamed "kv_proj.*", target "kv.*", width ", hidden_size"),       \
    ATTENTION(own "wgate.*", renamed "gate_proj.*", target "gate.*", width ", hidden_size"), \
    ATTENTION(own "ape", renamed "position_bias", target "ape.weight", "compress_ratio, " width), \
    ATTENTION(own "norm.*", renamed "kv_norm.*", target "norm.*", size)

static const wm_rule heavy_summaries[] = {
    COMPRESSOR("compressor.", "compressor.", "attn_compressor_", "head_dim", "head_dim"),
    {0},
};

static const wm_rule sparse_summaries[] = {
    COMPRESSOR("compressor.", "compressor.", "attn_compressor_", "2 * head_dim", "head_dim"),
    COMPRESSOR("indexer.compressor.", "compressor.indexer.", "indexer_compressor_",
               "2 * index_head_dim", "index_head_dim"),
    ATTENTION("indexer.wq_b.*", "compressor.indexer.q_b_proj.*", "indexer.attn_q_b.*",
              "index_n_heads * index_head_dim, q_lora_rank"),
    ATTENTION("indexer.weights_proj.*", "compressor.indexer.scorer.weights_proj.*",
              "indexer.proj.*", "index_n_heads, hidden_size"),
    {0},
};

#define EXPERT(number, role, shape)                                                  \
    {"layers.#.ffn.experts.@.w" number ".*", "blk.#.ffn_" role "_exps.*", shape},    \
    IN_LAYER("ffn.shared_experts.w" number ".*", "mlp.shared_experts." role "_proj.*", \
             "ffn_" role "_shexp.*", shape)

static const wm_rule experts[] = {
    IN_LAYER("ffn_norm.*", "post_attention_layernorm.*", "ffn_norm.*", "hidden_size"),
    IN_LAYER("ffn.gate.weight", "mlp.gate.weight", "ffn_gate_inp.weight",
             "num_local_experts, hidden_size"),
    EXPERT("1", "gate", "expert_size, hidden_size"),
    EXPERT("3", "up", "expert_size, hidden_size"),
    EXPERT("2", "down", "hidden_size, expert_size"),
    EXPERTS_STACKED("mlp.experts", "expert_size"),
    {0},
};

static const wm_rule hashed_router[] = {
    {"layers.#.ffn.gate.tid2eid", "blk.#.ffn_gate_tid2eid.weight",
     "vocab_size, num_experts_per_tok", STEPS(AS_I32)},
    {"layers.#.mlp.gate.tid2eid", "blk.#.ffn_gate_tid2eid.weight",
     "vocab_size, num_experts_per_tok", STEPS(AS_I32), WM_RULE_VARIANT},
    {0},
};

static const wm_rule learned_router[] = {
    IN_LAYER("ffn.gate.bias", "mlp.gate.e_score_correction_bias", "exp_probs_b.bias",
             "num_local_experts"),
    {0},
};

static bool has_heavy_summaries(const wm_scope *at)
{
    return at->layer->compress_ratio == HEAVY_RATIO;
}

static bool has_sparse_summaries(const wm_scope *at)
{
    return at->layer->compress_ratio == SPARSE_RATIO;
}

static bool is_hashed(const wm_scope *at)
{
    return at->number < at->hp->moe.hashed_count;
}

static bool is_learned(const wm_scope *at)
{
    return !is_hashed(at);
}

const wm_family wm_deepseek_v4 = {
    .model_type = "deepseek_v4",
    .gguf_name = "deepseek4",
    .class_name = "DeepseekV4ForCausalLM",
    .flags = WM_FAMILY_ONLY_LOGITS,
    .hparams = HPARAMS(.usual.mixer = WM_MIXER_COMPRESSED_ATTENTION, .rope.pairs_adjacent = true,
                       .moe.gating = WM_GATING_SQRT_SOFTPLUS),
    .defaults = JSON({
        "num_hidden_layers": 43, "max_position_embeddings": 1048576, "hidden_size": 4096,
        "num_attention_heads": 64, "head_dim": 512, "vocab_size": 129280,
        "partial_rotary_factor": null, "moe_intermediate_size": 2048, "num_local_experts": 256,
        "num_experts_per_tok": 6, "num_nextn_predict_layers": 1
    }),
    .traits = TRAITS(&wm_mtp, &wm_sizes, &wm_gqa, &wm_rms_norm, &wm_partial_rope,
                     &wm_vocabulary_key, &wm_head, &wm_silu, &wm_rope_scaling, &deepseek_v4,
                     &wm_biased_router, &wm_experts, &wm_narrow_experts, &wm_shared_experts,
                     &wm_mhc, &wm_swiglu_limit, &wm_newer_architecture),
    .parts = PARTS({ends},
                   {wm_mhc_rules},
                   {attention},
                   {heavy_summaries, has_heavy_summaries},
                   {sparse_summaries, has_sparse_summaries},
                   {hashed_router, is_hashed},
                   {learned_router, is_learned},
                   {experts}),
    .buffers = GLOBS("*ffn.gate.bias"),
    .left_out = GLOBS("mtp.*"),
    .unadapted = GLOBS("*.attn_output_a.*", "output.weight"),
    .unrunnable = "hyper-connections and compressed attention",
};
