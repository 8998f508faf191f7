/* A vision projector: the tower and the layers after it, which llama.cpp keeps in a second GGUF.
 * It is a row like a family's, but its settings lie in four places. */
#ifndef WM_FAMILY_PROJECTOR_H
#define WM_FAMILY_PROJECTOR_H

#include "family/config.h"

/* In the order of reading. Each adds to the hyper-parameters of the one before it. */
typedef enum wm_section {
    WM_SECTION_WRAPPER,   /* the top of config.json */
    WM_SECTION_TOWER,     /* its vision_config */
    WM_SECTION_IMAGES,    /* the image processor; members of its objects are size.width and so on */
    WM_SECTION_PROCESSOR, /* the rest of processor_config.json */
    WM_SECTION_COUNT
} wm_section;

typedef struct wm_projector {
    const char *name;            /* for messages */
    const char *const *wrappers; /* globs: the model types that have it */
    const char *const *tensors;  /* globs: all that belong to it */
    const wm_hparams *hparams;   /* what holds unless a setting says otherwise */
    const char *defaults;        /* the tower's, before those of its traits */
    const wm_trait *const *traits[WM_SECTION_COUNT];
    const wm_rule_group *parts; /* their sizes are the tower's */
    const char *const *buffers;
    /* Globs: matrices that llama.cpp's converter writes as F32, or as F16, whatever is asked. */
    const char *const *always_f32;
    const char *const *always_f16;
    /* A token whose embedding row is copied into the projector, and that tensor's name; or NULL. */
    const char *token;
    const char *token_tensor;
} wm_projector;

/* It must not move once it is read. */
typedef struct wm_projector_config {
    wm_hparams from_text;
    wm_family rows[WM_SECTION_COUNT];
    wm_config sections[WM_SECTION_COUNT];
} wm_projector_config;

/* Ends with NULL. */
extern const wm_projector *const wm_projectors[];

/* NULL if the model's wrapper has none that is known. */
const wm_projector *wm_find_projector(const wm_config *text);
/* Also refuses or warns of each setting that llama.cpp would not follow. */
wm_status wm_read_projector_config(wm_projector_config *self, const wm_projector *projector,
                                   const wm_config *text, wm_catalog *draft, wm_error *error);

#endif
