/* Whether llama.cpp would run a model as its config says. */
#include <stdarg.h>

#include "family/reading.h"
#include "syntax/json.h"
#include "syntax/json_write.h"

const char *wm_config_remedy(const wm_config *self)
{
    if (self->use == WM_USE_RUNNING) {
        return "So it cannot be run here; 'weightmap diff' compares its weights.";
    }
    if (wm_is_projector(self)) {
        return "Leave out --mmproj to convert the text model alone.";
    }
    if (wm_catalog_has_flag(self->catalog, WM_OPEN_STANDARD)) {
        return "Leave out --standard to read the weights as they are.";
    }
    if (self->source == WM_CONFIG_GGUF) {
        return "Leave out --target to keep llama.cpp's names.";
    }
    return "--container-only stores the weights as they are, though not for llama.cpp to run.";
}

wm_status wm_require_family(const wm_config *self, wm_error *error)
{
    const wm_family *family = self->family;
    if (!family && self->problem) {
        return FAIL(error, self->problem->status, "%s", self->problem->message);
    }
    if (!self->source) {
        return FAIL(error, WM_ERR_UNSUPPORTED,
                    "%s has no config.json, params.json or key that gives its architecture. Put "
                    "its config beside it. %s",
                    self->file, wm_config_remedy(self));
    }
    /* An unknown wrapper may change what its text model does. */
    bool is_wrapped = self->given != self->whole;
    if (family && family->parts &&
        (!is_wrapped || (self->name && wm_globs_match(family->wrappers, self->name)))) {
        return WM_STATUS_OK;
    }
    return wm_refuse_architecture(self, error);
}

/* ---- What the traits call ---- */

static wm_status report(const wm_checker *self, wm_code code, const char *message)
{
    const wm_config *config = self->config;
    /* An unusable setting makes nonsense of any message. */
    if (config->problem) {
        return FAIL(self->error, config->problem->status, "%s", config->problem->message);
    }
    TRY_ALLOC(message, self->error);
    /* An error that cannot be overridden suggests an alternative. */
    if (code == WM_CODE_UNSUPPORTED_SETTING) {
        return wm_catalog_diagnose(self->draft, code, self->error, "%s %s. %s", config->file,
                                   message, wm_config_remedy(config));
    }
    return wm_catalog_diagnose(self->draft, code, self->error, "%s %s", config->file, message);
}

void wm_require(wm_checker *self, bool holds, wm_code code, const char *format, ...)
{
    bool concerns_only_llama_cpp =
        code == WM_CODE_WILL_NOT_LOAD || code == WM_CODE_NEWER_RUNTIME ||
        (code == WM_CODE_SLIGHT_DIFFERENCE && self->config->use == WM_USE_RUNNING);
    if (holds || self->status ||
        (concerns_only_llama_cpp && self->config->use != WM_USE_LLAMA_CPP)) {
        return;
    }
    va_list arguments;
    va_start(arguments, format);
    self->status = report(self, code, wm_arena_vformat(self->config->arena, format, arguments));
    va_end(arguments);
}

void wm_require_to_run(wm_checker *self, bool holds, wm_code code, const char *format, ...)
{
    if (holds || self->status || self->config->use != WM_USE_LLAMA_CPP) {
        return;
    }
    va_list arguments;
    va_start(arguments, format);
    self->status = report(self, code, wm_arena_vformat(self->config->arena, format, arguments));
    va_end(arguments);
}

void wm_limit_context(wm_checker *self, uint32_t tokens, const char *reason)
{
    if (self->config->use != WM_USE_RUNNING && self->limit_count < COUNT_OF(self->limits)) {
        self->limits[self->limit_count].tokens = tokens;
        self->limits[self->limit_count++].reason = reason;
    }
}

static const char *show(wm_checker *self, const wm_value *value)
{
    wm_builder text = {.arena = self->config->arena};
    if (wm_json_write(&text, value ? value : &(wm_value){0}, false, NULL) || text.failed) {
        self->config->is_out_of_memory = true;
        return "";
    }
    return text.items;
}

const char *wm_show(wm_checker *self, const char *name)
{
    return show(self, wm_get(self->config, name));
}

/* ---- The whole check ---- */

static wm_status check_fixed(wm_checker *self, const char *json)
{
    /* With another value of these a model has other tensors, which no rule maps. */
    static const char *const structural[] = {"*bias",
                                             "*qk_*",
                                             "add_cross_attention",
                                             "decoder_sparse_step",
                                             "is_encoder_decoder",
                                             "mamba_expand",
                                             "moe_layer_freq",
                                             "num_channels",
                                             "position_embedding_type",
                                             "shared_intermediate_size",
                                             "*merge_size",
                                             "temporal_patch_size",
                                             "tie_word_embeddings",
                                             NULL};
    const wm_config *config = self->config;
    const wm_family *family = config->family;
    wm_value fixed;
    TRY(wm_json_read_table(json, config->arena, &fixed, self->error));
    for (size_t i = 0; i < fixed.count; i++) {
        const wm_member *choices = &fixed.as.members[i];
        const wm_value *given = wm_get(config, choices->key);
        const char *name = wm_given_name(config, choices->key);
        wm_require(self, !given || wm_is_among(given, &choices->value),
                   wm_globs_match(structural, choices->key) ? WM_CODE_UNSUPPORTED_SETTING
                                                            : WM_CODE_OTHER_ANSWERS,
                   "has another %s, and llama.cpp runs %s only with %s = %s", name,
                   wm_is_projector(config) ? family->model_type : family->gguf_name, name,
                   show(self, &choices->value.as.items[0]));
    }
    return self->status;
}

static wm_status check_overrides(const wm_config *self, wm_catalog *draft, wm_error *error)
{
    for (size_t i = 0; i < self->overridden.count; i++) {
        const wm_member *own = &self->overridden.items[i];
        TRY(wm_catalog_diagnose(
            draft, WM_CODE_OTHER_ANSWERS, error,
            "%s gives the model a %s of %g, and another would change its answers. Leave out %s, "
            "which is for a model that lacks one.",
            self->file, wm_given_name(self, own->key), wm_value_float(&own->value),
            strcmp(own->key, "rope_theta") == 0 ? "--rope-base" : "--norm-eps"));
    }
    return WM_STATUS_OK;
}

static wm_status apply_limit(const wm_checker *self, uint32_t tokens, const char *reason)
{
    wm_config *config = self->config;
    if (config->asked_context > tokens) {
        return wm_catalog_diagnose(self->draft, WM_CODE_LONG_CONTEXT, self->error,
                                   "%s %s, so answers differ beyond %u tokens", config->file,
                                   reason, tokens);
    }
    if (config->asked_context || config->hparams.context_length < tokens) {
        return WM_STATUS_OK;
    }
    config->hparams.context_length = tokens;
    return wm_catalog_diagnose(self->draft, WM_CODE_CONTEXT_LIMITED, self->error,
                               "%s %s, so the context is %u tokens", config->file, reason, tokens);
}

static wm_status fail_on_problem(const wm_config *self, wm_error *error)
{
    TRY_ALLOC(!self->is_out_of_memory, error);
    if (self->problem) {
        return FAIL(error, self->problem->status, "%s", self->problem->message);
    }
    return WM_STATUS_OK;
}

wm_status wm_check_config(wm_config *self, wm_catalog *draft, wm_error *error)
{
    wm_checker checker = {.config = self, .draft = draft, .error = error};
    TRY(fail_on_problem(self, error));
    TRY(check_overrides(self, draft, error));
    for (const wm_trait *const *trait = self->family->traits; *trait; trait++) {
        if ((*trait)->fixed) {
            TRY(check_fixed(&checker, (*trait)->fixed));
        }
        if ((*trait)->check) {
            (*trait)->check(&checker, &self->hparams);
            TRY(checker.status);
        }
    }
    TRY(fail_on_problem(self, error));
    /* Writing the keys shows whether each size that llama.cpp needs is there. */
    TRY(wm_config_keys(self, &(wm_members){0}, error));
    TRY(wm_catalog_repeat(draft, &self->diagnostics, error));
    TRY(wm_account_for_settings(self, draft, error));
    for (size_t i = 0; i < checker.limit_count; i++) {
        TRY(apply_limit(&checker, checker.limits[i].tokens, checker.limits[i].reason));
    }
    return WM_STATUS_OK;
}
