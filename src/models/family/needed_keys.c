/* Without most of these keys llama.cpp does not load a file. Without the RoPE base it assumes one
 * that few models have. Ollama's engine has values of its own for both kinds, so its files may lack
 * them. */
#include "family/needed_keys.h"

#include "family/hooks.h"

#define RMS_EPSILON "attention.layer_norm_rms_epsilon"
#define EPSILON "attention.layer_norm_epsilon"
#define SPARSE "deepseek32", "glm-dsa", "glm5-next"
#define LATENT "deepseek2", "mistral4", SPARSE
#define LAYER_NORMED \
    "bert", "cohere2", "gpt2", "gptneox", "modern-bert", "nomic-bert", "phi2", "starcoder2"

static bool has_ollamas_base(const wm_config *config)
{
    return wm_config_key(config, "rope.global.freq_base");
}

static bool lacks_ollamas_base(const wm_config *config)
{
    return !has_ollamas_base(config);
}

static bool has_unusual_local_base(const wm_config *config)
{
    const wm_value *base = wm_config_key(config, "rope.local.freq_base");
    return base && wm_value_float(base) != 10000;
}

/* Whether either length of a head differs from llama.cpp's default. */
static bool has_unusual_heads(const wm_config *config)
{
    uint64_t usual = wm_quotient(config->hparams.hidden_size, config->hparams.head_count);
    uint64_t keys = wm_value_uint(wm_config_key(config, "attention.key_length"));
    uint64_t values = wm_value_uint(wm_config_key(config, "attention.value_length"));
    return usual && ((keys && keys != usual) || (values && values != usual));
}

/* Without a key, llama.cpp gives every fourth layer attention. */
static bool has_unusual_interval(const wm_config *config)
{
    bool differs = false;
    for (uint32_t i = 0; i < config->hparams.layer_count; i++) {
        differs |= wm_layer_has_tensor(config, "blk.#.ssm_conv1d.weight", i) == ((i + 1) % 4 == 0);
    }
    return differs && !wm_config_key(config, "attention.recurrent_layers");
}

static bool lacks_an_assumed_indexer(const wm_config *config)
{
    bool lacks = false;
    for (uint32_t i = 0; i < config->hparams.layer_count; i++) {
        lacks |= config->hparams.layers[i].has_indexer &&
                 !wm_layer_has_tensor(config, "blk.#.indexer.proj.weight", i);
    }
    return lacks;
}

static bool has_temperature(const wm_config *config)
{
    return config->hparams.temperature_scale != 0;
}

static bool is_shorter_than_a_period(const wm_config *config)
{
    return config->hparams.layer_count < 6;
}

typedef struct need {
    const char *const *architectures; /* globs; NULL for those of all the families */
    const char *const *keys;
    const char *const *except; /* architectures */
    const char *tensor;        /* the keys are needed only with this; '#' is any layer */
    bool (*when)(const wm_config *config);
    bool is_redundant; /* other keys imply these, so only llama.cpp needs them */
} need;

static const need needs[] = {
    {.architectures = GLOBS("*"),
     .keys = GLOBS("context_length", "embedding_length", "block_count")},
    {.keys = GLOBS("attention.head_count")},
    {.keys = GLOBS("feed_forward_length"),
     .except =
         GLOBS("*moe", "gpt-oss", "qwen3next", "qwen4exp", "minimax-m2", "inkling2", "deepseek4")},
    {.architectures = GLOBS("hunyuan-moe"),
     .keys = GLOBS("feed_forward_length", "expert_feed_forward_length")},
    {.keys = GLOBS(RMS_EPSILON), .except = GLOBS(LAYER_NORMED, "nemotron_h*", "qwen2vl")},
    {.architectures = GLOBS(LAYER_NORMED), .keys = GLOBS(EPSILON)},
    {.architectures = GLOBS("nemotron_h*"), .keys = GLOBS(EPSILON), .is_redundant = true},
    /* These have no RoPE, or have published files that leave out a base of 10000. */
    {.keys = GLOBS("rope.freq_base"),
     .except = GLOBS("bert", "gpt2", "t5*", "inkling2", "nemotron_h*", "granite*", "llama", LATENT,
                     "gemma", "gemma2", "gptneox", "phi2", "phi3"),
     .when = lacks_ollamas_base},
    /* llama.cpp does not read Ollama's names for the two bases. */
    {.keys = GLOBS("rope.freq_base"), .when = has_ollamas_base, .is_redundant = true},
    {.keys = GLOBS("rope.freq_base_swa"), .when = has_unusual_local_base, .is_redundant = true},
    {.keys = GLOBS("expert_count", "expert_used_count"), .tensor = "blk.#.ffn_down_exps.weight"},
    {.architectures = GLOBS(LATENT, "glm4moe", "gpt-oss", "lfm2moe", "llama4", "minimax-m2"),
     .keys = GLOBS("expert_feed_forward_length")},
    {.architectures = GLOBS(LATENT, "glm4moe"), .keys = GLOBS("expert_shared_count")},
    {.architectures = GLOBS("lfm2moe", "minimax-m2"), .keys = GLOBS("expert_gating_func")},
    {.architectures = GLOBS("mistral4"),
     .keys = GLOBS("attention.temperature_length"),
     .when = has_temperature},
    {.architectures = GLOBS("qwen4exp"),
     .keys =
         GLOBS("hyper_connection.count", "hyper_connection.low_rank", "attention.compress_ratios",
               "expert_feed_forward_length", "expert_shared_feed_forward_length")},
    {.architectures = GLOBS("qwen4exp"),
     .keys = GLOBS("ple.layers", "ple.ngram_size", "ple.heads_per_ngram", "ple.conv_kernel",
                   "ple.eos_token_id", "ple.layer_multipliers", "ple.head_offsets",
                   "ple.head_vocab_sizes", "embedding_length_per_layer_input"),
     .tensor = "per_layer_token_embd.weight"},
    {.architectures = GLOBS(SPARSE, "deepseek4", "qwen4exp"),
     .keys = GLOBS("attention.indexer.head_count", "attention.indexer.key_length",
                   "attention.indexer.top_k")},
    {.architectures = GLOBS("glm5-next"),
     .keys =
         GLOBS("attention.head_count_kv", "attention.key_length_mla", "attention.value_length_mla",
               "attention.q_lora_rank", "attention.indexer.kpool", "rope.dimension_count",
               "kda.head_dim", "ssm.conv_kernel", "leading_dense_block_count")},
    {.architectures = GLOBS("deepseek4"),
     .keys = GLOBS("attention.head_count_kv", "attention.q_lora_rank", "attention.sliding_window",
                   "attention.output_group_count", "attention.output_lora_rank",
                   "attention.compress_ratios", "attention.compress_rope_freq_base",
                   "rope.dimension_count", "expert_feed_forward_length", "expert_shared_count",
                   "expert_weights_scale", "expert_weights_norm", "expert_gating_func",
                   "hash_layer_count")},
    {.architectures = GLOBS("deepseek4", "glm5-next"),
     .keys = GLOBS("hyper_connection.count", "hyper_connection.sinkhorn_iterations",
                   "hyper_connection.epsilon", "swiglu_clamp_exp")},
    {.architectures = GLOBS("glm-dsa"),
     .keys = GLOBS("attention.indexer.types"),
     .when = lacks_an_assumed_indexer},
    {.architectures = GLOBS("deepseek32"), .keys = GLOBS("expert_gating_func")},
    {.architectures = GLOBS("mimo2"),
     .keys =
         GLOBS("expert_feed_forward_length", "attention.head_count_kv", "attention.sliding_window",
               "attention.sliding_window_pattern", "attention.value_length")},
    {.architectures = GLOBS("muse-glimmer"),
     .keys = GLOBS("attention.sliding_window", "logit_scale")},
    {.architectures = GLOBS("inkling2"),
     .keys =
         GLOBS("vocab_size", "vocab_size_unpadded", "attention.head_count_kv",
               "attention.key_length_swa", "attention.value_length_swa", "attention.sliding_window",
               "attention.sliding_window_pattern", "attention.relative_length",
               "attention.relative_extent", "attention.relative_clip", "attention.qk_clip",
               "attention.log_scale_floor", "attention.log_scale_alpha", "shortconv.l_cache",
               "attn_res.block_size", "expert_feed_forward_length", "activation.situ_beta",
               "activation.situ_linear_beta")},
    {.architectures = GLOBS("llama4"), .keys = GLOBS("interleave_moe_layer_step")},
    {.architectures = GLOBS(LATENT), .keys = GLOBS("attention.kv_lora_rank")},
    {.architectures = GLOBS(LATENT),
     .keys = GLOBS("attention.q_lora_rank"),
     .tensor = "blk.0.attn_q_a.weight"},
    {.architectures = GLOBS("cohere2", "gemma-embedding", "gemma3n", "gemma4", "gpt-oss"),
     .keys = GLOBS("attention.sliding_window")},
    {.architectures = GLOBS("gemma4"),
     .keys = GLOBS("attention.sliding_window_pattern", "attention.key_length_swa",
                   "attention.value_length_swa", "embedding_length_per_layer_input")},
    {.architectures = GLOBS("cohere2", "granite", "granitemoe"), .keys = GLOBS("logit_scale")},
    {.architectures = GLOBS("gptneox"), .keys = GLOBS("use_parallel_residual")},
    {.architectures =
         GLOBS("falcon-h1", "granitehybrid", "nemotron_h*", "qwen35*", "qwen4exp", "qwen3next"),
     .keys = GLOBS("ssm.conv_kernel", "ssm.inner_size", "ssm.state_size", "ssm.time_step_rank",
                   "ssm.group_count")},
    {.architectures = GLOBS("lfm*"), .keys = GLOBS("shortconv.l_cache")},
    {.architectures = GLOBS("lfm3"),
     .keys = GLOBS("attention.sliding_window", "attention.sliding_window_pattern",
                   "rope.freq_base_swa")},
    {.architectures = GLOBS("qwen2vl", "qwen3vl*", "qwen35*", "qwen4exp"),
     .keys = GLOBS("rope.dimension_sections")},
    {.keys = GLOBS("attention.key_length"), .when = has_unusual_heads},
    {.keys = GLOBS("attention.value_length"), .when = has_unusual_heads, .is_redundant = true},
    {.architectures = GLOBS(LATENT),
     .keys =
         GLOBS("attention.head_count_kv", "attention.key_length_mla", "attention.value_length_mla"),
     .tensor = "blk.0.attn_k_b.weight"},
    {.architectures = GLOBS("granitehybrid", "lfm*", "nemotron_h*"),
     .keys = GLOBS("attention.head_count_kv")},
    {.architectures = GLOBS("gemma4"),
     .keys = GLOBS("rope.dimension_count_swa"),
     .is_redundant = true},
    {.architectures = GLOBS(LATENT, "glm4moe", "lfm2moe"),
     .keys = GLOBS("leading_dense_block_count"),
     .tensor = "blk.0.ffn_up.weight"},
    {.architectures = GLOBS("qwen35*", "qwen4exp", "qwen3next"),
     .keys = GLOBS("full_attention_interval"),
     .when = has_unusual_interval},
    {.architectures = GLOBS("nemotron_h_moe"), .keys = GLOBS("feed_forward_length")},
    {.architectures = GLOBS("gemma-embedding"),
     .keys = GLOBS("attention.sliding_window_pattern"),
     .when = is_shorter_than_a_period},
    {.architectures = GLOBS("t5*"), .keys = GLOBS("attention.relative_buckets_count")},
};

static bool applies(const need *row, const wm_config *config)
{
    bool is_for_it = row->architectures ? wm_globs_match(row->architectures, config->name)
                                        : config->family && config->family->parts &&
                                              !wm_globs_match(row->except, config->name);
    if (!is_for_it || (!row->tensor && !row->when)) {
        return is_for_it;
    }
    /* The conditions go through the layers, whose number may be what is missing. */
    return config->hparams.layer_count &&
           (row->tensor ? wm_has_tensor(config, row->tensor) : row->when(config));
}

wm_status wm_describe_missing_keys(const wm_config *config, bool is_to_run, const char **message,
                                   wm_error *error)
{
    wm_builder names = {.arena = config->arena};
    *message = NULL;
    for (size_t i = 0; i < COUNT_OF(needs); i++) {
        bool is_needed = (is_to_run || !needs[i].is_redundant) && applies(&needs[i], config);
        for (const char *const *key = needs[i].keys; is_needed && *key; key++) {
            if (!wm_config_key(config, *key)) {
                wm_builder_format(&names, "%s%s.%s", names.count ? ", " : "", config->name, *key);
            }
        }
    }
    TRY_ALLOC(!names.failed, error);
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
