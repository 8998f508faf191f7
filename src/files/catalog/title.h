/* What a message calls a whole model. */
#ifndef WM_CATALOG_TITLE_H
#define WM_CATALOG_TITLE_H

#include "catalog/catalog.h"

/* Its file, or for several the location that was opened: the first may not have what is meant. */
static inline const char *wm_catalog_title(const wm_catalog *catalog)
{
    const char *location = catalog->settings->location;
    return catalog->files.count > 1 && location ? location : catalog->files.items[0];
}

#endif
