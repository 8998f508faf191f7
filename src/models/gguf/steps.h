/* Runs a rule's steps on a tensor, towards GGUF or back. */
#ifndef WM_GGUF_STEPS_H
#define WM_GGUF_STEPS_H

#include "family/sizes.h"

enum {
    WM_WHOLE = -1
};

/* A tensor partway through a rule's steps. */
typedef struct wm_mapped_tensor {
    wm_tensor *tensor;
    const wm_step *steps;
    size_t taken; /* steps applied so far, in the mapping's direction */
    uint64_t layer;
    bool is_bias;
    bool is_backwards;
    /* Where the last step put it in a larger tensor, or WM_WHOLE. */
    int64_t start;
    size_t axis;
} wm_mapped_tensor;

/* Applies the remaining steps, stopping after one that joins the piece to others. */
wm_status wm_take_steps(const wm_config *config, wm_mapped_tensor *piece, wm_error *error);
/* The `start` that wm_take_steps would give a new piece. The piece needs no tensor. */
wm_status wm_start_of(const wm_config *config, const wm_mapped_tensor *piece, int64_t *start,
                      wm_error *error);

/* `from` and `to` are the sides of a pattern, as known/notation.h describes them. */
wm_status wm_rearrange(const wm_scope *at, wm_arena *arena, const char *from, const char *to,
                       wm_tensor **tensor, wm_error *error);

#endif
