/* Nomic Embed: BERT with RoPE and a gated feed-forward. */
#include "family/known/classifier.h"

static const wm_trait nomic_bert = {
    .defaults = JSON({"type_vocab_size": 2}),
    /* All but the first are for the makers' own code. Its other forms include one with experts. */
    .fixed = JSON({
        "hidden_act": ["silu", "swiglu"], "qkv_proj_bias": [false], "mlp_fc1_bias": [false],
        "mlp_fc2_bias": [false], "moe_every_n_layers": [0], "causal": [false], "prenorm": [false],
        "parallel_block": [false], "use_rms_norm": [false], "rotary_emb_fraction": [1.0],
        "rotary_emb_interleaved": [false], "scale_attn_weights": [true],
        "scale_attn_by_inverse_layer_idx": [false]
    }),
    .aliases = ALIASES({"hidden_size", {"hidden_size", "n_embd", "hidden_size"}},
                       {"num_hidden_layers", {"num_hidden_layers", "n_layer", "num_hidden_layers"}},
                       {"num_attention_heads",
                        {"num_attention_heads", "n_head", "num_attention_heads"}},
                       {"intermediate_size", {"intermediate_size", "n_inner", "intermediate_size"}},
                       {"layer_norm_eps", {"layer_norm_eps", "layer_norm_epsilon", "layer_norm_eps"}},
                       {"hidden_act", {"hidden_act", "activation_function", "hidden_act"}},
                       {"rope_theta", {"rope_theta", "rotary_emb_base", "rope_theta"}}),
    .bindings = BINDINGS({"type_vocab_size", FIELD(token_type_count)},
                         {NULL, FIELD(is_causal), "attention.causal"}),
    /* The makers' code stretches RoPE beyond max_position_embeddings, which is the context. */
    .harmless = GLOBS("auto_map", "tie_word_embeddings", "head_dim", "n_positions",
                      "max_trained_positions", "rotary_scaling_factor", "rotary_emb_scale_base",
                      "dense_seq_output", "fused_*", "use_flash_attn", "use_xentropy", "summary_*",
                      "pad_vocab_size_multiple", "parallel_block_tied_norm",
                      "reorder_and_upcast_attn", "attention.head_count_kv", "attention.*_length"),
    .recover = wm_recover_token_types,
    .check = wm_check_whole_heads,
};

#define FUSED(target, start) \
    {"encoder.layers.#.attn.Wqkv.*", target, "3 * " SQUARE, STEPS(TAKE(0, start, "hidden_size"))}

static const wm_rule matrices[] = {
    {"embeddings.word_embeddings.*", "token_embd.*", "vocab_size, hidden_size"},
    {"embeddings.token_type_embeddings.*", "token_types.*", "type_vocab_size, hidden_size"},
    FUSED("blk.#.attn_q.*", "0"),
    FUSED("blk.#.attn_k.*", "hidden_size"),
    FUSED("blk.#.attn_v.*", "2 * hidden_size"),
    {"encoder.layers.#.attn.out_proj.*", "blk.#.attn_output.*", SQUARE},
    {"encoder.layers.#.mlp.fc12.*", "blk.#.ffn_gate.*", UP_SHAPE},
    {"encoder.layers.#.mlp.fc11.*", "blk.#.ffn_up.*", UP_SHAPE},
    {"encoder.layers.#.mlp.fc2.*", "blk.#.ffn_down.*", DOWN_SHAPE},
    {0},
};

static const wm_rule norms[] = {
    {"emb_ln.*", "token_embd_norm.*", "hidden_size"},
    {"encoder.layers.#.norm1.*", "blk.#.attn_output_norm.*", "hidden_size"},
    {"encoder.layers.#.norm2.*", "blk.#.layer_output_norm.*", "hidden_size"},
    {0},
};

/* transformers' names in memory, which adapters have. */
static const wm_rule renamed_norms[] = {
    {"embeddings.LayerNorm.*", "token_embd_norm.*", "hidden_size"},
    {"layers.#.post_attention_layernorm.*", "blk.#.attn_output_norm.*", "hidden_size"},
    {"layers.#.post_mlp_layernorm.*", "blk.#.layer_output_norm.*", "hidden_size"},
    {0},
};

const wm_family wm_nomic_bert = {
    .model_type = "nomic_bert",
    .gguf_name = "nomic-bert",
    .class_name = "NomicBertModel",
    .tokenizer_class = "BertTokenizer",
    .root = "nomic_bert.",
    .flags = WM_FAMILY_ENCODER,
    .hparams = HPARAMS(.norm = WM_LAYER_NORM, .residual = WM_RESIDUAL_POST_NORM),
    .defaults = JSON({
        "num_hidden_layers": 12, "max_position_embeddings": 2048, "hidden_size": 768,
        "intermediate_size": 3072, "num_attention_heads": 12, "vocab_size": 30528,
        "layer_norm_eps": 1e-12, "rope_theta": 1e3
    }),
    .traits = TRAITS(&wm_sizes, &wm_layer_norm, &wm_rope, &wm_rope_scaling, &nomic_bert),
    .parts = PARTS({matrices},
                   {norms, .bias = WM_BIAS_ALWAYS},
                   {wm_qkv_rules, .flags = WM_RULE_VARIANT},
                   {wm_attention_output_rules, .flags = WM_RULE_VARIANT},
                   {wm_gated_mlp_rules, .flags = WM_RULE_VARIANT},
                   {renamed_norms, .bias = WM_BIAS_ALWAYS, .flags = WM_RULE_VARIANT}),
    .buffers = GLOBS("*pooler.*"),
    .left_out = GLOBS("cls.*", "*.cls.*"),
};
