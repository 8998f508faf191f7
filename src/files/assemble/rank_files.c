/* Joins the files in which each rank has saved its own state dict of DTensors or ShardedTensors,
 * under names that differ in a rank, such as "model_world_size_8_rank_0.pt". */
#include "assemble/distributed.h"
#include "catalog/sidecar.h"

static bool same_set(const wm_ranked_name *a, const char *name, wm_ranked_name *b)
{
    return wm_parse_ranked(name, b) && wm_text_equal(a->before, b->before) &&
           strcmp(a->after, b->after) == 0;
}

/* The highest count that the pickle, the name or the folder gives. */
static uint64_t count_ranks(const wm_folder *folder, const wm_ranked_name *ranked, uint64_t ranks)
{
    const char *digits = strstr(ranked->before.data, "world_size_");
    uint64_t size;
    if (digits && wm_skip_prefix(&digits, "world_size_") && wm_parse_digits(&digits, &size)) {
        ranks = wm_max(ranks, size);
    }
    for (size_t i = 0; i < folder->all.count; i++) {
        wm_ranked_name other;
        if (same_set(ranked, folder->all.items[i], &other)) {
            ranks = wm_max(ranks, other.rank + 1);
        }
    }
    return wm_max(ranks, ranked->rank + 1);
}

/* A rank without a leading zero may still belong to a zero-padded set. */
static size_t count_digits(const wm_folder *folder, const wm_ranked_name *ranked)
{
    size_t width = ranked->digits.data[0] == '0' ? ranked->digits.size : 1;
    for (size_t i = 0; i < folder->all.count; i++) {
        wm_ranked_name other;
        if (same_set(ranked, folder->all.items[i], &other) && other.digits.data[0] == '0') {
            width = other.digits.size;
        }
    }
    return width;
}

static wm_status read_part(void *context, size_t part, wm_catalog *catalog, wm_source *source,
                           wm_error *error)
{
    wm_rank_file *file = &((wm_rank_file *)context)[part];
    TRY(wm_read_rank_file(catalog, source, file, error));
    if (file->is_sharded) {
        return WM_STATUS_OK;
    }
    return FAIL(error, WM_ERR_FORMAT,
                "%s holds no shards, though the files of other ranks do. Check that they are all "
                "from one save, or open one with --single.",
                source->name);
}

/* verl keeps the config and the tokenizer in a subfolder. */
static wm_status find_sidecars(wm_catalog *catalog, const wm_folder *folder, wm_error *error)
{
    wm_source *config;
    TRY(wm_sidecar_open(catalog->settings, catalog->arena, "config.json", &config, error));
    if (config) {
        return WM_STATUS_OK;
    }
    TRY(wm_sidecar_open(catalog->settings, catalog->arena, "huggingface/config.json", &config,
                        error));
    if (config) {
        catalog->sidecar_folder = wm_path_join(catalog->arena, folder->path, "huggingface/");
        TRY_ALLOC(catalog->sidecar_folder, error);
    }
    return WM_STATUS_OK;
}

static wm_status join(wm_catalog *catalog, const wm_folder *folder, const wm_ranked_name *ranked,
                      uint64_t ranks, wm_error *error)
{
    wm_arena *arena = catalog->arena;
    TRY(wm_catalog_limit(catalog, WM_LIMIT_FILES, ranks, ranked->before.data, error));
    size_t count = (size_t)ranks;
    wm_parts parts = {ARENA_ARRAY(arena, wm_part, count), count, count};
    wm_rank_file *files = ARENA_ARRAY(arena, wm_rank_file, count);
    TRY_ALLOC(parts.items && files, error);
    int width = (int)count_digits(folder, ranked);
    for (size_t i = 0; i < count; i++) {
        parts.items[i].name = wm_arena_format(arena, "%.*s%0*zu%s", (int)ranked->before.size,
                                              ranked->before.data, width, i, ranked->after);
        TRY_ALLOC(parts.items[i].name, error);
    }
    TRY(wm_parts_read(catalog, folder->path, parts.items, count, read_part, files, error));
    TRY(wm_join_ranks(catalog, folder->path, &parts, files, error));
    TRY(find_sidecars(catalog, folder, error));
    return wm_finish_distributed(catalog, folder->path, "fsdp", error);
}

wm_status wm_join_rank_files(wm_catalog *catalog, const wm_folder *folder, wm_source *source,
                             const char *name, bool *is_joined, wm_error *error)
{
    wm_ranked_name ranked;
    *is_joined = false;
    if (!wm_parse_ranked(name, &ranked)) {
        return WM_STATUS_OK;
    }
    wm_arena scratch = {0};
    wm_catalog trial = {.settings = catalog->settings, .arena = &scratch};
    wm_rank_file file = {0};
    wm_status status = wm_read_rank_file(&trial, source, &file, error);
    wm_arena_free(&scratch);
    TRY(status);
    *is_joined = file.is_sharded;
    if (!file.is_sharded) {
        return WM_STATUS_OK;
    }
    return join(catalog, folder, &ranked, count_ranks(folder, &ranked, file.ranks), error);
}

/* A single file is left to wm_folder_choose(), which gives the same result. */
static wm_bid bid(const wm_folder *folder)
{
    wm_ranked_name first;
    wm_ranked_name other;
    if (folder->names.count < 2 || !wm_parse_ranked(folder->names.items[0], &first)) {
        return WM_BID_NONE;
    }
    for (size_t i = 1; i < folder->names.count; i++) {
        if (!same_set(&first, folder->names.items[i], &other)) {
            return WM_BID_NONE;
        }
    }
    return WM_BID_LIKELY;
}

static wm_status open_folder(wm_catalog *catalog, const wm_folder *folder, wm_error *error)
{
    const char *name = folder->names.items[0];
    wm_source *source;
    bool is_joined;
    TRY(wm_folder_open(catalog, folder, name, &source, error));
    TRY(wm_join_rank_files(catalog, folder, source, name, &is_joined, error));
    if (is_joined) {
        return WM_STATUS_OK;
    }
    return FAIL(
        error, WM_ERR_FORMAT,
        "%s holds several sets of weights, and no DTensors that would say how to join them. "
        "Name the one that you want: %s",
        folder->path, wm_format_names(&folder->names, 24).text);
}

const wm_claimant wm_rank_files_claimant = {NULL, bid, open_folder};
