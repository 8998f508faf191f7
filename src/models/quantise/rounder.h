/* Watches a forward pass, and writes the rows of each matrix to every output as they go by, rounded
 * by the inputs that they get. So the source is read once. */
#ifndef WM_QUANTISE_ROUNDER_H
#define WM_QUANTISE_ROUNDER_H

#include "output/writer.h"
#include "quantise/hessian.h"

typedef struct wm_rounded_output {
    const wm_output_files *files;
    const float *factors; /* by position, what a matrix is stored enlarged by, or 0; or NULL */
    size_t stream;        /* that runs its rounded weights; zero if none does */
} wm_rounded_output;

/* Zero is one that can be freed. */
typedef struct wm_rounder {
    const wm_network *network;
    wm_writer *writer;
    const wm_rounded_output *outputs;
    size_t count;
    /* These two have an item for each output, for each position in the network. */
    struct destination *destinations;
    uint64_t *written;               /* bytes */
    struct cached_hessian *hessians; /* for each order of the exact inputs, then each stream */
    struct worker_scratch *workers;
    VECTOR(float) rows; /* as a stream has them */
    wm_arena arena;
} wm_rounder;

wm_status wm_start_rounder(wm_rounder *self, const wm_network *network, wm_writer *writer,
                           const wm_rounded_output *outputs, size_t count, wm_error *error);
wm_status wm_round_observed(wm_rounder *self, const wm_observation *seen, wm_error *error);
/* Tells the outputs' files which tensors the writer need not write, and frees the rest. */
void wm_finish_rounder(wm_rounder *self);

#endif
