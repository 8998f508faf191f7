/* The general.* keys of a GGUF: its name, size, licence, base models and datasets. */
#ifndef WM_GGUF_CARD_H
#define WM_GGUF_CARD_H

#include "catalog/catalog.h"

#define WM_CARD_FILE "README.md"

/* Reads the YAML front matter: an object, or null if there is none. Bad YAML gives a warning. */
wm_status wm_read_card(wm_catalog *draft, const wm_settings *place, wm_value *card,
                       wm_error *error);
/* The name of a model whose card gives none. NULL when memory runs out. */
const char *wm_default_title(wm_arena *arena, const wm_settings *place, const wm_value *config);

/* Adds the general.* keys from the README.md in `place`, from `config`, which may be NULL, and from
 * the draft's tensors, under GGUF's names. A card that cannot be understood is a warning. */
wm_status wm_write_card_keys(wm_catalog *draft, const wm_settings *place, const wm_value *config,
                             wm_error *error);
/* For a draft of a GGUF with a merged card: replaces the keys that describe its base. */
wm_status wm_replace_card_keys(wm_catalog *draft, wm_error *error);

#endif
