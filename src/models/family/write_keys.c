/* Hyper-parameters as a GGUF's keys. */
#include <float.h>

#include "family/reading.h"

bool wm_is_replaced(const wm_config *self, const wm_trait *trait, const char *key)
{
    for (const wm_trait *const *other = wm_tables_of(self)->traits; *other; other++) {
        for (const wm_binding *each = (*other)->bindings; wm_is_binding(each); each++) {
            if (each->flags & WM_KEY_REPLACES && *other != trait && strcmp(each->key, key) == 0) {
                return true;
            }
        }
    }
    return false;
}

/* The setting that a key is bound to, or else the key. */
static const char *origin_of(const wm_trait *trait, const char *key)
{
    for (const wm_binding *each = trait->bindings; wm_is_binding(each); each++) {
        if (each->setting && each->key && strcmp(each->key, key) == 0) {
            return each->setting;
        }
    }
    return key;
}

static wm_status add_key(const wm_key_writer *self, const char *key, wm_value value, bool fits)
{
    const wm_config *config = self->config;
    if (!fits) {
        return wm_fail_setting(config, origin_of(self->trait, key), self->error);
    }
    const char *name = wm_arena_format(config->arena, "%s.%s", wm_config_architecture(config), key);
    TRY_ALLOC(name, self->error);
    return wm_put_member(config->arena, self->members, name, value, self->error);
}

static void put(wm_key_writer *self, const char *key, wm_value value, bool fits)
{
    if (!self->status && !wm_is_replaced(self->config, self->trait, key)) {
        self->status = add_key(self, key, value, fits);
    }
}

void wm_put_count(wm_key_writer *self, const char *key, uint64_t count)
{
    put(self, key, wm_u32_value(count), count <= UINT32_MAX);
}

void wm_put_size(wm_key_writer *self, const char *key, uint64_t size)
{
    wm_put_count(self, key, size ? size : UINT64_MAX);
}

void wm_put_real(wm_key_writer *self, const char *key, double real)
{
    put(self, key, wm_typed(wm_float_value(real), WM_DTYPE_F32), real > 0 && real <= FLT_MAX);
}

void wm_put_negative(wm_key_writer *self, const char *key, double real)
{
    put(self, key, wm_typed(wm_float_value(real), WM_DTYPE_F32), real < 0 && real >= -FLT_MAX);
}

void wm_put_flag(wm_key_writer *self, const char *key, bool flag)
{
    put(self, key, wm_typed(wm_bool_value(flag), WM_DTYPE_BOOL), true);
}

void wm_put_text(wm_key_writer *self, const char *key, const char *text)
{
    put(self, key, wm_name_value(text), text != NULL);
}

/* NULL after an error. */
static wm_value *new_items(wm_key_writer *self, size_t count)
{
    wm_value *items = self->status ? NULL : ARENA_ARRAY(self->config->arena, wm_value, count);
    if (!items && !self->status) {
        self->status = FAIL_MEMORY(self->error);
    }
    return items;
}

static void put_items(wm_key_writer *self, const char *key, wm_dtype dtype, wm_value *items,
                      size_t count)
{
    bool fits = true;
    for (size_t i = 0; items && i < count; i++) {
        double number = wm_value_float(&items[i]);
        fits =
            fits && number >= 0 && number <= (dtype == WM_DTYPE_I32 ? INT32_MAX : (double)FLT_MAX);
        items[i] = wm_typed(items[i], dtype);
    }
    put(self, key, wm_typed(wm_array_value(items, count), dtype), fits);
}

void wm_put_list(wm_key_writer *self, const char *key, wm_dtype dtype, const wm_value *items,
                 size_t count)
{
    wm_value *copies = new_items(self, count);
    if (copies) {
        put_items(self, key, dtype, memcpy(copies, items, count * sizeof *items), count);
    }
}

void wm_put_reals(wm_key_writer *self, const char *key, const double *reals, size_t count)
{
    wm_value *items = new_items(self, count);
    for (size_t i = 0; items && i < count; i++) {
        items[i] = wm_float_value(reals[i]);
    }
    put_items(self, key, WM_DTYPE_F32, items, count);
}

void wm_put_flags(wm_key_writer *self, const char *key, uint32_t layers, wm_condition holds)
{
    wm_value *items = new_items(self, layers);
    for (uint32_t i = 0; items && i < layers; i++) {
        wm_scope at = wm_scope_at(self->config, i);
        items[i] = wm_bool_value(holds(&at));
    }
    put_items(self, key, WM_DTYPE_BOOL, items, layers);
}

void wm_put_layer_flags(wm_key_writer *self, const char *key, wm_condition holds)
{
    wm_put_flags(self, key, wm_block_count(&self->config->hparams), holds);
}

void wm_put_layer_reals(wm_key_writer *self, const char *key, double real)
{
    uint32_t layers = wm_block_count(&self->config->hparams);
    wm_value *items = new_items(self, layers);
    for (uint32_t i = 0; items && i < layers; i++) {
        items[i] = wm_float_value(real);
    }
    put_items(self, key, WM_DTYPE_F32, items, layers);
}

void wm_put_layer_counts(wm_key_writer *self, const char *key,
                         uint32_t (*count)(const wm_scope *at))
{
    uint32_t layers = wm_block_count(&self->config->hparams);
    wm_value *items = new_items(self, layers);
    for (uint32_t i = 0; items && i < layers; i++) {
        wm_scope at = wm_scope_at(self->config, i);
        items[i] = wm_uint_value(count(&at));
    }
    put_items(self, key, WM_DTYPE_I32, items, layers);
}

static void put_field(wm_key_writer *self, const wm_binding *binding)
{
    const void *field = (const char *)&self->config->hparams + binding->field.offset;
    wm_scope at = wm_scope_at(self->config, 0);
    if (!binding->key || (binding->when && !binding->when(&at))) {
        return;
    }
    if (binding->field.type == WM_HPARAM_NONE) {
        put(self, binding->key, (wm_value){0}, true); /* holds the key's place for `write` */
        return;
    }
    if (binding->field.type == WM_HPARAM_FLAG) {
        wm_put_flag(self, binding->key, *(const bool *)field);
        return;
    }
    bool is_real = binding->field.type == WM_HPARAM_REAL;
    double number = is_real ? *(const double *)field : *(const uint32_t *)field;
    wm_value value =
        is_real ? wm_typed(wm_float_value(number), WM_DTYPE_F32) : wm_u32_value((uint32_t)number);
    if (number != 0) {
        put(self, binding->key, value, number > 0 && number <= FLT_MAX);
    } else if (!(binding->flags & WM_KEY_OPTIONAL)) {
        put(self, binding->key, value, binding->flags & WM_KEY_MAY_BE_ZERO);
    }
}

const char *wm_config_architecture(const wm_config *self)
{
    if (self->source == WM_CONFIG_GGUF) {
        return self->name;
    }
    const wm_family *family = self->family;
    const char *other = family->choose_gguf_name ? family->choose_gguf_name(self) : NULL;
    return other ? other : family->gguf_name;
}

wm_status wm_config_keys(const wm_config *self, wm_members *keys, wm_error *error)
{
    wm_key_writer writer = {.config = self, .members = keys, .error = error};
    TRY(wm_put_member(self->arena, keys, WM_ARCHITECTURE_KEY,
                      wm_name_value(wm_config_architecture(self)), error));
    for (const wm_trait *const *trait = self->family->traits; *trait; trait++) {
        writer.trait = *trait;
        for (const wm_binding *each = (*trait)->bindings; wm_is_binding(each); each++) {
            put_field(&writer, each);
        }
        if ((*trait)->write) {
            (*trait)->write(&writer, &self->hparams);
        }
    }
    /* Drops the places that nothing has filled. */
    for (size_t i = keys->count; i-- > 0;) {
        if (!keys->items[i].value.type) {
            wm_remove_member(keys, keys->items[i].key);
        }
    }
    return writer.status;
}
