/* Decides what a job may overwrite, and orders its changes so that a crash loses no data. */
#include "output/guard.h"

#include "base/address.h"
#include "output/links.h"

struct wm_claim {
    const char *path;
    wm_sink *sink;
    bool replaces; /* an existing file may be replaced */
    bool force;
    bool is_scratch;
    uint64_t temporary_id; /* or zero */
};

struct wm_guard {
    wm_report *report;
    wm_arena *arena;
    wm_error *error;
    bool is_dry_run;
    bool has_warned;
    bool knows_inputs; /* they are looked up only when a file is in the way */
    wm_identities inputs;
    bool knows_links;
    NAME_MAP(const char *) given_paths; /* of the files written or removed, by their real paths */
    VECTOR(wm_claim *) opened;
    wm_strings to_remove;
    wm_strings emptied; /* folders that the removals may leave empty */
    wm_strings made;    /* folders created, outermost first */
};

static void remove_made_folders(void *resource)
{
    const wm_guard *guard = resource;
    for (size_t i = guard->made.count; i-- > 0;) {
        wm_os_remove_folder(guard->made.items[i]);
    }
}

wm_status wm_guard_new(wm_report *report, bool is_dry_run, wm_guard **guard, wm_error *error)
{
    wm_arena *arena = wm_report_arena(report);
    *guard = ARENA_NEW(arena, wm_guard);
    TRY_ALLOC(*guard, error);
    **guard =
        (wm_guard){.report = report, .arena = arena, .error = error, .is_dry_run = is_dry_run};
    report->writes = true;
    TRY_ALLOC(wm_arena_defer(arena, remove_made_folders, *guard), error);
    return WM_STATUS_OK;
}

/* ---- Existing files ---- */

typedef struct existing_file {
    bool is_there;
    bool is_input;
    bool is_auxiliary;
    bool is_behind_link; /* its folder is a link that leads out of the output */
    bool is_protected;   /* an input that even --force may not replace */
    const char *folder;  /* without a separator at its end, so that a link is not followed */
} existing_file;

static bool has_identity(const char *path, bool follow, wm_os_identity identity)
{
    wm_os_identity found;
    return wm_os_identify(path, follow, &found) && wm_os_same(found, identity);
}

bool wm_is_same_file(const char *path, const char *other)
{
    wm_os_identity identity;
    return path && wm_os_identify(path, true, &identity) && has_identity(other, true, identity);
}

static wm_status examine(wm_guard *guard, const wm_overwrite_policy *policy, const char *path,
                         existing_file *found)
{
    wm_os_identity identity;
    *found = (existing_file){.is_there = wm_os_identify(path, false, &identity)};
    if (!found->is_there) {
        return WM_STATUS_OK;
    }
    if (!guard->knows_inputs) {
        TRY(wm_inputs_identify(guard->report->owner.inputs, guard->arena, &guard->inputs,
                               guard->error));
        guard->knows_inputs = true;
    }
    for (size_t i = 0; i < guard->inputs.count; i++) {
        if (wm_os_same(guard->inputs.items[i].identity, identity)) {
            found->is_input = true;
            found->is_auxiliary |= guard->inputs.items[i].is_auxiliary;
        }
    }
    found->folder = wm_path_parent(guard->arena, path);
    TRY_ALLOC(found->folder, guard->error);
    bool is_named = has_identity(policy->output, false, identity) ||
                    wm_is_same_file(policy->output, found->folder);
    bool may_replace = found->is_auxiliary ? policy->renews_input : policy->replaces_source;
    found->is_protected = found->is_input && !(is_named && may_replace);
    wm_os_identity folder;
    found->is_behind_link = !is_named && strlen(found->folder) > strlen(policy->output) &&
                            wm_os_identify(found->folder, true, &folder) &&
                            !has_identity(found->folder, false, folder);
    return WM_STATUS_OK;
}

static wm_status check_content(wm_arena *arena, const wm_overwrite_policy *policy, const char *path,
                               bool *is_expendable, wm_error *error)
{
    wm_source *file;
    TRY(wm_file_source(arena, path, &file, error));
    *is_expendable = policy->takes_empty && !file->size;
    if (!policy->opening || file->size < strlen(policy->opening)) {
        return WM_STATUS_OK;
    }
    char *start = wm_arena_string(arena, policy->opening);
    TRY_ALLOC(start, error);
    TRY(wm_source_read(file, 0, start, strlen(start), error));
    *is_expendable = strcmp(start, policy->opening) == 0;
    return WM_STATUS_OK;
}

static wm_status check_expendable(const wm_guard *guard, const wm_overwrite_policy *policy,
                                  const char *path, bool *is_expendable)
{
    *is_expendable = policy->opening && !*policy->opening;
    if (*is_expendable || (!policy->opening && !policy->takes_empty) ||
        wm_os_kind_of(path) != WM_OS_REGULAR) {
        return WM_STATUS_OK;
    }
    wm_arena arena = {0};
    wm_status status = check_content(&arena, policy, path, is_expendable, guard->error);
    wm_arena_free(&arena);
    return status;
}

/* ---- Claims ---- */

static wm_status require_force(wm_guard *guard, const char *path, const char *objection,
                               const char *action)
{
    if (!guard->is_dry_run) {
        return FAIL(guard->error, WM_ERR_EXISTS,
                    "%s %s. Pass --force to %s it, or name another output.", path, objection,
                    action);
    }
    if (!guard->has_warned) {
        wm_report_diagnose(guard->report, WM_CODE_NEEDS_FORCE, "%s %s, so this takes --force", path,
                           objection);
    }
    guard->has_warned = true;
    return WM_STATUS_OK;
}

/* Fails unless the existing file may be replaced or removed. */
static wm_status check_overwrite(wm_guard *guard, const wm_overwrite_policy *policy,
                                 const char *path, const existing_file *found, const char *action)
{
    if (found->is_protected) {
        return FAIL(guard->error, WM_ERR_EXISTS,
                    "%s is %s, and writing %s would %s it. Name another output.", path,
                    found->is_auxiliary ? "an input of this job" : "a file of the source",
                    policy->output, action);
    }
    if (found->is_behind_link && !policy->follows_links) {
        return FAIL(guard->error, WM_ERR_EXISTS,
                    "%s is a link to another folder, and writing %s would %s %s there. Remove the "
                    "link, or name another output.",
                    found->folder, policy->output, action, wm_path_name(path));
    }
    if (policy->force) {
        return WM_STATUS_OK;
    }
    if (found->is_input) {
        return require_force(guard, path, "already exists, and is a file of the source", action);
    }
    bool is_expendable;
    TRY(check_expendable(guard, policy, path, &is_expendable));
    if (is_expendable) {
        return WM_STATUS_OK;
    }
    return require_force(guard, path, policy->objection ? policy->objection : "already exists",
                         action);
}

/* Refuses two different paths to one file that is written or removed. A folder that does not exist
 * yet has no real path, so its files are checked again when they are opened. */
static wm_status reserve_path(wm_guard *guard, const char *path)
{
    const char *folder = wm_path_parent(guard->arena, path);
    TRY_ALLOC(folder, guard->error);
    const char *real;
    TRY(wm_os_real_path(folder, guard->arena, &real, guard->error));
    if (!real) {
        return WM_STATUS_OK;
    }
    const char *place = wm_path_join(guard->arena, real, wm_path_name(path));
    TRY_ALLOC(place, guard->error);
    const char **first = MAP_ADD(guard->arena, &guard->given_paths, wm_text_of(place), path);
    TRY_ALLOC(first, guard->error);
    if (strcmp(*first, path) != 0) {
        return FAIL(
            guard->error, WM_ERR_ARGUMENT,
            "%s and %s are one file, so one output would be lost. Name two files, or remove "
            "the link that joins them.",
            *first, path);
    }
    return WM_STATUS_OK;
}

/* By its first claim, a job has opened all that it reads. */
static wm_status check_links(wm_guard *guard)
{
    const wm_owner *owner = &guard->report->owner;
    wm_strings links = {0};
    if (!guard->knows_links) {
        TRY(wm_find_outside_links(owner->inputs, guard->arena, &links, guard->error));
        guard->knows_links = true;
    }
    if (!links.count) {
        return WM_STATUS_OK;
    }
    const char *message = wm_arena_format(
        guard->arena,
        "the output would take in what is not the model's, and may be private: %s. If it belongs "
        "to the model, put a copy in the place of the link",
        wm_format_names(&links, 4).text);
    TRY_ALLOC(message, guard->error);
    if (!owner->allows_outside_links) {
        return wm_refuse(WM_CODE_OUTSIDE_LINK, message, guard->error);
    }
    wm_report_diagnose(guard->report, WM_CODE_OUTSIDE_LINK, "%s", message);
    return WM_STATUS_OK;
}

wm_status wm_guard_add_inputs(wm_guard *guard, const wm_model *model)
{
    return wm_inputs_identify(model->owner.inputs, guard->arena, &guard->inputs, guard->error);
}

wm_status wm_guard_protects(wm_guard *guard, const wm_overwrite_policy *policy, const char *path,
                            bool *protects)
{
    existing_file found;
    TRY(examine(guard, policy, path, &found));
    *protects = found.is_protected;
    return WM_STATUS_OK;
}

wm_status wm_guard_claim(wm_guard *guard, const wm_overwrite_policy *policy, const char *path,
                         wm_claim **claim)
{
    TRY(wm_require_local(policy->output, "the output", guard->error));
    TRY(check_links(guard));
    wm_os_kind kind = wm_os_kind_of(path);
    if (kind == WM_OS_FOLDER || kind == WM_OS_SPECIAL) {
        return FAIL(guard->error, WM_ERR_ARGUMENT, "%s is not a regular file. Name another output.",
                    path);
    }
    existing_file found;
    TRY(examine(guard, policy, path, &found));
    *claim = ARENA_NEW(guard->arena, wm_claim);
    path = wm_arena_string(guard->arena, path);
    TRY_ALLOC(*claim && path, guard->error);
    TRY(reserve_path(guard, path));
    **claim = (wm_claim){.path = path, .replaces = found.is_there, .force = policy->force};
    if (found.is_there) {
        TRY(check_overwrite(guard, policy, path, &found, "replace"));
        wm_report_push(guard->report, &guard->report->replaced, wm_name_value(path));
    }
    return WM_STATUS_OK;
}

wm_status wm_guard_is_whole_source(const wm_guard *guard, const char *path, bool *is_whole)
{
    wm_input_list inputs = {0};
    TRY(wm_inputs_list(guard->report->owner.inputs, guard->arena, &inputs, guard->error));
    *is_whole = false;
    for (size_t i = 0; i < inputs.count; i++) {
        const wm_input *input = &inputs.items[i];
        *is_whole |= input->flags & WM_INPUT_WHOLE && wm_is_same_file(input->path, path);
    }
    return WM_STATUS_OK;
}

wm_status wm_guard_claim_destination(wm_guard *guard, const wm_destination *to, const char *opening,
                                     bool holds_tensors, wm_claim **claim)
{
    *claim = NULL;
    if (!to || !to->path == !to->receive) {
        return FAIL(guard->error, WM_ERR_ARGUMENT,
                    "a destination needs either a path or a function");
    }
    if (!to->path) {
        return check_links(guard);
    }
    wm_overwrite_policy policy = {
        .output = to->path, .force = to->replace, .takes_empty = true, .opening = opening};
    if (holds_tensors) {
        TRY(wm_guard_is_whole_source(guard, to->path, &policy.replaces_source));
    }
    return wm_guard_claim(guard, &policy, to->path, claim);
}

wm_status wm_guard_claim_scratch(wm_guard *guard, const wm_claim *beside, wm_claim **claim)
{
    *claim = ARENA_NEW(guard->arena, wm_claim);
    TRY_ALLOC(*claim, guard->error);
    **claim = (wm_claim){.path = beside->path, .is_scratch = true};
    return WM_STATUS_OK;
}

wm_status wm_guard_mark_for_removal(wm_guard *guard, const wm_overwrite_policy *policy,
                                    const char *path)
{
    existing_file found;
    TRY(examine(guard, policy, path, &found));
    if (!found.is_there || wm_os_kind_of(path) == WM_OS_FOLDER) {
        return WM_STATUS_OK;
    }
    TRY(check_overwrite(guard, policy, path, &found, "remove"));
    path = wm_arena_string(guard->arena, path);
    TRY_ALLOC(path && VECTOR_PUSH(guard->arena, &guard->to_remove, path), guard->error);
    TRY(reserve_path(guard, path));
    if (!wm_strings_contain(&guard->emptied, found.folder)) {
        TRY_ALLOC(VECTOR_PUSH(guard->arena, &guard->emptied, found.folder), guard->error);
    }
    wm_report_push(guard->report, &guard->report->removed, wm_name_value(path));
    return WM_STATUS_OK;
}

/* ---- Changes ---- */

wm_status wm_guard_make_folders(wm_guard *guard, const char *path)
{
    const char *folder = wm_path_folder(guard->arena, path);
    TRY_ALLOC(folder, guard->error);
    for (size_t end = 1; end < strlen(folder) && wm_os_kind_of(folder) != WM_OS_FOLDER; end++) {
        if (!wm_os_is_separator(folder[end]) || wm_os_is_separator(folder[end - 1])) {
            continue;
        }
        const char *outer = wm_arena_copy(guard->arena, folder, end);
        TRY_ALLOC(outer && VECTOR_RESERVE(guard->arena, &guard->made, 1), guard->error);
        if (wm_os_kind_of(outer) != WM_OS_FOLDER) {
            TRY(wm_os_make_folder(outer, guard->error));
            guard->made.items[guard->made.count++] = outer;
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_guard_remove_own(wm_guard *guard, const char *path)
{
    bool is_input;
    TRY(wm_guard_protects(guard, &(wm_overwrite_policy){.output = ""}, path, &is_input));
    if (is_input || wm_os_kind_of(path) != WM_OS_REGULAR) {
        return WM_STATUS_OK;
    }
    wm_report *report = guard->report;
    wm_report_push(report, &report->removed, wm_report_format(report, "%s", path));
    return wm_os_delete(path, guard->error);
}

void wm_guard_name_temporary(wm_claim *claim, uint64_t id)
{
    claim->temporary_id = id;
}

wm_status wm_guard_open(wm_guard *guard, wm_claim *claim, wm_sink **sink)
{
    TRY(reserve_path(guard, claim->path));
    if (claim->temporary_id) {
        TRY(wm_sink_resume(guard->arena, claim->path, claim->temporary_id, &claim->sink,
                           guard->error));
    } else {
        TRY(wm_sink_create(guard->arena, claim->path, &claim->sink, guard->error));
    }
    TRY_ALLOC(claim->is_scratch || VECTOR_PUSH(guard->arena, &guard->opened, claim), guard->error);
    *sink = claim->sink;
    return WM_STATUS_OK;
}

static wm_status publish_claim(wm_guard *guard, wm_claim *claim)
{
    wm_error problem;
    wm_status status = wm_sink_publish(claim->sink, claim->replaces, &problem);
    if (status != WM_ERR_EXISTS) {
        if (status) {
            return FAIL(guard->error, status, "%s", problem.message);
        }
        return WM_STATUS_OK;
    }
    if (!claim->force) {
        return require_force(guard, claim->path, "already exists: another job has just written it",
                             "replace");
    }
    claim->replaces = true;
    wm_report_push(guard->report, &guard->report->replaced, wm_name_value(claim->path));
    TRY(wm_sink_sync(claim->sink, guard->error));
    return wm_sink_publish(claim->sink, true, guard->error);
}

/* Rolls back by removing the first `count` files, unless one of them has replaced another. */
static void roll_back(const wm_guard *guard, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (guard->opened.items[i]->replaces) {
            return;
        }
    }
    for (size_t i = 0; i < count; i++) {
        wm_os_remove(guard->opened.items[i]->path);
    }
}

wm_status wm_guard_publish(wm_guard *guard)
{
    wm_report *report = guard->report;
    TRY_ALLOC(VECTOR_RESERVE(guard->arena, &report->replaced, guard->opened.count), guard->error);
    TRY(wm_report_reserve(report, guard->error));
    /* A rename can reach the disk before the data does, and a power cut would then leave neither
     * the old file nor the new. The fsync is skipped if nothing is replaced or removed. */
    bool destroys = report->replaced.count || guard->to_remove.count;
    for (size_t i = 0; destroys && i < guard->opened.count; i++) {
        TRY(wm_sink_sync(guard->opened.items[i]->sink, guard->error));
    }
    for (size_t i = 0; i < guard->opened.count; i++) {
        wm_status status = publish_claim(guard, guard->opened.items[i]);
        if (status) {
            roll_back(guard, i);
            return status;
        }
    }
    guard->opened.count = 0;
    return WM_STATUS_OK;
}

wm_status wm_guard_commit(wm_guard *guard)
{
    TRY(wm_guard_publish(guard));
    guard->made.count = 0;
    /* Likewise, the new names must be on the disk before the old ones leave it. */
    for (size_t i = 0; i < guard->emptied.count; i++) {
        TRY(wm_os_sync(guard->emptied.items[i], guard->emptied.items[i], guard->error));
    }
    for (size_t i = 0; i < guard->to_remove.count; i++) {
        TRY(wm_os_delete(guard->to_remove.items[i], guard->error));
    }
    for (size_t i = guard->emptied.count; i-- > 0;) {
        wm_os_remove_folder(guard->emptied.items[i]);
    }
    return WM_STATUS_OK;
}
