/* INI files as Python's configparser reads them, with the one level of nesting that botocore adds:
 *
 *     [section]            what follows the bracket is ignored
 *     key = value          or key: value
 *     parent =
 *       key = value
 */
#ifndef WM_SYNTAX_INI_H
#define WM_SYNTAX_INI_H

#include "base/text.h"
#include "base/vector.h"

typedef struct wm_ini_entry {
    const char *parent; /* or NULL */
    const char *key;
    const char *value;
} wm_ini_entry;

typedef struct wm_ini_section {
    const char *name;
    VECTOR(wm_ini_entry) entries;
} wm_ini_section;

typedef VECTOR(wm_ini_section) wm_ini;

/* Lines of any other form are skipped. This fails only if memory runs out. */
wm_status wm_ini_read(wm_text text, wm_arena *arena, wm_ini *ini, wm_error *error);
/* The last of that name, or NULL. */
const wm_ini_section *wm_ini_section_named(const wm_ini *ini, const char *name);
/* NULL if the section is, or if the value is absent or empty. Only nested keys match by case. */
const char *wm_ini_value(const wm_ini_section *section, const char *parent, const char *key);

#endif
