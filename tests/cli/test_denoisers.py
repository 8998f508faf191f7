"""A diffusion model's GGUF. tests/peers/test_denoisers.py has diffusers run some."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import codes, failure, floats, query, refusal, run, said, write_bytes_as

ROOT = "model.diffusion_model."
# Each tensor's shape, and its type under Q4_K_M.
FLUX = {
    "double_blocks.0.img_attn.proj.weight": ((4, 256), "Q4_K"),
    "double_blocks.0.img_attn.proj.bias": ((4,), "F32"),
    "double_blocks.0.img_attn.qkv.weight": ((12, 256), "Q5_K"),
    "single_blocks.0.linear2.weight": ((4, 96), "Q5_0"),
    "vector_in.in_layer.weight": ((4, 256), "F16"),
    "final_layer.linear.weight": ((4, 256), "F16"),
}


@pytest.fixture
def source(tmp_path):
    random = np.random.default_rng(0)
    tensors = {ROOT + name: random.normal(size=row[0]).astype("f2") for name, row in FLUX.items()}
    tensors["vae.decoder.bias"] = np.ones(3, "f2")
    save_file(tensors, tmp_path / "flux.safetensors", {"modelspec.license": "other"})
    return tmp_path / "flux.safetensors"


def test_only_the_blocks_of_the_denoiser_are_quantised(source, tmp_path):
    assert query("info", source)["family"] == "flux"
    result = query("convert", source, "-o", tmp_path / "m.gguf", "--quant=q4_k_m")
    assert "vae.decoder.bias" in said(result, "left-out") and "forced-type" in codes(result)
    types = {each["name"]: each["dtype"] for each in query("ls", tmp_path / "m.gguf")["tensors"]}
    assert types == {ROOT + name: row[1] for name, row in FLUX.items()}


def test_without_a_mix_nothing_is_lost(source, tmp_path):
    query("convert", source, "-o", tmp_path / "m.gguf")
    assert {each["dtype"] for each in query("ls", tmp_path / "m.gguf")["tensors"]} == {"F16", "F32"}
    assert query("meta", tmp_path / "m.gguf")["metadata"]["modelspec.license"] == "other"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--quant=iq2_m"], "does not decode IQ2_M"),
        (["--size=1MB"], "takes no --size"),
        (["--quant=q4_0", "--calibrate"], "takes no --calibrate"),
    ],
)
def test_what_its_readers_lack_is_refused(options, words, source, tmp_path):
    assert words in failure("convert", source, "-o", tmp_path / "m.gguf", *options, status=2)


# ---- Adapters. tests/peers/test_denoiser_adapters.py compares with diffusers. ----

RANDOM = np.random.default_rng(1)
DOWN, UP = RANDOM.normal(size=(2, 32)).astype("f4"), RANDOM.normal(size=(32, 2)).astype("f4")
QKV = ROOT + "double_blocks.0.img_attn.qkv"
MODULATION = ROOT + "final_layer.adaLN_modulation.1"
RESNET = ROOT + "output_blocks.3.0.emb_layers.1"
IN_PROJECTION = "conditioner.embedders.1.model.transformer.resblocks.0.attn.in_proj"


@pytest.fixture
def zeros(tmp_path):
    rows = {f"{ROOT}{name}": 32 for name in FLUX if name.endswith("weight")}
    rows |= {f"{QKV}.weight": 96, f"{MODULATION}.weight": 64, f"{IN_PROJECTION}_weight": 96}
    rows |= {f"{RESNET}.weight": 32, f"{ROOT}input_blocks.3.0.op.weight": 32}
    rows |= {f"{ROOT}middle_block.1.transformer_blocks.0.attn1.to_out.0.weight": 32}
    tensors = {name: np.zeros((count, 32), "f4") for name, count in rows.items()}
    save_file(tensors | {f"{QKV}.bias": np.zeros(96, "f4")}, tmp_path / "zeros.safetensors")
    return tmp_path / "zeros.safetensors"


def lora(tmp_path, tensors, header=None):
    metadata = header and {"lora_adapter_metadata": json.dumps(header)}
    save_file(tensors, tmp_path / "lora.safetensors", metadata)
    return ["--lora", tmp_path / "lora.safetensors"]


def factors(module, names=(".lora_down", ".lora_up"), up=UP):
    return {f"{module}{names[0]}.weight": DOWN, f"{module}{names[1]}.weight": up}


KEY = "transformer.transformer_blocks.0.attn.to_k"
PEFT = (".lora_A", ".lora_B")


@pytest.mark.parametrize(
    ("tensors", "header", "name", "first", "scale"),
    [
        (factors(KEY, PEFT), None, f"{QKV}.weight", 32, 1),
        (
            factors(KEY, PEFT),
            {"transformer.peft_type": "LORA", "transformer.r": 2, "transformer.lora_alpha": 6},
            f"{QKV}.weight",
            32,
            3,
        ),
        (
            factors("lora_te2_text_model_encoder_layers_0_self_attn_v_proj")
            | {"lora_te2_text_model_encoder_layers_0_self_attn_v_proj.alpha": np.array(1)},
            None,
            f"{IN_PROJECTION}_weight",
            64,
            0.5,
        ),
        (factors("unet.up_blocks.1.resnets.0.time_emb_proj"), None, f"{RESNET}.weight", 0, 1),
        (
            factors(
                "unet.mid_block.attentions.0.transformer_blocks.0.attn1.processor.to_out",
                ("_lora.down", "_lora.up"),
            ),
            None,
            f"{ROOT}middle_block.1.transformer_blocks.0.attn1.to_out.0.weight",
            0,
            1,
        ),
        (
            factors("transformer.norm_out.linear", up=np.concatenate([UP, 0 * UP])),
            None,
            f"{MODULATION}.weight",
            32,
            1,
        ),
        ({f"{KEY}.diff": UP @ DOWN}, None, f"{QKV}.weight", 32, 1),
    ],
)
def test_a_change_reaches_its_own_rows(tensors, header, name, first, scale, zeros, tmp_path):
    got = floats(zeros, name, *lora(tmp_path, tensors, header), "--lora-scale=2").reshape(-1, 32)
    want = np.zeros_like(got)
    want[first : first + 32] = 2 * scale * UP @ DOWN
    np.testing.assert_allclose(got, want, atol=1e-5)


def test_a_difference_of_a_bias(zeros, tmp_path):
    got = floats(zeros, f"{QKV}.bias", *lora(tmp_path, {f"{KEY}.diff_b": DOWN[0]}))
    assert np.array_equal(got, np.pad(DOWN[0], 32))


@pytest.mark.parametrize(
    ("tensors", "header", "words"),
    [
        (factors("lora_unet_double_blocks_7_img_attn_proj"), None, "no such module"),
        (factors("lora_te3_encoder_block_0_layer_0_SelfAttention_q"), None, "no such module"),
        (factors("lora_unet_double_blocks_0_img_attn_qkv"), None, "does not fit"),
        (factors(KEY) | {f"{KEY}.dora_scale": UP}, None, "kohya's DoRA"),
        ({f"{KEY}.lokr_w1": UP}, None, "LoKr"),
        ({f"{KEY}.lora_up.weight": UP}, None, "lacks a factor"),
        (factors(KEY, up=DOWN), None, "no product"),
        (factors(KEY) | {f"{KEY}.alpha": UP}, None, "not one number"),
        ({f"{KEY}.diff": UP}, None, "does not fit"),
        ({f"{RESNET}.diff_b": DOWN[0]}, None, "no bias"),
        (factors(KEY, PEFT), {"peft_type": "LORA", "r": 4}, "rank of 4"),
    ],
)
def test_an_adapter_that_does_not_fit_is_refused(tensors, header, words, zeros, tmp_path):
    assert words in failure("ls", zeros, *lora(tmp_path, tensors, header))


def test_a_change_that_an_output_loses_is_told(zeros, tmp_path):
    both = factors(KEY) | factors("lora_te2_text_model_encoder_layers_0_self_attn_q_proj")
    result = query(
        "convert", zeros, *lora(tmp_path, both), "-o", tmp_path / "m.gguf", "--quant=q8_0"
    )
    assert "in_proj_weight" in said(result, "partial-output")
    assert "lora_te2" in said(
        query("ls", tmp_path / "m.gguf", *lora(tmp_path, both)), "partial-output"
    )
    again = [
        "convert",
        tmp_path / "m.gguf",
        *lora(tmp_path, factors(KEY)),
        "-o",
        tmp_path / "n.gguf",
    ]
    assert "loses the adapter" in refusal("adapter-lost", *again, "--quant=q8_0")


def test_a_change_to_fp8_is_not_rounded_away(tmp_path):
    ones = {f"{QKV}.weight": ("F8_E4M3", [96, 32], b"\x38" * 96 * 32)}
    base = write_bytes_as(tmp_path / "fp8.safetensors", ones)
    adapter = lora(
        tmp_path, {"lora_unet_double_blocks_0_img_attn_qkv.diff": np.full((96, 32), 2**-6, "f4")}
    )
    run("convert", base, *adapter, "-o", tmp_path / "m.safetensors")
    assert set(floats(tmp_path / "m.safetensors", f"{QKV}.weight")) == {1 + 2**-6}
