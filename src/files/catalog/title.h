/* The name of a whole model in messages. */
#ifndef WM_CATALOG_TITLE_H
#define WM_CATALOG_TITLE_H

#include "catalog/model.h"

/* Its file, or for several the location opened, since the message may not be about the first. */
static inline const char *wm_catalog_title(const wm_catalog *catalog)
{
    const char *location = catalog->settings->location;
    return catalog->files.count > 1 && location ? location : catalog->files.items[0];
}

/* As the caller gave it. */
static inline const char *wm_model_title(const wm_model *model)
{
    return model->settings.location ? model->settings.location : "a model in memory";
}

#endif
