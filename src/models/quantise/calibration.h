/* Calibration: text goes through the model, and each matrix is rounded by the inputs that it gets.
 *
 * The estimate is the quick form, with a few hundred tokens and a low-rank Hessian. The full form
 * has thousands and a dense one. It also runs each output's rounded weights as a stream, so that a
 * matrix can make up for the errors before it, and takes along some text to measure with. */
#ifndef WM_QUANTISE_CALIBRATION_H
#define WM_QUANTISE_CALIBRATION_H

#include "quantise/rounder.h"
#include "tokenizer/encoder.h"

typedef struct wm_calibration_options {
    bool is_full;
    unsigned threads;
    /* For the full form. Each may be zero. */
    const char *text; /* a path */
    uint64_t tokens;
    uint64_t memory;
    /* For a draft that has no keys: its config, and the model that has its tokenizer. */
    const wm_config *config;
    const wm_model *model;
} wm_calibration_options;

typedef struct wm_forecast {
    uint64_t tokens;
    uint64_t bytes; /* of memory, for the whole process */
    double operations;
    double sizing_operations; /* more, to measure the sensitivities */
} wm_forecast;

/* It must not move. */
typedef struct wm_calibration {
    wm_calibration_options options;
    wm_network network;
    wm_token_ids ids;        /* to calibrate on; the embedding has a row for each */
    int32_t bos;             /* or -1 */
    wm_token_batch held_out; /* empty unless it is full, and the model predicts text */
    wm_token_batch batch;    /* those sequences, then the calibration's, then the streams */
    wm_forecast forecast;
    wm_rounder rounder;
    /* The caller may set these two. */
    wm_status (*after_layer)(void *context, const wm_layer_state *state, wm_error *error);
    void *context;
    /* Results. */
    wm_activations held_out_hidden; /* the exact model's final states */
    bool is_at_chance;              /* the estimate's text was predicted no better than that */
} wm_calibration;

/* For a sorted draft in llama.cpp's form. It reads no weights. If the draft cannot be run, the full
 * form fails. For the estimate the draft gets a note, and *calibration is NULL. */
wm_status wm_prepare_calibration(wm_catalog *draft, wm_calibration_options options,
                                 wm_calibration **calibration, wm_error *error);
/* Makes the batch and the forecast. `noted` gets any diagnostics. */
wm_status wm_plan_calibration(wm_calibration *self, size_t streams, wm_catalog *noted,
                              wm_error *error);
/* Writes the matrices of some outputs of that draft, and leaves the rest to wm_write_outputs(). */
wm_status wm_run_calibration(wm_calibration *self, wm_writer *writer,
                             const wm_rounded_output *outputs, size_t count, wm_error *error);

/* ---- sample.c ---- */

enum {
    /* The estimate has many short sequences, since a first token is unlike the others. */
    WM_ESTIMATE_LENGTH = 32
};

/* Sets the ids, the BOS token and the held-out sequences. */
wm_status wm_encode_sample(wm_calibration *self, wm_text text, wm_error *error);
/* The length of the sequences that the ids are cut into. */
size_t wm_sample_length(const wm_calibration *self);
/* Appends sequences with so many tokens in all, from the ids at *next, which start again at their
 * end. False when memory runs out. */
bool wm_add_sample(const wm_calibration *self, wm_token_batch *batch, size_t length, size_t tokens,
                   size_t *next);

/* ---- sensitivity.c ---- */

/* For a planned calibration that has held-out text, in place of running it. Sets, by position, how
 * much divergence equal rounding of each matrix causes. The others' items are left alone.
 * `progress` only counts. */
wm_status wm_measure_sensitivities(wm_calibration *self, wm_writer *progress, double *sensitivities,
                                   wm_error *error);

/* ---- forecast.c ---- */

wm_forecast wm_forecast_calibration(const wm_calibration *self, uint64_t tokens, size_t streams);
/* For so many floating-point operations, by a short trial of the matrix kernel. */
wm_status wm_forecast_seconds(const wm_network *network, double operations, double *seconds,
                              wm_error *error);

#endif
