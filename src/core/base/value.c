/* The accessors of metadata values. */
#include "base/value.h"

wm_value_type wm_value_type_of(const wm_value *value)
{
    return value ? value->type : WM_VALUE_NULL;
}

static bool has_type(const wm_value *value, wm_value_type type)
{
    return value && value->type == type;
}

bool wm_value_bool(const wm_value *value)
{
    return has_type(value, WM_VALUE_BOOL) && value->as.integer;
}

int64_t wm_value_int(const wm_value *value)
{
    return has_type(value, WM_VALUE_INT) ? value->as.integer : 0;
}

uint64_t wm_value_uint(const wm_value *value)
{
    return has_type(value, WM_VALUE_UINT) || wm_value_int(value) > 0 ? value->as.large : 0;
}

double wm_value_float(const wm_value *value)
{
    if (has_type(value, WM_VALUE_FLOAT)) {
        return value->as.real;
    }
    return has_type(value, WM_VALUE_UINT) ? (double)value->as.large : (double)wm_value_int(value);
}

const char *wm_value_string(const wm_value *value)
{
    return has_type(value, WM_VALUE_STRING) ? value->as.string : NULL;
}

wm_dtype wm_value_dtype(const wm_value *value)
{
    return value ? value->dtype : WM_DTYPE_UNKNOWN;
}

size_t wm_value_count(const wm_value *value)
{
    return value ? value->count : 0;
}

const char *wm_value_key(const wm_value *object, size_t index)
{
    return has_type(object, WM_VALUE_OBJECT) && index < object->count
               ? object->as.members[index].key
               : NULL;
}

const wm_value *wm_value_find(const wm_value *object, const char *key)
{
    if (!has_type(object, WM_VALUE_OBJECT) || !key) {
        return NULL;
    }
    /* Of repeated keys the last counts, as in Python. */
    for (size_t i = object->count; i-- > 0;) {
        if (strcmp(object->as.members[i].key, key) == 0) {
            return &object->as.members[i].value;
        }
    }
    return NULL;
}

struct wm_loaded_items {
    wm_arena arena; /* which holds this struct too */
    wm_value *items;
};

static void free_loaded(void *resource)
{
    wm_lazy_items *lazy = resource;
    struct wm_loaded_items *loaded = atomic_load(&lazy->loaded);
    if (loaded) {
        wm_arena_free(&loaded->arena);
    }
}

bool wm_value_defer(wm_value *array, wm_arena *arena, wm_lazy_items *lazy, wm_read_items_fn read)
{
    lazy->read = read;
    lazy->count = array->count;
    atomic_init(&lazy->loaded, NULL);
    array->is_lazy = true;
    array->as.lazy = lazy;
    return wm_arena_defer(arena, free_loaded, lazy);
}

static wm_status keep_item(void *items, size_t index, const wm_value *item, wm_error *error)
{
    (void)error;
    ((wm_value *)items)[index] = *item;
    return WM_STATUS_OK;
}

static wm_status load(const wm_lazy_items *lazy, struct wm_loaded_items *into, wm_error *error)
{
    into->items = ARENA_ARRAY(&into->arena, wm_value, lazy->count);
    TRY_ALLOC(into->items, error);
    return lazy->read(lazy, lazy->count, &into->arena, keep_item, into->items, error);
}

wm_status wm_value_each(const wm_value *array, wm_item_fn take, void *context, wm_error *error)
{
    if (array->is_lazy && !atomic_load(&array->as.lazy->loaded)) {
        return array->as.lazy->read(array->as.lazy, array->count, NULL, take, context, error);
    }
    const wm_value *items;
    TRY(wm_value_items(array, &items, error));
    for (size_t i = 0; i < array->count; i++) {
        TRY(take(context, i, &items[i], error));
    }
    return WM_STATUS_OK;
}

wm_status wm_value_items(const wm_value *array, const wm_value **items, wm_error *error)
{
    if (!array->is_lazy) {
        *items = array->as.items;
        return WM_STATUS_OK;
    }
    wm_lazy_items *lazy = array->as.lazy;
    struct wm_loaded_items *loaded = atomic_load(&lazy->loaded);
    if (!loaded) {
        wm_arena arena = {0};
        struct wm_loaded_items *ours = ARENA_NEW(&arena, struct wm_loaded_items);
        TRY_ALLOC(ours, error);
        ours->arena = arena;
        wm_status status = load(lazy, ours, error);
        if (!status && atomic_compare_exchange_strong(&lazy->loaded, &loaded, ours)) {
            loaded = ours;
        } else {
            wm_arena_free(&ours->arena);
        }
        TRY(status);
    }
    *items = loaded->items;
    return WM_STATUS_OK;
}

const wm_value *wm_value_item(const wm_value *value, size_t index, wm_error *error)
{
    if (index >= wm_value_count(value) || value->type == WM_VALUE_STRING) {
        wm_error_set(error, WM_ERR_ARGUMENT, "the value has no item %zu", index);
        return NULL;
    }
    if (value->type == WM_VALUE_OBJECT) {
        return &value->as.members[index].value;
    }
    const wm_value *items;
    return wm_value_items(value, &items, error) ? NULL : &items[index];
}

static bool is_number(const wm_value *value)
{
    return value->type >= WM_VALUE_BOOL && value->type <= WM_VALUE_FLOAT;
}

bool wm_values_equal(const wm_value *a, const wm_value *b)
{
    if (is_number(a) && is_number(b)) {
        return wm_value_float(a) + wm_value_bool(a) == wm_value_float(b) + wm_value_bool(b);
    }
    if (a->type != b->type || a->count != b->count) {
        return false;
    }
    if (a->type == WM_VALUE_STRING) {
        return memcmp(a->as.string, b->as.string, a->count) == 0;
    }
    for (size_t i = 0; i < a->count; i++) {
        const wm_value *left = wm_value_item(a, i, NULL);
        const wm_value *right = wm_value_item(b, i, NULL);
        if (!left || !right || !wm_values_equal(left, right)) {
            return false;
        }
    }
    return true;
}

bool wm_is_among(const wm_value *value, const wm_value *list)
{
    for (size_t i = 0; i < list->count; i++) {
        const wm_value *item = wm_value_item(list, i, NULL);
        if (item && wm_values_equal(value, item)) {
            return true;
        }
    }
    return false;
}

wm_member *wm_find_member(const wm_members *members, const char *key)
{
    for (size_t i = members->count; i-- > 0;) {
        if (strcmp(members->items[i].key, key) == 0) {
            return &members->items[i];
        }
    }
    return NULL;
}

const wm_value *wm_member_value(const wm_members *members, const char *key)
{
    const wm_member *member = wm_find_member(members, key);
    return member ? &member->value : NULL;
}

wm_status wm_put_member(wm_arena *arena, wm_members *members, const char *key, wm_value value,
                        wm_error *error)
{
    wm_member *member = wm_find_member(members, key);
    if (member) {
        member->value = value;
    } else {
        TRY_ALLOC(VECTOR_PUSH(arena, members, (wm_member){key, value}), error);
    }
    return WM_STATUS_OK;
}

void wm_remove_member(wm_members *members, const char *key)
{
    size_t kept = 0;
    for (size_t i = 0; i < members->count; i++) {
        if (strcmp(members->items[i].key, key) != 0) {
            members->items[kept++] = members->items[i];
        }
    }
    members->count = kept;
}
void wm_remove_members(wm_members *members, const char *const *globs)
{
    size_t kept = 0;
    for (size_t i = 0; i < members->count; i++) {
        if (!wm_globs_match(globs, members->items[i].key)) {
            members->items[kept++] = members->items[i];
        }
    }
    members->count = kept;
}
