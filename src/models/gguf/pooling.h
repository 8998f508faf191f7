/* The steps that sentence-transformers takes after a model. */
#ifndef WM_GGUF_POOLING_H
#define WM_GGUF_POOLING_H

#include "family/config.h"

/* By llama.cpp's numbers. */
typedef enum wm_pooling {
    WM_POOLING_NONE,
    WM_POOLING_MEAN,
    WM_POOLING_FIRST,
    WM_POOLING_LAST
} wm_pooling;

/* sentence-transformers' setting for any but WM_POOLING_NONE. */
const char *wm_pooling_setting(wm_pooling pooling);
/* Reads the files beside the draft's weights. A step that llama.cpp would skip is an error. Those
 * that have weights add them to the draft. */
wm_status wm_read_pooling(wm_config *config, wm_catalog *draft, wm_pooling *pooling,
                          wm_error *error);

#endif
