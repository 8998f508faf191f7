/* Warnings about files opened through a store. No list of diagnostics is at hand where files are
 * opened, so they are queued here until the opening of a model, or a job, collects those that arose
 * while it ran. Any number of threads may use them. */
#ifndef WM_IO_STORE_WARNINGS_H
#define WM_IO_STORE_WARNINGS_H

#include <stdatomic.h>

#include "base/diagnostic.h"

/* The warning is "WORDS: NAMES". */
typedef struct wm_store_warning_kind {
    const char *words;
    size_t most_names;
    wm_code code;
} wm_store_warning_kind;

typedef struct wm_store_warning wm_store_warning;

typedef struct wm_store_warnings {
    _Atomic(wm_store_warning *) newest;
} wm_store_warnings;

/* They last as long as the arena. All that gives a bool here is false when memory runs out. */
bool wm_store_warnings_init(wm_store_warnings *warnings, wm_arena *arena);
/* The name is copied. */
bool wm_store_warnings_add(wm_store_warnings *warnings, const wm_store_warning_kind *kind,
                           const char *name);

typedef struct wm_store_warning_reader {
    wm_store_warnings *warnings; /* NULL for a store that has none */
    const wm_store_warning *collected;
} wm_store_warning_reader;

/* A reader that skips the warnings so far. */
wm_store_warning_reader wm_store_warnings_from_now(wm_store_warnings *warnings);
/* Appends a warning for each kind that has arisen since the last call. */
bool wm_store_warnings_collect(wm_store_warning_reader *reader, wm_arena *arena,
                               wm_diagnostics *list);

#endif
