/* The text models of Qwen2-VL, Qwen2.5-VL and Qwen3-VL. On text they are equivalent to Qwen2 and
 * Qwen3, and convert back to those. */
#include <math.h>

#include "family/known/experts.h"
#include "family/known/qwen.h"

/* ---- M-RoPE sections ---- */

static void read_sections(wm_config *config, wm_hparams *hp)
{
    const wm_value *stored = wm_take_key(config, "rope.dimension_sections");
    wm_read_rope_sections(config, stored ? stored : wm_get(config, "rope_scaling.mrope_section"));
    hp->rope.supported |= 1U << WM_ROPE_MULTIMODAL;
}

static void check_sections(wm_checker *check, const wm_hparams *hp)
{
    const wm_value *given = wm_get(check->config, "rope_scaling.mrope_section");
    const uint32_t *sections = hp->rope.sections;
    uint64_t total = (uint64_t)sections[0] + sections[1] + sections[2];
    wm_require(check,
               (!given || given->count == 3) && total >= hp->usual.head_dim / 2 &&
                   total <= hp->usual.head_dim,
               WM_CODE_UNSUPPORTED_SETTING,
               "has an mrope_section of [%u, %u, %u], where llama.cpp needs three sections that "
               "together are from half to all of a head of %u",
               sections[0], sections[1], sections[2], hp->usual.head_dim);
}

/* Each frequency follows one of three position ids, which are equal for text. Conversion from GGUF
 * leaves the sections out of the config. */
static const wm_trait mrope = {
    .defaults = JSON({"rope_scaling.mrope_section": null, "rope_scaling.mrope_interleaved": null}),
    .read = read_sections,
    .check = check_sections,
    .write = wm_put_rope_sections,
};

static const char *const tower[] = {"visual.*", "*.visual.*", NULL};

/* ---- Qwen2-VL and Qwen2.5-VL ---- */

static void check_epsilon(wm_checker *check, const wm_hparams *hp)
{
    wm_require_to_run(check, hp->norm_eps <= 1e-5, WM_CODE_OTHER_ANSWERS,
                      "has an rms_norm_eps of %g, and llama.cpp runs this architecture with none, "
                      "so results differ", hp->norm_eps);
}

/* As published, the text model's settings lie beside the tower's. */
static const wm_trait qwen2_5_vl = {.harmless = GLOBS("vision_config"), .check = check_epsilon};

const wm_family wm_qwen2_5_vl = {
    .model_type = "qwen2_5_vl_text",
    .wrappers = GLOBS("qwen2_5_vl", "qwen2_vl", "qwen2_vl_text"),
    .text_type = "qwen2",
    .gguf_name = "qwen2vl",
    .class_name = "Qwen2ForCausalLM",
    .tokenizer_class = "Qwen2Tokenizer",
    .root = "model.",
    .hparams = HPARAMS(.rope.sections = {16, 24, 24}),
    .defaults = JSON({
        "num_hidden_layers": 80, "max_position_embeddings": 32768, "hidden_size": 8192,
        "intermediate_size": 29568, "num_attention_heads": 64, "num_key_value_heads": 8,
        "vocab_size": 152064, "rms_norm_eps": 1e-5, "rope_theta": 1e6, "max_window_layers": 80
    }),
    .traits = TRAITS(ROTARY_DECODER, &wm_silu, &wm_optional_window, &wm_square_attention,
                     &mrope, &wm_rope_scaling, &qwen2_5_vl),
    .parts = wm_qwen2_parts,
    .left_out = tower,
};

/* ---- Qwen3-VL ---- */

/* DeepStack: the first layers each add the output of a layer of the tower. */
static void count_deepstack_layers(wm_config *config, wm_hparams *hp)
{
    const wm_value *vision = wm_value_find(config->whole, "vision_config");
    const wm_value *taps = wm_value_find(vision, "deepstack_visual_indexes");
    if (wm_value_type_of(taps) == WM_VALUE_ARRAY) {
        hp->deepstack_count = (uint32_t)taps->count;
    }
}

/* Interleaved M-RoPE: the three position ids take the frequencies in turn. A frequency whose
 * section is used up follows the first id in transformers, and is not rotated in llama.cpp. In the
 * published models those would turn by less than a quarter of a radian over the whole context. */
static void check_unrotated(wm_checker *check, const wm_hparams *hp)
{
    const uint32_t *sections = hp->rope.sections;
    double pairs = floor(hp->usual.head_dim / 2.0);
    double reach = hp->context_length / wm_get_real(check->config, "rope_scaling.factor", 1);
    bool is_negligible = true;
    for (size_t i = 0; i < COUNT_OF(hp->rope.sections); i++) {
        double first = 3.0 * sections[i] + (double)i;
        is_negligible &= first >= pairs || log(4 * reach) < log(hp->rope.freq_base) * first / pairs;
    }
    wm_require_to_run(check, is_negligible, WM_CODE_OTHER_ANSWERS,
                      "has an mrope_section of [%u, %u, %u], with which llama.cpp leaves some "
                      "frequencies unrotated, so results differ over long distances",
                      sections[0], sections[1], sections[2]);
}

static const wm_trait qwen3_vl = {
    .bindings = BINDINGS({NULL, FIELD(deepstack_count), "n_deepstack_layers",
                          WM_KEY_MAY_BE_ZERO | WM_KEY_READ_BACK}),
    .read = count_deepstack_layers,
    .check = check_unrotated,
};

static const wm_hparams qwen3_vl_hparams = {
    .qk_norm = WM_QK_NORM_PER_HEAD, .rope.sections = {24, 20, 20}, .deepstack_count = 3,
    .moe.normalises = true
};

#define QWEN3_VL_TRAITS \
    ROTARY_DECODER, &wm_silu, &mrope, &wm_rope_scaling, &wm_attention_bias, &qwen3_vl

const wm_family wm_qwen3_vl = {
    .model_type = "qwen3_vl_text",
    .wrappers = GLOBS("qwen3_vl"),
    .text_type = "qwen3",
    .gguf_name = "qwen3vl",
    .class_name = "Qwen3ForCausalLM",
    .tokenizer_class = "Qwen2Tokenizer",
    .root = "model.",
    .hparams = &qwen3_vl_hparams,
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 128000, "hidden_size": 4096,
        "intermediate_size": 22016, "num_attention_heads": 32, "num_key_value_heads": 32,
        "head_dim": 128, "vocab_size": 151936, "rope_theta": 5e5
    }),
    .traits = TRAITS(QWEN3_VL_TRAITS),
    .parts = PARTS({wm_embedding_rules},
                   {wm_norm_rules},
                   {wm_qkv_rules, .bias = WM_BIAS_ATTENTION},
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
static void find_layout(wm_config *config, wm_hparams *hp)
{
    for (size_t i = 0; i < config->catalog->entries.count; i++) {
        const wm_tensor *tensor = config->catalog->entries.items[i].tensor;
        bool is_down = wm_ends_with(tensor->name, "experts.down_proj");
        if (tensor->rank == 3 && (is_down || wm_ends_with(tensor->name, "experts.gate_up_proj"))) {
            hp->moe.is_stored_transposed |= tensor->shape[is_down ? 1 : 2] != hp->hidden_size;
        }
    }
}

static bool has_inputs_first(const wm_scope *at)
{
    return at->hp->moe.is_stored_transposed;
}

static bool has_outputs_first(const wm_scope *at)
{
    return !has_inputs_first(at);
}

/* This family always normalises the top-k weights, for which Qwen3 needs norm_topk_prob. */
static void recover_normalisation(wm_config *config)
{
    wm_assume_flag(config, "norm_topk_prob", true);
}

static const wm_trait qwen3_vl_moe = {
    .harmless = GLOBS("norm_topk_prob"),
    .recover = recover_normalisation,
    .read = find_layout,
};

#define FUSED_SHAPE "num_local_experts, hidden_size, 2 * expert_size"

static const wm_rule transposed_experts[] = {
    {"layers.#.mlp.gate.*", "blk.#.ffn_gate_inp.*", "num_local_experts, hidden_size"},
    {"layers.#.mlp.experts.gate_up_proj", "blk.#.ffn_gate_exps.weight", FUSED_SHAPE,
     STEPS(TAKE(2, "0", "expert_size"), TRANSPOSE)},
    {"layers.#.mlp.experts.gate_up_proj", "blk.#.ffn_up_exps.weight", FUSED_SHAPE,
     STEPS(TAKE(2, "expert_size", "expert_size"), TRANSPOSE)},
    {"layers.#.mlp.experts.down_proj", "blk.#.ffn_down_exps.weight",
     "num_local_experts, expert_size, hidden_size", STEPS(TRANSPOSE)},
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
    .hparams = &qwen3_vl_hparams,
    .defaults = JSON({
        "num_hidden_layers": 24, "max_position_embeddings": 128000, "hidden_size": 2048,
        "intermediate_size": 5632, "num_attention_heads": 16, "num_key_value_heads": 16,
        "vocab_size": 151936, "rope_theta": 5e5, "moe_intermediate_size": 1408,
        "num_local_experts": 60, "num_experts_per_tok": 4
    }),
    .traits = TRAITS(QWEN3_VL_TRAITS, &wm_experts, &wm_narrow_experts, &wm_experts_in_every_layer,
                     &qwen3_vl_moe),
    .parts = PARTS({wm_embedding_rules},
                   {wm_norm_rules},
                   {wm_qkv_rules, .bias = WM_BIAS_ATTENTION},
                   {wm_qk_norm_rules},
                   {wm_attention_output_rules},
                   {wm_expert_rules, has_outputs_first},
                   {transposed_experts, has_inputs_first},
                   {wm_final_norm_rules},
                   {wm_head_rules}),
    .left_out = tower,
};
