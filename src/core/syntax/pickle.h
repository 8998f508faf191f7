/* Reads a pickle of any protocol into inert values. Nothing is imported or called: a call is only
 * recorded, with its arguments and its state. Values may be shared and may form cycles. */
#ifndef WM_SYNTAX_PICKLE_H
#define WM_SYNTAX_PICKLE_H

#include "base/hash.h"
#include "base/limits.h"
#include "io/cursor.h"

typedef enum wm_pickle_kind {
    WM_PICKLE_NONE,
    WM_PICKLE_OPAQUE, /* a number that has no form here, such as a very large integer */
    WM_PICKLE_BOOL,
    WM_PICKLE_INT,
    WM_PICKLE_FLOAT,
    WM_PICKLE_STRING, /* Python 2's str too */
    WM_PICKLE_BYTES,
    WM_PICKLE_GLOBAL,   /* text: "module.name" */
    WM_PICKLE_SEQUENCE, /* a tuple, a list or a set */
    WM_PICKLE_DICT,     /* items: key, value, key, value */
    WM_PICKLE_CALL,
    WM_PICKLE_PERSISTENT /* an id for the unpickler to resolve */
} wm_pickle_kind;

typedef struct wm_pickle wm_pickle;
typedef VECTOR(wm_pickle *) wm_pickles;

/* No field is NULL but `state`. */
typedef struct wm_pickle_call {
    wm_pickle *function; /* or class */
    wm_pickle *arguments;
    wm_pickle *state;
    wm_pickles pairs; /* set on the result, as a dict's items are */
    wm_pickles appended;
} wm_pickle_call;

struct wm_pickle {
    wm_pickle_kind kind;
    bool on_path; /* for whoever walks the values, to stop at cycles */
    union {
        int64_t integer;
        double real;
        wm_text text; /* terminated */
        wm_pickles items;
        wm_pickle_call *call;
        wm_pickle *id;
    } as;
};

/* One file's pickles share these. It must not be moved. */
typedef struct wm_unpickler {
    wm_arena *arena;
    const wm_limits *limits;
    uint64_t steps;
    wm_name_set globals;
    wm_pickles persistent_ids;
} wm_unpickler;

/* Reads one pickle, and leaves the cursor after it. */
wm_status wm_unpickle(wm_unpickler *unpickler, wm_cursor *in, wm_pickle **value);

/* These accept NULL, and give NULL if the value is of another kind or has no such item. */
wm_pickle *wm_pickle_item(const wm_pickle *sequence, size_t index);
const char *wm_pickle_text(const wm_pickle *value, wm_pickle_kind kind);
/* Those of a call to the global of that name. */
wm_pickle *wm_pickle_arguments(const wm_pickle *value, const char *function);
/* In a dict, by a string key. */
wm_pickle *wm_pickle_find(const wm_pickle *dict, const char *key);

/* The keys and values of a dict or an OrderedDict. */
const wm_pickles *wm_pickle_pairs(const wm_pickle *value);
/* An object's class, and its state. */
const char *wm_pickle_class(const wm_pickle *object);
wm_pickle *wm_pickle_state(const wm_pickle *object);
/* An object's attribute or a dict's item. Only the first 64 are searched, since a hostile pickle
 * can refer to one large dict any number of times. */
wm_pickle *wm_pickle_field(const wm_pickle *record, const char *key);

/* False unless the value is an integer, and not negative. */
bool wm_pickle_count(const wm_pickle *value, uint64_t *count);
/* False unless the value is a sequence of at most WM_RANK_MAX integers. */
bool wm_pickle_shape(const wm_pickle *value, int64_t *shape, size_t *rank);

#endif
