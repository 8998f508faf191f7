/* What other runtimes than llama.cpp make of a model. */
#ifndef WM_FAMILY_RUNTIMES_H
#define WM_FAMILY_RUNTIMES_H

#include "family/config.h"
#include "family/names.h"

/* ---- runtimes.c ---- */

enum {
    WM_RUNS_COMPRESSED = 1 << 0, /* transformers runs it from compressed-tensors' layouts */
    WM_RUNS_IN_MLX = 1 << 1,
    /* The rest are of mlx-lm's code for the model. */
    WM_MLX_HAS_WINDOWS = 1 << 2,
    WM_MLX_HAS_SCALED_ROPE = 1 << 3,
    WM_MLX_WRAPPED = 1 << 4, /* it knows only the config of the family's wrapper */
    /* As llama.cpp does, it has constants folded into the weights, and no transposed matrices. It
     * makes those changes as it loads floats, and expects them in a quantised model. */
    WM_MLX_FOLDED = 1 << 5
};

/* The model type of the whole config.json, by which those runtimes choose their code. */
const char *wm_outer_model_type(const wm_config *config);
bool wm_runs_in(const wm_config *config, unsigned runtime);

/* ---- mlx.c ---- */

/* What mlx-lm would pass over in this model's settings, or NULL. */
const char *wm_ignored_by_mlx(const wm_config *config);
/* Of a hybrid whose every Nth layer attends: that N, by its first such layer. */
uint32_t wm_attention_interval(const wm_hparams *hp);
/* What mlx-lm wants before a tensor's bare name; NULL if it takes transformers' names. */
const char *wm_mlx_root(const wm_config *config, const char *name);
/* It loads keys and values even for the layers of Gemma 3n that share an earlier one's. This gives
 * a whole draft, under its names, the first layer's again for those. */
wm_status wm_add_unused_for_mlx(const wm_config *config, const wm_catalog *draft, wm_catalog *added,
                                wm_error *error);
/* Whether it is a convolution by whose transposed axes mlx-lm tells that constants are folded in.
 */
bool wm_marks_folding(const wm_config *config, const wm_tensor *tensor);
/* A copy whose rules are those of WM_MLX_FOLDED. NULL when memory runs out. */
const wm_family *wm_folded_family(wm_arena *arena, const wm_family *family);

/* ---- mlx_settings.c ---- */

/* mlx-lm has other defaults than transformers, and knows few of its newer names. This gives a
 * config.json, which may be changed, each setting that it lacks under each of its names. */
wm_status wm_spell_out_settings(const wm_config *config, wm_value *document, wm_error *error);

#endif
