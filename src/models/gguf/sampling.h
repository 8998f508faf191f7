/* A model's default sampling parameters. */
#ifndef WM_GGUF_SAMPLING_H
#define WM_GGUF_SAMPLING_H

#include "catalog/catalog.h"

/* Adds general.sampling.* and the tokens to suppress, and warns of the settings that have no key.
 * `generation_config` is from wm_sidecar_settings, and may be NULL. */
wm_status wm_write_sampling_keys(wm_catalog *draft, const wm_value *generation_config,
                                 wm_error *error);
/* The inverse: appends the settings of a generation_config.json, and warns of the other keys. */
wm_status wm_read_sampling_keys(wm_catalog *draft, const wm_value *metadata, wm_members *settings,
                                wm_error *error);

#endif
