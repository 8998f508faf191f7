/* Gemma 4. Its full-attention layers have larger heads than its sliding-window ones. The small
 * sizes add per-layer embeddings, and their last layers share earlier layers' KV cache. The large
 * ones use the keys as values, and one has experts beside its feed-forward. */
#include <float.h>
#include <math.h>

#include "family/formula.h"
#include "family/known/common.h"
#include "family/known/divisors.h"

/* ---- RoPE ---- */

/* The full-attention heads rotate only their first frequencies. llama.cpp takes a divisor for each
 * frequency, and a huge one disables its rotation. */
#define NO_ROTATION 1e30F

static wm_status add_divisors(const wm_config *config, wm_catalog *draft, wm_error *error)
{
    wm_scope scope = {.config = config, .error = error};
    int64_t count;
    double fraction;
    double factor;
    TRY(wm_evaluate_count(&scope, "global_head_dim / 2", &count));
    TRY(wm_evaluate_real(&scope, "$turning_share", &fraction));
    TRY(wm_evaluate_real(&scope, "$slowing", &factor));
    if (count > WM_MAX_FREQUENCIES || !(factor >= FLT_MIN && factor <= FLT_MAX)) {
        return wm_fail_setting(&scope, wm_text_of("rope_parameters"));
    }
    wm_divisors divisors = {.count = count};
    for (int64_t i = 0; i < count; i++) {
        bool rotates = (double)i < floor(fraction * (double)count);
        divisors.items[i] = rotates ? (float)factor : NO_ROTATION;
    }
    return wm_add_divisors(draft, WM_DIVISORS, &divisors, error);
}

static wm_status recover_rope(wm_config *config, wm_error *error)
{
    wm_divisors divisors;
    TRY(wm_read_divisors(config, WM_DIVISORS, &divisors, error));
    uint64_t count = (uint64_t)divisors.count;
    bool fits = count > 0;
    float factor = divisors.items[0];
    uint64_t rotated = 0;
    for (uint64_t i = 0; fits && i < count; i++) {
        float divisor = divisors.items[i];
        rotated += rotated == i && divisor == factor;
        fits = i < rotated ? divisor > 0 && divisor < NO_ROTATION : divisor >= NO_ROTATION;
    }
    if (!fits) {
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "%s has no " WM_DIVISORS " that a rope of transformers gives. Leave out "
                    "--target to keep llama.cpp's names.",
                    config->file);
    }
    if (factor != 1) {
        TRY(wm_config_set(config, "rope_scaling.factor", wm_float_value((double)factor), error));
    }
    /* transformers multiplies and rounds down, which must give the count again. */
    double fraction = (double)rotated / (double)count;
    if (fraction * (double)count < (double)rotated) {
        fraction = nextafter(fraction, 1);
    }
    return wm_config_set(config, "partial_rotary_factor", wm_float_value(fraction), error);
}

static const wm_trait proportional_rope = {
    .defaults = JSON({
        "rope_theta": 1e6, "rope_local_base_freq": 1e4, "partial_rotary_factor": 1.0,
        "rope_scaling.rope_type": "default", "rope_scaling.factor": null,
        "$rope_parameters": {
            "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}
        }
    }),
    .derived = DEFINITIONS(
        {"$turning_share", "rope_scaling.rope_type == 'default' ? 1 : partial_rotary_factor"},
        {"$slowing", "rope_scaling.rope_type == 'default' ? 1 : rope_scaling.factor ?? 1"}),
    .recovered = DEFINITIONS({"rope_scaling.rope_type", "'proportional'"},
                             {"rope_theta", "10000.0"},
                             {"rope_local_base_freq", "10000.0"}),
    .keys = KEYS({"rope.dimension_count", "(global_head_dim)", U32},
                 {"rope.dimension_count_swa", "(head_dim)", U32},
                 {"rope.freq_base", "rope_theta", F32},
                 {"rope.freq_base_swa", "rope_local_base_freq", F32}),
    .checks = CHECKS({"contains(['proportional', 'default'], rope_scaling.rope_type)",
                      WM_CODE_OTHER_ANSWERS,
                      "has {rope_scaling.rope_type} rope scaling, which weightmap does not convert "
                      "for this family"}),
    .harmless = GLOBS("rope_scaling", "rope_parameters"),
    .add_tensors = add_divisors,
    .recover = recover_rope,
    .added = GLOBS(WM_DIVISORS),
};

/* ---- The two types of layer ---- */

/* What per_layer_config gives a layer, or else what the config gives all. */
static wm_value size_in(const wm_config *config, const wm_value *layer, const char *name)
{
    const wm_value *size = wm_value_find(layer, name);
    size = size ? size : wm_config_get(config, name);
    return size ? *size : (wm_value){0};
}

/* transformers 5 saves the sizes of the large heads for each layer that has them, by its number. */
static wm_status read_layer_sizes(wm_config *config, wm_error *error)
{
    const wm_value *layers = wm_value_find(config->given, "per_layer_config");
    if (wm_value_type_of(layers) != WM_VALUE_OBJECT) {
        return WM_STATUS_OK;
    }
    const wm_value *first = layers->count ? &layers->as.members[0].value : NULL;
    wm_value width = size_in(config, first, "head_dim");
    wm_value heads = size_in(config, first, "num_key_value_heads");
    wm_value *numbers = ARENA_ARRAY(config->arena, wm_value, layers->count);
    TRY_ALLOC(numbers, error);
    for (size_t i = 0; i < layers->count; i++) {
        const wm_value *layer = &layers->as.members[i].value;
        const char *digits = layers->as.members[i].key;
        wm_value its_width = size_in(config, layer, "head_dim");
        wm_value its_heads = size_in(config, layer, "num_key_value_heads");
        size_t known = (wm_value_find(layer, "head_dim") ? 1U : 0U) +
                       (wm_value_find(layer, "num_key_value_heads") ? 1U : 0U);
        uint64_t number;
        if (!wm_parse_digits(&digits, &number) || *digits || layer->count != known ||
            !wm_values_equal(&its_width, &width) || !wm_values_equal(&its_heads, &heads)) {
            return FAIL(error, WM_ERR_UNSUPPORTED,
                        "%s has a per_layer_config that says more than one head_dim and "
                        "num_key_value_heads, which llama.cpp cannot follow. --container-only "
                        "keeps the weights as they are.",
                        config->file);
        }
        numbers[i] = wm_uint_value(number);
    }
    TRY(wm_config_set(config, "global_head_dim", width, error));
    TRY(wm_config_set(config, "$global_heads", heads, error));
    return wm_config_set(config, "$listed_layers", wm_array_value(numbers, layers->count), error);
}

#define PATTERN "@attention.sliding_window_pattern"
#define KEY_HEADS "@attention.head_count_kv"
#define WIDTHS "@feed_forward_length"
#define HAS_KEYS "layer < $first_shared"
#define LAST "[num_hidden_layers - 1]"

static const wm_trait layer_types = {
    .defaults = JSON({
        "sliding_window": 512, "global_head_dim": 512, "num_global_key_value_heads": null,
        "attention_k_eq_v": false, "num_kv_shared_layers": 0, "use_double_wide_mlp": false
    }),
    .derived = DEFINITIONS(
        {"layer_types", "(layer + 1) % 6 && layer + 1 < num_hidden_layers ? 'sliding_attention' : "
                        "'full_attention'"},
        /* In transformers the last layer never slides, whatever its type. */
        {"$slides", "layer_types[layer] == 'sliding_attention' && layer + 1 < num_hidden_layers"},
        {"$first_shared", "num_hidden_layers - num_kv_shared_layers"},
        {"$global_heads",
         "(attention_k_eq_v ? num_global_key_value_heads : null) ?? num_key_value_heads"},
        {"$key_heads", "$slides[layer] ? num_key_value_heads : $global_heads"},
        {"$head", "$slides[layer] ? head_dim : global_head_dim"},
        {"$width", "intermediate_size * (layer >= $first_shared && use_double_wide_mlp ? 2 : 1)"}),
    .recovered = DEFINITIONS(
        {"layer_types", PATTERN "[layer] ? 'sliding_attention' : 'full_attention'"},
        {"num_kv_shared_layers", "@attention.shared_kv_layers ?? 0"},
        {"intermediate_size", WIDTHS "[0]"},
        {"use_double_wide_mlp", WIDTHS "[0] != " WIDTHS LAST},
        {"num_key_value_heads",
         KEY_HEADS "[any(" PATTERN "[layer]) ? first(" PATTERN "[layer]) : 0]"},
        {"attention_k_eq_v", "any(layer < num_hidden_layers - num_kv_shared_layers && "
                             "has('blk.#.attn_k.weight') && !has('blk.#.attn_v.weight'))"},
        {"num_global_key_value_heads", "attention_k_eq_v ? " KEY_HEADS LAST " : null"},
        {"$has_key_list", "length(" KEY_HEADS ") > 0"},
        {"$has_width_list", "length(" WIDTHS ") > 0"}),
    .keys = KEYS(
        {"feed_forward_length", "(intermediate_size)", U32, NULL, WM_KEY_REPLACES},
        {"feed_forward_length", "$width[layer]", WM_DTYPE_I32,
         "$has_width_list ?? use_double_wide_mlp", WM_KEY_REPLACES | WM_KEY_BY_LAYER},
        {"attention.head_count_kv", "(num_key_value_heads)", U32, NULL, WM_KEY_REPLACES},
        {"attention.head_count_kv", "$key_heads[layer]", WM_DTYPE_I32,
         "$has_key_list || $global_heads != num_key_value_heads",
         WM_KEY_REPLACES | WM_KEY_BY_LAYER},
        {"attention.key_length", "global_head_dim", U32, NULL, WM_KEY_REPLACES},
        {"attention.value_length", "(global_head_dim)", U32, NULL, WM_KEY_REPLACES},
        {"attention.key_length_swa", "head_dim", U32},
        {"attention.value_length_swa", "(head_dim)", U32},
        {"attention.sliding_window", "sliding_window", U32},
        {"attention.sliding_window_pattern", "$slides[layer]", FLAG, NULL, WM_KEY_BY_LAYER},
        {"attention.shared_kv_layers", "count(layer >= $first_shared)", U32, NULL,
         WM_KEY_MAY_BE_ZERO}),
    .checks = CHECKS(
        {"all(contains(['sliding_attention', 'full_attention'], layer_types[layer]))",
         WM_CODE_UNSUPPORTED_SETTING,
         "has a type of layer that llama.cpp lacks for this architecture"},
        {"!$listed_layers || all(contains($listed_layers, layer) != $slides[layer])",
         WM_CODE_UNSUPPORTED_SETTING,
         "has a per_layer_config for other layers than those with full attention, which llama.cpp "
         "cannot follow"},
        {"num_attention_heads % $global_heads == 0", WM_CODE_UNSUPPORTED_SETTING,
         "has {num_attention_heads} heads, which the {$global_heads} key heads of its layers with "
         "full attention do not divide"},
        {"$first_shared >= num_hidden_layers || ($first_shared >= 2 && "
         "$slides[$first_shared - 2] && !$slides[$first_shared - 1])",
         WM_CODE_OTHER_ANSWERS,
         "has a num_kv_shared_layers of {num_kv_shared_layers}, and llama.cpp needs a sliding and "
         "then a full layer just before those"}),
    .harmless = GLOBS("per_layer_config"),
    .read = read_layer_sizes,
};

/* ---- The rest ---- */

static const wm_trait gemma4 = {
    .defaults = JSON({"final_logit_softcapping": null, "use_bidirectional_attention": null}),
    .fixed = JSON({
        "hidden_activation": ["gelu_pytorch_tanh", "gelu_new", "gelu_fast"],
        "attention_bias": [false]
    }),
    .keys = KEYS({"final_logit_softcapping", "final_logit_softcapping", F32,
                  "final_logit_softcapping"},
                 {"embedding_length_per_layer_input", "hidden_size_per_layer_input ?? 0", U32, NULL,
                  WM_KEY_MAY_BE_ZERO}),
    .checks = CHECKS({"use_bidirectional_attention != 'all' && is_causal != false",
                      WM_CODE_OTHER_ANSWERS,
                      "has use_bidirectional_attention = all or is_causal = false, and llama.cpp's "
                      "sliding window looks only back"}),
};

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
    .derived = DEFINITIONS({"$stored_layers", "num_hidden_layers"}),
    .recovered = DEFINITIONS({"hidden_size_per_layer_input", "@embedding_length_per_layer_input"},
                             {"vocab_size_per_layer_input", "vocab_size"},
                             {"enable_moe_block", "!!num_local_experts"}),
    .keys = KEYS({"expert_count", "num_local_experts", U32, "enable_moe_block"},
                 {"expert_used_count", "num_experts_per_tok", U32, "enable_moe_block"},
                 {"expert_feed_forward_length", "moe_intermediate_size", U32, "enable_moe_block"}),
    .checks = CHECKS({"!enable_moe_block || num_experts_per_tok <= num_local_experts",
                      WM_CODE_UNSUPPORTED_SETTING,
                      "has a top_k_experts of {num_experts_per_tok}, and only {num_local_experts} "
                      "experts"}),
};

/* The unified models' configs repeat these, and their code reads none. */
static const wm_trait no_extras = {
    .harmless = GLOBS("*_per_layer_input", "enable_moe_block", "*_experts", "*_intermediate_size"),
};

#define PER_LAYER "hidden_size_per_layer_input"
#define KEYS_SHAPE "$key_heads[layer] * $head[layer], hidden_size"

/* A truncated model takes the slice for its own layers. */
static const wm_rule layer_embeddings[] = {
    {"embed_tokens_per_layer.*", "per_layer_token_embd.*",
     "vocab_size, $stored_layers * " PER_LAYER,
     STEPS(TAKE(1, "0", "num_hidden_layers * " PER_LAYER))},
    {"per_layer_model_projection.*", "per_layer_model_proj.*",
     "$stored_layers * " PER_LAYER ", hidden_size",
     STEPS(TAKE(0, "0", "num_hidden_layers * " PER_LAYER))},
    {"per_layer_projection_norm.*", "per_layer_proj_norm.*", PER_LAYER},
    {0},
};

static const wm_rule queries[] = {
    {"layers.#.input_layernorm.*", "blk.#.attn_norm.*", "hidden_size"},
    {"layers.#.self_attn.q_proj.*", "blk.#.attn_q.*",
     "num_attention_heads * $head[layer], hidden_size"},
    {"layers.#.self_attn.q_norm.*", "blk.#.attn_q_norm.*", "$head[layer]"},
    {0},
};

static const wm_rule keys[] = {
    {"layers.#.self_attn.k_proj.*", "blk.#.attn_k.*", KEYS_SHAPE},
    {"layers.#.self_attn.k_norm.*", "blk.#.attn_k_norm.*", "$head[layer]"},
    {0},
};

static const wm_rule values[] = {
    {"layers.#.self_attn.v_proj.*", "blk.#.attn_v.*", KEYS_SHAPE},
    {0},
};

static const wm_rule after_attention[] = {
    {"layers.#.self_attn.o_proj.*", "blk.#.attn_output.*",
     "hidden_size, num_attention_heads * $head[layer]"},
    {"layers.#.post_attention_layernorm.*", "blk.#.post_attention_norm.*", "hidden_size"},
    {"layers.#.pre_feedforward_layernorm.*", "blk.#.ffn_norm.*", "hidden_size"},
    {"layers.#.mlp.gate_proj.*", "blk.#.ffn_gate.*", "$width[layer], hidden_size"},
    {"layers.#.mlp.up_proj.*", "blk.#.ffn_up.*", "$width[layer], hidden_size"},
    {"layers.#.mlp.down_proj.*", "blk.#.ffn_down.*", "hidden_size, $width[layer]"},
    {"layers.#.post_feedforward_layernorm.*", "blk.#.post_ffw_norm.*", "hidden_size"},
    {0},
};

static const wm_rule experts[] = {
    {"layers.#.post_feedforward_layernorm_1.*", "blk.#.post_ffw_norm_1.*", "hidden_size"},
    {"layers.#.router.scale", "blk.#.ffn_gate_inp.scale", "hidden_size"},
    {"layers.#.router.proj.*", "blk.#.ffn_gate_inp.*", "num_local_experts, hidden_size"},
    {"layers.#.pre_feedforward_layernorm_2.*", "blk.#.pre_ffw_norm_2.*", "hidden_size"},
    {"layers.#.experts.gate_up_proj", "blk.#.ffn_gate_up_exps.weight",
     "num_local_experts, 2 * moe_intermediate_size, hidden_size"},
    {"layers.#.experts.down_proj", "blk.#.ffn_down_exps.weight",
     "num_local_experts, hidden_size, moe_intermediate_size"},
    {"layers.#.router.per_expert_scale", "blk.#.ffn_down_exps.scale", "num_local_experts"},
    {"layers.#.post_feedforward_layernorm_2.*", "blk.#.post_ffw_norm_2.*", "hidden_size"},
    {0},
};

#define EXPERT "moe_intermediate_size"
#define GATE_OR_UP EXPERT ", hidden_size"
#define UNFUSED_EXPERTS(module, count)                                                     \
    {"layers.#." module ".gate_proj.weight", "blk.#.ffn_gate_up_exps.weight",              \
     count GATE_OR_UP, STEPS(PUT(1, "0", EXPERT)), FOREIGN},                       \
    {"layers.#." module ".up_proj.weight", "blk.#.ffn_gate_up_exps.weight",                \
     count GATE_OR_UP, STEPS(PUT(1, EXPERT, EXPERT)), FOREIGN},                    \
    {"layers.#." module ".down_proj.weight", "blk.#.ffn_down_exps.weight",                 \
     count "hidden_size, " EXPERT, NULL, FOREIGN}

/* Quantisers store each expert apart, MLX has a stack for each projection, and so may a GGUF. */
static const wm_rule unfused_experts[] = {
    UNFUSED_EXPERTS("experts.@", ""),
    UNFUSED_EXPERTS("experts.switch_glu", "num_local_experts, "),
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

static const wm_rule_group parts[] = {
    {wm_embedding_rules},
    {layer_embeddings, PER_LAYER},
    {queries},
    {keys, HAS_KEYS},
    {values, HAS_KEYS " && ($slides[layer] || !attention_k_eq_v)"},
    {after_attention},
    {experts, "enable_moe_block"},
    {unfused_experts, "enable_moe_block"},
    {layer_inputs, PER_LAYER},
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
    &proportional_rope, &gemma4
#define GEMMA4_FLAGS                                                              \
    (WM_FAMILY_ROPE_BY_TYPE | WM_FAMILY_SCALED_TOKENS | WM_FAMILY_MERGED_PIECES | \
     WM_FAMILY_ENDS_UNWINDOWED)
#define CACHED HAS_KEYS " ? 2 * $key_heads[layer] * $head[layer] : 0"
#define WINDOW "$slides[layer] ? sliding_window : 0"

const wm_family wm_gemma4 = {
    .model_type = "gemma4_text",
    .wrappers = GLOBS("gemma4"),
    .gguf_name = "gemma4",
    .unadapted = GLOBS("per_layer_model_proj.*", "*.ffn_down_exps.*"),
    .class_name = "Gemma4ForCausalLM",
    .root = "model.",
    .flags = GEMMA4_FLAGS,
    .defaults = JSON({
        "num_hidden_layers": 30, "max_position_embeddings": 131072, "hidden_size": 2304,
        "intermediate_size": 9216, "num_attention_heads": 8, "num_key_value_heads": 4,
        "head_dim": 256, "vocab_size": 262144, "tie_word_embeddings": true
    }),
    .traits = TRAITS(GEMMA4_TRAITS, &extras),
    .parts = parts,
    .buffers = unused,
    .left_out = towers,
    .cached = CACHED,
    .window = WINDOW,
};

/* Its GGUF is read as the row above. */
const wm_family wm_gemma4_unified = {
    .model_type = "gemma4_unified_text",
    .wrappers = GLOBS("gemma4_unified"),
    .gguf_name = "gemma4",
    .class_name = "Gemma4UnifiedForCausalLM",
    .root = "model.",
    .flags = GEMMA4_FLAGS,
    .defaults = JSON({
        "num_hidden_layers": 30, "max_position_embeddings": 262144, "hidden_size": 2304,
        "intermediate_size": 9216, "num_attention_heads": 8, "num_key_value_heads": 4,
        "head_dim": 256, "vocab_size": 262144, "tie_word_embeddings": true, "sliding_window": 1024
    }),
    .traits = TRAITS(GEMMA4_TRAITS, &no_extras),
    .parts = parts,
    .buffers = unused,
    .left_out = towers,
    .cached = CACHED,
    .window = WINDOW,
};
