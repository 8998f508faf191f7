/* The store over a repository on the Hugging Face Hub, at one commit.
 *
 *     ENDPOINT/[KIND/]REPOSITORY/resolve/REVISION/PATH   a file, often by a redirect to a CDN; the
 *                                                        answer's X-Repo-Commit pins the revision
 *     ENDPOINT/api/KIND/REPOSITORY/tree/REVISION         the files, in pages
 */
#include <stdio.h>

#include "base/address.h"
#include "base/checked.h"
#include "remote/hub.h"
#include "syntax/json.h"

enum {
    DEEPEST_FOLDER = 8,
    /* With the model in the cache, give up early on a Hub that is down. */
    ATTEMPTS_IF_CACHED = 2
};

typedef struct hub_file {
    uint64_t size;
    const char *sha256; /* known only for LFS files */
} hub_file;

typedef NAME_MAP(hub_file) hub_files;

typedef struct hub_store {
    wm_remote remote;
    wm_hub_address address;
    wm_hub_home home;
    const char *repository; /* as in URLs: prefixed by its kind, unless it is a model */
    const char *commit;
    const char *root; /* "hf://owner/name@commit/", with which every path begins */
    hub_files files;
    bool token_refused;
} hub_store;

/* A token in a file comes from logging in, and may expire. */
static const char *token_remedy(const hub_store *self)
{
    return self->home.is_login ? "It may have expired: run 'hf auth login --force'."
                               : "Set HF_TOKEN to a valid one.";
}

static wm_status refuse(const hub_store *self, const wm_http_reply *reply, const char *name,
                        wm_error *error)
{
    const char *repository = self->repository;
    char advice[sizeof error->message] = "Set HF_TOKEN to a token that has access.";
    if (self->token_refused || (self->home.token && reply->status == 401)) {
        snprintf(advice, sizeof advice, "Your token was refused (the one in %s). %s",
                 self->home.token_place, token_remedy(self));
    } else if (self->home.token) {
        snprintf(advice, sizeof advice, "Use a token that has access.");
    }
    if (strcmp(reply->error_code, "GatedRepo") == 0) {
        return FAIL(error, WM_ERR_IO, "%s is gated. Accept its terms at %s/%s. %s", repository,
                    self->address.endpoint, repository, advice);
    }
    if (self->root) {
        return FAIL(error, WM_ERR_IO, "the Hub lists %s, but refuses it (HTTP %" PRIu64 "). %s",
                    name, reply->status, advice);
    }
    return FAIL(error, WM_ERR_IO, "%s is private, or its name is misspelled. %s", repository,
                advice);
}

static wm_status explain(const void *context, const wm_http_reply *reply, const char *name,
                         wm_error *error)
{
    const hub_store *self = context;
    const char *repository = self->repository;
    const char *code = reply->error_code;
    if (!wm_url_same_origin(reply->url, self->address.endpoint)) {
        return WM_STATUS_OK;
    }
    if (strcmp(code, "RevisionNotFound") == 0) {
        return FAIL(error, WM_ERR_NOT_FOUND,
                    "%s has no revision %s. Check the branch, tag or commit.", repository,
                    self->address.revision);
    }
    if (strcmp(code, "EntryNotFound") == 0) {
        return FAIL(error, WM_ERR_NOT_FOUND, "%s is not in the repository. Check the path.", name);
    }
    if (strstr(reply->error_message, "disabled")) {
        return FAIL(error, WM_ERR_IO, "access to %s has been disabled on the Hub", repository);
    }
    if (reply->status == 401 || reply->status == 403 || strcmp(code, "GatedRepo") == 0) {
        return refuse(self, reply, name, error);
    }
    if (strcmp(code, "RepoNotFound") == 0) {
        return FAIL(error, WM_ERR_NOT_FOUND,
                    "%s does not exist on the Hub, as far as you have access. Check the name.",
                    repository);
    }
    return WM_STATUS_OK;
}

static char *file_url(const hub_store *self, wm_arena *arena, const char *revision,
                      const char *file)
{
    revision = wm_url_encode(arena, revision, false);
    file = wm_url_encode(arena, file, true);
    return revision && file ? wm_arena_format(arena, "%s/%s/resolve/%s/%s", self->address.endpoint,
                                              self->repository, revision, file)
                            : NULL;
}

/* NULL if the cache lacks the file. */
static const char *cached_path(const hub_store *self, wm_arena *arena, const char *commit,
                               const char *file)
{
    const char *path = self->home.snapshots && commit
                           ? wm_arena_format(arena, "%s/%s/%s", self->home.snapshots, commit, file)
                           : NULL;
    return path && wm_os_kind_of(path) != WM_OS_ABSENT ? path : NULL;
}

static wm_status open_file(const wm_store *store, wm_arena *arena, const char *path,
                           wm_source **source, wm_error *error)
{
    hub_store *self = (hub_store *)store;
    const char *file = path + strlen(self->root);
    const hub_file *listed = MAP_FIND(&self->files, wm_text_of(file));
    if (!listed) {
        return FAIL(error, WM_ERR_NOT_FOUND, "%s is not in the repository. Check the path.", path);
    }
    const char *cached = cached_path(self, arena, self->commit, file);
    if (cached && !wm_file_source(arena, cached, source, NULL) && (*source)->size == listed->size) {
        (*source)->path = wm_arena_string(arena, path);
        TRY_ALLOC((*source)->path, error);
        return WM_STATUS_OK;
    }
    if (wm_remote_has_open(&self->remote, path, source)) {
        return WM_STATUS_OK;
    }
    wm_http_reply reply;
    wm_status status =
        wm_object_open(&self->remote.http, arena, file_url(self, arena, self->commit, file), path,
                       WM_OBJECT_HEAD, source, &reply, error);
    if (status == WM_ERR_NOT_FOUND) {
        return FAIL(error, WM_ERR_IO,
                    "the Hub lists %s, but does not serve it. Try again later, or check "
                    "HF_ENDPOINT.",
                    path);
    }
    return status;
}

static wm_status list_folder(const wm_store *store, wm_arena *arena, const char *folder,
                             wm_strings *names, wm_error *error)
{
    const hub_store *self = (const hub_store *)store;
    const char *prefix = wm_path_join(arena, folder + strlen(self->root), "");
    wm_name_set seen = {0};
    TRY_ALLOC(prefix, error);
    for (size_t i = 0; i < self->files.count; i++) {
        if (!wm_text_starts(self->files.names.items[i], prefix)) {
            continue;
        }
        const char *name = self->files.names.items[i].data + strlen(prefix);
        TRY_ALLOC(wm_strings_add_once(arena, names, &seen, (wm_text){name, strcspn(name, "/")}),
                  error);
    }
    return WM_STATUS_OK;
}

static wm_status folder_address(const wm_store *store, wm_arena *arena, const char *folder,
                                const char **address, wm_error *error)
{
    const hub_store *self = (const hub_store *)store;
    char *url = file_url(self, arena, self->commit, folder + strlen(self->root));
    TRY_ALLOC(url, error);
    wm_strip_secrets(url);
    *address = url;
    return WM_STATUS_OK;
}

static const char *sha256_of(const wm_store *store, const char *path)
{
    const hub_store *self = (const hub_store *)store;
    const hub_file *listed = MAP_FIND(&self->files, wm_text_of(path + strlen(self->root)));
    return listed ? listed->sha256 : NULL;
}

static wm_status add_page(hub_store *self, const wm_locator *locator, wm_text body)
{
    wm_value page;
    if (wm_json_read_text(body, "", locator->limits, locator->arena, &page, NULL) ||
        page.type != WM_VALUE_ARRAY) {
        return FAIL(
            locator->error, WM_ERR_IO,
            "%s does not answer with a list of the files of %s. Check HF_ENDPOINT and any proxy.",
            self->address.endpoint, self->repository);
    }
    for (size_t i = 0; i < page.count; i++) {
        const wm_value *entry = &page.as.items[i];
        const char *type = wm_find_string(entry, "type");
        const char *path = wm_find_string(entry, "path");
        if (!type || strcmp(type, "file") != 0 || !path || !wm_path_stays_inside(path)) {
            continue;
        }
        hub_file file = {wm_value_uint(wm_value_find(entry, "size")),
                         wm_find_string(wm_value_find(entry, "lfs"), "oid")};
        TRY_ALLOC(MAP_ADD(locator->arena, &self->files, wm_text_of(path), file), locator->error);
    }
    return WM_STATUS_OK;
}

/* From a Link header: <URL>; rel="next". Sets *url, which was that of this page, to NULL if it is
 * the last. */
static wm_status next_page(const hub_store *self, wm_arena *arena, const char *link,
                           const char **url, wm_error *error)
{
    const char *start = strstr(link, "rel=\"next\"");
    if (!start) {
        *url = NULL;
        return WM_STATUS_OK;
    }
    while (start > link && start[-1] != '<') {
        start--;
    }
    const char *endpoint = self->address.endpoint;
    size_t kept = 0;
    if (*start == '/') {
        kept = wm_url_origin_size(endpoint);
    } else if (!wm_url_same_origin(start, endpoint)) {
        /* A mirror may pass on the Hub's own link. Only its query, with the cursor, is of use. */
        kept = strcspn(*url, "?");
        start += strcspn(start, "?>");
    }
    *url = wm_arena_format(arena, "%.*s%.*s", (int)kept, *url, (int)strcspn(start, ">"), start);
    TRY_ALLOC(*url, error);
    return WM_STATUS_OK;
}

static wm_status list_files(hub_store *self, const wm_locator *locator, const char *revision,
                            wm_http_reply *reply)
{
    wm_arena *arena = locator->arena;
    revision = wm_url_encode(arena, revision, false);
    const char *url = revision ? wm_arena_format(arena, "%s/api/%s/%s/tree/%s?recursive=true",
                                                 self->address.endpoint, self->address.kind,
                                                 self->address.repository, revision)
                               : NULL;
    TRY_ALLOC(url, locator->error);
    self->files = (hub_files){0};
    for (uint64_t pages = 1; url; pages++) {
        wm_text body;
        TRY(wm_limit_check(locator->limits, WM_LIMIT_FILES, wm_max(pages, self->files.count),
                           self->repository, locator->error));
        TRY(wm_http_fetch(&self->remote.http, arena, url, self->repository, 64 * MIB, &body, reply,
                          locator->error));
        TRY(add_page(self, locator, body));
        TRY(next_page(self, arena, reply->link, &url, locator->error));
    }
    return WM_STATUS_OK;
}

/* Requests a file at the named revision, to learn the commit. If it is the file being opened, the
 * response is reused. A missing file is not an error. */
static wm_status probe(hub_store *self, const wm_locator *locator, const char *file,
                       wm_http_reply *reply)
{
    wm_arena *arena = locator->arena;
    bool wanted =
        strcmp(file, self->address.path) == 0 && !cached_path(self, arena, self->home.commit, file);
    wm_source *source;
    wm_status status = wm_object_open(
        &self->remote.http, arena, file_url(self, arena, self->address.revision, file),
        self->repository, wanted ? WM_OBJECT_HEAD : 1, &source, reply, locator->error);
    self->commit = wm_is_commit(reply->commit) ? reply->commit : NULL;
    self->remote.first = wanted && !status ? source : NULL;
    return status == WM_ERR_NOT_FOUND &&
                   (!*reply->error_code || strcmp(reply->error_code, "EntryNotFound") == 0)
               ? WM_STATUS_OK
               : status;
}

static wm_status pin_and_list(hub_store *self, const wm_locator *locator, wm_http_reply *reply)
{
    const wm_hub_address *address = &self->address;
    self->commit = wm_is_commit(address->revision) ? address->revision : NULL;
    if (!self->commit) {
        TRY(probe(self, locator, *address->path ? address->path : "config.json", reply));
    }
    if (!self->commit) {
        /* A mirror may give the commit only with a file that exists. */
        TRY(list_files(self, locator, address->revision, reply));
        if (self->files.count) {
            TRY(probe(self, locator, self->files.names.items[0].data, reply));
        }
    }
    if (!self->commit) {
        return FAIL(locator->error, WM_ERR_IO,
                    "%s does not say which commit %s is at. Check HF_ENDPOINT, or give the commit "
                    "with --revision.",
                    address->endpoint, self->repository);
    }
    return list_files(self, locator, self->commit, reply);
}

static wm_status connect_to_hub(hub_store *self, const wm_locator *locator, wm_place *place,
                                wm_http_reply *reply)
{
    wm_arena *arena = locator->arena;
    wm_http *http = &self->remote.http;
    http->home = self->address.endpoint;
    http->explain = explain;
    http->context = self;
    http->token = self->home.token;
    wm_status status = pin_and_list(self, locator, reply);
    if (status && reply->status == 401 && self->home.token) {
        self->token_refused = true;
        http->token = NULL;
        status = pin_and_list(self, locator, reply);
        place->code = WM_CODE_CREDENTIALS;
        place->warning =
            wm_arena_format(arena, "the Hub refused the token in %s, so %s is read without it. %s",
                            self->home.token_place, self->repository, token_remedy(self));
        TRY_ALLOC(place->warning, locator->error);
    }
    return status;
}

/* Lists the files of a snapshot in the cache, so that a quantisation can be picked there too. */
static wm_status list_cached(hub_store *self, const wm_locator *locator, const char *snapshot,
                             const char *folder, unsigned depth)
{
    wm_arena *arena = locator->arena;
    wm_strings names = {0};
    const char *path = wm_path_join(arena, snapshot, folder);
    TRY_ALLOC(path, locator->error);
    if (wm_os_kind_of(path) != WM_OS_FOLDER) {
        TRY_ALLOC(MAP_ADD(arena, &self->files, wm_text_of(folder), (hub_file){0}), locator->error);
        return WM_STATUS_OK;
    }
    if (depth < DEEPEST_FOLDER) {
        TRY(wm_os_list(path, arena, &names, locator->error));
    }
    for (size_t i = 0; i < names.count; i++) {
        const char *inner = wm_path_join(arena, folder, names.items[i]);
        TRY_ALLOC(inner, locator->error);
        if (*names.items[i] != '.') {
            TRY(list_cached(self, locator, snapshot, inner, depth + 1));
        }
    }
    return WM_STATUS_OK;
}

static bool is_cached(const hub_store *self, wm_arena *arena)
{
    return cached_path(self, arena, self->home.commit, self->address.path) != NULL;
}

static wm_status locate_in_cache(hub_store *self, const wm_locator *locator, wm_place *place)
{
    const char *snapshot = cached_path(self, locator->arena, self->home.commit, "");
    const char *file = self->address.path;
    TRY_ALLOC(snapshot, locator->error);
    self->files = (hub_files){0};
    TRY(list_cached(self, locator, snapshot, "", 0));
    TRY(wm_choose_quant(locator, &self->address, &self->files.names, &file));
    *place =
        (wm_place){.store = wm_local_store(), .path = wm_path_join(locator->arena, snapshot, file)};
    TRY_ALLOC(place->path, locator->error);
    return WM_STATUS_OK;
}

static wm_status locate_offline(hub_store *self, const wm_locator *locator, wm_place *place)
{
    const char *file = self->address.path;
    if (!is_cached(self, locator->arena)) {
        return FAIL(
            locator->error, WM_ERR_NOT_FOUND,
            "%s is set, and the cache does not have %s%s%s at %s. Unset it, or download the "
            "model first.",
            self->home.offline, self->repository, *file ? "/" : "", file, self->address.revision);
    }
    return locate_in_cache(self, locator, place);
}

static wm_status fall_back_on_cache(hub_store *self, const wm_locator *locator, wm_place *place,
                                    const wm_http_reply *reply)
{
    wm_arena *arena = locator->arena;
    const char *cause =
        reply->fault ? reply->fault : wm_arena_format(arena, "HTTP %" PRIu64, reply->status);
    TRY_ALLOC(cause, locator->error);
    TRY(locate_in_cache(self, locator, place));
    if (wm_is_commit(self->address.revision)) {
        return WM_STATUS_OK;
    }
    place->code = WM_CODE_CACHED_COMMIT;
    place->warning = wm_arena_format(
        arena, "the Hub is out of reach (%s), so %s is read from the cache, where %s is at %.12s",
        cause, self->repository, self->address.revision, self->home.commit);
    TRY_ALLOC(place->warning, locator->error);
    return WM_STATUS_OK;
}

static wm_status start_store(hub_store *self, const wm_locator *locator, wm_place *place)
{
    wm_arena *arena = locator->arena;
    wm_remote *remote = &self->remote;
    const char *file = self->address.path;
    TRY(wm_choose_quant(locator, &self->address, &self->files.names, &file));
    self->root = wm_arena_format(arena, "hf://%s@%s/", self->repository, self->commit);
    place->path = self->root ? wm_path_join(arena, self->root, file) : NULL;
    const char *pinned = file_url(self, arena, self->commit, file);
    TRY_ALLOC(place->path && pinned, locator->error);
    if (remote->first) {
        remote->first->name = place->path;
        wm_object_pin(remote->first, pinned);
    }
    remote->store.open = open_file;
    remote->store.list = list_folder;
    remote->store.address = folder_address;
    remote->store.sha256 = sha256_of;
    remote->store.lists_on_request = false;
    place->store = &remote->store;
    wm_strings inside = {0};
    TRY(list_folder(place->store, arena, place->path, &inside, locator->error));
    remote->at_folder = inside.count || !*file;
    return WM_STATUS_OK;
}

static wm_status locate_online(hub_store *self, const wm_locator *locator, wm_place *place)
{
    wm_http *http = &self->remote.http;
    bool has_fallback = is_cached(self, locator->arena);
    unsigned attempts = http->attempts;
    if (has_fallback && !locator->options->attempts) {
        http->attempts = ATTEMPTS_IF_CACHED;
    }
    wm_http_reply reply = {0};
    wm_status status = connect_to_hub(self, locator, place, &reply);
    http->attempts = attempts;
    if (status == WM_ERR_IO && has_fallback && (reply.fault || reply.transient)) {
        return fall_back_on_cache(self, locator, place, &reply);
    }
    TRY(status);
    return start_store(self, locator, place);
}

wm_status wm_locate_on_hub(const wm_locator *locator, wm_place *place)
{
    hub_store found = {0};
    TRY(wm_parse_hub_address(locator, &found.address));
    if (!found.address.repository) {
        return WM_STATUS_OK;
    }
    TRY(wm_find_hub_home(locator, &found.address, &found.home));
    bool is_model = strcmp(found.address.kind, "models") == 0;
    found.repository =
        is_model ? found.address.repository
                 : wm_path_join(locator->arena, found.address.kind, found.address.repository);
    TRY_ALLOC(found.repository, locator->error);
    if (found.home.offline) {
        return locate_offline(&found, locator, place);
    }
    wm_remote *remote;
    TRY(wm_remote_new(locator, sizeof found, &remote));
    hub_store *self = (hub_store *)remote;
    self->address = found.address;
    self->home = found.home;
    self->repository = found.repository;
    return locate_online(self, locator, place);
}
