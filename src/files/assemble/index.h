/* A shard index: {"metadata": {"total_size": N}, "weight_map": {"tensor": "file", ...}}. */
#ifndef WM_ASSEMBLE_INDEX_H
#define WM_ASSEMBLE_INDEX_H

#include "catalog/catalog.h"

/* A digest of a set of tensor names. The hash is keyed, so equal digests mean equal sets. */
typedef struct wm_name_digest {
    uint64_t count;
    uint64_t hash_sum;
} wm_name_digest;

typedef struct wm_index {
    wm_source *source;
    uint64_t total_size; /* as claimed, or 0 */
    uint64_t total_parameters;
    wm_name_set files;
    VECTOR(wm_name_digest) digests; /* by file */
    /* Only on request, as the digests nearly always show that index and shards agree. */
    wm_name_set tensors;
    VECTOR(size_t) file_of; /* by tensor: its file */
} wm_index;

/* The index must not be moved afterwards. */
wm_status wm_index_read(const wm_settings *settings, wm_arena *arena, wm_source *source,
                        bool keep_tensors, wm_index *index, wm_error *error);

#endif
