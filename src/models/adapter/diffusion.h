/* The LoRA files of diffusion models: kohya's, diffusers' and ComfyUI's. Private to this folder. */
#ifndef WM_ADAPTER_DIFFUSION_H
#define WM_ADAPTER_DIFFUSION_H

#include "adapter/changes.h"

/* What such a file has for one module. Any tensor may be NULL. */
typedef struct wm_module_change {
    wm_change factors; /* which has the module's name */
    const wm_tensor *alpha;
    const wm_tensor *difference; /* of the whole weight */
    const wm_tensor *bias_difference;
    const wm_tensor *up_bias; /* the same, but scaled as the factors are */
} wm_module_change;

typedef NAME_MAP(wm_module_change) wm_module_changes;

/* For an adapter whose fields are set from `catalog` to `scale`. It finds any config. */
wm_status wm_is_for_diffusion(wm_adapter *self, bool *answer);
/* Of the values, it reads only the alphas. */
wm_status wm_read_diffusion_adapter(wm_adapter *self, wm_module_changes *changes);
/* Into the adapter's `catalog`. `original` is that before any adapter. */
wm_status wm_merge_diffusion_adapter(wm_adapter *adapter, const wm_catalog *original);

#endif
