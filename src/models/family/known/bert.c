/* BERT, RoBERTa and XLM-RoBERTa, all of which llama.cpp runs as "bert". Such a file converts back
 * to BERT, which gives the same output. */
#include "base/checked.h"
#include "family/known/classifier.h"

void wm_recover_token_types(wm_config *config)
{
    wm_assume_size(config, "type_vocab_size", wm_rows_of(config, "token_types.weight"));
}

static void check_token_types(wm_checker *check, const wm_hparams *hp)
{
    wm_require_to_run(check, !hp->labels || hp->token_type_count < 2 || hp->first_position,
                      WM_CODE_OTHER_ANSWERS,
                      "has a token type for the second text of a pair, and llama.cpp gives both "
                      "texts the first, so it scores a pair otherwise than transformers");
}

static const wm_trait bert = {
    .defaults = JSON({"type_vocab_size": 2}),
    .fixed = JSON({
        "hidden_act": ["gelu", "gelu_new", "gelu_pytorch_tanh"],
        "position_embedding_type": ["absolute"], "is_decoder": [false],
        "add_cross_attention": [false]
    }),
    .bindings = BINDINGS({"type_vocab_size", FIELD(token_type_count)},
                         {NULL, FIELD(is_causal), "attention.causal"}),
    .harmless = GLOBS("tie_word_embeddings", "directionality", "pooler_*",
                      "attention.head_count_kv"),
    .recover = wm_recover_token_types,
    .check = check_token_types,
};

static const wm_hparams hparams = {
    .norm = WM_LAYER_NORM, .residual = WM_RESIDUAL_POST_NORM, .gate = WM_GATE_NONE
};

static const wm_rule embeddings[] = {
    {"embeddings.word_embeddings.*", "token_embd.*", "vocab_size, hidden_size"},
    {"embeddings.position_embeddings.*", "position_embd.*", POSITIONS_SHAPE,
     STEPS(USED_POSITIONS)},
    {"embeddings.token_type_embeddings.*", "token_types.*", "type_vocab_size, hidden_size"},
    {0},
};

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
    .classifier_name = "BertForSequenceClassification",
    .tokenizer_class = "BertTokenizer",
    .root = "bert.",
    .flags = WM_FAMILY_ENCODER,
    .hparams = &hparams,
    .defaults = JSON({
        "num_hidden_layers": 12, "max_position_embeddings": 512, "hidden_size": 768,
        "intermediate_size": 3072, "num_attention_heads": 12, "vocab_size": 30522,
        "layer_norm_eps": 1e-12
    }),
    .traits = TRAITS(&wm_sizes, &wm_layer_norm, &wm_learned_positions, &bert, &wm_classifier),
    .parts = PARTS({embeddings},
                   {layers, .bias = WM_BIAS_ALWAYS},
                   {RULES({"pooler.dense.*", "cls.*", SQUARE},
                          {"classifier.*", "cls.output.*", LABELS_SHAPE, NULL, WM_RULE_OUTSIDE}),
                    wm_has_labels, .bias = WM_BIAS_ALWAYS}),
    .buffers = GLOBS("*pooler.*"),
    .left_out = GLOBS("cls.*", "*.cls.*"),
};

/* Its positions are numbered from the one after the padding token's id. */
static void read_positions(wm_config *config, wm_hparams *hp)
{
    hp->first_position = wm_get_count(config, "pad_token_id", 0) + 1;
    if (!config->asked_context) {
        hp->context_length -= (uint32_t)wm_min(hp->first_position, hp->context_length);
    }
}

static const wm_trait roberta = {
    .defaults = JSON({
        "num_hidden_layers": 12, "max_position_embeddings": 512, "hidden_size": 768,
        "intermediate_size": 3072, "num_attention_heads": 12, "layer_norm_eps": 1e-12,
        "pad_token_id": 1
    }),
    .read = read_positions,
};

static const wm_rule_group roberta_parts[] = {
    {embeddings},
    {layers, .bias = WM_BIAS_ALWAYS},
    {RULES({"classifier.dense.*", "cls.*", SQUARE},
           {"classifier.out_proj.*", "cls.output.*", LABELS_SHAPE}),
     wm_has_labels, .bias = WM_BIAS_ALWAYS},
    {0},
};

const wm_family wm_roberta = {
    .model_type = "roberta",
    .gguf_name = "bert",
    .tokenizer_class = "RobertaTokenizer",
    .root = "roberta.",
    .flags = WM_FAMILY_ENCODER,
    .hparams = &hparams,
    .defaults = JSON({"vocab_size": 50265}),
    .traits = TRAITS(&roberta, &wm_sizes, &wm_layer_norm, &wm_learned_positions, &bert,
                     &wm_classifier),
    .parts = roberta_parts,
    .buffers = GLOBS("*pooler.*"),
    .left_out = GLOBS("lm_head.*"),
};

const wm_family wm_xlm_roberta = {
    .model_type = "xlm-roberta",
    .gguf_name = "bert",
    .tokenizer_class = "XLMRobertaTokenizer",
    .root = "roberta.",
    .flags = WM_FAMILY_ENCODER,
    .hparams = &hparams,
    .defaults = JSON({"vocab_size": 30522}),
    .traits = TRAITS(&roberta, &wm_sizes, &wm_layer_norm, &wm_learned_positions, &bert,
                     &wm_classifier),
    .parts = roberta_parts,
    .buffers = GLOBS("*pooler.*"),
    .left_out = GLOBS("lm_head.*"),
};
