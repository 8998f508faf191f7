/* Gives each file its address, and records what identifies it. A digest of all of a file would cost
 * as much as loading it, so a large file's covers only its header and samples. */
#include "zarr/sources.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/utf8.h"
#include "base/xxh64.h"
#include "os/parallel.h"
#include "remote/url.h"
#include "syntax/json_write.h"

enum {
    SAMPLE_BYTES = 1024,
    LOCAL_SAMPLES = 32,
    REMOTE_SAMPLES = 4
};

typedef struct wm_zarr_file {
    wm_source *source;
    const wm_store *store;
    wm_text address;       /* as JSON */
    uint64_t first_offset; /* of the tensors that are referred to */
    wm_zarr_record *record;
} wm_zarr_file;

/* With --base-url, a checkpoint's address is its path below the checkpoints' common folder. */
static const char *find_base(const wm_zarr_dataset *dataset, const char *address)
{
    const char *own = wm_path_join(dataset->arena, address, "");
    size_t common = own ? strlen(own) : 0;
    for (size_t i = 0; own && i < dataset->checkpoints.count; i++) {
        const char *other = dataset->checkpoints.items[i]->settings.address;
        other = wm_path_join(dataset->arena, other ? other : "", "");
        if (!other) {
            return NULL;
        }
        while (common &&
               (strncmp(own, other, common) != 0 || !wm_os_is_separator(own[common - 1]))) {
            common--;
        }
    }
    const char *base = dataset->options.base_url;
    if (!own || !own[common]) {
        return own ? base : NULL;
    }
    char *below = wm_arena_string(dataset->arena, own + common);
    for (char *at = below; at && *at; at++) {
        if (wm_os_is_separator(*at)) {
            *at = '/';
        }
    }
    bool is_encoded = !wm_url_is_http(base) || wm_url_is_http(address);
    const char *rest = below && !is_encoded ? wm_url_encode(dataset->arena, below, true) : below;
    return rest ? wm_path_join(dataset->arena, base, rest) : NULL;
}

static wm_status find_address(const wm_zarr_dataset *dataset, const wm_settings *settings,
                              const char *path, const char **address)
{
    if (!settings->address || !settings->folder) {
        return FAIL(dataset->error, WM_ERR_UNSUPPORTED,
                    "a model in memory has no address to refer to. Save it first.");
    }
    const char *base =
        dataset->options.base_url ? find_base(dataset, settings->address) : settings->address;
    const char *folder = wm_path_join(dataset->arena, settings->folder, "");
    TRY_ALLOC(base && folder, dataset->error);
    const char *name = path + (wm_starts_with(path, folder) ? strlen(folder) : 0);
    name = wm_url_is_http(base) ? wm_url_encode(dataset->arena, name, true) : name;
    *address = name ? wm_path_join(dataset->arena, base, name) : NULL;
    TRY_ALLOC(*address, dataset->error);
    if (!wm_utf8_valid(*address, strlen(*address))) {
        return FAIL(dataset->error, WM_ERR_UNSUPPORTED,
                    "the path %s is not UTF-8, so JSON cannot refer to it. Rename what is not, or "
                    "give the folder another address with --base-url.",
                    *address);
    }
    return WM_STATUS_OK;
}

static wm_status add_file(wm_zarr_sources *self, const wm_zarr_member *member)
{
    const wm_zarr_dataset *dataset = self->dataset;
    const wm_settings *settings = &dataset->checkpoints.items[member->checkpoint]->settings;
    wm_zarr_record *record = ARENA_NEW(dataset->arena, wm_zarr_record);
    TRY_ALLOC(record, dataset->error);
    TRY(find_address(dataset, settings, wm_source_path(member->tensor->source), &record->url));
    wm_builder address = {.arena = dataset->arena};
    wm_json_write_string(&address, wm_text_of(record->url));
    wm_zarr_file file = {.source = wm_source_file(member->tensor->source),
                         .store = settings->store,
                         .address = {address.items, address.count},
                         .first_offset = UINT64_MAX,
                         .record = record};
    TRY_ALLOC(!address.failed && VECTOR_PUSH(dataset->arena, &self->files, file), dataset->error);
    return WM_STATUS_OK;
}

wm_status wm_zarr_refer(wm_zarr_sources *self, const wm_zarr_member *member, uint64_t offset,
                        wm_text *address)
{
    uintptr_t key = (uintptr_t)wm_source_file(member->tensor->source);
    size_t number =
        wm_name_set_add(&self->known, self->dataset->arena, (wm_text){(char *)&key, sizeof key});
    TRY_ALLOC(number != WM_TABLE_ABSENT, self->dataset->error);
    if (number == self->files.count) {
        TRY(add_file(self, member));
    }
    wm_zarr_file *file = &self->files.items[number];
    file->first_offset = wm_min(file->first_offset, offset);
    *address = file->address;
    return WM_STATUS_OK;
}

wm_status wm_zarr_digest(wm_source *file, wm_zarr_record *record, wm_error *error)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < record->range_count; i++) {
        size_t size = (size_t)record->ranges[i][1];
        void *bytes = malloc(size + 1);
        TRY_ALLOC(bytes, error);
        wm_status status = wm_source_read(file, record->ranges[i][0], bytes, size, error);
        if (!status) {
            digest = wm_xxh64(bytes, size, digest);
        }
        free(bytes);
        TRY(status);
    }
    snprintf(record->digest, sizeof record->digest, "%016" PRIx64, digest);
    return WM_STATUS_OK;
}

wm_status wm_zarr_modified(const wm_source *file, wm_arena *arena, const char **modified,
                           wm_error *error)
{
    *modified = NULL;
    if (!file->on_disk) {
        return WM_STATUS_OK;
    }
    wm_os_file handle;
    wm_os_stamp stamp;
    TRY(wm_os_open(file->on_disk, file->name, &handle, &stamp, error));
    wm_os_close(handle);
    *modified = wm_arena_format(arena, "%" PRIu64, stamp.modified);
    TRY_ALLOC(*modified, error);
    return WM_STATUS_OK;
}

static void add_range(wm_zarr_record *record, uint64_t offset, uint64_t size)
{
    record->ranges[record->range_count][0] = offset;
    record->ranges[record->range_count++][1] = size;
}

/* The last sample is the file's end, where an archive has its directory. */
static void choose_ranges(const wm_zarr_file *file, bool is_versioned)
{
    wm_zarr_record *record = file->record;
    bool is_remote = file->store->is_remote;
    if (!is_remote && record->size <= WM_ZARR_LONGEST_RANGE) {
        add_range(record, 0, record->size);
        return;
    }
    add_range(record, 0, wm_min(file->first_offset, WM_ZARR_LONGEST_RANGE));
    uint64_t count = is_versioned ? 0 : is_remote ? REMOTE_SAMPLES : LOCAL_SAMPLES;
    uint64_t size = wm_min(SAMPLE_BYTES, record->size);
    uint64_t last = record->size - size;
    for (uint64_t i = count; i-- > 0;) {
        add_range(record, last - last / count * i, size);
    }
}

static wm_status describe_file(const wm_zarr_dataset *dataset, const wm_zarr_file *file)
{
    wm_zarr_record *record = file->record;
    bool is_in_place = !dataset->options.base_url;
    /* A Hub file's version is the commit in its address; its ETag is specific to one mirror. */
    bool is_pinned = is_in_place && wm_source_is_pinned(file->source);
    record->size = file->source->size;
    record->etag = is_in_place && !is_pinned ? file->source->version : NULL;
    choose_ranges(file, is_pinned || record->etag);
    if (is_in_place && !file->store->is_remote) {
        return wm_zarr_modified(file->source, dataset->arena, &record->modified, dataset->error);
    }
    return WM_STATUS_OK;
}

static wm_status digest_file(void *context, unsigned worker, uint64_t task, wm_error *error)
{
    (void)worker;
    const wm_zarr_file *file = &((const wm_zarr_sources *)context)->files.items[task];
    TRY(wm_zarr_digest(file->source, file->record, error));
    return wm_source_check(file->source, error);
}

static void write_text(wm_builder *out, const char *key, const char *text)
{
    if (text) {
        wm_builder_format(out, ",\"%s\":", key);
        wm_json_write_string(out, wm_text_of(text));
    }
}

static void write_record(wm_builder *out, const wm_zarr_record *record)
{
    wm_builder_format(out, "{\"size\":%" PRIu64, record->size);
    write_text(out, "url", record->url);
    write_text(out, "etag", record->etag);
    write_text(out, "modified", record->modified);
    write_text(out, "xxh64", record->digest);
    wm_builder_string(out, ",\"ranges\":[");
    for (size_t i = 0; i < record->range_count; i++) {
        wm_builder_format(out, "%s[%" PRIu64 ",%" PRIu64 "]", i ? "," : "", record->ranges[i][0],
                          record->ranges[i][1]);
    }
    wm_builder_string(out, "]}");
}

wm_status wm_zarr_write_sources(const wm_zarr_sources *self, wm_builder *out)
{
    const wm_zarr_dataset *dataset = self->dataset;
    unsigned threads = wm_thread_count(dataset->checkpoints.items[0]->settings.options.threads);
    for (size_t i = 0; i < self->files.count; i++) {
        TRY(describe_file(dataset, &self->files.items[i]));
        if (self->files.items[i].store->is_remote) {
            threads = WM_ZARR_REMOTE_THREADS;
        }
    }
    TRY(wm_parallel(self->files.count, threads, digest_file, (void *)self, dataset->error));
    wm_builder_string(out, "[");
    for (size_t i = 0; i < self->files.count; i++) {
        wm_builder_string(out, i ? ",\n" : "\n");
        write_record(out, self->files.items[i].record);
    }
    wm_builder_string(out, "\n]");
    return WM_STATUS_OK;
}
