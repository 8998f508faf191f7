/* A config as the object that a caller sees, and as a config.json. */
#include "family/reading.h"

/* Adds the settings called "PREFIX.*", without the prefix. */
static wm_status gather(const wm_config *self, wm_text prefix, wm_members *members, wm_error *error)
{
    for (size_t i = 0; i < self->settings.count; i++) {
        const wm_member *each = &self->settings.items[i];
        if (each->value.type && strncmp(each->key, prefix.data, prefix.size) == 0 &&
            each->key[prefix.size] == '.') {
            TRY(wm_put_member(self->arena, members, each->key + prefix.size + 1, each->value,
                              error));
        }
    }
    return WM_STATUS_OK;
}

static wm_status put_object(const wm_config *self, wm_text name, wm_members *members,
                            wm_error *error)
{
    wm_members inner = {0};
    const char *key = wm_arena_copy(self->arena, name.data, name.size);
    TRY_ALLOC(key, error);
    TRY(gather(self, name, &inner, error));
    wm_value object = wm_object_value(&inner);
    const char *type = wm_find_string(&object, "rope_type");
    bool is_idle = !inner.count || (inner.count == 1 && type && strcmp(type, "default") == 0);
    return wm_put_member(self->arena, members, key, is_idle ? (wm_value){0} : object, error);
}

static const char *usual_name(const wm_config *self, const char *setting)
{
    const wm_setting_aliases *aliases = wm_aliases_of(self, setting);
    const char *name = setting;
    for (size_t i = 0; aliases && i < COUNT_OF(aliases->names) && aliases->names[i]; i++) {
        name = aliases->names[i];
    }
    return name;
}

wm_status wm_put_settings(const wm_config *self, bool under_common_names, wm_members *members,
                          wm_error *error)
{
    wm_members defaults = {0};
    TRY(wm_gather_defaults(self, &defaults, error));
    wm_value usual = wm_object_value(&defaults);
    for (size_t i = 0; i < self->settings.count; i++) {
        const wm_member *each = &self->settings.items[i];
        const char *dot = strchr(each->key, '.');
        bool says_nothing = !each->value.type &&
                            (!self->family || !wm_value_type_of(wm_value_find(&usual, each->key)));
        if (says_nothing) {
            continue;
        }
        if (dot) {
            TRY(put_object(self, (wm_text){each->key, (size_t)(dot - each->key)}, members, error));
            continue;
        }
        if (self->source != WM_CONFIG_PARAMS) {
            TRY(wm_put_member(self->arena, members, usual_name(self, each->key), each->value,
                              error));
        }
        if (under_common_names || self->source == WM_CONFIG_PARAMS) {
            TRY(wm_put_member(self->arena, members, each->key, each->value, error));
        }
    }
    return WM_STATUS_OK;
}

static wm_status put_identity(const wm_config *self, wm_members *members, wm_error *error)
{
    const wm_family *family = self->family;
    if (!family) {
        return WM_STATUS_OK;
    }
    const char *class = self->hparams.labels ? family->classifier_name : family->class_name;
    if (class) {
        wm_value name = wm_name_value(class);
        const wm_value *names = wm_arena_copy(self->arena, &name, sizeof name);
        TRY_ALLOC(names, error);
        TRY(wm_put_member(self->arena, members, "architectures", wm_array_value(names, 1), error));
    }
    const char *type = family->text_type ? family->text_type : family->model_type;
    return wm_put_member(self->arena, members, "model_type", wm_name_value(type), error);
}

/* Moves a setting into an object, if it is set. */
static wm_status move(const wm_config *self, wm_members *from, const char *name, wm_members *to,
                      const char *new_name, wm_error *error)
{
    const wm_value *value = wm_get(self, name);
    wm_remove_member(from, name);
    if (value) {
        return wm_put_member(self->arena, to, new_name, *value, error);
    }
    return WM_STATUS_OK;
}

static wm_status put_rope_by_type(const wm_config *self, wm_members *members, wm_error *error)
{
    wm_arena *arena = self->arena;
    wm_members full = {0};
    wm_members sliding = {0};
    wm_members both = {0};
    wm_remove_member(members, "rope_scaling");
    TRY(gather(self, wm_text_of("rope_scaling"), &full, error));
    TRY(move(self, members, "rope_theta", &full, "rope_theta", error));
    TRY(move(self, members, "partial_rotary_factor", &full, "partial_rotary_factor", error));
    if (self->hparams.rope.dims) {
        TRY(move(self, members, "partial_rotary_factor", &sliding, "partial_rotary_factor", error));
    }
    TRY(wm_put_member(arena, &sliding, "rope_type", wm_name_value("default"), error));
    TRY(move(self, members, "rope_local_base_freq", &sliding, "rope_theta", error));
    TRY(wm_put_member(arena, &both, "full_attention", wm_object_value(&full), error));
    TRY(wm_put_member(arena, &both, "sliding_attention", wm_object_value(&sliding), error));
    return wm_put_member(arena, members, "rope_parameters", wm_object_value(&both), error);
}

wm_status wm_config_document(const wm_config *self, wm_members *members, wm_error *error)
{
    TRY(put_identity(self, members, error));
    TRY(wm_put_settings(self, false, members, error));
    if (self->hparams.query_scalar != 0) {
        TRY(wm_put_member(self->arena, members, "query_pre_attn_scalar",
                          wm_uint_value(wm_whole_size(self->hparams.query_scalar)), error));
    }
    /* transformers would apply is_causal = true to layers that should be bidirectional. */
    if (wm_value_bool(wm_get(self, "is_causal"))) {
        wm_remove_member(members, "is_causal");
    }
    if (self->family->flags & WM_FAMILY_ROPE_BY_TYPE) {
        return put_rope_by_type(self, members, error);
    }
    return WM_STATUS_OK;
}

/* transformers 5 keeps rope_theta with the scaling, in rope_parameters. If those vary by layer
 * type, the older names suffice. */
static wm_status put_rope_parameters(const wm_config *self, wm_members *members, wm_error *error)
{
    const wm_value *base = wm_get(self, "rope_theta");
    wm_members parameters = {0};
    if (!base || wm_get(self, "rope_local_base_freq")) {
        return WM_STATUS_OK;
    }
    TRY(wm_put_member(self->arena, &parameters, "rope_theta", *base, error));
    TRY(gather(self, wm_text_of("rope_scaling"), &parameters, error));
    return wm_put_member(self->arena, members, "rope_parameters", wm_object_value(&parameters),
                         error);
}

static wm_status put_token_ids(const wm_config *self, wm_members *members, wm_error *error)
{
    static const wm_pair names[] = {{"tokenizer.ggml.bos_token_id", "bos_token_id"},
                                    {"tokenizer.ggml.eos_token_id", "eos_token_id"},
                                    {"tokenizer.ggml.padding_token_id", "pad_token_id"}};
    for (size_t i = 0; self->source == WM_CONFIG_GGUF && i < COUNT_OF(names); i++) {
        const wm_value *id = wm_value_find(self->metadata, names[i].key);
        if (id) {
            TRY(wm_put_member(self->arena, members, names[i].value, *id, error));
        }
    }
    return WM_STATUS_OK;
}

wm_status wm_config_object(const wm_config *self, wm_value *object, wm_error *error)
{
    wm_members members = {0};
    if (self->source != WM_CONFIG_JSON) {
        TRY(put_identity(self, &members, error));
    } else if (self->whole->type == WM_VALUE_OBJECT) {
        members.count = members.capacity = self->whole->count;
        members.items = wm_arena_copy(self->arena, self->whole->as.members,
                                      members.count * sizeof *members.items);
        TRY_ALLOC(members.items, error);
    }
    TRY(wm_put_settings(self, true, &members, error));
    TRY(put_token_ids(self, &members, error));
    TRY(put_rope_parameters(self, &members, error));
    *object = wm_object_value(&members);
    return WM_STATUS_OK;
}
