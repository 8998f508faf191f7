/* Reads a GGUF header, versions 1 to 3, in either byte order.
 *
 *     "GGUF", u32 version, tensor count, key count
 *     keys     string, u32 type, value
 *     tensors  string name, u32 rank, dimensions (fastest first), u32 type, u64 offset
 *     padding  to general.alignment, 32 by default
 *     data     offsets count from here; each tensor is padded likewise
 *
 * Sizes are not stored. Forks give their own types the numbers that ggml later uses, so each
 * type's size is checked against the distance to the next tensor. */
#include "base/checked.h"
#include "base/sort.h"
#include "format/format.h"
#include "format/ggml_types.h"
#include "format/gguf_values.h"

enum {
    DEFAULT_ALIGNMENT = 32
};

typedef struct record {
    wm_tensor *tensor;
    uint64_t type;
    uint64_t span; /* bytes up to the next tensor, or to the end of the file */
    bool is_last;
} record;

typedef struct header {
    wm_catalog *catalog;
    wm_source *source;
    wm_error *error;
    wm_gguf_input input;
    wm_name_set keys; /* indexed like the catalog's metadata */
    uint64_t alignment;
    size_t count;
    record *records;
    bool appended; /* another GGUF follows the last tensor */
    bool confirmed[WM_DTYPE_COUNT];
    bool refuted[WM_DTYPE_COUNT];
} header;

static wm_bid bid(wm_text head, uint64_t size)
{
    (void)size;
    return wm_text_starts(head, "GGUF") ? WM_BID_LIKELY : WM_BID_NONE;
}

static wm_status read_key(header *self)
{
    wm_catalog *catalog = self->catalog;
    size_t number = wm_name_set_add(&self->keys, catalog->arena, wm_gguf_string(&self->input));
    wm_value value;
    wm_gguf_value(&self->input, &value);
    TRY(self->input.in.status);
    TRY_ALLOC(number != WM_TABLE_ABSENT, self->error);
    const char *key = self->keys.items[number].data;
    if (number == catalog->metadata.count) {
        return wm_catalog_add_metadata(catalog, key, value, self->error);
    }
    catalog->metadata.items[number].value = value;
    return wm_catalog_diagnose(catalog, WM_CODE_DUPLICATE_ENTRY, self->error,
                               "%s has the key %.200s twice; the later value counts",
                               self->source->name, key);
}

static const wm_value *find_key(const header *self, const char *key)
{
    size_t number = wm_name_set_find(&self->keys, wm_text_of(key));
    return number == WM_TABLE_ABSENT ? NULL : &self->catalog->metadata.items[number].value;
}

static wm_status read_record(header *self, record *entry)
{
    wm_cursor *in = &self->input.in;
    wm_text name = wm_gguf_string(&self->input);
    TRY(in->status);
    TRY(wm_catalog_new_tensor(self->catalog, self->source, name, &entry->tensor, self->error));
    wm_tensor *tensor = entry->tensor;
    uint64_t rank = wm_cursor_uint(in, 4);
    TRY(wm_catalog_limit(self->catalog, WM_LIMIT_RANK, rank, self->source->name, self->error));
    int64_t shape[WM_RANK_MAX];
    for (uint64_t i = rank; i-- > 0;) {
        shape[i] = (int64_t)wm_cursor_uint(in, self->input.count_width);
    }
    entry->type = wm_cursor_uint(in, 4);
    tensor->offset = wm_cursor_uint(in, 8);
    TRY(in->status);
    uint64_t values;
    TRY(wm_catalog_set_shape(self->catalog, tensor, shape, (size_t)rank, &values, self->error));
    tensor->dtype = (uint8_t)wm_dtype_from_ggml(entry->type, WM_GGML_CURRENT);
    if (tensor->offset > INT64_MAX / 2 || values > INT64_MAX / 32) {
        return FAIL(
            self->error, WM_ERR_FORMAT,
            "%s puts %.200s beyond any possible file. The file is damaged: download it again.",
            self->source->name, tensor->name);
    }
    if (!wm_dtype_size(tensor->dtype, values, &tensor->bytes) || wm_tensor_is_ragged(tensor)) {
        self->refuted[tensor->dtype] = true;
    }
    return WM_STATUS_OK;
}

static wm_status read_header(header *self)
{
    wm_cursor *in = &self->input.in;
    const char *file = self->source->name;
    wm_cursor_skip(in, 4);
    in->big_endian = wm_cursor_has(in, 4) && !in->at[0];
    uint64_t version = wm_cursor_uint(in, 4);
    TRY(in->status);
    if (version < 1 || version > 3) {
        return FAIL(self->error, WM_ERR_UNSUPPORTED,
                    "%s is GGUF version %" PRIu64
                    ", and weightmap reads 1 to 3. Look for a newer weightmap.",
                    file, version);
    }
    size_t width = version == 1 ? 4 : 8;
    self->input.count_width = width;
    uint64_t tensors = wm_cursor_uint(in, width);
    uint64_t keys = wm_cursor_uint(in, width);
    wm_cursor_expect(in, tensors, width + 16);
    wm_cursor_expect(in, keys, width + 5);
    TRY(in->status);
    TRY(wm_catalog_limit(self->catalog, WM_LIMIT_TENSORS, wm_max(tensors, keys), file,
                         self->error));
    for (uint64_t i = 0; i < keys; i++) {
        TRY(read_key(self));
    }

    const wm_value *alignment = find_key(self, "general.alignment");
    self->alignment = alignment ? wm_value_uint(alignment) : DEFAULT_ALIGNMENT;
    if (!self->alignment || self->alignment > UINT32_MAX) {
        return FAIL(
            self->error, WM_ERR_FORMAT,
            "%s has an impossible general.alignment. The file is damaged: download it again.",
            file);
    }
    self->records = ARENA_ARRAY(self->catalog->arena, record, tensors);
    TRY_ALLOC(self->records, self->error);
    for (; self->count < tensors; self->count++) {
        TRY(read_record(self, &self->records[self->count]));
    }
    uint64_t start = wm_round_up(wm_cursor_offset(in), self->alignment);
    for (size_t i = 0; i < self->count; i++) {
        self->records[i].tensor->offset += start;
    }
    return WM_STATUS_OK;
}

static int compare_offsets(const void *left, const void *right, const void *context)
{
    (void)context;
    uint64_t a = ((const record *)left)->tensor->offset;
    uint64_t b = ((const record *)right)->tensor->offset;
    return (a > b) - (a < b);
}

static wm_status measure_spans(header *self)
{
    const void **sorted =
        ARENA_ARRAY(self->catalog->arena, const void *, 2 * (uint64_t)self->count);
    TRY_ALLOC(sorted, self->error);
    for (size_t i = 0; i < self->count; i++) {
        sorted[i] = &self->records[i];
    }
    wm_sort(sorted, self->count, sorted + self->count, compare_offsets, NULL);
    const record *next = NULL;
    for (size_t i = self->count; i-- > 0; next = sorted[i]) {
        record *entry = (record *)sorted[i];
        uint64_t offset = entry->tensor->offset;
        bool shares = next && next->tensor->offset == offset;
        entry->is_last = !next || (shares && next->is_last);
        entry->span =
            shares ? next->span
                   : (next ? next->tensor->offset : wm_max(self->source->size, offset)) - offset;
    }
    return WM_STATUS_OK;
}

static wm_status check_type_size(header *self, const record *entry)
{
    const wm_tensor *tensor = entry->tensor;
    uint64_t padded = wm_round_up(tensor->bytes, self->alignment);
    if (!tensor->bytes || !tensor->dtype) {
        return WM_STATUS_OK;
    }
    if (!entry->is_last) {
        bool agrees = entry->span >= tensor->bytes && entry->span <= padded;
        self->confirmed[tensor->dtype] |= agrees;
        self->refuted[tensor->dtype] |= !agrees && wm_is_blocks(tensor->dtype);
    } else if (entry->span >= padded + 4) {
        char magic[4];
        TRY(wm_source_read(self->source, tensor->offset + padded, magic, sizeof magic,
                           self->error));
        self->appended = memcmp(magic, "GGUF", 4) == 0;
    }
    return WM_STATUS_OK;
}

/* Makes a tensor with an unknown or implausible type opaque, with the bytes up to the next one. */
static wm_status resolve_type(header *self, const record *entry, bool *warned)
{
    wm_tensor *tensor = entry->tensor;
    const wm_dtype_info *type = &wm_dtypes[tensor->dtype];
    bool overlong = entry->is_last && entry->span > wm_round_up(tensor->bytes, self->alignment) &&
                    !self->appended;
    const char *problem = NULL;
    if (!tensor->dtype) {
        problem = "is unknown";
    } else if (self->refuted[tensor->dtype] ||
               (type->class == WM_CLASS_BLOCKS && overlong && !self->confirmed[tensor->dtype])) {
        problem = "does not have the size that ggml gives it, as in a fork's file";
    } else if (self->input.in.big_endian && !type->words.width) {
        problem = "has no agreed big-endian form";
    }
    if (!problem) {
        return WM_STATUS_OK;
    }
    tensor->dtype = WM_DTYPE_UNKNOWN;
    tensor->bytes = wm_tensor_value_count(tensor) ? entry->span : 0;
    tensor->detail =
        wm_arena_format(self->catalog->arena, WM_GGML_UNKNOWN_TYPE "%" PRIu64, entry->type);
    TRY_ALLOC(tensor->detail, self->error);
    if (*warned) {
        return WM_STATUS_OK;
    }
    *warned = true;
    return wm_catalog_diagnose(self->catalog, WM_CODE_UNKNOWN_DTYPE, self->error,
                               "%s gives %.200s the type %" PRIu64
                               ", which %s, so only its raw bytes can be read",
                               self->source->name, tensor->name, entry->type, problem);
}

/* ComfyUI stores a tensor in rows of whole blocks, and keeps its real shape under a key. */
static wm_status restore_shape(header *self, wm_tensor *tensor)
{
    const char *key = wm_arena_format(self->catalog->arena, WM_GGUF_REAL_SHAPE "%s", tensor->name);
    TRY_ALLOC(key, self->error);
    const wm_value *real = find_key(self, key);
    if (!real) {
        return WM_STATUS_OK;
    }
    size_t rank = wm_value_count(real);
    int64_t shape[WM_RANK_MAX];
    uint64_t values;
    TRY(wm_catalog_limit(self->catalog, WM_LIMIT_RANK, rank, self->source->name, self->error));
    for (size_t i = 0; i < rank; i++) {
        shape[i] = wm_value_int(wm_value_item(real, i, NULL));
    }
    if (!wm_shape_count(shape, rank, &values) || values != wm_tensor_value_count(tensor)) {
        return wm_catalog_diagnose(
            self->catalog, WM_CODE_MALFORMED_HEADER, self->error,
            "%s has an original shape for %.200s that does not fit it, and is ignored",
            self->source->name, tensor->name);
    }
    return wm_catalog_set_shape(self->catalog, tensor, shape, rank, &values, self->error);
}

static wm_status resolve_tensors(header *self)
{
    wm_catalog *catalog = self->catalog;
    TRY(measure_spans(self));
    for (size_t i = 0; i < self->count; i++) {
        TRY(check_type_size(self, &self->records[i]));
    }
    bool warned = false;
    bool has_real_shapes = false;
    for (size_t i = 0; i < self->keys.count; i++) {
        has_real_shapes |= wm_text_starts(self->keys.items[i], WM_GGUF_REAL_SHAPE);
    }
    for (size_t i = 0; i < self->count; i++) {
        TRY(resolve_type(self, &self->records[i], &warned));
        if (has_real_shapes && !self->input.in.big_endian) {
            TRY(restore_shape(self, self->records[i].tensor));
        }
    }

    uint64_t end = wm_round_up(wm_cursor_offset(&self->input.in), self->alignment);
    TRY(wm_check_ranges(catalog, self->source, self->alignment, &end, self->error));
    if (self->source->size > wm_round_up(end, self->alignment)) {
        TRY(wm_catalog_diagnose(catalog, WM_CODE_STRAY_BYTES, self->error,
                                "%s has %s after its %s%s", self->source->name,
                                wm_format_size(self->source->size - end).text,
                                self->count ? "last tensor" : "header",
                                self->appended ? ": a second GGUF, which is ignored" : ""));
    }
    /* Without tensors, a writer need not pad the header. */
    if (!self->count) {
        return WM_STATUS_OK;
    }
    TRY(wm_catalog_check_length(catalog, self->source, end, self->error));
    for (size_t i = 0; self->input.in.big_endian && i < catalog->entries.count; i++) {
        TRY(wm_swap_in_place(catalog->arena, catalog->entries.items[i].tensor, self->error));
    }
    return WM_STATUS_OK;
}

static wm_status describe(wm_catalog *catalog, wm_source *source, wm_error *error)
{
    header self = {.catalog = catalog,
                   .source = source,
                   .error = error,
                   .input = {.arena = catalog->arena, .limits = &catalog->settings->limits}};
    wm_cursor_open(&self.input.in, source, 0, source->size, error);
    wm_status status = read_header(&self);
    if (!status) {
        status = resolve_tensors(&self);
    }
    wm_cursor_close(&self.input.in);
    return status;
}

const wm_format wm_gguf_format = {"gguf", bid, describe, WM_FORMAT_GGUF_KEYS};
