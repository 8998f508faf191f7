/* Stacks arrays along a new first axis: experts, then layers, then steps. Arrays are joined only
 * if they agree in shape, dtype and earlier axes, so a stack has no gap and invents no value. */
#include "base/sort.h"
#include "catalog/title.h"
#include "zarr/dataset.h"
#include "zarr/steps.h"

/* Where an array goes. With no name, it stays as it is. */
typedef struct place {
    const wm_zarr_array *array;
    wm_text name;
    int64_t label;
} place;

typedef VECTOR(const void *) places;

typedef struct stacking {
    wm_zarr_dataset *dataset;
    const wm_layer ***layer_of; /* by checkpoint, and by position in it; NULL outside the layers */
    bool has_several_stacks;
    int64_t *steps; /* by checkpoint */
    wm_builder key;
    wm_name_set label_sets; /* indexed like the axes that this pass has made */
} stacking;

typedef wm_status (*place_fn)(const stacking *self, place *result);

static const wm_layer *layer_of(const stacking *self, const wm_zarr_array *array)
{
    size_t checkpoint = array->members[0].checkpoint;
    const wm_catalog *catalog = &self->dataset->checkpoints.items[checkpoint]->catalog;
    return self
        ->layer_of[checkpoint][wm_catalog_position(catalog, wm_tensor_text(wm_zarr_tensor(array)))];
}

static wm_status join_names(const stacking *self, wm_text start, const char *rest, wm_text *name)
{
    const char *joined =
        wm_arena_format(self->dataset->arena, "%.*s%s", (int)start.size, start.data, rest);
    TRY_ALLOC(joined, self->dataset->error);
    *name = wm_text_of(joined);
    return WM_STATUS_OK;
}

static wm_status place_expert(const stacking *self, place *result)
{
    static const char word[] = "experts.";
    const wm_layer *layer = layer_of(self, result->array);
    const char *name = result->array->name.data;
    const char *found = layer ? strstr(name + strlen(wm_layer_name(layer)), word) : NULL;
    if (!found) {
        return WM_STATUS_OK;
    }
    wm_text start = {name, (size_t)(found - name) + strlen(word)};
    const char *rest = name + start.size;
    uint64_t number;
    if (!wm_parse_digits(&rest, &number) || *rest != '.') {
        return WM_STATUS_OK;
    }
    result->label = (int64_t)number;
    return join_names(self, start, rest + 1, &result->name);
}

static wm_status place_layer(const stacking *self, place *result)
{
    const wm_layer *layer = layer_of(self, result->array);
    if (!layer) {
        return WM_STATUS_OK;
    }
    wm_text stack = wm_text_of(self->has_several_stacks ? wm_layer_stack(layer) : "");
    const char *dot = result->array->name.data + strlen(wm_layer_name(layer));
    result->label = wm_layer_number(layer);
    return join_names(self, stack, stack.size ? dot : dot + 1, &result->name);
}

static wm_status place_step(const stacking *self, place *result)
{
    result->name = result->array->name;
    result->label = self->steps[result->array->members[0].checkpoint];
    return WM_STATUS_OK;
}

static int compare_labels(const void *left, const void *right, const void *context)
{
    (void)context;
    const place *a = left;
    const place *b = right;
    return (a->label > b->label) - (a->label < b->label);
}

static wm_status find_axis(stacking *self, const places *group, const wm_zarr_axis **axis)
{
    wm_zarr_dataset *dataset = self->dataset;
    int64_t *labels = ARENA_ARRAY(dataset->arena, int64_t, group->count);
    TRY_ALLOC(labels, dataset->error);
    for (size_t i = 0; i < group->count; i++) {
        const place *next = group->items[i];
        labels[i] = next->label;
        if (i && labels[i] == labels[i - 1]) {
            return FAIL(dataset->error, WM_ERR_UNSUPPORTED,
                        "%.200s would share its place in a stack with another tensor whose number "
                        "is %" PRId64 ". Leave one out with --drop.",
                        wm_zarr_tensor(next->array)->name, labels[i]);
        }
    }
    size_t known = self->label_sets.count;
    size_t number = wm_name_set_add(&self->label_sets, dataset->arena,
                                    (wm_text){(char *)labels, group->count * sizeof *labels});
    TRY_ALLOC(number != WM_TABLE_ABSENT, dataset->error);
    if (number == known) {
        wm_zarr_axis *made = ARENA_NEW(dataset->arena, wm_zarr_axis);
        TRY_ALLOC(made && VECTOR_PUSH(dataset->arena, &dataset->axes, made), dataset->error);
        *made = (wm_zarr_axis){.labels = labels, .count = group->count};
    }
    *axis = dataset->axes.items[dataset->axes.count - self->label_sets.count + number];
    return WM_STATUS_OK;
}

static wm_status join(stacking *self, places *group, const void **spare, wm_zarr_array *joined)
{
    wm_sort(group->items, group->count, spare, compare_labels, NULL);
    const place *first = group->items[0];
    size_t each = first->array->member_count;
    *joined = *first->array;
    if (!first->name.data) {
        return WM_STATUS_OK;
    }
    wm_zarr_member *members =
        ARENA_ARRAY(self->dataset->arena, wm_zarr_member, (uint64_t)each * group->count);
    TRY_ALLOC(members, self->dataset->error);
    for (size_t i = 0; i < group->count; i++) {
        const place *next = group->items[i];
        memcpy(members + i * each, next->array->members, each * sizeof *members);
    }
    joined->name = first->name;
    joined->members = members;
    joined->member_count = each * group->count;
    for (size_t i = joined->axis_count++; i > 0; i--) {
        joined->axes[i] = joined->axes[i - 1];
    }
    return find_axis(self, group, &joined->axes[0]);
}

/* What arrays must have in common to be joined. */
static wm_text key_of(stacking *self, const place *next, bool across_checkpoints)
{
    const wm_zarr_array *array = next->array;
    const wm_tensor *tensor = wm_zarr_tensor(array);
    uint64_t facts[] = {next->name.data ? 0 : (uintptr_t)array,
                        across_checkpoints ? 0 : array->members[0].checkpoint,
                        (uint64_t)array->dtype, tensor->rank};
    self->key.count = 0;
    wm_builder_add(&self->key, facts, sizeof facts);
    wm_builder_add(&self->key, (const void *)array->axes, sizeof array->axes);
    wm_builder_add(&self->key, tensor->shape, tensor->rank * sizeof *tensor->shape);
    wm_builder_add(&self->key, next->name.data, next->name.size);
    return (wm_text){self->key.items, self->key.count};
}

/* The longest of this pass's axes is named `word`, and the others "WORD_2" and so on. */
static wm_status name_axes(const stacking *self, const char *word)
{
    wm_zarr_dataset *dataset = self->dataset;
    size_t first = dataset->axes.count - self->label_sets.count;
    size_t longest = first;
    for (size_t i = first; i < dataset->axes.count; i++) {
        if (dataset->axes.items[i]->count > dataset->axes.items[longest]->count) {
            longest = i;
        }
    }
    for (size_t i = first, number = 2; i < dataset->axes.count; i++) {
        const char *name =
            i == longest ? word : wm_arena_format(dataset->arena, "%s_%zu", word, number++);
        TRY_ALLOC(name && wm_name_set_put(&dataset->names, dataset->arena, wm_text_of(name)),
                  dataset->error);
        dataset->axes.items[i]->name = name;
    }
    return WM_STATUS_OK;
}

static wm_status stack_along(stacking *self, const char *word, place_fn find_place)
{
    wm_zarr_dataset *dataset = self->dataset;
    size_t count = dataset->arrays.count;
    place *all = ARENA_ARRAY(dataset->arena, place, count);
    places *groups = ARENA_ARRAY(dataset->arena, places, count);
    const void **spare = ARENA_ARRAY(dataset->arena, const void *, count);
    TRY_ALLOC(all && groups && spare, dataset->error);
    wm_name_set keys = {0};
    for (size_t i = 0; i < count; i++) {
        all[i].array = &dataset->arrays.items[i];
        TRY(find_place(self, &all[i]));
        wm_text key = key_of(self, &all[i], find_place == place_step);
        TRY_ALLOC(!self->key.failed, dataset->error);
        size_t number = wm_name_set_add(&keys, dataset->arena, key);
        TRY_ALLOC(number != WM_TABLE_ABSENT &&
                      VECTOR_PUSH(dataset->arena, &groups[number], &all[i]),
                  dataset->error);
    }
    wm_zarr_array *joined = ARENA_ARRAY(dataset->arena, wm_zarr_array, keys.count);
    TRY_ALLOC(joined, dataset->error);
    self->label_sets = (wm_name_set){0};
    for (size_t i = 0; i < keys.count; i++) {
        TRY(join(self, &groups[i], spare, &joined[i]));
    }
    dataset->arrays.items = joined;
    dataset->arrays.count = dataset->arrays.capacity = keys.count;
    return name_axes(self, word);
}

static wm_status find_layers(stacking *self)
{
    wm_zarr_dataset *dataset = self->dataset;
    const char *stack = NULL;
    self->layer_of = ARENA_ARRAY(dataset->arena, const wm_layer **, dataset->checkpoints.count);
    TRY_ALLOC(self->layer_of, dataset->error);
    for (size_t checkpoint = 0; checkpoint < dataset->checkpoints.count; checkpoint++) {
        const wm_model *model = dataset->checkpoints.items[checkpoint];
        const wm_layers *layers;
        TRY(wm_layers_in(dataset->arena, model, &layers, dataset->error));
        self->layer_of[checkpoint] =
            ARENA_ARRAY(dataset->arena, const wm_layer *, wm_model_tensor_count(model));
        TRY_ALLOC(self->layer_of[checkpoint], dataset->error);
        for (size_t i = 0; i < wm_layers_count(layers); i++) {
            const wm_layer *layer = wm_layers_get(layers, i);
            self->has_several_stacks |= stack && strcmp(stack, wm_layer_stack(layer)) != 0;
            stack = wm_layer_stack(layer);
            for (size_t j = 0; j < wm_layer_tensor_count(layer); j++) {
                wm_text name = wm_tensor_text(wm_layer_tensor(layer, j));
                self->layer_of[checkpoint][wm_catalog_position(&model->catalog, name)] = layer;
            }
        }
    }
    if (!stack) {
        wm_report_diagnose(dataset->report, WM_CODE_IDLE_OPTION, "%s has no layers to stack",
                           wm_catalog_title(&dataset->checkpoints.items[0]->catalog));
    }
    return WM_STATUS_OK;
}

static wm_status stack_steps(stacking *self)
{
    wm_zarr_dataset *dataset = self->dataset;
    self->steps = ARENA_ARRAY(dataset->arena, int64_t, dataset->checkpoints.count);
    TRY_ALLOC(self->steps, dataset->error);
    if (!wm_zarr_read_steps(dataset, self->steps)) {
        for (size_t i = 0; i < dataset->checkpoints.count; i++) {
            self->steps[i] = (int64_t)i;
        }
        wm_report_diagnose(dataset->report, WM_CODE_ASSUMED_SETTING,
                           "the checkpoints' names do not differ by a whole number, so the "
                           "steps count from 0 in the order given");
    }
    TRY(stack_along(self, "step", place_step));
    wm_strings partial = {0};
    for (size_t i = 0; i < dataset->arrays.count; i++) {
        const wm_zarr_array *array = &dataset->arrays.items[i];
        if (array->axes[0]->count < dataset->checkpoints.count) {
            TRY_ALLOC(VECTOR_PUSH(dataset->arena, &partial, array->name.data), dataset->error);
        }
    }
    if (partial.count) {
        wm_report_diagnose(dataset->report, WM_CODE_IRREGULAR_STACK,
                           "not every checkpoint has these with one shape and dtype, so they have "
                           "steps of their own: %s",
                           wm_format_names(&partial, 4).text);
    }
    return WM_STATUS_OK;
}

/* Makes names unique: arrays that could not be stacked share one, as may a tensor and an axis. */
static wm_status make_names_unique(wm_zarr_dataset *dataset)
{
    wm_strings renamed = {0};
    size_t *repeats =
        ARENA_ARRAY(dataset->arena, size_t, (uint64_t)dataset->arrays.count + dataset->axes.count);
    TRY_ALLOC(repeats, dataset->error);
    for (size_t i = 0; i < dataset->arrays.count; i++) {
        wm_zarr_array *array = &dataset->arrays.items[i];
        const char *wanted = array->name.data;
        size_t taken = wm_name_set_find(&dataset->names, array->name);
        while (wm_name_set_has(&dataset->names, array->name)) {
            const char *name =
                wm_arena_format(dataset->arena, "%s_%zu", wanted, ++repeats[taken] + 1);
            TRY_ALLOC(name, dataset->error);
            array->name = wm_text_of(name);
        }
        TRY_ALLOC(wm_name_set_put(&dataset->names, dataset->arena, array->name), dataset->error);
        if (taken != WM_TABLE_ABSENT) {
            TRY_ALLOC(VECTOR_PUSH(dataset->arena, &renamed, array->name.data), dataset->error);
        }
    }
    if (renamed.count) {
        wm_report_diagnose(dataset->report, WM_CODE_IRREGULAR_STACK,
                           "these arrays have a number added, since a coordinate or an array of "
                           "another shape or dtype has their name: %s",
                           wm_format_names(&renamed, 4).text);
    }
    return WM_STATUS_OK;
}

wm_status wm_zarr_stack(wm_zarr_dataset *dataset)
{
    stacking self = {.dataset = dataset, .key = {.arena = dataset->arena}};
    if (wm_zarr_has_flag(dataset, WM_REFERENCES_STACK_LAYERS)) {
        TRY(find_layers(&self));
        TRY(stack_along(&self, "expert", place_expert));
        TRY(stack_along(&self, "layer", place_layer));
    }
    if (wm_zarr_has_flag(dataset, WM_REFERENCES_STACK_STEPS)) {
        TRY(stack_steps(&self));
    }
    if (dataset->axes.count) {
        return make_names_unique(dataset);
    }
    return WM_STATUS_OK;
}
