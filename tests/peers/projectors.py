"""A small random model with each kind of vision projector, and what transformers makes of a
picture with it."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
import transformers
from peers.families import FAMILIES
from peers.families.editing import flatten_rope, rewrite_config, rewrite_weights
from peers.families.gemma4 import DENSE
from peers.families.row import only_ours, only_theirs
from peers.tiny import random_model
from peers.tiny_tokenizers import TOKENIZERS

COLOURS = {"image_mean": [0.4, 0.5, 0.7], "image_std": [0.2, 0.3, 0.25]}


def picture(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def features(model, inputs):
    output = model.model.get_image_features(**inputs, return_dict=True).pooler_output
    return torch.cat(list(output)).flatten(0, -2)


@dataclass
class Projector:
    tokenizer: str
    settings: dict
    processor: str  # transformers' class, without "ImageProcessor"
    preparation: dict  # its settings
    picture: np.ndarray  # of a size that neither side changes: they have different filters
    inputs: tuple = ("pixel_values",)
    features: Callable = features
    tokens: tuple = ()  # that the vocabulary needs
    stir: Callable | None = None
    publish: Callable | None = None  # these two are as a Family's
    help_converter: Callable | None = None
    is_renamed: bool = False  # transformers has other names in memory than in its files
    options: tuple = ()  # without which it is refused
    warnings: tuple = ()  # words of each that llama.cpp's limits call for
    explained: list = field(default_factory=list)  # as a Family's

    def image_processor(self, **changes):
        kind = getattr(transformers, f"{self.processor}ImageProcessor")
        return kind(**self.preparation | changes)

    def save(self, name, folder):
        tokenizer = TOKENIZERS[self.tokenizer](folder)
        tokenizer.add_tokens(list(self.tokens), special_tokens=True)
        tokenizer.save_pretrained(folder)
        auto = transformers.AutoModelForImageTextToText
        model = random_model(name.split("+")[0], auto, **self.settings)
        if self.stir:
            with torch.no_grad():
                self.stir(model)
        model.save_pretrained(folder)
        self.image_processor().save_pretrained(folder)
        return model

    def prepare(self, picture, **changes):
        inputs = self.image_processor(**changes)(picture, return_tensors="pt")
        return {key: inputs[key] for key in self.inputs}

    def expected(self, model, picture, **changes):
        with torch.no_grad():
            return self.features(model, self.prepare(picture, **changes)).numpy()


PROJECTORS = {}

# ---- SigLIP ----

SIGLIP = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 4}
SIGLIP |= {"num_attention_heads": 2, "image_size": 48, "patch_size": 8, "layer_norm_eps": 0.01}


def idefics3(kind, processor, **tower):
    return Projector(
        "gpt2",
        FAMILIES[kind].settings | {"vision_config": SIGLIP | tower, "scale_factor": 3},
        processor,
        COLOURS | {"size": {"longest_edge": 48}, "max_image_size": {"longest_edge": 48}},
        picture(48, 48),
        # llama.cpp gives a lone tile, and then the whole picture, which is the same.
        features=lambda model, inputs: features(model, inputs).repeat(2, 1),
    )


PROJECTORS["idefics3"] = idefics3("idefics3", "Idefics3")
PROJECTORS["smolvlm"] = idefics3("smolvlm", "SmolVLM", hidden_act="quick_gelu")
PROJECTORS["smolvlm"].explained = [("clip.use_gelu", only_theirs, "It does not read hidden_act.")]


def as_transformers_4(folder):
    """Its names, which transformers 5 reads too."""

    def rename(name):
        name = name.removeprefix("model.").replace("vision_model.", "")
        return name.replace("vision_tower.", "vision_tower.vision_model.")

    rewrite_weights(folder, lambda old: {rename(name): old[name] for name in old})


def gemma3(tokens, **tower):
    return Projector(
        "gemma",
        {
            "text_config": FAMILIES["gemma3_text"].settings,
            "vision_config": SIGLIP | {"image_size": 64} | tower,
            "mm_tokens_per_image": tokens,
        },
        "Gemma3",
        COLOURS | {"size": {"height": 64, "width": 64}, "image_seq_length": tokens},
        picture(64, 64),
        publish=as_transformers_4,
        warnings=["adds black borders"],
    )


PROJECTORS["gemma3"] = gemma3(4, vision_use_head=False)
PROJECTORS["gemma3+head"] = gemma3(16)

# ---- Qwen ----


def with_taps(model, inputs):
    """llama.cpp puts the outputs of the tapped layers after each token."""
    output = model.model.visual(inputs["pixel_values"], inputs["image_grid_thw"], return_dict=True)
    return torch.cat([output.pooler_output, *(getattr(output, "deepstack_features", 0) or [])], 1)


def quieten_patches(model):
    """They would drown the positions, and the epsilon of the first norm."""
    model.model.visual.patch_embed.proj.weight.mul_(0.1)


def qwen(text, tower, picture, explained=(), **more):
    pixels = 4 * tower["patch_size"] ** 2
    size = {"shortest_edge": 8 * pixels, "longest_edge": 4096 * pixels}
    explained = [*explained, ("*.image_m??_pixels", only_ours(), "It leaves the usual limits.")]
    return Projector(
        "qwen2",
        {"text_config": text, "vision_config": tower},
        "Qwen2VL",
        COLOURS | {"size": size, "patch_size": tower["patch_size"]},
        picture,
        ("pixel_values", "image_grid_thw"),
        with_taps,
        stir=quieten_patches,
        explained=explained,
        **more,
    )


def drop_tower_rope(folder):
    """transformers 4 had no such setting."""
    rewrite_config(folder, lambda config: config["vision_config"].pop("rope_parameters"))


QWEN = {"depth": 4, "hidden_size": 32, "intermediate_size": 48, "num_heads": 2}
QWEN |= {"out_hidden_size": 64}
EPSILON = (
    "*.layer_norm_epsilon",
    lambda ours, theirs: np.isclose(ours, 1e-6),
    "It takes the text model's, and transformers' tower has this one always.",
)


def qwen3(text, **tower):
    return qwen(
        text,
        QWEN | {"patch_size": 8, "num_position_embeddings": 64} | tower,
        picture(64, 64),
        publish=drop_tower_rope,
        explained=[EPSILON],
    )


for kind, taps in {"qwen3_vl": [1, 2], "qwen3_vl_moe": [3, 0]}.items():
    PROJECTORS[kind] = qwen3(FAMILIES[kind].settings["text_config"], deepstack_visual_indexes=taps)
for kind in ["qwen3_5", "qwen3_5_moe"]:
    PROJECTORS[kind] = qwen3(FAMILIES[f"{kind}_text"].settings)
PROJECTORS["qwen4_exp"] = qwen3(FAMILIES["qwen4_exp_text"].settings)


def publish_qwen2_5(folder):
    drop_tower_rope(folder)
    rewrite_config(folder, lambda config: config["vision_config"].update(in_chans=3))
    FAMILIES["qwen2_5_vl"].publish(folder)
    rewrite_weights(folder, lambda old: {re.sub("^model.visual", "visual", n): old[n] for n in old})
    images = {"min_pixels": 8 * 28 * 28, "max_pixels": 4096 * 28 * 28, "merge_size": 2}
    (folder / "preprocessor_config.json").write_text(json.dumps(COLOURS | images))


# The picture has whole windows, and parts of them.
PROJECTORS["qwen2_5_vl"] = qwen(
    FAMILIES["qwen2_5_vl"].settings["text_config"],
    QWEN | {"patch_size": 14, "fullatt_block_indexes": [1, 3]},
    picture(168, 252),
    publish=publish_qwen2_5,
)

PROJECTORS["qwen2_vl"] = qwen(
    FAMILIES["qwen2_vl"].settings["text_config"],
    FAMILIES["qwen2_vl"].settings["vision_config"] | {"patch_size": 14, "mlp_ratio": 3},
    picture(84, 140),
    explained=[("*.feed_forward_length", lambda ours, _: ours == 96, "It has the text's width.")],
    publish=publish_qwen2_5,
)

# ---- Pixtral ----

BREAK = 604
PIXTRAL = {"model_type": "pixtral", "hidden_size": 32, "intermediate_size": 48, "patch_size": 4}
PIXTRAL |= {"num_hidden_layers": 4, "num_attention_heads": 2, "image_size": 384}


def with_breaks(model, inputs):
    """llama.cpp puts the token that ends a row among the picture's."""
    rows = int(inputs["image_sizes"][0][0]) // (4 * model.config.spatial_merge_size)
    tokens = features(model, inputs).unflatten(0, (rows, -1))
    breaks = model.get_input_embeddings().weight[BREAK].expand(rows, 1, -1)
    return torch.cat([tokens, breaks], 1).flatten(0, 1)[:-1]


def publish_mistral3(folder):
    rewrite_weights(folder, lambda old: {name.removeprefix("model."): old[name] for name in old})
    rewrite_config(folder, lambda config: flatten_rope(config["vision_config"]))
    rewrite_config(folder, lambda config: config["vision_config"].pop("rope_scaling"))
    tokens = {"image_break_token": "[IMG_BREAK]", "image_token": "[IMG]", "patch_size": 4}
    (folder / "processor_config.json").write_text(json.dumps(tokens))


def mistral3(name, merge, activation, **wrapper):
    settings = FAMILIES[name].settings | wrapper | {"spatial_merge_size": merge}
    settings["text_config"] = settings["text_config"] | {"rms_norm_eps": 1e-5}
    return Projector(
        "llama3",
        settings | {"vision_config": PIXTRAL | {"hidden_act": activation}},
        "Pixtral",
        COLOURS | {"size": {"longest_edge": 32 * 4 * merge}, "patch_size": 4 * merge},
        picture(48, 72),
        ("pixel_values", "image_sizes"),
        with_breaks,
        ["[IMG_BREAK]", "[IMG_END]"],
        publish=publish_mistral3,
        explained=[
            ("*.img_break", only_ours(), "It skips the text's tensors, and so loses this one."),
            ("GGUF.tensor_count", lambda ours, theirs: ours == theirs + 1, "The same."),
        ],
    )


PROJECTORS["mistral3+ministral3"] = mistral3("mistral3+ministral3", 2, "silu")
PROJECTORS["mistral3+mistral"] = mistral3(
    "mistral3+mistral", 3, "gelu", multimodal_projector_bias=True
)

PROJECTORS["mistral3+mistral4"] = mistral3("mistral3+mistral4", 2, "silu")

# ---- Gemma 4 ----

GEMMA4 = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "head_dim": 16}
GEMMA4 |= {"num_attention_heads": 2, "num_key_value_heads": 2}
GEMMA4 |= {"patch_size": 4, "position_embedding_size": 64}
AUDIO = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
AUDIO |= {"output_proj_dims": 32, "subsampling_conv_channels": [8, 4]}
TYPE_KEY = [
    ("clip.projector_type", only_ours(), "llama.cpp reads either key."),
    ("clip.vision.projector_type", only_theirs, "The same."),
]
SOUND = [
    ("a.* mm.a.* clip.audio.* clip.has_audio_encoder", only_theirs, "We convert no audio tower."),
    ("GGUF.tensor_count general.size_label", lambda ours, theirs: True, "The same."),
]


def stir_buffers(model):
    for name, buffer in model.model.vision_tower.named_buffers():
        if name.endswith(("_min", "_max")):
            buffer.copy_((1 + torch.rand(())) * (1 if name.endswith("_max") else -1))
        elif name.startswith("std_"):
            buffer.normal_()


def gemma4(processor, settings, explained=(), **more):
    scale = ("*.scale_factor", only_ours(), "It leaves the usual one, whatever the model has.")
    return Projector(
        "gemma",
        {"text_config": DENSE} | settings,
        processor,
        {"patch_size": 4},
        picture(168, 240),
        ("pixel_values", "image_position_ids"),
        warnings=["--image-min-tokens 280 --image-max-tokens 280"],
        explained=[*TYPE_KEY, scale, *explained],
        **more,
    )


PROJECTORS["gemma4+clipped"] = gemma4(
    "Gemma4",
    {"vision_config": GEMMA4 | {"use_clipped_linears": True}, "audio_config": AUDIO},
    SOUND,
    stir=stir_buffers,
)
PROJECTORS["gemma4+standardised"] = gemma4(
    "Gemma4", {"vision_config": GEMMA4 | {"standardize": True}}, stir=stir_buffers
)
EMBEDDER = {"patch_size": 4, "mm_embed_dim": 32, "output_proj_dims": 32, "mm_posemb_size": 40}
PROJECTORS["gemma4_unified"] = gemma4(
    "Gemma4Unified",
    {"vision_config": EMBEDDER, "audio_config": {"audio_embed_dim": 32}},
    [*SOUND, ("clip.use_gelu", only_theirs, "There is no MLP.")],
    is_renamed=True,
)

# ---- Gemma 3n ----

CONFORMER = {"hidden_size": 32, "conf_num_hidden_layers": 1, "conf_num_attention_heads": 2}
CONFORMER |= {"sscp_conv_channel_size": [8, 4]}
# As the tower, whose width timm fixes.
AS_WIDE = {"hidden_size": 2048, "intermediate_size": 32, "num_hidden_layers": 2}
AS_WIDE |= {"num_kv_shared_layers": 0, "activation_sparsity_pattern": [0.95, 0.95]}


def is_f32(ours, _):
    return ours.dtype == np.float32 and ours.ndim == 4


def calm_convolutions(model):
    """So many random blocks would magnify any rounding."""
    for name, weight in model.model.vision_tower.named_parameters():
        if name.endswith(("query.proj.weight", "layer_scale.gamma")):
            weight.mul_(0.3)


PROJECTORS["gemma3n"] = Projector(
    "gemma",
    {"text_config": FAMILIES["gemma3n_text"].settings | AS_WIDE, "audio_config": CONFORMER}
    | {"vision_config": {"model_args": {"channel_multiplier": 0.05}}},
    "Siglip",
    {"size": {"height": 256, "width": 256}, "do_normalize": False},
    picture(256, 256),
    stir=calm_convolutions,
    # It does not know the audio tower's names in transformers 5.
    help_converter=lambda folder: rewrite_weights(
        folder, lambda old: {name: old[name] for name in old if "audio" not in name}
    ),
    warnings=["adds black borders"],
    explained=[
        *TYPE_KEY,
        *SOUND,
        (
            "*.layer_scale.gamma:form",
            lambda ours, theirs: np.array_equal(ours.ravel(), theirs),
            "It leaves a vector, which llama.cpp would take along a row of the picture.",
        ),
        ("v.blk.*.weight:form v.msfa.*:form", is_f32, "ggml has no convolution in BF16."),
    ],
)

# ---- Llama 4 ----

LLAMA4 = {"hidden_size": 32, "intermediate_size": 128, "num_hidden_layers": 3, "patch_size": 8}
LLAMA4 |= {"num_attention_heads": 2, "image_size": 48}
LLAMA4 |= dict.fromkeys(["projector_input_dim", "projector_output_dim", "vision_output_dim"], 96)


def llama4_features(model, inputs):
    """In llama.cpp's order, which is the transpose of the model's."""
    tokens = model.vision_model(inputs["pixel_values"].float()).last_hidden_state
    return model.multi_modal_projector(tokens).view(3, 3, -1).transpose(0, 1).flatten(0, 1)


PROJECTORS["llama4"] = Projector(
    "llama3",
    {"text_config": FAMILIES["llama4_text"].settings, "vision_config": LLAMA4},
    "Llama4",
    {"size": {"height": 48, "width": 48}},
    # Its processor computes in BF16, which has these two levels exactly.
    np.where(picture(48, 48) > 127, 255, 0).astype(np.uint8),
    features=llama4_features,
    options=("--allow=other-answers",),
    explained=[
        ("v.blk.*.ln2.*", only_ours(), "It takes the norm before the MLP for another."),
        ("v.blk.*.attn_post_norm.*", only_theirs, "The same."),
    ],
    warnings=["column by column", "at most 3 by 3"],
)

# ---- GLM ----

GLM = {"depth": 3, "hidden_size": 32, "intermediate_size": 96, "num_heads": 2}
GLM |= {"out_hidden_size": 64, "patch_size": 8, "image_size": 32, "rms_norm_eps": 0.01}
PROJECTORS["glm4v"] = Projector(
    "glm",
    FAMILIES["glm4v"].settings | {"vision_config": GLM},
    "Glm4v",
    COLOURS | {"patch_size": 8, "size": {"shortest_edge": 8 * 512, "longest_edge": 4096 * 512}},
    picture(48, 80),
    ("pixel_values", "image_grid_thw"),
    explained=[("*.feed_forward_length", lambda ours, _: ours == 64, "It has the merger's.")],
)
PROJECTORS["glm5_next"] = Projector(
    "glm",
    FAMILIES["glm5_next"].settings
    | {"vision_config": GLM | {"projection_intermediate_size": 160, "swiglu_limit": 0.75}},
    "Glm5Next",
    COLOURS | {"patch_size": 8, "min_image_tokens": 4, "max_image_tokens": 100},
    picture(48, 80),
    ("pixel_values", "image_grid_thw"),
)

# ---- Kimi K2.5 ----

MOONVIT = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3, "patch_size": 8}
MOONVIT |= {"num_attention_heads": 2, "pos_emb_height": 4, "pos_emb_width": 4}


def publish_kimi(folder):
    """With the names of the published code."""
    FAMILIES["kimi_k25"].publish(folder)

    def rename(name):
        return name.replace("model.mm_", "mm_").replace("encoder.patch_embed", "patch_embed")

    rewrite_weights(folder, lambda old: {rename(name): old[name] for name in old})
    tower = {("init_" if "pos" in key else "vt_") + key: MOONVIT[key] for key in MOONVIT}
    tower |= {"patch_size": tower.pop("vt_patch_size"), "merge_kernel_size": [2, 2]}
    rewrite_config(folder, lambda config: config.update(vision_config=tower))
    images = COLOURS | {"patch_size": 8, "in_patch_limit": 4000, "sample_fps": 2.0}
    (folder / "preprocessor_config.json").write_text(json.dumps({"media_proc_cfg": images}))


PROJECTORS["kimi_k25"] = Projector(
    "llama3",
    FAMILIES["kimi_k25"].settings | {"vision_config": MOONVIT},
    "Kimi_K25",
    COLOURS | {"patch_size": 8, "max_patches": 4000},
    picture(45, 75),
    ("pixel_values", "image_grid_thw"),
    publish=publish_kimi,
    # It reads the config through transformers, which does not know the published names.
    help_converter=lambda folder: rewrite_config(
        folder, lambda config: config["vision_config"].update(MOONVIT)
    ),
    is_renamed=True,
    explained=[("vision.pos_emb_*", only_theirs, "llama.cpp does not read these.")],
)

# ---- Muse Glimmer ----

MUSE = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 5, "patch_size": 8}
MUSE |= {"num_attention_heads": 2, "pos_emb_height": 8, "pos_emb_width": 8}


def muse_features(model, inputs):
    """Before their norm, which llama.cpp's text model applies."""
    model.model.perception_emb_norm = torch.nn.Identity()
    return features(model, inputs)


GELU_KEY = ("clip.use_gelu", only_ours(), "llama.cpp does not read it for this tower.")
PROJECTORS["muse_glimmer"] = Projector(
    "llama3",
    FAMILIES["muse_glimmer"].settings | {"vision_config": MUSE},
    "MuseGlimmer",
    COLOURS | {"patch_size": 8},
    picture(48, 64),
    ("pixel_values", "image_grid_thw"),
    muse_features,
    explained=[*TYPE_KEY, GELU_KEY],
)

# ---- Inkling 2 ----

INKLING = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "patch_size": 8}
INKLING |= {"mlp_ratio": 3.0, "posemb_grid_size": 4, "projection_hidden_dim": 96}
INKLING |= {"text_hidden_size": 64, "layer_norm_eps": 0.01, "projector_bias": True}
PROJECTORS["inkling2"] = Projector(
    FAMILIES["inkling2_text"].tokenizers[0],
    {"text_config": FAMILIES["inkling2_text"].settings, "vision_config": INKLING},
    "Inkling2",
    COLOURS | {"size": {"height": 16, "width": 16}},
    picture(45, 75),
    ("pixel_values", "image_grid_thw"),
    is_renamed=True,
    explained=[*TYPE_KEY, GELU_KEY],
)
