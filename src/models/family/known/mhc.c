/* Hyper-connections whose mixing is doubly stochastic, and the clamped SwiGLU that goes with them. */
#include "family/known/mhc.h"

const wm_trait wm_mhc = {
    .defaults = JSON({"hc_sinkhorn_iters": 20, "hc_eps": 1e-6}),
    .fixed = JSON({"hc_mult": [4], "mhc": [true]}),
    .bindings = BINDINGS(
        {"hc_mult", FIELD(hyper.count), "hyper_connection.count"},
        {"hc_sinkhorn_iters", FIELD(hyper.sinkhorn_iterations),
         "hyper_connection.sinkhorn_iterations"},
        {"hc_eps", FIELD(hyper.epsilon), "hyper_connection.epsilon"}),
};

/* A block has a weight to read each stream, one to write it, and one for each pair. The variants
 * are transformers' names in memory. */
#define WEIGHTS "2 * hc_count + hc_count * hc_count"
#define PART(block, part, shape)                                                        \
    {"layers.#.hc_" block "_" part, "blk.#.hc_" block "_" part ".weight", shape},       \
    {"layers.#." block "_hc." part, "blk.#.hc_" block "_" part ".weight", shape, NULL,  \
     WM_RULE_VARIANT}
#define CONNECTION(block)                                \
    PART(block, "fn", WEIGHTS ", hc_count * hidden_size"), \
    PART(block, "base", WEIGHTS), PART(block, "scale", "3")

const wm_rule wm_mhc_rules[] = {CONNECTION("attn"), CONNECTION("ffn"), {0}};

#define ROUTED "swiglu_clamp_exp"
#define SHARED "swiglu_clamp_shexp"

static void recover_limit(wm_config *config)
{
    wm_assume(config, "swiglu_limit", wm_item_of(config, wm_take_key(config, ROUTED), 0, ROUTED));
}

static void write_limits(wm_key_writer *keys, const wm_hparams *hp)
{
    wm_put_layer_reals(keys, ROUTED, hp->swiglu_limit);
    wm_put_layer_reals(keys, SHARED, hp->swiglu_limit);
}

const wm_trait wm_swiglu_limit = {
    .defaults = JSON({"swiglu_limit": 10.0}),
    .bindings = BINDINGS({"swiglu_limit", FIELD(swiglu_limit)}),
    .recover = recover_limit,
    .write = write_limits,
};
