/* Granite with experts, and Granite 4, which may have experts and Mamba-2 layers. */
#include "family/known/experts.h"
#include "family/known/granite.h"
#include "family/known/mamba2.h"

#define FUSED_SHAPE "num_local_experts, 2 * expert_size, hidden_size"
#define EXPERTS(router, input, output)                                                    \
    RULES({"layers.#.block_sparse_moe." router, "blk.#.ffn_gate_inp.weight",              \
           "num_local_experts, hidden_size"},                                             \
          {"layers.#.block_sparse_moe." input, "blk.#.ffn_gate_exps.weight", FUSED_SHAPE, \
           STEPS(TAKE(1, "0", "expert_size"))},                                           \
          {"layers.#.block_sparse_moe." input, "blk.#.ffn_up_exps.weight", FUSED_SHAPE,   \
           STEPS(TAKE(1, "expert_size", "expert_size"))},                                 \
          {"layers.#.block_sparse_moe." output, "blk.#.ffn_down_exps.weight",             \
           "num_local_experts, hidden_size, expert_size"})

/* The variants are how transformers 5 holds them in memory, and how quantisers store them. */
#define EXPERT_PARTS                                                                        \
    {EXPERTS("router.layer.weight", "input_linear.weight", "output_linear.weight"),         \
     wm_has_experts},                                                                       \
    {EXPERTS("router.weight", "experts.gate_up_proj", "experts.down_proj"), wm_has_experts, \
     .flags = WM_RULE_VARIANT},                                                             \
    {RULES(EXPERTS_APART("block_sparse_moe.experts", "expert_size"), \
 SWITCHED_EXPERTS("block_sparse_moe.switch_mlp", "expert_size")), wm_has_experts}

#define GRANITE_TRAITS \
    ROTARY_DECODER, &wm_rope_scaling, &wm_silu, &wm_attention_bias, &wm_granite_multipliers

const wm_family wm_granitemoe = {
    .model_type = "granitemoe",
    .gguf_name = "granitemoe",
    .class_name = "GraniteMoeForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_OWN_TOKENIZER,
    .hparams = HPARAMS(.rope.pairs_adjacent = true, .moe.normalises = true),
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 2048, "hidden_size": 4096,
        "intermediate_size": 11008, "num_attention_heads": 32, "vocab_size": 32000,
        "num_local_experts": 8, "num_experts_per_tok": 2
    }),
    .traits = TRAITS(GRANITE_TRAITS, &wm_experts, &wm_granite_always_rotated),
    .parts = PARTS({wm_embedding_rules},
                   {wm_norm_rules},
                   {wm_interleaved_qkv_rules, .bias = WM_BIAS_ATTENTION},
                   {wm_attention_output_rules, .bias = WM_BIAS_ATTENTION},
                   EXPERT_PARTS,
                   {wm_final_norm_rules},
                   {wm_head_rules}),
};

/* ---- Granite 4 ---- */

/* llama.cpp takes this key to say whether RoPE is used. */
#define ROTATES "rope.scaling.finetuned"

static void recover_granite4(wm_config *config)
{
    const wm_value *width = wm_take_key(config, "feed_forward_length");
    wm_recover_layer_types(config, KV_HEADS, "full_attention", "linear_attention");
    wm_assume_text(config, "position_embedding_type",
                   wm_value_flag(wm_take_key(config, ROTATES), true) ? "rope" : "nope");
    wm_assume(config, "intermediate_size", width);
    wm_assume(config, "shared_intermediate_size",
              config->hparams.moe.expert_count
                  ? wm_take_key(config, "expert_shared_feed_forward_length") : width);
}

static void read_granite4(wm_config *config, wm_hparams *hp)
{
    wm_read_layer_types(config, LAYER_TYPES(MAMBA2_TYPES));
    for (uint32_t i = 0; i < hp->layer_count; i++) {
        hp->layers[i].skips_rope = !wm_setting_is(config, "position_embedding_type", "rope");
    }
    if (!hp->ssm.inner_size) {
        hp->ssm.inner_size =
            wm_size_product(wm_get_count(config, "mamba_expand", 0), hp->hidden_size);
    }
    hp->ssm.head_dim = wm_quotient(hp->ssm.inner_size, hp->ssm.head_count);
    /* Without experts, llama.cpp runs the shared one as a dense feed-forward. */
    if (!hp->has_experts) {
        hp->usual.intermediate_size = hp->moe.shared_size;
    }
}

static void check_granite4(wm_checker *check, const wm_hparams *hp) {
 (void)hp;
    wm_require_layer_types(check, "attention and Mamba");
}

static void write_granite4(wm_key_writer *keys, const wm_hparams *hp)
{
    wm_put_flag(keys, ROTATES, hp->layer_count && !hp->layers[0].skips_rope);
}

static const wm_trait granite4 = {
    .defaults = JSON({"shared_intermediate_size": 1024, "position_embedding_type": null}),
    .fixed = JSON({"mamba_expand": [2], "mamba_proj_bias": [false]}),
    .nullable = GLOBS("layer_types"),
    .aliases = ALIASES({"layer_types", {"layers_block_type", "layer_types"}},
                       MAMBA2_ALIASES),
    .bindings = BINDINGS(
        {"shared_intermediate_size", FIELD(moe.shared_size)},
        {NULL, FIELD(usual.intermediate_size), "feed_forward_length", WM_KEY_REPLACES},
        {NULL, FIELD(moe.shared_size), "expert_shared_feed_forward_length", 0, wm_has_experts}),
    /* The size of a head follows from the others, and the rest do not affect the output. */
    .harmless =
        GLOBS("mamba_d_head", "mamba_chunk_size", "normalization_function", "time_step_m??"),
    .recover = recover_granite4,
    .read = read_granite4,
    .check = check_granite4,
    .write = write_granite4,
};

#define SHARED_MLP(suffix)                                                                 \
    RULES({"layers.#.shared_mlp.input_linear.*", "blk.#.ffn_gate" suffix ".*",             \
           "2 * " SHARED_SHAPE, STEPS(TAKE(0, "0", "shared_expert_size"))},                \
          {"layers.#.shared_mlp.input_linear.*", "blk.#.ffn_up" suffix ".*",               \
           "2 * " SHARED_SHAPE, STEPS(TAKE(0, "shared_expert_size", "shared_expert_size"))}, \
          {"layers.#.shared_mlp.output_linear.*", "blk.#.ffn_down" suffix ".*",            \
           "hidden_size, shared_expert_size"})

/* Of the architectures without Mamba layers, only "granite" can do without RoPE. */
static const char *choose_architecture(const wm_config *config)
{
    if (wm_count_layers(config, wm_attends) < config->hparams.layer_count) {
        return NULL;
    }
    bool rotates = wm_setting_is(config, "position_embedding_type", "rope");
    return config->hparams.has_experts && rotates ? "granitemoe" : "granite";
}

static bool has_mamba_keys(const wm_config *config)
{
    return wm_value_uint(wm_config_key(config, "ssm.conv_kernel"));
}

const wm_family wm_granitemoehybrid = {
    .model_type = "granitemoehybrid",
    .gguf_name = "granitehybrid",
    .other_gguf_names = GLOBS("granite", "granitemoe"),
    .choose_gguf_name = choose_architecture,
    .claims_gguf = has_mamba_keys,
    .class_name = "GraniteMoeHybridForCausalLM",
    .root = "model.",
    .flags = WM_FAMILY_OWN_TOKENIZER | WM_FAMILY_OPTIONAL_STATE,
    .hparams = HPARAMS(.usual.mixer = WM_MIXER_MAMBA2, .rope.pairs_adjacent = true,
                       .moe.normalises = true),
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
                   {wm_interleaved_qkv_rules, wm_attends, .bias = WM_BIAS_ATTENTION},
                   {wm_attention_output_rules, wm_attends, .bias = WM_BIAS_ATTENTION},
                   MAMBA2_PART("layers.#.mamba."),
                   EXPERT_PARTS,
                   {SHARED_MLP("_shexp"), wm_is_sparse},
                   {SHARED_MLP(""), wm_is_dense},
                   {RULES(MLX_MLP("mlp", "shared_expert_size")), wm_is_dense},
                   {wm_final_norm_rules},
                   {wm_head_rules}),
};
