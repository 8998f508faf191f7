/* Quantised weights that are spread over several tensors. A scheme recognises its main tensor by
 * name, finds the companions, and describes the plain weight that they stand for. */
#ifndef WM_SCHEME_SCHEME_H
#define WM_SCHEME_SCHEME_H

#include "model/catalog.h"

/* Replaces each such group in an indexed catalog by its weight. */
wm_status wm_dequantize(wm_catalog *catalog, wm_error *error);

/* ---- For the schemes ---- */

typedef struct wm_grouping {
    const wm_catalog *catalog;
    wm_arena *arena;
    /* Where to put warnings. NULL when only counting, which needs no more than the shapes. */
    wm_catalog *result;
    wm_error *error;
    const wm_value *config;
    bool config_read;
    bool warned; /* what is wrong with one layer is mostly wrong with all */
    wm_builder name;
} wm_grouping;

typedef struct wm_group {
    wm_text stem;       /* the names of the members begin with it */
    const char *suffix; /* and the weight's name is the stem with this */
    size_t members[8];  /* positions in the catalog */
    size_t member_count;
    uint64_t values;   /* of the weight */
    wm_tensor *weight; /* not needed when only counting */
} wm_group;

/* Leaves group->suffix NULL if the tensor is not the main one of this scheme. */
typedef wm_status (*wm_scheme_fn)(wm_grouping *grouping, const wm_tensor *tensor, wm_group *group);

wm_status wm_group_gptq_or_awq(wm_grouping *grouping, const wm_tensor *tensor, wm_group *group);
wm_status wm_group_fp8(wm_grouping *grouping, const wm_tensor *tensor, wm_group *group);
wm_status wm_group_mxfp4(wm_grouping *grouping, const wm_tensor *tensor, wm_group *group);
wm_status wm_group_bitsandbytes(wm_grouping *grouping, const wm_tensor *tensor, wm_group *group);

/* If the tensor's name has this suffix, makes the rest the group's stem. */
bool wm_group_start(wm_group *group, const wm_tensor *tensor, const char *suffix);
/* The tensor called stem + suffix, which joins the group; or NULL. */
const wm_tensor *wm_group_take(wm_grouping *grouping, wm_group *group, const char *suffix);
/* A setting of the quantisation config; NULL if it, or the config, is absent. */
wm_status wm_group_setting(wm_grouping *grouping, const char *key, const wm_value **value);
/* U8 scales are exponents. */
wm_dtype wm_dtype_of_scales(const wm_tensor *scales);
/* An error about a group, which names its file and stem. */
wm_status wm_group_fail(const wm_grouping *grouping, const wm_group *group, wm_status status,
                        const char *format, ...) WM_PRINTF(4, 5);

#endif
