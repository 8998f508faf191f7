/* GLM's projectors: a tower like Qwen2.5-VL's, a convolution that merges patches, and an MLP. */
#include "family/known/qwen_vision.h"

static const wm_trait tower = {
    .defaults = JSON({
        "num_hidden_layers": 24, "image_size": 336, "patch_size": 14, "layer_norm_eps": 1e-5,
        "hidden_act": "silu"
    }),
    .aliases = ALIASES({"layer_norm_eps", {"rms_norm_eps"}}),
    .bindings = BINDINGS({"attention_bias", FIELD(attention_bias)}),
};

static const wm_rule biased[] = {
    {"patch_embed.proj.bias", "v.patch_embd.bias", "hidden_size"},
    {"downsample.*", "mm.patch_merger.*", "text_hidden_size, hidden_size, 2, 2"},
    {"merger.post_projection_norm.*", "mm.post_norm.*", "text_hidden_size"},
    {0},
};

static const wm_rule unbiased[] = {
    {"post_layernorm.*", "v.post_ln.*", "hidden_size"},
    {"merger.proj.*", "mm.model.fc.*", "text_hidden_size, text_hidden_size"},
    {"merger.gate_proj.*", "mm.gate.*", "projector_size, text_hidden_size"},
    {"merger.up_proj.*", "mm.up.*", "projector_size, text_hidden_size"},
    {"merger.down_proj.*", "mm.down.*", "text_hidden_size, projector_size"},
    {0},
};

static const wm_rule qkv[] = {{"blocks.#.attn.qkv.*", "v.blk.#.attn_qkv.*", FUSED_SHAPE}, {0}};

static const wm_rule after_attention[] = {
    {"blocks.#.attn.proj.*", "v.blk.#.attn_out.*", SQUARE},
    {"blocks.#.mlp.gate_proj.*", "v.blk.#.ffn_gate.*", UP_SHAPE},
    {"blocks.#.mlp.up_proj.*", "v.blk.#.ffn_up.*", UP_SHAPE},
    {"blocks.#.mlp.down_proj.*", "v.blk.#.ffn_down.*", DOWN_SHAPE},
    {0},
};

#define GLM_PARTS                                                                        \
    {wm_two_frames}, {wm_block_norms}, {biased, .bias = WM_BIAS_ALWAYS}, {unbiased},     \
    {qkv, .bias = WM_BIAS_ATTENTION}

/* ---- GLM-4.1V ---- */

static const wm_trait glm4v = {
    .defaults = JSON({"projector_size": 13696}),
    .aliases = ALIASES({"intermediate_size", {"out_hidden_size"}},
                       {"projector_size", {"intermediate_size"}}),
    .bindings = BINDINGS({"projector_size", FIELD(vision.projector_size)}),
    .read = wm_read_positions,
};

/* Its limits count the pixels of both frames. */
static void check_tokens(wm_checker *check, const wm_hparams *hp)
{
    uint64_t pixels = 2 * (uint64_t)wm_pixels_per_token(hp);
    uint32_t least = wm_quotient(wm_get_count(check->config, "size.shortest_edge", 0), pixels);
    uint32_t most = wm_quotient(wm_get_count(check->config, "size.longest_edge", 0), pixels);
    wm_require_tokens(check, least, most, 8, 4096);
}

static const wm_trait glm4v_images = {
    .defaults = JSON({"size.shortest_edge": 12544, "size.longest_edge": 11760000}),
    .check = check_tokens,
};

const wm_projector wm_glm4v_projector = {
    .name = "GLM-4.1V's projector",
    .wrappers = GLOBS("glm4v"),
    .tensors = wm_visual_tensors,
    .hparams = HPARAMS(.vision.type = "glm4v", .vision.merge_size = 2, CLIP_NORMALISATION),
    .defaults = JSON({
        "hidden_size": 1536, "intermediate_size": 4096, "num_attention_heads": 12,
        "attention_bias": false
    }),
    .traits = {TRAITS(&wm_vision_wrapper),
               TRAITS(&wm_vision_tower, &wm_axial_rope, &wm_qwen_tower, &tower, &glm4v),
               TRAITS(&wm_qwen_images, &glm4v_images, &wm_image_processor),
               TRAITS(&wm_processor)},
    .parts = PARTS(GLM_PARTS, {after_attention},
                   {RULES({"post_conv_layernorm.*", "v.norm_embd.*", "hidden_size"},
                          {"embeddings.position_embedding.*", "v.position_embd.*",
                           "num_positions, hidden_size"})}),
};

/* ---- GLM-5 Next ---- */

static void write_clamp(wm_key_writer *keys, const wm_hparams *hp)
{
    (void)hp;
    wm_put_real(keys, "vision.swiglu_clamp", wm_value_float(wm_get(keys->config, "swiglu_limit")));
}

static const wm_trait glm5 = {
    .defaults = JSON({"projection_intermediate_size": 10240, "swiglu_limit": 10.0}),
    .bindings = BINDINGS({"projection_intermediate_size", FIELD(vision.projector_size)},
                         {NULL, FIELD(vision.merge_size), "vision.spatial_merge_size"}),
    .write = write_clamp,
};

static void read_limits(wm_config *config, wm_hparams *hp)
{
    uint32_t pixels = wm_pixels_per_token(hp);
    hp->vision.min_pixels = wm_size_product(wm_get_count(config, "min_image_tokens", 0), pixels);
    hp->vision.max_pixels = wm_size_product(wm_get_count(config, "max_image_tokens", 0), pixels);
}

static const wm_trait glm5_images = {
    .defaults = JSON({"min_image_tokens": 16, "max_image_tokens": 8000}),
    .fixed = JSON({"patch_expand_factor": [1]}),
    /* A placeholder. */
    .harmless = GLOBS("size.longest_edge"),
    .read = read_limits,
};

const wm_projector wm_glm5_next_projector = {
    .name = "GLM-5 Next's projector",
    .wrappers = GLOBS("glm5_next"),
    .tensors = wm_visual_tensors,
    .hparams = HPARAMS(.vision.type = "glm5v", .vision.merge_size = 2, CLIP_NORMALISATION),
    .defaults = JSON({
        "hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16,
        "attention_bias": true
    }),
    .traits = {TRAITS(&wm_vision_wrapper),
               TRAITS(&wm_vision_tower, &wm_axial_rope, &wm_qwen_tower, &tower, &glm5),
               TRAITS(&wm_qwen_images, &glm5_images, &wm_pixel_limits, &wm_image_processor),
               TRAITS(&wm_processor)},
    .parts = PARTS(GLM_PARTS, {after_attention, .bias = WM_BIAS_ATTENTION},
                   {RULES({"blocks.#.attn.q_norm.*", "v.blk.#.attn_q_norm.*", "head_dim"},
                          {"blocks.#.attn.k_norm.*", "v.blk.#.attn_k_norm.*", "head_dim"})}),
};
