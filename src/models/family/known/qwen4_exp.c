/* Qwen4-Exp: Qwen3.5 with experts. In place of its norms it has hyper-connections, and its attention
 * is sparse: an indexer scores pools of tokens. */
#include "base/checked.h"
#include "family/known/ngrams.h"
#include "family/known/qwen_hybrid.h"

#define RATIOS "attention.compress_ratios"

static void recover_ratio(wm_config *config)
{
    for (uint32_t i = 0; i < wm_min(config->hparams.layer_count, WM_MAX_LAYERS); i++) {
        wm_assume_size(config, "indexer_compress_ratio", wm_layer_key(config, RATIOS, i));
    }
}

static void read_indexers(wm_config *config, wm_hparams *hp)
{
    (void)config;
    for (uint32_t i = 0; i < hp->layer_count; i++) {
        hp->layers[i].has_indexer = hp->layers[i].mixer == WM_MIXER_ATTENTION;
    }
}

static void check_sizes(wm_checker *check, const wm_hparams *hp)
{
    const wm_indexer_hparams *indexer = &hp->indexer;
    wm_require(check, hp->hyper.count > 1, WM_CODE_UNSUPPORTED_SETTING,
               "has an hc_count of %u, and needs two streams or more", hp->hyper.count);
    wm_require(check, indexer->pool_size > 1 && wm_divides(indexer->pool_size, indexer->top_k),
               WM_CODE_UNSUPPORTED_SETTING,
               "has an indexer_compress_ratio of %u, and llama.cpp needs one above 1 that divides "
               "the indexer_budget", indexer->pool_size);
}

static uint32_t ratio_of(const wm_scope *at)
{
    return wm_attends(at) ? at->hp->indexer.pool_size : 0;
}

static void write_ratios(wm_key_writer *keys, const wm_hparams *hp)
{
    (void)hp;
    wm_put_layer_counts(keys, RATIOS, ratio_of);
}

static const wm_trait qwen4_exp = {
    .defaults = JSON({
        "hc_count": 4, "hc_lowrank": 320, "indexer_n_heads": null, "indexer_head_dim": null,
        "indexer_budget": null, "indexer_compress_ratio": null
    }),
    .fixed = JSON({
        "output_gate_type": ["sigmoid"], "norm_topk_prob": [true], "indexer_kv_heads": [1]
    }),
    .bindings = BINDINGS(
        {"hc_count", FIELD(hyper.count), "hyper_connection.count"},
        {"hc_lowrank", FIELD(hyper.rank), "hyper_connection.low_rank"},
        {"indexer_n_heads", FIELD(indexer.head_count), "attention.indexer.head_count"},
        {"indexer_head_dim", FIELD(indexer.head_dim), "attention.indexer.key_length"},
        {"indexer_budget", FIELD(indexer.top_k), "attention.indexer.top_k"},
        {"indexer_compress_ratio", FIELD(indexer.pool_size)}),
    .recover = recover_ratio,
    .read = read_indexers,
    .check = check_sizes,
    .write = write_ratios,
};

#define MIXER(source, target)                                                       \
    {source "hc_norm.*", target "norm.*", STREAMS, STEPS(PLUS_ONE)},                \
    {source "input_mix_weight_down.*", target "down.*", "hc_lowrank, " STREAMS},    \
    {source "input_mix_weight_up.*", target "up.*", STREAMS ", hc_lowrank"}
#define CONNECTION(source, target) \
    MIXER(source, target), {source "block_inject_weight.*", target "inject.*", "hc_count, " STREAMS}

static const wm_rule connections[] = {
    CONNECTION("layers.#.attn_hyper_connection.", "blk.#.hc_attn_"),
    CONNECTION("layers.#.mlp_hyper_connection.", "blk.#.hc_ffn_"),
    {0},
};

#define QUERIES "index_n_heads * index_head_dim"
#define FUSED_SHAPE QUERIES " + index_head_dim, hidden_size"

static const wm_rule indexer_rules[] = {
    {"layers.#.self_attn.indexer.index_qk_proj.*", "blk.#.indexer.q_proj.*", FUSED_SHAPE,
     STEPS(TAKE(0, "0", QUERIES))},
    {"layers.#.self_attn.indexer.index_qk_proj.*", "blk.#.indexer.k_proj.*", FUSED_SHAPE,
     STEPS(TAKE(0, QUERIES, "index_head_dim"))},
    {"layers.#.self_attn.indexer.q_layernorm.*", "blk.#.indexer.q_norm.*", "index_head_dim",
     STEPS(PLUS_ONE)},
    {"layers.#.self_attn.indexer.k_layernorm.*", "blk.#.indexer.k_norm.*", "index_head_dim",
     STEPS(PLUS_ONE)},
    {0},
};

static const wm_rule mtp_rules[] = {
    {"mtp.pre_fc_norm_embedding.*", "blk.#.nextn.enorm.*", "hidden_size", STEPS(PLUS_ONE)},
    {"mtp.pre_fc_norm_hidden.*", "blk.#.nextn.hnorm.*", STREAMS, STEPS(PLUS_ONE)},
    {"mtp.fc_embedding.*", "blk.#.nextn.eh_proj.*", "hidden_size, hidden_size",
     STEPS(PUT(1, "0", "hidden_size"))},
    {"mtp.fc_hidden.*", "blk.#.nextn.eh_proj.*", "hidden_size, hidden_size",
     STEPS(PUT(1, "hidden_size", "hidden_size"))},
    MIXER("mtp.hyper_connection_mixer.", "blk.#.nextn.hc_head_"),
    {0},
};

const wm_family wm_qwen4_exp = {
    .model_type = "qwen4_exp_text",
    .wrappers = GLOBS("qwen4_exp"),
    .gguf_name = "qwen4exp",
    .class_name = "Qwen4ExpForCausalLM",
    .tokenizer_class = "Qwen3_5Tokenizer",
    .root = "model.",
    .flags = WM_FAMILY_OWN_TOKENIZER | WM_FAMILY_ONLY_LOGITS,
    .hparams = HPARAMS(HYBRID_HPARAMS, .ssm.tiles_heads = true, .indexer.extra_cached = 1),
    .defaults = JSON({
        "num_hidden_layers": 40, "max_position_embeddings": 32768, "hidden_size": 2048,
        "num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 256, "vocab_size": 248320,
        "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512,
        "num_local_experts": 512, "num_experts_per_tok": 10, "output_gate_type": "silu"
    }),
    .traits = TRAITS(&wm_qwen_mtp, &wm_mtp, HYBRID_TRAITS, &wm_qwen3_5_settings, EXPERT_TRAITS,
                     &wm_no_dense_width, &qwen4_exp, &wm_ngrams, &wm_newer_architecture),
    .parts = PARTS({wm_embedding_rules},
                   {wm_ngram_rules, wm_has_ngrams},
                   {connections},
                   {wm_gated_attention_rules, wm_attends},
                   {indexer_rules, wm_attends},
                   {wm_tiled_delta_net_rules, wm_recurs},
                   {wm_expert_rules},
                   {wm_gated_shared_expert_rules},
                   {RULES(MIXER("hyper_connection_mixer.", "output_hc_"))},
                   {wm_head_rules}),
    .mtp_parts = PARTS(IN_MTP(mtp_rules), IN_MTP(connections), IN_MTP(wm_gated_attention_rules),
                       IN_MTP(indexer_rules), IN_MTP(wm_expert_rules),
                       IN_MTP(wm_gated_shared_expert_rules)),
    .buffers = GLOBS("*.ple_embedding.layer_multipliers", "*.ple_embedding.ngram_heads_*"),
    .left_out = wm_qwen_tower_and_mtp,
    .unadapted = GLOBS("per_layer_token_embd.*"),
    .unrunnable = "hyper-connections and embeddings of n-grams",
};
