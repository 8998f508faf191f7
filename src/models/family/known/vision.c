/* The keys that llama.cpp reads for every projector, and its image preprocessing. */
#include "family/known/vision.h"

const wm_trait wm_vision_wrapper = {
    /* An audio tower is reported by its tensors. */
    .harmless = GLOBS("text_config", "vision_config", "audio_config", "*_token_index"),
};

/* llama.cpp has only the tanh form of GELU, which is within 0.0005 of the exact one. */
const wm_trait wm_vision_tower = {
    .fixed = JSON({
        "hidden_act": ["gelu_pytorch_tanh", "gelu", "gelu_new", "gelu_fast", "silu", "quick_gelu"],
        "num_channels": [3]
    }),
    .keys = KEYS({"has_vision_encoder", "true", FLAG},
                 {"vision.projection_dim", "text.hidden_size", U32},
                 {"vision.image_size", "$image_size", U32},
                 {"vision.patch_size", "patch_size", U32},
                 {"vision.embedding_length", "hidden_size", U32},
                 {"vision.feed_forward_length", "intermediate_size", U32},
                 {"vision.block_count", "num_hidden_layers", U32},
                 {"vision.attention.head_count", "num_attention_heads", U32},
                 {"vision.attention.layer_norm_epsilon", "$epsilon", F32},
                 {"use_gelu", "true", FLAG, "hidden_act != 'silu' && hidden_act != 'quick_gelu'"},
                 {"use_silu", "true", FLAG, "hidden_act == 'silu'"}),
    .checks = CHECKS({"hidden_size % num_attention_heads == 0", WM_CODE_UNSUPPORTED_SETTING,
                      "has a vision tower whose width of {hidden_size} does not divide into "
                      "{num_attention_heads} heads"}),
};

const wm_trait wm_unswapped_mlp = {
    .checks = CHECKS({"intermediate_size != hidden_size", WM_CODE_OTHER_ANSWERS,
                      "has a vision tower whose intermediate_size equals its hidden_size, for "
                      "which llama.cpp swaps the two matrices of each MLP"}),
};

const wm_trait wm_axial_rope = {
    .fixed = JSON({"rope_theta": [1e4], "rope_scaling.rope_type": ["axial", "default"]}),
    .harmless = GLOBS("rope_scaling", "rope_parameters"),
};

/* llama.cpp always divides by 255 and normalises, so the processor's other scaling is folded into
 * image_mean and image_std. */
#define CHANNEL(list, off, i) "do_normalize ? " list "[" #i "] / $stretch : " off " / $stretch"
#define CHANNELS(list, off) \
    "[" CHANNEL(list, off, 0) ", " CHANNEL(list, off, 1) ", " CHANNEL(list, off, 2) "]"

const wm_trait wm_image_processor = {
    .defaults = JSON({
        "do_resize": true, "do_rescale": true, "do_normalize": true,
        "rescale_factor": 0.00392156862745098
    }),
    .derived = DEFINITIONS({"image_mean", "$usual_mean"},
                           {"image_std", "$usual_std"},
                           {"$stretch", "do_rescale ? 255.0 * rescale_factor : 255.0"},
                           {"$image_mean", CHANNELS("image_mean", "0")},
                           {"$image_std", CHANNELS("image_std", "1")}),
    .keys = KEYS({"vision.image_mean", "$image_mean", F32, NULL, WM_KEY_LIST},
                 {"vision.image_std", "$image_std", F32, NULL, WM_KEY_LIST}),
    .checks = CHECKS({"length(image_mean) <= 3 && length(image_std) <= 3 && "
                      "!contains($image_std, 0)", WM_CODE_UNSUPPORTED_SETTING,
                      "has an image_mean of {image_mean} and an image_std of {image_std}, which "
                      "do not normalise three channels"},
                     {"do_resize", WM_CODE_IMAGE_PROCESSING,
                      "turns do_resize off, and llama.cpp resizes pictures all the same"}),
    /* llama.cpp takes RGB, one image at a time, and has its own filter for resizing. */
    .harmless = GLOBS("image_processor_type", "feature_extractor_type", "processor_class",
                      "do_convert_rgb", "do_pad", "resample", "default_to_square", "*data_format",
                      "device", "disable_grouping", "return_*", "image_seq_len*"),
};

/* The count of an image's tokens follows from the tower. llama.cpp takes no video. */
const wm_trait wm_processor = {
    .harmless = GLOBS("processor_class", "image_processor", "image_seq_len*", "video_processor",
                      "chat_template"),
};
