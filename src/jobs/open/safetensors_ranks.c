/* Opens the files "shard-RANK-model-N-of-M.safetensors" of torch's HuggingFaceStorageWriter, whose
 * ranks count from one. They say where each piece starts, but not how large the whole is, and a
 * rank writes no file of which it has no piece. */
#include "assemble/distributed.h"
#include "open/claim.h"
#include "open/whole_shapes.h"

#define PREFIX "shard-"

typedef struct extent {
    uint64_t ranks;
    uint64_t files; /* of each rank */
} extent;

static bool parse(const char *name, extent *own)
{
    wm_numbered numbered;
    if (!wm_is_safetensors_rank(name) || !wm_parse_numbered(name, &numbered)) {
        return false;
    }
    const char *digits = name + strlen(PREFIX);
    own->files = numbered.total;
    return wm_parse_digits(&digits, &own->ranks);
}

static wm_bid bid(const wm_folder *folder)
{
    return wm_has_only_safetensors_ranks(folder) ? WM_BID_LIKELY : WM_BID_NONE;
}

static wm_status measure(const wm_folder *folder, extent *all, wm_error *error)
{
    *all = (extent){0};
    for (size_t i = 0; i < folder->names.count; i++) {
        extent own;
        if (!parse(folder->names.items[i], &own)) {
            continue;
        }
        if (all->files && all->files != own.files) {
            return FAIL(error, WM_ERR_FORMAT,
                        "%s is from another save than the shards before it in %s. Give each save a "
                        "folder of its own.",
                        folder->names.items[i], wm_path_or_dot(folder->path));
        }
        *all = (extent){wm_max(all->ranks, own.ranks), own.files};
    }
    if (!all->ranks || !all->files) {
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "%s has the shards of several ranks, and only a listing of it tells how many. "
                    "Name the folder where it can be listed, or open one file with --single.",
                    wm_path_or_dot(folder->path));
    }
    return WM_STATUS_OK;
}

static wm_status read_part(void *context, size_t part, wm_catalog *catalog, wm_source *source,
                           wm_error *error)
{
    catalog->format = "dcp";
    TRY(wm_catalog_add_file(catalog, source, error));
    return wm_dcp_read_safetensors(catalog, source, 0, &((wm_rank_file *)context)[part].pieces,
                                   error);
}

/* An absent file is an error only if the other pieces leave a gap. */
static wm_status join_present(wm_catalog *catalog, const wm_folder *folder, const wm_parts *parts,
                              const wm_rank_file *files, const char *missing, wm_error *error)
{
    wm_parts present = {0};
    VECTOR(wm_rank_file) contents = {0};
    for (size_t i = 0; i < parts->count; i++) {
        if (parts->items[i].status != WM_ERR_NOT_FOUND) {
            TRY_ALLOC(VECTOR_PUSH(catalog->arena, &present, parts->items[i]) &&
                          VECTOR_PUSH(catalog->arena, &contents, files[i]),
                      error);
        }
    }
    if (!present.count) {
        return wm_gather_ranks(catalog, folder->path, parts, error);
    }
    wm_status status = wm_join_ranks(catalog, folder->path, &present, contents.items, error);
    if (missing && (status == WM_ERR_INCOMPLETE || (!status && catalog->incomplete))) {
        TRY(wm_catalog_missing(catalog, error, "%s", missing));
    }
    return status;
}

/* Finds the tensors that an absent file may have held: those of that file on the other ranks. */
static wm_status find_doubtful(wm_catalog *catalog, const wm_parts *parts,
                               const wm_rank_file *files, size_t file_count, wm_name_set *doubtful,
                               wm_error *error)
{
    bool *is_lacked = ARENA_ARRAY(catalog->arena, bool, file_count);
    TRY_ALLOC(is_lacked, error);
    for (size_t i = 0; i < parts->count; i++) {
        is_lacked[i % file_count] |= parts->items[i].status != WM_STATUS_OK;
    }
    for (size_t i = 0; i < parts->count; i++) {
        bool counts = is_lacked[i % file_count] && !parts->items[i].status;
        for (size_t j = 0; counts && j < files[i].pieces.count; j++) {
            wm_text name = wm_text_of(files[i].pieces.items[j].name);
            TRY_ALLOC(wm_name_set_put(doubtful, catalog->arena, name), error);
        }
    }
    return WM_STATUS_OK;
}

static wm_status open_folder(wm_catalog *catalog, const wm_folder *folder, wm_error *error)
{
    wm_arena *arena = catalog->arena;
    extent all;
    TRY(measure(folder, &all, error));
    TRY(wm_catalog_limit(catalog, WM_LIMIT_FILES, all.ranks * all.files, folder->path, error));
    size_t count = (size_t)(all.ranks * all.files);
    wm_parts parts = {ARENA_ARRAY(arena, wm_part, count), count, count};
    wm_rank_file *found = ARENA_ARRAY(arena, wm_rank_file, count);
    TRY_ALLOC(parts.items && found, error);
    for (size_t i = 0; i < count; i++) {
        parts.items[i].name = wm_arena_format(
            arena, PREFIX "%05" PRIu64 "-model-%05" PRIu64 "-of-%05" PRIu64 ".safetensors",
            i / all.files + 1, i % all.files + 1, all.files);
        TRY_ALLOC(parts.items[i].name, error);
    }
    TRY(wm_parts_read(catalog, folder->path, parts.items, count, read_part, found, error));
    const char *missing;
    wm_name_set doubtful = {0};
    TRY(wm_name_missing_ranks(catalog, folder->path, &parts, &missing, error));
    TRY(join_present(catalog, folder, &parts, found, missing, error));
    TRY(find_doubtful(catalog, &parts, found, (size_t)all.files, &doubtful, error));
    TRY(wm_check_whole_shapes(catalog, folder, &doubtful, missing, error));
    return wm_finish_distributed(catalog, folder->path, "dcp", error);
}

const wm_claimant wm_safetensors_ranks_claimant = {NULL, bid, open_folder};
