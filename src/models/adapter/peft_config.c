/* PEFT's adapter_config.json. Each key is used, known to be harmless, or refused. */
#include <math.h>

#include "adapter/changes.h"
#include "catalog/layer_name.h"
#include "family/conventions.h"

#define GROUPED "grouped_by_expert"
#define UNSLOTH_DETAIL "unsloth_fused_expert_lora"
#define WITH_PEFT "Merge it with PEFT's merge_and_unload(), if that can."

static const char *const used[] = {"peft_type",
                                   "r",
                                   "lora_alpha",
                                   "rank_pattern",
                                   "alpha_pattern",
                                   "use_rslora",
                                   "use_dora",
                                   "fan_in_fan_out",
                                   "target_modules",
                                   "exclude_modules",
                                   "layers_to_transform",
                                   "layers_pattern",
                                   "modules_to_save",
                                   "target_parameters",
                                   "trainable_token_indices",
                                   "ensure_weight_tying",
                                   "init_lora_weights",
                                   "lora_bias",
                                   "task_type",
                                   "auto_mapping",
                                   "base_model_name_or_path",
                                   "lora_B_layout",
                                   UNSLOTH_DETAIL,
                                   NULL};
/* These are implied by the tensors, or affect only training. ms-swift adds the last three. */
static const char *const harmless[] = {"*modules_to_tie",
                                       "bias",
                                       "lora_dropout",
                                       "inference_mode",
                                       "revision",
                                       "peft_version",
                                       "runtime_config",
                                       "megatron_*",
                                       "qalora_group_size",
                                       "loftq_config",
                                       "eva_config",
                                       "corda_config",
                                       "astra_config",
                                       "lora_ga_config",
                                       "velora_config",
                                       "merge_weights",
                                       "unsloth_training_method",
                                       "lora_dtype",
                                       "lorap_lr_ratio",
                                       "lorap_emb_lr",
                                       NULL};
static const char *const other_methods[] = {"alora_invocation_tokens",
                                            "invocation_string",
                                            "use_qalora",
                                            "layer_replication",
                                            "use_bdlora",
                                            "arrow_config",
                                            "monteclora_config",
                                            "kasa_config",
                                            "enable_lora",
                                            NULL};
static const wm_ledger_rule rules[] = {
    {used, WM_CODE_HARMLESS, NULL},
    {harmless, WM_CODE_HARMLESS, NULL},
    {other_methods, WM_CODE_ADAPTER_VARIANT,
     "a variant of LoRA that weightmap does not apply. " WITH_PEFT},
    {NULL, WM_CODE_UNKNOWN_ADAPTER_SETTING, WM_UNKNOWN_SETTING},
};

static const wm_value *setting(const wm_adapter *self, const char *key)
{
    return wm_value_find(self->config, key);
}

static bool is_list(const wm_value *value)
{
    return wm_value_type_of(value) == WM_VALUE_ARRAY;
}

/* Other initialisations, such as PiSSA, modify the base, which PEFT repeats on every load. */
static wm_status check_initialisation(const wm_adapter *self)
{
    const char *init = wm_value_string(setting(self, "init_lora_weights"));
    if (!init ||
        wm_globs_match(GLOBS("[Gg]aussian", "eva", "orthogonal", "[Mm]i[Cc][Aa]", "nora"), init)) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(
        self->catalog, WM_CODE_ADAPTER_VARIANT, self->error,
        "%s has the init_lora_weights '%.40s', which also changes the base. Save it as plain "
        "LoRA, with PEFT's path_initial_model_for_weight_conversion; or, if the base has "
        "that change, set the key to true.",
        self->config_file, init);
}

static wm_status read_names(wm_adapter *self)
{
    wm_arena *arena = self->catalog->arena;
    wm_error *error = self->error;
    TRY(wm_targets_read(&self->modules, arena, setting(self, "target_modules"), error));
    TRY(wm_targets_read(&self->excluded, arena, setting(self, "exclude_modules"), error));
    TRY(wm_targets_read(&self->parameters, arena, setting(self, "target_parameters"), error));
    for (size_t i = 0; i < self->parameters.endings.count; i++) {
        wm_text last = wm_text_of(wm_last_segment(self->parameters.endings.items[i].data));
        TRY_ALLOC(wm_name_set_put(&self->parameter_names, arena, last), error);
    }
    TRY(wm_patterns_read(&self->ranks, arena, setting(self, "rank_pattern"), error));
    return wm_patterns_read(&self->alphas, arena, setting(self, "alpha_pattern"), error);
}

wm_status wm_read_peft_config(wm_adapter *self)
{
    const char *method = wm_value_string(setting(self, "peft_type"));
    bool is_verls = wm_ends_with(self->config_file, "lora_train_meta.json");
    if (!is_verls && (!method || strcmp(method, "LORA") != 0)) {
        return wm_catalog_diagnose(
            self->catalog, WM_CODE_ADAPTER_VARIANT, self->error,
            "%s has the peft_type %.40s, and weightmap applies only LORA. " WITH_PEFT,
            self->config_file, method ? method : "null");
    }
    TRY(wm_check_adapter_settings(self, self->config, rules));
    TRY(read_names(self));
    const wm_value *alpha = setting(self, "lora_alpha");
    self->alpha = alpha ? wm_value_float(alpha) : 8;
    self->is_dora = wm_value_flag(setting(self, "use_dora"), false);
    self->is_transposed = wm_value_flag(setting(self, "fan_in_fan_out"), false);
    self->keeps_head_tied = wm_value_flag(setting(self, "ensure_weight_tying"), false);
    return check_initialisation(self);
}

wm_status wm_scale_change(const wm_adapter *self, const char *key, wm_change *change)
{
    const wm_value eight = wm_int_value(8);
    const wm_value *usual_rank = setting(self, "r");
    const wm_value *usual_alpha = setting(self, "lora_alpha");
    double rank;
    double alpha;
    TRY(wm_module_setting(self, &self->ranks, usual_rank ? usual_rank : &eight, "r", key, &rank));
    TRY(wm_module_setting(self, &self->alphas, usual_alpha ? usual_alpha : &eight, "lora_alpha",
                          key, &alpha));
    bool is_rslora = wm_value_flag(setting(self, "use_rslora"), false);
    change->rank = (int64_t)rank;
    if (rank >= 1) {
        change->scale = self->scale * alpha / (is_rslora ? sqrt(rank) : rank);
    }
    return WM_STATUS_OK;
}

/* ---- The modules that the config targets ---- */

static bool is_in_saved_module(const wm_adapter *self, const char *name, bool by_segments)
{
    const wm_value *modules = setting(self, "modules_to_save");
    for (size_t i = 0; is_list(modules) && i < modules->count; i++) {
        const char *module = wm_value_string(&modules->as.items[i]);
        for (const char *at = name; module && *module && (at = strstr(at, module)); at++) {
            if (at[strlen(module)] == '.' && (!by_segments || at == name || at[-1] == '.')) {
                return true;
            }
        }
    }
    return false;
}

/* Older releases of PEFT took "norm" to mean input_layernorm too. */
bool wm_is_saved_whole(const wm_adapter *self, const char *name)
{
    return is_in_saved_module(self, name, false);
}

static bool is_in_chosen_layer(const wm_adapter *self, const char *name)
{
    wm_value layers = wm_as_list(setting(self, "layers_to_transform"));
    wm_value stacks = wm_as_list(setting(self, "layers_pattern"));
    wm_layer_name_parts parts;
    if (!layers.count) {
        return true;
    }
    if (!wm_parse_layer_name(name, NULL, &parts)) {
        return false;
    }
    bool is_in_stack = !stacks.count;
    for (size_t i = 0; !is_in_stack && i < stacks.count; i++) {
        const char *stack = wm_value_string(&stacks.as.items[i]);
        is_in_stack = stack && wm_text_ends((wm_text){name, parts.stack_size}, stack);
    }
    for (size_t i = 0; is_in_stack && i < layers.count; i++) {
        if (wm_value_uint(&layers.as.items[i]) == parts.number) {
            return true;
        }
    }
    return false;
}

bool wm_peft_declares(const wm_adapter *self, const char *name, bool is_matrix,
                      bool is_in_other_layers)
{
    if (is_in_saved_module(self, name, true) ||
        wm_targets_match(&self->parameters, name) == WM_MATCH_YES) {
        return true;
    }
    if (!is_matrix || !wm_ends_with(name, ".weight")) {
        return false;
    }
    wm_short_name module = {""};
    memcpy(module.text, name,
           (size_t)wm_min(strlen(name) - strlen(".weight"), sizeof module.text - 1));
    const char *regex = self->modules.regex;
    wm_match match = wm_targets_match(&self->modules, module.text);
    if (wm_targets_match(&self->excluded, module.text)) {
        return false;
    }
    /* A regex without a digit is assumed to match the same modules in every layer. */
    if (regex && (wm_equal_ignoring_case(regex, "all-linear") ||
                  (match == WM_MATCH_UNKNOWN && !strpbrk(regex, "0123456789")))) {
        return is_in_other_layers;
    }
    return match == WM_MATCH_YES && (regex || is_in_chosen_layer(self, name));
}

/* ---- Unsloth's experts ---- */

static bool was_grouped_unrecorded(const wm_adapter *self)
{
    return wm_find_flag(setting(self, "auto_mapping"), "unsloth_fixed", false) &&
           self->model_type && wm_unsloth_grouped_experts(self->model_type);
}

static wm_status check_layout(const wm_adapter *self, const char *key, const wm_value *layout,
                              const char *const *known)
{
    const char *text = wm_value_string(layout) ? wm_value_string(layout) : "";
    if (!wm_value_type_of(layout) || wm_globs_match(known, text)) {
        return WM_STATUS_OK;
    }
    return wm_catalog_diagnose(
        self->catalog, WM_CODE_ADAPTER_VARIANT, self->error,
        "%s has the %s '%.40s', which weightmap cannot follow. Merge it with "
        "Unsloth.",
        self->config_file, key, text);
}

wm_status wm_is_grouped_by_expert(const wm_adapter *self, const wm_change *change, bool *is_grouped)
{
    const char *parameter = wm_last_segment(change->name);
    const wm_value *record = self->config;
    if (!setting(self, UNSLOTH_DETAIL) && !setting(self, "lora_B_layout")) {
        record = setting(self, "auto_mapping");
    }
    const wm_value *detail = wm_value_find(record, UNSLOTH_DETAIL);
    const wm_value *parameters = wm_value_find(detail, "parameters");
    const wm_value *layout =
        wm_value_find(parameters ? wm_value_find(parameters, parameter) : record, "lora_B_layout");
    TRY(check_layout(self, "lora_A_layout", wm_value_find(detail, "lora_A_layout"),
                     GLOBS(GROUPED)));
    TRY(check_layout(self, "lora_B_layout", layout, GLOBS(GROUPED, "rank_major")));
    if (wm_value_string(layout)) {
        *is_grouped = strcmp(wm_value_string(layout), GROUPED) == 0;
    } else {
        *is_grouped = !parameters && was_grouped_unrecorded(self);
    }
    /* Unsloth left any other parameter to PEFT. */
    *is_grouped &= wm_is_expert_stack(parameter);
    return WM_STATUS_OK;
}
