/* Chains small tensors into bundles. */
#include "tensor/bundles.h"

#include "base/checked.h"
#include "base/sort.h"

static int compare_offsets(const void *left, const void *right, const void *context)
{
    (void)context;
    const wm_bundle_entry *a = left;
    const wm_bundle_entry *b = right;
    if (a->source != b->source) {
        return (uintptr_t)a->source < (uintptr_t)b->source ? -1 : 1;
    }
    return (a->offset > b->offset) - (a->offset < b->offset);
}

/* The gaps that are read through stay within a few percent of what is wanted. */
static bool can_join(const wm_bundle_entry *leader, const wm_bundle_entry *next, uint64_t max)
{
    const uint64_t padding = 64;
    return leader->source == next->source &&
           next->offset <= leader->offset + leader->size + wm_max(next->size / 32, padding) &&
           next->offset + next->size - leader->offset <= max;
}

static void join(wm_bundle_entry *all, wm_bundle_entry *leader, wm_bundle_entry *last,
                 wm_bundle_entry *next)
{
    leader->followers++;
    leader->bytes += next->bytes;
    last->next = (size_t)(next - all) + 1;
    *next = (wm_bundle_entry){.follows = true};
}

wm_status wm_bundle_by_offset(wm_arena *arena, const wm_read_request *requests, size_t count,
                              uint64_t max, uint64_t max_output, wm_bundle_entry *all,
                              wm_error *error)
{
    const void **sorted = ARENA_ARRAY(arena, const void *, 2 * (uint64_t)count);
    TRY_ALLOC(sorted, error);
    size_t small = 0;
    for (size_t i = 0; i < count; i++) {
        const wm_tensor *stored = wm_before_encoding(requests[i].tensor);
        if (wm_tensor_is_plain(stored) &&
            (stored->source->is_remote || stored->source->is_direct) && stored->bytes &&
            wm_max(stored->bytes, requests[i].tensor->bytes) <= max / 2) {
            all[i] = (wm_bundle_entry){.source = stored->source,
                                       .offset = stored->offset,
                                       .size = stored->bytes,
                                       .bytes = requests[i].tensor->bytes};
            sorted[small++] = &all[i];
        }
    }
    wm_sort(sorted, small, sorted + small, compare_offsets, NULL);
    wm_bundle_entry *leader = NULL;
    wm_bundle_entry *last = NULL;
    for (size_t i = 0; i < small; i++) {
        wm_bundle_entry *entry = (wm_bundle_entry *)sorted[i];
        if (leader && can_join(leader, entry, max) && leader->bytes + entry->bytes <= max_output) {
            leader->size = wm_max(leader->size, entry->offset + entry->size - leader->offset);
            join(all, leader, last, entry);
        } else {
            leader = entry;
        }
        last = entry;
    }
    return WM_STATUS_OK;
}

void wm_bundle_in_order(const wm_read_request *requests, size_t count, uint64_t max,
                        wm_bundle_entry *all)
{
    wm_bundle_entry *leader = NULL;
    for (size_t i = 0; i < count; i++) {
        uint64_t bytes = all[i].bytes = requests[i].tensor->bytes;
        if (!bytes || bytes > max / 2) {
            leader = NULL;
        } else if (leader && leader->bytes + bytes <= max) {
            join(all, leader, &all[i - 1], &all[i]);
        } else {
            leader = &all[i];
        }
    }
}
