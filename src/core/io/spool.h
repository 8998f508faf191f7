/* A spool caches, in a temporary file, bytes of sources that are slow to read again. A transposed
 * tensor passes over its source once for each band, but with a spool fetches it only once. */
#ifndef WM_IO_SPOOL_H
#define WM_IO_SPOOL_H

#include "io/source.h"
#include "os/monitor.h"

typedef struct wm_spool wm_spool;

typedef struct wm_range {
    uint64_t start;
    uint64_t end;
} wm_range;

/* It lasts as long as the arena, and has no file until it needs one. */
wm_spool *wm_spool_new(wm_arena *arena, wm_monitor *monitor);

/* Fetches `wanted`, and perhaps more of the `extent` that it lies in. Then replaces *source by one
 * that has those bytes at the same offsets. With no room for the file, *source stays as it is. */
wm_status wm_spool_fetch(wm_spool *spool, wm_source **source, wm_range extent, wm_range wanted,
                         wm_error *error);

/* These two are for when no thread uses the spool, or a source of it. */
uint64_t wm_spool_bytes(const wm_spool *spool);
void wm_spool_empty(wm_spool *spool);

#endif
