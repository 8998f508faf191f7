/* Picks one of the GGUF quantisations that a repository holds side by side. */
#ifndef WM_REMOTE_QUANT_CHOICE_H
#define WM_REMOTE_QUANT_CHOICE_H

#include "base/hash.h"
#include "remote/hub_address.h"

/* Sets *file to the one that the address names, or to the only one. Several without a name are an
 * error that lists them. If there is no name but other weights, *file is left alone. */
wm_status wm_choose_quant(const wm_locator *locator, const wm_hub_address *address,
                          const wm_name_set *files, const char **file);

#endif
