/* What families with recurrent layers share. Each defines the lists $attends and $recurs. */
#ifndef WM_FAMILY_KNOWN_HYBRID_H
#define WM_FAMILY_KNOWN_HYBRID_H

#include "family/known/common.h"

#define ATTENDS "$attends[layer]"
#define RECURS "$recurs[layer]"
#define HYBRID_CACHE ATTENDS " ? " WM_DEFAULT_CACHE " : 0"

/* Every hybrid has this. llama.cpp needs layers of both kinds, unless $runs_without_state holds. */
extern const wm_trait wm_hybrid;
/* llama.cpp recognises a layer without attention by its zero KV heads. */
extern const wm_trait wm_kv_heads_by_layer;
#define KV_HEADS "@attention.head_count_kv"

/* A depthwise convolution is stored without its axis of size 1. */
#define FILTERS REARRANGE("c 1 k", "c k")

#endif
