/* Reads the fields of a protocol buffer that is in memory, or of one behind a cursor.
 *
 * A field is a varint of its number times 8 plus a wire type, and then a varint (0), 8 bytes (1),
 * a length and bytes (2), or 4 bytes (5). */
#ifndef WM_SYNTAX_PROTOBUF_H
#define WM_SYNTAX_PROTOBUF_H

#include "io/cursor.h"

typedef enum wm_wire_type {
    WM_WIRE_VARINT = 0,
    WM_WIRE_FIXED_64 = 1,
    WM_WIRE_DELIMITED = 2,
    WM_WIRE_FIXED_32 = 5
} wm_wire_type;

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
/* The next of a run of varints, as a packed field has them. */
uint64_t wm_take_varint(wm_message *from);

/* A field behind a cursor, whose bytes need not be read. */
typedef struct wm_tag {
    uint64_t number;
    wm_wire_type type;
    uint64_t integer; /* of a varint */
    uint64_t start;   /* of its value in the source */
    uint64_t end;
} wm_tag;

/* Moves past what is left of the field in *tag, which is zeroed at first, to the value of the next.
 * False at `end`, which is that of the message, and after a failure, which the cursor keeps. */
bool wm_next_tag(wm_cursor *in, uint64_t end, wm_tag *tag);
/* The unread value of a field of any type, valid until the next read. Empty after a failure. */
wm_text wm_tag_bytes(wm_cursor *in, const wm_tag *tag);
/* Makes the cursor fail. It is always false. */
bool wm_message_is_damaged(wm_cursor *in);

#endif
