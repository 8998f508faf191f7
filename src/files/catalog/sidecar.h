/* The small files beside a model's weights, such as config.json. */
#ifndef WM_CATALOG_SIDECAR_H
#define WM_CATALOG_SIDECAR_H

#include "catalog/catalog.h"

/* Sets *source to NULL if there is no such file. One that cannot be read, such as a broken link, is
 * an error. */
wm_status wm_sidecar_open(const wm_settings *settings, wm_arena *arena, const char *name,
                          wm_source **source, wm_error *error);
/* Sets *value to NULL if there is no such file. */
wm_status wm_sidecar_json(const wm_settings *settings, wm_arena *arena, const char *name,
                          const wm_value **value, wm_error *error);

/* The same for a file of settings, where 2.0 and "2" both mean 2, and "True" means true. */
wm_status wm_sidecar_settings(const wm_settings *settings, wm_arena *arena, const char *name,
                              const wm_value **value, wm_error *error);

/* Sets text->data to NULL if there is no such file. The text is terminated. */
wm_status wm_sidecar_text(const wm_settings *settings, wm_arena *arena, const char *name,
                          wm_text *text, wm_error *error);

/* Appends the names in a subfolder, in natural order; "" is the model's own. There are none if it
 * is absent, or on a server where listing costs a request. */
wm_status wm_sidecar_list(const wm_settings *settings, wm_arena *arena, const char *subfolder,
                          wm_strings *names, wm_error *error);

/* ---- Adapters' files. The functions above use them in place of the model's own. ---- */

/* Whether a file holds a tokenizer's vocabulary; and whether it is any tokenizer file. */
bool wm_is_vocabulary_file(const char *name);
bool wm_is_tokenizer_file(const char *name);
/* If an adapter's folder has tokenizer files, they override the model's. */
wm_status wm_overlay_tokenizer(wm_settings *settings, const wm_settings *adapter, wm_error *error);

#endif
