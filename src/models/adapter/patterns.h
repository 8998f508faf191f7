/* The ways in which an adapter's config names modules. A config may list every module of a model,
 * so a lookup uses a hash table, not a scan. */
#ifndef WM_ADAPTER_PATTERNS_H
#define WM_ADAPTER_PATTERNS_H

#include "base/hash.h"
#include "base/value.h"
#include "syntax/regex.h"

/* As target_modules: a list of the names' last segments, or one regular expression for whole names.
 * Zero is an empty list. */
typedef struct wm_targets {
    const char *regex;
    wm_name_set endings;
} wm_targets;

wm_status wm_targets_read(wm_targets *self, wm_arena *arena, const wm_value *setting,
                          wm_error *error);
wm_match wm_targets_match(const wm_targets *self, const char *name);

/* As rank_pattern: an object whose keys are regular expressions for the names' last segments. The
 * first that matches counts. Zero is an empty one. */
typedef struct wm_patterns {
    const wm_value *object;
    /* The keys that are plain names, with '?' for a dot's wildcard, and their positions. */
    NAME_MAP(size_t) literals;
    wm_name_set masks;     /* the literals' lengths, and where their wildcards are */
    VECTOR(size_t) others; /* the positions of the rest */
} wm_patterns;

wm_status wm_patterns_read(wm_patterns *self, wm_arena *arena, const wm_value *setting,
                           wm_error *error);
/* *member is the matching key, or one with unsupported syntax; undefined if nothing matches. */
wm_match wm_patterns_find(const wm_patterns *self, const char *name, const wm_member **member);

#endif
