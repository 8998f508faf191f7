/* GGUF's strings and typed values. */
#ifndef WM_FORMAT_GGUF_VALUES_H
#define WM_FORMAT_GGUF_VALUES_H

#include "base/limits.h"
#include "base/value.h"
#include "io/cursor.h"

typedef struct wm_gguf_input {
    wm_cursor in;
    wm_arena *arena;
    const wm_limits *limits;
    size_t count_width; /* of lengths, counts and dimensions: 4 in version 1, and then 8 */
} wm_gguf_input;

/* Valid until the next read. An error is stored in the cursor. */
wm_text wm_gguf_string(wm_gguf_input *input);
/* Reads a type and a value. A long array is skipped, to be read when it is asked for. */
void wm_gguf_value(wm_gguf_input *input, wm_value *value);

#endif
