/* A ledger accounts for the items of one kind in a job's input: tensors, files, keys or pickled
 * values. Each is entered, and struck off when it is used. What is left in the end is held against
 * a table of rulings, so that only what is known to be harmless can pass without a word. */
#ifndef WM_CATALOG_LEDGER_H
#define WM_CATALOG_LEDGER_H

#include "catalog/catalog.h"

/* The first ruling that matches an item counts. A table ends with the one for all other items,
 * which has no globs. The message is "PLACE has ITEMS, WORDS". */
typedef struct wm_ruling {
    const char *const *globs; /* ends with NULL */
    wm_code code;
    const char *words;
} wm_ruling;

#define GLOBS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Set the first two fields and zero the rest. It must then stay where it is. */
typedef struct wm_ledger {
    wm_catalog *catalog; /* has the memory, and gets the diagnostics */
    const char *place;   /* the file or folder that holds the items */
    wm_name_set items;
    VECTOR(bool) used;
} wm_ledger;

/* The name is copied. Entering it again changes nothing. */
wm_status wm_ledger_enter(wm_ledger *ledger, const char *name, wm_error *error);
/* Enters the keys of an object, but for those that are null, false, zero or empty: a setting that
 * is unknown here can hardly change anything while it is off. */
wm_status wm_ledger_enter_settings(wm_ledger *ledger, const wm_value *object, wm_error *error);
/* A name that was never entered is ignored. */
void wm_ledger_use(wm_ledger *ledger, const char *name);
/* Gives one diagnostic for each ruling that has items. */
wm_status wm_ledger_settle(const wm_ledger *ledger, const wm_ruling *rulings, wm_error *error);

/* The globs end with NULL, and may be NULL. */
bool wm_globs_match(const char *const *globs, const char *name);
/* The first of the names that matches, or NULL. */
const char *wm_first_match(const wm_strings *names, const char *const *globs);

#endif
