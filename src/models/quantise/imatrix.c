/* Importance from llama-imatrix. For each weight it has NAME.in_sum2: the sums of the squares of
 * its inputs, in a row for each expert. Only the proportions within a row matter, so the counts
 * beside them are not needed. */
#include <stdio.h>

#include "base/bytes.h"
#include "base/checked.h"
#include "catalog/companion.h"
#include "catalog/layer_name.h"
#include "family/config.h"
#include "family/roles.h"
#include "format/format.h"
#include "io/inputs.h"
#include "quantise/importance.h"
#include "quantise/mix.h"
#include "remote/remote.h"

#define SUMS ".in_sum2"
#define ADVICE "Name the file that was made for this model, or leave out --imatrix."

typedef struct imatrix_reader {
    wm_catalog *catalog;
    const wm_tensor **importances;
    wm_error *error;
    const wm_catalog *file;
    const char *name;
    size_t entry_count;
    size_t used_count;
    bool *is_used; /* by position in the file */
    wm_strings missing;
    VECTOR(wm_read_request) requests;
} imatrix_reader;

/* ---- Opening ---- */

static wm_status open_file(imatrix_reader *self, const char *location)
{
    const wm_settings *settings = self->catalog->settings;
    wm_arena *arena = self->catalog->arena;
    wm_open_options like = wm_companion_options(settings);
    const wm_open_options *options = wm_arena_copy(arena, &like, sizeof like);
    wm_catalog *legacy = ARENA_NEW(arena, wm_catalog);
    TRY_ALLOC(options && legacy, self->error);
    wm_place place;
    wm_source *source;
    wm_head head;
    TRY(wm_locate(&(wm_locator){arena, location, options, &settings->limits, self->error}, &place));
    TRY(place.store->open(place.store, arena, place.path, &source, self->error));
    TRY(wm_read_head(source, &head, self->error));
    self->name = source->name;
    if (head.size < 4 || memcmp(head.bytes, "GGUF", 4) != 0) {
        *legacy = (wm_catalog){.settings = settings, .arena = arena, .format = "imatrix"};
        self->file = legacy;
        TRY(wm_inputs_add(settings->owner->inputs, source, self->error));
        return wm_describe_legacy_imatrix(legacy, source, self->error);
    }
    const wm_model *model;
    TRY(wm_open_companion(self->catalog, location, &model, self->error));
    self->file = &model->catalog;
    return WM_STATUS_OK;
}

/* ---- Matching ---- */

const wm_tensor *wm_find_head(const wm_catalog *catalog)
{
    const wm_tensor *head = wm_catalog_named(catalog, "output.weight");
    return head ? head : wm_catalog_named(catalog, "token_embd.weight");
}

/* A single row is read up front, in one batch with the others. Experts' rows stay in the file. */
static wm_status take_entry(imatrix_reader *self, const wm_tensor *weight, const wm_tensor *sums,
                            const wm_tensor **importance)
{
    wm_arena *arena = self->catalog->arena;
    int64_t shape[] = {weight->rank == 3 ? weight->shape[0] : 1, weight->shape[weight->rank - 1]};
    if (sums->dtype != WM_DTYPE_F32 || !wm_tensor_is_plain(sums) ||
        wm_tensor_value_count(sums) != (uint64_t)(shape[0] * shape[1])) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%s is for another model: its %.200s is %s %s, and the weight needs F32 "
                    "%s. " ADVICE,
                    self->name, sums->name, wm_tensor_dtype_name(sums),
                    wm_format_shape(sums->shape, sums->rank).text, wm_format_shape(shape, 2).text);
    }
    wm_tensor *rows;
    if (shape[0] == 1) {
        wm_read_request request = {sums, wm_arena_array(arena, sums->bytes, 1),
                                   (size_t)sums->bytes};
        const char *name = wm_arena_format(arena, "%s of %s", sums->name, self->name);
        TRY_ALLOC(request.buffer && name && VECTOR_PUSH(arena, &self->requests, request),
                  self->error);
        TRY(wm_make_constant(arena, self->catalog->settings->owner, name, request.buffer, shape[1],
                             &rows, self->error));
        sums = rows;
    }
    TRY(wm_make_reinterpreted(arena, sums, WM_DTYPE_F32, shape, 2, &rows, self->error));
    *importance = rows;
    return WM_STATUS_OK;
}

wm_status wm_load_floats(wm_arena *arena, const wm_tensor *tensor, float **values, wm_error *error)
{
    wm_tensor *cast;
    TRY(wm_make_cast(arena, tensor, WM_DTYPE_F32, 0, &cast, error));
    *values = ARENA_ARRAY(arena, float, wm_tensor_value_count(cast));
    TRY_ALLOC(*values, error);
    TRY(wm_tensor_read(cast, *values, (size_t)cast->bytes, NULL, error));
    wm_to_host_floats(*values, (size_t)wm_tensor_value_count(cast));
    return WM_STATUS_OK;
}

/* llama-imatrix leaves the head out unless it is asked. The head's inputs come straight from a
 * norm, whose weight and bias largely decide their magnitudes. */
static wm_status guess_for_head(const imatrix_reader *self, const wm_tensor *head,
                                const wm_tensor **importance)
{
    static const char *const names[] = {"output_norm.weight", "output_norm.bias"};
    wm_arena *arena = self->catalog->arena;
    uint64_t width = (uint64_t)head->shape[head->rank - 1];
    float *squares = NULL;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const wm_tensor *part = wm_catalog_named(self->catalog, names[i]);
        float *values;
        if (!part || wm_tensor_value_count(part) != width) {
            break;
        }
        TRY(wm_load_floats(arena, part, &values, self->error));
        for (size_t j = 0; j < width; j++) {
            values[j] = values[j] * values[j] + (squares ? squares[j] : 0);
        }
        squares = values;
    }
    if (!squares) {
        return WM_STATUS_OK;
    }
    wm_tensor *row;
    TRY(wm_make_floats(arena, head->owner, "that was estimated", squares, (int64_t)width, &row,
                       self->error));
    TRY(wm_make_split(arena, row, 0, (int64_t)width, &row, self->error));
    *importance = row;
    return WM_STATUS_OK;
}

/* A fused matrix has the inputs of its parts, so a file that was measured on one form of a model
 * serves the other. */
static const wm_pair same_inputs[] = {
    {"ffn_gate_exps.weight", "ffn_gate_up_exps.weight"},
    {"ffn_up_exps.weight", "ffn_gate_up_exps.weight"},
    {"attn_q.weight", "attn_qkv.weight"},
    {"attn_k.weight", "attn_qkv.weight"},
    {"attn_v.weight", "attn_qkv.weight"},
    {"attn_qkv.weight", "attn_qkv_gate.weight"},
    {"attn_gate.weight", "attn_qkv_gate.weight"},
    {"ssm_beta.weight", "ssm_beta_alpha.weight"},
    {"ssm_alpha.weight", "ssm_beta_alpha.weight"},
};

/* If a weight's name ends in `own`, uses the entry that has `other` there. The first one counts. */
static wm_status use_entry(imatrix_reader *self, const wm_tensor *weight, const char *own,
                           const char *other, const wm_tensor **sums)
{
    if (!wm_ends_with(weight->name, own)) {
        return WM_STATUS_OK;
    }
    const char *name = wm_arena_format(self->catalog->arena, "%.*s%s" SUMS,
                                       (int)(weight->name_size - strlen(own)), weight->name, other);
    TRY_ALLOC(name, self->error);
    size_t position = wm_catalog_position(self->file, wm_text_of(name));
    if (position != WM_TABLE_ABSENT) {
        self->is_used[position] = true;
        *sums = *sums ? *sums : self->file->entries.items[position].tensor;
    }
    return WM_STATUS_OK;
}

static wm_status find_entry(imatrix_reader *self, const wm_tensor *weight, const wm_tensor **sums)
{
    *sums = NULL;
    TRY(use_entry(self, weight, "", "", sums));
    for (size_t i = 0; i < COUNT_OF(same_inputs); i++) {
        TRY(use_entry(self, weight, same_inputs[i].key, same_inputs[i].value, sums));
        TRY(use_entry(self, weight, same_inputs[i].value, same_inputs[i].key, sums));
    }
    return WM_STATUS_OK;
}

static wm_status match_tensor(imatrix_reader *self, size_t position)
{
    wm_arena *arena = self->catalog->arena;
    const wm_tensor *weight = self->catalog->entries.items[position].tensor;
    const wm_tensor **importance = &self->importances[position];
    bool is_head = weight == wm_find_head(self->catalog);
    const wm_tensor *sums;
    TRY(find_entry(self, weight, &sums));
    if (!sums && is_head) {
        sums = wm_catalog_named(self->file, "output.weight" SUMS);
    }
    self->used_count += sums != NULL;
    if (!wm_may_quantise(weight) || weight->rank > 3) {
        return WM_STATUS_OK;
    }
    if (sums) {
        return take_entry(self, weight, sums, importance);
    }
    if (is_head) {
        return guess_for_head(self, weight, importance);
    }
    /* An embedding is looked up, and so has no inputs to measure. */
    if (wm_standard_purpose(weight->name).role != WM_ROLE_EMBEDDING) {
        TRY_ALLOC(VECTOR_PUSH(arena, &self->missing, weight->name), self->error);
    }
    return WM_STATUS_OK;
}

/* NULL if the model has a weight for each entry. */
static const char *find_unused_entry(const imatrix_reader *self)
{
    for (size_t i = 0; i < self->file->entries.count; i++) {
        wm_text name = wm_tensor_text(self->file->entries.items[i].tensor);
        if (wm_text_ends(name, SUMS) && !wm_text_is(name, "output.weight" SUMS) &&
            !self->is_used[i]) {
            return name.data;
        }
    }
    return NULL;
}

/* NULL if the file reaches the last layer. llama-imatrix skips multi-token prediction layers. */
static const char *find_layer_beyond(const imatrix_reader *self)
{
    wm_layer_name_parts parts;
    uint64_t reached = 0;
    for (size_t i = 0; i < self->file->entries.count; i++) {
        if (wm_parse_layer_name(self->file->entries.items[i].tensor->name, NULL, &parts)) {
            reached = wm_max(reached, parts.number);
        }
    }
    for (size_t i = 0; i < self->missing.count; i++) {
        const char *name = self->missing.items[i];
        char mtp_name[300];
        if (wm_parse_layer_name(name, NULL, &parts) && parts.number > reached) {
            snprintf(mtp_name, sizeof mtp_name, "%.*s.nextn.eh_proj.weight", (int)parts.size, name);
            if (!wm_catalog_named(self->catalog, mtp_name)) {
                return name;
            }
        }
    }
    return NULL;
}

/* NULL unless the file goes on beyond the source's last layer. */
static const char *find_entry_beyond(const imatrix_reader *self, uint64_t depth)
{
    for (size_t i = 0; depth && i < self->file->entries.count; i++) {
        const char *name = self->file->entries.items[i].tensor->name;
        wm_layer_name_parts parts;
        if (wm_ends_with(name, SUMS) && wm_parse_layer_name(name, NULL, &parts) &&
            parts.number >= depth) {
            return name;
        }
    }
    return NULL;
}

/* The layer count, with multi-token prediction layers; 0 if no config gives it. */
static wm_status count_layers(const imatrix_reader *self, const wm_model *model, uint64_t *depth)
{
    wm_config config;
    TRY(wm_config_of(model, self->catalog->arena, &config, self->error));
    *depth = (uint64_t)config.hparams.layer_count + config.hparams.mtp_layer_count;
    return WM_STATUS_OK;
}

static wm_status check_match(const imatrix_reader *self, const wm_model *whole)
{
    uint64_t depth = 0;
    if (whole) {
        TRY(count_layers(self, whole, &depth));
    }
    const char *unmatched = whole ? find_entry_beyond(self, depth) : find_unused_entry(self);
    if (!self->entry_count) {
        return FAIL(self->error, WM_ERR_FORMAT, "%s is a GGUF, but no importance matrix. " ADVICE,
                    self->name);
    }
    if (unmatched) {
        return wm_catalog_diagnose(
            self->catalog, WM_CODE_IMPORTANCE_MISMATCH, self->error,
            "%s is for another model: it has %s, and there is no such weight. " ADVICE, self->name,
            unmatched);
    }
    const char *beyond = find_layer_beyond(self);
    if (beyond) {
        return wm_catalog_diagnose(self->catalog, WM_CODE_IMPORTANCE_MISMATCH, self->error,
                                   "%s is for another model: its layers end before %s. " ADVICE,
                                   self->name, beyond);
    }
    if (self->missing.count > self->used_count) {
        return wm_catalog_diagnose(self->catalog, WM_CODE_IMPORTANCE_MISMATCH, self->error,
                                   "%s is for another model: it lacks %s. " ADVICE, self->name,
                                   wm_format_names(&self->missing, 8).text);
    }
    if (!self->missing.count) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(self->catalog, WM_CODE_IMPORTANCE_MISSING, self->error,
                               "%s has no importance for %s; there, every column counts the same",
                               self->name, wm_format_names(&self->missing, 8).text);
}

static wm_status add_imatrix_keys(const imatrix_reader *self)
{
    const wm_value *data_sets = wm_member_value(&self->file->metadata, "imatrix.datasets");
    const wm_value *first = NULL;
    if (wm_value_type_of(data_sets) == WM_VALUE_ARRAY && data_sets->count) {
        TRY(wm_value_items(data_sets, &first, self->error));
    }
    const char *data_set = wm_value_string(first);
    uint64_t chunks = wm_value_uint(wm_member_value(&self->file->metadata, "imatrix.chunk_count"));
    const wm_member keys[] = {
        {"quantize.imatrix.file", wm_name_value(wm_path_name(self->name))},
        {"quantize.imatrix.dataset", wm_name_value(data_set ? wm_path_name(data_set) : "")},
        {"quantize.imatrix.entries_count", wm_u32_value(self->entry_count)},
        {"quantize.imatrix.chunks_count", wm_u32_value(chunks)},
    };
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (keys[i].value.count || wm_value_uint(&keys[i].value)) {
            TRY(wm_catalog_add_metadata(self->catalog, keys[i].key, keys[i].value, self->error));
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_read_importance(const char *location, wm_catalog *catalog, const wm_model *whole,
                             const wm_tensor **importances, wm_error *error)
{
    imatrix_reader self = {.catalog = catalog, .importances = importances, .error = error};
    TRY(open_file(&self, location));
    self.is_used = ARENA_ARRAY(catalog->arena, bool, self.file->entries.count);
    TRY_ALLOC(self.is_used, error);
    for (size_t i = 0; i < self.file->entries.count; i++) {
        self.entry_count += wm_ends_with(self.file->entries.items[i].tensor->name, SUMS);
    }
    for (size_t i = 0; i < catalog->entries.count; i++) {
        TRY(match_tensor(&self, i));
    }
    TRY(check_match(&self, whole));
    TRY(wm_read_batch(self.requests.items, self.requests.count, NULL, error));
    return add_imatrix_keys(&self);
}
