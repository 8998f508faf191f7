/* Applies the options that reshape a model, and makes the checks that need all of it. */
#include "open/finish.h"

#include "adapter/adapter.h"
#include "base/checked.h"
#include "catalog/title.h"
#include "gguf/standard.h"
#include "scheme/scheme.h"

/* A split GGUF says how large its set is, which catches renamed and mixed-up files. */
static wm_status check_split(wm_catalog *catalog, const wm_value *metadata, wm_error *error)
{
    uint64_t files = wm_value_uint(wm_value_find(metadata, "split.count"));
    uint64_t tensors = wm_value_uint(wm_value_find(metadata, "split.tensors.count"));
    if (!wm_format_has(catalog, WM_FORMAT_GGUF_KEYS) || files <= 1 || catalog->incomplete ||
        wm_catalog_has_flag(catalog, WM_OPEN_SINGLE)) {
        return WM_STATUS_OK;
    }
    if (catalog->files.count < files && catalog->entries.count != tensors) {
        return wm_catalog_missing(catalog, error,
                                  "%s is one of %" PRIu64
                                  " files, and the others cannot be found unless all are named "
                                  "like NAME-00001-of-%05" PRIu64 ".gguf",
                                  catalog->files.items[0], files, files);
    }
    if (catalog->entries.count < tensors) {
        return wm_catalog_missing(catalog, error,
                                  "the set of %s has %zu of its %" PRIu64 " tensors",
                                  catalog->files.items[0], catalog->entries.count, tensors);
    }
    return WM_STATUS_OK;
}

static wm_status check_share(wm_catalog *catalog, const wm_value *metadata, wm_error *error)
{
    const char *node = wm_find_string(metadata, WM_SHARE_NODE);
    const char *layers = wm_find_string(metadata, WM_SHARE_LAYERS);
    if (!node || !layers || wm_catalog_has_flag(catalog, WM_OPEN_PARTIAL)) {
        return WM_STATUS_OK;
    }
    const char *comma = strrchr(layers, ',');
    if (comma) {
        layers = wm_arena_format(catalog->arena, "%.*s to %s", (int)strcspn(layers, ","), layers,
                                 comma + 1);
        TRY_ALLOC(layers, error);
    }
    return wm_catalog_diagnose(catalog, WM_CODE_SHARE, error,
                               "%s is no whole model, but the share of node '%s', with %s. Pass "
                               "--partial if that is what you want.",
                               wm_catalog_title(catalog), node, *layers ? layers : "no layers");
}

static wm_status fail_no_root(wm_catalog *catalog, const char *root, wm_error *error)
{
    wm_name_set seen = {0};
    wm_strings roots = {0};
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const char *name = catalog->entries.items[i].tensor->name;
        wm_text first = {name, strcspn(name, ".")};
        TRY_ALLOC(wm_strings_add_once(catalog->arena, &roots, &seen, first), error);
    }
    return FAIL(error, WM_ERR_FORMAT, "%s has no tensor under '%s'. Its names begin with: %s",
                wm_catalog_title(catalog), root, wm_format_names(&roots, 10).text);
}

static wm_status keep_root(wm_catalog *catalog, const char *root, wm_error *error)
{
    size_t size = strlen(root) - wm_ends_with(root, ".");
    size_t count = catalog->entries.count;
    catalog->entries.count = 0;
    catalog->thinned = true;
    for (size_t i = 0; i < count; i++) {
        wm_tensor *tensor = catalog->entries.items[i].tensor;
        if (strncmp(tensor->name, root, size) == 0 && tensor->name[size] == '.') {
            tensor->name += size + 1;
            tensor->name_size -= (uint32_t)size + 1;
            TRY(wm_catalog_append(catalog, tensor, error));
        }
    }
    if (catalog->entries.count) {
        return WM_STATUS_OK;
    }
    catalog->entries.count = count;
    return fail_no_root(catalog, root, error);
}

static bool is_placeholder(const wm_catalog *catalog, size_t position)
{
    const wm_tensor *tensor = catalog->entries.items[position].tensor;
    return tensor->rank == 1 && tensor->shape[0] == 0;
}

/* DeepSpeed's ZeRO-3 leaves an empty vector in the place of each weight, except the smallest. */
static wm_status check_gathered(wm_catalog *catalog, wm_error *error)
{
    enum {
        SAMPLES = 64
    };
    size_t count = catalog->entries.count;
    size_t sampled = 0;
    size_t placeholders = 0;
    for (size_t i = 0; i < count; i += count / SAMPLES + 1, sampled++) {
        placeholders += is_placeholder(catalog, i);
    }
    if (placeholders < 2 || 2 * placeholders <= sampled) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(catalog, WM_CODE_NO_VALUES, error,
                               "the weights of %s have shape [0], as when ZeRO-3 saves without "
                               "gathering them; open DeepSpeed's folder global_stepN instead",
                               wm_catalog_title(catalog));
}

static wm_status check_direct(wm_catalog *catalog, wm_error *error)
{
    for (size_t i = 0; i < catalog->sources.count; i++) {
        const wm_source *file = catalog->sources.items[i];
        if (!file->is_direct) {
            return wm_catalog_diagnose(
                catalog, WM_CODE_IDLE_OPTION, error, "--direct has no effect on %s, %s", file->name,
                file->on_disk && !file->path
                    ? "whose file system refuses direct reads: the cache is used"
                    : "which is no local file");
        }
    }
    return WM_STATUS_OK;
}

static wm_status finish(wm_model *model, wm_error *error)
{
    wm_catalog *catalog = &model->catalog;
    const wm_store *store = model->settings.store;
    const char *root = model->settings.options.root;
    if (catalog->pipeline) {
        TRY(wm_join_pipeline(model, &root, error));
    }
    /* A remote store may have served a file from a local cache. */
    for (size_t i = 0; store && store->is_remote && i < catalog->sources.count; i++) {
        TRY(wm_inputs_add(model->owner.inputs, catalog->sources.items[i], error));
    }
    model->metadata = wm_object_value(&catalog->metadata);
    TRY(check_split(catalog, &model->metadata, error));
    TRY(check_share(catalog, &model->metadata, error));
    if (root && *root) {
        TRY(keep_root(catalog, root, error));
    }
    TRY(wm_catalog_index(catalog, error));
    if (!catalog->pipeline) {
        TRY(wm_resolve_schemes(catalog, error));
    }
    wm_catalog_repair_ties(catalog);
    TRY(check_gathered(catalog, error));
    if (model->owner.is_direct) {
        TRY(check_direct(catalog, error));
    }
    TRY(wm_merge_adapters(model, error));
    if (wm_catalog_has_flag(catalog, WM_OPEN_STANDARD)) {
        TRY(wm_standardise(model, error));
    }
    wm_store_warning_reader warnings = {.warnings = store ? store->warnings : NULL};
    TRY_ALLOC(wm_store_warnings_collect(&warnings, catalog->arena, &catalog->diagnostics), error);
    return wm_list_warnings(model, error);
}

wm_status wm_model_finish(wm_model **model, wm_status status, wm_error *error)
{
    if (!status) {
        status = finish(*model, error);
    }
    if (status) {
        wm_reword_error(status, error, (*model)->owner.wording);
        wm_model_release(*model);
        *model = NULL;
    }
    return status;
}
