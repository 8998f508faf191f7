/* An estimate pushes a few tokens through a rough copy of the model, and notes what each matrix
 * gets as its input. It knows tensors by llama.cpp's names, so it serves every family. It has no
 * rotary positions, and passes over any block whose shapes it does not know. */
#ifndef WM_QUANTISE_PROBE_H
#define WM_QUANTISE_PROBE_H

#include "family/config.h"
#include "quantise/signal.h"

typedef struct wm_probe {
    const wm_catalog *catalog;
    wm_guide *guides;
    wm_error *error;
    wm_read_options options;
    wm_config config;
    wm_activation activation;
    bool centres; /* its norms take out the mean */
    float epsilon;
    wm_signal stream; /* what the layers add to */
    /* A block was passed over. The sizes are still of use after that, but the directions are not.
     */
    bool has_diverged;
    wm_text prefix;   /* of the tensors at hand: "blk.7." */
    wm_arena scratch; /* freed after each block */
} wm_probe;

/* The prefix, a module and "weight" or "bias". NULL if there is no such tensor. */
const wm_tensor *wm_probe_find(const wm_probe *self, const char *module, const char *kind);
/* A number among the GGUF's keys, or `usually`. */
float wm_probe_key(const wm_probe *self, const char *key, float usually);
/* Applies that norm in place, if there is one. */
wm_status wm_probe_norm(wm_probe *self, const char *module, wm_signal signal);
/* Gives a guide to each of those modules that takes the signal. The list ends with NULL. */
wm_status wm_probe_note(wm_probe *self, const char *const *modules, wm_signal in, wm_detail detail);
/* Leaves `out` empty if there is no such matrix, or if it does not take `in`. */
wm_status wm_probe_apply(wm_probe *self, const char *module, wm_signal in, wm_signal *out);
wm_status wm_probe_copy(wm_probe *self, wm_signal signal, wm_signal *copy);

/* These give what a block adds to the stream, or leave `out` empty. */
wm_status wm_probe_mixing(wm_probe *self, wm_signal in, wm_signal *out);
wm_status wm_probe_feed_forward(wm_probe *self, wm_signal in, wm_signal *out);

/* Fills the stream from the embeddings of some tokens. */
wm_status wm_probe_embed(wm_probe *self);

enum {
    WM_WIDEST_SIGNAL = 1 << 17
};

#endif
