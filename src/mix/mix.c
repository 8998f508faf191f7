/* The choices that llama-quantize makes without an importance matrix. */
#include "mix/mix.h"

#include <stdio.h>

static const wm_mix mixes[] = {
    {"F32", WM_DTYPE_F32, 0, 0},        {"F16", WM_DTYPE_F16, 1, 0},
    {"BF16", WM_DTYPE_BF16, 32, 0},     {"Q8_0", WM_DTYPE_Q8_0, 7, 0},
    {"Q4_0", WM_DTYPE_Q4_0, 2, 0},      {"Q4_1", WM_DTYPE_Q4_1, 3, 0},
    {"Q5_0", WM_DTYPE_Q5_0, 8, 0},      {"Q5_1", WM_DTYPE_Q5_1, 9, 0},
    {"Q4_K_M", WM_DTYPE_Q4_K, 15, 'M'}, {"Q4_K", WM_DTYPE_Q4_K, 15, 'M'},
    {"Q4_K_S", WM_DTYPE_Q4_K, 14, 'S'}, {"Q5_K_M", WM_DTYPE_Q5_K, 17, 'M'},
    {"Q5_K", WM_DTYPE_Q5_K, 17, 'M'},   {"Q5_K_S", WM_DTYPE_Q5_K, 16, 'S'},
    {"Q6_K", WM_DTYPE_Q6_K, 18, 0},
};

static const char *const kept[] = {
    "*_norm.weight",
    "*ffn_gate_inp.weight",
    "position_embd.weight",
    "token_types.weight",
    "*altup*",
    "*laurel*",
    "*per_layer_model_proj*",
    "*ssm_conv1d*",
    "*shortconv.conv.weight",
    "*time_mix_first.weight",
    "*time_mix_[wvag][012].weight",
    "*time_mix_decay_w[12].weight",
    "*time_mix_lerp_fused.weight",
    "*attn_rel_b.weight",
    "*.position_embd*",
    "*.rel_pos*",
    "*.patch_embd*",
    "*.patch_merger*",
};
static const char *const value_like[] = {"*attn_v.weight", "*attn_qkv.weight", "*attn_kv_b.weight"};

wm_status wm_find_mix(const char *name, const wm_mix **mix, wm_error *error)
{
    static const char *const aliases[][2] = {{"fp16", "F16"},
                                             {"float16", "F16"},
                                             {"bfloat16", "BF16"},
                                             {"fp32", "F32"},
                                             {"float32", "F32"}};
    for (size_t i = 0; i < COUNT_OF(aliases); i++) {
        if (wm_equal_ignoring_case(name, aliases[i][0])) {
            return wm_find_mix(aliases[i][1], mix, error);
        }
    }
    for (*mix = mixes; *mix < mixes + COUNT_OF(mixes); ++*mix) {
        if (wm_equal_ignoring_case(name, (*mix)->name)) {
            return WM_STATUS_OK;
        }
    }
    return FAIL(error, WM_ERR_ARGUMENT,
                "cannot quantise to '%s'. Choose F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, "
                "Q4_K_S, Q4_K_M, Q5_K_S, Q5_K_M or Q6_K.",
                name);
}

const wm_mix *wm_mix_of(wm_dtype dtype)
{
    for (size_t i = 0; i < COUNT_OF(mixes); i++) {
        if (mixes[i].dtype == dtype) {
            return &mixes[i];
        }
    }
    return NULL;
}

bool wm_may_quantise(const wm_tensor *tensor)
{
    wm_dtype_class class = wm_dtypes[tensor->dtype].class;
    bool has_rows = tensor->rank >= 2 &&
                    wm_tensor_value_count(tensor) > (uint64_t)tensor->shape[tensor->rank - 1];
    return has_rows && class != WM_CLASS_SIGNED && class != WM_CLASS_UNSIGNED &&
           wm_ends_with(tensor->name, "weight") &&
           !wm_any_glob_matches(kept, COUNT_OF(kept), tensor->name);
}

typedef struct model_facts {
    bool is_falcon;
    bool is_70b;
    bool has_head;
    uint64_t experts;
    uint64_t layers;
    uint64_t value_count; /* of the tensors like attention's V */
} model_facts;

/* The first and last eighth of the layers, and every third between. */
static bool deserves_more(uint64_t position, uint64_t count)
{
    return position < count / 8 || position >= 7 * count / 8 || (position - count / 8) % 3 == 2;
}

static wm_dtype for_value(const wm_mix *mix, const model_facts *model, uint64_t position)
{
    if (model->experts == 8) {
        return WM_DTYPE_Q8_0;
    }
    if (mix->size == 'M' && deserves_more(position, model->value_count)) {
        return WM_DTYPE_Q6_K;
    }
    return mix->dtype == WM_DTYPE_Q4_K && (model->is_70b || (mix->size == 'S' && position < 4))
               ? WM_DTYPE_Q5_K
               : mix->dtype;
}

static wm_dtype for_down(const wm_mix *mix, const model_facts *model, uint64_t layer)
{
    bool is_q4 = mix->dtype == WM_DTYPE_Q4_K;
    if (mix->size == 'M' && is_q4 && model->is_falcon) {
        return layer < model->layers / 16            ? WM_DTYPE_Q6_K
               : deserves_more(layer, model->layers) ? WM_DTYPE_Q5_K
                                                     : mix->dtype;
    }
    if (mix->size == 'M' && deserves_more(layer, model->layers)) {
        return WM_DTYPE_Q6_K;
    }
    return mix->size == 'S' && is_q4 && !model->is_falcon && layer < model->layers / 8
               ? WM_DTYPE_Q5_K
               : mix->dtype;
}

static wm_dtype preferred(const wm_mix *mix, const model_facts *model, const wm_tensor *tensor,
                          uint64_t value_position)
{
    const char *name = tensor->name;
    if (strcmp(name, "output.weight") == 0 ||
        (!model->has_head && wm_ends_with(name, "token_embd.weight"))) {
        bool fits = tensor->shape[tensor->rank - 1] % wm_dtypes[mix->dtype].block_values == 0;
        return model->is_falcon || !fits || mix->dtype == WM_DTYPE_Q8_0 ? WM_DTYPE_Q8_0
                                                                        : WM_DTYPE_Q6_K;
    }
    if (wm_any_glob_matches(value_like, COUNT_OF(value_like), name)) {
        return for_value(mix, model, value_position);
    }
    if (strstr(name, "ffn_down")) {
        const char *digits = name + strcspn(name, "0123456789");
        uint64_t layer;
        return for_down(mix, model, wm_parse_digits(&digits, &layer) ? layer : 0);
    }
    if (model->experts == 8 && wm_ends_with(name, "attn_k.weight")) {
        return WM_DTYPE_Q8_0;
    }
    return model->experts == 8 && mix->dtype == WM_DTYPE_Q4_K &&
                   wm_ends_with(name, "attn_output.weight")
               ? WM_DTYPE_Q5_K
               : mix->dtype;
}

/* For rows that are not whole blocks. */
static wm_dtype fitting(wm_dtype dtype, int64_t row)
{
    if (row % wm_dtypes[dtype].block_values == 0) {
        return dtype;
    }
    return row % 32                 ? WM_DTYPE_F16
           : dtype == WM_DTYPE_Q4_K ? WM_DTYPE_Q5_0
           : dtype == WM_DTYPE_Q5_K ? WM_DTYPE_Q5_1
                                    : WM_DTYPE_Q8_0;
}

static uint64_t key_of(const wm_value *metadata, const char *architecture, const char *key)
{
    char name[200];
    snprintf(name, sizeof name, "%s.%s", architecture, key);
    return wm_value_uint(wm_value_find(metadata, name));
}

void wm_apply_mix(const wm_mix *mix, const wm_catalog *catalog, wm_dtype *dtypes)
{
    wm_value metadata = wm_object_value(&catalog->metadata);
    const char *architecture = wm_value_string(wm_value_find(&metadata, "general.architecture"));
    architecture = architecture ? architecture : "";
    model_facts model = {
        .is_falcon = strcmp(architecture, "falcon") == 0,
        .has_head = wm_catalog_find(catalog, wm_text_of("output.weight")),
        .experts = key_of(&metadata, architecture, "expert_count"),
        .layers = key_of(&metadata, architecture, "block_count"),
    };
    model.is_70b =
        model.layers == 80 && key_of(&metadata, architecture, "attention.head_count_kv") !=
                                  key_of(&metadata, architecture, "attention.head_count");
    for (size_t i = 0; i < catalog->entries.count; i++) {
        model.value_count += wm_any_glob_matches(value_like, COUNT_OF(value_like),
                                                 catalog->entries.items[i].tensor->name);
    }
    uint64_t value_position = 0;
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const wm_tensor *tensor = catalog->entries.items[i].tensor;
        if (!wm_may_quantise(tensor)) {
            continue;
        }
        bool in_blocks = wm_dtypes[mix->dtype].class == WM_CLASS_BLOCKS;
        dtypes[i] = in_blocks ? fitting(preferred(mix, &model, tensor, value_position),
                                        tensor->shape[tensor->rank - 1])
                              : mix->dtype;
        value_position += wm_any_glob_matches(value_like, COUNT_OF(value_like), tensor->name);
    }
}
