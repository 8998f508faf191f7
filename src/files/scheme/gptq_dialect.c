/* How each quantiser stores zero points.
 *
 *     AutoGPTQ, "gptq"    each less one, modulo 2^bits
 *     GPTQModel, "gptq"   a constant is subtracted from each whole word, so a zero point of 0
 *                         borrows from its neighbour
 *     "gptq_v2", AWQ      as they are
 *     AutoRound           less one or as they are, by its packing_format
 */
#include "scheme/group.h"

enum {
    /* From this major version on, GPTQModel stores 3-bit zero points as AutoGPTQ does. */
    GPTQMODEL_3_BIT_FIX = 7
};

static const struct {
    const char *glob;
    wm_packing packing;
} autoround_formats[] = {
    {"auto_round", WM_PACKING_GPTQ_V2},
    {"auto_round:exllamav2", WM_PACKING_GPTQ_V2},
    {"auto_round:gptqmodel*", WM_PACKING_GPTQ_V2},
    {"auto", WM_PACKING_GPTQ_V1},
    {"auto_round:auto_gptq*", WM_PACKING_GPTQ_V1},
    {"auto_round:gptq*", WM_PACKING_GPTQ_V1},
    {"auto_round:auto_awq*", WM_PACKING_AWQ},
    {"auto_round:awq*", WM_PACKING_AWQ},
};

/* Indexed by bits. The 3-bit constants are not 1 in each field, but match GPTQModel's. */
static const uint32_t gptqmodel_addends[][3] = {
    [2] = {0x55555555, 0x55555555, 0x55555555},
    [3] = {0x24924924, 0x92492492, 0x49249249},
    [4] = {0x11111111, 0x11111111, 0x11111111},
    [8] = {0x01010101, 0x01010101, 0x01010101},
};

static wm_status fail_packing(const wm_grouping *grouping, const wm_group *group, const char *name)
{
    return wm_group_fail(
        grouping, group, WM_ERR_UNSUPPORTED,
        "the config gives the packing '%.40s', which is unknown or does not fit "
        "the shapes. Use a copy packed as gptq, gptq_v2, auto_round or AWQ's gemm.",
        name);
}

/* NULL if the config has none. Early versions had it under "backend". */
static const char *find_autoround_format(const wm_grouping *grouping)
{
    const char *format = wm_value_string(wm_group_setting(grouping, "packing_format"));
    const char *backend = wm_value_string(wm_group_setting(grouping, "backend"));
    return !format && backend && wm_starts_with(backend, "auto_round") ? backend : format;
}

static wm_status resolve_autoround(const wm_grouping *grouping, const wm_group *group,
                                   const char *format, wm_packed *packed)
{
    for (size_t i = 0; i < COUNT_OF(autoround_formats); i++) {
        wm_packing packing = autoround_formats[i].packing;
        if (wm_glob_matches(autoround_formats[i].glob, format) &&
            (packing == WM_PACKING_AWQ) == (packed->packing == WM_PACKING_AWQ)) {
            packed->packing = packing;
            return WM_STATUS_OK;
        }
    }
    return fail_packing(grouping, group, format);
}

/* GPTQModel records its version in meta.quantizer, as "gptqmodel:5.8.0", alone or in a list. */
static bool read_gptqmodel_version(const wm_value *quantizer, uint64_t *major)
{
    for (size_t i = 0; wm_value_type_of(quantizer) == WM_VALUE_ARRAY && i < quantizer->count; i++) {
        if (read_gptqmodel_version(wm_value_item(quantizer, i, NULL), major)) {
            return true;
        }
    }
    const char *text = wm_value_string(quantizer);
    return text && wm_skip_prefix(&text, "gptqmodel:") && wm_parse_digits(&text, major);
}

static void resolve_version_1(const wm_grouping *grouping, wm_packed *packed)
{
    const wm_value *quantizer = wm_value_find(wm_group_setting(grouping, "meta"), "quantizer");
    uint64_t major = GPTQMODEL_3_BIT_FIX;
    /* No other quantiser writes a pack_dtype. */
    bool by_gptqmodel =
        read_gptqmodel_version(quantizer, &major) || wm_group_setting(grouping, "pack_dtype");
    if (by_gptqmodel && (packed->bits != 3 || major < GPTQMODEL_3_BIT_FIX)) {
        packed->packing = WM_PACKING_GPTQ_V2;
        packed->zero_addends = gptqmodel_addends[packed->bits];
    }
}

static wm_status resolve_gptq(wm_grouping *grouping, const wm_group *group, wm_packed *packed)
{
    const char *format =
        wm_value_string(wm_group_either_setting(grouping, "checkpoint_format", "format"));
    if (!grouping->config) {
        return wm_group_fail(
            grouping, group, WM_ERR_FORMAT,
            "only a config tells GPTQ v1 from v2, and there is none. Put the model's "
            "quantize_config.json beside it; most are {\"checkpoint_format\": \"gptq\"}.");
    }
    bool is_version_2 = format && wm_equal_ignoring_case(format, "gptq_v2");
    if (format && !is_version_2 && !wm_equal_ignoring_case(format, "gptq")) {
        return fail_packing(grouping, group, format);
    }
    /* At these widths AutoRound writes a bit stream, and GPTQModel writes bit planes. */
    if (packed->bits > 4 && packed->bits < 8) {
        const char *name = wm_value_string(wm_group_setting(grouping, "provider"));
        if (name && strcmp(name, "auto-round") == 0) {
            return WM_STATUS_OK;
        }
        return wm_group_fail(grouping, group, WM_ERR_UNSUPPORTED,
                             "it has %u bits, for which GPTQ has no one packing. %s", packed->bits,
                             wm_undecodable_remedy(grouping->catalog));
    }
    if (is_version_2) {
        packed->packing = WM_PACKING_GPTQ_V2;
    } else {
        resolve_version_1(grouping, packed);
    }
    return WM_STATUS_OK;
}

wm_status wm_resolve_gptq_dialect(wm_grouping *grouping, const wm_group *group, wm_packed *packed)
{
    const char *format = find_autoround_format(grouping);
    if (format) {
        return resolve_autoround(grouping, group, format, packed);
    }
    if (packed->packing != WM_PACKING_AWQ) {
        return resolve_gptq(grouping, group, packed);
    }
    format = wm_value_string(wm_group_either_setting(grouping, "version", "format"));
    if (format && !wm_equal_ignoring_case(format, "gemm")) {
        return fail_packing(grouping, group, format);
    }
    return WM_STATUS_OK;
}
