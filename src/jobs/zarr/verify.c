/* Checks the referenced files against their records, whose layout is in sources.h. */
#include "base/arguments.h"
#include "base/checked.h"
#include "remote/remote.h"
#include "syntax/json.h"
#include "zarr/sources.h"

static const char remedy[] = "Make the references again.";

static bool read_count(const wm_value *value, uint64_t *count)
{
    *count = wm_value_uint(value);
    return wm_value_type_of(value) == WM_VALUE_INT && value->as.integer >= 0;
}

static bool read_ranges(const wm_value *ranges, wm_zarr_record *record)
{
    record->range_count = wm_value_count(ranges);
    if (wm_value_type_of(ranges) != WM_VALUE_ARRAY || record->range_count > WM_ZARR_MAX_RANGES) {
        return false;
    }
    for (size_t i = 0; i < record->range_count; i++) {
        const wm_value *pair = &ranges->as.items[i];
        if (pair->type != WM_VALUE_ARRAY || pair->count != 2) {
            return false;
        }
        uint64_t *range = record->ranges[i];
        if (!read_count(&pair->as.items[0], &range[0]) ||
            !read_count(&pair->as.items[1], &range[1]) || range[1] > WM_ZARR_LONGEST_RANGE ||
            !wm_within(range[0], range[1], record->size)) {
            return false;
        }
    }
    return true;
}

static bool read_record(const wm_value *value, wm_zarr_record *record)
{
    const char *digest = wm_find_string(value, "xxh64");
    record->url = wm_find_string(value, "url");
    record->etag = wm_find_string(value, "etag");
    record->modified = wm_find_string(value, "modified");
    if (!record->url || !digest || strlen(digest) + 1 != sizeof record->digest) {
        return false;
    }
    memcpy(record->digest, digest, sizeof record->digest);
    return read_count(wm_value_find(value, "size"), &record->size) &&
           read_ranges(wm_value_find(value, "ranges"), record);
}

static wm_status find_list(wm_source *references, const wm_limits *limits, wm_arena *arena,
                           wm_value *list, wm_error *error)
{
    wm_json json;
    wm_text key;
    bool has_refs = false;
    wm_json_open_file(&json, references, limits, error);
    wm_json_enter(&json, '{');
    while (wm_json_next_key(&json, &key)) {
        has_refs |= wm_text_is(key, "refs");
        if (wm_text_is(key, "sources")) {
            wm_json_value(&json, arena, list);
        } else {
            wm_json_skip(&json);
        }
    }
    wm_json_end(&json);
    wm_status status = wm_json_close(&json);
    if (!has_refs && (!status || status == WM_ERR_FORMAT || status == WM_ERR_LIMIT)) {
        return FAIL(error, WM_ERR_ARGUMENT, "%s is not a file of Kerchunk references",
                    references->name);
    }
    return status;
}

wm_status wm_zarr_read_sources(wm_source *references, const wm_limits *limits, wm_arena *arena,
                               wm_zarr_records *records, wm_error *error)
{
    wm_value list = {0};
    TRY(find_list(references, limits, arena, &list, error));
    if (list.type != WM_VALUE_ARRAY) {
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "the references in %s do not record their sources, so they cannot be checked. "
                    "Those that 'weightmap refs' makes now do.",
                    references->name);
    }
    TRY(wm_limit_check(limits, WM_LIMIT_FILES, list.count, references->name, error));
    for (size_t i = 0; i < list.count; i++) {
        wm_zarr_record *record = ARENA_NEW(arena, wm_zarr_record);
        TRY_ALLOC(record && VECTOR_PUSH(arena, records, record), error);
        if (!read_record(&list.as.items[i], record)) {
            return FAIL(error, WM_ERR_FORMAT, "in %s, the record of source %zu is damaged. %s",
                        references->name, i + 1, remedy);
        }
    }
    return WM_STATUS_OK;
}

typedef struct verifying {
    const wm_settings *settings;
    wm_report *report;
    wm_list findings;
    wm_error *error;
} verifying;

static wm_status open_location(const verifying *self, wm_arena *arena, const char *location,
                               wm_source **source, wm_error *error)
{
    const wm_settings *settings = self->settings;
    wm_locator locator = {arena, location, &settings->options, &settings->limits, error};
    wm_place place;
    bool is_folder;
    TRY(wm_locate(&locator, &place));
    TRY(place.store->is_folder(place.store, place.path, &is_folder, error));
    if (is_folder) {
        return FAIL(error, WM_ERR_ARGUMENT, "%s is a folder, and not a file", place.path);
    }
    return place.store->open(place.store, arena, place.path, source, error);
}

static void add_finding(verifying *self, wm_value message)
{
    wm_report_push(self->report, &self->findings,
                   RECORD(self->report, {"kind", wm_name_value("source")},
                          {"tensor", wm_name_value(NULL)}, {"message", message}));
}

static bool differ(const char *recorded, const char *found)
{
    return recorded && found && strcmp(recorded, found) != 0;
}

static wm_status check_file(verifying *self, wm_arena *arena, const wm_zarr_record *record)
{
    wm_report *report = self->report;
    wm_source *file;
    wm_error problem;
    wm_status status = open_location(self, arena, record->url, &file, &problem);
    if (status == WM_ERR_NOT_FOUND || status == WM_ERR_ARGUMENT) {
        add_finding(self, wm_report_format(report, "%s", problem.message));
        return WM_STATUS_OK;
    }
    TRY(wm_pass_on(status, &problem, self->error));
    wm_zarr_record now = *record;
    if (file->size == record->size) {
        TRY(wm_zarr_digest(file, &now, self->error));
    }
    TRY(wm_zarr_modified(file, arena, &now.modified, self->error));
    const char *change = file->size != record->size            ? "another size"
                         : differ(record->digest, now.digest)  ? "other bytes"
                         : differ(record->etag, file->version) ? "another ETag"
                                                               : NULL;
    bool is_sampled = record->range_count != 1 || record->ranges[0][1] != record->size;
    if (change) {
        add_finding(self, wm_report_format(report, "%s has %s than when it was referred to. %s",
                                           file->name, change, remedy));
    } else if (is_sampled && differ(record->modified, now.modified)) {
        wm_value message = wm_report_format(
            report,
            "%s was copied or written since it was referred to. Its header and "
            "the samples are the same, but whether all values are cannot be told. %s",
            file->name, remedy);
        add_finding(self, message);
        wm_report_diagnose(report, WM_CODE_NOT_CHECKED, "only samples of %s were recorded",
                           file->name);
    }
    return WM_STATUS_OK;
}

static wm_status run(verifying *self, const char *location)
{
    const wm_open_options *options = &self->settings->options;
    wm_report *report = self->report;
    wm_arena *arena = wm_report_arena(report);
    wm_zarr_records records = {0};
    wm_source *references;
    REQUIRE(location, "the location", self->error);
    TRY(open_location(self, arena, location, &references, self->error));
    TRY(wm_zarr_read_sources(references, &self->settings->limits, arena, &records, self->error));
    for (size_t i = 0; i < records.count; i++) {
        if (options->progress && !options->progress(options->progress_context, i, records.count)) {
            return FAIL_CANCELLED(self->error);
        }
        wm_arena scratch = {0};
        wm_status status = check_file(self, &scratch, records.items[i]);
        wm_arena_free(&scratch);
        TRY(status);
    }
    wm_report_set(report, "ok", wm_bool_value(!self->findings.count));
    wm_report_set(report, "findings", wm_list_value(&self->findings));
    wm_report_set(report, "notes", wm_array_value(NULL, 0));
    wm_report_set(report, "source_count", wm_uint_value(records.count));
    return WM_STATUS_OK;
}

wm_status wm_verify_references(const char *location, const wm_open_options *options,
                               wm_report **report, wm_error *error)
{
    /* An empty model validates the options and sets up the limits. */
    wm_model *model = NULL;
    verifying self = {.error = error};
    wm_status status = wm_model_new(options, &model, error);
    if (!status) {
        self.settings = &model->settings;
        status = wm_report_start(model, &self.report, error);
    }
    if (!status) {
        status = run(&self, location);
    }
    wm_model_release(model);
    return wm_report_finish(self.report, status, report, error);
}
