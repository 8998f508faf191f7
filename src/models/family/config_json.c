/* Takes settings from config.json, as transformers would. */
#include "catalog/sidecar.h"
#include "family/reading.h"

static const char *const type_names[] = {
    [WM_VALUE_BOOL] = "true or false", [WM_VALUE_INT] = "a number", [WM_VALUE_FLOAT] = "a number",
    [WM_VALUE_STRING] = "a string",    [WM_VALUE_ARRAY] = "a list", [WM_VALUE_OBJECT] = "an object",
};

/* Whether a value has its default's type. A list of per-layer sizes passes for a number. */
static bool has_type_of(const wm_value *value, const wm_value *usual)
{
    if (!usual->type || !value->type || value->type == usual->type) {
        return true;
    }
    if (usual->type == WM_VALUE_BOOL) {
        return value->type == WM_VALUE_INT;
    }
    bool is_number = value->type >= WM_VALUE_INT && value->type <= WM_VALUE_FLOAT;
    return usual->type <= WM_VALUE_FLOAT && (is_number || value->type == WM_VALUE_ARRAY);
}

/* NULL if the config lacks the setting. */
static const wm_value *find_given(const wm_config *self, const char *setting, const char **name)
{
    const wm_setting_aliases *aliases = wm_aliases_of(self, setting);
    *name = setting;
    if (aliases) {
        const wm_value *found = NULL;
        for (size_t i = 0; i < COUNT_OF(aliases->names) && aliases->names[i]; i++) {
            const wm_value *value = wm_value_find(self->given, aliases->names[i]);
            if (value && !wm_value_type_of(found)) {
                *name = aliases->names[i];
                found = value;
            }
        }
        return found;
    }
    /* The outer config has precedence for tie_word_embeddings and the token ids. */
    const wm_value *outer = wm_value_find(self->whole, setting);
    bool is_wrappers =
        strcmp(setting, "tie_word_embeddings") == 0 || wm_ends_with(setting, "_token_id");
    return is_wrappers && wm_value_type_of(outer) ? outer : wm_value_find(self->given, setting);
}

static void take_setting(wm_config *self, const wm_member *usual)
{
    const char *name;
    const wm_value *value = find_given(self, usual->key, &name);
    if (value && !has_type_of(value, &usual->value)) {
        wm_config_fail(self, WM_ERR_FORMAT, "the %s of %s is not %s. Correct it.", name, self->file,
                       type_names[usual->value.type]);
    }
    if (value && !value->type && usual->value.type == WM_VALUE_BOOL) {
        wm_set(self, usual->key, wm_bool_value(false));
    } else if (!value || (!value->type && !wm_is_nullable(self, usual->key))) {
        wm_set(self, usual->key, usual->value);
    } else {
        wm_set(self, usual->key, *value);
    }
}

wm_status wm_take_settings(wm_config *self, wm_error *error)
{
    wm_members defaults = {0};
    TRY(wm_gather_defaults(self, &defaults, error));
    wm_start_hparams(self);
    for (size_t i = 0; i < defaults.count; i++) {
        take_setting(self, &defaults.items[i]);
    }
    return wm_take_rope_settings(self, error);
}

static bool is_marked_as(const wm_config *self, const wm_family *family)
{
    const char *class = wm_class_of(self->whole);
    if (family->flags & WM_FAMILY_BY_CLASS) {
        return class && strcmp(class, family->class_name) == 0;
    }
    return family->marker && wm_find_flag(self->whole, family->marker, false);
}

static const wm_family *find_marked(const wm_config *self)
{
    for (const wm_family *const *family = wm_families; self->name && *family; family++) {
        if (strcmp((*family)->model_type, self->name) == 0 && is_marked_as(self, *family)) {
            return *family;
        }
    }
    return wm_find_family(self->name);
}

wm_status wm_read_config_json(wm_config *self, wm_error *error)
{
    const wm_settings *place = self->catalog->settings;
    TRY(wm_sidecar_settings(place, self->arena, "config.json", &self->whole, error));
    if (!self->whole) {
        return WM_STATUS_OK;
    }
    self->source = WM_CONFIG_JSON;
    self->file = wm_path_join(self->arena, place->folder, "config.json");
    TRY_ALLOC(self->file, error);
    self->given = self->whole;
    self->name = wm_find_string(self->whole, "model_type");
    self->family = find_marked(self);

    const wm_value *inner = wm_value_find(self->whole, "text_config");
    if (wm_value_type_of(inner) == WM_VALUE_OBJECT) {
        const char *type = wm_find_string(inner, "model_type");
        const char *own = self->family ? self->family->text_type : NULL;
        self->given = inner;
        if (type && (!own || wm_find_family(own) != wm_find_family(type))) {
            self->family = wm_find_family(type);
        }
    }
    if (self->family) {
        return wm_take_settings(self, error);
    }
    return WM_STATUS_OK;
}

/* ---- Unused settings ---- */

static void use_known(const wm_config *self, wm_ledger *ledger)
{
    for (size_t i = 0; i < self->settings.count; i++) {
        const char *name = self->settings.items[i].key;
        const wm_setting_aliases *aliases = wm_aliases_of(self, name);
        wm_ledger_use(ledger, name);
        for (size_t j = 0; aliases && j < COUNT_OF(aliases->names) && aliases->names[j]; j++) {
            wm_ledger_use(ledger, aliases->names[j]);
        }
    }
    for (const wm_trait *const *trait = self->family->traits; *trait; trait++) {
        for (size_t i = 0; (*trait)->harmless && i < ledger->used.count; i++) {
            if (wm_globs_match((*trait)->harmless, ledger->used.names.items[i].data)) {
                wm_ledger_use(ledger, ledger->used.names.items[i].data);
            }
        }
    }
}

wm_status wm_account_for_settings(const wm_config *self, wm_catalog *draft, wm_error *error)
{
    const char *unknown = wm_arena_format(
        self->arena, "which is no setting of %s that weightmap knows, and is ignored",
        self->family->model_type);
    TRY_ALLOC(unknown, error);
    const wm_ledger_rule ledger_rules[] = {
        /* Those that other steps read. */
        {GLOBS("model_type", "architectures", "quantization_config", "compression_config",
               "quantization", "tokenizer_class", "*_token_id"),
         WM_CODE_HARMLESS, NULL},
        /* Training, loading, and what a call returns. */
        {GLOBS("_*", "*dtype", "*_version", "*name_or_path", "*drop*", "initializer_*", "init_*",
               "gradient_checkpointing", "use_cache", "cache_implementation", "output_*",
               "return_dict*", "*_loss*", "*jitter*", "pretraining_tp", "*attn_implementation",
               "chunk_size_feed_forward", "id2label", "label2id", "num_labels", "problem_type",
               "finetuning_task", "task_specific_params", "torchscript", "use_bfloat16",
               "tf_legacy_loss", "transformers.js_config", "unsloth_*", "sbert_ce_*",
               "sentence_transformers", "*_tp_plan", "*logits_to_keep"),
         WM_CODE_HARMLESS, NULL},
        /* Old configs repeat the defaults of generation, which transformers no longer reads. */
        {GLOBS("do_sample", "temperature", "top_[kp]", "typical_p", "*_penalty", "m??_length",
               "num_beam*", "num_return_sequences", "early_stopping", "*no_repeat_ngram_size"),
         WM_CODE_HARMLESS, NULL},
        {GLOBS("per_layer_config", "pruned_heads"), WM_CODE_OTHER_ANSWERS,
         "which llama.cpp cannot follow"},
        {GLOBS("auto_map"), WM_CODE_CUSTOM_CODE,
         "so the model has code of its own, which llama.cpp does not run"},
        {NULL, WM_CODE_UNKNOWN_SETTING, unknown},
    };
    wm_ledger ledger = {.catalog = draft, .place = self->file};
    TRY(wm_ledger_enter_settings(&ledger, self->given, error));
    use_known(self, &ledger);
    return wm_ledger_report_unused(&ledger, ledger_rules, error);
}
