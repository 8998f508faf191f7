/* Mamba-2 layers, under Nemotron-H's names for their settings. */
#ifndef WM_FAMILY_KNOWN_MAMBA2_H
#define WM_FAMILY_KNOWN_MAMBA2_H

#include "family/known/hybrid.h"

/* conv_kernel, ssm_state_size, n_groups, mamba_num_heads, use_conv_bias and time_step_limit. The
 * family gives the inner size, unless a GGUF has. */
extern const wm_trait wm_mamba2;

#define MAMBA2_TYPES                                                                       \
    {"linear_attention", WM_MIXER_MAMBA2}, {"mamba", WM_MIXER_MAMBA2}, {"full_attention"}, \
    {"attention"}

#define AS_COLUMN REARRANGE("n", "n 1")

/* The part for such a layer, whose tensors' names begin with `prefix`. */
#define MAMBA2_PART(prefix)                                                                    \
    {RULES({prefix "in_proj.*", "blk.#.ssm_in.*",                                              \
            "ssm_inner_size + ssm_channels + ssm_heads, hidden_size"},                         \
           {prefix "conv1d.weight", "blk.#.ssm_conv1d.weight", "ssm_channels, 1, conv_kernel", \
            STEPS(FILTERS)},                                                                   \
           {prefix "conv1d.bias", "blk.#.ssm_conv1d.bias", "ssm_channels"},                    \
           {prefix "dt_bias", "blk.#.ssm_dt.bias", "ssm_heads"},                               \
           {prefix "A_log", "blk.#.ssm_a", "ssm_heads", STEPS(AS_COLUMN, NEGATIVE_EXP)},       \
           {prefix "D", "blk.#.ssm_d", "ssm_heads", STEPS(AS_COLUMN)},                         \
           {prefix "norm.*", "blk.#.ssm_norm.*", "ssm_inner_size",                             \
            STEPS(REARRANGE("(ssm_groups n)", "ssm_groups n"))},                               \
           {prefix "out_proj.*", "blk.#.ssm_out.*", "hidden_size, ssm_inner_size"}),           \
     wm_recurs}

#endif
