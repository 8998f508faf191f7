/* Finds and reads the files of one step of a DeepSpeed run.
 *
 *     stages 0 to 2  mp_rank_00_model_states.pt
 *     stage 3        zero_pp_rank_N_mp_rank_00_model_states.pt
 *     stages 1 to 3  [bf16_]zero_pp_rank_N_mp_rank_00_optim_states.pt
 */
#include "assemble/distributed.h"

#define SOLE_MODEL "mp_rank_00_model_states.pt"

typedef struct opening {
    wm_catalog *catalog;
    const char *folder;
    wm_zero_files files;
    size_t ranks;
    wm_parts parts; /* the models' files, and then the optimizers' */
    size_t first;   /* of the parts that are being read */
    size_t model_count;
    wm_error *error;
} opening;

static const char *name_for(const opening *self, const char *prefix, size_t rank, const char *kind)
{
    return wm_arena_format(self->catalog->arena, "%szero_pp_rank_%zu_mp_rank_00_%s_states.pt",
                           prefix, rank, kind);
}

static wm_status exists(const opening *self, const char *name, bool *is_there)
{
    wm_catalog *catalog = self->catalog;
    const char *path = name ? wm_path_join(catalog->arena, self->folder, name) : NULL;
    TRY_ALLOC(path, self->error);
    wm_source *source;
    TRY(wm_store_open_if_there(catalog->settings->store, catalog->arena, path, &source,
                               self->error));
    *is_there = source != NULL;
    return WM_STATUS_OK;
}

static wm_status read_part(void *context, size_t part, wm_catalog *catalog, wm_source *source,
                           wm_error *error)
{
    const opening *self = context;
    part += self->first;
    if (part < self->model_count) {
        return wm_zero_read_model(catalog, source, self->files.is_stage_3,
                                  &self->files.models[part], error);
    }
    return wm_zero_read_optimizer(catalog, source, self->ranks,
                                  &self->files.optimizers[part - self->model_count], error);
}

/* Reads the parts from `first` on. Any failure but a missing file is an error. */
static wm_status read_parts(opening *self, size_t first)
{
    self->first = first;
    TRY(wm_parts_read(self->catalog, self->folder, self->parts.items + first,
                      self->parts.count - first, read_part, self, self->error));
    for (size_t i = first; i < self->parts.count; i++) {
        const wm_part *part = &self->parts.items[i];
        if (part->status && part->status != WM_ERR_NOT_FOUND) {
            return FAIL(self->error, part->status, "%s", part->problem);
        }
    }
    return WM_STATUS_OK;
}

/* Rank 0's file says how many ranks there are. */
static wm_status count_ranks(opening *self)
{
    wm_catalog *catalog = self->catalog;
    bool has_sole_model;
    TRY(exists(self, SOLE_MODEL, &has_sole_model));
    self->files.is_stage_3 = !has_sole_model;
    self->files.models = ARENA_NEW(catalog->arena, wm_zero_model);
    self->model_count = 1;
    TRY_ALLOC(self->files.models, self->error);
    const char *name = has_sole_model ? SOLE_MODEL : name_for(self, "", 0, "model");
    TRY(wm_parts_add(catalog, &self->parts, name, self->error));
    TRY(read_parts(self, 0));
    if (self->parts.items[0].status) {
        return FAIL(self->error, WM_ERR_INCOMPLETE,
                    "the checkpoint in %s is missing rank 0 (" SOLE_MODEL ", or in stage 3 %s). "
                    "Copy all of its files there.",
                    self->files.place, self->parts.items[0].name);
    }
    TRY(wm_catalog_limit(catalog, WM_LIMIT_FILES, self->files.models->ranks, self->files.place,
                         self->error));
    self->ranks = (size_t)self->files.models->ranks;
    return WM_STATUS_OK;
}

/* Probes the first few ranks' files, so that no listing is needed. */
static wm_status find_prefix(const opening *self, const char **prefix)
{
    enum {
        MOST_TRIED = 8
    };
    static const char *const prefixes[] = {"bf16_", ""};
    bool is_there = false;
    *prefix = "";
    for (size_t i = 0; !is_there && i < 2 * wm_min(self->ranks, MOST_TRIED); i++) {
        *prefix = prefixes[i % 2];
        TRY(exists(self, name_for(self, *prefix, i / 2, "optim"), &is_there));
    }
    return WM_STATUS_OK;
}

static wm_status read_other_files(opening *self)
{
    wm_catalog *catalog = self->catalog;
    wm_zero_files *files = &self->files;
    bool has_optimizer = files->models->groups > 0;
    size_t first = 1;
    if (files->is_stage_3) {
        /* Rank 0 is read again, into its place among the others. */
        first = self->parts.count = 0;
        self->model_count = self->ranks;
        files->models = ARENA_ARRAY(catalog->arena, wm_zero_model, self->ranks);
        TRY_ALLOC(files->models, self->error);
        for (size_t rank = 0; rank < self->ranks; rank++) {
            TRY(wm_parts_add(catalog, &self->parts, name_for(self, "", rank, "model"),
                             self->error));
        }
    }
    if (has_optimizer) {
        const char *prefix;
        TRY(find_prefix(self, &prefix));
        files->optimizers = ARENA_ARRAY(catalog->arena, wm_zero_optimizer, self->ranks);
        TRY_ALLOC(files->optimizers, self->error);
        for (size_t rank = 0; rank < self->ranks; rank++) {
            TRY(wm_parts_add(catalog, &self->parts, name_for(self, prefix, rank, "optim"),
                             self->error));
        }
    }
    return read_parts(self, first);
}

/* Before stage 3 the module has all weights too, in the precision that they were trained in. */
static wm_status handle_missing_ranks(opening *self)
{
    wm_catalog *catalog = self->catalog;
    const char *missing;
    TRY(wm_name_missing_ranks(catalog, self->folder, &self->parts, &missing, self->error));
    if (!missing) {
        return WM_STATUS_OK;
    }
    if (self->files.is_stage_3) {
        return FAIL(self->error, WM_ERR_INCOMPLETE,
                    "%s, and in stage 3 each rank has a part of every weight. Copy all of its "
                    "files there.",
                    missing);
    }
    TRY(wm_catalog_missing(catalog, self->error,
                           "%s; the rest has the weights only in the precision of training",
                           missing));
    self->files.optimizers = NULL;
    self->parts.count = 1;
    return WM_STATUS_OK;
}

static wm_status check_optimizer_steps(const opening *self)
{
    const wm_zero_optimizer *optimizers = self->files.optimizers;
    for (size_t rank = 1; optimizers && rank < self->ranks; rank++) {
        const wm_zero_optimizer *first = &optimizers[0];
        const wm_zero_optimizer *own = &optimizers[rank];
        if (first->step && own->step && first->step != own->step) {
            const wm_part *parts = &self->parts.items[self->model_count];
            return wm_refuse_mixed_steps(self->catalog, "the optimizer's step",
                                         parts[0].catalog.files.items[0], parts[rank].name,
                                         self->error);
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_open_zero(wm_catalog *catalog, const char *folder, wm_error *error)
{
    opening self = {.catalog = catalog,
                    .folder = folder,
                    .files = {.place = wm_path_or_dot(folder)},
                    .error = error};
    TRY(count_ranks(&self));
    TRY(read_other_files(&self));
    TRY(handle_missing_ranks(&self));
    if (self.files.models->ranks != self.ranks) {
        return FAIL(error, WM_ERR_IO, "%s changed while it was read. Open it again.",
                    self.files.place);
    }
    TRY(wm_parts_gather(catalog, folder, &self.parts, 0, error));
    TRY(wm_check_step_counters(catalog, &self.parts, error));
    TRY(wm_zero_join(catalog, &self.files, error));
    TRY(check_optimizer_steps(&self));
    TRY(wm_use_trainers_sidecars(catalog, folder, error));
    return wm_finish_distributed(catalog, folder, "deepspeed", error);
}

wm_status wm_find_latest_step(const wm_catalog *catalog, const wm_folder *folder, const char **path,
                              wm_error *error)
{
    enum {
        LONGEST_TAG = 255
    };
    const wm_store *store = catalog->settings->store;
    const char *file = wm_path_join(catalog->arena, folder->path, "latest");
    TRY_ALLOC(file, error);
    *path = NULL;
    bool is_folder = false;
    if (!store->is_remote) {
        TRY(store->is_folder(store, file, &is_folder, error));
    }
    wm_source *source = NULL;
    if (!is_folder) {
        TRY(wm_store_open_if_there(store, catalog->arena, file, &source, error));
    }
    if (!source || source->size > LONGEST_TAG) {
        return WM_STATUS_OK;
    }
    wm_text text;
    TRY(wm_source_text(source, catalog->arena, LONGEST_TAG, &text, error));
    while (text.size && strchr(" \t\r\n", text.data[text.size - 1])) {
        text.size--;
    }
    const char *tag = wm_arena_copy(catalog->arena, text.data, text.size);
    TRY_ALLOC(tag, error);
    if (!*tag || !wm_path_stays_inside(tag)) {
        return FAIL(
            error, WM_ERR_FORMAT,
            "%s does not name a folder beside it. Open the folder of the step that you want.",
            file);
    }
    *path = wm_path_join(catalog->arena, folder->path, tag);
    TRY_ALLOC(*path, error);
    return WM_STATUS_OK;
}

/* A model's file without any of the ranks' is an ordinary checkpoint. */
static wm_bid bid(const wm_folder *folder)
{
    return wm_first_match(&folder->all, GLOBS(WM_ZERO_RANK_FILES)) ? WM_BID_LIKELY : WM_BID_NONE;
}

static wm_status open_step(wm_catalog *catalog, const wm_folder *folder, wm_error *error)
{
    return wm_open_zero(catalog, folder->path, error);
}

const wm_claimant wm_zero_claimant = {NULL, bid, open_step};
