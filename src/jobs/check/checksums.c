/* A zip archive has a CRC-32 for each member. The Hub publishes a SHA-256 for each large file,
 * which its client records as the name of a blob or in a .metadata file. */
#include "check/checksums.h"

#ifdef WM_HAVE_ZLIB
#include <zlib.h>
#endif

#include "base/checked.h"
#include "base/sha256.h"
#include "format/archive.h"

#ifdef WM_HAVE_ZLIB

static bool add_to_crc(void *context, const void *data, size_t size)
{
    unsigned long *crc = context;
    *crc = crc32(*crc, data, (uInt)size);
    return true;
}

static wm_status find_crc(const wm_survey *survey, wm_zip *zip, size_t number, unsigned long *crc,
                          wm_error *error)
{
    const wm_scan_options *given = &survey->options;
    wm_read_options options = {sizeof options, 0, 0, given->progress, given->progress_context};
    wm_source *member;
    wm_tensor *bytes;
    TRY(wm_zip_open(zip, number, &member, error));
    TRY(wm_make_vector(survey->arena, survey->model->settings.owner, member->name, member,
                       WM_DTYPE_U8, &bytes, error));
    return wm_tensor_stream(bytes, add_to_crc, crc, &options, error);
}

static wm_status check_archive(const wm_survey *survey, wm_source *file, wm_checksums *result)
{
    wm_zip zip;
    TRY(wm_zip_read(&zip, survey->arena, file, &survey->model->settings.limits, survey->error));
    for (size_t i = 0; i < zip.members.count; i++) {
        /* torch.save can be told to write zeros in place of CRCs. */
        if (!zip.members.items[i].crc) {
            continue;
        }
        unsigned long crc = 0;
        wm_error problem;
        TRY(wm_limit_check(&survey->model->settings.limits, WM_LIMIT_EXPANSION,
                           zip.members.items[i].size / wm_max(file->size, 16 * MIB), file->name,
                           survey->error));
        wm_status status = find_crc(survey, &zip, i, &crc, &problem);
        if (status && status != WM_ERR_FORMAT) {
            return wm_pass_on(status, &problem, survey->error);
        }
        if (status || crc != zip.members.items[i].crc) {
            wm_report_push(survey->report, &result->failures,
                           wm_report_format(survey->report,
                                            "%s fails the CRC of its member %s. Download it again.",
                                            file->name, zip.members.names.items[i].data));
        }
        result->crcs++;
    }
    return WM_STATUS_OK;
}

static wm_status check_inner_archive(const wm_survey *survey, const wm_inner_archive *archive,
                                     wm_checksums *result)
{
    wm_source *source;
    size_t failures = result->failures.count;
    wm_status status = wm_open_inner_archive(survey->arena, archive, &source, survey->error);
    if (!status) {
        status = check_archive(survey, source, result);
    }
    if (status == WM_ERR_FORMAT || status == WM_ERR_INCOMPLETE ||
        result->failures.count > failures) {
        /* Report the record's offset, since the members of all records have the same names. */
        result->failures.count = failures;
        wm_report_push(survey->report, &result->failures,
                       wm_report_format(survey->report,
                                        "%s fails the CRC of its record at byte %" PRIu64
                                        ". Copy it again.",
                                        archive->file->name, archive->offset));
        return WM_STATUS_OK;
    }
    return status;
}

static wm_status check_inner_archives(const wm_survey *survey, wm_checksums *result)
{
    const wm_catalog *catalog = &survey->model->catalog;
    for (size_t i = 0; i < catalog->inner_archives.count; i++) {
        wm_arena scratch = {0};
        wm_survey inner = *survey;
        inner.arena = &scratch;
        wm_status status = check_inner_archive(&inner, &catalog->inner_archives.items[i], result);
        wm_arena_free(&scratch);
        TRY(status);
    }
    return WM_STATUS_OK;
}

#else

static wm_status check_archive(const wm_survey *survey, wm_source *file, wm_checksums *result)
{
    (void)result;
    wm_report_diagnose(survey->report, WM_CODE_NOT_CHECKED,
                       "the CRCs of %s were not checked: this weightmap was built without zlib",
                       file->name);
    return WM_STATUS_OK;
}

static wm_status check_inner_archives(const wm_survey *survey, wm_checksums *result)
{
    const wm_catalog *catalog = &survey->model->catalog;
    if (!catalog->inner_archives.count) {
        return WM_STATUS_OK;
    }
    return check_archive(survey, catalog->inner_archives.items[0].file, result);
}

#endif

static bool is_digest(const char *text)
{
    return text && strspn(text, "0123456789abcdef") == WM_SHA256_DIGITS;
}

/* huggingface_hub's .metadata file has three lines: the commit, the digest, and the time. */
static wm_status find_local_digest(const wm_survey *survey, const char *path, const char **digest)
{
    const char *target = wm_os_link_target(survey->arena, path);
    if (target && strstr(target, "blobs") && is_digest(wm_path_name(target))) {
        *digest = wm_path_name(target);
        return WM_STATUS_OK;
    }
    const char *name = wm_path_name(path);
    const char *info = wm_arena_format(survey->arena, "%.*s.cache/huggingface/download/%s.metadata",
                                       (int)(name - path), path, name);
    wm_source *source;
    wm_text text = {"", 0};
    TRY_ALLOC(info, survey->error);
    TRY(wm_store_open_if_there(wm_local_store(), survey->arena, info, &source, survey->error));
    if (source) {
        TRY(wm_source_text(source, survey->arena, MIB, &text, survey->error));
    }
    const char *line = strchr(text.data, '\n');
    *digest = line ? line + 1 : NULL;
    return WM_STATUS_OK;
}

static wm_status check_digest(const wm_survey *survey, wm_stats_table *table, wm_source *file,
                              wm_checksums *result)
{
    const wm_store *store = survey->model->settings.store;
    const char *published =
        store && store->sha256 ? store->sha256(store, wm_source_path(file)) : NULL;
    if (file->on_disk && store && !store->is_remote) {
        TRY(find_local_digest(survey, file->on_disk, &published));
    }
    if (!is_digest(published)) {
        return WM_STATUS_OK;
    }
    wm_sha256 digest = wm_fastest_sha256();
    char digits[WM_SHA256_DIGITS + 1];
    TRY(wm_stats_of_file(survey, table, file, wm_sha256_receive, &digest));
    wm_sha256_finish(&digest, digits);
    if (memcmp(digits, published, WM_SHA256_DIGITS) != 0) {
        wm_report_push(
            survey->report, &result->failures,
            wm_report_format(survey->report,
                             "%s has the SHA-256 %s, and the Hub's is %.64s. Download it again.",
                             file->name, digits, published));
    }
    result->digests++;
    return WM_STATUS_OK;
}

wm_status wm_check_checksums(const wm_survey *survey, wm_stats_table *table, wm_checksums *result)
{
    const wm_catalog *catalog = &survey->model->catalog;
    *result = (wm_checksums){0};
    for (size_t i = 0; i < catalog->sources.count; i++) {
        wm_source *file = catalog->sources.items[i];
        if (file->is_archive) {
            TRY(check_archive(survey, file, result));
        }
        TRY(check_digest(survey, table, file, result));
    }
    return check_inner_archives(survey, result);
}
