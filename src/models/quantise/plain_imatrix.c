/* llama-imatrix's legacy file, which is little-endian and has no magic:
 *
 *     i32 entries
 *     for each:  i32 length, name, i32 calls, i32 count, so many F32
 *     then, but not in the oldest:  i32 chunks, i32 length, the name of the data set
 *
 * Its entries count against the limit on tensors, and a name has at most 4,096 bytes. */
#include "io/cursor.h"
#include "quantise/importance.h"

enum {
    MAX_NAME_BYTES = 4096,
    MIN_ENTRY_BYTES = 17
};

typedef struct parser {
    wm_catalog *catalog;
    wm_cursor cursor;
    wm_error *error;
} parser;

static wm_status fail_malformed(const parser *self)
{
    return FAIL(self->error, WM_ERR_FORMAT,
                "%s is not a whole importance matrix in either of llama.cpp's formats. Make one "
                "with llama-imatrix, or leave out --imatrix.",
                self->cursor.source->name);
}

/* Reads a count, and checks that so many items of that size fit in the rest of the file. */
static wm_status read_count(parser *self, uint64_t item_size, uint64_t max, uint64_t *count)
{
    *count = 0;
    if (wm_cursor_left(&self->cursor) < 4) {
        return fail_malformed(self);
    }
    *count = wm_cursor_uint(&self->cursor, 4);
    TRY(self->cursor.status);
    bool fits = *count <= max && *count * item_size <= wm_cursor_left(&self->cursor);
    return fits ? WM_STATUS_OK : fail_malformed(self);
}

static wm_status read_text(parser *self, const char *suffix, const char **text)
{
    uint64_t size;
    TRY(read_count(self, 1, MAX_NAME_BYTES, &size));
    const char *bytes = size ? wm_cursor_take(&self->cursor, size) : "";
    TRY(self->cursor.status);
    *text = wm_arena_format(self->catalog->arena, "%.*s%s", (int)size, bytes, suffix);
    TRY_ALLOC(*text, self->error);
    return WM_STATUS_OK;
}

static wm_status read_entry(parser *self)
{
    const char *name;
    uint64_t calls;
    uint64_t count;
    wm_tensor *tensor;
    TRY(read_text(self, ".in_sum2", &name));
    TRY(read_count(self, 0, INT32_MAX, &calls));
    TRY(read_count(self, sizeof(float), INT32_MAX, &count));
    TRY(wm_catalog_new_tensor(self->catalog, self->cursor.source, wm_text_of(name), &tensor,
                              self->error));
    TRY(wm_catalog_set_shape(self->catalog, tensor, (int64_t[]){(int64_t)count}, 1, &count,
                             self->error));
    tensor->dtype = WM_DTYPE_F32;
    tensor->offset = wm_cursor_offset(&self->cursor);
    tensor->bytes = count * sizeof(float);
    wm_cursor_skip(&self->cursor, tensor->bytes);
    return self->cursor.status;
}

static wm_status read_trailer(parser *self)
{
    uint64_t chunks;
    const char *name;
    TRY(read_count(self, 0, INT32_MAX, &chunks));
    TRY(read_text(self, "", &name));
    wm_value data_set = wm_name_value(name);
    const wm_value *list = wm_arena_copy(self->catalog->arena, &data_set, sizeof data_set);
    TRY_ALLOC(list, self->error);
    TRY(wm_catalog_add_metadata(self->catalog, "imatrix.chunk_count", wm_uint_value(chunks),
                                self->error));
    return wm_catalog_add_metadata(self->catalog, "imatrix.datasets", wm_array_value(list, 1),
                                   self->error);
}

static wm_status parse(parser *self)
{
    uint64_t entries;
    TRY(read_count(self, MIN_ENTRY_BYTES, INT32_MAX, &entries));
    TRY(wm_catalog_limit(self->catalog, WM_LIMIT_TENSORS, entries, self->cursor.source->name,
                         self->error));
    for (uint64_t i = 0; i < entries; i++) {
        TRY(read_entry(self));
    }
    if (wm_cursor_left(&self->cursor)) {
        TRY(read_trailer(self));
    }
    if (!entries || wm_cursor_left(&self->cursor)) {
        return fail_malformed(self);
    }
    return wm_catalog_index(self->catalog, self->error);
}

wm_status wm_describe_legacy_imatrix(wm_catalog *catalog, wm_source *source, wm_error *error)
{
    parser self = {.catalog = catalog, .error = error};
    TRY_ALLOC(VECTOR_PUSH(catalog->arena, &catalog->files, source->name), error);
    wm_cursor_open(&self.cursor, source, 0, source->size, error);
    wm_status status = parse(&self);
    wm_cursor_close(&self.cursor);
    return status;
}
