/* A source over a deflate stream. Deflate can only be read forwards, so the decoders that earlier
 * reads left are kept in a pool, and a read carries on from the nearest one. A decoder that skips
 * leaves copies of itself on the way, so reading in any order takes about linear time. */
#ifndef WM_IO_INFLATE_H
#define WM_IO_INFLATE_H

#include "io/source.h"

typedef struct wm_inflate_pool wm_inflate_pool;

/* One pool serves all members of an archive, so its memory does not grow with their number. */
wm_inflate_pool *wm_inflate_pool_new(wm_arena *arena);

/* A `crc` other than zero is checked whenever a read reaches the end. */
wm_status wm_inflate_source(wm_arena *arena, wm_inflate_pool *pool, wm_source *compressed,
                            uint64_t size, uint32_t crc, wm_source **source, wm_error *error);

#endif
