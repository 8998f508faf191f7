"""The sides of comparisons that run in Python: peers.py JOB THREADS GIB REHEARSALS OPERAND...

Prints the seconds that the work took the last time, and an answer to check against ours.
"""

import contextlib
import functools
import gc
import importlib
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from harness import THREADS, touch_memory
from safetensors import safe_open
from safetensors.torch import load_file
from torch.utils.dlpack import from_dlpack

# A job does the timed work, and gives a function that works out its answer afterwards.
Answer = Callable[[], object]
IMPORTS = {
    "weightmap_load": "weightmap.torch",
    "weightmap_slices": "weightmap",
    "weightmap_slices_again": "weightmap",
    "weightmap_get_slices": "weightmap",
    "weightmap_steps": "weightmap",
    "ztensor_load": "ztensor",
    "runai_load": "runai_model_streamer",
    "fastsafetensors_load": "fastsafetensors",
    "hub_metadata": "huggingface_hub.hf_api",
    "peft_merge": "peft",
    "mergekit_merge": "mergekit.merge",
    "auto_round_gguf": "auto_round",
    "mlx_convert": "mlx_lm",
    "gptq": "llmcompressor.modifiers.quantization",
    "llama_cpp_convert": "convert_hf_to_gguf",
}


def word_sum(tensors: Iterable[torch.Tensor]) -> Answer:
    kept = list(tensors)
    return lambda: sum(int(t.view(torch.int16).numpy().sum(dtype="i8")) for t in kept)


def list_shapes(folder: str) -> Answer:
    index = json.loads((Path(folder) / "model.safetensors.index.json").read_bytes())
    shapes = {}
    for file in sorted(set(index["weight_map"].values())):
        with safe_open(Path(folder) / file, "numpy") as shard:
            for name in shard.keys():  # noqa: SIM118 (it is not a dict)
                shapes[name] = shard.get_slice(name).get_shape()
    return lambda: len(shapes)


def load_and_clone(file: str) -> Answer:
    return word_sum(tensor.clone() for tensor in load_file(file).values())


def load_as_f32(file: str) -> Answer:
    return word_sum(tensor.float() for tensor in load_file(file).values())


def safetensors_load(file: str, backend: str) -> Answer:
    return word_sum(load_file(file, backend=backend).values())


def weightmap_load(package: Any, file: str, backend: str) -> Answer:
    return word_sum(package.load_file(file, backend=backend).values())


def ztensor_load(package: Any, file: str) -> Answer:
    return word_sum(from_dlpack(tensor).clone() for tensor in package.open(file).values())


def runai_load(package: Any, file: str) -> Answer:
    with package.SafetensorsStreamer() as streamer:
        streamer.stream_file(file, owned=True)
        return word_sum(tensor for _, tensor in streamer.get_tensors())


def fastsafetensors_load(package: Any, file: str) -> Answer:
    with package.fastsafe_open(file, device="cpu", nogds=True) as opened:
        return word_sum(map(opened.get_tensor, opened.keys()))


def share_of(name: str, shape: Sequence[int]) -> tuple[slice, ...]:
    """That of the fourth of eight ranks, as load.c has it."""
    by_columns = "o_proj" in name or "down_proj" in name
    share = slice(shape[by_columns] * 3 // 8, shape[by_columns] * 4 // 8)
    return (slice(None),) if len(shape) == 1 else (slice(None), share) if by_columns else (share,)


def get_slices(opened: Any) -> Iterator[torch.Tensor]:
    for name in opened.keys():  # noqa: SIM118 (it is not a dict)
        whole = opened.get_slice(name)
        yield whole[share_of(name, whole.get_shape())]


def rank_slices(file: str) -> Answer:
    with safe_open(file, "pt") as opened:
        return word_sum(t.clone(memory_format=torch.contiguous_format) for t in get_slices(opened))


def weightmap_get_slices(package: Any, file: str) -> Answer:
    with package.safe_open(file, "pt", backend="pread") as opened:
        return word_sum(get_slices(opened))


def weightmap_slices(package: Any, file: str, out: dict[str, Any] | None = None) -> Answer:
    model = package.open(file)
    slices = {name: whole[share_of(name, whole.shape)] for name, whole in model.items()}
    tensors = package.read(slices, "torch", out=out)
    if out is not None:
        out.update(tensors)
    return word_sum(tensors.values())


weightmap_slices_again = functools.partial(weightmap_slices, out={})


def weightmap_steps(package: Any, file: str, way: str) -> Answer:
    whole = package.open(file)["w"]
    starts = range(0, len(whole), 256)[:: -1 if way == "backwards" else 1]
    return word_sum(whole[start : start + 256].torch() for start in starts)


def dequantise(file: str, scheme: str) -> Answer:
    stored = load_file(file)
    order = torch.tensor([0, 4, 1, 5, 2, 6, 3, 7] if scheme == "awq" else range(8))
    shifts = (4 * order).int()

    def weight(layer: str) -> torch.Tensor:
        if scheme == "fp8":
            blocks = stored[f"{layer}.weight"].float().view(32, 128, 32, 128)
            return blocks.mul_(stored[f"{layer}.weight_scale_inv"][:, None, :, None])
        words, zeros = stored[f"{layer}.qweight"], stored[f"{layer}.qzeros"][..., None] >> shifts
        codes = words[..., None] >> shifts if scheme == "awq" else words[:, None] >> shifts[:, None]
        centred = codes.bitwise_and_(15).view(32, 128, -1).sub_((zeros & 15).view(32, 1, -1))
        # This leaves the weight transposed, which is less work than we do.
        return centred.float().mul_(stored[f"{layer}.scales"].float()[:, None])

    return word_sum(map(weight, {name.rpartition(".")[0] for name in stored}))


def torch_stats(file: str) -> Answer:
    rows = []
    for stored in load_file(file).values():
        tensor = stored.float()
        # These are the fastest forms that we found: std_mean() takes several times as long.
        mean = tensor.mean()
        counts = tensor.count_nonzero(), stored.isfinite().count_nonzero()
        rows.append((*torch.aminmax(tensor), mean, tensor.sub_(mean).norm(), *counts))
    return lambda: max(float(row[1]) for row in rows)


def torch_diff(first: str, second: str) -> Answer:
    rows, others = [], load_file(second)
    for name, stored in load_file(first).items():
        a, b = stored.float().ravel(), others[name].float().ravel()
        cosine = a @ b / (a.norm() * b.norm())
        gap = a.sub_(b).abs_()
        rows.append((gap.max(), gap.norm() / len(gap) ** 0.5, cosine))
    return lambda: max(float(row[0]) for row in rows)


def torch_load(file: str) -> Answer:
    tensors = torch.load(file, mmap=True)
    return lambda: len(tensors)


def hub_metadata(package: Any, endpoint: str) -> Answer:
    metadata = package.HfApi(endpoint, token=False).get_safetensors_metadata("owner/name")
    return lambda: len(metadata.weight_map)


def llama_cpp_convert(package: Any, folder: str, output: str, dtype: str) -> Answer:
    sys.argv[1:] = [folder, "--outfile", output, "--outtype", dtype]
    package.main()
    return lambda: "-"


def peft_merge(package: Any, folder: str, adapter: str, output: str) -> Answer:
    model = sys.modules["transformers"].AutoModelForCausalLM.from_pretrained(folder, dtype="auto")
    package.PeftModel.from_pretrained(model, adapter).merge_and_unload().save_pretrained(output)
    return lambda: "-"


def mergekit_merge(package: Any, method: str, first: str, second: str, output: str) -> Answer:
    config: dict[str, Any] = {"merge_method": method, "dtype": "float32", "out_dtype": "bfloat16"}
    config["models"] = [{"model": each, "parameters": {"weight": 0.5}} for each in [first, second]]
    if method != "linear":
        config |= {"base_model": first, "parameters": {"t": 0.5}}
    options = package.MergeOptions(copy_tokenizer=False, write_model_card=False, quiet=True)
    package.run_merge(package.MergeConfiguration.model_validate(config), output, options)
    return lambda: "-"


def auto_round_gguf(package: Any, folder: str, text: str, mix: str, output: str) -> Answer:
    """With its default 200 steps for each layer, on samples as long as those that judge it."""
    tokenizer = sys.modules["transformers"].AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(Path(text).read_text()).input_ids
    # It drops a sample that is short of its length.
    samples = [tokenizer.decode(ids[at : at + 270]) for at in range(0, 128 * 256, 256)]
    tuner = package.AutoRound(folder, scheme=f"GGUF:{mix}", dataset=samples, seqlen=256, iters=200)
    with tempfile.TemporaryDirectory() as saved:
        tuner.quantize_and_save(saved, format=f"gguf:{mix.lower()}")
        shutil.move(next(Path(saved).rglob("*.gguf")), output)
    return lambda: "-"


def mlx_convert(package: Any, folder: str, output: str) -> Answer:
    with contextlib.redirect_stdout(sys.stderr):
        package.convert(folder, output, quantize=True)
    return lambda: "-"


def gptq(package: Any, folder: str, text: str, like: str, output: str) -> Answer:
    """Into the groups that the folder `like` has, on twice the tokens that we take."""
    config = json.loads(Path(like, "config.json").read_bytes())["quantization_config"]
    groups = {
        "all": {"targets": ["Linear"], "weights": config["config_groups"]["group_0"]["weights"]}
    }
    groups["all"]["weights"]["actorder"] = "static"
    ids = sys.modules["transformers"].AutoTokenizer.from_pretrained(folder)(Path(text).read_text())
    rows = [ids.input_ids[at : at + 512] for at in range(0, 32 * 512, 512)]
    samples = {"input_ids": rows, "attention_mask": [[1] * len(row) for row in rows]}
    with contextlib.redirect_stdout(sys.stderr):
        sys.modules["llmcompressor"].oneshot(
            model=folder,
            dataset=sys.modules["datasets"].Dataset.from_dict(samples),
            recipe=package.GPTQModifier(config_groups=groups, ignore=["lm_head"]),
            num_calibration_samples=len(rows),
            output_dir=output,
        )
    return lambda: "-"


def import_converter() -> None:
    """It has a gguf package of its own, and would import the rest while it is timed."""
    home = Path(sys.prefix).with_name("llama.cpp")
    sys.path[:0] = [str(home), str(home / "gguf-py")]
    for name in ["conversion.llama", "conversion.qwen", "transformers.models.auto.modeling_auto"]:
        importlib.import_module(name)
    importlib.import_module("transformers.models.auto.tokenization_auto")


def main(job: str, threads: str, gib: str, rehearsals: str, *operands: str) -> None:
    torch.set_num_threads(min(int(threads), THREADS))
    os.environ["RUNAI_STREAMER_CONCURRENCY"] = threads
    if job == "llama_cpp_convert":
        import_converter()
    if job == "gptq":
        sys.path.append(str(Path(sys.prefix) / "gptq"))
    if job in ("auto_round_gguf", "gptq", "mergekit_merge", "mlx_convert"):
        sys.path.append(str(Path(sys.prefix) / "packers"))
    if job == "peft_merge":
        importlib.import_module("transformers.models.llama.modeling_llama")
    package = [importlib.import_module(IMPORTS[job])] if job in IMPORTS else []
    if int(gib):
        touch_memory(int(gib))
    # Each collection would go through all that torch has imported, which is no part of the work.
    gc.disable()
    for _ in range(int(rehearsals)):
        globals()[job](*package, *operands)
    start = time.perf_counter()
    answer = globals()[job](*package, *operands)
    print(time.perf_counter() - start, answer(), flush=True)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
