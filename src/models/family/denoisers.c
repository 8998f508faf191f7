/* Most have two rows: with their makers' names, and with diffusers'. */
#include "family/denoisers.h"

#include <stdio.h>

#define POOLED_TEXT "time_text_embed.text_embedder.linear_1.weight"
#define SECOND_BLOCK "transformer_blocks.1.attn1.to_q.weight"

static const wm_denoiser denoisers[] = {
    {"flux",
     GLOBS("double_blocks.0.img_attn.proj.weight", "vector_in.in_layer.weight",
           "final_layer.linear.weight"),
     GLOBS("double_blocks.*", "single_blocks.*")},
    {"flux",
     GLOBS("single_transformer_blocks.0.proj_mlp.weight", "x_embedder.weight", POOLED_TEXT,
           "proj_out.weight"),
     GLOBS("*transformer_blocks.*")},
    {"sd3", GLOBS("joint_blocks.0.x_block.attn.qkv.weight", "y_embedder.mlp.0.weight"),
     GLOBS("joint_blocks.*")},
    {"sd3",
     GLOBS("transformer_blocks.0.attn.add_q_proj.weight", "pos_embed.proj.weight", POOLED_TEXT,
           "proj_out.weight"),
     GLOBS("transformer_blocks.*")},
    {"sdxl", GLOBS("label_emb.0.0.weight", "input_blocks.4.1." SECOND_BLOCK, "out.2.weight"),
     GLOBS("*.transformer_blocks.*")},
    {"sdxl",
     GLOBS("add_embedding.linear_1.weight", "down_blocks.1.attentions.0." SECOND_BLOCK,
           "conv_out.weight"),
     GLOBS("*.transformer_blocks.*")},
    {"wan", GLOBS("head.modulation", "blocks.0.self_attn.norm_q.weight"), GLOBS("blocks.*")},
    {"wan", GLOBS("condition_embedder.time_proj.weight", "blocks.0.scale_shift_table"),
     GLOBS("blocks.*")},
    {"qwen_image",
     GLOBS("transformer_blocks.0.img_mod.1.weight", "txt_norm.weight", "proj_out.weight"),
     GLOBS("transformer_blocks.*")},
};

static bool has_markers(const wm_catalog *catalog, const wm_denoiser *denoiser, const char *root)
{
    for (const char *const *marker = denoiser->markers; *marker; marker++) {
        char name[128];
        snprintf(name, sizeof name, "%s%s", root, *marker);
        if (!wm_catalog_named(catalog, name)) {
            return false;
        }
    }
    return true;
}

static const wm_denoiser *find_under(const wm_catalog *catalog, const char *const *roots)
{
    for (size_t i = 0; i < COUNT_OF(denoisers); i++) {
        for (const char *const *root = roots; *root; root++) {
            if (has_markers(catalog, &denoisers[i], *root)) {
                return &denoisers[i];
            }
        }
    }
    return NULL;
}

const wm_denoiser *wm_find_denoiser(const wm_catalog *catalog)
{
    return find_under(catalog, GLOBS("", WM_DENOISER_ROOT));
}

const wm_denoiser *wm_find_pipeline_denoiser(const wm_catalog *catalog)
{
    return find_under(catalog, GLOBS("transformer.", "unet."));
}

bool wm_is_in_block(const wm_denoiser *denoiser, const char *name)
{
    size_t root = wm_starts_with(name, WM_DENOISER_ROOT) ? strlen(WM_DENOISER_ROOT) : 0;
    return wm_globs_match(denoiser->blocks, name + root);
}

bool wm_is_value_projection(const char *name)
{
    return wm_globs_match(GLOBS("*.to_v.*", "*.add_v_proj.*", "*attn.v.*", "*.qkv.*"), name);
}
