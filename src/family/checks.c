/* Whether llama.cpp would run a model as its config says. */
#include "family/formula.h"
#include "family/reading.h"
#include "syntax/json.h"
#include "syntax/json_write.h"

static const char *other_way(const wm_config *self)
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
                    self->file, other_way(self));
    }
    /* An unknown wrapper may change what its text model does. */
    bool is_wrapped = self->given != self->whole;
    if (family && family->parts &&
        (!is_wrapped || (self->name && wm_globs_match(family->wrappers, self->name)))) {
        return WM_STATUS_OK;
    }
    return FAIL(error, WM_ERR_UNSUPPORTED,
                "%s has the architecture '%.60s', for which weightmap has no rules; 'weightmap "
                "families' lists those that it has. The model can still be listed, read, checked, "
                "and cast or resharded as safetensors. %s",
                self->file, self->name ? self->name : "(none)", other_way(self));
}

/* What the config calls a setting. */
static const char *spelled(const wm_config *self, const char *setting)
{
    const wm_spelling *spelling = wm_spelling_of(self, setting);
    for (size_t i = 0; spelling && i < COUNT_OF(spelling->names) && spelling->names[i]; i++) {
        if (wm_value_find(self->given, spelling->names[i])) {
            return spelling->names[i];
        }
    }
    return setting;
}

static wm_status check_fixed(const wm_config *self, const char *json, wm_error *error)
{
    wm_value fixed;
    TRY(wm_json_read_table(json, self->arena, &fixed, error));
    for (size_t i = 0; i < fixed.count; i++) {
        const wm_member *choices = &fixed.as.members[i];
        const wm_value *given = wm_config_get(self, choices->key);
        bool suits = !given;
        for (size_t j = 0; !suits && j < choices->value.count; j++) {
            suits = wm_values_equal(given, &choices->value.as.items[j]);
        }
        if (!suits) {
            wm_builder text = {.arena = self->arena};
            TRY(wm_json_write(&text, &choices->value.as.items[0], false, error));
            return FAIL(error, WM_ERR_UNSUPPORTED,
                        "llama.cpp runs %s only with %s = %s, and %s gives another value, so the "
                        "output would be wrong. %s",
                        wm_is_projector(self) ? self->family->model_type : self->family->gguf_name,
                        spelled(self, choices->key), text.items, self->file, other_way(self));
        }
    }
    return WM_STATUS_OK;
}

static wm_status fill_in(wm_scope *scope, const char *words, wm_builder *out)
{
    while (*words) {
        size_t plain = strcspn(words, "{");
        wm_builder_add(out, words, plain);
        words += plain;
        if (*words) {
            wm_value value;
            words++;
            TRY(wm_evaluate_next(scope, &words, &value));
            TRY(wm_json_write(out, &value, false, scope->error));
            words += *words == '}';
        }
    }
    TRY_ALLOC(!out->failed, scope->error);
    return WM_STATUS_OK;
}

static wm_status run_check(wm_scope *scope, const wm_check *check, wm_catalog *draft)
{
    const wm_config *config = scope->config;
    wm_builder words = {.arena = config->arena};
    bool holds;
    TRY(wm_holds(scope, check->formula, &holds));
    if (holds) {
        return WM_STATUS_OK;
    }
    TRY(fill_in(scope, check->words, &words));
    if (wm_codes[check->code].level == WM_LEVEL_ERROR && !wm_catalog_allows(draft, check->code)) {
        wm_builder_format(&words, ". %s", other_way(config));
        TRY_ALLOC(!words.failed, scope->error);
    }
    return wm_catalog_diagnose(draft, check->code, scope->error, "%s %s", config->file,
                               words.items);
}

wm_status wm_check_config(const wm_config *self, wm_catalog *draft, wm_error *error)
{
    if (self->problem) {
        return FAIL(error, self->problem->status, "%s", self->problem->message);
    }
    wm_scope scope = {.config = self, .error = error};
    for (const wm_trait *const *trait = self->family->traits; *trait; trait++) {
        if ((*trait)->fixed) {
            TRY(check_fixed(self, (*trait)->fixed, error));
        }
        for (const wm_check *check = (*trait)->checks; check && check->formula; check++) {
            TRY(run_check(&scope, check, draft));
        }
    }
    TRY(wm_catalog_repeat(draft, &self->diagnostics, error));
    return wm_account_for_settings(self, draft, error);
}
