/* Gathers a model's hyper-parameters under transformers' names, from config.json, from Meta's
 * params.json, or from a legacy GGML header. */
#include "arch/architecture.h"
#include "model/sidecar.h"
#include "syntax/json.h"
#include "syntax/json_write.h"

/* Other names for a setting: GPT-2's, Meta's and legacy GGML's among them. */
static const char *const synonyms[][2] = {
    {"n_embd", "hidden_size"},
    {"dim", "hidden_size"},
    {"n_layer", "num_hidden_layers"},
    {"n_layers", "num_hidden_layers"},
    {"n_head", "num_attention_heads"},
    {"n_heads", "num_attention_heads"},
    {"n_positions", "max_position_embeddings"},
    {"max_seq_len", "max_position_embeddings"},
    {"n_inner", "intermediate_size"},
    {"layer_norm_epsilon", "layer_norm_eps"},
    {"norm_eps", "rms_norm_eps"},
    {"num_experts", "num_local_experts"},
    {"rope_parameters", "rope_scaling"},
};

/* Settings that are counted with before they become keys. */
static const char *const counts[] = {"num_hidden_layers", "num_*_heads", "num_local_experts",
                                     "hidden_size",       "head_dim",    "intermediate_size"};

wm_status wm_set_setting(wm_translation *self, const char *name, wm_value value)
{
    TRY_ALLOC(VECTOR_PUSH(self->draft->arena, &self->settings, (wm_member){name, value}),
              self->error);
    self->config = wm_object_value(&self->settings);
    return WM_STATUS_OK;
}

const wm_value *wm_setting(const wm_translation *self, const char *name)
{
    return wm_value_find(&self->config, name);
}

static uint64_t number(const wm_translation *self, const char *name)
{
    return wm_value_uint(wm_setting(self, name));
}

static wm_status set_default(wm_translation *self, const char *name, wm_value value)
{
    return wm_setting(self, name) ? WM_STATUS_OK : wm_set_setting(self, name, value);
}

static wm_status set_if_given(wm_translation *self, const char *name, const wm_value *value)
{
    return wm_value_type_of(value) ? wm_set_setting(self, name, *value) : WM_STATUS_OK;
}

static wm_status absorb(wm_translation *self, const wm_value *object)
{
    for (size_t i = 0; wm_value_key(object, i); i++) {
        const char *name = wm_value_key(object, i);
        for (size_t j = 0; j < COUNT_OF(synonyms); j++) {
            name = strcmp(name, synonyms[j][0]) == 0 ? synonyms[j][1] : name;
        }
        const wm_value *value = &object->as.members[i].value;
        if (wm_any_glob_matches(counts, COUNT_OF(counts), name) && value->type &&
            value->type != WM_VALUE_INT) {
            return FAIL(self->error, WM_ERR_FORMAT,
                        "the %.100s in the config of %s is not a whole number. Correct it.",
                        wm_value_key(object, i), self->draft->files.items[0]);
        }
        TRY(set_if_given(self, name, value));
    }
    return WM_STATUS_OK;
}

static wm_status parse(wm_translation *self, const char *text, wm_value *value)
{
    return wm_json_read_text(wm_text_of(text), "an architecture's table",
                             &self->draft->settings->limits, self->draft->arena, value,
                             self->error);
}

static wm_status check_fixed(wm_translation *self)
{
    wm_value fixed;
    TRY(parse(self, self->architecture->fixed, &fixed));
    for (size_t i = 0; i < fixed.count; i++) {
        const wm_value *needed = &fixed.as.members[i].value;
        const wm_value *given = wm_setting(self, fixed.as.members[i].key);
        bool same = !given || (needed->type == WM_VALUE_STRING
                                   ? wm_value_string(given) &&
                                         strcmp(given->as.string, needed->as.string) == 0
                                   : wm_value_float(given) == wm_value_float(needed) &&
                                         wm_value_bool(given) == wm_value_bool(needed));
        if (!same) {
            wm_builder text = {.arena = self->draft->arena};
            TRY(wm_json_write(&text, needed, false, self->error));
            return FAIL(
                self->error, WM_ERR_UNSUPPORTED,
                "llama.cpp runs %s only with %s = %s, and the config of %s has another value, so "
                "the output would be wrong. --container-only keeps the weights as they are.",
                self->architecture->name, fixed.as.members[i].key, text.items,
                self->draft->files.items[0]);
        }
    }
    return WM_STATUS_OK;
}

/* transformers 5 keeps the base among the rotary parameters, and Gemma has a set for each kind of
 * layer. Its layer_types must repeat: some sliding layers, and then a full one. */
static wm_status flatten_attention(wm_translation *self)
{
    const wm_value *found = wm_setting(self, "rope_scaling");
    wm_value rope = found ? *found : (wm_value){0};
    TRY(set_if_given(self, "rope_local_base_freq",
                     wm_value_find(wm_value_find(&rope, "sliding_attention"), "rope_theta")));
    rope = wm_value_find(&rope, "full_attention") ? *wm_value_find(&rope, "full_attention") : rope;
    TRY(set_if_given(self, "rope_scaling", &rope));
    TRY(set_if_given(self, "rope_theta", wm_value_find(&rope, "rope_theta")));
    TRY(set_if_given(self, "partial_rotary_factor", wm_value_find(&rope, "partial_rotary_factor")));

    const wm_value *kinds =
        wm_setting(self, "sliding_window_pattern") ? wm_setting(self, "layer_types") : NULL;
    size_t period = 0;
    for (size_t i = 0; i < wm_value_count(kinds); i++) {
        const char *kind = wm_value_string(wm_value_item(kinds, i, NULL));
        bool full = kind && strcmp(kind, "full_attention") == 0;
        period = full && !period ? i + 1 : period;
        if (period && full != ((i + 1) % period == 0)) {
            return FAIL(self->error, WM_ERR_UNSUPPORTED,
                        "the layer_types of %s follow no period, which llama.cpp needs. "
                        "--container-only keeps the weights as they are.",
                        self->draft->files.items[0]);
        }
    }
    return kinds ? wm_set_setting(self, "sliding_window_pattern",
                                  wm_uint_value(period ? period : kinds->count + 1))
                 : WM_STATUS_OK;
}

/* sentence-transformers says how token embeddings become one. */
static wm_status read_pooling(wm_translation *self)
{
    static const char *const modes[][2] = {{"mean", "pooling_mode_mean_tokens"},
                                           {"cls", "pooling_mode_cls_token"},
                                           {"lasttoken", "pooling_mode_lasttoken"}};
    const wm_value *pooling;
    TRY(wm_sidecar_settings(self->draft->settings, self->draft->arena, "1_Pooling/config.json",
                            &pooling, self->error));
    const char *named = wm_value_string(wm_value_find(pooling, "pooling_mode"));
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        if (wm_value_bool(wm_value_find(pooling, modes[i][1])) ||
            (named && strcmp(named, modes[i][0]) == 0)) {
            return wm_set_setting(self, "pooling_type", wm_uint_value(i + 1));
        }
    }
    return WM_STATUS_OK;
}

static wm_status from_config(wm_translation *self)
{
    const char *file = self->draft->files.items[0];
    const wm_value *config;
    TRY(wm_sidecar_settings(self->draft->settings, self->draft->arena, "config.json", &config,
                            self->error));
    if (!config) {
        return FAIL(self->error, WM_ERR_UNSUPPORTED,
                    "%s has no config.json beside it to give its architecture. Put it there, or "
                    "pass --container-only to keep names and values as they are.",
                    file);
    }
    const char *type = wm_value_string(wm_value_find(config, "model_type"));
    self->architecture = wm_find_architecture(type);
    if (!self->architecture) {
        return FAIL(self->error, WM_ERR_UNSUPPORTED,
                    "%s has the architecture '%.60s', and weightmap converts %s. Pass "
                    "--container-only to keep names and values as they are.",
                    file, type ? type : "(none)", wm_known_architectures(self->draft->arena));
    }
    wm_value defaults;
    TRY(parse(self, self->architecture->defaults, &defaults));
    TRY(absorb(self, &defaults));
    TRY(absorb(self, config));
    TRY(absorb(self, wm_value_find(config, "text_config")));
    TRY(flatten_attention(self));
    TRY(set_default(self, "intermediate_size", wm_uint_value(4 * number(self, "hidden_size"))));
    bool is_mistral =
        strcmp(self->architecture->name, "llama") == 0 && number(self, "sliding_window");
    if (is_mistral && number(self, "sliding_window") < number(self, "max_position_embeddings")) {
        TRY(wm_catalog_note(self->draft, self->error,
                            "llama.cpp has no sliding window for this architecture, so results "
                            "differ beyond %" PRIu64 " tokens",
                            number(self, "sliding_window")));
    }
    return strcmp(self->architecture->name, "bert") == 0 ? read_pooling(self) : WM_STATUS_OK;
}

static uint64_t rows_of(const wm_translation *self, const char *name)
{
    const wm_tensor *tensor = wm_catalog_find(self->draft, wm_text_of(name));
    return tensor && tensor->rank == 2 ? (uint64_t)tensor->shape[0] : 0;
}

/* For what neither the files nor the options give. */
static wm_status assume(wm_translation *self, const char *name, wm_value value, bool given,
                        const char *option)
{
    if (given || wm_setting(self, name)) {
        return WM_STATUS_OK;
    }
    wm_builder text = {.arena = self->draft->arena};
    TRY(wm_json_write(&text, &value, false, self->error));
    TRY(wm_catalog_note(self->draft, self->error,
                        "the model does not record its %s, so %s is assumed; %s sets it", name,
                        text.items, option));
    return wm_set_setting(self, name, value);
}

static wm_status from_meta(wm_translation *self)
{
    const wm_value *params = self->source_metadata;
    bool is_legacy = strcmp(self->draft->format, "ggml") == 0;
    TRY(is_legacy ? WM_STATUS_OK
                  : wm_sidecar_settings(self->draft->settings, self->draft->arena, "params.json",
                                        &params, self->error));
    if (!params) {
        return FAIL(self->error, WM_ERR_UNSUPPORTED,
                    "%s has Meta's tensor names, but no params.json beside it. Put it there, or "
                    "pass --container-only.",
                    self->draft->files.items[0]);
    }
    self->architecture = &wm_meta_llama;
    wm_value defaults;
    TRY(parse(self, self->architecture->defaults, &defaults));
    TRY(absorb(self, &defaults));
    TRY(absorb(self, params));
    uint64_t heads = number(self, "num_attention_heads");
    uint64_t head_size = heads ? rows_of(self, "layers.0.attention.wq.weight") / heads : 0;
    if (head_size) {
        TRY(wm_set_setting(self, "head_dim", wm_uint_value(head_size)));
        TRY(wm_set_setting(
            self, "num_key_value_heads",
            wm_uint_value(rows_of(self, "layers.0.attention.wk.weight") / head_size)));
    }
    TRY(wm_set_setting(self, "intermediate_size",
                       wm_uint_value(rows_of(self, "layers.0.feed_forward.w1.weight"))));
    TRY(wm_set_setting(self, "tie_word_embeddings", wm_bool_value(false)));
    bool scaled = wm_value_bool(wm_setting(self, "use_scaled_rope"));
    if (scaled) {
        wm_value rope;
        TRY(parse(self,
                  "{\"rope_type\": \"llama3\", \"factor\": 8, \"low_freq_factor\": 1, "
                  "\"high_freq_factor\": 4, \"original_max_position_embeddings\": 8192}",
                  &rope));
        TRY(wm_set_setting(self, "rope_scaling", rope));
    }
    /* Llama 3.1, Llama 3, Llama 2 and LLaMA, told apart by their other settings. */
    int64_t context = scaled                                                    ? 131072
                      : wm_value_float(wm_setting(self, "rope_theta")) > 1e4    ? 8192
                      : wm_value_float(wm_setting(self, "rms_norm_eps")) > 5e-6 ? 4096
                                                                                : 2048;
    TRY(assume(self, "max_position_embeddings", wm_int_value(context),
               self->options->context_length, "--context-length"));
    return assume(self, "rms_norm_eps", wm_float_value(5e-6), self->options->norm_eps > 0,
                  "--norm-eps (1e-6 for LLaMA, 1e-5 for Llama 2)");
}

wm_status wm_read_settings(wm_translation *self)
{
    const wm_convert_options *options = self->options;
    if (rows_of(self, "tok_embeddings.weight")) {
        TRY(from_meta(self));
    } else {
        TRY(from_config(self));
    }
    TRY(options->context_length ? wm_set_setting(self, "max_position_embeddings",
                                                 wm_uint_value(options->context_length))
                                : WM_STATUS_OK);
    TRY(options->norm_eps > 0
            ? wm_set_setting(self, "rms_norm_eps", wm_float_value(options->norm_eps))
            : WM_STATUS_OK);
    TRY(options->norm_eps > 0
            ? wm_set_setting(self, "layer_norm_eps", wm_float_value(options->norm_eps))
            : WM_STATUS_OK);
    TRY(options->rope_base > 0
            ? wm_set_setting(self, "rope_theta", wm_float_value(options->rope_base))
            : WM_STATUS_OK);
    uint64_t heads = number(self, "num_attention_heads");
    TRY(set_default(self, "num_key_value_heads", wm_uint_value(heads)));
    TRY(set_default(self, "head_dim",
                    wm_uint_value(heads ? number(self, "hidden_size") / heads : 0)));
    return check_fixed(self);
}
