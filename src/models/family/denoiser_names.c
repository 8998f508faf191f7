#include "family/denoiser_names.h"

#include <stdio.h>

/* Rows leave out the members that they have no use for. */
#if defined(__GNUC__)
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
#endif

/* ---- Components ---- */

#define DENOISER "denoiser"

/* The first that a name begins with counts. With none, it is the denoiser's. */
static const wm_pair components[] = {
    {WM_DENOISER_ROOT, DENOISER},
    {"base_model.model.", DENOISER},
    {"diffusion_model.", DENOISER},
    {"lora_transformer_", DENOISER},
    {"lora_unet_", DENOISER},
    {"lycoris_", DENOISER},
    {"transformer.", DENOISER},
    {"unet.", DENOISER},
    {"transformer_2.", "second denoiser"},
    {"cond_stage_model.model.", "text encoder"},
    {"cond_stage_model.transformer.", "text encoder"},
    {"conditioner.embedders.0.transformer.", "text encoder"},
    {"lora_te1_", "text encoder"},
    {"lora_te_", "text encoder"},
    {"text_encoder.", "text encoder"},
    {"text_encoders.clip_l.transformer.", "text encoder"},
    {"conditioner.embedders.1.model.", "text encoder 2"},
    {"lora_te2_", "text encoder 2"},
    {"text_encoder_2.", "text encoder 2"},
    {"text_encoders.clip_g.transformer.", "text encoder 2"},
    {"lora_te3_", "T5"},
    {"text_encoder_3.", "T5"},
    {"text_encoders.t5xxl.transformer.", "T5"},
};

static wm_pair component_of(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(components); i++) {
        if (wm_starts_with(name, components[i].key)) {
            return components[i];
        }
    }
    return (wm_pair){"", DENOISER};
}

size_t wm_component_prefix_size(const char *name)
{
    return strlen(component_of(name).key);
}

/* ---- From the makers' names to diffusers' ---- */

typedef struct module_rule {
    const char *makers;
    const char *parts[WM_MAX_FUSED];
    bool has_shift_first;
} module_rule;

/* A stack's two names end before the block's number. The modules outside any stack have none. */
typedef struct stack_rule {
    const char *denoiser; /* a glob */
    const char *makers;
    const char *diffusers;
    const module_rule *modules;
} stack_rule;

#define MODULES(...) ((const module_rule[]){__VA_ARGS__, {0}})
#define QKV(attention)                                          \
    {                                                           \
        attention "_to_q", attention "_to_k", attention "_to_v" \
    }
#define ADDED_QKV                                               \
    {                                                           \
        "attn_add_q_proj", "attn_add_k_proj", "attn_add_v_proj" \
    }

static const stack_rule stacks[] = {
    {"flux", "double_blocks_", "transformer_blocks_",
     MODULES({"img_attn_qkv", QKV("attn")}, {"txt_attn_qkv", ADDED_QKV},
             {"img_attn_proj", {"attn_to_out_0"}}, {"txt_attn_proj", {"attn_to_add_out"}},
             {"img_attn_norm_query_norm", {"attn_norm_q"}},
             {"img_attn_norm_key_norm", {"attn_norm_k"}},
             {"txt_attn_norm_query_norm", {"attn_norm_added_q"}},
             {"txt_attn_norm_key_norm", {"attn_norm_added_k"}}, {"img_mod_lin", {"norm1_linear"}},
             {"txt_mod_lin", {"norm1_context_linear"}}, {"img_mlp_0", {"ff_net_0_proj"}},
             {"img_mlp_2", {"ff_net_2"}}, {"txt_mlp_0", {"ff_context_net_0_proj"}},
             {"txt_mlp_2", {"ff_context_net_2"}})},
    {"flux", "single_blocks_", "single_transformer_blocks_",
     MODULES({"linear1", {"attn_to_q", "attn_to_k", "attn_to_v", "proj_mlp"}},
             {"linear2", {"proj_out"}}, {"modulation_lin", {"norm_linear"}},
             {"norm_query_norm", {"attn_norm_q"}}, {"norm_key_norm", {"attn_norm_k"}})},
    {"flux", NULL, NULL,
     MODULES({"img_in", {"x_embedder"}}, {"txt_in", {"context_embedder"}},
             {"time_in_in_layer", {"time_text_embed_timestep_embedder_linear_1"}},
             {"time_in_out_layer", {"time_text_embed_timestep_embedder_linear_2"}},
             {"vector_in_in_layer", {"time_text_embed_text_embedder_linear_1"}},
             {"vector_in_out_layer", {"time_text_embed_text_embedder_linear_2"}},
             {"guidance_in_in_layer", {"time_text_embed_guidance_embedder_linear_1"}},
             {"guidance_in_out_layer", {"time_text_embed_guidance_embedder_linear_2"}},
             {"final_layer_linear", {"proj_out"}},
             {"final_layer_adaLN_modulation_1", {"norm_out_linear"}, true})},
    {"sd3", "joint_blocks_", "transformer_blocks_",
     MODULES({"x_block_attn_qkv", QKV("attn")}, {"x_block_attn2_qkv", QKV("attn2")},
             {"context_block_attn_qkv", ADDED_QKV}, {"x_block_attn_proj", {"attn_to_out_0"}},
             {"x_block_attn2_proj", {"attn2_to_out_0"}},
             {"context_block_attn_proj", {"attn_to_add_out"}},
             {"x_block_adaLN_modulation_1", {"norm1_linear"}},
             {"context_block_adaLN_modulation_1", {"norm1_context_linear"}, true},
             {"x_block_mlp_fc1", {"ff_net_0_proj"}}, {"x_block_mlp_fc2", {"ff_net_2"}},
             {"context_block_mlp_fc1", {"ff_context_net_0_proj"}},
             {"context_block_mlp_fc2", {"ff_context_net_2"}})},
    {"sd3", NULL, NULL,
     MODULES({"x_embedder_proj", {"pos_embed_proj"}},
             {"t_embedder_mlp_0", {"time_text_embed_timestep_embedder_linear_1"}},
             {"t_embedder_mlp_2", {"time_text_embed_timestep_embedder_linear_2"}},
             {"y_embedder_mlp_0", {"time_text_embed_text_embedder_linear_1"}},
             {"y_embedder_mlp_2", {"time_text_embed_text_embedder_linear_2"}},
             {"final_layer_linear", {"proj_out"}},
             {"final_layer_adaLN_modulation_1", {"norm_out_linear"}, true})},
    {"wan", "blocks_", "blocks_",
     MODULES({"self_attn_q", {"attn1_to_q"}}, {"self_attn_k", {"attn1_to_k"}},
             {"self_attn_v", {"attn1_to_v"}}, {"self_attn_o", {"attn1_to_out_0"}},
             {"self_attn_norm_q", {"attn1_norm_q"}}, {"self_attn_norm_k", {"attn1_norm_k"}},
             {"cross_attn_q", {"attn2_to_q"}}, {"cross_attn_k", {"attn2_to_k"}},
             {"cross_attn_v", {"attn2_to_v"}}, {"cross_attn_o", {"attn2_to_out_0"}},
             {"cross_attn_norm_q", {"attn2_norm_q"}}, {"cross_attn_norm_k", {"attn2_norm_k"}},
             {"cross_attn_k_img", {"attn2_add_k_proj"}}, {"cross_attn_v_img", {"attn2_add_v_proj"}},
             {"cross_attn_norm_k_img", {"attn2_norm_added_k"}}, {"norm3", {"norm2"}},
             {"ffn_0", {"ffn_net_0_proj"}}, {"ffn_2", {"ffn_net_2"}})},
    {"wan", NULL, NULL,
     MODULES({"time_embedding_0", {"condition_embedder_time_embedder_linear_1"}},
             {"time_embedding_2", {"condition_embedder_time_embedder_linear_2"}},
             {"text_embedding_0", {"condition_embedder_text_embedder_linear_1"}},
             {"text_embedding_2", {"condition_embedder_text_embedder_linear_2"}},
             {"time_projection_1", {"condition_embedder_time_proj"}},
             {"img_emb_proj_0", {"condition_embedder_image_embedder_norm1"}},
             {"img_emb_proj_1", {"condition_embedder_image_embedder_ff_net_0_proj"}},
             {"img_emb_proj_3", {"condition_embedder_image_embedder_ff_net_2"}},
             {"img_emb_proj_4", {"condition_embedder_image_embedder_norm2"}},
             {"head_head", {"proj_out"}})},
    /* A UNet, also that of Stable Diffusion 1 and 2 */
    {"*", NULL, NULL,
     MODULES({"input_blocks_0_0", {"conv_in"}}, {"out_0", {"conv_norm_out"}},
             {"out_2", {"conv_out"}}, {"time_embed_0", {"time_embedding_linear_1"}},
             {"time_embed_2", {"time_embedding_linear_2"}},
             {"label_emb_0_0", {"add_embedding_linear_1"}},
             {"label_emb_0_2", {"add_embedding_linear_2"}})},
    /* OpenCLIP's text encoder */
    {"*", "transformer_resblocks_", "encoder_layers_",
     MODULES({"attn_in_proj", {"self_attn_q_proj", "self_attn_k_proj", "self_attn_v_proj"}},
             {"attn_out_proj", {"self_attn_out_proj"}}, {"mlp_c_fc", {"mlp_fc1"}},
             {"mlp_c_proj", {"mlp_fc2"}})},
};

static const module_rule resnet[] = {{"in_layers_0", {"norm1"}},
                                     {"in_layers_2", {"conv1"}},
                                     {"emb_layers_1", {"time_emb_proj"}},
                                     {"out_layers_0", {"norm2"}},
                                     {"out_layers_3", {"conv2"}},
                                     {"skip_connection", {"conv_shortcut"}},
                                     {0}};

static const module_rule *find_module(const module_rule *rules, const char *name)
{
    while (rules->makers && strcmp(rules->makers, name) != 0) {
        rules++;
    }
    return rules->makers ? rules : NULL;
}

static bool skip_number(const char **name, uint64_t *number)
{
    return wm_parse_digits(name, number) && wm_skip_prefix(name, "_");
}

/* These give diffusers' name for the module's block, and the rule for what follows that. */
static const module_rule *find_in_stacks(wm_naming naming, const char *name, wm_short_name *block)
{
    for (const stack_rule *stack = stacks; stack < stacks + COUNT_OF(stacks); stack++) {
        const char *rest = name;
        uint64_t number = 0;
        if (!wm_glob_matches(stack->denoiser, naming.denoiser ? naming.denoiser->name : "") ||
            (stack->makers &&
             !(wm_skip_prefix(&rest, stack->makers) && skip_number(&rest, &number)))) {
            continue;
        }
        const module_rule *rule = find_module(stack->modules, rest);
        if (rule && stack->makers) {
            snprintf(block->text, sizeof block->text, "%s%" PRIu64 "_", stack->diffusers, number);
        }
        if (rule) {
            return rule;
        }
    }
    return NULL;
}

/* The makers number a UNet's layers straight through, and diffusers within each resolution. Each
 * has a ResNet at 0, perhaps attention at 1, and the last of a resolution has the resampler. */
static const module_rule *find_in_unet(wm_naming naming, const char **name, wm_short_name *block)
{
    const char *rest = *name;
    uint64_t period = naming.layers_per_block + 1;
    uint64_t layer;
    uint64_t place;
    bool is_down = wm_skip_prefix(&rest, "input_blocks_");
    if (!is_down && wm_skip_prefix(&rest, "middle_block_") && skip_number(&rest, &place)) {
        snprintf(block->text, sizeof block->text, "mid_block_%s_%" PRIu64 "_",
                 place == 1 ? "attentions" : "resnets", place / 2);
    } else if ((is_down || wm_skip_prefix(&rest, "output_blocks_")) && skip_number(&rest, &layer) &&
               skip_number(&rest, &place)) {
        bool is_resampler = strcmp(rest, is_down ? "op" : "conv") == 0;
        const char *side = is_down ? "down" : "up";
        const char *kind = place ? "attentions" : "resnets";
        layer -= is_down;
        if (is_resampler) {
            kind = is_down ? "downsamplers" : "upsamplers";
            rest = "conv";
        }
        snprintf(block->text, sizeof block->text, "%s_blocks_%" PRIu64 "_%s_%" PRIu64 "_", side,
                 layer / period, kind, is_resampler ? 0 : layer % period);
    } else {
        return NULL;
    }
    *name = rest;
    return find_module(resnet, rest);
}

/* ---- Keys ---- */

static wm_short_name with_underscores(wm_text name)
{
    wm_short_name flat;
    snprintf(flat.text, sizeof flat.text, "%.*s", TEXT_ARGS(name));
    for (char *dot = flat.text; (dot = strchr(dot, '.'));) {
        *dot = '_';
    }
    return flat;
}

wm_module_keys wm_keys_of_module(wm_naming naming, wm_text module)
{
    wm_pair component = component_of(module.data);
    size_t skipped = (size_t)wm_min(strlen(component.key), module.size);
    wm_short_name flat = with_underscores((wm_text){module.data + skipped, module.size - skipped});
    const char *name = flat.text;
    wm_skip_prefix(&name, "text_model_");
    /* Which number T5 has among the text encoders depends on the model and on the trainer. */
    const char *owner = wm_starts_with(name, "encoder_block_") ? "T5" : component.value;

    wm_short_name block = {""};
    const module_rule *rule = find_in_stacks(naming, name, &block);
    rule = rule ? rule : find_in_unet(naming, &name, &block);
    const module_rule unchanged = {.parts = {name}};
    rule = rule ? rule : &unchanged;
    wm_module_keys keys = {.component = owner, .has_shift_first = rule->has_shift_first};
    for (; keys.count < WM_MAX_FUSED && rule->parts[keys.count]; keys.count++) {
        snprintf(keys.parts[keys.count].text, sizeof block.text, "%.16s/%.64s%.170s", owner,
                 block.text, rule->parts[keys.count]);
    }
    return keys;
}

wm_naming wm_naming_of(const wm_catalog *catalog)
{
    wm_naming naming = {
        catalog->pipeline ? wm_find_pipeline_denoiser(catalog) : wm_find_denoiser(catalog), 0};
    for (size_t i = 0; i < catalog->entries.count; i++) {
        const char *name = catalog->entries.items[i].tensor->name;
        name += wm_component_prefix_size(name);
        uint64_t number;
        if (wm_glob_matches("down_blocks.0.resnets.*.conv1.weight", name)) {
            naming.layers_per_block++;
        } else if (wm_skip_prefix(&name, "input_blocks.") && wm_parse_digits(&name, &number) &&
                   strcmp(name, ".0.op.weight") == 0 && number > 1 &&
                   (!naming.layers_per_block || number <= naming.layers_per_block)) {
            naming.layers_per_block = number - 1;
        }
    }
    return naming;
}
