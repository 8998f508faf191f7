/* The keys and tensors of MTP layers, which llama.cpp calls NextN. */
#include "family/known/mtp.h"

#define COUNT_KEY "nextn_predict_layers"

static void recover_counts(wm_config *config)
{
    uint32_t blocks = wm_key_count(config, "block_count", 0);
    uint32_t drafting = config->hparams.mtp_block_count;
    wm_assume_size(config, "num_hidden_layers", blocks > drafting ? blocks - drafting : 0);
    wm_assume_count(config, "num_nextn_predict_layers", drafting);
    if (drafting > WM_MAX_LAYERS) {
        wm_reject(config, COUNT_KEY);
        config->hparams.mtp_block_count = 0;
    }
}

static void write_block_count(wm_key_writer *keys, const wm_hparams *hp)
{
    wm_put_size(keys, "block_count", wm_block_count(hp));
}

const wm_trait wm_mtp = {
    .defaults = JSON({"num_nextn_predict_layers": 0}),
    .aliases = ALIASES({"num_nextn_predict_layers", {"num_mtp_layers", "num_nextn_predict_layers"}}),
    .bindings = BINDINGS(
        {NULL, COMPUTED, "block_count", WM_KEY_REPLACES},
        {"num_nextn_predict_layers", FIELD(mtp_layer_count)},
        {NULL, FIELD(mtp_block_count), COUNT_KEY, WM_KEY_OPTIONAL | WM_KEY_READ_BACK}),
    .recover = recover_counts,
    .write = write_block_count,
};

const wm_rule wm_mtp_rules[] = {
    {"layers.#.embed_tokens.*", "blk.#.nextn.embed_tokens.*", "vocab_size, hidden_size", NULL,
     WM_RULE_OPTIONAL},
    {"layers.#.enorm.*", "blk.#.nextn.enorm.*", "hidden_size"},
    {"layers.#.hnorm.*", "blk.#.nextn.hnorm.*", "hidden_size"},
    {"layers.#.eh_proj.*", "blk.#.nextn.eh_proj.*", EH_PROJ_SHAPE},
    {"layers.#.shared_head.norm.*", "blk.#.nextn.shared_head_norm.*", "hidden_size", NULL,
     WM_RULE_OPTIONAL},
    {"layers.#.shared_head.head.*", "blk.#.nextn.shared_head_head.*", "vocab_size, hidden_size",
     NULL, WM_RULE_OPTIONAL},
    {0},
};
