/* The checks that public functions make of the pointers that they are given. */
#ifndef WM_BASE_ARGUMENTS_H
#define WM_BASE_ARGUMENTS_H

#include "base/error.h"

/* Returns WM_ERR_ARGUMENT from the caller unless `given` holds. */
#define REQUIRE(given, what, error)                                         \
    do {                                                                    \
        if (!(given)) {                                                     \
            return FAIL(error, WM_ERR_ARGUMENT, "%s cannot be NULL", what); \
        }                                                                   \
    } while (0)

static inline bool wm_strings_given(const char *const *strings, size_t count)
{
    size_t given = 0;
    while (strings && given < count && strings[given]) {
        given++;
    }
    return given == count;
}

static inline bool wm_keys_given(const wm_pair *pairs, size_t count)
{
    size_t given = 0;
    while (pairs && given < count && pairs[given].key) {
        given++;
    }
    return given == count;
}

static inline bool wm_pairs_given(const wm_pair *pairs, size_t count)
{
    size_t given = 0;
    while (pairs && given < count && pairs[given].key && pairs[given].value) {
        given++;
    }
    return given == count;
}

#endif
