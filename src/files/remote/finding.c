/* Distinguishes a missing file from a forbidden one, and a file from a folder. */
#include "remote/finding.h"

static const wm_store_warning_kind denied_warning = {
    .words = "the server refuses (HTTP 403) the files that it "
             "lacks, and gives no listing to tell them from "
             "files that it withholds, so these count as absent; "
             "if the model has any, check your access",
    .most_names = 24,
    .code = WM_CODE_UNVERIFIED_SERVER};
static const wm_store_warning_kind unversioned = {
    .words =
        "the server gives neither an ETag nor a Last-Modified date, so if one of these is replaced "
        "while it is read, old and new bytes can be mixed unnoticed",
    .most_names = 3,
    .code = WM_CODE_UNVERIFIED_SERVER};

/* The markers of assemble/claimant.h come last, so that they cost an ordinary model no requests. */
static const char *const usual_names[] = {"model.safetensors",
                                          "model.safetensors.index.json",
                                          "diffusion_pytorch_model.safetensors",
                                          "diffusion_pytorch_model.safetensors.index.json",
                                          "pytorch_model.bin",
                                          "pytorch_model.bin.index.json",
                                          "consolidated.00.pth",
                                          "model.onnx",
                                          "model_index.json",
                                          "adapter_model.safetensors",
                                          "data.pkl",
                                          ".metadata",
                                          "latest"};

static bool is_denied(const wm_remote_finder *self, const wm_http_reply *reply)
{
    return reply->status == 403 && (!self->is_about_file || self->is_about_file(reply));
}

static wm_status open_url(wm_remote_finder *self, wm_arena *arena, const char *url,
                          const char *path, wm_source **source, wm_http_reply *reply,
                          wm_error *error)
{
    TRY(wm_object_open(&self->remote.http, arena, url, path, WM_OBJECT_HEAD, source, reply, error));
    if (!*reply->etag && !*reply->modified && !wm_object_came_at_once(*source)) {
        TRY_ALLOC(wm_store_warnings_add(&self->warnings, &unversioned, wm_path_name(path)), error);
    }
    return WM_STATUS_OK;
}

typedef enum presence {
    FORBIDDEN,
    ABSENT,
    UNKNOWN
} presence;

/* Interprets a 403. The listing decides, or else a probe for a name that no file has: if the server
 * denies that too, its 403 says nothing about the file. */
static wm_status classify_denial(wm_remote_finder *self, wm_arena *arena, const char *path,
                                 presence *verdict, wm_error *error)
{
    *verdict = UNKNOWN;
    if (atomic_load(&self->hides_absence)) {
        return WM_STATUS_OK;
    }
    const char *folder = wm_path_folder(arena, path);
    const char *nothing = folder ? wm_path_join(arena, folder, "weightmap-no-such-file") : NULL;
    TRY_ALLOC(nothing, error);
    wm_http_reply reply = {0};
    if (self->list) {
        wm_strings names = {0};
        wm_status status = self->list(self, arena, folder, &names, &reply, error);
        if (!status || status == WM_ERR_NOT_FOUND) {
            *verdict = wm_strings_contain(&names, wm_path_name(path)) ? FORBIDDEN : ABSENT;
            return WM_STATUS_OK;
        }
        if (!is_denied(self, &reply)) {
            return status;
        }
    }
    wm_source *source;
    wm_status status = wm_object_open(&self->remote.http, arena, self->url_of(self, arena, nothing),
                                      nothing, 1, &source, &reply, error);
    if (status == WM_ERR_MEMORY || status == WM_ERR_CANCELLED) {
        return status;
    }
    if (is_denied(self, &reply)) {
        atomic_store(&self->hides_absence, true);
    } else {
        *verdict = FORBIDDEN;
    }
    return WM_STATUS_OK;
}

/* WM_ERR_NOT_FOUND if the file is absent, and also, with *in_doubt set, if it may be. */
static wm_status find_file(wm_remote_finder *self, wm_arena *arena, const char *path,
                           wm_source **source, bool *in_doubt, wm_error *error)
{
    *in_doubt = false;
    if (wm_remote_has_open(&self->remote, path, source)) {
        return WM_STATUS_OK;
    }
    wm_http_reply reply;
    wm_status status =
        open_url(self, arena, self->url_of(self, arena, path), path, source, &reply, error);
    if (status != WM_ERR_IO || !is_denied(self, &reply)) {
        return status;
    }
    presence verdict;
    TRY(classify_denial(self, arena, path, &verdict, error));
    if (verdict == FORBIDDEN) {
        return wm_http_fail(&self->remote.http, &reply, path, error);
    }
    *in_doubt = verdict == UNKNOWN;
    return FAIL(error, WM_ERR_NOT_FOUND, "%s is not there%s", path,
                *in_doubt ? ", or is not yours to read (HTTP 403)" : "");
}

static wm_status open_file(const wm_store *store, wm_arena *arena, const char *path,
                           wm_source **source, wm_error *error)
{
    wm_remote_finder *self = (wm_remote_finder *)store;
    bool in_doubt;
    wm_status status = find_file(self, arena, path, source, &in_doubt, error);
    if (in_doubt) {
        TRY_ALLOC(wm_store_warnings_add(&self->warnings, &denied_warning, wm_path_name(path)),
                  error);
    }
    return status;
}

/* Gives the first of the usual names that the folder has. */
static wm_status guess_listing(wm_remote_finder *self, wm_arena *arena, const char *folder,
                               wm_strings *names, wm_error *error)
{
    for (size_t i = 0; i < COUNT_OF(usual_names); i++) {
        const char *path = wm_path_join(arena, folder, usual_names[i]);
        TRY_ALLOC(path, error);
        wm_source *source;
        bool in_doubt;
        wm_status status = find_file(self, arena, path, &source, &in_doubt, error);
        if (status == WM_ERR_NOT_FOUND) {
            continue;
        }
        TRY(status);
        /* Only while the store is being opened is there no first source yet. */
        if (!self->remote.first) {
            self->remote.first = source;
        }
        TRY_ALLOC(VECTOR_PUSH(arena, names, usual_names[i]), error);
        return WM_STATUS_OK;
    }
    return FAIL(error, WM_ERR_NOT_FOUND,
                "%s is no file, and no folder with weights under a usual name such as "
                "model.safetensors. Give the address of a file or an index.",
                folder);
}

static wm_status find_names(wm_remote_finder *self, wm_arena *arena, const char *folder,
                            wm_strings *names, wm_http_reply *reply, wm_error *error)
{
    if (self->list) {
        wm_status status = self->list(self, arena, folder, names, reply, error);
        if (!status || !is_denied(self, reply)) {
            return status;
        }
    }
    wm_status status = guess_listing(self, arena, folder, names, error);
    if (status == WM_ERR_NOT_FOUND && is_denied(self, reply)) {
        return wm_http_fail(&self->remote.http, reply, folder, error);
    }
    if (status == WM_ERR_NOT_FOUND && atomic_load(&self->hides_absence)) {
        return FAIL(error, status,
                    "the server refuses (HTTP 403) every usual name for weights in %s. Check your "
                    "access, or give the address of a file or an index.",
                    folder);
    }
    return status;
}

static wm_status list_folder(const wm_store *store, wm_arena *arena, const char *folder,
                             wm_strings *names, wm_error *error)
{
    wm_remote_finder *self = (wm_remote_finder *)store;
    if (self->folder && strcmp(folder, self->folder) == 0) {
        TRY_ALLOC(VECTOR_APPEND(arena, names, &self->names), error);
        return WM_STATUS_OK;
    }
    wm_http_reply reply = {0};
    return find_names(self, arena, folder, names, &reply, error);
}

wm_status wm_remote_finder_new(const wm_locator *locator, size_t size, wm_remote_finder **finder)
{
    wm_remote *remote;
    TRY(wm_remote_new(locator, size, &remote));
    *finder = (wm_remote_finder *)remote;
    remote->store.open = open_file;
    remote->store.list = list_folder;
    remote->store.warnings = &(*finder)->warnings;
    TRY_ALLOC(wm_store_warnings_init(remote->store.warnings, locator->arena), locator->error);
    return WM_STATUS_OK;
}

/* Decides from the result of opening the path as a file. */
static bool may_be_folder(const wm_remote_finder *self, const char *path, wm_status status,
                          const wm_http_reply *reply)
{
    if (reply->redirects && reply->url && wm_ends_with(reply->url, "/")) {
        return true;
    }
    if (status == WM_ERR_NOT_FOUND && self->list) {
        return true;
    }
    if (wm_has_file_suffix(path)) {
        return false;
    }
    if (!status) {
        /* Some tools mark a prefix in a bucket with an empty object. */
        return self->list && !self->remote.first->size;
    }
    return status == WM_ERR_NOT_FOUND || is_denied(self, reply);
}

wm_status wm_remote_finder_begin(wm_remote_finder *finder, const wm_locator *locator,
                                 const char *url, const char *path, wm_http_reply *reply)
{
    wm_remote *remote = &finder->remote;
    *reply = (wm_http_reply){.region = ""};
    if (url) {
        wm_status status =
            open_url(finder, locator->arena, url, path, &remote->first, reply, locator->error);
        if (!may_be_folder(finder, path, status, reply)) {
            return status;
        }
    }
    remote->first = NULL;
    TRY(find_names(finder, locator->arena, path, &finder->names, reply, locator->error));
    remote->at_folder = true;
    finder->folder = path;
    return WM_STATUS_OK;
}
