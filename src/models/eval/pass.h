/* One pass of a batch through a network, and the operations that its blocks are made of. After the
 * first error every operation does nothing and gives activations with no panels, so a block needs
 * no checks between its steps. */
#ifndef WM_EVAL_PASS_H
#define WM_EVAL_PASS_H

#include "eval/network.h"

typedef struct wm_scratch_block {
    void *memory;
    size_t size;
    uint64_t stack_end; /* of the activations up to this depth */
} wm_scratch_block;

enum {
    WM_SCRATCH_BLOCKS = 64
};

typedef struct wm_pass {
    wm_network *network;
    const wm_hparams *hp;
    const wm_token_batch *batch;
    wm_streams streams;      /* the batch's, or within an expert those of its tokens */
    wm_activations hidden;   /* empty in a pass of the head alone */
    wm_activations residual; /* in a block whose result is added to it as it is; else empty */
    uint32_t layers_done;
    const char *stack;             /* "blk", or an encoder-decoder's "enc.blk" and "dec.blk" */
    bool is_causal;                /* in that stack */
    wm_activations encoded;        /* in a decoder, what its encoder gave */
    const wm_layer_hparams *layer; /* NULL outside the layers */
    uint32_t layer_number;
    wm_activations kept_keys[2]; /* for layers that share them: by whether the layer slides */
    wm_activations kept_values[2];
    /* Scratch is a stack: to free what was taken since, put `depth` back. Activations come from one
     * allocation, which the rehearsal has sized. Other blocks stay allocated for their depth. */
    wm_scratch_block scratch[WM_SCRATCH_BLOCKS];
    wm_activations activations;
    wm_scratch_block rows; /* of the matrix that is being applied */
    size_t depth;
    wm_status status;
    wm_error *error;
} wm_pass;

/* ---- pass.c ---- */

/* Frees the scratch, and gives the status. */
wm_status wm_end_pass(wm_pass *self);
/* Uninitialised scratch. NULL for a count of zero, and after an error. */
void *wm_scratch(wm_pass *self, uint64_t count, size_t item_size);
wm_activations wm_new_activations(wm_pass *self, size_t panels, size_t width);
/* Room for so many values of a matrix, until the next call. */
float *wm_row_buffer(wm_pass *self, uint64_t count);
/* The bytes of the activations that are in use. They begin at activations.data. */
size_t wm_bytes_in_use(const wm_pass *self);

typedef void (*wm_step_fn)(const void *context, size_t task, unsigned worker);
/* On all threads. No result may depend on which worker computes it. */
void wm_for_each(wm_pass *self, size_t count, wm_step_fn step, const void *context);

/* ---- weights.c. Inside a layer, a name is what follows the stack and the number. ---- */

bool wm_has_weights(const wm_pass *self, const char *module);
/* A tensor of `count` values, in scratch. NULL if the batch is empty, and after an error. */
const float *wm_load(wm_pass *self, const char *name, uint64_t count);
/* The same for MODULE.weight, and for MODULE.bias if there is one. */
const float *wm_load_weight(wm_pass *self, const char *module, uint64_t count);
const float *wm_load_bias(wm_pass *self, const char *module, uint64_t count);

/* Some rows of a module's matrix, or of one of a stack of matrices. */
typedef struct wm_matrix_part {
    const char *module;
    size_t rows;  /* of the whole matrix */
    size_t first; /* row */
    size_t stack; /* the number of matrices; zero for a single one */
    size_t index;
} wm_matrix_part;

/* out = the part's next out.width rows times x, plus any bias. */
void wm_apply_matrix(wm_pass *self, wm_matrix_part part, wm_activations x, wm_activations out);
wm_activations wm_linear(wm_pass *self, const char *module, size_t rows, wm_activations x);
/* A block's last matrix, which leads back to the hidden size. */
wm_activations wm_project_out(wm_pass *self, const char *module, wm_activations x);
/* With one of a stack of matrices. */
wm_activations wm_linear_of(wm_pass *self, const char *module, size_t stack, size_t index,
                            size_t rows, wm_activations x);
/* For each token, out.width columns from `first` on of its row of a table `width` wide. */
void wm_look_up(wm_pass *self, const char *module, size_t width, size_t first, const int32_t *rows,
                wm_activations out);

/* ---- elementwise.c. These work in place, on their first activations. ---- */

wm_activations wm_copy_of(wm_pass *self, wm_activations x);
void wm_assign(wm_pass *self, wm_activations x, wm_activations y);
/* A copy of every other run of `size` channels: the first of each two, or the second. */
wm_activations wm_take_halves(wm_pass *self, wm_activations x, size_t size, size_t half);
/* x += scale * y. A scale of zero is none, here and below. */
void wm_add_scaled(wm_pass *self, wm_activations x, wm_activations y, double scale);
void wm_scale_by(wm_pass *self, wm_activations x, double scale);
/* y has the width of x, or one channel. */
void wm_multiply_by(wm_pass *self, wm_activations x, wm_activations y);
/* Channel i becomes x * weights[i % period] + biases[i % period]. Either may be NULL. */
void wm_affine(wm_pass *self, wm_activations x, const float *weights, const float *biases,
               size_t period);
/* The model's kind of norm over each `group` of channels, with no weight. */
void wm_unit_norm(wm_pass *self, wm_activations x, size_t group, double epsilon);
/* The same with the module's weight and bias, which every group shares. */
void wm_norm(wm_pass *self, const char *module, wm_activations x, size_t group);
/* A copy, normed over all channels. */
wm_activations wm_normed(wm_pass *self, const char *module, wm_activations x);
void wm_activate(wm_pass *self, wm_activations x, wm_activation activation);
void wm_apply_sigmoid(wm_pass *self, wm_activations x);
void wm_apply_soft_cap(wm_pass *self, wm_activations x, double cap);
/* gate = activation(gate) * up */
void wm_apply_gate(wm_pass *self, wm_activations gate, wm_activations up, wm_activation activation);

/* ---- rope.c and softmax_attention.c ---- */

/* Rotates the values from `first` on of each head. */
void wm_rotate(wm_pass *self, wm_activations x, size_t head_dim, size_t first);
/* Queries grow with their position, in a model that has such a temperature. */
void wm_apply_temperature(wm_pass *self, wm_activations queries);

typedef struct wm_heads {
    wm_activations queries;
    wm_activations keys;
    wm_activations values;
    size_t count;
    size_t kv_count;
    double scale;
    bool is_causal;
    const float *sinks;  /* a score for each head that takes weight and gives nothing; or NULL */
    const float *biases; /* T5's, as [bucket of distance][head]; or NULL */
} wm_heads;

/* softmax(scale * Q K') V for each head, under the layer's mask. */
wm_activations wm_softmax_attention(wm_pass *self, wm_heads heads);

/* ---- The blocks. Each takes normed input. ---- */

wm_activations wm_run_attention(wm_pass *self, wm_activations x);
wm_activations wm_run_cross_attention(wm_pass *self, wm_activations x);
wm_activations wm_run_latent_attention(wm_pass *self, wm_activations x);
wm_activations wm_run_delta_net(wm_pass *self, wm_activations x);
wm_activations wm_run_mamba2(wm_pass *self, wm_activations x);
wm_activations wm_run_short_conv(wm_pass *self, wm_activations x);
/* This one also gets the input from before the norm. */
wm_activations wm_run_feed_forward(wm_pass *self, wm_activations x, wm_activations residual);

#endif
