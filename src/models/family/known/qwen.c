/* Qwen2 and Qwen3. */
#include "family/known/qwen.h"

#include "family/known/classifier.h"
#include "family/known/experts.h"

static void read_optional_window(wm_config *config, wm_hparams *hp)
{
    bool is_used = wm_get_flag(config, "use_sliding_window");
    uint64_t first = wm_value_uint(wm_get(config, "max_window_layers"));
    wm_value *types = wm_assume_by_layer(config, "layer_types");
    for (uint32_t i = 0; types && i < hp->layer_count; i++) {
        bool slides = is_used && hp->window && i >= first;
        types[i] = wm_name_value(slides ? "sliding_attention" : "full_attention");
    }
    if (is_used) {
        wm_read_layer_types(config, wm_window_types);
    }
}

const wm_trait wm_optional_window = {
    .defaults = JSON({"use_sliding_window": false, "sliding_window": 4096}),
    .nullable = GLOBS("sliding_window", "layer_types"),
    .bindings = BINDINGS({"sliding_window", FIELD(window)}),
    .harmless = GLOBS("max_window_layers", "use_mrope"),
    .read = read_optional_window,
    .check = wm_limit_to_window,
};

const wm_rule_group wm_qwen2_parts[] = {
    {wm_embedding_rules},
    {wm_norm_rules},
    {wm_qkv_rules, .bias = WM_BIAS_ALWAYS},
    {wm_attention_output_rules},
    {wm_gated_mlp_rules},
    {wm_final_norm_rules},
    {wm_head_rules},
    {0},
};

#define QWEN_TRAITS ROTARY_DECODER, &wm_silu, &wm_optional_window

const wm_family wm_qwen2 = {
    .model_type = "qwen2",
    .gguf_name = "qwen2",
    .class_name = "Qwen2ForCausalLM",
    .tokenizer_class = "Qwen2Tokenizer",
    .root = "model.",
    .flags = WM_FAMILY_OWN_TOKENIZER | WM_FAMILY_HAS_70B,
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 32768, "hidden_size": 4096,
        "intermediate_size": 22016, "num_attention_heads": 32, "num_key_value_heads": 32,
        "vocab_size": 151936, "max_window_layers": 28
    }),
    .traits = TRAITS(QWEN_TRAITS, &wm_rope_scaling, &wm_square_attention),
    .parts = wm_qwen2_parts,
};

#define TASK \
    "Judge whether the Document meets the requirements based on the Query and the Instruct provided"

static const wm_reranker reranker = {
    TASK,
    "<|im_start|>system\n" TASK ". Note that the answer can only be \"yes\" or \"no\"."
    "<|im_end|>\n<|im_start|>user\n<Instruct>: Given a web search query, retrieve relevant "
    "passages that answer the query\n<Query>: {query}\n<Document>: {document}<|im_end|>\n"
    "<|im_start|>assistant\n<think>\n\n</think>\n\n",
};

/* An embedder may have one dense module after its pooling. */
static const wm_trait dense_module = {
    .bindings = BINDINGS(
        {NULL, FIELD(dense_size), "embedding_length_out", WM_KEY_OPTIONAL | WM_KEY_READ_BACK}),
};

static bool has_no_labels(const wm_scope *at)
{
    return !wm_has_labels(at);
}

const wm_family wm_qwen3 = {
    .model_type = "qwen3",
    .gguf_name = "qwen3",
    .class_name = "Qwen3ForCausalLM",
    .classifier_name = "Qwen3ForSequenceClassification",
    .tokenizer_class = "Qwen2Tokenizer",
    .root = "model.",
    .flags = WM_FAMILY_TENSOR_SCALES,
    .hparams = HPARAMS(.qk_norm = WM_QK_NORM_PER_HEAD),
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 32768, "hidden_size": 4096,
        "intermediate_size": 22016, "num_attention_heads": 32, "num_key_value_heads": 32,
        "head_dim": 128, "vocab_size": 151936, "max_window_layers": 28
    }),
    .traits = TRAITS(QWEN_TRAITS, &wm_rope_scaling, &wm_attention_bias, &wm_classifier,
                     &dense_module),
    .parts = PARTS({wm_embedding_rules},
                   {wm_norm_rules},
                   {wm_qkv_rules, .bias = WM_BIAS_ATTENTION},
                   {wm_qk_norm_rules},
                   {wm_attention_output_rules},
                   {wm_gated_mlp_rules},
                   {wm_final_norm_rules},
                   {wm_head_rules, has_no_labels},
                   {RULES({"score.*", "cls.output.*", LABELS_SHAPE, NULL, WM_RULE_OUTSIDE}),
                    wm_has_labels},
                   {RULES({"2_Dense.linear.*", "dense_2.*", "dense_size, hidden_size"}),
                    wm_has_dense_module, .flags = WM_RULE_OUTSIDE}),
    .reranker = &reranker,
};

/* Qwen3-Coder's config has use_qk_norm, which transformers ignores: QK norm is always on. */
static const wm_trait qwen3_moe = {
    .fixed = JSON({"norm_topk_prob": [true]}),
    .harmless = GLOBS("use_qk_norm"),
};

const wm_family wm_qwen3_moe = {
    .model_type = "qwen3_moe",
    .gguf_name = "qwen3moe",
    .class_name = "Qwen3MoeForCausalLM",
    .tokenizer_class = "Qwen2Tokenizer",
    .root = "model.",
    .flags = WM_FAMILY_TENSOR_SCALES,
    .hparams = HPARAMS(.qk_norm = WM_QK_NORM_PER_HEAD),
    .defaults = JSON({
        "num_hidden_layers": 24, "max_position_embeddings": 32768, "hidden_size": 2048,
        "intermediate_size": 6144, "num_attention_heads": 32, "num_key_value_heads": 4,
        "vocab_size": 151936, "moe_intermediate_size": 768, "num_local_experts": 128,
        "num_experts_per_tok": 8, "norm_topk_prob": false
    }),
    .traits = TRAITS(QWEN_TRAITS, &wm_experts, &wm_narrow_experts, &wm_rope_scaling,
                     &wm_attention_bias, &wm_experts_in_every_layer, &qwen3_moe),
    .parts = PARTS({wm_embedding_rules},
                   {wm_norm_rules},
                   {wm_qkv_rules, .bias = WM_BIAS_ATTENTION},
                   {wm_qk_norm_rules},
                   {wm_attention_output_rules},
                   {wm_expert_rules},
                   {wm_final_norm_rules},
                   {wm_head_rules}),
};
