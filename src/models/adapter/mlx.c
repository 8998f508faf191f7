/* mlx-lm's adapters. For a module M of the base, adapters.safetensors has:
 *
 *     M.lora_a, M.lora_b    [inputs, rank] and [rank, outputs], where an embedding's inputs are
 *                           tokens; stacked, [experts, rank, inputs] and [experts, outputs, rank]
 *     M.m                   DoRA's magnitudes
 *
 * Its adapter_config.json has every option of the training run. */
#include "adapter/changes.h"
#include "catalog/layer_name.h"
#include "family/conventions.h"

#define STACK ".switch_mlp."

static const char *const used[] = {"fine_tune_type",
                                   "lora_parameters",
                                   "num_layers",
                                   "lora_layers",
                                   "model",
                                   "base_model_name_or_path",
                                   "use_dora",
                                   "unsloth_mlx_lora_module_scales",
                                   NULL};
static const char *const for_training[] = {"adapter_path",
                                           "batch_size",
                                           "clear_cache_threshold",
                                           "config",
                                           "data",
                                           "grad_*",
                                           "hf_dataset",
                                           "iters",
                                           "learning_rate",
                                           "lr_schedule",
                                           "mask_prompt",
                                           "max_seq_length",
                                           "optimizer*",
                                           "project_name",
                                           "report_to",
                                           "resume_adapter_file",
                                           "save_every",
                                           "seed",
                                           "steps_per_*",
                                           "test*",
                                           "train",
                                           "trust_remote_code",
                                           "val_batches",
                                           "wandb",
                                           NULL};
/* Unsloth repeats some settings under other names, and describes the base that it loaded. */
static const char *const from_unsloth[] = {"peft_type",
                                           "rank",
                                           "scale",
                                           "dropout",
                                           "base_*",
                                           "requires_unsloth_mlx_runtime_quantization",
                                           "unsloth_mlx_lora_module_paths",
                                           "unsloth_mlx_lora_module_ranks",
                                           "unsloth_mlx_requires_unsloth_loader",
                                           "unsloth_peft_converted",
                                           "unsloth_training_method",
                                           NULL};
static const wm_ledger_rule rules[] = {
    {used, WM_CODE_HARMLESS, NULL},
    {for_training, WM_CODE_HARMLESS, NULL},
    {from_unsloth, WM_CODE_HARMLESS, NULL},
    {NULL, WM_CODE_UNKNOWN_ADAPTER_SETTING, WM_UNKNOWN_SETTING},
};
/* `alpha` is left from older configs, and mlx-lm does not read it. */
static const char *const parameters_known[] = {"rank", "scale", "dropout", "keys", "alpha", NULL};
static const wm_ledger_rule parameter_rules[] = {
    {parameters_known, WM_CODE_HARMLESS, NULL},
    {NULL, WM_CODE_UNKNOWN_ADAPTER_SETTING, WM_UNKNOWN_SETTING},
};

static wm_status read_config(wm_adapter *self)
{
    const char *type = wm_find_string(self->config, "fine_tune_type");
    if (type && strcmp(type, "lora") != 0 && strcmp(type, "dora") != 0) {
        return wm_catalog_diagnose(self->catalog, WM_CODE_ADAPTER_VARIANT, self->error,
                                   "%s has the fine_tune_type %.40s, and weightmap applies only "
                                   "lora and dora. Merge it with mlx_lm.fuse.",
                                   self->config_file, type);
    }
    self->is_dora =
        (type && strcmp(type, "dora") == 0) || wm_find_flag(self->config, "use_dora", false);
    /* mlx-lm runs a tied head through the embedding's module, so it shares the factors. */
    self->keeps_head_tied = true;
    TRY(wm_check_adapter_settings(self, self->config, rules));
    TRY(wm_check_adapter_settings(self, wm_value_find(self->config, "lora_parameters"),
                                  parameter_rules));
    return wm_patterns_read(&self->alphas, self->catalog->arena,
                            wm_value_find(self->config, "unsloth_mlx_lora_module_scales"),
                            self->error);
}

bool wm_mlx_declares(const wm_adapter *self, uint64_t layer, uint64_t depth)
{
    const wm_value *last = wm_value_find(self->config, "num_layers");
    last = last ? last : wm_value_find(self->config, "lora_layers");
    return last && depth && (wm_value_int(last) <= 0 || depth - layer <= wm_value_uint(last));
}

static wm_status take_factor(wm_adapter *self, const char *module, const char *name, bool is_a,
                             const wm_tensor *tensor)
{
    const wm_value *parameters = wm_value_find(self->config, "lora_parameters");
    wm_change *change;
    double scale;
    TRY(wm_change_for(self, name, &change));
    TRY(wm_module_setting(self, &self->alphas, wm_value_find(parameters, "scale"), "scale", module,
                          &scale));
    change->scale = self->scale * scale;
    change->form = WM_FORM_PARAMETER;
    if (tensor->rank == 2 && wm_is_embedding_name(wm_last_segment(module))) {
        is_a = !is_a;
    } else if (tensor->rank == 2) {
        wm_tensor *transposed;
        TRY(wm_make_transpose(self->catalog->arena, tensor, (uint8_t[]){1, 0}, &transposed,
                              self->error));
        tensor = transposed;
        change->form = WM_FORM_LINEAR;
    }
    if (is_a) {
        return wm_put_part(self, &change->a, tensor);
    }
    change->rank = tensor->rank ? tensor->shape[tensor->rank - 1] : 0;
    return wm_put_part(self, &change->b, tensor);
}

static wm_status take_tensor(wm_adapter *self, const wm_tensor *tensor, wm_ledger *unknown)
{
    wm_arena *arena = self->catalog->arena;
    const char *part = wm_last_segment(tensor->name);
    if (part == tensor->name || !wm_globs_match(GLOBS("lora_[ab]", "m"), part)) {
        return wm_ledger_enter(unknown, tensor->name, self->error);
    }
    const char *module = wm_arena_copy(arena, tensor->name, (size_t)(part - 1 - tensor->name));
    const char *name = module ? wm_arena_format(arena, "%s.weight", module) : NULL;
    TRY_ALLOC(name, self->error);
    if (strcmp(part, "m") != 0) {
        return take_factor(self, module, name, wm_ends_with(part, "a"), tensor);
    }
    wm_change *change;
    TRY(wm_change_for(self, name, &change));
    return wm_put_part(self, &change->magnitudes, tensor);
}

wm_status wm_read_mlx(wm_adapter *self, wm_ledger *unknown)
{
    TRY(read_config(self));
    for (size_t i = 0; i < self->file->entries.count; i++) {
        TRY(take_tensor(self, self->file->entries.items[i].tensor, unknown));
    }
    return WM_STATUS_OK;
}

/* ---- Experts ---- */

static wm_status add_expert(wm_adapter *self, const wm_change *stack, int64_t expert)
{
    wm_arena *arena = self->catalog->arena;
    const char *mark = strstr(stack->name, STACK);
    const char *name = wm_arena_format(arena, "%.*s.experts.%" PRId64 ".%s",
                                       (int)(mark - stack->name), stack->name, expert,
                                       wm_expert_matrix_name(stack->name, mark + strlen(STACK)));
    wm_slice index = {.kind = WM_SLICE_INDEX, .start = expert};
    wm_tensor *a;
    wm_tensor *b;
    wm_change *change;
    TRY_ALLOC(name, self->error);
    TRY(wm_make_slice(arena, stack->a, &index, 1, &a, self->error));
    TRY(wm_make_slice(arena, stack->b, &index, 1, &b, self->error));
    TRY(wm_change_for(self, name, &change));
    change->form = WM_FORM_PARAMETER;
    change->rank = stack->rank;
    change->scale = stack->scale;
    TRY(wm_put_part(self, &change->a, a));
    return wm_put_part(self, &change->b, b);
}

wm_status wm_unstack_mlx_experts(wm_adapter *self, const wm_catalog *base)
{
    if (!self->is_mlx || wm_catalog_any_matches(base, "*" STACK "*")) {
        return WM_STATUS_OK;
    }
    for (size_t i = 0, count = self->changes.count; i < count; i++) {
        wm_change stack = self->changes.items[i];
        if (stack.a->rank != 3 || !strstr(stack.name, STACK)) {
            continue;
        }
        TRY(wm_catalog_limit(self->catalog, WM_LIMIT_TENSORS,
                             self->changes.count + (uint64_t)stack.a->shape[0], self->name,
                             self->error));
        for (int64_t expert = 0; expert < stack.a->shape[0]; expert++) {
            TRY(add_expert(self, &stack, expert));
        }
        self->changes.items[i].is_done = true;
    }
    return WM_STATUS_OK;
}
