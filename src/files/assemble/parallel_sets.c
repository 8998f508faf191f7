/* Concatenates each tensor's slices along the axis that LLaMA's tensor parallelism split. */
#include "assemble/parallel_sets.h"

#include "assemble/parts.h"
#include "base/checked.h"
#include "catalog/sidecar.h"

typedef enum split_kind {
    ROWS,
    COLUMNS,
    REPLICATED,
    EMBEDDING,
    KEY_VALUE,
    UNKNOWN
} split_kind;

/* The first rule that matches counts. */
static const struct {
    const char *glob;
    split_kind split_kind;
} rules[] = {
    {"tok_embeddings.weight", EMBEDDING},
    {"*norm.weight", REPLICATED},
    {"*rope.freqs", REPLICATED},
    {"*.attention.wo.weight", COLUMNS},
    {"*.feed_forward.w2.weight", COLUMNS},
    {"*.attention.w[kv].*", KEY_VALUE},
    {"*.attention.wq.*", ROWS},
    {"*.feed_forward.w[13].*", ROWS},
    {"output.*", ROWS},
};

typedef struct joining {
    wm_catalog *catalog;
    wm_parts parts;
    uint64_t width;    /* the hidden size */
    uint64_t q_width;  /* of all query heads */
    uint64_t kv_heads; /* 0 if not known */
    wm_error *error;
} joining;

static const wm_tensor *find_matrix(const wm_catalog *catalog, const char *name)
{
    const wm_tensor *tensor = wm_catalog_named(catalog, name);
    return tensor && tensor->rank == 2 && tensor->bytes ? tensor : NULL;
}

/* The number of files that this file's shapes imply, or 1. */
static wm_status count_from_shapes(joining *self, bool is_meta, uint64_t *count)
{
    wm_catalog *catalog = self->catalog;
    TRY(wm_catalog_index(catalog, self->error));
    const wm_tensor *query = find_matrix(catalog, "layers.0.attention.wq.weight");
    const wm_tensor *embedding = find_matrix(catalog, "tok_embeddings.weight");
    const wm_value *params = NULL;
    if (is_meta) {
        TRY(wm_sidecar_settings(catalog->settings, catalog->arena, "params.json", &params,
                                self->error));
    }
    self->width = wm_value_uint(is_meta ? wm_value_find(params, "dim")
                                        : wm_member_value(&catalog->metadata, "n_embd"));
    self->width = query ? (uint64_t)query->shape[1] : self->width;
    self->kv_heads = wm_value_uint(wm_value_find(params, "n_kv_heads"));
    self->q_width = wm_value_uint(wm_value_find(params, "head_dim")) *
                    wm_value_uint(wm_value_find(params, "n_heads"));
    self->q_width = self->q_width ? self->q_width : self->width;
    *count = 1;
    if (is_meta && query) {
        *count = wm_max(self->q_width / (uint64_t)query->shape[0], 1);
    } else if (embedding) {
        *count = wm_max(self->width / (uint64_t)embedding->shape[1], 1);
    }
    return WM_STATUS_OK;
}

static split_kind split_kind_of(const joining *self, const wm_tensor *slice)
{
    size_t rule = 0;
    while (rule < COUNT_OF(rules) && !wm_glob_matches(rules[rule].glob, slice->name)) {
        rule++;
    }
    if (rule == COUNT_OF(rules)) {
        return UNKNOWN;
    }
    if (rules[rule].split_kind != EMBEDDING) {
        return rules[rule].split_kind;
    }
    /* Llama 3 splits the vocabulary axis, and earlier versions the hidden axis. */
    if (!self->width || slice->rank != 2) {
        return UNKNOWN;
    }
    return (uint64_t)slice->shape[1] == self->width ? ROWS : COLUMNS;
}

static wm_status join_tensor(const joining *self, wm_tensor *first, const wm_tensor **slices)
{
    wm_catalog *catalog = self->catalog;
    split_kind how = split_kind_of(self, first);
    if (how == UNKNOWN) {
        return FAIL(self->error, WM_ERR_UNSUPPORTED,
                    "%s holds a slice of %.200s, and weightmap does not know along which axis that "
                    "was cut. Open one file with --single.",
                    catalog->files.items[0], first->name);
    }
    /* With more files than KV heads, neighbouring files hold copies of one head. */
    size_t step = how == KEY_VALUE && self->kv_heads && self->kv_heads < self->parts.count
                      ? self->parts.count / (size_t)self->kv_heads
                      : 1;
    size_t count = 0;
    for (size_t i = 0; i < self->parts.count; i += step) {
        const wm_catalog *part = &self->parts.items[i].catalog;
        slices[count] = wm_catalog_find(part, wm_tensor_text(first));
        if (!slices[count++]) {
            return FAIL(self->error, WM_ERR_INCOMPLETE,
                        "%s lacks its slice of %.200s. Download it again.", part->files.items[0],
                        first->name);
        }
    }
    wm_tensor *whole;
    if (how == REPLICATED) {
        TRY(wm_make_copy(catalog->arena, first, &whole, self->error));
    } else {
        TRY(wm_make_concat(catalog->arena, slices, count, how == COLUMNS, &whole, self->error));
    }
    return wm_catalog_append(catalog, whole, self->error);
}

static wm_status join_parts(joining *self, const char *folder)
{
    wm_catalog *catalog = self->catalog;
    const wm_parts *parts = &self->parts;
    TRY(wm_parts_describe(catalog, folder, parts->items, parts->count, self->error));
    for (size_t i = 0; i < parts->count; i++) {
        wm_part *part = &parts->items[i];
        if (part->status == WM_ERR_NOT_FOUND) {
            return FAIL(self->error, WM_ERR_INCOMPLETE,
                        "%s is missing, and each of the set's %zu files holds a slice of every "
                        "matrix. Download it, or open one file with --single.",
                        part->name, parts->count);
        }
        if (part->status) {
            return FAIL(self->error, part->status, "%s", part->problem);
        }
        TRY(wm_catalog_index(&part->catalog, self->error));
        if (part->catalog.entries.count != parts->items[0].catalog.entries.count) {
            return FAIL(self->error, WM_ERR_INCOMPLETE,
                        "%s and %s should hold slices of the same tensors, and do not. Download "
                        "them again.",
                        parts->items[0].name, part->name);
        }
    }
    *catalog = (wm_catalog){.settings = catalog->settings, .arena = catalog->arena};
    TRY(wm_parts_gather(catalog, folder, parts, 0, self->error));
    const wm_tensor **slices = ARENA_ARRAY(catalog->arena, const wm_tensor *, parts->count);
    TRY_ALLOC(slices, self->error);
    const wm_catalog *first = &parts->items[0].catalog;
    for (size_t i = 0; i < first->entries.count; i++) {
        TRY(join_tensor(self, first->entries.items[i].tensor, slices));
    }
    return WM_STATUS_OK;
}

wm_status wm_join_parallel_set(wm_catalog *catalog, const wm_folder *folder, const char *name,
                               wm_error *error)
{
    uint64_t rank;
    const char *suffix;
    bool is_meta = wm_parse_consolidated(name, &rank, &suffix);
    if (!is_meta && !wm_format_has(catalog, WM_FORMAT_LEGACY_HEADER)) {
        return WM_STATUS_OK;
    }
    joining self = {.catalog = catalog, .error = error};
    uint64_t count;
    TRY(count_from_shapes(&self, is_meta, &count));
    for (size_t i = 0; is_meta && i <= folder->names.count; i++) {
        const char *other;
        if (wm_parse_consolidated(i < folder->names.count ? folder->names.items[i] : name, &rank,
                                  &other) &&
            strcmp(other, suffix) == 0) {
            count = wm_max(count, rank + 1);
        }
    }
    if (count == 1) {
        return WM_STATUS_OK;
    }
    TRY(wm_catalog_limit(catalog, WM_LIMIT_FILES, count, name, error));

    const char *number = strrchr(name, '.');
    int stem = (int)(number && number[1] && !number[1 + strspn(number + 1, "0123456789")]
                         ? (size_t)(number - name)
                         : strlen(name));
    for (uint64_t i = 0; i < count; i++) {
        const char *sibling =
            is_meta ? wm_arena_format(catalog->arena, "consolidated.%02" PRIu64 "%s", i, suffix)
            : i     ? wm_arena_format(catalog->arena, "%.*s.%" PRIu64, stem, name, i)
                    : wm_arena_copy(catalog->arena, name, (size_t)stem);
        TRY(wm_parts_add(catalog, &self.parts, sibling, error));
    }
    return join_parts(&self, folder->path);
}
