/* Typed metadata. The same tree holds a JSON sidecar. */
#ifndef WM_BASE_VALUE_H
#define WM_BASE_VALUE_H

#include <stdatomic.h>

#include "base/text.h"
#include "base/vector.h"

typedef struct wm_member wm_member;

typedef struct wm_lazy_items wm_lazy_items;

struct wm_value {
    wm_value_type type;
    uint8_t dtype;
    bool is_lazy;
    size_t count;
    union {
        int64_t integer; /* a bool too */
        uint64_t large;
        double real;
        const char *string;
        const wm_value *items;
        const wm_member *members;
        wm_lazy_items *lazy;
    } as;
};

struct wm_member {
    const char *key;
    wm_value value;
};

typedef VECTOR(wm_member) wm_members;

/* The last with that key, or NULL. */
wm_member *wm_find_member(const wm_members *members, const char *key);
/* Its value, or NULL. */
const wm_value *wm_member_value(const wm_members *members, const char *key);
/* Replaces the value of a key, or adds it. */
wm_status wm_put_member(wm_arena *arena, wm_members *members, const char *key, wm_value value,
                        wm_error *error);
void wm_remove_member(wm_members *members, const char *key);
/* Those whose keys match. The globs end with NULL. */
void wm_remove_members(wm_members *members, const char *const *globs);

/* The item is valid only during the call, unless an arena was given for its text. */
typedef wm_status (*wm_item_fn)(void *context, size_t index, const wm_value *item, wm_error *error);

/* Reads the first `count` items of an array from its file. Their text is kept in `arena`, if that
 * is not NULL. */
typedef wm_status (*wm_read_items_fn)(const wm_lazy_items *lazy, size_t count, wm_arena *arena,
                                      wm_item_fn take, void *context, wm_error *error);

/* The items of an array that are loaded at first use. Threads may race to do so; the first wins. */
struct wm_lazy_items {
    wm_read_items_fn read;
    size_t count;
    _Atomic(struct wm_loaded_items *) loaded;
};

/* Makes an array lazy. What gets loaded is freed with `arena`. False when memory runs out. */
bool wm_value_defer(wm_value *array, wm_arena *arena, wm_lazy_items *lazy, wm_read_items_fn read);
wm_status wm_value_items(const wm_value *array, const wm_value **items, wm_error *error);
/* Goes through an array once, without loading a lazy one. */
wm_status wm_value_each(const wm_value *array, wm_item_fn take, void *context, wm_error *error);

/* Numbers are equal by their value, whatever their types. */
bool wm_values_equal(const wm_value *a, const wm_value *b);
bool wm_is_among(const wm_value *value, const wm_value *list);

static inline wm_value wm_bool_value(bool truth)
{
    return (wm_value){.type = WM_VALUE_BOOL, .as.integer = truth};
}

static inline wm_value wm_int_value(int64_t integer)
{
    return (wm_value){.type = WM_VALUE_INT, .as.integer = integer};
}

static inline wm_value wm_uint_value(uint64_t large)
{
    return (wm_value){.type = large > INT64_MAX ? WM_VALUE_UINT : WM_VALUE_INT, .as.large = large};
}

static inline wm_value wm_float_value(double real)
{
    return (wm_value){.type = WM_VALUE_FLOAT, .as.real = real};
}

/* The text is terminated, and is not copied. */
static inline wm_value wm_string_value(wm_text text)
{
    return (wm_value){.type = WM_VALUE_STRING, .count = text.size, .as.string = text.data};
}

/* The same, or null for NULL. */
static inline wm_value wm_name_value(const char *name)
{
    return name ? wm_string_value(wm_text_of(name)) : (wm_value){0};
}

static inline wm_value wm_array_value(const wm_value *items, size_t count)
{
    return (wm_value){.type = WM_VALUE_ARRAY, .count = count, .as.items = items};
}

/* Says how a number, or an array's numbers, are stored. */
static inline wm_value wm_typed(wm_value value, wm_dtype dtype)
{
    value.dtype = (uint8_t)dtype;
    return value;
}

static inline wm_value wm_u32_value(uint64_t number)
{
    return wm_typed(wm_uint_value(number), WM_DTYPE_U32);
}

/* The string that an object has under a key, or NULL. */
static inline const char *wm_find_string(const wm_value *object, const char *key)
{
    return wm_value_string(wm_value_find(object, key));
}

/* A setting that is true or false. `fallback` is for one that is absent or null. */
static inline bool wm_value_flag(const wm_value *value, bool fallback)
{
    if (!wm_value_type_of(value)) {
        return fallback;
    }
    return wm_value_bool(value) || wm_value_int(value);
}

static inline bool wm_find_flag(const wm_value *object, const char *key, bool fallback)
{
    return wm_value_flag(wm_value_find(object, key), fallback);
}

static inline bool wm_is_number(const wm_value *value)
{
    return wm_value_type_of(value) >= WM_VALUE_INT && value->type <= WM_VALUE_FLOAT;
}

/* For a setting that is a list, or its only item. A null is an empty list. */
static inline wm_value wm_as_list(const wm_value *value)
{
    if (wm_value_type_of(value) == WM_VALUE_ARRAY) {
        return *value;
    }
    return wm_array_value(value, wm_value_type_of(value) != WM_VALUE_NULL);
}

/* The members of an object that may be changed. */
static inline wm_members wm_members_of(const wm_value *object)
{
    return (wm_members){(wm_member *)object->as.members, object->count, object->count};
}

static inline wm_value wm_object_value(const wm_members *members)
{
    return (wm_value){
        .type = WM_VALUE_OBJECT, .count = members->count, .as.members = members->items};
}

#endif
