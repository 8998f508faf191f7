"""Running models: the matrix kernel, `eval`, and quantising with the estimate."""

import itertools
from collections.abc import Iterator

import quality
from harness import (
    HELPERS,
    LLAMA_CPP,
    OUTPUT,
    PROGRAM,
    ROOT,
    THREADS,
    Comparison,
    process,
    self_timed,
    writer,
)

TOKENS = 512
SHAPES = [(2048, 2048), (8192, 2048), (2048, 8192)]  # of SmolLM2-1.7B's matrices


def kernel() -> Iterator[Comparison]:
    # The peers' NumPy is conda-forge's, with another BLAS.
    script = [ROOT / ".venv/bin/python", ROOT / "bench/sgemm.py"]
    for threads, (rows, columns) in itertools.product([1, 2], SHAPES):
        sizes = [TOKENS, rows, columns]
        theirs = ["env", f"OPENBLAS_NUM_THREADS={threads}", *script, *sizes]
        yield Comparison(
            f"[{rows}, {columns}] times {TOKENS} tokens, on {threads} of the cores",
            self_timed(HELPERS / "bench_matmul", threads, *sizes),
            limit={"OpenBLAS": self_timed(*theirs)},
        )


def running() -> Iterator[Comparison]:
    model, output = quality.subject(quality.LARGE), f"{OUTPUT}.gguf"
    text = quality.text("judging.txt", quality.JUDGING)
    theirs = ["-m", model.wide, "-f", text, "-c", 512, "--chunks", 4, "-t", THREADS]
    yield Comparison(
        f"`eval` of {quality.LARGE}, 2,048 tokens",
        process(PROGRAM, "eval", model.wide, "--text", text, "--tokens", 2048),
        {"llama-perplexity": process(LLAMA_CPP / "llama-perplexity", *theirs)},
        rounds=1,
        warm=(model.wide,),
    )
    theirs = ["--imatrix", model.importance, model.wide, output, "Q4_K_M", THREADS]
    yield Comparison(
        "The same model to Q4_K_M, with the estimate",
        writer(PROGRAM, "convert", model.wide, "-o", output, "--quant=q4_k_m"),
        {"llama-quantize, with a measured file": writer(LLAMA_CPP / "llama-quantize", *theirs)},
        rounds=1,
    )
