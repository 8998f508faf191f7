/* The keys that llama.cpp reads for every projector, and its image preprocessing. */
#include "family/known/vision.h"

const wm_trait wm_vision_wrapper = {
    /* An audio tower is reported by its tensors. */
    .harmless = GLOBS("text_config", "vision_config", "audio_config", "*_token_index"),
};

static void check_tower(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, wm_divides(hp->head_count, hp->hidden_size), WM_CODE_UNSUPPORTED_SETTING,
               "has a vision tower whose width of %u does not divide into %u heads",
               hp->hidden_size, hp->head_count);
}

/* llama.cpp has only the tanh form of GELU, which is within 0.0005 of the exact one. */
static void write_tower(wm_key_writer *keys, const wm_hparams *hp)
{
    wm_put_flag(keys, "has_vision_encoder", true);
    if (hp->activation != WM_QUICK_GELU) {
        wm_put_flag(keys, hp->activation == WM_SILU ? "use_silu" : "use_gelu", true);
    }
    wm_put_text(keys, "projector_type", hp->vision.type);
}

const wm_trait wm_vision_tower = {
    .fixed = JSON({
        "hidden_act": ["gelu_pytorch_tanh", "gelu", "gelu_new", "gelu_fast", "silu", "quick_gelu"],
        "num_channels": [3]
    }),
    .bindings = BINDINGS(
        {NULL, COMPUTED, "has_vision_encoder"},
        {NULL, FIELD(vision.text_size), "vision.projection_dim"},
        {"image_size", FIELD(vision.image_size), "vision.image_size"},
        {"patch_size", FIELD(vision.patch_size), "vision.patch_size"},
        {"hidden_size", FIELD(hidden_size), "vision.embedding_length"},
        {"intermediate_size", FIELD(usual.intermediate_size), "vision.feed_forward_length"},
        {"num_hidden_layers", FIELD(layer_count), "vision.block_count"},
        {"num_attention_heads", FIELD(head_count), "vision.attention.head_count"},
        {"layer_norm_eps", FIELD(norm_eps), "vision.attention.layer_norm_epsilon"}),
    .check = check_tower,
    .write = write_tower,
};

uint32_t wm_patches_per_side(const wm_hparams *hp)
{
    return wm_quotient(hp->vision.image_size, hp->vision.patch_size);
}

void wm_read_positions(wm_config *config, wm_hparams *hp)
{
    if (!hp->vision.patch_size) {
        wm_reject(config, "patch_size");
    }
    hp->vision.position_count = wm_size_product(wm_patches_per_side(hp), wm_patches_per_side(hp));
}

static void derive_mlp(wm_config *config)
{
    double ratio = wm_get_real(config, "mlp_ratio", 0);
    wm_assume_size(config, "intermediate_size", wm_whole_size(ratio * config->hparams.hidden_size));
}

const wm_trait wm_mlp_ratio = {
    .defaults = JSON({"mlp_ratio": 4}),
    .nullable = GLOBS("intermediate_size"),
    .derive = derive_mlp,
};

static void check_mlp(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, hp->usual.intermediate_size != hp->hidden_size, WM_CODE_OTHER_ANSWERS,
               "has a vision tower whose intermediate_size equals its hidden_size, for which "
               "llama.cpp swaps the two matrices of each MLP");
}

const wm_trait wm_unswapped_mlp = {.check = check_mlp};

const wm_trait wm_axial_rope = {
    .fixed = JSON({"rope_theta": [1e4], "rope_scaling.rope_type": ["axial", "default"]}),
    .harmless = GLOBS("rope_scaling", "rope_parameters"),
};

/* `channels` begins as the projector's usual values. */
static void read_channels(wm_config *config, const char *name, double *channels, double if_off)
{
    const wm_value *given = wm_get(config, name);
    /* llama.cpp always divides by 255 and normalises, so any other scaling is folded in. */
    double stretch =
        wm_get_flag(config, "do_rescale") ? 255 * wm_get_real(config, "rescale_factor", 0) : 255;
    for (size_t i = 0; i < 3; i++) {
        if (!wm_get_flag(config, "do_normalize")) {
            channels[i] = if_off;
        } else if (given) {
            channels[i] = wm_real_in(config, wm_item_of(config, given, i, name), name);
        }
        channels[i] /= stretch;
    }
}

static void read_images(wm_config *config, wm_hparams *hp)
{
    read_channels(config, "image_mean", hp->vision.image_mean, 0);
    read_channels(config, "image_std", hp->vision.image_std, 1);
}

static void check_images(wm_checker *check, const wm_hparams *hp)
{
    const double *std = hp->vision.image_std;
    wm_require(check,
               wm_value_count(wm_get(check->config, "image_mean")) <= 3 &&
                   wm_value_count(wm_get(check->config, "image_std")) <= 3 &&
                   std[0] * std[1] * std[2] != 0,
               WM_CODE_UNSUPPORTED_SETTING,
               "has an image_mean of %s and an image_std of %s, which do not normalise three "
               "channels", wm_show(check, "image_mean"), wm_show(check, "image_std"));
    wm_require(check, wm_get_flag(check->config, "do_resize"), WM_CODE_IMAGE_PROCESSING,
               "turns do_resize off, and llama.cpp resizes pictures all the same");
}

static void put_channels(wm_key_writer *keys, const char *key, const double *channels)
{
    const wm_value items[] = {wm_float_value(channels[0]), wm_float_value(channels[1]),
                              wm_float_value(channels[2])};
    wm_put_list(keys, key, WM_DTYPE_F32, items, COUNT_OF(items));
}

static void write_images(wm_key_writer *keys, const wm_hparams *hp)
{
    put_channels(keys, "vision.image_mean", hp->vision.image_mean);
    put_channels(keys, "vision.image_std", hp->vision.image_std);
}

const wm_trait wm_image_processor = {
    .defaults = JSON({
        "do_resize": true, "do_rescale": true, "do_normalize": true,
        "rescale_factor": 0.00392156862745098, "image_mean": null, "image_std": null
    }),
    /* llama.cpp takes RGB, one image at a time, and has its own filter for resizing. */
    .harmless = GLOBS("image_processor_type", "feature_extractor_type", "processor_class",
                      "do_convert_rgb", "do_pad", "resample", "default_to_square", "*data_format",
                      "device", "disable_grouping", "return_*", "image_seq_len*"),
    .read = read_images,
    .check = check_images,
    .write = write_images,
};

uint32_t wm_pixels_per_token(const wm_hparams *hp)
{
    uint32_t side = wm_size_product(hp->vision.patch_size, hp->vision.merge_size);
    return wm_size_product(side, side);
}

void wm_require_towers_size(wm_checker *check, const char *setting, uint32_t size)
{
    uint32_t given = wm_get_count(check->config, setting, 0);
    wm_require(check, given == size, WM_CODE_IMAGE_PROCESSING,
               "has a %s of %u, and llama.cpp takes the tower's, which is %u",
               wm_given_name(check->config, setting), given, size);
}

void wm_require_square(wm_checker *check, const wm_hparams *hp)
{
    uint32_t width = wm_get_count(check->config, "size.width", 0);
    uint32_t height = wm_get_count(check->config, "size.height", 0);
    wm_require(check, width == hp->vision.image_size && height == width, WM_CODE_IMAGE_PROCESSING,
               "has a size of %u by %u, and llama.cpp takes the tower's image_size of %u", width,
               height, hp->vision.image_size);
}

void wm_require_tokens(wm_checker *check, uint32_t least, uint32_t most, uint32_t their_least,
                       uint32_t their_most)
{
    wm_require(check, least == their_least && most == their_most, WM_CODE_IMAGE_PROCESSING,
               "gives a picture %u to %u tokens, and llama.cpp %u to %u, unless it is run with "
               "--image-min-tokens %u --image-max-tokens %u", least, most, their_least, their_most,
               least, most);
}

const wm_trait wm_pixel_limits = {
    .bindings = BINDINGS({NULL, FIELD(vision.min_pixels), "vision.image_min_pixels"},
                         {NULL, FIELD(vision.max_pixels), "vision.image_max_pixels"}),
};

/* The count of an image's tokens follows from the tower. llama.cpp takes no video. */
const wm_trait wm_processor = {
    .harmless = GLOBS("processor_class", "image_processor", "image_seq_len*", "video_processor",
                      "chat_template"),
};
