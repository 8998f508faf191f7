/* Writes a model as Kerchunk references, which make its files a Zarr store without a copy.
 *
 *   {"version":1,"refs":{"zarr.json":"{...}", "NAME/zarr.json":"{...}",
 *                        "NAME/c/0/0":[address, offset, length], ...}}
 */
#include "base/arguments.h"
#include "base/checked.h"
#include "base/utf8.h"
#include "model/report.h"
#include "os/parallel.h"
#include "output/document.h"
#include "remote/url.h"
#include "syntax/json_write.h"
#include "zarr/metadata.h"
#include "zarr/names.h"

enum {
    USUAL_CHUNK = 8 << 20,
    REMOTE_THREADS = 16
};

typedef struct referencing {
    const wm_model *model;
    wm_reference_options options;
    wm_report *report;
    wm_arena arena;
    wm_error *error;
    const wm_tensor **tensors;
    size_t count;
    wm_document document;
    wm_zarr_writer writer;
    wm_name_set groups;
    wm_builder path;
    wm_builder flat_name;
    const char *file; /* the latest, and what begins a reference to it */
    wm_builder address;
    uint64_t chunk_count;
} referencing;

static bool has_flag(const referencing *self, uint32_t flag)
{
    return self->options.flags & flag;
}

static wm_dtype array_dtype(const referencing *self, const wm_tensor *tensor)
{
    const wm_dtype_info *type = &wm_dtypes[tensor->dtype];
    if (type->block_values > 1) {
        return has_flag(self, WM_REFERENCES_METADATA_ONLY) ? WM_DTYPE_F32 : tensor->dtype;
    }
    if (has_flag(self, WM_REFERENCES_UNSIGNED) && type->class == WM_CLASS_FLOAT && !type->numpy) {
        return type->block_bytes == 1 ? WM_DTYPE_U8 : WM_DTYPE_U16;
    }
    return tensor->dtype;
}

/* Why a tensor can be no array, or NULL. */
static const char *obstacle(const referencing *self, const wm_tensor *tensor)
{
    if (!wm_zarr_has_dtype(array_dtype(self, tensor))) {
        return wm_tensor_dtype_name(tensor);
    }
    if (has_flag(self, WM_REFERENCES_METADATA_ONLY) || !tensor->bytes) {
        return NULL;
    }
    if (!wm_tensor_is_plain(tensor)) {
        return tensor->kind == &wm_stored_kind ? "strided" : "joined, byte-swapped or computed";
    }
    return tensor->source->type->is_decoded ? "compressed or pickled" : NULL;
}

static wm_status choose_tensors(referencing *self)
{
    const wm_catalog *catalog = &self->model->catalog;
    wm_strings refused = {0};
    self->tensors = ARENA_ARRAY(&self->arena, const wm_tensor *, catalog->entries.count);
    TRY_ALLOC(self->tensors, self->error);
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const wm_tensor *tensor = catalog->entries.items[i].tensor;
        if (wm_any_glob_matches(self->options.drop, self->options.drop_count, tensor->name)) {
            continue;
        }
        self->tensors[self->count++] = tensor;
        if (obstacle(self, tensor)) {
            const char *words = wm_arena_format(&self->arena, "%.80s (%.40s)", tensor->name,
                                                obstacle(self, tensor));
            TRY_ALLOC(words && VECTOR_PUSH(&self->arena, &refused, words), self->error);
        }
    }
    if (!refused.count) {
        return WM_STATUS_OK;
    }
    const char *names = wm_strings_summary(&self->arena, &refused, 4);
    TRY_ALLOC(names, self->error);
    return FAIL(self->error, WM_ERR_UNSUPPORTED,
                "%.200s has tensors that are not plain Zarr values in one run of bytes: %s. Leave "
                "them out with --drop, convert the model to safetensors first, or let "
                "weightmap.zarr.Store decode them.",
                catalog->files.items[0], names);
}

/* Each member of a remote archive takes a request to place, so make those side by side. */
static wm_status place_tensor(void *context, unsigned worker, uint64_t task, wm_error *error)
{
    (void)worker;
    int64_t offset;
    return wm_tensor_offset(((referencing *)context)->tensors[task], &offset, error);
}

static wm_status find_dimensions(const referencing *self, wm_zarr_array *array)
{
    for (size_t i = 0; i < self->options.dimension_count; i++) {
        const wm_pair *rule = &self->options.dimensions[i];
        array->dimensions =
            wm_glob_matches(rule->key, array->tensor->name) ? rule->value : array->dimensions;
    }
    const char *given = array->dimensions;
    size_t count = given && *given;
    for (; given && *given; given++) {
        count += *given == ',';
    }
    if (!given || count == array->tensor->rank) {
        return WM_STATUS_OK;
    }
    return FAIL(self->error, WM_ERR_ARGUMENT,
                "%.200s has shape %s, and '%.200s' names %zu dimensions. Give one name for each.",
                array->tensor->name, wm_shape_words(array->tensor->shape, array->tensor->rank).text,
                array->dimensions, count);
}

static wm_status find_address(referencing *self, const wm_source *source)
{
    const wm_settings *settings = &self->model->settings;
    const char *path = wm_source_path(source);
    if (path == self->file) {
        return WM_STATUS_OK;
    }
    const char *base = self->options.base_url ? self->options.base_url : settings->address;
    if (!base || !settings->folder) {
        return FAIL(self->error, WM_ERR_UNSUPPORTED,
                    "a model in memory has no address to refer to. Save it first.");
    }
    const char *folder = wm_path_join(&self->arena, settings->folder, "");
    TRY_ALLOC(folder, self->error);
    const char *name = path + (wm_starts_with(path, folder) ? strlen(folder) : 0);
    name = wm_url_is_http(base) ? wm_url_encode(&self->arena, name, true) : name;
    const char *address = name ? wm_path_join(&self->arena, base, name) : NULL;
    TRY_ALLOC(address, self->error);
    if (!wm_utf8_valid(address, strlen(address))) {
        return FAIL(self->error, WM_ERR_UNSUPPORTED,
                    "the path %s is not UTF-8, so JSON cannot refer to it. Rename what is not, or "
                    "give the folder another address with --base-url.",
                    address);
    }
    self->file = path;
    self->address.count = 0;
    wm_builder_string(&self->address, "\":[");
    wm_json_write_string(&self->address, wm_text_of(address));
    wm_builder_string(&self->address, ",");
    TRY_ALLOC(!self->address.failed, self->error);
    return WM_STATUS_OK;
}

static void write_chunk_key(referencing *self, const wm_zarr_array *array, uint64_t number)
{
    const wm_tensor *tensor = array->tensor;
    const wm_chunking *cut = &array->chunks;
    uint64_t place[WM_RANK_MAX];
    for (size_t i = tensor->rank; i-- > 0;) {
        uint64_t extent = i < cut->axis    ? (uint64_t)tensor->shape[i]
                          : i == cut->axis ? cut->per_line
                                           : 1;
        place[i] = number % extent;
        number /= extent;
    }
    bool version_2 = self->writer.version_2;
    wm_zarr_begin_key(&self->writer, array->path, !version_2 ? "c" : tensor->rank ? "" : "0");
    for (size_t i = 0; i < tensor->rank; i++) {
        wm_builder_add(self->writer.out, version_2 ? "." : "/", i > 0 || !version_2);
        wm_builder_number(self->writer.out, place[i]);
    }
}

static wm_status write_chunks(referencing *self, const wm_zarr_array *array, uint64_t offset)
{
    const wm_tensor *tensor = array->tensor;
    const wm_chunking *cut = &array->chunks;
    wm_builder *out = self->writer.out;
    uint64_t line_bytes = cut->unit_bytes * (tensor->rank ? (uint64_t)tensor->shape[cut->axis] : 1);
    uint64_t chunk_bytes = cut->unit_bytes * cut->length;
    uint64_t count = tensor->bytes / line_bytes * cut->per_line;
    TRY(find_address(self, tensor->source));
    for (uint64_t i = 0; i < count; i++) {
        write_chunk_key(self, array, i);
        wm_builder_add(out, self->address.items, self->address.count);
        wm_builder_number(out, offset + i / cut->per_line * line_bytes +
                                   i % cut->per_line * chunk_bytes);
        wm_builder_string(out, ",");
        wm_builder_number(out, chunk_bytes);
        wm_builder_string(out, "]");
        TRY(wm_document_drain(&self->document, self->error));
    }
    self->chunk_count += count;
    if (cut->length > 1 && chunk_bytes / 4 > self->options.chunk_bytes) {
        wm_report_warn(
            self->report,
            "%s has chunks of %s: its length has no fitting divisor, and it ends its file",
            tensor->name, wm_size_words(chunk_bytes).text);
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
        size_t number = wm_name_set_add(&self->groups, &self->arena, (wm_text){path.data, at});
        TRY_ALLOC(number != WM_TABLE_ABSENT, self->error);
        if (number == known) {
            TRY(wm_zarr_write_group(&self->writer, (wm_text){path.data, at}, NULL));
        }
    }
    return WM_STATUS_OK;
}

static wm_status name_array(referencing *self, wm_zarr_array *array)
{
    self->flat_name.count = self->path.count = 0;
    wm_zarr_escape(&self->flat_name, wm_tensor_text(array->tensor));
    array->path = array->flat_name = (wm_text){self->flat_name.items, self->flat_name.count};
    TRY_ALLOC(!self->flat_name.failed, self->error);
    if (!has_flag(self, WM_REFERENCES_NESTED)) {
        return WM_STATUS_OK;
    }
    wm_zarr_nest(&self->path, &self->model->catalog, wm_tensor_text(array->tensor));
    TRY_ALLOC(!self->path.failed, self->error);
    array->path = (wm_text){self->path.items, self->path.count};
    return write_parents(self, array->path);
}

static wm_status write_tensor(referencing *self, const wm_tensor *tensor)
{
    wm_zarr_array array = {.tensor = tensor, .dtype = array_dtype(self, tensor)};
    bool has_chunks = tensor->bytes && !has_flag(self, WM_REFERENCES_METADATA_ONLY);
    int64_t offset = 0;
    if (has_chunks) {
        TRY(wm_tensor_offset(tensor, &offset, self->error));
    }
    uint64_t room = has_chunks
                        ? wm_source_file(tensor->source)->size - (uint64_t)offset - tensor->bytes
                        : UINT64_MAX;
    array.chunks = wm_choose_chunks(tensor, wm_dtypes[array.dtype].block_bytes,
                                    self->options.chunk_bytes, room);
    TRY(find_dimensions(self, &array));
    TRY(name_array(self, &array));
    TRY(wm_zarr_write_array(&self->writer, &array));
    return has_chunks ? write_chunks(self, &array, (uint64_t)offset)
                      : wm_document_drain(&self->document, self->error);
}

static wm_status check_options(referencing *self)
{
    const uint32_t known =
        WM_REFERENCES_NESTED | WM_REFERENCES_UNSIGNED | WM_REFERENCES_METADATA_ONLY;
    wm_reference_options *options = &self->options;
    REQUIRE(wm_strings_given(options->drop, options->drop_count), "a glob", self->error);
    REQUIRE(wm_keys_given(options->dimensions, options->dimension_count), "a glob", self->error);
    if (!options->zarr_format) {
        options->zarr_format = 3;
    }
    if (!options->chunk_bytes) {
        options->chunk_bytes = USUAL_CHUNK;
    }
    if (options->flags & ~known || options->zarr_format < 2 || options->zarr_format > 3) {
        return FAIL(self->error, WM_ERR_ARGUMENT,
                    "the Zarr format must be 2 or 3, and every flag a known one");
    }
    for (size_t i = 0; i < options->drop_count + options->dimension_count; i++) {
        bool drops = i < options->drop_count;
        const char *glob =
            drops ? options->drop[i] : options->dimensions[i - options->drop_count].key;
        if (!wm_catalog_any_matches(&self->model->catalog, glob)) {
            wm_report_warn(self->report, "--%s '%s' matches no tensor", drops ? "drop" : "dims",
                           glob);
        }
    }
    return WM_STATUS_OK;
}

static wm_status run(referencing *self, const wm_destination *to,
                     const wm_reference_options *options)
{
    const wm_store *store = self->model->settings.store;
    TRY(wm_options_copy(&self->options, sizeof self->options, options, self->error));
    TRY(check_options(self));
    TRY(choose_tensors(self));
    bool is_distant = store && store->is_remote && !has_flag(self, WM_REFERENCES_METADATA_ONLY);
    if (is_distant) {
        TRY(wm_parallel(self->count, REMOTE_THREADS, place_tensor, self, self->error));
    }

    self->path = self->flat_name = self->address = (wm_builder){.arena = &self->arena};
    self->writer = (wm_zarr_writer){.out = &self->document.text,
                                    .scratch = self->path,
                                    .version_2 = self->options.zarr_format == 2,
                                    .error = self->error};
    wm_guard *guard;
    TRY(wm_guard_new(self->report, false, &guard, self->error));
    TRY(wm_document_open(&self->document, &self->arena, guard, to, "{\"version\":1,\"refs\":{"));
    TRY(wm_zarr_write_group(&self->writer, wm_text_of(""), &self->model->metadata));
    for (size_t i = 0; i < self->count; i++) {
        TRY(write_tensor(self, self->tensors[i]));
    }
    wm_builder_string(&self->document.text, "\n}}\n");
    TRY(wm_document_close(&self->document, self->error));
    wm_report_set(self->report, "array_count", wm_uint_value(self->count));
    wm_report_set(self->report, "chunk_count", wm_uint_value(self->chunk_count));
    wm_report_set(self->report, "size_bytes", wm_uint_value(self->document.size));
    return wm_guard_commit(guard);
}

wm_status wm_model_write_references(const wm_model *model, const wm_destination *to,
                                    const wm_reference_options *options, wm_report **report,
                                    wm_error *error)
{
    referencing self = {.model = model, .error = error};
    wm_status status = wm_report_start(model, &self.report, error);
    if (!status) {
        status = run(&self, to, options);
    }
    wm_arena_free(&self.arena);
    return wm_report_finish(self.report, status, report, error);
}
