/* Other models that a job reads: an adapter, its base, an importance matrix. */
#ifndef WM_CATALOG_COMPANION_H
#define WM_CATALOG_COMPANION_H

#include "catalog/model.h"

/* The options that a companion inherits, such as credentials, timeouts, retries and threads. */
wm_open_options wm_companion_options(const wm_settings *settings);

/* The model lives as long as the catalog's arena. The catalog gets its diagnostics, and its files
 * become inputs that the guard protects. */
wm_status wm_open_companion(wm_catalog *catalog, const char *location, const wm_model **model,
                            wm_error *error);

#endif
