/* Turns a catalog's tensors into those of the other form, by the rules of the config's family.
 * Every tensor is mapped, known to be harmless, or reported. The catalog is indexed afterwards. */
#ifndef WM_GGUF_MAPPING_H
#define WM_GGUF_MAPPING_H

#include "family/config.h"

/* The config's vocab_size becomes the rows of the embedding, and its mtp_block_count the MTP layers
 * that are kept. */
wm_status wm_map_to_gguf(wm_config *config, wm_catalog *draft, wm_error *error);
/* The same for reading: tensors may be missing, and those without a rule keep their names. */
wm_status wm_map_to_standard(wm_config *config, wm_catalog *draft, wm_error *error);
wm_status wm_map_from_gguf(const wm_config *config, wm_catalog *draft, wm_error *error);

/* The same for reading: tensors may be missing, and those without a rule are dropped. Where a
 * family has variants, it writes those that have any of the bare names. */
wm_status wm_map_to_variants(const wm_config *config, const wm_name_set *names, wm_catalog *draft,
                             wm_error *error);

#endif
