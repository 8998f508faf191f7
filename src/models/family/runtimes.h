/* What other runtimes than llama.cpp make of a model. */
#ifndef WM_FAMILY_RUNTIMES_H
#define WM_FAMILY_RUNTIMES_H

#include "family/config.h"

enum {
    WM_RUNS_COMPRESSED = 1 << 0, /* transformers runs it from compressed-tensors' layouts */
    WM_RUNS_IN_MLX = 1 << 1
};

/* The model type of the whole config.json, by which those runtimes choose their code. */
const char *wm_outer_model_type(const wm_config *config);
bool wm_runs_in(const wm_config *config, unsigned runtime);
/* What mlx-lm would pass over in this model's settings, or NULL. */
const char *wm_ignored_by_mlx(const wm_config *config);
/* mlx-lm has other defaults than transformers, and knows few of its newer names. This gives a
 * config.json, which may be changed, each setting that it lacks under each of its names. */
wm_status wm_spell_out_settings(const wm_config *config, wm_value *document, wm_error *error);

#endif
