/* Chooses the tensors that become arrays, and their dtypes. */
#include "zarr/dataset.h"

#include "base/arguments.h"
#include "catalog/title.h"
#include "zarr/metadata.h"

enum {
    DEFAULT_CHUNK_BYTES = 8 << 20
};

static wm_dtype array_dtype(const wm_zarr_dataset *self, const wm_tensor *tensor)
{
    const wm_dtype_info *type = &wm_dtypes[tensor->dtype];
    bool is_decoded = type->block_values > 1 && wm_zarr_has_flag(self, WM_REFERENCES_METADATA_ONLY);
    if (self->options.dtype && (is_decoded || type->class == WM_CLASS_FLOAT)) {
        return self->options.dtype;
    }
    if (type->block_values > 1) {
        return is_decoded ? WM_DTYPE_F32 : tensor->dtype;
    }
    if (wm_zarr_has_flag(self, WM_REFERENCES_UNSIGNED) && type->class == WM_CLASS_FLOAT &&
        !type->numpy) {
        return type->block_bytes == 1 ? WM_DTYPE_U8 : WM_DTYPE_U16;
    }
    return tensor->dtype;
}

/* Why a tensor cannot be a Zarr array, or NULL. */
static const char *obstacle(const wm_zarr_dataset *self, const wm_tensor *tensor)
{
    if (!wm_zarr_has_dtype(array_dtype(self, tensor))) {
        return wm_tensor_dtype_name(tensor);
    }
    if (wm_zarr_has_flag(self, WM_REFERENCES_METADATA_ONLY) || !tensor->bytes) {
        return NULL;
    }
    if (!wm_tensor_is_plain(tensor)) {
        return tensor->kind == &wm_stored_kind ? "strided" : "joined, byte-swapped or computed";
    }
    return tensor->source->type->is_decoded ? "compressed or pickled" : NULL;
}

static wm_status choose_tensors(wm_zarr_dataset *self, size_t checkpoint)
{
    const wm_catalog *catalog = &self->checkpoints.items[checkpoint]->catalog;
    wm_strings refused = {0};
    wm_zarr_member *members = ARENA_ARRAY(self->arena, wm_zarr_member, catalog->entries.count);
    TRY_ALLOC(members && VECTOR_RESERVE(self->arena, &self->arrays, catalog->entries.count),
              self->error);
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const wm_tensor *tensor = catalog->entries.items[i].tensor;
        if (wm_any_glob_matches(self->options.drop, self->options.drop_count, tensor->name)) {
            continue;
        }
        members[i] = (wm_zarr_member){tensor, checkpoint};
        self->arrays.items[self->arrays.count++] =
            (wm_zarr_array){.name = wm_tensor_text(tensor),
                            .members = &members[i],
                            .member_count = 1,
                            .dtype = array_dtype(self, tensor)};
        if (obstacle(self, tensor)) {
            const char *description =
                wm_arena_format(self->arena, "%s (%s)", tensor->name, obstacle(self, tensor));
            TRY_ALLOC(description && VECTOR_PUSH(self->arena, &refused, description), self->error);
        }
    }
    if (!refused.count) {
        return WM_STATUS_OK;
    }
    return FAIL(self->error, WM_ERR_UNSUPPORTED,
                "%s has tensors that are not plain Zarr values in one run of bytes: %s. Leave "
                "them out with --drop, convert the model to safetensors first, or let "
                "weightmap.zarr.Store decode them.",
                wm_catalog_title(catalog), wm_format_names(&refused, 4).text);
}

static wm_status check_options(wm_zarr_dataset *self)
{
    const uint32_t known = WM_REFERENCES_NESTED | WM_REFERENCES_UNSIGNED |
                           WM_REFERENCES_METADATA_ONLY | WM_REFERENCES_STACK_LAYERS |
                           WM_REFERENCES_STACK_STEPS | WM_REFERENCES_SHARED_DIMENSIONS;
    wm_reference_options *options = &self->options;
    REQUIRE(wm_strings_given(options->drop, options->drop_count), "a glob", self->error);
    REQUIRE(wm_keys_given(options->dimensions, options->dimension_count), "a glob", self->error);
    if (!options->zarr_format) {
        options->zarr_format = 3;
    }
    if (!options->chunk_bytes) {
        options->chunk_bytes = DEFAULT_CHUNK_BYTES;
    }
    if (options->flags & ~known || options->zarr_format < 2 || options->zarr_format > 3) {
        return FAIL(self->error, WM_ERR_ARGUMENT,
                    "the Zarr format must be 2 or 3, and every flag a known one");
    }
    if (options->other_count && !(options->flags & WM_REFERENCES_STACK_STEPS)) {
        return FAIL(self->error, WM_ERR_ARGUMENT,
                    "several checkpoints make one dataset only with --stack step.");
    }
    wm_dtype dtype = options->dtype;
    if (dtype && !(options->flags & WM_REFERENCES_METADATA_ONLY && wm_dtype_name(dtype) &&
                   wm_is_float(dtype) && wm_zarr_has_dtype(dtype))) {
        return FAIL(self->error, WM_ERR_ARGUMENT,
                    "--dtype takes a float dtype such as F32, for a store that reads the chunks "
                    "itself.");
    }
    return WM_STATUS_OK;
}

static bool matches_any(const wm_zarr_dataset *self, const char *glob, bool of_arrays)
{
    bool matches = false;
    for (size_t i = 0; !matches && i < self->checkpoints.count; i++) {
        matches = wm_catalog_any_matches(&self->checkpoints.items[i]->catalog, glob);
    }
    for (size_t i = 0; of_arrays && !matches && i < self->arrays.count; i++) {
        matches = wm_glob_matches(glob, self->arrays.items[i].name.data);
    }
    return matches;
}

static void warn_of_idle_globs(const wm_zarr_dataset *self)
{
    const wm_reference_options *options = &self->options;
    for (size_t i = 0; i < options->drop_count; i++) {
        if (!matches_any(self, options->drop[i], false)) {
            wm_report_diagnose(self->report, WM_CODE_IDLE_OPTION, "--drop '%s' matches no tensor",
                               options->drop[i]);
        }
    }
    for (size_t i = 0; i < options->dimension_count; i++) {
        if (!matches_any(self, options->dimensions[i].key, true)) {
            wm_report_diagnose(self->report, WM_CODE_IDLE_OPTION, "--dims '%s' matches no tensor",
                               options->dimensions[i].key);
        }
    }
}

/* References give the bytes as they lie, so only their reader can widen the values. */
static void note_narrow_floats(const wm_zarr_dataset *self)
{
    if (wm_zarr_has_flag(self, WM_REFERENCES_METADATA_ONLY)) {
        return;
    }
    for (size_t i = 0; i < self->arrays.count; i++) {
        wm_dtype dtype = self->arrays.items[i].dtype;
        if (wm_is_float(dtype) && !wm_dtypes[dtype].numpy) {
            wm_report_diagnose(self->report, WM_CODE_NARROW_FLOATS,
                               "NumPy and Dask add up %s values in that type; cast them to float32 "
                               "before a sum",
                               wm_dtype_name(dtype));
            return;
        }
    }
}

wm_status wm_zarr_describe(wm_zarr_dataset *dataset, const wm_model *model,
                           const wm_reference_options *options)
{
    wm_error *error = dataset->error;
    TRY(wm_options_copy(&dataset->options, sizeof dataset->options, options, error));
    TRY(check_options(dataset));
    TRY_ALLOC(VECTOR_PUSH(dataset->arena, &dataset->checkpoints, model), error);
    for (size_t i = 0; i < dataset->options.other_count; i++) {
        const wm_model *const *others = dataset->options.others;
        REQUIRE(others && others[i], "a checkpoint", error);
        TRY_ALLOC(VECTOR_PUSH(dataset->arena, &dataset->checkpoints, others[i]), error);
    }
    for (size_t i = 0; i < dataset->checkpoints.count; i++) {
        TRY(choose_tensors(dataset, i));
    }
    TRY(wm_zarr_stack(dataset));
    warn_of_idle_globs(dataset);
    note_narrow_floats(dataset);
    return wm_zarr_name_dimensions(dataset);
}
