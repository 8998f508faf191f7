/* How well models predict a batch, and how far each strays from the first. */
#ifndef WM_EVAL_SCORE_H
#define WM_EVAL_SCORE_H

#include "catalog/report.h"
#include "eval/network.h"

/* Totals over every token but a sequence's first. The caller sets the first three, and zeroes the
 * rest. */
typedef struct wm_score {
    wm_network *network;
    /* What wm_forward() gave for the batch, if it has been run. Neighbours with one network have
     * theirs one after another, as streams do, and its head is read once for them all. */
    wm_activations hidden;
    float *divergences; /* room for each token's KL divergence from the first model; or NULL */
    size_t count;
    size_t agreed; /* tokens at which its likeliest successor is the first model's */
    double loss;   /* the negative log-likelihood, in nats */
} wm_score;

/* Runs each network on the batch, and adds to its score. Only the first `vocab_size` tokens count.
 * Logits are taken a part of the vocabulary at a time, so they need little memory. */
wm_status wm_score_batch(wm_score *scores, size_t count, const wm_token_batch *batch,
                         size_t vocab_size, wm_error *error);

/* A row of eval's result, for the model at a path. It sorts the score's divergences. */
wm_value wm_describe_score(wm_report *report, const wm_score *score, const char *path,
                           const wm_catalog *catalog);

/* Whether it predicts no better than a uniform guess, or gave a NaN. */
bool wm_is_at_chance(const wm_score *score);
/* What a warning of that goes on to say. */
#define WM_CHANCE_ADVICE \
    "Unless it is untrained, check that its tokenizer and config are its own, and any merge"

#endif
