/* Raising and passing on errors. */
#ifndef WM_BASE_ERROR_H
#define WM_BASE_ERROR_H

#include <inttypes.h>

#include "weightmap.h"

#if defined(__MINGW32__) && !defined(__clang__)
#define WM_PRINTF(string, first) __attribute__((format(gnu_printf, string, first)))
#elif defined(__GNUC__)
#define WM_PRINTF(string, first) __attribute__((format(printf, string, first)))
#else
#define WM_PRINTF(string, first)
#endif

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Returns from the caller if the call fails. */
#define TRY(call)                     \
    do {                              \
        wm_status tried_ = (call);    \
        if (tried_ != WM_STATUS_OK) { \
            return tried_;            \
        }                             \
    } while (0)

/* Fills `error`, which may be NULL, and yields `status`. A macro, so that analysers see that. */
#define FAIL(error, status, ...) (wm_error_set(error, status, __VA_ARGS__), (wm_status)(status))
#define FAIL_MEMORY(error) FAIL(error, WM_ERR_MEMORY, "out of memory")
#define FAIL_CANCELLED(error) FAIL(error, WM_ERR_CANCELLED, "cancelled")

/* Returns from the caller if an allocation gave NULL or false. */
#define TRY_ALLOC(result, error)       \
    do {                               \
        if (!(result)) {               \
            return FAIL_MEMORY(error); \
        }                              \
    } while (0)

/* Any URL in the message loses its password and its query. */
void wm_error_set(wm_error *error, wm_status status, const char *format, ...) WM_PRINTF(3, 4);

/* For a call that was given `problem`, so that its failure could be examined first: hands any
 * failure on to `error`, and gives `status`. */
static inline wm_status wm_pass_on(wm_status status, const wm_error *problem, wm_error *error)
{
    if (status) {
        wm_error_set(error, status, "%s", problem->message);
    }
    return status;
}

/* Makes a message fit in a wm_error, cutting between words. */
void wm_shorten_message(char *message);

/* Copies a caller's option struct, which may be NULL, older or newer, into ours. A newer one may
 * not ask for anything that this version does not know. */
wm_status wm_options_copy(void *ours, size_t our_size, const void *theirs, wm_error *error);

#endif
