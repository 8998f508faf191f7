/* Routers, shared experts, and the layers before those that have experts. */
#include "family/known/experts.h"

bool wm_has_experts(const wm_scope *at)
{
    return at->hp->has_experts;
}

bool wm_is_dense(const wm_scope *at)
{
    return at->layer->ffn == WM_FFN_DENSE;
}

bool wm_is_sparse(const wm_scope *at)
{
    return at->layer->ffn == WM_FFN_EXPERTS;
}

void wm_check_used_experts(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, !hp->has_experts || hp->moe.used_count <= hp->moe.expert_count,
               WM_CODE_UNSUPPORTED_SETTING, "has a %s of %u, and only %u experts",
               wm_given_name(check->config, "num_experts_per_tok"), hp->moe.used_count,
               hp->moe.expert_count);
}

const wm_trait wm_experts = {
    .defaults = JSON({"num_local_experts": null, "num_experts_per_tok": null}),
    .bindings = BINDINGS(EXPERT_COUNTS(NULL), {"norm_topk_prob", FIELD(moe.normalises)}),
    .check = wm_check_used_experts,
};

static void recover_no_experts(wm_config *config)
{
    wm_assume_count(config, "num_local_experts", 0);
    wm_assume_count(config, "num_experts_per_tok", 0);
}

const wm_trait wm_optional_experts = {
    .bindings = BINDINGS(EXPERT_COUNTS(wm_has_experts)),
    .recover = recover_no_experts,
    .check = wm_check_used_experts,
};

static void recover_expert_size(wm_config *config)
{
    const wm_hparams *hp = &config->hparams;
    wm_assume_size(config, "moe_intermediate_size",
                   wm_quotient(hp->usual.intermediate_size, hp->moe.used_count));
}

const wm_trait wm_narrow_experts = {
    .defaults = JSON({"moe_intermediate_size": null}),
    .aliases = ALIASES({"num_local_experts", {"num_local_experts", "num_experts"}}),
    .bindings = BINDINGS(
        {"moe_intermediate_size", FIELD(moe.expert_size), "expert_feed_forward_length"}),
    .recover = recover_expert_size,
};

const wm_trait wm_leading_dense_layers = {
    .bindings = BINDINGS({NULL, FIELD(moe.leading_dense_count), "leading_dense_block_count",
                          WM_KEY_MAY_BE_ZERO | WM_KEY_READ_BACK}),
};

static void recover_first_k_dense(wm_config *config)
{
    wm_assume_count(config, "first_k_dense_replace", config->hparams.moe.leading_dense_count);
}

const wm_trait wm_first_k_dense = {
    .defaults = JSON({"first_k_dense_replace": 0}),
    .bindings = BINDINGS({"first_k_dense_replace", FIELD(moe.leading_dense_count)}),
    .recover = recover_first_k_dense,
};

bool wm_has_mlp_type(wm_config *config, uint32_t layer, const char *type)
{
    const wm_value *types = wm_get(config, "mlp_layer_types");
    const char *name = wm_value_string(wm_item_of(config, types, layer, "mlp_layer_types"));
    return name && strcmp(name, type) == 0;
}

static void derive_dense_layers(wm_config *config)
{
    wm_hparams *hp = &config->hparams;
    if (config->source != WM_CONFIG_GGUF) {
        bool is_listed = wm_value_count(wm_get(config, "mlp_layer_types"));
        uint32_t count = 0;
        while (is_listed && count < hp->layer_count && wm_has_mlp_type(config, count, "dense")) {
            count++;
        }
        hp->moe.leading_dense_count =
            is_listed ? count : wm_get_count(config, "first_k_dense_replace", 1);
    }
    wm_value *types = wm_assume_by_layer(config, "mlp_layer_types");
    for (uint32_t i = 0; types && i < hp->layer_count; i++) {
        types[i] = wm_name_value(i < hp->moe.leading_dense_count ? "dense" : "sparse");
    }
}

static void check_dense_layers(wm_checker *check, const wm_hparams *hp)
{
    bool are_sparse = true;
    for (uint32_t i = hp->moe.leading_dense_count; i < hp->layer_count; i++) {
        are_sparse = are_sparse && wm_has_mlp_type(check->config, i, "sparse");
    }
    wm_require(check, are_sparse, WM_CODE_UNSUPPORTED_SETTING,
               "has mlp_layer_types with a dense layer after a sparse one, which llama.cpp cannot "
               "follow");
}

const wm_trait wm_listed_dense_layers = {
    .nullable = GLOBS("mlp_layer_types"),
    .derive = derive_dense_layers,
    .check = check_dense_layers,
};

/* ---- Routers ---- */

void wm_put_gating(wm_key_writer *keys, const wm_hparams *hp)
{
    static const uint32_t numbers[] = {[WM_GATING_SOFTMAX] = SOFTMAX_GATING,
                                       [WM_GATING_SIGMOID] = SIGMOID_GATING,
                                       [WM_GATING_SQRT_SOFTPLUS] = SQRT_SOFTPLUS_GATING};
    wm_put_size(keys, "expert_gating_func", numbers[hp->moe.gating]);
}

const wm_trait wm_sigmoid_router = {
    .fixed = JSON({"scoring_func": ["sigmoid"]}),
    .write = wm_put_gating,
};

const wm_trait wm_biased_router = {.fixed = JSON({"topk_method": ["noaux_tc"]})};

static void recover_router(wm_config *config)
{
    wm_assume_count(config, "n_group", 1);
    wm_assume_count(config, "topk_group", 1);
    wm_assume_flag(config, "norm_topk_prob", false);
    wm_assume_real(config, "routed_scaling_factor", 1);
}

/* Selecting every group is the same as having no groups, and llama.cpp aborts on it. */
static bool has_groups(const wm_scope *at)
{
    const wm_moe_hparams *moe = &at->hp->moe;
    return at->hp->has_experts && moe->group_count < moe->expert_count &&
           (moe->group_count == 1 || moe->used_group_count < moe->group_count);
}

static void check_groups(wm_checker *check, const wm_hparams *hp)
{
    const wm_moe_hparams *moe = &hp->moe;
    wm_require(check,
               !hp->has_experts || (wm_divides(moe->group_count, moe->expert_count) &&
                                    moe->used_group_count <= moe->group_count &&
                                    moe->expert_count / 2 >= moe->group_count),
               WM_CODE_UNSUPPORTED_SETTING,
               "has %u experts, which do not make an n_group of %u with two or more in each, and "
               "a topk_group of %u among those",
               moe->expert_count, moe->group_count, moe->used_group_count);
}

const wm_trait wm_grouped_router = {
    .defaults = JSON({
        "n_group": 1, "topk_group": 1, "norm_topk_prob": true, "routed_scaling_factor": 1.0
    }),
    .aliases = ALIASES({"num_local_experts", {"num_local_experts", "n_routed_experts"}}),
    .bindings = BINDINGS(
        {"n_group", FIELD(moe.group_count), "expert_group_count", 0, has_groups},
        {"topk_group", FIELD(moe.used_group_count), "expert_group_used_count", 0, has_groups},
        {"norm_topk_prob", FIELD(moe.normalises), "expert_weights_norm", 0, wm_has_experts},
        {"routed_scaling_factor", FIELD(moe.scale), "expert_weights_scale", 0, wm_has_experts}),
    .recover = recover_router,
    .check = check_groups,
};

const wm_rule wm_router_bias_rules[] = {
    {"layers.#.mlp.gate.e_score_correction_bias", "blk.#.exp_probs_b.bias", "num_local_experts"},
    {0},
};

/* ---- Shared experts ---- */

static void read_shared_experts(wm_config *config, wm_hparams *hp)
{
    (void)config;
    hp->moe.shared_size = wm_size_product(hp->moe.shared_count, hp->moe.expert_size);
}

const wm_trait wm_shared_experts = {
    .defaults = JSON({"n_shared_experts": 1}),
    .bindings = BINDINGS({"n_shared_experts", FIELD(moe.shared_count), "expert_shared_count"}),
    .read = read_shared_experts,
};

const wm_rule wm_shared_expert_rules[] = {SHARED_EXPERT("mlp.shared_experts"), {0}};

static void recover_shared_size(wm_config *config)
{
    wm_assume(config, "shared_expert_intermediate_size", wm_get(config, "intermediate_size"));
}

const wm_trait wm_gated_shared_expert = {
    .defaults = JSON({"shared_expert_intermediate_size": null}),
    .bindings = BINDINGS({"shared_expert_intermediate_size", FIELD(moe.shared_size),
                          "expert_shared_feed_forward_length"}),
    .recover = recover_shared_size,
};

const wm_rule wm_gated_shared_expert_rules[] = {
    SHARED_EXPERT("mlp.shared_expert"),
    {"layers.#.mlp.shared_expert_gate.*", "blk.#.ffn_gate_inp_shexp.*", "1, hidden_size"},
    {0},
};

static bool is_mlp_only(const wm_scope *at)
{
    return wm_setting_lists(at->config, "mlp_only_layers", at->number);
}

static void check_every_layer(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, wm_first_layer(check->config, is_mlp_only) == hp->layer_count,
               WM_CODE_UNSUPPORTED_SETTING,
               "has mlp_only_layers, and llama.cpp needs experts in every layer");
}

const wm_trait wm_experts_in_every_layer = {
    .defaults = JSON({"mlp_only_layers": null}),
    .fixed = JSON({"decoder_sparse_step": [1]}),
    .check = check_every_layer,
};
