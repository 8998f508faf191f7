/* Settings as a GGUF's keys, and a GGUF's keys as settings. */
#include <float.h>
#include <math.h>

#include "family/formula.h"
#include "family/needed_keys.h"
#include "family/reading.h"

#define ARCHITECTURE "general.architecture"

static bool is_replaced(const wm_config *self, const wm_key *key)
{
    if (key->flags & WM_KEY_REPLACES) {
        return false;
    }
    for (const wm_trait *const *trait = wm_tables_of(self)->traits; *trait; trait++) {
        for (const wm_key *other = (*trait)->keys; other && other->name; other++) {
            if (other->flags & WM_KEY_REPLACES && strcmp(other->name, key->name) == 0) {
                return true;
            }
        }
    }
    return false;
}

/* ---- Writing ---- */

/* Gives a value the key's type. False if it does not fit. */
static bool convert(const wm_key *key, wm_value *value)
{
    bool may_be_zero = key->flags & (WM_KEY_MAY_BE_ZERO | WM_KEY_BY_LAYER | WM_KEY_LIST);
    bool is_number = value->type == WM_VALUE_INT || value->type == WM_VALUE_FLOAT;
    double number = wm_value_float(value);
    bool fits = is_number && (number > 0 || (may_be_zero && number == 0));
    switch (key->dtype) {
    case WM_DTYPE_UNKNOWN:
        return value->type == WM_VALUE_STRING;
    case WM_DTYPE_BOOL:
        *value = wm_typed(wm_bool_value(wm_value_flag(value, false)), key->dtype);
        return true;
    case WM_DTYPE_F32:
        *value = wm_typed(wm_float_value(number), key->dtype);
        return fits && number <= FLT_MAX;
    default:
        *value = wm_typed(*value, key->dtype);
        return fits && value->type == WM_VALUE_INT &&
               number <= (key->dtype == WM_DTYPE_I32 ? INT32_MAX : UINT32_MAX);
    }
}

static wm_status list_by_layer(wm_scope *scope, const wm_key *key, wm_value *list)
{
    uint64_t layers;
    TRY(wm_count_layers(scope, NULL, &layers));
    wm_value *items = ARENA_ARRAY(scope->config->arena, wm_value, layers);
    TRY_ALLOC(items, scope->error);
    for (uint64_t layer = 0; layer < layers; layer++) {
        wm_scope inner = {.config = scope->config, .layer = layer, .error = scope->error};
        TRY(wm_evaluate(&inner, key->formula, &items[layer]));
        if (!convert(key, &items[layer])) {
            return wm_fail_setting(scope, wm_text_of(key->formula));
        }
    }
    *list = wm_typed(wm_array_value(items, (size_t)layers), key->dtype);
    return WM_STATUS_OK;
}

static wm_status convert_list(const wm_scope *scope, const wm_key *key, wm_value *list)
{
    const wm_value *given;
    if (list->type != WM_VALUE_ARRAY) {
        return wm_fail_setting(scope, wm_text_of(key->formula));
    }
    TRY(wm_value_items(list, &given, scope->error));
    wm_value *items = wm_arena_copy(scope->config->arena, given, list->count * sizeof *given);
    TRY_ALLOC(items, scope->error);
    for (size_t i = 0; i < list->count; i++) {
        if (!convert(key, &items[i])) {
            return wm_fail_setting(scope, wm_text_of(key->formula));
        }
    }
    *list = wm_typed(wm_array_value(items, list->count), key->dtype);
    return WM_STATUS_OK;
}

static wm_status value_of(wm_scope *scope, const wm_key *key, wm_value *value)
{
    if (key->flags & WM_KEY_BY_LAYER) {
        return list_by_layer(scope, key, value);
    }
    TRY(wm_evaluate(scope, key->formula, value));
    if (key->flags & WM_KEY_LIST) {
        return convert_list(scope, key, value);
    }
    return convert(key, value) ? WM_STATUS_OK : wm_fail_setting(scope, wm_text_of(key->formula));
}

static const char *full_name(const wm_config *self, const char *architecture, const wm_key *key)
{
    return wm_arena_format(self->arena, "%s.%s", architecture, key->name);
}

wm_status wm_config_architecture(const wm_config *self, const char **name, wm_error *error)
{
    wm_scope scope = {.config = self, .error = error};
    bool is_chosen = self->source == WM_CONFIG_GGUF;
    *name = is_chosen ? self->name : self->family->gguf_name;
    for (const wm_definition *other = self->family->other_gguf_names;
         !is_chosen && other && other->name; other++) {
        TRY(wm_holds(&scope, other->formula, &is_chosen));
        if (is_chosen) {
            *name = other->name;
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_config_keys(const wm_config *self, wm_members *keys, wm_error *error)
{
    const char *architecture;
    TRY(wm_config_architecture(self, &architecture, error));
    wm_scope scope = {.config = self, .error = error};
    TRY(wm_put_member(self->arena, keys, ARCHITECTURE, wm_string_value(wm_text_of(architecture)),
                      error));
    for (const wm_trait *const *trait = self->family->traits; *trait; trait++) {
        for (const wm_key *key = (*trait)->keys; key && key->name; key++) {
            bool is_wanted;
            wm_value value = {0};
            TRY(wm_holds(&scope, key->when, &is_wanted));
            if (!is_wanted || is_replaced(self, key)) {
                continue;
            }
            TRY(value_of(&scope, key, &value));
            const char *name = full_name(self, architecture, key);
            TRY_ALLOC(name, error);
            TRY(wm_put_member(self->arena, keys, name, value, error));
        }
    }
    return WM_STATUS_OK;
}

/* ---- Reading ---- */

static bool has_architecture(const wm_family *family, const char *name)
{
    for (const wm_definition *other = family->other_gguf_names; other && other->name; other++) {
        if (strcmp(other->name, name) == 0) {
            return true;
        }
    }
    return strcmp(family->gguf_name, name) == 0;
}

static wm_status choose_family(wm_config *self, wm_error *error)
{
    wm_scope scope = {.config = self, .error = error};
    for (const wm_family *const *family = wm_families; *family; family++) {
        bool holds = false;
        if (has_architecture(*family, self->name)) {
            TRY(wm_holds(&scope, (*family)->gguf_when, &holds));
        }
        if (holds && (*family)->gguf_when) {
            self->family = *family;
            break;
        }
        if (holds && !self->family) {
            self->family = *family;
        }
    }
    return WM_STATUS_OK;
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

static bool is_setting(const char *formula)
{
    return !wm_is_digit(*formula) && !strpbrk(formula, " '([+-*/%!?@") &&
           strcmp(formula, "true") != 0 && strcmp(formula, "false") != 0;
}

/* `needed` gets the settings whose key llama.cpp cannot do without, or has its own default for. */
static wm_status take_keys(wm_config *self, const wm_key *keys, wm_strings *needed, wm_error *error)
{
    for (const wm_key *key = keys; key && key->name; key++) {
        if (!is_setting(key->formula) || wm_config_get(self, key->formula) ||
            is_replaced(self, key)) {
            continue;
        }
        const char *name = full_name(self, self->name, key);
        TRY_ALLOC(name && (key->when || VECTOR_PUSH(self->arena, needed, key->formula)), error);
        const wm_value *value = wm_value_find(self->metadata, name);
        if (value) {
            TRY(wm_config_set(self, key->formula, shortest_decimal(value), error));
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
        bool applies = !wm_strings_contain(needed, usual->key) && !wm_is_derived(self, usual->key);
        if (!wm_config_get(self, usual->key)) {
            TRY(wm_config_set(self, usual->key, applies ? usual->value : (wm_value){0}, error));
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_read_gguf_keys(wm_config *self, wm_error *error)
{
    self->name = wm_value_string(wm_value_find(self->metadata, ARCHITECTURE));
    if (!self->name) {
        return WM_STATUS_OK;
    }
    self->source = WM_CONFIG_GGUF;
    TRY(choose_family(self, error));
    const wm_trait *const *traits = wm_tables_of(self)->traits;
    wm_strings needed = {0};
    for (const wm_trait *const *trait = traits; *trait; trait++) {
        TRY(take_keys(self, (*trait)->keys, &needed, error));
    }
    if (!self->family) {
        return WM_STATUS_OK;
    }
    for (const wm_trait *const *trait = traits; *trait; trait++) {
        TRY(wm_apply_definitions(self, (*trait)->recovered, error));
    }
    for (const wm_trait *const *trait = traits; *trait; trait++) {
        wm_error problem;
        if ((*trait)->recover) {
            TRY(wm_defer_problem(self, (*trait)->recover(self, &problem), &problem, error));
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

/* Whether a key that was not written again can be ignored: it is harmless, or it is in the table,
 * and so was read and found not to apply. */
static bool is_ignorable(const wm_config *self, const char *name)
{
    for (const wm_trait *const *trait = self->family->traits; *trait; trait++) {
        if (wm_globs_match((*trait)->harmless, name)) {
            return true;
        }
        for (const wm_key *key = (*trait)->keys; key && key->name; key++) {
            if (strcmp(key->name, name) == 0) {
                return true;
            }
        }
    }
    return false;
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
         "which config.json does not get, so the answers may differ"}};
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
                "%s has a %s that transformers' %s cannot have with its other keys. "
                "Leave out --target to keep llama.cpp's names.",
                self->file, key->key, self->family->model_type));
        }
        if (!again && !is_ignorable(self, key->key + prefix + 1)) {
            TRY(wm_ledger_enter(&ledger, key->key, error));
        }
    }
    return wm_ledger_report_unused(&ledger, ledger_rules, error);
}
