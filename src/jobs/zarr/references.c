/* Writes a model as Kerchunk references, which make its files a Zarr store without a copy.
 *
 *   {"version":1,"refs":{"zarr.json":"{...}", "NAME/zarr.json":"{...}",
 *                        "NAME/c/0/0":[address, offset, length], ...},
 *    "sources":[...]}
 */
#include "base/checked.h"
#include "os/parallel.h"
#include "output/document.h"
#include "zarr/metadata.h"
#include "zarr/names.h"
#include "zarr/sources.h"

/* A file with this prefix is replaced without --force. The newline distinguishes ours from
 * kerchunk's, which has no whitespace, and from indented JSON. */
#define OPENING "{\"version\":1,\"refs\":{\n"

typedef struct referencing {
    wm_zarr_dataset dataset;
    wm_error *error;
    wm_document document;
    wm_zarr_writer writer;
    wm_zarr_sources sources;
    wm_name_set groups;
    wm_builder path;
    wm_builder flat_name;
    NAME_MAP(uint64_t)
    rooms;               /* by shape: the fewest bytes that follow a tensor of it in its file */
    wm_strings stripped; /* arrays that lose their members' header keys */
    wm_members members;  /* for the report */
    uint64_t chunk_count;
} referencing;

static bool has_chunks(const referencing *self, const wm_zarr_array *array)
{
    return wm_zarr_tensor(array)->bytes &&
           !wm_zarr_has_flag(&self->dataset, WM_REFERENCES_METADATA_ONLY);
}

/* Finding the offset of each member of a remote archive takes a request, so this is parallel. */
static wm_status place_array(void *context, unsigned worker, uint64_t task, wm_error *error)
{
    (void)worker;
    const referencing *self = context;
    const wm_zarr_array *array = &self->dataset.arrays.items[task];
    for (size_t i = 0; has_chunks(self, array) && i < array->member_count; i++) {
        int64_t offset;
        TRY(wm_tensor_offset(array->members[i].tensor, &offset, error));
    }
    return WM_STATUS_OK;
}

static wm_status find_room(referencing *self, const wm_zarr_array *array, uint64_t **room)
{
    const wm_tensor *tensor = wm_zarr_tensor(array);
    wm_arena *arena = self->dataset.arena;
    int64_t key[WM_RANK_MAX + 1] = {array->dtype};
    for (size_t i = 0; i < tensor->rank; i++) {
        key[i + 1] = tensor->shape[i];
    }
    wm_text shape = {(char *)key, (tensor->rank + 1U) * sizeof *key};
    *room = MAP_ADD(arena, &self->rooms, shape, UINT64_MAX);
    TRY_ALLOC(*room, self->error);
    return WM_STATUS_OK;
}

/* Tensors of one shape and dtype get the same chunks, so the least room among them decides. */
static wm_status measure_room(referencing *self, const wm_zarr_array *array)
{
    uint64_t *room;
    TRY(find_room(self, array, &room));
    for (size_t i = 0; has_chunks(self, array) && i < array->member_count; i++) {
        const wm_tensor *tensor = array->members[i].tensor;
        int64_t offset;
        TRY(wm_tensor_offset(tensor, &offset, self->error));
        *room =
            wm_min(*room, wm_source_file(tensor->source)->size - (uint64_t)offset - tensor->bytes);
    }
    return WM_STATUS_OK;
}

/* `number` counts the array's chunks in row-major order. */
static void write_chunk_key(referencing *self, const wm_zarr_node *node, uint64_t number)
{
    const wm_zarr_array *array = node->array;
    const wm_tensor *tensor = wm_zarr_tensor(array);
    const wm_chunking *cut = &node->chunks;
    size_t rank = array->axis_count + tensor->rank;
    uint64_t place[WM_ZARR_MAX_AXES + WM_RANK_MAX];
    for (size_t i = rank; i-- > 0;) {
        size_t own = i - array->axis_count;
        uint64_t extent = i < array->axis_count ? array->axes[i]->count
                          : own < cut->axis     ? (uint64_t)tensor->shape[own]
                          : own == cut->axis    ? cut->per_line
                                                : 1;
        place[i] = number % extent;
        number /= extent;
    }
    bool version_2 = self->writer.version_2;
    wm_zarr_begin_key(&self->writer, node->path, !version_2 ? "c" : rank ? "" : "0");
    for (size_t i = 0; i < rank; i++) {
        wm_builder_add(self->writer.out, version_2 ? "." : "/", i > 0 || !version_2);
        wm_builder_number(self->writer.out, place[i]);
    }
}

static wm_status write_chunks(referencing *self, const wm_zarr_node *node, size_t member)
{
    const wm_tensor *tensor = node->array->members[member].tensor;
    const wm_chunking *cut = &node->chunks;
    wm_builder *out = self->writer.out;
    uint64_t line_bytes = cut->unit_bytes * (tensor->rank ? (uint64_t)tensor->shape[cut->axis] : 1);
    uint64_t chunk_bytes = cut->unit_bytes * cut->length;
    uint64_t count = tensor->bytes / line_bytes * cut->per_line;
    int64_t offset;
    wm_text address;
    TRY(wm_tensor_offset(tensor, &offset, self->error));
    TRY(wm_zarr_refer(&self->sources, &node->array->members[member], (uint64_t)offset, &address));
    for (uint64_t i = 0; i < count; i++) {
        write_chunk_key(self, node, member * count + i);
        wm_builder_string(out, "\":[");
        wm_builder_add(out, address.data, address.size);
        wm_builder_string(out, ",");
        wm_builder_number(out, (uint64_t)offset + i / cut->per_line * line_bytes +
                                   i % cut->per_line * chunk_bytes);
        wm_builder_string(out, ",");
        wm_builder_number(out, chunk_bytes);
        wm_builder_string(out, "]");
        TRY(wm_document_drain(&self->document, self->error));
    }
    self->chunk_count += count;
    if (!member && cut->length > 1 && chunk_bytes / 4 > self->dataset.options.chunk_bytes) {
        wm_report_diagnose(
            self->dataset.report, WM_CODE_LARGE_CHUNKS,
            "%s has chunks of %s: its length has no fitting divisor, and a tensor of "
            "its shape ends a file",
            tensor->name, wm_format_size(chunk_bytes).text);
    }
    return WM_STATUS_OK;
}

static wm_status write_parents(referencing *self, wm_text path)
{
    for (size_t at = 0; at < path.size; at++) {
        if (path.data[at] != '/') {
            continue;
        }
        size_t known = self->groups.count;
        size_t number =
            wm_name_set_add(&self->groups, self->dataset.arena, (wm_text){path.data, at});
        TRY_ALLOC(number != WM_TABLE_ABSENT, self->error);
        if (number == known) {
            TRY(wm_zarr_write_group(&self->writer, (wm_text){path.data, at}, NULL));
        }
    }
    return WM_STATUS_OK;
}

static wm_status name_node(referencing *self, wm_zarr_node *node)
{
    self->flat_name.count = 0;
    wm_zarr_escape(&self->flat_name, node->array->name);
    node->path = node->flat_name = (wm_text){self->flat_name.items, self->flat_name.count};
    TRY_ALLOC(!self->flat_name.failed, self->error);
    if (!wm_zarr_has_flag(&self->dataset, WM_REFERENCES_NESTED)) {
        return WM_STATUS_OK;
    }
    wm_zarr_path(&self->path, &self->dataset, node->array->name);
    TRY_ALLOC(!self->path.failed, self->error);
    node->path = (wm_text){self->path.items, self->path.count};
    return write_parents(self, node->path);
}

static wm_status report_members(referencing *self, const wm_zarr_node *node)
{
    wm_report *report = self->dataset.report;
    wm_arena *arena = wm_report_arena(report);
    wm_list members = {0};
    for (size_t i = 0; i < node->array->member_count; i++) {
        const wm_zarr_member *member = &node->array->members[i];
        wm_list pair = {0};
        wm_report_push(report, &pair, wm_uint_value(member->checkpoint));
        wm_report_push(report, &pair, wm_report_format(report, "%s", member->tensor->name));
        wm_report_push(report, &members, wm_list_value(&pair));
    }
    const char *path = wm_arena_copy(arena, node->path.data, node->path.size);
    TRY_ALLOC(path &&
                  VECTOR_PUSH(arena, &self->members, (wm_member){path, wm_list_value(&members)}),
              self->error);
    return WM_STATUS_OK;
}

static bool has_extras(const wm_zarr_array *array)
{
    bool found = false;
    for (size_t i = 0; !found && i < array->member_count; i++) {
        found = wm_value_count(array->members[i].tensor->extras) > 0;
    }
    return found;
}

static wm_status write_array(referencing *self, const wm_zarr_array *array)
{
    uint64_t *room;
    TRY(find_room(self, array, &room));
    wm_zarr_node node = {.array = array,
                         .chunks = wm_choose_chunks(wm_zarr_tensor(array),
                                                    wm_dtypes[array->dtype].block_bytes,
                                                    self->dataset.options.chunk_bytes, *room)};
    TRY(name_node(self, &node));
    TRY(wm_zarr_write_array(&self->writer, &node));
    if (array->member_count > 1 && has_extras(array)) {
        TRY_ALLOC(VECTOR_PUSH(self->dataset.arena, &self->stripped, array->name.data), self->error);
    }
    for (size_t i = 0; has_chunks(self, array) && i < array->member_count; i++) {
        TRY(write_chunks(self, &node, i));
    }
    if (wm_zarr_has_flag(&self->dataset, WM_REFERENCES_METADATA_ONLY)) {
        TRY(report_members(self, &node));
    }
    return wm_document_drain(&self->document, self->error);
}

static wm_status write_nodes(referencing *self)
{
    const wm_zarr_dataset *dataset = &self->dataset;
    const wm_model *model = dataset->checkpoints.items[0];
    if (model->settings.store && model->settings.store->is_remote) {
        TRY(wm_parallel(dataset->arrays.count, WM_ZARR_REMOTE_THREADS, place_array, self,
                        self->error));
    }
    for (size_t i = 0; i < dataset->arrays.count; i++) {
        TRY(measure_room(self, &dataset->arrays.items[i]));
    }
    TRY(wm_zarr_write_group(&self->writer, wm_text_of(""), &model->metadata));
    for (size_t i = 0; i < dataset->axes.count; i++) {
        TRY(wm_zarr_write_coordinate(&self->writer, dataset->axes.items[i]));
    }
    for (size_t i = 0; i < dataset->arrays.count; i++) {
        TRY(write_array(self, &dataset->arrays.items[i]));
    }
    if (self->stripped.count) {
        wm_report_diagnose(dataset->report, WM_CODE_METADATA_LEFT_OUT,
                           "the extra keys in the headers of stacked tensors are not among the "
                           "attributes of %s",
                           wm_format_names(&self->stripped, 4).text);
    }
    return WM_STATUS_OK;
}

static wm_status run(referencing *self, const wm_model *model, const wm_destination *to,
                     const wm_reference_options *options)
{
    wm_zarr_dataset *dataset = &self->dataset;
    wm_report *report = dataset->report;
    TRY(wm_zarr_describe(dataset, model, options));
    self->sources.dataset = dataset;
    self->path = self->flat_name = (wm_builder){.arena = dataset->arena};
    self->writer = (wm_zarr_writer){.out = &self->document.text,
                                    .scratch = self->path,
                                    .version_2 = dataset->options.zarr_format == 2,
                                    .error = self->error};
    wm_guard *guard;
    TRY(wm_guard_new(report, false, &guard, self->error));
    for (size_t i = 1; i < dataset->checkpoints.count; i++) {
        TRY(wm_guard_add_inputs(guard, dataset->checkpoints.items[i]));
    }
    TRY(wm_document_open(&self->document, dataset->arena, guard, to, OPENING));
    TRY(write_nodes(self));
    wm_builder_string(&self->document.text, "\n},\"sources\":");
    TRY(wm_zarr_write_sources(&self->sources, &self->document.text));
    wm_builder_string(&self->document.text, "}\n");
    TRY(wm_document_close(&self->document, self->error));
    wm_report_set(report, "array_count", wm_uint_value(dataset->arrays.count));
    wm_report_set(report, "chunk_count", wm_uint_value(self->chunk_count));
    wm_report_set(report, "size_bytes", wm_uint_value(self->document.size));
    if (wm_zarr_has_flag(dataset, WM_REFERENCES_METADATA_ONLY)) {
        wm_report_set(report, "members", wm_object_value(&self->members));
    }
    return wm_guard_commit(guard);
}

wm_status wm_model_write_references(const wm_model *model, const wm_destination *to,
                                    const wm_reference_options *options, wm_report **report,
                                    wm_error *error)
{
    wm_arena arena = {0};
    referencing self = {.dataset = {.arena = &arena, .error = error}, .error = error};
    wm_status status = wm_report_start(model, &self.dataset.report, error);
    if (!status) {
        status = run(&self, model, to, options);
    }
    wm_arena_free(&arena);
    return wm_report_finish(self.dataset.report, status, report, error);
}
