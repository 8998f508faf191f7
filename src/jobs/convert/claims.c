/* Claims a conversion's files from the guard, and deals with an older output in their place. */
#include "convert/convert.h"
#include "convert/model_folder.h"
#include "convert/runtime.h"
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

static bool is_weights(const wm_output *output, const char *name)
{
    return belongs_to(name, wm_path_name(output->weights_path));
}

static bool has_file(const wm_output *output, const char *path)
{
    for (size_t i = 0; i < output->files.count; i++) {
        if (strcmp(output->files.items[i].path, path) == 0) {
            return true;
        }
    }
    return false;
}

/* Old weights that the new ones do not replace would be taken for the model, or for part of it.
 * --force replaces only an older output of the same kind. Weights of another kind cannot stay
 * either: they would lose their config and tokenizer, or be loaded with the output. */
static wm_status find_stale_weights(const wm_output *output, wm_strings *stale, wm_error *error)
{
    wm_arena *arena = output->catalog.arena;
    const char *folder = wm_path_folder(arena, output->weights_path);
    const char *own_kind = wm_kind_of_weights(wm_path_name(output->weights_path));
    bool owns_folder = output->is_folder && !output->is_in_place;
    wm_strings names = {0};
    TRY_ALLOC(folder && wm_os_list(wm_path_or_dot(folder), arena, &names, NULL) != WM_ERR_MEMORY &&
                  wm_strings_sort(arena, &names),
              error);
    for (size_t i = 0; i < names.count; i++) {
        const char *kind = wm_kind_of_weights(names.items[i]);
        const char *path = wm_arena_format(arena, "%s%s", folder, names.items[i]);
        TRY_ALLOC(path, error);
        if (is_weights(output, names.items[i])) {
            TRY_ALLOC(has_file(output, path) || VECTOR_PUSH(arena, stale, path), error);
        } else if (owns_folder && kind && kind != own_kind && !has_file(output, path)) {
            return FAIL(
                error, WM_ERR_EXISTS,
                "%s belongs to %s, and the output is %s. Name another folder, or remove that file.",
                path, kind, own_kind);
        }
    }
    return WM_STATUS_OK;
}

static bool is_stale_companion(const wm_output *output, const char *name)
{
    wm_companion kind = wm_companion_of(name);
    if (output->is_in_place) {
        return kind == WM_COMPANION_QUANTISED && wm_path_name(name) == name &&
               wm_catalog_has_flag(&output->catalog, WM_OPEN_DEQUANTIZE);
    }
    return (kind == WM_COMPANION_DATA || kind == WM_COMPANION_QUANTISED) &&
           !is_weights(output, name);
}

/* A tokenizer or a template that the new files do not replace would be loaded with them. */
static wm_status find_stale_companions(const wm_output *output, wm_strings *stale, wm_error *error)
{
    wm_arena *arena = output->catalog.arena;
    /* With no record of inputs: these files are looked at, but are not the source's. */
    wm_settings place = {.owner = &(wm_owner){0},
                         .store = wm_local_store(),
                         .folder = output->path,
                         .limits = output->catalog.settings->limits};
    wm_model_folder folder;
    TRY(wm_list_model_folder(&place, arena, &folder, error));
    for (size_t i = 0; i < folder.names.count; i++) {
        const char *path = wm_path_join(arena, output->path, folder.names.items[i]);
        TRY_ALLOC(path, error);
        if (is_stale_companion(output, folder.names.items[i]) && !has_file(output, path)) {
            TRY_ALLOC(VECTOR_PUSH(arena, stale, path), error);
        }
    }
    return WM_STATUS_OK;
}

/* Marks files for removal, or with a `warning` leaves them, and names `most` of them. */
static wm_status remove_stale(wm_output *output, wm_guard *guard, const wm_overwrite_policy *policy,
                              const wm_strings *stale, const char *warning, size_t most,
                              wm_error *error)
{
    if (stale->count && warning) {
        return wm_catalog_diagnose(&output->catalog, WM_CODE_FILES_STAY, error, "%s: %s", warning,
                                   wm_format_names(stale, most).text);
    }
    for (size_t i = 0; i < stale->count; i++) {
        TRY(wm_guard_mark_for_removal(guard, policy, stale->items[i]));
    }
    return WM_STATUS_OK;
}

wm_status wm_claim_output(wm_output *output, wm_guard *guard, const wm_overwrite_policy *policy,
                          wm_error *error)
{
    static const char were_read[] =
        "files that were read stay beside the output, so their folder holds two models of one name";
    static const char are_foreign[] =
        "files that are not from the source stay, and will be loaded with the output";
    wm_strings weights = {0};
    TRY(find_stale_weights(output, &weights, error));
    bool had_weights = weights.count > 0 || output->replaces_pipeline;
    for (size_t i = 0; i < output->files.count; i++) {
        wm_output_file *file = &output->files.items[i];
        if (!file->is_kept) {
            TRY(wm_guard_claim(guard, policy, file->path, &file->claim));
            had_weights |= is_weights(output, wm_path_name(file->path)) &&
                           wm_os_kind_of(file->path) != WM_OS_ABSENT;
        }
    }
    if (output->staging) {
        TRY(wm_guard_claim_scratch(guard, output->files.items[output->files.count - 1].claim,
                                   &output->staging->files.items[0].claim));
    }
    /* If the source reads any of the old files, the others are likely the rest of its set. */
    bool is_source = false;
    for (size_t i = 0; !is_source && i < weights.count; i++) {
        TRY(wm_guard_protects(guard, policy, weights.items[i], &is_source));
    }
    TRY(remove_stale(output, guard, policy, &weights, is_source ? were_read : NULL, 3, error));
    /* Without old weights, companions were not left by an older output, but put there for this. */
    bool are_meant = !had_weights && !output->is_in_place;
    wm_strings companions = {0};
    if (output->is_folder) {
        TRY(find_stale_companions(output, &companions, error));
    }
    return remove_stale(output, guard, policy, &companions, are_meant ? are_foreign : NULL, 4,
                        error);
}

/* Refuses an output and a projector whose names collide. Folders that do not exist yet are assumed
 * to be the same. */
static wm_status check_apart(wm_arena *arena, const char *path, const char *projector,
                             wm_error *error)
{
    const char *names[] = {wm_path_name(path), wm_path_name(projector)};
    if (!wm_equal_ignoring_case(names[0], names[1]) && !belongs_to(names[0], names[1]) &&
        !belongs_to(names[1], names[0])) {
        return WM_STATUS_OK;
    }
    const char *folders[] = {wm_path_parent(arena, path), wm_path_parent(arena, projector)};
    wm_os_identity found[2];
    TRY_ALLOC(folders[0] && folders[1], error);
    if (wm_os_identify(folders[0], true, &found[0]) &&
        wm_os_identify(folders[1], true, &found[1]) && !wm_os_same(found[0], found[1])) {
        return WM_STATUS_OK;
    }
    return FAIL(error, WM_ERR_ARGUMENT,
                "%s and %s would be taken for one model. Give --mmproj another name.", path,
                projector);
}

/* Records the files that options name, which are not opened through the model's store. */
static wm_status record_inputs(const wm_request *request, wm_inputs *inputs, wm_error *error)
{
    const wm_convert_options *options = &request->options;
    const unsigned named = WM_INPUT_AUXILIARY | WM_INPUT_TRUSTED;
    for (size_t i = 0; options->metadata_files && i < options->metadata_count; i++) {
        TRY(wm_inputs_mark(inputs, options->metadata_files[i], named, error));
    }
    TRY(wm_inputs_mark(inputs, request->imatrix, named, error));
    TRY(wm_inputs_mark(inputs, options->text, named, error));
    return wm_inputs_mark(inputs, options->vocab_folder, WM_INPUT_FOLDER, error);
}

/* Whether an output takes the place of all of the source, and not of one shard or component. */
static wm_status replaces_source(const wm_request *request, const wm_guard *guard,
                                 const wm_output *output, bool *replaces)
{
    if (!output->is_folder && !output->is_companion) {
        return wm_guard_is_whole_source(guard, output->path, replaces);
    }
    /* With --target, --vocab-dir may name the output, whose files are then rewritten. */
    *replaces =
        output->is_folder && (output->is_in_place || request->route == WM_ROUTE_TO_TRANSFORMERS);
    return WM_STATUS_OK;
}

wm_status wm_claim_outputs(const wm_request *request, const wm_outputs *outputs, wm_report *report,
                           wm_guard **guard, wm_error *error)
{
    const wm_convert_options *options = &request->options;
    for (size_t i = 0; options->mmproj && i < request->variants.count; i++) {
        TRY(check_apart(wm_report_arena(report), outputs->items[i]->path, options->mmproj, error));
    }
    TRY(record_inputs(request, report->owner.inputs, error));
    TRY(wm_guard_new(report, options->flags & WM_CONVERT_DRY_RUN, guard, error));
    for (size_t i = 0; i < outputs->count; i++) {
        /* What the caller named is the last of a pipeline's outputs, and holds the others. */
        const wm_output *named =
            outputs->items[request->route == WM_ROUTE_PIPELINE ? outputs->count - 1 : i];
        wm_overwrite_policy policy = {.output = named->path,
                                      .force = options->flags & WM_CONVERT_FORCE,
                                      .renews_input =
                                          wm_is_same_file(options->types_from, named->path)};
        TRY(replaces_source(request, *guard, named, &policy.replaces_source));
        TRY(wm_claim_output(outputs->items[i], *guard, &policy, error));
    }
    return WM_STATUS_OK;
}
