/* What families with recurrent layers share. Each defines the lists $attends and $recurs. */
#ifndef WM_FAMILY_KNOWN_HYBRID_H
#define WM_FAMILY_KNOWN_HYBRID_H

#include "family/known/common.h"

#define ATTENDS "$attends[layer]"
#define RECURS "$recurs[layer]"
#define HYBRID_CACHE ATTENDS " ? " WM_USUAL_CACHE " : 0"

/* Each has this. llama.cpp needs layers of both kinds, unless $runs_without_state holds. */
extern const wm_trait wm_hybrid;
/* llama.cpp knows a layer without attention by its having no KV heads. */
extern const wm_trait wm_kv_heads_by_layer;
#define KV_HEADS "@attention.head_count_kv"

/* A convolution with a filter for each channel is stored without its axis of one. */
#define FILTERS REARRANGE("c 1 k", "c k")

#endif
