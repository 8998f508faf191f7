/* The settings and keys that many families have. */
#include "family/known/common.h"

/* ---- Sizes ---- */

static void recover_sizes(wm_config *config)
{
    wm_assume(config, "max_position_embeddings", wm_take_key(config, "context_length"));
    wm_assume_size(config, "vocab_size", wm_rows_of(config, "token_embd.weight"));
}

static void check_sizes(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, hp->layer_count <= 512, WM_CODE_WILL_NOT_LOAD,
               "has %u layers, and llama.cpp takes at most 512", hp->layer_count);
    wm_require(check, hp->moe.expert_count <= 1024, WM_CODE_WILL_NOT_LOAD,
               "has %u experts, and llama.cpp takes at most 1024", hp->moe.expert_count);
}

const wm_trait wm_sizes = {
    .defaults = JSON({
        "num_hidden_layers": null, "max_position_embeddings": null, "hidden_size": null,
        "intermediate_size": null, "num_attention_heads": null, "vocab_size": null
    }),
    .bindings = BINDINGS(
        {"num_hidden_layers", FIELD(layer_count), "block_count"},
        {NULL, FIELD(context_length), "context_length"},
        {"hidden_size", FIELD(hidden_size), "embedding_length"},
        {"intermediate_size", FIELD(usual.intermediate_size), "feed_forward_length", WM_LENIENT},
        {"num_attention_heads", FIELD(head_count), "attention.head_count", WM_LENIENT},
        {"max_position_embeddings", FIELD(trained_context)},
        {"vocab_size", FIELD(vocab_size), NULL, WM_LENIENT}),
    .harmless = GLOBS("pooling_type", "vocab_size"),
    .recover = recover_sizes,
    .check = check_sizes,
};

const wm_trait wm_vocabulary_key = {
    .bindings = BINDINGS(
        {"vocab_size", FIELD(vocab_size), "vocab_size", WM_KEY_OPTIONAL | WM_LENIENT}),
};

static void note_newer_architecture(wm_checker *check, const wm_hparams *hp)
{
    (void)hp;
    wm_require(check, false, WM_CODE_NEWER_RUNTIME, "makes a GGUF of the architecture %s" NEEDS_NEWER,
               wm_config_architecture(check->config));
}

const wm_trait wm_newer_architecture = {.check = note_newer_architecture};

/* ---- Attention ---- */

static bool is_causal_off(const wm_scope *at)
{
    return !wm_value_flag(wm_get(at->config, "is_causal"), true);
}

#define CAUSAL {"is_causal", FIELD(is_causal), "attention.causal", 0, is_causal_off}

const wm_trait wm_causal = {.defaults = JSON({"is_causal": true}), .bindings = BINDINGS(CAUSAL)};

/* A GGUF may have values of another width than its keys, as no config can. */
static void read_gqa(wm_config *config, wm_hparams *hp)
{
    hp->usual.value_dim = wm_key_count(config, "attention.value_length", 0);
}

static void check_gqa(wm_checker *check, const wm_hparams *hp)
{
    uint32_t kv_heads = hp->usual.kv_head_count;
    wm_require(check, !kv_heads || hp->head_count % kv_heads == 0, WM_CODE_UNSUPPORTED_SETTING,
               "has %u heads, which its num_key_value_heads of %u does not divide", hp->head_count,
               kv_heads);
}

const wm_trait wm_gqa = {
    .defaults = JSON({"is_causal": true}),
    .nullable = GLOBS("num_key_value_heads", "head_dim"),
    .bindings = BINDINGS(
        {"num_key_value_heads", FIELD(usual.kv_head_count), "attention.head_count_kv", WM_LENIENT},
        {"head_dim", FIELD(usual.head_dim), "attention.key_length"},
        {NULL, FIELD(usual.head_dim), "attention.value_length"},
        CAUSAL),
    .read = read_gqa,
    .check = check_gqa,
};

static void check_square_attention(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, (uint64_t)hp->head_count * hp->usual.head_dim == hp->hidden_size,
               WM_CODE_WILL_NOT_LOAD,
               "has %u heads of %u, and for this architecture llama.cpp needs them to make up the "
               "hidden_size of %u", hp->head_count, hp->usual.head_dim, hp->hidden_size);
}

const wm_trait wm_square_attention = {.check = check_square_attention};

void wm_check_whole_heads(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, wm_divides(hp->head_count, hp->hidden_size), WM_CODE_UNSUPPORTED_SETTING,
               "has a hidden_size of %u, which its %u heads do not divide", hp->hidden_size,
               hp->head_count);
}

static void check_learned_positions(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, (uint64_t)hp->first_position + hp->context_length <= hp->trained_context,
               WM_CODE_UNSUPPORTED_SETTING,
               "has learned %u positions, so --context-length can be no more than that",
               hp->trained_context - hp->first_position);
    wm_check_whole_heads(check, hp);
}

const wm_trait wm_learned_positions = {.check = check_learned_positions};

static void recover_attention_bias(wm_config *config)
{
    wm_assume_flag(config, "attention_bias", wm_has_tensor(config, "blk.#.attn_q.bias") ||
                                                 wm_has_tensor(config, "blk.#.attn_output.bias"));
}

const wm_trait wm_attention_bias = {
    .defaults = JSON({"attention_bias": false}),
    .bindings = BINDINGS({"attention_bias", FIELD(attention_bias)}),
    .recover = recover_attention_bias,
};

/* ---- Norms, feed-forwards and heads ---- */

const wm_trait wm_rms_norm = {
    .defaults = JSON({"rms_norm_eps": 1e-6}),
    .bindings = BINDINGS({"rms_norm_eps", FIELD(norm_eps), "attention.layer_norm_rms_epsilon"}),
};

const wm_trait wm_layer_norm = {
    .defaults = JSON({"layer_norm_eps": 1e-5}),
    .bindings = BINDINGS({"layer_norm_eps", FIELD(norm_eps), "attention.layer_norm_epsilon"}),
};

const wm_trait wm_silu = {.fixed = JSON({"hidden_act": ["silu", "swish"]})};

static void recover_mlp_bias(wm_config *config)
{
    wm_assume_flag(config, "mlp_bias", wm_has_tensor(config, "blk.0.ffn_up.bias"));
}

const wm_trait wm_mlp_bias = {
    .defaults = JSON({"mlp_bias": false}),
    .bindings = BINDINGS({"mlp_bias", FIELD(mlp_bias)}),
    .recover = recover_mlp_bias,
};

static void recover_tie(wm_config *config)
{
    wm_assume_flag(config, "tie_word_embeddings", !wm_has_tensor(config, "output.weight"));
}

const wm_trait wm_head = {
    .defaults = JSON({"tie_word_embeddings": false}),
    .bindings = BINDINGS({"tie_word_embeddings", FIELD(is_tied)}),
    .recover = recover_tie,
};

const wm_trait wm_tied_head = {.fixed = JSON({"tie_word_embeddings": [true]})};

bool wm_has_dense_module(const wm_scope *at)
{
    return at->hp->dense_size > 0;
}

const wm_family wm_unknown_family = {
    .traits = TRAITS(&wm_sizes, &wm_gqa, &wm_rms_norm, &wm_layer_norm, &wm_rope,
                     &wm_vocabulary_key, &wm_experts),
};
