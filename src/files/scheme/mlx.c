/* Recognises MLX's layers. Each row of X.weight, U32 [..., K bits / 32], is a stream of codes, and
 * X.scales has a scale for each group of them.
 *
 *     affine                 W = scales q + X.biases
 *     mxfp4, nvfp4, mxfp8    the codes are small floats, and so are the scales, stored as U8
 *
 * The shapes give only the product of the bits and the group's size. The config has both, for the
 * model and under the names of single layers. */
#include "catalog/ledger.h"
#include "catalog/title.h"
#include "scheme/grid.h"

typedef struct mode {
    const char *name;
    int64_t bits;
    int64_t group_size;
    wm_dtype codes; /* these two are unknown for integers */
    wm_dtype scales;
} mode;

static const mode modes[] = {
    {"affine", 4, 64, WM_DTYPE_UNKNOWN, WM_DTYPE_UNKNOWN},
    {"mxfp4", 4, 32, WM_DTYPE_F4, WM_DTYPE_F8_E8M0},
    {"nvfp4", 4, 16, WM_DTYPE_F4, WM_DTYPE_F8_E4M3},
    {"mxfp8", 8, 32, WM_DTYPE_F8_E4M3, WM_DTYPE_F8_E8M0},
};

/* False if the mode is unknown. What a layer's own settings leave out is the mode's default, and
 * not the model's. */
static bool read_mode(const wm_value *settings, mode *result)
{
    const char *name = wm_find_string(settings, "mode");
    int64_t bits = wm_value_int(wm_value_find(settings, "bits"));
    int64_t size = wm_value_int(wm_value_find(settings, "group_size"));
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        if (strcmp(name ? name : "affine", modes[i].name) != 0) {
            continue;
        }
        *result = modes[i];
        result->bits = bits ? bits : result->bits;
        result->group_size = size ? size : result->group_size;
        if (result->codes) {
            return result->bits == modes[i].bits && result->group_size == modes[i].group_size;
        }
        return result->bits >= 1 && result->bits <= 8 && result->group_size > 0 &&
               result->group_size <= INT32_MAX && result->group_size % 32 == 0;
    }
    return false;
}

static bool fits(const mode *kind, const wm_tensor *words, const wm_tensor *scales,
                 const wm_tensor *biases)
{
    int64_t group_words = kind->group_size * kind->bits / 32;
    if (words->shape[words->rank - 1] > INT32_MAX ||
        !wm_has_row_groups(words, scales, group_words)) {
        return false;
    }
    if (kind->codes) {
        return !biases && scales->dtype == WM_DTYPE_U8;
    }
    return biases && wm_has_row_groups(words, biases, group_words) && wm_is_float(scales->dtype) &&
           biases->dtype == scales->dtype;
}

/* A stack of experts is unpacked as one tall matrix. */
static wm_status make_affine(wm_grouping *grouping, wm_group *group, wm_packed *packed)
{
    const wm_tensor *stack = packed->words;
    const wm_tensor **members[] = {&packed->words, &packed->scales, &packed->zeros};
    for (size_t i = 0; i < COUNT_OF(members); i++) {
        while ((*members[i])->rank > 2) {
            wm_tensor *merged;
            TRY(wm_make_merged(grouping->arena, *members[i], 0, &merged, grouping->error));
            *members[i] = merged;
        }
    }
    TRY(wm_make_unpacked(grouping->arena, packed, &group->weight, grouping->error));
    for (size_t axis = stack->rank - 2U; axis > 0; axis--) {
        TRY(wm_make_split(grouping->arena, group->weight, 0, stack->shape[axis], &group->weight,
                          grouping->error));
    }
    return WM_STATUS_OK;
}

wm_status wm_group_mlx(wm_grouping *grouping, const wm_tensor *tensor, wm_group *group)
{
    if (tensor->dtype != WM_DTYPE_U32 || tensor->rank < 2 || !tensor->bytes ||
        !wm_group_start(group, tensor, ".weight")) {
        return WM_STATUS_OK;
    }
    const wm_tensor *scales = wm_group_take(grouping, group, ".scales");
    const wm_tensor *biases = wm_group_take(grouping, group, ".biases");
    if (!scales) {
        return WM_STATUS_OK;
    }
    TRY(wm_group_read_config(grouping));
    const wm_value *bits = wm_group_setting(grouping, "bits");
    const wm_value *own = wm_layer_setting(grouping->config, group);
    mode kind;
    if (!bits || !read_mode(wm_value_key(own, 0) ? own : grouping->config, &kind) ||
        !fits(&kind, tensor, scales, biases)) {
        return wm_group_fail(grouping, group, WM_ERR_FORMAT,
                             "it is in MLX's layout, and no config gives a mode, bits and a "
                             "group_size that fit it. Put the model's own config.json beside it.");
    }
    grouping->has_layer_keys = true;
    group->suffix = ".weight";
    group->values = wm_tensor_value_count(scales) * (uint64_t)kind.group_size;
    if (!grouping->result) {
        return WM_STATUS_OK;
    }
    if (!biases) {
        wm_tensor *factors;
        TRY(wm_make_reinterpreted(grouping->arena, scales, kind.scales, scales->shape, scales->rank,
                                  &factors, grouping->error));
        return wm_scale_row_groups(grouping, group, tensor, kind.codes, factors, kind.group_size);
    }
    wm_packed packed = {.packing = WM_PACKING_MLX,
                        .bits = (unsigned)kind.bits,
                        .inputs = scales->shape[scales->rank - 1] * kind.group_size,
                        .group_size = kind.group_size,
                        .words = tensor,
                        .by_rows = true,
                        .zeros = biases,
                        .scales = scales};
    return make_affine(grouping, group, &packed);
}

/* mlx-lm transposes convolutions and GPT-2's Conv1D layers, and splits the projection of latent
 * attention (MLA). In some models with convolutions it also adds one to the norms, which no name or
 * shape shows. */
wm_status wm_check_mlx_changes(wm_catalog *catalog, const wm_value *header, bool is_error,
                               wm_error *error)
{
    if (!wm_has_string(header, "format", "mlx")) {
        return WM_STATUS_OK;
    }
    wm_ledger ledger = {.catalog = catalog, .place = wm_catalog_title(catalog)};
    const char *const *changed =
        GLOBS("*.conv1d.weight", "*.conv.conv.weight", "*.c_attn.weight", "*.embed_q.weight");
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const char *name = catalog->entries.items[i].tensor->name;
        if (wm_globs_match(changed, name)) {
            TRY(wm_ledger_enter(&ledger, name, error));
        }
    }
    const wm_ledger_rule rule = {
        NULL, is_error ? WM_CODE_FOREIGN_LAYOUT : WM_CODE_MLX_LAYOUT,
        "which MLX rearranges, and it may have changed other tensors' values. "
        "For any runtime but MLX, start from the model that this was made from."};
    return wm_ledger_report_unused(&ledger, &rule, error);
}
