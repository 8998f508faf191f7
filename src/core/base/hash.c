/* Open addressing with linear probing, at most three quarters full. */
#include "base/hash.h"

#include <time.h>

uint64_t wm_hash_new_key(void)
{
    /* Address-space randomisation and the clock: unknown to whoever made the file. */
    static const char in_image = 0;
    const char on_stack = 0;
    uint64_t place = wm_hash_mix((uintptr_t)&on_stack ^ 0xA0761D6478BD642F, (uintptr_t)&in_image);
    return wm_hash_mix(place ^ (uint64_t)time(NULL), 0xE7037ED1A0B428DB);
}

bool wm_table_reserve(wm_table *table, wm_arena *arena, size_t more)
{
    uint64_t wanted = (uint64_t)table->count + more;
    size_t old_size = table->slots ? table->mask + 1 : 0;
    if (wanted < old_size / 4 * 3) {
        return true;
    }
    if (wanted > INT32_MAX / 2) {
        return false;
    }
    size_t size = 16;
    while (size / 4 * 3 <= wanted) {
        size *= 2;
    }
    wm_table_slot *slots = ARENA_ARRAY(arena, wm_table_slot, size);
    if (!slots) {
        return false;
    }
    for (size_t i = 0; i < old_size; i++) {
        if (!table->slots[i].entry) {
            continue;
        }
        size_t at = table->slots[i].hash;
        while (slots[at & (size - 1)].entry) {
            at++;
        }
        slots[at & (size - 1)] = table->slots[i];
    }
    table->slots = slots;
    table->mask = size - 1;
    return true;
}

static wm_text name_in_set(const void *context, size_t position)
{
    const wm_name_set *set = context;
    return set->items[position];
}

size_t wm_name_set_add(wm_name_set *set, wm_arena *arena, wm_text name)
{
    if (!set->table.slots) {
        set->table = (wm_table){.name_at = name_in_set, .context = set};
        set->key = wm_hash_new_key();
    }
    uint64_t hash = wm_hash(set->key, name);
    size_t known = wm_table_find(&set->table, name, hash);
    if (known != WM_TABLE_ABSENT) {
        return known;
    }
    wm_text copy = {wm_arena_copy(arena, name.data, name.size), name.size};
    if (!copy.data || !wm_table_reserve(&set->table, arena, 1) || !VECTOR_PUSH(arena, set, copy)) {
        return WM_TABLE_ABSENT;
    }
    return wm_table_insert(&set->table, hash, set->count - 1);
}

size_t wm_name_set_find(const wm_name_set *set, wm_text name)
{
    return wm_table_find(&set->table, name, wm_hash(set->key, name));
}

bool wm_strings_add_once(wm_arena *arena, wm_strings *strings, wm_name_set *seen, wm_text name)
{
    size_t known = seen->count;
    return wm_name_set_put(seen, arena, name) &&
           (seen->count == known || VECTOR_PUSH(arena, strings, seen->items[known].data));
}
