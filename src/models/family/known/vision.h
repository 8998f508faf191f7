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
/* For a tower with 2D RoPE, by row and by column. llama.cpp has no key for the base. */
extern const wm_trait wm_axial_rope;

/* The usual normalisations of an image, for a projector's hparams. */
#define HALVES .vision.image_mean = {0.5, 0.5, 0.5}, .vision.image_std = {0.5, 0.5, 0.5}
#define CLIP_NORMALISATION                                     \
    .vision.image_mean = {0.48145466, 0.4578275, 0.40821073}, \
    .vision.image_std = {0.26862954, 0.26130258, 0.27577711}

#define SQUARE "hidden_size, hidden_size"
#define UP_SHAPE "intermediate_size, hidden_size"
#define DOWN_SHAPE "hidden_size, intermediate_size"
#define PATCH_SHAPE "hidden_size, 3, patch_size, patch_size"

#endif
