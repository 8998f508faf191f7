/* Qwen3.5 and Qwen3-Next. Most of their layers are Gated DeltaNet, in which several value heads
 * share a key head; the others have attention, usually at a fixed interval. RMSNorm multiplies by 1
 * + weight, except inside the DeltaNet. */
#include "family/known/qwen_hybrid.h"

#include "base/checked.h"

#define RECURRENT "attention.recurrent_layers"

static void recover_delta_net(wm_config *config)
{
    const wm_hparams *hp = &config->hparams;
    wm_assume_size(config, "linear_value_head_dim",
                   wm_quotient(hp->ssm.inner_size, hp->ssm.head_count));
    if (wm_value_count(wm_take_key(config, RECURRENT))) {
        wm_recover_layer_types(config, RECURRENT, "linear_attention", "full_attention");
    }
    wm_assume(config, "full_attention_interval", wm_take_key(config, "full_attention_interval"));
}

static void read_delta_net(wm_config *config, wm_hparams *hp)
{
    hp->ssm.inner_size = wm_size_product(hp->ssm.head_count, hp->ssm.head_dim);
    wm_read_periodic_layers(
        config, DELTA_NET_TYPES,
        wm_get(config, "layer_types") ? 0 : wm_get_count(config, "full_attention_interval", 0));
    hp->layer_period = wm_key_count(config, "full_attention_interval", hp->layer_period);
}

static void check_delta_net(wm_checker *check, const wm_hparams *hp)
{
    const wm_ssm_hparams *ssm = &hp->ssm;
    wm_require_layer_types(check, "linear_attention and full_attention");
    wm_require(check, hp->is_periodic, WM_CODE_NEWER_RUNTIME,
               "has layer_types with no interval" NEEDS_NEWER);
    wm_require_to_run(check, hp->norm_eps <= 1e-4, WM_CODE_OTHER_ANSWERS,
                      "has an rms_norm_eps of %g, which llama.cpp also uses for the queries and "
                      "keys of the delta nets, where transformers has 1e-06", hp->norm_eps);
    wm_require(check, ssm->state_size == ssm->head_dim, WM_CODE_WILL_NOT_LOAD,
               "has a linear_key_head_dim and a linear_value_head_dim that differ, and llama.cpp "
               "has one size for both");
    wm_require(check, wm_divides(ssm->group_count, ssm->head_count), WM_CODE_UNSUPPORTED_SETTING,
               "has %u linear_num_value_heads, which its linear_num_key_heads of %u does not "
               "divide", ssm->head_count, ssm->group_count);
}

static void write_delta_net(wm_key_writer *keys, const wm_hparams *hp)
{
    if (!hp->is_periodic) {
        wm_put_layer_flags(keys, RECURRENT, wm_recurs);
    }
}

const wm_trait wm_delta_net = {
    .defaults = JSON({
        "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
        "linear_num_key_heads": 16, "linear_num_value_heads": 32, "full_attention_interval": 4
    }),
    .nullable = GLOBS("layer_types"),
    .bindings = BINDINGS({"linear_conv_kernel_dim", FIELD(ssm.conv_kernel), "ssm.conv_kernel"},
                         {"linear_key_head_dim", FIELD(ssm.state_size), "ssm.state_size"},
                         {"linear_num_key_heads", FIELD(ssm.group_count), "ssm.group_count"},
                         {"linear_num_value_heads", FIELD(ssm.head_count), "ssm.time_step_rank"},
                         {"linear_value_head_dim", FIELD(ssm.head_dim)},
                         {NULL, FIELD(ssm.inner_size), "ssm.inner_size", WM_KEY_READ_BACK},
                         {NULL, FIELD(layer_period), "full_attention_interval"}),
    .recover = recover_delta_net,
    .read = read_delta_net,
    .check = check_delta_net,
    .write = write_delta_net,
};

const wm_trait wm_unbiased_attention = {.fixed = JSON({"attention_bias": [false]})};

static const wm_rule norms[] = {
    {"layers.#.input_layernorm.*", "blk.#.attn_norm.*", "hidden_size", STEPS(PLUS_ONE)},
    {"layers.#.post_attention_layernorm.*", "blk.#.post_attention_norm.*", "hidden_size",
     STEPS(PLUS_ONE)},
    {0},
};

/* Each head's query is followed by a gate for its output. */
const wm_rule wm_gated_attention_rules[] = {
    {"layers.#.self_attn.q_proj.*", "blk.#.attn_q.*", "2 * " QUERY_SHAPE},
    {"layers.#.self_attn.k_proj.*", "blk.#.attn_k.*", KEY_SHAPE},
    {"layers.#.self_attn.v_proj.*", "blk.#.attn_v.*", KEY_SHAPE},
    {"layers.#.self_attn.q_norm.*", "blk.#.attn_q_norm.*", "head_dim", STEPS(PLUS_ONE)},
    {"layers.#.self_attn.k_norm.*", "blk.#.attn_k_norm.*", "head_dim", STEPS(PLUS_ONE)},
    {"layers.#.self_attn.o_proj.*", "blk.#.attn_output.*", OUTPUT_SHAPE},
    {0},
};

/* Qwen3-Next has an MTP layer, and does not count it. */
const wm_trait wm_qwen_mtp = {
    .defaults = JSON({"num_nextn_predict_layers": 1}),
    .aliases = ALIASES({"num_nextn_predict_layers", {"mtp_num_hidden_layers"}}),
};

static const wm_rule mtp_rules[] = {
    {"mtp.pre_fc_norm_embedding.*", "blk.#.nextn.enorm.*", "hidden_size", STEPS(PLUS_ONE)},
    {"mtp.pre_fc_norm_hidden.*", "blk.#.nextn.hnorm.*", "hidden_size", STEPS(PLUS_ONE)},
    {"mtp.fc.*", "blk.#.nextn.eh_proj.*", EH_PROJ_SHAPE},
    {"mtp.norm.*", "blk.#.nextn.shared_head_norm.*", "hidden_size", STEPS(PLUS_ONE)},
    {0},
};

#define MTP_PARTS(...) PARTS(IN_MTP(mtp_rules), IN_MTP(norms), IN_MTP(wm_gated_attention_rules), __VA_ARGS__)

const char *const wm_qwen_tower_and_mtp[] = {"visual.*", "*.visual.*", "mtp.*", "*.mtp.*", NULL};

/* ---- Qwen3.5 ---- */

static void recover_sections(wm_config *config)
{
    const wm_value *stored = wm_take_key(config, "rope.dimension_sections");
    const wm_value *first =
        wm_value_count(stored) >= 3 ? wm_item_of(config, stored, 0, "mrope_section") : NULL;
    if (first && stored->type == WM_VALUE_ARRAY) {
        wm_set(config, "rope_scaling.mrope_section", wm_array_value(first, 3));
    }
}

static void read_sections(wm_config *config, wm_hparams *hp)
{
    (void)hp;
    wm_read_rope_sections(config, wm_get(config, "rope_scaling.mrope_section"));
}

/* Interleaved M-RoPE: three position ids, which are equal for text, take the frequencies in turn.
 * llama.cpp does not rotate a frequency whose section is used up. */
static void check_sections(wm_checker *check, const wm_hparams *hp)
{
    const uint32_t *sections = hp->rope.sections;
    uint64_t total = (uint64_t)sections[0] + sections[1] + sections[2];
    uint64_t turns = wm_min(total, hp->rope.dims / 2);
    wm_require_to_run(check,
                      turns && total <= hp->usual.head_dim && (turns + 2) / 3 <= sections[0] &&
                          (turns + 1) / 3 <= sections[1] && turns / 3 <= sections[2],
                      WM_CODE_OTHER_ANSWERS,
                      "has an mrope_section of %s, and llama.cpp needs three even sections that "
                      "fit in a head", wm_show(check, "rope_scaling.mrope_section"));
}

const wm_trait wm_qwen3_5_settings = {
    .defaults = JSON({
        "rope_scaling.mrope_section": [11, 11, 10], "rope_scaling.mrope_interleaved": null
    }),
    /* transformers reads none of these. */
    .harmless = GLOBS("attn_output_gate", "mlp_only_layers", "mtp_use_dedicated_embeddings"),
    .recover = recover_sections,
    .read = read_sections,
    .check = check_sections,
    .write = wm_put_rope_sections,
};

/* transformers keeps together the value heads of one key head. llama.cpp has the first of each key
 * head, then the second of each, and so on. */
#define GROUPED(size) "(ssm_groups n " size ")"
#define TILED(size) "(n ssm_groups " size ")"
#define TILE_HEADS REARRANGE(GROUPED("") " ...", TILED("") " ...")
#define TILE_ROWS REARRANGE(GROUPED("ssm_head_dim") " ...", TILED("ssm_head_dim") " ...")
#define TILE_COLUMNS REARRANGE("h " GROUPED("ssm_head_dim"), "h " TILED("ssm_head_dim"))

/* Of the channels, only those of the values move. */
#define KEY_WIDTH "ssm_groups * ssm_state_size"
#define QUERIES_AND_KEYS TAKE(0, "0", "2 * " KEY_WIDTH), PUT(0, "0", "2 * " KEY_WIDTH)
#define PUT_VALUES PUT(0, "2 * " KEY_WIDTH, "ssm_inner_size")
#define VALUES TAKE(0, "2 * " KEY_WIDTH, "ssm_inner_size"), TILE_ROWS, PUT_VALUES
#define FILTERS_SHAPE "ssm_channels, 1, conv_kernel"

const wm_rule wm_tiled_delta_net_rules[] = {
    {"layers.#.linear_attn.in_proj_qkv.*", "blk.#.attn_qkv.*", "ssm_channels, hidden_size",
     STEPS(QUERIES_AND_KEYS)},
    {"layers.#.linear_attn.in_proj_qkv.*", "blk.#.attn_qkv.*", "ssm_channels, hidden_size",
     STEPS(VALUES)},
    {"layers.#.linear_attn.in_proj_z.*", "blk.#.attn_gate.*", "ssm_inner_size, hidden_size",
     STEPS(TILE_ROWS)},
    {"layers.#.linear_attn.in_proj_a.*", "blk.#.ssm_alpha.*", "ssm_heads, hidden_size",
     STEPS(TILE_HEADS)},
    {"layers.#.linear_attn.in_proj_b.*", "blk.#.ssm_beta.*", "ssm_heads, hidden_size",
     STEPS(TILE_HEADS)},
    {"layers.#.linear_attn.conv1d.*", "blk.#.ssm_conv1d.*", FILTERS_SHAPE,
     STEPS(FILTERS, QUERIES_AND_KEYS)},
    {"layers.#.linear_attn.conv1d.*", "blk.#.ssm_conv1d.*", FILTERS_SHAPE, STEPS(FILTERS, VALUES)},
    {"layers.#.linear_attn.dt_bias", "blk.#.ssm_dt.bias", "ssm_heads", STEPS(TILE_HEADS)},
    {"layers.#.linear_attn.A_log", "blk.#.ssm_a", "ssm_heads", STEPS(TILE_HEADS, NEGATIVE_EXP)},
    {"layers.#.linear_attn.norm.*", "blk.#.ssm_norm.*", "ssm_head_dim"},
    {"layers.#.linear_attn.out_proj.*", "blk.#.ssm_out.*", "hidden_size, ssm_inner_size",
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
    .flags = WM_FAMILY_TENSOR_SCALES | WM_FAMILY_OWN_TOKENIZER,
    .hparams = HPARAMS(HYBRID_HPARAMS, .ssm.tiles_heads = true),
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 32768, "hidden_size": 4096,
        "intermediate_size": 12288, "num_attention_heads": 16, "num_key_value_heads": 4,
        "head_dim": 256, "vocab_size": 248320, "partial_rotary_factor": 0.25
    }),
    .traits = TRAITS(&wm_qwen_mtp, &wm_mtp, HYBRID_TRAITS, &wm_qwen3_5_settings),
    .parts = PARTS({wm_embedding_rules},
                   {norms},
                   {wm_gated_attention_rules, wm_attends},
                   {wm_tiled_delta_net_rules, wm_recurs},
                   {wm_gated_mlp_rules},
                   {wm_plus_one_final_norm_rules},
                   {wm_head_rules}),
    .mtp_parts = MTP_PARTS(IN_MTP(wm_gated_mlp_rules)),
    .left_out = wm_qwen_tower_and_mtp,
};

/* It has no dense layers, and so no width for them. */
const wm_trait wm_no_dense_width = {
    .bindings = BINDINGS({"intermediate_size", FIELD(usual.intermediate_size),
                          "feed_forward_length", WM_KEY_OPTIONAL | WM_KEY_REPLACES}),
    .harmless = GLOBS("norm_topk_prob", "decoder_sparse_step"),
};

const wm_family wm_qwen3_5_moe = {
    .model_type = "qwen3_5_moe_text",
    .wrappers = GLOBS("qwen3_5_moe"),
    .gguf_name = "qwen35moe",
    .class_name = "Qwen3_5MoeForCausalLM",
    .tokenizer_class = "Qwen3_5Tokenizer",
    .root = "model.",
    .flags = WM_FAMILY_TENSOR_SCALES | WM_FAMILY_OWN_TOKENIZER,
    .hparams = HPARAMS(HYBRID_HPARAMS, .ssm.tiles_heads = true),
    .defaults = JSON({
        "num_hidden_layers": 40, "max_position_embeddings": 32768, "hidden_size": 2048,
        "num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 256, "vocab_size": 248320,
        "partial_rotary_factor": 0.25, "moe_intermediate_size": 512, "num_local_experts": 256,
        "shared_expert_intermediate_size": 512, "num_experts_per_tok": 8
    }),
    .traits = TRAITS(&wm_qwen_mtp, &wm_mtp, HYBRID_TRAITS, &wm_qwen3_5_settings, EXPERT_TRAITS, &wm_no_dense_width),
    .parts = PARTS({wm_embedding_rules},
                   {norms},
                   {wm_gated_attention_rules, wm_attends},
                   {wm_tiled_delta_net_rules, wm_recurs},
                   {wm_expert_rules},
                   {wm_gated_shared_expert_rules},
                   {wm_plus_one_final_norm_rules},
                   {wm_head_rules}),
    .mtp_parts = MTP_PARTS(IN_MTP(wm_expert_rules), IN_MTP(wm_gated_shared_expert_rules)),
    .left_out = wm_qwen_tower_and_mtp,
};

/* ---- Qwen3-Next ---- */

/* One projection has, for each key head, its query, its key, its values and their gates. */
#define OF_EACH_KEY_HEAD(start, count)                                  \
    REARRANGE("(ssm_groups n) h", "ssm_groups n h"), TAKE(1, start, count), \
        REARRANGE("ssm_groups n h", "(ssm_groups n) h")
#define FUSED_SHAPE "ssm_channels + ssm_inner_size, hidden_size"

static const wm_rule fused_delta_net[] = {
    {"layers.#.linear_attn.in_proj_qkvz.*", "blk.#.attn_qkv.*", FUSED_SHAPE,
     STEPS(OF_EACH_KEY_HEAD("0", "ssm_state_size"), PUT(0, "0", KEY_WIDTH))},
    {"layers.#.linear_attn.in_proj_qkvz.*", "blk.#.attn_qkv.*", FUSED_SHAPE,
     STEPS(OF_EACH_KEY_HEAD("ssm_state_size", "ssm_state_size"), PUT(0, KEY_WIDTH, KEY_WIDTH))},
    {"layers.#.linear_attn.in_proj_qkvz.*", "blk.#.attn_qkv.*", FUSED_SHAPE,
     STEPS(OF_EACH_KEY_HEAD("2 * ssm_state_size", "ssm_group_size"), PUT_VALUES)},
    {"layers.#.linear_attn.in_proj_qkvz.*", "blk.#.attn_gate.*", FUSED_SHAPE,
     STEPS(OF_EACH_KEY_HEAD("2 * ssm_state_size + ssm_group_size", "ssm_group_size"))},
    {"layers.#.linear_attn.in_proj_qkvz.*", "blk.#.ssm_in.*", FUSED_SHAPE, NULL, WM_RULE_BACK_ONLY},
    {"layers.#.linear_attn.in_proj_ba.*", "blk.#.ssm_ba.*", "2 * ssm_heads, hidden_size"},
    {"layers.#.linear_attn.conv1d.*", "blk.#.ssm_conv1d.*", FILTERS_SHAPE, STEPS(FILTERS)},
    {"layers.#.linear_attn.dt_bias", "blk.#.ssm_dt.bias", "ssm_heads"},
    {"layers.#.linear_attn.A_log", "blk.#.ssm_a", "ssm_heads", STEPS(NEGATIVE_EXP)},
    {"layers.#.linear_attn.norm.*", "blk.#.ssm_norm.*", "ssm_head_dim"},
    {"layers.#.linear_attn.out_proj.*", "blk.#.ssm_out.*", "hidden_size, ssm_inner_size"},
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
    .flags = WM_FAMILY_MTP_APART,
    .hparams = HPARAMS(HYBRID_HPARAMS),
    .defaults = JSON({
        "num_hidden_layers": 48, "max_position_embeddings": 32768, "hidden_size": 2048,
        "intermediate_size": 5632, "num_attention_heads": 16, "num_key_value_heads": 2,
        "head_dim": 256, "vocab_size": 151936, "partial_rotary_factor": 0.25,
        "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512,
        "num_local_experts": 512, "num_experts_per_tok": 10
    }),
    .traits = TRAITS(&wm_qwen_mtp, &wm_mtp, HYBRID_TRAITS, EXPERT_TRAITS, &wm_experts_in_every_layer,
                     &qwen3_next),
    .parts = PARTS({wm_embedding_rules},
                   {norms},
                   {wm_gated_attention_rules, wm_attends},
                   {fused_delta_net, wm_recurs},
                   {wm_expert_rules},
                   {wm_gated_shared_expert_rules},
                   {wm_plus_one_final_norm_rules},
                   {wm_head_rules}),
    .mtp_parts = MTP_PARTS(IN_MTP(wm_expert_rules), IN_MTP(wm_gated_shared_expert_rules)),
    .left_out = wm_qwen_tower_and_mtp,
};
