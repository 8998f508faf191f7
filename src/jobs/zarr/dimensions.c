/* Names the axes of tensors. In xarray a dimension name has one length throughout a group, and
 * arrays that share it are aligned along it. */
#include "family/config.h"
#include "family/roles.h"
#include "zarr/dataset.h"
#include "zarr/names.h"

/* The first use of a name. */
typedef struct use {
    const char *array;
    int64_t extent;
} use;

typedef struct naming {
    wm_zarr_dataset *dataset;
    const wm_family *family; /* or NULL */
    int64_t hidden_size;     /* or 0 */
    NAME_MAP(use) uses;      /* each name is prefixed by the path of its group */
    wm_builder key;
} naming;

/* The dimension names of a matrix's rows and columns. */
static const char *const meanings[][2] = {
    [WM_MATRIX_OTHER] = {NULL, NULL},
    [WM_MATRIX_TOKENS] = {"token", "hidden"},
    [WM_MATRIX_QUERY] = {"query", "hidden"},
    [WM_MATRIX_KEY] = {"key", "hidden"},
    [WM_MATRIX_VALUE] = {"value", "hidden"},
    [WM_MATRIX_OUTPUT] = {"hidden", "attention"},
    [WM_MATRIX_GATE] = {"intermediate", "hidden"},
    [WM_MATRIX_UP] = {"intermediate", "hidden"},
    [WM_MATRIX_DOWN] = {"hidden", "intermediate"},
    [WM_MATRIX_LOGITS] = {"token", "hidden"},
};

/* Records a use of the name in the group, and gives its first use. */
static wm_status note_use(naming *self, wm_text group, const char *name, use next, use *first)
{
    const wm_zarr_dataset *dataset = self->dataset;
    self->key.count = 0;
    wm_builder_add(&self->key, group.data, group.size);
    wm_builder_string(&self->key, name);
    TRY_ALLOC(!self->key.failed, dataset->error);
    const use *found =
        MAP_ADD(dataset->arena, &self->uses, ((wm_text){self->key.items, self->key.count}), next);
    TRY_ALLOC(found, dataset->error);
    *first = *found;
    return WM_STATUS_OK;
}

static bool is_used(const wm_zarr_array *array, size_t before, const char *name)
{
    bool used = false;
    for (size_t i = 0; i < array->axis_count; i++) {
        used |= strcmp(array->axes[i]->name, name) == 0;
    }
    for (size_t i = 0; i < before; i++) {
        used |= strcmp(array->dimensions[i], name) == 0;
    }
    return used;
}

static size_t count_extent(const wm_tensor *tensor, int64_t extent)
{
    size_t count = 0;
    for (size_t i = 0; i < tensor->rank; i++) {
        count += tensor->shape[i] == extent;
    }
    return count;
}

/* NULL if the axis has no known meaning. */
static const char *meaning_of(const naming *self, const wm_tensor *tensor, size_t axis)
{
    const wm_rule *rule = self->family ? wm_rule_for(self->family, tensor->name) : NULL;
    const char *standard = rule ? rule->target : tensor->name;
    wm_purpose purpose = wm_standard_purpose(standard);
    bool is_hidden = tensor->shape[axis] == self->hidden_size;
    bool are_experts = purpose.role == WM_ROLE_EXPERT && tensor->rank == 3;
    if (!axis && (are_experts || (purpose.role == WM_ROLE_ROUTER && !is_hidden))) {
        return tensor->shape[0] > 1 ? "expert" : NULL;
    }
    const char *meaning = NULL;
    if (tensor->rank == 2 + are_experts) {
        meaning = meanings[purpose.matrix_kind]
                          [(axis - are_experts) ^ (rule && wm_rule_transposes(rule))];
    } else if (tensor->rank == 1) {
        meaning = meanings[purpose.matrix_kind][0];
    }
    if (!meaning) {
        return is_hidden && count_extent(tensor, self->hidden_size) == 1 ? "hidden" : NULL;
    }
    if (strcmp(meaning, "hidden") == 0) {
        return is_hidden ? meaning : NULL;
    }
    if (strstr(standard, "attn_qkv.")) {
        return "qkv";
    }
    return purpose.role == WM_ROLE_EXPERT ? "expert_intermediate" : meaning;
}

/* A name that already has another length gets this length as a suffix. */
static wm_status share_name(naming *self, wm_zarr_array *array, size_t axis)
{
    const wm_zarr_dataset *dataset = self->dataset;
    const wm_tensor *tensor = wm_zarr_tensor(array);
    const char *name = meaning_of(self, tensor, axis);
    use next = {array->name.data, tensor->shape[axis]};
    use first = {0};
    if (name) {
        TRY(note_use(self, wm_text_of(""), name, next, &first));
    }
    if (!name || first.extent != next.extent) {
        name = wm_arena_format(dataset->arena, "%s_%" PRId64, name ? name : "size", next.extent);
    }
    if (name && is_used(array, axis, name)) {
        name = wm_arena_format(dataset->arena, "%s_axis_%zu", name, axis);
    }
    TRY_ALLOC(name, dataset->error);
    array->dimensions[axis] = name;
    return WM_STATUS_OK;
}

/* The names of the last rule that matches, with commas between; or NULL. */
static const char *given_names(const wm_reference_options *options, const wm_zarr_array *array)
{
    for (size_t i = options->dimension_count; i-- > 0;) {
        const wm_pair *rule = &options->dimensions[i];
        if (wm_glob_matches(rule->key, wm_zarr_tensor(array)->name) ||
            wm_glob_matches(rule->key, array->name.data)) {
            return rule->value;
        }
    }
    return NULL;
}

static wm_status split_names(const wm_zarr_dataset *dataset, wm_zarr_array *array,
                             const char *given)
{
    const wm_tensor *tensor = wm_zarr_tensor(array);
    size_t count = *given != '\0';
    for (const char *at = given; *at; at++) {
        count += *at == ',';
    }
    if (count != tensor->rank) {
        return FAIL(
            dataset->error, WM_ERR_ARGUMENT,
            "%.200s has shape %s, and '%.200s' names %zu dimensions. Give one name for each.",
            tensor->name, wm_format_shape(tensor->shape, tensor->rank).text, given, count);
    }
    for (size_t i = 0; i < count; i++) {
        size_t size = strcspn(given, ",");
        array->dimensions[i] = wm_arena_copy(dataset->arena, given, size);
        TRY_ALLOC(array->dimensions[i], dataset->error);
        given += size + 1;
    }
    return WM_STATUS_OK;
}

static wm_status name_array(naming *self, wm_zarr_array *array)
{
    const wm_zarr_dataset *dataset = self->dataset;
    const char *given = given_names(&dataset->options, array);
    size_t rank = wm_zarr_tensor(array)->rank;
    if (!given && !wm_zarr_has_flag(dataset, WM_REFERENCES_SHARED_DIMENSIONS)) {
        return WM_STATUS_OK;
    }
    array->dimensions = ARENA_ARRAY(dataset->arena, const char *, rank);
    TRY_ALLOC(array->dimensions, dataset->error);
    if (given) {
        return split_names(dataset, array, given);
    }
    for (size_t axis = 0; axis < rank; axis++) {
        TRY(share_name(self, array, axis));
    }
    return WM_STATUS_OK;
}

static wm_status check_name(naming *self, wm_text group, const wm_zarr_array *array, size_t axis)
{
    wm_error *error = self->dataset->error;
    const char *name = array->dimensions[axis];
    use next = {array->name.data, wm_zarr_tensor(array)->shape[axis]};
    use first;
    if (!*name || is_used(array, axis, name)) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "xarray needs a different name for each dimension of %.200s, and '%.100s' is "
                    "empty or is used twice. Change --dims.",
                    next.array, name);
    }
    TRY(note_use(self, group, name, next, &first));
    if (first.extent < 0) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "xarray could not open a dimension with the name of the scalar %.200s. Give "
                    "that of %.200s another with --dims.",
                    first.array, next.array);
    }
    if (first.extent != next.extent) {
        return FAIL(error, WM_ERR_ARGUMENT,
                    "the dimension '%.100s' would be %" PRId64 " long in %.200s and %" PRId64
                    " in %.200s, which xarray could not open. Give them different names with "
                    "--dims.",
                    name, first.extent, first.array, next.extent, next.array);
    }
    return WM_STATUS_OK;
}

/* Puts the array's path in the builder, and gives the part up to its last slash. */
static wm_status find_group(const naming *self, const wm_zarr_array *array, wm_builder *path,
                            wm_text *group)
{
    wm_zarr_path(path, self->dataset, array->name);
    TRY_ALLOC(!path->failed, self->dataset->error);
    const char *slash = strrchr(path->items, '/');
    *group = (wm_text){path->items, slash ? (size_t)(slash + 1 - path->items) : 0};
    return WM_STATUS_OK;
}

/* Reserves the names of leading axes and of scalars, which no other dimension may clash with. */
static wm_status reserve_names(naming *self, const wm_zarr_array *array, wm_builder *path)
{
    wm_text group;
    use first;
    TRY(find_group(self, array, path, &group));
    if (!wm_zarr_tensor(array)->rank && !array->axis_count) {
        return note_use(self, group, path->items + group.size, (use){array->name.data, -1}, &first);
    }
    for (size_t i = 0; i < array->axis_count; i++) {
        const wm_zarr_axis *axis = array->axes[i];
        TRY(note_use(self, group, axis->name, (use){array->name.data, (int64_t)axis->count},
                     &first));
    }
    return WM_STATUS_OK;
}

static wm_status check_names(naming *self, const wm_zarr_array *array, wm_builder *path)
{
    wm_text group;
    TRY(find_group(self, array, path, &group));
    for (size_t axis = 0; array->dimensions && axis < wm_zarr_tensor(array)->rank; axis++) {
        TRY(check_name(self, group, array, axis));
    }
    return WM_STATUS_OK;
}

static wm_status read_sizes(naming *self)
{
    const wm_zarr_dataset *dataset = self->dataset;
    const wm_model *model = dataset->checkpoints.items[0];
    wm_config config;
    use first;
    TRY(wm_config_of(model, dataset->arena, &config, dataset->error));
    self->family = config.family;
    self->hidden_size = config.hparams.hidden_size
                            ? config.hparams.hidden_size
                            : wm_value_int(wm_value_find(config.whole, "hidden_size"));
    for (size_t i = 0; i < dataset->axes.count; i++) {
        const wm_zarr_axis *axis = dataset->axes.items[i];
        TRY(note_use(self, wm_text_of(""), axis->name, (use){axis->name, (int64_t)axis->count},
                     &first));
    }
    return WM_STATUS_OK;
}

wm_status wm_zarr_name_dimensions(wm_zarr_dataset *dataset)
{
    wm_builder path = {.arena = dataset->arena};
    naming sharing = {.dataset = dataset, .key = path};
    naming checking = sharing;
    if (wm_zarr_has_flag(dataset, WM_REFERENCES_SHARED_DIMENSIONS)) {
        TRY(read_sizes(&sharing));
    } else if (!dataset->options.dimension_count) {
        return WM_STATUS_OK;
    }
    for (size_t i = 0; i < dataset->arrays.count; i++) {
        TRY(name_array(&sharing, &dataset->arrays.items[i]));
        TRY(reserve_names(&checking, &dataset->arrays.items[i], &path));
    }
    for (size_t i = 0; i < dataset->arrays.count; i++) {
        TRY(check_names(&checking, &dataset->arrays.items[i], &path));
    }
    return WM_STATUS_OK;
}
