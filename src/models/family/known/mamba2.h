/* Mamba-2 layers, under Nemotron-H's names for their settings. */
#ifndef WM_FAMILY_KNOWN_MAMBA2_H
#define WM_FAMILY_KNOWN_MAMBA2_H

#include "family/known/hybrid.h"

/* conv_kernel, ssm_state_size, n_groups, mamba_num_heads, use_conv_bias and time_step_limit. The
 * family defines $inner_size, the width of all heads together. */
extern const wm_trait wm_mamba2;

#define MAMBA2_CHANNELS "($inner_size + 2 * n_groups * ssm_state_size)"
/* The convolution state and the SSM state. */
#define MAMBA2_STATE \
    RECURS " ? (conv_kernel - 1) * " MAMBA2_CHANNELS " + ssm_state_size * $inner_size : 0"

#define AS_COLUMN REARRANGE("n", "n 1")

/* The part for such a layer, whose tensors' names begin with `prefix`. */
#define MAMBA2_PART(prefix)                                                                        \
    {RULES({prefix "in_proj.*", "blk.#.ssm_in.*",                                                  \
            "$inner_size + " MAMBA2_CHANNELS " + mamba_num_heads, hidden_size"},                   \
           {prefix "conv1d.weight", "blk.#.ssm_conv1d.weight", MAMBA2_CHANNELS ", 1, conv_kernel", \
            STEPS(FILTERS)},                                                                       \
           {prefix "conv1d.bias", "blk.#.ssm_conv1d.bias", MAMBA2_CHANNELS},                       \
           {prefix "dt_bias", "blk.#.ssm_dt.bias", "mamba_num_heads"},                             \
           {prefix "A_log", "blk.#.ssm_a", "mamba_num_heads", STEPS(AS_COLUMN, NEGATIVE_EXP)},     \
           {prefix "D", "blk.#.ssm_d", "mamba_num_heads", STEPS(AS_COLUMN)},                       \
           {prefix "norm.*", "blk.#.ssm_norm.*", "$inner_size",                                    \
            STEPS(REARRANGE("(n_groups n)", "n_groups n"))},                                       \
           {prefix "out_proj.*", "blk.#.ssm_out.*", "hidden_size, $inner_size"}),                  \
     RECURS}

#endif
