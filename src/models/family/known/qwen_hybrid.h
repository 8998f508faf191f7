/* What Qwen4-Exp has of Qwen3.5. */
#ifndef WM_FAMILY_KNOWN_QWEN_HYBRID_H
#define WM_FAMILY_KNOWN_QWEN_HYBRID_H

#include "family/known/experts.h"
#include "family/known/hybrid.h"
#include "family/known/mtp.h"

extern const wm_trait wm_delta_net;
extern const wm_trait wm_unbiased_attention;
extern const wm_trait wm_qwen_mtp;
extern const wm_trait wm_qwen3_5_settings;
extern const wm_trait wm_no_dense_width;

#define HYBRID_HPARAMS \
    .qk_norm = WM_QK_NORM_PER_HEAD, .gates_attention = true, .moe.normalises = true
#define HYBRID_TRAITS                                                                 \
    &wm_sizes, &wm_gqa, &wm_rms_norm, &wm_partial_rope, &wm_vocabulary_key, &wm_head, \
        &wm_silu, &wm_rope_scaling, &wm_hybrid, &wm_delta_net, &wm_unbiased_attention
#define EXPERT_TRAITS &wm_experts, &wm_narrow_experts, &wm_gated_shared_expert

extern const wm_rule wm_gated_attention_rules[];
extern const wm_rule wm_tiled_delta_net_rules[];
#define IN_MTP(rules) {rules, .flags = WM_RULE_OUTSIDE, .prefix = "mtp.layers.#."}

extern const char *const wm_qwen_tower_and_mtp[];

#endif
