/* Resolves a location to its files, and makes a model of them. */
#include "open/open.h"

#include "assemble/distributed.h"
#include "assemble/parallel_sets.h"
#include "assemble/shards.h"
#include "base/arguments.h"
#include "catalog/pipeline.h"
#include "catalog/sidecar.h"
#include "format/format.h"
#include "open/claim.h"
#include "open/finish.h"
#include "open/other_saves.h"
#include "os/watch.h"
#include "remote/remote.h"
#include "remote/snapshot.h"

static bool looks_like_json(const wm_head *head)
{
    /* Byte-order marks and UTF-16's zeros may come first. */
    static const char skipped[] = " \t\r\n\xEF\xBB\xBF\xFE\xFF";
    size_t at = 0;
    while (at < head->size && at < 16 && memchr(skipped, head->bytes[at], sizeof skipped)) {
        at++;
    }
    return head->bytes[at] == '{';
}

/* Sets *found if the index of that name exists and lists `member`. */
static wm_status try_index(const wm_catalog *catalog, const char *name, const char *member,
                           wm_index *index, bool *found, wm_error *error)
{
    wm_source *source;
    TRY(wm_sidecar_open(catalog->settings, catalog->arena, name, &source, error));
    if (!source) {
        return WM_STATUS_OK;
    }
    TRY(wm_index_read(catalog->settings, catalog->arena, source, false, index, error));
    *found = wm_name_set_has(&index->files, wm_text_of(member));
    return WM_STATUS_OK;
}

/* Looks for the index that lists `member`: first under the name that it should have. */
static wm_status find_index(wm_catalog *catalog, const wm_folder *folder, const char *member,
                            wm_index *index, bool *found, wm_error *error)
{
    const char *own = "";
    wm_numbered numbered;
    if (wm_parse_numbered(member, &numbered)) {
        own = wm_numbered_index_name(catalog->arena, &numbered);
        TRY_ALLOC(own, error);
        TRY(try_index(catalog, own, member, index, found, error));
        if (!*found && index->source) {
            TRY(wm_catalog_diagnose(catalog, WM_CODE_STALE_INDEX, error,
                                    "%s is stale: it does not name %s", index->source->name,
                                    member));
        }
    }
    for (size_t i = 0; !*found && i < folder->names.count; i++) {
        const char *name = folder->names.items[i];
        if (!wm_is_index_name(name) || !wm_same_file_format(name, member) ||
            strcmp(name, own) == 0) {
            continue;
        }
        wm_error problem;
        wm_status status = try_index(catalog, name, member, index, found, &problem);
        if (status == WM_ERR_MEMORY || status == WM_ERR_CANCELLED) {
            return wm_pass_on(status, &problem, error);
        }
        if (status) {
            TRY(wm_catalog_diagnose(catalog, WM_CODE_MAYBE_INCOMPLETE, error,
                                    "%s may be one shard of several, but %s", member,
                                    problem.message));
        }
    }
    return WM_STATUS_OK;
}

/* Opens a file with all that belongs to it. *by_index is set to the index, if one was used. */
static wm_status open_with_siblings(wm_catalog *catalog, const wm_folder *folder, wm_source *source,
                                    const char *name, const char **by_index, wm_error *error)
{
    wm_head head;
    TRY(wm_read_head(source, &head, error));
    wm_index index = {0};
    bool indexed = !wm_format_of(source, &head) && looks_like_json(&head);
    if (indexed) {
        TRY(wm_index_read(catalog->settings, catalog->arena, source, false, &index, error));
    } else if (wm_catalog_has_flag(catalog, WM_OPEN_SINGLE)) {
        return wm_describe(catalog, source, &head, error);
    } else {
        TRY(find_index(catalog, folder, name, &index, &indexed, error));
    }
    if (indexed) {
        *by_index = wm_path_name(index.source->name);
        return wm_open_indexed(catalog, folder, &index, error);
    }
    if (wm_is_safetensors_rank(name)) {
        return wm_safetensors_ranks_claimant.open(catalog, folder, error);
    }
    bool is_joined;
    TRY(wm_join_rank_files(catalog, folder, source, name, &is_joined, error));
    if (is_joined) {
        return WM_STATUS_OK;
    }
    wm_numbered numbered;
    if (wm_parse_numbered(name, &numbered)) {
        return wm_open_numbered(catalog, folder, name, error);
    }
    TRY(wm_describe(catalog, source, &head, error));
    return wm_join_parallel_set(catalog, folder, name, error);
}

wm_status wm_open_weight_files(wm_catalog *catalog, const wm_folder *folder, wm_error *error)
{
    const char *name;
    wm_source *source;
    TRY(wm_folder_choose(catalog, folder, &name, error));
    TRY(wm_folder_open(catalog, folder, name, &source, error));
    const char *chosen = name;
    TRY(open_with_siblings(catalog, folder, source, name, &chosen, error));
    if (wm_strings_contain(&folder->others, WM_PIPELINE_INDEX)) {
        TRY(wm_catalog_diagnose(
            catalog, WM_CODE_OTHER_WEIGHTS, error,
            "using %s; for the diffusers pipeline beside it, name its " WM_PIPELINE_INDEX, chosen));
    }
    TRY(wm_check_for_newer(catalog, folder, chosen, error));
    return wm_note_unused_weights(catalog, folder, chosen, error);
}

static wm_status open_folder(wm_catalog *catalog, const char *path, wm_error *error)
{
    if (wm_catalog_has_flag(catalog, WM_OPEN_SINGLE)) {
        return FAIL(error, WM_ERR_ARGUMENT, "%s is a folder. With --single, name one file.", path);
    }
    wm_folder folder;
    TRY(wm_folder_list(catalog, path, &folder, error));
    const wm_claimant *claim = wm_claim_of_folder(&folder);
    if (claim) {
        return claim->open(catalog, &folder, error);
    }
    return wm_open_weight_files(catalog, &folder, error);
}

static wm_status open_file(wm_catalog *catalog, const char *path, wm_error *error)
{
    const wm_store *store = catalog->settings->store;
    wm_source *source;
    TRY(store->open(store, catalog->arena, path, &source, error));
    wm_folder folder = {.path = catalog->settings->folder};
    /* A file can be readable where its folder cannot be listed. Numbered sets need no listing. */
    if (!wm_catalog_has_flag(catalog, WM_OPEN_SINGLE) && !store->lists_on_request &&
        wm_folder_list(catalog, folder.path, &folder, NULL) == WM_ERR_MEMORY) {
        return FAIL_MEMORY(error);
    }
    const wm_claimant *claim = wm_claim_of_marker(wm_path_name(path));
    if (claim) {
        return claim->open(catalog, &folder, error);
    }
    const char *index_name = NULL;
    TRY(open_with_siblings(catalog, &folder, source, wm_path_name(path), &index_name, error));
    if (index_name) {
        return wm_note_unused_weights(catalog, &folder, index_name, error);
    }
    return WM_STATUS_OK;
}

static wm_status open_path(wm_model *model, const wm_store *store, const char *path,
                           wm_error *error)
{
    wm_catalog *catalog = &model->catalog;
    bool is_local = store == wm_local_store();
    if (is_local) {
        uint32_t flags =
            model->settings.options.flags | (model->owner.is_direct ? WM_OPEN_DIRECT : 0);
        TRY(wm_anchor_local_store(catalog->arena, model->owner.inputs, flags, &store, error));
    }
    bool is_folder;
    TRY(store->is_folder(store, path, &is_folder, error));
    model->settings.store = store;
    model->settings.folder =
        is_folder ? wm_arena_string(catalog->arena, path) : wm_path_folder(catalog->arena, path);
    model->settings.location = wm_arena_string(catalog->arena, path);
    TRY_ALLOC(model->settings.folder && model->settings.location, error);
    if (store->address) {
        TRY(store->address(store, catalog->arena, model->settings.folder, &model->settings.address,
                           error));
    }
    if (is_local) {
        TRY(wm_use_snapshot_listing(&model->settings, catalog->arena, error));
    }
    if (is_folder) {
        TRY(open_folder(catalog, path, error));
    } else {
        TRY(open_file(catalog, path, error));
    }
    if (catalog->sidecar_folder) {
        model->settings.folder = catalog->sidecar_folder;
    }
    if (catalog->files.count == 1 && catalog->sources.count == 1) {
        return wm_inputs_mark(model->owner.inputs, catalog->sources.items[0]->on_disk,
                              WM_INPUT_WHOLE, error);
    }
    return WM_STATUS_OK;
}

static wm_status open_memory(wm_catalog *catalog, const void *data, size_t size, wm_error *error)
{
    REQUIRE(data || !size, "the data", error);
    wm_source *source = wm_memory_source(catalog->arena, "the model in memory", data, size);
    TRY_ALLOC(source, error);
    return wm_describe_file(catalog, source, error);
}

wm_status wm_model_open_in(const wm_store *store, const char *path, const wm_open_options *options,
                           wm_model **model, wm_error *error)
{
    TRY(wm_model_new(options, model, error));
    return wm_model_finish(model, open_path(*model, store, path, error), error);
}

static wm_status open_location(wm_model *model, const char *location, wm_error *error)
{
    REQUIRE(location, "the location", error);
    wm_locator locator = {model->catalog.arena, location, &model->settings.options,
                          &model->settings.limits, error};
    wm_place place;
    TRY(wm_locate(&locator, &place));
    wm_status status = open_path(model, place.store, place.path, error);
    if (status == WM_ERR_NOT_FOUND && wm_looks_like_repository(locator.arena, location)) {
        return FAIL(error, status,
                    "there is no file or folder %s. For the model of that name on the Hugging Face "
                    "Hub, write hf://%s",
                    location, location);
    }
    if (status || !place.warning) {
        return status;
    }
    return wm_catalog_diagnose(&model->catalog, place.code, error, "%s", place.warning);
}

static bool should_continue(void *context)
{
    const wm_open_options *options = context;
    return options->progress(options->progress_context, 0, 0);
}

wm_status wm_model_open(const char *location, const wm_open_options *options, wm_model **model,
                        wm_error *error)
{
    TRY(wm_model_new(options, model, error));
    wm_watch watch = {should_continue, &(*model)->settings.options, false};
    bool may_stall = (*model)->settings.options.progress && location && strstr(location, "://");
    wm_watcher outer = wm_watcher_swap((wm_watcher){may_stall ? &watch : NULL, true});
    wm_status status = wm_model_finish(model, open_location(*model, location, error), error);
    wm_watcher_swap(outer);
    if (atomic_load(&watch.cancelled)) {
        /* With --partial, a file whose request was cancelled would look like a missing one. */
        wm_model_release(*model);
        *model = NULL;
        return FAIL_CANCELLED(error);
    }
    return status;
}

wm_status wm_model_open_memory(const void *data, size_t size, const wm_open_options *options,
                               wm_model **model, wm_error *error)
{
    TRY(wm_model_new(options, model, error));
    return wm_model_finish(model, open_memory(&(*model)->catalog, data, size, error), error);
}
