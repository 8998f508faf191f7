/* BERT. */
#include "family/known/common.h"

static const wm_trait bert = {
    .defaults = JSON({"type_vocab_size": 2}),
    .fixed = JSON({
        "hidden_act": ["gelu", "gelu_new", "gelu_pytorch_tanh"],
        "position_embedding_type": ["absolute"], "is_decoder": [false],
        "add_cross_attention": [false]
    }),
    .recovered = DEFINITIONS({"type_vocab_size", "rows('token_types.weight')"}),
    .keys = KEYS({"attention.causal", "false", FLAG}),
    .harmless = GLOBS("tie_word_embeddings", "directionality", "pooler_*",
                      "attention.head_count_kv"),
};

static const wm_rule embeddings[] = {
    {"embeddings.word_embeddings.*", "token_embd.*", "vocab_size, hidden_size"},
    {"embeddings.position_embeddings.*", "position_embd.*", POSITIONS_SHAPE,
     STEPS(FIRST_POSITIONS)},
    {"embeddings.token_type_embeddings.*", "token_types.*", "type_vocab_size, hidden_size"},
    {0},
};

#define SQUARE "hidden_size, hidden_size"

static const wm_rule layers[] = {
    {"embeddings.LayerNorm.*", "token_embd_norm.*", "hidden_size"},
    {"encoder.layer.#.attention.self.query.*", "blk.#.attn_q.*", SQUARE},
    {"encoder.layer.#.attention.self.key.*", "blk.#.attn_k.*", SQUARE},
    {"encoder.layer.#.attention.self.value.*", "blk.#.attn_v.*", SQUARE},
    {"encoder.layer.#.attention.output.dense.*", "blk.#.attn_output.*", SQUARE},
    {"encoder.layer.#.attention.output.LayerNorm.*", "blk.#.attn_output_norm.*", "hidden_size"},
    {"encoder.layer.#.intermediate.dense.*", "blk.#.ffn_up.*", "intermediate_size, hidden_size"},
    {"encoder.layer.#.output.dense.*", "blk.#.ffn_down.*", "hidden_size, intermediate_size"},
    {"encoder.layer.#.output.LayerNorm.*", "blk.#.layer_output_norm.*", "hidden_size"},
    {0},
};

const wm_family wm_bert = {
    .model_type = "bert",
    .gguf_name = "bert",
    .class_name = "BertModel",
    .tokenizer_class = "BertTokenizer",
    .root = "bert.",
    .flags = WM_FAMILY_ENCODER,
    .defaults = JSON({
        "num_hidden_layers": 12, "max_position_embeddings": 512, "hidden_size": 768,
        "intermediate_size": 3072, "num_attention_heads": 12, "vocab_size": 30522,
        "layer_norm_eps": 1e-12
    }),
    .traits = TRAITS(&wm_sizes, &wm_layer_norm, &wm_learned_positions, &bert),
    .parts = PARTS({embeddings}, {layers, .bias = "true"}),
    .buffers = GLOBS("*pooler.*"),
    .left_out = GLOBS("cls.*", "*.cls.*"),
    .cached = "0",
};
