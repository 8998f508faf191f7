/* Puts a conversion's files in place, and deals with an older output there. */
#include "convert/conversion.h"
#include "io/numbered.h"

/* Whether a file is the weights called `whole`, one of their shards, or their index. */
static bool belongs_to(const char *name, const char *whole)
{
    const char *suffix = strrchr(whole, '.');
    size_t stem = (size_t)(suffix - whole);
    wm_numbered numbered;
    if (wm_starts_with(name, whole)) {
        return !name[strlen(whole)] || strcmp(name + strlen(whole), ".index.json") == 0;
    }
    return wm_parse_numbered(name, &numbered) && numbered.before.size == stem + 1 &&
           strncmp(name, whole, stem) == 0 && name[stem] == '-' &&
           strcmp(numbered.tail, suffix) == 0;
}

wm_status wm_find_stale(const wm_job *job, const char *folder, wm_strings *stale)
{
    wm_arena *arena = job->draft.arena;
    wm_strings names = {0};
    wm_status status = wm_os_list(*folder ? folder : ".", arena, &names, NULL);
    TRY_ALLOC(status != WM_ERR_MEMORY, job->error);
    for (size_t i = 0; i < names.count; i++) {
        bool is_stale = belongs_to(names.items[i], wm_path_name(job->weights_path));
        for (size_t j = 0; is_stale && j < job->files.count; j++) {
            is_stale = strcmp(names.items[i], wm_path_name(job->files.items[j].path)) != 0;
        }
        const char *path = is_stale ? wm_path_join(arena, folder, names.items[i]) : "";
        TRY_ALLOC(path && (!is_stale || VECTOR_PUSH(arena, stale, path)), job->error);
    }
    return WM_STATUS_OK;
}

static wm_status check_nothing_lost(const wm_job *job, const wm_strings *stale)
{
    const char *existing = stale->count ? stale->items[0] : NULL;
    for (size_t i = 0; i < job->files.count; i++) {
        existing = wm_os_kind_of(job->files.items[i].path) == WM_OS_ABSENT
                       ? existing
                       : job->files.items[i].path;
    }
    if (!existing || job->options.flags & WM_CONVERT_FORCE) {
        return WM_STATUS_OK;
    }
    return FAIL(job->error, WM_ERR_EXISTS,
                "%s already exists. Pass --force to replace it, or name another output.", existing);
}

void wm_remove_all(const wm_strings *paths)
{
    for (size_t i = paths->count; i-- > 0;) {
        wm_os_remove(paths->items[i]);
    }
}

wm_status wm_make_folders(const wm_job *job, const char *folder, wm_strings *made)
{
    wm_arena *arena = job->draft.arena;
    for (size_t end = 1; end <= strlen(folder) && wm_os_kind_of(folder) != WM_OS_FOLDER; end++) {
        if (!wm_os_is_separator(folder[end]) || wm_os_is_separator(folder[end - 1])) {
            continue;
        }
        const char *path = wm_arena_copy(arena, folder, end);
        TRY_ALLOC(path && VECTOR_RESERVE(arena, made, 1), job->error);
        if (wm_os_kind_of(path) != WM_OS_FOLDER) {
            TRY(wm_os_make_folder(path, job->error));
            made->items[made->count++] = path;
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_deliver(wm_job *job)
{
    const wm_convert_options *chosen = &job->options;
    const char *folder = wm_path_folder(job->draft.arena, job->weights_path);
    TRY_ALLOC(folder, job->error);
    wm_strings stale = {0};
    wm_strings made = {0};
    TRY(wm_find_stale(job, folder, &stale));
    TRY(check_nothing_lost(job, &stale));
    wm_status status = wm_make_folders(job, folder, &made);
    wm_read_options options = {sizeof options, chosen->threads, chosen->memory_budget,
                               chosen->progress, chosen->progress_context};
    if (!status) {
        status = wm_output_write(job->files.items, job->files.count, &options, job->error);
    }
    wm_remove_all(status ? &made : &stale);
    return status;
}
