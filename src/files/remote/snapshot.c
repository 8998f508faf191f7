/* The local store, with the listing of a cached commit laid over it:
 *
 *     models--owner--name/snapshots/COMMIT/PATH
 *     models--owner--name/trees/COMMIT.json     {"format_version": 1, "files": {PATH: {...}}}
 */
#include "remote/snapshot.h"

#include "catalog/sidecar.h"
#include "remote/hub.h"
#include "syntax/json.h"

static const wm_store_warning_kind optional_warning = {
    .words = "the repository has files that are not in the cache, so these count as absent",
    .most_names = 8,
    .code = WM_CODE_FILE_NOT_COPIED};
static const wm_store_warning_kind essential_warning = {
    .words = "the model has files that are not in the cache, and is read without them",
    .most_names = 8,
    .code = WM_CODE_INCOMPLETE};

typedef struct snapshot_store {
    wm_store store;
    const wm_store *local;
    const char *prefix;    /* of the paths in the model's folder */
    const char *subfolder; /* of the repository, that this folder is: "" or "unet/" */
    const char *repository;
    const char *commit;
    wm_name_set files; /* below that subfolder */
    bool is_partial;
    wm_store_warnings warnings;
} snapshot_store;

/* NULL for a path outside the model's folder. */
static const char *relative_to_folder(const snapshot_store *self, const char *path)
{
    return wm_starts_with(path, self->prefix) ? path + strlen(self->prefix) : NULL;
}

/* transformers does not download the older forms of a tokenizer that has a tokenizer.json. */
static bool is_redundant(const snapshot_store *self, const char *name)
{
    if (wm_ends_with(name, ".index.json")) {
        return true;
    }
    return wm_name_set_has(&self->files, wm_text_of("tokenizer.json")) &&
           wm_globs_match(GLOBS("vocab.*", "merges.txt", "*.model", "*.model.v*", "tekken.json"),
                          name);
}

/* Whether the model's output would differ without the file. */
static bool is_essential(const snapshot_store *self, const char *file)
{
    const char *name = wm_path_name(file);
    bool is_setting = wm_globs_match(
        GLOBS("*config*.json", "params.json", "modules.json", "model_index.json", "*.jinja"), name);
    return (is_setting || wm_is_tokenizer_file(name)) && !is_redundant(self, file);
}

static wm_status check_absent(const wm_store *store, wm_arena *arena, const char *path,
                              wm_error *error)
{
    const snapshot_store *self = (const snapshot_store *)store;
    const char *file = relative_to_folder(self, path);
    TRY(self->local->check_absent(self->local, arena, path, error));
    if (!file || !wm_name_set_has(&self->files, wm_text_of(file)) || is_redundant(self, file)) {
        return WM_STATUS_OK;
    }
    bool is_needed = is_essential(self, file);
    if (is_needed && !self->is_partial) {
        return FAIL(error, WM_ERR_INCOMPLETE,
                    "%s has a %s%s, which is not in the cache. Run 'hf download %s %s%s --revision "
                    "%s', or pass --partial to do without it.",
                    self->repository, self->subfolder, file, self->repository, self->subfolder,
                    file, self->commit);
    }
    TRY_ALLOC(wm_store_warnings_add(store->warnings,
                                    is_needed ? &essential_warning : &optional_warning, file),
              error);
    return WM_STATUS_OK;
}

/* Includes absent essential files, so that a job that copies the folder notices them. */
static wm_status list_folder(const wm_store *store, wm_arena *arena, const char *folder,
                             wm_strings *names, wm_error *error)
{
    const snapshot_store *self = (const snapshot_store *)store;
    const char *path = wm_path_join(arena, folder, "");
    TRY_ALLOC(path, error);
    const char *inner = relative_to_folder(self, path);
    wm_status status = self->local->list(self->local, arena, folder, names, error);
    for (size_t i = 0; inner && (!status || status == WM_ERR_NOT_FOUND) && i < self->files.count;
         i++) {
        const char *file = self->files.items[i].data;
        const char *name = wm_path_name(file);
        if (wm_text_is((wm_text){file, (size_t)(name - file)}, inner) && is_essential(self, file) &&
            !wm_strings_contain(names, name)) {
            TRY_ALLOC(VECTOR_PUSH(arena, names, name), error);
            status = WM_STATUS_OK;
        }
    }
    return status;
}

static wm_status open_file(const wm_store *store, wm_arena *arena, const char *path,
                           wm_source **source, wm_error *error)
{
    const wm_store *local = ((const snapshot_store *)store)->local;
    return local->open(local, arena, path, source, error);
}

static wm_status is_folder(const wm_store *store, const char *path, bool *answer, wm_error *error)
{
    const wm_store *local = ((const snapshot_store *)store)->local;
    return local->is_folder(local, path, answer, error);
}

static wm_status folder_address(const wm_store *store, wm_arena *arena, const char *folder,
                                const char **address, wm_error *error)
{
    const wm_store *local = ((const snapshot_store *)store)->local;
    return local->address(local, arena, folder, address, error);
}

/* "owner/name", from the folder "models--owner--name". */
static const char *name_repository(wm_arena *arena, const char *folder)
{
    const char *owner = strstr(wm_path_name(folder), "--");
    const char *name = owner ? strstr(owner + 2, "--") : NULL;
    if (!name) {
        return owner ? owner + 2 : folder;
    }
    return wm_arena_format(arena, "%.*s/%s", (int)(name - owner - 2), owner + 2, name + 2);
}

/* Like huggingface_hub, this ignores a listing that it cannot parse. */
static wm_status read_listing(snapshot_store *self, const char *path, const wm_limits *limits,
                              wm_arena *arena, wm_error *error)
{
    wm_source *source;
    TRY(wm_store_open_if_there(wm_local_store(), arena, path, &source, error));
    if (!source) {
        return WM_STATUS_OK;
    }
    wm_json json;
    wm_value listing = {0};
    wm_json_open_file(&json, source, limits, error);
    wm_json_value(&json, arena, &listing);
    wm_status status = wm_json_close(&json);
    if (status || wm_value_int(wm_value_find(&listing, "format_version")) != 1) {
        return status == WM_ERR_FORMAT || status == WM_ERR_INCOMPLETE ? WM_STATUS_OK : status;
    }
    const wm_value *files = wm_value_find(&listing, "files");
    for (size_t i = 0; wm_value_key(files, i); i++) {
        const char *file = wm_value_key(files, i);
        if (wm_starts_with(file, self->subfolder)) {
            wm_text below = wm_text_of(file + strlen(self->subfolder));
            TRY_ALLOC(wm_name_set_put(&self->files, arena, below), error);
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_use_snapshot_listing(wm_settings *settings, wm_arena *arena, wm_error *error)
{
    const char *real;
    TRY(wm_os_real_path(settings->address, arena, &real, error));
    const char *mark = real ? strstr(real, "/snapshots/") : NULL;
    for (const char *later = mark; later; later = strstr(later + 1, "/snapshots/")) {
        mark = later;
    }
    if (!mark) {
        return WM_STATUS_OK;
    }
    const char *commit = mark + strlen("/snapshots/");
    const char *below = commit + strcspn(commit, "/");
    const char *root = wm_arena_copy(arena, real, (size_t)(mark - real));
    snapshot_store *self = ARENA_NEW(arena, snapshot_store);
    TRY_ALLOC(root && self, error);
    *self = (snapshot_store){
        .store = {.open = open_file,
                  .list = list_folder,
                  .is_folder = is_folder,
                  .address = folder_address,
                  .check_absent = check_absent,
                  .warnings = &self->warnings},
        .local = settings->store,
        .prefix = wm_path_join(arena, settings->folder, ""),
        .subfolder = wm_path_join(arena, below + (*below == '/'), ""),
        .repository = name_repository(arena, root),
        .commit = wm_arena_copy(arena, commit, (size_t)(below - commit)),
        .is_partial = settings->options.flags & WM_OPEN_PARTIAL,
    };
    TRY_ALLOC(self->prefix && self->subfolder && self->repository && self->commit, error);
    if (!wm_is_commit(self->commit)) {
        return WM_STATUS_OK;
    }
    const char *listing = wm_arena_format(arena, "%s/trees/%s.json", root, self->commit);
    TRY_ALLOC(listing && wm_store_warnings_init(&self->warnings, arena), error);
    TRY(read_listing(self, listing, &settings->limits, arena, error));
    if (self->files.count) {
        settings->store = &self->store;
    }
    return WM_STATUS_OK;
}
