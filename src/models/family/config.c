/* Reads a config from whichever source a model has, and fills in what that leaves out. */
#include <stdarg.h>
#include <stdio.h>

#include "catalog/model.h"
#include "catalog/title.h"
#include "family/reading.h"
#include "syntax/json.h"

const wm_value *wm_config_key(const wm_config *self, const char *key)
{
    char name[200];
    if (self->source != WM_CONFIG_GGUF) {
        return NULL;
    }
    snprintf(name, sizeof name, "%s.%s", self->name, key);
    return wm_value_find(self->metadata, name);
}

void wm_config_diagnose(wm_config *self, wm_code code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *text = wm_arena_vformat(self->arena, format, arguments);
    va_end(arguments);
    self->is_out_of_memory |= !wm_diagnostics_add(self->arena, &self->diagnostics, code, text);
}

void wm_config_fail(wm_config *self, wm_status status, const char *format, ...)
{
    if (self->problem) {
        return;
    }
    va_list arguments;
    va_start(arguments, format);
    const char *text = wm_arena_vformat(self->arena, format, arguments);
    va_end(arguments);
    wm_error *problem = text ? ARENA_NEW(self->arena, wm_error) : NULL;
    if (problem) {
        wm_error_set(problem, status, "%s", text);
    }
    self->problem = problem;
    self->is_out_of_memory |= !problem;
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
        if (are_choices) {
            member.value = member.value.as.items[0];
        }
        if (!wm_find_member(defaults, member.key)) {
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
        for (const char *const *name = (*trait)->nullable; name && *name; name++) {
            if (!wm_find_member(defaults, *name)) {
                TRY_ALLOC(VECTOR_PUSH(self->arena, defaults, (wm_member){.key = *name}), error);
            }
        }
    }
    return WM_STATUS_OK;
}

bool wm_is_nullable(const wm_config *self, const char *name)
{
    for (const wm_trait *const *trait = wm_tables_of(self)->traits; *trait; trait++) {
        if (wm_globs_match((*trait)->nullable, name)) {
            return true;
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

/* ---- Reading ---- */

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

/* A config.json implies transformers' defaults, but Meta's files simply lack some settings. */
static wm_status override(wm_config *self, const wm_member *given, wm_error *error)
{
    const wm_value *own = wm_get(self, given->key);
    bool is_stated = self->source == WM_CONFIG_JSON ||
                     wm_value_find(self->given, wm_given_name(self, given->key));
    if (own && is_stated && !wm_values_equal(own, &given->value)) {
        TRY(wm_put_member(self->arena, &self->overridden, given->key, *own, error));
    }
    wm_set(self, given->key, given->value);
    return WM_STATUS_OK;
}

wm_status wm_read_config(wm_config *self, wm_error *error)
{
    self->file = self->catalog->files.count ? wm_catalog_title(self->catalog) : "the model";
    TRY(read_source(self, error));
    for (size_t i = 0; i < self->overrides.count; i++) {
        if (wm_has_setting(self, self->overrides.items[i].key)) {
            TRY(override(self, &self->overrides.items[i], error));
        }
    }
    if (self->family || self->source == WM_CONFIG_GGUF) {
        wm_read_hparams(self);
    }
    TRY_ALLOC(!self->is_out_of_memory, error);
    return WM_STATUS_OK;
}

typedef struct kept_config {
    wm_owner owner;
    wm_config config;
} kept_config;

/* Threads may race to read it, and the first wins. */
static wm_status keep_config(wm_model *model, wm_error *error)
{
    kept_config *ours = wm_owner_new(sizeof *ours);
    TRY_ALLOC(ours, error);
    ours->config = (wm_config){
        .arena = &ours->owner.arena, .catalog = &model->catalog, .metadata = &model->metadata};
    wm_owner *none = NULL;
    wm_status status = wm_read_config(&ours->config, error);
    if (status || !atomic_compare_exchange_strong(&model->config, &none, &ours->owner)) {
        wm_owner_release(&ours->owner);
    }
    return status;
}

wm_status wm_config_of(const wm_model *model, wm_arena *arena, wm_config *config, wm_error *error)
{
    wm_model *keeper = (wm_model *)model;
    if (!atomic_load(&keeper->config)) {
        TRY(keep_config(keeper, error));
    }
    *config = ((const kept_config *)atomic_load(&keeper->config))->config;
    config->arena = arena;
    return WM_STATUS_OK;
}

wm_status wm_config_of_keys(const wm_catalog *draft, wm_config *config, wm_error *error)
{
    wm_value *keys = ARENA_NEW(draft->arena, wm_value);
    TRY_ALLOC(keys, error);
    *keys = wm_object_value(&draft->metadata);
    *config =
        (wm_config){.arena = draft->arena, .catalog = draft, .metadata = keys, .is_gguf = true};
    return wm_read_config(config, error);
}
