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

/* The variants are how transformers 5 holds them in memory, and how quantisers store them. */
#define EXPERT_PARTS                                                                \
    {EXPERTS("router.layer.weight", "input_linear.weight", "output_linear.weight"), \
     "num_local_experts"},                                                          \
    {EXPERTS("router.weight", "experts.gate_up_proj", "experts.down_proj"),         \
     "num_local_experts", .flags = WM_RULE_VARIANT},                               \
    {RULES(EXPERTS_APART("block_sparse_moe.experts", "intermediate_size")),         \
     "num_local_experts"}

#define GRANITE_TRAITS \
    ROTARY_DECODER, &wm_rope_scaling, &wm_silu, &wm_attention_bias, &wm_granite_multipliers

const wm_family wm_granitemoe = {
    .model_type = "granitemoe",
    .gguf_name = "granitemoe",
    .class_name = "GraniteMoeForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_OWN_TOKENIZER,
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

/* ---- Granite 4 ---- */

/* llama.cpp takes rope.scaling.finetuned to say whether RoPE is used. Without
 * experts, it runs the shared one as a dense feed-forward. */
static const wm_trait granite4 = {
    .defaults = JSON({"shared_intermediate_size": 1024, "position_embedding_type": null}),
    .fixed = JSON({"mamba_expand": [2], "mamba_proj_bias": [false]}),
    .aliases = ALIASES({"layer_types", {"layers_block_type", "layer_types"}},
                       {"conv_kernel", {"mamba_d_conv"}},
                       {"ssm_state_size", {"mamba_d_state"}},
                       {"n_groups", {"mamba_n_groups"}},
                       {"mamba_num_heads", {"mamba_n_heads"}},
                       {"use_conv_bias", {"mamba_conv_bias"}}),
    .derived = DEFINITIONS(
        {"layer_types", "null"},
        {"$attends", "layer_types[layer] == 'full_attention' || layer_types[layer] == 'attention'"},
        {"$recurs", "layer_types[layer] == 'linear_attention' || layer_types[layer] == 'mamba' || "
                    "!layer_types"},
        {"$runs_without_state", "true"},
        {"$inner_size", "mamba_expand * hidden_size"},
        {"$has_experts", "num_local_experts > 0"},
        {"$width", "$has_experts ? intermediate_size : shared_intermediate_size"}),
    .recovered = DEFINITIONS(
        {"layer_types", KV_HEADS "[layer] ? 'full_attention' : 'linear_attention'"},
        {"position_embedding_type", "@rope.scaling.finetuned == false ? 'nope' : 'rope'"},
        {"intermediate_size", "$width"},
        {"shared_intermediate_size",
         "@expert_count ? @expert_shared_feed_forward_length : $width"}),
    .keys = KEYS(
        {"feed_forward_length", "$width", U32, NULL, WM_KEY_REPLACES},
        {"expert_shared_feed_forward_length", "(shared_intermediate_size)", U32, "$has_experts"},
        {"rope.scaling.finetuned", "position_embedding_type == 'rope'", FLAG}),
    .checks = CHECKS({"all(" ATTENDS " || " RECURS ")", WM_CODE_UNSUPPORTED_SETTING,
                      "has layer_types other than attention and Mamba"}),
    /* The size of a head follows from the others, and the rest do not affect the output. */
    .harmless =
        GLOBS("mamba_d_head", "mamba_chunk_size", "normalization_function", "time_step_m??"),
};

#define SHARED_SHAPE "2 * shared_intermediate_size, hidden_size"
#define SHARED_MLP(suffix)                                                                   \
    RULES({"layers.#.shared_mlp.input_linear.*", "blk.#.ffn_gate" suffix ".*", SHARED_SHAPE, \
           STEPS(TAKE(0, "0", "shared_intermediate_size"))},                                 \
          {"layers.#.shared_mlp.input_linear.*", "blk.#.ffn_up" suffix ".*", SHARED_SHAPE,   \
           STEPS(TAKE(0, "shared_intermediate_size", "shared_intermediate_size"))},          \
          {"layers.#.shared_mlp.output_linear.*", "blk.#.ffn_down" suffix ".*",              \
           "hidden_size, shared_intermediate_size"})

/* Of the architectures without Mamba layers, only "granite" can do without RoPE. */
const wm_family wm_granitemoehybrid = {
    .model_type = "granitemoehybrid",
    .gguf_name = "granitehybrid",
    .other_gguf_names = DEFINITIONS({"granite", "all(" ATTENDS ") && (!$has_experts || "
                                                "position_embedding_type != 'rope')"},
                                    {"granitemoe", "all(" ATTENDS ")"}),
    .gguf_when = "@ssm.conv_kernel",
    .class_name = "GraniteMoeHybridForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_OWN_TOKENIZER,
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 2048, "hidden_size": 4096,
        "intermediate_size": 11008, "num_attention_heads": 32, "vocab_size": 32000,
        "num_local_experts": 8, "num_experts_per_tok": 2, "ssm_state_size": 256, "n_groups": 1,
        "mamba_num_heads": 128
    }),
    .traits = TRAITS(GRANITE_TRAITS, &wm_hybrid, &wm_kv_heads_by_layer, &granite4, &wm_mamba2,
                     &wm_optional_experts),
    .parts = PARTS({wm_embedding_rules},
                   {wm_norm_rules},
                   {wm_interleaved_qkv_rules, ATTENDS, .bias = "attention_bias"},
                   {wm_attention_output_rules, ATTENDS, .bias = "attention_bias"},
                   MAMBA2_PART("layers.#.mamba."),
                   EXPERT_PARTS,
                   {SHARED_MLP("_shexp"), "$has_experts"},
                   {SHARED_MLP(""), "!$has_experts"},
                   {wm_final_norm_rules},
                   {wm_head_rules}),
    .cached = HYBRID_CACHE,
    .state = MAMBA2_STATE,
};
