/* What Qwen's families share. */
#ifndef WM_FAMILY_KNOWN_QWEN_H
#define WM_FAMILY_KNOWN_QWEN_H

#include "family/known/common.h"

/* A sliding window that use_sliding_window turns on, and that llama.cpp lacks. It applies from
 * layer max_window_layers on, if the family's defaults have that. */
extern const wm_trait wm_optional_window;

extern const wm_rule_group wm_qwen2_parts[];

#endif
