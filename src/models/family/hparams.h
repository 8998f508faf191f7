/* A model's hyper-parameters: its sizes, and how each layer computes with its tensors in
 * llama.cpp's form. They are read once, from any kind of config. A size or a scale of zero is one
 * that the model does not have. */
#ifndef WM_FAMILY_HPARAMS_H
#define WM_FAMILY_HPARAMS_H

#include "base/value.h"

enum {
    WM_MAX_LAYERS = 4096
};

/* ---- A layer ---- */

/* What passes information between tokens. */
typedef enum wm_mixer {
    WM_MIXER_ATTENTION,
    WM_MIXER_LATENT_ATTENTION,
    WM_MIXER_COMPRESSED_ATTENTION, /* to a window, and to summaries of the tokens before it */
    WM_MIXER_ATTENTION_AND_MAMBA2, /* side by side, and summed */
    WM_MIXER_DELTA_NET,
    WM_MIXER_MAMBA2,
    WM_MIXER_SHORT_CONV,
    WM_MIXER_NONE,
    WM_MIXER_UNKNOWN
} wm_mixer;

typedef enum wm_ffn {
    WM_FFN_DENSE,
    WM_FFN_EXPERTS,
    WM_FFN_DENSE_AND_EXPERTS,
    WM_FFN_NONE
} wm_ffn;

typedef enum wm_mask {
    WM_MASK_FULL,
    WM_MASK_SLIDING, /* a token sees the last `window` tokens */
    WM_MASK_CHUNKED  /* it sees those in its own chunk of `window` tokens */
} wm_mask;

typedef struct wm_layer_hparams {
    wm_mixer mixer;
    wm_ffn ffn;
    wm_mask mask;
    uint32_t head_count; /* zero for the model's */
    uint32_t kv_head_count;
    uint32_t head_dim;
    uint32_t value_dim;
    uint32_t intermediate_size;
    uint32_t compress_ratio; /* the tokens that make one summary; zero for none */
    uint64_t extra_state;    /* the values that it keeps for convolutions or unfinished summaries */
    bool skips_rope;
    bool shares_kv; /* it uses the keys and values of the last layer with its mask that has any */
    bool keys_are_values;
    bool has_indexer; /* with DSA, a layer that has none takes the last selection */
} wm_layer_hparams;

/* ---- What all layers have in common ---- */

typedef enum wm_norm_kind {
    WM_RMS_NORM,
    WM_LAYER_NORM
} wm_norm_kind;

typedef enum wm_residual {
    WM_RESIDUAL_PRE_NORM,    /* x + f(norm(x)), for the mixer and then the feed-forward */
    WM_RESIDUAL_SANDWICH,    /* x + norm(f(norm(x))) */
    WM_RESIDUAL_OUTPUT_NORM, /* x + norm(f(x)) */
    WM_RESIDUAL_POST_NORM,   /* norm(x + f(x)) */
    WM_RESIDUAL_PARALLEL,    /* x + mixer(norm(x)) + ffn(other_norm(x)) */
    WM_RESIDUAL_PARALLEL_ONE_NORM
} wm_residual;

typedef enum wm_qk_norm {
    WM_QK_NORM_NONE,
    WM_QK_NORM_PER_HEAD,
    WM_QK_NORM_ALL_HEADS,
    WM_QK_NORM_AFTER_ROPE, /* for each head, with no weight */
    WM_QK_NORM_WEIGHTED_AFTER_ROPE
} wm_qk_norm;

/* A sigmoid of its own projection, attn_gate, may multiply the attention's output. */
typedef enum wm_output_gate {
    WM_OUTPUT_UNGATED,
    WM_OUTPUT_GATE_PER_HEAD,
    WM_OUTPUT_GATE_PER_CHANNEL
} wm_output_gate;

typedef enum wm_activation {
    WM_SILU,
    WM_GELU,
    WM_GELU_TANH,
    WM_QUICK_GELU,
    WM_RELU,
    WM_RELU_SQUARED,
    WM_CLAMPED_SWIGLU, /* gpt-oss's */
    WM_UNKNOWN_ACTIVATION
} wm_activation;

typedef enum wm_gate {
    WM_GATE_SEPARATE,
    WM_GATE_FUSED, /* it is the first half of the up projection */
    WM_GATE_NONE
} wm_gate;

typedef enum wm_rope_scaling_kind {
    WM_ROPE_UNSCALED,
    WM_ROPE_LINEAR,
    WM_ROPE_YARN,
    WM_ROPE_DYNAMIC,
    WM_ROPE_MULTIMODAL,
    /* These three are tensors, with a divisor for each frequency. */
    WM_ROPE_LLAMA3,
    WM_ROPE_LONGROPE,
    WM_ROPE_PROPORTIONAL,
    WM_ROPE_UNKNOWN
} wm_rope_scaling_kind;

typedef struct wm_rope_hparams {
    double freq_base;
    double freq_base_swa;    /* for sliding layers, which then have no scaling */
    double compress_base;    /* for layers with summaries, which alone have any scaling */
    uint32_t dims;           /* how much of a head is rotated; zero for all of it */
    bool pairs_adjacent;     /* otherwise a value pairs with the one half of `dims` further on */
    bool is_only_in_windows; /* a model with a window skips it in layers with full attention */
    wm_rope_scaling_kind scaling;
    unsigned supported; /* a bit for each kind of scaling that llama.cpp has for the family */
    double factor;
    uint32_t original_context;
    double attention_factor; /* multiplies the cosines and sines */
    double beta_fast;        /* this and the next four are YaRN's */
    double beta_slow;
    double mscale;
    double mscale_all_dim;
    bool truncates;
    double low_freq_factor; /* this and the next are Llama 3's */
    double high_freq_factor;
    double fraction;      /* of the frequencies that proportional scaling rotates */
    uint32_t sections[3]; /* M-RoPE: how many frequencies follow each position id */
} wm_rope_hparams;

static inline double wm_beta_fast(const wm_rope_hparams *rope)
{
    return rope->beta_fast != 0 ? rope->beta_fast : 32;
}

static inline double wm_beta_slow(const wm_rope_hparams *rope)
{
    return rope->beta_slow != 0 ? rope->beta_slow : 1;
}

/* Multi-head latent attention (MLA). */
typedef struct wm_mla_hparams {
    uint32_t q_lora_rank;
    uint32_t kv_lora_rank;
    uint32_t nope_dims;
    uint32_t output_groups; /* of heads, each with its own projection to o_lora_rank */
    uint32_t o_lora_rank;
    bool caches_heads; /* llama.cpp caches whole heads for this file, and not the latent vector */
} wm_mla_hparams;

/* DeepSeek sparse attention (DSA): an indexer selects the tokens that each one attends to. */
typedef struct wm_indexer_hparams {
    uint32_t head_count;
    uint32_t head_dim;
    uint32_t top_k;
    uint32_t pool_size; /* the tokens that are scored as one */
    uint32_t
        extra_cached; /* vectors of head_dim that llama.cpp caches for a token, beside its key */
} wm_indexer_hparams;

/* Inkling's attention: a bias for each distance, which the query's token weighs. */
typedef struct wm_relative_hparams {
    uint32_t size;
    uint32_t extent; /* the distances that have a bias, in a layer with full attention */
    double clip;     /* of the length of a head's weights for it */
} wm_relative_hparams;

/* Recurrent layers. In a delta net, a group is a key head and the state size is its width. */
typedef struct wm_ssm_hparams {
    uint32_t conv_kernel;
    uint32_t state_size;
    uint32_t group_count;
    uint32_t head_count;
    uint32_t head_dim;
    uint32_t inner_size;
    /* Head h is in group h % group_count. Otherwise a group's heads are together. */
    bool tiles_heads;
    double least_log_decay; /* or zero for no bound */
    bool skips_norm;        /* of the gated output */
} wm_ssm_hparams;

/* Hyper-connections: several residual streams, which each block reads and writes by learned
 * weights. */
typedef struct wm_hyper_hparams {
    uint32_t count;
    uint32_t rank;
    uint32_t sinkhorn_iterations; /* which make the mixing of the streams doubly stochastic */
    double epsilon;
} wm_hyper_hparams;

/* A table of embeddings for hashed n-grams, which one layer adds to its input. */
typedef struct wm_ngram_hparams {
    uint32_t layer;
    uint32_t size;           /* the longest n; zero if there is no table */
    uint32_t heads_per_size; /* each head is a hash function, with its own rows */
    uint32_t head_dim;
    uint32_t conv_kernel;
    uint32_t row_count;
    uint32_t least_head_rows;
    uint32_t vocab_size; /* this and the next choose the hashes' multipliers */
    uint32_t seed;
    uint32_t end_token; /* no n-gram reaches back over it */
    uint32_t image_token;
} wm_ngram_hparams;

typedef enum wm_gating {
    WM_GATING_SOFTMAX,
    WM_GATING_SIGMOID,
    WM_GATING_SQRT_SOFTPLUS
} wm_gating;

typedef struct wm_moe_hparams {
    uint32_t expert_count;
    uint32_t used_count;
    uint32_t expert_size;
    uint32_t latent_size; /* of the experts' inputs and outputs, if that is not the hidden size */
    uint32_t shared_count;
    uint32_t shared_size; /* of all shared experts together */
    uint32_t leading_dense_count;
    uint32_t hashed_count; /* the first layers, where a table gives each token its experts */
    uint32_t layer_step;   /* between layers with experts */
    uint32_t group_count;
    uint32_t used_group_count;
    wm_gating gating;
    bool normalises;    /* the weights of the chosen experts sum to 1 */
    bool weighs_inputs; /* the weights multiply the experts' inputs, and not their outputs */
    double scale;
    bool is_stored_transposed; /* the source has its experts as [inputs, outputs] */
} wm_moe_hparams;

/* The multipliers of maximal update parametrisation (muP), which conversion folds in. */
typedef struct wm_mup_hparams {
    double embedding;
    double head;
    double attention_input;
    double attention_output;
    double key;
    double ssm_input;
    double ssm_output;
    double ssm[5]; /* for the parts of Mamba-2's projection: z, x, B, C and dt */
    double mlp[2]; /* for the gate and the down projection */
} wm_mup_hparams;

/* A vision tower, whose other sizes are where a text model's would be. */
typedef struct wm_vision_hparams {
    const char *type; /* llama.cpp's projector_type */
    uint32_t image_size;
    uint32_t longest_edge; /* to which an image is scaled, before it is cut into tiles */
    uint32_t patch_size;
    uint32_t position_count;
    uint32_t merge_size;  /* the side of the square of patches that becomes one token */
    uint32_t token_count; /* of an image, where that is fixed */
    uint32_t min_pixels;  /* of an image, where llama.cpp has keys for these */
    uint32_t max_pixels;
    uint32_t projector_size; /* the width of the MLP after the tower */
    double image_mean[3];    /* this and the next are for pixels from 0 to 1 */
    double image_std[3];
    uint32_t text_size; /* the text model's hidden size */
    double text_norm_eps;
} wm_vision_hparams;

typedef struct wm_hparams {
    uint32_t vocab_size;
    uint32_t token_count; /* where fewer than vocab_size rows have logits */
    uint32_t hidden_size;
    uint32_t head_count;
    uint32_t context_length;
    uint32_t trained_context;

    uint32_t layer_count;
    uint32_t stored_layer_count;  /* before any truncation */
    uint32_t mtp_layer_count;     /* for multi-token prediction, after the others */
    uint32_t mtp_block_count;     /* those of them that the GGUF has */
    uint32_t decoder_layer_count; /* of an encoder-decoder, where the others are the encoder's */
    bool names_stacks;            /* its tensors' names begin with "enc." or "dec." */
    uint32_t deepstack_count;     /* the first layers that add an output of the vision tower */
    wm_layer_hparams usual;       /* what a layer has unless `layers` says otherwise */
    wm_layer_hparams *layers;
    wm_layer_hparams mtp_layer;
    uint32_t layer_period; /* at which layers of full attention come, if is_periodic */
    bool is_periodic;

    wm_norm_kind norm;
    double norm_eps;
    double output_norm_eps; /* for the norms after the blocks, where that differs */
    wm_residual residual;
    double residual_scale;
    wm_hyper_hparams hyper;
    uint32_t residual_block_size; /* a layer attends to the sums of earlier blocks of so many */

    bool is_causal;
    uint32_t window;
    bool has_two_sided_window; /* a token sees half of the window on each side */
    bool exceeds_window;       /* the context was longer than that, before any limit */
    uint32_t global_head_dim;  /* this and the next are for layers with full attention, */
    uint32_t global_kv_count;  /* where those differ from the others */
    wm_qk_norm qk_norm;
    bool normalises_values;
    bool gates_attention; /* each head's query is followed by a gate for its output */
    wm_output_gate output_gate;
    bool attention_bias;
    double attention_scale; /* in place of 1 / sqrt(head_dim) */
    double value_scale;
    double attention_softcap;
    double query_scalar;      /* Gemma's query_pre_attn_scalar, which conversion folds in */
    double temperature_scale; /* queries grow with the log of position / temperature_floor */
    uint32_t temperature_floor;
    bool tempers_only_without_rope; /* and there it counts positions from 1 */
    wm_rope_hparams rope;
    double qk_clip; /* of the length of each query and key */
    wm_relative_hparams relative;
    wm_mla_hparams mla;
    wm_indexer_hparams indexer;
    wm_ssm_hparams ssm;

    wm_activation activation;
    wm_gate gate;
    double swiglu_limit;
    double gate_softcap;
    double up_softcap;
    bool mlp_bias;
    bool has_experts;
    wm_moe_hparams moe;

    double embedding_scale;
    bool normalises_embeddings; /* with no weight */
    uint32_t per_layer_size;    /* of the embedding that each layer has for a token */
    uint32_t per_layer_vocab_size;
    wm_ngram_hparams ngram;
    uint32_t first_position; /* the row of learned positions for a text's first token */
    uint32_t token_type_count;
    uint32_t relative_bucket_count;
    uint32_t decoder_start_token;

    bool is_tied;
    bool is_headless; /* it gives embeddings, and may lack a head */
    bool folds_output_scale;
    double logit_scale;
    double logit_divisor;
    double logit_softcap;
    uint32_t label_count; /* of a classifier */
    const wm_value *labels;
    uint32_t dense_size; /* the width of a dense module after the pooling */

    wm_mup_hparams mup;
    wm_vision_hparams vision;
} wm_hparams;

/* A GGUF's blocks are its layers, and then any that draft. */
static inline uint32_t wm_block_count(const wm_hparams *hp)
{
    return hp->layer_count + hp->mtp_block_count;
}

/* The channels of a state-space layer's convolution. */
static inline uint64_t wm_ssm_channels(const wm_ssm_hparams *ssm)
{
    return ssm->inner_size + 2 * (uint64_t)ssm->group_count * ssm->state_size;
}

#endif
