/* Filling and indexing a catalog. */
#include "catalog/catalog.h"

#include "base/checked.h"

wm_status wm_catalog_append(wm_catalog *catalog, wm_tensor *tensor, wm_error *error)
{
    wm_entry entry = {tensor, wm_hash(catalog->settings->hash_key, wm_tensor_text(tensor))};
    TRY_ALLOC(VECTOR_PUSH(catalog->arena, &catalog->entries, entry), error);
    return WM_STATUS_OK;
}

wm_status wm_catalog_new_tensor(wm_catalog *catalog, wm_source *source, wm_text name,
                                wm_tensor **tensor, wm_error *error)
{
    TRY(wm_catalog_limit(catalog, WM_LIMIT_TENSORS, catalog->entries.count + 1, source->name,
                         error));
    if (name.size > INT32_MAX || memchr(name.data, '\0', name.size)) {
        return FAIL(error, WM_ERR_FORMAT,
                    "%s has a NUL in the tensor name that begins '%.*s'. Rename the tensor and "
                    "save it again.",
                    source->name, TEXT_ARGS(name));
    }
    wm_tensor *row = wm_arena_alloc(catalog->arena, sizeof *row + name.size + 1);
    TRY_ALLOC(row, error);
    char *kept_name = memcpy(row + 1, name.data, name.size);
    kept_name[name.size] = '\0';
    *row = (wm_tensor){
        .kind = &wm_stored_kind,
        .owner = catalog->settings->owner,
        .name = kept_name,
        .name_size = (uint32_t)name.size,
        .source = source,
        .flags = source->is_remote ? WM_TENSOR_REMOTE : 0,
    };
    *tensor = row;
    wm_entry entry = {row, wm_hash(catalog->settings->hash_key, name)};
    TRY_ALLOC(VECTOR_PUSH(catalog->arena, &catalog->entries, entry), error);
    return WM_STATUS_OK;
}

wm_status wm_catalog_set_shape(wm_catalog *catalog, wm_tensor *tensor, const int64_t *shape,
                               size_t rank, uint64_t *values, wm_error *error)
{
    if (!wm_shape_count(shape, rank, values)) {
        return FAIL(
            error, WM_ERR_FORMAT,
            "%s gives %.200s the impossible shape %s. The file is damaged: download it again.",
            tensor->source->name, tensor->name, wm_format_shape(shape, rank).text);
    }
    int64_t *kept = wm_arena_alloc(catalog->arena, rank * sizeof *kept);
    TRY_ALLOC(kept, error);
    for (size_t i = 0; i < rank; i++) {
        kept[i] = shape[i];
    }
    tensor->shape = kept;
    tensor->rank = (uint8_t)rank;
    return WM_STATUS_OK;
}

wm_status wm_catalog_append_as(wm_catalog *catalog, const wm_tensor *tensor, const char *name,
                               wm_error *error)
{
    wm_tensor *copy;
    TRY(wm_make_copy(catalog->arena, tensor, &copy, error));
    TRY(wm_tensor_rename(catalog->arena, copy, wm_text_of(name), error));
    return wm_catalog_append(catalog, copy, error);
}

wm_status wm_catalog_add_file(wm_catalog *catalog, wm_source *source, wm_error *error)
{
    TRY_ALLOC(VECTOR_PUSH(catalog->arena, &catalog->files, source->name) &&
                  VECTOR_PUSH(catalog->arena, &catalog->sources, source),
              error);
    return WM_STATUS_OK;
}

wm_status wm_catalog_add_globals(wm_catalog *catalog, const wm_strings *globals, wm_name_set *seen,
                                 wm_error *error)
{
    for (size_t i = 0; i < globals->count; i++) {
        wm_text name = wm_text_of(globals->items[i]);
        TRY_ALLOC(wm_strings_add_once(catalog->arena, &catalog->globals, seen, name), error);
    }
    return WM_STATUS_OK;
}

wm_status wm_catalog_add_metadata(wm_catalog *catalog, const char *key, wm_value value,
                                  wm_error *error)
{
    TRY_ALLOC(key && VECTOR_PUSH(catalog->arena, &catalog->metadata, (wm_member){key, value}),
              error);
    return WM_STATUS_OK;
}

bool wm_catalog_copy(const wm_catalog *catalog, wm_catalog *copy)
{
    *copy = *catalog;
    copy->names = (wm_table){0};
    /* A full vector moves when it grows, and only the other two are also edited in place. */
    copy->diagnostics.capacity = copy->diagnostics.count;
    copy->entries.capacity = copy->entries.count;
    copy->metadata.capacity = copy->metadata.count;
    copy->entries.items =
        wm_arena_copy(copy->arena, copy->entries.items, copy->entries.count * sizeof(wm_entry));
    copy->metadata.items =
        wm_arena_copy(copy->arena, copy->metadata.items, copy->metadata.count * sizeof(wm_member));
    return copy->entries.items && copy->metadata.items;
}

bool wm_catalog_allows(const wm_catalog *catalog, wm_code code)
{
    const wm_open_options *opening = &catalog->settings->options;
    const wm_strings allowed = {(const char **)opening->allow, opening->allow_count, 0};
    return wm_strings_contain(&allowed, wm_codes[code].name) ||
           wm_strings_contain(&catalog->allowed, wm_codes[code].name);
}

static wm_status record(wm_catalog *catalog, wm_code code, const char *text, wm_error *error)
{
    text = wm_reword(catalog->arena, text, catalog->settings->owner->wording);
    TRY_ALLOC(wm_diagnostics_add(catalog->arena, &catalog->diagnostics, code, text), error);
    return WM_STATUS_OK;
}

wm_status wm_catalog_diagnose(wm_catalog *catalog, wm_code code, wm_error *error,
                              const char *format, ...)
{
    const wm_code_row *row = &wm_codes[code];
    va_list arguments;
    va_start(arguments, format);
    const char *text = wm_arena_vformat(catalog->arena, format, arguments);
    va_end(arguments);
    TRY_ALLOC(text, error);
    if (row->level == WM_LEVEL_ERROR && !wm_catalog_allows(catalog, code)) {
        return wm_refuse(code, text, error);
    }
    /* --partial has already accepted what is missing. */
    if (row->flags & WM_IS_FAULT && code != WM_CODE_INCOMPLETE &&
        wm_catalog_has_flag(catalog, WM_OPEN_STRICT)) {
        return FAIL(error, WM_ERR_FORMAT, "%s. Leave out --strict to read it anyway. [%s]", text,
                    row->name);
    }
    return record(catalog, code, text, error);
}

wm_status wm_catalog_repeat(wm_catalog *catalog, const wm_diagnostics *recorded, wm_error *error)
{
    for (size_t i = 0; i < recorded->count; i++) {
        const wm_diagnostic *each = &recorded->items[i];
        TRY(wm_catalog_diagnose(catalog, wm_find_code(each->code), error, "%s", each->message));
    }
    return WM_STATUS_OK;
}

wm_status wm_catalog_missing(wm_catalog *catalog, wm_error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *text = wm_arena_vformat(catalog->arena, format, arguments);
    va_end(arguments);
    TRY_ALLOC(text, error);
    if (!wm_catalog_has_flag(catalog, WM_OPEN_PARTIAL)) {
        return FAIL(error, WM_ERR_INCOMPLETE,
                    "%s. Download it again, or pass --partial to use the rest.", text);
    }
    catalog->incomplete = true;
    return record(catalog, WM_CODE_INCOMPLETE, text, error);
}

wm_status wm_catalog_check_length(wm_catalog *catalog, const wm_source *source, uint64_t needed,
                                  wm_error *error)
{
    if (needed <= source->size) {
        return WM_STATUS_OK;
    }
    const wm_tensor *first = NULL;
    size_t kept = 0;
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const wm_tensor *tensor = catalog->entries.items[i].tensor;
        if (wm_within(tensor->offset, tensor->bytes, source->size)) {
            catalog->entries.items[kept++] = catalog->entries.items[i];
        } else if (!first || tensor->offset < first->offset) {
            first = tensor;
        }
    }
    catalog->entries.count = kept;
    return wm_catalog_missing(catalog, error,
                              "%s is truncated: %s of %s is missing, from %.200s on", source->name,
                              wm_format_size(needed - source->size).text,
                              wm_format_size(needed).text, first ? first->name : "its last tensor");
}

static wm_text name_of_entry(const void *context, size_t position)
{
    const wm_catalog *catalog = context;
    return wm_tensor_text(catalog->entries.items[position].tensor);
}

static wm_status fail_duplicate(const wm_catalog *catalog, const wm_tensor *first,
                                const wm_tensor *second, wm_error *error)
{
    const char *file = first->source ? wm_tensor_file(first) : catalog->files.items[0];
    const char *other = second->source ? wm_tensor_file(second) : file;
    if (strcmp(file, other) == 0) {
        return FAIL(error, WM_ERR_FORMAT,
                    "%s names the tensor %.200s twice, so its values are ambiguous. Save it again.",
                    file, first->name);
    }
    return FAIL(error, WM_ERR_FORMAT,
                "%.200s is there twice, in %s and in %s, and no index says which counts. Restore "
                "the index, or open one file with --single.",
                first->name, file, other);
}

wm_status wm_catalog_index(wm_catalog *catalog, wm_error *error)
{
    wm_table *names = &catalog->names;
    *names = (wm_table){.name_at = name_of_entry, .context = catalog};
    TRY_ALLOC(wm_table_reserve(names, catalog->arena, catalog->entries.count), error);
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const wm_entry *entry = &catalog->entries.items[i];
        size_t known = wm_table_insert(names, entry->hash, i);
        if (known != i) {
            return fail_duplicate(catalog, catalog->entries.items[known].tensor, entry->tensor,
                                  error);
        }
    }
    return WM_STATUS_OK;
}

size_t wm_catalog_position(const wm_catalog *catalog, wm_text name)
{
    return wm_table_find(&catalog->names, name, wm_hash(catalog->settings->hash_key, name));
}

wm_tensor *wm_catalog_find(const wm_catalog *catalog, wm_text name)
{
    size_t position = wm_catalog_position(catalog, name);
    return position == WM_TABLE_ABSENT ? NULL : catalog->entries.items[position].tensor;
}

bool wm_catalog_any_matches(const wm_catalog *catalog, const char *glob)
{
    for (size_t i = 0; i < catalog->entries.count; i++) {
        if (wm_glob_matches(glob, catalog->entries.items[i].tensor->name)) {
            return true;
        }
    }
    return false;
}

void wm_catalog_repair_ties(wm_catalog *catalog)
{
    for (size_t i = 0; catalog->thinned && i < catalog->entries.count; i++) {
        wm_tensor *tensor = catalog->entries.items[i].tensor;
        wm_tensor *tied = (wm_tensor *)tensor->tied_to;
        if (tied && wm_catalog_find(catalog, wm_tensor_text(tied)) != tied) {
            /* The dropped tensor's tied_to records the tensor that replaces it. */
            tensor->tied_to = tied->tied_to;
            tied->tied_to = tied->tied_to ? tied->tied_to : tensor;
        }
    }
}
