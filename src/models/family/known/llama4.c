/* Llama 4. Three layers in four have RoPE and chunked attention; the fourth has no RoPE (NoPE), and
 * scales its attention temperature with the position. llama.cpp has no keys for any of that, and
 * assumes the published values. */
#include "family/known/common.h"

#define CHUNK_SIZE "8192"
#define CHUNK "(layer_types[layer] == 'chunked_attention' ? attention_chunk_size : 0)"
#define ASSUMED_CHUNK "((layer + 1) % 4 ? " CHUNK_SIZE " : 0)"
/* A chunk that holds the whole context changes nothing. */
#define IN_EFFECT(chunk) "((" chunk " || $context) < $context ? " chunk " : 0)"
#define WITHIN_CHUNK(tokens) "(" tokens " < " CHUNK_SIZE " ? " tokens " : " CHUNK_SIZE ")"
#define HAS_EXPERTS "((layer + 1) % interleave_moe_layer_step == 0)"

static const wm_trait positions = {
    .defaults = JSON({
        "no_rope_layers": null, "no_rope_layer_interval": 4, "attention_chunk_size": 8192,
        "attn_temperature_tuning": true, "floor_scale": 8192, "attn_scale": 0.1
    }),
    .derived = DEFINITIONS(
        {"attention_chunk_size", "null"},
        {"$rotates",
         "(no_rope_layers ? no_rope_layers[layer] : (layer + 1) % no_rope_layer_interval) != 0"},
        {"layer_types",
         "$rotates[layer] && attention_chunk_size ? 'chunked_attention' : 'full_attention'"}),
    .recovered = DEFINITIONS(
        {"attention_chunk_size", "@attention.sliding_window == 0 ? null : " CHUNK_SIZE}),
    /* With a window of 0, llama.cpp applies RoPE to all but the last layer, as no config does. */
    .keys = KEYS({"attention.sliding_window", CHUNK_SIZE, U32, "@attention.sliding_window == 0"}),
    .checks = CHECKS(
        {"is_causal != false", WM_CODE_OTHER_ANSWERS,
         "has is_causal = false, which llama.cpp would also apply within the chunks, where "
         "transformers does not"},
        {"all($rotates[layer] == ((layer + 1) % 4 != 0))", WM_CODE_OTHER_ANSWERS,
         "has no_rope_layers other than every fourth, which llama.cpp assumes"}),
    .limits = LIMITS(
        {"any(" IN_EFFECT(CHUNK) " != " IN_EFFECT(ASSUMED_CHUNK) ")",
         WITHIN_CHUNK("(attention_chunk_size || " CHUNK_SIZE ")"),
         "has an attention_chunk_size other than llama.cpp's " CHUNK_SIZE " in three layers of "
         "four"},
        {"!attn_temperature_tuning || floor_scale != 8192 || attn_scale != 0.1",
         WITHIN_CHUNK("(attn_temperature_tuning ? floor_scale : " CHUNK_SIZE ")") " - 1",
         "has an attn_temperature_tuning, floor_scale or attn_scale other than llama.cpp's"}),
};

static const wm_trait llama4 = {
    .defaults = JSON({
        "intermediate_size_mlp": 16384, "interleave_moe_layer_step": 1, "moe_layers": null,
        "use_qk_norm": true
    }),
    .recovered = DEFINITIONS({"use_qk_norm", "num_local_experts != 128"}),
    .keys = KEYS({"feed_forward_length", "intermediate_size_mlp", U32, NULL, WM_KEY_REPLACES},
                 {"expert_feed_forward_length", "intermediate_size", U32},
                 {"interleave_moe_layer_step", "interleave_moe_layer_step", U32}),
    .checks = CHECKS(
        {"moe_layers == null || all(contains(moe_layers, layer) == " HAS_EXPERTS ")",
         WM_CODE_UNSUPPORTED_SETTING,
         "has moe_layers that do not follow its interleave_moe_layer_step, which llama.cpp needs"},
        {"!use_qk_norm == (num_local_experts == 128)", WM_CODE_OTHER_ANSWERS,
         "has use_qk_norm = {use_qk_norm} with {num_local_experts} experts, and llama.cpp "
         "normalises queries and keys unless there are 128"}),
    .harmless = GLOBS("for_llm_compressor", "attention.rope_pattern"),
};

#define MLP(source, target, size)                                                 \
    {"layers.#.feed_forward." source "gate_proj.*", "blk.#.ffn_gate" target ".*", \
     size ", hidden_size"},                                                       \
    {"layers.#.feed_forward." source "up_proj.*", "blk.#.ffn_up" target ".*",     \
     size ", hidden_size"},                                                       \
    {"layers.#.feed_forward." source "down_proj.*", "blk.#.ffn_down" target ".*", \
     "hidden_size, " size}
#define FUSED_SHAPE "num_local_experts, hidden_size, 2 * intermediate_size"

static const wm_rule experts[] = {
    {"layers.#.feed_forward.router.*", "blk.#.ffn_gate_inp.*", "num_local_experts, hidden_size"},
    {"layers.#.feed_forward.experts.gate_up_proj", "blk.#.ffn_gate_exps.weight", FUSED_SHAPE,
     STEPS(TAKE(2, "0", "intermediate_size"), TRANSPOSE)},
    {"layers.#.feed_forward.experts.gate_up_proj", "blk.#.ffn_up_exps.weight", FUSED_SHAPE,
     STEPS(TAKE(2, "intermediate_size", "intermediate_size"), TRANSPOSE)},
    {"layers.#.feed_forward.experts.down_proj", "blk.#.ffn_down_exps.weight",
     "num_local_experts, intermediate_size, hidden_size", STEPS(TRANSPOSE)},
    MLP("shared_expert.", "_shexp", "intermediate_size"),
    {0},
};

/* Quantisers store each expert apart. */
static const wm_rule separate_experts[] = {MLP("experts.@.", "_exps", "intermediate_size"), {0}};
static const wm_rule dense_mlp[] = {MLP("", "", "intermediate_size_mlp"), {0}};

const wm_family wm_llama4 = {
    .model_type = "llama4_text",
    .wrappers = GLOBS("llama4"),
    .gguf_name = "llama4",
    .class_name = "Llama4ForCausalLM",
    .root = "model.",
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
                   {wm_qkv_rules, .bias = "attention_bias"},
                   {wm_attention_output_rules},
                   {dense_mlp, "!" HAS_EXPERTS},
                   {experts, HAS_EXPERTS},
                   {separate_experts, HAS_EXPERTS, .flags = WM_RULE_VARIANT},
                   {wm_final_norm_rules},
                   {wm_head_rules}),
    .left_out = GLOBS("*vision_model.*", "*multi_modal_projector.*"),
    .window = CHUNK,
};
