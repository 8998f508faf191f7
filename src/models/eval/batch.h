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

/* Calibration runs rounded versions of a model beside the exact one. Each is a stream: a copy of
 * the exact model's last `panels` panels, which follows them. Zero is none. */
typedef struct wm_streams {
    size_t count; /* of the copies */
    size_t panels;
} wm_streams;

/* Zero is an empty one. */
typedef struct wm_token_batch {
    VECTOR(wm_sequence) sequences;
    VECTOR(size_t) panels;  /* the sequence that each is in */
    VECTOR(int32_t) tokens; /* WM_PANEL for each panel */
    wm_streams streams;
} wm_token_batch;

/* False when memory runs out. */
bool wm_add_sequence(wm_token_batch *self, wm_arena *arena, const int32_t *tokens, size_t length);
/* Ends a batch with `count` streams, which copy the sequences from `first` on. */
bool wm_add_streams(wm_token_batch *self, wm_arena *arena, size_t first, size_t count);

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

/* A view of some of the panels. */
static inline wm_activations wm_panels(wm_activations x, size_t first, size_t count)
{
    return (wm_activations){count ? wm_panel_of(x, first) : NULL, x.width, x.stride, count};
}

/* All that the exact model computes. */
static inline wm_activations wm_exact_part(wm_activations x, wm_streams streams)
{
    return wm_panels(x, 0, x.panels - streams.count * streams.panels);
}

/* The streams count from 1. Number 0 is what they copy, or without streams all of x. */
static inline wm_activations wm_stream(wm_activations x, wm_streams streams, size_t number)
{
    if (!streams.count) {
        return x;
    }
    return wm_panels(x, x.panels - (streams.count + 1 - number) * streams.panels, streams.panels);
}

#endif
