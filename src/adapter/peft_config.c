/* PEFT's adapter_config.json. Each key is used, known to be harmless, or reported. */
#include <math.h>

#include "adapter/changes.h"
#include "model/sidecar.h"
#include "syntax/regex.h"

#define CONFIG "adapter_config.json"
#define WITH_PEFT "Merge it with PEFT's merge_and_unload(), if that can."

static const char *const used[] = {"peft_type",
                                   "r",
                                   "lora_alpha",
                                   "rank_pattern",
                                   "alpha_pattern",
                                   "use_rslora",
                                   "use_dora",
                                   "fan_in_fan_out",
                                   "modules_to_save",
                                   "target_parameters",
                                   "trainable_token_indices",
                                   "ensure_weight_tying",
                                   "init_lora_weights",
                                   NULL};
/* These choose the layers, which the tensors tell as well, or bear only on training. */
static const char *const harmless[] = {"target_modules*",
                                       "exclude_modules",
                                       "layers_to_transform",
                                       "layers_pattern",
                                       "modules_to_tie",
                                       "bias",
                                       "lora_bias",
                                       "lora_dropout",
                                       "task_type",
                                       "inference_mode",
                                       "auto_mapping",
                                       "base_model_name_or_path",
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
static const wm_ruling rulings[] = {
    {used, WM_CODE_HARMLESS, NULL},
    {harmless, WM_CODE_HARMLESS, NULL},
    {other_methods, WM_CODE_ADAPTER_VARIANT,
     "a variant of LoRA that weightmap does not apply. " WITH_PEFT},
    {NULL, WM_CODE_UNKNOWN_ADAPTER_SETTING, "which is not known, and is taken to change nothing"},
};

/* The other ways to begin change the base, and PEFT does that again whenever it loads the adapter.
 */
static wm_status check_beginning(const wm_adapter *self, const char *file)
{
    const char *way = wm_value_string(wm_value_find(self->config, "init_lora_weights"));
    if (!way || wm_globs_match(GLOBS("[Gg]aussian", "eva", "orthogonal"), way)) {
        return WM_STATUS_OK;
    }
    return FAIL(
        self->error, WM_ERR_UNSUPPORTED,
        "%s has the init_lora_weights '%.40s', which also changes the base. Save it as plain "
        "LoRA, with PEFT's path_initial_model_for_weight_conversion; or, if the base has "
        "that change, set the key to true.",
        file, way);
}

wm_status wm_read_peft_config(wm_adapter *self)
{
    wm_settings place = *self->file->settings;
    place.owner = self->catalog->settings->owner;
    TRY(wm_sidecar_settings(&place, self->catalog->arena, CONFIG, &self->config, self->error));
    if (wm_value_type_of(self->config) != WM_VALUE_OBJECT) {
        return FAIL(self->error, WM_ERR_INCOMPLETE,
                    "%s has no " CONFIG
                    " beside it, so it is no adapter of PEFT's, or its scale is "
                    "unknown. Name the folder that save_pretrained() wrote.",
                    self->name);
    }
    const char *file = wm_path_join(self->catalog->arena, place.folder, CONFIG);
    const char *method = wm_value_string(wm_value_find(self->config, "peft_type"));
    TRY_ALLOC(file, self->error);
    if (!method || strcmp(method, "LORA") != 0) {
        return FAIL(self->error, WM_ERR_UNSUPPORTED,
                    "%s has the peft_type %.40s, and weightmap applies only LORA. " WITH_PEFT, file,
                    method ? method : "null");
    }
    wm_ledger ledger = {.catalog = self->catalog, .place = file};
    TRY(wm_ledger_enter_settings(&ledger, self->config, self->error));
    TRY(wm_ledger_settle(&ledger, rulings, self->error));
    const wm_value *alpha = wm_value_find(self->config, "lora_alpha");
    self->alpha = alpha ? wm_value_float(alpha) : 8;
    self->is_transposed = wm_value_flag(wm_value_find(self->config, "fan_in_fan_out"), false);
    self->keeps_ends_tied =
        wm_value_flag(wm_value_find(self->config, "ensure_weight_tying"), false) &&
        !wm_value_flag(wm_value_find(self->config, "use_dora"), false);
    return check_beginning(self, file);
}

/* The first pattern that matches the key from the start of any segment gives the value. */
static wm_status look_up(const wm_adapter *self, const char *patterns, const char *usual,
                         const char *key, double *number)
{
    const wm_value *table = wm_value_find(self->config, patterns);
    const wm_value *value = NULL;
    for (size_t i = 0; !value && wm_value_key(table, i); i++) {
        const char *pattern = wm_value_key(table, i);
        for (size_t at = 0; !value && key[at]; at++) {
            wm_match match = WM_MATCH_NO;
            if (!at || key[at - 1] == '.') {
                match = wm_regex_matches(pattern, key, at);
            }
            if (match == WM_MATCH_UNKNOWN) {
                return FAIL(self->error, WM_ERR_UNSUPPORTED,
                            "the %s of %s has '%.200s', which is beyond the regular expressions "
                            "that weightmap knows. List the modules by name there.",
                            patterns, self->name, pattern);
            }
            value = match ? &table->as.members[i].value : NULL;
        }
    }
    value = value ? value : wm_value_find(self->config, usual);
    *number = value ? wm_value_float(value) : 8;
    bool is_number = !value || value->type == WM_VALUE_INT || value->type == WM_VALUE_FLOAT;
    if (is_number && fabs(*number) < 1e9) {
        return WM_STATUS_OK;
    }
    return FAIL(self->error, WM_ERR_FORMAT,
                "the " CONFIG " of %s has no usable %s for %.200s. Correct that file.", self->name,
                usual, key);
}

wm_status wm_scale_change(const wm_adapter *self, const char *key, wm_change *change)
{
    double rank;
    double alpha;
    TRY(look_up(self, "rank_pattern", "r", key, &rank));
    TRY(look_up(self, "alpha_pattern", "lora_alpha", key, &alpha));
    bool is_stabilised = wm_value_flag(wm_value_find(self->config, "use_rslora"), false);
    change->rank = (int64_t)rank;
    if (rank >= 1) {
        change->scale = self->scale * alpha / (is_stabilised ? sqrt(rank) : rank);
    }
    return WM_STATUS_OK;
}
