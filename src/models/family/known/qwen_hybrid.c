/* Qwen3.5 and Qwen3-Next. Most of their layers are Gated DeltaNet, in which several value heads
 * share a key head; the others have attention, usually at a fixed interval. RMSNorm multiplies by 1
 * + weight, except inside the DeltaNet. */
#include "family/known/experts.h"
#include "family/known/hybrid.h"

#define KEY_WIDTH "(linear_num_key_heads * linear_key_head_dim)"
#define VALUE_WIDTH "(linear_num_value_heads * linear_value_head_dim)"
#define CHANNELS "(2 * " KEY_WIDTH " + " VALUE_WIDTH ")"
#define RECURRENT "@attention.recurrent_layers"
#define TYPE_BY_INTERVAL "((layer + 1) % $interval ? 'linear_attention' : 'full_attention')"

/* The convolution state, and a state matrix for each value head. */
#define DELTA_STATE                                            \
    RECURS " ? (linear_conv_kernel_dim - 1) * " CHANNELS " + " \
           "linear_key_head_dim * " VALUE_WIDTH " : 0"

static const wm_trait delta_net = {
    .defaults = JSON({
        "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
        "linear_num_key_heads": 16, "linear_num_value_heads": 32, "full_attention_interval": 4
    }),
    .derived = DEFINITIONS(
        {"$interval", "layer_types ? first(layer_types[layer] == 'full_attention') + 1"
                      " : full_attention_interval"},
        {"layer_types", TYPE_BY_INTERVAL},
        {"$has_interval", "all(layer_types[layer] == " TYPE_BY_INTERVAL ")"},
        {"$attends", "layer_types[layer] == 'full_attention'"},
        {"$recurs", "!" ATTENDS}),
    .recovered = DEFINITIONS({"linear_value_head_dim", "@ssm.inner_size / linear_num_value_heads"},
                             {"layer_types", "!length(" RECURRENT ") ? null : " RECURRENT
                                             "[layer] ? 'linear_attention' : 'full_attention'"},
                             {"full_attention_interval", "$interval"}),
    .keys = KEYS({"ssm.conv_kernel", "linear_conv_kernel_dim", U32},
                 {"ssm.state_size", "linear_key_head_dim", U32},
                 {"ssm.group_count", "linear_num_key_heads", U32},
                 {"ssm.time_step_rank", "linear_num_value_heads", U32},
                 {"ssm.inner_size", VALUE_WIDTH, U32},
                 {"full_attention_interval", "$interval", U32},
                 {"attention.recurrent_layers", RECURS, FLAG, "!$has_interval && !$drafting_blocks",
                  WM_KEY_BY_LAYER}),
    .checks = CHECKS(
        {"all(contains(['linear_attention', 'full_attention'], layer_types[layer]))",
         WM_CODE_UNSUPPORTED_SETTING,
         "has layer_types other than linear_attention and full_attention"},
        {"$has_interval", WM_CODE_NEWER_RUNTIME, "has layer_types with no interval" NEEDS_NEWER},
        {"rms_norm_eps <= 0.0001", WM_CODE_OTHER_ANSWERS,
         "has an rms_norm_eps of {rms_norm_eps}, which llama.cpp also uses for the queries and "
         "keys of the delta nets, where transformers has 1e-06",
         .is_recorded = true},
        {"linear_key_head_dim == linear_value_head_dim", WM_CODE_WILL_NOT_LOAD,
         "has a linear_key_head_dim and a linear_value_head_dim that differ, and llama.cpp has one "
         "size for both"},
        {"linear_num_value_heads % linear_num_key_heads == 0", WM_CODE_UNSUPPORTED_SETTING,
         "has {linear_num_value_heads} linear_num_value_heads, which its linear_num_key_heads of "
         "{linear_num_key_heads} does not divide"}),
};

#define HYBRID_TRAITS                                                                 \
    &wm_sizes, &wm_gqa, &wm_rms_norm, &wm_partial_rope, &wm_vocabulary_key, &wm_head, \
        &wm_silu, &wm_rope_scaling, &wm_hybrid, &delta_net, &unbiased
#define EXPERT_TRAITS &wm_experts, &wm_narrow_experts, &wm_gated_shared_expert

static const wm_trait unbiased = {.fixed = JSON({"attention_bias": [false]})};

static const wm_rule norms[] = {
    {"layers.#.input_layernorm.*", "blk.#.attn_norm.*", "hidden_size", STEPS(PLUS_ONE)},
    {"layers.#.post_attention_layernorm.*", "blk.#.post_attention_norm.*", "hidden_size",
     STEPS(PLUS_ONE)},
    {0},
};

/* Each head's query is followed by a gate for its output. */
static const wm_rule gated_attention[] = {
    {"layers.#.self_attn.q_proj.*", "blk.#.attn_q.*", "2 * " QUERY_SHAPE},
    {"layers.#.self_attn.k_proj.*", "blk.#.attn_k.*", KEY_SHAPE},
    {"layers.#.self_attn.v_proj.*", "blk.#.attn_v.*", KEY_SHAPE},
    {"layers.#.self_attn.q_norm.*", "blk.#.attn_q_norm.*", "head_dim", STEPS(PLUS_ONE)},
    {"layers.#.self_attn.k_norm.*", "blk.#.attn_k_norm.*", "head_dim", STEPS(PLUS_ONE)},
    {"layers.#.self_attn.o_proj.*", "blk.#.attn_output.*", OUTPUT_SHAPE},
    {0},
};

static const wm_rule final_norm[] = {
    {"norm.*", "output_norm.*", "hidden_size", STEPS(PLUS_ONE)},
    {0},
};

static const char *const tower_and_mtp[] = {"visual.*", "*.visual.*", "mtp.*", "*.mtp.*", NULL};

/* ---- Qwen3.5 ---- */

/* Interleaved M-RoPE: three position ids, which are equal for text, take the frequencies in turn.
 * llama.cpp does not rotate a frequency whose section is used up. */
#define SECTION(i) "rope_scaling.mrope_section[" #i "]"
#define SECTIONS "(" SECTION(0) " + " SECTION(1) " + " SECTION(2) ")"
#define STORED(i) "@rope.dimension_sections[" #i "]"

static const wm_trait qwen3_5 = {
    .defaults = JSON({
        "rope_scaling.mrope_section": [11, 11, 10], "rope_scaling.mrope_interleaved": null
    }),
    .derived = DEFINITIONS({"$turns", SECTIONS " < $rotated / 2 ? " SECTIONS " : $rotated / 2"}),
    .recovered = DEFINITIONS({"rope_scaling.mrope_section",
                              "[" STORED(0) ", " STORED(1) ", " STORED(2) "]"}),
    .keys = KEYS({"rope.dimension_sections", "[" SECTION(0) ", " SECTION(1) ", " SECTION(2) ", 0]",
                  WM_DTYPE_I32, NULL, WM_KEY_LIST}),
    .checks = CHECKS({"$turns && " SECTIONS " <= head_dim && ($turns + 2) / 3 <= " SECTION(0)
                      " && ($turns + 1) / 3 <= " SECTION(1) " && $turns / 3 <= " SECTION(2),
                      WM_CODE_OTHER_ANSWERS,
                      "has an mrope_section of {rope_scaling.mrope_section}, and llama.cpp needs "
                      "three even sections that fit in a head",
                      .is_recorded = true}),
    /* transformers reads none of these. */
    .harmless = GLOBS("attn_output_gate", "mlp_only_layers", "mtp_*"),
};

/* transformers keeps together the value heads of one key head. llama.cpp has the first of each key
 * head, then the second of each, and so on. */
#define GROUPED(size) "(linear_num_key_heads n " size ")"
#define TILED(size) "(n linear_num_key_heads " size ")"
#define TILE_HEADS REARRANGE(GROUPED("") " ...", TILED("") " ...")
#define TILE_ROWS \
    REARRANGE(GROUPED("linear_value_head_dim") " ...", TILED("linear_value_head_dim") " ...")
#define TILE_COLUMNS \
    REARRANGE("h " GROUPED("linear_value_head_dim"), "h " TILED("linear_value_head_dim"))

/* Of the channels, only those of the values move. */
#define QUERIES_AND_KEYS TAKE(0, "0", "2 * " KEY_WIDTH), PUT(0, "0", "2 * " KEY_WIDTH)
#define VALUES \
    TAKE(0, "2 * " KEY_WIDTH, VALUE_WIDTH), TILE_ROWS, PUT(0, "2 * " KEY_WIDTH, VALUE_WIDTH)

static const wm_rule tiled_delta_net[] = {
    {"layers.#.linear_attn.in_proj_qkv.*", "blk.#.attn_qkv.*", CHANNELS ", hidden_size",
     STEPS(QUERIES_AND_KEYS)},
    {"layers.#.linear_attn.in_proj_qkv.*", "blk.#.attn_qkv.*", CHANNELS ", hidden_size",
     STEPS(VALUES)},
    {"layers.#.linear_attn.in_proj_z.*", "blk.#.attn_gate.*", VALUE_WIDTH ", hidden_size",
     STEPS(TILE_ROWS)},
    {"layers.#.linear_attn.in_proj_a.*", "blk.#.ssm_alpha.*", "linear_num_value_heads, hidden_size",
     STEPS(TILE_HEADS)},
    {"layers.#.linear_attn.in_proj_b.*", "blk.#.ssm_beta.*", "linear_num_value_heads, hidden_size",
     STEPS(TILE_HEADS)},
    {"layers.#.linear_attn.conv1d.*", "blk.#.ssm_conv1d.*", CHANNELS ", 1, linear_conv_kernel_dim",
     STEPS(FILTERS, QUERIES_AND_KEYS)},
    {"layers.#.linear_attn.conv1d.*", "blk.#.ssm_conv1d.*", CHANNELS ", 1, linear_conv_kernel_dim",
     STEPS(FILTERS, VALUES)},
    {"layers.#.linear_attn.dt_bias", "blk.#.ssm_dt.bias", "linear_num_value_heads",
     STEPS(TILE_HEADS)},
    {"layers.#.linear_attn.A_log", "blk.#.ssm_a", "linear_num_value_heads",
     STEPS(TILE_HEADS, NEGATIVE_EXP)},
    {"layers.#.linear_attn.norm.*", "blk.#.ssm_norm.*", "linear_value_head_dim"},
    {"layers.#.linear_attn.out_proj.*", "blk.#.ssm_out.*", "hidden_size, " VALUE_WIDTH,
     STEPS(TILE_COLUMNS)},
    {0},
};

const wm_family wm_qwen3_5 = {
    .model_type = "qwen3_5_text",
    .wrappers = GLOBS("qwen3_5"),
    .gguf_name = "qwen35",
    .class_name = "Qwen3_5ForCausalLM",
    .tokenizer_class = "Qwen3_5Tokenizer",
    .root = "model.",
    .flags = WM_FAMILY_OWN_TOKENIZER,
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 32768, "hidden_size": 4096,
        "intermediate_size": 12288, "num_attention_heads": 16, "num_key_value_heads": 4,
        "head_dim": 256, "vocab_size": 248320, "partial_rotary_factor": 0.25
    }),
    .traits = TRAITS(&wm_mtp_blocks, HYBRID_TRAITS, &qwen3_5),
    .parts = PARTS({wm_embedding_rules},
                   {norms},
                   {gated_attention, ATTENDS},
                   {tiled_delta_net, RECURS},
                   {wm_gated_mlp_rules},
                   {final_norm},
                   {wm_head_rules}),
    .left_out = tower_and_mtp,
    .cached = HYBRID_CACHE,
    .state = DELTA_STATE,
};

/* It has no dense layers, and so no width for them. */
static const wm_trait qwen3_5_moe = {
    .keys = KEYS({"feed_forward_length", "intermediate_size", U32, "intermediate_size",
                  WM_KEY_REPLACES}),
    .harmless = GLOBS("norm_topk_prob", "decoder_sparse_step"),
};

const wm_family wm_qwen3_5_moe = {
    .model_type = "qwen3_5_moe_text",
    .wrappers = GLOBS("qwen3_5_moe"),
    .gguf_name = "qwen35moe",
    .class_name = "Qwen3_5MoeForCausalLM",
    .tokenizer_class = "Qwen3_5Tokenizer",
    .root = "model.",
    .flags = WM_FAMILY_OWN_TOKENIZER,
    .defaults = JSON({
        "num_hidden_layers": 40, "max_position_embeddings": 32768, "hidden_size": 2048,
        "num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 256, "vocab_size": 248320,
        "partial_rotary_factor": 0.25, "moe_intermediate_size": 512, "num_local_experts": 256,
        "shared_expert_intermediate_size": 512, "num_experts_per_tok": 8
    }),
    .traits = TRAITS(&wm_mtp_blocks, HYBRID_TRAITS, &qwen3_5, EXPERT_TRAITS, &qwen3_5_moe),
    .parts = PARTS({wm_embedding_rules},
                   {norms},
                   {gated_attention, ATTENDS},
                   {tiled_delta_net, RECURS},
                   {wm_expert_rules},
                   {wm_gated_shared_expert_rules},
                   {final_norm},
                   {wm_head_rules}),
    .left_out = tower_and_mtp,
    .cached = HYBRID_CACHE,
    .state = DELTA_STATE,
};

/* ---- Qwen3-Next ---- */

/* One projection has, for each key head, its query, its key, its values and their gates. */
#define SHARE "(" VALUE_WIDTH " / linear_num_key_heads)"
#define OF_EACH_KEY_HEAD(start, count)                                   \
    REARRANGE("(linear_num_key_heads n) h", "linear_num_key_heads n h"), \
        TAKE(1, start, count), REARRANGE("linear_num_key_heads n h", "(linear_num_key_heads n) h")
#define FUSED_SHAPE CHANNELS " + " VALUE_WIDTH ", hidden_size"

static const wm_rule fused_delta_net[] = {
    {"layers.#.linear_attn.in_proj_qkvz.*", "blk.#.attn_qkv.*", FUSED_SHAPE,
     STEPS(OF_EACH_KEY_HEAD("0", "linear_key_head_dim"), PUT(0, "0", KEY_WIDTH))},
    {"layers.#.linear_attn.in_proj_qkvz.*", "blk.#.attn_qkv.*", FUSED_SHAPE,
     STEPS(OF_EACH_KEY_HEAD("linear_key_head_dim", "linear_key_head_dim"),
           PUT(0, KEY_WIDTH, KEY_WIDTH))},
    {"layers.#.linear_attn.in_proj_qkvz.*", "blk.#.attn_qkv.*", FUSED_SHAPE,
     STEPS(OF_EACH_KEY_HEAD("2 * linear_key_head_dim", SHARE),
           PUT(0, "2 * " KEY_WIDTH, VALUE_WIDTH))},
    {"layers.#.linear_attn.in_proj_qkvz.*", "blk.#.attn_gate.*", FUSED_SHAPE,
     STEPS(OF_EACH_KEY_HEAD("2 * linear_key_head_dim + " SHARE, SHARE))},
    {"layers.#.linear_attn.in_proj_qkvz.*", "blk.#.ssm_in.*", FUSED_SHAPE, NULL, WM_RULE_BACK_ONLY},
    {"layers.#.linear_attn.in_proj_ba.*", "blk.#.ssm_ba.*",
     "2 * linear_num_value_heads, hidden_size"},
    {"layers.#.linear_attn.conv1d.*", "blk.#.ssm_conv1d.*", CHANNELS ", 1, linear_conv_kernel_dim",
     STEPS(FILTERS)},
    {"layers.#.linear_attn.dt_bias", "blk.#.ssm_dt.bias", "linear_num_value_heads"},
    {"layers.#.linear_attn.A_log", "blk.#.ssm_a", "linear_num_value_heads", STEPS(NEGATIVE_EXP)},
    {"layers.#.linear_attn.norm.*", "blk.#.ssm_norm.*", "linear_value_head_dim"},
    {"layers.#.linear_attn.out_proj.*", "blk.#.ssm_out.*", "hidden_size, " VALUE_WIDTH},
    {0},
};

static const wm_trait qwen3_next = {
    .fixed = JSON({"norm_topk_prob": [true]}),
    .harmless = GLOBS("use_sliding_window"),
};

const wm_family wm_qwen3_next = {
    .model_type = "qwen3_next",
    .gguf_name = "qwen3next",
    .class_name = "Qwen3NextForCausalLM",
    .tokenizer_class = "Qwen2Tokenizer",
    .root = "model.",
    .defaults = JSON({
        "num_hidden_layers": 48, "max_position_embeddings": 32768, "hidden_size": 2048,
        "intermediate_size": 5632, "num_attention_heads": 16, "num_key_value_heads": 2,
        "head_dim": 256, "vocab_size": 151936, "partial_rotary_factor": 0.25,
        "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512,
        "num_local_experts": 512, "num_experts_per_tok": 10
    }),
    .traits = TRAITS(&wm_mtp_blocks, HYBRID_TRAITS, EXPERT_TRAITS, &wm_experts_in_every_layer,
                     &qwen3_next),
    .parts = PARTS({wm_embedding_rules},
                   {norms},
                   {gated_attention, ATTENDS},
                   {fused_delta_net, RECURS},
                   {wm_expert_rules},
                   {wm_gated_shared_expert_rules},
                   {final_norm},
                   {wm_head_rules}),
    .left_out = tower_and_mtp,
    .cached = HYBRID_CACHE,
    .state = DELTA_STATE,
};
