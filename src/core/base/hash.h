/* A keyed hash of names, and a table from names to positions in an array that the caller keeps.
 * The key differs from run to run, so a file cannot be built to make its names collide. */
#ifndef WM_BASE_HASH_H
#define WM_BASE_HASH_H

#include "base/bytes.h"
#include "base/checked.h"
#include "base/text.h"
#include "base/vector.h"

uint64_t wm_hash_new_key(void);

/* The two halves of the 128-bit product, folded together. */
static inline uint64_t wm_hash_mix(uint64_t a, uint64_t b)
{
    return (a * b) ^ wm_high_product(a, b);
}

static inline uint64_t wm_hash(uint64_t key, wm_text text)
{
    const uint64_t odd = 0x9E3779B97F4A7C15;
    uint64_t state = (key + text.size) * odd;
    char padded[16] = {0};
    const char *last = padded;
    if (text.size < 16) {
        memcpy(padded, text.data, text.size);
    } else {
        last = text.data + text.size - 16;
        for (const char *at = text.data; at < last; at += 16) {
            state = wm_hash_mix(wm_load64(at) ^ key, wm_load64(at + 8) ^ state);
        }
    }
    state = wm_hash_mix(wm_load64(last) ^ key, wm_load64(last + 8) ^ state);
    return wm_hash_mix(state, odd);
}

typedef struct wm_table_slot {
    uint32_t hash;
    uint32_t entry; /* the position plus one; 0 in an empty slot */
} wm_table_slot;

typedef struct wm_table {
    wm_text (*name_at)(const void *context, size_t position);
    const void *context;
    wm_table_slot *slots;
    size_t mask;
    size_t count;
} wm_table;

#define WM_TABLE_ABSENT SIZE_MAX

/* Makes room for `more` names. False when memory runs out. */
bool wm_table_reserve(wm_table *table, wm_arena *arena, size_t more);

static inline size_t wm_table_find(const wm_table *table, wm_text name, uint64_t hash)
{
    for (size_t i = (uint32_t)hash; table->slots; i++) {
        wm_table_slot slot = table->slots[i & table->mask];
        if (!slot.entry) {
            break;
        }
        if (slot.hash == (uint32_t)hash &&
            wm_text_equal(table->name_at(table->context, slot.entry - 1), name)) {
            return slot.entry - 1;
        }
    }
    return WM_TABLE_ABSENT;
}

/* Adds the name at `position`, unless it is known. Gives its first position. Reserve room first. */
static inline size_t wm_table_insert(wm_table *table, uint64_t hash, size_t position)
{
    for (size_t i = (uint32_t)hash;; i++) {
        wm_table_slot *slot = &table->slots[i & table->mask];
        if (!slot->entry) {
            *slot = (wm_table_slot){(uint32_t)hash, (uint32_t)position + 1};
            table->count++;
            return position;
        }
        if (slot->hash == (uint32_t)hash &&
            wm_text_equal(table->name_at(table->context, slot->entry - 1),
                          table->name_at(table->context, position))) {
            return slot->entry - 1;
        }
    }
}

/* Distinct names, numbered in order of arrival. Zero is an empty set. A used one must not move. */
typedef struct wm_name_set {
    wm_table table;
    uint64_t key;
    wm_text *items; /* terminated copies */
    size_t count;
    size_t capacity;
} wm_name_set;

/* The number of `name`, which is added if new; WM_TABLE_ABSENT when memory runs out. */
size_t wm_name_set_add(wm_name_set *set, wm_arena *arena, wm_text name);
size_t wm_name_set_find(const wm_name_set *set, wm_text name);

static inline bool wm_name_set_has(const wm_name_set *set, wm_text name)
{
    return wm_name_set_find(set, name) != WM_TABLE_ABSENT;
}

/* Adds a name whose number is not needed. False when memory runs out. */
static inline bool wm_name_set_put(wm_name_set *set, wm_arena *arena, wm_text name)
{
    return wm_name_set_add(set, arena, name) != WM_TABLE_ABSENT;
}

/* Adds a name to `seen`, and to `strings` if it was new. False when memory runs out. */
bool wm_strings_add_once(wm_arena *arena, wm_strings *strings, wm_name_set *seen, wm_text name);

/* A set of names, and a vector with an item for each. Zero is an empty map. A used one must not
 * move, and a pointer to an item is valid until the next is added. */
#define NAME_MAP(type)                                        \
    struct {                                                  \
        wm_name_set names;                                    \
        type *items; /* NOLINT(bugprone-macro-parentheses) */ \
        size_t count;                                         \
        size_t capacity;                                      \
        size_t latest; /* the number that MAP_ADD found */    \
    }

/* Points to the name's item. The last argument is its value if the name is new. NULL when memory
 * runs out. */
#define MAP_ADD(arena, map, name, ...)                                                  \
    ((map)->latest = wm_name_set_add(&(map)->names, arena, name),                       \
     (map)->latest < (map)->count ||                                                    \
             ((map)->latest != WM_TABLE_ABSENT && VECTOR_PUSH(arena, map, __VA_ARGS__)) \
         ? &(map)->items[(map)->latest]                                                 \
         : NULL)

/* Points to the name's item, or is NULL. */
#define MAP_FIND(map, name)                                       \
    wm_map_item((map)->items, (map)->count, sizeof *(map)->items, \
                wm_name_set_find(&(map)->names, name))

static inline void *wm_map_item(void *items, size_t count, size_t item_size, size_t number)
{
    return number < count ? (uint8_t *)items + number * item_size : NULL;
}

#endif
