/* The keys of families with recurrent layers. */
#include "family/known/hybrid.h"

const wm_trait wm_kv_heads_by_layer = {
    .derived = DEFINITIONS({"$has_other_layers", "true"}),
    .recovered = DEFINITIONS({"num_key_value_heads", "any(" KV_HEADS "[layer]) ? " KV_HEADS
                                                     "[first(" KV_HEADS "[layer])] : null"}),
    .keys = KEYS({"attention.head_count_kv", ATTENDS " ? num_key_value_heads : 0", WM_DTYPE_I32,
                  NULL, WM_KEY_BY_LAYER | WM_KEY_REPLACES}),
};
