/* Text that is made from front to back, such as references or a page. It goes to its destination
 * in pieces, so it is never in memory as a whole. */
#ifndef WM_OUTPUT_DOCUMENT_H
#define WM_OUTPUT_DOCUMENT_H

#include "output/guard.h"

typedef struct wm_document {
    wm_builder text; /* what has not gone out yet */
    wm_destination to;
    wm_sink *sink;
    uint64_t size; /* of what has */
} wm_document;

/* Starts the text with `opening`, if that is not NULL. A file that begins with it is an earlier
 * output of the same kind, and no loss. */
wm_status wm_document_open(wm_document *document, wm_arena *arena, wm_guard *guard,
                           const wm_destination *to, const char *opening);
/* Call it now and then: it sends the text on once there is enough. */
wm_status wm_document_drain(wm_document *document, wm_error *error);
/* A file gets its name when the guard publishes it. */
wm_status wm_document_close(wm_document *document, wm_error *error);

#endif
