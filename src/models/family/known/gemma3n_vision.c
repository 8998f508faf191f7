/* Gemma 3n's projector. Its tower is timm's MobileNetV5: four stages of blocks, which llama.cpp
 * tells apart by their tensors. The config only names it, so no setting gives their shapes. */
#include "family/known/vision.h"

enum {
    TOKENS = 256 /* to which the last two stages are pooled */
};

static const wm_trait wrapper = {
    .fixed = JSON({"vision_soft_tokens_per_image": [256]}),
    .harmless = GLOBS("audio_soft_tokens_per_image"),
};

static void check_tower(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, hp->hidden_size == hp->vision.text_size, WM_CODE_WILL_NOT_LOAD,
               "has a vision tower of width %u, and llama.cpp needs the text model's, which is %u",
               hp->hidden_size, hp->vision.text_size);
    const wm_value *arguments = wm_get(check->config, "model_args");
    size_t harmless = wm_value_find(arguments, "channel_multiplier") != NULL;
    wm_require(check, wm_value_count(arguments) == harmless, WM_CODE_OTHER_ANSWERS,
               "has the model_args %s, and llama.cpp runs only the usual MobileNetV5",
               wm_show(check, "model_args"));
}

/* llama.cpp requires the last three, and looks for so many layers of a transformer. */
static void write_tower(wm_key_writer *keys, const wm_hparams *hp)
{
    wm_put_flag(keys, "has_vision_encoder", true);
    wm_put_text(keys, "projector_type", hp->vision.type);
    wm_put_count(keys, "vision.feed_forward_length", 4 * (uint64_t)hp->hidden_size);
    wm_put_count(keys, "vision.attention.head_count", 8);
    wm_put_count(keys, "vision.block_count", 128);
}

static const wm_trait tower = {
    .defaults = JSON({"hidden_size": 2048, "rms_norm_eps": 1e-6, "model_args": null}),
    .fixed = JSON({"architecture": ["mobilenetv5_300m_enc"], "rms_norm_eps": [1e-6]}),
    .bindings = BINDINGS({NULL, FIELD(vision.text_size), "vision.projection_dim"},
                         {"hidden_size", FIELD(hidden_size), "vision.embedding_length"},
                         {"rms_norm_eps", FIELD(norm_eps), "vision.attention.layer_norm_epsilon"}),
    .harmless = GLOBS("do_pooling", "vocab_*", "num_classes", "label_names"),
    .check = check_tower,
    .write = write_tower,
};

/* llama.cpp counts an image's tokens as its side over this patch size. */
static void read_size(wm_config *config, wm_hparams *hp)
{
    (void)config;
    hp->vision.patch_size = hp->vision.image_size / TOKENS;
}

static void check_size(wm_checker *check, const wm_hparams *hp)
{
    wm_require(check, hp->vision.patch_size && wm_divides(TOKENS, hp->vision.image_size),
               WM_CODE_UNSUPPORTED_SETTING, "has a size of %u, where llama.cpp needs a multiple of %d",
               hp->vision.image_size, TOKENS);
    wm_require_square(check, hp);
    wm_require(check, false, WM_CODE_IMAGE_PROCESSING, ADDS_BORDERS);
}

static const wm_trait images = {
    .defaults = JSON({"size.height": 224, "size.width": 224}),
    .bindings = BINDINGS({"size.height", FIELD(vision.image_size), "vision.image_size"},
                         {NULL, FIELD(vision.patch_size), "vision.patch_size"}),
    /* The published file also has the settings for sound. */
    .harmless = GLOBS("dither", "fft_*", "feature_size", "*_length", "*frequency", "mel_floor",
                      "input_scale_factor", "padding_*", "per_bin_*", "preemphasis*",
                      "sampling_rate"),
    .read = read_size,
    .check = check_size,
};

static const wm_trait processor = {.harmless = GLOBS("feature_extractor", "audio_*")};

#define AS_CHANNELS STEPS(REARRANGE("c", "1 c 1 1"))
#define TIMM(name) {"timm_model." name, "v." name}
#define IN(stage, name, steps) \
    {"timm_model.blocks." #stage ".#." name, "v.blk." #stage ".#." name, NULL, steps}
#define WEIGHT(stage, module) IN(stage, module ".weight", NULL)
#define CONV_AND_NORM(stage, module) WEIGHT(stage, module ".conv"), WEIGHT(stage, module ".bn")

#define EDGE_RESIDUAL(stage)                                                          \
    RULES(WEIGHT(stage, "conv_exp"), WEIGHT(stage, "bn1"), WEIGHT(stage, "conv_pwl"), \
          WEIGHT(stage, "bn2"))
#define INVERTED_RESIDUAL(stage)                                           \
    RULES(CONV_AND_NORM(stage, "pw_exp"), CONV_AND_NORM(stage, "pw_proj"), \
          IN(stage, "layer_scale.gamma", AS_CHANNELS))
#define DEPTHWISE(stage, place) RULES(CONV_AND_NORM(stage, "dw_" place))
#define ATTENTION(stage)                                                                          \
    RULES(WEIGHT(stage, "norm"), WEIGHT(stage, "attn.query.proj"), WEIGHT(stage, "attn.key.proj"), \
          WEIGHT(stage, "attn.value.proj"), WEIGHT(stage, "attn.output.proj"),                    \
          IN(stage, "layer_scale.gamma", AS_CHANNELS))
#define STRIDED_KEYS(stage)                                                    \
    RULES(WEIGHT(stage, "attn.key.down_conv"), WEIGHT(stage, "attn.key.norm"), \
          WEIGHT(stage, "attn.value.down_conv"), WEIGHT(stage, "attn.value.norm"))

static const wm_rule ends[] = {
    TIMM("conv_stem.conv.weight"),
    {"timm_model.conv_stem.conv.bias", "v.conv_stem.conv.bias", NULL, AS_CHANNELS},
    TIMM("conv_stem.bn.weight"),
    TIMM("msfa.ffn.pw_exp.conv.weight"),
    TIMM("msfa.ffn.pw_exp.bn.weight"),
    TIMM("msfa.ffn.pw_proj.conv.weight"),
    TIMM("msfa.ffn.pw_proj.bn.weight"),
    TIMM("msfa.norm.weight"),
    {"embed_vision.soft_embedding_norm.*", "mm.soft_emb_norm.*", "hidden_size"},
    {"embed_vision.embedding_projection.*", "mm.input_projection.*",
     "text_hidden_size, hidden_size"},
    /* llama.cpp does not use these yet. */
    {"embed_vision.embedding.*", "mm.embedding.*"},
    {"embed_vision.hard_embedding_norm.*", "mm.hard_emb_norm.*", "hidden_size"},
    {0},
};

static bool attends_in_3(const wm_scope *at)
{
    return at->number % 2;
}

static bool convolves_in_3(const wm_scope *at)
{
    return !attends_in_3(at);
}

static bool attends_in_2(const wm_scope *at)
{
    return at->number > 8 && at->number % 2;
}

static bool convolves_in_2(const wm_scope *at)
{
    return !attends_in_2(at);
}

static const wm_rule_group parts[] = {
    {ends},
    {EDGE_RESIDUAL(0), .layers = "3"},
    {INVERTED_RESIDUAL(1), .layers = "5"},
    {DEPTHWISE(1, "start"), .layers = "5"},
    {DEPTHWISE(1, "mid"), .layers = "1"},
    {INVERTED_RESIDUAL(2), convolves_in_2, .layers = "37"},
    {DEPTHWISE(2, "start"), .layers = "8"},
    {DEPTHWISE(2, "mid"), .layers = "1"},
    {ATTENTION(2), attends_in_2, .layers = "37"},
    {STRIDED_KEYS(2), attends_in_2, .layers = "37"},
    {INVERTED_RESIDUAL(3), convolves_in_3, .layers = "39"},
    {DEPTHWISE(3, "start"), .layers = "1"},
    {DEPTHWISE(3, "mid"), .layers = "1"},
    {ATTENTION(3), attends_in_3, .layers = "39"},
    {0},
};

const wm_projector wm_gemma3n_projector = {
    .name = "Gemma 3n's projector",
    .wrappers = GLOBS("gemma3n"),
    .tensors = GLOBS("*vision_tower.*", "*embed_vision.*"),
    .hparams = HPARAMS(.vision.type = "gemma3nv", HALVES),
    .traits = {TRAITS(&wm_vision_wrapper, &wrapper),
               TRAITS(&tower),
               TRAITS(&images, &wm_image_processor),
               TRAITS(&wm_processor, &processor)},
    .parts = parts,
    .always_f32 = GLOBS("v.conv_stem.*", "*.gamma"),
};
