/* Text that is made from front to back, such as references or a page. It goes to its destination
 * in pieces, so it is never in memory as a whole. */
#ifndef WM_OUTPUT_DOCUMENT_H
#define WM_OUTPUT_DOCUMENT_H

#include "io/sink.h"

typedef struct wm_document {
    wm_builder text; /* what has not gone out yet */
    wm_destination to;
    wm_sink *sink;
    uint64_t size; /* of what has */
} wm_document;

/* WM_ERR_EXISTS if writing would lose a file. An empty one is no loss, nor one that begins with
 * `opening`, if that is not NULL: it is an earlier output of the same kind. */
wm_status wm_check_destination(const wm_destination *to, const char *opening, wm_error *error);

/* Starts the text with `opening`. Freeing the arena before the close leaves no trace. */
wm_status wm_document_open(wm_document *document, wm_arena *arena, const wm_destination *to,
                           const char *opening, wm_error *error);
/* Call it now and then: it sends the text on once there is enough. */
wm_status wm_document_drain(wm_document *document, wm_error *error);
wm_status wm_document_close(wm_document *document, wm_error *error);

#endif
