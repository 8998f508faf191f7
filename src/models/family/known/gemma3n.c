/* Gemma 3n: Gemma 4's per-layer embeddings and shared KV cache, with four residual streams (AltUp)
 * and a low-rank branch beside the attention (LAuReL). llama.cpp has no key for most of that, and
 * assumes what the published models have. */
#include <math.h>

#include "family/known/common.h"
#include "family/names.h"

enum {
    LAYERS_WITH_KEYS = 20,
    SPARSE_LAYERS = 10,
    MAX_KEY_VALUES = 1 << 26
};

#define SPARSITY 0.95
#define PATTERN "activation_sparsity_pattern"

static uint32_t assumed_shared_count(const wm_hparams *hp)
{
    return hp->layer_count > LAYERS_WITH_KEYS ? hp->layer_count - LAYERS_WITH_KEYS : 0;
}

static void recover(wm_config *config)
{
    wm_value *pattern = wm_assume_by_layer(config, PATTERN);
    for (uint32_t i = 0; pattern && i < config->hparams.layer_count; i++) {
        pattern[i] = wm_float_value(i < SPARSE_LAYERS ? SPARSITY : 0);
    }
    wm_assume_size(config, "intermediate_size", wm_layer_key(config, WIDTHS, 0));
    wm_assume_count(config, "num_kv_shared_layers", assumed_shared_count(&config->hparams));
    wm_assume(config, "vocab_size_per_layer_input", wm_get(config, "vocab_size"));
    wm_assume_real(config, "rope_local_base_freq", 10000);
}

static void read_layers(wm_config *config, wm_hparams *hp)
{
    const char *name = "intermediate_size";
    uint32_t shared = wm_get_count(config, "num_kv_shared_layers", 0);
    hp->embedding_scale = sqrt(hp->hidden_size);
    for (uint32_t i = 0; i < hp->layer_count; i++) {
        hp->layers[i].shares_kv = hp->layer_count - i <= shared;
        hp->layers[i].intermediate_size =
            wm_count_in(config, wm_item_of(config, wm_get(config, name), i, name), name);
    }
    hp->usual.intermediate_size = hp->layer_count ? hp->layers[0].intermediate_size : 0;
}

static bool has_other_width(const wm_scope *at)
{
    return at->layer->intermediate_size != at->hp->usual.intermediate_size;
}

static bool shares_otherwise(const wm_scope *at)
{
    bool shares = at->number >= LAYERS_WITH_KEYS;
    return at->layer->shares_kv != shares ||
           (shares && (at->hp->layers[LAYERS_WITH_KEYS - 2].mask != WM_MASK_SLIDING ||
                       at->hp->layers[LAYERS_WITH_KEYS - 1].mask != WM_MASK_FULL));
}

static bool has_assumed_sparsity(wm_config *config)
{
    const wm_value *pattern = wm_get(config, PATTERN);
    bool is_assumed = pattern || config->hparams.stored_layer_count > SPARSE_LAYERS;
    for (uint32_t i = 0; pattern && i < config->hparams.layer_count; i++) {
        double sparsity = wm_value_float(wm_item_of(config, pattern, i, PATTERN));
        is_assumed &= fabs(sparsity - (i < SPARSE_LAYERS ? SPARSITY : 0)) < 1e-6;
    }
    return is_assumed;
}

static void check_layers(wm_checker *check, const wm_hparams *hp)
{
    (void)hp;
    wm_require(check, !wm_count_layers(check->config, has_other_width),
               WM_CODE_UNSUPPORTED_SETTING,
               "has an intermediate_size that varies by layer, and llama.cpp has one for all");
    wm_require(check, !wm_count_layers(check->config, shares_otherwise), WM_CODE_OTHER_ANSWERS,
               "has a num_kv_shared_layers of %s, and in llama.cpp all after the first %d share "
               "the keys of a sliding and then a full layer just before them",
               wm_show(check, "num_kv_shared_layers"), LAYERS_WITH_KEYS);
    wm_require(check, has_assumed_sparsity(check->config), WM_CODE_OTHER_ANSWERS,
               "has another " PATTERN " than %g in the first %d layers, as llama.cpp assumes",
               SPARSITY, SPARSE_LAYERS);
}

/* A GGUF's list stays a list, so that it can be compared. */
static void write_widths(wm_key_writer *keys, const wm_hparams *hp)
{
    wm_put_size(keys, WIDTHS, hp->usual.intermediate_size);
    if (wm_value_count(wm_config_key(keys->config, WIDTHS))) {
        wm_put_layer_counts(keys, WIDTHS, wm_intermediate_size_of);
    }
}

static wm_status add_for_shared_layers(const wm_hparams *hp, wm_catalog *draft,
                                       const wm_tensor *tensor, const char *name, wm_error *error)
{
    for (uint32_t i = 0; i < hp->layer_count; i++) {
        if (hp->layers[i].shares_kv) {
            TRY(wm_catalog_append_as(draft, tensor, wm_expand_name(name, i, 0, false).text, error));
        }
    }
    return WM_STATUS_OK;
}

/* llama.cpp loads keys and values for every layer, also where it uses none. */
static wm_status add_unused_keys(const wm_config *config, wm_catalog *draft, wm_error *error)
{
    const wm_hparams *hp = &config->hparams;
    const int64_t shape[] = {wm_size_product(hp->usual.kv_head_count, hp->usual.head_dim),
                             hp->hidden_size};
    uint32_t count = wm_size_product((uint32_t)shape[0], hp->hidden_size);
    if (!count || count > MAX_KEY_VALUES) {
        return wm_fail_setting(config, "head_dim", error);
    }
    float *zeros = ARENA_ARRAY(draft->arena, float, count);
    TRY_ALLOC(zeros, error);
    wm_tensor *matrix;
    wm_tensor *norm;
    wm_owner *owner = draft->settings->owner;
    TRY(wm_make_constant(draft->arena, owner, "of zeros", zeros, count, &matrix, error));
    TRY(wm_make_reinterpreted(draft->arena, matrix, WM_DTYPE_F32, shape, 2, &matrix, error));
    TRY(wm_make_constant(draft->arena, owner, "of zeros", zeros, hp->usual.head_dim, &norm, error));
    TRY(add_for_shared_layers(hp, draft, matrix, "blk.#.attn_k.weight", error));
    TRY(add_for_shared_layers(hp, draft, matrix, "blk.#.attn_v.weight", error));
    return add_for_shared_layers(hp, draft, norm, "blk.#.attn_k_norm.weight", error);
}

static const wm_trait gemma3n = {
    .defaults = JSON({
        "rope_local_base_freq": 1e4, "vocab_size_per_layer_input": 262144,
        "num_kv_shared_layers": 15, "activation_sparsity_pattern": null
    }),
    .fixed = JSON({
        "hidden_activation": ["gelu_pytorch_tanh", "gelu_new", "gelu_fast"],
        "attention_bias": [false], "final_logit_softcapping": [30.0],
        "hidden_size_per_layer_input": [256], "laurel_rank": [64], "altup_num_inputs": [4],
        "altup_active_idx": [0], "altup_correct_scale": [true]
    }),
    .bindings = BINDINGS(
        {NULL, COMPUTED, WIDTHS, WM_KEY_REPLACES},
        {"rope_local_base_freq", FIELD(rope.freq_base_swa), "rope.freq_base_swa"},
        {"vocab_size_per_layer_input", FIELD(per_layer_vocab_size)},
        {"hidden_size_per_layer_input", FIELD(per_layer_size), "embedding_length_per_layer_input",
         WM_KEY_OPTIONAL}),
    /* For training, or read by neither transformers nor llama.cpp. */
    .harmless = GLOBS("altup_coef_clip", "altup_lr_multiplier", "query_pre_attn_scalar", "altup.*",
                      "activation_sparsity_scale", "attention.shared_kv_layers",
                      "final_logit_softcapping"),
    .recover = recover,
    .read = read_layers,
    .check = check_layers,
    .write = write_widths,
    .add_tensors = add_unused_keys,
    .added = GLOBS("blk.*.attn_[kv].weight", "blk.*.attn_k_norm.weight"),
};

#define PER_LAYER "hidden_size_per_layer_input"
#define STACKED(module, target, number)                                \
    {module "." #number ".weight", target, "hidden_size, hidden_size", \
     STEPS(REARRANGE("o i", "1 o i"), PUT(0, #number, "1"))}
#define FOR_OTHER_STREAMS(module, target) \
    STACKED(module, target, 0), STACKED(module, target, 1), STACKED(module, target, 2)

/* transformers gives the first row to the tokens of images and sounds, which have none. */
static const wm_rule embeddings[] = {
    {"embed_tokens_per_layer.*", "per_layer_token_embd.*",
     "vocab_size_per_layer_input, num_stored_layers * " PER_LAYER,
     STEPS(TAKE(1, "0", "num_hidden_layers * " PER_LAYER), PAD_ROWS("vocab_size_per_layer_input", "vocab_size"))},
    {"per_layer_model_projection.*", "per_layer_model_proj.*",
     "num_stored_layers * " PER_LAYER ", hidden_size",
     STEPS(TAKE(0, "0", "num_hidden_layers * " PER_LAYER))},
    {"per_layer_projection_norm.*", "per_layer_proj_norm.*", PER_LAYER},
    FOR_OTHER_STREAMS("altup_projections", "altup_proj.weight"),
    FOR_OTHER_STREAMS("altup_unembed_projections", "altup_unembd_proj.weight"),
    {0},
};

static const wm_rule keys_and_values[] = {
    {"layers.#.self_attn.k_proj.*", "blk.#.attn_k.*", KEY_SHAPE},
    {"layers.#.self_attn.k_norm.*", "blk.#.attn_k_norm.*", "head_dim"},
    {"layers.#.self_attn.v_proj.*", "blk.#.attn_v.*", KEY_SHAPE},
    {0},
};

static const wm_rule layers[] = {
    {"layers.#.altup.router_norm.*", "blk.#.altup_router_norm.*", "hidden_size"},
    {"layers.#.altup.modality_router.*", "blk.#.altup_router.*", "4, hidden_size"},
    {"layers.#.altup.prediction_coefs.*", "blk.#.altup_predict_coef.*", "16, 4"},
    {"layers.#.input_layernorm.*", "blk.#.attn_norm.*", "hidden_size"},
    {"layers.#.laurel.linear_left.*", "blk.#.laurel_l.*", "64, hidden_size"},
    {"layers.#.laurel.linear_right.*", "blk.#.laurel_r.*", "hidden_size, 64"},
    {"layers.#.laurel.post_laurel_norm.*", "blk.#.laurel_post_norm.*", "hidden_size"},
    {"layers.#.self_attn.q_proj.*", "blk.#.attn_q.*", QUERY_SHAPE},
    {"layers.#.self_attn.q_norm.*", "blk.#.attn_q_norm.*", "head_dim"},
    {"layers.#.self_attn.o_proj.*", "blk.#.attn_output.*", OUTPUT_SHAPE},
    {"layers.#.post_attention_layernorm.*", "blk.#.post_attention_norm.*", "hidden_size"},
    {"layers.#.pre_feedforward_layernorm.*", "blk.#.ffn_norm.*", "hidden_size"},
    {"layers.#.post_feedforward_layernorm.*", "blk.#.post_ffw_norm.*", "hidden_size"},
    {"layers.#.altup.correction_coefs.*", "blk.#.altup_correct_coef.*", "4, 4"},
    {"layers.#.altup.correct_output_scale", "blk.#.altup_correct_scale.weight", "hidden_size"},
    {"layers.#.per_layer_input_gate.*", "blk.#.inp_gate.*", PER_LAYER ", hidden_size"},
    {"layers.#.per_layer_projection.*", "blk.#.proj.*", "hidden_size, " PER_LAYER},
    {"layers.#.post_per_layer_input_norm.*", "blk.#.post_norm.*", "hidden_size"},
    {0},
};

const wm_family wm_gemma3n_text = {
    .model_type = "gemma3n_text",
    .wrappers = GLOBS("gemma3n"),
    .gguf_name = "gemma3n",
    .class_name = "Gemma3nForCausalLM",
    .tokenizer_class = "GemmaTokenizer",
    .root = "model.",
    .flags = WM_FAMILY_ROPE_BY_TYPE | WM_FAMILY_NO_SPACE_PREFIX,
    .hparams = HPARAMS(.residual = WM_RESIDUAL_SANDWICH, .qk_norm = WM_QK_NORM_PER_HEAD,
                       .normalises_values = true, .attention_scale = 1, .layer_period = 5),
    .defaults = JSON({
        "num_hidden_layers": 35, "max_position_embeddings": 32768, "hidden_size": 2048,
        "intermediate_size": 16384, "num_attention_heads": 8, "num_key_value_heads": 2,
        "head_dim": 256, "vocab_size": 262400, "sliding_window": 512, "rope_theta": 1e6,
        "tie_word_embeddings": true
    }),
    .traits = TRAITS(ROTARY_DECODER, &wm_periodic_window, &wm_rope_scaling, &gemma3n),
    .parts = PARTS({wm_embedding_rules},
                   {embeddings},
                   {layers},
                   {keys_and_values, wm_has_own_kv},
                   {wm_gated_mlp_rules},
                   {wm_final_norm_rules},
                   {wm_head_rules}),
    .buffers = GLOBS("*layers.*.self_attn.[kv]_proj.weight", "*layers.*.self_attn.k_norm.weight"),
    .left_out = GLOBS("*vision_tower.*", "*audio_tower.*", "*embed_vision.*", "*embed_audio.*"),
    .unadapted = GLOBS("per_layer_*", "altup_*", "*.altup_router.*"),
    .unrunnable = "AltUp's residual streams",
};
