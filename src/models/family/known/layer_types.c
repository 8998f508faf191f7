/* Which layers have which mixer and mask, and the sliding windows that many families have. */
#include "family/known/common.h"

const wm_layer_type wm_window_types[] = {
    {"sliding_attention", WM_MIXER_ATTENTION, WM_MASK_SLIDING},
    {"full_attention"},
    {0},
};

void wm_read_layer_types(wm_config *config, const wm_layer_type *types)
{
    const wm_value *names = wm_get(config, "layer_types");
    for (uint32_t i = 0; names && i < config->hparams.layer_count; i++) {
        const char *name = wm_value_string(wm_item_of(config, names, i, "layer_types"));
        const wm_layer_type *type = types;
        while (type->name && (!name || strcmp(type->name, name) != 0)) {
            type++;
        }
        config->hparams.layers[i].mixer = type->name ? type->mixer : WM_MIXER_UNKNOWN;
        config->hparams.layers[i].mask = type->mask;
    }
}

void wm_read_periodic_layers(wm_config *config, const wm_layer_type *types, uint32_t period)
{
    wm_hparams *hp = &config->hparams;
    bool is_listed = wm_get(config, "layer_types");
    if (!is_listed && !period) {
        wm_reject(config, "period for its layer_types");
        return;
    }
    wm_value *names = wm_assume_by_layer(config, "layer_types");
    for (uint32_t i = 0; names && period && i < hp->layer_count; i++) {
        names[i] = wm_name_value((i + 1) % period ? types[0].name : "full_attention");
    }
    wm_read_layer_types(config, types);
    hp->layer_period = is_listed ? wm_first_layer(config, wm_has_full_attention) + 1 : period;
    hp->is_periodic = true;
    for (uint32_t i = 0; i < hp->layer_count; i++) {
        wm_scope at = wm_scope_at(config, i);
        hp->is_periodic &= wm_has_full_attention(&at) == ((i + 1) % hp->layer_period == 0);
    }
}

void wm_recover_layer_types(wm_config *config, const char *key, const char *if_set,
                            const char *if_zero)
{
    wm_value *names = wm_assume_by_layer(config, "layer_types");
    for (uint32_t i = 0; names && i < config->hparams.layer_count; i++) {
        names[i] = wm_name_value(wm_layer_key(config, key, i) ? if_set : if_zero);
    }
}

bool wm_is_unknown_layer(const wm_scope *at)
{
    return at->layer->mixer == WM_MIXER_UNKNOWN;
}

void wm_require_layer_types(wm_checker *check, const char *types)
{
    wm_require(check, !wm_count_layers(check->config, wm_is_unknown_layer), WM_CODE_UNSUPPORTED_SETTING,
               "has layer_types other than %s", types);
}

bool wm_has_own_kv(const wm_scope *at)
{
    return !at->layer->shares_kv;
}

uint32_t wm_kv_heads_of(const wm_scope *at)
{
    return at->layer->kv_head_count;
}

uint32_t wm_intermediate_size_of(const wm_scope *at)
{
    return at->layer->intermediate_size;
}

/* ---- Windows that llama.cpp lacks ---- */

static void read_window(wm_config *config, wm_hparams *hp)
{
    /* A GGUF may record such a window, and is run without it. */
    if (config->source == WM_CONFIG_GGUF) {
        return;
    }
    for (uint32_t i = 0; hp->window && i < hp->layer_count; i++) {
        hp->layers[i].mask = WM_MASK_SLIDING;
    }
    wm_read_layer_types(config, wm_window_types);
}

const wm_trait wm_window = {
    .nullable = GLOBS("sliding_window", "layer_types"),
    .bindings = BINDINGS({"sliding_window", FIELD(window)}),
    .read = read_window,
};

#define LACKS_WINDOW "has a sliding window that llama.cpp lacks for this architecture"

void wm_limit_to_window(wm_checker *check, const wm_hparams *hp)
{
    if (hp->exceeds_window && wm_count_layers(check->config, wm_slides)) {
        wm_limit_context(check, hp->window, LACKS_WINDOW);
    }
}

static void recover_window(wm_config *config)
{
    wm_assume_size(config, "sliding_window", wm_key_count(config, "attention.sliding_window", 0));
}

static void limit_all_layers(wm_checker *check, const wm_hparams *hp)
{
    if (hp->exceeds_window) {
        wm_limit_context(check, hp->window, LACKS_WINDOW);
    }
}

static bool exceeds_window(const wm_scope *at)
{
    return at->hp->exceeds_window;
}

/* llama.cpp does not read this key. It is for conversion back from GGUF. */
const wm_trait wm_unsupported_window = {
    .bindings = BINDINGS({NULL, FIELD(window), "attention.sliding_window", 0, exceeds_window}),
    .recover = recover_window,
    .check = limit_all_layers,
};

/* ---- Windows with a period ---- */

static void recover_periodic_window(wm_config *config)
{
    if (wm_value_count(wm_take_key(config, WINDOW_PATTERN))) {
        wm_recover_layer_types(config, WINDOW_PATTERN, "sliding_attention", "full_attention");
    }
}

static void read_periodic_window(wm_config *config, wm_hparams *hp)
{
    uint32_t period = 0;
    if (!wm_get(config, "layer_types")) {
        period = wm_key_count(config, WINDOW_PATTERN, hp->layer_period);
        period = wm_get_count(config, "sliding_window_pattern", period);
    }
    wm_read_periodic_layers(config, wm_window_types, period);
}

void wm_check_window_types(wm_checker *check, const wm_hparams *hp)
{
    bool is_encoder = check->config->family->flags & WM_FAMILY_ENCODER;
    bool some_see_all = wm_count_layers(check->config, wm_has_full_attention);
    wm_require_layer_types(check, "sliding_attention and full_attention");
    wm_require(check, hp->is_periodic, WM_CODE_NEWER_RUNTIME,
               "has layer_types with no period" NEEDS_NEWER);
    wm_require(check, some_see_all || is_encoder, WM_CODE_NEWER_RUNTIME,
               "gives every layer a sliding window" NEEDS_NEWER);
    wm_require(check, some_see_all || !is_encoder, WM_CODE_WILL_NOT_LOAD,
               "gives each of the %u layers a sliding window, and llama.cpp runs no encoder "
               "without one that sees the whole text", hp->layer_count);
    wm_require(check, hp->is_causal || is_encoder || !wm_some_slide(hp), WM_CODE_OTHER_ANSWERS,
               "has is_causal = false, and llama.cpp's sliding window looks only back");
}

void wm_put_window_pattern(wm_key_writer *keys, const wm_hparams *hp)
{
    bool is_encoder = keys->config->family->flags & WM_FAMILY_ENCODER;
    bool was_list = wm_value_count(wm_config_key(keys->config, WINDOW_PATTERN));
    if (!hp->is_periodic) {
        wm_put_layer_flags(keys, WINDOW_PATTERN, wm_slides);
    } else if (!was_list && (hp->layer_period > 1 || is_encoder)) {
        wm_put_size(keys, WINDOW_PATTERN, hp->layer_period);
    }
}

bool wm_some_slide(const wm_hparams *hp)
{
    bool slides = false;
    for (uint32_t i = 0; i < hp->stored_layer_count; i++) {
        slides |= hp->layers[i].mask == WM_MASK_SLIDING;
    }
    return slides;
}

static bool some_slide(const wm_scope *at)
{
    return wm_some_slide(at->hp);
}

const wm_trait wm_periodic_window = {
    .nullable = GLOBS("sliding_window", "layer_types"),
    .bindings = BINDINGS(
        {"sliding_window", FIELD(window), "attention.sliding_window", 0, some_slide}),
    .recover = recover_periodic_window,
    .read = read_periodic_window,
    .check = wm_check_window_types,
    .write = wm_put_window_pattern,
};
