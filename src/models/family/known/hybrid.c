/* The keys of families with recurrent layers. */
#include "family/known/hybrid.h"

static void check_hybrid(wm_checker *check, const wm_hparams *hp)
{
    const wm_config *config = check->config;
    wm_require(check, wm_count_layers(config, wm_attends), WM_CODE_WILL_NOT_LOAD,
               "has attention in none of the %u layers that are converted, and llama.cpp cannot "
               "run such a model", hp->layer_count);
    wm_require(check,
               wm_count_layers(config, wm_recurs) ||
                   config->family->flags & WM_FAMILY_OPTIONAL_STATE,
               WM_CODE_WILL_NOT_LOAD,
               "has no recurrent layer among the %u that are converted, and llama.cpp cannot run "
               "this architecture without one", hp->layer_count);
}

const wm_trait wm_hybrid = {.check = check_hybrid};

static void recover_kv_heads(wm_config *config)
{
    for (uint32_t i = 0; i < config->hparams.layer_count && i < WM_MAX_LAYERS; i++) {
        wm_assume_size(config, "num_key_value_heads", wm_layer_key(config, KV_HEADS, i));
    }
}

static uint32_t kv_heads_of(const wm_scope *at)
{
    return wm_attends(at) ? at->layer->kv_head_count : 0;
}

static void write_kv_heads(wm_key_writer *keys, const wm_hparams *hp)
{
    wm_put_size(keys, KV_HEADS, hp->usual.kv_head_count);
    wm_put_layer_counts(keys, KV_HEADS, kv_heads_of);
}

const wm_trait wm_kv_heads_by_layer = {
    .bindings = BINDINGS({NULL, COMPUTED, KV_HEADS, WM_KEY_REPLACES}),
    .recover = recover_kv_heads,
    .write = write_kv_heads,
};
