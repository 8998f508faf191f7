/* A model type is listed once the runtime has given eval's logits on what weightmap wrote. */
#include "family/runtimes.h"

enum {
    COMPRESSED = WM_RUNS_COMPRESSED,
    MLX = WM_RUNS_IN_MLX,
    WINDOWS = WM_MLX_HAS_WINDOWS,
    SCALED_ROPE = WM_MLX_HAS_SCALED_ROPE,
    WRAPPED = WM_MLX_WRAPPED,
    FOLDED = WM_MLX_FOLDED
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
    {"exaone4", COMPRESSED | MLX | WINDOWS | SCALED_ROPE},
    {"falcon_h1", COMPRESSED | MLX | FOLDED},
    {"gemma", COMPRESSED | MLX},
    {"gemma2", COMPRESSED | MLX},
    {"gemma3", COMPRESSED | MLX | WINDOWS | SCALED_ROPE},
    {"gemma3_text", COMPRESSED | MLX | WINDOWS | SCALED_ROPE},
    {"gemma3n", MLX | WINDOWS},
    {"gemma3n_text", MLX | WINDOWS | WRAPPED},
    {"gemma4", MLX | WINDOWS | SCALED_ROPE},
    {"gemma4_text", MLX | WINDOWS | SCALED_ROPE},
    {"gemma4_unified", MLX | WINDOWS | SCALED_ROPE},
    {"gemma4_unified_text", COMPRESSED | MLX | WINDOWS | SCALED_ROPE | WRAPPED},
    {"glm4", COMPRESSED | MLX},
    {"glm4_moe", COMPRESSED | MLX},
    {"glm4_moe_lite", COMPRESSED | MLX | SCALED_ROPE},
    {"glm_moe_dsa", COMPRESSED | MLX | SCALED_ROPE},
    {"gpt2", MLX | FOLDED},
    {"gpt_neox", COMPRESSED | MLX},
    {"gpt_oss", MLX | WINDOWS | SCALED_ROPE},
    {"granite", COMPRESSED | MLX | SCALED_ROPE},
    {"granitemoe", MLX | SCALED_ROPE},
    {"granitemoehybrid", MLX},
    {"hunyuan_v1_dense", COMPRESSED | MLX},
    {"hunyuan_v1_moe", COMPRESSED},
    {"idefics3", COMPRESSED},
    {"kimi_k2", MLX | SCALED_ROPE},
    {"kimi_k25", MLX | SCALED_ROPE},
    {"lfm2", COMPRESSED | MLX},
    {"lfm2_moe", COMPRESSED | MLX},
    {"lfm3", COMPRESSED},
    {"llama", COMPRESSED | MLX | SCALED_ROPE},
    {"llama4", COMPRESSED | MLX | WINDOWS | SCALED_ROPE},
    {"llama4_text", COMPRESSED | MLX | WINDOWS | SCALED_ROPE | WRAPPED},
    {"mimo_v2_flash", COMPRESSED | MLX | WINDOWS},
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
    {"qwen3_5", COMPRESSED | MLX},
    {"qwen3_5_moe", COMPRESSED | MLX},
    {"qwen3_5_moe_text", COMPRESSED | MLX | WRAPPED},
    {"qwen3_5_text", COMPRESSED | MLX | WRAPPED},
    {"qwen3_moe", COMPRESSED | MLX},
    {"qwen3_next", COMPRESSED | MLX | SCALED_ROPE | FOLDED},
    {"qwen3_vl", COMPRESSED | MLX},
    {"qwen3_vl_moe", MLX},
    {"seed_oss", COMPRESSED | MLX | SCALED_ROPE},
    {"smollm3", COMPRESSED | MLX},
    {"smolvlm", COMPRESSED},
    {"starcoder2", COMPRESSED | MLX},
};

const char *wm_outer_model_type(const wm_config *config)
{
    const char *type = wm_find_string(config->whole, "model_type");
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
