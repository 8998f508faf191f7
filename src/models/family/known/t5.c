/* T5 and Flan-T5: an encoder, and a decoder with cross-attention. */
#include "family/known/common.h"

/* With a tied head, transformers first scales the decoder's output. llama.cpp does not, so the
 * scale is folded into the last norm. llama.cpp's converter leaves the norm alone, so a key that
 * llama.cpp does not read tells conversion from GGUF which was done. */
#define OUTPUT_SCALE "$is_folded ? 1 / sqrt(hidden_size) : 1"

static const wm_trait t5 = {
    .defaults = JSON({
        "head_dim": 64, "relative_attention_num_buckets": 32, "feed_forward_proj": "relu",
        "dense_act_fn": null, "is_gated_act": null, "pad_token_id": 0
    }),
    .fixed = JSON({"relative_attention_max_distance": [128], "is_encoder_decoder": [true]}),
    .aliases = ALIASES({"hidden_size", {"hidden_size", "d_model"}},
                       {"num_hidden_layers", {"num_hidden_layers", "num_layers"}},
                       {"num_attention_heads", {"num_attention_heads", "num_heads"}},
                       {"head_dim", {"head_dim", "d_kv"}},
                       {"intermediate_size", {"d_ff"}},
                       {"max_position_embeddings", {"n_positions"}},
                       {"rms_norm_eps", {"layer_norm_epsilon"}}),
    .derived = DEFINITIONS(
        {"num_decoder_layers", "num_hidden_layers"},
        {"decoder_start_token_id", "pad_token_id"},
        {"scale_decoder_outputs", "tie_word_embeddings"},
        {"$is_folded", "scale_decoder_outputs"},
        {"$is_gated", "is_gated_act ?? (feed_forward_proj != 'relu')"},
        {"$activation", "dense_act_fn ?? (feed_forward_proj == 'gated-gelu' ? 'gelu_new'"
                        " : feed_forward_proj)"}),
    .recovered = DEFINITIONS(
        {"scale_decoder_outputs", "$is_folded ?? !has('output.weight')"},
        {"$is_folded", "false"},
        {"feed_forward_proj", "has('enc.blk.0.ffn_gate.weight') ? 'gated-gelu' : 'relu'"}),
    .keys = KEYS({"decoder_block_count", "num_decoder_layers", U32},
                 {"attention.key_length", "head_dim", U32},
                 {"attention.value_length", "(head_dim)", U32},
                 {"attention.relative_buckets_count", "relative_attention_num_buckets", U32},
                 {"decoder_start_token_id", "decoder_start_token_id", U32, NULL,
                  WM_KEY_MAY_BE_ZERO},
                 {"output_norm_is_scaled", "$is_folded", FLAG}),
    .checks = CHECKS({"$activation == ($is_gated ? 'gelu_new' : 'relu')", WM_CODE_OTHER_ANSWERS,
                      "has a feed-forward with {$activation}, and llama.cpp has only relu and "
                      "gated-gelu"},
                     {"num_decoder_layers <= num_hidden_layers", WM_CODE_WILL_NOT_LOAD,
                      "has more layers in its decoder than in its encoder, which llama.cpp cannot "
                      "load"}),
    .harmless = GLOBS("is_decoder", "attention.layer_norm_epsilon", "attention.head_count_kv"),
    .added = GLOBS("dec.blk.0.cross_attn_rel_b.weight"),
};

#define QKV_SHAPE "num_attention_heads * head_dim, hidden_size"
#define OUT_SHAPE "hidden_size, num_attention_heads * head_dim"
#define ATTENTION(layer, kind, target)                      \
    {layer "layer_norm.*", target "norm.*", "hidden_size"}, \
    {layer kind ".q.*", target "q.*", QKV_SHAPE},           \
    {layer kind ".k.*", target "k.*", QKV_SHAPE},           \
    {layer kind ".v.*", target "v.*", QKV_SHAPE},           \
    {layer kind ".o.*", target "o.*", OUT_SHAPE}
#define POSITIONS(layer, target)                                                  \
    RULES({layer "SelfAttention.relative_attention_bias.*", target "attn_rel_b.*", \
           "relative_attention_num_buckets, num_attention_heads"})

#define UP_SHAPE "intermediate_size, hidden_size"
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
     STEPS(AFFINE("0", OUTPUT_SCALE))},
    {0},
};

const wm_family wm_t5 = {
    .model_type = "t5",
    .gguf_name = "t5",
    .class_name = "T5ForConditionalGeneration",
    .tokenizer_class = "T5Tokenizer",
    .defaults = JSON({
        "num_hidden_layers": 6, "max_position_embeddings": 512, "hidden_size": 512,
        "intermediate_size": 2048, "num_attention_heads": 8, "vocab_size": 32128,
        "tie_word_embeddings": true
    }),
    .traits = TRAITS(&wm_sizes, &wm_rms_norm, &wm_head, &wm_causal, &t5),
    .parts = PARTS({encoder},
                   {POSITIONS(ENCODER(0), "enc.blk.#."), .layers = "1"},
                   {PLAIN(ENCODER(1), "enc.blk.#."), "!$is_gated"},
                   {GATED(ENCODER(1), "enc.blk.#."), "$is_gated"},
                   {decoder, .layers = "num_decoder_layers"},
                   {POSITIONS(DECODER(0), "dec.blk.#."), .layers = "1"},
                   {PLAIN(DECODER(2), "dec.blk.#."), "!$is_gated", .layers = "num_decoder_layers"},
                   {GATED(DECODER(2), "dec.blk.#."), "$is_gated", .layers = "num_decoder_layers"},
                   {wm_head_rules}),
    .buffers = GLOBS("*coder.embed_tokens.weight", "*EncDecAttention.relative_attention_bias.*"),
    /* It has two KV caches, and the cross-attention one grows with the encoder's input. */
    .cached = "'unknown'",
};
