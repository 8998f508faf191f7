/* Kimi K2.5's projector, whose tower is a MoonViT. Images are padded to whole tokens. */
#include "family/known/vision.h"

static const wm_trait wrapper = {
    .fixed = JSON({"projection_layer_norm_eps": [1e-5]}),
    /* The first must be the tower's size, as a shape shows. The others are for the processor. */
    .harmless = GLOBS("projection_hidden_size", "use_unified_vision_chunk", "video_placeholder",
                      "ignore_index"),
};

static void read_grid(wm_config *config, wm_hparams *hp)
{
    const char *merge = "merge_kernel_size";
    hp->vision.merge_size =
        wm_count_in(config, wm_item_of(config, wm_get(config, merge), 0, merge), merge);
    hp->vision.image_size = wm_size_product(hp->vision.position_count, hp->vision.patch_size);
}

static void check_squares(wm_checker *check, const wm_hparams *hp)
{
    const wm_value *merge = wm_get(check->config, "merge_kernel_size");
    wm_require(check, wm_value_uint(wm_value_item(merge, 1, NULL)) == hp->vision.merge_size,
               WM_CODE_UNSUPPORTED_SETTING,
               "has the merge_kernel_size %s, where llama.cpp needs a square",
               wm_show(check, "merge_kernel_size"));
}

/* The second names, and the fixed settings, are those of the published code. */
static const wm_trait tower = {
    .defaults = JSON({"pos_emb_height": 64, "merge_kernel_size": [2, 2]}),
    .fixed = JSON({
        "merge_type": ["sd2_tpool"], "mm_projector_type": ["patchmerger"],
        "pos_emb_type": ["divided_fixed"], "projector_hidden_act": ["gelu"],
        "projector_ln_eps": [1e-5], "norm_type": ["layernorm"]
    }),
    .aliases = ALIASES({"hidden_size", {"hidden_size", "vt_hidden_size"}},
                       {"intermediate_size", {"intermediate_size", "vt_intermediate_size"}},
                       {"num_attention_heads", {"num_attention_heads", "vt_num_attention_heads"}},
                       {"num_hidden_layers", {"num_hidden_layers", "vt_num_hidden_layers"}},
                       {"pos_emb_height", {"pos_emb_height", "init_pos_emb_height"}}),
    /* The positions are a square grid, and this is its side. */
    .bindings = BINDINGS({"pos_emb_height", FIELD(vision.position_count)},
                         {NULL, FIELD(vision.merge_size), "vision.projector.scale_factor"}),
    /* These are for video, or the shapes show them. */
    .harmless = GLOBS("*pos_emb_time", "video_attn_type", "*pos_emb_width", "mm_hidden_size",
                      "text_hidden_size"),
    .read = read_grid,
    .check = check_squares,
};

static void read_limits(wm_config *config, wm_hparams *hp)
{
    uint32_t pixels = wm_size_product(hp->vision.patch_size, hp->vision.patch_size);
    /* llama.cpp takes the most only together with a least, which it then does not use. */
    hp->vision.min_pixels = wm_size_product(8, pixels);
    hp->vision.max_pixels = wm_size_product(wm_get_count(config, "max_patches", 0), pixels);
}

static void check_images(wm_checker *check, const wm_hparams *hp)
{
    wm_require_towers_size(check, "patch_size", hp->vision.patch_size);
    wm_require_towers_size(check, "merge_size", hp->vision.merge_size);
}

#define PUBLISHED "media_proc_cfg."

static const wm_trait images = {
    .defaults = JSON({"max_patches": 16384, "patch_size": 14, "merge_size": 2}),
    .fixed = JSON({"size.max_height": [512], "size.max_width": [512]}),
    .aliases = ALIASES({"image_mean", {"image_mean", PUBLISHED "image_mean"}},
                       {"image_std", {"image_std", PUBLISHED "image_std"}},
                       {"max_patches", {"max_patches", PUBLISHED "in_patch_limit"}},
                       {"patch_size", {"patch_size", PUBLISHED "patch_size"}},
                       {"merge_size", {"merge_size", PUBLISHED "merge_kernel_size"}},
                       {"size.max_width", {"size.max_width", PUBLISHED "patch_limit_on_one_side"}}),
    .harmless = GLOBS("auto_map.*", PUBLISHED "*frame*", PUBLISHED "*video", PUBLISHED "*_fps",
                      PUBLISHED "temporal_*", PUBLISHED "timestamp_mode", PUBLISHED "config_type"),
    .read = read_limits,
    .check = check_images,
};

/* RoPE's pairs go with the column and with the row in turn. llama.cpp has all of the column's
 * first. These steps follow one that gives each head's pairs an axis. */
#define BY_AXIS REARRANGE("n (f 2) p ...", "(n 2 f p) ...")
#define ADJACENT REARRANGE("(n half_head_dim 2) ...", "n half_head_dim 2 ..."), BY_AXIS
#define HALF_APART REARRANGE("(n 2 half_head_dim) ...", "n half_head_dim 2 ..."), BY_AXIS
#define THIRD(step, number) step(0, #number " * hidden_size", "hidden_size")

static const wm_rule published[] = {
    {"patch_embed.proj.*", "v.patch_embd.*", PATCH_SHAPE},
    {"patch_embed.pos_emb.weight", "v.position_embd.weight",
     "num_positions, num_positions, hidden_size"},
    {"encoder.blocks.#.norm0.*", "v.blk.#.ln1.*", "hidden_size"},
    {"encoder.blocks.#.wqkv.*", "v.blk.#.attn_qkv.*", FUSED_SHAPE,
     STEPS(THIRD(TAKE, 0), ADJACENT, THIRD(PUT, 0))},
    {"encoder.blocks.#.wqkv.*", "v.blk.#.attn_qkv.*", FUSED_SHAPE,
     STEPS(THIRD(TAKE, 1), ADJACENT, THIRD(PUT, 1))},
    {"encoder.blocks.#.wqkv.*", "v.blk.#.attn_qkv.*", FUSED_SHAPE,
     STEPS(THIRD(TAKE, 2), THIRD(PUT, 2))},
    {"encoder.blocks.#.wo.*", "v.blk.#.attn_out.*", SQUARE},
    {"encoder.blocks.#.norm1.*", "v.blk.#.ln2.*", "hidden_size"},
    {"encoder.blocks.#.mlp.fc0.*", "v.blk.#.ffn_up.*", UP_SHAPE},
    {"encoder.blocks.#.mlp.fc1.*", "v.blk.#.ffn_down.*", DOWN_SHAPE},
    {"encoder.final_layernorm.*", "v.post_ln.*", "hidden_size"},
    {"mm_projector.pre_norm.*", "mm.input_norm.*", "hidden_size"},
    {"mm_projector.proj.0.*", "mm.1.*", MERGED ", " MERGED},
    {"mm_projector.proj.2.*", "mm.2.*", "text_hidden_size, " MERGED},
    {0},
};

/* The first as transformers saves it again, and the rest as it names them in memory. */
static const wm_rule renamed[] = {
    {"encoder.patch_embed.proj.*", "v.patch_embd.*", PATCH_SHAPE},
    {"patch_embed.pos_emb.position_embeddings", "v.position_embd.weight",
     "num_positions, num_positions, hidden_size"},
    {"layers.#.norm1.*", "v.blk.#.ln1.*", "hidden_size"},
    {"layers.#.attn.q_proj.*", "v.blk.#.attn_qkv.*", SQUARE, STEPS(HALF_APART, THIRD(PUT, 0))},
    {"layers.#.attn.k_proj.*", "v.blk.#.attn_qkv.*", SQUARE, STEPS(HALF_APART, THIRD(PUT, 1))},
    {"layers.#.attn.v_proj.*", "v.blk.#.attn_qkv.*", SQUARE, STEPS(THIRD(PUT, 2))},
    {"layers.#.attn.proj.*", "v.blk.#.attn_out.*", SQUARE},
    {"layers.#.norm2.*", "v.blk.#.ln2.*", "hidden_size"},
    {"layers.#.mlp.fc1.*", "v.blk.#.ffn_up.*", UP_SHAPE},
    {"layers.#.mlp.fc2.*", "v.blk.#.ffn_down.*", DOWN_SHAPE},
    {"final_layernorm.*", "v.post_ln.*", "hidden_size"},
    {"mm_projector.in_proj.*", "mm.1.*", MERGED ", " MERGED},
    {"mm_projector.out_proj.*", "mm.2.*", "text_hidden_size, " MERGED},
    {0},
};

const wm_projector wm_kimi_k25_projector = {
    .name = "Kimi K2.5's projector",
    .wrappers = GLOBS("kimi_k25"),
    .tensors = GLOBS("*vision_tower.*", "*mm_projector.*"),
    .hparams = HPARAMS(.vision.type = "kimik25", .norm_eps = 1e-5, HALVES),
    .defaults = JSON({
        "num_hidden_layers": 27, "hidden_size": 1152, "intermediate_size": 4304,
        "num_attention_heads": 16, "patch_size": 14, "hidden_act": "gelu_pytorch_tanh"
    }),
    .traits = {TRAITS(&wm_vision_wrapper, &wrapper),
               TRAITS(&wm_vision_tower, &wm_axial_rope, &tower),
               TRAITS(&images, &wm_pixel_limits, &wm_image_processor),
               TRAITS(&wm_processor)},
    .parts = PARTS({published, .bias = WM_BIAS_ALWAYS},
                   {renamed, .bias = WM_BIAS_ALWAYS, .flags = WM_RULE_VARIANT}),
    /* For video. */
    .buffers = GLOBS("*.time_weight"),
};
