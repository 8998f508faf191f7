/* The projector of Mistral Small 3 and Ministral 3, whose tower is Pixtral's. */
#include "family/known/vision.h"

static const wm_trait wrapper = {
    .defaults = JSON({"spatial_merge_size": 2, "multimodal_projector_bias": false}),
    .fixed = JSON({
        "projector_hidden_act": ["gelu", "gelu_pytorch_tanh", "gelu_new", "gelu_fast"],
        "vision_feature_layer": [-1, [-1]]
    }),
};

static const wm_trait tower = {
    .derived = DEFINITIONS({"$epsilon", "0.00001"},
                           {"$image_size", "image_size"},
                           {"$merge", "wrapper.spatial_merge_size"},
                           {"$head", "hidden_size / num_attention_heads"}),
    .keys = KEYS({"projector_type", "'pixtral'", TEXT},
                 {"vision.spatial_merge_size", "$merge", U32}),
    .checks = CHECKS({"text.rms_norm_eps == $epsilon", WM_CODE_SLIGHT_DIFFERENCE,
                      "has an rms_norm_eps of {text.rms_norm_eps}, and for the norm after the "
                      "vision tower llama.cpp takes the tower's {$epsilon}, so results differ"}),
    /* transformers computes the first, and reads neither. */
    .harmless = GLOBS("head_dim", "vocab_size"),
};

#define TOKEN_SIDE "(tower.patch_size * tower.$merge)"

/* transformers limits each side of an image, and llama.cpp its area. */
static const wm_trait images = {
    .defaults = JSON({
        "$usual_mean": [0.48145466, 0.4578275, 0.40821073],
        "$usual_std": [0.26862954, 0.26130258, 0.27577711], "size.longest_edge": 1024
    }),
    .derived = DEFINITIONS({"$side", "(size.longest_edge + " TOKEN_SIDE " - 1) / " TOKEN_SIDE}),
    .checks = CHECKS({"$side * $side == 1024", WM_CODE_IMAGE_PROCESSING,
                      "gives a picture up to {$side * $side} tokens, and llama.cpp up to 1024, "
                      "unless it is run with --image-max-tokens {$side * $side}"}),
    /* The processor overrides it. */
    .harmless = GLOBS("patch_size", "patch_size.*"),
};

/* Its sizes only count an image's placeholder tokens, which the tower determines. */
static const wm_trait processor = {
    .fixed = JSON({"image_break_token": ["[IMG_BREAK]"], "image_end_token": ["[IMG_END]"]}),
    .harmless = GLOBS("image_token", "patch_size", "spatial_merge_size"),
};

#define ADJACENT_PAIRS STEPS(REARRANGE("(n 2 $head/2) ...", "(n $head/2 2) ..."))

static const wm_rule rules[] = {
    {"patch_conv.*", "v.patch_embd.*", PATCH_SHAPE},
    {"ln_pre.*", "v.pre_ln.*", "hidden_size"},
    {"layers.#.attention_norm.*", "v.blk.#.ln1.*", "hidden_size"},
    {"layers.#.attention.q_proj.*", "v.blk.#.attn_q.*", SQUARE, ADJACENT_PAIRS},
    {"layers.#.attention.k_proj.*", "v.blk.#.attn_k.*", SQUARE, ADJACENT_PAIRS},
    {"layers.#.attention.v_proj.*", "v.blk.#.attn_v.*", SQUARE},
    {"layers.#.attention.o_proj.*", "v.blk.#.attn_out.*", SQUARE},
    {"layers.#.ffn_norm.*", "v.blk.#.ln2.*", "hidden_size"},
    {"layers.#.feed_forward.gate_proj.*", "v.blk.#.ffn_gate.*", UP_SHAPE},
    {"layers.#.feed_forward.up_proj.*", "v.blk.#.ffn_up.*", UP_SHAPE},
    {"layers.#.feed_forward.down_proj.*", "v.blk.#.ffn_down.*", DOWN_SHAPE},
    {"multi_modal_projector.norm.*", "mm.input_norm.*", "hidden_size"},
    {"multi_modal_projector.patch_merger.merging_layer.*", "mm.patch_merger.*",
     "hidden_size, hidden_size * $merge * $merge"},
    {0},
};

static const wm_rule last_rules[] = {
    {"multi_modal_projector.linear_1.*", "mm.1.*", "text.hidden_size, hidden_size"},
    {"multi_modal_projector.linear_2.*", "mm.2.*", "text.hidden_size, text.hidden_size"},
    {0},
};

const wm_projector wm_mistral3_projector = {
    .name = "Mistral 3's projector",
    .wrappers = GLOBS("mistral3"),
    .tensors = GLOBS("*vision_tower.*", "*multi_modal_projector.*"),
    .defaults = JSON({
        "num_hidden_layers": 24, "hidden_size": 1024, "intermediate_size": 4096,
        "num_attention_heads": 16, "image_size": 1024, "patch_size": 16, "hidden_act": "gelu"
    }),
    .traits = {TRAITS(&wm_vision_wrapper, &wrapper),
               TRAITS(&wm_vision_tower, &wm_axial_rope, &tower),
               TRAITS(&images, &wm_image_processor),
               TRAITS(&wm_processor, &processor)},
    .parts = PARTS({rules}, {last_rules, .bias = "wrapper.multimodal_projector_bias"}),
    /* It ends each row of an image's tokens. */
    .token = "[IMG_BREAK]",
    .token_tensor = "v.token_embd.img_break",
};
