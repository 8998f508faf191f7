/* Multi-head latent attention (MLA). A token's keys and values are expanded from one latent vector.
 * Only that and a RoPE part are cached: llama.cpp absorbs the keys' up projection into the queries,
 * and the values' into the output. */
#include "family/known/latent.h"

#include <math.h>

/* By these sizes llama.cpp recognises the published models whose queries have no latent form. */
static bool seems_lite(const wm_hparams *hp)
{
    if (hp->indexer.top_k) {
        return false;
    }
    return hp->layer_count == 26 || hp->layer_count == 27 ||
           (hp->layer_count == 48 && hp->vocab_size == 128256);
}

static void recover_latent_attention(wm_config *config)
{
    uint32_t query_rank = wm_key_count(config, "attention.q_lora_rank", 0);
    uint32_t key_dim = wm_key_count(config, "attention.key_length_mla",
                                    wm_key_count(config, "attention.key_length", 0));
    uint32_t rotated = config->hparams.rope.dims;
    wm_assume_size(config, "q_lora_rank", seems_lite(&config->hparams) ? 0 : query_rank);
    wm_assume_size(config, "qk_nope_head_dim", key_dim > rotated ? key_dim - rotated : 0);
    wm_assume_size(config, "v_head_dim",
                   wm_key_count(config, "attention.value_length_mla",
                                wm_key_count(config, "attention.value_length", 0)));
}

static void read_latent_attention(wm_config *config, wm_hparams *hp)
{
    hp->usual.head_dim = hp->mla.nope_dims + hp->rope.dims;
    /* GGUFs from before llama.cpp cached the latent form lack key_length_mla. */
    hp->mla.caches_heads =
        config->source == WM_CONFIG_GGUF && !wm_key_count(config, "attention.key_length_mla", 0);
}

static void check_latent_attention(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, hp->usual.kv_head_count == hp->head_count, WM_CODE_UNSUPPORTED_SETTING,
               "has fewer num_key_value_heads than heads, and latent attention has keys for every "
               "head");
    wm_require(check, !hp->rope.dims == (hp->rope.freq_base == 0), WM_CODE_UNSUPPORTED_SETTING,
               "has a qk_rope_head_dim of %u, which llama.cpp cannot follow for this architecture",
               hp->rope.dims);
    wm_require(check, !hp->mla.q_lora_rank || !seems_lite(hp), WM_CODE_WILL_NOT_LOAD,
               "has a q_lora_rank, and llama.cpp takes a model of %u layers to have none",
               hp->layer_count);
    wm_require_to_run(check, hp->norm_eps <= 1e-4, WM_CODE_OTHER_ANSWERS,
                      "has an rms_norm_eps of %g, which llama.cpp also uses for the norms of the "
                      "latent vectors, where transformers has 1e-06", hp->norm_eps);
}

static void write_latent_attention(wm_key_writer *keys, const wm_hparams *hp)
{
    const wm_mla_hparams *mla = &hp->mla;
    wm_put_size(keys, "attention.head_count_kv", mla->caches_heads ? hp->head_count : 1);
    wm_put_size(keys, "attention.key_length",
                mla->caches_heads ? hp->usual.head_dim
                                  : (uint64_t)mla->kv_lora_rank + hp->rope.dims);
    wm_put_size(keys, "attention.value_length",
                mla->caches_heads ? hp->usual.value_dim : mla->kv_lora_rank);
}

static bool has_rank_key(const wm_scope *at)
{
    return !seems_lite(at->hp);
}

const wm_trait wm_latent_attention = {
    .defaults = JSON({
        "kv_lora_rank": 512, "q_lora_rank": 1536, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64,
        "v_head_dim": 128
    }),
    .fixed = JSON({"attention_bias": [false], "rope_interleave": [true], "moe_layer_freq": [1]}),
    .nullable = GLOBS("q_lora_rank", "num_key_value_heads"),
    .bindings = BINDINGS(
        {"num_key_value_heads", FIELD(usual.kv_head_count)},
        {"q_lora_rank", FIELD(mla.q_lora_rank)},
        {"qk_nope_head_dim", FIELD(mla.nope_dims)},
        {"v_head_dim", FIELD(usual.value_dim)},
        {NULL, COMPUTED, "attention.head_count_kv"},
        {NULL, COMPUTED, "attention.key_length"},
        {NULL, COMPUTED, "attention.value_length"},
        {NULL, FIELD(usual.head_dim), "attention.key_length_mla"},
        {NULL, FIELD(usual.value_dim), "attention.value_length_mla"},
        {NULL, FIELD(mla.q_lora_rank), "attention.q_lora_rank", WM_KEY_MAY_BE_ZERO, has_rank_key},
        {"kv_lora_rank", FIELD(mla.kv_lora_rank), "attention.kv_lora_rank"},
        {"qk_rope_head_dim", FIELD(rope.dims), "rope.dimension_count",
         WM_KEY_REPLACES | WM_KEY_MAY_BE_ZERO}),
    /* transformers computes the first two, and uses its own code in place of DeepSeek's. */
    .harmless = GLOBS("head_dim", "qk_head_dim", "auto_map", "ep_size", "seq_aux"),
    .recover = recover_latent_attention,
    .read = read_latent_attention,
    .check = check_latent_attention,
    .write = write_latent_attention,
};

/* ---- YaRN. Its attention factor, from mscale_all_dim, scales all of each head, and llama.cpp
 * cannot scale the RoPE part separately. ---- */

static void recover_yarn(wm_config *config)
{
    double multiplier = wm_value_float(wm_take_key(config, "rope.scaling.yarn_log_multiplier"));
    if (multiplier != 0) {
        wm_assume_real(config, "rope_scaling.mscale_all_dim", round(multiplier * 1e7) / 1e6);
        wm_assume_real(config, "rope_scaling.mscale", config->hparams.rope.mscale_all_dim);
    }
}

static void read_yarn(wm_config *config, wm_hparams *hp)
{
    double mscale = wm_yarn_mscale(hp->rope.factor, hp->rope.mscale_all_dim);
    if (!wm_setting_is(config, "rope_scaling.rope_type", "default")) {
        hp->attention_scale = mscale * mscale / sqrt(hp->usual.head_dim);
    }
}

static void check_yarn(wm_checker *check, const wm_hparams *hp)
{
    const wm_rope_hparams *rope = &hp->rope;
    bool is_followed = rope->scaling == WM_ROPE_YARN
                           ? rope->mscale_all_dim != 0 && rope->attention_factor == 1
                           : rope->scaling != WM_ROPE_LINEAR;
    wm_require(check, is_followed, WM_CODE_OTHER_ANSWERS,
               "has %s rope scaling, and with latent attention llama.cpp follows only yarn whose "
               "mscale and mscale_all_dim are given and equal",
               wm_show(check, "rope_scaling.rope_type"));
}

static void write_yarn(wm_key_writer *keys, const wm_hparams *hp)
{
    if (hp->rope.scaling == WM_ROPE_YARN && hp->rope.mscale_all_dim != 0) {
        wm_put_real(keys, "rope.scaling.yarn_log_multiplier", 0.1 * hp->rope.mscale_all_dim);
    }
    if (wm_value_float(wm_config_key(keys->config, "rope.scaling.attn_factor")) != 0) {
        wm_put_real(keys, "rope.scaling.attn_factor", 1);
    }
}

const wm_trait wm_latent_yarn = {
    .bindings = BINDINGS({NULL, COMPUTED, "rope.scaling.attn_factor", WM_KEY_REPLACES}),
    .recover = recover_yarn,
    .read = read_yarn,
    .check = check_yarn,
    .write = write_yarn,
};

/* ---- Tensors ---- */

const wm_rule wm_whole_query_rules[] = {
    {"layers.#.self_attn.q_proj.*", "blk.#.attn_q.*", QUERY_SHAPE},
    {0},
};

const wm_rule wm_latent_query_rules[] = {
    {"layers.#.self_attn.q_a_proj.*", "blk.#.attn_q_a.*", "q_lora_rank, hidden_size"},
    {"layers.#.self_attn.q_a_layernorm.*", "blk.#.attn_q_a_norm.*", "q_lora_rank"},
    {"layers.#.self_attn.q_b_proj.*", "blk.#.attn_q_b.*",
     "num_attention_heads * head_dim, q_lora_rank"},
    {0},
};

bool wm_has_latent_queries(const wm_scope *at)
{
    return at->hp->mla.q_lora_rank;
}

bool wm_has_whole_queries(const wm_scope *at)
{
    return !wm_has_latent_queries(at);
}

#define EXPANSION_SHAPE \
    "num_attention_heads * qk_nope_head_dim + num_attention_heads * v_head_dim, kv_lora_rank"
#define BY_HEAD REARRANGE("(num_attention_heads n) r", "num_attention_heads n r")

const wm_rule wm_latent_rules[] = {
    {"layers.#.self_attn.kv_a_proj_with_mqa.*", "blk.#.attn_kv_a_mqa.*",
     "kv_lora_rank + qk_rope_head_dim, hidden_size"},
    {"layers.#.self_attn.kv_a_layernorm.*", "blk.#.attn_kv_a_norm.*", "kv_lora_rank"},
    {"layers.#.self_attn.kv_b_proj.weight", "blk.#.attn_k_b.weight", EXPANSION_SHAPE,
     STEPS(BY_HEAD, TAKE(1, "0", "qk_nope_head_dim"), TRANSPOSE)},
    {"layers.#.self_attn.kv_b_proj.weight", "blk.#.attn_v_b.weight", EXPANSION_SHAPE,
     STEPS(BY_HEAD, TAKE(1, "qk_nope_head_dim", "v_head_dim"))},
    {"layers.#.self_attn.kv_b_proj.weight", "blk.#.attn_kv_b.weight", EXPANSION_SHAPE, NULL,
     WM_RULE_BACK_ONLY},
    {"layers.#.self_attn.o_proj.*", "blk.#.attn_output.*",
     "hidden_size, num_attention_heads * v_head_dim"},
    {0},
};

const char *const wm_latent_unadapted[] = {"*.attn_[qkv]*", "output.weight", NULL};
