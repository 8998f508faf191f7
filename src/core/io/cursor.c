/* The window behind a cursor. */
#include "io/cursor.h"

#include <stdlib.h>

#include "base/checked.h"

enum {
    FETCH_AFTER_JUMP = 1 << 10,
    FIRST_FETCH = 16 << 10,
    LARGEST_FETCH = 64 << 10,
    /* A remote header of unknown length is fetched in pieces that treble, so that 30 MB take six
     * requests. The first lies within what opening the object brought. */
    REMOTE_FETCH_AFTER_JUMP = 32 << 10,
    FIRST_REMOTE_FETCH = 96 << 10,
    LARGEST_REMOTE_FETCH = 32 << 20
};

/* What a cursor without a window points at. It is never written. */
static const char nothing[WM_CURSOR_PADDING];

void wm_cursor_open(wm_cursor *cursor, wm_source *source, uint64_t start, uint64_t limit,
                    wm_error *error)
{
    *cursor = (wm_cursor){
        .at = (char *)nothing,
        .end = (char *)nothing,
        .error = error,
        .source = source,
        .next = wm_min(start, limit),
        .limit = limit,
        .fetch = source->is_remote ? FIRST_REMOTE_FETCH : FIRST_FETCH,
    };
}

void wm_cursor_open_whole(wm_cursor *cursor, wm_source *source, uint64_t start, uint64_t limit,
                          wm_error *error)
{
    wm_cursor_open(cursor, source, start, limit, error);
    cursor->fetch = source->is_remote ? LARGEST_REMOTE_FETCH : cursor->fetch;
}

wm_status wm_cursor_close(wm_cursor *cursor)
{
    free(cursor->window);
    cursor->window = NULL;
    return cursor->status;
}

bool wm_cursor_note(wm_cursor *cursor, wm_status status)
{
    if (status && !cursor->status) {
        cursor->status = status;
        cursor->at = (char *)nothing;
        cursor->end = (char *)nothing;
        cursor->next = cursor->limit;
        /* The first message is the one to keep. */
        cursor->error = NULL;
    }
    return !cursor->status;
}

bool wm_cursor_extend(wm_cursor *cursor)
{
    if (cursor->next == cursor->limit) {
        return false;
    }
    /* Fetching at least as much as is kept makes a long token cost linear time. */
    size_t kept = (size_t)(cursor->end - cursor->at);
    size_t size = (size_t)wm_min(wm_max(cursor->fetch, kept), cursor->limit - cursor->next);
    if (kept + size > cursor->capacity) {
        size_t capacity = kept + size + 1024;
        char *window = kept < SIZE_MAX / 4 ? malloc(capacity + WM_CURSOR_PADDING) : NULL;
        if (!window) {
            return wm_cursor_note(cursor, FAIL_MEMORY(cursor->error));
        }
        memcpy(window, cursor->at, kept);
        free(cursor->window);
        cursor->window = window;
        cursor->capacity = capacity;
    } else {
        memmove(cursor->window, cursor->at, kept);
    }
    cursor->at = cursor->window;
    cursor->end = cursor->window + kept + size;
    memset(cursor->end, 0, WM_CURSOR_PADDING);
    wm_status status =
        wm_source_read(cursor->source, cursor->next, cursor->window + kept, size, cursor->error);
    cursor->next += size;
    cursor->fetch =
        (size_t)wm_min(3 * (uint64_t)cursor->fetch,
                       cursor->source->is_remote ? LARGEST_REMOTE_FETCH : LARGEST_FETCH);
    return wm_cursor_note(cursor, status);
}

bool wm_cursor_expect(wm_cursor *cursor, uint64_t count, uint64_t size)
{
    if (count <= wm_min(wm_cursor_left(cursor), SIZE_MAX / 2) / size) {
        return !cursor->status;
    }
    return wm_cursor_note(cursor, FAIL(cursor->error, WM_ERR_INCOMPLETE,
                                       "%s is truncated or damaged: what begins near byte %" PRIu64
                                       " runs past its end. Download it again.",
                                       cursor->source->name, wm_cursor_offset(cursor)));
}

void wm_cursor_skip(wm_cursor *cursor, uint64_t size)
{
    if (size <= (uint64_t)(cursor->end - cursor->at)) {
        cursor->at += size;
    } else if (size <= wm_cursor_left(cursor)) {
        cursor->next = wm_cursor_offset(cursor) + size;
        cursor->at = cursor->end;
        /* After a long jump, what follows may be a short record before another. */
        if (size > wm_max(cursor->fetch, 2 * cursor->source->gap)) {
            cursor->fetch = cursor->source->is_remote ? REMOTE_FETCH_AFTER_JUMP : FETCH_AFTER_JUMP;
        }
    } else {
        wm_cursor_expect(cursor, size, 1);
    }
}

void wm_cursor_leap(wm_cursor *cursor, uint64_t size)
{
    if (cursor->source->is_remote && size > FIRST_REMOTE_FETCH) {
        cursor->fetch = REMOTE_FETCH_AFTER_JUMP;
    }
    wm_cursor_skip(cursor, size);
}
