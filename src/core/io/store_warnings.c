/* A list that only grows, at its head. */
#include "io/store_warnings.h"

#include <stdlib.h>

struct wm_store_warning {
    wm_store_warning *older;
    const wm_store_warning_kind *kind;
    char name[];
};

static void free_warnings(void *resource)
{
    wm_store_warnings *warnings = resource;
    for (wm_store_warning *each = atomic_load(&warnings->newest); each;) {
        wm_store_warning *older = each->older;
        free(each);
        each = older;
    }
}

bool wm_store_warnings_init(wm_store_warnings *warnings, wm_arena *arena)
{
    atomic_init(&warnings->newest, NULL);
    return wm_arena_defer(arena, free_warnings, warnings);
}

bool wm_store_warnings_add(wm_store_warnings *warnings, const wm_store_warning_kind *kind,
                           const char *name)
{
    size_t size = strlen(name) + 1;
    wm_store_warning *made = malloc(sizeof *made + size);
    if (!made) {
        return false;
    }
    made->kind = kind;
    memcpy(made->name, name, size);
    made->older = atomic_load(&warnings->newest);
    while (!atomic_compare_exchange_weak(&warnings->newest, &made->older, made)) {
    }
    return true;
}

wm_store_warning_reader wm_store_warnings_from_now(wm_store_warnings *warnings)
{
    return (wm_store_warning_reader){warnings, warnings ? atomic_load(&warnings->newest) : NULL};
}

/* Formats the warnings of the same kind as `first`, from there up to `end`. */
static const char *format_kind(wm_arena *arena, const wm_store_warning *first,
                               const wm_store_warning *end)
{
    wm_strings names = {0};
    for (const wm_store_warning *each = first; each != end; each = each->older) {
        if (each->kind == first->kind && !VECTOR_PUSH(arena, &names, each->name)) {
            return NULL;
        }
    }
    if (!wm_strings_sort(arena, &names)) {
        return NULL;
    }
    size_t distinct = 0;
    for (size_t i = 0; i < names.count; i++) {
        if (!distinct || strcmp(names.items[i], names.items[distinct - 1]) != 0) {
            names.items[distinct++] = names.items[i];
        }
    }
    names.count = distinct;
    return wm_arena_format(arena, "%s: %s", first->kind->words,
                           wm_format_names(&names, first->kind->most_names).text);
}

bool wm_store_warnings_collect(wm_store_warning_reader *reader, wm_arena *arena,
                               wm_diagnostics *list)
{
    const wm_store_warning *end = reader->collected;
    *reader = wm_store_warnings_from_now(reader->warnings);
    wm_strings reported = {0};
    for (const wm_store_warning *each = reader->collected; each != end; each = each->older) {
        if (wm_strings_contain(&reported, each->kind->words)) {
            continue;
        }
        const char *warning = format_kind(arena, each, end);
        if (!wm_diagnostics_add(arena, list, each->kind->code, warning) ||
            !VECTOR_PUSH(arena, &reported, each->kind->words)) {
            return false;
        }
    }
    return true;
}
