/* Whether llama.cpp would run a model as its config says. */
#include "family/formula.h"
#include "family/reading.h"
#include "syntax/json.h"
#include "syntax/json_write.h"

static const char *alternative(const wm_config *self)
{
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
                    self->file, alternative(self));
    }
    /* An unknown wrapper may change what its text model does. */
    bool is_wrapped = self->given != self->whole;
    if (family && family->parts &&
        (!is_wrapped || (self->name && wm_globs_match(family->wrappers, self->name)))) {
        return WM_STATUS_OK;
    }
    const char *name = self->name ? self->name : "(none)";
    const char *inner = wm_value_string(wm_value_find(self->given, "model_type"));
    if (is_wrapped && inner && !(family && family->parts)) {
        name = inner;
    }
    return FAIL(error, WM_ERR_UNSUPPORTED,
                "%s has the architecture '%.60s', for which weightmap has no rules; 'weightmap "
                "families' lists those that it has. The model can still be listed, read, checked, "
                "and cast or resharded as safetensors. %s",
                self->file, name, alternative(self));
}

/* An error that cannot be overridden suggests an alternative. */
static wm_status report(const wm_config *self, wm_catalog *draft, wm_code code, const char *message,
                        wm_error *error)
{
    if (code == WM_CODE_UNSUPPORTED_SETTING) {
        return wm_catalog_diagnose(draft, code, error, "%s %s. %s", self->file, message,
                                   alternative(self));
    }
    return wm_catalog_diagnose(draft, code, error, "%s %s", self->file, message);
}

static bool is_among(const wm_value *value, const wm_value *choices)
{
    for (size_t i = 0; i < choices->count; i++) {
        if (wm_values_equal(value, &choices->as.items[i])) {
            return true;
        }
    }
    return false;
}

static wm_status check_fixed(const wm_config *self, const char *json, wm_catalog *draft,
                             wm_error *error)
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
    wm_value fixed;
    TRY(wm_json_read_table(json, self->arena, &fixed, error));
    for (size_t i = 0; i < fixed.count; i++) {
        const wm_member *choices = &fixed.as.members[i];
        const wm_value *given = wm_config_get(self, choices->key);
        if (!given || is_among(given, &choices->value)) {
            continue;
        }
        const char *name = wm_given_name(self, choices->key);
        wm_builder message = {.arena = self->arena};
        wm_builder_format(
            &message, "has another %s, and llama.cpp runs %s only with %s = ", name,
            wm_is_projector(self) ? self->family->model_type : self->family->gguf_name, name);
        TRY(wm_json_write(&message, &choices->value.as.items[0], false, error));
        TRY_ALLOC(!message.failed, error);
        bool is_structural = wm_globs_match(structural, choices->key);
        TRY(report(self, draft, is_structural ? WM_CODE_UNSUPPORTED_SETTING : WM_CODE_OTHER_ANSWERS,
                   message.items, error));
    }
    return WM_STATUS_OK;
}

static wm_status fill_in(wm_scope *scope, const char *message, wm_builder *out)
{
    while (*message) {
        size_t plain = strcspn(message, "{");
        wm_builder_add(out, message, plain);
        message += plain;
        if (*message) {
            wm_value value;
            message++;
            TRY(wm_evaluate_next(scope, &message, &value));
            TRY(wm_json_write(out, &value, false, scope->error));
            message += *message == '}';
        }
    }
    TRY_ALLOC(!out->failed, scope->error);
    return WM_STATUS_OK;
}

static bool concerns_only_llama_cpp(const wm_check *check)
{
    return check->is_recorded || check->code == WM_CODE_WILL_NOT_LOAD ||
           check->code == WM_CODE_NEWER_RUNTIME;
}

static wm_status run_check(wm_scope *scope, const wm_check *check, wm_catalog *draft)
{
    const wm_config *config = scope->config;
    wm_builder message = {.arena = config->arena};
    bool holds;
    if (config->is_for_reading && concerns_only_llama_cpp(check)) {
        return WM_STATUS_OK;
    }
    TRY(wm_holds(scope, check->formula, &holds));
    if (holds) {
        return WM_STATUS_OK;
    }
    TRY(fill_in(scope, check->message, &message));
    return report(config, draft, check->code, message.items, scope->error);
}

static wm_status apply_limit(wm_config *self, const wm_context_limit *limit, wm_catalog *draft,
                             wm_error *error)
{
    wm_scope scope = {.config = self, .error = error};
    wm_builder message = {.arena = self->arena};
    bool applies;
    int64_t tokens;
    TRY(wm_holds(&scope, limit->when, &applies));
    if (!applies) {
        return WM_STATUS_OK;
    }
    TRY(wm_evaluate_count(&scope, limit->tokens, &tokens));
    TRY(fill_in(&scope, limit->message, &message));
    int64_t context = wm_value_int(wm_config_get(self, "$context"));
    bool is_chosen = wm_find_member(&self->overrides, "$context") != NULL;
    if (is_chosen && context > tokens) {
        return wm_catalog_diagnose(draft, WM_CODE_LONG_CONTEXT, error,
                                   "%s %s, so answers differ beyond %" PRId64 " tokens", self->file,
                                   message.items, tokens);
    }
    if (is_chosen || context < tokens) {
        return WM_STATUS_OK;
    }
    TRY(wm_config_set(self, "$context", wm_int_value(tokens), error));
    return wm_catalog_diagnose(draft, WM_CODE_CONTEXT_LIMITED, error,
                               "%s %s, so the context is %" PRId64 " tokens", self->file,
                               message.items, tokens);
}

wm_status wm_limit_context(wm_config *self, wm_catalog *draft, wm_error *error)
{
    for (const wm_trait *const *trait = self->family->traits; *trait; trait++) {
        for (const wm_context_limit *limit = (*trait)->limits; limit && limit->when; limit++) {
            TRY(apply_limit(self, limit, draft, error));
        }
    }
    return WM_STATUS_OK;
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

wm_status wm_check_config(const wm_config *self, wm_catalog *draft, wm_error *error)
{
    if (self->problem) {
        return FAIL(error, self->problem->status, "%s", self->problem->message);
    }
    wm_scope scope = {.config = self, .error = error};
    uint64_t layers;
    /* Check the layer limit first, since any other advice is useless beyond it. */
    if (wm_config_get(self, "num_hidden_layers")) {
        TRY(wm_count_layers(&scope, NULL, &layers));
    }
    TRY(check_overrides(self, draft, error));
    for (const wm_trait *const *trait = self->family->traits; *trait; trait++) {
        if ((*trait)->fixed) {
            TRY(check_fixed(self, (*trait)->fixed, draft, error));
        }
        for (const wm_check *check = (*trait)->checks; check && check->formula; check++) {
            TRY(run_check(&scope, check, draft));
        }
    }
    TRY(wm_catalog_repeat(draft, &self->diagnostics, error));
    return wm_account_for_settings(self, draft, error);
}
