/* The table of limits. */
#include "base/limits.h"

#include <string.h>

#include "base/checked.h"

static const struct {
    const char *name;
    const char *counts;
    uint64_t default_value;
    uint64_t max;
} table[WM_LIMIT_COUNT] = {
    [WM_LIMIT_HEADER_BYTES] = {"header-bytes", "bytes of header", 256 * MIB, INT64_MAX},
    [WM_LIMIT_TENSORS] = {"tensors", "tensors or entries", 2000000, 1000000000},
    [WM_LIMIT_FILES] = {"files", "files", 100000, 1000000000},
    [WM_LIMIT_RANK] = {"rank", "dimensions in a tensor", 32, WM_RANK_MAX},
    /* Nesting is followed by recursion, so the stack sets its ceiling. */
    [WM_LIMIT_NESTING] = {"nesting", "levels of nesting", 128, 1024},
    [WM_LIMIT_JSON_VALUES] = {"json-values", "values in its JSON", 4000000, INT64_MAX},
    [WM_LIMIT_PICKLE_STEPS] = {"pickle-steps", "steps in its pickle", 4000000, INT32_MAX},
    [WM_LIMIT_EXPANSION] = {"expansion", "times its own size in tensors", 256, INT64_MAX},
    [WM_LIMIT_TOKENS] = {"tokens", "tokens", 1 << 22, INT32_MAX},
};

wm_status wm_limits_init(wm_limits *limits, const wm_limit *changes, size_t count, wm_error *error)
{
    for (size_t id = 0; id < WM_LIMIT_COUNT; id++) {
        limits->values[id] = table[id].default_value;
    }
    for (size_t i = 0; i < count; i++) {
        size_t id = 0;
        while (id < WM_LIMIT_COUNT && strcmp(table[id].name, changes[i].name) != 0) {
            id++;
        }
        if (id == WM_LIMIT_COUNT) {
            return FAIL(error, WM_ERR_ARGUMENT,
                        "there is no limit called '%s'. docs/reference/formats.md lists them.",
                        changes[i].name);
        }
        if (changes[i].value > table[id].max) {
            return FAIL(error, WM_ERR_ARGUMENT, "the limit '%s' can be at most %" PRIu64,
                        table[id].name, table[id].max);
        }
        limits->values[id] = changes[i].value;
    }
    return WM_STATUS_OK;
}

void wm_limits_list(const wm_limits *limits, wm_limit *changes)
{
    for (size_t id = 0; id < WM_LIMIT_COUNT; id++) {
        changes[id] = (wm_limit){table[id].name, limits->values[id]};
    }
}

void wm_limit_report(const wm_limits *limits, wm_limit_id id, const char *file, wm_error *error)
{
    wm_error_set(error, WM_ERR_LIMIT,
                 "%s has more than %" PRIu64
                 " %s. If you trust it, raise that limit with --limit %s=N.",
                 file, limits->values[id], table[id].counts, table[id].name);
}
