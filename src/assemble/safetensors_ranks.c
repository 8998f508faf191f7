/* Opens the files "shard-RANK-model-N-of-M.safetensors" of torch's HuggingFaceStorageWriter, whose
 * ranks count from one. They say where each piece starts, but not how large the whole is. */
#include "assemble/distributed.h"

#define PREFIX "shard-"
#define NUMBER "[0-9][0-9][0-9][0-9][0-9]"

typedef struct extent {
    uint64_t ranks;
    uint64_t files; /* of each rank */
} extent;

static bool parse(const char *name, extent *own)
{
    wm_numbered numbered;
    if (!wm_glob_matches(PREFIX NUMBER "-model-" NUMBER "-of-" NUMBER ".safetensors", name) ||
        !wm_parse_numbered(name, &numbered)) {
        return false;
    }
    const char *digits = name + strlen(PREFIX);
    own->files = numbered.total;
    return wm_parse_digits(&digits, &own->ranks) && own->ranks;
}

bool wm_is_safetensors_rank(const char *name)
{
    extent own;
    return parse(name, &own);
}

static wm_bid bid(const wm_folder *folder)
{
    for (size_t i = 0; i < folder->names.count; i++) {
        if (!wm_is_safetensors_rank(folder->names.items[i])) {
            return WM_BID_NONE;
        }
    }
    return folder->names.count ? WM_BID_LIKELY : WM_BID_NONE;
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
                        folder->names.items[i], *folder->path ? folder->path : ".");
        }
        *all = (extent){wm_max(all->ranks, own.ranks), own.files};
    }
    if (!all->ranks) {
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "%s has the shards of several ranks, and only a listing of it tells how many. "
                    "Name the folder where it can be listed, or open one file with --single.",
                    *folder->path ? folder->path : ".");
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
    TRY(wm_join_ranks(catalog, folder->path, &parts, found, error));
    TRY(wm_catalog_diagnose(
        catalog, WM_CODE_UNKNOWN_RANKS, error,
        "the shards in %s do not say how many ranks there were; if there were more "
        "than %" PRIu64 ", or a file is left out, tensors are cut short",
        *folder->path ? folder->path : ".", all.ranks));
    return wm_finish_distributed(catalog, folder->path, "dcp", error);
}

const wm_claimant wm_safetensors_ranks_claimant = {NULL, bid, open_folder};
