/* Llama 4's projector. An image is cut into tiles of the tower's size. */
#include "family/known/vision.h"

static void read_tower(wm_config *config, wm_hparams *hp)
{
    double ratio = wm_get_real(config, "pixel_shuffle_ratio", 0);
    hp->vision.merge_size = ratio > 0 ? wm_whole_size(1 / ratio) : 0;
    wm_read_positions(config, hp);
}

/* llama.cpp's pixel shuffle lacks its last transposition, which no weight can make up for. */
static void check_shuffle(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, wm_divides(hp->vision.merge_size, wm_patches_per_side(hp)),
               WM_CODE_UNSUPPORTED_SETTING,
               "has a pixel_shuffle_ratio of %s, which does not divide a side of %u patches",
               wm_show(check, "pixel_shuffle_ratio"), wm_patches_per_side(hp));
    wm_require(check, false, WM_CODE_OTHER_ANSWERS,
               "has Llama 4's projector, whose tokens llama.cpp gives column by column, where the "
               "model was trained on rows");
}

static const wm_trait tower = {
    .defaults = JSON({"pixel_shuffle_ratio": 0.5, "projector_output_dim": 4096}),
    .fixed = JSON({"hidden_act": ["gelu"], "norm_eps": [1e-5]}),
    .bindings = BINDINGS({NULL, FIELD(vision.merge_size), "vision.projector.scale_factor"},
                         {"projector_output_dim", FIELD(vision.projector_size)}),
    /* The first two must be the projector's size, as the shapes show. transformers' tower reads
     * none of the others. */
    .harmless = GLOBS("projector_input_dim", "vision_output_dim", "vision_feature_*",
                      "multi_modal_projector_bias"),
    .read = read_tower,
    .check = check_shuffle,
};

static void check_tiles(wm_checker *check, const wm_hparams *hp)
{
    wm_require_square(check, hp);
    wm_require(check, false, WM_CODE_IMAGE_PROCESSING,
               "cuts a large picture into up to %s tiles, and llama.cpp into at most 3 by 3, so "
               "results differ unless it is the size of one", wm_show(check, "max_patches"));
}

static const wm_trait images = {
    .defaults = JSON({"size.height": 336, "size.width": 336, "max_patches": 16}),
    .harmless = GLOBS("resize_to_max_canvas", "crop_size", "do_center_crop"),
    .check = check_tiles,
};

/* These only spell and count an image's placeholder tokens. */
static const wm_trait processor = {
    .harmless = GLOBS("*_token", "patch_size", "pixel_shuffle_ratio"),
};

static const wm_rule biased[] = {
    {"layernorm_pre.*", "v.pre_ln.*", "hidden_size"},
    {"layers.#.input_layernorm.*", "v.blk.#.ln1.*", "hidden_size"},
    {"layers.#.self_attn.q_proj.*", "v.blk.#.attn_q.*", SQUARE},
    {"layers.#.self_attn.k_proj.*", "v.blk.#.attn_k.*", SQUARE},
    {"layers.#.self_attn.v_proj.*", "v.blk.#.attn_v.*", SQUARE},
    {"layers.#.self_attn.o_proj.*", "v.blk.#.attn_out.*", SQUARE},
    {"layers.#.post_attention_layernorm.*", "v.blk.#.ln2.*", "hidden_size"},
    {"layers.#.mlp.fc1.*", "v.blk.#.ffn_up.*", UP_SHAPE},
    {"layers.#.mlp.fc2.*", "v.blk.#.ffn_down.*", DOWN_SHAPE},
    {"layernorm_post.*", "v.post_ln.*", "hidden_size"},
    {0},
};

static const wm_rule unbiased[] = {
    {"patch_embedding.linear.*", "v.patch_embd.*", PIXELS_SHAPE},
    {"class_embedding", "v.class_embd", "hidden_size"},
    {"positional_embedding_vlm", "v.position_embd.weight", "num_positions + 1, hidden_size"},
    {"vision_adapter.mlp.fc1.*", "mm.model.mlp.1.*", "projector_size, " MERGED},
    {"vision_adapter.mlp.fc2.*", "mm.model.mlp.2.*", "projector_size, projector_size"},
    {"multi_modal_projector.linear_1.*", "mm.model.fc.*", "text_hidden_size, projector_size"},
    {0},
};

const wm_projector wm_llama4_projector = {
    .name = "Llama 4's projector",
    .wrappers = GLOBS("llama4"),
    .tensors = GLOBS("*vision_model.*", "*multi_modal_projector.*"),
    .hparams = HPARAMS(.vision.type = "llama4", .norm_eps = 1e-5, HALVES),
    .defaults = JSON({
        "num_hidden_layers": 34, "hidden_size": 768, "intermediate_size": 5632,
        "num_attention_heads": 16, "image_size": 448, "patch_size": 14, "hidden_act": "gelu"
    }),
    .traits = {TRAITS(&wm_vision_wrapper),
               TRAITS(&wm_vision_tower, &wm_axial_rope, &tower),
               TRAITS(&wm_image_processor, &images),
               TRAITS(&wm_processor, &processor)},
    .parts = PARTS({biased, .bias = WM_BIAS_ALWAYS}, {unbiased}),
};
