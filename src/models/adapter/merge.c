/* Merges adapters into a model that is being opened. The sums stay in F32 until the last one. */
#include "adapter/diffusion.h"
#include "adapter/merging.h"
#include "base/arguments.h"
#include "catalog/companion.h"
#include "catalog/sidecar.h"
#include "family/conventions.h"
#include "gguf/mapping.h"
#include "os/os.h"
#include "scheme/group.h"
#include "scheme/scheme.h"
#include "tensor/adapted.h"

/* ---- One adapter ---- */

/* Applies the changes whose tensors are in `catalog`. `original` is it before any adapter. */
static wm_status apply_to(wm_merging *self, wm_catalog *catalog, wm_catalog *original)
{
    wm_adapter *adapter = &self->adapter;
    wm_finder base = {.catalog = catalog, .family = self->bridge.family};
    TRY(wm_finder_start(&base, self->error));
    wm_embeddings embeds = wm_find_embeddings(&self->bridge, &base);
    const wm_entry *embedding =
        *embeds.embedding.text ? wm_finder_find(&base, embeds.embedding.text) : NULL;
    int64_t rows = embedding && embedding->tensor->rank ? embedding->tensor->shape[0] : -1;
    if (embeds.are_tied) {
        TRY(wm_apply_tied_changes(self, &base, &embeds));
    }
    wm_infer_stack_order(adapter, &base);
    for (size_t i = 0; i < adapter->changes.count; i++) {
        wm_change *change = &adapter->changes.items[i];
        wm_entry *entry = change->is_done ? NULL : wm_finder_find(&base, change->name);
        if (entry) {
            const wm_tensor *first = wm_catalog_find(original, wm_tensor_text(entry->tensor));
            TRY(wm_apply_change(adapter, change, base.family, first ? first : entry->tensor,
                                &entry->tensor));
            change->is_done = true;
        }
    }
    if (rows < 0) {
        return WM_STATUS_OK;
    }
    return wm_update_vocabulary(self, &base, &embeds, rows);
}

static wm_status check_coverage(const wm_merging *self, wm_catalog *catalog)
{
    wm_finder base = {.catalog = catalog, .family = self->bridge.family};
    TRY(wm_finder_start(&base, self->error));
    return wm_check_coverage(&self->adapter, &self->bridge, &base);
}

static wm_status map_to_adapter_names(wm_merging *self, const wm_catalog *catalog, wm_catalog *view)
{
    TRY(wm_copy_catalog(catalog->arena, catalog, view, self->error));
    TRY(wm_bridge_from_base(&self->bridge, view, self->error));
    return wm_bridge_to_adapter(&self->bridge, &self->adapter, view);
}

static wm_status take_results(wm_merging *self, const wm_catalog *results)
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
        } else if (wm_globs_match(GLOBS("output.weight", WM_USUAL_HEAD ".weight"), result->name)) {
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

static wm_status apply_over_bridge(wm_merging *self)
{
    wm_catalog view;
    wm_catalog original = self->original;
    TRY(map_to_adapter_names(self, &self->model->catalog, &view));
    if (self->adapter.is_dora) {
        TRY(map_to_adapter_names(self, &self->original, &original));
    }
    TRY(apply_to(self, &view, &original));
    TRY(wm_check_unapplied_changes(&self->adapter, &self->bridge,
                                   self->bridge.base.source == WM_CONFIG_GGUF));
    TRY(check_coverage(self, &view));
    if (!self->adapter.architecture) {
        TRY(wm_map_to_standard(self->bridge.common, &view, self->error));
    }
    TRY(wm_bridge_to_base(&self->bridge, &view, self->error));
    return take_results(self, &view);
}

static wm_status note_unscaled(const wm_merging *self)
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

static wm_status record(const wm_merging *self)
{
    const wm_adapter *adapter = &self->adapter;
    wm_adapter_merge *result = self->result;
    result->base_name = result->base_name ? result->base_name : adapter->base_name;
    for (size_t i = 0; i < adapter->changes.count; i++) {
        const wm_change *change = &adapter->changes.items[i];
        for (size_t j = 0; change->rows && j < change->row_numbers->count; j++) {
            TRY_ALLOC(VECTOR_PUSH(adapter->catalog->arena, &result->overlay.trained_rows,
                                  wm_value_int(&change->row_numbers->as.items[j])),
                      self->error);
        }
    }
    return WM_STATUS_OK;
}

static wm_status correct_keys(const wm_merging *self)
{
    wm_catalog *catalog = &self->model->catalog;
    const wm_member *size = wm_find_member(&self->result->overlay.config, "vocab_size");
    for (size_t i = 0; size && i < catalog->metadata.count; i++) {
        wm_member *key = &catalog->metadata.items[i];
        if (wm_ends_with(key->key, ".vocab_size")) {
            key->value = wm_typed(size->value, key->value.dtype);
        }
    }
    return wm_catalog_index(catalog, self->error);
}

static wm_status merge_one(wm_merging *self, const wm_catalog *file, double scale)
{
    wm_catalog *catalog = &self->model->catalog;
    wm_adapter *adapter = &self->adapter;
    *adapter = (wm_adapter){catalog, self->error, file, file->files.items[0], .scale = scale};
    bool is_for_diffusion;
    TRY(wm_is_for_diffusion(adapter, &is_for_diffusion));
    if (is_for_diffusion) {
        return wm_merge_diffusion_adapter(adapter, &self->original);
    }
    TRY(wm_read_adapter(adapter));
    TRY(note_unscaled(self));
    TRY(wm_bridge_start(&self->bridge, catalog->arena, self->model, self->error));
    TRY(wm_check_base(adapter, &self->bridge));
    TRY(wm_unstack_mlx_experts(adapter, catalog));
    TRY(record(self));
    TRY(apply_to(self, catalog, &self->original));
    TRY(wm_add_task_head(self));
    bool is_done = true;
    for (size_t i = 0; i < adapter->changes.count; i++) {
        is_done &= adapter->changes.items[i].is_done;
    }
    if (!is_done && self->bridge.family) {
        TRY(apply_over_bridge(self));
    } else {
        TRY(wm_check_unapplied_changes(adapter, &self->bridge, false));
        TRY(check_coverage(self, catalog));
    }
    return correct_keys(self);
}

/* ---- Locating adapters ---- */

/* A local folder may hold the base's weights too, or an adapter's earlier checkpoints. */
static wm_status open_adapter(const wm_merging *self, const char *location, const wm_model **opened)
{
    static const char *const names[] = {"adapter_model.safetensors", "adapter_model.bin",
                                        "adapters.safetensors", "pytorch_lora_weights.safetensors"};
    wm_catalog *catalog = &self->model->catalog;
    for (size_t i = 0; *location && i < COUNT_OF(names); i++) {
        const char *path = wm_path_join(catalog->arena, location, names[i]);
        TRY_ALLOC(path, self->error);
        if (wm_os_kind_of(path) == WM_OS_REGULAR) {
            return wm_open_companion(catalog, path, opened, self->error);
        }
    }
    return wm_open_companion(catalog, location, opened, self->error);
}

static wm_status merge_named(wm_merging *self, const char *location, double scale)
{
    const wm_model *opened;
    if (!(scale > -1e30 && scale < 1e30)) {
        return FAIL(self->error, WM_ERR_ARGUMENT, "--lora-scale must be a finite number");
    }
    TRY(open_adapter(self, location, &opened));
    TRY(merge_one(self, &opened->catalog, scale));
    self->result->adapter = opened;
    if (self->adapter.architecture) {
        return WM_STATUS_OK;
    }
    return wm_overlay_tokenizer(&self->model->settings, &opened->settings, self->error);
}

/* A trainer that saves a whole PEFT model leaves the factors among the base's tensors. Without a
 * config their scale is unknown, and they stay as they are. */
static wm_status take_own_adapter(wm_model *model, wm_catalog *own, wm_error *error)
{
    wm_catalog *catalog = &model->catalog;
    wm_adapter probe = {.catalog = catalog, .error = error, .file = catalog};
    if (!catalog->entries.count ||
        !wm_starts_with(catalog->entries.items[0].tensor->name, WM_PEFT_ROOT) ||
        wm_is_adapter(catalog) || wm_catalog_has_flag(catalog, WM_OPEN_SINGLE) ||
        !wm_catalog_any_matches(catalog, "*.[0-9]*.base_layer.*weight") ||
        !wm_catalog_any_matches(catalog, "*.lora_*")) {
        return WM_STATUS_OK;
    }
    TRY(wm_find_adapter_config(&probe));
    if (!probe.config) {
        return WM_STATUS_OK;
    }
    own->sidecar_folder = catalog->sidecar_folder;
    TRY(wm_split_peft_model(catalog, own, error));
    TRY(wm_dequantize(catalog, error));
    model->settings.options.flags |= WM_OPEN_DEQUANTIZE;
    return WM_STATUS_OK;
}

/* ---- Rounding ---- */

/* The tensor whose dtype a sum takes: its original, else the GGUF's embedding, else the base's
 * first float matrix. */
static const wm_tensor *dtype_source(const wm_merging *self, const wm_tensor *tensor)
{
    const wm_tensor *like = wm_catalog_find(&self->original, wm_tensor_text(tensor));
    like = like ? like : wm_catalog_named(&self->original, "token_embd.weight");
    for (size_t i = 0; !like && i < self->original.entries.count; i++) {
        const wm_tensor *other = self->original.entries.items[i].tensor;
        like = other->rank == 2 && wm_is_float(other->dtype) ? other : NULL;
    }
    return like ? like : tensor;
}

/* Requantising would lose the change, so a sum over a quantised base stays F32, and one over
 * FP8 becomes BF16. */
static wm_status round_tensor(const wm_merging *self, wm_entry *entry)
{
    wm_arena *arena = self->model->catalog.arena;
    const wm_tensor *sum = entry->tensor;
    const wm_tensor *like = dtype_source(self, sum);
    if (!wm_fits_in_f32(sum) || !wm_fits_in_f32(like)) {
        TRY(wm_make_cast(arena, sum, like->dtype, 0, &entry->tensor, self->error));
    } else {
        TRY(wm_make_adapted(arena, sum, like, &entry->tensor, self->error));
        entry->tensor->flags |= like->flags & WM_TENSOR_DEQUANTISED;
        if (wm_is_float(like->dtype)) {
            wm_dtype dtype = wm_is_narrow_float(like->dtype) ? WM_DTYPE_BF16 : like->dtype;
            TRY(wm_make_rounded(arena, entry->tensor, dtype, &entry->tensor, self->error));
        }
    }
    entry->tensor->tied_to = sum->tied_to;
    return WM_STATUS_OK;
}

static wm_status round_all(wm_merging *self)
{
    wm_catalog *catalog = &self->model->catalog;
    for (size_t i = 0; i < catalog->entries.count; i++) {
        if (catalog->entries.items[i].tensor->flags & WM_TENSOR_ADAPTED) {
            TRY(round_tensor(self, &catalog->entries.items[i]));
        }
    }
    for (size_t i = 0; i < catalog->entries.count; i++) {
        wm_tensor *tensor = catalog->entries.items[i].tensor;
        const wm_tensor *tied =
            tensor->tied_to ? wm_catalog_find(catalog, wm_tensor_text(tensor->tied_to)) : NULL;
        bool is_alike = tied && !((tied->flags ^ tensor->flags) & WM_TENSOR_ADAPTED);
        tensor->tied_to = is_alike ? tied : NULL;
    }
    return WM_STATUS_OK;
}

wm_status wm_merge_adapters(wm_model *model, wm_error *error)
{
    const wm_open_options *options = &model->settings.options;
    wm_catalog *catalog = &model->catalog;
    wm_catalog own = wm_catalog_draft(catalog, catalog->arena);
    TRY(take_own_adapter(model, &own, error));
    if (!own.entries.count && !options->lora_count) {
        return WM_STATUS_OK;
    }
    wm_merging self = {model, error, .result = ARENA_NEW(catalog->arena, wm_adapter_merge)};
    TRY_ALLOC(self.result, error);
    self.result->overlay.folder = model->settings.folder;
    self.result->base_keys = catalog->metadata;
    model->settings.overlay = &self.result->overlay;
    TRY(wm_copy_catalog(catalog->arena, catalog, &self.original, error));
    if (own.entries.count) {
        TRY(merge_one(&self, &own, 1));
    }
    for (size_t i = 0; i < options->lora_count; i++) {
        TRY(merge_named(&self, options->loras[i],
                        options->lora_scales ? options->lora_scales[i] : 1));
    }
    return round_all(&self);
}
