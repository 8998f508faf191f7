/* How well models predict a batch, and how far each strays from the first. */
#ifndef WM_EVAL_SCORE_H
#define WM_EVAL_SCORE_H

#include "eval/network.h"

/* Totals over every token but a sequence's first. The caller sets the first two, and zeroes the
 * rest. */
typedef struct wm_score {
    wm_network *network;
    float *divergences; /* room for each token's KL divergence from the first model; or NULL */
    size_t count;
    size_t agreed; /* tokens at which its likeliest successor is the first model's */
    double loss;   /* the negative log-likelihood, in nats */
} wm_score;

/* Runs each network on the batch, and adds to its score. Only the first `vocab_size` tokens count.
 * Logits are taken a part of the vocabulary at a time, so they need little memory. */
wm_status wm_score_batch(wm_score *scores, size_t count, const wm_token_batch *batch,
                         size_t vocab_size, wm_error *error);

/* Whether it predicts no better than a uniform guess, or gave a NaN. */
bool wm_is_at_chance(const wm_score *score);
/* What a warning of that goes on to say. */
#define WM_CHANCE_ADVICE \
    "Unless it is untrained, check that its tokenizer and config are its own, and any merge"

#endif
