/* The model card of a base with an adapter merged in. */
#ifndef WM_GGUF_MERGED_CARD_H
#define WM_GGUF_MERGED_CARD_H

#include "catalog/catalog.h"

/* Whether the draft is a merged model. The next two functions require that. */
bool wm_has_merged_card(const wm_catalog *draft);
/* The front matter. `config` is the base's, and may be NULL. */
wm_status wm_merged_card(wm_catalog *draft, const wm_value *config, wm_value *card,
                         wm_error *error);
/* Appends the text of a README.md. */
wm_status wm_write_merged_card(wm_catalog *draft, wm_builder *text, wm_error *error);
/* Whether a local folder has a README.md that wm_write_merged_card() did not write. */
wm_status wm_find_other_card(wm_arena *arena, const char *folder, bool *found, wm_error *error);

#endif
