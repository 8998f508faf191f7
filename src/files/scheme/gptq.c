/* Recognises GPTQ and AWQ layers, whose layouts are in tensor/packed.h. The shapes give the bits,
 * so those may vary by layer. The config is checked against them, and supplies the rest. */
#include "base/checked.h"
#include "scheme/group.h"

static bool is_width(uint64_t bits)
{
    return bits >= 2 && bits <= 8;
}

static wm_status group_early(wm_grouping *grouping, wm_group *group, wm_packed *packed)
{
    TRY(wm_group_read_config(grouping));
    const wm_value *bits = wm_group_either_setting(grouping, "bits", "wbits");
    int64_t outputs = packed->words->shape[1];
    packed->packing = WM_PACKING_GPTQ_EARLY;
    packed->bits = bits ? (unsigned)wm_min(wm_value_uint(bits), 32) : 4;
    if (!is_width(packed->bits) || wm_tensor_value_count(packed->scales) != (uint64_t)outputs ||
        wm_tensor_value_count(packed->zeros) != (uint64_t)outputs) {
        return wm_group_fail(grouping, group, WM_ERR_FORMAT,
                             "its scales, zeros and bits do not fit early GPTQ." WRONG_CONFIG);
    }
    packed->inputs = packed->words->shape[0] * 32 / packed->bits;
    packed->group_size = packed->inputs;
    group->values = (uint64_t)(packed->inputs * outputs);
    if (!grouping->result) {
        return WM_STATUS_OK;
    }
    if (!bits && !grouping->warned) {
        grouping->warned = true;
        TRY(wm_catalog_diagnose(grouping->result, WM_CODE_QUANTISATION_MISMATCH, grouping->error,
                                "early GPTQ does not record its bits, so 4 are assumed; a "
                                "quantize_config.json with \"bits\" would settle it"));
    }
    const wm_tensor **vectors[] = {&packed->scales, &packed->zeros};
    for (size_t i = 0; i < COUNT_OF(vectors); i++) {
        wm_tensor *row;
        TRY(wm_make_reinterpreted(grouping->arena, *vectors[i], (*vectors[i])->dtype,
                                  (int64_t[]){1, outputs}, 2, &row, grouping->error));
        *vectors[i] = row;
    }
    return wm_make_unpacked(grouping->arena, packed, &group->weight, grouping->error);
}

/* Sets the packing, the bits and the inputs. False if the shapes fit neither scheme. */
static bool read_shapes(wm_packed *packed)
{
    const int64_t *words = packed->words->shape;
    int64_t outputs = packed->scales->shape[1];
    int64_t zero_bits = packed->zeros->shape[1] * 32;
    if (packed->zeros->shape[0] != packed->scales->shape[0] || zero_bits % outputs ||
        !is_width((uint64_t)(zero_bits / outputs))) {
        return false;
    }
    packed->bits = (unsigned)(zero_bits / outputs);
    if (words[1] == outputs) {
        packed->packing = WM_PACKING_GPTQ_V1;
        packed->inputs = words[0] * 32 / packed->bits;
    } else {
        packed->packing = WM_PACKING_AWQ;
        packed->inputs = words[0];
    }
    const wm_tensor *groups = packed->groups;
    return (words[1] == outputs ? words[0] * 32 % packed->bits == 0
                                : words[1] * 8 == outputs && packed->bits == 4) &&
           (!groups || (wm_is_index_list(groups) && groups->shape[0] == packed->inputs));
}

/* GPTQModel pads the last word of a row or a column. Only g_idx then gives the number of inputs,
 * and exactly one bit width must fit the shapes. */
static bool read_padded_shapes(wm_packed *packed)
{
    const wm_tensor *groups = packed->groups;
    int64_t outputs = packed->scales->shape[1];
    if (!wm_is_index_list(groups) || packed->words->shape[1] != outputs ||
        packed->zeros->shape[0] != packed->scales->shape[0]) {
        return false;
    }
    packed->packing = WM_PACKING_GPTQ_V1;
    packed->inputs = groups->shape[0];
    size_t fitting = 0;
    for (unsigned bits = 2; bits <= 8; bits *= 2) {
        if ((packed->inputs * bits + 31) / 32 == packed->words->shape[0] &&
            (outputs * bits + 31) / 32 == packed->zeros->shape[1]) {
            packed->bits = bits;
            fitting++;
        }
    }
    return fitting == 1;
}

static wm_status resolve_group_size(wm_grouping *grouping, const wm_group *group, wm_packed *packed)
{
    const wm_value *bits = wm_group_either_setting(grouping, "bits", "w_bit");
    const wm_value *size = wm_group_either_setting(grouping, "group_size", "q_group_size");
    const wm_value *reordered = wm_group_either_setting(grouping, "desc_act", "act_order");
    const wm_value *overrides = wm_group_either_setting(grouping, "dynamic", "extra_config");
    int64_t groups = packed->scales->shape[0];
    packed->group_size = wm_value_int(size) > 0 ? wm_value_int(size) : packed->inputs;
    bool size_fits =
        wm_divide_up((uint64_t)packed->inputs, (uint64_t)packed->group_size) == (uint64_t)groups;
    if (!packed->groups &&
        ((wm_value_bool(reordered) && groups > 1) || (!size_fits && packed->inputs % groups))) {
        return wm_group_fail(grouping, group, WM_ERR_FORMAT,
                             "it has no g_idx, and the config does not say how its %" PRId64
                             " inputs fall into %" PRId64 " groups." WRONG_CONFIG,
                             packed->inputs, groups);
    }
    packed->group_size =
        size_fits ? packed->group_size : (int64_t)wm_max((uint64_t)(packed->inputs / groups), 1);
    bool agrees = (size_fits || packed->groups) && (!bits || wm_value_int(bits) == packed->bits);
    if (agrees || wm_value_count(overrides) || grouping->warned) {
        return WM_STATUS_OK;
    }
    grouping->warned = true;
    return wm_catalog_diagnose(grouping->result, WM_CODE_QUANTISATION_MISMATCH, grouping->error,
                               "the shapes of %.*s give %u bits and groups of %" PRId64
                               ", which the config does not; the shapes count",
                               TEXT_ARGS(group->stem), packed->bits, packed->group_size);
}

wm_status wm_group_gptq_or_awq(wm_grouping *grouping, const wm_tensor *tensor, wm_group *group)
{
    if (!wm_group_start(group, tensor, ".qweight")) {
        return WM_STATUS_OK;
    }
    wm_packed packed = {.words = tensor};
    packed.scales = wm_group_take(grouping, group, ".scales");
    packed.zeros = wm_group_take(grouping, group, ".qzeros");
    packed.groups = wm_group_take(grouping, group, ".g_idx");
    group->suffix = ".weight";
    if (!packed.zeros) {
        packed.zeros = wm_group_take(grouping, group, ".zeros");
        if (wm_is_word_matrix(tensor) && packed.scales && packed.zeros && !packed.groups &&
            wm_is_float(packed.zeros->dtype)) {
            return group_early(grouping, group, &packed);
        }
    }
    if (!wm_is_word_matrix(tensor) || !wm_is_word_matrix(packed.zeros) || !packed.scales ||
        !wm_is_float_matrix(packed.scales) ||
        !(read_shapes(&packed) || read_padded_shapes(&packed))) {
        return wm_group_fail(grouping, group, WM_ERR_UNSUPPORTED,
                             "its qweight, qzeros, scales and g_idx are missing or fit neither "
                             "GPTQ nor AWQ's gemm packing. %s",
                             wm_undecodable_remedy(grouping->catalog));
    }
    group->values = (uint64_t)packed.inputs * (uint64_t)packed.scales->shape[1];
    if (!grouping->result) {
        return WM_STATUS_OK;
    }
    TRY(wm_group_read_config(grouping));
    TRY(wm_resolve_gptq_dialect(grouping, group, &packed));
    TRY(resolve_group_size(grouping, group, &packed));
    return wm_make_unpacked(grouping->arena, &packed, &group->weight, grouping->error);
}
