/* general.name and general.size_label, in the style of other GGUF files. */
#ifndef WM_GGUF_LABEL_H
#define WM_GGUF_LABEL_H

#include "catalog/catalog.h"

/* These give NULL when memory runs out. */

/* "Tiny Llama v2" for "tiny-llama-v2". */
char *wm_title(wm_arena *arena, wm_text name);
/* The name, with a space put into any word that makes llama.cpp tokenise differently. */
const char *wm_neutral_name(wm_arena *arena, const char *name);
/* "8B" or "30B-A3B", from the first of `names` that has a likely size; otherwise counted from the
 * draft's tensors, as "7.6B" or "8x7.2B". Empty if that gives nothing either. */
const char *wm_size_label(const wm_catalog *draft, const wm_text *names, size_t count);

#endif
