/* Gemma 4's projectors. Images keep their aspect ratio, and are scaled to a budget of tokens. */
#include "family/known/vision.h"

/* llama.cpp requires an image size, but uses each image's own. */
#define GEMMA4_HPARAMS(name) \
    HPARAMS(.vision.type = (name), .vision.image_size = 224, .vision.image_std = {1, 1, 1})

static const wm_trait wrapper = {.harmless = GLOBS("vision_soft_tokens_per_image")};

static const wm_trait pooling = {
    .defaults = JSON({"patch_size": 16, "pooling_kernel_size": 3}),
    .bindings = BINDINGS(
        {"pooling_kernel_size", FIELD(vision.merge_size), "vision.projector.scale_factor"}),
};

static void check_budget(wm_checker *check, const wm_hparams *hp)
{
    uint32_t tokens = wm_get_count(check->config, "max_soft_tokens", 0);
    wm_require_towers_size(check, "patch_size", hp->vision.patch_size);
    wm_require_towers_size(check, "pooling_kernel_size", hp->vision.merge_size);
    wm_require_tokens(check, tokens, tokens, 70, 1120);
}

static const wm_trait budget = {
    .defaults = JSON({
        "do_normalize": false, "patch_size": 16, "pooling_kernel_size": 3, "max_soft_tokens": 280
    }),
    .harmless = GLOBS("size"),
    .check = check_budget,
};

static const wm_trait *const images[] = {&budget, &wm_image_processor, NULL};

/* These are for sound. */
static const wm_trait processor = {.harmless = GLOBS("feature_extractor", "audio_*")};

/* ---- With a tower ---- */

static void check_heads(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check,
               wm_size_product(hp->usual.head_dim, hp->head_count) == hp->hidden_size &&
                   wm_get_count(check->config, "num_key_value_heads", 0) == hp->head_count,
               WM_CODE_UNSUPPORTED_SETTING,
               "has a vision tower whose %u heads share keys, or do not make up its width of %u",
               hp->head_count, hp->hidden_size);
}

static const wm_trait tower = {
    .defaults = JSON({
        "head_dim": 64, "num_key_value_heads": 12, "position_embedding_size": 10240,
        "use_clipped_linears": false, "standardize": false
    }),
    .fixed = JSON({
        "hidden_act": ["gelu_pytorch_tanh", "gelu", "gelu_new", "gelu_fast"], "rope_theta": [100],
        "rope_scaling.rope_type": ["axial", "default"]
    }),
    .aliases = ALIASES({"hidden_act", {"hidden_activation"}}, {"layer_norm_eps", {"rms_norm_eps"}}),
    .bindings = BINDINGS({"position_embedding_size", FIELD(vision.position_count)},
                         {"head_dim", FIELD(usual.head_dim)}),
    /* transformers' tower reads none of these. */
    .harmless = GLOBS("rope_scaling", "rope_parameters", "attention_bias", "global_head_dim",
                      "default_output_length", "max_position_embeddings"),
    .check = check_heads,
};

#define LINEARS(EACH)                                  \
    EACH("self_attn.q_proj", "attn_q", SQUARE)         \
    EACH("self_attn.k_proj", "attn_k", SQUARE)         \
    EACH("self_attn.v_proj", "attn_v", SQUARE)         \
    EACH("self_attn.o_proj", "attn_out", SQUARE)       \
    EACH("mlp.gate_proj", "ffn_gate", UP_SHAPE)        \
    EACH("mlp.up_proj", "ffn_up", UP_SHAPE)            \
    EACH("mlp.down_proj", "ffn_down", DOWN_SHAPE)
#define WEIGHT(source, target, shape) \
    {"encoder.layers.#." source ".linear.*", "v.blk.#." target ".*", shape},
/* A linear layer may clamp its input and its output, by four scalars. */
#define BOUND(source, target, bound) \
    {"encoder.layers.#." source bound, "v.blk.#." target bound, "", STEPS(REARRANGE("", "1"))},
#define BOUNDS(source, target, shape)                                           \
    BOUND(source, target, ".input_min") BOUND(source, target, ".input_max")     \
    BOUND(source, target, ".output_min") BOUND(source, target, ".output_max")

static const wm_rule rules[] = {
    {"patch_embedder.input_proj.weight", "v.patch_embd.weight", PIXELS_SHAPE, AS_CONVOLUTION},
    {"patch_embedder.position_embedding_table", "v.position_embd.weight",
     "2, num_positions, hidden_size"},
    {"encoder.layers.#.input_layernorm.*", "v.blk.#.ln1.*", "hidden_size"},
    {"encoder.layers.#.self_attn.q_norm.*", "v.blk.#.attn_q_norm.*", "head_dim"},
    {"encoder.layers.#.self_attn.k_norm.*", "v.blk.#.attn_k_norm.*", "head_dim"},
    {"encoder.layers.#.post_attention_layernorm.*", "v.blk.#.attn_post_norm.*", "hidden_size"},
    {"encoder.layers.#.pre_feedforward_layernorm.*", "v.blk.#.ln2.*", "hidden_size"},
    {"encoder.layers.#.post_feedforward_layernorm.*", "v.blk.#.ffn_post_norm.*", "hidden_size"},
    LINEARS(WEIGHT)
    {"embed_vision.embedding_projection.*", "mm.input_projection.*",
     "text_hidden_size, hidden_size"},
    {0},
};

static const wm_rule bounds[] = {LINEARS(BOUNDS) {0}};

static bool is_clipped(const wm_scope *at)
{
    return wm_get_flag(at->config, "use_clipped_linears");
}

static bool is_standardised(const wm_scope *at)
{
    return wm_get_flag(at->config, "standardize");
}

const wm_projector wm_gemma4_projector = {
    .name = "Gemma 4's projector",
    .wrappers = GLOBS("gemma4"),
    .tensors = GLOBS("*vision_tower.*", "*embed_vision.*"),
    .hparams = GEMMA4_HPARAMS("gemma4v"),
    .defaults = JSON({
        "num_hidden_layers": 16, "hidden_size": 768, "intermediate_size": 3072,
        "num_attention_heads": 12, "layer_norm_eps": 1e-6, "hidden_act": "gelu_pytorch_tanh"
    }),
    .traits = {TRAITS(&wm_vision_wrapper, &wrapper),
               TRAITS(&wm_vision_tower, &pooling, &tower),
               images,
               TRAITS(&wm_processor, &processor)},
    .parts = PARTS({rules}, {bounds, is_clipped},
                   {RULES({"std_bias", "v.std_bias", "hidden_size"},
                          {"std_scale", "v.std_scale", "hidden_size"}), is_standardised}),
};

/* ---- Unified: each token is a linear function of its pixels ---- */

static void write_no_layers(wm_key_writer *keys, const wm_hparams *hp)
{
    wm_put_flag(keys, "has_vision_encoder", true);
    wm_put_text(keys, "projector_type", hp->vision.type);
    wm_put_count(keys, "vision.feed_forward_length", 0);
    wm_put_count(keys, "vision.block_count", 0);
    wm_put_count(keys, "vision.attention.head_count", 0);
}

static const wm_trait embedder = {
    .defaults = JSON({"mm_embed_dim": 3840, "mm_posemb_size": 1120, "rms_norm_eps": 1e-6}),
    .bindings = BINDINGS({NULL, FIELD(vision.text_size), "vision.projection_dim"},
                         {NULL, FIELD(vision.image_size), "vision.image_size"},
                         {"patch_size", FIELD(vision.patch_size), "vision.patch_size"},
                         {"mm_embed_dim", FIELD(hidden_size), "vision.embedding_length"},
                         {"rms_norm_eps", FIELD(norm_eps), "vision.attention.layer_norm_epsilon"},
                         {"mm_posemb_size", FIELD(vision.position_count)}),
    /* They follow from the others. */
    .harmless = GLOBS("output_proj_dims", "model_patch_size", "num_soft_tokens"),
    .write = write_no_layers,
};

#define TOKEN_VALUES "3 * patch_size * patch_size * merge_size * merge_size"
/* As published, or as transformers names them in memory. */
#define EMBEDDER(root, projection)                                                                \
    RULES({root "patch_ln1.*", "v.patch_norm.1.*", TOKEN_VALUES,                                  \
           STEPS(REARRANGE("(n 3)", "(3 n)"))},                                                   \
          {root "patch_dense.weight", "v.patch_embd.weight", "hidden_size, " TOKEN_VALUES,        \
           STEPS(REARRANGE("o (n 3)", "o (3 n)"))},                                               \
          {root "patch_dense.bias", "v.patch_embd.bias", "hidden_size"},                          \
          {root "patch_ln2.*", "v.patch_norm.2.*", "hidden_size"},                                \
          {root "pos_embedding", "v.position_embd.weight", "num_positions, 2, hidden_size",       \
           STEPS(REARRANGE("n 2 o", "2 n o"))},                                                   \
          {root "pos_norm.*", "v.patch_norm.3.*", "hidden_size"},                                 \
          {projection "embedding_projection.weight", "mm.input_projection.weight",                \
           "text_hidden_size, hidden_size"})

const wm_projector wm_gemma4_unified_projector = {
    .name = "Gemma 4's projector",
    .wrappers = GLOBS("gemma4_unified"),
    .tensors = GLOBS("*vision_embedder.*", "*embed_vision.*"),
    .hparams = GEMMA4_HPARAMS("gemma4uv"),
    .traits = {TRAITS(&wm_vision_wrapper, &wrapper),
               TRAITS(&embedder, &pooling),
               images,
               TRAITS(&wm_processor, &processor)},
    .parts = PARTS({EMBEDDER("vision_embedder.", "embed_vision."), .bias = WM_BIAS_ALWAYS},
                   {EMBEDDER("embed_vision.", "embed_vision.multimodal_embedder."),
                    .bias = WM_BIAS_ALWAYS, .flags = WM_RULE_VARIANT}),
};
