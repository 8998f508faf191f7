/* In ZeRO stages 1 and 2, a group's parameters are flattened into one vector, of which each rank
 * has a partition. In stage 3, each parameter is padded to a multiple of the world size and
 * partitioned on its own, and a rank has its partitions concatenated. */
#include "assemble/distributed.h"

/* A cursor over several vectors, as if they were concatenated. */
typedef struct cursor {
    const wm_tensor *const *vectors;
    size_t count;
    size_t current;
    uint64_t offset; /* in the current one */
} cursor;

typedef struct joining {
    wm_catalog *catalog;
    const wm_zero_files *files;
    const wm_zero_model *model;
    size_t ranks;
    wm_catalog parameters;
    wm_zero_tensors parts; /* of the current parameter */
    uint64_t part_count;   /* of all parameters */
    wm_error *error;
} joining;

static wm_status fail_mismatch(const joining *self)
{
    return FAIL(self->error, WM_ERR_FORMAT,
                "the ranks' files in %s do not hold the parameters that its model states list. "
                "Check that they are all from one save.",
                self->files->place);
}

static wm_status add_part(joining *self, const wm_tensor *vector, uint64_t start, uint64_t count)
{
    wm_catalog *catalog = self->catalog;
    wm_slice slice = {.kind = WM_SLICE_RANGE,
                      .start = (int64_t)start,
                      .stop = (int64_t)(start + count),
                      .step = 1};
    wm_tensor *part;
    TRY(wm_catalog_limit(catalog, WM_LIMIT_TENSORS, ++self->part_count, self->files->place,
                         self->error));
    TRY(wm_make_slice(catalog->arena, vector, &slice, 1, &part, self->error));
    TRY_ALLOC(VECTOR_PUSH(catalog->arena, &self->parts, part), self->error);
    return WM_STATUS_OK;
}

/* Advances by `count` values, adding them as parts if `is_wanted`. Padding may be absent. */
static wm_status advance(joining *self, cursor *from, uint64_t count, bool is_wanted)
{
    while (count && from->current < from->count) {
        const wm_tensor *vector = from->vectors[from->current];
        uint64_t taken = wm_min(count, (uint64_t)vector->shape[0] - from->offset);
        if (taken && is_wanted) {
            TRY(add_part(self, vector, from->offset, taken));
        }
        count -= taken;
        from->offset += taken;
        if (from->offset == (uint64_t)vector->shape[0]) {
            from->current++;
            from->offset = 0;
        }
    }
    if (count && is_wanted) {
        return fail_mismatch(self);
    }
    return WM_STATUS_OK;
}

/* Fails unless what is left could be padding. */
static wm_status check_end(joining *self, cursor *from, uint64_t padding)
{
    TRY(advance(self, from, padding, false));
    for (; from->current < from->count; from->current++) {
        if (from->vectors[from->current]->shape[0]) {
            return fail_mismatch(self);
        }
    }
    return WM_STATUS_OK;
}

/* Makes a parameter of the parts. `like` gives its dtype if there are none. */
static wm_status add_parameter(joining *self, const wm_zero_parameter *parameter,
                               const wm_tensor *like)
{
    wm_arena *arena = self->catalog->arena;
    if (!self->parts.count) {
        TRY(add_part(self, like, 0, 0));
    }
    wm_tensor *vector;
    wm_tensor *whole;
    TRY(wm_make_concat(arena, self->parts.items, self->parts.count, 0, &vector, self->error));
    TRY(wm_make_reshape(arena, vector, parameter->shape, parameter->rank, &whole, self->error));
    TRY(wm_tensor_rename(arena, whole, wm_text_of(parameter->name), self->error));
    self->parts.count = 0;
    return wm_catalog_append(&self->parameters, whole, self->error);
}

static wm_status unflatten_groups(joining *self)
{
    const wm_zero_optimizer *optimizers = self->files->optimizers;
    const wm_zero_parameters *trained = &self->model->trained;
    const wm_tensor **vectors = ARENA_ARRAY(self->catalog->arena, const wm_tensor *, self->ranks);
    TRY_ALLOC(vectors, self->error);
    if (optimizers[0].paddings.count && optimizers[0].paddings.count != trained->count) {
        return fail_mismatch(self);
    }
    size_t next = 0;
    for (size_t group = 0; group < self->model->groups; group++) {
        for (size_t rank = 0; rank < self->ranks; rank++) {
            if (optimizers[rank].masters.count != self->model->groups) {
                return fail_mismatch(self);
            }
            vectors[rank] = optimizers[rank].masters.items[group];
        }
        cursor flat = {.vectors = vectors, .count = self->ranks};
        for (; next < trained->count && trained->items[next].group == group; next++) {
            TRY(advance(self, &flat, trained->items[next].values, true));
            TRY(add_parameter(self, &trained->items[next], vectors[0]));
            if (optimizers[0].paddings.count) {
                TRY(advance(self, &flat, optimizers[0].paddings.items[next], false));
            }
        }
        /* A group is padded to a multiple of twice the world size. */
        TRY(check_end(self, &flat, 2 * (uint64_t)self->ranks - 1));
    }
    return WM_STATUS_OK;
}

/* Takes a cursor for each rank, which must end where the parameters do. */
static wm_status unflatten_each(joining *self, const wm_zero_parameters *parameters,
                                cursor *cursors)
{
    for (size_t i = 0; i < parameters->count; i++) {
        const wm_zero_parameter *parameter = &parameters->items[i];
        uint64_t share = wm_divide_up(parameter->values, wm_max(self->ranks, 1));
        uint64_t left = parameter->values;
        const wm_tensor *like = cursors[0].vectors[wm_min(i, cursors[0].count - 1)];
        for (size_t rank = 0; rank < self->ranks; rank++) {
            uint64_t own = wm_min(share, left);
            TRY(advance(self, &cursors[rank], own, true));
            TRY(advance(self, &cursors[rank], share - own, false));
            left -= own;
        }
        TRY(add_parameter(self, parameter, like));
    }
    for (size_t rank = 0; rank < self->ranks; rank++) {
        TRY(check_end(self, &cursors[rank], 0));
    }
    return WM_STATUS_OK;
}

static wm_status unflatten_stage_3(joining *self)
{
    const wm_zero_files *files = self->files;
    cursor *cursors = ARENA_ARRAY(self->catalog->arena, cursor, self->ranks);
    TRY_ALLOC(cursors, self->error);
    for (size_t rank = 0; rank < self->ranks; rank++) {
        const wm_zero_model *own = &files->models[rank];
        if (own->ranks != self->model->ranks || own->fragments.count != self->model->frozen.count) {
            return fail_mismatch(self);
        }
        cursors[rank] = (cursor){.vectors = own->fragments.items, .count = own->fragments.count};
    }
    TRY(unflatten_each(self, &self->model->frozen, cursors));
    if (!files->optimizers) {
        return WM_STATUS_OK;
    }
    for (size_t rank = 0; rank < self->ranks; rank++) {
        const wm_zero_tensors *masters = &files->optimizers[rank].masters;
        cursors[rank] = (cursor){.vectors = masters->items, .count = masters->count};
    }
    return unflatten_each(self, &self->model->trained, cursors);
}

/* Adds a joined parameter under a name, tied to the first name that it was added under. */
static wm_status add_joined(joining *self, size_t position, wm_text name, const wm_tensor **added)
{
    wm_arena *arena = self->catalog->arena;
    wm_tensor *copy;
    TRY(wm_make_copy(arena, self->parameters.entries.items[position].tensor, &copy, self->error));
    TRY(wm_tensor_rename(arena, copy, name, self->error));
    copy->tied_to = added[position];
    if (!added[position]) {
        added[position] = copy;
    }
    return wm_catalog_append(self->catalog, copy, self->error);
}

/* With master weights, buffers are cast to F32 too, as in DeepSpeed's zero_to_fp32.py. */
static wm_status add_stored(const joining *self, const wm_tensor *stored, bool is_buffer)
{
    wm_tensor *tensor = (wm_tensor *)stored;
    if (is_buffer && self->files->optimizers &&
        (stored->dtype == WM_DTYPE_F16 || stored->dtype == WM_DTYPE_BF16)) {
        TRY(wm_make_cast(self->catalog->arena, stored, WM_DTYPE_F32, 0, &tensor, self->error));
    }
    return wm_catalog_append(self->catalog, tensor, self->error);
}

static size_t find_parameter(const joining *self, wm_text name)
{
    size_t position = wm_catalog_position(&self->parameters, name);
    const char **original = MAP_FIND(&self->model->aliases, name);
    if (position != WM_TABLE_ABSENT || !original) {
        return position;
    }
    return wm_catalog_position(&self->parameters, wm_text_of(*original));
}

static wm_status add_module(joining *self, const wm_tensor **added)
{
    const wm_zero_model *model = self->model;
    wm_strings placeholders = {0};
    for (size_t i = 0; i < model->module.count; i++) {
        const wm_tensor *stored = model->module.items[i];
        wm_text name = wm_tensor_text(stored);
        size_t position = find_parameter(self, name);
        bool is_buffer = wm_name_set_has(&model->buffers, name);
        if (position != WM_TABLE_ABSENT) {
            TRY(add_joined(self, position, name, added));
        } else if (self->files->is_stage_3 && !is_buffer && !stored->bytes) {
            TRY_ALLOC(VECTOR_PUSH(self->catalog->arena, &placeholders, stored->name), self->error);
        } else {
            TRY(add_stored(self, stored, is_buffer));
        }
    }
    if (!placeholders.count) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(self->catalog, WM_CODE_NO_VALUES, self->error,
                               "no rank in %s has the values of %s", self->files->place,
                               wm_format_names(&placeholders, 3).text);
}

/* A model's state dict may leave parameters out. */
static wm_status add_the_rest(joining *self, const wm_tensor **added)
{
    for (size_t i = 0; i < self->parameters.entries.count; i++) {
        if (!added[i]) {
            TRY(add_joined(self, i, wm_tensor_text(self->parameters.entries.items[i].tensor),
                           added));
        }
    }
    TRY(wm_catalog_index(self->catalog, self->error));
    for (size_t i = 0; i < self->model->aliases.count; i++) {
        wm_text alias = self->model->aliases.names.items[i];
        size_t position = find_parameter(self, alias);
        if (position != WM_TABLE_ABSENT && !wm_catalog_find(self->catalog, alias)) {
            TRY(add_joined(self, position, alias, added));
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_zero_join(wm_catalog *catalog, const wm_zero_files *files, wm_error *error)
{
    joining self = {.catalog = catalog,
                    .files = files,
                    .model = &files->models[0],
                    .ranks = (size_t)files->models[0].ranks,
                    .parameters = wm_catalog_draft(catalog, catalog->arena),
                    .error = error};
    for (size_t rank = 0; files->optimizers && rank < self.ranks; rank++) {
        if (files->optimizers[rank].is_stage_3 != files->is_stage_3) {
            return fail_mismatch(&self);
        }
    }
    if (files->is_stage_3) {
        TRY(unflatten_stage_3(&self));
    } else if (files->optimizers) {
        TRY(unflatten_groups(&self));
    }
    TRY(wm_catalog_index(&self.parameters, error));
    const wm_tensor **added =
        ARENA_ARRAY(catalog->arena, const wm_tensor *, self.parameters.entries.count);
    TRY_ALLOC(added, error);
    TRY(add_module(&self, added));
    /* A tensor of the module may be tied to one that was replaced by its master weight. */
    catalog->thinned = true;
    return add_the_rest(&self, added);
}
