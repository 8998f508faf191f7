"""Loading into memory: warm, cold, sliced, from Python, and from awkward layouts."""

import sys
from collections.abc import Iterator
from pathlib import Path

import workloads
from harness import (
    HELPERS,
    OUTPUT,
    PROGRAM,
    THREADS,
    Comparison,
    Side,
    output_of,
    python_job,
    scaled,
    self_timed,
    writer,
)

# What weightmap and runai-model-streamer both use by default to keep a disk busy.
WAITING_THREADS = 16


def load(how: str, file: Path, gib: int = 3, threads: int = THREADS) -> Side:
    return self_timed(HELPERS / "bench_load", how, file, threads, gib=gib)


def loaders(file: Path, threads: int = THREADS) -> dict[str, Side]:
    return {
        "safetensors, `clone`": python_job("load_and_clone", file, gib=3),
        "safetensors, `pread`": python_job("safetensors_load", file, "pread", gib=3),
        "ztensor": python_job("ztensor_load", file, gib=3),
        "runai-model-streamer": python_job("runai_load", file, gib=3, threads=threads),
        "fastsafetensors": python_job("fastsafetensors_load", file, gib=3),
    }


def loading() -> Iterator[Comparison]:
    file = workloads.llama() / "model.safetensors"
    yield Comparison(
        "Load 2.2 GB, warm",
        load("raw", file),
        loaders(file),
        {"bare `pread`": load("pread", file)},
        rounds=7,
        warm=(file,),
        headline="Load 2.2 GB into memory",
    )
    yield Comparison(
        "The same, as F32",
        load("f32", file, 5),
        {"safetensors": python_job("load_as_f32", file, gib=5)},
        rounds=3,
        warm=(file,),
    )
    yield Comparison(
        "One of eight ranks' slices",
        load("slices", file, 1),
        {"`get_slice`": python_job("rank_slices", file, gib=1)},
        {"bare `pread` and `memcpy`": load("copy", file, 1)},
        rounds=11,
        warm=(file,),
    )


def cold() -> Iterator[Comparison]:
    file = workloads.llama() / "model.safetensors"

    yield Comparison(
        "Load 2.2 GB, cold, with `--direct`",
        load("direct", file, threads=WAITING_THREADS),
        loaders(file, WAITING_THREADS),
        {"bare `pread`": load("pread-direct", file, threads=WAITING_THREADS)},
        cold=file,
    )
    yield Comparison(
        "The same through the page cache",
        load("raw", file, 5),
        limit={"bare `pread`": load("pread", file, 5)},
        cold=file,
        rounds=3,
    )


def python() -> Iterator[Comparison]:
    timed = "start = time.perf_counter(); import weightmap; print(time.perf_counter() - start, '-')"
    yield Comparison(
        "`import weightmap`, after NumPy",
        self_timed(sys.executable, "-c", f"import time, numpy; {timed}"),
    )
    file = workloads.llama() / "model.safetensors"
    yield Comparison(
        "Python's `load_file`, owned",
        python_job("weightmap_load", file, "pread", gib=3),
        dict(list(loaders(file).items())[:2]),
        {"bare `pread`": load("pread", file)},
        rounds=3,
        warm=(file,),
    )
    yield Comparison(
        "Python's `load_file`, mapped",
        python_job("weightmap_load", file, "mmap"),
        {"safetensors": python_job("safetensors_load", file, "mmap")},
        rounds=3,
    )
    peer = {"`get_slice`": python_job("rank_slices", file, gib=1, repeated=True)}
    for work, job, bare in [
        (
            "A rank's slices by `weightmap.read`, repeated in one process",
            "weightmap_slices",
            "copy",
        ),
        ("The same with `out=`", "weightmap_slices_again", "copy-again"),
        ("The same by our `get_slice`", "weightmap_get_slices", "copy"),
    ]:
        ours, limit = (
            python_job(job, file, gib=1, repeated=True),
            {"bare `pread` and `memcpy`": load(bare, file, 1)},
        )
        yield Comparison(work, ours, peer, limit, rounds=3, warm=(file,))


def layouts() -> Iterator[Comparison]:
    rows, columns = (workloads.transposed() / name for name in ["rows.pt", "columns.pt"])
    yield Comparison(
        "`hash`, a transposed F16 [4096, 128256]",
        writer(PROGRAM, "hash", columns, gib=1),
        limit={"untransposed": writer(PROGRAM, "hash", rows, gib=1)},
        rounds=7,
        warm=(rows, columns),
    )
    output = f"{OUTPUT}.safetensors"

    def values() -> str:
        return output_of(PROGRAM, "hash", output)

    yield Comparison(
        "The same to safetensors",
        writer(PROGRAM, "convert", columns, "-o", output, check=values),
        limit={"untransposed": writer(PROGRAM, "convert", rows, "-o", output, check=values)},
        rounds=3,
    )
    for scheme in ["awq", "gptq"]:
        small, large = (workloads.large_layers() / f"{scheme}-{size}" for size in [7168, 28672])
        quarter = writer(PROGRAM, "hash", "--dequantize", small, gib=1)
        yield Comparison(
            f"`hash`, {scheme.upper()} [28672, 8192] dequantised",
            writer(PROGRAM, "hash", "--dequantize", large, gib=1),
            limit={"a quarter of it, scaled": scaled(quarter, 4)},
            warm=(small, large),
        )
    file = workloads.deflated() / "model.npz"
    yield Comparison(
        "128 MiB deflated, read backwards by 1 MiB",
        python_job("weightmap_steps", file, "backwards"),
        limit={"forwards": python_job("weightmap_steps", file, "forwards")},
        rounds=3,
    )
