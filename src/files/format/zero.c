/* Reads the dicts that DeepSpeed saves with torch.save.
 *
 *     model_states  module: a state dict; buffer_names; shared_params: {alias: original};
 *                   param_shapes: [{name: shape}], a dict for each of the optimizer's groups;
 *                   frozen_param_shapes and frozen_param_fragments: {name: ...}; dp_world_size
 *     optim_states  optimizer_state_dict: {partition_count, and a list of vectors: fp32_flat_groups
 *                   in stage 3, and otherwise single_partition_of_fp32_groups}
 */
#include "format/zero.h"

#include "format/torch.h"

typedef struct reading {
    wm_torch *torch;
    wm_zero_model *model;
    wm_zero_optimizer *optimizer;
    bool is_stage_3;
    uint64_t ranks;
    wm_name_set parameters;
    bool is_read;
} reading;

static wm_status fail_damaged(const char *file, const char *what, wm_error *error)
{
    return FAIL(error, WM_ERR_FORMAT,
                "%s does not have %s as DeepSpeed saves it. Check that it is the right file, and "
                "copy it again.",
                file, what);
}

static wm_status fail_field(const reading *self, const char *field)
{
    return fail_damaged(self->torch->file, field, self->torch->error);
}

static wm_status fail_parallel(const reading *self, const char *kind)
{
    return FAIL(self->torch->error, WM_ERR_UNSUPPORTED,
                "%s is of a run with %s, and weightmap joins only ZeRO's own partitions. Save the "
                "whole model from the trainer instead.",
                self->torch->file, kind);
}

static bool is_set(const wm_pickle *value)
{
    return value && value->kind != WM_PICKLE_NONE;
}

static bool exceeds_one(const wm_pickle *value)
{
    uint64_t count;
    return wm_pickle_count(value, &count) && count > 1;
}

/* NULL unless it is a string that could name a tensor. */
static const char *name_of(const wm_pickle *value)
{
    enum {
        LONGEST_NAME = 1024
    };
    const char *name = wm_pickle_text(value, WM_PICKLE_STRING);
    return name && value->as.text.size <= LONGEST_NAME ? name : NULL;
}

/* Appends the value, which must be a flat tensor. */
static wm_status read_tensor(const reading *self, wm_pickle *value, const char *field,
                             const char *name, wm_zero_tensors *tensors)
{
    wm_catalog *catalog = self->torch->catalog;
    size_t before = catalog->entries.count;
    /* Its attributes are skipped: each walk has its own limits, and there are many such tensors. */
    const wm_pickle *wrapped = wm_pickle_arguments(value, "torch._tensor._rebuild_from_type_v2");
    const wm_pickle *arguments = wm_pickle_item(wrapped, 2);
    if (!wrapped) {
        const wm_pickle *parameter = wm_pickle_arguments(value, "torch._utils._rebuild_parameter");
        value = parameter ? wm_pickle_item(parameter, 0) : value;
        arguments = wm_pickle_arguments(value, "torch._utils._rebuild_tensor_v2");
    }
    if (!arguments) {
        return fail_field(self, field);
    }
    TRY(wm_torch_add_tensor(self->torch, wm_text_of(name), arguments, NULL, NULL));
    if (catalog->entries.count == before) {
        return fail_field(self, field);
    }
    const wm_tensor *tensor = catalog->entries.items[before].tensor;
    if (tensor->rank != 1 || !tensor->dtype || wm_dtypes[tensor->dtype].block_values != 1) {
        return fail_field(self, field);
    }
    TRY_ALLOC(VECTOR_PUSH(catalog->arena, tensors, tensor), self->torch->error);
    return WM_STATUS_OK;
}

/* ---- model_states ---- */

static wm_status read_shapes(reading *self, const wm_pickle *shapes, const char *field,
                             wm_zero_parameters *parameters)
{
    wm_torch *torch = self->torch;
    wm_arena *arena = torch->catalog->arena;
    const wm_pickles *pairs = wm_pickle_pairs(shapes);
    if (!pairs) {
        return fail_field(self, field);
    }
    for (size_t i = 0; i < pairs->count; i += 2) {
        const char *name = name_of(pairs->items[i]);
        wm_zero_parameter parameter = {.group = self->model->groups};
        int64_t shape[WM_RANK_MAX];
        if (!name || wm_name_set_has(&self->parameters, wm_text_of(name)) ||
            !wm_torch_size(pairs->items[i + 1], shape, &parameter.rank) ||
            !wm_shape_count(shape, parameter.rank, &parameter.values)) {
            return fail_field(self, field);
        }
        TRY(wm_torch_limit(torch, WM_LIMIT_RANK, parameter.rank));
        size_t number = wm_name_set_add(&self->parameters, arena, wm_text_of(name));
        parameter.shape = wm_arena_copy(arena, shape, parameter.rank * sizeof *shape);
        TRY_ALLOC(number != WM_TABLE_ABSENT && parameter.shape, torch->error);
        parameter.name = self->parameters.items[number].data;
        TRY_ALLOC(VECTOR_PUSH(arena, parameters, parameter), torch->error);
    }
    return WM_STATUS_OK;
}

static wm_status read_trained(reading *self, const wm_pickle *groups)
{
    wm_zero_model *model = self->model;
    if (is_set(groups) && groups->kind != WM_PICKLE_SEQUENCE) {
        return fail_field(self, "param_shapes");
    }
    for (; wm_pickle_item(groups, model->groups); model->groups++) {
        TRY(read_shapes(self, wm_pickle_item(groups, model->groups), "param_shapes",
                        &model->trained));
    }
    return WM_STATUS_OK;
}

static wm_status read_frozen(reading *self, const wm_pickle *root)
{
    wm_zero_model *model = self->model;
    const wm_pickle *shapes = wm_pickle_field(root, "frozen_param_shapes");
    if (!is_set(shapes)) {
        return WM_STATUS_OK;
    }
    TRY(read_shapes(self, shapes, "frozen_param_shapes", &model->frozen));
    const char *field = "frozen_param_fragments";
    const wm_pickles *pairs = wm_pickle_pairs(wm_pickle_field(root, field));
    if (!pairs || pairs->count != 2 * model->frozen.count) {
        return fail_field(self, field);
    }
    for (size_t i = 0; i < model->frozen.count; i++) {
        const char *name = name_of(pairs->items[2 * i]);
        if (!name || strcmp(name, model->frozen.items[i].name) != 0) {
            return fail_field(self, field);
        }
        TRY(read_tensor(self, pairs->items[2 * i + 1], field, name, &model->fragments));
    }
    return WM_STATUS_OK;
}

static wm_status read_names(const reading *self, const wm_pickle *root)
{
    wm_zero_model *model = self->model;
    wm_arena *arena = self->torch->catalog->arena;
    wm_error *error = self->torch->error;
    const wm_pickle *buffers = wm_pickle_field(root, "buffer_names");
    for (size_t i = 0; wm_pickle_item(buffers, i); i++) {
        const char *name = name_of(wm_pickle_item(buffers, i));
        if (!name) {
            return fail_field(self, "buffer_names");
        }
        TRY_ALLOC(wm_name_set_put(&model->buffers, arena, wm_text_of(name)), error);
    }
    const wm_pickles *shared = wm_pickle_pairs(wm_pickle_field(root, "shared_params"));
    for (size_t i = 0; shared && i < shared->count; i += 2) {
        const char *alias = name_of(shared->items[i]);
        const char *original = name_of(shared->items[i + 1]);
        if (!alias || !original || wm_name_set_has(&model->aliases.names, wm_text_of(alias))) {
            return fail_field(self, "shared_params");
        }
        original = wm_arena_string(arena, original);
        TRY_ALLOC(original && MAP_ADD(arena, &model->aliases, wm_text_of(alias), original), error);
    }
    return WM_STATUS_OK;
}

static wm_status check_parallelism(const reading *self, const wm_pickle *root)
{
    /* With these, mp_world_size may count sequence parallelism, which shards no weight. */
    const wm_pickle *degrees = wm_pickle_field(root, "checkpoint_parallel_dimensions");
    const wm_pickle *slices = wm_pickle_field(degrees, "tp_degree");
    if (exceeds_one(slices ? slices : wm_pickle_field(root, "mp_world_size"))) {
        return fail_parallel(self, "tensor parallelism");
    }
    const wm_pickle *module = wm_pickle_field(root, "module");
    if (exceeds_one(wm_pickle_field(degrees, "pp_degree")) || (module && !is_set(module))) {
        return fail_parallel(self, "pipeline parallelism");
    }
    if (wm_pickle_item(wm_pickle_field(root, "num_experts"), 0) ||
        wm_pickle_item(wm_pickle_field(root, "autoep_layers"), 0) ||
        wm_pickle_item(wm_pickle_field(root, "ds_autoep_layers"), 0)) {
        return fail_parallel(self, "expert parallelism");
    }
    return WM_STATUS_OK;
}

static wm_status visit_model(void *context, wm_torch *torch, wm_pickle *root)
{
    reading *self = context;
    wm_zero_model *model = self->model;
    wm_catalog *catalog = torch->catalog;
    self->torch = torch;
    self->is_read = true;
    TRY(check_parallelism(self, root));
    wm_pickle *module = wm_pickle_field(root, "module");
    if (!module || !wm_pickle_count(wm_pickle_field(root, "dp_world_size"), &model->ranks) ||
        !model->ranks) {
        return fail_field(self, "a model's state");
    }
    TRY(wm_torch_walk(torch, module, ""));
    for (size_t i = 0; i < catalog->entries.count; i++) {
        TRY_ALLOC(VECTOR_PUSH(catalog->arena, &model->module, catalog->entries.items[i].tensor),
                  torch->error);
    }
    uint64_t step;
    if (wm_pickle_count(wm_pickle_field(root, "global_steps"), &step)) {
        TRY(wm_catalog_add_metadata(catalog, "global_steps", wm_uint_value(step), torch->error));
    }
    TRY(read_trained(self, wm_pickle_field(root, "param_shapes")));
    if (self->is_stage_3) {
        TRY(read_frozen(self, root));
    }
    return read_names(self, root);
}

wm_status wm_zero_read_model(wm_catalog *catalog, wm_source *source, bool is_stage_3,
                             wm_zero_model *model, wm_error *error)
{
    reading self = {.model = model, .is_stage_3 = is_stage_3};
    TRY(wm_torch_visit(catalog, source, visit_model, &self, error));
    return self.is_read ? WM_STATUS_OK : fail_damaged(source->name, "a model's state", error);
}

/* ---- optim_states ---- */

static wm_status check_count(const reading *self, const wm_pickle *value)
{
    uint64_t count;
    if (!wm_pickle_count(value, &count)) {
        return fail_field(self, "partition_count");
    }
    if (count != self->ranks) {
        return FAIL(self->torch->error, WM_ERR_FORMAT,
                    "%s is one of %" PRIu64 " partitions, but the model's file is of %" PRIu64
                    " ranks. Check that both are from one save; MiCS is not supported.",
                    self->torch->file, count, self->ranks);
    }
    return WM_STATUS_OK;
}

static wm_status read_paddings(const reading *self, const wm_pickle *groups)
{
    wm_torch *torch = self->torch;
    for (size_t i = 0; wm_pickle_item(groups, i); i++) {
        const wm_pickle *group = wm_pickle_item(groups, i);
        for (size_t j = 0; wm_pickle_item(group, j); j++) {
            uint64_t padding;
            if (!wm_pickle_count(wm_pickle_item(group, j), &padding)) {
                return fail_field(self, "param_alignment_paddings");
            }
            TRY(wm_torch_limit(torch, WM_LIMIT_TENSORS, self->optimizer->paddings.count));
            TRY_ALLOC(VECTOR_PUSH(torch->catalog->arena, &self->optimizer->paddings, padding),
                      torch->error);
        }
    }
    return WM_STATUS_OK;
}

static wm_status read_step_tensor(const reading *self, const wm_pickle *arguments)
{
    wm_torch *torch = self->torch;
    wm_catalog *catalog = torch->catalog;
    size_t before = catalog->entries.count;
    TRY(wm_torch_add_tensor(torch, wm_text_of("step"), arguments, NULL, NULL));
    const wm_tensor *tensor =
        catalog->entries.count > before ? catalog->entries.items[before].tensor : NULL;
    float step = 0;
    if (tensor && tensor->dtype == WM_DTYPE_F32 && tensor->bytes == sizeof step) {
        TRY(wm_tensor_read(tensor, &step, sizeof step, NULL, torch->error));
    }
    self->optimizer->step = step > 0 && step < 1e18F ? (uint64_t)step : 0;
    return WM_STATUS_OK;
}

/* torch's optimizers keep the step in a tensor and DeepSpeed's in an integer, both in each
 * parameter's state. Apex's keep it in each param group. */
static wm_status read_step(const reading *self, const wm_pickle *state)
{
    const wm_pickle *inner = wm_pickle_field(
        state, self->optimizer->is_stage_3 ? "optimizer_state_dict" : "base_optimizer_state");
    const wm_pickles *states = wm_pickle_pairs(wm_pickle_field(inner, "state"));
    const wm_pickle *step =
        states && states->count ? wm_pickle_field(states->items[1], "step") : NULL;
    if (!step) {
        step = wm_pickle_field(wm_pickle_item(wm_pickle_field(inner, "param_groups"), 0), "step");
    }
    if (!step) {
        step = wm_pickle_field(state, "base_optimizer_state_step");
    }
    const wm_pickle *arguments = wm_pickle_arguments(step, "torch._utils._rebuild_tensor_v2");
    if (arguments) {
        return read_step_tensor(self, arguments);
    }
    uint64_t count;
    self->optimizer->step = wm_pickle_count(step, &count) ? count : 0;
    return WM_STATUS_OK;
}

static wm_status visit_optimizer(void *context, wm_torch *torch, wm_pickle *root)
{
    reading *self = context;
    wm_zero_optimizer *optimizer = self->optimizer;
    self->torch = torch;
    self->is_read = true;
    const wm_pickle *state = wm_pickle_field(root, "optimizer_state_dict");
    if (is_set(wm_pickle_field(state, "ds_zero_partition_groups"))) {
        return fail_parallel(self, "expert parallelism");
    }
    const wm_pickle *groups = wm_pickle_field(state, "fp32_flat_groups");
    optimizer->is_stage_3 = groups != NULL;
    if (!groups) {
        groups = wm_pickle_field(state, "single_partition_of_fp32_groups");
    }
    if (!wm_pickle_item(groups, 0)) {
        return fail_field(self, "the master weights");
    }
    /* One count, or one for each group. */
    const wm_pickle *counts = wm_pickle_field(state, "partition_count");
    for (size_t i = 0; wm_pickle_item(groups, i); i++) {
        const wm_pickle *count = wm_pickle_item(counts, i);
        TRY(check_count(self, count ? count : counts));
        TRY(read_tensor(self, wm_pickle_item(groups, i), "the master weights", "master weights",
                        &optimizer->masters));
    }
    TRY(read_step(self, state));
    return read_paddings(self, wm_pickle_field(state, "param_alignment_paddings"));
}

wm_status wm_zero_read_optimizer(wm_catalog *catalog, wm_source *source, uint64_t ranks,
                                 wm_zero_optimizer *optimizer, wm_error *error)
{
    reading self = {.optimizer = optimizer, .ranks = ranks};
    TRY(wm_torch_visit(catalog, source, visit_optimizer, &self, error));
    return self.is_read ? WM_STATUS_OK : fail_damaged(source->name, "the master weights", error);
}
