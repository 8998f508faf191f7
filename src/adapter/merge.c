/* Merges adapters into a model that is being opened. The sums stay in F32 until all are in. */
#include "adapter/adapter.h"
#include "adapter/changes.h"
#include "base/arguments.h"
#include "family/mapping.h"
#include "family/roles.h"
#include "format/format.h"
#include "model/companion.h"
#include "model/sidecar.h"
#include "tensor/adapted.h"

typedef struct merging {
    wm_model *model;
    wm_error *error;
    wm_catalog original;
    wm_adapter adapter;
    wm_bridge bridge;
} merging;

static wm_status change_config(const merging *self, const char *key, wm_value value)
{
    return wm_put_member(self->model->catalog.arena, &self->model->settings.overlay->config, key,
                         value, self->error);
}

/* ---- The embedding and the head ---- */

/* A module that was saved whole was a copy, and one with factors adds to its own output. Neither
 * reaches the module that it is tied to. */
static bool is_its_own(const wm_change *change)
{
    return change && (change->a || (change->replacement && change->was_trained));
}

static wm_status check_untying(const merging *self, const wm_ends *ends)
{
    const wm_bridge *bridge = &self->bridge;
    const wm_rule *head = bridge->family ? wm_rule_for(bridge->family, ends->head.text) : NULL;
    /* Such a model scales its output if the two are tied. */
    bool has_encoder =
        wm_config_get(bridge->common, "num_decoder_layers") ||
        wm_value_flag(wm_value_find(bridge->base.whole, "is_encoder_decoder"), false);
    bool is_fixed =
        head && head->flags & WM_RULE_ALWAYS_TIED && bridge->base.source == WM_CONFIG_GGUF;
    if (!has_encoder && !is_fixed) {
        return WM_STATUS_OK;
    }
    return FAIL(self->error, WM_ERR_UNSUPPORTED,
                "%s changes the embedding and the head in different ways, and in %s they must stay "
                "one tensor. Train it with ensure_weight_tying=True.",
                self->adapter.name, self->original.files.items[0]);
}

static wm_status untie(merging *self, wm_finder *base, const wm_ends *ends, const wm_tensor *shared)
{
    wm_entry *head = wm_finder_find(base, ends->head.text);
    TRY(check_untying(self, ends));
    wm_finder_find(base, ends->embedding.text)->tensor->tied_to = NULL;
    if (head) {
        wm_change whole = {.name = ends->head.text, .replacement = shared};
        TRY(wm_apply_change(&self->adapter, &whole, base->family, shared, &head->tensor));
    } else {
        TRY(wm_finder_add(base, shared, ends->head.text, self->error));
    }
    TRY(change_config(self, "tie_word_embeddings", wm_bool_value(false)));
    TRY(wm_config_set(self->bridge.common, "tie_word_embeddings", wm_bool_value(false),
                      self->error));
    return wm_catalog_diagnose(
        &self->model->catalog, WM_CODE_UNTIED_HEAD, self->error,
        "%s changes the embedding and the head in different ways, so they are no "
        "longer tied",
        self->adapter.name);
}

/* Does what the adapter does to a tensor that the two share, and parts them if it does more. */
static wm_status settle_tied_ends(merging *self, wm_finder *base, const wm_ends *ends)
{
    wm_adapter *adapter = &self->adapter;
    wm_change *changes[] = {wm_find_change(adapter, base->family, ends->embedding.text),
                            wm_find_change(adapter, base->family, ends->head.text)};
    wm_entry *embedding = wm_finder_find(base, ends->embedding.text);
    bool stays_tied = (adapter->keeps_ends_tied && is_its_own(changes[0])) ||
                      !(is_its_own(changes[0]) || is_its_own(changes[1]));
    wm_change shared = {.name = ends->embedding.text};
    for (size_t i = 2; i-- > 0;) {
        if (changes[i] && changes[i]->replacement && !changes[i]->was_trained) {
            shared.replacement = changes[i]->replacement;
        }
    }
    if (changes[0]) {
        shared.rows = changes[0]->rows;
        shared.row_numbers = changes[0]->row_numbers;
    }
    for (size_t i = 0; i < 2; i++) {
        if (changes[i]) {
            changes[i]->replacement = changes[i]->was_trained ? changes[i]->replacement : NULL;
            changes[i]->rows = NULL;
        }
    }
    if (shared.replacement || shared.rows) {
        TRY(wm_apply_change(adapter, &shared, base->family, embedding->tensor, &embedding->tensor));
    }
    if (!stays_tied) {
        return untie(self, base, ends, embedding->tensor);
    }
    if (changes[1]) {
        changes[1]->is_done = true;
    }
    return WM_STATUS_OK;
}

static wm_status settle_vocabulary(merging *self, const wm_finder *base, const wm_ends *ends,
                                   int64_t rows_before)
{
    const wm_tensor *embedding = wm_finder_find(base, ends->embedding.text)->tensor;
    wm_entry *head = *ends->head.text ? wm_finder_find(base, ends->head.text) : NULL;
    if (head && ends->are_tied && embedding->flags & WM_TENSOR_ADAPTED &&
        !(head->tensor->flags & WM_TENSOR_ADAPTED)) {
        wm_change whole = {.name = ends->head.text, .replacement = embedding};
        TRY(wm_apply_change(&self->adapter, &whole, base->family, embedding, &head->tensor));
        head->tensor->tied_to = embedding;
    }
    if (head && head->tensor->rank && head->tensor->shape[0] != embedding->shape[0] &&
        (head->tensor->flags | embedding->flags) & WM_TENSOR_ADAPTED) {
        return FAIL(self->error, WM_ERR_INCOMPLETE,
                    "with %s the embedding has %" PRId64 " rows, and the head %" PRId64
                    ". Save the adapter with save_embedding_layers=True.",
                    self->adapter.name, embedding->shape[0], head->tensor->shape[0]);
    }
    if (embedding->shape[0] == rows_before) {
        return WM_STATUS_OK;
    }
    return change_config(self, "vocab_size", wm_int_value(embedding->shape[0]));
}

/* ---- One adapter ---- */

/* A head for some task, which the base does not have. */
static wm_status add_task_head(merging *self, wm_finder *base, wm_change *change)
{
    static const char *const heads[] = {"score.*", "*classifier.*", "qa_outputs.*", "*pooler.*",
                                        NULL};
    if (!change->was_trained || !change->replacement || !wm_globs_match(heads, change->name) ||
        self->bridge.base.source != WM_CONFIG_JSON) {
        return WM_STATUS_OK;
    }
    change->is_done = true;
    TRY(wm_finder_add(base, change->replacement, change->name, self->error));
    return wm_catalog_diagnose(&self->model->catalog, WM_CODE_MISSING_HEAD, self->error,
                               "%s adds %s, and the config still names the base's class and labels",
                               self->adapter.name, change->name);
}

/* Makes those changes that are to tensors of this catalog. `original` is the same before any. */
static wm_status apply_to(merging *self, wm_catalog *catalog, wm_catalog *original)
{
    wm_adapter *adapter = &self->adapter;
    wm_finder base = {.catalog = catalog, .family = self->bridge.family};
    TRY(wm_finder_start(&base, self->error));
    wm_ends ends = wm_find_ends(&self->bridge, &base);
    const wm_entry *embedding =
        *ends.embedding.text ? wm_finder_find(&base, ends.embedding.text) : NULL;
    int64_t rows = embedding && embedding->tensor->rank ? embedding->tensor->shape[0] : -1;
    if (ends.are_tied) {
        TRY(settle_tied_ends(self, &base, &ends));
    }
    wm_study_stacks(adapter, &base);
    for (size_t i = 0; i < adapter->changes.count; i++) {
        wm_change *change = &adapter->changes.items[i];
        wm_entry *entry = change->is_done ? NULL : wm_finder_find(&base, change->name);
        if (entry) {
            const wm_tensor *first = wm_catalog_find(original, wm_tensor_text(entry->tensor));
            TRY(wm_apply_change(adapter, change, base.family, first ? first : entry->tensor,
                                &entry->tensor));
            change->is_done = true;
        } else if (!change->is_done && catalog == &self->model->catalog) {
            TRY(add_task_head(self, &base, change));
        }
    }
    return rows < 0 ? WM_STATUS_OK : settle_vocabulary(self, &base, &ends, rows);
}

static wm_status respell(merging *self, const wm_catalog *catalog, wm_catalog *view)
{
    TRY(wm_copy_catalog(catalog->arena, catalog, view, self->error));
    TRY(wm_bridge_from_base(&self->bridge, view, self->error));
    return wm_bridge_to_adapter(&self->bridge, &self->adapter, view);
}

static wm_status take_results(merging *self, const wm_catalog *results)
{
    wm_finder base = {.catalog = &self->model->catalog, .family = self->bridge.base.family};
    TRY(wm_finder_start(&base, self->error));
    for (size_t i = 0; i < results->entries.count; i++) {
        wm_tensor *result = results->entries.items[i].tensor;
        wm_entry *entry = wm_finder_find(&base, result->name);
        if (!(result->flags & WM_TENSOR_ADAPTED)) {
            continue;
        }
        if (entry) {
            TRY(wm_tensor_rename(base.catalog->arena, result, wm_tensor_text(entry->tensor),
                                 self->error));
            entry->tensor = result;
        } else if (wm_globs_match(GLOBS("output.weight", "lm_head.weight"), result->name)) {
            TRY(wm_finder_add(&base, result, result->name, self->error));
        } else {
            return FAIL(self->error, WM_ERR_UNSUPPORTED,
                        "%s changes %.200s, which %s has in a form that weightmap does not write. "
                        "Convert the base again, or use the original.",
                        self->adapter.name, result->name, self->original.files.items[0]);
        }
    }
    return WM_STATUS_OK;
}

static wm_status apply_over_bridge(merging *self)
{
    wm_catalog view;
    wm_catalog original = self->original;
    TRY(respell(self, &self->model->catalog, &view));
    if (wm_value_flag(wm_value_find(self->adapter.config, "use_dora"), false)) {
        TRY(respell(self, &self->original, &original));
    }
    TRY(apply_to(self, &view, &original));
    if (!self->adapter.architecture) {
        TRY(wm_map_to_standard(self->bridge.common, &view, self->error));
    }
    TRY(wm_bridge_to_base(&self->bridge, &view, self->error));
    return take_results(self, &view);
}

static wm_status check_architecture(const merging *self)
{
    const char *name = self->bridge.base.name;
    if (self->bridge.family && self->bridge.base.source != WM_CONFIG_GGUF) {
        TRY(wm_config_architecture(self->bridge.common, &name, self->error));
    }
    if (!self->adapter.architecture || !name || strcmp(name, self->adapter.architecture) == 0) {
        return WM_STATUS_OK;
    }
    return FAIL(self->error, WM_ERR_FORMAT, "%s is for %.100s, and %s is %.100s. " WM_OWN_BASE,
                self->adapter.name, self->adapter.architecture, self->original.files.items[0],
                name);
}

static wm_status note_unscaled(const merging *self)
{
    const wm_adapter *adapter = &self->adapter;
    for (size_t i = 0; adapter->scale != 1 && i < adapter->changes.count; i++) {
        const wm_change *change = &adapter->changes.items[i];
        if (change->was_trained || change->rows || change->magnitudes) {
            return wm_catalog_diagnose(
                adapter->catalog, WM_CODE_PARTLY_SCALED, self->error,
                "--lora-scale scales only the factors of %s, and not the rest of "
                "what it does, as to %s",
                adapter->name, change->name);
        }
    }
    return WM_STATUS_OK;
}

static wm_status merge_one(merging *self, const char *location, double scale)
{
    wm_catalog *catalog = &self->model->catalog;
    wm_adapter *adapter = &self->adapter;
    const wm_model *opened;
    TRY(wm_open_companion(catalog, location, &opened, self->error));
    *adapter = (wm_adapter){catalog, self->error, &opened->catalog, opened->catalog.files.items[0],
                            .scale = scale};
    bool is_gguf = wm_format_has(&opened->catalog, WM_FORMAT_GGUF_KEYS);
    TRY(is_gguf ? wm_read_gguf_adapter(adapter) : wm_read_peft(adapter));
    TRY(note_unscaled(self));
    TRY(wm_bridge_start(&self->bridge, catalog->arena, self->model, self->error));
    TRY(check_architecture(self));
    TRY(apply_to(self, catalog, &self->original));
    bool is_done = true;
    for (size_t i = 0; i < adapter->changes.count; i++) {
        is_done &= adapter->changes.items[i].is_done;
    }
    if (!is_done && self->bridge.family) {
        TRY(apply_over_bridge(self));
    }
    TRY(wm_settle_changes(adapter, &self->bridge, self->bridge.base.source == WM_CONFIG_GGUF));
    if (is_gguf) {
        return WM_STATUS_OK;
    }
    return wm_overlay_tokenizer(&self->model->settings, &opened->settings, self->error);
}

/* ---- Rounding ---- */

/* A tensor that the base lacks is like its first matrix. */
static const wm_tensor *model_for(const merging *self, const wm_tensor *tensor)
{
    const wm_tensor *like = wm_catalog_find(&self->original, wm_tensor_text(tensor));
    like = like ? like : wm_catalog_find(&self->original, wm_text_of("token_embd.weight"));
    for (size_t i = 0; !like && i < self->original.entries.count; i++) {
        const wm_tensor *other = self->original.entries.items[i].tensor;
        like = other->rank == 2 && wm_dtypes[other->dtype].class == WM_CLASS_FLOAT ? other : NULL;
    }
    return like ? like : tensor;
}

/* Blocks would lose the change, so a sum over those stays F32, as dequantised weights are. */
static wm_status round_tensor(const merging *self, wm_entry *entry)
{
    wm_arena *arena = self->model->catalog.arena;
    const wm_tensor *sum = entry->tensor;
    const wm_tensor *like = model_for(self, sum);
    if (!wm_sums_in_f32(sum) || !wm_sums_in_f32(like)) {
        TRY(wm_make_cast(arena, sum, like->dtype, 0, &entry->tensor, self->error));
    } else {
        TRY(wm_make_adapted(arena, sum, like, &entry->tensor, self->error));
        entry->tensor->flags |= like->flags & WM_TENSOR_DEQUANTISED;
        if (wm_dtypes[like->dtype].class == WM_CLASS_FLOAT) {
            TRY(wm_make_rounded(arena, entry->tensor, like->dtype, &entry->tensor, self->error));
        }
    }
    entry->tensor->tied_to = sum->tied_to;
    return WM_STATUS_OK;
}

static wm_status round_all(merging *self)
{
    wm_catalog *catalog = &self->model->catalog;
    for (size_t i = 0; i < catalog->entries.count; i++) {
        if (catalog->entries.items[i].tensor->flags & WM_TENSOR_ADAPTED) {
            TRY(round_tensor(self, &catalog->entries.items[i]));
        }
    }
    for (size_t i = 0; i < catalog->entries.count; i++) {
        wm_tensor *tensor = catalog->entries.items[i].tensor;
        const wm_tensor *twin =
            tensor->tied_to ? wm_catalog_find(catalog, wm_tensor_text(tensor->tied_to)) : NULL;
        bool is_alike = twin && !((twin->flags ^ tensor->flags) & WM_TENSOR_ADAPTED);
        tensor->tied_to = is_alike ? twin : NULL;
    }
    return WM_STATUS_OK;
}

static wm_status correct_keys(const merging *self)
{
    wm_catalog *catalog = &self->model->catalog;
    const wm_member *size = wm_find_member(&self->model->settings.overlay->config, "vocab_size");
    for (size_t i = 0; size && i < catalog->metadata.count; i++) {
        wm_member *key = &catalog->metadata.items[i];
        if (wm_ends_with(key->key, ".vocab_size")) {
            key->value = wm_typed(size->value, key->value.dtype);
        }
    }
    return wm_catalog_index(catalog, self->error);
}

wm_status wm_merge_adapters(wm_model *model, wm_error *error)
{
    const wm_open_options *options = &model->settings.options;
    wm_catalog *catalog = &model->catalog;
    merging self = {.model = model, .error = error};
    REQUIRE(wm_strings_given(options->loras, options->lora_count), "an adapter's location", error);
    model->settings.overlay = ARENA_NEW(catalog->arena, wm_overlay);
    TRY_ALLOC(model->settings.overlay, error);
    model->settings.overlay->folder = model->settings.folder;
    TRY(wm_copy_catalog(catalog->arena, catalog, &self.original, error));
    for (size_t i = 0; i < options->lora_count; i++) {
        double scale = options->lora_scales ? options->lora_scales[i] : 1;
        if (!(scale > -1e30 && scale < 1e30)) {
            return FAIL(error, WM_ERR_ARGUMENT, "--lora-scale must be a finite number");
        }
        TRY(merge_one(&self, options->loras[i], scale));
        TRY(correct_keys(&self));
    }
    return round_all(&self);
}
