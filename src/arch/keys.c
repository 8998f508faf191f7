/* Writes the hyper-parameters as GGUF keys. */
#include <float.h>
#include <math.h>

#include "arch/architecture.h"

static wm_status add_key(wm_translation *self, const char *key, wm_value value, wm_dtype dtype)
{
    return wm_catalog_add_metadata(
        self->draft, wm_arena_format(self->draft->arena, "%s.%s", self->architecture->name, key),
        wm_typed(value, dtype), self->error);
}

static wm_status add_setting(wm_translation *self, const wm_key_rule *rule, const wm_value *value)
{
    if (rule->dtype == WM_DTYPE_BOOL && wm_value_type_of(value) == WM_VALUE_BOOL) {
        return add_key(self, rule->key, *value, rule->dtype);
    }
    if (rule->dtype == WM_DTYPE_F32 && wm_value_float(value) > 0 &&
        wm_value_float(value) <= FLT_MAX) {
        return add_key(self, rule->key, wm_float_value(wm_value_float(value)), rule->dtype);
    }
    if (rule->dtype == WM_DTYPE_U32 && wm_value_uint(value) > 0 &&
        wm_value_uint(value) <= UINT32_MAX) {
        return add_key(self, rule->key, *value, rule->dtype);
    }
    /* Only nothing, or a zero, means that it is not in use. */
    if (rule->optional && wm_value_type_of(value) <= WM_VALUE_INT && !wm_value_int(value)) {
        return WM_STATUS_OK;
    }
    return FAIL(self->error, WM_ERR_FORMAT, "the config of %s gives no usable %s. Correct it.",
                self->draft->files.items[0], rule->setting);
}

static wm_status add_rope_setting(wm_translation *self, const char *key, const char *setting,
                                  wm_dtype dtype)
{
    const wm_value *value = wm_value_find(wm_setting(self, "rope_scaling"), setting);
    return add_setting(
        self, &(wm_key_rule){key, setting, dtype, false},
        value || dtype != WM_DTYPE_U32 ? value : wm_setting(self, "max_position_embeddings"));
}

/* Llama 3 slows long waves by `factor`, leaves short ones, and blends those between. llama.cpp
 * takes that as a tensor with a divisor for each frequency. */
static wm_status add_frequency_divisors(wm_translation *self, const wm_value *rope)
{
    const double two_pi = 6.283185307179586;
    double factor = wm_value_float(wm_value_find(rope, "factor"));
    double few = wm_value_float(wm_value_find(rope, "low_freq_factor"));
    double many = wm_value_float(wm_value_find(rope, "high_freq_factor"));
    double context = wm_value_float(wm_value_find(rope, "original_max_position_embeddings"));
    int64_t count = wm_value_int(wm_setting(self, "head_dim")) / 2;
    if (!(factor > 0 && factor <= FLT_MAX && few > 0 && many >= few && context > 0) ||
        count > UINT16_MAX || strcmp(self->architecture->name, "llama") != 0) {
        return FAIL(self->error, WM_ERR_UNSUPPORTED,
                    "the llama3 rope scaling of %s lacks a setting, or is not for this "
                    "architecture. Correct its config.",
                    self->draft->files.items[0]);
    }
    uint8_t *divisors = ARENA_ARRAY(self->draft->arena, uint8_t, 4 * (uint64_t)count);
    TRY_ALLOC(divisors, self->error);
    for (int64_t i = 0; i < count; i++) {
        double turns = context / (two_pi * pow(wm_value_float(wm_setting(self, "rope_theta")),
                                               (double)i / (double)count));
        double kept = turns >= many ? 1 : turns <= few ? 0 : (turns - few) / (many - few);
        wm_store_float(divisors + 4 * i, (float)(1 / (kept + (1 - kept) / factor)));
    }
    wm_tensor *tensor;
    TRY(wm_make_constant(self->draft->arena, self->draft->settings->owner, "rope_freqs.weight",
                         divisors, count, &tensor, self->error));
    return wm_catalog_append(self->draft, tensor, self->error);
}

static bool is_unset_or(const wm_value *rope, const char *name, double usual)
{
    const wm_value *value = wm_value_find(rope, name);
    return !wm_value_type_of(value) || wm_value_float(value) == usual;
}

static wm_status add_rope_scaling(wm_translation *self)
{
    const wm_value *rope = wm_setting(self, "rope_scaling");
    const char *type = wm_value_string(
        wm_value_find(rope, wm_value_find(rope, "rope_type") ? "rope_type" : "type"));
    if (!type || strcmp(type, "default") == 0) {
        return WM_STATUS_OK;
    }
    if (strcmp(type, "llama3") == 0) {
        return add_frequency_divisors(self, rope);
    }
    if (strcmp(type, "dynamic") == 0) {
        return wm_catalog_note(self->draft, self->error,
                               "llama.cpp has no dynamic rope scaling, so results differ beyond "
                               "the model's context length");
    }
    bool is_yarn = strcmp(type, "yarn") == 0 && is_unset_or(rope, "beta_fast", 32) &&
                   is_unset_or(rope, "beta_slow", 1) && is_unset_or(rope, "attention_factor", -1) &&
                   is_unset_or(rope, "mscale_all_dim", 0);
    if (!is_yarn && strcmp(type, "linear") != 0) {
        return FAIL(self->error, WM_ERR_UNSUPPORTED,
                    "%s has '%.40s' rope scaling, and weightmap converts linear, llama3, and yarn "
                    "with its usual settings. --container-only keeps the weights as they are.",
                    self->draft->files.items[0], type);
    }
    TRY(add_key(self, "rope.scaling.type", wm_string_value(wm_text_of(type)), 0));
    TRY(add_rope_setting(self, "rope.scaling.factor", "factor", WM_DTYPE_F32));
    return is_yarn ? add_rope_setting(self, "rope.scaling.original_context_length",
                                      "original_max_position_embeddings", WM_DTYPE_U32)
                   : WM_STATUS_OK;
}

wm_status wm_translate_keys(wm_translation *self)
{
    const wm_architecture *architecture = self->architecture;
    TRY(wm_catalog_add_metadata(self->draft, "general.architecture",
                                wm_string_value(wm_text_of(architecture->name)), self->error));
    for (size_t i = 0; i < COUNT_OF(architecture->keys); i++) {
        for (const wm_key_rule *rule = architecture->keys[i]; rule && rule->key; rule++) {
            TRY(add_setting(self, rule, wm_setting(self, rule->setting)));
        }
    }
    return add_rope_scaling(self);
}
