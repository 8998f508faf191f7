"""Times weightmap beside its peers: run.py [GROUP...]"""

import json
import sys
from collections.abc import Iterator

import workloads
from harness import (
    BUILD,
    PROGRAM,
    ROOT,
    THREADS,
    Comparison,
    compare,
    output_of,
    peer,
    print_heading,
    process,
    self_timed,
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


GROUPS = {group.__name__: group for group in [listing, loading]}


def main(names: list[str]) -> None:
    if set(names) - set(GROUPS):
        sys.exit(f"the groups are: {' '.join(GROUPS)}")
    print_heading()
    for name in names or GROUPS:
        for comparison in GROUPS[name]():
            compare(comparison)


if __name__ == "__main__":
    main(sys.argv[1:])
