"""Runs the fuzz targets, seeded from the tests' files: drive.py BUILD [SECONDS [TARGET...]]

With no time, each makes a fixed number of runs from a fixed seed. What they find stays in BUILD.
"""

import os
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parent.parent
LARGEST = 32_000
# Each of these is seeded from the checkpoints of one kind.
DISTRIBUTED = {
    "dcp": "dcp-*/*",
    "dcp_safetensors": "safe/*",
    "fsdp": "ranks-*/*",
    "zero2": "zero-2/*/*",
    "zero3": "zero-3/*/*",
}
TARGETS = [
    "adapter",
    "denoiser",
    "json",
    "safetensors",
    "index",
    "gguf",
    "ggml",
    "zip",
    "pickle",
    "npy",
    "onnx",
    "pipeline",
    "tokenizers",
    "encoding",
    "ranks",
    "card",
    "quantisation",
    "schemes",
    "sidecars",
    "imatrix",
    "references",
    "ini",
    *DISTRIBUTED,
]
MARKS = [
    (8, b"{", "safetensors"),
    (2, b"gg", "ggml"),
    (0, b"GGUF", "gguf"),
    (0, b"PK", "zip"),
    (0, b"\x93NUMPY", "npy"),
    (0, b"\x80\x02", "pickle"),
    (0, b"\x08", "onnx"),
    (0, b"---", "card"),
    (0, b"\x80\x05", "pickle"),
    (0, b"\n", "tokenizers"),
]

SIDECARS = [
    b'{"eos_token_id": [1, 2], "do_sample": true, "temperature": 0.6, "top_k": 20}',
    b'{"eos_token": {"content": "</s>"}, "additional_special_tokens": ["<s>"]}',
    b'{"<pad>": 3}',
    b'{"chat_template": [{"name": "default", "template": "{{ messages }}"}]}',
    b'[{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]',
]

# The modules of a diffusion model, and one that an adapter changes.
DENOISERS = [
    ("double_blocks.0.img_attn.proj vector_in.in_layer", "lora_unet_double_blocks_0_img_attn_proj"),
    (
        "double_blocks.0.img_attn.proj vector_in.in_layer",
        "transformer.transformer_blocks.0.attn.to_out.0",
    ),
    (
        "input_blocks.3.0.op output_blocks.3.0.emb_layers.1",
        "unet.up_blocks.1.resnets.0.time_emb_proj",
    ),
    (
        "joint_blocks.0.x_block.attn.proj joint_blocks.0.x_block.attn.qkv",
        "transformer.transformer_blocks.0.attn.to_k",
    ),
    ("blocks.0.self_attn.q head.head", "diffusion_model.blocks.0.self_attn.q"),
]


def target_of(name: str, content: bytes) -> str | None:
    if content in SIDECARS:
        return "sidecars"
    if name in ["references", "ini", "encoding", "denoiser"]:
        return name
    if name == "quantised":
        return "schemes"
    if name.startswith("adapter_"):
        return "adapter"
    if name in ["tekken.json", "tiktoken.model"]:
        return "ranks"
    if name == "config.json" and b"quantization_config" in content:
        return "quantisation"
    if name == "model_index.json":
        return "pipeline"
    if name.endswith(".dat"):
        return "imatrix"
    if name.endswith(".json"):
        return "index" if ".index." in name else "tokenizers" if "token" in name else "json"
    return next((target for at, mark, target in MARKS if content.startswith(mark, at)), None)


def seeds() -> Iterator[tuple[str, bytes]]:
    yield from (("", content) for content in SIDECARS)
    source = b'{"size": 9, "url": "a", "etag": "b", "xxh64": "%016d", "ranges": [[0, 9]]}' % 0
    yield "references", b'{"version": 1, "refs": {"a/c": ["a", 8, 1]}, "sources": [%b]}' % source
    yield "ini", b"[profile a] # b\nregion: c ; d\ns3 =\n  addressing_style = path\r\n[default]\n"
    sample = "It's 1234 <s>  caf\u00e9e\u0301\r\n\t\u4f60\uac01\ufb01 [MASK]".encode()
    yield "encoding", sample
    for path in sorted((ROOT / "tests/models").glob("*/tokenizer.json")):
        yield "encoding", path.read_bytes() + b"\0" + sample
    for modules, changed in DENOISERS:
        base = "\n".join(f"model.diffusion_model.{each}.weight" for each in modules.split())
        for ends in ["lora_down.weight lora_up.weight alpha", "lora_A.weight lora_B.weight"]:
            adapter = "\n".join(f"{changed}.{end}" for end in ends.split())
            config = '\n{"transformer.r": 6, "transformer.lora_alpha": 2}' * ("_A" in ends)
            yield "denoiser", f"{base}\0{adapter}{config}".encode()
    yield "model_index.json", b'{"unet": ["a", "MultiNet"], "text_encoder": ["b", "Encoder"]}'
    for case in sorted((ROOT / "tests/corpus/quantised").iterdir()):
        parts = [(case / name).read_bytes() for name in ["config.json", "model.safetensors"]]
        yield "quantised", b"\0".join(parts)
    for folder in ["tests/corpus", "tests/models"]:
        for path in sorted((ROOT / folder).rglob("*")):
            if not path.is_file() or path.name == "case.json" or "distributed" in path.parts[-4:]:
                continue
            yield path.name, path.read_bytes()
            if zipfile.is_zipfile(path):
                with zipfile.ZipFile(path) as archive:
                    yield from ((name, archive.read(name)) for name in archive.namelist())


def fuzz(build: Path, target: str, seconds: str | None) -> bool:
    # An input of sidecars is tried as each of five files.
    runs = 300 if target == "sidecars" else 1500
    length = [f"-max_total_time={seconds}"] if seconds else [f"-runs={runs}", "-seed=1"]
    options = [
        *length,
        f"-max_len={LARGEST}",
        "-timeout=20",
        "-malloc_limit_mb=256",
        f"-artifact_prefix={build}/{target}-",
    ]
    folders = [build / "found" / target] if seconds else []
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    folders.append(build / "seeds" / target)
    done = subprocess.run(
        [build / "fuzz/fuzzer", *options, *folders],
        env=os.environ | {"FUZZ_TARGET": target},
        capture_output=True,
        text=True,
        errors="replace",
    )
    lines = done.stderr.splitlines()
    print(f"{target}:", "\n".join(lines[-60:] if done.returncode else lines[-1:]), flush=True)
    return not done.returncode


def main(folder: str, seconds: str | None = None, *targets: str) -> None:
    build = Path(folder)
    for number, (name, content) in enumerate(seeds()):
        if target := target_of(name, content):
            (build / "seeds" / target).mkdir(parents=True, exist_ok=True)
            (build / "seeds" / target / str(number)).write_bytes(content)
    for target, glob in DISTRIBUTED.items():
        (build / "seeds" / target).mkdir(parents=True, exist_ok=True)
        for number, path in enumerate(sorted((ROOT / "tests/models/distributed").glob(glob))):
            (build / "seeds" / target / str(number)).write_bytes(path.read_bytes())
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = list(pool.map(lambda target: fuzz(build, target, seconds), targets or TARGETS))
    print(f"{sum(passed)} passed, {len(passed) - sum(passed)} failed")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main(*sys.argv[1:])
