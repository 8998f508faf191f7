/* Reads a header from front to back through one small, reused window, never past its end.
 *
 * Errors are sticky: later reads give zeros and NULLs, so a parser checks `status` only before it
 * acts on what it has read. */
#ifndef WM_IO_CURSOR_H
#define WM_IO_CURSOR_H

#include "base/bytes.h"
#include "base/limits.h"
#include "io/source.h"

/* This many zero bytes follow `end`, so a scanner may read a little past it. */
enum {
    WM_CURSOR_PADDING = 32
};

typedef struct wm_cursor {
    char *at; /* the window's unread bytes run from here to `end` */
    char *end;
    wm_status status;
    bool big_endian; /* for wm_cursor_uint */
    wm_error *error;
    wm_source *source;
    uint64_t next;  /* the offset of `end` in the source */
    uint64_t limit; /* the offset at which the cursor's range ends */
    char *window;
    size_t capacity;
    size_t fetch; /* the size of the next read, which grows */
} wm_cursor;

void wm_cursor_open(wm_cursor *cursor, wm_source *source, uint64_t start, uint64_t limit,
                    wm_error *error);
/* The same, for a range that will be read to its end. A remote one is then fetched at once. */
void wm_cursor_open_whole(wm_cursor *cursor, wm_source *source, uint64_t start, uint64_t limit,
                          wm_error *error);
/* Gives the cursor's status. */
wm_status wm_cursor_close(wm_cursor *cursor);

static inline uint64_t wm_cursor_offset(const wm_cursor *cursor)
{
    return cursor->next - (uint64_t)(cursor->end - cursor->at);
}

static inline uint64_t wm_cursor_left(const wm_cursor *cursor)
{
    return cursor->limit - wm_cursor_offset(cursor);
}

/* Adds to the unread bytes, which may move. False at the limit or after a failure. */
bool wm_cursor_extend(wm_cursor *cursor);

/* Tries to have `size` unread bytes in the window. Running into the limit is no failure. */
static inline bool wm_cursor_has(wm_cursor *cursor, size_t size)
{
    while ((size_t)(cursor->end - cursor->at) < size) {
        if (!wm_cursor_extend(cursor)) {
            return false;
        }
    }
    return true;
}

/* Records `status` if it is the first failure. True if there has been none. */
bool wm_cursor_note(wm_cursor *cursor, wm_status status);

/* The same for the check of a limit. */
static inline bool wm_cursor_limit(wm_cursor *cursor, const wm_limits *limits, wm_limit_id id,
                                   uint64_t amount)
{
    return wm_cursor_note(cursor,
                          wm_limit_check(limits, id, amount, cursor->source->name, cursor->error));
}

/* Records a failure if an allocation gave NULL or false, and gives that result. */
static inline bool wm_cursor_need(wm_cursor *cursor, bool allocated)
{
    if (!allocated) {
        wm_cursor_note(cursor, FAIL_MEMORY(cursor->error));
    }
    return allocated;
}

/* For the following, running into the limit is a failure: the file is truncated. */

/* Checks that `count` items of `size` bytes are left. Do so before allocating for them. */
bool wm_cursor_expect(wm_cursor *cursor, uint64_t count, uint64_t size);
void wm_cursor_skip(wm_cursor *cursor, uint64_t size);
/* The same, in a file that is mostly skipped. A remote one's gaps are then not downloaded, even
 * where that would save requests. */
void wm_cursor_leap(wm_cursor *cursor, uint64_t size);

/* The next bytes, valid until the next read. */
static inline char *wm_cursor_take(wm_cursor *cursor, uint64_t size)
{
    if ((uint64_t)(cursor->end - cursor->at) < size &&
        !(wm_cursor_expect(cursor, size, 1) && wm_cursor_has(cursor, (size_t)size))) {
        return NULL;
    }
    cursor->at += size;
    return cursor->at - size;
}

static inline uint64_t wm_cursor_uint(wm_cursor *cursor, size_t width)
{
    char *bytes = wm_cursor_take(cursor, width);
    if (bytes && cursor->big_endian) {
        wm_reverse_bytes((uint8_t *)bytes, width);
    }
    return bytes ? wm_load_le(bytes, width) : 0;
}

#endif
