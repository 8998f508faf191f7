/* Growable arrays in an arena. Zero is an empty one. Growth leaves the old copy behind in the
 * arena, which at most doubles the memory, and in return nothing needs freeing. */
#ifndef WM_BASE_VECTOR_H
#define WM_BASE_VECTOR_H

#include <string.h>

#include "base/arena.h"

#define VECTOR(type)                                          \
    struct {                                                  \
        type *items; /* NOLINT(bugprone-macro-parentheses) */ \
        size_t count;                                         \
        size_t capacity;                                      \
    }

/* Makes room for `more` items. Like VECTOR_PUSH, it is false when memory runs out. */
#define VECTOR_RESERVE(arena, vector, more)                                              \
    ((vector)->capacity - (vector)->count >= (more) ||                                   \
     wm_vector_grow(arena, &(vector)->items, (vector)->count, &(vector)->capacity, more, \
                    sizeof *(vector)->items))

#define VECTOR_PUSH(arena, vector, ...)  \
    (VECTOR_RESERVE(arena, vector, 1) && \
     ((vector)->items[(vector)->count] = (__VA_ARGS__), ++(vector)->count))

/* Appends the items of another vector of the same type. */
#define VECTOR_APPEND(arena, vector, more)                                        \
    (!(more)->count || (VECTOR_RESERVE(arena, vector, (more)->count) &&           \
                        (memcpy((vector)->items + (vector)->count, (more)->items, \
                                (more)->count * sizeof *(vector)->items),         \
                         (vector)->count += (more)->count)))

typedef VECTOR(const char *) wm_strings;

/* A byte string under construction. Failure is sticky, so check it once, at the end. */
typedef struct wm_builder {
    wm_arena *arena;
    char *items; /* terminated, once anything has been added */
    size_t count;
    size_t capacity;
    bool failed;
} wm_builder;

bool wm_vector_grow(wm_arena *arena, void *items_field, size_t count, size_t *capacity,
                    uint64_t more, size_t item_size);

void wm_builder_add(wm_builder *builder, const void *data, size_t size);
/* Inline, so that the length of a literal costs nothing. */
static inline void wm_builder_string(wm_builder *builder, const char *string)
{
    wm_builder_add(builder, string, strlen(string));
}

void wm_builder_number(wm_builder *builder, uint64_t number);
void wm_builder_format(wm_builder *builder, const char *format, ...) WM_PRINTF(2, 3);

/* "a, b, c and 7 more", for messages. It names fewer than `most` if they are long, so that it fits
 * in a message whole. The struct lets it be used as an argument. */
typedef struct wm_names_text {
    char text[448];
} wm_names_text;
wm_names_text wm_format_names(const wm_strings *names, size_t most);
/* Into natural order. False when memory runs out. */
bool wm_strings_sort(wm_arena *arena, wm_strings *strings);
bool wm_strings_contain(const wm_strings *strings, const char *string);
/* The first of the names that matches, or NULL. The globs end with NULL. */
const char *wm_first_match(const wm_strings *names, const char *const *globs);

#endif
