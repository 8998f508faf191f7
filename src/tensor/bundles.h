/* Small tensors that lie side by side in a remote file are fetched with one request. */
#ifndef WM_TENSOR_BUNDLES_H
#define WM_TENSOR_BUNDLES_H

#include "tensor/tensor.h"

/* What a request does about its bundle. */
typedef struct wm_bundling {
    bool follows; /* it is read by the request that leads the bundle */
    size_t next;  /* the bundle's next request plus one, or 0 */
    /* For a leader, the stretch to fetch; otherwise `source` is NULL. */
    wm_source *source;
    uint64_t offset;
    uint64_t size;
} wm_bundling;

/* Gives one entry for each request. A bundle is at most `most` bytes, and its members half that. */
wm_status wm_find_bundles(wm_arena *arena, const wm_read_request *requests, size_t count,
                          uint64_t most, wm_bundling **bundling, wm_error *error);

#endif
