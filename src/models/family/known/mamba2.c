/* The settings and keys of Mamba-2 layers. */
#include "family/known/mamba2.h"

/* transformers has written an infinity in two ways. */
const wm_trait wm_mamba2 = {
    .defaults = JSON({
        "conv_kernel": 4, "ssm_state_size": null, "n_groups": null, "mamba_num_heads": null,
        "time_step_limit": null,
        "$unlimited": [[0.0, Infinity], [0.0, {"__float__": "Infinity"}]]
    }),
    .fixed = JSON({"use_conv_bias": [true]}),
    .keys = KEYS({"ssm.conv_kernel", "conv_kernel", U32},
                 {"ssm.state_size", "ssm_state_size", U32},
                 {"ssm.group_count", "n_groups", U32},
                 {"ssm.inner_size", "$inner_size", U32},
                 {"ssm.time_step_rank", "mamba_num_heads", U32}),
    .checks = CHECKS(
        {"!time_step_limit || contains($unlimited, time_step_limit)", WM_CODE_OTHER_ANSWERS,
         "has a time_step_limit, and llama.cpp does not limit the time step"},
        {"$inner_size % mamba_num_heads == 0 && mamba_num_heads % n_groups == 0",
         WM_CODE_UNSUPPORTED_SETTING,
         "has {mamba_num_heads} Mamba heads, which do not fit a width of {$inner_size} and "
         "{n_groups} groups"},
        {"$inner_size % ssm_state_size == 0", WM_CODE_NEWER_RUNTIME,
         "has a Mamba state of {ssm_state_size} in a width of {$inner_size}" NEEDS_NEWER}),
};
