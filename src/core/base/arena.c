/* The arena: a list of chunks that double in size up to a huge page. */
#include "base/arena.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"

enum {
    FIRST_CHUNK = 4096,
    LARGE_CHUNK = 2 << 20,
    CHUNK_HEADER = 16
};

struct wm_arena_chunk {
    struct wm_arena_chunk *next;
    size_t size;
};
_Static_assert(sizeof(struct wm_arena_chunk) <= CHUNK_HEADER, "the header must fit");

struct wm_arena_cleanup {
    struct wm_arena_cleanup *next;
    void (*release)(void *);
    void *resource;
};

void *wm_arena_grow(wm_arena *arena, size_t size)
{
    if (size > SIZE_MAX / 2) {
        return NULL;
    }
#ifdef WM_SEPARATE_ALLOCATIONS
    /* A sanitizer then sees the end of each, and a test can make any one of them fail. */
    size_t default_size = 0;
#else
    size = (size_t)wm_round_up(size, 8);
    /* A huge page costs as much as a few dozen small ones, so go to them early. */
    size_t default_size =
        arena->total >= 256 * KIB ? LARGE_CHUNK : (size_t)wm_max(arena->total, FIRST_CHUNK);
#endif
    size_t chunk_size = (size_t)wm_max(default_size, size + CHUNK_HEADER);
    struct wm_arena_chunk *chunk =
        chunk_size >= LARGE_CHUNK ? wm_buffer_alloc(chunk_size) : malloc(chunk_size);
    if (!chunk) {
        return NULL;
    }
    chunk->next = arena->chunks;
    chunk->size = chunk_size;
    arena->chunks = chunk;
    arena->total += chunk_size;

    uint8_t *memory = (uint8_t *)chunk + CHUNK_HEADER;
    size_t left = chunk_size - CHUNK_HEADER - size;
    if (left > arena->room) {
        arena->next = memory + size;
        arena->room = left;
    }
    return memory;
}

void *wm_arena_array(wm_arena *arena, uint64_t count, size_t item_size)
{
    uint64_t size;
    if (!wm_multiply(count, item_size, &size) || size > SIZE_MAX / 2) {
        return NULL;
    }
    void *memory = wm_arena_alloc(arena, (size_t)size);
    return memory ? memset(memory, 0, (size_t)size) : NULL;
}

void *wm_arena_copy(wm_arena *arena, const void *data, size_t size)
{
    char *copy = wm_arena_alloc(arena, size + 1);
    if (!copy) {
        return NULL;
    }
    if (size) {
        memcpy(copy, data, size);
    }
    copy[size] = '\0';
    return copy;
}

char *wm_arena_string(wm_arena *arena, const char *string)
{
    return wm_arena_copy(arena, string, strlen(string));
}

char *wm_arena_lower_case(wm_arena *arena, const char *string)
{
    char *lower = wm_arena_string(arena, string);
    for (char *at = lower; at && *at; at++) {
        if (*at >= 'A' && *at <= 'Z') {
            *at += 'a' - 'A';
        }
    }
    return lower;
}

char *wm_arena_vformat(wm_arena *arena, const char *format, va_list arguments)
{
    va_list again;
    va_copy(again, arguments);
    int length = vsnprintf(NULL, 0, format, again);
    va_end(again);
    char *text = length < 0 ? NULL : wm_arena_alloc(arena, (size_t)length + 1);
    if (text) {
        vsnprintf(text, (size_t)length + 1, format, arguments);
    }
    return text;
}

char *wm_arena_format(wm_arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = wm_arena_vformat(arena, format, arguments);
    va_end(arguments);
    return text;
}

bool wm_arena_defer(wm_arena *arena, void (*release)(void *), void *resource)
{
    struct wm_arena_cleanup *cleanup = wm_arena_alloc(arena, sizeof *cleanup);
    if (!cleanup) {
        release(resource);
        return false;
    }
    *cleanup = (struct wm_arena_cleanup){arena->cleanups, release, resource};
    arena->cleanups = cleanup;
    return true;
}

void wm_arena_adopt(wm_arena *arena, wm_arena *other)
{
    struct wm_arena_chunk **last_chunk = &other->chunks;
    while (*last_chunk) {
        last_chunk = &(*last_chunk)->next;
    }
    *last_chunk = arena->chunks;
    arena->chunks = other->chunks;

    struct wm_arena_cleanup **last_cleanup = &other->cleanups;
    while (*last_cleanup) {
        last_cleanup = &(*last_cleanup)->next;
    }
    *last_cleanup = arena->cleanups;
    arena->cleanups = other->cleanups;

    if (other->room > arena->room) {
        arena->next = other->next;
        arena->room = other->room;
    }
    arena->total += other->total;
    *other = (wm_arena){0};
}

void wm_arena_free(wm_arena *arena)
{
    /* The arena may itself live in one of its chunks. */
    wm_arena taken = *arena;
    *arena = (wm_arena){0};
    for (struct wm_arena_cleanup *cleanup = taken.cleanups; cleanup; cleanup = cleanup->next) {
        cleanup->release(cleanup->resource);
    }
    while (taken.chunks) {
        struct wm_arena_chunk *chunk = taken.chunks;
        taken.chunks = chunk->next;
        if (chunk->size >= LARGE_CHUNK) {
            wm_buffer_free(chunk, chunk->size);
        } else {
            free(chunk);
        }
    }
}
