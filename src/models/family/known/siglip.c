/* The projectors whose tower is a SigLIP. */
#include <math.h>

#include "family/known/vision.h"

/* Gemma 3 gives the number of tokens, and Idefics3 the side of the squares that become one. */
static void read_siglip(wm_config *config, wm_hparams *hp)
{
    wm_vision_hparams *vision = &hp->vision;
    wm_read_positions(config, hp);
    if (vision->token_count) {
        uint64_t side = (uint64_t)round(sqrt(vision->token_count));
        vision->merge_size = wm_quotient(wm_patches_per_side(hp), side);
    }
}

static const wm_trait siglip = {
    .defaults = JSON({
        "intermediate_size": 3072, "num_hidden_layers": 12, "image_size": 224,
        "layer_norm_eps": 1e-6
    }),
    .read = read_siglip,
};

static const wm_rule tower[] = {
    {"embeddings.patch_embedding.*", "v.patch_embd.*", PATCH_SHAPE},
    {"embeddings.position_embedding.weight", "v.position_embd.weight",
     "num_positions, hidden_size"},
    {"encoder.layers.#.layer_norm1.*", "v.blk.#.ln1.*", "hidden_size"},
    {"encoder.layers.#.self_attn.q_proj.*", "v.blk.#.attn_q.*", SQUARE},
    {"encoder.layers.#.self_attn.k_proj.*", "v.blk.#.attn_k.*", SQUARE},
    {"encoder.layers.#.self_attn.v_proj.*", "v.blk.#.attn_v.*", SQUARE},
    {"encoder.layers.#.self_attn.out_proj.*", "v.blk.#.attn_out.*", SQUARE},
    {"encoder.layers.#.layer_norm2.*", "v.blk.#.ln2.*", "hidden_size"},
    {"encoder.layers.#.mlp.fc1.*", "v.blk.#.ffn_up.*", UP_SHAPE},
    {"encoder.layers.#.mlp.fc2.*", "v.blk.#.ffn_down.*", DOWN_SHAPE},
    {"post_layernorm.*", "v.post_ln.*", "hidden_size"},
    {0},
};

static const char *const embeddings[] = {"v.patch_embd.*", NULL};

/* ---- Idefics3 and SmolVLM ---- */

static const wm_trait idefics3_wrapper = {
    .defaults = JSON({"scale_factor": 2}),
    .bindings = BINDINGS({"scale_factor", FIELD(vision.merge_size)}),
    /* SmolVLM2 has this from the training code. */
    .harmless = GLOBS("use_reentrant_checkpointing"),
};

/* Pixel shuffle: each square of patches becomes one token. */
static void check_shuffle(wm_checker *check, const wm_hparams *hp)
{
    uint32_t side = wm_patches_per_side(hp);
    wm_require(check, wm_divides(hp->vision.merge_size, side), WM_CODE_UNSUPPORTED_SETTING,
               "has a scale_factor of %u, which does not divide a side of %u patches",
               hp->vision.merge_size, side);
}

static const wm_trait idefics3_tower = {
    .bindings = BINDINGS({NULL, FIELD(vision.merge_size), "vision.projector.scale_factor"}),
    /* transformers takes the sizes from the processor. */
    .harmless = GLOBS("size", "max_image_size", "use_base_siglip"),
    .check = check_shuffle,
};

/* An image is scaled to the longest edge, and cut into tiles. */
static void check_tiles(wm_checker *check, const wm_hparams *hp)
{
    uint32_t tile = wm_get_count(check->config, "max_image_size.longest_edge", 0);
    wm_require(check, tile == hp->vision.image_size, WM_CODE_IMAGE_PROCESSING,
               "has tiles of %u pixels, and llama.cpp makes them %u, the tower's image_size, so "
               "results differ", tile, hp->vision.image_size);
    wm_require(check, false, WM_CODE_NEWER_RUNTIME,
               "stretches a picture to whole tiles" NEEDS_NEWER);
    wm_require(check, wm_get_flag(check->config, "do_image_splitting"), WM_CODE_IMAGE_PROCESSING,
               "turns do_image_splitting off, and llama.cpp cuts pictures into tiles all the same, "
               "so results differ");
}

static const wm_trait idefics3_images = {
    .defaults = JSON({
        "size.longest_edge": 1456, "max_image_size.longest_edge": 364, "do_image_splitting": true
    }),
    .bindings = BINDINGS(
        {"size.longest_edge", FIELD(vision.longest_edge), "vision.preproc_image_size"}),
    .harmless = GLOBS("video_sampling.*"),
    .check = check_tiles,
};

const wm_projector wm_idefics3_projector = {
    .name = "Idefics3's projector",
    .wrappers = GLOBS("idefics3", "smolvlm"),
    .tensors = GLOBS("*vision_model.*", "*connector.*"),
    .hparams = HPARAMS(.vision.type = "idefics3", HALVES),
    .defaults = JSON({"hidden_size": 1152, "num_attention_heads": 16, "patch_size": 32}),
    .traits = {TRAITS(&wm_vision_wrapper, &idefics3_wrapper),
               TRAITS(&wm_vision_tower, &siglip, &wm_unswapped_mlp, &idefics3_tower),
               TRAITS(&wm_image_processor, &idefics3_images),
               TRAITS(&wm_processor)},
    .parts = PARTS({tower, .bias = WM_BIAS_ALWAYS},
                   {RULES({"connector.modality_projection.proj.*", "mm.model.fc.*",
                           "text_hidden_size, " MERGED})}),
    .always_f32 = embeddings,
};

/* ---- Gemma 3 ---- */

static const wm_trait gemma3_wrapper = {
    .defaults = JSON({"mm_tokens_per_image": 256}),
    .bindings = BINDINGS({"mm_tokens_per_image", FIELD(vision.token_count)}),
};

/* Squares of patches are average-pooled. llama.cpp assumes a side of 4. */
static bool has_unusual_pooling(const wm_scope *at)
{
    return at->hp->vision.merge_size != 4;
}

static void check_pooling(wm_checker *check, const wm_hparams *hp)
{
    const wm_vision_hparams *vision = &hp->vision;
    uint64_t square = wm_size_product(vision->merge_size, vision->merge_size);
    wm_require(check, vision->position_count == square * vision->token_count,
               WM_CODE_UNSUPPORTED_SETTING,
               "has an mm_tokens_per_image of %u, which is no even division of %u by %u patches",
               vision->token_count, wm_patches_per_side(hp), wm_patches_per_side(hp));
}

static const wm_trait gemma3_tower = {
    .bindings = BINDINGS(
        {NULL, FIELD(vision.merge_size), "vision.projector.scale_factor", 0, has_unusual_pooling}),
    .harmless = GLOBS("vision_use_head"),
    .check = check_pooling,
};

static void check_square(wm_checker *check, const wm_hparams *hp)
{
    wm_require_square(check, hp);
    wm_require(check, false, WM_CODE_IMAGE_PROCESSING, ADDS_BORDERS);
    wm_require(check, !wm_get_flag(check->config, "do_pan_and_scan"), WM_CODE_IMAGE_PROCESSING,
               "has do_pan_and_scan, and llama.cpp adds no crops of a long picture");
}

static const wm_trait gemma3_images = {
    .defaults = JSON({"size.height": 224, "size.width": 224, "do_pan_and_scan": false}),
    .harmless = GLOBS("pan_and_scan_*"),
    .check = check_square,
};

static const wm_rule gemma3_rules[] = {
    {"multi_modal_projector.mm_soft_emb_norm.*", "mm.soft_emb_norm.*", "hidden_size",
     STEPS(PLUS_ONE)},
    {"multi_modal_projector.mm_input_projection_weight", "mm.input_projection.weight",
     "hidden_size, text_hidden_size"},
    {0},
};

const wm_projector wm_gemma3_projector = {
    .name = "Gemma 3's projector",
    .wrappers = GLOBS("gemma3"),
    .tensors = GLOBS("*vision_tower.*", "*multi_modal_projector.*"),
    .hparams = HPARAMS(.vision.type = "gemma3", HALVES),
    .defaults = JSON({"hidden_size": 768, "num_attention_heads": 12, "patch_size": 16}),
    .traits = {TRAITS(&wm_vision_wrapper, &gemma3_wrapper),
               TRAITS(&wm_vision_tower, &siglip, &wm_unswapped_mlp, &gemma3_tower),
               TRAITS(&wm_image_processor, &gemma3_images),
               TRAITS(&wm_processor)},
    .parts = PARTS({tower, .bias = WM_BIAS_ALWAYS}, {gemma3_rules}),
    /* SigLIP's own pooling, which Gemma does not use. */
    .buffers = GLOBS("*.head.*"),
    .always_f32 = embeddings,
    /* llama.cpp transposes it as it runs. */
    .always_f16 = GLOBS("mm.input_projection.*"),
};
