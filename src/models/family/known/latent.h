/* What the families with multi-head latent attention share. All of them have experts too. */
#ifndef WM_FAMILY_KNOWN_LATENT_H
#define WM_FAMILY_KNOWN_LATENT_H

#include "family/known/experts.h"

extern const wm_trait wm_latent_attention;
/* Goes after wm_rope_scaling. */
extern const wm_trait wm_latent_yarn;

/* The indexer of DeepSeek sparse attention. Goes after any trait that gives layers their mixers. */
extern const wm_trait wm_indexer;
extern const wm_rule wm_indexer_rules[];

#define LATENT_HPARAMS .usual.mixer = WM_MIXER_LATENT_ATTENTION, .rope.pairs_adjacent = true
#define LATENT_TRAITS(rope)                                                                      \
    &wm_sizes, &wm_rms_norm, rope, &wm_vocabulary_key, &wm_head, &wm_silu, &wm_latent_attention, \
        &wm_rope_scaling, &wm_latent_yarn, &wm_experts, &wm_narrow_experts, &wm_shared_experts,  \
        &wm_leading_dense_layers, &wm_causal

bool wm_has_latent_queries(const wm_scope *at);
bool wm_has_whole_queries(const wm_scope *at);

extern const wm_rule wm_whole_query_rules[];
extern const wm_rule wm_latent_query_rules[];
extern const wm_rule wm_latent_rules[]; /* the keys, the values and the output */

#define LATENT_PARTS(...)                                 \
    PARTS({wm_embedding_rules},                           \
          {wm_norm_rules},                                \
          {wm_whole_query_rules, wm_has_whole_queries},   \
          {wm_latent_query_rules, wm_has_latent_queries}, \
          {wm_latent_rules},                              \
          {wm_gated_mlp_rules, wm_is_dense},              \
          __VA_ARGS__,                                    \
          {wm_shared_expert_rules, wm_is_sparse},         \
          {wm_final_norm_rules},                          \
          {wm_head_rules})

extern const char *const wm_latent_unadapted[];

#endif
