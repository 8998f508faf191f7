/* Recognises compressed-tensors' packed integers. With N outputs, K inputs, G groups and b bits:
 *
 *     X.weight_packed      I32 [N, K b / 32]; each row is a stream of bits
 *     X.weight_scale       [N, G]
 *     X.weight_shape       N and K, since a row's last word may be padded
 *     X.weight_zero_point  I32 [N b / 32, G], each column a stream; absent if symmetric
 *     X.weight_g_idx       the group of each input, with activation order
 *
 * Codes and zero points are both stored plus 2^(b - 1). The config has several sets of layers,
 * which it chooses by class and by regular expression, so here the shapes choose among them. */
#include "base/bytes.h"
#include "base/checked.h"
#include "scheme/group.h"

static int64_t divide_up(int64_t count, int64_t unit)
{
    return (int64_t)wm_divide_up((uint64_t)count, (uint64_t)unit);
}

/* Completes `packed` from one entry of config_groups, and says whether the shapes agree. If the
 * number of inputs is unknown, they are assumed to fill their groups. */
static bool fit(const wm_value *weights, wm_packed *packed)
{
    int64_t bits = wm_value_int(wm_value_find(weights, "num_bits"));
    int64_t size = wm_value_int(wm_value_find(weights, "group_size"));
    int64_t groups = packed->scales->shape[1];
    int64_t words = packed->words->shape[1];
    if (bits < 1 || bits > 8 || size > INT32_MAX / groups ||
        wm_has_string(weights, "type", "float")) {
        return false;
    }
    if (!packed->inputs) {
        packed->inputs = size > 0 ? size * groups : words * 32 / bits;
    }
    packed->bits = (unsigned)bits;
    packed->group_size = size > 0 ? size : packed->inputs;
    bool is_symmetric = wm_find_flag(weights, "symmetric", true);
    bool is_reordered = wm_has_string(weights, "actorder", "group") ||
                        wm_has_string(weights, "actorder", "dynamic") ||
                        wm_value_bool(wm_value_find(weights, "actorder"));
    const wm_tensor *zeros = packed->zeros;
    return divide_up(packed->inputs * bits, 32) == words &&
           divide_up(packed->inputs, packed->group_size) == groups &&
           (zeros ? zeros->shape[0] == divide_up(packed->words->shape[0] * bits, 32) &&
                        zeros->shape[1] == groups
                  : is_symmetric) &&
           (packed->groups ? packed->groups->shape[0] == packed->inputs : !is_reordered);
}

/* Leaves `packed` unchanged unless all entries that fit agree. */
static wm_status choose_set(wm_grouping *grouping, wm_packed *packed)
{
    TRY(wm_group_read_config(grouping));
    const wm_value *sets = wm_group_setting(grouping, "config_groups");
    wm_packed chosen = *packed;
    for (size_t i = 0; wm_value_key(sets, i); i++) {
        wm_packed candidate = *packed;
        if (!fit(wm_value_find(wm_value_item(sets, i, NULL), "weights"), &candidate)) {
            continue;
        }
        if (chosen.bits && (candidate.bits != chosen.bits || candidate.inputs != chosen.inputs ||
                            candidate.group_size != chosen.group_size)) {
            return WM_STATUS_OK;
        }
        chosen = candidate;
    }
    *packed = chosen;
    return WM_STATUS_OK;
}

static wm_status read_inputs(wm_grouping *grouping, const wm_group *group, const wm_tensor *shape,
                             wm_packed *packed)
{
    uint8_t stored[16];
    size_t width = wm_dtypes[shape->dtype].block_bytes;
    TRY(wm_tensor_read(shape, stored, 2 * width, NULL, grouping->error));
    uint64_t inputs = wm_load_le(stored + width, width);
    if (wm_load_le(stored, width) != (uint64_t)packed->words->shape[0] || !inputs ||
        inputs > INT32_MAX) {
        return wm_group_fail(grouping, group, WM_ERR_FORMAT,
                             "its weight_shape does not fit its codes. Download the model again.");
    }
    packed->inputs = (int64_t)inputs;
    return WM_STATUS_OK;
}

/* Older versions of compressed-tensors did not split a code across words, leaving bits unused. */
static bool may_have_gaps(const wm_packed *packed)
{
    return 32 % packed->bits &&
           divide_up(packed->inputs, 32 / packed->bits) == packed->words->shape[1];
}

wm_status wm_group_packed_integers(wm_grouping *grouping, const wm_tensor *tensor, wm_group *group)
{
    if (tensor->dtype != WM_DTYPE_I32 || !wm_group_start(group, tensor, ".weight_packed")) {
        return WM_STATUS_OK;
    }
    wm_packed packed = {.packing = WM_PACKING_GPTQ_V2, .words = tensor, .by_rows = true};
    packed.scales = wm_group_take(grouping, group, ".weight_scale");
    packed.zeros = wm_group_take(grouping, group, ".weight_zero_point");
    packed.groups = wm_group_take(grouping, group, ".weight_g_idx");
    const wm_tensor *shape = wm_group_take(grouping, group, ".weight_shape");
    if (!wm_is_word_matrix(tensor) || !wm_is_float_matrix(packed.scales) ||
        packed.scales->shape[0] != tensor->shape[0] || !wm_is_index_list(shape) ||
        shape->shape[0] != 2 || (packed.zeros && !wm_is_word_matrix(packed.zeros)) ||
        (packed.groups && !wm_is_index_list(packed.groups))) {
        return wm_group_fail(
            grouping, group, WM_ERR_UNSUPPORTED,
            "its tensors are not compressed-tensors' packed integers with a shape, "
            "and scales for rows or for groups. %s",
            wm_undecodable_remedy(grouping->catalog));
    }
    /* Counting parameters is not worth a request for each layer's weight_shape. */
    if (!grouping->result && tensor->flags & WM_TENSOR_REMOTE) {
        TRY(choose_set(grouping, &packed));
    }
    if (!packed.bits) {
        TRY(read_inputs(grouping, group, shape, &packed));
        TRY(choose_set(grouping, &packed));
    }
    if (!packed.bits || may_have_gaps(&packed)) {
        return wm_group_fail(
            grouping, group, WM_ERR_FORMAT,
            "no one entry of compressed-tensors' config_groups accounts for its bits, groups, zero "
            "points and order. Put the model's own config.json beside it. If that is there, start "
            "from the unquantised model.");
    }
    group->suffix = ".weight";
    group->values = (uint64_t)(tensor->shape[0] * packed.inputs);
    if (!grouping->result) {
        return WM_STATUS_OK;
    }
    return wm_make_unpacked(grouping->arena, &packed, &group->weight, grouping->error);
}
