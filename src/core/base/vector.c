/* Growable arrays and strings. */
#include "base/vector.h"

#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/sort.h"
#include "base/text.h"

bool wm_vector_grow(wm_arena *arena, void *items_field, size_t count, size_t *capacity,
                    uint64_t more, size_t item_size)
{
    uint64_t wanted;
    uint64_t size;
    if (!wm_add(count, wm_max(more, wm_max(count, 4)), &wanted) ||
        !wm_multiply(wanted, item_size, &size) || size > SIZE_MAX / 2) {
        return false;
    }
    void *grown = wm_arena_alloc(arena, (size_t)size);
    if (!grown) {
        return false;
    }
    if (count) {
        const void *old;
        memcpy(&old, items_field, sizeof old);
        memcpy(grown, old, count * item_size);
    }
    memcpy(items_field, &grown, sizeof grown);
    *capacity = (size_t)wanted;
    return true;
}

static bool make_room(wm_builder *builder, size_t size)
{
    builder->failed = builder->failed || !VECTOR_RESERVE(builder->arena, builder, size + 1);
    return !builder->failed;
}

void wm_builder_add(wm_builder *builder, const void *data, size_t size)
{
    if (!make_room(builder, size)) {
        return;
    }
    if (size) {
        memcpy(builder->items + builder->count, data, size);
    }
    builder->count += size;
    builder->items[builder->count] = '\0';
}

void wm_builder_number(wm_builder *builder, uint64_t number)
{
    char digits[20];
    char *start = digits + sizeof digits;
    for (; number || start == digits + sizeof digits; number /= 10) {
        *--start = (char)('0' + number % 10);
    }
    wm_builder_add(builder, start, (size_t)(digits + sizeof digits - start));
}

void wm_builder_format(wm_builder *builder, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (!make_room(builder, length)) {
        return;
    }
    va_start(arguments, format);
    vsnprintf(builder->items + builder->count, length + 1, format, arguments);
    va_end(arguments);
    builder->count += length;
}

wm_names_text wm_format_names(const wm_strings *names, size_t most)
{
    enum {
        LONGEST = 400 /* leaves room for the ending */
    };
    wm_names_text result = {""};
    size_t size = 0;
    size_t named = 0;
    for (; named < names->count && named < most; named++) {
        const char *next = names->items[named];
        if (named && size + strlen(next) > LONGEST) {
            break;
        }
        size +=
            (size_t)snprintf(result.text + size, sizeof result.text - size, "%s%.*s%s",
                             named ? ", " : "", LONGEST, next, strlen(next) > LONGEST ? "..." : "");
    }
    if (names->count > named) {
        snprintf(result.text + size, sizeof result.text - size, " and %zu more",
                 names->count - named);
    }
    return result;
}

static int compare_strings(const void *a, const void *b, const void *context)
{
    (void)context;
    return wm_natural_compare(wm_text_of(a), wm_text_of(b), 0);
}

bool wm_strings_sort(wm_arena *arena, wm_strings *strings)
{
    const void **spare = ARENA_ARRAY(arena, const void *, strings->count);
    if (spare) {
        wm_sort((const void **)strings->items, strings->count, spare, compare_strings, NULL);
    }
    return spare != NULL;
}

bool wm_strings_contain(const wm_strings *strings, const char *string)
{
    for (size_t i = 0; i < strings->count; i++) {
        if (strcmp(strings->items[i], string) == 0) {
            return true;
        }
    }
    return false;
}

const char *wm_first_match(const wm_strings *names, const char *const *globs)
{
    for (size_t i = 0; i < names->count; i++) {
        if (wm_globs_match(globs, names->items[i])) {
            return names->items[i];
        }
    }
    return NULL;
}
