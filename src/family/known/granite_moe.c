/* Granite with experts, and Granite 4, which may have experts and Mamba-2 layers. */
#include "family/known/experts.h"
#include "family/known/granite.h"
#include "family/known/mamba2.h"

#define FUSED_SHAPE "num_local_experts, 2 * intermediate_size, hidden_size"
#define EXPERTS(router, input, output)                                                    \
    RULES({"layers.#.block_sparse_moe." router, "blk.#.ffn_gate_inp.weight",              \
           "num_local_experts, hidden_size"},                                             \
          {"layers.#.block_sparse_moe." input, "blk.#.ffn_gate_exps.weight", FUSED_SHAPE, \
           STEPS(TAKE(1, "0", "intermediate_size"))},                                     \
          {"layers.#.block_sparse_moe." input, "blk.#.ffn_up_exps.weight", FUSED_SHAPE,   \
           STEPS(TAKE(1, "intermediate_size", "intermediate_size"))},                     \
          {"layers.#.block_sparse_moe." output, "blk.#.ffn_down_exps.weight",             \
           "num_local_experts, hidden_size, intermediate_size"})

/* The variants are how transformers 5 holds them in memory. */
#define EXPERT_PARTS                                                                \
    {EXPERTS("router.layer.weight", "input_linear.weight", "output_linear.weight"), \
     "num_local_experts"},                                                          \
    {EXPERTS("router.weight", "experts.gate_up_proj", "experts.down_proj"),         \
     "num_local_experts", .flags = WM_RULE_VARIANT}

#define GRANITE_TRAITS \
    ROTARY_DECODER, &wm_rope_scaling, &wm_silu, &wm_attention_bias, &wm_granite_multipliers

const wm_family wm_granitemoe = {
    .model_type = "granitemoe",
    .gguf_name = "granitemoe",
    .class_name = "GraniteMoeForCausalLM",
    .root = "model.",
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 2048, "hidden_size": 4096,
        "intermediate_size": 11008, "num_attention_heads": 32, "vocab_size": 32000,
        "num_local_experts": 8, "num_experts_per_tok": 2
    }),
    .traits = TRAITS(GRANITE_TRAITS, &wm_experts, &wm_granite_always_rotated),
    .parts = PARTS({wm_embedding_rules},
                   {wm_norm_rules},
                   {wm_interleaved_qkv_rules, .bias = "attention_bias"},
                   {wm_attention_output_rules, .bias = "attention_bias"},
                   EXPERT_PARTS,
                   {wm_final_norm_rules},
                   {wm_head_rules}),
};
