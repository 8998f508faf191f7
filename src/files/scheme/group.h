/* What the quantisation schemes share. A group is the tensors that store one quantised weight. A
 * scheme recognises the main tensor by name, finds the others, and describes the dequantised
 * weight. */
#ifndef WM_SCHEME_GROUP_H
#define WM_SCHEME_GROUP_H

#include "catalog/catalog.h"
#include "tensor/packed.h"

typedef struct wm_grouping {
    const wm_catalog *catalog;
    wm_arena *arena;
    /* Where to put warnings. NULL when only counting, which needs no more than the shapes. */
    wm_catalog *result;
    wm_error *error;
    const wm_value *config;
    const char *config_file; /* the one whose settings win */
    bool config_read;
    bool has_layer_keys;           /* the config has settings under the names of layers */
    bool warned;                   /* warn once, since a problem in one layer is usually in all */
    NAME_MAP(const char *) header; /* the metadata's strings, indexed when a scheme needs them */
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

/* ---- The schemes ---- */

/* Leaves group->suffix NULL if the tensor is not the main one of this scheme. */
typedef wm_status (*wm_scheme_fn)(wm_grouping *grouping, const wm_tensor *tensor, wm_group *group);

wm_status wm_group_gptq_or_awq(wm_grouping *grouping, const wm_tensor *tensor, wm_group *group);
wm_status wm_group_fp8(wm_grouping *grouping, const wm_tensor *tensor, wm_group *group);
wm_status wm_group_mxfp4(wm_grouping *grouping, const wm_tensor *tensor, wm_group *group);
wm_status wm_group_bitsandbytes(wm_grouping *grouping, const wm_tensor *tensor, wm_group *group);
wm_status wm_group_packed_integers(wm_grouping *grouping, const wm_tensor *tensor, wm_group *group);
wm_status wm_group_int8(wm_grouping *grouping, const wm_tensor *tensor, wm_group *group);
wm_status wm_group_modelopt_int4(wm_grouping *grouping, const wm_tensor *tensor, wm_group *group);
wm_status wm_group_fp4(wm_grouping *grouping, const wm_tensor *tensor, wm_group *group);
wm_status wm_group_bitsandbytes_int8(wm_grouping *grouping, const wm_tensor *tensor,
                                     wm_group *group);
wm_status wm_group_mlx(wm_grouping *grouping, const wm_tensor *tensor, wm_group *group);
wm_status wm_group_ggml_scale(wm_grouping *grouping, const wm_tensor *tensor, wm_group *group);
wm_status wm_group_torchao(wm_grouping *grouping, const wm_tensor *tensor, wm_group *group);

/* Quantisers give the same shapes different meanings, and only the config identifies which. Given
 * the bits and GPTQ or AWQ from the shapes, this determines how the zero points are stored, or
 * refuses an unknown packing. */
wm_status wm_resolve_gptq_dialect(wm_grouping *grouping, const wm_group *group, wm_packed *packed);
/* Folds ModelOpt's pre_quant_scale (AWQ, SmoothQuant), if any, into a recognised group. */
wm_status wm_fold_smoothing(wm_grouping *grouping, wm_group *group);
/* Reports a model, quantised or not, whose tensors MLX has rearranged. */
wm_status wm_check_mlx_changes(wm_catalog *catalog, const wm_value *header, bool is_error,
                               wm_error *error);

/* ---- Helpers for the schemes ---- */

/* If the tensor's name has this suffix, makes the rest the group's stem. */
bool wm_group_start(wm_group *group, const wm_tensor *tensor, const char *suffix);
/* Stem + suffix, until the next call. Empty if memory ran out, which grouping->name records. */
wm_text wm_group_name(wm_grouping *grouping, const wm_group *group, const char *suffix);
/* Adds the tensor named stem + suffix to the group, and returns it; or NULL. */
const wm_tensor *wm_group_take(wm_grouping *grouping, wm_group *group, const char *suffix);
static inline bool wm_is_narrow_float(wm_dtype dtype)
{
    const wm_dtype_info *type = &wm_dtypes[dtype];
    return type->class == WM_CLASS_FLOAT && type->block_bytes <= type->block_values;
}

/* These accept NULL, and are false for sizes whose products could overflow. */
static inline bool wm_is_matrix(const wm_tensor *tensor)
{
    return tensor && tensor->rank == 2 && tensor->bytes && tensor->shape[0] <= INT32_MAX &&
           tensor->shape[1] <= INT32_MAX;
}

static inline bool wm_is_word_matrix(const wm_tensor *tensor)
{
    return wm_is_matrix(tensor) && (tensor->dtype == WM_DTYPE_I32 || tensor->dtype == WM_DTYPE_U32);
}

static inline bool wm_is_float_matrix(const wm_tensor *tensor)
{
    return wm_is_matrix(tensor) && wm_is_float(tensor->dtype);
}

static inline bool wm_is_index_list(const wm_tensor *tensor)
{
    return tensor && tensor->rank == 1 && tensor->shape[0] <= INT32_MAX &&
           (tensor->dtype == WM_DTYPE_I32 || tensor->dtype == WM_DTYPE_I64);
}

#define WRONG_CONFIG " Check that the config belongs to these weights."

/* Folds per-input-channel scales into the group's weight. */
wm_status wm_scale_columns(wm_grouping *grouping, wm_group *group, const wm_tensor *factors);
/* U8 scales are E8M0 exponents. */
wm_dtype wm_dtype_of_scales(const wm_tensor *scales);
/* An error about a group, which names its file and stem. */
wm_status wm_group_fail(const wm_grouping *grouping, const wm_group *group, wm_status status,
                        const char *format, ...) WM_PRINTF(4, 5);
/* A sentence on what to do about weights that cannot be decoded. */
const char *wm_undecodable_remedy(const wm_catalog *catalog);

/* ---- The quantisation config ---- */

/* Reads the config at the first call, since that may cost requests. What follows needs it. */
wm_status wm_group_read_config(wm_grouping *grouping);
/* NULL if the setting, or the config, is absent. */
const wm_value *wm_group_setting(const wm_grouping *grouping, const char *key);
/* The same, for a setting that goes by two names. */
const wm_value *wm_group_either_setting(const wm_grouping *grouping, const char *key,
                                        const char *other_key);
bool wm_is_by_modelopt(const wm_grouping *grouping);

/* Whether an object has this string under the key, ignoring case. */
bool wm_has_string(const wm_value *object, const char *key, const char *word);
/* The member of an object whose key is the group's stem, or NULL. */
const wm_value *wm_layer_setting(const wm_value *object, const wm_group *group);
/* Whether the model's config.json says that it is quantised. */
wm_status wm_config_declares_scheme(wm_grouping *grouping, bool *declares);
/* Refuses an unknown quant_method, and reports unknown settings. */
wm_status wm_check_quantisation_config(wm_grouping *grouping);

/* ---- Schemes that are not decoded ---- */

/* Each looks for the first tensor of a scheme that is known by name only. */
wm_status wm_refuse_foreign_scheme(wm_grouping *grouping);
wm_status wm_note_foreign_scheme(wm_grouping *grouping);

/* Checks the tensors of a dequantised catalog that belonged to no group. */
wm_status wm_check_leftovers(wm_grouping *grouping, bool is_quantised);

#endif
