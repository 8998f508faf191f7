/* Muse Glimmer's projector. The norm after it is the text model's first. */
#include "family/known/vision.h"

#define PATCHES "v.patch_embd.weight"

static const wm_trait wrapper = {
    .defaults = JSON({"projector_hidden_size": 4096}),
    .fixed = JSON({"projector_hidden_act": ["gelu"]}),
    .bindings = BINDINGS({"projector_hidden_size", FIELD(vision.projector_size)}),
    /* A shape shows it. */
    .harmless = GLOBS("out_hidden_size"),
};

static void read_grid(wm_config *config, wm_hparams *hp)
{
    wm_vision_hparams *vision = &hp->vision;
    uint32_t side = wm_get_count(config, "pos_emb_height", 0);
    vision->position_count = wm_size_product(side, side);
    vision->image_size =
        wm_size_product(side, wm_size_product(vision->patch_size, vision->merge_size));
}

/* In llama.cpp every fourth layer, and the last, has full attention. */
static bool breaks_period(const wm_scope *at)
{
    const wm_value *types = wm_get(at->config, "layer_types");
    const char *type = wm_value_string(wm_value_item(types, at->number, NULL));
    bool is_full = at->number % 4 == 3 || at->number + 1 == at->hp->layer_count;
    return types && (!type || strcmp(type, is_full ? "full_attention" : "window_attention") != 0);
}

static void check_windows(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, wm_first_layer(check->config, breaks_period) == hp->layer_count,
               WM_CODE_OTHER_ANSWERS,
               "has other layer_types in its vision tower than llama.cpp, where every fourth layer "
               "and the last have full attention");
}

/* An image counts as two equal frames, so the sum of their weights does for both. */
static wm_status add_frames(const wm_config *config, wm_catalog *draft, wm_error *error)
{
    (void)config;
    for (size_t i = 0; i < draft->entries.count; i++) {
        wm_tensor **tensor = &draft->entries.items[i].tensor;
        if (strcmp((*tensor)->name, PATCHES) != 0) {
            continue;
        }
        wm_tensor *frames[2];
        for (int64_t frame = 0; frame < 2; frame++) {
            wm_slice slice = {.kind = WM_SLICE_INDEX, .start = frame};
            TRY(wm_make_slice(draft->arena, *tensor, &slice, 1, &frames[frame], error));
        }
        TRY(wm_make_sum(draft->arena, (wm_term[]){{frames[0], 1}, {frames[1], 1}}, 2, tensor, error));
    }
    return WM_STATUS_OK;
}

static const wm_trait tower = {
    .defaults = JSON({"pos_emb_height": 32, "merge_size": 2, "layer_types": null}),
    /* transformers' layers have this epsilon, whatever the setting gives the other norms. */
    .fixed = JSON({"hidden_act": ["gelu"], "patch_temporal": [2], "layer_norm_eps": [1e-5]}),
    .bindings = BINDINGS({"merge_size", FIELD(vision.merge_size), "vision.spatial_merge_size"}),
    /* A shape shows the first, and transformers does not read the second. */
    .harmless = GLOBS("pos_emb_width", "max_position_embeddings"),
    .read = read_grid,
    .check = check_windows,
    .add_tensors = add_frames,
};

static void check_images(wm_checker *check, const wm_hparams *hp)
{
    wm_require_towers_size(check, "patch_size", hp->vision.patch_size);
    wm_require_towers_size(check, "merge_size", hp->vision.merge_size);
    wm_require_tokens(check, 1, wm_get_count(check->config, "max_image_tokens", 0), 1, 4096);
}

static const wm_trait images = {
    .defaults = JSON({"patch_size": 14, "merge_size": 2, "max_image_tokens": 4096}),
    .fixed = JSON({"temporal_patch_size": [2]}),
    .harmless = GLOBS("size"),
    .check = check_images,
};

static const wm_rule biased[] = {
    {"ln_pre.*", "v.pre_ln.*", "hidden_size"},
    {"layers.#.norm1.*", "v.blk.#.ln1.*", "hidden_size"},
    {"layers.#.attn.q_proj.*", "v.blk.#.attn_q.*", SQUARE, STEPS(INTERLEAVE_HALVES)},
    {"layers.#.attn.k_proj.*", "v.blk.#.attn_k.*", SQUARE, STEPS(INTERLEAVE_HALVES)},
    {"layers.#.attn.v_proj.*", "v.blk.#.attn_v.*", SQUARE},
    {"layers.#.attn.proj.*", "v.blk.#.attn_out.*", SQUARE},
    {"layers.#.norm2.*", "v.blk.#.ln2.*", "hidden_size"},
    {"layers.#.mlp.fc1.*", "v.blk.#.ffn_up.*", UP_SHAPE},
    {"layers.#.mlp.fc2.*", "v.blk.#.ffn_down.*", DOWN_SHAPE},
    {"ln_post.*", "v.post_ln.*", "hidden_size"},
    {0},
};

static const wm_rule unbiased[] = {
    {"patch_embedder.patch_embedding.weight", PATCHES, "hidden_size, 6 * patch_size * patch_size",
     STEPS(REARRANGE("o (2 3 patch_size w)", "2 o 3 patch_size w"))},
    {"patch_embedder.position_embedding_table.*", "v.position_embd.*",
     "num_positions, hidden_size"},
    {"vision_adapter.fc1.*", "mm.0.*", "projector_size, " MERGED},
    {"vision_adapter.fc2.*", "mm.1.*", "projector_size, projector_size"},
    {"vision_projection.*", "mm.2.*", "text_hidden_size, projector_size"},
    {0},
};

const wm_projector wm_muse_glimmer_projector = {
    .name = "Muse Glimmer's projector",
    .wrappers = GLOBS("muse_glimmer"),
    .tensors = GLOBS("*vision_*"),
    .hparams = HPARAMS(.vision.type = "muse-glimmer", HALVES),
    .defaults = JSON({
        "num_hidden_layers": 50, "hidden_size": 1536, "intermediate_size": 8960,
        "num_attention_heads": 16, "patch_size": 14, "hidden_act": "gelu", "layer_norm_eps": 1e-5
    }),
    .traits = {TRAITS(&wm_vision_wrapper, &wrapper),
               TRAITS(&wm_vision_tower, &wm_axial_rope, &tower),
               TRAITS(&images, &wm_image_processor),
               TRAITS(&wm_processor)},
    .parts = PARTS({biased, .bias = WM_BIAS_ALWAYS}, {unbiased}),
};
