/* The tensors that many families have. */
#include "family/known/common.h"

const wm_rule wm_embedding_rules[] = {
    {"embed_tokens.*", "token_embd.*", "vocab_size, hidden_size"},
    {0},
};

const wm_rule wm_norm_rules[] = {
    {"layers.#.input_layernorm.*", "blk.#.attn_norm.*", "hidden_size"},
    {"layers.#.post_attention_layernorm.*", "blk.#.ffn_norm.*", "hidden_size"},
    {0},
};

const wm_rule wm_post_attention_norm_rules[] = {
    {"layers.#.input_layernorm.*", "blk.#.attn_norm.*", "hidden_size"},
    {"layers.#.post_attention_layernorm.*", "blk.#.post_attention_norm.*", "hidden_size"},
    {0},
};

const wm_rule wm_qkv_rules[] = {
    {"layers.#.self_attn.q_proj.*", "blk.#.attn_q.*", QUERY_SHAPE},
    {"layers.#.self_attn.k_proj.*", "blk.#.attn_k.*", KEY_SHAPE},
    {"layers.#.self_attn.v_proj.*", "blk.#.attn_v.*", KEY_SHAPE},
    {0},
};

const wm_rule wm_interleaved_qkv_rules[] = {
    {"layers.#.self_attn.q_proj.*", "blk.#.attn_q.*", QUERY_SHAPE, STEPS(INTERLEAVE_HALVES)},
    {"layers.#.self_attn.k_proj.*", "blk.#.attn_k.*", KEY_SHAPE, STEPS(INTERLEAVE_HALVES)},
    {"layers.#.self_attn.v_proj.*", "blk.#.attn_v.*", KEY_SHAPE},
    {0},
};

const wm_rule wm_qk_norm_rules[] = {
    {"layers.#.self_attn.q_norm.*", "blk.#.attn_q_norm.*", "head_dim"},
    {"layers.#.self_attn.k_norm.*", "blk.#.attn_k_norm.*", "head_dim"},
    {0},
};

const wm_rule wm_all_heads_qk_norm_rules[] = {
    {"layers.#.self_attn.q_norm.*", "blk.#.attn_q_norm.*", "num_attention_heads * head_dim"},
    {"layers.#.self_attn.k_norm.*", "blk.#.attn_k_norm.*", "num_key_value_heads * head_dim"},
    {0},
};

const wm_rule wm_attention_output_rules[] = {
    {"layers.#.self_attn.o_proj.*", "blk.#.attn_output.*", OUTPUT_SHAPE},
    {0},
};

const wm_rule wm_gated_mlp_rules[] = {
    {"layers.#.mlp.gate_proj.*", "blk.#.ffn_gate.*", "intermediate_size, hidden_size"},
    {"layers.#.mlp.up_proj.*", "blk.#.ffn_up.*", "intermediate_size, hidden_size"},
    {"layers.#.mlp.down_proj.*", "blk.#.ffn_down.*", "hidden_size, intermediate_size"},
    {0},
};

const wm_rule wm_expert_rules[] = {
    {"layers.#.mlp.gate.*", "blk.#.ffn_gate_inp.*", "num_local_experts, hidden_size"},
    {"layers.#.mlp.experts.@.gate_proj.*", "blk.#.ffn_gate_exps.*", "expert_size, hidden_size"},
    {"layers.#.mlp.experts.@.up_proj.*", "blk.#.ffn_up_exps.*", "expert_size, hidden_size"},
    {"layers.#.mlp.experts.@.down_proj.*", "blk.#.ffn_down_exps.*", "hidden_size, expert_size"},
    EXPERTS_STACKED("mlp.experts", "expert_size"),
    SWITCHED_EXPERTS("mlp.switch_mlp", "expert_size"),
    {0},
};

const wm_rule wm_stacked_expert_rules[] = {
    {"layers.#.mlp.gate.*", "blk.#.ffn_gate_inp.*", "num_local_experts, hidden_size"},
    STACKED_EXPERTS("mlp.experts", "expert_size", 0),
    EXPERTS_APART("mlp.experts", "expert_size"),
    SWITCHED_EXPERTS("mlp.switch_mlp", "expert_size"),
    {0},
};

const wm_rule wm_mixtral_expert_rules[] = {
    {"layers.#.block_sparse_moe.gate.*", "blk.#.ffn_gate_inp.*", "num_local_experts, hidden_size"},
    {"layers.#.block_sparse_moe.experts.@.w1.*", "blk.#.ffn_gate_exps.*",
     "intermediate_size, hidden_size"},
    {"layers.#.block_sparse_moe.experts.@.w3.*", "blk.#.ffn_up_exps.*",
     "intermediate_size, hidden_size"},
    {"layers.#.block_sparse_moe.experts.@.w2.*", "blk.#.ffn_down_exps.*",
     "hidden_size, intermediate_size"},
    EXPERTS_APART("block_sparse_moe.experts", "intermediate_size"),
    EXPERTS_STACKED("block_sparse_moe.experts", "intermediate_size"),
    SWITCHED_EXPERTS("block_sparse_moe.switch_mlp", "intermediate_size"),
    {0},
};

const wm_rule wm_final_norm_rules[] = {
    {"norm.*", "output_norm.*", "hidden_size"},
    {0},
};

const wm_rule wm_plus_one_final_norm_rules[] = {
    {"norm.*", "output_norm.*", "hidden_size", STEPS(PLUS_ONE)},
    {0},
};

const wm_rule wm_head_rules[] = {
    {"lm_head.*", "output.*", "vocab_size, hidden_size", NULL, WM_RULE_HEAD | WM_RULE_OUTSIDE},
    {0},
};

const char *const wm_towers[] = {"*vision_tower.*", "*multi_modal_projector.*", NULL};

const wm_rule wm_output_norm_rules[] = {
    {"layers.#.post_attention_layernorm.*", "blk.#.post_attention_norm.*", "hidden_size"},
    {"layers.#.post_feedforward_layernorm.*", "blk.#.post_ffw_norm.*", "hidden_size"},
    {0},
};
