/* What families with recurrent layers share. */
#ifndef WM_FAMILY_KNOWN_HYBRID_H
#define WM_FAMILY_KNOWN_HYBRID_H

#include "family/known/common.h"

/* Every hybrid has this. llama.cpp needs layers of both kinds. */
extern const wm_trait wm_hybrid;
/* llama.cpp recognises a layer without attention by its zero KV heads. */
extern const wm_trait wm_kv_heads_by_layer;

#define DELTA_NET_TYPES \
    LAYER_TYPES({"linear_attention", WM_MIXER_DELTA_NET}, {"full_attention"}, {"indexed_attention"})

/* A depthwise convolution is stored without its axis of size 1. */
#define FILTERS REARRANGE("c 1 k", "c k")

#endif
