"""`--target mlx` beside mlx_lm.convert. `eval` is the measure, since both give its logits."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import quality
from harness import PROGRAM, Comparison, Sample, Side, output_of, process, python_job

MODELS = ["SmolLM2-135M-Instruct", quality.LARGE]
PEER = "mlx_lm.convert"
OPTIONS = ["--target=mlx", "--quant=int4"]


def folder(model: str, maker: str) -> Path:
    return quality.HOME / f"{model}.{maker}.mlx"


def afresh(output: Path, side: Side) -> Side:
    def run() -> Sample:
        shutil.rmtree(output, ignore_errors=True)
        return side()

    return run


def timed(model: str) -> Comparison:
    source, ours, theirs = quality.source_of(model), folder(model, "ours"), folder(model, PEER)
    quality.HOME.mkdir(parents=True, exist_ok=True)
    return Comparison(
        f"{model} to MLX's 4 bits",
        afresh(ours, process(PROGRAM, "convert", source, "-o", f"{ours}/", *OPTIONS)),
        {PEER: afresh(theirs, python_job("mlx_convert", source, theirs))},
        rounds=1,
        warm=(source / "model.safetensors",),
    )


def mlx() -> Iterator[Comparison]:
    """The folders stay, for the table of quality."""
    yield from map(timed, MODELS)


def row(model: str) -> str:
    source = quality.source_of(model)
    folders = [folder(model, maker) for maker in [PEER, "ours", "calibrated"]]
    output_of(
        PROGRAM, "convert", source, "-o", f"{folders[2]}/", *OPTIONS, "--calibrate", "--force"
    )
    measured = json.loads(output_of(PROGRAM, "eval", source, *folders, "--tokens=4096", "--json"))
    theirs, *ours = (each["kl_divergence"] for each in measured["models"][1:])
    cells = [f"{each:.4f}, {each / theirs - 1:+.0%}" for each in ours]
    return f"| {model} | {theirs:.4f} | {' | '.join(cells)} |"


def rows() -> Iterator[str]:
    yield f"| Model | {PEER} | `--quant int4` | With `--calibrate` |"
    yield "|---|--:|--:|--:|"
    yield from map(row, MODELS)
