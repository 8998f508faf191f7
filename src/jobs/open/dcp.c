/* Opens a folder of torch.distributed.checkpoint: ".metadata", and the "__RANK_N.distcp" files that
 * it names. Ranks that saved without collectives each leave a "__RANK.metadata" instead. */
#include "assemble/distributed.h"
#include "catalog/layer_name.h"
#include "catalog/ledger.h"
#include "open/claim.h"
#include "open/other_saves.h"

#define MARKER ".metadata"
#define MARKERS "[._]*metadata" /* or that of one rank */

typedef VECTOR(wm_dcp_record *) record_list;

/* The state of the thread that locates the records of one .distcp file. */
typedef struct data_file {
    wm_catalog *catalog;
    wm_source *source;
    wm_pieces safetensors;
    bool has_safetensors;
    wm_error *error;
} data_file;

/* Records in safetensors all give the offset of its header, and the length of their values. */
static wm_status find_in_safetensors(data_file *self, wm_dcp_record *record)
{
    wm_piece *piece = &record->piece;
    if (!self->has_safetensors) {
        TRY(wm_dcp_read_safetensors(self->catalog, self->source, record->offset, &self->safetensors,
                                    self->error));
        self->has_safetensors = true;
    }
    size_t position = wm_catalog_position(self->catalog, wm_text_of(piece->name));
    if (position >= self->safetensors.count && self->catalog->incomplete) {
        return WM_STATUS_OK;
    }
    const wm_piece *found =
        position < self->safetensors.count ? &self->safetensors.items[position] : NULL;
    size_t size = piece->rank * sizeof *piece->start;
    if (!found || found->dtype != piece->dtype || found->rank != piece->rank ||
        memcmp(found->start, piece->start, size) != 0 ||
        memcmp(found->tensor->shape, record->shape, size) != 0) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%s does not have the piece of %.200s that the checkpoint's metadata says. "
                    "Check that both are from one save.",
                    self->source->name, piece->name);
    }
    piece->tensor = found->tensor;
    return WM_STATUS_OK;
}

static bool is_in_safetensors(const wm_dcp_record *record)
{
    uint64_t values;
    uint64_t bytes;
    return wm_shape_count(record->shape, record->piece.rank, &values) &&
           wm_dtype_size(record->piece.dtype, values, &bytes) && bytes == record->length;
}

/* torch.save gives equal values equal bytes, so a counter can be compared without unpickling it. */
static wm_status keep_if_counter(const data_file *self, wm_dcp_record *record)
{
    if (!wm_is_step_counter(record->piece.name)) {
        return WM_STATUS_OK;
    }
    wm_arena *arena = self->catalog->arena;
    wm_slice range = {WM_SLICE_RANGE, (int64_t)record->offset,
                      (int64_t)(record->offset + record->length), 1};
    wm_tensor *file;
    wm_tensor *bytes;
    TRY(wm_make_vector(arena, self->catalog->settings->owner, record->piece.name, self->source,
                       WM_DTYPE_U8, &file, self->error));
    TRY(wm_make_slice(arena, file, &range, 1, &bytes, self->error));
    record->piece.tensor = bytes;
    return WM_STATUS_OK;
}

static wm_status find_records(void *context, size_t part, wm_catalog *catalog, wm_source *source,
                              wm_error *error)
{
    const record_list *records = &((const record_list *)context)[part];
    data_file self = {.catalog = catalog, .source = source, .error = error};
    TRY(wm_catalog_add_file(catalog, source, error));
    const char *lost = NULL;
    uint64_t end = 0;
    for (size_t i = 0; i < records->count; i++) {
        wm_dcp_record *record = records->items[i];
        end = wm_max(end, record->offset + record->length);
        if (!wm_within(record->offset, record->length, source->size)) {
            lost = lost ? lost : record->piece.name;
        } else if (!record->shape) {
            TRY(keep_if_counter(&self, record));
        } else if (is_in_safetensors(record)) {
            TRY(find_in_safetensors(&self, record));
        } else {
            wm_tensor *tensor;
            TRY(wm_dcp_make_record(catalog, record, source, &tensor, error));
            record->piece.tensor = tensor;
            wm_inner_archive archive = {source, record->offset, record->length};
            TRY_ALLOC(VECTOR_PUSH(catalog->arena, &catalog->inner_archives, archive), error);
        }
    }
    catalog->format = "dcp";
    if (lost) {
        return wm_catalog_missing(catalog, error,
                                  "%s is truncated: at least %s is missing, from %.200s on",
                                  source->name, wm_format_size(end - source->size).text, lost);
    }
    if (end < source->size && !self.has_safetensors) {
        return wm_catalog_diagnose(catalog, WM_CODE_STRAY_BYTES, error,
                                   "%s has %s after its last record", source->name,
                                   wm_format_size(source->size - end).text);
    }
    return WM_STATUS_OK;
}

/* Sets *found if there is such a file. */
static wm_status read_metadata(wm_catalog *catalog, const char *folder, const char *name,
                               wm_dcp_index *index, bool *found, wm_error *error)
{
    const char *path = wm_path_join(catalog->arena, folder, name);
    TRY_ALLOC(path, error);
    wm_source *source;
    TRY(wm_store_open_if_there(catalog->settings->store, catalog->arena, path, &source, error));
    *found = source != NULL;
    if (!source) {
        return WM_STATUS_OK;
    }
    TRY(wm_catalog_add_file(catalog, source, error));
    return wm_dcp_read_metadata(catalog, source, index, error);
}

/* The world size is not recorded, so a missing last rank shows only as missing values. */
static wm_status read_each_ranks_metadata(wm_catalog *catalog, const wm_folder *folder,
                                          wm_dcp_index *index, wm_error *error)
{
    uint64_t ranks = 0;
    for (size_t i = 0; i < folder->others.count; i++) {
        const char *name = folder->others.items[i];
        const char *digits = name + strspn(name, "_");
        uint64_t rank;
        if (wm_starts_with(name, "__") && wm_parse_digits(&digits, &rank)) {
            ranks = wm_max(ranks, rank + 1);
        }
    }
    TRY(wm_catalog_limit(catalog, WM_LIMIT_FILES, ranks, folder->path, error));
    wm_parts absent = {0};
    for (uint64_t rank = 0; rank < ranks; rank++) {
        wm_part part = {.name = wm_arena_format(catalog->arena, "__%" PRIu64 MARKER, rank),
                        .status = WM_ERR_NOT_FOUND};
        bool found;
        TRY_ALLOC(part.name, error);
        TRY(read_metadata(catalog, folder->path, part.name, index, &found, error));
        TRY_ALLOC(found || VECTOR_PUSH(catalog->arena, &absent, part), error);
    }
    const char *missing;
    TRY(wm_name_missing_ranks(catalog, folder->path, &absent, &missing, error));
    if (missing) {
        return wm_catalog_missing(catalog, error, "%s", missing);
    }
    return WM_STATUS_OK;
}

static wm_status read_index(wm_catalog *catalog, const wm_folder *folder, wm_dcp_index *index,
                            wm_error *error)
{
    bool found;
    TRY(read_metadata(catalog, folder->path, MARKER, index, &found, error));
    if (!found && wm_first_match(&folder->others, GLOBS("__[0-9]*" MARKER))) {
        TRY(read_each_ranks_metadata(catalog, folder, index, error));
    }
    if (!catalog->files.count) {
        return FAIL(error, WM_ERR_INCOMPLETE,
                    "%s is a distributed checkpoint without its " MARKER ", which says where the "
                    "pieces belong. If the save did finish, copy that hidden file too.",
                    wm_path_or_dot(folder->path));
    }
    return WM_STATUS_OK;
}

static wm_status read_data_files(wm_catalog *catalog, const char *folder, wm_dcp_index *index,
                                 wm_error *error)
{
    size_t count = index->files.count;
    record_list *records = ARENA_ARRAY(catalog->arena, record_list, count);
    wm_parts parts = {ARENA_ARRAY(catalog->arena, wm_part, count), count, count};
    TRY_ALLOC(records && parts.items, error);
    for (size_t i = 0; i < count; i++) {
        parts.items[i].name = index->files.items[i].data;
    }
    for (size_t i = 0; i < index->records.count; i++) {
        wm_dcp_record *record = &index->records.items[i];
        if (record->file < count) {
            TRY_ALLOC(VECTOR_PUSH(catalog->arena, &records[record->file], record), error);
        }
    }
    TRY(wm_parts_read(catalog, folder, parts.items, count, find_records, records, error));
    for (size_t i = 0; i < count; i++) {
        const wm_catalog *part = &parts.items[i].catalog;
        TRY_ALLOC(VECTOR_APPEND(catalog->arena, &catalog->inner_archives, &part->inner_archives),
                  error);
    }
    return wm_gather_ranks(catalog, folder, &parts, error);
}

/* Without collectives, each rank saves its own copy of a counter. */
static wm_status compare_counters(wm_catalog *catalog, const wm_dcp_index *index, wm_error *error)
{
    wm_replicas replicas = {.catalog = catalog};
    NAME_MAP(const wm_piece *) firsts = {0};
    for (size_t i = 0; i < index->records.count; i++) {
        const wm_piece *piece = &index->records.items[i].piece;
        if (piece->whole || !piece->tensor) {
            continue;
        }
        const wm_piece **first = MAP_ADD(catalog->arena, &firsts, wm_text_of(piece->name), piece);
        TRY_ALLOC(first, error);
        if (*first != piece) {
            TRY(wm_check_replica(&replicas, *first, piece, error));
        }
    }
    return WM_STATUS_OK;
}

static wm_status join_records(wm_catalog *catalog, const char *folder, const wm_dcp_index *index,
                              wm_error *error)
{
    const wm_ledger_rule rules[] = {
        {GLOBS("*param_groups.*", "*scheduler.*", "*rng_state*", "*random_state*", "*dataloader.*"),
         WM_CODE_HARMLESS, NULL},
        {GLOBS("*step", "*steps", "*epoch", "train_state.*"), WM_CODE_LEFT_OUT,
         "a count of the trainer's, which is left out"},
        {NULL, WM_CODE_NOT_LISTED, "which weightmap leaves out as no tensor"}};
    wm_ledger objects = {.catalog = catalog, .place = wm_path_or_dot(folder)};
    wm_pieces pieces = {0};
    TRY_ALLOC(VECTOR_RESERVE(catalog->arena, &pieces, index->records.count), error);
    for (size_t i = 0; i < index->records.count; i++) {
        const wm_piece *piece = &index->records.items[i].piece;
        if (piece->whole) {
            pieces.items[pieces.count++] = *piece;
        } else if (!wm_optimizer_key_size(piece->name)) {
            TRY(wm_ledger_enter(&objects, piece->name, error));
        }
    }
    TRY(wm_join_rank_pieces(catalog, folder, &pieces, error));
    return wm_ledger_report_unused(&objects, rules, error);
}

static wm_status open_folder(wm_catalog *catalog, const wm_folder *folder, wm_error *error)
{
    wm_dcp_index index = {0};
    TRY(read_index(catalog, folder, &index, error));
    /* Each rank's metadata names the same classes. */
    wm_strings globals = catalog->globals;
    catalog->globals = (wm_strings){0};
    TRY(wm_catalog_add_globals(catalog, &globals, &(wm_name_set){0}, error));
    TRY(read_data_files(catalog, folder->path, &index, error));
    TRY(compare_counters(catalog, &index, error));
    TRY(join_records(catalog, folder->path, &index, error));
    TRY(wm_note_unused_weights(catalog, folder, wm_path_name(catalog->files.items[0]), error));
    TRY(wm_use_trainers_sidecars(catalog, folder->path, error));
    return wm_finish_distributed(catalog, folder->path, "dcp", error);
}

static wm_bid bid(const wm_folder *folder)
{
    if (wm_first_match(&folder->others, GLOBS("*.distcp"))) {
        return WM_BID_LIKELY;
    }
    return wm_strings_contain(&folder->all, MARKER) ? WM_BID_POSSIBLE : WM_BID_NONE;
}

const wm_claimant wm_dcp_claimant = {MARKERS, bid, open_folder};

static wm_bid bid_accelerate(const wm_folder *folder)
{
    return wm_strings_contain(&folder->others, WM_ACCELERATE_FOLDER) ? WM_BID_POSSIBLE
                                                                     : WM_BID_NONE;
}

static wm_status open_accelerate(wm_catalog *catalog, const wm_folder *folder, wm_error *error)
{
    wm_folder inner = {.path = wm_path_join(catalog->arena, folder->path, WM_ACCELERATE_FOLDER)};
    TRY_ALLOC(inner.path, error);
    TRY(open_folder(catalog, &inner, error));
    const char *other = wm_first_match(&folder->others, GLOBS("pytorch_model_fsdp_[1-9]*"));
    if (!other) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(catalog, WM_CODE_OTHER_WEIGHTS, error,
                               "using " WM_ACCELERATE_FOLDER ", which leaves out the run's other "
                               "model, %s",
                               other);
}

const wm_claimant wm_accelerate_claimant = {NULL, bid_accelerate, open_accelerate};
