"""GGUFs of small random diffusion models, as diffusers loads and runs them."""

import diffusers
import gguf
import pytest
import torch
from safetensors.torch import save_file
from support import query, run

WIDTH = {"attention_head_dim": 128, "num_attention_heads": 2}
TEXT = {"encoder_hidden_states": (1, 5, 32)}
POOLED = TEXT | {"pooled_projections": (1, 32)}
JOINT = WIDTH | {"num_layers": 2, "joint_attention_dim": 32}
# The class, its settings, the shapes of its random inputs, and its other inputs.
MODELS = {
    "flux": (
        diffusers.FluxTransformer2DModel,
        JOINT | {"num_single_layers": 1, "pooled_projection_dim": 32},
        POOLED | {"hidden_states": (1, 4, 64), "img_ids": (4, 3), "txt_ids": (5, 3)},
        {},
    ),
    "sd3": (
        diffusers.SD3Transformer2DModel,
        JOINT
        | {"caption_projection_dim": 256, "pooled_projection_dim": 32, "pos_embed_max_size": 8},
        POOLED | {"hidden_states": (1, 16, 4, 4)},
        {},
    ),
    "sdxl": (
        diffusers.UNet2DConditionModel,
        {
            "block_out_channels": (32, 64),
            "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D"),
            "up_block_types": ("CrossAttnUpBlock2D", "UpBlock2D"),
            "layers_per_block": 2,
            "transformer_layers_per_block": 2,
            "cross_attention_dim": 32,
            "use_linear_projection": True,
            "addition_embed_type": "text_time",
            "addition_time_embed_dim": 8,
            "projection_class_embeddings_input_dim": 80,
        },
        TEXT | {"sample": (1, 4, 8, 8)},
        {"added_cond_kwargs": {"text_embeds": torch.ones(1, 32), "time_ids": torch.ones(1, 6)}},
    ),
    "wan": (
        diffusers.WanTransformer3DModel,
        WIDTH | {"num_layers": 2, "text_dim": 32, "ffn_dim": 256},
        TEXT | {"hidden_states": (1, 16, 2, 4, 4)},
        {},
    ),
    "qwen_image": (
        diffusers.QwenImageTransformer2DModel,
        JOINT,
        TEXT | {"hidden_states": (1, 4, 64)},
        {"img_shapes": [(1, 2, 2)]},
    ),
}
# From diffusers' names to those of Wan's makers.
WAN = {
    "condition_embedder.time_embedder.linear_1": "time_embedding.0",
    "condition_embedder.time_embedder.linear_2": "time_embedding.2",
    "condition_embedder.text_embedder.linear_1": "text_embedding.0",
    "condition_embedder.text_embedder.linear_2": "text_embedding.2",
    "condition_embedder.time_proj": "time_projection.1",
    ".scale_shift_table": ".modulation",
    "scale_shift_table": "head.modulation",
    "proj_out": "head.head",
    "attn1": "self_attn",
    "attn2": "cross_attn",
    "to_out.0": "o",
    ".to_": ".",
    "ffn.net.0.proj": "ffn.0",
    "ffn.net.2": "ffn.2",
    ".norm2": ".norm3",
}


def saved(name, folder):
    torch.manual_seed(0)
    model = MODELS[name][0](**MODELS[name][1]).eval()
    for weight in model.parameters():
        weight.data = weight.data.bfloat16().float()
    model.save_pretrained(folder)
    return model


def output_of(name, model):
    torch.manual_seed(1)
    inputs = {key: torch.randn(shape) for key, shape in MODELS[name][2].items()}
    with torch.no_grad():
        return model(**inputs, **MODELS[name][3], timestep=torch.tensor([0.5]))[0]


def distance_of(name, file, folder, want):
    settings = diffusers.GGUFQuantizationConfig(compute_dtype=torch.float32)
    model = MODELS[name][0].from_single_file(
        str(file), config=str(folder), quantization_config=settings
    )
    return (output_of(name, model) - want).norm() / want.norm()


@pytest.mark.parametrize("name", MODELS)
def test_diffusers_gives_the_sources_output_within_the_rounding(name, tmp_path):
    folder = tmp_path / "model"
    want = output_of(name, saved(name, folder))
    assert query("info", folder)["family"] == name
    run("convert", folder, "-o", tmp_path / "{quant}.gguf", "--quant=bf16,q8_0,q4_k_m")
    exact, fine, coarse = (
        distance_of(name, tmp_path / f"{mix}.gguf", folder, want)
        for mix in ["bf16", "q8_0", "q4_k_m"]
    )
    assert exact < 1e-5 < fine < 0.01 and fine < coarse < 0.1
    file = gguf.GGUFReader(tmp_path / "q4_k_m.gguf")
    assert file.get_field("general.architecture").contents() == name
    for tensor in file.tensors:
        is_in_block = len(tensor.shape) == 2 and "blocks." in tensor.name
        assert is_in_block or tensor.tensor_type.name == "F32", tensor.name


def test_a_single_file_with_its_makers_names_and_a_vae(tmp_path):
    model, tensors = saved("wan", tmp_path / "model"), {"vae.conv.weight": torch.ones(2, 2)}
    for name, tensor in model.state_dict().items():
        for theirs, makers in WAN.items():
            name = name.replace(theirs, makers)
        tensors[f"model.diffusion_model.{name}"] = tensor
    save_file(tensors, tmp_path / "wan.safetensors")
    run("convert", tmp_path / "wan.safetensors", "-o", tmp_path / "m.gguf", "--quant=q8_0")
    assert (
        distance_of("wan", tmp_path / "m.gguf", tmp_path / "model", output_of("wan", model)) < 0.01
    )
