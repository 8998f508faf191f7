/* Recognises torchao's affine tensors in safetensors. The parameter X.P is stored as
 *
 *     X.P = (X._P_qdata - X._P_zero_point) X._P_scale X._P_act_pre_scale
 *
 * where the zero points and the scales of the inputs are optional. The header has JSON under X.P,
 * with the tensor's class as "_type", and as "block_size" the values that one scale covers. */
#include "catalog/title.h"
#include "scheme/group.h"
#include "syntax/json.h"

#define CODES "_qdata"

static const char *const *const affine_classes =
    GLOBS("Int8Tensor", "Float8Tensor", "IntxUnpackedToInt8Tensor");

typedef struct parameter {
    wm_grouping *grouping;
    wm_group *group;
    const char *name; /* P */
    const wm_tensor *codes;
    wm_value description;
} parameter;

static const wm_tensor *take(const parameter *self, const char *part)
{
    const char *suffix = wm_arena_format(self->grouping->arena, "_%s_%s", self->name, part);
    self->grouping->name.failed |= !suffix;
    return suffix ? wm_group_take(self->grouping, self->group, suffix) : NULL;
}

/* Leaves the description null if the header has none. */
static wm_status read_description(parameter *self)
{
    wm_grouping *grouping = self->grouping;
    const wm_members *header = wm_source_metadata(grouping->catalog);
    if (!grouping->header.count) {
        for (size_t i = 0; i < header->count; i++) {
            const wm_member *member = &header->items[i];
            TRY_ALLOC(MAP_ADD(grouping->arena, &grouping->header, wm_text_of(member->key),
                              wm_value_string(&member->value)),
                      grouping->error);
        }
    }
    const char **text =
        MAP_FIND(&grouping->header, wm_group_name(grouping, self->group, self->name));
    if (!text || !*text) {
        return WM_STATUS_OK;
    }
    return wm_json_read_text(wm_text_of(*text), wm_catalog_title(grouping->catalog),
                             &grouping->catalog->settings->limits, grouping->arena,
                             &self->description, grouping->error);
}

/* Reshapes scales or zero points to the codes' rank. `block` gets the region that one covers. */
static wm_status shape_as_grid(const parameter *self, const wm_tensor *grid, int64_t *block,
                               wm_tensor **shaped)
{
    const wm_tensor *codes = self->codes;
    const wm_value *sizes = wm_value_find(wm_value_find(&self->description, "_data"), "block_size");
    int64_t shape[WM_RANK_MAX];
    uint64_t count = 1;
    bool fits = wm_value_type_of(sizes) == WM_VALUE_ARRAY && sizes->count == codes->rank;
    for (size_t i = 0; fits && i < codes->rank; i++) {
        block[i] = wm_value_int(&sizes->as.items[i]);
        fits = block[i] > 0 && codes->shape[i] % block[i] == 0;
        shape[i] = fits ? codes->shape[i] / block[i] : 0;
        count *= (uint64_t)shape[i];
    }
    if (!fits || !grid->dtype || count != wm_tensor_value_count(grid)) {
        return wm_group_fail(
            self->grouping, self->group, WM_ERR_FORMAT,
            "the block_size in its header does not fit %.200s. Save the model again.", grid->name);
    }
    return wm_make_reinterpreted(self->grouping->arena, grid, grid->dtype, shape, codes->rank,
                                 shaped, self->grouping->error);
}

static wm_status make_weight(const parameter *self, const wm_tensor *scales, const wm_tensor *zeros)
{
    wm_arena *arena = self->grouping->arena;
    wm_error *error = self->grouping->error;
    const wm_tensor *codes = self->codes;
    int64_t block[WM_RANK_MAX];
    wm_tensor *made = NULL;
    if (zeros) {
        TRY(shape_as_grid(self, zeros, block, &made));
        TRY(wm_make_shifted(arena, codes, made, block, &made, error));
        codes = made;
    }
    TRY(shape_as_grid(self, scales, block, &made));
    return wm_make_scaled(arena, codes, made, block, 0, &self->group->weight, error);
}

wm_status wm_group_torchao(wm_grouping *grouping, const wm_tensor *tensor, wm_group *group)
{
    const char *last = wm_ends_with(tensor->name, CODES) ? wm_last_segment(tensor->name) : "";
    if (*last != '_' || strlen(last) <= strlen(CODES) + 1 || !tensor->bytes) {
        return WM_STATUS_OK;
    }
    parameter self = {.grouping = grouping, .group = group, .codes = tensor};
    self.name = wm_arena_copy(grouping->arena, last + 1, strlen(last) - 1 - strlen(CODES));
    TRY_ALLOC(self.name, grouping->error);
    wm_group_start(group, tensor, last);
    TRY(read_description(&self));
    const char *class = wm_find_string(&self.description, "_type");
    const wm_tensor *scales = take(&self, "scale");
    const wm_tensor *zeros = take(&self, "zero_point");
    const wm_tensor *smoothing = take(&self, "act_pre_scale");
    take(&self, "act_quant_scale");
    take(&self, "act_quant_zero_point");
    if (!class || !wm_globs_match(affine_classes, class) || !scales ||
        (tensor->dtype != WM_DTYPE_I8 && !wm_is_narrow_float(tensor->dtype))) {
        return wm_group_fail(grouping, group, WM_ERR_UNSUPPORTED,
                             "it is torchao's %.60s, and only its INT8 and FP8 tensors with their "
                             "scales are decoded. %s",
                             class ? class : "tensor with no description in the header",
                             wm_undecodable_remedy(grouping->catalog));
    }
    group->suffix = self.name;
    group->values = wm_tensor_value_count(tensor);
    if (!grouping->result) {
        return WM_STATUS_OK;
    }
    TRY(make_weight(&self, scales, zeros));
    if (smoothing) {
        return wm_scale_columns(grouping, group, smoothing);
    }
    return WM_STATUS_OK;
}
