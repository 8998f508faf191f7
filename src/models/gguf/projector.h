/* Turns a model's vision tower into llama.cpp's mmproj GGUF. */
#ifndef WM_GGUF_PROJECTOR_H
#define WM_GGUF_PROJECTOR_H

#include "gguf/translate.h"

/* `text` is already translated, and has a projector. The draft starts as the source's tensors. */
wm_status wm_translate_projector(const wm_translation *text, wm_catalog *draft, wm_error *error);
/* The dtype of an mmproj tensor. `asked` is for matrices; by default each keeps its own. */
wm_dtype wm_projector_dtype(const wm_projector *projector, const wm_tensor *tensor, wm_dtype asked);

#endif
