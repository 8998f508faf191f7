/* Reads a safetensors header.
 *
 *     u64      N
 *     N bytes  {"name": {"dtype": "F32", "shape": [2, 3], "data_offsets": [begin, end]}, ...,
 *               "__metadata__": {"key": "value"}}, padded with spaces
 *     data     offsets count from here; the tensors should cover it exactly
 */
#include "base/checked.h"
#include "format/format.h"
#include "syntax/json.h"

enum {
    LENGTH_BYTES = 8,
    TYPICAL_ENTRY_BYTES = 100
};

#define DAMAGED "The file is damaged: download it again."

typedef struct header {
    wm_catalog *catalog;
    wm_source *source;
    wm_json json;
    wm_error *error;
    uint64_t data_start;
    uint64_t end;      /* of the latest tensor */
    bool back_to_back; /* so far, each tensor starts where the one before ends */
    wm_text latest_dtype_name;
    wm_dtype latest_dtype;
    const wm_tensor *unknown; /* the first with an unknown dtype */
} header;

typedef struct fields {
    bool has_dtype;
    bool has_shape;
    bool has_offsets;
    uint64_t offsets[2];
    size_t rank;
    int64_t shape[WM_RANK_MAX];
} fields;

static wm_bid bid(wm_text head, uint64_t size)
{
    if (head.size <= LENGTH_BYTES) {
        return WM_BID_NONE;
    }
    /* A length past the end may be a truncated download, but other magic numbers give terabytes. */
    uint64_t length = wm_load64(head.data);
    const char *text = head.data + LENGTH_BYTES;
    text += strspn(text, " \t\r\n");
    if (*text != '{' || length < 2 || length > wm_max(size, UINT32_MAX)) {
        return WM_BID_NONE;
    }
    text += 1 + strspn(text + 1, " \t\r\n");
    bool is_json = *text == '"' || *text == '}' || text == head.data + head.size;
    /* This outbids a magic number, since the length can look like any of them. */
    return is_json ? WM_BID_SURE : WM_BID_NONE;
}

static wm_status read_dtype(header *self, wm_tensor *tensor)
{
    wm_text name;
    if (!wm_json_string(&self->json, &name)) {
        return self->json.in.status;
    }
    if (!self->latest_dtype || !wm_text_equal(name, self->latest_dtype_name)) {
        self->latest_dtype = wm_dtype_from_safetensors(name);
        self->latest_dtype_name = wm_text_of(wm_dtypes[self->latest_dtype].name);
    }
    tensor->dtype = (uint8_t)self->latest_dtype;
    if (tensor->dtype == WM_DTYPE_UNKNOWN) {
        tensor->detail = wm_arena_copy(self->catalog->arena, name.data, name.size);
        TRY_ALLOC(tensor->detail, self->error);
        self->unknown = self->unknown ? self->unknown : tensor;
    }
    return WM_STATUS_OK;
}

static wm_status read_shape(header *self, fields *entry)
{
    wm_json_enter(&self->json, '[');
    while (wm_json_next_item(&self->json)) {
        TRY(wm_catalog_limit(self->catalog, WM_LIMIT_RANK, entry->rank + 1, self->source->name,
                             self->error));
        entry->shape[entry->rank++] = (int64_t)wm_json_size(&self->json);
    }
    return WM_STATUS_OK;
}

static void read_offsets(wm_json *json, fields *entry)
{
    size_t count = 0;
    wm_json_enter(json, '[');
    for (; wm_json_next_item(json); count++) {
        entry->offsets[count % 2] = wm_json_size(json);
    }
    if (count != 2) {
        wm_json_expected(json, "exactly two offsets");
    }
}

static wm_status read_extra(header *self, wm_text key, wm_members *extras)
{
    wm_arena *arena = self->catalog->arena;
    wm_member extra = {.key = wm_arena_copy(arena, key.data, key.size)};
    wm_json_value(&self->json, arena, &extra.value);
    TRY_ALLOC(extra.key && VECTOR_PUSH(arena, extras, extra), self->error);
    return WM_STATUS_OK;
}

static wm_status read_fields(header *self, wm_tensor *tensor, fields *entry)
{
    wm_json *json = &self->json;
    bool repeated = false;
    wm_members extras = {0};
    wm_text key;
    wm_json_enter(json, '{');
    entry->has_dtype = wm_json_likely_key(json, "\"dtype\":");
    if (entry->has_dtype) {
        TRY(read_dtype(self, tensor));
    }
    entry->has_shape = wm_json_likely_key(json, "\"shape\":");
    if (entry->has_shape) {
        TRY(read_shape(self, entry));
    }
    entry->has_offsets = wm_json_likely_key(json, "\"data_offsets\":");
    if (entry->has_offsets) {
        read_offsets(json, entry);
    }
    while (wm_json_next_key(json, &key)) {
        if (wm_text_is(key, "dtype")) {
            repeated = repeated || entry->has_dtype;
            entry->has_dtype = true;
            TRY(read_dtype(self, tensor));
        } else if (wm_text_is(key, "shape")) {
            repeated = repeated || entry->has_shape;
            entry->has_shape = true;
            TRY(read_shape(self, entry));
        } else if (wm_text_is(key, "data_offsets")) {
            repeated = repeated || entry->has_offsets;
            entry->has_offsets = true;
            read_offsets(json, entry);
        } else {
            TRY(read_extra(self, key, &extras));
        }
    }
    TRY(json->in.status);
    if (extras.count) {
        wm_value object = wm_object_value(&extras);
        tensor->extras = wm_arena_copy(self->catalog->arena, &object, sizeof object);
        TRY_ALLOC(tensor->extras, self->error);
    }
    if (repeated || !entry->has_dtype || !entry->has_shape || !entry->has_offsets) {
        return FAIL(
            self->error, WM_ERR_FORMAT,
            "%s does not give %.200s one dtype, one shape and one pair of data_offsets. " DAMAGED,
            self->source->name, tensor->name);
    }
    return WM_STATUS_OK;
}

static wm_status read_tensor(header *self, wm_text name)
{
    wm_tensor *tensor;
    TRY(wm_catalog_new_tensor(self->catalog, self->source, name, &tensor, self->error));
    /* The shape is left uninitialised: clearing it would cost as much as parsing the entry. */
    fields entry;
    memset(&entry, 0, offsetof(fields, shape));
    TRY(read_fields(self, tensor, &entry));
    uint64_t values;
    TRY(wm_catalog_set_shape(self->catalog, tensor, entry.shape, entry.rank, &values, self->error));

    uint64_t end;
    uint64_t expected;
    tensor->offset = self->data_start + entry.offsets[0];
    tensor->bytes = entry.offsets[1] - entry.offsets[0];
    if (entry.offsets[1] < entry.offsets[0] || !wm_add(self->data_start, entry.offsets[1], &end) ||
        (tensor->dtype &&
         (!wm_dtype_size(tensor->dtype, values, &expected) || expected != tensor->bytes))) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%s gives %.200s the offsets %" PRIu64 " to %" PRIu64
                    ", which is not the size of %.40s %s. " DAMAGED,
                    self->source->name, tensor->name, entry.offsets[0], entry.offsets[1],
                    wm_tensor_dtype_name(tensor), wm_format_shape(entry.shape, entry.rank).text);
    }
    self->back_to_back = self->back_to_back && tensor->offset == self->end;
    self->end = end;
    return WM_STATUS_OK;
}

static wm_status read_metadata(header *self)
{
    wm_value value;
    wm_json_value(&self->json, self->catalog->arena, &value);
    TRY(self->json.in.status);
    if (value.type == WM_VALUE_NULL) {
        return WM_STATUS_OK;
    }
    bool conforms = value.type == WM_VALUE_OBJECT;
    if (!conforms) {
        TRY(wm_catalog_add_metadata(self->catalog, "__metadata__", value, self->error));
    }
    for (size_t i = 0; value.type == WM_VALUE_OBJECT && i < value.count; i++) {
        const wm_member *member = &value.as.members[i];
        conforms = conforms && member->value.type == WM_VALUE_STRING;
        TRY(wm_catalog_add_metadata(self->catalog, member->key, member->value, self->error));
    }
    return conforms
               ? WM_STATUS_OK
               : wm_catalog_diagnose(self->catalog, WM_CODE_MALFORMED_HEADER, self->error,
                                     "%s has metadata that is not strings", self->source->name);
}

static wm_status read_entries(header *self)
{
    wm_json *json = &self->json;
    wm_text key;
    wm_json_enter(json, '{');
    while (wm_json_next_key(json, &key)) {
        if (wm_text_is(key, "__metadata__")) {
            TRY(read_metadata(self));
        } else {
            TRY(read_tensor(self, key));
        }
    }
    bool has_nuls = false;
    while (wm_json_look(json) == '\0' && wm_cursor_left(&json->in)) {
        has_nuls = true;
        json->in.at++;
    }
    wm_json_end(json);
    TRY(json->in.status);
    if (has_nuls) {
        return wm_catalog_diagnose(self->catalog, WM_CODE_MALFORMED_HEADER, self->error,
                                   "%s pads its header with NUL bytes, not spaces",
                                   self->source->name);
    }
    return WM_STATUS_OK;
}

static wm_status describe(wm_catalog *catalog, wm_source *source, wm_error *error)
{
    uint8_t prefix[LENGTH_BYTES];
    TRY(wm_source_read(source, 0, prefix, sizeof prefix, error));
    uint64_t start = LENGTH_BYTES + wm_load64(prefix);
    if (start > source->size || start < LENGTH_BYTES) {
        return FAIL(
            error, WM_ERR_INCOMPLETE,
            "%s is truncated inside its header: it has %s of at least %s. Download it again.",
            source->name, wm_format_size(source->size).text, wm_format_size(start).text);
    }
    TRY_ALLOC(VECTOR_RESERVE(catalog->arena, &catalog->entries,
                             (size_t)wm_min(start / TYPICAL_ENTRY_BYTES, MIB)),
              error);

    header self = {.catalog = catalog,
                   .source = source,
                   .error = error,
                   .data_start = start,
                   .end = start,
                   .back_to_back = true};
    wm_json_open(&self.json, source, LENGTH_BYTES, start, &catalog->settings->limits, error);
    wm_status status = read_entries(&self);
    wm_json_close(&self.json);
    TRY(status);

    if (!self.back_to_back) {
        self.end = start;
        TRY(wm_check_ranges(catalog, source, 1, &self.end, error));
    }
    if (self.unknown) {
        TRY(wm_catalog_diagnose(
            catalog, WM_CODE_UNKNOWN_DTYPE, error,
            "%s gives %.200s the unknown dtype %.40s, so only its raw bytes can be read",
            source->name, self.unknown->name, wm_tensor_dtype_name(self.unknown)));
    }
    return wm_check_end(catalog, source, 1, self.end, error);
}

const wm_format wm_safetensors_format = {"safetensors", bid, describe, WM_FORMAT_NAMED_DTYPES};
