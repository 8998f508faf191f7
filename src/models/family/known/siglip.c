/* The projectors whose tower is a SigLIP. */
#include "family/known/vision.h"

static const wm_trait siglip = {
    .defaults = JSON({
        "intermediate_size": 3072, "num_hidden_layers": 12, "image_size": 224,
        "layer_norm_eps": 1e-6
    }),
    .derived = DEFINITIONS({"$epsilon", "layer_norm_eps"},
                           {"$image_size", "image_size"},
                           {"$side", "image_size / patch_size"}),
};

static const wm_rule tower[] = {
    {"embeddings.patch_embedding.*", "v.patch_embd.*", PATCH_SHAPE},
    {"embeddings.position_embedding.weight", "v.position_embd.weight",
     "$side * $side, hidden_size"},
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

static const wm_trait halves = {.defaults = JSON({"$usual_mean": 0.5, "$usual_std": 0.5})};
static const char *const embeddings[] = {"v.patch_embd.*", NULL};

/* ---- Idefics3 and SmolVLM ---- */

static const wm_trait idefics3_wrapper = {
    .defaults = JSON({"scale_factor": 2}),
    /* SmolVLM2 has this from the training code. */
    .harmless = GLOBS("use_reentrant_checkpointing"),
};

/* Pixel shuffle: each square of patches becomes one token. */
static const wm_trait idefics3_tower = {
    .keys = KEYS({"projector_type", "'idefics3'", TEXT},
                 {"vision.projector.scale_factor", "wrapper.scale_factor", U32}),
    .checks = CHECKS({"$side % wrapper.scale_factor == 0", WM_CODE_UNSUPPORTED_SETTING,
                      "has a scale_factor of {wrapper.scale_factor}, which does not divide a side "
                      "of {$side} patches"}),
    /* transformers takes the sizes from the processor. */
    .harmless = GLOBS("size", "max_image_size", "use_base_siglip"),
};

/* An image is scaled to the longest edge, and cut into tiles. */
static const wm_trait idefics3_images = {
    .defaults = JSON({
        "size.longest_edge": 1456, "max_image_size.longest_edge": 364, "do_image_splitting": true
    }),
    .keys = KEYS({"vision.preproc_image_size", "size.longest_edge", U32}),
    .checks = CHECKS({"max_image_size.longest_edge == tower.image_size", WM_CODE_IMAGE_PROCESSING,
                      "has tiles of {max_image_size.longest_edge} pixels, and llama.cpp makes "
                      "them {tower.image_size}, the tower's image_size, so results differ"},
                     {"false", WM_CODE_NEWER_RUNTIME,
                      "stretches a picture to whole tiles" NEEDS_NEWER},
                     {"do_image_splitting", WM_CODE_IMAGE_PROCESSING,
                      "turns do_image_splitting off, and llama.cpp cuts pictures into tiles all "
                      "the same, so results differ"}),
    .harmless = GLOBS("video_sampling.*"),
};

const wm_projector wm_idefics3_projector = {
    .name = "Idefics3's projector",
    .wrappers = GLOBS("idefics3", "smolvlm"),
    .tensors = GLOBS("*vision_model.*", "*connector.*"),
    .defaults = JSON({"hidden_size": 1152, "num_attention_heads": 16, "patch_size": 32}),
    .traits = {TRAITS(&wm_vision_wrapper, &idefics3_wrapper),
               TRAITS(&wm_vision_tower, &siglip, &wm_unswapped_mlp, &idefics3_tower),
               TRAITS(&halves, &wm_image_processor, &idefics3_images),
               TRAITS(&wm_processor)},
    .parts = PARTS({tower, .bias = "true"},
                   {RULES({"connector.modality_projection.proj.*", "mm.model.fc.*",
                           "text.hidden_size, "
                           "hidden_size * wrapper.scale_factor * wrapper.scale_factor"})}),
    .always_f32 = embeddings,
};

/* ---- Gemma 3 ---- */

static const wm_trait gemma3_wrapper = {.defaults = JSON({"mm_tokens_per_image": 256})};

/* Squares of patches are average-pooled. llama.cpp assumes a side of 4. */
static const wm_trait gemma3_tower = {
    .derived = DEFINITIONS({"$pooled", "$side / round(sqrt(wrapper.mm_tokens_per_image))"}),
    .keys = KEYS({"projector_type", "'gemma3'", TEXT},
                 {"vision.projector.scale_factor", "$pooled", U32, "$pooled != 4"}),
    .checks = CHECKS({"$side * $side == $pooled * $pooled * wrapper.mm_tokens_per_image",
                      WM_CODE_UNSUPPORTED_SETTING,
                      "has an mm_tokens_per_image of {wrapper.mm_tokens_per_image}, which is no "
                      "even division of {$side} by {$side} patches"}),
    .harmless = GLOBS("vision_use_head"),
};

static const wm_trait gemma3_images = {
    .defaults = JSON({"size.height": 224, "size.width": 224, "do_pan_and_scan": false}),
    .checks = CHECKS({"size.height == tower.image_size && size.width == tower.image_size",
                      WM_CODE_IMAGE_PROCESSING,
                      "has a size of {size.width} by {size.height}, and llama.cpp takes the "
                      "tower's image_size of {tower.image_size}"},
                     {"false", WM_CODE_IMAGE_PROCESSING,
                      "stretches a picture to a square, and llama.cpp adds black borders, so "
                      "results differ unless it is square"},
                     {"!do_pan_and_scan", WM_CODE_IMAGE_PROCESSING,
                      "has do_pan_and_scan, and llama.cpp adds no crops of a long picture"}),
    .harmless = GLOBS("pan_and_scan_*"),
};

static const wm_rule gemma3_rules[] = {
    {"multi_modal_projector.mm_soft_emb_norm.*", "mm.soft_emb_norm.*", "hidden_size",
     STEPS(PLUS_ONE)},
    {"multi_modal_projector.mm_input_projection_weight", "mm.input_projection.weight",
     "hidden_size, text.hidden_size"},
    {0},
};

const wm_projector wm_gemma3_projector = {
    .name = "Gemma 3's projector",
    .wrappers = GLOBS("gemma3"),
    .tensors = GLOBS("*vision_tower.*", "*multi_modal_projector.*"),
    .defaults = JSON({"hidden_size": 768, "num_attention_heads": 12, "patch_size": 16}),
    .traits = {TRAITS(&wm_vision_wrapper, &gemma3_wrapper),
               TRAITS(&wm_vision_tower, &siglip, &wm_unswapped_mlp, &gemma3_tower),
               TRAITS(&halves, &wm_image_processor, &gemma3_images),
               TRAITS(&wm_processor)},
    .parts = PARTS({tower, .bias = "true"}, {gemma3_rules}),
    /* SigLIP's own pooling, which Gemma does not use. */
    .buffers = GLOBS("*.head.*"),
    .always_f32 = embeddings,
    /* llama.cpp transposes it as it runs. */
    .always_f16 = GLOBS("mm.input_projection.*"),
};
