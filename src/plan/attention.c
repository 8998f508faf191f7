/* The families whose cache is known. Each row is tested against what transformers allocates. */
#include "plan/attention.h"

#include <stdio.h>

#include "base/checked.h"
#include "model/sidecar.h"

typedef enum trait {
    PLAIN,
    LATENT,
    WINDOW_ON_REQUEST,      /* use_sliding_window turns it on for all layers */
    LATE_WINDOW_ON_REQUEST, /* for those from max_window_layers on */
    ODD_WINDOW_ON_REQUEST   /* by a rule of its own, which only layer_types can tell us */
} trait;

/* The numbers are what transformers assumes where a config is silent; 0 if it derives them. */
typedef struct family {
    const char *model_type;
    const char *gguf_name;
    trait trait;
    uint16_t heads;
    uint16_t key_heads;
    uint16_t head_size;
    uint16_t window;
    uint16_t period;
} family;

static const family families[] = {
    {"llama", "llama", PLAIN, 32, 0, 0, 0, 0},
    {"mistral", "llama", PLAIN, 32, 8, 0, 4096, 0},
    {"mixtral", "llama", PLAIN, 32, 8, 0, 0, 0},
    {"qwen2", "qwen2", LATE_WINDOW_ON_REQUEST, 32, 32, 0, 4096, 0},
    {"qwen2_moe", "qwen2moe", ODD_WINDOW_ON_REQUEST, 16, 16, 0, 4096, 0},
    {"qwen3", "qwen3", LATE_WINDOW_ON_REQUEST, 32, 32, 128, 4096, 0},
    {"qwen3_moe", "qwen3moe", WINDOW_ON_REQUEST, 32, 4, 0, 4096, 0},
    {"gemma", "gemma", PLAIN, 16, 16, 256, 0, 0},
    {"gemma2", "gemma2", PLAIN, 8, 4, 256, 4096, 2},
    {"gemma3_text", "gemma3", PLAIN, 8, 4, 256, 4096, 6},
    {"gpt2", "gpt2", PLAIN, 12, 0, 0, 0, 0},
    {"gpt_neox", "gptneox", PLAIN, 64, 0, 0, 0, 0},
    {"gpt_oss", "gpt-oss", PLAIN, 64, 8, 64, 128, 2},
    {"phi", "phi2", PLAIN, 32, 0, 0, 0, 0},
    {"phi3", "phi3", PLAIN, 32, 0, 0, 0, 0},
    {"olmo", "olmo", PLAIN, 32, 0, 0, 0, 0},
    {"olmo2", "olmo2", PLAIN, 32, 0, 0, 0, 0},
    {"olmoe", "olmoe", PLAIN, 16, 0, 0, 0, 0},
    {"granite", "granite", PLAIN, 32, 0, 0, 0, 0},
    {"cohere", "command-r", PLAIN, 64, 0, 0, 0, 0},
    {"cohere2", "cohere2", PLAIN, 64, 0, 0, 4096, 4},
    {"stablelm", "stablelm", PLAIN, 32, 32, 0, 0, 0},
    {"starcoder2", "starcoder2", PLAIN, 24, 2, 0, 0, 0},
    {"smollm3", "smollm3", ODD_WINDOW_ON_REQUEST, 16, 4, 0, 0, 0},
    {"glm4", "glm4", PLAIN, 32, 2, 128, 0, 0},
    {"deepseek_v2", "deepseek2", LATENT, 32, 0, 0, 0, 0},
    {"deepseek_v3", "deepseek2", LATENT, 128, 0, 0, 0, 0},
};

static const family *find_family(const char *name, bool in_gguf)
{
    for (size_t i = 0; name && i < COUNT_OF(families); i++) {
        if (strcmp(name, in_gguf ? families[i].gguf_name : families[i].model_type) == 0) {
            return &families[i];
        }
    }
    return NULL;
}

/* The first that is there of some names with spaces between. A null counts as 0, and anything else
 * that is no count leaves the cache unknown. */
static uint64_t setting(wm_attention *attention, const wm_value *config, const char *names,
                        uint64_t otherwise)
{
    for (char name[40]; *names; names += strspn(names, " ")) {
        names += snprintf(name, sizeof name, "%.*s", (int)strcspn(names, " "), names);
        const wm_value *value = wm_value_find(config, name);
        if (value) {
            attention->is_known =
                attention->is_known && (!value->type || value->type == WM_VALUE_INT);
            return wm_min(wm_value_uint(value), UINT32_MAX);
        }
    }
    return otherwise;
}

static bool is_type(const wm_attention *attention, uint64_t layer, const char *type)
{
    const char *given = wm_value_string(wm_value_item(attention->layer_types, (size_t)layer, NULL));
    return given && strcmp(given, type) == 0;
}

/* False if the config asks for something that we cannot count. */
static bool read_window(const family *kind, const wm_value *config, wm_attention *attention)
{
    const wm_value *types = wm_value_find(config, "layer_types");
    bool is_off = kind->trait >= WINDOW_ON_REQUEST &&
                  !wm_value_bool(wm_value_find(config, "use_sliding_window"));
    attention->window = is_off ? 0 : setting(attention, config, "sliding_window", kind->window);
    attention->period =
        kind->period ? setting(attention, config, "sliding_window_pattern", kind->period) : 0;
    attention->first_sliding = kind->trait == LATE_WINDOW_ON_REQUEST
                                   ? setting(attention, config, "max_window_layers", 28)
                                   : 0;
    attention->layer_types = wm_value_type_of(types) == WM_VALUE_ARRAY ? types : NULL;
    for (uint64_t i = 0; attention->layer_types && i < attention->layers; i++) {
        if (!is_type(attention, i, "full_attention") &&
            !is_type(attention, i, "sliding_attention")) {
            return false;
        }
    }
    return wm_value_type_of(wm_value_find(config, "sliding_window")) != WM_VALUE_ARRAY &&
           (attention->layer_types || !attention->window || kind->trait != ODD_WINDOW_ON_REQUEST);
}

static void from_config(const family *kind, const wm_value *config, wm_attention *attention)
{
    attention->is_known = true;
    uint64_t heads = setting(attention, config, "num_attention_heads n_head n_heads", kind->heads);
    uint64_t key_heads =
        setting(attention, config, "num_key_value_heads n_kv_heads", kind->key_heads);
    uint64_t head_size = setting(attention, config, "head_dim", kind->head_size);
    attention->layers = setting(attention, config, "num_hidden_layers n_layer n_layers", 0);
    attention->heads = key_heads ? key_heads : heads;
    attention->head_values =
        2 * (head_size
                 ? head_size
                 : setting(attention, config, "hidden_size n_embd dim", 0) / wm_max(heads, 1));
    if (kind->trait == LATENT) {
        attention->is_latent = true;
        attention->heads = 1;
        attention->head_values = setting(attention, config, "kv_lora_rank", 512) +
                                 setting(attention, config, "qk_rope_head_dim", 64);
    }
    if (!read_window(kind, config, attention)) {
        attention->is_known = false;
    }
}

static const wm_value *find_key(const wm_value *metadata, const family *kind, const char *key)
{
    char name[80];
    snprintf(name, sizeof name, "%s.%s", kind->gguf_name, key);
    return wm_value_find(metadata, name);
}

static uint64_t key_number(const wm_value *metadata, const family *kind, const char *key,
                           uint64_t otherwise)
{
    const wm_value *value = find_key(metadata, kind, key);
    return value ? wm_min(wm_value_uint(value), UINT32_MAX) : otherwise;
}

/* As llama.cpp runs it, which slides only in the families that have a period. */
static void from_gguf(const family *kind, const wm_value *metadata, wm_attention *attention)
{
    uint64_t heads = key_number(metadata, kind, "attention.head_count", 0);
    uint64_t head_size = heads ? key_number(metadata, kind, "embedding_length", 0) / heads : 0;
    const wm_value *key_heads = find_key(metadata, kind, "attention.head_count_kv");
    attention->layers = key_number(metadata, kind, "block_count", 0);
    attention->heads = key_number(metadata, kind, "attention.head_count_kv", heads);
    attention->heads_by_layer = wm_value_type_of(key_heads) == WM_VALUE_ARRAY ? key_heads : NULL;
    attention->head_values = key_number(metadata, kind, "attention.key_length", head_size) +
                             key_number(metadata, kind, "attention.value_length", head_size);
    /* Files from before llama.cpp cached the latent form lack this key, and keep whole heads. */
    if (find_key(metadata, kind, "attention.key_length_mla")) {
        attention->is_latent = true;
        attention->heads = 1;
        attention->head_values = key_number(metadata, kind, "attention.kv_lora_rank", 0) +
                                 key_number(metadata, kind, "rope.dimension_count", 0);
    }
    attention->window =
        kind->period ? key_number(metadata, kind, "attention.sliding_window", 0) : 0;
    attention->period =
        key_number(metadata, kind, "attention.sliding_window_pattern", kind->period);
    attention->is_known = (!attention->window || attention->period) &&
                          (!attention->heads_by_layer || key_heads->count >= attention->layers);
}

wm_status wm_read_attention(wm_arena *arena, const wm_model *model, const wm_value *config,
                            wm_attention *attention, wm_error *error)
{
    bool is_gguf = strcmp(model->catalog.format, "gguf") == 0;
    config = wm_value_find(config, "text_config") ? wm_value_find(config, "text_config") : config;
    *attention =
        (wm_attention){.architecture = wm_value_string(
                           is_gguf ? wm_value_find(&model->metadata, "general.architecture")
                                   : wm_value_find(config, "model_type"))};
    if (!is_gguf && !config && wm_model_find(model, "tok_embeddings.weight")) {
        attention->architecture = "llama";
        config = &model->metadata;
        TRY(strcmp(model->catalog.format, "ggml") == 0
                ? WM_STATUS_OK
                : wm_sidecar_settings(&model->settings, arena, "params.json", &config, error));
    }
    const family *kind = find_family(attention->architecture, is_gguf);
    if (kind && is_gguf) {
        from_gguf(kind, &model->metadata, attention);
    } else if (kind) {
        from_config(kind, config, attention);
    }
    const wm_value *items;
    TRY(attention->heads_by_layer ? wm_value_items(attention->heads_by_layer, &items, error)
                                  : WM_STATUS_OK);
    attention->is_known = attention->is_known && attention->layers && attention->head_values &&
                          (attention->heads || attention->heads_by_layer);
    return WM_STATUS_OK;
}

bool wm_cached_values(const wm_attention *attention, uint64_t layer, uint64_t context,
                      uint64_t *values)
{
    *values = 0;
    if (layer >= attention->layers) {
        return true;
    }
    bool slides = attention->layer_types
                      ? is_type(attention, layer, "sliding_attention")
                      : layer >= attention->first_sliding &&
                            (!attention->period || (layer + 1) % attention->period);
    uint64_t heads =
        attention->heads_by_layer
            ? wm_value_uint(wm_value_item(attention->heads_by_layer, (size_t)layer, NULL))
            : attention->heads;
    return wm_multiply(heads, attention->head_values, values) &&
           wm_multiply(*values,
                       slides && attention->window ? wm_min(context, attention->window) : context,
                       values);
}
