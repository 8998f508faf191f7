/* Low-rank adapters, as PEFT and llama.cpp store them: merged into a model, or made into a GGUF. */
#ifndef WM_ADAPTER_ADAPTER_H
#define WM_ADAPTER_ADAPTER_H

#include "model/model.h"

/* Merges those that the model's options name into its indexed catalog. It reads no values. */
wm_status wm_merge_adapters(wm_model *model, wm_error *error);

/* Replaces the tensors and keys of a draft of PEFT's adapter by those that llama.cpp takes. */
wm_status wm_translate_adapter(wm_catalog *draft, const char *base, wm_error *error);

#endif
