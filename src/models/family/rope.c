/* Normalises the RoPE settings to rope_theta, rope_local_base_freq for sliding-window layers, and
 * rope_scaling.* for the rest. A config has them in that form, or all in rope_parameters, or there
 * in one object for each layer type. */
#include "family/reading.h"
#include "syntax/json.h"

#define PREFIX "rope_scaling."

static void refuse(wm_config *self, const char *message)
{
    wm_config_fail(self, WM_ERR_FORMAT, "%s %s. Correct it.", self->file, message);
}

static void take_member(wm_config *self, const wm_value *object, const wm_member *member)
{
    const char *key = member->key;
    if (!member->value.type || (strcmp(key, "type") == 0 && wm_value_find(object, "rope_type"))) {
        return;
    }
    bool is_flat = strcmp(key, "rope_theta") == 0 || strcmp(key, "partial_rotary_factor") == 0;
    if (!is_flat) {
        key = wm_arena_format(self->arena, PREFIX "%s", strcmp(key, "type") ? key : "rope_type");
    }
    if (!key) {
        self->is_out_of_memory = true;
    } else if (wm_has_setting(self, key)) {
        wm_set(self, key, member->value);
    } else {
        wm_config_diagnose(self, WM_CODE_UNKNOWN_SETTING,
                           "%s has the rotary setting %.100s, which weightmap does not know for "
                           "%s, and ignores",
                           self->file, member->key, self->family->model_type);
    }
}

static void take_object(wm_config *self, const wm_value *object)
{
    enum {
        MAX_MEMBERS = 64
    };
    if (!object || object->type == WM_VALUE_NULL) {
        return;
    }
    if (object->type != WM_VALUE_OBJECT || object->count > MAX_MEMBERS) {
        refuse(self, "has a rope_scaling or rope_parameters that is no object of settings");
        return;
    }
    for (size_t i = 0; i < object->count; i++) {
        take_member(self, object, &object->as.members[i]);
    }
}

/* Here rope_scaling adds to the parameters of the full-attention layers. */
static void take_by_layer_type(wm_config *self, const wm_value *parameters, const wm_value *scaling)
{
    const wm_value *sliding = wm_value_find(parameters, "sliding_attention");
    const wm_value *full = wm_value_find(parameters, "full_attention");
    const wm_value *base = wm_value_find(sliding, "rope_theta");
    const char *type = wm_find_string(sliding, "rope_type");
    if (type && strcmp(type, "default") != 0) {
        refuse(self, "scales the rope of its sliding layers, which llama.cpp cannot");
    }
    if (wm_value_type_of(base)) {
        wm_set(self, "rope_local_base_freq", *base);
    }
    if (wm_value_count(parameters) && !sliding && !full) {
        refuse(self, "has rope_parameters without full_attention and sliding_attention");
    }
    take_object(self, full);
    if (wm_value_find(scaling, "type") && !wm_value_find(scaling, "rope_type")) {
        wm_config_diagnose(self, WM_CODE_CONFLICTING_SETTINGS,
                           "the rope_scaling of %s has a type, which is followed here; "
                           "transformers 5 overlooks it unless it is called rope_type",
                           self->file);
    }
    take_object(self, scaling);
}

static void take_for_all_layers(wm_config *self, const wm_value *parameters,
                                const wm_value *scaling)
{
    bool is_empty = wm_value_type_of(scaling) == WM_VALUE_OBJECT && !scaling->count;
    if (!wm_value_type_of(scaling) || is_empty) {
        take_object(self, parameters);
        return;
    }
    const wm_value *lost = wm_value_find(parameters, "rope_theta");
    take_object(self, scaling);
    if (lost && wm_value_float(lost) != wm_value_float(wm_get(self, "rope_theta"))) {
        wm_config_diagnose(self, WM_CODE_CONFLICTING_SETTINGS,
                           "the rope_scaling of %s replaces its rope_parameters, so as in "
                           "transformers the rope_theta there does not count",
                           self->file);
    }
}

/* DeepSeek-V4 has one object for its plain layers, and one for those with summaries. If there is
 * only one object, that gives no base. */
static void take_main_and_compress(wm_config *self, const wm_value *parameters,
                                   const wm_value *scaling)
{
    const wm_value *plain = wm_value_find(parameters, "main");
    const wm_value *compress = wm_value_find(parameters, "compress");
    if (!plain) {
        wm_value own = wm_float_value(wm_get_real(self, "rope_theta", 0));
        take_for_all_layers(self, parameters, scaling);
        wm_set(self, "rope_theta", own);
        return;
    }
    const wm_value *base = wm_value_find(plain, "rope_theta");
    const char *type = wm_find_string(plain, "rope_type");
    if (!wm_value_type_of(base) || !wm_value_find(compress, "rope_theta") ||
        (type && strcmp(type, "default") != 0)) {
        refuse(self, "needs a rope_theta in both of its rope_parameters, and no scaling in main");
        return;
    }
    take_object(self, compress);
    wm_set(self, "compress_rope_theta", *wm_value_find(compress, "rope_theta"));
    wm_set(self, "rope_theta", *base);
}

wm_status wm_take_rope_settings(wm_config *self, wm_error *error)
{
    const wm_value *parameters = wm_value_find(self->given, "rope_parameters");
    const wm_value *scaling = wm_value_find(self->given, "rope_scaling");
    wm_value usual;
    if (!wm_value_type_of(parameters) && !wm_value_count(scaling) &&
        self->family->rope_parameters) {
        TRY(wm_json_read_table(self->family->rope_parameters, self->arena, &usual, error));
        parameters = &usual;
    }
    if (wm_has_setting(self, "rope_local_base_freq")) {
        take_by_layer_type(self, parameters, scaling);
    } else if (wm_has_setting(self, "compress_rope_theta")) {
        take_main_and_compress(self, parameters, scaling);
    } else if (wm_has_setting(self, "rope_theta")) {
        take_for_all_layers(self, parameters, scaling);
    }
    return WM_STATUS_OK;
}
