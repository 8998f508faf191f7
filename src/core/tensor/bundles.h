/* A bundle is small tensors that one task reads: those that lie side by side in a remote file,
 * with one request, or those that share a buffer of a ring. */
#ifndef WM_TENSOR_BUNDLES_H
#define WM_TENSOR_BUNDLES_H

#include "tensor/tensor.h"

/* What a request does about its bundle. */
typedef struct wm_bundling {
    bool follows; /* it is read by the request that leads the bundle */
    size_t next;  /* the bundle's next request plus one, or 0 */
    /* For a leader, the stretch to fetch first, if `source` is not NULL. */
    wm_source *source;
    uint64_t offset;
    uint64_t size;
    /* For a leader, its followers and the bytes of all its tensors. */
    size_t followers;
    uint64_t bytes;
} wm_bundling;

/* Both fill in one zeroed entry for each request. No member has over half of `most` bytes. */

/* A bundle fetches at most `most` bytes, and its tensors have at most `most_given`. */
wm_status wm_bundle_by_place(wm_arena *arena, const wm_read_request *requests, size_t count,
                             uint64_t most, uint64_t most_given, wm_bundling *all, wm_error *error);
/* A bundle is requests that follow each other, with at most `most` bytes. */
void wm_bundle_in_order(const wm_read_request *requests, size_t count, uint64_t most,
                        wm_bundling *all);

#endif
