/* The text models of Qwen2.5-VL and Qwen3-VL. On text they are equivalent to Qwen2 and Qwen3, and
 * convert back to those. */
#include "family/known/experts.h"

/* ---- M-RoPE sections ---- */

#define SECTION(i) "$sections[" #i "]"
#define SECTIONS SECTION(0) " + " SECTION(1) " + " SECTION(2)

/* It comes before wm_rope_scaling. Each frequency follows one of three position ids, which are
 * equal for text. Conversion from GGUF leaves the sections out of the config. */
static const wm_trait sections = {
    .defaults = JSON({"rope_scaling.mrope_section": null, "rope_scaling.mrope_interleaved": null}),
    .derived = DEFINITIONS(
        {"$sections", "@rope.dimension_sections ?? rope_scaling.mrope_section ?? $usual_sections"},
        {"$own_rope", "rope_scaling.rope_type == 'mrope'"}),
    .keys = KEYS({"rope.dimension_sections", "[" SECTION(0) ", " SECTION(1) ", " SECTION(2) ", 0]",
                  WM_DTYPE_I32, NULL, WM_KEY_LIST}),
    .checks = CHECKS({"length($sections) == 3 && " SECTIONS " >= head_dim / 2 && "
                      SECTIONS " <= head_dim",
                      WM_CODE_UNSUPPORTED_SETTING,
                      "has an mrope_section of {$sections}, where llama.cpp needs three sections "
                      "that together are from half to all of a head of {head_dim}"}),
};

static const char *const tower[] = {"visual.*", "*.visual.*", NULL};

/* ---- Qwen2.5-VL ---- */

static const wm_trait qwen2_5_vl = {
    .checks = CHECKS({"rms_norm_eps <= 0.00001", WM_CODE_OTHER_ANSWERS,
                      "has an rms_norm_eps of {rms_norm_eps}, and llama.cpp runs this architecture "
                      "with none, so results differ",
                      .is_recorded = true}),
    /* As published, the text model's settings lie beside the tower's. */
    .harmless = GLOBS("vision_config"),
};

const wm_family wm_qwen2_5_vl = {
    .model_type = "qwen2_5_vl_text",
    .wrappers = GLOBS("qwen2_5_vl"),
    .text_type = "qwen2",
    .gguf_name = "qwen2vl",
    .class_name = "Qwen2ForCausalLM",
    .tokenizer_class = "Qwen2Tokenizer",
    .root = "model.",
    .defaults = JSON({
        "num_hidden_layers": 80, "max_position_embeddings": 32768, "hidden_size": 8192,
        "intermediate_size": 29568, "num_attention_heads": 64, "num_key_value_heads": 8,
        "vocab_size": 152064, "rms_norm_eps": 1e-5, "rope_theta": 1e6, "max_window_layers": 80,
        "$usual_sections": [16, 24, 24]
    }),
    .traits = TRAITS(ROTARY_DECODER, &wm_silu, &wm_optional_window, &wm_square_attention,
                     &sections, &wm_rope_scaling, &qwen2_5_vl),
    .parts = PARTS({wm_embedding_rules},
                   {wm_norm_rules},
                   {wm_qkv_rules, .bias = "true"},
                   {wm_attention_output_rules},
                   {wm_gated_mlp_rules},
                   {wm_final_norm_rules},
                   {wm_head_rules}),
    .left_out = tower,
    .window = OPTIONAL_WINDOW,
};

/* ---- Qwen3-VL ---- */

/* DeepStack: the first layers each add the output of a layer of the tower. */
static wm_status count_deep_layers(wm_config *config, wm_error *error)
{
    const wm_value *vision = wm_value_find(config->whole, "vision_config");
    const wm_value *taps = wm_value_find(vision, "deepstack_visual_indexes");
    if (wm_value_type_of(taps) != WM_VALUE_ARRAY) {
        return WM_STATUS_OK;
    }
    return wm_config_set(config, "$deep_layers", wm_uint_value(taps->count), error);
}

/* Interleaved M-RoPE: the three position ids take the frequencies in turn. A frequency whose
 * section is used up follows the first id in transformers, and is not rotated in llama.cpp. In the
 * published models those would turn by less than a quarter of a radian over the whole context. */
#define FIRST_STOPPED(i) "3 * " SECTION(i) " + " #i
#define IS_NEGLIGIBLE(i)                                                                       \
    "(" FIRST_STOPPED(i) " >= head_dim / 2 || log(4.0 * $context / (rope_scaling.factor ?? 1)) " \
    "< log(rope_theta) * (" FIRST_STOPPED(i) ") / (head_dim / 2))"

static const wm_trait qwen3_vl = {
    .derived = DEFINITIONS({"$deep_layers", "3"}),
    .keys = KEYS({"n_deepstack_layers", "$deep_layers", U32, NULL, WM_KEY_MAY_BE_ZERO}),
    .checks = CHECKS({IS_NEGLIGIBLE(0) " && " IS_NEGLIGIBLE(1) " && " IS_NEGLIGIBLE(2),
                      WM_CODE_OTHER_ANSWERS,
                      "has an mrope_section of {$sections}, with which llama.cpp leaves some "
                      "frequencies unrotated, so results differ over long distances",
                      .is_recorded = true}),
    .read = count_deep_layers,
};

#define QWEN3_VL_TRAITS \
    ROTARY_DECODER, &wm_silu, &sections, &wm_rope_scaling, &wm_attention_bias, &qwen3_vl

const wm_family wm_qwen3_vl = {
    .model_type = "qwen3_vl_text",
    .wrappers = GLOBS("qwen3_vl"),
    .text_type = "qwen3",
    .gguf_name = "qwen3vl",
    .class_name = "Qwen3ForCausalLM",
    .tokenizer_class = "Qwen2Tokenizer",
    .root = "model.",
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 128000, "hidden_size": 4096,
        "intermediate_size": 22016, "num_attention_heads": 32, "num_key_value_heads": 32,
        "head_dim": 128, "vocab_size": 151936, "rope_theta": 5e5, "$usual_sections": [24, 20, 20]
    }),
    .traits = TRAITS(QWEN3_VL_TRAITS),
    .parts = PARTS({wm_embedding_rules},
                   {wm_norm_rules},
                   {wm_qkv_rules, .bias = "attention_bias"},
                   {wm_qk_norm_rules},
                   {wm_attention_output_rules},
                   {wm_gated_mlp_rules},
                   {wm_final_norm_rules},
                   {wm_head_rules}),
    .left_out = tower,
};

/* ---- Qwen3-VL with experts ---- */

/* The published experts are [inputs, outputs], and those that transformers 5 saves are [outputs,
 * inputs]. Only the shapes tell which. */
static wm_status find_layout(wm_config *config, wm_error *error)
{
    int64_t width = wm_value_int(wm_config_get(config, "hidden_size"));
    for (size_t i = 0; i < config->catalog->entries.count; i++) {
        const wm_tensor *tensor = config->catalog->entries.items[i].tensor;
        if (tensor->rank == 3 &&
            ((wm_ends_with(tensor->name, "experts.down_proj") && tensor->shape[1] != width) ||
             (wm_ends_with(tensor->name, "experts.gate_up_proj") && tensor->shape[2] != width))) {
            return wm_config_set(config, "$inputs_first", wm_bool_value(true), error);
        }
    }
    return WM_STATUS_OK;
}

/* This family always normalises the top-k weights, for which Qwen3 needs norm_topk_prob. */
static const wm_trait qwen3_vl_moe = {
    .recovered = DEFINITIONS({"norm_topk_prob", "true"}),
    .harmless = GLOBS("norm_topk_prob"),
    .read = find_layout,
};

#define FUSED_SHAPE "num_local_experts, hidden_size, 2 * $expert_size"

static const wm_rule transposed_experts[] = {
    {"layers.#.mlp.gate.*", "blk.#.ffn_gate_inp.*", "num_local_experts, hidden_size"},
    {"layers.#.mlp.experts.gate_up_proj", "blk.#.ffn_gate_exps.weight", FUSED_SHAPE,
     STEPS(TAKE(2, "0", "$expert_size"), TRANSPOSE)},
    {"layers.#.mlp.experts.gate_up_proj", "blk.#.ffn_up_exps.weight", FUSED_SHAPE,
     STEPS(TAKE(2, "$expert_size", "$expert_size"), TRANSPOSE)},
    {"layers.#.mlp.experts.down_proj", "blk.#.ffn_down_exps.weight",
     "num_local_experts, $expert_size, hidden_size", STEPS(TRANSPOSE)},
    {0},
};

const wm_family wm_qwen3_vl_moe = {
    .model_type = "qwen3_vl_moe_text",
    .wrappers = GLOBS("qwen3_vl_moe"),
    .text_type = "qwen3_moe",
    .gguf_name = "qwen3vlmoe",
    .class_name = "Qwen3MoeForCausalLM",
    .tokenizer_class = "Qwen2Tokenizer",
    .root = "model.",
    .defaults = JSON({
        "num_hidden_layers": 24, "max_position_embeddings": 128000, "hidden_size": 2048,
        "intermediate_size": 5632, "num_attention_heads": 16, "num_key_value_heads": 16,
        "vocab_size": 151936, "rope_theta": 5e5, "moe_intermediate_size": 1408,
        "num_local_experts": 60, "num_experts_per_tok": 4, "$usual_sections": [24, 20, 20]
    }),
    .traits = TRAITS(QWEN3_VL_TRAITS, &wm_experts, &wm_narrow_experts, &wm_experts_in_every_layer,
                     &qwen3_vl_moe),
    .parts = PARTS({wm_embedding_rules},
                   {wm_norm_rules},
                   {wm_qkv_rules, .bias = "attention_bias"},
                   {wm_qk_norm_rules},
                   {wm_attention_output_rules},
                   {wm_expert_rules, "!$inputs_first"},
                   {transposed_experts, "$inputs_first"},
                   {wm_final_norm_rules},
                   {wm_head_rules}),
    .left_out = tower,
};
