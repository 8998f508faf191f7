"""The inputs that the manual's examples name, each with the function that makes it."""

import shutil

import diffusers
import numpy as np
import torch.distributed.checkpoint as dcp
from lora import factors, write_adapter
from peers import hub
from peers.families import save_family
from peers.test_pipelines import components
from peers.tiny import edit_json
from PIL import Image, ImageDraw
from safetensors.numpy import save_file
from safetensors.torch import load_file
from support import ROOT, run

FLUX = ["double_blocks.0.img_attn.proj", "double_blocks.0.img_attn.qkv", "single_blocks.0.linear2"]
FLUX += ["vector_in.in_layer", "final_layer.linear"]


def adapter(path):
    changed = factors("model.layers.0.self_attn.q_proj", 576, 576)
    write_adapter(path, {name: values / 50 for name, values in changed.items()})


def checkpoint(path):
    source = ROOT / "examples" / "tiny-llama"
    shutil.copytree(source, path, ignore=shutil.ignore_patterns("*.safetensors"))
    dcp.save(load_file(source / "model.safetensors"), checkpoint_id=path, no_dist=True)


def flux(path):
    save_file({f"{name}.weight": np.eye(256, dtype="f2") for name in FLUX}, path)


def style(path):
    module, ones = f"lora_unet_{FLUX[0].replace('.', '_')}", np.ones((2, 256), "f2")
    save_file({f"{module}.lora_down.weight": ones, f"{module}.lora_up.weight": ones.T.copy()}, path)


def ollama_blob(path):
    """A Gemma 3 without the keys that Ollama's engine has built in."""
    source, file = save_family("gemma3_text", path.with_name("source")), path.with_suffix(".gguf")
    unset = [
        f"--unset=gemma3.{key}" for key in ["attention.layer_norm_rms_epsilon", "rope.freq_base"]
    ]
    run("convert", source, "-o", file, *unset, "--allow=missing-key")
    file.rename(path)


def small_pictures(path):
    """The published size would be seventeen tiles, and take a minute."""
    shutil.copytree(hub.fetch(hub.SMOLVLM), path)
    edit_json(path / "preprocessor_config.json", size={"longest_edge": 512})


def picture(path):
    image = Image.new("RGB", (512, 512), "white")
    ImageDraw.Draw(image).ellipse((96, 96, 416, 416), "red")
    image.save(path)


INPUTS = {
    "./model": lambda path: path.symlink_to(hub.fetch(hub.SMOLLM)),
    "./adapter": adapter,
    "./pipeline": lambda path: diffusers.StableDiffusionPipeline(**components()).save_pretrained(
        path
    ),
    "./all-MiniLM-L6-v2": lambda path: path.symlink_to(hub.fetch(hub.MINILM)),
    "./SmolVLM-256M-Instruct": small_pictures,
    "blob": ollama_blob,
    "checkpoint-500": checkpoint,
    "flux1-dev.safetensors": flux,
    "model.onnx": lambda path: shutil.copy(ROOT / "tests/corpus/onnx/nested/model.onnx", path),
    "picture.png": picture,
    "style.safetensors": style,
    "text.txt": lambda path: shutil.copy(ROOT / "src/models/eval/measurement.txt", path),
}


def make_inputs(folder, code):
    for name, make in INPUTS.items():
        if name in code or name == "./model":
            make(folder / name)
