/* What several MoE families share, beyond wm_experts. */
#ifndef WM_FAMILY_KNOWN_EXPERTS_H
#define WM_FAMILY_KNOWN_EXPERTS_H

#include "family/known/qwen.h"

/* The values of llama.cpp's expert_gating_func. */
#define SOFTMAX_GATING "1"
#define SIGMOID_GATING "2"

/* In place of wm_experts, where $has_experts tells whether there are any. */
extern const wm_trait wm_optional_experts;
/* The first $dense_layers layers have no experts. */
extern const wm_trait wm_leading_dense_layers;
/* Takes that number from first_k_dense_replace. */
extern const wm_trait wm_first_k_dense;
#define IS_DENSE "layer < $dense_layers"
#define IS_SPARSE "layer >= $dense_layers"

extern const wm_trait wm_sigmoid_router;
/* n_routed_experts, norm_topk_prob, routed_scaling_factor, and a choice among n_group groups. */
extern const wm_trait wm_grouped_router;
extern const wm_rule wm_router_bias_rules[];

/* n_shared_experts, which are stored as one. */
extern const wm_trait wm_shared_experts;
extern const wm_rule wm_shared_expert_rules[];
/* One shared expert of shared_expert_intermediate_size, which has a gate of its own. */
extern const wm_trait wm_gated_shared_expert;
extern const wm_rule wm_gated_shared_expert_rules[];
/* mlp_only_layers and decoder_sparse_step, of which llama.cpp follows neither. */
extern const wm_trait wm_experts_in_every_layer;

/* num_nextn_predict_layers: multi-token prediction (MTP) layers, which are left out. */
extern const wm_trait wm_mtp_layers;
/* For an architecture whose GGUFs may hold such layers, and count them as blocks. It goes first. */
extern const wm_trait wm_mtp_blocks;

#endif
