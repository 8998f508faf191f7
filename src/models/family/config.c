/* Reads a config from whichever source a model has, and fills in what that leaves out. */
#include <stdarg.h>
#include <stdio.h>

#include "family/formula.h"
#include "family/names.h"
#include "family/reading.h"
#include "syntax/json.h"

const wm_value *wm_config_get(const wm_config *self, const char *name)
{
    wm_value settings = wm_object_value(&self->settings);
    const wm_value *value = wm_value_find(&settings, name);
    return wm_value_type_of(value) ? value : NULL;
}

const wm_value *wm_config_key(const wm_config *self, const char *key)
{
    char name[200];
    if (self->source != WM_CONFIG_GGUF) {
        return NULL;
    }
    snprintf(name, sizeof name, "%s.%s", self->name, key);
    return wm_value_find(self->metadata, name);
}

bool wm_has_setting(const wm_config *self, const char *name)
{
    wm_value settings = wm_object_value(&self->settings);
    return wm_value_find(&settings, name) != NULL;
}

wm_status wm_config_set(wm_config *self, const char *name, wm_value value, wm_error *error)
{
    return wm_put_member(self->arena, &self->settings, name, value, error);
}

wm_status wm_config_diagnose(wm_config *self, wm_code code, wm_error *error, const char *format,
                             ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *text = wm_arena_vformat(self->arena, format, arguments);
    va_end(arguments);
    TRY_ALLOC(wm_diagnostics_add(self->arena, &self->diagnostics, code, text), error);
    return WM_STATUS_OK;
}

wm_status wm_defer_problem(wm_config *self, wm_status status, const wm_error *problem,
                           wm_error *error)
{
    if (!status) {
        return WM_STATUS_OK;
    }
    if (status != WM_ERR_FORMAT && status != WM_ERR_UNSUPPORTED) {
        return FAIL(error, status, "%s", problem->message);
    }
    if (!self->problem) {
        self->problem = wm_arena_copy(self->arena, problem, sizeof *problem);
        TRY_ALLOC(self->problem, error);
    }
    return WM_STATUS_OK;
}

/* ---- The family's tables ---- */

static wm_status add_defaults(const wm_config *self, const char *json, bool are_choices,
                              wm_members *defaults, wm_error *error)
{
    wm_value table = {0};
    if (json) {
        TRY(wm_json_read_table(json, self->arena, &table, error));
    }
    for (size_t i = 0; i < table.count; i++) {
        wm_member member = table.as.members[i];
        wm_value known = wm_object_value(defaults);
        if (are_choices) {
            member.value = member.value.as.items[0];
        }
        if (!wm_value_find(&known, member.key)) {
            TRY_ALLOC(VECTOR_PUSH(self->arena, defaults, member), error);
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_gather_defaults(const wm_config *self, wm_members *defaults, wm_error *error)
{
    const wm_family *family = wm_tables_of(self);
    /* A GGUF runs with the fixed values, whatever transformers would assume. */
    bool is_gguf = self->source == WM_CONFIG_GGUF;
    for (const wm_trait *const *trait = family->traits; is_gguf && *trait; trait++) {
        TRY(add_defaults(self, (*trait)->fixed, true, defaults, error));
    }
    TRY(add_defaults(self, family->defaults, false, defaults, error));
    for (const wm_trait *const *trait = family->traits; *trait; trait++) {
        TRY(add_defaults(self, (*trait)->defaults, false, defaults, error));
        TRY(add_defaults(self, (*trait)->fixed, true, defaults, error));
    }
    for (const wm_trait *const *trait = family->traits; *trait; trait++) {
        for (const wm_definition *each = (*trait)->derived; each && each->name; each++) {
            wm_value known = wm_object_value(defaults);
            if (*each->name != '$' && !wm_value_find(&known, each->name)) {
                TRY_ALLOC(VECTOR_PUSH(self->arena, defaults, (wm_member){.key = each->name}),
                          error);
            }
        }
    }
    return WM_STATUS_OK;
}

bool wm_is_derived(const wm_config *self, const char *name)
{
    for (const wm_trait *const *trait = wm_tables_of(self)->traits; *trait; trait++) {
        for (const wm_definition *each = (*trait)->derived; each && each->name; each++) {
            if (strcmp(each->name, name) == 0) {
                return true;
            }
        }
    }
    return false;
}

const wm_setting_aliases *wm_aliases_of(const wm_config *self, const char *setting)
{
    for (const wm_trait *const *trait = wm_tables_of(self)->traits; *trait; trait++) {
        for (const wm_setting_aliases *each = (*trait)->aliases; each && each->setting; each++) {
            if (strcmp(each->setting, setting) == 0) {
                return each;
            }
        }
    }
    return NULL;
}

const char *wm_given_name(const wm_config *self, const char *setting)
{
    const wm_setting_aliases *aliases = wm_aliases_of(self, setting);
    for (size_t i = 0; aliases && i < COUNT_OF(aliases->names) && aliases->names[i]; i++) {
        if (wm_value_find(self->given, aliases->names[i])) {
            return aliases->names[i];
        }
    }
    return setting;
}

/* ---- Definitions ---- */

static wm_status define(const wm_config *self, const char *formula, wm_value *value,
                        wm_error *error)
{
    wm_scope scope = {.config = self, .error = error};
    TRY(wm_evaluate(&scope, formula, value));
    if (!scope.saw_layer) {
        return WM_STATUS_OK;
    }
    uint64_t layers;
    TRY(wm_count_layers(&scope, NULL, &layers));
    wm_value *items = ARENA_ARRAY(self->arena, wm_value, layers);
    TRY_ALLOC(items, error);
    for (scope.layer = 0; scope.layer < layers; scope.layer++) {
        TRY(wm_evaluate(&scope, formula, &items[scope.layer]));
    }
    *value = wm_array_value(items, (size_t)layers);
    return WM_STATUS_OK;
}

wm_status wm_apply_definitions(wm_config *self, const wm_definition *definitions, wm_error *error)
{
    for (const wm_definition *each = definitions; each && each->name; each++) {
        if (wm_config_get(self, each->name)) {
            continue;
        }
        wm_error problem;
        wm_value value;
        wm_status status = define(self, each->formula, &value, &problem);
        TRY(wm_defer_problem(self, status, &problem, error));
        if (!status && value.type) {
            TRY(wm_config_set(self, each->name, value, error));
        }
    }
    return WM_STATUS_OK;
}

static wm_status read_source(wm_config *self, wm_error *error)
{
    if (self->is_gguf || self->catalog->is_standard ||
        wm_format_has(self->catalog, WM_FORMAT_GGUF_KEYS)) {
        return wm_read_gguf_keys(self, error);
    }
    TRY(wm_read_params(self, error));
    /* Files beside a legacy GGML file describe another model, or other names. */
    if (self->source || wm_format_has(self->catalog, WM_FORMAT_LEGACY_HEADER)) {
        return WM_STATUS_OK;
    }
    return wm_read_config_json(self, error);
}

wm_status wm_unfold_settings(wm_config *self, wm_error *error)
{
    for (const wm_trait *const *trait = self->family->traits; *trait; trait++) {
        for (const wm_definition *each = (*trait)->unfolded; each && each->name; each++) {
            wm_value value;
            TRY(define(self, each->formula, &value, error));
            TRY(wm_config_set(self, each->name, value, error));
        }
    }
    return WM_STATUS_OK;
}

/* A config.json implies transformers' defaults, but Meta's files simply lack some settings. */
static wm_status override(wm_config *self, const wm_member *given, wm_error *error)
{
    const wm_value *own = wm_config_get(self, given->key);
    bool is_stated = self->source == WM_CONFIG_JSON ||
                     wm_value_find(self->given, wm_given_name(self, given->key));
    if (own && is_stated && !wm_values_equal(own, &given->value)) {
        TRY(wm_put_member(self->arena, &self->overridden, given->key, *own, error));
    }
    return wm_config_set(self, given->key, given->value, error);
}

wm_status wm_read_config(wm_config *self, wm_error *error)
{
    self->file = self->catalog->files.count ? wm_catalog_title(self->catalog) : "the model";
    TRY(read_source(self, error));
    if (!self->family && self->source != WM_CONFIG_GGUF) {
        return WM_STATUS_OK;
    }
    for (size_t i = 0; i < self->overrides.count; i++) {
        const wm_member *member = &self->overrides.items[i];
        if (*member->key == '$' || wm_has_setting(self, member->key)) {
            TRY(override(self, member, error));
        }
    }
    for (const wm_trait *const *trait = wm_tables_of(self)->traits; *trait; trait++) {
        TRY(wm_apply_definitions(self, (*trait)->derived, error));
    }
    return WM_STATUS_OK;
}
