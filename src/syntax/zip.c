/* Reads a zip archive from its end.
 *
 *     members    each a local header (PK\3\4, 30 bytes, name, extra) and data
 *     directory  for each member PK\1\2, 46 bytes, name, extra, comment
 *     zip64 end  PK\6\6, and a locator PK\6\7 that points to it; optional
 *     end        PK\5\6, 22 bytes, comment
 *
 * Only the directory has trustworthy sizes, and only the local header the length of its own extra
 * field. A 32-bit field of all ones has its value in the extra field with id 1. */
#include "syntax/zip.h"

#include "base/checked.h"
#include "io/cursor.h"

enum {
    LOCAL_BYTES = 30,
    ENTRY_BYTES = 46,
    END_BYTES = 22,
    LOCATOR_BYTES = 20,
    END64_BYTES = 56,
    LONGEST_COMMENT = 65535,
    STORED = 0,
    DEFLATED = 8
};

static wm_status fail_damaged(const wm_source *source, const char *part, wm_error *error)
{
    return FAIL(error, WM_ERR_FORMAT, "%s is a zip archive whose %s is damaged. Download it again.",
                source->name, part);
}

/* Sets *end to the end record among the last `size` bytes, or to NULL. */
static wm_status find_end(const wm_zip *zip, uint64_t size, const uint8_t **end, bool *has_locator,
                          wm_error *error)
{
    size = wm_min(size, zip->source->size);
    uint8_t *tail = wm_arena_alloc(zip->arena, (size_t)size);
    TRY_ALLOC(tail, error);
    TRY(wm_source_read(zip->source, zip->source->size - size, tail, (size_t)size, error));
    *end = NULL;
    for (uint64_t after = size; after >= END_BYTES && !*end; after--) {
        const uint8_t *record = tail + after - END_BYTES;
        bool locator_in_view = record - tail >= LOCATOR_BYTES;
        if (memcmp(record, "PK\5\6", 4) == 0 && wm_load16(record + 20) <= size - after &&
            (locator_in_view || size == zip->source->size)) {
            *end = record;
            *has_locator = locator_in_view && memcmp(record - LOCATOR_BYTES, "PK\6\7", 4) == 0;
        }
    }
    return WM_STATUS_OK;
}

static wm_status find_directory(const wm_zip *zip, uint64_t *start, uint64_t *size, wm_error *error)
{
    wm_source *source = zip->source;
    const uint8_t *end;
    bool has_locator = false;
    TRY(find_end(zip, 512, &end, &has_locator, error));
    if (!end) {
        TRY(find_end(zip, LOCATOR_BYTES + END_BYTES + LONGEST_COMMENT, &end, &has_locator, error));
    }
    if (!end) {
        return FAIL(error, WM_ERR_INCOMPLETE,
                    "%s is truncated: it is a zip archive without the directory that belongs at "
                    "its end. Download it again.",
                    source->name);
    }
    *size = wm_load32(end + 12);
    *start = wm_load32(end + 16);
    if (has_locator) {
        uint8_t end64[END64_BYTES];
        uint64_t at = wm_load64(end - LOCATOR_BYTES + 8);
        if (!wm_within(at, sizeof end64, source->size)) {
            return fail_damaged(source, "end", error);
        }
        TRY(wm_source_read(source, at, end64, sizeof end64, error));
        if (memcmp(end64, "PK\6\6", 4) != 0) {
            return fail_damaged(source, "end", error);
        }
        *size = wm_load64(end64 + 40);
        *start = wm_load64(end64 + 48);
    }
    return wm_within(*start, *size, source->size) ? WM_STATUS_OK
                                                  : fail_damaged(source, "end", error);
}

static void apply_zip64(wm_zip_member *member, const char *extra, size_t size)
{
    for (size_t at = 0; at + 4 <= size; at += 4U + wm_load16(extra + at + 2)) {
        if (wm_load16(extra + at) != 1) {
            continue;
        }
        uint64_t *fields[] = {&member->size, &member->stored_size, &member->header_offset};
        size_t next = at + 4;
        size_t end = (size_t)wm_min(size, next + wm_load16(extra + at + 2));
        for (size_t i = 0; i < COUNT_OF(fields); i++) {
            if (*fields[i] == UINT32_MAX && next + 8 <= end) {
                *fields[i] = wm_load64(extra + next);
                next += 8;
            }
        }
    }
}

static wm_status read_entry(wm_zip *zip, wm_cursor *in, wm_error *error)
{
    if (!wm_cursor_has(in, ENTRY_BYTES) || memcmp(in->at, "PK\1\2", 4) != 0) {
        return in->status ? in->status : fail_damaged(zip->source, "directory", error);
    }
    size_t name_size = wm_load16(in->at + 28);
    size_t extra_size = wm_load16(in->at + 30);
    char *entry = wm_cursor_take(in, ENTRY_BYTES + name_size + extra_size + wm_load16(in->at + 32));
    if (!entry) {
        return in->status;
    }
    wm_zip_member member = {
        .encrypted = wm_load16(entry + 8) & 1,
        .method = wm_load16(entry + 10),
        .crc = wm_load32(entry + 16),
        .stored_size = wm_load32(entry + 20),
        .size = wm_load32(entry + 24),
        .header_offset = wm_load32(entry + 42),
    };
    char *name = entry + ENTRY_BYTES;
    apply_zip64(&member, name + name_size, extra_size);
    if (!wm_within(member.header_offset, member.stored_size, zip->source->size) ||
        member.size > INT64_MAX) {
        return fail_damaged(zip->source, "directory", error);
    }
    for (size_t i = 0; i < name_size; i++) {
        if (name[i] == '\\') {
            name[i] = '/';
        }
    }
    /* Of two members with one name the later counts, as when an archive has been appended to. */
    size_t number = wm_name_set_add(&zip->names, zip->arena, (wm_text){name, name_size});
    TRY_ALLOC(number != WM_TABLE_ABSENT &&
                  (number < zip->members.count || VECTOR_PUSH(zip->arena, &zip->members, member)),
              error);
    zip->members.items[number] = member;
    return WM_STATUS_OK;
}

wm_status wm_zip_read(wm_zip *zip, wm_arena *arena, wm_source *source, const wm_limits *limits,
                      wm_error *error)
{
    *zip = (wm_zip){.source = source, .arena = arena};
    uint64_t start = 0;
    uint64_t size = 0;
    TRY(find_directory(zip, &start, &size, error));
    TRY(wm_limit_check(limits, WM_LIMIT_HEADER_BYTES, size, source->name, error));
    wm_cursor in;
    wm_cursor_open_whole(&in, source, start, start + size, error);
    while (wm_cursor_left(&in)) {
        wm_cursor_note(&in, read_entry(zip, &in, in.error));
        wm_cursor_note(&in, wm_limit_check(limits, WM_LIMIT_TENSORS, zip->members.count,
                                           source->name, in.error));
    }
    return wm_cursor_close(&in);
}

/* A member's bytes as they lie in the archive. */
typedef struct stored_member {
    wm_source source;
    uint64_t header_offset;
    atomic_uint_least64_t start; /* 0 until it is known */
} stored_member;

static wm_status find_start(wm_source *source, uint64_t *start, wm_error *error)
{
    stored_member *self = (stored_member *)source;
    *start = atomic_load(&self->start);
    if (*start) {
        return WM_STATUS_OK;
    }
    uint8_t header[LOCAL_BYTES];
    TRY(wm_source_read(source->archive, self->header_offset, header, sizeof header, error));
    *start = self->header_offset + LOCAL_BYTES + wm_load16(header + 26) + wm_load16(header + 28);
    if (memcmp(header, "PK\3\4", 4) != 0 ||
        !wm_within(*start, source->size, source->archive->size)) {
        return fail_damaged(source, "header for a member", error);
    }
    atomic_store(&self->start, *start);
    return WM_STATUS_OK;
}

static wm_status read_member(wm_source *source, uint64_t offset, void *buffer, size_t size,
                             wm_error *error)
{
    uint64_t start;
    TRY(find_start(source, &start, error));
    return wm_source_read(source->archive, start + offset, buffer, size, error);
}

static wm_status check_member(wm_source *source, wm_error *error)
{
    return wm_source_check(source->archive, error);
}

static wm_status map_member(wm_source *source, uint64_t offset, uint64_t size, bool copy_on_write,
                            wm_mapping **mapping, uint8_t **data, wm_error *error)
{
    uint64_t start;
    TRY(find_start(source, &start, error));
    return wm_source_map(source->archive, start + offset, size, copy_on_write, mapping, data,
                         error);
}

wm_status wm_zip_open(wm_zip *zip, size_t member, wm_source **source, wm_error *error)
{
    static const wm_source_type type = {
        .read = read_member, .check = check_member, .map = map_member, .find_start = find_start};
    const wm_zip_member *entry = &zip->members.items[member];
    if (entry->encrypted || (entry->method != STORED && entry->method != DEFLATED)) {
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "%s holds %.200s %s. Unpack the archive, and open the folder.",
                    zip->source->name, zip->names.items[member].data,
                    entry->encrypted ? "encrypted" : "compressed by a method other than deflate");
    }
    if (entry->method == STORED && entry->size != entry->stored_size) {
        return fail_damaged(zip->source, "directory", error);
    }
    stored_member *self = ARENA_NEW(zip->arena, stored_member);
    TRY_ALLOC(self, error);
    self->source = *zip->source;
    self->source.type = &type;
    self->source.is_archive = false;
    self->source.size = entry->stored_size;
    self->source.archive = zip->source;
    self->header_offset = entry->header_offset;
    *source = &self->source;
    if (entry->method == STORED) {
        return WM_STATUS_OK;
    }
    zip->pool = zip->pool ? zip->pool : wm_inflate_pool_new(zip->arena);
    return wm_inflate_source(zip->arena, zip->pool, &self->source, entry->size, entry->crc, source,
                             error);
}
