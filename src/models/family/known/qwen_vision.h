/* What GLM's projectors have taken over from Qwen's. */
#ifndef WM_FAMILY_KNOWN_QWEN_VISION_H
#define WM_FAMILY_KNOWN_QWEN_VISION_H

#include "family/known/vision.h"

extern const char *const wm_visual_tensors[];
/* The settings' names, and patches of two frames that are merged 2 x 2. */
extern const wm_trait wm_qwen_tower;
extern const wm_trait wm_qwen_images;
/* The weights of the patch embedding. */
extern const wm_rule wm_two_frames[];
extern const wm_rule wm_block_norms[];

#endif
