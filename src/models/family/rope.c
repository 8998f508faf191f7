/* Normalises the RoPE settings to rope_theta, rope_local_base_freq for sliding-window layers, and
 * rope_scaling.* for the rest. A config has them in that form, or all in rope_parameters, or there
 * in one object for each layer type. */
#include "family/reading.h"

#define PREFIX "rope_scaling."

static wm_status refuse(wm_config *self, const char *message, wm_error *error)
{
    wm_error problem;
    wm_error_set(&problem, WM_ERR_FORMAT, "%s %s. Correct it.", self->file, message);
    return wm_defer_problem(self, WM_ERR_FORMAT, &problem, error);
}

static wm_status take_member(wm_config *self, const wm_value *object, const wm_member *member,
                             wm_error *error)
{
    const char *key = member->key;
    if (!member->value.type || (strcmp(key, "type") == 0 && wm_value_find(object, "rope_type"))) {
        return WM_STATUS_OK;
    }
    bool is_flat = strcmp(key, "rope_theta") == 0 || strcmp(key, "partial_rotary_factor") == 0;
    if (!is_flat) {
        key = wm_arena_format(self->arena, PREFIX "%s", strcmp(key, "type") ? key : "rope_type");
        TRY_ALLOC(key, error);
    }
    if (wm_has_setting(self, key)) {
        return wm_config_set(self, key, member->value, error);
    }
    return wm_config_diagnose(
        self, WM_CODE_UNKNOWN_SETTING, error,
        "%s has the rotary setting %.100s, which weightmap does not know for %s, "
        "and ignores",
        self->file, member->key, self->family->model_type);
}

static wm_status take_object(wm_config *self, const wm_value *object, wm_error *error)
{
    enum {
        MAX_MEMBERS = 64
    };
    if (!wm_value_type_of(object)) {
        return WM_STATUS_OK;
    }
    if (object->type != WM_VALUE_OBJECT || object->count > MAX_MEMBERS) {
        return refuse(self, "has a rope_scaling or rope_parameters that is no object of settings",
                      error);
    }
    for (size_t i = 0; i < object->count; i++) {
        TRY(take_member(self, object, &object->as.members[i], error));
    }
    return WM_STATUS_OK;
}

/* Here rope_scaling adds to the parameters of the full-attention layers. */
static wm_status take_by_layer_type(wm_config *self, const wm_value *parameters,
                                    const wm_value *scaling, wm_error *error)
{
    const wm_value *sliding = wm_value_find(parameters, "sliding_attention");
    const wm_value *full = wm_value_find(parameters, "full_attention");
    const wm_value *base = wm_value_find(sliding, "rope_theta");
    const char *type = wm_value_string(wm_value_find(sliding, "rope_type"));
    if (type && strcmp(type, "default") != 0) {
        return refuse(self, "scales the rope of its sliding layers, which llama.cpp cannot", error);
    }
    if (wm_value_type_of(base)) {
        TRY(wm_config_set(self, "rope_local_base_freq", *base, error));
    }
    if (wm_value_count(parameters) && !sliding && !full) {
        return refuse(self, "has rope_parameters without full_attention and sliding_attention",
                      error);
    }
    TRY(take_object(self, full, error));
    if (wm_value_find(scaling, "type") && !wm_value_find(scaling, "rope_type")) {
        TRY(wm_config_diagnose(self, WM_CODE_CONFLICTING_SETTINGS, error,
                               "the rope_scaling of %s has a type, which is followed here; "
                               "transformers 5 overlooks it unless it is called rope_type",
                               self->file));
    }
    return take_object(self, scaling, error);
}

wm_status wm_take_rope_settings(wm_config *self, wm_error *error)
{
    if (!wm_has_setting(self, "rope_theta")) {
        return WM_STATUS_OK;
    }
    const wm_value *parameters = wm_value_find(self->given, "rope_parameters");
    const wm_value *scaling = wm_value_find(self->given, "rope_scaling");
    const wm_value *assumed = wm_config_get(self, "$rope_parameters");
    wm_value usual = assumed ? *assumed : (wm_value){0};
    if (!wm_value_type_of(parameters) && !wm_value_count(scaling) && usual.type) {
        parameters = &usual;
    }
    if (wm_has_setting(self, "rope_local_base_freq")) {
        return take_by_layer_type(self, parameters, scaling, error);
    }
    bool is_empty = wm_value_type_of(scaling) == WM_VALUE_OBJECT && !scaling->count;
    if (!wm_value_type_of(scaling) || is_empty) {
        return take_object(self, parameters, error);
    }
    const wm_value *lost = wm_value_find(parameters, "rope_theta");
    TRY(take_object(self, scaling, error));
    if (lost && wm_value_float(lost) != wm_value_float(wm_config_get(self, "rope_theta"))) {
        return wm_config_diagnose(self, WM_CODE_CONFLICTING_SETTINGS, error,
                                  "the rope_scaling of %s replaces its rope_parameters, so as in "
                                  "transformers the rope_theta there does not count",
                                  self->file);
    }
    return WM_STATUS_OK;
}
