/* Routers, shared experts, and the layers before and after those that have experts. */
#include "family/known/experts.h"

const wm_trait wm_optional_experts = {
    .derived = DEFINITIONS({"$expert_size", "moe_intermediate_size ?? intermediate_size"}),
    .recovered = DEFINITIONS({"num_local_experts", "0"}, {"num_experts_per_tok", "0"}),
    .keys = KEYS({"expert_count", "num_local_experts", U32, "$has_experts"},
                 {"expert_used_count", "num_experts_per_tok", U32, "$has_experts"}),
    .checks = CHECKS({"!$has_experts || num_experts_per_tok <= num_local_experts",
                      WM_CODE_UNSUPPORTED_SETTING,
                      "has a num_experts_per_tok of {num_experts_per_tok}, and only "
                      "{num_local_experts} experts"}),
};

const wm_trait wm_leading_dense_layers = {
    .recovered = DEFINITIONS({"$dense_layers", "0"}),
    .keys = KEYS({"leading_dense_block_count", "$dense_layers", U32, NULL, WM_KEY_MAY_BE_ZERO}),
};

const wm_trait wm_first_k_dense = {
    .defaults = JSON({"first_k_dense_replace": 0}),
    .derived = DEFINITIONS({"$dense_layers", "first_k_dense_replace"}),
    .recovered = DEFINITIONS({"first_k_dense_replace", "$dense_layers ?? 0"}),
};

/* ---- Routers ---- */

const wm_trait wm_sigmoid_router = {
    .keys = KEYS({"expert_gating_func", SIGMOID_GATING, U32}),
    .fixed = JSON({"scoring_func": ["sigmoid"]}),
};

/* Selecting every group is the same as having no groups, and llama.cpp aborts on it. */
#define ROUTES "($has_experts ?? true)"
#define HAS_GROUPS \
    ROUTES " && n_group < num_local_experts && (n_group == 1 || topk_group < n_group)"

const wm_trait wm_grouped_router = {
    .defaults = JSON({
        "n_group": 1, "topk_group": 1, "norm_topk_prob": true, "routed_scaling_factor": 1.0
    }),
    .aliases = ALIASES({"num_local_experts", {"num_local_experts", "n_routed_experts"}}),
    .recovered = DEFINITIONS({"n_group", "1"},
                             {"topk_group", "1"},
                             {"norm_topk_prob", "false"},
                             {"routed_scaling_factor", "1.0"}),
    .keys = KEYS({"expert_group_count", "n_group", U32, HAS_GROUPS},
                 {"expert_group_used_count", "topk_group", U32, HAS_GROUPS},
                 {"expert_weights_norm", "norm_topk_prob", FLAG, ROUTES},
                 {"expert_weights_scale", "routed_scaling_factor", F32, ROUTES}),
    .checks = CHECKS({"!" ROUTES " || (num_local_experts % n_group == 0 && "
                      "topk_group <= n_group && num_local_experts >= 2 * n_group)",
                      WM_CODE_UNSUPPORTED_SETTING,
                      "has {num_local_experts} experts, which do not make an n_group of {n_group} "
                      "with two or more in each, and a topk_group of {topk_group} among those"}),
};

const wm_rule wm_router_bias_rules[] = {
    {"layers.#.mlp.gate.e_score_correction_bias", "blk.#.exp_probs_b.bias", "num_local_experts"},
    {0},
};

/* ---- Shared experts ---- */

const wm_trait wm_shared_experts = {
    .defaults = JSON({"n_shared_experts": 1}),
    .keys = KEYS({"expert_shared_count", "n_shared_experts", U32}),
};

#define SHARED_SIZE "n_shared_experts * $expert_size"

const wm_rule wm_shared_expert_rules[] = {
    {"layers.#.mlp.shared_experts.gate_proj.*", "blk.#.ffn_gate_shexp.*",
     SHARED_SIZE ", hidden_size"},
    {"layers.#.mlp.shared_experts.up_proj.*", "blk.#.ffn_up_shexp.*", SHARED_SIZE ", hidden_size"},
    {"layers.#.mlp.shared_experts.down_proj.*", "blk.#.ffn_down_shexp.*",
     "hidden_size, " SHARED_SIZE},
    {0},
};

const wm_trait wm_gated_shared_expert = {
    .defaults = JSON({"shared_expert_intermediate_size": null}),
    .recovered = DEFINITIONS({"shared_expert_intermediate_size", "intermediate_size"}),
    .keys = KEYS({"expert_shared_feed_forward_length", "shared_expert_intermediate_size", U32}),
};

const wm_rule wm_gated_shared_expert_rules[] = {
    {"layers.#.mlp.shared_expert.gate_proj.*", "blk.#.ffn_gate_shexp.*",
     "shared_expert_intermediate_size, hidden_size"},
    {"layers.#.mlp.shared_expert.up_proj.*", "blk.#.ffn_up_shexp.*",
     "shared_expert_intermediate_size, hidden_size"},
    {"layers.#.mlp.shared_expert.down_proj.*", "blk.#.ffn_down_shexp.*",
     "hidden_size, shared_expert_intermediate_size"},
    {"layers.#.mlp.shared_expert_gate.*", "blk.#.ffn_gate_inp_shexp.*", "1, hidden_size"},
    {0},
};

const wm_trait wm_experts_in_every_layer = {
    .defaults = JSON({"mlp_only_layers": null}),
    .fixed = JSON({"decoder_sparse_step": [1]}),
    .checks = CHECKS({"!any(contains(mlp_only_layers, layer))", WM_CODE_UNSUPPORTED_SETTING,
                      "has mlp_only_layers, and llama.cpp needs experts in every layer"}),
};

/* ---- Multi-token prediction ---- */

const wm_trait wm_mtp_layers = {
    .defaults = JSON({"num_nextn_predict_layers": 0}),
    .aliases =
        ALIASES({"num_nextn_predict_layers", {"num_mtp_layers", "num_nextn_predict_layers"}}),
    .recovered = DEFINITIONS({"num_nextn_predict_layers", "0"}),
};

const wm_trait wm_mtp_blocks = {
    .derived = DEFINITIONS({"$drafting_blocks", "@nextn_predict_layers ?? 0"}),
    .recovered = DEFINITIONS({"num_hidden_layers", "@block_count - (@nextn_predict_layers ?? 0)"}),
    .keys = KEYS({"block_count", "num_hidden_layers + $drafting_blocks", U32, NULL,
                  WM_KEY_REPLACES}),
    .harmless = GLOBS("nextn_predict_layers"),
};
