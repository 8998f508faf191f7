/* The networks of diffusion models. A single file has no config, so their tensors tell them. */
#ifndef WM_FAMILY_DENOISERS_H
#define WM_FAMILY_DENOISERS_H

#include "catalog/catalog.h"

/* A checkpoint that also has text encoders and a VAE has this before the denoiser's names. */
#define WM_DENOISER_ROOT "model.diffusion_model."

typedef struct wm_denoiser {
    const char *name;           /* which is also its general.architecture */
    const char *const *markers; /* tensors that it has, all of them */
    /* Globs for the repeated blocks. The few layers around those are sensitive to rounding. */
    const char *const *blocks;
} wm_denoiser;

/* NULL if the indexed catalog has none. */
const wm_denoiser *wm_find_denoiser(const wm_catalog *catalog);
/* The same for the catalog of a whole pipeline. */
const wm_denoiser *wm_find_pipeline_denoiser(const wm_catalog *catalog);
bool wm_is_in_block(const wm_denoiser *denoiser, const char *name);
/* Whether it gives attention's values, alone or fused. */
bool wm_is_value_projection(const char *name);

#endif
