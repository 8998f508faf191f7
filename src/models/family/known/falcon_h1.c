/* Falcon-H1. Every layer has attention and Mamba-2 side by side. */
#include "family/known/mamba2.h"

/* ---- Its multipliers. llama.cpp has them folded into the weights, and reads none of these keys,
 * which are for adapters and for conversion from GGUF. ---- */

#define MULTIPLIER(setting, ...) {setting, __VA_ARGS__, "mup." setting}

static const wm_binding multiplier_bindings[] = {
    MULTIPLIER("embedding_multiplier", FIELD(mup.embedding)),
    MULTIPLIER("lm_head_multiplier", FIELD(mup.head)),
    MULTIPLIER("attention_in_multiplier", FIELD(mup.attention_input)),
    MULTIPLIER("attention_out_multiplier", FIELD(mup.attention_output)),
    MULTIPLIER("key_multiplier", FIELD(mup.key)),
    MULTIPLIER("ssm_in_multiplier", FIELD(mup.ssm_input)),
    MULTIPLIER("ssm_out_multiplier", FIELD(mup.ssm_output)),
    MULTIPLIER("ssm_multipliers", COMPUTED),
    MULTIPLIER("mlp_multipliers", COMPUTED),
    {0},
};

static void recover_multipliers(wm_config *config)
{
    for (const wm_binding *each = multiplier_bindings; each->key; each++) {
        if (!wm_config_key(config, each->key)) {
            config->missing_scale_key = each->key;
        }
        if (each->field.type) {
            wm_assume_real(config, each->setting, 1);
        }
    }
}

static void read_list(wm_config *config, const char *name, double *multipliers, size_t count)
{
    const wm_value *list = wm_get(config, name);
    if (list && wm_value_count(list) != count) {
        wm_reject(config, name);
    }
    for (size_t i = 0; i < count; i++) {
        multipliers[i] = list ? wm_real_in(config, wm_item_of(config, list, i, name), name) : 1;
    }
}

static void read_multipliers(wm_config *config, wm_hparams *hp)
{
    read_list(config, "ssm_multipliers", hp->mup.ssm, COUNT_OF(hp->mup.ssm));
    read_list(config, "mlp_multipliers", hp->mup.mlp, COUNT_OF(hp->mup.mlp));
}

static void write_multipliers(wm_key_writer *keys, const wm_hparams *hp)
{
    wm_put_reals(keys, "mup.ssm_multipliers", hp->mup.ssm, COUNT_OF(hp->mup.ssm));
    wm_put_reals(keys, "mup.mlp_multipliers", hp->mup.mlp, COUNT_OF(hp->mup.mlp));
}

static const wm_trait multipliers = {
    .defaults = JSON({
        "embedding_multiplier": 1.0, "lm_head_multiplier": 1.0, "attention_in_multiplier": 1.0,
        "attention_out_multiplier": 1.0, "key_multiplier": 1.0, "ssm_in_multiplier": 1.0,
        "ssm_out_multiplier": 1.0, "ssm_multipliers": null, "mlp_multipliers": null
    }),
    .bindings = multiplier_bindings,
    .recover = recover_multipliers,
    .read = read_multipliers,
    .write = write_multipliers,
};

#define FACTOR(name, product)                \
    static double name(const wm_hparams *hp) \
    {                                        \
        return product;                      \
    }

FACTOR(for_embedding, hp->mup.embedding)
FACTOR(for_head, hp->mup.head)
FACTOR(for_attention, hp->mup.attention_input)
FACTOR(for_keys, hp->mup.attention_input * hp->mup.key)
FACTOR(for_attention_output, hp->mup.attention_output)
FACTOR(for_z, hp->mup.ssm_input * hp->mup.ssm[0])
FACTOR(for_x, hp->mup.ssm_input * hp->mup.ssm[1])
FACTOR(for_b, hp->mup.ssm_input * hp->mup.ssm[2])
FACTOR(for_c, hp->mup.ssm_input * hp->mup.ssm[3])
FACTOR(for_dt, hp->mup.ssm_input * hp->mup.ssm[4])
FACTOR(for_ssm_output, hp->mup.ssm_output)
FACTOR(for_gate, hp->mup.mlp[0])
FACTOR(for_down, hp->mup.mlp[1])

/* ---- The rest ---- */

static void recover_mamba(wm_config *config)
{
    wm_assume_size(config, "mamba_d_ssm", config->hparams.ssm.inner_size);
    wm_assume_flag(config, "mamba_rms_norm", wm_has_tensor(config, "blk.#.ssm_norm.weight"));
    wm_assume_flag(config, "mamba_norm_before_gate", false);
}

static void read_mamba(wm_config *config, wm_hparams *hp)
{
    uint32_t expanded = wm_size_product(wm_get_count(config, "mamba_expand", 0), hp->hidden_size);
    hp->ssm.inner_size = wm_get_count(config, "mamba_d_ssm", expanded);
    hp->ssm.head_dim = wm_quotient(hp->ssm.inner_size, hp->ssm.head_count);
    hp->ssm.skips_norm = !wm_get_flag(config, "mamba_rms_norm");
}

static void check_mamba(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, hp->ssm.skips_norm || !wm_get_flag(check->config, "mamba_norm_before_gate"),
               WM_CODE_OTHER_ANSWERS,
               "has mamba_norm_before_gate, and llama.cpp has the norm after the gate");
}

static const wm_trait falcon_h1 = {
    .defaults = JSON({
        "mamba_d_ssm": 1024, "mamba_expand": 2, "mamba_rms_norm": false,
        "mamba_norm_before_gate": true
    }),
    .fixed = JSON({
        "attention_bias": [false], "mlp_bias": [false], "mamba_proj_bias": [false],
        "projectors_bias": [false]
    }),
    .nullable = GLOBS("mamba_d_ssm"),
    .aliases = ALIASES(MAMBA2_ALIASES),
    /* The size of a head follows from the others, and transformers reads none of the rest. */
    .harmless = GLOBS("mamba_d_head", "mamba_chunk_size", "attn_layer_indices", "mamba_use_mlp",
                      "mlp_expansion_factor", "time_step_m??"),
    .recover = recover_mamba,
    .read = read_mamba,
    .check = check_mamba,
};

#define TIMES(factor) STEPS(AFFINE(0, factor))
#define STATES "ssm_groups * ssm_state_size"
#define PROJECTION(start, count, factor)                                  \
    {"layers.#.mamba.in_proj.*", "blk.#.ssm_in.*", MAMBA2_INPUT_SHAPE,    \
     STEPS(TAKE(0, start, count), AFFINE(0, factor), PUT(0, start, count))}

static const wm_rule layers[] = {
    {"embed_tokens.*", "token_embd.*", "vocab_size, hidden_size", TIMES(for_embedding)},
    {"layers.#.input_layernorm.*", "blk.#.attn_norm.*", "hidden_size"},
    {"layers.#.self_attn.q_proj.*", "blk.#.attn_q.*", QUERY_SHAPE, TIMES(for_attention)},
    {"layers.#.self_attn.k_proj.*", "blk.#.attn_k.*", KEY_SHAPE, TIMES(for_keys)},
    {"layers.#.self_attn.v_proj.*", "blk.#.attn_v.*", KEY_SHAPE, TIMES(for_attention)},
    {"layers.#.self_attn.o_proj.*", "blk.#.attn_output.*", OUTPUT_SHAPE,
     TIMES(for_attention_output)},
    PROJECTION("0", "ssm_inner_size", for_z),
    PROJECTION("ssm_inner_size", "ssm_inner_size", for_x),
    PROJECTION("2 * ssm_inner_size", STATES, for_b),
    PROJECTION("2 * ssm_inner_size + " STATES, STATES, for_c),
    PROJECTION("ssm_inner_size + ssm_channels", "ssm_heads", for_dt),
    MAMBA2_SCAN("layers.#.mamba."),
    {"layers.#.mamba.out_proj.*", "blk.#.ssm_out.*", "hidden_size, ssm_inner_size",
     TIMES(for_ssm_output)},
    {"layers.#.pre_ff_layernorm.weight", "blk.#.ffn_norm", "hidden_size"},
    {"layers.#.feed_forward.gate_proj.*", "blk.#.ffn_gate.*", "intermediate_size, hidden_size",
     TIMES(for_gate)},
    {"layers.#.feed_forward.up_proj.*", "blk.#.ffn_up.*", "intermediate_size, hidden_size"},
    {"layers.#.feed_forward.down_proj.*", "blk.#.ffn_down.*", "hidden_size, intermediate_size",
     TIMES(for_down)},
    {"final_layernorm.*", "output_norm.*", "hidden_size"},
    {"lm_head.*", "output.*", "vocab_size, hidden_size", TIMES(for_head),
     WM_RULE_HEAD | WM_RULE_OUTSIDE | WM_RULE_NEVER_TIED},
    {0},
};

static bool has_norm(const wm_scope *at)
{
    return !at->hp->ssm.skips_norm;
}

const wm_family wm_falcon_h1 = {
    .model_type = "falcon_h1",
    .gguf_name = "falcon-h1",
    .class_name = "FalconH1ForCausalLM",
    .root = "model.",
    .hparams = HPARAMS(.usual.mixer = WM_MIXER_ATTENTION_AND_MAMBA2),
    .defaults = JSON({
        "num_hidden_layers": 32, "max_position_embeddings": 8192, "hidden_size": 4096,
        "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8,
        "vocab_size": 128000, "rms_norm_eps": 1e-5, "ssm_state_size": 256, "n_groups": 1,
        "mamba_num_heads": 128
    }),
    .traits = TRAITS(ROTARY_DECODER, &wm_rope_scaling, &wm_silu, &falcon_h1, &wm_mamba2,
                     &multipliers),
    .parts = PARTS({layers}, {RULES(MAMBA2_NORM("layers.#.mamba.")), has_norm}),
};
