/* Joins shards into one catalog, and checks them against their index. */
#include "assemble/shards.h"

#include "assemble/parts.h"

wm_status wm_open_numbered(wm_catalog *catalog, const wm_folder *folder, const char *member,
                           wm_error *error)
{
    wm_numbered numbered;
    wm_parse_numbered(member, &numbered);
    TRY(wm_catalog_limit(catalog, WM_LIMIT_FILES, numbered.total, member, error));
    /* The lowest number shows best whether they count from zero, and how they are padded. */
    for (size_t i = 0; i < folder->names.count; i++) {
        wm_numbered other;
        if (wm_parse_numbered(folder->names.items[i], &other) && wm_same_set(&other, &numbered) &&
            other.number < numbered.number) {
            numbered = other;
        }
    }
    bool from_zero = numbered.number == 0;
    wm_parts parts = {0};
    for (uint64_t number = !from_zero; number <= numbered.total; number++) {
        TRY(wm_parts_add(catalog, &parts, wm_numbered_sibling(catalog->arena, &numbered, number),
                         error));
    }
    TRY(wm_parts_describe(catalog, folder->path, parts.items, parts.count, error));

    /* Counting from zero, some writers stop at the total and some one short of it. */
    if (from_zero && parts.count && parts.items[parts.count - 1].status == WM_ERR_NOT_FOUND) {
        parts.count--;
        TRY(wm_catalog_diagnose(catalog, WM_CODE_MAYBE_INCOMPLETE, error,
                                "the shards are numbered from 0 and have no index, so whether %s "
                                "should exist is unknown",
                                parts.items[parts.count].name));
    }
    TRY(wm_parts_gather(catalog, folder->path, &parts, 0, error));
    return wm_parts_unite(catalog, &parts, error);
}

static size_t file_number(const wm_index *index, const wm_part *part)
{
    return wm_name_set_find(&index->files, wm_text_of(part->name));
}

static bool agrees(const wm_index *index, const wm_parts *parts)
{
    for (size_t i = 0; i < parts->count; i++) {
        const wm_catalog *part = &parts->items[i].catalog;
        wm_name_digest digest = index->digests.items[file_number(index, &parts->items[i])];
        for (size_t j = 0; j < part->entries.count; j++) {
            digest.hash_sum -= part->entries.items[j].hash;
        }
        if (digest.count != part->entries.count || digest.hash_sum) {
            return false;
        }
    }
    return true;
}

typedef struct reconciling {
    wm_catalog *catalog;
    wm_index index;
    bool *in_listed_file; /* by the index's tensor: it is in the file that the index gives */
    bool *found;          /* by the index's tensor: it is in some file */
    bool *file_is_whole;  /* by the index's file */
    wm_strings copies;    /* of tensors that are also where the index says */
    wm_strings misplaced; /* tensors that the index puts in another file, or in none */
} reconciling;

/* Drops from a part the tensors that the index takes from another. */
static wm_status drop_duplicates(reconciling *self, wm_catalog *part, size_t file, wm_error *error)
{
    size_t kept = 0;
    for (size_t i = 0; i < part->entries.count; i++) {
        wm_entry entry = part->entries.items[i];
        size_t listed = wm_name_set_find(&self->index.tensors, wm_tensor_text(entry.tensor));
        bool is_misplaced = listed == WM_TABLE_ABSENT || self->index.file_of.items[listed] != file;
        bool is_copy = is_misplaced && listed != WM_TABLE_ABSENT &&
                       (self->in_listed_file[listed] ||
                        !self->file_is_whole[self->index.file_of.items[listed]]);
        if (is_misplaced) {
            wm_strings *list = is_copy ? &self->copies : &self->misplaced;
            TRY_ALLOC(VECTOR_PUSH(self->catalog->arena, list, entry.tensor->name), error);
        }
        if (is_copy) {
            continue;
        }
        if (listed != WM_TABLE_ABSENT) {
            self->found[listed] = true;
        }
        part->entries.items[kept++] = entry;
    }
    part->entries.count = kept;
    self->catalog->thinned = true;
    return WM_STATUS_OK;
}

static wm_status report_disagreements(const reconciling *self, wm_error *error)
{
    wm_catalog *catalog = self->catalog;
    const wm_index *index = &self->index;
    wm_strings absent = {0};
    const char *file = NULL;
    for (size_t i = 0; i < index->tensors.count; i++) {
        size_t listed_file = index->file_of.items[i];
        if (!self->found[i] && self->file_is_whole[listed_file]) {
            file = file ? file : index->files.items[listed_file].data;
            TRY_ALLOC(VECTOR_PUSH(catalog->arena, &absent, index->tensors.items[i].data), error);
        }
    }
    if (file) {
        TRY(wm_catalog_missing(catalog, error, "%s lists %s, missing from %s", index->source->name,
                               wm_format_names(&absent, 3).text, file));
    }
    if (self->copies.count) {
        TRY(wm_catalog_diagnose(catalog, WM_CODE_OTHER_WEIGHTS, error,
                                "%s decides between copies of %s", index->source->name,
                                wm_format_names(&self->copies, 3).text));
    }
    if (self->misplaced.count) {
        TRY(wm_catalog_diagnose(catalog, WM_CODE_STALE_INDEX, error,
                                "%s does not say rightly which shard holds %s", index->source->name,
                                wm_format_names(&self->misplaced, 3).text));
    }
    return WM_STATUS_OK;
}

/* The slow path, for an index and shards that do not name the very same tensors. */
static wm_status reconcile(wm_catalog *catalog, wm_source *index_source, wm_parts *parts,
                           wm_error *error)
{
    reconciling self = {.catalog = catalog};
    TRY(wm_index_read(catalog->settings, catalog->arena, index_source, true, &self.index, error));
    TRY(wm_source_check(index_source, error));
    self.in_listed_file = ARENA_ARRAY(catalog->arena, bool, self.index.tensors.count);
    self.found = ARENA_ARRAY(catalog->arena, bool, self.index.tensors.count);
    self.file_is_whole = ARENA_ARRAY(catalog->arena, bool, self.index.files.count);
    TRY_ALLOC(self.in_listed_file && self.found && self.file_is_whole, error);
    for (size_t i = 0; i < parts->count; i++) {
        const wm_catalog *part = &parts->items[i].catalog;
        size_t file = file_number(&self.index, &parts->items[i]);
        self.file_is_whole[file] = !parts->items[i].status && !part->incomplete;
        for (size_t j = 0; j < part->entries.count; j++) {
            size_t listed = wm_name_set_find(&self.index.tensors,
                                             wm_tensor_text(part->entries.items[j].tensor));
            if (listed != WM_TABLE_ABSENT && self.index.file_of.items[listed] == file) {
                self.in_listed_file[listed] = true;
            }
        }
    }
    for (size_t i = 0; i < parts->count; i++) {
        if (!parts->items[i].status) {
            TRY(drop_duplicates(&self, &parts->items[i].catalog,
                                file_number(&self.index, &parts->items[i]), error));
        }
    }
    return report_disagreements(&self, error);
}

/* A member of a complete set that can stand in for the files of a stale index, or NULL. */
static const char *replacement_set(const wm_folder *folder, const wm_index *index,
                                   const wm_parts *parts)
{
    for (size_t i = 0; i < parts->count; i++) {
        if (parts->items[i].status != WM_ERR_NOT_FOUND) {
            continue;
        }
        const char *member = wm_folder_complete_set(folder, parts->items[i].name);
        return member && !wm_name_set_has(&index->files, wm_text_of(member)) ? member : NULL;
    }
    return NULL;
}

wm_status wm_open_indexed(wm_catalog *catalog, const wm_folder *folder, const wm_index *index,
                          wm_error *error)
{
    wm_strings names = {0};
    for (size_t i = 0; i < index->files.count; i++) {
        TRY_ALLOC(VECTOR_PUSH(catalog->arena, &names, index->files.items[i].data), error);
    }
    TRY_ALLOC(wm_strings_sort(catalog->arena, &names), error);
    wm_parts parts = {0};
    for (size_t i = 0; i < names.count; i++) {
        TRY(wm_parts_add(catalog, &parts, names.items[i], error));
    }
    TRY(wm_parts_describe(catalog, folder->path, parts.items, parts.count, error));

    const char *member = replacement_set(folder, index, &parts);
    if (member) {
        TRY(wm_catalog_diagnose(
            catalog, WM_CODE_STALE_INDEX, error,
            "%s is stale: it names files that are not there, while the set of %s is complete",
            index->source->name, member));
        return wm_open_numbered(catalog, folder, member, error);
    }
    TRY(wm_parts_gather(catalog, folder->path, &parts, index->total_size, error));
    catalog->claimed_bytes = index->total_size;
    if (!agrees(index, &parts)) {
        TRY(reconcile(catalog, index->source, &parts, error));
    }
    return wm_parts_unite(catalog, &parts, error);
}
