/* If pieces do not record the full shape, losing the last ranks leaves no gap: it only makes
 * tensors shorter, or removes the last layers. The config or an index must rule that out. */
#include "open/whole_shapes.h"

#include "assemble/index.h"
#include "base/checked.h"
#include "catalog/layer_name.h"
#include "catalog/ledger.h"
#include "gguf/mapper.h"

typedef struct checking {
    wm_mapper mapper; /* first, so that visit_site() can cast the mapper to this */
    wm_catalog *catalog;
    const char *place;
    wm_value metadata;
    wm_config config;
    bool has_rules;     /* of its family, which give each tensor's shape */
    bool *is_confirmed; /* for each tensor: the config gives it this shape */
    size_t confirmed_count;
    const char *shortfall; /* describes the first shortfall against the config, or NULL */
    wm_error *error;
} checking;

static wm_status compare_shape(checking *self, const wm_tensor *tensor, const int64_t *shape,
                               size_t rank)
{
    bool is_short = false;
    if (tensor->rank != rank) {
        return WM_STATUS_OK;
    }
    for (size_t i = 0; i < rank; i++) {
        /* A vocabulary may have been extended, and then the config cannot confirm it. */
        if (tensor->shape[i] > shape[i]) {
            return WM_STATUS_OK;
        }
        is_short = is_short || tensor->shape[i] < shape[i];
    }
    if (!is_short) {
        self->is_confirmed[wm_catalog_position(self->catalog, wm_tensor_text(tensor))] = true;
        self->confirmed_count++;
    } else if (!self->shortfall) {
        self->shortfall = wm_arena_format(
            self->catalog->arena, "%s has the shape %s, and should have %s", tensor->name,
            wm_format_shape(tensor->shape, rank).text, wm_format_shape(shape, rank).text);
        TRY_ALLOC(self->shortfall, self->error);
    }
    return WM_STATUS_OK;
}

static wm_status visit_site(wm_mapper *mapper, const wm_site *site)
{
    const wm_rule *rule = site->rule;
    wm_scope at = wm_scope_at(mapper->config, site->layer);
    int64_t shape[WM_RANK_MAX];
    size_t rank;
    bool has_experts = wm_is_for_each_expert(rule);
    bool is_shard = rule->flags & WM_RULE_SHARDS;
    for (uint64_t expert = 0; rule->shape && !is_shard && (has_experts || !expert); expert++) {
        wm_short_name name = wm_expand_name(rule->source, site->layer, expert, site->is_bias);
        const wm_tensor *tensor = wm_find_input(mapper, name.text);
        if (!tensor) {
            break;
        }
        TRY(wm_shape_of(&at, rule, site->is_bias, shape, &rank, mapper->error));
        TRY(compare_shape((checking *)mapper, tensor, shape, rank));
    }
    return WM_STATUS_OK;
}

/* For an unknown family, only the shape of the largest embedding can be checked. */
static wm_status compare_embedding(checking *self)
{
    const wm_value *given = self->config.given;
    const int64_t shape[] = {wm_value_int(wm_value_find(given, "vocab_size")),
                             wm_value_int(wm_value_find(given, "hidden_size"))};
    const wm_tensor *largest = NULL;
    for (size_t i = 0; i < self->catalog->entries.count; i++) {
        const wm_tensor *tensor = self->catalog->entries.items[i].tensor;
        if (tensor->rank == 2 && wm_is_embedding_name(tensor->name) &&
            !wm_optimizer_key_size(tensor->name) && (!largest || tensor->bytes > largest->bytes)) {
            largest = tensor;
        }
    }
    bool is_that = largest && (largest->shape[0] == shape[0] || largest->shape[1] == shape[1]);
    if (is_that) {
        return compare_shape(self, largest, shape, 2);
    }
    return WM_STATUS_OK;
}

/* With pipeline parallelism, the last ranks have the last layers. */
static wm_status compare_layers(checking *self)
{
    uint64_t wanted = wm_value_uint(wm_value_find(self->config.given, "num_hidden_layers"));
    uint64_t count = 0;
    for (size_t i = 0; i < self->catalog->entries.count; i++) {
        wm_layer_name_parts layer;
        if (wm_parse_layer_name(self->catalog->entries.items[i].tensor->name, NULL, &layer)) {
            count = wm_max(count, layer.number + 1);
        }
    }
    if (self->confirmed_count && count < wanted && !self->shortfall) {
        self->shortfall = wm_arena_format(
            self->catalog->arena, "it has %" PRIu64 " of %" PRIu64 " layers", count, wanted);
        TRY_ALLOC(self->shortfall, self->error);
    }
    return WM_STATUS_OK;
}

static wm_status compare_with_config(checking *self)
{
    wm_catalog *catalog = self->catalog;
    self->metadata = wm_object_value(&catalog->metadata);
    self->config =
        (wm_config){.arena = catalog->arena, .catalog = catalog, .metadata = &self->metadata};
    self->mapper = (wm_mapper){.config = &self->config, .draft = catalog, .error = self->error};
    TRY(wm_read_config(&self->config, self->error));
    /* Packed weights have other shapes than the config's. */
    bool is_packed = wm_value_find(self->config.whole, "quantization_config") != NULL;
    self->has_rules = wm_has_rules(&self->config) && !is_packed;
    if (self->has_rules) {
        TRY(wm_mapper_start(&self->mapper));
        TRY(wm_each_site(&self->mapper, visit_site));
    } else {
        TRY(compare_embedding(self));
    }
    return compare_layers(self);
}

/* The first tensor that is in doubt and not confirmed, or NULL. */
static const char *find_unconfirmed(const checking *self, const wm_name_set *doubtful)
{
    for (size_t i = 0; i < doubtful->count; i++) {
        size_t position = wm_catalog_position(self->catalog, doubtful->items[i]);
        if (position != WM_TABLE_ABSENT && !self->is_confirmed[position]) {
            return doubtful->items[i].data;
        }
    }
    return NULL;
}

/* A missing file may also have had tensors that no other has a piece of. A dry run of the family's
 * GGUF mapping finds those; its other errors are ignored. */
static wm_status lacks_tensors(checking *self, bool *answer)
{
    *answer = true;
    if (!self->has_rules) {
        return WM_STATUS_OK;
    }
    wm_catalog draft = wm_catalog_draft(self->catalog, self->catalog->arena);
    for (size_t i = 0; i < self->catalog->entries.count; i++) {
        if (self->is_confirmed[i]) {
            TRY(wm_catalog_append(&draft, self->catalog->entries.items[i].tensor, self->error));
        }
    }
    wm_status status = wm_map_to_gguf(&self->config, &draft, self->error);
    *answer = status == WM_ERR_INCOMPLETE;
    return status == WM_ERR_MEMORY || status == WM_ERR_CANCELLED ? status : WM_STATUS_OK;
}

static void keep_confirmed(const checking *self)
{
    wm_catalog *catalog = self->catalog;
    size_t kept = 0;
    for (size_t i = 0; i < catalog->entries.count; i++) {
        if (self->is_confirmed[i]) {
            catalog->entries.items[kept++] = catalog->entries.items[i];
        }
    }
    catalog->entries.count = kept;
    catalog->thinned = true;
}

typedef enum verdict {
    NO_INDEX,
    MATCHES_INDEX,
    DIFFERS_FROM_INDEX
} verdict;

static wm_status compare_with_index(const checking *self, const wm_folder *folder, verdict *result)
{
    wm_catalog *catalog = self->catalog;
    const char *name = wm_first_match(&folder->names, GLOBS("*.index.json"));
    *result = NO_INDEX;
    if (!name) {
        return WM_STATUS_OK;
    }
    wm_source *source;
    wm_index index;
    TRY(wm_folder_open(catalog, folder, name, &source, self->error));
    TRY(wm_index_read(catalog->settings, catalog->arena, source, true, &index, self->error));
    uint64_t bytes = 0;
    uint64_t values = 0;
    for (size_t i = 0; i < index.tensors.count; i++) {
        const wm_tensor *tensor = wm_catalog_find(catalog, index.tensors.items[i]);
        if (!tensor) {
            *result = DIFFERS_FROM_INDEX;
            return WM_STATUS_OK;
        }
        bytes += tensor->bytes;
        values += wm_tensor_value_count(tensor);
    }
    /* The index may be that of the base model, in another dtype. */
    bool fits = values == index.total_parameters ||
                (bytes == index.total_size && values >= index.total_parameters);
    *result = fits && bytes ? MATCHES_INDEX : DIFFERS_FROM_INDEX;
    return WM_STATUS_OK;
}

wm_status wm_check_whole_shapes(wm_catalog *catalog, const wm_folder *folder,
                                const wm_name_set *doubtful, const char *missing, wm_error *error)
{
    checking self = {.catalog = catalog,
                     .place = wm_path_or_dot(folder->path),
                     .is_confirmed = ARENA_ARRAY(catalog->arena, bool, catalog->entries.count),
                     .error = error};
    TRY_ALLOC(self.is_confirmed, error);
    TRY(wm_catalog_index(catalog, error));
    TRY(compare_with_config(&self));
    if (self.shortfall) {
        TRY(wm_catalog_missing(catalog, error, "%s%s: by its config, %s",
                               missing ? missing : "the last ranks' files are missing from ",
                               missing ? "" : self.place, self.shortfall));
        keep_confirmed(&self);
        return WM_STATUS_OK;
    }
    verdict by_index;
    TRY(compare_with_index(&self, folder, &by_index));
    const char *unconfirmed = find_unconfirmed(&self, doubtful);
    if (missing && self.confirmed_count && !unconfirmed) {
        bool is_lacking;
        TRY(lacks_tensors(&self, &is_lacking));
        unconfirmed = is_lacking ? "the model" : NULL;
    }
    if (by_index == MATCHES_INDEX || (self.confirmed_count && !unconfirmed)) {
        return WM_STATUS_OK;
    }
    if (by_index == DIFFERS_FROM_INDEX) {
        return wm_catalog_diagnose(
            catalog, WM_CODE_UNKNOWN_RANKS, error,
            "the shards in %s do not add up to the index beside them, as when "
            "the last ranks' files are missing. Copy all of the files there",
            self.place);
    }
    if (self.confirmed_count) {
        return wm_catalog_diagnose(
            catalog, WM_CODE_UNKNOWN_RANKS, error,
            "%s. A rank with no piece writes no file, but the config does not "
            "show that %s is whole. Put the model's index there too",
            missing ? missing : self.place, unconfirmed);
    }
    return wm_catalog_diagnose(
        catalog, WM_CODE_UNKNOWN_RANKS, error,
        "the shards in %s do not say how many ranks there were, and without "
        "the last ones, tensors are cut short. Put the model's config.json or "
        "model.safetensors.index.json there, to check their shapes",
        self.place);
}
