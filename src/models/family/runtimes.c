/* A model type is listed once the runtime has given eval's logits on what weightmap wrote. */
#include "family/runtimes.h"

#include <math.h>

#include "family/reading.h"

enum {
    COMPRESSED = WM_RUNS_COMPRESSED,
    MLX = WM_RUNS_IN_MLX,
    /* mlx-lm's code for the model has these. */
    WINDOWS = 1 << 2,
    SCALED_ROPE = 1 << 3
};

/* The first row that fits counts. After a slash comes the family of the text model inside. */
static const struct {
    const char *model_type;
    unsigned support;
} models[] = {
    {"cohere2", COMPRESSED | MLX | WINDOWS},
    {"deepseek_v2", COMPRESSED | MLX | SCALED_ROPE},
    {"deepseek_v3", COMPRESSED | MLX | SCALED_ROPE},
    {"deepseek_v32", COMPRESSED | MLX | SCALED_ROPE},
    {"exaone4", COMPRESSED},
    {"falcon_h1", COMPRESSED},
    {"gemma", COMPRESSED | MLX},
    {"gemma2", COMPRESSED | MLX},
    {"gemma3_text", COMPRESSED | MLX | WINDOWS | SCALED_ROPE},
    {"gemma4", MLX | WINDOWS | SCALED_ROPE},
    {"gemma4_text", MLX | WINDOWS | SCALED_ROPE},
    {"glm4", COMPRESSED | MLX},
    {"glm4_moe", COMPRESSED | MLX},
    {"glm4_moe_lite", COMPRESSED | MLX | SCALED_ROPE},
    {"glm_moe_dsa", COMPRESSED},
    {"gpt_neox", COMPRESSED},
    {"granite", COMPRESSED | MLX | SCALED_ROPE},
    {"granitemoe", MLX | SCALED_ROPE},
    {"hunyuan_v1_dense", COMPRESSED},
    {"hunyuan_v1_moe", COMPRESSED},
    {"idefics3", COMPRESSED},
    {"kimi_k2", MLX | SCALED_ROPE},
    {"lfm2", COMPRESSED | MLX},
    {"lfm2_moe", COMPRESSED},
    {"lfm3", COMPRESSED},
    {"llama", COMPRESSED | MLX | SCALED_ROPE},
    {"llama4_text", COMPRESSED},
    {"minimax_m2", COMPRESSED | MLX},
    {"ministral3", COMPRESSED | MLX | SCALED_ROPE},
    {"mistral", COMPRESSED | MLX | SCALED_ROPE},
    {"mistral3/mistral4", MLX | SCALED_ROPE},
    {"mistral3", COMPRESSED | MLX | SCALED_ROPE},
    {"mixtral", COMPRESSED | MLX},
    {"muse_glimmer", COMPRESSED | MLX | WINDOWS},
    {"nemotron_h", COMPRESSED | MLX},
    {"olmo2", COMPRESSED | MLX | SCALED_ROPE},
    {"olmo3", COMPRESSED | MLX | WINDOWS | SCALED_ROPE},
    {"olmoe", COMPRESSED | MLX | SCALED_ROPE},
    {"phi", COMPRESSED | MLX},
    {"phi3", COMPRESSED | MLX},
    {"qwen2", COMPRESSED | MLX | SCALED_ROPE},
    {"qwen2_5_vl", COMPRESSED | MLX},
    {"qwen2_moe", COMPRESSED | MLX},
    {"qwen2_vl", COMPRESSED | MLX},
    {"qwen3", COMPRESSED | MLX | SCALED_ROPE},
    {"qwen3_5", MLX},
    {"qwen3_5_moe", MLX},
    {"qwen3_5_moe_text", COMPRESSED},
    {"qwen3_5_text", COMPRESSED},
    {"qwen3_moe", COMPRESSED | MLX},
    {"qwen3_next", COMPRESSED},
    {"qwen3_vl", COMPRESSED | MLX},
    {"qwen3_vl_moe", MLX},
    {"seed_oss", COMPRESSED | MLX | SCALED_ROPE},
    {"smollm3", COMPRESSED | MLX},
    {"smolvlm", COMPRESSED},
    {"starcoder2", COMPRESSED | MLX},
};

const char *wm_outer_model_type(const wm_config *config)
{
    const char *type = wm_value_string(wm_value_find(config->whole, "model_type"));
    return type ? type : "";
}

bool wm_runs_in(const wm_config *config, unsigned runtime)
{
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        const char *type = models[i].model_type;
        size_t size = strcspn(type, "/");
        if (wm_text_is((wm_text){type, size}, wm_outer_model_type(config)) &&
            (!type[size] || strcmp(type + size + 1, config->family->model_type) == 0)) {
            return models[i].support & runtime;
        }
    }
    return false;
}

static wm_layer_hparams layer_at(const wm_hparams *hp, uint32_t number)
{
    return hp->layers ? hp->layers[number] : hp->usual;
}

const char *wm_ignored_by_mlx(const wm_config *config)
{
    const wm_hparams *hp = &config->hparams;
    const wm_rope_hparams *rope = &hp->rope;
    for (uint32_t i = 0; !wm_runs_in(config, WINDOWS) && i < hp->layer_count; i++) {
        if (layer_at(hp, i).mask != WM_MASK_FULL && hp->window < hp->context_length) {
            return "its sliding window";
        }
    }
    bool is_scaled = rope->scaling && rope->scaling != WM_ROPE_MULTIMODAL;
    if (is_scaled && !wm_runs_in(config, SCALED_ROPE)) {
        return "its rope_scaling";
    }
    if (rope->scaling == WM_ROPE_LONGROPE) {
        return "the short factors of its rope_scaling";
    }
    if (rope->scaling == WM_ROPE_YARN && wm_get(config, "rope_scaling.attention_factor") &&
        fabs(rope->attention_factor - 1 - 0.1 * log(rope->factor)) > 1e-3) {
        return "the attention_factor of its rope_scaling";
    }
    return NULL;
}

/* ---- Spelling out ---- */

static wm_status supply(const wm_config *config, wm_members *settings, const char *name,
                        wm_value value, wm_error *error)
{
    const wm_member *given = wm_find_member(settings, name);
    if (given && given->value.type) {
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

/* Settings that mlx-lm reads, and that transformers no longer saves. */
static wm_status supply_dropped(const wm_config *config, wm_members *settings, wm_error *error)
{
    const wm_hparams *hp = &config->hparams;
    uint32_t last_kv_heads = layer_at(hp, hp->layer_count - 1).kv_head_count;
    const struct {
        const char *family;
        wm_member setting;
    } dropped[] = {
        {"gemma4_text",
         {"num_global_key_value_heads",
          wm_uint_value(last_kv_heads ? last_kv_heads : hp->usual.kv_head_count)}},
        {"lfm2", {"block_dim", wm_uint_value(hp->hidden_size)}},
        {"minimax_m2",
         {"rotary_dim", wm_uint_value(hp->rope.dims ? hp->rope.dims : wm_head_dim(hp))}},
        {"qwen3_vl_moe_text", {"norm_topk_prob", wm_bool_value(true)}},
    };
    for (size_t i = 0; i < COUNT_OF(dropped); i++) {
        if (strcmp(dropped[i].family, config->family->model_type) == 0) {
            TRY(supply(config, settings, dropped[i].setting.key, dropped[i].setting.value, error));
        }
    }
    return WM_STATUS_OK;
}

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

wm_status wm_spell_out_settings(const wm_config *config, wm_value *document, wm_error *error)
{
    wm_members whole = wm_members_of(document);
    wm_member *wrapped = wm_find_member(&whole, "text_config");
    wm_value *text = wrapped && wrapped->value.type == WM_VALUE_OBJECT ? &wrapped->value : document;
    TRY(spell_out(config, text, error));
    TRY(put_vocabulary(config, text, error));
    return put_vocabulary(config, document, error);
}
