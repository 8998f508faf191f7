/* A GGUF's keys as settings. */
#include <float.h>
#include <math.h>

#include "family/needed_keys.h"
#include "family/reading.h"

/* A family that claims the file wins over the first that merely has its architecture. */
static const wm_family *choose_family(const wm_config *self)
{
    const wm_family *first = NULL;
    for (const wm_family *const *each = wm_families; *each; each++) {
        const wm_family *family = *each;
        if (strcmp(family->gguf_name, self->name) != 0 &&
            !wm_globs_match(family->other_gguf_names, self->name)) {
            continue;
        }
        if (family->claims_gguf && family->claims_gguf(self)) {
            return family;
        }
        if (!family->claims_gguf && !first) {
            first = family;
        }
    }
    return first;
}

/* The shortest decimal that round-trips an F32: 1e-05, and not 9.99999974e-06. */
static wm_value shortest_decimal(const wm_value *value)
{
    double real = wm_value_float(value);
    if (value->type != WM_VALUE_FLOAT || value->dtype != WM_DTYPE_F32 || !isnormal(real)) {
        return *value;
    }
    for (int digits = 0; digits < FLT_DECIMAL_DIG; digits++) {
        double exponent = digits - floor(log10(fabs(real)));
        double scale = pow(10, fabs(exponent));
        double rounded = exponent < 0 ? round(real / scale) * scale : round(real * scale) / scale;
        if (fabs(rounded) <= FLT_MAX && (float)rounded == (float)real) {
            return wm_float_value(rounded);
        }
    }
    return wm_float_value(real);
}

/* `needed` gets the settings whose key llama.cpp cannot do without, or has its own default for. */
static wm_status take_keys(wm_config *self, const wm_trait *trait, wm_strings *needed,
                           wm_error *error)
{
    for (const wm_binding *each = trait->bindings; wm_is_binding(each); each++) {
        if (!each->key || wm_is_replaced(self, trait, each->key)) {
            continue;
        }
        const wm_value *value = wm_config_key(self, each->key);
        if (value && each->flags & WM_KEY_READ_BACK) {
            wm_load_field(self, each, value);
        } else if (value && each->setting) {
            wm_value rounded = shortest_decimal(value);
            wm_assume(self, each->setting, &rounded);
        }
        if (each->setting && !each->when && !(each->flags & WM_KEY_OPTIONAL)) {
            TRY_ALLOC(VECTOR_PUSH(self->arena, needed, each->setting), error);
        }
    }
    return WM_STATUS_OK;
}

static wm_status take_defaults(wm_config *self, const wm_strings *needed, wm_error *error)
{
    wm_members defaults = {0};
    TRY(wm_gather_defaults(self, &defaults, error));
    for (size_t i = 0; i < defaults.count; i++) {
        const wm_member *usual = &defaults.items[i];
        bool applies = !wm_strings_contain(needed, usual->key) && !wm_is_nullable(self, usual->key);
        wm_assume(self, usual->key, applies ? &usual->value : &(wm_value){0});
    }
    return WM_STATUS_OK;
}

wm_status wm_read_gguf_keys(wm_config *self, wm_error *error)
{
    self->name = wm_find_string(self->metadata, WM_ARCHITECTURE_KEY);
    if (!self->name) {
        return WM_STATUS_OK;
    }
    self->source = WM_CONFIG_GGUF;
    self->family = choose_family(self);
    wm_start_hparams(self);
    const wm_trait *const *traits = wm_tables_of(self)->traits;
    wm_strings needed = {0};
    for (const wm_trait *const *trait = traits; *trait; trait++) {
        TRY(take_keys(self, *trait, &needed, error));
    }
    if (!self->family) {
        return WM_STATUS_OK;
    }
    for (const wm_trait *const *trait = traits; *trait; trait++) {
        if ((*trait)->recover) {
            (*trait)->recover(self);
        }
    }
    for (const wm_trait *const *trait = traits; *trait; trait++) {
        if ((*trait)->recover_added) {
            TRY((*trait)->recover_added(self, error));
        }
    }
    return take_defaults(self, &needed, error);
}

/* ---- Whether the keys survive a round trip through the settings ---- */

static bool agree(const wm_value *ours, const wm_value *theirs)
{
    double real = wm_value_float(ours);
    if (ours->type == WM_VALUE_FLOAT) {
        return fabs(real - wm_value_float(theirs)) <= 1e-5 * fabs(real);
    }
    return wm_values_equal(ours, theirs);
}

/* Whether a key that was not written again can be ignored: it is harmless, or a trait knows it and
 * has found that it does not apply. */
static bool is_ignorable(const wm_config *self, const char *name)
{
    for (const wm_trait *const *trait = self->family->traits; *trait; trait++) {
        if (wm_globs_match((*trait)->harmless, name)) {
            return true;
        }
        for (const wm_binding *each = (*trait)->bindings; wm_is_binding(each); each++) {
            if (each->key && strcmp(each->key, name) == 0) {
                return true;
            }
        }
    }
    return wm_strings_contain(&self->taken_keys, name);
}

/* Where llama.cpp has a default for a missing key, the caller may accept that. */
static wm_status write_keys_again(const wm_config *self, wm_catalog *draft, wm_members *written,
                                  wm_error *error)
{
    const char *missing;
    TRY(wm_describe_missing_keys(self, false, &missing, error));
    wm_status status = self->problem
                           ? FAIL(error, self->problem->status, "%s", self->problem->message)
                           : wm_config_keys(self, written, error);
    if (!missing || status == WM_ERR_MEMORY) {
        return status;
    }
    if (status) {
        return FAIL(error, WM_ERR_FORMAT, "%s", missing);
    }
    return wm_catalog_diagnose(draft, WM_CODE_MISSING_KEY, error, "%s", missing);
}

wm_status wm_check_keys(const wm_config *self, wm_catalog *draft, wm_error *error)
{
    const wm_ledger_rule ledger_rules[] = {
        /* Ollama's, for the towers that it keeps in the same file. */
        {GLOBS("*.vision.*", "*.audio.*", "*.mm.*"), WM_CODE_HARMLESS, NULL},
        {NULL, WM_CODE_UNKNOWN_SETTING,
         self->use == WM_USE_RUNNING
             ? "which weightmap does not follow, so llama.cpp's answers may differ"
             : "which config.json does not get, so the answers may differ"}};
    wm_members written = {0};
    TRY(write_keys_again(self, draft, &written, error));
    wm_value ours = wm_object_value(&written);
    wm_ledger ledger = {.catalog = draft, .place = self->file};
    size_t prefix = strlen(self->name);
    for (size_t i = 0; i < self->metadata->count; i++) {
        const wm_member *key = &self->metadata->as.members[i];
        if (!wm_starts_with(key->key, self->name) || key->key[prefix] != '.') {
            continue;
        }
        const wm_value *again = wm_value_find(&ours, key->key);
        if (again && !agree(again, &key->value)) {
            TRY(wm_catalog_diagnose(
                draft, WM_CODE_OTHER_ANSWERS, error,
                "%s has a %s that transformers' %s cannot have with its other keys. %s", self->file,
                key->key, self->family->model_type, wm_config_remedy(self)));
        }
        if (!again && !is_ignorable(self, key->key + prefix + 1)) {
            TRY(wm_ledger_enter(&ledger, key->key, error));
        }
    }
    return wm_ledger_report_unused(&ledger, ledger_rules, error);
}
