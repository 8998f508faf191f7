/* Reads an adapter of any format as changes, and validates it on its own, so that its faults are
 * never blamed on the base. A GGUF has NAME.lora_a and NAME.lora_b. */
#include <math.h>

#include "adapter/changes.h"
#include "catalog/sidecar.h"
#include "format/format.h"

#define CONFIG "adapter_config.json"

wm_status wm_change_for(wm_adapter *self, const char *name, wm_change **change)
{
    *change = MAP_ADD(self->catalog->arena, &self->changes, wm_text_of(name), (wm_change){0});
    TRY_ALLOC(*change, self->error);
    (*change)->name = self->changes.names.items[self->changes.latest].data;
    return WM_STATUS_OK;
}

wm_status wm_put_part(const wm_adapter *self, const wm_tensor **place, const wm_tensor *tensor)
{
    if (*place) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%s has both %.200s and %.200s, which stand for the same. Save it again.",
                    self->name, (*place)->name, tensor->name);
    }
    *place = tensor;
    return WM_STATUS_OK;
}

/* ---- The config ---- */

wm_status wm_find_adapter_config(wm_adapter *self)
{
    /* verl writes the second beside its ranks' files, and the model's config in a subfolder. */
    static const char *const names[] = {CONFIG, "lora_train_meta.json"};
    wm_arena *arena = self->catalog->arena;
    wm_settings place = *self->file->settings;
    place.owner = self->catalog->settings->owner;
    if (!place.folder) {
        return WM_STATUS_OK;
    }
    if (self->file->sidecar_folder) {
        place.folder = wm_path_folder(arena, self->file->files.items[0]);
        TRY_ALLOC(place.folder, self->error);
    }
    for (size_t i = 0; !self->config && i < COUNT_OF(names); i++) {
        TRY(wm_sidecar_settings(&place, arena, names[i], &self->config, self->error));
        self->config_file = wm_path_join(arena, place.folder, names[i]);
        TRY_ALLOC(self->config_file, self->error);
    }
    return WM_STATUS_OK;
}

wm_status wm_check_adapter_settings(const wm_adapter *self, const wm_value *settings,
                                    const wm_ledger_rule *rules)
{
    wm_ledger ledger = {.catalog = self->catalog, .place = self->config_file};
    TRY(wm_ledger_enter_settings(&ledger, settings, self->error));
    return wm_ledger_report_unused(&ledger, rules, self->error);
}

wm_status wm_module_setting(const wm_adapter *self, const wm_patterns *patterns,
                            const wm_value *usual, const char *what, const char *module,
                            double *number)
{
    const wm_member *member;
    wm_match match = wm_patterns_find(patterns, module, &member);
    if (match == WM_MATCH_UNKNOWN) {
        return FAIL(self->error, WM_ERR_UNSUPPORTED,
                    "%s has the pattern '%.200s', which is beyond the regular expressions that "
                    "weightmap knows. List the modules by name there.",
                    self->config_file, member->key);
    }
    const wm_value *value = match ? &member->value : usual;
    *number = wm_value_float(value);
    if (wm_is_number(value) && fabs(*number) < 1e9) {
        return WM_STATUS_OK;
    }
    return FAIL(self->error, WM_ERR_FORMAT, "%s has no usable %s for %.200s. Correct that file.",
                self->config_file, what, module);
}

/* ---- Validation ---- */

static bool are_factors(const wm_change *change)
{
    const wm_tensor *a = change->a;
    const wm_tensor *b = change->b;
    if (a->rank < 2 || b->rank != a->rank || !a->bytes || !b->bytes) {
        return false;
    }
    size_t first = change->form == WM_FORM_PARAMETER && a->rank == 3;
    return b->shape[first + 1] == a->shape[first] && (!first || b->shape[0] == a->shape[0]);
}

static wm_status check_factors(const wm_adapter *self, const wm_change *change)
{
    const wm_tensor *a = change->a;
    const wm_tensor *b = change->b;
    if (!are_factors(change)) {
        return FAIL(
            self->error, WM_ERR_FORMAT,
            "%s is damaged: its factors for %.200s are %s and %s, which have no product. %s",
            self->name, change->name, wm_format_shape(a->shape, a->rank).text,
            wm_format_shape(b->shape, b->rank).text,
            a->bytes && b->bytes ? WM_SAVE_AGAIN : "Gather its ranks' parts before saving it.");
    }
    int64_t inner = a->shape[change->form == WM_FORM_PARAMETER && a->rank == 3];
    if (change->rank < 1 || inner % change->rank ||
        (inner != change->rank && change->form != WM_FORM_PARAMETER)) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "the factors that %s has for %.200s are %s and %s, which does not fit the rank "
                    "of %" PRId64 " in its config. Check that these files belong together.",
                    self->name, change->name, wm_format_shape(a->shape, a->rank).text,
                    wm_format_shape(b->shape, b->rank).text, change->rank);
    }
    if (self->is_dora != (change->magnitudes != NULL)) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "the tensors that %s has for %.200s do not fit its use_dora. Correct %s.",
                    self->name, change->name, self->config_file);
    }
    if (change->magnitudes && wm_tensor_value_count(change->magnitudes) != (uint64_t)b->shape[0]) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%s is damaged: %.200s does not have a value for each of %" PRId64
                    " outputs. " WM_SAVE_AGAIN,
                    self->name, change->magnitudes->name, b->shape[0]);
    }
    return WM_STATUS_OK;
}

static wm_status check_change(const wm_adapter *self, const wm_change *change)
{
    const wm_tensor *rows = change->rows;
    const wm_tensor *whole = change->replacement;
    if (!change->a != !change->b || (change->magnitudes && !change->a)) {
        return FAIL(self->error, WM_ERR_INCOMPLETE, "%s lacks a factor for %.200s. " WM_SAVE_AGAIN,
                    self->name, change->name);
    }
    if (whole && !whole->bytes) {
        return FAIL(self->error, WM_ERR_INCOMPLETE,
                    "%s is damaged: %.200s is empty. Gather its ranks' parts before saving it.",
                    self->name, whole->name);
    }
    if (rows && (wm_value_type_of(change->row_numbers) != WM_VALUE_ARRAY || rows->rank != 2 ||
                 !rows->bytes || (uint64_t)rows->shape[0] != change->row_numbers->count)) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%s is damaged: %.200s does not have a row for each of its "
                    "trainable_token_indices. Check that these files belong together.",
                    self->name, rows->name);
    }
    if (!change->a) {
        return WM_STATUS_OK;
    }
    return check_factors(self, change);
}

static wm_status check_changes(const wm_adapter *self)
{
    bool has_rows = false;
    bool has_biases = false;
    for (size_t i = 0; i < self->changes.count; i++) {
        TRY(check_change(self, &self->changes.items[i]));
        has_rows |= self->changes.items[i].rows != NULL;
        has_biases |= self->changes.items[i].addend != NULL;
    }
    if (!self->changes.count) {
        return FAIL(self->error, WM_ERR_INCOMPLETE,
                    "%s has no tensors, as when an adapter is saved without gathering its ranks. "
                    "Save it again.",
                    self->name);
    }
    const char *lacking = NULL;
    if (!has_rows && wm_value_count(wm_value_find(self->config, "trainable_token_indices"))) {
        lacking = "trainable_token_indices";
    } else if (!has_biases && wm_find_flag(self->config, "lora_bias", false)) {
        lacking = "lora_bias";
    } else {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(self->catalog, WM_CODE_ADAPTER_INCOMPLETE, self->error,
                               "%s has no tensor for the %s of its config. " WM_SAVE_AGAIN,
                               self->name, lacking);
}

/* ---- llama.cpp ---- */

static wm_status take_gguf_tensor(wm_adapter *self, const wm_tensor *tensor)
{
    wm_arena *arena = self->catalog->arena;
    wm_change *change;
    if (!wm_glob_matches("*.lora_[ab]", tensor->name) || tensor->rank < 2) {
        TRY(wm_change_for(self, tensor->name, &change));
        return wm_put_part(self, &change->replacement, tensor);
    }
    const char *name = wm_arena_copy(arena, tensor->name, tensor->name_size - strlen(".lora_a"));
    TRY_ALLOC(name, self->error);
    TRY(wm_change_for(self, name, &change));
    change->form = WM_FORM_PARAMETER;
    if (wm_ends_with(name, "token_embd.weight") && tensor->rank == 2) {
        change->form = WM_FORM_EMBEDDING;
    }
    if (wm_ends_with(tensor->name, "b")) {
        change->rank = tensor->shape[tensor->rank - 1];
        change->scale = self->scale;
        if (self->alpha != 0 && change->rank) {
            change->scale *= self->alpha / (double)change->rank;
        }
        return wm_put_part(self, &change->b, tensor);
    }
    wm_tensor *transposed = NULL;
    if (change->form == WM_FORM_EMBEDDING) {
        TRY(wm_make_transpose(arena, tensor, (uint8_t[]){1, 0}, &transposed, self->error));
    }
    return wm_put_part(self, &change->a, transposed ? transposed : tensor);
}

static wm_status read_gguf(wm_adapter *self)
{
    const char *type = wm_value_string(wm_member_value(&self->file->metadata, "adapter.type"));
    self->architecture =
        wm_value_string(wm_member_value(&self->file->metadata, "general.architecture"));
    self->alpha = wm_value_float(wm_member_value(&self->file->metadata, "adapter.lora.alpha"));
    if (!type || strcmp(type, "lora") != 0 || !self->architecture) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%s is a GGUF, but no LoRA adapter. Give the model first, and its adapter as "
                    "--lora.",
                    self->name);
    }
    if (wm_member_value(&self->file->metadata, "adapter.alora.invocation_tokens")) {
        return wm_catalog_diagnose(
            self->catalog, WM_CODE_ADAPTER_VARIANT, self->error,
            "%s is an activated LoRA, which acts only after certain tokens, and cannot be "
            "merged. Give it to llama.cpp beside its base.",
            self->name);
    }
    for (size_t i = 0; i < self->file->entries.count; i++) {
        TRY(take_gguf_tensor(self, self->file->entries.items[i].tensor));
    }
    return check_changes(self);
}

/* ---- Any format ---- */

wm_status wm_read_adapter(wm_adapter *self)
{
    static const wm_ledger_rule rule = {NULL, WM_CODE_ADAPTER_VARIANT,
                                        "which belongs to no kind of LoRA that weightmap applies. "
                                        "Merge it with the tool that trained it."};
    wm_ledger unknown = {.catalog = self->catalog, .place = self->name};
    if (wm_format_has(self->file, WM_FORMAT_GGUF_KEYS)) {
        return read_gguf(self);
    }
    TRY(wm_find_adapter_config(self));
    if (wm_value_type_of(self->config) != WM_VALUE_OBJECT) {
        return FAIL(self->error, WM_ERR_INCOMPLETE,
                    "%s has no " CONFIG " beside it, so it is no adapter of PEFT's or mlx-lm's, or "
                    "its scale is unknown. Name the folder that the trainer wrote.",
                    self->name);
    }
    self->is_mlx = wm_value_find(self->config, "lora_parameters") ||
                   wm_value_find(self->config, "fine_tune_type");
    if (self->is_mlx) {
        TRY(wm_read_mlx(self, &unknown));
    } else {
        TRY(wm_read_peft(self, &unknown));
    }
    TRY(wm_ledger_report_unused(&unknown, &rule, self->error));
    return check_changes(self);
}

bool wm_is_adapter(const wm_catalog *catalog)
{
    return !wm_format_has(catalog, WM_FORMAT_GGUF_KEYS) && catalog->files.count &&
           wm_globs_match(GLOBS("adapter_model*", "*adapters.safetensors"),
                          wm_path_name(catalog->files.items[0]));
}
