/* A ledger tracks the items of one kind in a job's input: tensors, files, keys or pickled values.
 * Items still unused at the end are matched against a table of rules, and each gets a diagnostic
 * unless it is known to be harmless. */
#ifndef WM_CATALOG_LEDGER_H
#define WM_CATALOG_LEDGER_H

#include "catalog/catalog.h"

/* The first rule that matches an item applies. A table ends with a catch-all rule, which has no
 * globs. The message is "PLACE has ITEMS, WORDS". */
typedef struct wm_ledger_rule {
    const char *const *globs; /* ends with NULL */
    wm_code code;
    const char *words; // the end of the message
} wm_ledger_rule;

/* For a rule before the last, whose globs may be absent. */
static inline const char *const *wm_globs_or_none(const char *const *globs)
{
    static const char *const none[] = {NULL};
    return globs ? globs : none;
}

/* Set the first two fields and zero the rest. It must not be moved afterwards. */
typedef struct wm_ledger {
    wm_catalog *catalog; /* provides the arena, and gets the diagnostics */
    const char *place;   /* the file or folder that holds the items */
    NAME_MAP(bool) used;
} wm_ledger;

/* The name is copied. Entering it again changes nothing. */
wm_status wm_ledger_enter(wm_ledger *ledger, const char *name, wm_error *error);
/* Enters an object's keys, except those that are null, false, zero or empty: an unknown setting
 * that is off is unlikely to matter. */
wm_status wm_ledger_enter_settings(wm_ledger *ledger, const wm_value *object, wm_error *error);
/* A name that was never entered is ignored. */
void wm_ledger_use(wm_ledger *ledger, const char *name);
/* Gives one diagnostic for each rule that matches unused items. */
wm_status wm_ledger_report_unused(const wm_ledger *ledger, const wm_ledger_rule *rules,
                                  wm_error *error);

#endif
