/* Finding the members of a group, and saying what is wrong with one. */
#include "scheme/group.h"
#include "catalog/title.h"

#include <stdio.h>

bool wm_group_start(wm_group *group, const wm_tensor *tensor, const char *suffix)
{
    if (!wm_text_ends(wm_tensor_text(tensor), suffix)) {
        return false;
    }
    group->stem = (wm_text){tensor->name, tensor->name_size - strlen(suffix)};
    return true;
}

wm_text wm_group_name(wm_grouping *grouping, const wm_group *group, const char *suffix)
{
    grouping->name.count = 0;
    wm_builder_add(&grouping->name, group->stem.data, group->stem.size);
    wm_builder_string(&grouping->name, suffix);
    return grouping->name.failed ? wm_text_of("")
                                 : (wm_text){grouping->name.items, grouping->name.count};
}

const wm_tensor *wm_group_take(wm_grouping *grouping, wm_group *group, const char *suffix)
{
    size_t position =
        wm_catalog_position(grouping->catalog, wm_group_name(grouping, group, suffix));
    if (position == WM_TABLE_ABSENT || group->member_count == COUNT_OF(group->members)) {
        return NULL;
    }
    group->members[group->member_count++] = position;
    return grouping->catalog->entries.items[position].tensor;
}

wm_status wm_scale_columns(wm_grouping *grouping, wm_group *group, const wm_tensor *factors)
{
    const wm_tensor *weight = group->weight;
    if (weight->rank != 2 || factors->rank != 1 || factors->shape[0] != weight->shape[1] ||
        !wm_is_float(factors->dtype)) {
        return wm_group_fail(grouping, group, WM_ERR_UNSUPPORTED,
                             "%.200s is not one float for each input. %s", factors->name,
                             wm_undecodable_remedy(grouping->catalog));
    }
    wm_tensor *row;
    TRY(wm_make_reinterpreted(grouping->arena, factors, factors->dtype,
                              (int64_t[]){1, weight->shape[1]}, 2, &row, grouping->error));
    return wm_make_scaled(grouping->arena, weight, row, (int64_t[]){weight->shape[0], 1}, 0,
                          &group->weight, grouping->error);
}

wm_dtype wm_dtype_of_scales(const wm_tensor *scales)
{
    return scales->dtype == WM_DTYPE_U8 ? WM_DTYPE_F8_E8M0 : scales->dtype;
}

wm_status wm_group_fail(const wm_grouping *grouping, const wm_group *group, wm_status status,
                        const char *format, ...)
{
    char problem[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    const char *file = wm_tensor_file(grouping->catalog->entries.items[group->members[0]].tensor);
    return FAIL(grouping->error, status, "cannot dequantise %.*s of %s: %s", TEXT_ARGS(group->stem),
                file ? file : wm_catalog_title(grouping->catalog), problem);
}

const char *wm_undecodable_remedy(const wm_catalog *catalog)
{
    if (wm_catalog_has_flag(catalog, WM_OPEN_DEQUANTIZE)) {
        return "Start from the unquantised model, or leave out --dequantize to see the tensors as "
               "stored.";
    }
    return "Start from the unquantised model.";
}
