/* Sequences of tokens that go through a model together, and their activations. Each sequence begins
 * a panel, and its last panel is padded with token 0. */
#ifndef WM_EVAL_BATCH_H
#define WM_EVAL_BATCH_H

#include "base/vector.h"
#include "dtype/matmul.h"

typedef struct wm_sequence {
    size_t first_panel;
    size_t length;
} wm_sequence;

/* Zero is an empty one. */
typedef struct wm_token_batch {
    VECTOR(wm_sequence) sequences;
    VECTOR(size_t) panels;  /* the sequence that each is in */
    VECTOR(int32_t) tokens; /* WM_PANEL for each panel */
} wm_token_batch;

/* False when memory runs out. */
bool wm_add_sequence(wm_token_batch *self, wm_arena *arena, const int32_t *tokens, size_t length);

static inline wm_sequence wm_sequence_at(const wm_token_batch *self, size_t panel)
{
    return self->sequences.items[self->panels.items[panel]];
}

/* Of a token of the batch, in its sequence. From the sequence's length on, it is padding. */
static inline size_t wm_position_of(const wm_token_batch *self, size_t token)
{
    return token - wm_sequence_at(self, token / WM_PANEL).first_panel * WM_PANEL;
}

/* `width` channels for each token of some panels. */
typedef struct wm_activations {
    wm_lanes *data;
    size_t width;
    size_t stride; /* from one panel to the next */
    size_t panels;
} wm_activations;

static inline wm_lanes *wm_panel_of(wm_activations x, size_t panel)
{
    return x.data + panel * x.stride;
}

static inline float *wm_at(wm_activations x, size_t token, size_t channel)
{
    return &wm_panel_of(x, token / WM_PANEL)[channel][token % WM_PANEL];
}

/* A view of some of the channels. */
static inline wm_activations wm_channels(wm_activations x, size_t first, size_t width)
{
    return (wm_activations){x.data ? x.data + first : NULL, width, x.stride, x.panels};
}

#endif
