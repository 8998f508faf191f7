"""LoRAs of small random diffusion models. diffusers reads the same files, and is the judge."""

import copy
import inspect
import re

import diffusers
import peft
import pytest
import torch
import transformers
from diffusers.loaders import lora_conversion_utils, single_file_utils
from peers.test_denoisers import MODELS, WAN, distance_of, output_of, saved
from peft.utils import get_peft_model_state_dict
from safetensors.torch import load_file, save_file
from support import query, run, said

PIPELINES = {
    "flux": diffusers.FluxPipeline,
    "sd3": diffusers.StableDiffusion3Pipeline,
    "sdxl": diffusers.StableDiffusionXLPipeline,
    "wan": diffusers.WanPipeline,
    "qwen_image": diffusers.QwenImagePipeline,
}
ROOT = "model.diffusion_model."


def component_of(name):
    return "unet" if name == "sdxl" else "transformer"


def adapted_by_diffusers(name, model, file):
    model, pipeline = copy.deepcopy(model), PIPELINES[name]
    options = {"unet_config": model.config} if name == "sdxl" else {}
    tensors, *alphas, config = pipeline.lora_state_dict(
        str(file), return_lora_metadata=True, **options
    )
    alphas = {"network_alphas": alphas[0]} if alphas else {}
    model.load_lora_adapter(tensors, prefix=component_of(name), metadata=config, **alphas)
    model.fuse_lora()
    model.unload_lora()
    return model


def train(model, **settings):
    """A copy with random factors on every linear layer and convolution that PEFT takes."""
    model = copy.deepcopy(model)
    kinds = (torch.nn.Linear, torch.nn.Conv2d)
    modules = [name for name, module in model.named_modules() if isinstance(module, kinds)]
    model.add_adapter(peft.LoraConfig(target_modules=modules, init_lora_weights=False, **settings))
    return model


def save_as_diffusers(name, model, folder, has_config=True):
    component = component_of(name)
    options = {f"{component}_lora_layers": get_peft_model_state_dict(model)}
    if has_config:
        options[f"{component}_lora_adapter_metadata"] = model.peft_config["default"].to_dict()
    PIPELINES[name].save_lora_weights(folder, **options)
    return folder / "pytorch_lora_weights.safetensors"


def as_kohya(weights, prefix):
    """Random factors for the matrices and convolutions, with a rank for each.

    For a UNet, diffusers loses an alpha that differs from the rest.
    """
    tensors = {}
    for number, (name, weight) in enumerate(weights.items()):
        if name.endswith(".weight") and weight.ndim in (2, 4):
            module, rank = prefix + name.removesuffix(".weight").replace(".", "_"), 2 + number % 3
            tensors[f"{module}.lora_down.weight"] = torch.randn(rank, *weight.shape[1:]) / 10
            up = (len(weight), rank, 1, 1)[: weight.ndim]
            tensors[f"{module}.lora_up.weight"] = torch.randn(up) / 10
            tensors[f"{module}.alpha"] = torch.tensor(1.5, dtype=torch.float16)
    return tensors


def assert_equal(got, want, before):
    assert got.keys() == want.keys()
    for name in want:
        torch.testing.assert_close(got[name], want[name], atol=2e-6, rtol=1e-5, msg=name)
    assert sum(not torch.equal(want[name], before[name]) for name in want) > 10


def merged(source, adapter, tmp_path, *options):
    run(
        "convert",
        source,
        "--lora",
        adapter,
        "-o",
        tmp_path / "merged.safetensors",
        "--force",
        *options,
    )
    return load_file(tmp_path / "merged.safetensors")


@pytest.mark.parametrize("name", MODELS)
def test_a_merged_and_quantised_model_gives_diffusers_output(name, tmp_path):
    folder = tmp_path / "model"
    model = saved(name, folder)
    trained = train(model, r=4, lora_alpha=2, rank_pattern={"to_k": 2}, alpha_pattern={"to_v": 6})
    file = save_as_diffusers(name, trained, tmp_path / "lora")
    want = adapted_by_diffusers(name, model, file)
    assert_equal(merged(folder, file.parent, tmp_path), want.state_dict(), model.state_dict())
    run("convert", folder, "--lora", file, "-o", tmp_path / "m.gguf", "--quant=q8_0")
    answer = output_of(name, want)
    assert distance_of(name, tmp_path / "m.gguf", folder, answer) < 0.015
    assert (output_of(name, model) - answer).norm() / answer.norm() > 0.1


@pytest.mark.parametrize(("settings", "has_config"), [({}, False), ({"use_dora": True}, True)])
def test_without_a_config_and_with_dora(settings, has_config, tmp_path):
    model = saved("flux", tmp_path / "model")
    trained = train(model, r=4, lora_alpha=12, **settings)
    file = save_as_diffusers("flux", trained, tmp_path / "lora", has_config)
    want = adapted_by_diffusers("flux", model, file).state_dict()
    assert_equal(merged(tmp_path / "model", file, tmp_path), want, model.state_dict())


# ---- The makers' names. diffusers' own converters check what these functions give. ----


def flux_of_makers(width):
    shapes = {"img_in": (width, 64), "txt_in": (width, 32), "final_layer.linear": (64, width)}
    shapes["final_layer.adaLN_modulation.1"] = (2 * width, width)
    for embedder, inputs in [("time_in", 256), ("vector_in", 32)]:
        shapes |= {f"{embedder}.in_layer": (width, inputs), f"{embedder}.out_layer": (width, width)}
    block = {
        "mod.lin": (6, 1),
        "attn.qkv": (3, 1),
        "attn.proj": (1, 1),
        "mlp.0": (4, 1),
        "mlp.2": (1, 4),
    }
    blocks = {
        f"double_blocks.{number}.{stream}_{module}": shape
        for number in range(2)
        for stream in ["img", "txt"]
        for module, shape in block.items()
    }
    single = {"linear1": (7, 1), "linear2": (1, 5), "modulation.lin": (3, 1)}
    blocks |= {f"single_blocks.0.{module}": shape for module, shape in single.items()}
    tensors = linear_layers(shapes, blocks, width)
    for module in [*filter(re.compile(".*attn.qkv").match, blocks), "single_blocks.0.qkv"]:
        for norm in ["query", "key"]:
            tensors[module.replace("qkv", f"norm.{norm}_norm.scale")] = torch.ones(128)
    return tensors


def sd3_of_makers(width):
    shapes = {"context_embedder": (width, 32), "final_layer.linear": (64, width)}
    shapes["final_layer.adaLN_modulation.1"] = (2 * width, width)
    for embedder, inputs in [("t_embedder", 256), ("y_embedder", 32)]:
        shapes |= {f"{embedder}.mlp.0": (width, inputs), f"{embedder}.mlp.2": (width, width)}
    last = {"adaLN_modulation.1": (2, 1), "attn.qkv": (3, 1)}
    block = last | {
        "adaLN_modulation.1": (6, 1),
        "attn.proj": (1, 1),
        "mlp.fc1": (4, 1),
        "mlp.fc2": (1, 4),
    }
    streams = {"0.x": block, "0.context": block, "1.x": block, "1.context": last}
    blocks = {
        f"joint_blocks.{stream}_block.{module}": shape
        for stream, modules in streams.items()
        for module, shape in modules.items()
    }
    return linear_layers(shapes, blocks, width) | {
        "pos_embed": torch.randn(1, 64, width),
        "x_embedder.proj.weight": torch.randn(width, 16, 2, 2) / 10,
        "x_embedder.proj.bias": torch.zeros(width),
    }


def linear_layers(shapes, blocks, width):
    shapes = shapes | {
        name: (rows * width, columns * width) for name, (rows, columns) in blocks.items()
    }
    return {
        f"{name}.{kind}": torch.randn(shape[:rank]) / shape[1] ** 0.5
        for name, shape in shapes.items()
        for kind, rank in [("weight", 2), ("bias", 1)]
    }


def renamed(tensors, *tables):
    def rename(name):
        for table in tables:
            for old, new in table.items():
                name = name.replace(old, new)
        return name

    return {rename(name): tensor for name, tensor in tensors.items()}


UNET = {
    "conv_in": "input_blocks.0.0",
    "down_blocks.0.downsamplers.0.conv": "input_blocks.3.0.op",
    **{
        f"down_blocks.{number // 3}.{kind}.{number % 3}": f"input_blocks.{number + 1}.{place}"
        for number in range(5)
        for place, kind in enumerate(["resnets", "attentions"])
    },
    "mid_block.resnets.0": "middle_block.0",
    "mid_block.attentions.0": "middle_block.1",
    "mid_block.resnets.1": "middle_block.2",
    "up_blocks.0.upsamplers.0": "output_blocks.2.2",
    **{
        f"up_blocks.{number // 3}.{kind}.{number % 3}": f"output_blocks.{number}.{place}"
        for number in range(6)
        for place, kind in enumerate(["resnets", "attentions"])
    },
    "conv_norm_out": "out.0",
    "conv_out": "out.2",
    "time_embedding.linear_1": "time_embed.0",
    "time_embedding.linear_2": "time_embed.2",
    "add_embedding.linear_1": "label_emb.0.0",
    "add_embedding.linear_2": "label_emb.0.2",
}
RESNET = {
    "norm1": "in_layers.0",
    "conv1": "in_layers.2",
    "time_emb_proj": "emb_layers.1",
    "norm2": "out_layers.0",
    "conv2": "out_layers.3",
    "conv_shortcut": "skip_connection",
}


def of_makers(name, model):
    weights = model.state_dict()
    if name == "sdxl":
        resnets = {key: weights.pop(key) for key in list(weights) if "resnets" in key}
        return renamed(weights, UNET) | renamed(resnets, RESNET, UNET)
    if name == "wan":
        return renamed(weights, WAN)
    return {"flux": flux_of_makers, "sd3": sd3_of_makers}[name](256)


@pytest.fixture
def narrow_flux(monkeypatch):
    """diffusers' converters know only the published width of FLUX."""
    split = torch.split

    def narrowly(tensor, sizes, dim=0):
        is_fused = not isinstance(sizes, int) and sizes[0] == 3072
        return split(tensor, [size // 12 for size in sizes] if is_fused else sizes, dim)

    monkeypatch.setattr(torch, "split", narrowly)
    convert = lora_conversion_utils._convert_kohya_flux_lora_to_diffusers
    widths = {(3072, 3072, 3072, 12288): (256, 256, 256, 1024)}

    def narrowed(code):
        each = [narrowed(c) if inspect.iscode(c) else widths.get(c, c) for c in code.co_consts]
        return code.replace(co_consts=tuple(each))

    monkeypatch.setattr(convert, "__code__", narrowed(convert.__code__))


def to_diffusers(name, model, tensors):
    convert = {
        "flux": single_file_utils.convert_flux_transformer_checkpoint_to_diffusers,
        "sd3": single_file_utils.convert_sd3_transformer_checkpoint_to_diffusers,
        "sdxl": single_file_utils.convert_ldm_unet_checkpoint,
        "wan": single_file_utils.convert_wan_transformer_to_diffusers,
    }[name]
    return convert(dict(tensors), config=model.config)


def single_file(name, tmp_path):
    """A model with the weights of a single file, saved both ways, and that file's tensors."""
    model = saved(name, tmp_path / "model")
    tensors = {ROOT + key: value for key, value in of_makers(name, model).items()}
    model.load_state_dict(to_diffusers(name, model, tensors))
    model.save_pretrained(tmp_path / "model")
    save_file(tensors, tmp_path / "single.safetensors")
    return model, tensors


@pytest.mark.parametrize("name", ["flux", "sd3", "sdxl", "wan"])
def test_diffusers_adapter_in_a_single_file(name, tmp_path, narrow_flux):
    model, _ = single_file(name, tmp_path)
    file = save_as_diffusers(name, train(model, r=4, lora_alpha=2), tmp_path / "lora")
    want = adapted_by_diffusers(name, model, file)
    got = to_diffusers(name, model, merged(tmp_path / "single.safetensors", file, tmp_path))
    assert_equal(got, want.state_dict(), model.state_dict())
    run(
        "convert",
        tmp_path / "single.safetensors",
        "--lora",
        file,
        "-o",
        tmp_path / "m.gguf",
        "--quant=q8_0",
    )
    assert distance_of(name, tmp_path / "m.gguf", tmp_path / "model", output_of(name, want)) < 0.015


@pytest.mark.parametrize("name", ["flux", "sdxl", "wan"])
def test_kohyas_adapter_in_a_single_file_and_in_a_folder(name, tmp_path, narrow_flux):
    model, tensors = single_file(name, tmp_path)
    # What diffusers reads of it.
    modules = {
        "flux": ".*_blocks.*",
        "sdxl": r".*(blocks\.[1-9]|output_|middle_).*",
        "wan": r"blocks\..*",
    }
    weights = {key.removeprefix(ROOT): value for key, value in tensors.items()}
    weights = {key: value for key, value in weights.items() if re.fullmatch(modules[name], key)}
    file = tmp_path / "kohya.safetensors"
    save_file(as_kohya(weights, "lora_unet_"), file)
    want = adapted_by_diffusers(name, model, file).state_dict()
    assert_equal(merged(tmp_path / "model", file, tmp_path), want, model.state_dict())
    got = to_diffusers(name, model, merged(tmp_path / "single.safetensors", file, tmp_path))
    assert_equal(got, want, model.state_dict())


def test_a_pipelines_text_encoders(tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.CLIPTextConfig(**sizes, num_hidden_layers=2, vocab_size=64)
    pipeline = diffusers.StableDiffusionXLPipeline(
        vae=None,
        tokenizer=None,
        tokenizer_2=None,
        scheduler=diffusers.EulerDiscreteScheduler(),
        text_encoder=transformers.CLIPTextModel(config),
        text_encoder_2=transformers.CLIPTextModelWithProjection(config),
        unet=saved("sdxl", tmp_path / "unet"),
    )
    pipeline.save_pretrained(tmp_path / "pipeline")
    prefixes = {
        "unet": "lora_unet_",
        "text_encoder": "lora_te1_text_model_",
        "text_encoder_2": "lora_te2_text_model_",
    }
    tensors, before = {}, {}
    for component, prefix in prefixes.items():
        before[component] = copy.deepcopy(getattr(pipeline, component).state_dict())
        weights = of_makers("sdxl", pipeline.unet) if component == "unet" else before[component]
        weights = {
            key.removeprefix("text_model."): value
            for key, value in weights.items()
            if re.search("attn|mlp", key)
        }
        tensors |= as_kohya(weights, prefix)
    file = tmp_path / "kohya.safetensors"
    save_file(tensors, file)
    run("convert", tmp_path / "pipeline", "--lora", file, "-o", f"{tmp_path}/merged/")
    pipeline.load_lora_weights(file)
    pipeline.fuse_lora()
    pipeline.unload_lora_weights()
    for component in prefixes:
        want = getattr(pipeline, component)
        got = type(want).from_pretrained(tmp_path / "merged" / component)
        assert_equal(got.state_dict(), want.state_dict(), before[component])
    alone = query("ls", tmp_path / "pipeline", "--root=text_encoder_2", "--lora", file)
    assert "Merge it into that component too" in said(alone, "partial-output")
