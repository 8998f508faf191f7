/* The limits on what an input may ask for. docs/reference/formats.md lists them. */
#ifndef WM_BASE_LIMITS_H
#define WM_BASE_LIMITS_H

#include "base/error.h"

/* The rank limit cannot be raised past this, which is NumPy's. */
enum {
    WM_RANK_MAX = 64
};

typedef enum wm_limit_id {
    WM_LIMIT_HEADER_BYTES,
    WM_LIMIT_TENSORS,
    WM_LIMIT_FILES,
    WM_LIMIT_RANK,
    WM_LIMIT_NESTING,
    WM_LIMIT_JSON_VALUES,
    WM_LIMIT_PICKLE_STEPS,
    WM_LIMIT_EXPANSION,
    WM_LIMIT_TOKENS,
    WM_LIMIT_COUNT
} wm_limit_id;

typedef struct wm_limits {
    uint64_t values[WM_LIMIT_COUNT];
} wm_limits;

/* The defaults, with the caller's changes. */
wm_status wm_limits_init(wm_limits *limits, const wm_limit *changes, size_t count, wm_error *error);

/* The reverse: fills WM_LIMIT_COUNT changes that would give these limits. */
void wm_limits_list(const wm_limits *limits, wm_limit *changes);

void wm_limit_report(const wm_limits *limits, wm_limit_id id, const char *file, wm_error *error);

static inline wm_status wm_limit_check(const wm_limits *limits, wm_limit_id id, uint64_t amount,
                                       const char *file, wm_error *error)
{
    if (amount <= limits->values[id]) {
        return WM_STATUS_OK;
    }
    wm_limit_report(limits, id, file, error);
    return WM_ERR_LIMIT;
}

#endif
