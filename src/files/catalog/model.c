/* A model's creation and accessors. */
#include "catalog/model.h"

#include <stdlib.h>

#include "base/arguments.h"
#include "base/sort.h"

/* A release names these in the command that it shows. */
static wm_status keep_locations(wm_open_options *options, wm_arena *arena, wm_error *error)
{
    size_t count = options->lora_count;
    REQUIRE(wm_strings_given(options->loras, count), "an adapter's location", error);
    TRY_ALLOC(!options->root || (options->root = wm_arena_string(arena, options->root)), error);
    if (!count) {
        return WM_STATUS_OK;
    }
    const char **loras = ARENA_ARRAY(arena, const char *, count);
    double *scales = ARENA_ARRAY(arena, double, count);
    TRY_ALLOC(loras && scales, error);
    for (size_t i = 0; i < count; i++) {
        loras[i] = wm_arena_string(arena, options->loras[i]);
        scales[i] = options->lora_scales ? options->lora_scales[i] : 1;
        TRY_ALLOC(loras[i], error);
    }
    options->loras = loras;
    options->lora_scales = scales;
    return WM_STATUS_OK;
}

static wm_status configure(wm_model *model, const wm_open_options *options, wm_error *error)
{
    const uint32_t known = WM_OPEN_SINGLE | WM_OPEN_PARTIAL | WM_OPEN_STRICT | WM_OPEN_NO_MMAP |
                           WM_OPEN_DEQUANTIZE | WM_OPEN_ANONYMOUS | WM_OPEN_STANDARD;
    wm_settings *settings = &model->settings;
    TRY(wm_options_copy(&settings->options, sizeof settings->options, options, error));
    if (settings->options.flags & WM_OPEN_COMMAND_LINE_WORDING) {
        model->owner.wording = WM_WORDING_COMMAND_LINE;
    } else if (settings->options.flags & WM_OPEN_PYTHON_WORDING) {
        model->owner.wording = WM_WORDING_PYTHON;
    }
    model->owner.is_direct = settings->options.flags & WM_OPEN_DIRECT;
    /* The remaining flags affect the tensors, and a resumed split compares them. */
    settings->options.flags &=
        ~(uint32_t)(WM_OPEN_DIRECT | WM_OPEN_COMMAND_LINE_WORDING | WM_OPEN_PYTHON_WORDING);
    if (settings->options.flags & ~known) {
        return FAIL(error, WM_ERR_ARGUMENT, "unknown flag for opening a model");
    }
    if (settings->options.lora_count) {
        settings->options.flags |= WM_OPEN_DEQUANTIZE;
    }
    const wm_limit *limits = settings->options.limits;
    for (size_t i = 0; i < settings->options.limit_count; i++) {
        REQUIRE(limits && limits[i].name, "the name of a limit", error);
    }
    /* The codes are copied, as jobs read them after the caller's strings are freed. */
    wm_strings allowed = {0};
    TRY(wm_read_allowed(&model->owner.arena, settings->options.allow, settings->options.allow_count,
                        &allowed, error));
    settings->options.allow = allowed.items;
    TRY(keep_locations(&settings->options, &model->owner.arena, error));
    settings->owner = &model->owner;
    settings->hash_key = wm_hash_new_key();
    model->owner.inputs = wm_inputs_new(&model->owner.arena);
    TRY_ALLOC(model->owner.inputs, error);
    model->owner.threads = settings->options.threads;
    model->owner.may_map = !(settings->options.flags & WM_OPEN_NO_MMAP) && !model->owner.is_direct;
    model->catalog = (wm_catalog){.settings = settings, .arena = &model->owner.arena};
    model->owner.allows_outside_links = wm_catalog_allows(&model->catalog, WM_CODE_OUTSIDE_LINK);
    return wm_limits_init(&settings->limits, limits, settings->options.limit_count, error);
}

static void release_config(void *model)
{
    wm_owner *config = atomic_load(&((wm_model *)model)->config);
    if (config) {
        wm_owner_release(config);
    }
}

wm_model *wm_model_alloc(void)
{
    wm_model *model = wm_owner_new(sizeof *model);
    if (model && !wm_arena_defer(&model->owner.arena, release_config, model)) {
        wm_model_release(model);
        return NULL;
    }
    return model;
}

wm_status wm_model_new(const wm_open_options *options, wm_model **model, wm_error *error)
{
    REQUIRE(model, "the place for the model", error);
    *model = wm_model_alloc();
    TRY_ALLOC(*model, error);
    wm_status status = configure(*model, options, error);
    if (status) {
        wm_reword_error(status, error, (*model)->owner.wording);
        wm_model_release(*model);
        *model = NULL;
    }
    return status;
}

void wm_model_release(wm_model *model)
{
    if (model) {
        wm_owner_release(&model->owner);
    }
}

wm_status wm_record_folder(const wm_model *model, wm_error *error)
{
    const wm_settings *settings = &model->settings;
    if (!settings->store || settings->store->is_remote) {
        return WM_STATUS_OK;
    }
    return wm_inputs_mark(settings->owner->inputs, settings->address, WM_INPUT_FOLDER, error);
}

const char *wm_model_format(const wm_model *model)
{
    return model ? model->catalog.format : NULL;
}

const char *wm_model_location(const wm_model *model)
{
    return model ? model->settings.location : NULL;
}

static const char *string_at(const wm_strings *strings, size_t index)
{
    return index < strings->count ? strings->items[index] : NULL;
}

size_t wm_model_file_count(const wm_model *model)
{
    return model ? model->catalog.files.count : 0;
}

const char *wm_model_file(const wm_model *model, size_t index)
{
    return model ? string_at(&model->catalog.files, index) : NULL;
}

size_t wm_model_diagnostic_count(const wm_model *model)
{
    return model ? model->catalog.diagnostics.count : 0;
}

const wm_diagnostic *wm_model_diagnostic(const wm_model *model, size_t index)
{
    return index < wm_model_diagnostic_count(model) ? &model->catalog.diagnostics.items[index]
                                                    : NULL;
}

size_t wm_model_warning_count(const wm_model *model)
{
    return model ? model->warnings.count : 0;
}

const char *wm_model_warning(const wm_model *model, size_t index)
{
    return model ? string_at(&model->warnings, index) : NULL;
}

size_t wm_model_global_count(const wm_model *model)
{
    return model ? model->catalog.globals.count : 0;
}

const char *wm_model_global(const wm_model *model, size_t index)
{
    return model ? string_at(&model->catalog.globals, index) : NULL;
}

const wm_value *wm_model_metadata(const wm_model *model)
{
    return model ? &model->metadata : NULL;
}

size_t wm_model_tensor_count(const wm_model *model)
{
    return model ? model->catalog.entries.count : 0;
}

const wm_tensor *wm_model_tensor(const wm_model *model, size_t index)
{
    return model && index < model->catalog.entries.count
               ? model->catalog.entries.items[index].tensor
               : NULL;
}

const wm_tensor *wm_model_find(const wm_model *model, const char *name)
{
    return model && name ? wm_catalog_named(&model->catalog, name) : NULL;
}

uint64_t wm_model_bytes(const wm_model *model)
{
    if (!model) {
        return 0;
    }
    uint64_t bytes = 0;
    for (size_t i = 0; i < model->catalog.entries.count; i++) {
        const wm_tensor *tensor = model->catalog.entries.items[i].tensor;
        bytes += tensor->tied_to ? 0 : tensor->bytes;
    }
    return bytes;
}

static int compare_names(const void *a, const void *b, const void *skip)
{
    return wm_natural_compare(wm_tensor_text(a), wm_tensor_text(b), *(const size_t *)skip);
}

void wm_sort_by_name(const wm_tensor **tensors, size_t count, size_t skip, const void **spare)
{
    wm_sort((const void **)tensors, count, spare, compare_names, &skip);
}

wm_status wm_catalog_sort(wm_catalog *catalog, wm_error *error)
{
    size_t count = catalog->entries.count;
    const wm_tensor **tensors = ARENA_ARRAY(catalog->arena, const wm_tensor *, 2 * (uint64_t)count);
    TRY_ALLOC(tensors, error);
    for (size_t i = 0; i < count; i++) {
        tensors[i] = catalog->entries.items[i].tensor;
    }
    wm_sort_by_name(tensors, count, 0, (const void **)tensors + count);
    catalog->entries.count = 0;
    for (size_t i = 0; i < count; i++) {
        TRY(wm_catalog_append(catalog, (wm_tensor *)tensors[i], error));
    }
    return wm_catalog_index(catalog, error);
}

wm_status wm_model_select(const wm_model *model, const char *const *globs, size_t glob_count,
                          const wm_tensor **tensors, size_t *count, wm_error *error)
{
    REQUIRE(count, "the place for the count", error);
    *count = 0;
    REQUIRE(model, "the model", error);
    REQUIRE(tensors || !model->catalog.entries.count, "the place for the tensors", error);
    REQUIRE(wm_strings_given(globs, glob_count), "a glob", error);
    for (size_t i = 0; i < model->catalog.entries.count; i++) {
        const wm_tensor *tensor = model->catalog.entries.items[i].tensor;
        if (!glob_count || wm_any_glob_matches(globs, glob_count, tensor->name)) {
            tensors[(*count)++] = tensor;
        }
    }
    const void **spare = malloc((*count + 1) * sizeof *spare);
    TRY_ALLOC(spare, error);
    wm_sort_by_name(tensors, *count, 0, spare);
    free(spare);
    return WM_STATUS_OK;
}

static void release_model(void *model)
{
    wm_model_release(model);
}

bool wm_model_defer(wm_arena *arena, wm_model *model)
{
    return wm_arena_defer(arena, release_model, model);
}

wm_status wm_list_warnings(wm_model *model, wm_error *error)
{
    for (size_t i = 0; i < model->catalog.diagnostics.count; i++) {
        const wm_diagnostic *each = &model->catalog.diagnostics.items[i];
        if (each->level == WM_LEVEL_WARNING) {
            TRY_ALLOC(VECTOR_PUSH(model->catalog.arena, &model->warnings, each->message), error);
        }
    }
    return WM_STATUS_OK;
}
