/* What Granite's families share. */
#ifndef WM_FAMILY_KNOWN_GRANITE_H
#define WM_FAMILY_KNOWN_GRANITE_H

#include "family/known/common.h"

/* attention_multiplier, embedding_multiplier, residual_multiplier and logits_scaling. */
extern const wm_trait wm_granite_multipliers;
/* For those that transformers cannot run without RoPE. */
extern const wm_trait wm_granite_always_rotated;

#endif
