/* Works out which values of a weight each scale covers, from the shapes and the config. */
#include "scheme/grid.h"

#include "base/checked.h"

enum {
    MODELOPT_BLOCK = 128
};

/* Edge blocks may be partial, so the shapes never reveal a block's size. The config gives candidate
 * sizes, and the shapes select among them. */
typedef struct search {
    const wm_tensor *weight;
    wm_scale_layout *grid;
    bool has_candidates;
    bool found;
    bool ambiguous;
} search;

static void try_block(search *self, int64_t rows, int64_t columns)
{
    size_t rank = self->weight->rank;
    int64_t block[WM_RANK_MAX];
    self->has_candidates = true;
    for (size_t i = 0; i < rank; i++) {
        int64_t extent = self->weight->shape[i];
        int64_t size = i + 2 < rank ? 1 : i + 2 == rank ? rows : columns;
        if (size <= 0 ||
            wm_divide_up((uint64_t)extent, (uint64_t)size) != (uint64_t)self->grid->shape[i]) {
            return;
        }
        block[i] = size < extent ? size : extent;
    }
    if (self->found && memcmp(self->grid->block, block, rank * sizeof *block) != 0) {
        self->ambiguous = true;
    }
    memcpy(self->grid->block, block, rank * sizeof *block);
    self->found = true;
}

static void try_block_pair(search *self, const wm_value *sizes)
{
    if (wm_value_count(sizes)) {
        try_block(self, wm_value_int(wm_value_item(sizes, 0, NULL)),
                  wm_value_int(wm_value_item(sizes, 1, NULL)));
    }
}

static void try_row_group(search *self, const wm_value *settings)
{
    int64_t size = wm_value_int(wm_value_find(settings, "group_size"));
    if (size > 0) {
        try_block(self, 1, size);
    }
}

/* compressed-tensors and ModelOpt describe each set of layers in config_groups. */
static void try_config_blocks(const wm_grouping *grouping, search *self)
{
    const wm_value *groups = wm_group_setting(grouping, "config_groups");
    try_block_pair(self, wm_group_setting(grouping, "weight_block_size"));
    /* Mistral's keys. */
    const wm_value *rows = wm_group_setting(grouping, "block_size_out");
    if (rows) {
        try_block(self, wm_value_int(rows),
                  wm_value_int(wm_group_setting(grouping, "block_size_in")));
    }
    for (size_t i = 0; wm_value_key(groups, i); i++) {
        const wm_value *weights = wm_value_find(wm_value_item(groups, i, NULL), "weights");
        try_block_pair(self, wm_value_find(weights, "block_structure"));
        try_row_group(self, weights);
    }
}

/* AutoRound gives the length of a group within a row, for the model and for single layers. */
static void try_row_groups(const wm_grouping *grouping, search *self)
{
    const wm_value *layers = wm_group_setting(grouping, "extra_config");
    try_row_group(self, grouping->config);
    for (size_t i = 0; wm_value_key(layers, i); i++) {
        try_row_group(self, wm_value_item(layers, i, NULL));
    }
}

/* ModelOpt's square blocks have scales of shape [rows, 1, columns, 1]. */
static bool has_modelopt_shape(const wm_tensor *weight, const wm_tensor *scales)
{
    return weight->rank == 2 && scales->rank == 4 && scales->shape[1] == 1 && scales->shape[3] == 1;
}

static wm_status search_blocks(wm_grouping *grouping, const wm_tensor *scales, search *self)
{
    if (has_modelopt_shape(self->weight, scales)) {
        self->grid->shape[1] = scales->shape[2];
    } else if (scales->rank != self->weight->rank) {
        return WM_STATUS_OK;
    }
    TRY(wm_group_read_config(grouping));
    try_config_blocks(grouping, self);
    if (scales->rank == self->weight->rank) {
        try_row_groups(grouping, self);
    } else if (!self->has_candidates) {
        const wm_value *stated = wm_group_setting(grouping, "group_size");
        int64_t size = wm_value_int(stated) > 0 ? wm_value_int(stated) : MODELOPT_BLOCK;
        try_block(self, size, size);
    }
    return WM_STATUS_OK;
}

wm_status wm_find_scale_layout(wm_grouping *grouping, const wm_group *group,
                               const wm_tensor *weight, const wm_tensor *scales,
                               wm_scale_layout *result)
{
    bool is_per_tensor = wm_tensor_value_count(scales) == 1;
    bool by_axes = is_per_tensor || scales->rank <= weight->rank;
    for (size_t i = 0; i < weight->rank; i++) {
        result->shape[i] = !is_per_tensor && i < scales->rank ? scales->shape[i] : 1;
        by_axes = by_axes && (result->shape[i] == 1 || result->shape[i] == weight->shape[i]);
    }
    /* Per-tensor and per-channel scales need no block size from the config. */
    if (by_axes) {
        for (size_t i = 0; i < weight->rank; i++) {
            result->block[i] = result->shape[i] == 1 ? weight->shape[i] : 1;
        }
        return WM_STATUS_OK;
    }
    search blocks = {.weight = weight, .grid = result};
    TRY(search_blocks(grouping, scales, &blocks));
    if (blocks.found && !blocks.ambiguous) {
        return WM_STATUS_OK;
    }
    const char *problem = "no config gives a weight_block_size or a block_structure. Put the "
                          "model's own config.json beside it";
    if (blocks.ambiguous) {
        problem = "several of the config's block sizes fit those. Start from the unquantised model";
    } else if (blocks.has_candidates) {
        problem = "the config's block size does not fit those. Check that the config belongs to "
                  "these weights";
    }
    return wm_group_fail(grouping, group, WM_ERR_FORMAT,
                         "its shape is %s and its scales' is %s, and %s.",
                         wm_format_shape(weight->shape, weight->rank).text,
                         wm_format_shape(scales->shape, scales->rank).text, problem);
}

bool wm_has_row_groups(const wm_tensor *codes, const wm_tensor *scales, int64_t items)
{
    size_t last = codes->rank - 1U;
    return scales->rank == codes->rank &&
           memcmp(codes->shape, scales->shape, last * sizeof *codes->shape) == 0 &&
           codes->shape[last] % items == 0 && codes->shape[last] / items == scales->shape[last];
}

wm_status wm_scale_row_groups(wm_grouping *grouping, wm_group *group, const wm_tensor *codes,
                              wm_dtype dtype, const wm_tensor *scales, int64_t size)
{
    int64_t shape[WM_RANK_MAX];
    int64_t block[WM_RANK_MAX];
    for (size_t i = 0; i < scales->rank; i++) {
        block[i] = i + 1 == scales->rank ? size : 1;
        shape[i] = scales->shape[i] * block[i];
    }
    wm_tensor *values;
    TRY(wm_make_reinterpreted(grouping->arena, codes, dtype, shape, scales->rank, &values,
                              grouping->error));
    return wm_make_scaled(grouping->arena, values, scales, block, 0, &group->weight,
                          grouping->error);
}
