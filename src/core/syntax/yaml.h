/* The YAML that model cards are written in: mappings and sequences in block and flow style; plain,
 * quoted, literal and folded scalars; comments; anchors, aliases, merge keys and the standard tags.
 * A scalar is a string or null, so the language "no" and the version 1.10 stay as typed. */
#ifndef WM_SYNTAX_YAML_H
#define WM_SYNTAX_YAML_H

#include "base/limits.h"
#include "base/value.h"

/* Reads the document between the "---" that `text` begins with, after any white space, and the next
 * such line. *value is null if there is none. It is held to the limits on nesting, JSON values
 * and header bytes, as if its aliases were written out. */
wm_status wm_yaml_read_front_matter(wm_text text, const char *name, const wm_limits *limits,
                                    wm_arena *arena, wm_value *value, wm_error *error);

#endif
