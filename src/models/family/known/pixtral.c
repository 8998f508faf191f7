/* The projector of Mistral Small 3 and Ministral 3, whose tower is Pixtral's. */
#include "family/known/vision.h"

static const wm_trait wrapper = {
    .defaults = JSON({"spatial_merge_size": 2, "multimodal_projector_bias": false}),
    .fixed = JSON({
        "projector_hidden_act": ["gelu", "gelu_pytorch_tanh", "gelu_new", "gelu_fast"],
        "vision_feature_layer": [-1, [-1]]
    }),
    .bindings = BINDINGS({"spatial_merge_size", FIELD(vision.merge_size)},
                         {"multimodal_projector_bias", FIELD(mlp_bias)}),
};

static void check_epsilon(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, hp->vision.text_norm_eps == hp->norm_eps, WM_CODE_SLIGHT_DIFFERENCE,
               "has an rms_norm_eps of %g, and for the norm after the vision tower llama.cpp takes "
               "the tower's %g, so results differ", hp->vision.text_norm_eps, hp->norm_eps);
}

static const wm_trait tower = {
    .bindings = BINDINGS({NULL, FIELD(vision.merge_size), "vision.spatial_merge_size"}),
    /* transformers computes the first, and reads neither. */
    .harmless = GLOBS("head_dim", "vocab_size"),
    .check = check_epsilon,
};

/* transformers limits each side of an image, and llama.cpp its area. */
static void check_tokens(wm_checker *check, const wm_hparams *hp)
{
    uint64_t token_side = wm_size_product(hp->vision.patch_size, hp->vision.merge_size);
    uint64_t edge = wm_get_count(check->config, "size.longest_edge", 0);
    uint32_t side = wm_quotient(edge + token_side - 1, token_side);
    uint32_t tokens = wm_size_product(side, side);
    wm_require(check, tokens == 1024, WM_CODE_IMAGE_PROCESSING,
               "gives a picture up to %u tokens, and llama.cpp up to 1024, unless it is run with "
               "--image-max-tokens %u", tokens, tokens);
}

static const wm_trait images = {
    .defaults = JSON({"size.longest_edge": 1024}),
    /* The processor overrides it. */
    .harmless = GLOBS("patch_size", "patch_size.*"),
    .check = check_tokens,
};

/* Its sizes only count an image's placeholder tokens, which the tower determines. */
static const wm_trait processor = {
    .fixed = JSON({"image_break_token": ["[IMG_BREAK]"], "image_end_token": ["[IMG_END]"]}),
    .harmless = GLOBS("image_token", "patch_size", "spatial_merge_size"),
};

static const wm_rule rules[] = {
    {"patch_conv.*", "v.patch_embd.*", PATCH_SHAPE},
    {"ln_pre.*", "v.pre_ln.*", "hidden_size"},
    {"layers.#.attention_norm.*", "v.blk.#.ln1.*", "hidden_size"},
    {"layers.#.attention.q_proj.*", "v.blk.#.attn_q.*", SQUARE, STEPS(INTERLEAVE_HALVES)},
    {"layers.#.attention.k_proj.*", "v.blk.#.attn_k.*", SQUARE, STEPS(INTERLEAVE_HALVES)},
    {"layers.#.attention.v_proj.*", "v.blk.#.attn_v.*", SQUARE},
    {"layers.#.attention.o_proj.*", "v.blk.#.attn_out.*", SQUARE},
    {"layers.#.ffn_norm.*", "v.blk.#.ln2.*", "hidden_size"},
    {"layers.#.feed_forward.gate_proj.*", "v.blk.#.ffn_gate.*", UP_SHAPE},
    {"layers.#.feed_forward.up_proj.*", "v.blk.#.ffn_up.*", UP_SHAPE},
    {"layers.#.feed_forward.down_proj.*", "v.blk.#.ffn_down.*", DOWN_SHAPE},
    {"multi_modal_projector.norm.*", "mm.input_norm.*", "hidden_size"},
    {"multi_modal_projector.patch_merger.merging_layer.*", "mm.patch_merger.*",
     "hidden_size, " MERGED},
    {0},
};

static const wm_rule last_rules[] = {
    {"multi_modal_projector.linear_1.*", "mm.1.*", "text_hidden_size, hidden_size"},
    {"multi_modal_projector.linear_2.*", "mm.2.*", "text_hidden_size, text_hidden_size"},
    {0},
};

const wm_projector wm_mistral3_projector = {
    .name = "Mistral 3's projector",
    .wrappers = GLOBS("mistral3"),
    .tensors = GLOBS("*vision_tower.*", "*multi_modal_projector.*"),
    .hparams = HPARAMS(.vision.type = "pixtral", .norm_eps = 1e-5, CLIP_NORMALISATION),
    .defaults = JSON({
        "num_hidden_layers": 24, "hidden_size": 1024, "intermediate_size": 4096,
        "num_attention_heads": 16, "image_size": 1024, "patch_size": 16, "hidden_act": "gelu"
    }),
    .traits = {TRAITS(&wm_vision_wrapper, &wrapper),
               TRAITS(&wm_vision_tower, &wm_axial_rope, &tower),
               TRAITS(&images, &wm_image_processor),
               TRAITS(&wm_processor, &processor)},
    .parts = PARTS({rules}, {last_rules, .bias = WM_BIAS_MLP}),
    /* It ends each row of an image's tokens. */
    .token = "[IMG_BREAK]",
    .token_tensor = "v.token_embd.img_break",
};
