/* An adapter's tensors, as changes. For a module M of the base, PEFT has after "base_model.model.":
 *
 *     M.lora_A.weight, M.lora_B.weight          the factors; M.lora_B.bias adds to the bias
 *     M.lora_embedding_A, M.lora_embedding_B    those of an embedding
 *     M.lora_magnitude_vector                   DoRA's lengths
 *     M.token_adapter.trainable_tokens_delta    some rows of an embedding
 *     anything else                             a tensor to use in place of the base's
 *
 * ".base_layer" leads into a module that has been wrapped. A GGUF has NAME.lora_a and NAME.lora_b.
 */
#include <stdio.h>

#include "adapter/changes.h"

#define UNKNOWN "which belongs to no kind of LoRA that weightmap applies. Merge it with PEFT."

/* Finds or adds the change to a tensor. The pointer holds until the next call. */
static wm_status change_for(wm_adapter *self, const char *name, wm_change **change)
{
    wm_arena *arena = self->catalog->arena;
    size_t number = wm_name_set_add(&self->names, arena, wm_text_of(name));
    TRY_ALLOC(number != WM_TABLE_ABSENT, self->error);
    if (number == self->changes.count) {
        wm_change fresh = {.name = self->names.items[number].data};
        TRY_ALLOC(VECTOR_PUSH(arena, &self->changes, fresh), self->error);
    }
    *change = &self->changes.items[number];
    return WM_STATUS_OK;
}

static wm_status put(const wm_adapter *self, const wm_tensor **place, const wm_tensor *tensor)
{
    if (*place) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%s has both %.200s and %.200s, which stand for the same. Save it again.",
                    self->name, (*place)->name, tensor->name);
    }
    *place = tensor;
    return WM_STATUS_OK;
}

static wm_status check_changes(const wm_adapter *self)
{
    for (size_t i = 0; i < self->changes.count; i++) {
        const wm_change *change = &self->changes.items[i];
        if (!change->a != !change->b || (change->magnitudes && !change->a)) {
            return FAIL(self->error, WM_ERR_INCOMPLETE,
                        "%s lacks a factor for %.200s. Save it again, or download all of it.",
                        self->name, change->name);
        }
        if (change->a && wm_value_flag(wm_value_find(self->config, "use_dora"), false) !=
                             (change->magnitudes != NULL)) {
            return FAIL(self->error, WM_ERR_FORMAT,
                        "the tensors that %s has for %.200s do not fit its use_dora. Correct its "
                        "adapter_config.json.",
                        self->name, change->name);
        }
    }
    if (self->changes.count) {
        return WM_STATUS_OK;
    }
    return FAIL(
        self->error, WM_ERR_INCOMPLETE,
        "%s has no tensors, as when an adapter is saved without gathering its ranks. Save it "
        "again.",
        self->name);
}

/* ---- PEFT ---- */

typedef struct path {
    wm_short_name name; /* without the wrappers */
    size_t depth;       /* how many of those were ".base_layer" */
} path;

static path unwrap(const char *name)
{
    static const char *const wrappers[] = {"base_layer.", "token_adapter.", "_orig_mod.",
                                           "_checkpoint_wrapped_module."};
    path found = {{""}, 0};
    size_t size = 0;
    name += wm_starts_with(name, "base_model.model.") ? strlen("base_model.model.") : 0;
    while (*name) {
        size_t length = strcspn(name, ".");
        bool is_wrapper = false;
        length += name[length] == '.';
        for (size_t i = 0; i < COUNT_OF(wrappers); i++) {
            is_wrapper |= wm_starts_with(name, wrappers[i]);
        }
        found.depth += wm_starts_with(name, wrappers[0]);
        if (!is_wrapper && size + length < sizeof found.name.text) {
            memcpy(found.name.text + size, name, length);
            size += length;
        }
        name += length;
    }
    return found;
}

/* Whether a name ends with some whole segments. */
static bool ends_in(const char *name, const char *end)
{
    if (!end || !wm_ends_with(name, end)) {
        return false;
    }
    size_t before = strlen(name) - strlen(end);
    return !before || name[before - 1] == '.';
}

static bool is_list(const wm_value *value)
{
    return wm_value_type_of(value) == WM_VALUE_ARRAY;
}

/* Gives the full name of the module's parameter that the factors are for, or NULL if they are for
 * the module itself. Two parameters' wrappers are nested, with that of the way down outside. */
static wm_status find_parameter(const wm_adapter *self, const path *module, const char **parameter)
{
    const wm_value *targets = wm_value_find(self->config, "target_parameters");
    const char *found[2] = {NULL, NULL};
    for (size_t i = 0; is_list(targets) && i < targets->count; i++) {
        const char *target = wm_value_string(&targets->as.items[i]);
        const char *last = wm_last_segment(target ? target : "");
        const char *name = wm_arena_format(self->catalog->arena, "%s.%s", module->name.text, last);
        TRY_ALLOC(name, self->error);
        if (!last || !ends_in(name, target)) {
            continue;
        }
        const char **place = &found[!strstr(last, "down") && !strstr(last, "output")];
        if (*place && strcmp(*place, name) != 0) {
            return FAIL(self->error, WM_ERR_UNSUPPORTED,
                        "%s adapts %.200s and %.200s, and does not say which factors are whose. "
                        "Merge it with PEFT.",
                        self->name, *place, name);
        }
        *place = name;
    }
    *parameter = found[0] && !(module->depth && found[1]) ? found[0] : found[1];
    return WM_STATUS_OK;
}

static wm_status change_to(wm_adapter *self, const char *module, const char *kind,
                           wm_change **change)
{
    const char *name = wm_arena_format(self->catalog->arena, "%s.%s", module, kind);
    TRY_ALLOC(name, self->error);
    return change_for(self, name, change);
}

static wm_status take_factor(wm_adapter *self, const path *module, const char *part,
                             const wm_tensor *tensor)
{
    const char *parameter;
    wm_change *change;
    TRY(find_parameter(self, module, &parameter));
    if (parameter) {
        TRY(change_for(self, parameter, &change));
        change->form = WM_FORM_PARAMETER;
    } else {
        TRY(change_to(self, module->name.text, "weight", &change));
        change->form = strstr(part, "embedding") ? WM_FORM_EMBEDDING : WM_FORM_LINEAR;
    }
    if (strchr(part, 'B')) {
        return put(self, &change->b, tensor);
    }
    TRY(wm_scale_change(self, parameter ? parameter : module->name.text, change));
    return put(self, &change->a, tensor);
}

static wm_status take_rows(wm_adapter *self, const char *module, const wm_tensor *tensor)
{
    const wm_value *given = wm_value_find(self->config, "trainable_token_indices");
    wm_change *change;
    TRY(change_to(self, module, "weight", &change));
    change->row_numbers = given;
    for (size_t i = 0; wm_value_key(given, i); i++) {
        if (ends_in(module, wm_value_key(given, i))) {
            change->row_numbers = &given->as.members[i].value;
        }
    }
    return put(self, &change->rows, tensor);
}

static bool is_saved_module(const wm_adapter *self, const char *name)
{
    const wm_value *modules = wm_value_find(self->config, "modules_to_save");
    for (size_t i = 0; is_list(modules) && i < modules->count; i++) {
        const char *module = wm_value_string(&modules->as.items[i]);
        for (const char *at = name; module && *module && (at = strstr(at, module)); at++) {
            if (at[strlen(module)] == '.') {
                return true;
            }
        }
    }
    return false;
}

/* Whether the adapter also has the name without its last segment but one. */
static bool has_plain_form(const wm_adapter *self, const char *name)
{
    const char *last = strrchr(name, '.');
    const char *wrapper = last - 1;
    wm_short_name plain;
    while (wrapper > name && *wrapper != '.') {
        wrapper--;
    }
    snprintf(plain.text, sizeof plain.text, "%.*s%s", (int)(wrapper - name), name, last);
    return wm_catalog_find(self->file, wm_text_of(plain.text)) != NULL;
}

static wm_status take_tensor(wm_adapter *self, const wm_tensor *tensor, wm_ledger *unknown)
{
    path module = unwrap(tensor->name);
    char *name = module.name.text;
    char *dot = strstr(name, ".lora_");
    wm_change *change;
    /* With its embeddings, PEFT saves a trained module twice more: as it is, and as it was. */
    if (wm_globs_match(GLOBS("*.modules_to_save.*", "*.original_module.*"), name) &&
        has_plain_form(self, tensor->name)) {
        return WM_STATUS_OK;
    }
    dot = dot ? dot : strstr(name, ".trainable_tokens_delta");
    if (!dot) {
        TRY(change_for(self, name, &change));
        change->was_trained = is_saved_module(self, name) || !wm_ends_with(name, ".weight");
        return put(self, &change->replacement, tensor);
    }
    const char *part = dot + 1;
    *dot = '\0';
    if (wm_globs_match(GLOBS("lora_[AB].weight", "lora_embedding_[AB]"), part)) {
        return take_factor(self, &module, part, tensor);
    }
    if (wm_globs_match(GLOBS("lora_magnitude_vector", "lora_magnitude_vector.weight"), part)) {
        TRY(change_to(self, name, "weight", &change));
        return put(self, &change->magnitudes, tensor);
    }
    if (strcmp(part, "lora_B.bias") == 0) {
        TRY(change_to(self, name, "bias", &change));
        TRY(wm_scale_change(self, name, change));
        return put(self, &change->addend, tensor);
    }
    if (strcmp(part, "trainable_tokens_delta") == 0) {
        return take_rows(self, name, tensor);
    }
    return wm_ledger_enter(unknown, tensor->name, self->error);
}

wm_status wm_read_peft(wm_adapter *self)
{
    wm_ledger unknown = {.catalog = self->catalog, .place = self->name};
    TRY(wm_read_peft_config(self));
    for (size_t i = 0; i < self->file->entries.count; i++) {
        TRY(take_tensor(self, self->file->entries.items[i].tensor, &unknown));
    }
    TRY(wm_ledger_settle(&unknown, &(wm_ruling){NULL, WM_CODE_UNMAPPED_TENSOR, UNKNOWN},
                         self->error));
    return check_changes(self);
}

/* ---- llama.cpp ---- */

static wm_status take_gguf_tensor(wm_adapter *self, const wm_tensor *tensor)
{
    wm_arena *arena = self->catalog->arena;
    wm_change *change;
    if (!wm_glob_matches("*.lora_[ab]", tensor->name) || tensor->rank < 2) {
        TRY(change_for(self, tensor->name, &change));
        return put(self, &change->replacement, tensor);
    }
    const char *name = wm_arena_copy(arena, tensor->name, tensor->name_size - strlen(".lora_a"));
    TRY_ALLOC(name, self->error);
    TRY(change_for(self, name, &change));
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
        return put(self, &change->b, tensor);
    }
    wm_tensor *transposed = NULL;
    if (change->form == WM_FORM_EMBEDDING) {
        TRY(wm_make_transpose(arena, tensor, (uint8_t[]){1, 0}, &transposed, self->error));
    }
    return put(self, &change->a, transposed ? transposed : tensor);
}

wm_status wm_read_gguf_adapter(wm_adapter *self)
{
    wm_value keys = wm_object_value(&self->file->metadata);
    const char *type = wm_value_string(wm_value_find(&keys, "adapter.type"));
    self->architecture = wm_value_string(wm_value_find(&keys, "general.architecture"));
    self->alpha = wm_value_float(wm_value_find(&keys, "adapter.lora.alpha"));
    if (!type || strcmp(type, "lora") != 0 || !self->architecture) {
        return FAIL(self->error, WM_ERR_FORMAT,
                    "%s is a GGUF, but no LoRA adapter. Give the model first, and its adapter as "
                    "--lora.",
                    self->name);
    }
    if (wm_value_find(&keys, "adapter.alora.invocation_tokens")) {
        return FAIL(self->error, WM_ERR_UNSUPPORTED,
                    "%s is an activated LoRA, which acts only after certain tokens, and cannot be "
                    "merged. Give it to llama.cpp beside its base.",
                    self->name);
    }
    for (size_t i = 0; i < self->file->entries.count; i++) {
        TRY(take_gguf_tensor(self, self->file->entries.items[i].tensor));
    }
    return check_changes(self);
}
