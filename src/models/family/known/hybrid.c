/* The keys of families with recurrent layers. */
#include "family/known/hybrid.h"

const wm_trait wm_hybrid = {
    .derived = DEFINITIONS({"$has_other_layers", "true"}),
    .checks = CHECKS({"any(" ATTENDS ")", WM_CODE_WILL_NOT_LOAD,
                      "has attention in none of the {num_hidden_layers} layers that are converted, "
                      "and llama.cpp cannot run such a model"},
                     {"any(" RECURS ") || $runs_without_state", WM_CODE_WILL_NOT_LOAD,
                      "has no recurrent layer among the {num_hidden_layers} that are converted, "
                      "and llama.cpp cannot run this architecture without one"}),
};

const wm_trait wm_kv_heads_by_layer = {
    .recovered = DEFINITIONS({"num_key_value_heads", "any(" KV_HEADS "[layer]) ? " KV_HEADS
                                                     "[first(" KV_HEADS "[layer])] : null"}),
    .keys = KEYS({"attention.head_count_kv", ATTENDS " ? num_key_value_heads : 0", WM_DTYPE_I32,
                  NULL, WM_KEY_BY_LAYER | WM_KEY_REPLACES}),
};
