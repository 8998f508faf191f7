/* Memory that is freed all at once, along with any resources tied to it. Zero is an empty arena.
 * Every allocator gives NULL when memory runs out. One thread at a time may use an arena. */
#ifndef WM_BASE_ARENA_H
#define WM_BASE_ARENA_H

#include <stdarg.h>

#include "base/error.h"

typedef struct wm_arena {
    uint8_t *next;
    size_t room;
    size_t total;
    struct wm_arena_chunk *chunks;
    struct wm_arena_cleanup *cleanups;
} wm_arena;

void *wm_arena_grow(wm_arena *arena, size_t size);

/* Uninitialised, and aligned to 8. */
static inline void *wm_arena_alloc(wm_arena *arena, size_t size)
{
    /* `room` is a multiple of 8, so the rounded size fits too. */
    if (size >= arena->room) {
        return wm_arena_grow(arena, size);
    }
    void *memory = arena->next;
    size = (size + 7) & ~(size_t)7;
    arena->next += size;
    arena->room -= size;
    return memory;
}

/* Zeroed. */
void *wm_arena_array(wm_arena *arena, uint64_t count, size_t item_size);
#define ARENA_NEW(arena, type) ((type *)wm_arena_array(arena, 1, sizeof(type)))
#define ARENA_ARRAY(arena, type, count) ((type *)wm_arena_array(arena, count, sizeof(type)))

/* Copies `size` bytes and adds a terminator. */
void *wm_arena_copy(wm_arena *arena, const void *data, size_t size);
char *wm_arena_string(wm_arena *arena, const char *string);
/* A copy, with the ASCII letters in lower case. */
char *wm_arena_lower_case(wm_arena *arena, const char *string);
char *wm_arena_format(wm_arena *arena, const char *format, ...) WM_PRINTF(2, 3);
char *wm_arena_vformat(wm_arena *arena, const char *format, va_list arguments) WM_PRINTF(2, 0);

/* Has `release` called when the arena is freed, latest first. On failure it is called at once. */
bool wm_arena_defer(wm_arena *arena, void (*release)(void *), void *resource);

/* Moves everything in `other`, as if allocated last, to `arena`. */
void wm_arena_adopt(wm_arena *arena, wm_arena *other);
void wm_arena_free(wm_arena *arena);

#endif
