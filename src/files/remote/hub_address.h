/* The ways of naming something on the Hugging Face Hub:
 *
 *     hf://[datasets/|spaces/]owner/name[@revision][/path][:QUANT]
 *     https://huggingface.co/[datasets/|spaces/]owner/name[/(tree|blob|resolve|raw)/revision[/path]]
 */
#ifndef WM_REMOTE_HUB_ADDRESS_H
#define WM_REMOTE_HUB_ADDRESS_H

#include "remote/remote.h"

/* Nothing here is percent-encoded. */
typedef struct wm_hub_address {
    const char *endpoint;
    const char *kind;       /* "models", "datasets" or "spaces" */
    const char *repository; /* "owner/name"; NULL if the location is not the Hub's */
    const char *revision;
    const char *path;  /* "" for the root; no slash at either end */
    const char *quant; /* or NULL */
} wm_hub_address;

wm_status wm_parse_hub_address(const wm_locator *locator, wm_hub_address *address);

#endif
