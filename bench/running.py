"""Running models: the matrix kernel, `eval`, the estimate and calibration."""

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path

import quality
import texts
import workloads
from harness import (
    HELPERS,
    LLAMA_CPP,
    OUTPUT,
    PROGRAM,
    ROOT,
    THREADS,
    Comparison,
    Sample,
    Side,
    process,
    python_job,
    self_timed,
    writer,
)

TOKENS = 512
SHAPES = [(2048, 2048), (8192, 2048), (2048, 8192)]  # of SmolLM2-1.7B's matrices


def kernel() -> Iterator[Comparison]:
    # The peers' NumPy is conda-forge's, with another BLAS.
    script = [ROOT / ".venv/bin/python", ROOT / "bench/sgemm.py"]
    # Left to itself, OpenBLAS takes its AVX2 kernel on a processor that it does not know.
    has_avx512 = "avx512f" in Path("/proc/cpuinfo").read_text()
    core = ["OPENBLAS_CORETYPE=SkylakeX"] if has_avx512 else []
    for threads, (rows, columns) in itertools.product([1, 2], SHAPES):
        sizes = [TOKENS, rows, columns]
        theirs = ["env", f"OPENBLAS_NUM_THREADS={threads}", *core, *script, *sizes]
        yield Comparison(
            f"[{rows}, {columns}] times {TOKENS} tokens, on {threads} of the cores",
            self_timed(HELPERS / "bench_matmul", threads, *sizes),
            limit={"OpenBLAS": self_timed(*theirs)},
        )


def tuning() -> Iterator[Comparison]:
    """The files stay, for the table of quality."""
    model, mix = quality.subject(quality.FOR_TUNING), "Q4_K_M"
    source, text = quality.source_of(model.name), texts.calibrating(quality.HOME)
    ours, theirs = (model.output(contest, mix) for contest in [quality.CALIBRATED, quality.TUNED])
    yield Comparison(
        f"{model.name} to {mix}, with `--calibrate`",
        process(PROGRAM, "convert", source, "-o", ours, "--quant", mix, "--calibrate"),
        {quality.TUNED: python_job("auto_round_gguf", source, text, mix, theirs)},
        rounds=1,
    )


def wide() -> Iterator[Comparison]:
    command = [PROGRAM, "convert", workloads.wide_layers(), "-o", f"{OUTPUT}.gguf"]
    yield Comparison(
        "Two layers of a 70B model's shapes to Q4_K_M, with `--calibrate`",
        writer(*command, "--quant=q4_k_m", "--calibrate"),
        rounds=1,
    )


def large() -> Iterator[Comparison]:
    """The files stay, for the table of quality."""
    model, mix = quality.subject(quality.LARGE), "Q4_K_M"
    text = texts.judging("prose", quality.HOME)
    reading = ["-m", model.wide, "-f", text, "-c", 512, "-t", THREADS]
    yield Comparison(
        f"`eval` of {quality.LARGE}, 2,048 tokens",
        process(PROGRAM, "eval", model.wide, "--text", text, "--tokens", 2048),
        {"llama-perplexity": process(LLAMA_CPP / "llama-perplexity", *reading, "--chunks", 4)},
        rounds=1,
        warm=(model.wide,),
    )

    def ours(contest: str, *options: str) -> Side:
        output = model.output(contest, mix)
        return process(PROGRAM, "convert", model.wide, "-o", output, "--quant", mix, *options)

    files = ["--imatrix", model.importance, model.wide, model.output(quality.PEER, mix)]
    quantising = functools.cache(process(LLAMA_CPP / "llama-quantize", *files, mix, THREADS))
    yield Comparison(
        f"The same model to {mix}, with the estimate",
        ours(quality.ESTIMATED),
        {"llama-quantize, with a measured file": quantising},
        rounds=1,
        warm=(model.wide,),
    )

    def measuring_and_quantising() -> Sample:
        command = [
            LLAMA_CPP / "llama-imatrix",
            *reading,
            "--no-ppl",
            "-o",
            model.file("timed.gguf"),
        ]
        one, three = (process(*command, "-b", 512, "--chunks", count)().seconds for count in (1, 3))
        return Sample(one + 99 * (three - one) / 2 + quantising().seconds)

    yield Comparison(
        "The same with `--calibrate`",
        ours(quality.CALIBRATED, "--calibrate"),
        {"llama-imatrix on 100 chunks, scaled, and llama-quantize": measuring_and_quantising},
        rounds=1,
    )
