/* Other models that a job reads: an adapter, its base, an importance matrix. */
#ifndef WM_CATALOG_COMPANION_H
#define WM_CATALOG_COMPANION_H

#include "catalog/model.h"

/* What another file shares with a model: its credentials, patience and threads. */
wm_open_options wm_companion_options(const wm_settings *settings);

/* The model lasts as long as the catalog's arena, which gets its diagnostics. No job on the
 * catalog's model will write over its files unawares. */
wm_status wm_open_companion(wm_catalog *catalog, const char *location, const wm_model **model,
                            wm_error *error);

#endif
