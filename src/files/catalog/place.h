/* Identifies a model's Hub repository from a path or an address. */
#ifndef WM_CATALOG_PLACE_H
#define WM_CATALOG_PLACE_H

#include "catalog/catalog.h"

#define WM_HUB "https://huggingface.co/"

/* A repository on the Hub. Its owner may be empty. */
typedef struct wm_repository {
    wm_text owner;
    wm_text name;
} wm_repository;

/* Splits "owner/name" or "name". False for anything else, such as a path on the author's disk. */
bool wm_split_repository(const char *id, wm_repository *repository);
/* The reverse, or NULL when memory runs out. */
const char *wm_repository_id(wm_arena *arena, wm_repository repository);
/* Whether the path is the root of a repository, on the Hub or in its cache. If not, the name is the
 * path's last component, which may be empty. */
bool wm_repository_at(const char *path, wm_repository *repository);
/* The same for a model's folder. */
bool wm_repository_of(const wm_settings *place, wm_repository *repository);

#endif
