/* The settings and keys of Mamba-2 layers. */
#include "family/known/mamba2.h"

#include <float.h>

/* transformers has written an infinity in two ways. */
static bool is_unlimited(const wm_value *limit)
{
    if (wm_value_type_of(limit) != WM_VALUE_ARRAY || limit->count != 2) {
        return !wm_value_count(limit) && wm_value_float(limit) == 0;
    }
    const wm_value *most = &limit->as.items[1];
    const char *name = wm_find_string(most, "__float__");
    return wm_value_float(&limit->as.items[0]) == 0 &&
           (wm_value_float(most) >= FLT_MAX || (name && strcmp(name, "Infinity") == 0));
}

static void check_mamba2(wm_checker *check, const wm_hparams *hp)
{
    const wm_ssm_hparams *ssm = &hp->ssm;
    wm_require(check, is_unlimited(wm_get(check->config, "time_step_limit")), WM_CODE_OTHER_ANSWERS,
               "has a time_step_limit, and llama.cpp does not limit the time step");
    wm_require(check,
               wm_divides(ssm->head_count, ssm->inner_size) &&
                   wm_divides(ssm->group_count, ssm->head_count),
               WM_CODE_UNSUPPORTED_SETTING,
               "has %u Mamba heads, which do not fit a width of %u and %u groups", ssm->head_count,
               ssm->inner_size, ssm->group_count);
    wm_require(check, wm_divides(ssm->state_size, ssm->inner_size), WM_CODE_NEWER_RUNTIME,
               "has a Mamba state of %u in a width of %u" NEEDS_NEWER, ssm->state_size,
               ssm->inner_size);
}

const wm_trait wm_mamba2 = {
    .defaults = JSON({
        "conv_kernel": 4, "ssm_state_size": null, "n_groups": null, "mamba_num_heads": null,
        "time_step_limit": null
    }),
    .fixed = JSON({"use_conv_bias": [true]}),
    .bindings = BINDINGS({"conv_kernel", FIELD(ssm.conv_kernel), "ssm.conv_kernel"},
                         {"ssm_state_size", FIELD(ssm.state_size), "ssm.state_size"},
                         {"n_groups", FIELD(ssm.group_count), "ssm.group_count"},
                         {NULL, FIELD(ssm.inner_size), "ssm.inner_size", WM_KEY_READ_BACK},
                         {"mamba_num_heads", FIELD(ssm.head_count), "ssm.time_step_rank"}),
    .check = check_mamba2,
};
