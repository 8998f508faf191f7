/* Reads the .metadata of torch.distributed.checkpoint: a plain pickle of an object with
 *
 *     state_dict_metadata  name -> {properties: (dtype, ...), size, chunks: [{offsets, sizes}]},
 *                          or an object without these for a value that is no tensor
 *     storage_data         {fqn, offset} -> {relative_path, offset, length}
 */
#include "format/pieces.h"
#include "format/torch.h"

enum {
    LONGEST_NAME = 1024,
    /* A chunk takes more than this in the pickle, unless one chunk is referenced repeatedly. */
    MIN_CHUNK_BYTES = 8
};

typedef struct reading {
    wm_catalog *catalog;
    wm_dcp_index *index;
    const char *file;
    wm_arena scratch; /* the pickle takes many times the memory of what is kept of it */
    wm_builder key;
    NAME_MAP(const wm_pickle *) places;
    uint64_t records_left;
    wm_error *error;
} reading;

static wm_status fail_damaged(const reading *self, const char *what)
{
    return FAIL(self->error, WM_ERR_FORMAT,
                "%s does not describe %.200s as torch.distributed.checkpoint does. Check that it "
                "is the right file, and copy it again.",
                self->file, what);
}

static wm_status read_name(const reading *self, const wm_pickle *value, const char **name)
{
    *name = wm_pickle_text(value, WM_PICKLE_STRING);
    if (!*name || value->as.text.size > LONGEST_NAME || strlen(*name) != value->as.text.size) {
        return fail_damaged(self, "a name");
    }
    return WM_STATUS_OK;
}

/* A piece is identified by its tensor's name and its offsets. */
static wm_status make_key(reading *self, const char *name, const int64_t *start, size_t rank,
                          wm_text *key)
{
    self->key.count = 0;
    wm_builder_add(&self->key, name, strlen(name) + 1);
    if (rank) {
        wm_builder_add(&self->key, start, rank * sizeof *start);
    }
    TRY_ALLOC(!self->key.failed, self->error);
    *key = (wm_text){self->key.items, self->key.count};
    return WM_STATUS_OK;
}

static wm_status list_places(reading *self, const wm_pickles *pairs)
{
    for (size_t i = 0; i < pairs->count; i += 2) {
        const char *name;
        int64_t start[WM_RANK_MAX];
        size_t rank;
        wm_text key;
        TRY(read_name(self, wm_pickle_field(pairs->items[i], "fqn"), &name));
        /* A non-tensor value has no offset. */
        if (!wm_torch_size(wm_pickle_field(pairs->items[i], "offset"), start, &rank)) {
            rank = 0;
        }
        TRY(make_key(self, name, start, rank, &key));
        TRY_ALLOC(MAP_ADD(&self->scratch, &self->places, key, pairs->items[i + 1]), self->error);
    }
    return WM_STATUS_OK;
}

static wm_status find_place(reading *self, wm_dcp_record *record)
{
    const wm_piece *piece = &record->piece;
    wm_text key;
    TRY(make_key(self, piece->name, piece->start, piece->rank, &key));
    const wm_pickle **found = MAP_FIND(&self->places, key);
    if (!found) {
        return WM_STATUS_OK;
    }
    const wm_pickle *place = *found;
    const char *path;
    TRY(read_name(self, wm_pickle_field(place, "relative_path"), &path));
    if (!wm_path_stays_inside(path) ||
        !wm_pickle_count(wm_pickle_field(place, "offset"), &record->offset) ||
        !wm_pickle_count(wm_pickle_field(place, "length"), &record->length)) {
        return fail_damaged(self, piece->name);
    }
    const wm_pickle *transform = wm_pickle_item(wm_pickle_field(place, "transform_descriptors"), 0);
    if (transform) {
        const char *extension = wm_pickle_text(transform, WM_PICKLE_STRING);
        return FAIL(self->error, WM_ERR_UNSUPPORTED,
                    "%s says that %.200s was saved through the extension %.60s, which weightmap "
                    "cannot undo. Load it with torch, and save it without _extensions.",
                    self->file, piece->name, extension ? extension : "?");
    }
    record->file = wm_name_set_add(&self->index->files, self->catalog->arena, wm_text_of(path));
    TRY_ALLOC(record->file != WM_TABLE_ABSENT, self->error);
    return wm_catalog_limit(self->catalog, WM_LIMIT_FILES, self->index->files.count, self->file,
                            self->error);
}

static wm_status keep_size(const reading *self, const wm_piece *piece, const wm_pickle *value,
                           const int64_t **kept)
{
    int64_t size[WM_RANK_MAX];
    size_t rank;
    if (!wm_torch_size(value, size, &rank) || rank != piece->rank) {
        return fail_damaged(self, piece->name);
    }
    *kept = wm_arena_copy(self->catalog->arena, size, rank * sizeof *size);
    TRY_ALLOC(*kept, self->error);
    return WM_STATUS_OK;
}

static wm_status add_record(reading *self, const wm_dcp_record *record)
{
    if (!self->records_left--) {
        return fail_damaged(self, record->piece.name);
    }
    wm_dcp_index *index = self->index;
    TRY_ALLOC(VECTOR_PUSH(self->catalog->arena, &index->records, *record), self->error);
    return wm_catalog_limit(self->catalog, WM_LIMIT_TENSORS, index->records.count, self->file,
                            self->error);
}

static wm_status find_dtype(const reading *self, const char *name, const wm_pickle *properties,
                            wm_dtype *dtype)
{
    /* Before torch 2.2 the properties were a dict. */
    const wm_pickle *value = wm_pickle_field(properties, "dtype");
    if (!value) {
        value = wm_pickle_item(wm_pickle_state(properties), 0);
    }
    const char *type = wm_pickle_text(value, WM_PICKLE_GLOBAL);
    *dtype = wm_torch_dtype(type);
    if (!*dtype || wm_dtypes[*dtype].block_values != 1) {
        return FAIL(self->error, WM_ERR_UNSUPPORTED,
                    "%s gives %.200s the dtype %.60s, whose pieces weightmap cannot join. Save the "
                    "full state dict instead.",
                    self->file, name, type ? type : "?");
    }
    return WM_STATUS_OK;
}

static wm_status read_entry(reading *self, const char *name, const wm_pickle *entry)
{
    wm_arena *arena = self->catalog->arena;
    const wm_pickle *chunks = wm_pickle_field(entry, "chunks");
    wm_dcp_record blank = {.piece = {.name = wm_arena_string(arena, name)},
                           .file = WM_TABLE_ABSENT};
    TRY_ALLOC(blank.piece.name, self->error);
    if (!chunks) {
        TRY(find_place(self, &blank));
        return add_record(self, &blank);
    }
    int64_t whole[WM_RANK_MAX];
    if (!wm_torch_size(wm_pickle_field(entry, "size"), whole, &blank.piece.rank)) {
        return fail_damaged(self, name);
    }
    TRY(wm_catalog_limit(self->catalog, WM_LIMIT_RANK, blank.piece.rank, self->file, self->error));
    TRY(keep_size(self, &blank.piece, wm_pickle_field(entry, "size"), &blank.piece.whole));
    TRY(find_dtype(self, name, wm_pickle_field(entry, "properties"), &blank.piece.dtype));
    if (!wm_pickle_item(chunks, 0)) {
        return add_record(self, &blank);
    }
    for (size_t i = 0; wm_pickle_item(chunks, i); i++) {
        const wm_pickle *chunk = wm_pickle_item(chunks, i);
        wm_dcp_record record = blank;
        TRY(keep_size(self, &blank.piece, wm_pickle_field(chunk, "offsets"), &record.piece.start));
        TRY(keep_size(self, &blank.piece, wm_pickle_field(chunk, "sizes"), &record.shape));
        TRY(find_place(self, &record));
        TRY(add_record(self, &record));
    }
    return WM_STATUS_OK;
}

static wm_status read_metadata(reading *self, wm_source *source)
{
    TRY(wm_catalog_limit(self->catalog, WM_LIMIT_HEADER_BYTES, source->size, self->file,
                         self->error));
    wm_unpickler unpickler = {.arena = &self->scratch, .limits = &self->catalog->settings->limits};
    wm_cursor in;
    wm_pickle *root;
    wm_cursor_open_whole(&in, source, 0, source->size, self->error);
    wm_unpickle(&unpickler, &in, &root);
    TRY(wm_cursor_close(&in));
    TRY(wm_torch_list_globals(self->catalog, &unpickler, self->error));

    const wm_pickles *entries = wm_pickle_pairs(wm_pickle_field(root, "state_dict_metadata"));
    const wm_pickles *places = wm_pickle_pairs(wm_pickle_field(root, "storage_data"));
    if (!entries || !places) {
        return fail_damaged(self, "a checkpoint");
    }
    TRY(list_places(self, places));
    self->records_left = source->size / MIN_CHUNK_BYTES;
    for (size_t i = 0; i < entries->count; i += 2) {
        const char *name;
        TRY(read_name(self, entries->items[i], &name));
        TRY(read_entry(self, name, entries->items[i + 1]));
    }
    return WM_STATUS_OK;
}

wm_status wm_dcp_read_metadata(wm_catalog *catalog, wm_source *source, wm_dcp_index *index,
                               wm_error *error)
{
    reading self = {.catalog = catalog, .index = index, .file = source->name, .error = error};
    self.key.arena = &self.scratch;
    wm_status status = read_metadata(&self, source);
    wm_arena_free(&self.scratch);
    return status;
}
