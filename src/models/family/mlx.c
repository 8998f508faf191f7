/* Where mlx-lm's models depart from transformers'. */
#include <math.h>

#include "family/reading.h"
#include "family/roles.h"
#include "family/runtimes.h"

static bool is_type(const wm_config *config, const char *glob)
{
    return wm_glob_matches(glob, config->family->model_type);
}

/* ---- Settings that it passes over ---- */

uint32_t wm_attention_interval(const wm_hparams *hp)
{
    uint32_t first = 0;
    while (first < hp->layer_count && wm_layer_at(hp, first)->mixer == WM_MIXER_DELTA_NET) {
        first++;
    }
    return first + 1;
}

/* For some families it has the published pattern of layers written into its code. */
static const char *ignored_in_layer(const wm_config *config, uint32_t number)
{
    const wm_hparams *hp = &config->hparams;
    const wm_layer_hparams *layer = wm_layer_at(hp, number);
    bool ends_period = (number + 1) % wm_attention_interval(hp) == 0;
    if (is_type(config, "qwen3_[5n]*") && (layer->mixer == WM_MIXER_DELTA_NET) == ends_period) {
        return "its irregular layer_types";
    }
    if (is_type(config, "glm_moe_dsa") && !layer->has_indexer) {
        return "its shared indexers";
    }
    if (is_type(config, "llama4_text") && layer->skips_rope != ((number + 1) % 4 == 0)) {
        return "its no_rope_layers";
    }
    return NULL;
}

/* And for some, the published value of a setting. */
static const char *ignored_in_family(const wm_config *config)
{
    const wm_hparams *hp = &config->hparams;
    bool is_gpt = is_type(config, "gpt2") || is_type(config, "gpt_neox");
    if (is_gpt && hp->usual.intermediate_size != 4 * (uint64_t)hp->hidden_size) {
        return "the width of its MLP";
    }
    if (is_gpt && hp->activation != WM_GELU && hp->activation != WM_GELU_TANH) {
        return "its activation";
    }
    if (is_type(config, "granitemoehybrid") && hp->ssm.group_count > 1 &&
        wm_count_layers(config, wm_recurs)) {
        return "the groups of its Mamba norm";
    }
    if (is_type(config, "llama4_text") && hp->qk_norm && hp->norm_eps > 1e-5) {
        return "its rms_norm_eps for queries and keys";
    }
    const char *ignored = NULL;
    for (uint32_t i = 0; !ignored && i < hp->layer_count; i++) {
        ignored = ignored_in_layer(config, i);
    }
    return ignored;
}

const char *wm_ignored_by_mlx(const wm_config *config)
{
    const wm_hparams *hp = &config->hparams;
    const wm_rope_hparams *rope = &hp->rope;
    for (uint32_t i = 0; !wm_runs_in(config, WM_MLX_HAS_WINDOWS) && i < hp->layer_count; i++) {
        if (wm_layer_at(hp, i)->mask != WM_MASK_FULL && hp->window < hp->context_length) {
            return "its sliding window";
        }
    }
    bool is_scaled = rope->scaling && rope->scaling != WM_ROPE_MULTIMODAL;
    if (is_scaled && !wm_runs_in(config, WM_MLX_HAS_SCALED_ROPE)) {
        return "its rope_scaling";
    }
    if (rope->scaling == WM_ROPE_LONGROPE) {
        return "the short factors of its rope_scaling";
    }
    if (rope->scaling == WM_ROPE_YARN && wm_get(config, "rope_scaling.attention_factor") &&
        fabs(rope->attention_factor - 1 - 0.1 * log(rope->factor)) > 1e-3) {
        return "the attention_factor of its rope_scaling";
    }
    return ignored_in_family(config);
}

/* ---- Tensors ---- */

const char *wm_mlx_root(const wm_config *config, const char *name)
{
    const wm_rule *rule = wm_rule_for(config->family, name);
    bool is_head = rule && rule->flags & WM_RULE_HEAD;
    const char *type = wm_outer_model_type(config);
    if (wm_globs_match(GLOBS("gemma3", "kimi_k25", "llama4*"), type)) {
        return is_head ? "language_model." : "language_model.model.";
    }
    if (wm_globs_match(GLOBS("gemma3n*", "gemma4_unified*"), type)) {
        return "model.language_model.";
    }
    return is_type(config, "gpt2") ? "model." : NULL;
}

wm_status wm_add_unused_for_mlx(const wm_config *config, const wm_catalog *draft, wm_catalog *added,
                                wm_error *error)
{
    static const char *const patterns[] = {"model.language_model.layers.#.self_attn.k_proj.weight",
                                           "model.language_model.layers.#.self_attn.v_proj.weight",
                                           "model.language_model.layers.#.self_attn.k_norm.weight"};
    for (uint32_t layer = 0; is_type(config, "gemma3n*") && layer < config->hparams.layer_count;
         layer++) {
        for (size_t i = 0; i < COUNT_OF(patterns); i++) {
            wm_short_name name = wm_expand_name(patterns[i], layer, 0, false);
            wm_short_name first = wm_expand_name(patterns[i], 0, 0, false);
            if (!wm_catalog_named(draft, name.text)) {
                TRY(wm_catalog_append_as(added, wm_catalog_named(draft, first.text), name.text,
                                         error));
            }
        }
    }
    return WM_STATUS_OK;
}

static bool fold_rule(wm_arena *arena, wm_rule *rule)
{
    VECTOR(wm_step) kept = {0};
    for (const wm_step *step = rule->steps; step && step->kind; step++) {
        if (step->kind == WM_STEP_TRANSPOSE) {
            rule->shape = NULL;
        } else if (step->kind != WM_STEP_AFFINE && !VECTOR_PUSH(arena, &kept, *step)) {
            return false;
        }
    }
    bool fits = VECTOR_PUSH(arena, &kept, (wm_step){.kind = WM_STEP_END});
    rule->steps = kept.items;
    return fits;
}

static const wm_rule *fold_rules(wm_arena *arena, const wm_rule *rules)
{
    size_t count = 0;
    while (rules[count].source) {
        count++;
    }
    wm_rule *folded = wm_arena_copy(arena, rules, (count + 1) * sizeof *rules);
    for (size_t i = 0; folded && i < count; i++) {
        if (!fold_rule(arena, &folded[i])) {
            return NULL;
        }
    }
    return folded;
}

const wm_family *wm_folded_family(wm_arena *arena, const wm_family *family)
{
    size_t count = 0;
    while (family->parts[count].rules) {
        count++;
    }
    wm_family *folded = wm_arena_copy(arena, family, sizeof *family);
    wm_rule_group *parts = wm_arena_copy(arena, family->parts, (count + 1) * sizeof *parts);
    if (!folded || !parts) {
        return NULL;
    }
    folded->parts = parts;
    for (size_t i = 0; i < count; i++) {
        if (!(parts[i].rules = fold_rules(arena, parts[i].rules))) {
            return NULL;
        }
    }
    return folded;
}

bool wm_marks_folding(const wm_config *config, const wm_tensor *tensor)
{
    return wm_runs_in(config, WM_MLX_FOLDED) && tensor->rank == 3 &&
           wm_ends_with(tensor->name, "conv1d.weight");
}
