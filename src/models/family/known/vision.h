/* The traits and rules that vision projectors share. */
#ifndef WM_FAMILY_KNOWN_VISION_H
#define WM_FAMILY_KNOWN_VISION_H

#include "family/known/notation.h"
#include "family/projector.h"

/* ---- Each section has one of these ---- */

extern const wm_trait wm_vision_wrapper;
/* The sizes and the activation. */
extern const wm_trait wm_vision_tower;
extern const wm_trait wm_image_processor;
extern const wm_trait wm_processor;

/* ---- Optional traits ---- */

/* For a tower of a type whose oldest GGUFs had ffn_up and ffn_down the wrong way round. */
extern const wm_trait wm_unswapped_mlp;
/* For a tower that gives its intermediate_size as a multiple of its hidden_size. */
extern const wm_trait wm_mlp_ratio;
/* For a tower with 2D RoPE, by row and by column. llama.cpp has no key for the base. */
extern const wm_trait wm_axial_rope;

/* For an image processor that has set min_pixels and max_pixels. */
extern const wm_trait wm_pixel_limits;

/* ---- For the traits' functions ---- */

/* In patches, of an image of the tower's own size. */
uint32_t wm_patches_per_side(const wm_hparams *hp);
/* A `read` for a tower with a position for each of those patches. */
void wm_read_positions(wm_config *config, wm_hparams *hp);
uint32_t wm_pixels_per_token(const wm_hparams *hp);
/* llama.cpp takes these sizes from the tower, whatever the image processor says. */
void wm_require_towers_size(wm_checker *check, const char *setting, uint32_t size);
/* The image processor's size.width and size.height. */
void wm_require_square(wm_checker *check, const wm_hparams *hp);
/* For limits on an image's tokens that only llama.cpp's command line sets. */
void wm_require_tokens(wm_checker *check, uint32_t least, uint32_t most, uint32_t their_least,
                       uint32_t their_most);

#define ADDS_BORDERS                                                                    \
    "stretches a picture to a square, and llama.cpp adds black borders, so results differ " \
    "unless it is square"

/* The usual normalisations of an image, for a projector's hparams. */
#define HALVES .vision.image_mean = {0.5, 0.5, 0.5}, .vision.image_std = {0.5, 0.5, 0.5}
#define CLIP_NORMALISATION                                     \
    .vision.image_mean = {0.48145466, 0.4578275, 0.40821073}, \
    .vision.image_std = {0.26862954, 0.26130258, 0.27577711}

#define FUSED_SHAPE "3 * hidden_size, hidden_size"
#define MERGED "hidden_size * merge_size * merge_size"
#define PATCH_SHAPE "hidden_size, 3, patch_size, patch_size"

/* A linear layer over a patch's pixels, each with its three channels, as a convolution. */
#define PIXELS_SHAPE "hidden_size, 3 * patch_size * patch_size"
#define AS_CONVOLUTION STEPS(REARRANGE("o (patch_size w 3)", "o 3 patch_size w"))

#endif
