/* Tries to open the other checkpoints in a folder, and compares them with the chosen weights. */
#include "open/other_saves.h"

#include "assemble/distributed.h"
#include "catalog/sidecar.h"
#include "open/claim.h"

enum {
    /* The number of tensors compared if each costs requests, or if only a warning depends on it. */
    FEW_TENSORS = 8,
    MAX_TENSORS = 4096
};

/* A save in the folder. It is opened by its claimant, or else by its name, which leaves the catalog
 * without files if that turns out to be no such save. */
typedef struct save {
    const char *name;
    const wm_claimant *claimant;
    wm_status (*open)(wm_catalog *catalog, const wm_folder *folder, const char *name,
                      wm_error *error);
} save;

typedef struct trial {
    wm_comparison comparison;
    bool is_save;
    wm_error problem; /* why nothing could be compared, if its status is a failure */
} trial;

/* A save that cannot be read is recorded in the trial, and does not fail this call. */
static wm_status try_save(const wm_catalog *catalog, const wm_folder *folder, const save *tried,
                          size_t most, trial *result, wm_error *error)
{
    const char *const allowed[] = {wm_codes[WM_CODE_UNKNOWN_RANKS].name};
    wm_settings settings = *catalog->settings;
    settings.options.flags = 0;
    settings.options.allow = allowed;
    settings.options.allow_count = COUNT_OF(allowed);
    wm_arena scratch = {0};
    wm_catalog other = {.settings = &settings, .arena = &scratch};
    *result = (trial){0};
    wm_status status = tried->claimant ? tried->claimant->open(&other, folder, &result->problem)
                                       : tried->open(&other, folder, tried->name, &result->problem);
    if (!status) {
        status = wm_compare_weights(catalog, &other, most, &result->comparison, &result->problem);
    }
    result->is_save = status || other.files.count;
    result->problem.status = status;
    wm_arena_free(&scratch);
    if (status == WM_ERR_MEMORY || status == WM_ERR_CANCELLED) {
        return wm_pass_on(status, &result->problem, error);
    }
    return WM_STATUS_OK;
}

static bool is_same(const trial *result)
{
    return result->comparison.same_count && !result->comparison.differing &&
           !result->problem.status;
}

/* ---- Weight files ---- */

/* Publishers put one model under several of these, for several libraries or in several dtypes. */
static bool is_release_name(const char *name)
{
    return wm_globs_match(GLOBS("model[.-]*safetensors*", "pytorch_model*.bin*", "consolidated*",
                                "diffusion_pytorch_model*"),
                          name);
}

static wm_status open_one_file(wm_catalog *catalog, const wm_folder *folder, const char *name,
                               wm_error *error)
{
    /* On disk, the model's own store would make the file an input, which is never replaced. */
    wm_settings *settings = wm_arena_copy(catalog->arena, catalog->settings, sizeof *settings);
    TRY_ALLOC(settings, error);
    if (settings->address) {
        settings->store = wm_local_store();
    }
    catalog->settings = settings;
    return wm_folder_describe(catalog, folder, name, error);
}

static bool in_one_set(const char *a, const char *b)
{
    wm_numbered first;
    wm_numbered second;
    return wm_parse_numbered(a, &first) && wm_parse_numbered(b, &second) &&
           wm_same_set(&first, &second);
}

/* For the files of one set. On a server the names alone decide, since the wording of a diagnostic
 * is not worth extra requests. */
static wm_status are_same_weights(const wm_catalog *catalog, const wm_folder *folder,
                                  const char *const *names, size_t count, bool *answer,
                                  wm_error *error)
{
    trial result = {0};
    *answer = catalog->settings->store->is_remote;
    /* Where the names differ, as Mistral's do, the final norm may be all that can be paired. */
    for (size_t i = count; i-- > 0 && !*answer && !result.comparison.differing;) {
        save file = {.name = names[i], .open = open_one_file};
        TRY(try_save(catalog, folder, &file, FEW_TENSORS, &result, error));
        *answer = is_same(&result);
    }
    return WM_STATUS_OK;
}

static wm_status list_unused(const wm_catalog *catalog, const wm_folder *folder, wm_strings *unused,
                             wm_error *error)
{
    wm_arena *arena = catalog->arena;
    wm_name_set used = {0};
    for (size_t i = 0; i < catalog->files.count; i++) {
        wm_text name = wm_text_of(wm_path_name(catalog->files.items[i]));
        TRY_ALLOC(wm_name_set_put(&used, arena, name), error);
    }
    for (size_t i = 0; i < folder->names.count; i++) {
        const char *name = folder->names.items[i];
        if (!wm_is_index_name(name) && !wm_name_set_has(&used, wm_text_of(name))) {
            TRY_ALLOC(VECTOR_PUSH(arena, unused, name), error);
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_note_unused_weights(wm_catalog *catalog, const wm_folder *folder, const char *chosen,
                                 wm_error *error)
{
    wm_strings unused = {0};
    wm_strings copies = {0};
    wm_strings others = {0};
    TRY(list_unused(catalog, folder, &unused, error));
    for (size_t first = 0, end; first < unused.count; first = end) {
        const char *const *set = &unused.items[first];
        end = first + 1;
        while (end < unused.count && in_one_set(*set, unused.items[end])) {
            end++;
        }
        bool is_copy = false;
        if (is_release_name(chosen) && is_release_name(*set)) {
            TRY(are_same_weights(catalog, folder, set, end - first, &is_copy, error));
        }
        wm_strings *list = is_copy ? &copies : &others;
        for (size_t i = first; i < end; i++) {
            TRY_ALLOC(VECTOR_PUSH(catalog->arena, list, unused.items[i]), error);
        }
    }
    if (copies.count) {
        TRY(wm_catalog_diagnose(catalog, WM_CODE_SAME_WEIGHTS, error,
                                "using %s, and not its other form, %s", chosen,
                                wm_format_names(&copies, 4).text));
    }
    if (others.count) {
        TRY(wm_catalog_diagnose(catalog, WM_CODE_OTHER_WEIGHTS, error,
                                "using %s, which leaves out %s", chosen,
                                wm_format_names(&others, 4).text));
    }
    return WM_STATUS_OK;
}

/* ---- Checkpoints ---- */

typedef struct checking {
    wm_catalog *catalog;
    const wm_folder *folder;
    const char *chosen;
    wm_error *error;
} checking;

static wm_status open_zero_step(wm_catalog *catalog, const wm_folder *folder, const char *name,
                                wm_error *error)
{
    const char *path = wm_path_join(catalog->arena, folder->path, name);
    TRY_ALLOC(path, error);
    return wm_open_zero(catalog, path, error);
}

static wm_status open_ranks(wm_catalog *catalog, const wm_folder *folder, const char *name,
                            wm_error *error)
{
    if (wm_is_safetensors_rank(name)) {
        return wm_safetensors_ranks_claimant.open(catalog, folder, error);
    }
    wm_source *source;
    bool is_joined;
    TRY(wm_folder_open(catalog, folder, name, &source, error));
    return wm_join_rank_files(catalog, folder, source, name, &is_joined, error);
}

/* transformers' Trainer writes its state last, after the weights and the checkpoint of that step.
 * Sets *step to NULL if there is none. */
static wm_status read_trainer_step(const checking *self, const wm_value **step)
{
    static const char name[] = "trainer_state.json";
    const wm_value *state = NULL;
    if (wm_strings_contain(&self->folder->others, name)) {
        wm_status status = wm_sidecar_json(self->catalog->settings, self->catalog->arena, name,
                                           &state, self->error);
        if (status && status != WM_ERR_FORMAT && status != WM_ERR_LIMIT) {
            return status;
        }
        state = status ? NULL : state;
    }
    *step = wm_value_find(state, "global_step");
    return WM_STATUS_OK;
}

static wm_status refuse(const checking *self, const char *checkpoint, const char *reason)
{
    const char *place = wm_path_or_dot(self->folder->path);
    return wm_catalog_diagnose(
        self->catalog, WM_CODE_NEWER_CHECKPOINT, self->error,
        "%s in %s may be older than the checkpoint %s beside it: %s. Name "
        "the one that you want in place of the folder, or move the other away",
        self->chosen, place, checkpoint, reason);
}

static wm_status check_against(const checking *self, const save *checkpoint)
{
    wm_catalog *catalog = self->catalog;
    const char *name = checkpoint->name;
    const wm_value *trainer_step;
    uint64_t step = 0;
    wm_parse_step(name, WM_ZERO_STEP_PREFIX, &step);
    TRY(read_trainer_step(self, &trainer_step));
    bool is_up_to_date = trainer_step && wm_value_uint(trainer_step) >= step;
    bool is_remote = catalog->settings->store->is_remote;
    if (is_up_to_date && is_remote) {
        return WM_STATUS_OK;
    }
    trial result;
    TRY(try_save(catalog, self->folder, checkpoint, is_remote ? FEW_TENSORS : MAX_TENSORS, &result,
                 self->error));
    if (result.comparison.differing) {
        const char *reason = wm_arena_format(catalog->arena, "they have other values of %s",
                                             result.comparison.differing);
        TRY_ALLOC(reason, self->error);
        return refuse(self, name, reason);
    }
    if (is_same(&result) || !result.is_save || is_up_to_date) {
        return WM_STATUS_OK;
    }
    return refuse(self, name,
                  result.problem.status ? "that cannot be read, so they cannot be compared"
                                        : "they have no tensor in common that could be compared");
}

/* Sets *name to NULL if there is none. `latest` is often published without the folder that it
 * names. */
static wm_status find_zero_step(const checking *self, const char **name)
{
    const wm_folder *folder = self->folder;
    uint64_t step;
    *name = wm_last_step(folder, WM_ZERO_STEP_PREFIX, &step);
    if (*name || !wm_strings_contain(&folder->others, "latest")) {
        return WM_STATUS_OK;
    }
    const char *path = NULL;
    wm_status status = wm_find_latest_step(self->catalog, folder, &path, self->error);
    if (path && wm_strings_contain(&folder->others, wm_path_name(path))) {
        *name = wm_path_name(path);
    }
    return status == WM_ERR_FORMAT ? WM_STATUS_OK : status;
}

/* A file named ".metadata" may also be an editor's. */
static const char *find_dcp(const wm_folder *folder)
{
    const char *data = wm_first_match(&folder->others, GLOBS("*.distcp"));
    const char *marker = wm_first_match(&folder->all, GLOBS(".metadata", "__0.metadata"));
    return data && marker ? marker : data;
}

static const char *find_rank_file(const checking *self)
{
    wm_ranked_name ranked;
    for (size_t i = 0; i < self->folder->names.count; i++) {
        const char *name = self->folder->names.items[i];
        bool is_torch = wm_globs_match(GLOBS("*.pt", "*.pth", "*.bin"), name);
        if (wm_is_safetensors_rank(name) || (is_torch && wm_parse_ranked(name, &ranked))) {
            return name;
        }
    }
    return NULL;
}

/* A finished run's weights differ from its checkpoints, so only step numbers are compared. */
static wm_status check_trainer_run(const checking *self)
{
    uint64_t step;
    const char *last = wm_last_step(self->folder, "checkpoint-", &step);
    const wm_value *trainer_step = NULL;
    if (last) {
        TRY(read_trainer_step(self, &trainer_step));
    }
    if (!trainer_step || wm_value_uint(trainer_step) >= step) {
        return WM_STATUS_OK;
    }
    return refuse(self, last, "trainer_state.json is of an earlier step");
}

wm_status wm_check_for_newer(wm_catalog *catalog, const wm_folder *folder, const char *chosen,
                             wm_error *error)
{
    const checking self = {catalog, folder, chosen, error};
    const char *zero_step;
    TRY(find_zero_step(&self, &zero_step));
    const char *rank_file = is_release_name(chosen) ? find_rank_file(&self) : NULL;
    const save checkpoints[] = {
        {zero_step, NULL, open_zero_step},
        {wm_first_match(&folder->all, GLOBS(WM_ZERO_RANK_FILES)), &wm_zero_claimant, NULL},
        {wm_first_match(&folder->others, GLOBS(WM_ACCELERATE_FOLDER)), &wm_accelerate_claimant,
         NULL},
        {find_dcp(folder), &wm_dcp_claimant, NULL},
        {rank_file, NULL, open_ranks},
    };
    for (size_t i = 0; i < COUNT_OF(checkpoints); i++) {
        if (checkpoints[i].name) {
            TRY(check_against(&self, &checkpoints[i]));
        }
    }
    return check_trainer_run(&self);
}
