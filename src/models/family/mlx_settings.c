/* A config.json as mlx-lm reads it. */
#include <float.h>

#include "family/reading.h"
#include "family/runtimes.h"

static wm_status supply(const wm_config *config, wm_members *settings, const char *name,
                        wm_value value, wm_error *error)
{
    if (wm_value_type_of(wm_member_value(settings, name))) {
        return WM_STATUS_OK;
    }
    return wm_put_member(config->arena, settings, name, value, error);
}

/* Some of mlx-lm's models know the kind of scaling only by its older name. */
static wm_status supply_scaling(const wm_config *config, wm_members *settings, wm_error *error)
{
    TRY(supply(config, settings, "rope_scaling", (wm_value){0}, error));
    wm_value *scaling = &wm_find_member(settings, "rope_scaling")->value;
    const wm_value *type = wm_value_find(scaling, "rope_type");
    if (type) {
        wm_members members = wm_members_of(scaling);
        TRY(supply(config, &members, "type", *type, error));
        *scaling = wm_object_value(&members);
    }
    return WM_STATUS_OK;
}

typedef struct family_setting {
    const char *family; /* a glob */
    wm_member setting;
    bool replaces;
} family_setting;

/* Settings that mlx-lm reads, and that transformers no longer saves, or saves otherwise. */
static wm_status supply_dropped(const wm_config *config, wm_members *settings, wm_error *error)
{
    static const wm_value no_limits[] = {{.type = WM_VALUE_FLOAT},
                                         {.type = WM_VALUE_FLOAT, .as.real = FLT_MAX}};
    const wm_hparams *hp = &config->hparams;
    uint32_t last_kv_heads = wm_layer_at(hp, hp->layer_count - 1)->kv_head_count;
    uint32_t rotated = hp->rope.dims ? hp->rope.dims : wm_head_dim(hp);
    const family_setting dropped[] = {
        {"gemma4*",
         {"num_global_key_value_heads",
          wm_uint_value(last_kv_heads ? last_kv_heads : hp->usual.kv_head_count)},
         false},
        {"gemma4_unified_text", {"hidden_size_per_layer_input", wm_uint_value(0)}, false},
        {"gemma4_unified_text", {"num_kv_shared_layers", wm_uint_value(0)}, false},
        {"gpt2", {"n_ctx", wm_uint_value(hp->context_length)}, false},
        {"granitemoehybrid", {"position_embedding_type", wm_name_value("nope")}, false},
        {"granitemoehybrid", {"time_step_limit", wm_array_value(no_limits, 2)}, false},
        {"lfm2", {"block_dim", wm_uint_value(hp->hidden_size)}, false},
        {"mimo*", {"add_full_attention_sink_bias", wm_bool_value(false)}, false},
        {"mimo*", {"add_swa_attention_sink_bias", wm_bool_value(true)}, false},
        {"mimo*", {"n_shared_experts", {0}}, true},
        {"mimo*", {"scoring_func", wm_name_value("sigmoid")}, false},
        {"mimo*", {"sliding_window", wm_uint_value(hp->window)}, true},
        {"mimo*", {"sliding_window_size", wm_uint_value(hp->window)}, true},
        {"mimo*", {"swa_head_dim", wm_uint_value(wm_head_dim(hp))}, false},
        {"mimo*", {"swa_num_attention_heads", wm_uint_value(hp->head_count)}, false},
        {"mimo*", {"swa_num_key_value_heads", wm_uint_value(2 * hp->usual.kv_head_count)}, false},
        {"mimo*", {"swa_v_head_dim", wm_uint_value(hp->usual.value_dim)}, false},
        {"mimo*", {"topk_method", wm_name_value("noaux_tc")}, false},
        {"minimax_m2", {"rotary_dim", wm_uint_value(rotated)}, false},
        {"qwen3_[5n]*",
         {"full_attention_interval", wm_uint_value(wm_attention_interval(hp))},
         true},
        {"qwen3_vl_moe_text", {"norm_topk_prob", wm_bool_value(true)}, false},
    };
    for (size_t i = 0; i < COUNT_OF(dropped); i++) {
        if (!wm_glob_matches(dropped[i].family, config->family->model_type)) {
            continue;
        }
        if (dropped[i].replaces) {
            wm_remove_member(settings, dropped[i].setting.key);
        }
        TRY(supply(config, settings, dropped[i].setting.key, dropped[i].setting.value, error));
    }
    return WM_STATUS_OK;
}

/* ---- Settings with an item for each layer ---- */

static wm_value kind_of_mixer(const wm_layer_hparams *layer)
{
    return wm_name_value(layer->mixer == WM_MIXER_MAMBA2 ? "mamba" : "attention");
}

static wm_value whether_sliding(const wm_layer_hparams *layer)
{
    return wm_int_value(layer->mask == WM_MASK_SLIDING);
}

static wm_value whether_sparse(const wm_layer_hparams *layer)
{
    return wm_int_value(layer->ffn != WM_FFN_DENSE);
}

static wm_status put_lists(const wm_config *config, wm_members *settings, wm_error *error)
{
    static const struct {
        const char *family;
        const char *setting;
        wm_value (*item)(const wm_layer_hparams *layer);
    } lists[] = {{"granitemoehybrid", "layer_types", kind_of_mixer},
                 {"mimo_v2_flash", "hybrid_layer_pattern", whether_sliding},
                 {"mimo_v2_flash", "moe_layer_freq", whether_sparse}};
    const wm_hparams *hp = &config->hparams;
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        if (strcmp(lists[i].family, config->family->model_type) != 0) {
            continue;
        }
        wm_value *items = ARENA_ARRAY(config->arena, wm_value, hp->layer_count);
        TRY_ALLOC(items, error);
        for (uint32_t layer = 0; layer < hp->layer_count; layer++) {
            items[layer] = lists[i].item(wm_layer_at(hp, layer));
        }
        TRY(wm_put_member(config->arena, settings, lists[i].setting,
                          wm_array_value(items, hp->layer_count), error));
    }
    return WM_STATUS_OK;
}

/* EXAONE 4 has a letter for each local or global layer, and none if all are global. */
static wm_status put_window_pattern(const wm_config *config, wm_members *settings, wm_error *error)
{
    const wm_hparams *hp = &config->hparams;
    char *pattern = ARENA_ARRAY(config->arena, char, (uint64_t)hp->layer_count + 1);
    TRY_ALLOC(pattern, error);
    for (uint32_t i = 0; i < hp->layer_count; i++) {
        pattern[i] = wm_layer_at(hp, i)->mask == WM_MASK_SLIDING ? 'L' : 'G';
    }
    return wm_put_member(config->arena, settings, "sliding_window_pattern",
                         wm_name_value(strchr(pattern, 'L') ? pattern : NULL), error);
}

/* ---- The document ---- */

static wm_status spell_out(const wm_config *config, wm_value *document, wm_error *error)
{
    wm_members settings = wm_members_of(document);
    wm_members resolved = {0};
    TRY(wm_put_settings(config, true, &resolved, error));
    for (size_t i = 0; i < resolved.count; i++) {
        const wm_member *each = &resolved.items[i];
        const wm_setting_aliases *aliases = wm_aliases_of(config, each->key);
        TRY(supply(config, &settings, each->key, each->value, error));
        for (size_t j = 0; aliases && j < COUNT_OF(aliases->names) && aliases->names[j]; j++) {
            TRY(supply(config, &settings, aliases->names[j], each->value, error));
        }
    }
    TRY(supply(config, &settings, "head_dim", wm_uint_value(wm_head_dim(&config->hparams)), error));
    TRY(supply_dropped(config, &settings, error));
    TRY(supply_scaling(config, &settings, error));
    TRY(put_lists(config, &settings, error));
    if (strcmp(config->family->model_type, "exaone4") == 0) {
        TRY(put_window_pattern(config, &settings, error));
    }
    *document = wm_object_value(&settings);
    return WM_STATUS_OK;
}

/* mlx-lm takes these from a wrapper for some models, and from inside it for others. */
static wm_status put_vocabulary(const wm_config *config, wm_value *document, wm_error *error)
{
    wm_members settings = wm_members_of(document);
    TRY(wm_put_member(config->arena, &settings, "tie_word_embeddings",
                      wm_bool_value(config->hparams.is_tied), error));
    TRY(wm_put_member(config->arena, &settings, "vocab_size",
                      wm_uint_value(config->hparams.vocab_size), error));
    *document = wm_object_value(&settings);
    return WM_STATUS_OK;
}

static wm_status wrap(const wm_config *config, wm_value *document, wm_error *error)
{
    wm_members wrapper = {0};
    wm_value type = wm_name_value(config->family->wrappers[0]);
    TRY(wm_put_member(config->arena, &wrapper, "model_type", type, error));
    TRY(wm_put_member(config->arena, &wrapper, "text_config", *document, error));
    const wm_value *stops = wm_value_find(document, "eos_token_id");
    if (stops) {
        TRY(wm_put_member(config->arena, &wrapper, "eos_token_id", *stops, error));
    }
    *document = wm_object_value(&wrapper);
    return WM_STATUS_OK;
}

wm_status wm_spell_out_settings(const wm_config *config, wm_value *document, wm_error *error)
{
    if (wm_runs_in(config, WM_MLX_WRAPPED)) {
        TRY(wrap(config, document, error));
    }
    wm_members whole = wm_members_of(document);
    wm_member *wrapped = wm_find_member(&whole, "text_config");
    wm_value *text = wrapped && wrapped->value.type == WM_VALUE_OBJECT ? &wrapped->value : document;
    TRY(spell_out(config, text, error));
    TRY(put_vocabulary(config, text, error));
    return put_vocabulary(config, document, error);
}
