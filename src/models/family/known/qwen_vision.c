/* Qwen's projectors. Images keep their aspect ratio, and each 2 x 2 patches become a token. */
#include "family/known/qwen_vision.h"

#include <math.h>

const char *const wm_visual_tensors[] = {"visual.*", "*.visual.*", NULL};

const wm_trait wm_qwen_tower = {
    .fixed = JSON({"spatial_merge_size": [2], "temporal_patch_size": [2]}),
    .aliases = ALIASES({"num_hidden_layers", {"num_hidden_layers", "depth"}},
                       {"num_attention_heads", {"num_attention_heads", "num_heads"}},
                       {"num_channels", {"in_channels"}}),
    /* The last matrix is checked against the text model's hidden_size instead of the first.
     * transformers reads neither of the others. */
    .harmless = GLOBS("out_hidden_size", "in_chans", "spatial_patch_size"),
};

static void check_patches(wm_checker *check, const wm_hparams *hp)
{
    wm_require_towers_size(check, "patch_size", hp->vision.patch_size);
}

const wm_trait wm_qwen_images = {
    .defaults = JSON({"patch_size": 14}),
    .fixed = JSON({"merge_size": [2], "temporal_patch_size": [2]}),
    .check = check_patches,
};

static void read_limits(wm_config *config, wm_hparams *hp)
{
    hp->vision.min_pixels =
        wm_get_count(config, "min_pixels", wm_get_count(config, "size.shortest_edge", 0));
    hp->vision.max_pixels =
        wm_get_count(config, "max_pixels", wm_get_count(config, "size.longest_edge", 0));
}

/* b9222 reads no key for them. */
static void check_limits(wm_checker *check, const wm_hparams *hp)
{
    uint32_t least = wm_quotient(hp->vision.min_pixels, wm_pixels_per_token(hp));
    uint32_t most = wm_quotient(hp->vision.max_pixels, wm_pixels_per_token(hp));
    wm_require(check, least == 8 && most == 4096, WM_CODE_NEWER_RUNTIME,
               "gives a picture %u to %u tokens" NEEDS_NEWER, least, most);
}

static const wm_trait limits = {
    .defaults = JSON({
        "min_pixels": null, "max_pixels": null, "size.shortest_edge": 3136,
        "size.longest_edge": 1003520
    }),
    .harmless = GLOBS("size.m??_pixels"),
    .read = read_limits,
    .check = check_limits,
};

static const wm_trait *const images[] = {&wm_qwen_images, &limits, &wm_pixel_limits,
                                         &wm_image_processor, NULL};

/* An image counts as two equal frames, and llama.cpp has a convolution for each. */
#define FRAME(number) STEPS(TAKE(2, #number, "1"), REARRANGE("o c 1 h w", "o c h w"))
#define FRAMES_SHAPE "hidden_size, 3, 2, patch_size, patch_size"

const wm_rule wm_two_frames[] = {
    {"patch_embed.proj.weight", "v.patch_embd.weight", FRAMES_SHAPE, FRAME(0)},
    {"patch_embed.proj.weight", "v.patch_embd.weight.1", FRAMES_SHAPE, FRAME(1)},
    {0},
};

const wm_rule wm_block_norms[] = {
    {"blocks.#.norm1.*", "v.blk.#.ln1.*", "hidden_size"},
    {"blocks.#.norm2.*", "v.blk.#.ln2.*", "hidden_size"},
    {0},
};

/* ---- Qwen2-VL ---- */

static const wm_rule qwen2_rules[] = {
    {"blocks.#.attn.qkv.*", "v.blk.#.attn_q.*", FUSED_SHAPE, STEPS(TAKE(0, "0", "hidden_size"))},
    {"blocks.#.attn.qkv.*", "v.blk.#.attn_k.*", FUSED_SHAPE,
     STEPS(TAKE(0, "hidden_size", "hidden_size"))},
    {"blocks.#.attn.qkv.*", "v.blk.#.attn_v.*", FUSED_SHAPE,
     STEPS(TAKE(0, "2 * hidden_size", "hidden_size"))},
    {"blocks.#.attn.proj.*", "v.blk.#.attn_out.*", SQUARE},
    {"merger.mlp.0.*", "mm.0.*", "4 * hidden_size, 4 * hidden_size"},
    {"merger.mlp.2.*", "mm.2.*", "text_hidden_size, 4 * hidden_size"},
    {0},
};

static const wm_trait qwen2 = {
    /* Its own hidden_size is the text model's. */
    .aliases = ALIASES({"hidden_size", {"embed_dim"}}),
    .harmless = GLOBS("hidden_size"),
};

/* llama.cpp requires an image size, but uses each image's own. */
#define QWEN2_HPARAMS(name)                                                              \
    HPARAMS(.vision.type = (name), .vision.image_size = 560, .vision.merge_size = 2,     \
            .norm_eps = 1e-6, CLIP_NORMALISATION)

const wm_projector wm_qwen2_vl_projector = {
    .name = "Qwen2-VL's projector",
    .wrappers = GLOBS("qwen2_vl"),
    .tensors = wm_visual_tensors,
    .hparams = QWEN2_HPARAMS("qwen2vl_merger"),
    .defaults = JSON({
        "num_hidden_layers": 32, "hidden_size": 1280, "num_attention_heads": 16, "patch_size": 14,
        "hidden_act": "quick_gelu"
    }),
    .traits = {TRAITS(&wm_vision_wrapper),
               TRAITS(&wm_vision_tower, &wm_axial_rope, &wm_qwen_tower, &wm_unswapped_mlp,
                      &wm_mlp_ratio, &qwen2),
               images,
               TRAITS(&wm_processor)},
    .parts = PARTS({wm_two_frames}, {wm_block_norms, .bias = WM_BIAS_ALWAYS},
                   {qwen2_rules, .bias = WM_BIAS_ALWAYS},
                   {RULES({"blocks.#.mlp.fc1.*", "v.blk.#.ffn_up.*", UP_SHAPE},
                          {"blocks.#.mlp.fc2.*", "v.blk.#.ffn_down.*", DOWN_SHAPE},
                          {"merger.ln_q.*", "v.post_ln.*", "hidden_size"}),
                    .bias = WM_BIAS_ALWAYS}),
};

/* ---- Qwen2.5-VL ---- */

#define FULL "fullatt_block_indexes"

/* Most layers have window attention. llama.cpp finds the others by their period. */
static void read_windows(wm_config *config, wm_hparams *hp)
{
    hp->layer_period = 1;
    while (hp->layer_period <= hp->layer_count &&
           !wm_setting_lists(config, FULL, hp->layer_period - 1)) {
        hp->layer_period++;
    }
}

static bool breaks_period(const wm_scope *at)
{
    return wm_setting_lists(at->config, FULL, at->number) !=
           wm_divides(at->hp->layer_period, at->number + 1);
}

static void check_windows(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, wm_first_layer(check->config, breaks_period) == hp->layer_count,
               WM_CODE_OTHER_ANSWERS,
               "has the " FULL " %s, where llama.cpp needs every layer of one period",
               wm_show(check, FULL));
}

static const wm_trait qwen2_5 = {
    .defaults = JSON({"fullatt_block_indexes": [7, 15, 23, 31]}),
    .fixed = JSON({"window_size": [112]}),
    .bindings = BINDINGS({NULL, FIELD(layer_period), "vision.n_wa_pattern"}),
    /* It is for video. */
    .harmless = GLOBS("tokens_per_second"),
    .read = read_windows,
    .check = check_windows,
};

static const wm_rule qwen2_5_rules[] = {
    {"blocks.#.mlp.gate_proj.*", "v.blk.#.ffn_gate.*", UP_SHAPE},
    {"blocks.#.mlp.up_proj.*", "v.blk.#.ffn_up.*", UP_SHAPE},
    {"blocks.#.mlp.down_proj.*", "v.blk.#.ffn_down.*", DOWN_SHAPE},
    {"merger.ln_q.weight", "v.post_ln.weight", "hidden_size"},
    {0},
};

const wm_projector wm_qwen2_5_vl_projector = {
    .name = "Qwen2.5-VL's projector",
    .wrappers = GLOBS("qwen2_5_vl"),
    .tensors = wm_visual_tensors,
    .hparams = QWEN2_HPARAMS("qwen2.5vl_merger"),
    .defaults = JSON({
        "num_hidden_layers": 32, "hidden_size": 3584, "intermediate_size": 3420,
        "num_attention_heads": 16, "patch_size": 14, "hidden_act": "silu"
    }),
    .traits = {TRAITS(&wm_vision_wrapper),
               TRAITS(&wm_vision_tower, &wm_axial_rope, &wm_qwen_tower, &wm_unswapped_mlp,
                      &qwen2_5),
               images,
               TRAITS(&wm_processor)},
    .parts = PARTS({wm_two_frames}, {wm_block_norms}, {qwen2_rules, .bias = WM_BIAS_ALWAYS},
                   {qwen2_5_rules, .bias = WM_BIAS_ALWAYS}),
};

/* ---- Qwen3-VL and Qwen3.5 ---- */

#define DEEPSTACK "deepstack_visual_indexes"

/* transformers numbers the DeepStack mergers from 0, and llama.cpp by their layers. */
static wm_status renumber_mergers(const wm_config *config, wm_catalog *draft, wm_error *error)
{
    static const char prefix[] = "v.deepstack.";
    const wm_value *deepstack = wm_get(config, DEEPSTACK);
    for (size_t i = 0; i < draft->entries.count; i++) {
        wm_tensor *tensor = draft->entries.items[i].tensor;
        if (!wm_starts_with(tensor->name, prefix)) {
            continue;
        }
        const char *rest = tensor->name + strlen(prefix);
        uint64_t number = 0;
        wm_parse_digits(&rest, &number);
        uint64_t layer = wm_value_uint(wm_value_item(deepstack, (size_t)number, NULL));
        const char *name = wm_arena_format(draft->arena, "%s%" PRIu64 "%s", prefix, layer, rest);
        TRY_ALLOC(name, error);
        TRY(wm_tensor_rename(draft->arena, tensor, wm_text_of(name), error));
    }
    return WM_STATUS_OK;
}

static const char qwen3_defaults[] = JSON({
    "num_hidden_layers": 27, "hidden_size": 1152, "intermediate_size": 4304,
    "num_attention_heads": 16, "patch_size": 16, "num_position_embeddings": 2304
});

/* The position embedding is a square grid, interpolated to each image. transformers aligns its
 * corners, and llama.cpp its edges. */
static uint32_t side_of(const wm_hparams *hp)
{
    return (uint32_t)round(sqrt(hp->vision.position_count));
}

static void read_grid(wm_config *config, wm_hparams *hp)
{
    hp->vision.image_size = wm_size_product(side_of(hp), hp->vision.patch_size);
    hp->deepstack_count = (uint32_t)wm_value_count(wm_get(config, DEEPSTACK));
}

static bool has_merger(const wm_scope *at)
{
    return wm_setting_lists(at->config, DEEPSTACK, at->number);
}

static void check_grid(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, wm_size_product(side_of(hp), side_of(hp)) == hp->vision.position_count,
               WM_CODE_UNSUPPORTED_SETTING,
               "has %u positions in its vision tower, where llama.cpp needs a square",
               hp->vision.position_count);
    wm_require(check, false, WM_CODE_NEWER_RUNTIME,
               "interpolates the tower's positions from corner to corner" NEEDS_NEWER);
    wm_require(check, wm_count_layers(check->config, has_merger) == hp->deepstack_count,
               WM_CODE_UNSUPPORTED_SETTING,
               "has the " DEEPSTACK " %s, which are not each another of the tower's %u layers",
               wm_show(check, DEEPSTACK), hp->layer_count);
}

static void write_mergers(wm_key_writer *keys, const wm_hparams *hp)
{
    (void)hp;
    wm_put_layer_flags(keys, "vision.is_deepstack_layers", has_merger);
}

static const wm_trait qwen3 = {
    .bindings = BINDINGS(
        {"num_position_embeddings", FIELD(vision.position_count)},
        {"spatial_merge_size", FIELD(vision.merge_size), "vision.spatial_merge_size"}),
    /* Qwen3.5 is published with an empty list, and transformers reads none for it. */
    .harmless = GLOBS(DEEPSTACK),
    .read = read_grid,
    .check = check_grid,
    .write = write_mergers,
};

static const wm_trait deepstack = {
    .defaults = JSON({"deepstack_visual_indexes": [8, 16, 24]}),
    .add_tensors = renumber_mergers,
};

static const wm_hparams qwen3_hparams = {
    .vision.type = "qwen3vl_merger", .norm_eps = 1e-6, CLIP_NORMALISATION
};

static const wm_rule qwen3_rules[] = {
    {"patch_embed.proj.bias", "v.patch_embd.bias", "hidden_size"},
    {"pos_embed.weight", "v.position_embd.weight", "num_positions, hidden_size"},
    {"blocks.#.attn.qkv.*", "v.blk.#.attn_qkv.*", FUSED_SHAPE},
    {"blocks.#.attn.proj.*", "v.blk.#.attn_out.*", SQUARE},
    {"blocks.#.mlp.linear_fc1.*", "v.blk.#.ffn_up.*", UP_SHAPE},
    {"blocks.#.mlp.linear_fc2.*", "v.blk.#.ffn_down.*", DOWN_SHAPE},
    {"merger.norm.*", "v.post_ln.*", "hidden_size"},
    {"merger.linear_fc1.*", "mm.0.*", "4 * hidden_size, 4 * hidden_size"},
    {"merger.linear_fc2.*", "mm.2.*", "text_hidden_size, 4 * hidden_size"},
    {0},
};

static const wm_rule deepstack_rules[] = {
    {"deepstack_merger_list.#.norm.*", "v.deepstack.#.norm.*", "4 * hidden_size"},
    {"deepstack_merger_list.#.linear_fc1.*", "v.deepstack.#.fc1.*",
     "4 * hidden_size, 4 * hidden_size"},
    {"deepstack_merger_list.#.linear_fc2.*", "v.deepstack.#.fc2.*",
     "text_hidden_size, 4 * hidden_size"},
    {0},
};

static const wm_rule_group qwen3_parts[] = {
    {wm_two_frames},
    {wm_block_norms, .bias = WM_BIAS_ALWAYS},
    {qwen3_rules, .bias = WM_BIAS_ALWAYS},
    {deepstack_rules, .bias = WM_BIAS_ALWAYS, .layers = "num_deepstack_layers"},
    {0},
};

const wm_projector wm_qwen3_vl_projector = {
    .name = "Qwen3-VL's projector",
    .wrappers = GLOBS("qwen3_vl", "qwen3_vl_moe"),
    .tensors = wm_visual_tensors,
    .hparams = &qwen3_hparams,
    .defaults = qwen3_defaults,
    .traits = {TRAITS(&wm_vision_wrapper),
               TRAITS(&wm_vision_tower, &wm_axial_rope, &wm_qwen_tower, &qwen3, &deepstack),
               images,
               TRAITS(&wm_processor)},
    .parts = qwen3_parts,
};

const wm_projector wm_qwen3_5_projector = {
    .name = "Qwen3.5's projector",
    .wrappers = GLOBS("qwen3_5", "qwen3_5_moe", "qwen4_exp"),
    .tensors = wm_visual_tensors,
    .hparams = &qwen3_hparams,
    .defaults = qwen3_defaults,
    .traits = {TRAITS(&wm_vision_wrapper),
               TRAITS(&wm_vision_tower, &wm_axial_rope, &wm_qwen_tower, &qwen3),
               images,
               TRAITS(&wm_processor)},
    .parts = qwen3_parts,
};
