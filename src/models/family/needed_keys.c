/* Without most of these keys llama.cpp does not load a file. Without the RoPE base it assumes one
 * that few models have. Ollama's engine has values of its own for both kinds, so its files may lack
 * them. */
#include "family/needed_keys.h"

#include "family/formula.h"

#define RMS_EPSILON "attention.layer_norm_rms_epsilon"
#define EPSILON "attention.layer_norm_epsilon"
#define LAYER_NORMED "bert", "cohere2", "gpt2", "gptneox", "modern-bert", "phi2", "starcoder2"
/* Whether the head size differs from llama.cpp's default. */
#define IS_UNUSUAL(size)                                                                     \
    size " && @embedding_length && @attention.head_count && !length(@attention.head_count) " \
         "&& " size " != @embedding_length / @attention.head_count"

typedef struct need {
    const char *const *architectures; /* globs; NULL for those of all the families */
    const char *const *keys;
    const char *const *except; /* architectures */
    const char *when;          /* a formula, or NULL */
    bool is_redundant;         /* other keys imply these, so only llama.cpp needs them */
} need;

static const need needs[] = {
    {.architectures = GLOBS("*"),
     .keys = GLOBS("context_length", "embedding_length", "block_count")},
    {.keys = GLOBS("attention.head_count")},
    {.keys = GLOBS("feed_forward_length"),
     .except = GLOBS("*moe", "gpt-oss", "qwen3next", "minimax-m2")},
    {.keys = GLOBS(RMS_EPSILON), .except = GLOBS(LAYER_NORMED, "nemotron_h*", "qwen2vl")},
    {.architectures = GLOBS(LAYER_NORMED), .keys = GLOBS(EPSILON)},
    {.architectures = GLOBS("nemotron_h*"), .keys = GLOBS(EPSILON), .is_redundant = true},
    /* These have no RoPE, or have published files that leave out a base of 10000. */
    {.keys = GLOBS("rope.freq_base"),
     .except = GLOBS("bert", "gpt2", "t5", "nemotron_h*", "granite*", "llama", "deepseek2", "gemma",
                     "gemma2", "gptneox", "phi2", "phi3"),
     .when = "!@rope.global.freq_base"},
    /* llama.cpp does not read Ollama's names for the two bases. */
    {.keys = GLOBS("rope.freq_base"), .when = "@rope.global.freq_base", .is_redundant = true},
    {.keys = GLOBS("rope.freq_base_swa"),
     .when = "(@rope.local.freq_base ?? 10000) != 10000",
     .is_redundant = true},
    {.keys = GLOBS("expert_count", "expert_used_count"),
     .when = "any(has('blk.#.ffn_down_exps.weight'))"},
    {.architectures = GLOBS("deepseek2", "glm4moe", "gpt-oss", "lfm2moe", "llama4", "minimax-m2"),
     .keys = GLOBS("expert_feed_forward_length")},
    {.architectures = GLOBS("deepseek2", "glm4moe"), .keys = GLOBS("expert_shared_count")},
    {.architectures = GLOBS("lfm2moe", "minimax-m2"), .keys = GLOBS("expert_gating_func")},
    {.architectures = GLOBS("llama4"), .keys = GLOBS("interleave_moe_layer_step")},
    {.architectures = GLOBS("deepseek2"), .keys = GLOBS("attention.kv_lora_rank")},
    {.architectures = GLOBS("deepseek2"),
     .keys = GLOBS("attention.q_lora_rank"),
     .when = "has('blk.0.attn_q_a.weight')"},
    {.architectures = GLOBS("cohere2", "gemma-embedding", "gemma4", "gpt-oss"),
     .keys = GLOBS("attention.sliding_window")},
    {.architectures = GLOBS("gemma4"),
     .keys = GLOBS("attention.sliding_window_pattern", "attention.key_length_swa",
                   "attention.value_length_swa", "embedding_length_per_layer_input")},
    {.architectures = GLOBS("cohere2", "granite", "granitemoe"), .keys = GLOBS("logit_scale")},
    {.architectures = GLOBS("gptneox"), .keys = GLOBS("use_parallel_residual")},
    {.architectures = GLOBS("granitehybrid", "nemotron_h*", "qwen35*", "qwen3next"),
     .keys = GLOBS("ssm.conv_kernel", "ssm.inner_size", "ssm.state_size", "ssm.time_step_rank",
                   "ssm.group_count")},
    {.architectures = GLOBS("lfm2*"), .keys = GLOBS("shortconv.l_cache")},
    {.architectures = GLOBS("qwen2vl", "qwen3vl*", "qwen35*"),
     .keys = GLOBS("rope.dimension_sections")},
    {.keys = GLOBS("attention.key_length"), .when = IS_UNUSUAL("@attention.value_length")},
    {.keys = GLOBS("attention.value_length"),
     .when = IS_UNUSUAL("@attention.key_length"),
     .is_redundant = true},
    {.architectures = GLOBS("deepseek2"),
     .keys =
         GLOBS("attention.head_count_kv", "attention.key_length_mla", "attention.value_length_mla"),
     .when = "has('blk.0.attn_k_b.weight')"},
    {.architectures = GLOBS("granitehybrid", "lfm2*", "nemotron_h*"),
     .keys = GLOBS("attention.head_count_kv")},
    {.architectures = GLOBS("gemma4"),
     .keys = GLOBS("rope.dimension_count_swa"),
     .is_redundant = true},
    {.architectures = GLOBS("deepseek2", "glm4moe", "lfm2moe"),
     .keys = GLOBS("leading_dense_block_count"),
     .when = "has('blk.0.ffn_up.weight')"},
    {.architectures = GLOBS("qwen35*", "qwen3next"),
     .keys = GLOBS("full_attention_interval"),
     .when = "!@attention.recurrent_layers && any(has('blk.#.ssm_conv1d.weight') == ((layer + 1) % "
             "4 == 0))"},
    {.architectures = GLOBS("nemotron_h_moe"), .keys = GLOBS("feed_forward_length")},
    {.architectures = GLOBS("gemma-embedding"),
     .keys = GLOBS("attention.sliding_window_pattern"),
     .when = "num_hidden_layers < 6"},
    {.architectures = GLOBS("t5"), .keys = GLOBS("attention.relative_buckets_count")},
};

static bool is_for(const need *row, const wm_config *config)
{
    if (!row->architectures) {
        return config->family && config->family->parts &&
               !wm_globs_match(row->except, config->name);
    }
    return wm_globs_match(row->architectures, config->name);
}

static wm_status add_missing(const wm_config *config, const need *row, wm_builder *names,
                             wm_error *error)
{
    wm_scope scope = {.config = config, .error = error};
    bool applies;
    /* The formulas go through the layers, whose number may be what is missing. */
    if (row->when && !wm_config_get(config, "num_hidden_layers")) {
        return WM_STATUS_OK;
    }
    TRY(wm_holds(&scope, row->when, &applies));
    for (const char *const *key = row->keys; applies && *key; key++) {
        if (!wm_config_key(config, *key)) {
            wm_builder_format(names, "%s%s.%s", names->count ? ", " : "", config->name, *key);
        }
    }
    TRY_ALLOC(!names->failed, error);
    return WM_STATUS_OK;
}

wm_status wm_describe_missing_keys(const wm_config *config, bool is_to_run, const char **message,
                                   wm_error *error)
{
    wm_builder names = {.arena = config->arena};
    *message = NULL;
    for (size_t i = 0; i < COUNT_OF(needs); i++) {
        if (is_for(&needs[i], config) && (is_to_run || !needs[i].is_redundant)) {
            TRY(add_missing(config, &needs[i], &names, error));
        }
    }
    if (!names.count) {
        return WM_STATUS_OK;
    }
    *message = wm_arena_format(
        config->arena,
        "%s %s %s, which the architecture needs. Give each with --set KEY=VALUE, as the "
        "model's config.json has it%s.",
        config->file, is_to_run ? "would lack" : "lacks", names.items,
        strstr(names.items, ".rope.freq_base")
            ? ", and any rope scaling too, as rope.scaling.type and rope.scaling.factor"
            : "");
    TRY_ALLOC(*message, error);
    return WM_STATUS_OK;
}
