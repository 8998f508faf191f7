/* What a store could not make sure of, about the files that were opened through it. Files are
 * opened far from any list of warnings, so the doubts are kept here until the opening of a model,
 * or a job, collects those that arose while it ran. Any number of threads may use them. */
#ifndef WM_IO_DOUBTS_H
#define WM_IO_DOUBTS_H

#include <stdatomic.h>

#include "base/diagnostic.h"

/* The warning is "WORDS: NAMES". */
typedef struct wm_doubt_kind {
    const char *words;
    size_t most_names;
    wm_code code;
} wm_doubt_kind;

typedef struct wm_doubt wm_doubt;

typedef struct wm_doubts {
    _Atomic(wm_doubt *) newest;
} wm_doubts;

/* They last as long as the arena. All that gives a bool here is false when memory runs out. */
bool wm_doubts_init(wm_doubts *doubts, wm_arena *arena);
/* The name is copied. */
bool wm_doubts_add(wm_doubts *doubts, const wm_doubt_kind *kind, const char *name);

typedef struct wm_doubt_reader {
    wm_doubts *doubts; /* NULL for a store that has none */
    const wm_doubt *collected;
} wm_doubt_reader;

/* One that passes over the doubts so far. */
wm_doubt_reader wm_doubts_from_now(wm_doubts *doubts);
/* Appends a warning for each kind that has arisen since the last call. */
bool wm_doubts_collect(wm_doubt_reader *reader, wm_arena *arena, wm_diagnostics *warnings);

#endif
