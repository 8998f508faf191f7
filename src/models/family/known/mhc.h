/* What DeepSeek-V4 and GLM-5 Next share. */
#ifndef WM_FAMILY_KNOWN_MHC_H
#define WM_FAMILY_KNOWN_MHC_H

#include "family/known/common.h"

/* Manifold-constrained hyper-connections (mHC). */
extern const wm_trait wm_mhc;
extern const wm_rule wm_mhc_rules[];
/* swiglu_limit, which clamps the gate and the up projection. */
extern const wm_trait wm_swiglu_limit;

#endif
