"""Times weightmap beside its peers: run.py [GROUP...]"""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import servers
import weightmap
import workloads
from harness import (
    BUILD,
    LIBGGML,
    OUTPUT,
    PROGRAM,
    ROOT,
    THREADS,
    Comparison,
    Side,
    compare,
    output_of,
    peer,
    print_heading,
    process,
    self_timed,
    writer,
)

HELPERS = BUILD / "bench"


def tensor_count(source: object) -> str:
    return str(json.loads(output_of(PROGRAM, "info", source, "--json"))["tensor_count"])


def listing() -> Iterator[Comparison]:
    model = workloads.deepseek()
    yield Comparison(
        "`layers`, 90,427 tensors in 163 shards",
        process(PROGRAM, "layers", model, answer=tensor_count(model)),
        {"safetensors": peer("list_shapes", model)},
        rounds=11,
    )
    small = ROOT / "tests/corpus/safetensors/every-dtype/model.safetensors"
    yield Comparison(
        "`info`, a small file",
        process(PROGRAM, "info", small),
        {"an empty C program": process(HELPERS / "bench_empty")},
        rounds=301,
    )


def loading() -> Iterator[Comparison]:
    file = workloads.llama() / "model.safetensors"
    load = HELPERS / "bench_load"
    yield Comparison(
        "Read 2.2 GB of BF16",
        self_timed(load, "raw", file, THREADS),
        {
            "`load_file`, `clone`": peer("load_and_clone", file),
            "bare `pread`": self_timed(load, "pread", file, THREADS),
        },
        fills_memory=True,
    )
    yield Comparison(
        "The same, as F32",
        self_timed(load, "f32", file, THREADS),
        {"`load_file`, `.float()`": peer("load_as_f32", file)},
        fills_memory=True,
    )


def python() -> Iterator[Comparison]:
    def importing(first: str, then: str) -> Side:
        timed = f"start = time.perf_counter(); import {then}; print(time.perf_counter() - start, 0)"
        return self_timed(sys.executable, "-c", f"import time, {first}; {timed}")

    yield Comparison(
        "`import weightmap`, after NumPy",
        importing("numpy", "weightmap"),
        {"`import numpy`": importing("sys", "numpy")},
    )
    file = workloads.llama() / "model.safetensors"
    yield Comparison(
        "`load_file` of 2.2 GB into owned memory",
        peer("load_file_with", "weightmap", "pread", file),
        {
            "`load_file`, `clone`": peer("load_and_clone", file),
            '`backend="pread"`': peer("load_file_with", "safetensors", "pread", file),
        },
        rounds=5,
    )
    yield Comparison(
        "`load_file`, mapped",
        peer("load_file_with", "weightmap", "mmap", file),
        {"safetensors": peer("load_file_with", "safetensors", "mmap", file)},
        rounds=5,
    )
    model = workloads.deepseek()
    yield Comparison(
        "`refs`, 90,427 tensors, a chunk each",
        writer(PROGRAM, "refs", model, "-o", f"{OUTPUT}.json", "--chunk-size=1TB"),
        {"our `ls --json`": process(PROGRAM, "ls", model, "--json")},
        rounds=11,
    )


def headers() -> Iterator[Comparison]:
    file = workloads.large_vocabulary() / "model.gguf"
    yield Comparison(
        "`info`, GGUF with 128,000 tokens and 280,000 merges",
        process(PROGRAM, "info", file, answer=tensor_count(file)),
        {"`gguf_init_from_file`": self_timed(HELPERS / "bench_ggml", LIBGGML, "open", file)},
        rounds=31,
    )
    file = workloads.llama_pt() / "model.pt"
    yield Comparison(
        "`info`, a 2.2 GB `.pt`",
        process(PROGRAM, "info", file, answer=tensor_count(file)),
        {"`torch.load(mmap=True)`": peer("torch_load", file)},
    )


def decoding() -> Iterator[Comparison]:
    helper = [HELPERS / "bench_ggml", LIBGGML]
    for dtype in [
        "Q1_0",
        "Q4_0",
        "Q4_1",
        "Q5_0",
        "Q5_1",
        "Q8_0",
        "Q2_K",
        "Q3_K",
        "Q4_K",
        "Q5_K",
        "Q6_K",
    ]:
        yield Comparison(
            f"Decode {dtype} to 1 GiB of F32, one thread",
            self_timed(*helper, "ours", dtype),
            {"ggml": self_timed(*helper, "theirs", dtype)},
        )


def converting() -> Iterator[Comparison]:
    model, output = workloads.llama(), f"{OUTPUT}.gguf"
    yield Comparison(
        "2.2 GB from safetensors to GGUF",
        writer(PROGRAM, "convert", model, "-o", output),
        {"`cp`": writer("cp", model / "model.safetensors", output)},
        fills_memory=True,
    )
    wide = workloads.llama_gguf() / "model.gguf"
    quantize = Path(sys.prefix) / "bin" / "llama-quantize"
    for mix in ["Q8_0", "Q4_K_M"]:
        yield Comparison(
            f"2.2 GB to {mix}",
            writer(PROGRAM, "convert", wide, "-o", output, "--quant", mix),
            {"`llama-quantize`": writer(quantize, wide, output, mix, THREADS)},
            rounds=3 if mix == "Q8_0" else 1,
            fills_memory=True,
        )


def checking() -> Iterator[Comparison]:
    base, tuned = (
        folder / "model.safetensors" for folder in (workloads.llama(), workloads.llama_tuned())
    )
    rows = json.loads(output_of(PROGRAM, "stats", base, "--json"))["tensors"]
    yield Comparison(
        "`stats`, 2.2 GB",
        process(PROGRAM, "stats", base, answer=str(max(row["max"] for row in rows))),
        {"torch": peer("torch_stats", base)},
        rounds=3,
    )
    gap = weightmap.open(base).diff(weightmap.open(tuned))["overall"]["max_abs"]
    yield Comparison(
        "`diff`, 2.2 GB twice",
        process(PROGRAM, "diff", base, tuned, "--tolerance=1", answer=str(gap)),
        {"torch": peer("torch_diff", base, tuned)},
        rounds=3,
    )
    file = workloads.llama_gguf() / "model.gguf"
    yield Comparison(
        "`hash`, 2.2 GB",
        process(PROGRAM, "hash", file),
        {
            "`llama-gguf-hash --xxh64`": process(
                Path(sys.prefix, "bin/llama-gguf-hash"), "--xxh64", file
            )
        },
        rounds=5,
    )


def scaling() -> Iterator[Comparison]:
    convert = [PROGRAM, "convert", "-o", f"{OUTPUT}.gguf", "--quant", "Q4_0"]
    yield Comparison(
        "22 GB to Q4_0",
        writer(*convert, workloads.llama_times_ten()),
        {"weightmap on 2.2 GB": writer(*convert, workloads.llama())},
        rounds=1,
    )


def remote() -> Iterator[Comparison]:
    model = workloads.deepseek()
    with (
        servers.Hub(model) as hub,
        mock.patch.dict(os.environ, servers.environment(BUILD / "no-home", hub.url), clear=True),
    ):
        hub.delay = hub.cdn.delay = 0.05
        yield Comparison(
            "`layers` on a stand-in Hub, 163 shards, 50 ms a request",
            process(PROGRAM, "layers", "hf://owner/name", answer=tensor_count(model)),
            {"`get_safetensors_metadata`": peer("hub_metadata", hub.url)},
            rounds=3,
        )
    with servers.nginx(workloads.llama()) as (url, _, _):
        file = f"{url}/model.safetensors"
        yield Comparison(
            "2.2 GB from nginx to a file",
            writer(PROGRAM, "convert", file, "-o", f"{OUTPUT}.safetensors"),
            {"`curl`": writer("curl", "-sSf", file, "-o", f"{OUTPUT}.safetensors")},
            fills_memory=True,
        )


GROUPS = {
    group.__name__: group
    for group in [
        listing,
        loading,
        python,
        headers,
        decoding,
        converting,
        checking,
        scaling,
        remote,
    ]
}


def main(names: list[str]) -> None:
    if set(names) - set(GROUPS):
        sys.exit(f"the groups are: {' '.join(GROUPS)}")
    print_heading()
    for name in names or GROUPS:
        for comparison in GROUPS[name]():
            compare(comparison)


if __name__ == "__main__":
    main(sys.argv[1:])
