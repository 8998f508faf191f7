/* Gets and sets a config's settings, and looks up the keys and tensors that they may come from. */
#include <math.h>

#include "base/checked.h"
#include "family/names.h"
#include "family/reading.h"

#define UNUSABLE "%s gives no usable %s. Correct it."

void wm_reject(wm_config *self, const char *name)
{
    self->has_unusable_number = true;
    if (self->family) {
        wm_config_fail(self, WM_ERR_FORMAT, UNUSABLE, self->file, name);
    }
}

wm_status wm_fail_setting(const wm_config *self, const char *name, wm_error *error)
{
    if (self->problem) {
        return FAIL(error, WM_ERR_FORMAT, "%s", self->problem->message);
    }
    return FAIL(error, WM_ERR_FORMAT, UNUSABLE, self->file, name);
}

/* ---- Values ---- */

static bool is_count(const wm_value *value)
{
    return wm_value_type_of(value) == WM_VALUE_INT && value->as.large <= UINT32_MAX;
}

uint32_t wm_count_in(wm_config *self, const wm_value *value, const char *name)
{
    if (!is_count(value)) {
        wm_reject(self, name);
        return 0;
    }
    return (uint32_t)value->as.large;
}

double wm_real_in(wm_config *self, const wm_value *value, const char *name)
{
    if (!wm_is_number(value) || !isfinite(wm_value_float(value))) {
        wm_reject(self, name);
        return 0;
    }
    return wm_value_float(value);
}

const wm_value *wm_item_of(wm_config *self, const wm_value *value, size_t index, const char *name)
{
    if (wm_value_type_of(value) != WM_VALUE_ARRAY) {
        return value;
    }
    wm_error problem;
    const wm_value *item = wm_value_item(value, index, &problem);
    if (!item) {
        self->is_out_of_memory |= problem.status == WM_ERR_MEMORY;
        wm_reject(self, name);
    }
    return item;
}

/* ---- Getting ---- */

bool wm_has_setting(const wm_config *self, const char *name)
{
    return wm_find_member(&self->settings, name) != NULL;
}

const wm_value *wm_get(const wm_config *self, const char *name)
{
    const wm_member *member = wm_find_member(&self->settings, name);
    return member && member->value.type ? &member->value : NULL;
}

bool wm_get_flag(const wm_config *self, const char *name)
{
    return wm_value_flag(wm_get(self, name), false);
}

uint32_t wm_get_count(wm_config *self, const char *name, uint32_t fallback)
{
    const wm_value *value = wm_get(self, name);
    return value ? wm_count_in(self, value, name) : fallback;
}

double wm_get_real(wm_config *self, const char *name, double fallback)
{
    const wm_value *value = wm_get(self, name);
    return value ? wm_real_in(self, value, name) : fallback;
}

bool wm_setting_is(const wm_config *self, const char *name, const char *text)
{
    const char *given = wm_value_string(wm_get(self, name));
    return given && strcmp(given, text) == 0;
}

bool wm_setting_lists(const wm_config *self, const char *name, uint64_t number)
{
    const wm_value *list = wm_get(self, name);
    wm_value wanted = wm_uint_value(number);
    return wm_value_type_of(list) == WM_VALUE_ARRAY && wm_is_among(&wanted, list);
}

/* ---- Setting ---- */

void wm_load_field(wm_config *self, const wm_binding *binding, const wm_value *value)
{
    const char *name = binding->setting ? binding->setting : binding->key;
    void *field = (char *)&self->hparams + binding->field.offset;
    if (binding->field.type == WM_HPARAM_FLAG) {
        *(bool *)field = wm_value_flag(value, false);
    } else if (binding->field.type == WM_HPARAM_REAL) {
        *(double *)field = wm_real_in(self, value, name);
    } else if (binding->flags & WM_LENIENT && !is_count(value)) {
        *(uint32_t *)field = 0;
    } else if (binding->field.type == WM_HPARAM_COUNT) {
        *(uint32_t *)field = wm_count_in(self, value, name);
    }
}

void wm_set(wm_config *self, const char *name, wm_value value)
{
    if (wm_put_member(self->arena, &self->settings, name, value, NULL)) {
        self->is_out_of_memory = true;
    }
    for (const wm_trait *const *trait = wm_tables_of(self)->traits; value.type && *trait; trait++) {
        for (const wm_binding *each = (*trait)->bindings; wm_is_binding(each); each++) {
            if (each->setting && strcmp(each->setting, name) == 0) {
                wm_load_field(self, each, &value);
            }
        }
    }
}

void wm_assume(wm_config *self, const char *name, const wm_value *value)
{
    if (value && !wm_get(self, name)) {
        wm_set(self, name, *value);
    }
}

void wm_assume_count(wm_config *self, const char *name, uint64_t count)
{
    wm_value value = wm_uint_value(count);
    wm_assume(self, name, &value);
}

void wm_assume_size(wm_config *self, const char *name, uint64_t size)
{
    if (size) {
        wm_assume_count(self, name, size);
    }
}

void wm_assume_real(wm_config *self, const char *name, double real)
{
    wm_value value = wm_float_value(real);
    wm_assume(self, name, &value);
}

void wm_assume_flag(wm_config *self, const char *name, bool flag)
{
    wm_value value = wm_bool_value(flag);
    wm_assume(self, name, &value);
}

void wm_assume_text(wm_config *self, const char *name, const char *text)
{
    wm_value value = wm_name_value(text);
    wm_assume(self, name, text ? &value : NULL);
}

wm_value *wm_assume_by_layer(wm_config *self, const char *name)
{
    uint32_t count = self->hparams.layer_count;
    if (wm_get(self, name) || !count || count > WM_MAX_LAYERS) {
        return NULL;
    }
    wm_value *items = ARENA_ARRAY(self->arena, wm_value, count);
    if (items) {
        wm_set(self, name, wm_array_value(items, count));
    }
    self->is_out_of_memory |= !items;
    return items;
}

/* ---- Keys and tensors ---- */

const wm_value *wm_take_key(wm_config *self, const char *key)
{
    const wm_value *value = wm_config_key(self, key);
    if (value && !wm_strings_contain(&self->taken_keys, key)) {
        self->is_out_of_memory |= !VECTOR_PUSH(self->arena, &self->taken_keys, key);
    }
    return value;
}

uint32_t wm_key_count(wm_config *self, const char *key, uint32_t fallback)
{
    const wm_value *value = wm_take_key(self, key);
    return value ? wm_count_in(self, value, key) : fallback;
}

uint32_t wm_layer_key(wm_config *self, const char *key, uint32_t layer)
{
    const wm_value *item = wm_item_of(self, wm_take_key(self, key), layer, key);
    if (!item || item->type == WM_VALUE_BOOL) {
        return wm_value_bool(item);
    }
    return wm_count_in(self, item, key);
}

bool wm_layer_has_tensor(const wm_config *self, const char *name, uint32_t layer)
{
    wm_short_name expanded = wm_expand_name(name, layer, 0, false);
    return wm_catalog_named(self->catalog, expanded.text) != NULL;
}

bool wm_has_tensor(const wm_config *self, const char *name)
{
    uint64_t layers = strchr(name, '#') ? wm_min(self->hparams.layer_count, WM_MAX_LAYERS) : 1;
    uint32_t layer = 0;
    while (layer < layers && !wm_layer_has_tensor(self, name, layer)) {
        layer++;
    }
    return layer < layers;
}

uint64_t wm_rows_of(const wm_config *self, const char *name)
{
    const wm_tensor *tensor = wm_catalog_named(self->catalog, name);
    return tensor && tensor->rank ? (uint64_t)tensor->shape[0] : 0;
}
