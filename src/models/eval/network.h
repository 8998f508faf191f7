/* A model of any source, ready to be run: its hyper-parameters, and its tensors in llama.cpp's
 * form. Weights are read as each is needed, so memory does not grow with the model. */
#ifndef WM_EVAL_NETWORK_H
#define WM_EVAL_NETWORK_H

#include "catalog/model.h"
#include "dtype/kernels.h"
#include "eval/batch.h"
#include "family/config.h"

/* Some rows of a matrix, as they meet their inputs. A row has inputs.width values. */
typedef struct wm_observation {
    size_t position;    /* of the tensor, in the network's catalog */
    uint64_t first_row; /* in a stack, it counts through the matrices */
    size_t rows;
    const float *weights;
    wm_activations inputs;
    /* The products, before any bias. The observer computes those of the streams. */
    wm_activations outputs;
    wm_streams streams;
    wm_activations residual; /* if the matrix's outputs are added straight to it; else empty */
    bool is_head;            /* so the streams end here */
} wm_observation;

/* All that a pass takes from one layer to the next. */
typedef struct wm_layer_state {
    uint32_t layers_done; /* in an encoder-decoder, of both stacks */
    struct {
        void *data;
        size_t size;
    } parts[2];
} wm_layer_state;

/* It must not move. */
typedef struct wm_network {
    wm_catalog catalog; /* it gets the diagnostics */
    wm_config config;
    wm_kernels kernels;
    unsigned threads;
    bool has_head;       /* for logits */
    bool *is_used;       /* by position in the catalog: some block has asked for the tensor */
    uint64_t peak_width; /* the most channels that a pass holds at once, beside the hidden state */

    /* The caller may set these once it is open. */
    wm_status (*observe)(void *context, const wm_observation *seen, wm_error *error);
    wm_status (*after_layer)(void *context, const wm_layer_state *state, wm_error *error);
    void *context;
    /* So many layers are not run. After the last of them, after_layer() must fill in the state. */
    uint32_t skipped_layers;
    /* An expert that gets fewer tokens is also given others, whose results count for nothing. */
    size_t min_expert_tokens;
} wm_network;

/* These read no weights, and refuse a model with a tensor that they would pass over. The first also
 * accounts for its settings. The second is for a draft in llama.cpp's form, and keeps its
 * positions. Without a `config`, its keys give that. */
wm_status wm_open_network(wm_network *self, const wm_model *model, wm_arena *arena,
                          wm_error *error);
wm_status wm_open_draft_network(wm_network *self, const wm_catalog *draft, const wm_config *config,
                                wm_error *error);

/* Whether its logits are for each token's successor. */
static inline bool wm_predicts_text(const wm_network *self)
{
    const wm_hparams *hp = &self->config.hparams;
    return self->has_head && hp->is_causal && !hp->decoder_layer_count;
}

/* Takes a batch through every layer and the final norm. The result is in `arena`. An
 * encoder-decoder gets the batch on both sides. */
wm_status wm_forward(wm_network *self, const wm_token_batch *batch, wm_arena *arena,
                     wm_activations *hidden, wm_error *error);
/* From that result, the logits of logits.width tokens of the vocabulary, from `first` on. */
wm_status wm_compute_logits(wm_network *self, const wm_token_batch *batch, wm_activations hidden,
                            size_t first, wm_activations logits, wm_error *error);

/* out = out.width rows of weights times x, on all threads. */
wm_status wm_multiply_rows(const wm_network *self, const float *weights, wm_activations x,
                           wm_activations out, wm_error *error);
/* The most rows of so many columns that an observer is shown at once. */
size_t wm_streamed_rows(const wm_network *self, size_t columns);

/* Zeroed, and aligned to a cache line. False when memory runs out. */
bool wm_allocate_activations(wm_arena *arena, size_t panels, size_t width, wm_activations *x);

#endif
