/* T5 and Flan-T5: an encoder, and a decoder with cross-attention. Diffusion models and some
 * embedders have the encoder alone. */
#include <math.h>

#include "family/known/common.h"

static void recover_feed_forward(wm_config *config)
{
    wm_assume_text(config, "feed_forward_proj",
                   wm_has_tensor(config, "enc.blk.0.ffn_gate.weight") ? "gated-gelu" : "relu");
}

static const char *activation_of(const wm_config *config)
{
    const char *name = wm_value_string(wm_get(config, "dense_act_fn"));
    if (name || wm_setting_is(config, "feed_forward_proj", "gated-gelu")) {
        return name ? name : "gelu_new";
    }
    return wm_value_string(wm_get(config, "feed_forward_proj"));
}

static void read_feed_forward(wm_config *config, wm_hparams *hp)
{
    bool has_gate = wm_value_flag(wm_get(config, "is_gated_act"),
                                  !wm_setting_is(config, "feed_forward_proj", "relu"));
    hp->gate = has_gate ? WM_GATE_SEPARATE : WM_GATE_NONE;
    hp->activation = wm_activation_named(activation_of(config));
}

static bool is_gated(const wm_scope *at)
{
    return at->hp->gate == WM_GATE_SEPARATE;
}

static bool is_plain(const wm_scope *at)
{
    return !is_gated(at);
}

static void check_feed_forward(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, hp->activation == (hp->gate == WM_GATE_NONE ? WM_RELU : WM_GELU_TANH),
               WM_CODE_OTHER_ANSWERS,
               "has a feed-forward with %s, and llama.cpp has only relu and gated-gelu",
               wm_show(check, wm_get(check->config, "dense_act_fn") ? "dense_act_fn"
                                                                    : "feed_forward_proj"));
}

static const wm_trait t5 = {
    .defaults = JSON({
        "num_hidden_layers": 6, "max_position_embeddings": 512, "hidden_size": 512,
        "intermediate_size": 2048, "num_attention_heads": 8, "vocab_size": 32128, "head_dim": 64,
        "relative_attention_num_buckets": 32, "feed_forward_proj": "relu", "dense_act_fn": null,
        "is_gated_act": null
    }),
    .fixed = JSON({"relative_attention_max_distance": [128]}),
    .aliases = ALIASES({"hidden_size", {"hidden_size", "d_model"}},
                       {"num_hidden_layers", {"num_hidden_layers", "num_layers"}},
                       {"num_attention_heads", {"num_attention_heads", "num_heads"}},
                       {"head_dim", {"head_dim", "d_kv"}},
                       {"intermediate_size", {"d_ff"}},
                       {"max_position_embeddings", {"n_positions"}},
                       {"rms_norm_eps", {"layer_norm_epsilon"}}),
    .harmless = GLOBS("is_decoder", "attention.layer_norm_epsilon", "attention.head_count_kv"),
    .recover = recover_feed_forward,
    .read = read_feed_forward,
    .check = check_feed_forward,
};

#define HEAD_KEYS                                                \
    {"head_dim", FIELD(usual.head_dim), "attention.key_length"}, \
    {NULL, FIELD(usual.head_dim), "attention.value_length"},     \
    {"relative_attention_num_buckets", FIELD(relative_bucket_count), \
     "attention.relative_buckets_count"}

/* With a tied head, transformers first scales the decoder's output. llama.cpp does not, so the
 * scale is folded into the last norm. llama.cpp's converter leaves the norm alone, so a key that
 * llama.cpp does not read tells conversion from GGUF which was done. */
#define IS_FOLDED "output_norm_is_scaled"

static double output_scale(const wm_hparams *hp)
{
    return hp->folds_output_scale ? 1 / sqrt(hp->hidden_size) : 1;
}

static void recover_decoder(wm_config *config)
{
    wm_assume(config, "scale_decoder_outputs", wm_take_key(config, IS_FOLDED));
    wm_assume_flag(config, "scale_decoder_outputs", !wm_has_tensor(config, "output.weight"));
}

static void read_decoder(wm_config *config, wm_hparams *hp)
{
    wm_assume_size(config, "num_decoder_layers", hp->layer_count);
    wm_assume(config, "decoder_start_token_id", wm_get(config, "pad_token_id"));
    wm_assume_flag(config, "scale_decoder_outputs", hp->is_tied);
    if (config->source != WM_CONFIG_GGUF) {
        hp->folds_output_scale = wm_get_flag(config, "scale_decoder_outputs");
    }
}

static void check_decoder(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, hp->decoder_layer_count <= hp->layer_count, WM_CODE_WILL_NOT_LOAD,
               "has more layers in its decoder than in its encoder, which llama.cpp cannot load");
}

static const wm_trait with_decoder = {
    .defaults = JSON({"pad_token_id": 0}),
    .fixed = JSON({"is_encoder_decoder": [true]}),
    .nullable = GLOBS("num_decoder_layers", "decoder_start_token_id", "scale_decoder_outputs"),
    .bindings = BINDINGS(
        {"num_decoder_layers", FIELD(decoder_layer_count), "decoder_block_count"},
        HEAD_KEYS,
        {"decoder_start_token_id", FIELD(decoder_start_token), "decoder_start_token_id",
         WM_KEY_MAY_BE_ZERO},
        {NULL, FIELD(folds_output_scale), IS_FOLDED, WM_KEY_READ_BACK}),
    .recover = recover_decoder,
    .read = read_decoder,
    .check = check_decoder,
    .added = GLOBS("dec.blk.0.cross_attn_rel_b.weight"),
};

/* Without the last key, llama_decode() would run it causally. */
static const wm_trait without_decoder = {
    .bindings = BINDINGS(HEAD_KEYS, {NULL, FIELD(is_causal), "attention.causal"}),
    .harmless = GLOBS("*decoder*", "tie_word_embeddings"),
};

#define ATTENTION(layer, kind, target)                      \
    {layer "layer_norm.*", target "norm.*", "hidden_size"}, \
    {layer kind ".q.*", target "q.*", QUERY_SHAPE},         \
    {layer kind ".k.*", target "k.*", QUERY_SHAPE},         \
    {layer kind ".v.*", target "v.*", QUERY_SHAPE},         \
    {layer kind ".o.*", target "o.*", OUTPUT_SHAPE}
#define POSITIONS(layer, target)                                                  \
    RULES({layer "SelfAttention.relative_attention_bias.*", target "attn_rel_b.*", \
           "relative_attention_num_buckets, num_attention_heads"})

#define PLAIN(layer, target) RULES({layer "DenseReluDense.wi.*", target "ffn_up.*", UP_SHAPE})
#define GATED(layer, target)                                              \
    RULES({layer "DenseReluDense.wi_0.*", target "ffn_gate.*", UP_SHAPE}, \
          {layer "DenseReluDense.wi_1.*", target "ffn_up.*", UP_SHAPE})
#define FEED_FORWARD(layer, target)                             \
    {layer "layer_norm.*", target "ffn_norm.*", "hidden_size"}, \
    {layer "DenseReluDense.wo.*", target "ffn_down.*", "hidden_size, intermediate_size"}

#define ENCODER(step) "encoder.block.#.layer." #step "."
#define DECODER(step) "decoder.block.#.layer." #step "."

static const wm_rule encoder[] = {
    {"shared.*", "token_embd.*", "vocab_size, hidden_size"},
    ATTENTION(ENCODER(0), "SelfAttention", "enc.blk.#.attn_"),
    FEED_FORWARD(ENCODER(1), "enc.blk.#."),
    {"encoder.final_layer_norm.*", "enc.output_norm.*", "hidden_size"},
    {0},
};

static const wm_rule decoder[] = {
    ATTENTION(DECODER(0), "SelfAttention", "dec.blk.#.attn_"),
    ATTENTION(DECODER(1), "EncDecAttention", "dec.blk.#.cross_attn_"),
    FEED_FORWARD(DECODER(2), "dec.blk.#."),
    {"decoder.final_layer_norm.*", "dec.output_norm.*", "hidden_size",
     STEPS(AFFINE(0, output_scale))},
    {0},
};

#define ENCODER_PARTS                                        \
    {encoder},                                               \
    {POSITIONS(ENCODER(0), "enc.blk.#."), .layers = "1"},    \
    {PLAIN(ENCODER(1), "enc.blk.#."), is_plain},             \
    {GATED(ENCODER(1), "enc.blk.#."), is_gated}

static const wm_hparams hparams = {.attention_scale = 1, .names_stacks = true};

const wm_family wm_t5 = {
    .model_type = "t5",
    .gguf_name = "t5",
    .class_name = "T5ForConditionalGeneration",
    .tokenizer_class = "T5Tokenizer",
    /* It has two KV caches, and the cross-attention one grows with the encoder's input. */
    .flags = WM_FAMILY_UNKNOWN_CACHE,
    .hparams = &hparams,
    .defaults = JSON({"tie_word_embeddings": true}),
    .traits = TRAITS(&t5, &wm_sizes, &wm_rms_norm, &wm_head, &wm_causal, &with_decoder),
    .parts = PARTS(ENCODER_PARTS,
                   {decoder, .layers = "num_decoder_layers"},
                   {POSITIONS(DECODER(0), "dec.blk.#."), .layers = "1"},
                   {PLAIN(DECODER(2), "dec.blk.#."), is_plain, .layers = "num_decoder_layers"},
                   {GATED(DECODER(2), "dec.blk.#."), is_gated, .layers = "num_decoder_layers"},
                   {wm_head_rules}),
    .buffers = GLOBS("*coder.embed_tokens.weight", "*EncDecAttention.relative_attention_bias.*"),
};

const wm_family wm_t5_encoder = {
    .model_type = "t5",
    .gguf_name = "t5encoder",
    .class_name = "T5EncoderModel",
    .tokenizer_class = "T5Tokenizer",
    .flags = WM_FAMILY_ENCODER | WM_FAMILY_BY_CLASS,
    .hparams = &hparams,
    .traits = TRAITS(&t5, &wm_sizes, &wm_rms_norm, &without_decoder),
    .parts = PARTS(ENCODER_PARTS),
    .buffers = GLOBS("encoder.embed_tokens.weight"),
    .left_out = GLOBS("decoder.*", "lm_head.*"),
};
