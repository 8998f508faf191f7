/* Reads the fields of a protocol buffer that is in memory.
 *
 * A field is a varint of its number times 8 plus a wire type, and then a varint (0), 8 bytes (1),
 * a length and bytes (2), or 4 bytes (5). */
#ifndef WM_SYNTAX_PROTOBUF_H
#define WM_SYNTAX_PROTOBUF_H

#include "base/text.h"

typedef struct wm_message {
    wm_text rest;
    bool *damaged; /* shared with the messages inside it; it ends every loop over them */
} wm_message;

typedef struct wm_field {
    uint64_t number;
    uint64_t integer; /* of a varint */
    wm_text bytes;    /* of any other type */
} wm_field;

bool wm_next_field(wm_message *from, wm_field *found);

#endif
