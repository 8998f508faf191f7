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

static const wm_output_file *find_file(const wm_job *job, const char *path)
{
    for (size_t i = 0; i < job->files.count; i++) {
        if (strcmp(job->files.items[i].path, path) == 0) {
            return &job->files.items[i];
        }
    }
    return NULL;
}

/* Old weights that the new ones do not replace would be taken for the model, or for part of it. */
static wm_status find_stale_weights(const wm_job *job, wm_strings *stale)
{
    wm_arena *arena = job->draft.arena;
    const char *folder = wm_path_folder(arena, job->weights_path);
    wm_strings names = {0};
    TRY_ALLOC(folder && wm_os_list(*folder ? folder : ".", arena, &names, NULL) != WM_ERR_MEMORY &&
                  wm_strings_sort(arena, &names),
              job->error);
    for (size_t i = 0; i < names.count; i++) {
        if (!belongs_to(names.items[i], wm_path_name(job->weights_path))) {
            continue;
        }
        const char *path = wm_arena_format(arena, "%s%s", folder, names.items[i]);
        TRY_ALLOC(path, job->error);
        if (!find_file(job, path)) {
            TRY_ALLOC(VECTOR_PUSH(arena, stale, path), job->error);
        }
    }
    return WM_STATUS_OK;
}

/* If the source reads any of the old files, the others are likely the rest of its set. */
static wm_status condemn_weights(wm_job *job, wm_guard *guard, const wm_consent *consent,
                                 const wm_strings *stale)
{
    bool is_source = false;
    for (size_t i = 0; !is_source && i < stale->count; i++) {
        TRY(wm_guard_protects(guard, consent, stale->items[i], &is_source));
    }
    if (is_source) {
        const char *names = wm_strings_summary(job->draft.arena, stale, 3);
        TRY_ALLOC(names, job->error);
        return wm_catalog_note(&job->draft, job->error,
                               "the source's files stay beside the output, so their folder holds "
                               "two models of one name: %s",
                               names);
    }
    for (size_t i = 0; i < stale->count; i++) {
        TRY(wm_guard_condemn(guard, consent, stale->items[i]));
    }
    return WM_STATUS_OK;
}

wm_status wm_claim_output(wm_job *job, wm_guard *guard, const wm_consent *consent)
{
    wm_strings stale = {0};
    for (size_t i = 0; i < job->files.count; i++) {
        wm_output_file *file = &job->files.items[i];
        if (!file->is_kept) {
            TRY(wm_guard_claim(guard, consent, file->path, &file->claim));
        }
    }
    TRY(find_stale_weights(job, &stale));
    return condemn_weights(job, guard, consent, &stale);
}

wm_status wm_deliver(wm_job *job, wm_report *report)
{
    const wm_convert_options *chosen = &job->options;
    bool is_dry_run = chosen->flags & WM_CONVERT_DRY_RUN;
    wm_consent consent = {.output = job->output, .force = chosen->flags & WM_CONVERT_FORCE};
    wm_guard *guard;
    TRY(wm_guard_new(report, is_dry_run, &guard, job->error));
    TRY(wm_claim_output(job, guard, &consent));
    wm_report_jobs(report, &job, 1, !is_dry_run);
    if (is_dry_run) {
        return WM_STATUS_OK;
    }
    for (size_t i = 0; i < job->files.count; i++) {
        TRY(wm_guard_make_folders(guard, job->files.items[i].path));
    }
    wm_read_options options = {sizeof options, chosen->threads, chosen->memory_budget,
                               chosen->progress, chosen->progress_context};
    TRY(wm_output_write(guard, job->files.items, job->files.count, &options, job->error));
    return wm_guard_commit(guard);
}
