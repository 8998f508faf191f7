/* sentence-transformers' modules.json: pooling, Dense and scoring modules. */
#ifndef WM_GGUF_POOLING_H
#define WM_GGUF_POOLING_H

#include "family/config.h"

/* The values of llama.cpp's llama_pooling_type. */
typedef enum wm_pooling {
    WM_POOLING_NONE,
    WM_POOLING_MEAN,
    WM_POOLING_FIRST,
    WM_POOLING_LAST
} wm_pooling;

/* sentence-transformers' setting for any but WM_POOLING_NONE. */
const char *wm_pooling_setting(wm_pooling pooling);
/* Reads the modules beside the draft's weights, and adds their weights to the draft. A module that
 * llama.cpp would skip is an error. */
wm_status wm_read_pooling(wm_config *config, wm_catalog *draft, wm_pooling *pooling,
                          wm_error *error);

#endif
