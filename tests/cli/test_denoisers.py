"""A diffusion model's GGUF. tests/peers/test_denoisers.py has diffusers run some."""

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import codes, failure, query, said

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
