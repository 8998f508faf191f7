/* The records of a .distcp file, which follow one another with nothing between them. Each is what
 * torch.save makes of one tensor. Or the last is a safetensors file with all of them.
 *
 * A large run has many thousands of records, and a server takes two round trips for each. So a
 * record is parsed only when its values are first read. */
#include "base/checked.h"
#include "format/pieces.h"
#include "format/torch.h"
#include "syntax/json.h"
#include "tensor/fill.h"

enum {
    /* In an archive of one tensor, everything but the values is within this of either end. */
    END_BYTES = 2048
};

/* A byte range of a file, with both of its ends cached. */
typedef struct file_range {
    wm_source source;
    wm_source *file;
    uint64_t start;
    size_t end_size;
    uint8_t ends[2][END_BYTES];
} file_range;

static wm_status read_range(wm_source *source, uint64_t offset, void *buffer, size_t size,
                            wm_error *error)
{
    const file_range *self = (const file_range *)source;
    uint64_t tail = source->size - self->end_size;
    if (wm_within(offset, size, self->end_size)) {
        memcpy(buffer, self->ends[0] + offset, size);
    } else if (offset >= tail) {
        memcpy(buffer, self->ends[1] + (offset - tail), size);
    } else {
        return wm_source_read(self->file, self->start + offset, buffer, size, error);
    }
    return WM_STATUS_OK;
}

static wm_status open_range(file_range *self, wm_source *file, uint64_t start, uint64_t size,
                            wm_error *error)
{
    static const wm_source_type type = {.read = read_range};
    self->source = (wm_source){.type = &type,
                               .name = file->name,
                               .archive = file,
                               .size = size,
                               .is_remote = file->is_remote};
    self->file = file;
    self->start = start;
    self->end_size = (size_t)wm_min(size, END_BYTES);
    TRY(wm_source_read(file, start, self->ends[0], self->end_size, error));
    return wm_source_read(file, start + size - self->end_size, self->ends[1], self->end_size,
                          error);
}

wm_status wm_open_inner_archive(wm_arena *arena, const wm_inner_archive *archive,
                                wm_source **source, wm_error *error)
{
    file_range *self = ARENA_NEW(arena, file_range);
    TRY_ALLOC(self, error);
    *source = &self->source;
    return open_range(self, archive->file, archive->offset, archive->size, error);
}

/* False unless the value is a position in a tensor of that rank. */
static bool read_start(const wm_value *offsets, size_t rank, int64_t *start)
{
    if (wm_value_type_of(offsets) != WM_VALUE_ARRAY || offsets->count != rank) {
        return false;
    }
    for (size_t i = 0; i < rank; i++) {
        start[i] = wm_value_int(&offsets->as.items[i]);
        if (offsets->as.items[i].type != WM_VALUE_INT || start[i] < 0) {
            return false;
        }
    }
    return true;
}

/* The header's metadata has JSON in a string: {name: {"saved_offsets": [...]}}. */
static wm_status list_pieces(wm_catalog *catalog, const char *file, wm_pieces *pieces,
                             wm_error *error)
{
    size_t count = catalog->entries.count;
    const char *text = wm_value_string(wm_member_value(&catalog->metadata, "DCP_SHARDING_INFO"));
    wm_value places;
    TRY(wm_json_read_text(wm_text_of(text ? text : "{}"), file, &catalog->settings->limits,
                          catalog->arena, &places, error));
    *pieces = (wm_pieces){ARENA_ARRAY(catalog->arena, wm_piece, count), count, count};
    TRY_ALLOC(pieces->items, error);
    for (size_t i = 0; wm_value_key(&places, i); i++) {
        size_t position = wm_catalog_position(catalog, wm_text_of(wm_value_key(&places, i)));
        if (position == WM_TABLE_ABSENT) {
            continue;
        }
        const wm_tensor *tensor = catalog->entries.items[position].tensor;
        int64_t *start = ARENA_ARRAY(catalog->arena, int64_t, tensor->rank);
        TRY_ALLOC(start, error);
        if (read_start(wm_value_find(&places.as.members[i].value, "saved_offsets"), tensor->rank,
                       start)) {
            pieces->items[position] = (wm_piece){.name = tensor->name,
                                                 .dtype = tensor->dtype,
                                                 .rank = tensor->rank,
                                                 .start = start,
                                                 .tensor = tensor};
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (!pieces->items[i].tensor) {
            return FAIL(error, WM_ERR_FORMAT,
                        "%s does not say in DCP_SHARDING_INFO where its piece of %.200s belongs. "
                        "Copy it again, or open it alone with --single.",
                        file, catalog->entries.items[i].tensor->name);
        }
    }
    /* These keys would be untrue of the joined tensors. */
    wm_remove_member(&catalog->metadata, "DCP_SHARDING_INFO");
    wm_remove_member(&catalog->metadata, "DCP_VERSION");
    return WM_STATUS_OK;
}

wm_status wm_dcp_read_safetensors(wm_catalog *catalog, wm_source *file, uint64_t offset,
                                  wm_pieces *pieces, wm_error *error)
{
    wm_source *rest = file;
    if (offset) {
        file_range *part = ARENA_NEW(catalog->arena, file_range);
        TRY_ALLOC(part, error);
        TRY(open_range(part, file, offset, file->size - offset, error));
        rest = &part->source;
    }
    wm_head head;
    TRY(wm_read_head(rest, &head, error));
    if (wm_format_of(rest, &head) != &wm_safetensors_format) {
        return FAIL(error, WM_ERR_FORMAT,
                    "%s should have safetensors from byte %" PRIu64 " on, and does not. Check "
                    "that the checkpoint's files are from one save.",
                    file->name, offset);
    }
    TRY(wm_safetensors_format.describe(catalog, rest, error));
    for (size_t i = 0; i < catalog->entries.count; i++) {
        catalog->entries.items[i].tensor->source = file;
        catalog->entries.items[i].tensor->offset += offset;
    }
    TRY(wm_catalog_index(catalog, error));
    return list_pieces(catalog, file->name, pieces, error);
}

enum {
    UNKNOWN,
    BEING_STORED,
    KNOWN
};

typedef struct lazy_record {
    const wm_settings *settings;
    const wm_dcp_record *record;
    atomic_int state;
    int64_t layout[]; /* once it is known: the offset in the file, and the strides */
} lazy_record;

static wm_status find_layout(const wm_tensor *tensor, wm_arena *arena, int64_t *layout,
                             wm_error *error)
{
    const lazy_record *self = tensor->detail;
    const wm_dcp_record *record = self->record;
    file_range *archive = ARENA_NEW(arena, file_range);
    TRY_ALLOC(archive, error);
    TRY(open_range(archive, tensor->source, record->offset, record->length, error));
    wm_head head;
    TRY(wm_read_head(&archive->source, &head, error));
    /* Clear flags such as --strict: anything else in the archive does not affect a read. */
    wm_settings settings = *self->settings;
    settings.options.flags = 0;
    wm_catalog inside = {.settings = &settings, .arena = arena};
    if (wm_format_of(&archive->source, &head) == &wm_zip_format) {
        TRY(wm_describe(&inside, &archive->source, &head, error));
    }
    const wm_tensor *found = inside.entries.count == 1 ? inside.entries.items[0].tensor : NULL;
    if (!found || found->dtype != tensor->dtype || found->rank != tensor->rank ||
        memcmp(found->shape, tensor->shape, tensor->rank * sizeof *tensor->shape) != 0) {
        return FAIL(error, WM_ERR_FORMAT,
                    "%s does not have at byte %" PRIu64 " the piece of %.200s that the "
                    "checkpoint's metadata says. Check that both are from one save.",
                    tensor->source->name, record->offset, record->piece.name);
    }
    if (found->kind != &wm_stored_kind || !found->source->type->find_start ||
        found->source->type->is_decoded) {
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "%s has its piece of %.200s in another form than plain little-endian values. "
                    "Save the full state dict instead.",
                    tensor->source->name, record->piece.name);
    }
    uint64_t start;
    TRY(found->source->type->find_start(found->source, &start, error));
    layout[0] = (int64_t)(record->offset + start + found->offset);
    wm_stored_strides(found, layout + 1);
    return WM_STATUS_OK;
}

static wm_status fill_record(const wm_tensor *tensor, const wm_region *region, wm_worker *worker)
{
    lazy_record *self = (lazy_record *)tensor->detail;
    int64_t found[1 + WM_RANK_MAX];
    const int64_t *layout = self->layout;
    if (atomic_load(&self->state) != KNOWN) {
        wm_arena arena = {0};
        wm_status status = find_layout(tensor, &arena, found, worker->error);
        wm_arena_free(&arena);
        TRY(status);
        layout = found;
        /* Racing threads compute the same layout, and one of them stores it. */
        int expected = UNKNOWN;
        if (atomic_compare_exchange_strong(&self->state, &expected, BEING_STORED)) {
            memcpy(self->layout, found, (1U + tensor->rank) * sizeof *found);
            atomic_store(&self->state, KNOWN);
        }
    }
    wm_tensor stored = *tensor;
    stored.kind = &wm_stored_kind;
    stored.offset = (uint64_t)layout[0];
    stored.detail = layout + 1;
    return wm_fill(&stored, region, worker);
}

wm_status wm_dcp_make_record(const wm_catalog *catalog, const wm_dcp_record *record,
                             wm_source *file, wm_tensor **tensor, wm_error *error)
{
    static const wm_tensor_kind kind = {.fill = fill_record};
    const wm_piece *piece = &record->piece;
    lazy_record *self =
        wm_arena_array(catalog->arena, 1, sizeof *self + (1 + piece->rank) * sizeof(int64_t));
    TRY_ALLOC(self, error);
    self->settings = catalog->settings;
    self->record = record;
    atomic_init(&self->state, UNKNOWN);
    wm_tensor like = {.owner = catalog->settings->owner,
                      .name = piece->name,
                      .name_size = (uint32_t)strlen(piece->name),
                      .source = file,
                      .flags = file->is_remote ? WM_TENSOR_REMOTE : 0};
    TRY(wm_tensor_derive(catalog->arena, &like, &kind, piece->dtype, record->shape, piece->rank,
                         tensor, error));
    (*tensor)->detail = self;
    return WM_STATUS_OK;
}
