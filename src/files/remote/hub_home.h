/* What huggingface_hub keeps on this machine: the token, and the cache of downloaded files. We
 * only read them. */
#ifndef WM_REMOTE_HUB_HOME_H
#define WM_REMOTE_HUB_HOME_H

#include "remote/hub_address.h"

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

#endif
