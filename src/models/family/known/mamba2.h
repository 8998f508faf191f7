/* Mamba-2 layers, under Nemotron-H's names for their settings. */
#ifndef WM_FAMILY_KNOWN_MAMBA2_H
#define WM_FAMILY_KNOWN_MAMBA2_H

#include "family/known/hybrid.h"

/* conv_kernel, ssm_state_size, n_groups, mamba_num_heads, use_conv_bias and time_step_limit. The
 * family gives the inner size, unless a GGUF has. */
extern const wm_trait wm_mamba2;

/* The names that other families have for those. */
#define MAMBA2_ALIASES                                                        \
    {"conv_kernel", {"mamba_d_conv"}}, {"ssm_state_size", {"mamba_d_state"}}, \
    {"n_groups", {"mamba_n_groups"}}, {"mamba_num_heads", {"mamba_n_heads"}}, \
    {"use_conv_bias", {"mamba_conv_bias"}}

#define MAMBA2_TYPES                                                                       \
    {"linear_attention", WM_MIXER_MAMBA2}, {"mamba", WM_MIXER_MAMBA2}, {"full_attention"}, \
    {"attention"}

#define AS_COLUMN REARRANGE("n", "n 1")

/* The tensors of such a layer, whose names begin with `prefix`. */
#define MAMBA2_INPUT_SHAPE "ssm_inner_size + ssm_channels + ssm_heads, hidden_size"
#define MAMBA2_SCAN(prefix)                                                             \
    {prefix "conv1d.weight", "blk.#.ssm_conv1d.weight", "ssm_channels, 1, conv_kernel", \
     STEPS(FILTERS)},                                                                   \
    {prefix "conv1d.bias", "blk.#.ssm_conv1d.bias", "ssm_channels"},                    \
    {prefix "dt_bias", "blk.#.ssm_dt.bias", "ssm_heads"},                               \
    {prefix "A_log", "blk.#.ssm_a", "ssm_heads", STEPS(AS_COLUMN, NEGATIVE_EXP)},       \
    {prefix "D", "blk.#.ssm_d", "ssm_heads", STEPS(AS_COLUMN)}
#define MAMBA2_NORM(prefix)                                 \
    {prefix "norm.*", "blk.#.ssm_norm.*", "ssm_inner_size", \
     STEPS(REARRANGE("(ssm_groups n)", "ssm_groups n"))}
#define MAMBA2_PART(prefix)                                                          \
    {RULES({prefix "in_proj.*", "blk.#.ssm_in.*", MAMBA2_INPUT_SHAPE},               \
           MAMBA2_SCAN(prefix),                                                      \
           MAMBA2_NORM(prefix),                                                      \
           {prefix "out_proj.*", "blk.#.ssm_out.*", "hidden_size, ssm_inner_size"}), \
     wm_recurs}

#endif
