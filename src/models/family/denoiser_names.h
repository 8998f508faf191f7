/* A diffusion model has two sets of names: its makers', which single files keep, and diffusers'. An
 * adapter may have either, and kohya's has underscores in place of the dots. So modules are
 * compared by a key: the component, and diffusers' name with underscores. */
#ifndef WM_FAMILY_DENOISER_NAMES_H
#define WM_FAMILY_DENOISER_NAMES_H

#include "family/denoisers.h"
#include "family/names.h"

#define WM_MAX_FUSED 4

typedef struct wm_module_keys {
    /* The makers fuse some projections by rows. Each of those but the last is square. */
    wm_short_name parts[WM_MAX_FUSED];
    size_t count;
    const char *component;
    /* If it gives only a shift and a scale, they are in the opposite order to diffusers'. */
    bool has_shift_first;
} wm_module_keys;

/* What the keys of one model depend on. */
typedef struct wm_naming {
    const wm_denoiser *denoiser; /* or NULL */
    uint64_t layers_per_block;   /* of a UNet */
} wm_naming;

wm_naming wm_naming_of(const wm_catalog *catalog);
/* The size of the start of a name that says which component it is in, such as "lora_unet_". */
size_t wm_component_prefix_size(const char *name);
wm_module_keys wm_keys_of_module(wm_naming naming, wm_text module);

#endif
