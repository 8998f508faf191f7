/* A bundle coalesces small tensors into one task: those that are adjacent in a remote file, read
 * with one range request, or those that share a buffer of a ring. */
#ifndef WM_TENSOR_BUNDLES_H
#define WM_TENSOR_BUNDLES_H

#include "tensor/tensor.h"

/* A request's membership of its bundle. */
typedef struct wm_bundle_entry {
    bool follows; /* it is read by the request that leads the bundle */
    size_t next;  /* the bundle's next request plus one, or 0 */
    /* For a leader, the byte range to fetch first, if `source` is not NULL. */
    wm_source *source;
    uint64_t offset;
    uint64_t size;
    /* For a leader, its followers and the bytes of all its tensors. */
    size_t followers;
    uint64_t bytes;
} wm_bundle_entry;

/* Both fill in one zeroed entry for each request. No member has over half of `max` bytes. */

/* A bundle fetches at most `max` bytes, and its tensors have at most `max_output`. */
wm_status wm_bundle_by_offset(wm_arena *arena, const wm_read_request *requests, size_t count,
                              uint64_t max, uint64_t max_output, wm_bundle_entry *all,
                              wm_error *error);
/* Bundles consecutive requests, up to `max` bytes. */
void wm_bundle_in_order(const wm_read_request *requests, size_t count, uint64_t max,
                        wm_bundle_entry *all);

#endif
