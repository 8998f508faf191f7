"""Pipelines that diffusers saved open as one model, and convert to pipelines that it loads."""

import diffusers
import pytest
import torch
import transformers
from safetensors.torch import load_file
from support import query, run

BLOCKS = {
    "block_out_channels": (8,),
    "layers_per_block": 1,
    "down_block_types": ("CrossAttnDownBlock2D",),
    "cross_attention_dim": 8,
    "attention_head_dim": 2,
    "norm_num_groups": 4,
}


def components():
    torch.manual_seed(0)
    words = ["<|startoftext|>", "<|endoftext|>", "a</w>", "b</w>"]
    sizes = {"hidden_size": 8, "intermediate_size": 16, "num_attention_heads": 2}
    text = transformers.CLIPTextConfig(
        vocab_size=4, num_hidden_layers=1, bos_token_id=0, eos_token_id=1, pad_token_id=1, **sizes
    )
    return {
        "unet": diffusers.UNet2DConditionModel(
            sample_size=8, up_block_types=("CrossAttnUpBlock2D",), **BLOCKS
        ),
        "vae": diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=4),
        "text_encoder": transformers.CLIPTextModel(text),
        "tokenizer": transformers.CLIPTokenizer(
            {word: i for i, word in enumerate(words)}, [], model_max_length=8
        ),
        "scheduler": diffusers.DDIMScheduler(steps_offset=1, clip_sample=False, beta_end=0.01),
        "feature_extractor": transformers.CLIPImageProcessor(),
        "safety_checker": None,
        "requires_safety_checker": False,
    }


@pytest.fixture(scope="module")
def pipeline():
    return diffusers.StableDiffusionPipeline(**components())


def weights(pipeline):
    return {
        f"{name}.{key}": value
        for name, part in pipeline.components.items()
        if isinstance(part, torch.nn.Module)
        for key, value in part.state_dict().items()
    }


def picture(pipeline):
    generator = torch.Generator().manual_seed(1)
    return pipeline("a b", num_inference_steps=2, generator=generator, output_type="pt").images


@pytest.mark.parametrize(
    ("saving", "args"),
    [
        ({}, ["--max-shard-size=20kB"]),
        ({"safe_serialization": False}, []),
        ({"variant": "ema", "max_shard_size": "20KB"}, []),
    ],
)
def test_the_output_draws_the_same(pipeline, tmp_path, saving, args):
    pipeline.save_pretrained(tmp_path / "in", **saving)
    assert query("convert", tmp_path / "in", "-o", tmp_path / "out", *args)["warnings"] == []
    loaded = diffusers.DiffusionPipeline.from_pretrained(tmp_path / "out")
    torch.testing.assert_close(weights(loaded), weights(pipeline), rtol=0, atol=0)
    torch.testing.assert_close(picture(loaded), picture(pipeline))


def test_prefixes_casts_and_dropping(pipeline, tmp_path):
    pipeline.save_pretrained(tmp_path / "in")
    run("convert", tmp_path / "in", "-o", tmp_path / "all.safetensors")
    want = {
        f"{path.parent.name}.{key}": value
        for path in tmp_path.glob("in/*/*.safetensors")
        for key, value in load_file(path).items()
    }
    torch.testing.assert_close(load_file(tmp_path / "all.safetensors"), want, rtol=0, atol=0)

    run("convert", tmp_path / "in", "-o", tmp_path / "out", "--dtype=bf16", "--drop=text_encoder.*")
    loaded = diffusers.DiffusionPipeline.from_pretrained(tmp_path / "out", text_encoder=None)
    want = {k: v.bfloat16().float() for k, v in weights(pipeline).items() if k[:5] != "text_"}
    got = {k: v.float() for k, v in weights(loaded).items()}
    torch.testing.assert_close(got, want, rtol=0, atol=0)


def test_several_controlnets(tmp_path):
    parts = components()
    nets = [
        diffusers.ControlNetModel(conditioning_embedding_out_channels=(4,), **BLOCKS) for _ in "ab"
    ]
    made = diffusers.StableDiffusionControlNetPipeline(controlnet=nets, **parts)
    made.save_pretrained(tmp_path / "in")
    assert query("convert", tmp_path / "in", "-o", tmp_path / "out")["warnings"] == []
    loaded = diffusers.MultiControlNetModel.from_pretrained(str(tmp_path / "out/controlnet"))
    torch.testing.assert_close(loaded.state_dict(), made.controlnet.state_dict(), rtol=0, atol=0)
