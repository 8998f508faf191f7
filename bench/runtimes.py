"""`--target mlx` beside mlx_lm.convert, and compressed-tensors beside llm-compressor's GPTQ.

`eval` is the measure, since both runtimes give its logits.
"""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import quality
from harness import PROGRAM, ROOT, Comparison, Sample, Side, output_of, process, python_job

MODELS = ["SmolLM2-135M-Instruct", quality.LARGE]
PEERS = {"mlx": "mlx_lm.convert", "compressed-tensors": "llm-compressor"}
QUANTS = {"mlx": "int4", "compressed-tensors": "w4a16"}


def folder(model: str, maker: str, target: str) -> Path:
    return quality.HOME / f"{model}.{maker}.{target}"


def afresh(output: Path, side: Side) -> Side:
    def run() -> Sample:
        output.parent.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(output, ignore_errors=True)
        return side()

    return run


def ours(model: str, target: str, maker: str) -> Side:
    output = folder(model, maker, target)
    options = [f"--target={target}", f"--quant={QUANTS[target]}"]
    options += ["--calibrate"] * (maker == "calibrated")
    source = quality.source_of(model)
    return afresh(output, process(PROGRAM, "convert", source, "-o", f"{output}/", *options))


def beside_mlx(model: str) -> Comparison:
    source, theirs = quality.source_of(model), folder(model, PEERS["mlx"], "mlx")
    return Comparison(
        f"{model} to MLX's 4 bits",
        ours(model, "mlx", "estimated"),
        {PEERS["mlx"]: afresh(theirs, python_job("mlx_convert", source, theirs))},
        rounds=1,
        warm=(source / "model.safetensors",),
    )


def beside_gptq(model: str) -> Comparison:
    target, source = "compressed-tensors", quality.source_of(model)
    like, theirs = folder(model, "calibrated", target), folder(model, PEERS[target], target)
    text = ROOT / "src/models/eval/calibration.txt"
    return Comparison(
        f"{model} to W4A16, calibrated",
        ours(model, target, "calibrated"),
        {PEERS[target]: afresh(theirs, python_job("gptq", source, text, like, theirs))},
        rounds=1,
        warm=(source / "model.safetensors",),
    )


def runtimes() -> Iterator[Comparison]:
    """The folders stay, for the table of quality."""
    yield from map(beside_mlx, MODELS)
    yield from map(beside_gptq, MODELS)


def row(model: str, target: str) -> str:
    """Makes the one folder that was not timed."""
    ours(model, target, "calibrated" if target == "mlx" else "estimated")()
    folders = [folder(model, maker, target) for maker in [PEERS[target], "estimated", "calibrated"]]
    source = quality.source_of(model)
    measured = json.loads(output_of(PROGRAM, "eval", source, *folders, "--tokens=4096", "--json"))
    theirs, *others = (each["kl_divergence"] for each in measured["models"][1:])
    cells = [f"{each:.4f}, {each / theirs - 1:+.0%}" for each in others]
    return f"| {model} | `{QUANTS[target]}` | {PEERS[target]}, {theirs:.4f} | {' | '.join(cells)} |"


def rows() -> Iterator[str]:
    yield "| Model | `--quant` | The peer | By default | With `--calibrate` |"
    yield "|---|---|--:|--:|--:|"
    yield from (row(model, target) for target in PEERS for model in MODELS)
