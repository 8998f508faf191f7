/* Turns a model's vision tower into the second GGUF that llama.cpp expects of it. */
#ifndef WM_GGUF_PROJECTOR_H
#define WM_GGUF_PROJECTOR_H

#include "gguf/translate.h"

/* `text` is finished, and has a projector. The draft has the source's tensors at first. */
wm_status wm_translate_projector(const wm_translation *text, wm_catalog *draft, wm_error *error);
/* The dtype of a tensor of that GGUF. `asked` is for its matrices; by default each keeps its own.
 */
wm_dtype wm_projector_dtype(const wm_projector *projector, const wm_tensor *tensor, wm_dtype asked);

#endif
