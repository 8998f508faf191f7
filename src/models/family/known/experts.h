/* What several MoE families share, beyond wm_experts. */
#ifndef WM_FAMILY_KNOWN_EXPERTS_H
#define WM_FAMILY_KNOWN_EXPERTS_H

#include "family/known/common.h"

/* The values of llama.cpp's expert_gating_func. */
enum {
    SOFTMAX_GATING = 1,
    SIGMOID_GATING = 2,
    SQRT_SOFTPLUS_GATING = 4
};

#define EXPERT_COUNTS(when)                                                 \
    {"num_local_experts", FIELD(moe.expert_count), "expert_count", 0, when}, \
    {"num_experts_per_tok", FIELD(moe.used_count), "expert_used_count", 0, when}
void wm_check_used_experts(wm_checker *check, const wm_hparams *hp);
/* By mlp_layer_types, which the config must have. */
bool wm_has_mlp_type(wm_config *config, uint32_t layer, const char *type);
void wm_put_gating(wm_key_writer *keys, const wm_hparams *hp);

/* In place of wm_experts, for a family whose models may have none. */
extern const wm_trait wm_optional_experts;
/* num_experts and moe_intermediate_size, after wm_experts. */
extern const wm_trait wm_narrow_experts;
/* The first layers have no experts. */
extern const wm_trait wm_leading_dense_layers;
/* Takes their number from first_k_dense_replace. */
extern const wm_trait wm_first_k_dense;
/* Takes it from mlp_layer_types, where a config has those. */
extern const wm_trait wm_listed_dense_layers;

extern const wm_trait wm_sigmoid_router;
/* A bias counts for the choice of experts, and not in their weights. */
extern const wm_trait wm_biased_router;
/* n_routed_experts, norm_topk_prob, routed_scaling_factor, and a choice among n_group groups. */
extern const wm_trait wm_grouped_router;
extern const wm_rule wm_router_bias_rules[];

#define SHARED_SHAPE "shared_expert_size, hidden_size"
#define SHARED_EXPERT(module)                                                    \
    {"layers.#." module ".gate_proj.*", "blk.#.ffn_gate_shexp.*", SHARED_SHAPE}, \
    {"layers.#." module ".up_proj.*", "blk.#.ffn_up_shexp.*", SHARED_SHAPE},     \
    {"layers.#." module ".down_proj.*", "blk.#.ffn_down_shexp.*", "hidden_size, shared_expert_size"}
/* n_shared_experts, which are stored as one. */
extern const wm_trait wm_shared_experts;
extern const wm_rule wm_shared_expert_rules[];
/* One shared expert of shared_expert_intermediate_size, which has a gate of its own. */
extern const wm_trait wm_gated_shared_expert;
extern const wm_rule wm_gated_shared_expert_rules[];
/* mlp_only_layers and decoder_sparse_step, of which llama.cpp follows neither. */
extern const wm_trait wm_experts_in_every_layer;

#endif
