/* Qwen2 and Qwen3. */
#include "family/known/qwen.h"

#include "family/known/classifier.h"
#include "family/known/experts.h"

const wm_trait wm_optional_window = {
    .defaults = JSON({"use_sliding_window": false, "sliding_window": 4096}),
    .derived = DEFINITIONS({"sliding_window", "null"},
                           {"layer_types", "layer >= (max_window_layers ?? 0) && sliding_window && "
                                           "use_sliding_window ? 'sliding_attention' : "
                                           "'full_attention'"}),
    .limits = LIMITS({"any(((" OPTIONAL_WINDOW ") || $context) < $context)", "sliding_window",
                      LACKS_WINDOW}),
    .harmless = GLOBS("max_window_layers", "use_mrope"),
};

const wm_trait wm_narrow_experts = {
    .defaults = JSON({"moe_intermediate_size": null}),
    .aliases = ALIASES({"num_local_experts", {"num_local_experts", "num_experts"}}),
    .recovered =
        DEFINITIONS({"moe_intermediate_size", "intermediate_size / num_experts_per_tok"}),
    .keys = KEYS({"expert_feed_forward_length", "moe_intermediate_size", U32}),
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
    .parts = PARTS({wm_embedding_rules},
                   {wm_norm_rules},
                   {wm_qkv_rules, .bias = "true"},
                   {wm_attention_output_rules},
                   {wm_gated_mlp_rules},
                   {wm_final_norm_rules},
                   {wm_head_rules}),
    .window = OPTIONAL_WINDOW,
};

#define TASK \
    "Judge whether the Document meets the requirements based on the Query and the Instruct provided"

/* llama.cpp scores the last token, and takes a softmax. The prompt is Qwen3-Reranker's. */
static const wm_trait reranker = {
    .derived = DEFINITIONS(
        {"$softmax", "true"},
        {"$reranking_task", "'" TASK "'"},
        {"$reranking_prompt",
         "'<|im_start|>system\n" TASK ". Note that the answer can only be \"yes\" or \"no\"."
         "<|im_end|>\n<|im_start|>user\n<Instruct>: Given a web search query, retrieve relevant "
         "passages that answer the query\n<Query>: {query}\n<Document>: {document}<|im_end|>\n"
         "<|im_start|>assistant\n<think>\n\n</think>\n\n'"}),
};

/* An embedder may have one dense module after its pooling. */
static const wm_trait dense_module = {
    .keys = KEYS({"embedding_length_out", "$dense_width", U32, "$dense_width"}),
};

const wm_family wm_qwen3 = {
    .model_type = "qwen3",
    .gguf_name = "qwen3",
    .class_name = "Qwen3ForCausalLM",
    .classifier_name = "Qwen3ForSequenceClassification",
    .tokenizer_class = "Qwen2Tokenizer",
    .root = "model.",
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 32768, "hidden_size": 4096,
        "intermediate_size": 22016, "num_attention_heads": 32, "num_key_value_heads": 32,
        "head_dim": 128, "vocab_size": 151936, "max_window_layers": 28
    }),
    .traits = TRAITS(QWEN_TRAITS, &wm_rope_scaling, &wm_attention_bias, &wm_classifier, &reranker,
                     &dense_module),
    .parts = PARTS({wm_embedding_rules},
                   {wm_norm_rules},
                   {wm_qkv_rules, .bias = "attention_bias"},
                   {wm_qk_norm_rules},
                   {wm_attention_output_rules},
                   {wm_gated_mlp_rules},
                   {wm_final_norm_rules},
                   {wm_head_rules, "!$labels"},
                   {RULES({"score.*", "cls.output.*", LABELS_SHAPE, NULL, WM_RULE_OUTSIDE}),
                    "$labels"},
                   {RULES({"2_Dense.linear.*", "dense_2.*", "$dense_width, hidden_size"}),
                    "$dense_width", .flags = WM_RULE_OUTSIDE}),
    .window = OPTIONAL_WINDOW,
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
                   {wm_qkv_rules, .bias = "attention_bias"},
                   {wm_qk_norm_rules},
                   {wm_attention_output_rules},
                   {wm_expert_rules},
                   {wm_final_norm_rules},
                   {wm_head_rules}),
    .window = OPTIONAL_WINDOW,
};
