/* Text output that is streamed to its destination in chunks, such as Zarr references or HTML. */
#ifndef WM_OUTPUT_DOCUMENT_H
#define WM_OUTPUT_DOCUMENT_H

#include "output/guard.h"

typedef struct wm_document {
    wm_builder text; /* not yet flushed */
    wm_destination to;
    wm_sink *sink;
    uint64_t size; /* bytes flushed */
} wm_document;

/* Starts the text with `opening`, if that is not NULL. A file that begins with it is an earlier
 * output, and may be overwritten. */
wm_status wm_document_open(wm_document *document, wm_arena *arena, wm_guard *guard,
                           const wm_destination *to, const char *opening);
/* Flushes the text if enough is buffered. Call it periodically. */
wm_status wm_document_drain(wm_document *document, wm_error *error);
/* A file gets its name when the guard publishes it. */
wm_status wm_document_close(wm_document *document, wm_error *error);

#endif
