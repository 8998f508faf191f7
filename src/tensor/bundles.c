/* Sorts the small tensors by place, and chains those that are near. */
#include "tensor/bundles.h"

#include "base/checked.h"
#include "base/sort.h"
#include "tensor/fill.h"

static int compare_places(const void *left, const void *right, const void *context)
{
    (void)context;
    const wm_bundling *a = left;
    const wm_bundling *b = right;
    if (a->source != b->source) {
        return (uintptr_t)a->source < (uintptr_t)b->source ? -1 : 1;
    }
    return (a->offset > b->offset) - (a->offset < b->offset);
}

/* The gaps that are read through stay within a few percent of what is wanted. */
static bool can_join(const wm_bundling *leader, const wm_bundling *next, uint64_t most)
{
    const uint64_t padding = 64;
    return leader->source == next->source &&
           next->offset <= leader->offset + leader->size + wm_max(next->size / 32, padding) &&
           next->offset + next->size - leader->offset <= most;
}

wm_status wm_find_bundles(wm_arena *arena, const wm_read_request *requests, size_t count,
                          uint64_t most, wm_bundling **bundling, wm_error *error)
{
    wm_bundling *all = ARENA_ARRAY(arena, wm_bundling, count);
    const void **sorted = ARENA_ARRAY(arena, const void *, 2 * (uint64_t)count);
    TRY_ALLOC(all && sorted, error);
    size_t small = 0;
    for (size_t i = 0; i < count; i++) {
        const wm_tensor *stored = requests[i].tensor;
        while (stored->kind->input) {
            stored = stored->kind->input(stored);
        }
        if (wm_tensor_is_plain(stored) && stored->source->is_remote && stored->bytes &&
            wm_max(stored->bytes, requests[i].tensor->bytes) <= most / 2) {
            all[i] = (wm_bundling){
                .source = stored->source, .offset = stored->offset, .size = stored->bytes};
            sorted[small++] = &all[i];
        }
    }
    wm_sort(sorted, small, sorted + small, compare_places, NULL);
    wm_bundling *leader = NULL;
    wm_bundling *last = NULL;
    for (size_t i = 0; i < small; i++) {
        wm_bundling *entry = (wm_bundling *)sorted[i];
        if (leader && can_join(leader, entry, most)) {
            leader->size = wm_max(leader->size, entry->offset + entry->size - leader->offset);
            last->next = (size_t)(entry - all) + 1;
            *entry = (wm_bundling){.follows = true};
        } else {
            leader = entry;
        }
        last = entry;
    }
    *bundling = all;
    return WM_STATUS_OK;
}
