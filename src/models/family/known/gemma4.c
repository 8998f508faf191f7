/* Gemma 4. Its full-attention layers have larger heads than its sliding-window ones. The small
 * sizes add per-layer embeddings, and their last layers share earlier layers' KV cache. The large
 * ones use the keys as values, and one has experts beside its feed-forward. */
#include <math.h>

#include "family/known/experts.h"

static const char usual_rope[] =
    JSON({"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}});

/* ---- The two types of layer ---- */


static void recover_layers(wm_config *config)
{
    uint32_t count = config->hparams.layer_count;
    uint32_t shared = wm_key_count(config, "attention.shared_kv_layers", 0);
    uint32_t first_sliding = 0;
    bool keys_are_values = false;
    if (!count || count > WM_MAX_LAYERS) {
        return;
    }
    for (uint32_t i = count; i-- > 0;) {
        first_sliding = wm_layer_key(config, WINDOW_PATTERN, i) ? i : first_sliding;
        keys_are_values |= count - i > shared &&
                           wm_layer_has_tensor(config, "blk.#.attn_k.weight", i) &&
                           !wm_layer_has_tensor(config, "blk.#.attn_v.weight", i);
    }
    wm_recover_layer_types(config, WINDOW_PATTERN, "sliding_attention", "full_attention");
    wm_assume_count(config, "num_kv_shared_layers", shared);
    wm_assume_size(config, "intermediate_size", wm_layer_key(config, WIDTHS, 0));
    wm_assume_flag(config, "use_double_wide_mlp",
                   wm_layer_key(config, WIDTHS, 0) != wm_layer_key(config, WIDTHS, count - 1));
    wm_assume_size(config, "num_key_value_heads", wm_layer_key(config, KV_HEADS, first_sliding));
    wm_assume_flag(config, "attention_k_eq_v", keys_are_values);
    if (keys_are_values) {
        wm_assume_size(config, "num_global_key_value_heads",
                       wm_layer_key(config, KV_HEADS, count - 1));
    }
}

/* What an item of per_layer_config gives its layer, or else the usual size. */
static uint32_t size_in(wm_config *config, const wm_value *layer, const char *name, uint32_t usual)
{
    const wm_value *size = wm_value_find(layer, name);
    return size ? wm_count_in(config, size, name) : usual;
}

/* transformers 5 saves the sizes of the large heads for each layer that has them, by its number. */
static void read_global_sizes(wm_config *config, wm_hparams *hp, const wm_value *layers)
{
    const wm_value *first = layers->count ? &layers->as.members[0].value : NULL;
    uint32_t width = size_in(config, first, "head_dim", hp->usual.head_dim);
    uint32_t heads = size_in(config, first, "num_key_value_heads", hp->usual.kv_head_count);
    for (size_t i = 0; i < layers->count; i++) {
        const wm_value *layer = &layers->as.members[i].value;
        const char *digits = layers->as.members[i].key;
        size_t known = (wm_value_find(layer, "head_dim") ? 1U : 0U) +
                       (wm_value_find(layer, "num_key_value_heads") ? 1U : 0U);
        uint64_t number;
        if (!wm_parse_digits(&digits, &number) || *digits || layer->count != known ||
            size_in(config, layer, "head_dim", hp->usual.head_dim) != width ||
            size_in(config, layer, "num_key_value_heads", hp->usual.kv_head_count) != heads) {
            wm_config_fail(config, WM_ERR_UNSUPPORTED,
                           "%s has a per_layer_config that says more than one head_dim and "
                           "num_key_value_heads, which llama.cpp cannot follow. --container-only "
                           "keeps the weights as they are.", config->file);
        }
    }
    wm_set(config, "global_head_dim", wm_uint_value(width));
    hp->global_kv_count = heads;
}

static void read_layers(wm_config *config, wm_hparams *hp)
{
    const wm_value *listed = wm_value_find(config->given, "per_layer_config");
    bool keys_are_values = wm_get_flag(config, "attention_k_eq_v");
    uint32_t shared = wm_get_count(config, "num_kv_shared_layers", 0);
    hp->global_kv_count = hp->usual.kv_head_count;
    if (wm_value_type_of(listed) == WM_VALUE_OBJECT) {
        read_global_sizes(config, hp, listed);
    } else if (keys_are_values) {
        hp->global_kv_count =
            wm_get_count(config, "num_global_key_value_heads", hp->usual.kv_head_count);
    }
    wm_value *types = wm_assume_by_layer(config, "layer_types");
    for (uint32_t i = 0; types && i < hp->layer_count; i++) {
        bool slides = (i + 1) % 6 && i + 1 < hp->layer_count;
        types[i] = wm_name_value(slides ? "sliding_attention" : "full_attention");
    }
    wm_read_layer_types(config, wm_window_types);
    for (uint32_t i = 0; i < hp->layer_count; i++) {
        wm_layer_hparams *layer = &hp->layers[i];
        /* In transformers the last layer never slides, whatever its type. */
        layer->mask = i + 1 < hp->layer_count ? layer->mask : WM_MASK_FULL;
        bool slides = layer->mask == WM_MASK_SLIDING;
        layer->head_dim = layer->value_dim = slides ? hp->usual.head_dim : hp->global_head_dim;
        layer->kv_head_count = slides ? hp->usual.kv_head_count : hp->global_kv_count;
        layer->keys_are_values = keys_are_values && !slides;
        layer->shares_kv = hp->layer_count - i <= shared;
        if (layer->shares_kv && wm_get_flag(config, "use_double_wide_mlp")) {
            layer->intermediate_size = wm_size_product(2, hp->usual.intermediate_size);
        }
    }
}

static bool shares_kv(const wm_scope *at)
{
    return at->layer->shares_kv;
}

/* Whether per_layer_config has the layer, and it slides, or lacks it and it does not. */
static bool is_listed_wrongly(const wm_scope *at)
{
    const wm_value *layers = wm_value_find(at->config->given, "per_layer_config");
    bool is_listed = false;
    if (wm_value_type_of(layers) != WM_VALUE_OBJECT || !layers->count) {
        return false;
    }
    for (size_t i = 0; i < layers->count; i++) {
        const char *digits = layers->as.members[i].key;
        uint64_t number;
        is_listed |= wm_parse_digits(&digits, &number) && number == at->number;
    }
    return is_listed == wm_slides(at);
}

static void check_layers(wm_checker *check, const wm_hparams *hp)
{
    uint32_t first = wm_first_layer(check->config, shares_kv);
    wm_require_layer_types(check, "sliding_attention and full_attention");
    wm_require(check, !wm_count_layers(check->config, is_listed_wrongly),
               WM_CODE_UNSUPPORTED_SETTING,
               "has a per_layer_config for other layers than those with full attention, which "
               "llama.cpp cannot follow");
    wm_require(check, wm_divides(hp->global_kv_count, hp->head_count), WM_CODE_UNSUPPORTED_SETTING,
               "has %u heads, which the %u key heads of its layers with full attention do not "
               "divide", hp->head_count, hp->global_kv_count);
    wm_require(check,
               first == hp->layer_count ||
                   (first >= 2 && hp->layers[first - 2].mask == WM_MASK_SLIDING &&
                    hp->layers[first - 1].mask == WM_MASK_FULL),
               WM_CODE_OTHER_ANSWERS,
               "has a num_kv_shared_layers of %s, and llama.cpp needs a sliding and then a full "
               "layer just before those", wm_show(check, "num_kv_shared_layers"));
}

/* A GGUF's lists stay lists, so that they can be compared. */
static void write_layers(wm_key_writer *keys, const wm_hparams *hp)
{
    const wm_config *config = keys->config;
    wm_put_size(keys, WIDTHS, hp->usual.intermediate_size);
    if (wm_value_count(wm_config_key(config, WIDTHS)) ||
        wm_get_flag(config, "use_double_wide_mlp")) {
        wm_put_layer_counts(keys, WIDTHS, wm_intermediate_size_of);
    }
    wm_put_size(keys, KV_HEADS, hp->usual.kv_head_count);
    if (wm_value_count(wm_config_key(config, KV_HEADS)) ||
        hp->global_kv_count != hp->usual.kv_head_count) {
        wm_put_layer_counts(keys, KV_HEADS, wm_kv_heads_of);
    }
    wm_put_layer_flags(keys, WINDOW_PATTERN, wm_slides);
    wm_put_count(keys, "attention.shared_kv_layers", wm_count_layers(config, shares_kv));
}

static const wm_trait layer_types = {
    .defaults = JSON({
        "sliding_window": 512, "global_head_dim": 512, "num_global_key_value_heads": null,
        "attention_k_eq_v": false, "num_kv_shared_layers": 0, "use_double_wide_mlp": false
    }),
    .nullable = GLOBS("layer_types"),
    .bindings = BINDINGS(
        {NULL, COMPUTED, WIDTHS, WM_KEY_REPLACES},
        {NULL, COMPUTED, KV_HEADS, WM_KEY_REPLACES},
        {"global_head_dim", FIELD(global_head_dim), "attention.key_length", WM_KEY_REPLACES},
        {NULL, FIELD(global_head_dim), "attention.value_length", WM_KEY_REPLACES},
        {"head_dim", FIELD(usual.head_dim), "attention.key_length_swa"},
        {NULL, FIELD(usual.head_dim), "attention.value_length_swa"},
        {"sliding_window", FIELD(window), "attention.sliding_window"}),
    .harmless = GLOBS("per_layer_config"),
    .recover = recover_layers,
    .read = read_layers,
    .check = check_layers,
    .write = write_layers,
};

/* ---- The rest ---- */

static void read_scale(wm_config *config, wm_hparams *hp)
{
    (void)config;
    hp->embedding_scale = sqrt(hp->hidden_size);
}

static void check_causal(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check,
               hp->is_causal && !wm_setting_is(check->config, "use_bidirectional_attention", "all"),
               WM_CODE_OTHER_ANSWERS,
               "has use_bidirectional_attention = all or is_causal = false, and llama.cpp's "
               "sliding window looks only back");
}

static const wm_trait gemma4 = {
    .defaults = JSON({"final_logit_softcapping": null, "use_bidirectional_attention": null}),
    .fixed = JSON({
        "hidden_activation": ["gelu_pytorch_tanh", "gelu_new", "gelu_fast"],
        "attention_bias": [false]
    }),
    .bindings = BINDINGS(
        {"final_logit_softcapping", FIELD(logit_softcap), "final_logit_softcapping",
         WM_KEY_OPTIONAL},
        {NULL, FIELD(per_layer_size), "embedding_length_per_layer_input", WM_KEY_MAY_BE_ZERO}),
    .read = read_scale,
    .check = check_causal,
};

static void recover_extras(wm_config *config)
{
    wm_assume(config, "hidden_size_per_layer_input",
              wm_take_key(config, "embedding_length_per_layer_input"));
    wm_assume(config, "vocab_size_per_layer_input", wm_get(config, "vocab_size"));
    wm_assume_flag(config, "enable_moe_block", config->hparams.moe.expert_count);
}

static void read_extras(wm_config *config, wm_hparams *hp)
{
    hp->has_experts = wm_get_flag(config, "enable_moe_block");
    for (uint32_t i = 0; i < hp->layer_count; i++) {
        hp->layers[i].ffn = hp->has_experts ? WM_FFN_DENSE_AND_EXPERTS : WM_FFN_DENSE;
    }
}

static const wm_trait extras = {
    .defaults = JSON({
        "hidden_size_per_layer_input": 256, "vocab_size_per_layer_input": 262144,
        "enable_moe_block": false, "num_local_experts": null, "num_experts_per_tok": null,
        "moe_intermediate_size": null
    }),
    .aliases = ALIASES(
        {"num_local_experts", {"num_experts"}},
        {"num_experts_per_tok", {"top_k_experts"}},
        {"moe_intermediate_size", {"expert_intermediate_size", "moe_intermediate_size"}}),
    .bindings = BINDINGS({"hidden_size_per_layer_input", FIELD(per_layer_size)},
                         EXPERT_COUNTS(wm_has_experts),
                         {"moe_intermediate_size", FIELD(moe.expert_size),
                          "expert_feed_forward_length", 0, wm_has_experts}),
    .recover = recover_extras,
    .read = read_extras,
    .check = wm_check_used_experts,
};

/* The unified models' configs repeat these, and their code reads none. */
static const wm_trait no_extras = {
    .harmless = GLOBS("*_per_layer_input", "enable_moe_block", "*_experts", "*_intermediate_size"),
};

#define PER_LAYER "hidden_size_per_layer_input"

/* A truncated model takes the slice for its own layers. */
static const wm_rule layer_embeddings[] = {
    {"embed_tokens_per_layer.*", "per_layer_token_embd.*",
     "vocab_size, num_stored_layers * " PER_LAYER,
     STEPS(TAKE(1, "0", "num_hidden_layers * " PER_LAYER))},
    {"per_layer_model_projection.*", "per_layer_model_proj.*",
     "num_stored_layers * " PER_LAYER ", hidden_size",
     STEPS(TAKE(0, "0", "num_hidden_layers * " PER_LAYER))},
    {"per_layer_projection_norm.*", "per_layer_proj_norm.*", PER_LAYER},
    {0},
};

static const wm_rule queries[] = {
    {"layers.#.input_layernorm.*", "blk.#.attn_norm.*", "hidden_size"},
    {"layers.#.self_attn.q_proj.*", "blk.#.attn_q.*", QUERY_SHAPE},
    {"layers.#.self_attn.q_norm.*", "blk.#.attn_q_norm.*", "head_dim"},
    {0},
};

static const wm_rule key_rules[] = {
    {"layers.#.self_attn.k_proj.*", "blk.#.attn_k.*", KEY_SHAPE},
    {"layers.#.self_attn.k_norm.*", "blk.#.attn_k_norm.*", "head_dim"},
    {0},
};

static const wm_rule values[] = {
    {"layers.#.self_attn.v_proj.*", "blk.#.attn_v.*", KEY_SHAPE},
    {0},
};

static const wm_rule after_attention[] = {
    {"layers.#.self_attn.o_proj.*", "blk.#.attn_output.*", OUTPUT_SHAPE},
    {"layers.#.post_attention_layernorm.*", "blk.#.post_attention_norm.*", "hidden_size"},
    {"layers.#.pre_feedforward_layernorm.*", "blk.#.ffn_norm.*", "hidden_size"},
    {"layers.#.mlp.gate_proj.*", "blk.#.ffn_gate.*", "intermediate_size, hidden_size"},
    {"layers.#.mlp.up_proj.*", "blk.#.ffn_up.*", "intermediate_size, hidden_size"},
    {"layers.#.mlp.down_proj.*", "blk.#.ffn_down.*", "hidden_size, intermediate_size"},
    {"layers.#.post_feedforward_layernorm.*", "blk.#.post_ffw_norm.*", "hidden_size"},
    {0},
};

static const wm_rule experts[] = {
    {"layers.#.post_feedforward_layernorm_1.*", "blk.#.post_ffw_norm_1.*", "hidden_size"},
    {"layers.#.router.scale", "blk.#.ffn_gate_inp.scale", "hidden_size"},
    {"layers.#.router.proj.*", "blk.#.ffn_gate_inp.*", "num_local_experts, hidden_size"},
    {"layers.#.pre_feedforward_layernorm_2.*", "blk.#.pre_ffw_norm_2.*", "hidden_size"},
    {"layers.#.experts.gate_up_proj", "blk.#.ffn_gate_up_exps.weight",
     "num_local_experts, 2 * expert_size, hidden_size"},
    {"layers.#.experts.down_proj", "blk.#.ffn_down_exps.weight",
     "num_local_experts, hidden_size, expert_size"},
    {"layers.#.router.per_expert_scale", "blk.#.ffn_down_exps.scale", "num_local_experts"},
    {"layers.#.post_feedforward_layernorm_2.*", "blk.#.post_ffw_norm_2.*", "hidden_size"},
    {0},
};

#define EXPERT "expert_size"
#define GATE_OR_UP EXPERT ", hidden_size"
#define UNFUSED_EXPERTS(module, count, flags)                                                     \
    {"layers.#." module ".gate_proj.weight", "blk.#.ffn_gate_up_exps.weight",              \
     count GATE_OR_UP, STEPS(PUT(1, "0", EXPERT)), flags},                       \
    {"layers.#." module ".up_proj.weight", "blk.#.ffn_gate_up_exps.weight",                \
     count GATE_OR_UP, STEPS(PUT(1, EXPERT, EXPERT)), flags},                    \
    {"layers.#." module ".down_proj.weight", "blk.#.ffn_down_exps.weight",                 \
     count "hidden_size, " EXPERT, NULL, flags}

/* Quantisers store each expert apart, MLX has a stack for each projection, and so may a GGUF. */
static const wm_rule unfused_experts[] = {
    UNFUSED_EXPERTS("experts.@", "", FOREIGN),
    UNFUSED_EXPERTS("experts.switch_glu", "num_local_experts, ", MLX),
    {"layers.#.experts.gate_up_proj", "blk.#.ffn_gate_exps.weight",
     "num_local_experts, 2 * " GATE_OR_UP, STEPS(TAKE(1, "0", EXPERT)), WM_RULE_BACK_ONLY},
    {"layers.#.experts.gate_up_proj", "blk.#.ffn_up_exps.weight",
     "num_local_experts, 2 * " GATE_OR_UP, STEPS(TAKE(1, EXPERT, EXPERT)), WM_RULE_BACK_ONLY},
    {0},
};

static const wm_rule layer_inputs[] = {
    {"layers.#.per_layer_input_gate.*", "blk.#.inp_gate.*", PER_LAYER ", hidden_size"},
    {"layers.#.per_layer_projection.*", "blk.#.proj.*", "hidden_size, " PER_LAYER},
    {"layers.#.post_per_layer_input_norm.*", "blk.#.post_norm.*", "hidden_size"},
    {0},
};

static const wm_rule layer_scales[] = {
    {"layers.#.layer_scalar", "blk.#.layer_output_scale.weight", "1"},
    {0},
};

static bool has_layer_inputs(const wm_scope *at)
{
    return at->hp->per_layer_size;
}

static bool has_values(const wm_scope *at)
{
    return wm_has_own_kv(at) && !at->layer->keys_are_values;
}

static const wm_rule_group parts[] = {
    {wm_embedding_rules},
    {layer_embeddings, has_layer_inputs},
    {queries},
    {key_rules, wm_has_own_kv},
    {values, has_values},
    {after_attention},
    {experts, wm_has_experts},
    {unfused_experts, wm_has_experts},
    {layer_inputs, has_layer_inputs},
    {layer_scales},
    {wm_final_norm_rules},
    {wm_head_rules},
    {0},
};

/* The published models have unused K and V weights in the layers that share a KV cache. */
static const char *const unused[] = {
    "*layers.*.self_attn.[kv]_proj.weight", "*layers.*.self_attn.k_norm.weight",
    "blk.*.attn_[kv].weight", "blk.*.attn_k_norm.weight", NULL};
static const char *const towers[] = {"*vision_tower.*", "*audio_tower.*",     "*embed_vision.*",
                                     "*embed_audio.*",  "*vision_embedder.*", NULL};

#define GEMMA4_TRAITS                                                             \
    &wm_sizes, &wm_gqa, &wm_rms_norm, &wm_vocabulary_key, &wm_head, &layer_types, \
    &wm_proportional_rope, &gemma4
#define GEMMA4_FLAGS                                                              \
    (WM_FAMILY_ROPE_BY_TYPE | WM_FAMILY_NO_SPACE_PREFIX | WM_FAMILY_MERGED_PIECES | \
     WM_FAMILY_ENDS_UNWINDOWED)

static const wm_hparams hparams = {
    .residual = WM_RESIDUAL_SANDWICH, .qk_norm = WM_QK_NORM_PER_HEAD, .normalises_values = true,
    .attention_scale = 1, .moe.normalises = true
};

const wm_family wm_gemma4 = {
    .model_type = "gemma4_text",
    .wrappers = GLOBS("gemma4"),
    .gguf_name = "gemma4",
    .unadapted = GLOBS("per_layer_model_proj.*", "*.ffn_down_exps.*"),
    .class_name = "Gemma4ForCausalLM",
    .root = "model.",
    .flags = GEMMA4_FLAGS,
    .hparams = &hparams,
    .defaults = JSON({
        "num_hidden_layers": 30, "max_position_embeddings": 131072, "hidden_size": 2304,
        "intermediate_size": 9216, "num_attention_heads": 8, "num_key_value_heads": 4,
        "head_dim": 256, "vocab_size": 262144, "tie_word_embeddings": true
    }),
    .rope_parameters = usual_rope,
    .traits = TRAITS(GEMMA4_TRAITS, &extras),
    .parts = parts,
    .buffers = unused,
    .left_out = towers,
};

/* Its GGUF is read as the row above. */
const wm_family wm_gemma4_unified = {
    .model_type = "gemma4_unified_text",
    .wrappers = GLOBS("gemma4_unified"),
    .gguf_name = "gemma4",
    .class_name = "Gemma4UnifiedForCausalLM",
    .root = "model.",
    .flags = GEMMA4_FLAGS,
    .hparams = &hparams,
    .defaults = JSON({
        "num_hidden_layers": 30, "max_position_embeddings": 262144, "hidden_size": 2304,
        "intermediate_size": 9216, "num_attention_heads": 8, "num_key_value_heads": 4,
        "head_dim": 256, "vocab_size": 262144, "tie_word_embeddings": true, "sliding_window": 1024
    }),
    .rope_parameters = usual_rope,
    .traits = TRAITS(GEMMA4_TRAITS, &no_extras),
    .parts = parts,
    .buffers = unused,
    .left_out = towers,
};
