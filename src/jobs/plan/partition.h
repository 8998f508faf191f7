/* Partitions a sequence of items into one contiguous run for each node. A run may be empty. */
#ifndef WM_PLAN_PARTITION_H
#define WM_PLAN_PARTITION_H

#include "base/arena.h"

typedef struct wm_partition {
    const wm_node *nodes;
    size_t node_count;
    size_t item_count;
    /* The bytes on a node with items [first, end). A longer run never has fewer. */
    uint64_t (*load)(const void *context, size_t node, size_t first, size_t end);
    const void *context;
    const bool *is_joined; /* for each item, whether it stays with the one before */
} wm_partition;

/* Minimises the largest ratio of load to capacity. Node i gets the items from (*starts)[i] to
 * (*starts)[i + 1]. */
wm_status wm_partition_solve(const wm_partition *problem, wm_arena *arena, size_t **starts,
                             wm_error *error);
/* Fills each node in turn, and gives the last the rest. True if every node's items fit. */
bool wm_partition_fill(const wm_partition *problem, size_t *starts);

#endif
