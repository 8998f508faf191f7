/* Inkling 2's projector. Images are padded to whole tokens. */
#include "family/known/vision.h"

static void read_grid(wm_config *config, wm_hparams *hp)
{
    uint32_t side = wm_get_count(config, "posemb_grid_size", 0);
    hp->vision.image_size = wm_size_product(side, hp->vision.patch_size);
    wm_read_positions(config, hp);
}

static const wm_trait tower = {
    .defaults = JSON({
        "spatial_merge_size": 2, "posemb_grid_size": 32,
        "projection_hidden_dim": 4096, "projector_bias": false
    }),
    .fixed = JSON({"hidden_act": ["gelu"]}),
    .aliases = ALIASES({"patch_size", {"native_patch_size", "patch_size"}},
                       {"spatial_merge_size", {"adapter_merge_size", "spatial_merge_size"}}),
    .bindings = BINDINGS(
        {"spatial_merge_size", FIELD(vision.merge_size), "vision.spatial_merge_size"},
        {"projection_hidden_dim", FIELD(vision.projector_size)},
        {"projector_bias", FIELD(mlp_bias)}),
    .harmless = GLOBS("layer_scale_init_value", "text_hidden_size"),
    .read = read_grid,
};

/* Its size is a token's. */
static void check_images(wm_checker *check, const wm_hparams *hp)
{
    uint32_t side = wm_size_product(hp->vision.patch_size, hp->vision.merge_size);
    wm_require_towers_size(check, "size.height", side);
    wm_require_towers_size(check, "size.width", side);
}

static const wm_trait images = {
    .defaults = JSON({"size.height": 40, "size.width": 40}),
    .check = check_images,
};

#define LAYER(root, norm1, norm2, up, down, scale1, scale2)                     \
    {root "layers.#." norm1 ".*", "v.blk.#.ln1.*", "hidden_size"},              \
    {root "layers.#.self_attn.q_proj.*", "v.blk.#.attn_q.*", SQUARE},           \
    {root "layers.#.self_attn.k_proj.*", "v.blk.#.attn_k.*", SQUARE},           \
    {root "layers.#.self_attn.v_proj.*", "v.blk.#.attn_v.*", SQUARE},           \
    {root "layers.#.self_attn.out_proj.*", "v.blk.#.attn_out.*", SQUARE},       \
    {root "layers.#." scale1, "v.blk.#.ls1.weight", "hidden_size"},             \
    {root "layers.#." norm2 ".*", "v.blk.#.ln2.*", "hidden_size"},              \
    {root "layers.#.mlp." up ".*", "v.blk.#.ffn_up.*", UP_SHAPE},               \
    {root "layers.#.mlp." down ".*", "v.blk.#.ffn_down.*", DOWN_SHAPE},         \
    {root "layers.#." scale2, "v.blk.#.ls2.weight", "hidden_size"}
#define EMBEDDINGS(root, positions)                                                              \
    {root "embeddings.patch_embedding.weight", "v.patch_embd.weight", PIXELS_SHAPE,              \
     AS_CONVOLUTION},                                                                            \
    {root "embeddings." positions, "v.position_embd.weight", "num_positions, hidden_size"},      \
    {root "embeddings.class_embedding", "v.class_embd", "hidden_size"},                          \
    {root "embeddings.cls_position_embedding", "v.class_position_embd.weight", "hidden_size"}
#define MERGER(first, second)                                  \
    RULES({first ".*", "mm.1.*", "projector_size, " MERGED},   \
          {second ".*", "mm.2.*", "text_hidden_size, projector_size"})

static const wm_rule published[] = {
    EMBEDDINGS("backbone.", "position_embedding"),
    {"backbone.ln_pre.*", "v.pre_ln.*", "hidden_size"},
    LAYER("backbone.", "ln_1", "ln_2", "c_fc", "c_proj", "ls_1.gamma", "ls_2.gamma"),
    {0},
};

/* As transformers names them in memory. */
static const wm_rule renamed[] = {
    EMBEDDINGS("", "position_embedding.weight"),
    {"pre_layernorm.*", "v.pre_ln.*", "hidden_size"},
    LAYER("", "layernorm_before", "layernorm_after", "fc1", "fc2", "lambda_1", "lambda_2"),
    {0},
};

const wm_projector wm_inkling2_projector = {
    .name = "Inkling 2's projector",
    .wrappers = GLOBS("inkling2"),
    .tensors = GLOBS("*visual.*", "*vision_tower.*"),
    .hparams = HPARAMS(.vision.type = "inkling2v", HALVES),
    .defaults = JSON({
        "num_hidden_layers": 23, "hidden_size": 1024, "num_attention_heads": 16, "patch_size": 20,
        "hidden_act": "gelu", "layer_norm_eps": 1e-5
    }),
    .traits = {TRAITS(&wm_vision_wrapper),
               TRAITS(&wm_vision_tower, &wm_axial_rope, &wm_mlp_ratio, &tower),
               TRAITS(&images, &wm_image_processor),
               TRAITS(&wm_processor)},
    .parts = PARTS({published, .bias = WM_BIAS_ALWAYS},
                   {MERGER("proj_in", "proj_out"), .bias = WM_BIAS_MLP},
                   {renamed, .bias = WM_BIAS_ALWAYS, .flags = WM_RULE_VARIANT},
                   {MERGER("merger.linear_1", "merger.linear_2"), .bias = WM_BIAS_MLP,
                    .flags = WM_RULE_VARIANT}),
};
