/* The architectures. */
#include "arch/architecture.h"

#define OPTIONAL WM_RULE_OPTIONAL
#define BIAS WM_RULE_BIAS

static const wm_tensor_rule decoder[] = {
    {"embed_tokens", "token_embd", 0},
    {"norm", "output_norm", 0},
    {"lm_head", "output", OPTIONAL},
    {"layers.#.input_layernorm", "blk.#.attn_norm", 0},
    {"layers.#.post_attention_layernorm", "blk.#.ffn_norm", 0},
    {0},
};

static const wm_tensor_rule llama_attention[] = {
    {"layers.#.self_attn.q_proj", "blk.#.attn_q", BIAS | WM_RULE_ROTARY},
    {"layers.#.self_attn.k_proj", "blk.#.attn_k", BIAS | WM_RULE_ROTARY},
    {"layers.#.self_attn.v_proj", "blk.#.attn_v", BIAS},
    {"layers.#.self_attn.o_proj", "blk.#.attn_output", BIAS},
    {0},
};

static const wm_tensor_rule qwen_attention[] = {
    {"layers.#.self_attn.q_proj", "blk.#.attn_q", BIAS},
    {"layers.#.self_attn.k_proj", "blk.#.attn_k", BIAS},
    {"layers.#.self_attn.v_proj", "blk.#.attn_v", BIAS},
    {"layers.#.self_attn.o_proj", "blk.#.attn_output", 0},
    {0},
};

static const wm_tensor_rule head_norms[] = {
    {"layers.#.self_attn.q_norm", "blk.#.attn_q_norm", 0},
    {"layers.#.self_attn.k_norm", "blk.#.attn_k_norm", 0},
    {0},
};

static const wm_tensor_rule gated_mlp[] = {
    {"layers.#.mlp.gate_proj", "blk.#.ffn_gate", 0},
    {"layers.#.mlp.up_proj", "blk.#.ffn_up", 0},
    {"layers.#.mlp.down_proj", "blk.#.ffn_down", 0},
    {0},
};

static const wm_tensor_rule llama_mlp[] = {
    {"layers.#.mlp.gate_proj", "blk.#.ffn_gate", BIAS},
    {"layers.#.mlp.up_proj", "blk.#.ffn_up", BIAS},
    {"layers.#.mlp.down_proj", "blk.#.ffn_down", BIAS},
    {0},
};

/* As Mixtral saves them, as Qwen does, and as transformers 5 holds them in memory. */
static const wm_tensor_rule experts[] = {
    {"layers.#.block_sparse_moe.gate", "blk.#.ffn_gate_inp", 0},
    {"layers.#.block_sparse_moe.experts.@.w1", "blk.#.ffn_gate_exps", 0},
    {"layers.#.block_sparse_moe.experts.@.w2", "blk.#.ffn_down_exps", 0},
    {"layers.#.block_sparse_moe.experts.@.w3", "blk.#.ffn_up_exps", 0},
    {"layers.#.mlp.gate", "blk.#.ffn_gate_inp", 0},
    {"layers.#.mlp.experts.@.gate_proj", "blk.#.ffn_gate_exps", 0},
    {"layers.#.mlp.experts.@.down_proj", "blk.#.ffn_down_exps", 0},
    {"layers.#.mlp.experts.@.up_proj", "blk.#.ffn_up_exps", 0},
    {"layers.#.mlp.experts.gate_up_proj", "blk.#.ffn_gate_exps", WM_RULE_FIRST_HALF},
    {"layers.#.mlp.experts.gate_up_proj", "blk.#.ffn_up_exps", WM_RULE_SECOND_HALF},
    {"layers.#.mlp.experts.down_proj", "blk.#.ffn_down_exps", 0},
    {0},
};

static const wm_tensor_rule gemma3[] = {
    {"embed_tokens", "token_embd", 0},
    {"norm", "output_norm", WM_RULE_ADD_ONE},
    {"lm_head", "output", OPTIONAL},
    {"layers.#.input_layernorm", "blk.#.attn_norm", WM_RULE_ADD_ONE},
    {"layers.#.post_attention_layernorm", "blk.#.post_attention_norm", WM_RULE_ADD_ONE},
    {"layers.#.pre_feedforward_layernorm", "blk.#.ffn_norm", WM_RULE_ADD_ONE},
    {"layers.#.post_feedforward_layernorm", "blk.#.post_ffw_norm", WM_RULE_ADD_ONE},
    {"layers.#.self_attn.q_norm", "blk.#.attn_q_norm", WM_RULE_ADD_ONE | WM_RULE_QUERY_SCALE},
    {"layers.#.self_attn.k_norm", "blk.#.attn_k_norm", WM_RULE_ADD_ONE},
    {0},
};

static const wm_tensor_rule gpt2[] = {
    {"wte", "token_embd", 0},
    {"wpe", "position_embd", 0},
    {"ln_f", "output_norm", BIAS},
    {"lm_head", "output", OPTIONAL},
    {"h.#.ln_1", "blk.#.attn_norm", BIAS},
    {"h.#.attn.c_attn", "blk.#.attn_qkv", BIAS | WM_RULE_TRANSPOSE},
    {"h.#.attn.c_proj", "blk.#.attn_output", BIAS | WM_RULE_TRANSPOSE},
    {"h.#.ln_2", "blk.#.ffn_norm", BIAS},
    {"h.#.mlp.c_fc", "blk.#.ffn_up", BIAS | WM_RULE_TRANSPOSE},
    {"h.#.mlp.c_proj", "blk.#.ffn_down", BIAS | WM_RULE_TRANSPOSE},
    {0},
};

static const wm_tensor_rule bert[] = {
    {"embeddings.word_embeddings", "token_embd", 0},
    {"embeddings.position_embeddings", "position_embd", 0},
    {"embeddings.token_type_embeddings", "token_types", 0},
    {"embeddings.LayerNorm", "token_embd_norm", BIAS},
    {"encoder.layer.#.attention.self.query", "blk.#.attn_q", BIAS},
    {"encoder.layer.#.attention.self.key", "blk.#.attn_k", BIAS},
    {"encoder.layer.#.attention.self.value", "blk.#.attn_v", BIAS},
    {"encoder.layer.#.attention.output.dense", "blk.#.attn_output", BIAS},
    {"encoder.layer.#.attention.output.LayerNorm", "blk.#.attn_output_norm", BIAS},
    {"encoder.layer.#.intermediate.dense", "blk.#.ffn_up", BIAS},
    {"encoder.layer.#.output.dense", "blk.#.ffn_down", BIAS},
    {"encoder.layer.#.output.LayerNorm", "blk.#.layer_output_norm", BIAS},
    {0},
};

static const wm_tensor_rule meta_llama[] = {
    {"tok_embeddings", "token_embd", 0},
    {"norm", "output_norm", 0},
    {"output", "output", OPTIONAL},
    {"layers.#.attention_norm", "blk.#.attn_norm", 0},
    {"layers.#.attention.wq", "blk.#.attn_q", 0},
    {"layers.#.attention.wk", "blk.#.attn_k", 0},
    {"layers.#.attention.wv", "blk.#.attn_v", 0},
    {"layers.#.attention.wo", "blk.#.attn_output", 0},
    {"layers.#.ffn_norm", "blk.#.ffn_norm", 0},
    {"layers.#.feed_forward.w1", "blk.#.ffn_gate", 0},
    {"layers.#.feed_forward.w2", "blk.#.ffn_down", 0},
    {"layers.#.feed_forward.w3", "blk.#.ffn_up", 0},
    {0},
};

static const wm_key_rule sizes[] = {
    {"block_count", "num_hidden_layers", WM_DTYPE_U32, false},
    {"context_length", "max_position_embeddings", WM_DTYPE_U32, false},
    {"embedding_length", "hidden_size", WM_DTYPE_U32, false},
    {"feed_forward_length", "intermediate_size", WM_DTYPE_U32, false},
    {"attention.head_count", "num_attention_heads", WM_DTYPE_U32, false},
    {0},
};

static const wm_key_rule rotary_keys[] = {
    {"attention.head_count_kv", "num_key_value_heads", WM_DTYPE_U32, false},
    {"attention.key_length", "head_dim", WM_DTYPE_U32, false},
    {"attention.value_length", "head_dim", WM_DTYPE_U32, false},
    {"attention.layer_norm_rms_epsilon", "rms_norm_eps", WM_DTYPE_F32, false},
    {"rope.dimension_count", "head_dim", WM_DTYPE_U32, false},
    {"rope.freq_base", "rope_theta", WM_DTYPE_F32, false},
    {"vocab_size", "vocab_size", WM_DTYPE_U32, true},
    {0},
};

static const wm_key_rule expert_keys[] = {
    {"expert_count", "num_local_experts", WM_DTYPE_U32, false},
    {"expert_used_count", "num_experts_per_tok", WM_DTYPE_U32, false},
    {"expert_feed_forward_length", "moe_intermediate_size", WM_DTYPE_U32, true},
    {0},
};

static const wm_key_rule gemma3_keys[] = {
    {"attention.sliding_window", "sliding_window", WM_DTYPE_U32, false},
    {"attention.sliding_window_pattern", "sliding_window_pattern", WM_DTYPE_U32, false},
    {"rope.freq_base_swa", "rope_local_base_freq", WM_DTYPE_F32, false},
    {"final_logit_softcapping", "final_logit_softcapping", WM_DTYPE_F32, true},
    {0},
};

static const wm_key_rule layer_norm_keys[] = {
    {"attention.layer_norm_epsilon", "layer_norm_eps", WM_DTYPE_F32, false},
    {"attention.causal", "is_decoder", WM_DTYPE_BOOL, true},
    {"pooling_type", "pooling_type", WM_DTYPE_U32, true},
    {0},
};

#define JSON(...) #__VA_ARGS__
/* clang-format off */
#define LLAMA_FIXED JSON({"hidden_act": "silu", "partial_rotary_factor": 1, "use_sliding_window": false})

static const wm_architecture architectures[] = {
    {{"llama"}, "llama", {decoder, llama_attention, llama_mlp}, {sizes, rotary_keys},
     JSON({"rope_theta": 1e4, "rms_norm_eps": 1e-6, "max_position_embeddings": 2048}), LLAMA_FIXED},
    {{"mistral"}, "llama", {decoder, llama_attention, llama_mlp}, {sizes, rotary_keys},
     JSON({"rope_theta": 1e4, "rms_norm_eps": 1e-6, "num_key_value_heads": 8}), LLAMA_FIXED},
    {{"mixtral"}, "llama", {decoder, llama_attention, experts}, {sizes, rotary_keys, expert_keys},
     JSON({"rope_theta": 1e6, "rms_norm_eps": 1e-5, "num_key_value_heads": 8}), LLAMA_FIXED},
    {{"qwen2"}, "qwen2", {decoder, qwen_attention, gated_mlp}, {sizes, rotary_keys},
     JSON({"rope_theta": 1e4, "rms_norm_eps": 1e-6}), LLAMA_FIXED},
    {{"qwen3"}, "qwen3", {decoder, qwen_attention, head_norms, gated_mlp}, {sizes, rotary_keys},
     JSON({"rope_theta": 1e4, "rms_norm_eps": 1e-6, "head_dim": 128}), LLAMA_FIXED},
    {{"qwen3_moe"}, "qwen3moe", {decoder, qwen_attention, head_norms, experts},
     {sizes, rotary_keys, expert_keys},
     JSON({"rope_theta": 1e4, "rms_norm_eps": 1e-6, "norm_topk_prob": false}),
     JSON({"hidden_act": "silu", "use_sliding_window": false, "norm_topk_prob": true})},
    {{"gemma3_text", "gemma3"}, "gemma3", {gemma3, qwen_attention, gated_mlp},
     {sizes, rotary_keys, gemma3_keys},
     JSON({"rope_theta": 1e6, "rope_local_base_freq": 1e4, "rms_norm_eps": 1e-6, "head_dim": 256,
           "num_attention_heads": 8, "num_key_value_heads": 4, "query_pre_attn_scalar": 256,
           "max_position_embeddings": 131072, "sliding_window": 4096, "sliding_window_pattern": 6,
           "tie_word_embeddings": true}),
     JSON({"hidden_activation": "gelu_pytorch_tanh", "use_bidirectional_attention": false})},
    {{"gpt2"}, "gpt2", {gpt2}, {sizes, layer_norm_keys},
     JSON({"layer_norm_eps": 1e-5, "tie_word_embeddings": true}),
     JSON({"activation_function": "gelu_new", "scale_attn_weights": true,
           "scale_attn_by_inverse_layer_idx": false})},
    {{"bert"}, "bert", {bert}, {sizes, layer_norm_keys},
     JSON({"layer_norm_eps": 1e-12, "is_decoder": false, "tie_word_embeddings": true}),
     JSON({"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": false})},
};

const wm_architecture wm_meta_llama = {
    {NULL}, "llama", {meta_llama}, {sizes, rotary_keys}, JSON({"rope_theta": 1e4}), "{}"};
/* clang-format on */

const wm_architecture *wm_find_architecture(const char *model_type)
{
    for (size_t i = 0; model_type && i < COUNT_OF(architectures); i++) {
        for (const char *const *type = architectures[i].model_types; *type; type++) {
            if (strcmp(*type, model_type) == 0) {
                return &architectures[i];
            }
        }
    }
    return NULL;
}

const char *wm_known_architectures(wm_arena *arena)
{
    wm_builder names = {.arena = arena};
    for (size_t i = 0; i < COUNT_OF(architectures); i++) {
        wm_builder_format(&names, "%s%s", i ? ", " : "", architectures[i].model_types[0]);
    }
    return names.failed ? "" : names.items;
}
