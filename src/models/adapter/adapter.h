/* LoRA adapters of PEFT, mlx-lm and llama.cpp: merged into a model, or converted to a GGUF. */
#ifndef WM_ADAPTER_ADAPTER_H
#define WM_ADAPTER_ADAPTER_H

#include "catalog/model.h"

/* Merges into the indexed catalog any adapter that is among its tensors, and then those that the
 * model's options name. It reads no values. */
wm_status wm_merge_adapters(wm_model *model, wm_error *error);

/* Whether the catalog is a trainer's adapter, and not a model or a GGUF. */
bool wm_is_adapter(const wm_catalog *catalog);
/* Refuses an adapter file that cannot be merged. Otherwise tells whether it has only LoRA factors,
 * as llama.cpp's adapters do. */
wm_status wm_examine_adapter(wm_catalog *draft, const wm_catalog *file, bool *has_only_factors,
                             wm_error *error);
/* Replaces the tensors and keys of an adapter's draft with llama.cpp's. */
wm_status wm_translate_adapter(wm_catalog *draft, const char *base, wm_error *error);

#endif
