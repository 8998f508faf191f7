/* A list that only grows, at its head. */
#include "io/doubts.h"

#include <stdlib.h>

struct wm_doubt {
    wm_doubt *older;
    const wm_doubt_kind *kind;
    char name[];
};

static void forget(void *resource)
{
    wm_doubts *doubts = resource;
    for (wm_doubt *each = atomic_load(&doubts->newest); each;) {
        wm_doubt *older = each->older;
        free(each);
        each = older;
    }
}

bool wm_doubts_init(wm_doubts *doubts, wm_arena *arena)
{
    atomic_init(&doubts->newest, NULL);
    return wm_arena_defer(arena, forget, doubts);
}

bool wm_doubts_add(wm_doubts *doubts, const wm_doubt_kind *kind, const char *name)
{
    size_t size = strlen(name) + 1;
    wm_doubt *made = malloc(sizeof *made + size);
    if (!made) {
        return false;
    }
    made->kind = kind;
    memcpy(made->name, name, size);
    made->older = atomic_load(&doubts->newest);
    while (!atomic_compare_exchange_weak(&doubts->newest, &made->older, made)) {
    }
    return true;
}

wm_doubt_reader wm_doubts_from_now(wm_doubts *doubts)
{
    return (wm_doubt_reader){doubts, doubts ? atomic_load(&doubts->newest) : NULL};
}

/* Words the doubts of the same kind as `first`, from there up to `end`. */
static const char *word_kind(wm_arena *arena, const wm_doubt *first, const wm_doubt *end)
{
    wm_strings names = {0};
    for (const wm_doubt *each = first; each != end; each = each->older) {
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
    const char *summary = wm_strings_summary(arena, &names, first->kind->most_names);
    return summary ? wm_arena_format(arena, "%s: %s", first->kind->words, summary) : NULL;
}

bool wm_doubts_collect(wm_doubt_reader *reader, wm_arena *arena, wm_diagnostics *warnings)
{
    const wm_doubt *end = reader->collected;
    *reader = wm_doubts_from_now(reader->doubts);
    wm_strings worded = {0};
    for (const wm_doubt *each = reader->collected; each != end; each = each->older) {
        if (wm_strings_contain(&worded, each->kind->words)) {
            continue;
        }
        const char *warning = word_kind(arena, each, end);
        if (!wm_diagnostics_add(arena, warnings, each->kind->code, warning) ||
            !VECTOR_PUSH(arena, &worded, each->kind->words)) {
            return false;
        }
    }
    return true;
}
