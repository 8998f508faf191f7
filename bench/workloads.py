"""Generates the models that the benchmarks use. Each is made once, and kept under build/."""

import functools
import hashlib
import itertools
import json
import math
import shutil
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
import transformers
from harness import BUILD, PROGRAM, output_of
from packing import finish_gguf
from safetensors.torch import load_file, save_file

Spec = tuple[str, str, list[int]]
WIDTHS = {"F8_E4M3": 1, "BF16": 2, "F32": 4}


def workload(make: Callable[[Path], None]) -> Callable[[], Path]:
    @functools.cache
    def folder() -> Path:
        final = BUILD / "workloads" / make.__name__
        if not final.exists():
            unfinished = final.with_suffix(".tmp")
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir(parents=True)
            make(unfinished)
            unfinished.rename(final)
        return final

    return folder


def fp8_matrix(name: str, rows: int, columns: int) -> Iterator[Spec]:
    yield f"{name}.weight", "F8_E4M3", [rows, columns]
    yield f"{name}.weight_scale_inv", "F32", [-(-rows // 128), -(-columns // 128)]


def deepseek_mlp(name: str, inner: int) -> Iterator[Spec]:
    yield from fp8_matrix(f"{name}.gate_proj", inner, 7168)
    yield from fp8_matrix(f"{name}.up_proj", inner, 7168)
    yield from fp8_matrix(f"{name}.down_proj", 7168, inner)


def deepseek_tensors(experts: int) -> Iterator[Spec]:
    yield "model.embed_tokens.weight", "BF16", [129280, 7168]
    for number in range(61):
        layer = f"model.layers.{number}"
        yield from fp8_matrix(f"{layer}.self_attn.q_a_proj", 1536, 7168)
        yield from fp8_matrix(f"{layer}.self_attn.q_b_proj", 24576, 1536)
        yield from fp8_matrix(f"{layer}.self_attn.kv_a_proj_with_mqa", 576, 7168)
        yield from fp8_matrix(f"{layer}.self_attn.kv_b_proj", 32768, 512)
        yield from fp8_matrix(f"{layer}.self_attn.o_proj", 7168, 16384)
        yield f"{layer}.self_attn.q_a_layernorm.weight", "BF16", [1536]
        yield f"{layer}.self_attn.kv_a_layernorm.weight", "BF16", [512]
        if number < 3:
            yield from deepseek_mlp(f"{layer}.mlp", 18432)
        else:
            yield f"{layer}.mlp.gate.weight", "BF16", [256, 7168]
            yield f"{layer}.mlp.gate.e_score_correction_bias", "F32", [256]
            yield from deepseek_mlp(f"{layer}.mlp.shared_experts", 2048)
            for expert in range(experts):
                yield from deepseek_mlp(f"{layer}.mlp.experts.{expert}", 2048)
        yield f"{layer}.input_layernorm.weight", "BF16", [7168]
        yield f"{layer}.post_attention_layernorm.weight", "BF16", [7168]
    yield "model.norm.weight", "BF16", [7168]
    yield "lm_head.weight", "BF16", [129280, 7168]


def write_sparse(path: Path, specs: list[Spec]) -> None:
    """Writes a header in the order that safetensors uses, and leaves the data as a hole."""
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, dtype, shape in sorted(specs, key=lambda spec: (-WIDTHS[spec[1]], spec[0])):
        start, end = end, end + math.prod(shape) * WIDTHS[dtype]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(8 + len(text) + end)


def write_deepseek(folder: Path, experts: int) -> None:
    """DeepSeek-V3's tensors in 163 sparse shards, with an index."""
    specs = list(deepseek_tensors(experts))
    weight_map: dict[str, str] = {}
    for shard in range(163):
        file = f"model-{shard + 1:05}-of-000163.safetensors"
        share = specs[len(specs) * shard // 163 : len(specs) * (shard + 1) // 163]
        write_sparse(folder / file, share)
        weight_map |= {name: file for name, _, _ in share}
    index = json.dumps({"metadata": {}, "weight_map": weight_map}, indent=2, sort_keys=True)
    (folder / "model.safetensors.index.json").write_text(index)


@workload
def deepseek(folder: Path) -> None:
    write_deepseek(folder, 256)


@workload
def many_experts(folder: Path) -> None:
    write_deepseek(folder, 3732)


@workload
def quantised(folder: Path) -> None:
    """In each scheme, 16 layers of 4096 x 4096 in groups of 128."""
    torch.manual_seed(0)

    def words(rows: int, columns: int) -> torch.Tensor:
        return torch.randint(-(2**31), 2**31, (rows, columns), dtype=torch.int32)

    def layer(scheme: str) -> dict[str, torch.Tensor]:
        if scheme == "fp8":
            weight = torch.randn(4096, 4096).to(torch.float8_e4m3fn)
            return {"weight": weight, "weight_scale_inv": torch.rand(32, 32)}
        packed = words(4096, 512) if scheme == "awq" else words(512, 4096)
        return {"qweight": packed, "qzeros": words(32, 512), "scales": torch.rand(32, 4096).half()}

    settings = {
        "bits": 4,
        "group_size": 128,
        "checkpoint_format": "gptq_v2",
        "weight_block_size": [128, 128],
    }
    for scheme in ["gptq", "awq", "fp8"]:
        (folder / scheme).mkdir()
        tensors = {f"h.{i}.w.{k}": v for i in range(16) for k, v in layer(scheme).items()}
        save_file(tensors, folder / scheme / "model.safetensors")
        config = {"quantization_config": settings | {"quant_method": scheme}}
        (folder / scheme / "config.json").write_text(json.dumps(config))


@workload
def large_layers(folder: Path) -> None:
    """In each scheme, one layer of 28672 x 8192, and one with a quarter of those outputs."""
    torch.manual_seed(0)
    for scheme, outputs in itertools.product(["gptq", "awq"], [7168, 28672]):
        shape = (8192, outputs // 8) if scheme == "awq" else (1024, outputs)
        tensors = {
            "w.qweight": torch.randint(-(2**31), 2**31, shape, dtype=torch.int32),
            "w.qzeros": torch.randint(-(2**31), 2**31, (64, outputs // 8), dtype=torch.int32),
            "w.scales": torch.rand(64, outputs).half(),
        }
        place = folder / f"{scheme}-{outputs}"
        place.mkdir()
        save_file(tensors, place / "model.safetensors")
        settings = {"quant_method": scheme, "bits": 4, "group_size": 128}
        (place / "config.json").write_text(json.dumps({"quantization_config": settings}))


@workload
def transposed(folder: Path) -> None:
    """The same F16 values of 4096 x 128256, stored by rows and by columns."""
    values = np.random.default_rng(0).integers(0, 0x3C00, (4096, 128256), "u2").view("f2")
    torch.save({"w": torch.from_numpy(values)}, folder / "rows.pt")
    torch.save({"w": torch.from_numpy(values).T.contiguous().T}, folder / "columns.pt")


@workload
def deflated(folder: Path) -> None:
    values = np.random.default_rng(0).integers(0, 256, (32768, 1024)).astype("f4")
    np.savez_compressed(folder / "model.npz", w=values)


@workload
def llama(folder: Path) -> None:
    """TinyLlama's tensors, 2.2 GB of random BF16."""
    shapes = {"model.embed_tokens": [32000, 2048], "model.norm": [2048], "lm_head": [32000, 2048]}
    layer = {
        "input_layernorm": [2048],
        "post_attention_layernorm": [2048],
        "self_attn.q_proj": [2048, 2048],
        "self_attn.k_proj": [256, 2048],
        "self_attn.v_proj": [256, 2048],
        "self_attn.o_proj": [2048, 2048],
        "mlp.gate_proj": [5632, 2048],
        "mlp.up_proj": [5632, 2048],
        "mlp.down_proj": [2048, 5632],
    }
    shapes |= {
        f"model.layers.{i}.{name}": shape for i in range(22) for name, shape in layer.items()
    }
    torch.manual_seed(0)
    tensors = {
        f"{name}.weight": (torch.randn(shape) / 50).bfloat16() for name, shape in shapes.items()
    }
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    write_llama_config(folder, 22)


def write_llama_config(folder: Path, layers: int) -> None:
    sizes = {
        "hidden_size": 2048,
        "intermediate_size": 5632,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
    }
    config = {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "num_hidden_layers": layers,
    } | sizes
    (folder / "config.json").write_text(json.dumps(config))
    splitter = {"type": "ByteLevel", "add_prefix_space": False}
    model = {"vocab": {f"t{i}": i for i in range(32000)}, "merges": ["t 1"]}
    (folder / "tokenizer.json").write_text(json.dumps({"pre_tokenizer": splitter, "model": model}))


@workload
def llama_downloaded(folder: Path) -> None:
    """With the digest that the Hub's client leaves beside a download."""
    (folder / "model.safetensors").hardlink_to(llama() / "model.safetensors")
    with (folder / "model.safetensors").open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    notes = folder / ".cache/huggingface/download"
    notes.mkdir(parents=True)
    (notes / "model.safetensors.metadata").write_text(f"{'0' * 40}\n{digest}\n0\n")


@workload
def llama_gguf(folder: Path) -> None:
    """The 16-bit file that llama-quantize needs."""
    output_of(PROGRAM, "convert", llama(), "-o", folder / "model.gguf")


@workload
def llama_times_ten(folder: Path) -> None:
    """Ten times the bytes, in more layers, as a hole."""
    tensors = json.loads(output_of(PROGRAM, "ls", llama(), "--json"))["tensors"]
    specs = {
        tensor["name"].replace("layers.0.", f"layers.{layer}."): tensor["shape"]
        for tensor in tensors
        for layer in range(247)
    }
    write_sparse(
        folder / "model.safetensors", [(name, "BF16", shape) for name, shape in specs.items()]
    )
    write_llama_config(folder, 247)


def write_adapter(folder: Path, base: Path) -> None:
    """Of rank 16, on every linear layer."""
    torch.manual_seed(0)
    factors = {}
    for tensor in json.loads(output_of(PROGRAM, "ls", base, "--json"))["tensors"]:
        if tensor["name"].endswith("_proj.weight"):
            module = "base_model.model." + tensor["name"].removesuffix(".weight")
            factors[f"{module}.lora_A.weight"] = torch.randn(16, tensor["shape"][1]) / 50
            factors[f"{module}.lora_B.weight"] = torch.randn(tensor["shape"][0], 16) / 50
    save_file(factors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": 16, "lora_alpha": 32, "target_modules": ".*_proj"}
    (folder / "adapter_config.json").write_text(json.dumps(config))


@workload
def adapter(folder: Path) -> None:
    write_adapter(folder, llama())


@workload
def adapter_times_ten(folder: Path) -> None:
    write_adapter(folder, llama_times_ten())


@workload
def llama_tuned(folder: Path) -> None:
    tensors = load_file(llama() / "model.safetensors")
    save_file(
        {name: tensor * 1.01 for name, tensor in tensors.items()}, folder / "model.safetensors"
    )
    shutil.copy(llama() / "config.json", folder)


@workload
def llama_pt(folder: Path) -> None:
    tensors = load_file(llama() / "model.safetensors")
    torch.save({name: tensor.clone() for name, tensor in tensors.items()}, folder / "model.pt")


@workload
def large_vocabulary(folder: Path) -> None:
    """A GGUF with Llama 3's numbers of tokens, merges and tensors."""
    rng = np.random.default_rng(0)
    letters = "".join(map(chr, rng.integers(97, 123, 128_020)))
    tokens = [letters[at : at + size] for at, size in enumerate(rng.integers(2, 13, 128_000))]
    writer = gguf.GGUFWriter(folder / "model.gguf", "llama")
    writer.add_token_list(tokens)
    writer.add_token_types([1] * len(tokens))
    pairs = rng.integers(0, len(tokens), (280_000, 2))
    writer.add_token_merges([f"{tokens[a][:5]} {tokens[b][:5]}" for a, b in pairs])
    for number in range(291):
        writer.add_tensor(f"blk.{number // 9}.w{number % 9}.weight", np.zeros((8, 8), np.float32))
    finish_gguf(writer)


def save_random(folder: Path, kind: str, **settings: object) -> None:
    """As transformers saves it, in BF16, with GPT-2's tokenizer."""
    config = transformers.AutoConfig.for_model(kind, vocab_size=50304, **settings)
    loader: Any = transformers.AutoModelForCausalLM
    with torch.device("meta"):
        model = loader.from_config(config, dtype=torch.bfloat16)
    torch.manual_seed(0)
    for weight in model.to_empty(device="cpu").parameters():
        weight.data.copy_(torch.randn(weight.shape) / 50)
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained("openai-community/gpt2").save_pretrained(folder)


HEADS = {"hidden_size": 2048, "num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 128}


@workload
def dense(folder: Path) -> None:
    save_random(folder, "llama", num_hidden_layers=18, intermediate_size=5632, **HEADS)


@workload
def wide_layers(folder: Path) -> None:
    """Two layers of Llama 3 70B's shapes."""
    sizes = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 2}
    save_random(folder, "llama", num_attention_heads=64, num_key_value_heads=8, **sizes)


@workload
def experts(folder: Path) -> None:
    sizes = {"num_hidden_layers": 5, "num_experts": 32, "moe_intermediate_size": 768}
    save_random(folder, "qwen3_moe", norm_topk_prob=True, **sizes, **HEADS)


@workload
def hybrid(folder: Path) -> None:
    rope = {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25}
    sizes = {"num_hidden_layers": 12, "intermediate_size": 6144}
    save_random(folder, "qwen3_5_text", rope_parameters=rope, **sizes, **HEADS)


@workload
def measured_layers(folder: Path) -> None:
    """Two layers of the 2.2 GB model, and an importance matrix of random values for them."""
    output_of(PROGRAM, "convert", llama(), "-o", folder / "model.gguf", "--layers=0-1")
    rng = np.random.default_rng(0)
    writer = gguf.GGUFWriter(folder / "imatrix.gguf", "")
    writer.add_type("imatrix")
    writer.add_array("imatrix.datasets", ["none"])
    writer.add_uint32("imatrix.chunk_count", 1)
    writer.add_uint32("imatrix.chunk_size", 1)
    for tensor in gguf.GGUFReader(folder / "model.gguf").tensors:
        if len(tensor.shape) == 2:
            sums = rng.lognormal(size=(1, int(tensor.shape[0]))).astype(np.float32)
            writer.add_tensor(f"{tensor.name}.in_sum2", sums)
            writer.add_tensor(f"{tensor.name}.counts", np.ones((1, 1), np.float32))
    finish_gguf(writer)
