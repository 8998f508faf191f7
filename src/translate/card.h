/* What a GGUF says about itself: its name, size, licence and origins. */
#ifndef WM_TRANSLATE_CARD_H
#define WM_TRANSLATE_CARD_H

#include "model/catalog.h"

/* Adds the general.* keys from the README.md in `place`, from `config`, which may be NULL, and from
 * the draft's tensors, under GGUF's names. A card that cannot be understood is a warning. */
wm_status wm_write_card_keys(wm_catalog *draft, const wm_settings *place, const wm_value *config,
                             wm_error *error);

#endif
