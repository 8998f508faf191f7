/* Puts a conversion's files in place, and deals with an older output there. */
#include "convert/conversion.h"
#include "convert/model_folder.h"
#include "io/numbered.h"
#include "output/writer.h"
#include "quantise/importance.h"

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

static bool is_weights(const wm_job *job, const char *name)
{
    return belongs_to(name, wm_path_name(job->weights_path));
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

/* --force replaces only an older output of the same kind. Weights of another kind cannot stay
 * either: they would lose their config and tokenizer, or be loaded with the output. */
static wm_status check_kind(const wm_job *job, const char *path)
{
    const char *kind = wm_kind_of_weights(wm_path_name(path));
    if (!kind || kind == wm_kind_of_weights(wm_path_name(job->weights_path))) {
        return WM_STATUS_OK;
    }
    return FAIL(job->error, WM_ERR_EXISTS,
                "%s belongs to %s, and the output is %s. Name another folder, or remove that file.",
                path, kind, wm_kind_of_weights(wm_path_name(job->weights_path)));
}

/* Old weights that the new ones do not replace would be taken for the model, or for part of it. */
static wm_status find_stale_weights(const wm_job *job, wm_strings *stale)
{
    wm_arena *arena = job->draft.arena;
    const char *folder = wm_path_folder(arena, job->weights_path);
    bool owns_folder = job->target == WM_OUTPUT_FOLDER && !job->is_in_place;
    wm_strings names = {0};
    TRY_ALLOC(folder && wm_os_list(*folder ? folder : ".", arena, &names, NULL) != WM_ERR_MEMORY &&
                  wm_strings_sort(arena, &names),
              job->error);
    for (size_t i = 0; i < names.count; i++) {
        bool is_own = is_weights(job, names.items[i]);
        if (!is_own && !(owns_folder && wm_kind_of_weights(names.items[i]))) {
            continue;
        }
        const char *path = wm_arena_format(arena, "%s%s", folder, names.items[i]);
        TRY_ALLOC(path, job->error);
        if (find_file(job, path)) {
            continue;
        }
        if (is_own) {
            TRY_ALLOC(VECTOR_PUSH(arena, stale, path), job->error);
        } else {
            TRY(check_kind(job, path));
        }
    }
    return WM_STATUS_OK;
}

/* If the source reads any of the old files, the others are likely the rest of its set. */
static wm_status mark_stale_weights(wm_job *job, wm_guard *guard, const wm_overwrite_policy *policy,
                                    const wm_strings *stale)
{
    bool is_source = false;
    for (size_t i = 0; !is_source && i < stale->count; i++) {
        TRY(wm_guard_protects(guard, policy, stale->items[i], &is_source));
    }
    if (is_source) {
        const char *names = wm_strings_summary(job->draft.arena, stale, 3);
        TRY_ALLOC(names, job->error);
        return wm_catalog_diagnose(
            &job->draft, WM_CODE_FILES_STAY, job->error,
            "files that were read stay beside the output, so their folder holds "
            "two models of one name: %s",
            names);
    }
    for (size_t i = 0; i < stale->count; i++) {
        TRY(wm_guard_mark_for_removal(guard, policy, stale->items[i]));
    }
    return WM_STATUS_OK;
}

static bool is_stale_companion(const wm_job *job, const char *name)
{
    wm_companion kind = wm_companion_of(name);
    if (job->is_in_place) {
        return kind == WM_COMPANION_QUANTISED && wm_path_name(name) == name &&
               wm_catalog_has_flag(&job->draft, WM_OPEN_DEQUANTIZE);
    }
    return (kind == WM_COMPANION_DATA || kind == WM_COMPANION_QUANTISED) && !is_weights(job, name);
}

/* A tokenizer or a template that the new files do not replace would be loaded with them. */
static wm_status find_stale_companions(const wm_job *job, wm_strings *stale)
{
    wm_arena *arena = job->draft.arena;
    /* With no record of inputs: these files are looked at, but are not the source's. */
    wm_settings place = {.owner = &(wm_owner){0},
                         .store = wm_local_store(),
                         .folder = job->output,
                         .limits = job->draft.settings->limits};
    wm_model_folder folder;
    TRY(wm_list_model_folder(&place, arena, &folder, job->error));
    for (size_t i = 0; i < folder.names.count; i++) {
        const char *path = wm_path_join(arena, job->output, folder.names.items[i]);
        TRY_ALLOC(path, job->error);
        if (is_stale_companion(job, folder.names.items[i]) && !find_file(job, path)) {
            TRY_ALLOC(VECTOR_PUSH(arena, stale, path), job->error);
        }
    }
    return WM_STATUS_OK;
}

/* Without old weights, the files were not left by an older output, but put there for this one. */
static wm_status mark_stale_companions(wm_job *job, wm_guard *guard,
                                       const wm_overwrite_policy *policy, bool had_weights)
{
    wm_strings stale = {0};
    TRY(find_stale_companions(job, &stale));
    if (stale.count && !had_weights && !job->is_in_place) {
        const char *names = wm_strings_summary(job->draft.arena, &stale, 4);
        TRY_ALLOC(names, job->error);
        return wm_catalog_diagnose(
            &job->draft, WM_CODE_FILES_STAY, job->error,
            "files that are not from the source stay, and will be loaded with "
            "the output: %s",
            names);
    }
    for (size_t i = 0; i < stale.count; i++) {
        TRY(wm_guard_mark_for_removal(guard, policy, stale.items[i]));
    }
    return WM_STATUS_OK;
}

wm_status wm_claim_output(wm_job *job, wm_guard *guard, const wm_overwrite_policy *policy)
{
    wm_strings stale = {0};
    TRY(find_stale_weights(job, &stale));
    bool had_weights = stale.count > 0 || job->replaces_pipeline;
    for (size_t i = 0; i < job->files.count; i++) {
        wm_output_file *file = &job->files.items[i];
        if (file->is_kept) {
            continue;
        }
        TRY(wm_guard_claim(guard, policy, file->path, &file->claim));
        had_weights |=
            is_weights(job, wm_path_name(file->path)) && wm_os_kind_of(file->path) != WM_OS_ABSENT;
    }
    TRY(mark_stale_weights(job, guard, policy, &stale));
    if (job->target != WM_OUTPUT_FOLDER) {
        return WM_STATUS_OK;
    }
    return mark_stale_companions(job, guard, policy, had_weights);
}

/* Refuses an output and a projector whose names collide. Folders that do not exist yet are assumed
 * to be the same. */
static wm_status check_apart(const wm_job *job, const wm_job *projector)
{
    wm_arena *arena = job->draft.arena;
    const char *names[] = {wm_path_name(job->output), wm_path_name(projector->output)};
    if (!wm_equal_ignoring_case(names[0], names[1]) && !belongs_to(names[0], names[1]) &&
        !belongs_to(names[1], names[0])) {
        return WM_STATUS_OK;
    }
    const char *folders[] = {wm_path_folder(arena, job->output),
                             wm_path_folder(arena, projector->output)};
    wm_os_identity found[2];
    TRY_ALLOC(folders[0] && folders[1], job->error);
    if (wm_os_identify(*folders[0] ? folders[0] : ".", true, &found[0]) &&
        wm_os_identify(*folders[1] ? folders[1] : ".", true, &found[1]) &&
        !wm_os_same(found[0], found[1])) {
        return WM_STATUS_OK;
    }
    return FAIL(job->error, WM_ERR_ARGUMENT,
                "%s and %s would be taken for one model. Give --mmproj another name.", job->output,
                projector->output);
}

/* Lists the projector after the other outputs. */
static wm_status add_projector(const wm_job *source, wm_job *const **jobs, size_t *count)
{
    wm_job **all = ARENA_ARRAY(source->draft.arena, wm_job *, *count + 1);
    TRY_ALLOC(all, source->error);
    for (size_t i = 0; i < *count; i++) {
        all[i] = (*jobs)[i];
        TRY(check_apart(all[i], source->projector));
    }
    all[(*count)++] = source->projector;
    *jobs = all;
    return WM_STATUS_OK;
}

/* Lists a pipeline's components before its own job, so that the index appears last. */
static wm_status add_components(const wm_job *source, wm_job *const **jobs, size_t *count)
{
    wm_job **all = ARENA_ARRAY(source->draft.arena, wm_job *, source->components.count + 1);
    TRY_ALLOC(all, source->error);
    for (*count = 0; *count < source->components.count; ++*count) {
        all[*count] = source->components.items[*count];
    }
    all[(*count)++] = **jobs;
    *jobs = all;
    return WM_STATUS_OK;
}

/* Records the files that options name, which are not opened through the model's store. */
static wm_status record_inputs(const wm_job *job, wm_report *report)
{
    const wm_convert_options *options = &job->options;
    wm_inputs *inputs = report->owner.inputs;
    const unsigned named = WM_INPUT_AUXILIARY | WM_INPUT_TRUSTED;
    report->owner.allows_outside_links = wm_catalog_allows(&job->draft, WM_CODE_OUTSIDE_LINK);
    for (size_t i = 0; options->metadata_files && i < options->metadata_count; i++) {
        TRY(wm_inputs_mark(inputs, options->metadata_files[i], named, job->error));
    }
    if (!wm_estimates_importance(job)) {
        TRY(wm_inputs_mark(inputs, options->imatrix, named, job->error));
    }
    return wm_inputs_mark(inputs, options->vocab_folder, WM_INPUT_FOLDER, job->error);
}

static bool is_same_file(const char *path, const char *other)
{
    wm_os_identity found[2];
    return path && wm_os_identify(path, true, &found[0]) &&
           wm_os_identify(other, true, &found[1]) && wm_os_same(found[0], found[1]);
}

/* Whether the output takes the place of all of the source, and not of one shard or component. */
static bool replaces_source(const wm_job *source, const wm_job *job)
{
    const wm_catalog *model = &source->model->catalog;
    if (job->target == WM_OUTPUT_FOLDER) {
        /* With --target, --vocab-dir may name the output, whose files are then rewritten. */
        return source->is_in_place || source->options.target;
    }
    return job != source->projector && model->files.count == 1 && model->sources.count == 1 &&
           is_same_file(model->sources.items[0]->on_disk, job->output);
}

wm_status wm_deliver(const wm_job *source, wm_job *const *jobs, size_t count, wm_report *report)
{
    const wm_convert_options *chosen = &source->options;
    bool is_dry_run = chosen->flags & WM_CONVERT_DRY_RUN;
    wm_error *error = source->error;
    wm_guard *guard;
    if (source->projector) {
        TRY(add_projector(source, &jobs, &count));
    }
    if (source->components.count) {
        TRY(add_components(source, &jobs, &count));
    }
    TRY(record_inputs(source, report));
    TRY(wm_guard_new(report, is_dry_run, &guard, error));
    for (size_t i = 0; i < count; i++) {
        wm_overwrite_policy policy = {.output = jobs[i]->output,
                                      .force = chosen->flags & WM_CONVERT_FORCE,
                                      .replaces_source = replaces_source(source, jobs[i]),
                                      .renews_input =
                                          is_same_file(chosen->types_from, jobs[i]->output)};
        if (source->components.count) {
            policy.output = source->output;
        }
        TRY(wm_claim_output(jobs[i], guard, &policy));
    }
    wm_report_jobs(report, jobs, count, !is_dry_run);
    if (is_dry_run) {
        return WM_STATUS_OK;
    }
    wm_writer writer = {.guard = guard,
                        .options = {sizeof writer.options, chosen->threads, chosen->memory_budget,
                                    chosen->progress, chosen->progress_context}};
    wm_output_files *files = ARENA_ARRAY(source->draft.arena, wm_output_files, count);
    TRY_ALLOC(files, error);
    for (size_t i = 0; i < count; i++) {
        files[i] = jobs[i]->files;
        writer.total += wm_output_bytes(&files[i]);
        for (size_t j = 0; j < files[i].count; j++) {
            TRY(wm_guard_make_folders(guard, files[i].items[j].path));
        }
    }
    if (wm_estimates_importance(source)) {
        TRY(wm_estimate_importance(&source->draft, &writer.options, source->guides, error));
    }
    TRY(wm_write_outputs(&writer, files, count, error));
    return wm_guard_commit(guard);
}
