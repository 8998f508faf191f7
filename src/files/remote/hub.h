/* What the parts of the Hugging Face Hub's store share. */
#ifndef WM_REMOTE_HUB_H
#define WM_REMOTE_HUB_H

#include "base/hash.h"
#include "remote/remote.h"

/* ---- The ways of naming something on the Hub: hub_address.c ----
 *
 *     hf://[datasets/|spaces/]owner/name[@revision][/path][:QUANT]
 *     https://huggingface.co/[datasets/|spaces/]owner/name[/(tree|blob|resolve|raw)/revision[/path]]
 */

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

/* ---- huggingface_hub's token and cache on this machine, which we only read: hub_home.c ---- */

typedef struct wm_hub_home {
    const char *offline;     /* the variable that forbids requests, or NULL */
    const char *token;       /* or NULL */
    const char *token_place; /* where it came from, for messages */
    bool is_login;           /* that place is a file */
    const char *snapshots;   /* the repository's folder of commits in the cache, or NULL */
    const char *commit;      /* the cache's commit for the revision, or NULL */
} wm_hub_home;

wm_status wm_find_hub_home(const wm_locator *locator, const wm_hub_address *address,
                           wm_hub_home *home);

bool wm_is_commit(const char *text);

/* ---- The GGUF quantisations that a repository holds side by side: quant_choice.c ---- */

/* Sets *file to the one that the address names, or to the only one. Several without a name are an
 * error that lists them. If there is no name but other weights, *file is left alone. */
wm_status wm_choose_quant(const wm_locator *locator, const wm_hub_address *address,
                          const wm_name_set *files, const char **file);

#endif
