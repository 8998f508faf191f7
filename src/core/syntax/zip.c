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
#include "base/sort.h"
#include "io/cursor.h"

enum {
    LOCAL_BYTES = 30,
    ENTRY_BYTES = 46,
    END_BYTES = 22,
    LOCATOR_BYTES = 20,
    END64_BYTES = 56,
    LONGEST_COMMENT = 65535,
    LONGEST_EXTRA = 65535,
    TYPICAL_EXTRA = 128,
    LONGEST_DESCRIPTOR = 24,
    STORED = 0,
    DEFLATED = 8
};

static wm_status fail_damaged(const wm_source *source, const char *part, wm_error *error)
{
    return FAIL(error, WM_ERR_FORMAT, "%s is a zip archive whose %s is damaged. Download it again.",
                source->name, part);
}

typedef struct end_record {
    const uint8_t *bytes; /* NULL if there is none */
    uint64_t offset;
    bool has_locator;
} end_record;

/* Looks among the last `size` bytes. */
static wm_status find_end(const wm_zip *zip, uint64_t size, end_record *end, wm_error *error)
{
    size = wm_min(size, zip->source->size);
    uint8_t *tail = wm_arena_alloc(zip->arena, (size_t)size);
    TRY_ALLOC(tail, error);
    TRY(wm_source_read(zip->source, zip->source->size - size, tail, (size_t)size, error));
    for (uint64_t after = size; after >= END_BYTES && !end->bytes; after--) {
        const uint8_t *record = tail + after - END_BYTES;
        bool locator_in_view = record - tail >= LOCATOR_BYTES;
        if (memcmp(record, "PK\5\6", 4) == 0 && wm_load16(record + 20) <= size - after &&
            (locator_in_view || size == zip->source->size)) {
            end->bytes = record;
            end->offset = zip->source->size - size + after - END_BYTES;
            end->has_locator = locator_in_view && memcmp(record - LOCATOR_BYTES, "PK\6\7", 4) == 0;
        }
    }
    return WM_STATUS_OK;
}

/* Where archives have been joined, the offsets in the last one count from its own start. So a
 * record is found, further on than it is said to be. */
static wm_status check_not_joined(wm_source *source, uint64_t stated, uint64_t actual,
                                  const char *magic, wm_error *error)
{
    char found[4];
    if (actual <= stated || !wm_within(actual, sizeof found, source->size)) {
        return WM_STATUS_OK;
    }
    TRY(wm_source_read(source, actual, found, sizeof found, error));
    if (memcmp(found, magic, sizeof found) != 0) {
        return WM_STATUS_OK;
    }
    return FAIL(
        error, WM_ERR_UNSUPPORTED,
        "%s is several zip archives, one after another. If it is a .distcp file, it has one "
        "rank's pieces of a distributed checkpoint. " WM_DISTCP_REMEDY ".",
        source->name);
}

static wm_status find_directory(wm_zip *zip, uint64_t *start, uint64_t *size, wm_error *error)
{
    wm_source *source = zip->source;
    end_record end = {0};
    TRY(find_end(zip, 512, &end, error));
    if (!end.bytes) {
        TRY(find_end(zip, LOCATOR_BYTES + END_BYTES + LONGEST_COMMENT, &end, error));
    }
    if (!end.bytes) {
        return FAIL(error, WM_ERR_INCOMPLETE,
                    "%s is truncated: it is a zip archive without the directory that belongs at "
                    "its end. Download it again.",
                    source->name);
    }
    *size = wm_load32(end.bytes + 12);
    *start = wm_load32(end.bytes + 16);
    uint64_t records_start = end.offset;
    if (end.has_locator) {
        uint8_t end64[END64_BYTES];
        records_start = wm_load64(end.bytes - LOCATOR_BYTES + 8);
        TRY(check_not_joined(source, records_start, end.offset - LOCATOR_BYTES - END64_BYTES,
                             "PK\6\6", error));
        if (!wm_within(records_start, sizeof end64, source->size)) {
            return fail_damaged(source, "end", error);
        }
        TRY(wm_source_read(source, records_start, end64, sizeof end64, error));
        if (memcmp(end64, "PK\6\6", 4) != 0) {
            return fail_damaged(source, "end", error);
        }
        *size = wm_load64(end64 + 40);
        *start = wm_load64(end64 + 48);
    }
    if (!wm_within(*start, *size, source->size)) {
        return fail_damaged(source, "end", error);
    }
    TRY(check_not_joined(source, *start, records_start - *size, "PK\1\2", error));
    zip->stray_bytes = records_start - wm_min(records_start, *start + *size) + source->size -
                       (end.offset + END_BYTES + wm_load16(end.bytes + 20));
    return WM_STATUS_OK;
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
    size_t known = zip->members.count;
    wm_zip_member *kept = MAP_ADD(zip->arena, &zip->members, ((wm_text){name, name_size}), member);
    TRY_ALLOC(kept, error);
    *kept = member;
    zip->has_repeats = zip->has_repeats || zip->members.count == known;
    return WM_STATUS_OK;
}

static int compare_offsets(const void *left, const void *right, const void *context)
{
    (void)context;
    uint64_t a = ((const wm_zip_member *)left)->header_offset;
    uint64_t b = ((const wm_zip_member *)right)->header_offset;
    return (a > b) - (a < b);
}

/* Counts what lies between a member and `next`. Only the local header has the size of the member's
 * padding, and that is read only where there is more room than padding is likely to take. */
static wm_status count_gap(wm_zip *zip, const wm_zip_member *member, uint64_t next, wm_error *error)
{
    uint64_t end = member->header_offset + LOCAL_BYTES + member->stored_size;
    uint64_t name_size = zip->members.names.items[member - zip->members.items].size;
    uint64_t padding = zip->source->is_remote ? LONGEST_EXTRA : TYPICAL_EXTRA;
    if (next <= end + name_size + padding + LONGEST_DESCRIPTOR) {
        return WM_STATUS_OK;
    }
    uint8_t header[LOCAL_BYTES];
    TRY(wm_source_read(zip->source, member->header_offset, header, sizeof header, error));
    end += (uint64_t)wm_load16(header + 26) + wm_load16(header + 28);
    if (next > end + LONGEST_DESCRIPTOR) {
        zip->stray_bytes += next - end;
    }
    return WM_STATUS_OK;
}

static wm_status count_gaps(wm_zip *zip, uint64_t directory_start, wm_error *error)
{
    size_t count = zip->members.count;
    const void **sorted = ARENA_ARRAY(zip->arena, const void *, 2 * (uint64_t)count);
    TRY_ALLOC(sorted, error);
    for (size_t i = 0; i < count; i++) {
        sorted[i] = &zip->members.items[i];
    }
    wm_sort(sorted, count, sorted + count, compare_offsets, NULL);
    uint64_t next = directory_start;
    for (size_t i = count; i-- > 0;) {
        const wm_zip_member *member = sorted[i];
        TRY(count_gap(zip, member, next, error));
        next = member->header_offset;
    }
    zip->stray_bytes += next;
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
        wm_cursor_limit(&in, limits, WM_LIMIT_TENSORS, zip->members.count);
    }
    TRY(wm_cursor_close(&in));
    return count_gaps(zip, start, error);
}

/* A member's bytes as they lie in the archive. */
typedef struct stored_member {
    wm_source source;
    uint64_t header_offset;
    uint32_t crc;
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

static bool gather_member(wm_source *source, wm_runs runs, void *buffer)
{
    wm_source *archive = source->archive;
    uint64_t start;
    if (!archive->type->gather || find_start(source, &start, NULL)) {
        return false;
    }
    runs.offset += start;
    return archive->type->gather(archive, runs, buffer);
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
    static const wm_source_type type = {.read = read_member,
                                        .gather = gather_member,
                                        .check = check_member,
                                        .map = map_member,
                                        .find_start = find_start};
    wm_zip_member *entry = &zip->members.items[member];
    entry->opened = true;
    if (entry->encrypted || (entry->method != STORED && entry->method != DEFLATED)) {
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "%s holds %.200s %s. Unpack the archive, and open the folder.",
                    zip->source->name, zip->members.names.items[member].data,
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
    self->crc = entry->crc;
    *source = &self->source;
    if (entry->method == STORED) {
        return WM_STATUS_OK;
    }
    zip->pool = zip->pool ? zip->pool : wm_inflate_pool_new(zip->arena);
    return wm_inflate_source(zip->arena, zip->pool, &self->source, entry->size, entry->crc, source,
                             error);
}

uint32_t wm_zip_crc(const wm_source *source)
{
    return source && source->type->read == read_member ? ((const stored_member *)source)->crc : 0;
}
