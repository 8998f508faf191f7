/* The names of files in a numbered set. */
#ifndef WM_IO_NUMBERED_H
#define WM_IO_NUMBERED_H

#include "base/arena.h"
#include "base/text.h"

/* A name such as model-00002-of-00004.safetensors. */
typedef struct wm_numbered {
    wm_text before;    /* "model-" */
    wm_text digits;    /* "00002" */
    const char *after; /* "-of-00004.safetensors" */
    const char *tail;  /* ".safetensors" */
    uint64_t number;
    uint64_t total;
} wm_numbered;

bool wm_parse_numbered(const char *name, wm_numbered *numbered);
bool wm_same_set(const wm_numbered *a, const wm_numbered *b);
wm_text wm_numbered_stem(const wm_numbered *numbered); /* "model" */
/* These two give NULL when memory runs out. */
const char *wm_numbered_sibling(wm_arena *arena, const wm_numbered *numbered, uint64_t number);
const char *wm_numbered_index_name(wm_arena *arena, const wm_numbered *numbered);

#endif
