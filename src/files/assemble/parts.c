/* Reads the headers of a set in parallel, and accounts for every file. */
#include "assemble/parts.h"

#include "base/checked.h"
#include "format/format.h"

typedef struct describing {
    const wm_settings *settings;
    const char *folder;
    wm_part *parts;
    size_t count;
    wm_part_reader read;
    void *context;
    wm_worker_arena arenas[WM_THREADS_MAX];
} describing;

wm_status wm_parts_add(wm_catalog *catalog, wm_parts *parts, const char *name, wm_error *error)
{
    TRY_ALLOC(name && VECTOR_PUSH(catalog->arena, parts, (wm_part){.name = name}), error);
    return WM_STATUS_OK;
}

static wm_status read_file(const describing *self, size_t part, wm_catalog *catalog,
                           wm_error *error)
{
    const wm_store *store = catalog->settings->store;
    const char *path = wm_path_join(catalog->arena, self->folder, self->parts[part].name);
    TRY_ALLOC(path, error);
    wm_source *source;
    TRY(store->open(store, catalog->arena, path, &source, error));
    return self->read(self->context, part, catalog, source, error);
}

static wm_status describe_part(void *context, unsigned worker, uint64_t task, wm_error *error)
{
    describing *self = context;
    const wm_open_options *options = &self->settings->options;
    if (worker == 0 && options->progress &&
        !options->progress(options->progress_context, task, self->count)) {
        return FAIL_CANCELLED(error);
    }
    wm_part *part = &self->parts[task];
    wm_catalog catalog = {.settings = self->settings, .arena = &self->arenas[worker].arena};
    wm_error problem;
    part->status = read_file(self, (size_t)task, &catalog, &problem);
    if (part->status == WM_ERR_MEMORY || part->status == WM_ERR_CANCELLED) {
        return wm_pass_on(part->status, &problem, error);
    }
    if (part->status) {
        part->problem = wm_arena_string(catalog.arena, problem.message);
        TRY_ALLOC(part->problem, error);
    } else {
        part->catalog = catalog;
    }
    return WM_STATUS_OK;
}

wm_status wm_parts_read(wm_catalog *catalog, const char *folder, wm_part *parts, size_t count,
                        wm_part_reader read, void *context, wm_error *error)
{
    describing self = {.settings = catalog->settings,
                       .folder = folder,
                       .parts = parts,
                       .count = count,
                       .read = read,
                       .context = context};
    wm_status status =
        wm_open_in_parallel(catalog, count, describe_part, &self, self.arenas, error);
    for (size_t i = 0; i < count; i++) {
        parts[i].catalog.arena = catalog->arena;
    }
    return status;
}

static wm_status describe_any(void *context, size_t part, wm_catalog *catalog, wm_source *source,
                              wm_error *error)
{
    (void)context, (void)part;
    return wm_describe_file(catalog, source, error);
}

wm_status wm_parts_describe(wm_catalog *catalog, const char *folder, wm_part *parts, size_t count,
                            wm_error *error)
{
    return wm_parts_read(catalog, folder, parts, count, describe_any, NULL, error);
}

static wm_status report_absent(wm_catalog *catalog, const char *folder, const wm_parts *parts,
                               uint64_t total_bytes, wm_error *error)
{
    wm_strings absent = {0};
    for (size_t i = 0; i < parts->count; i++) {
        if (parts->items[i].status == WM_ERR_NOT_FOUND) {
            TRY_ALLOC(VECTOR_PUSH(catalog->arena, &absent, parts->items[i].name), error);
        }
    }
    if (!absent.count) {
        return WM_STATUS_OK;
    }
    uint64_t lacking = total_bytes;
    for (size_t i = 0; i < parts->count; i++) {
        const wm_catalog *part = &parts->items[i].catalog;
        for (size_t j = 0; j < part->entries.count; j++) {
            lacking -= wm_min(lacking, part->entries.items[j].tensor->bytes);
        }
    }
    wm_names_text names = wm_format_names(&absent, 4);
    const char *size =
        lacking ? wm_arena_format(catalog->arena, " (%s of %s)", wm_format_size(lacking).text,
                                  wm_format_size(total_bytes).text)
                : "";
    TRY_ALLOC(size, error);
    const char *place = *folder ? folder : "the current folder";
    if (absent.count == parts->count) {
        return FAIL(error, WM_ERR_INCOMPLETE,
                    "every file of the model is missing from %s: %s%s. Download them.", place,
                    names.text, size);
    }
    return wm_catalog_missing(
        catalog, error, "%zu of the model's %zu files %s missing from %s: %s%s", absent.count,
        parts->count, absent.count == 1 ? "is" : "are", place, names.text, size);
}

static wm_status gather_part(wm_catalog *catalog, const wm_catalog *part, wm_name_set *keys,
                             wm_error *error)
{
    wm_arena *arena = catalog->arena;
    if (catalog->format && strcmp(catalog->format, part->format) != 0) {
        return FAIL(error, WM_ERR_FORMAT,
                    "%s is %s, but %s of the same set is %s. Download the set again, or open one "
                    "file with --single.",
                    part->files.items[0], part->format, catalog->files.items[0], catalog->format);
    }
    catalog->format = part->format;
    catalog->traits = part->traits;
    TRY_ALLOC(VECTOR_PUSH(arena, &catalog->files, part->files.items[0]), error);
    TRY_ALLOC(VECTOR_APPEND(arena, &catalog->diagnostics, &part->diagnostics), error);
    TRY_ALLOC(!part->sources.count || VECTOR_PUSH(arena, &catalog->sources, part->sources.items[0]),
              error);
    catalog->incomplete = catalog->incomplete || part->incomplete;
    /* The first file that has a key gives its value. */
    size_t earlier_keys = keys->count;
    for (size_t i = 0; i < part->metadata.count; i++) {
        const wm_member *member = &part->metadata.items[i];
        size_t key = wm_name_set_add(keys, arena, wm_text_of(member->key));
        TRY_ALLOC(key != WM_TABLE_ABSENT, error);
        if (key >= earlier_keys) {
            TRY(wm_catalog_add_metadata(catalog, member->key, member->value, error));
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_parts_gather(wm_catalog *catalog, const char *folder, const wm_parts *parts,
                          uint64_t total_bytes, wm_error *error)
{
    bool any_read = false;
    wm_name_set globals = {0};
    for (size_t i = 0; i < parts->count; i++) {
        any_read = any_read || !parts->items[i].status;
        TRY(wm_catalog_add_globals(catalog, &parts->items[i].catalog.globals, &globals, error));
    }
    wm_name_set keys = {0};
    for (size_t i = 0; i < parts->count; i++) {
        const wm_part *part = &parts->items[i];
        if (!part->status) {
            TRY(gather_part(catalog, &part->catalog, &keys, error));
        } else if (part->status != WM_ERR_NOT_FOUND) {
            if (!any_read || !wm_catalog_has_flag(catalog, WM_OPEN_PARTIAL) ||
                (part->status == WM_ERR_FORMAT && wm_catalog_has_flag(catalog, WM_OPEN_STRICT))) {
                return FAIL(error, part->status, "%s", part->problem);
            }
            catalog->incomplete = true;
            TRY(wm_catalog_diagnose(catalog, WM_CODE_INCOMPLETE, error, "left out: %s",
                                    part->problem));
        }
    }
    return report_absent(catalog, folder, parts, total_bytes, error);
}

wm_status wm_parts_unite(wm_catalog *catalog, const wm_parts *parts, wm_error *error)
{
    size_t total = 0;
    for (size_t i = 0; i < parts->count; i++) {
        total += parts->items[i].catalog.entries.count;
    }
    TRY(wm_catalog_limit(catalog, WM_LIMIT_TENSORS, total, catalog->files.items[0], error));
    TRY_ALLOC(VECTOR_RESERVE(catalog->arena, &catalog->entries, total), error);
    for (size_t i = 0; i < parts->count; i++) {
        const wm_catalog *part = &parts->items[i].catalog;
        TRY_ALLOC(VECTOR_APPEND(catalog->arena, &catalog->entries, &part->entries), error);
    }
    return WM_STATUS_OK;
}
