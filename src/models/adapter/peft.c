/* PEFT's tensors, as changes. For a module M of the base, PEFT has after "base_model.model.":
 *
 *     M.lora_A.weight, M.lora_B.weight          the factors; M.lora_B.bias adds to the bias
 *     M.lora_embedding_A, M.lora_embedding_B    those of an embedding
 *     M.lora_magnitude_vector                   DoRA's magnitudes
 *     M.token_adapter.trainable_tokens_delta    some rows of an embedding
 *     anything else                             a tensor to use in place of the base's
 *
 * ".base_layer" leads into a wrapped module. A whole PeftModel's state dict has the base's tensors
 * too, and after each part of an adapter that adapter's name, such as "default". */
#include <stdio.h>

#include "adapter/changes.h"

typedef struct path {
    wm_short_name name; /* without the wrappers and the adapter's name */
    size_t depth;       /* how many wrappers were ".base_layer" */
    bool is_trained;    /* it is the copy that modules_to_save makes */
    bool is_original;   /* it is the module that this copy was made from */
} path;

static bool takes_adapter_name(wm_text segment)
{
    return wm_text_starts(segment, "lora_") || wm_text_starts(segment, "trainable_tokens_");
}

static path unwrap(const char *name)
{
    static const char *const wrappers[] = {"base_layer.",
                                           "token_adapter.",
                                           "_orig_mod.",
                                           "_checkpoint_wrapped_module.",
                                           "_fsdp_wrapped_module.",
                                           "modules_to_save.",
                                           "original_module."};
    path found = {.name = {""}};
    size_t size = 0;
    wm_text previous = wm_text_of("");
    name += wm_starts_with(name, WM_PEFT_ROOT) ? strlen(WM_PEFT_ROOT) : 0;
    while (*name) {
        wm_text segment = {name, strcspn(name, ".")};
        bool is_leaf = strcmp(name, "weight") == 0 || strcmp(name, "bias") == 0;
        bool is_dropped = (takes_adapter_name(previous) && !is_leaf) ||
                          (wm_text_is(previous, "modules_to_save") && name[segment.size]);
        for (size_t i = 0; i < COUNT_OF(wrappers); i++) {
            is_dropped |= wm_starts_with(name, wrappers[i]);
        }
        found.depth += wm_text_is(segment, "base_layer");
        found.is_trained |= wm_text_is(segment, "modules_to_save");
        found.is_original |= wm_text_is(segment, "original_module");
        if (!is_dropped && size + segment.size + 1 < sizeof found.name.text) {
            size += (size_t)snprintf(found.name.text + size, sizeof found.name.text - size,
                                     "%s%.*s", size ? "." : "", (int)segment.size, name);
        }
        previous = segment;
        name += segment.size + (name[segment.size] == '.');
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

/* A target_parameters entry such as "down_proj" matches in any module. But PEFT never wraps both a
 * module and its parameters, and only experts have parameters of such names. */
static bool takes_bare_targets(const wm_adapter *self, const char *module)
{
    if (wm_targets_match(&self->modules, module) == WM_MATCH_YES) {
        return false;
    }
    if (wm_ends_with(module, "experts")) {
        return true;
    }
    bool is_router = wm_globs_match(GLOBS("gate", "router"), wm_last_segment(module));
    return wm_value_find(self->config, "target_modules") && !self->modules.regex && !is_router;
}

/* Gives the full name of the module's parameter that the factors are for, or NULL if they are for
 * the module itself. Two parameters' wrappers are nested, with the down projection's outside. */
static wm_status find_parameter(const wm_adapter *self, const path *module, const char **parameter)
{
    const char *found[2] = {NULL, NULL};
    *parameter = NULL;
    for (size_t i = 0; i < self->parameter_names.count; i++) {
        wm_text last = self->parameter_names.items[i];
        const char *name =
            wm_arena_format(self->catalog->arena, "%s.%s", module->name.text, last.data);
        TRY_ALLOC(name, self->error);
        bool is_bare = wm_name_set_has(&self->parameters.endings, last);
        if (is_bare ? !takes_bare_targets(self, module->name.text)
                    : !wm_targets_match(&self->parameters, name)) {
            continue;
        }
        const char **place = &found[!strstr(last.data, "down") && !strstr(last.data, "output")];
        if (*place) {
            return wm_catalog_diagnose(
                self->catalog, WM_CODE_ADAPTER_VARIANT, self->error,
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
    return wm_change_for(self, name, change);
}

static wm_status take_factor(wm_adapter *self, const path *module, const char *part,
                             const wm_tensor *tensor)
{
    const char *parameter;
    wm_change *change;
    TRY(find_parameter(self, module, &parameter));
    if (parameter) {
        TRY(wm_change_for(self, parameter, &change));
        change->form = WM_FORM_PARAMETER;
    } else {
        TRY(change_to(self, module->name.text, "weight", &change));
        change->form = strstr(part, "embedding") ? WM_FORM_EMBEDDING : WM_FORM_LINEAR;
    }
    if (strchr(part, 'B')) {
        /* Unsloth saves B as [outputs, experts, rank] where PEFT would misread its columns. */
        if (parameter && tensor->rank == 3) {
            wm_tensor *flat;
            TRY(wm_make_merged(self->catalog->arena, tensor, 1, &flat, self->error));
            tensor = flat;
        }
        return wm_put_part(self, &change->b, tensor);
    }
    TRY(wm_scale_change(self, parameter ? parameter : module->name.text, change));
    return wm_put_part(self, &change->a, tensor);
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
    return wm_put_part(self, &change->rows, tensor);
}

/* With save_embedding_layers, PEFT saves a trained module three times: under its own name, as the
 * trained copy, and as the original. */
static wm_status take_whole(wm_adapter *self, const path *found, const wm_tensor *tensor)
{
    const char *name = found->name.text;
    wm_change *change;
    if (found->is_original) {
        return WM_STATUS_OK;
    }
    TRY(wm_change_for(self, name, &change));
    bool is_repeat = change->replacement &&
                     (found->is_trained || strstr(change->replacement->name, ".modules_to_save."));
    change->was_trained |=
        found->is_trained || wm_is_saved_whole(self, name) || !wm_ends_with(name, ".weight");
    if (is_repeat && !(found->is_trained && unwrap(change->replacement->name).is_trained)) {
        return WM_STATUS_OK;
    }
    return wm_put_part(self, &change->replacement, tensor);
}

static char *find_part(char *name)
{
    char *dot = strstr(name, ".lora_");
    return dot ? dot : strstr(name, ".trainable_tokens_");
}

static wm_status take_tensor(wm_adapter *self, const wm_tensor *tensor, wm_ledger *unknown)
{
    path module = unwrap(tensor->name);
    char *name = module.name.text;
    char *dot = find_part(name);
    wm_change *change;
    if (!dot) {
        return take_whole(self, &module, tensor);
    }
    const char *part = dot + 1;
    *dot = '\0';
    if (wm_globs_match(GLOBS("lora_[AB].weight", "lora_embedding_[AB]"), part)) {
        return take_factor(self, &module, part, tensor);
    }
    if (wm_globs_match(GLOBS("lora_magnitude_vector", "lora_magnitude_vector.weight"), part)) {
        TRY(change_to(self, name, "weight", &change));
        return wm_put_part(self, &change->magnitudes, tensor);
    }
    if (strcmp(part, "lora_B.bias") == 0) {
        TRY(change_to(self, name, "bias", &change));
        TRY(wm_scale_change(self, name, change));
        return wm_put_part(self, &change->addend, tensor);
    }
    if (strcmp(part, "trainable_tokens_delta") == 0) {
        return take_rows(self, name, tensor);
    }
    /* The first compresses activations in training, and the second is a copy of the base's rows. */
    if (wm_globs_match(GLOBS("lora_velora_embed", "trainable_tokens_original"), part)) {
        return WM_STATUS_OK;
    }
    return wm_ledger_enter(unknown, tensor->name, self->error);
}

wm_status wm_read_peft(wm_adapter *self, wm_ledger *unknown)
{
    TRY(wm_read_peft_config(self));
    for (size_t i = 0; i < self->file->entries.count; i++) {
        TRY(take_tensor(self, self->file->entries.items[i].tensor, unknown));
    }
    return WM_STATUS_OK;
}

wm_status wm_split_peft_model(wm_catalog *model, wm_catalog *adapter, wm_error *error)
{
    size_t count = model->entries.count;
    model->entries.count = 0;
    for (size_t i = 0; i < count; i++) {
        wm_tensor *tensor = model->entries.items[i].tensor;
        path found = unwrap(tensor->name);
        if (found.is_trained || find_part(found.name.text)) {
            TRY(wm_catalog_append(adapter, tensor, error));
        } else {
            TRY(wm_tensor_rename(model->arena, tensor, wm_text_of(found.name.text), error));
            TRY(wm_catalog_append(model, tensor, error));
        }
    }
    model->thinned = true;
    TRY(wm_catalog_sort(model, error));
    wm_catalog_repair_ties(model);
    return wm_catalog_index(adapter, error);
}
