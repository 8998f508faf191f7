/* Llama 4. Three layers in four have RoPE and chunked attention; the fourth has no RoPE (NoPE), and
 * scales its attention temperature with the position. llama.cpp has no keys for any of that, and
 * assumes the published values. */
#include "base/checked.h"
#include "family/known/common.h"

enum {
    CHUNK_SIZE = 8192
};

/* With a window of 0, llama.cpp applies RoPE to all but the last layer, as no config does. */
static bool has_window_of_zero(const wm_config *config)
{
    const wm_value *window = wm_config_key(config, "attention.sliding_window");
    return window && wm_value_float(window) == 0;
}

static void recover_chunks(wm_config *config)
{
    wm_assume_size(config, "attention_chunk_size", has_window_of_zero(config) ? 0 : CHUNK_SIZE);
}

static void read_positions(wm_config *config, wm_hparams *hp)
{
    const wm_value *listed = wm_get(config, "no_rope_layers");
    uint32_t interval = wm_get_count(config, "no_rope_layer_interval", 0);
    wm_value *types = wm_assume_by_layer(config, "layer_types");
    for (uint32_t i = 0; i < hp->layer_count; i++) {
        bool rotates = wm_value_count(listed)
                           ? wm_value_flag(wm_item_of(config, listed, i, "no_rope_layers"), true)
                           : !wm_divides(interval, i + 1);
        hp->layers[i].skips_rope = !rotates;
        if (types) {
            types[i] =
                wm_name_value(rotates && hp->window ? "chunked_attention" : "full_attention");
        }
    }
    wm_read_layer_types(config, LAYER_TYPES({"full_attention"}, {"chunked_attention",
                                             WM_MIXER_ATTENTION, WM_MASK_CHUNKED}));
    if (!wm_get_flag(config, "attn_temperature_tuning")) {
        hp->temperature_scale = 0;
    }
}

/* A chunk that holds the whole context changes nothing. */
static bool has_other_chunks(const wm_scope *at)
{
    uint32_t context = at->hp->context_length;
    uint32_t own = at->layer->mask == WM_MASK_CHUNKED && at->hp->window ? at->hp->window : context;
    uint32_t assumed = (at->number + 1) % 4 ? CHUNK_SIZE : context;
    return wm_min(own, context) != wm_min(assumed, context);
}

static void check_positions(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, hp->is_causal, WM_CODE_OTHER_ANSWERS,
               "has is_causal = false, which llama.cpp would also apply within the chunks, where "
               "transformers does not");
    wm_require(check, wm_count_layers(check->config, wm_skips_rope_if_fourth) == hp->layer_count,
               WM_CODE_OTHER_ANSWERS,
               "has no_rope_layers other than every fourth, which llama.cpp assumes");
    if (wm_count_layers(check->config, has_other_chunks)) {
        wm_limit_context(check, hp->window && hp->window < CHUNK_SIZE ? hp->window : CHUNK_SIZE,
                         "has an attention_chunk_size other than llama.cpp's 8192 in three layers "
                         "of four");
    }
    if (hp->temperature_floor != CHUNK_SIZE || hp->temperature_scale != 0.1) {
        bool is_tuned = wm_get_flag(check->config, "attn_temperature_tuning");
        uint32_t first = is_tuned && hp->temperature_floor < CHUNK_SIZE ? hp->temperature_floor
                                                                        : CHUNK_SIZE;
        wm_limit_context(check, first ? first - 1 : 0,
                         "has an attn_temperature_tuning, floor_scale or attn_scale other than "
                         "llama.cpp's");
    }
}

static void write_positions(wm_key_writer *keys, const wm_hparams *hp)
{
    (void)hp;
    if (has_window_of_zero(keys->config)) {
        wm_put_size(keys, "attention.sliding_window", CHUNK_SIZE);
    }
}

static const wm_trait positions = {
    .defaults = JSON({
        "no_rope_layers": null, "no_rope_layer_interval": 4, "attention_chunk_size": 8192,
        "attn_temperature_tuning": true, "floor_scale": 8192, "attn_scale": 0.1
    }),
    .nullable = GLOBS("attention_chunk_size", "layer_types"),
    .bindings = BINDINGS({"attention_chunk_size", FIELD(window)},
                         {"floor_scale", FIELD(temperature_floor)},
                         {"attn_scale", FIELD(temperature_scale)},
                         {NULL, COMPUTED, "attention.sliding_window"}),
    .recover = recover_chunks,
    .read = read_positions,
    .check = check_positions,
    .write = write_positions,
};

/* ---- Feed-forwards. intermediate_size is an expert's, and the shared expert's. ---- */

static void recover_qk_norm(wm_config *config)
{
    wm_assume_flag(config, "use_qk_norm", config->hparams.moe.expert_count != 128);
}

static void read_layers(wm_config *config, wm_hparams *hp)
{
    hp->qk_norm = wm_get_flag(config, "use_qk_norm") ? WM_QK_NORM_AFTER_ROPE : WM_QK_NORM_NONE;
    hp->usual.intermediate_size = wm_get_count(config, "intermediate_size_mlp", 0);
    hp->moe.shared_size = hp->moe.expert_size;
    for (uint32_t i = 0; i < hp->layer_count; i++) {
        hp->layers[i].ffn = wm_divides(hp->moe.layer_step, i + 1) ? WM_FFN_EXPERTS : WM_FFN_DENSE;
    }
}

static bool is_listed_wrongly(const wm_scope *at)
{
    return wm_get(at->config, "moe_layers") &&
           wm_setting_lists(at->config, "moe_layers", at->number) != wm_is_sparse(at);
}

static void check_layers(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, !wm_count_layers(check->config, is_listed_wrongly),
               WM_CODE_UNSUPPORTED_SETTING,
               "has moe_layers that do not follow its interleave_moe_layer_step, which llama.cpp "
               "needs");
    wm_require(check, (hp->qk_norm == WM_QK_NORM_NONE) == (hp->moe.expert_count == 128),
               WM_CODE_OTHER_ANSWERS,
               "has use_qk_norm = %s with %u experts, and llama.cpp normalises queries and keys "
               "unless there are 128", wm_show(check, "use_qk_norm"), hp->moe.expert_count);
}

static const wm_trait llama4 = {
    .defaults = JSON({
        "intermediate_size_mlp": 16384, "interleave_moe_layer_step": 1, "moe_layers": null,
        "use_qk_norm": true
    }),
    .bindings = BINDINGS(
        {"intermediate_size_mlp", FIELD(usual.intermediate_size), "feed_forward_length",
         WM_KEY_REPLACES},
        {"intermediate_size", FIELD(moe.expert_size), "expert_feed_forward_length"},
        {"interleave_moe_layer_step", FIELD(moe.layer_step), "interleave_moe_layer_step"}),
    .harmless = GLOBS("for_llm_compressor", "attention.rope_pattern"),
    .recover = recover_qk_norm,
    .read = read_layers,
    .check = check_layers,
};

#define MLP(source, target, size)                                                 \
    {"layers.#.feed_forward." source "gate_proj.*", "blk.#.ffn_gate" target ".*", \
     size ", hidden_size"},                                                       \
    {"layers.#.feed_forward." source "up_proj.*", "blk.#.ffn_up" target ".*",     \
     size ", hidden_size"},                                                       \
    {"layers.#.feed_forward." source "down_proj.*", "blk.#.ffn_down" target ".*", \
     "hidden_size, " size}
#define FUSED_SHAPE "num_local_experts, hidden_size, 2 * expert_size"

static const wm_rule experts[] = {
    {"layers.#.feed_forward.router.*", "blk.#.ffn_gate_inp.*", "num_local_experts, hidden_size"},
    {"layers.#.feed_forward.experts.gate_up_proj", "blk.#.ffn_gate_exps.weight", FUSED_SHAPE,
     STEPS(TAKE(2, "0", "expert_size"), TRANSPOSE)},
    {"layers.#.feed_forward.experts.gate_up_proj", "blk.#.ffn_up_exps.weight", FUSED_SHAPE,
     STEPS(TAKE(2, "expert_size", "expert_size"), TRANSPOSE)},
    {"layers.#.feed_forward.experts.down_proj", "blk.#.ffn_down_exps.weight",
     "num_local_experts, expert_size, hidden_size", STEPS(TRANSPOSE)},
    MLP("shared_expert.", "_shexp", "expert_size"),
    SWITCHED_EXPERTS("feed_forward.experts", "expert_size"),
    {0},
};

/* Quantisers store each expert apart. */
static const wm_rule separate_experts[] = {MLP("experts.@.", "_exps", "expert_size"), {0}};
static const wm_rule dense_mlp[] = {MLP("", "", "intermediate_size"), {0}};

const wm_family wm_llama4 = {
    .model_type = "llama4_text",
    .wrappers = GLOBS("llama4"),
    .gguf_name = "llama4",
    .class_name = "Llama4ForCausalLM",
    .root = "model.",
    .hparams = HPARAMS(.rope.pairs_adjacent = true, .moe.gating = WM_GATING_SIGMOID,
                       .moe.weighs_inputs = true, .tempers_only_without_rope = true),
    .defaults = JSON({
        "num_hidden_layers": 48, "max_position_embeddings": 131072, "hidden_size": 5120,
        "intermediate_size": 8192, "num_attention_heads": 40, "num_key_value_heads": 8,
        "head_dim": 128, "vocab_size": 202048, "rms_norm_eps": 1e-5, "rope_theta": 5e5,
        "num_local_experts": 16, "num_experts_per_tok": 1
    }),
    .traits = TRAITS(ROTARY_DECODER, &wm_silu, &wm_rope_scaling, &wm_llama3_rope,
                     &wm_attention_bias, &wm_experts, &positions, &llama4),
    .parts = PARTS({wm_embedding_rules},
                   {wm_norm_rules},
                   {wm_qkv_rules, .bias = WM_BIAS_ATTENTION},
                   {wm_attention_output_rules},
                   {dense_mlp, wm_is_dense},
                   {experts, wm_is_sparse},
                   {separate_experts, wm_is_sparse, .flags = WM_RULE_VARIANT},
                   {wm_final_norm_rules},
                   {wm_head_rules}),
    .left_out = GLOBS("*vision_model.*", "*multi_modal_projector.*"),
};
