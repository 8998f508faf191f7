"""Times weightmap beside its peers: run.py [GROUP...]. The charts go to build/."""

import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import gpu
import quality
import quality_chart
import ranks
import reading
import results
import running
import runtimes
import servers
import weightmap
import workloads
from harness import (
    BUILD,
    HELPERS,
    LIBGGML,
    LLAMA_CPP,
    OUTPUT,
    PROGRAM,
    ROOT,
    THREADS,
    Comparison,
    Side,
    compare,
    process,
    python_job,
    scaled,
    self_timed,
    writer,
    writing,
)


def tensor_count(source: Path) -> str:
    return str(len(weightmap.open(source)))


def listing() -> Iterator[Comparison]:
    model, larger = workloads.deepseek(), workloads.many_experts()
    layers = writing(process(PROGRAM, "layers", model), 1, lambda: tensor_count(model))
    yield Comparison(
        "`layers`, 90,427 tensors in 163 shards",
        layers,
        {"safetensors": python_job("list_shapes", model, gib=1)},
        rounds=21,
        headline="List 90,000 tensors",
    )
    factor = int(tensor_count(larger)) / int(tensor_count(model))
    yield Comparison(
        "`layers`, 1.3 million tensors",
        process(PROGRAM, "layers", larger),
        limit={"the row above, scaled": scaled(layers, factor)},
        rounds=11,
    )
    yield Comparison(
        "`refs`, 90,427 tensors",
        writer(PROGRAM, "refs", model, "-o", f"{OUTPUT}.json", "--chunk-size=1TB", gib=1),
        limit={"our `ls --json`": process(PROGRAM, "ls", model, "--json")},
        rounds=11,
    )
    small = ROOT / "tests/corpus/safetensors/every-dtype/model.safetensors"
    yield Comparison(
        "`info`, a small file",
        process(PROGRAM, "info", small),
        limit={"an empty C program": process(HELPERS / "bench_empty")},
        rounds=301,
    )
    file = workloads.large_vocabulary() / "model.gguf"
    yield Comparison(
        "`info`, GGUF with 128,000 tokens",
        process(PROGRAM, "info", file, answer=tensor_count(file)),
        {"ggml": self_timed(HELPERS / "bench_ggml", LIBGGML, "open", file)},
        rounds=31,
    )
    file = workloads.llama_pt() / "model.pt"
    yield Comparison(
        "`info`, a 2.2 GB `.pt`",
        process(PROGRAM, "info", file, answer=tensor_count(file)),
        {"`torch.load(mmap=True)`": python_job("torch_load", file)},
        rounds=3,
    )


def decoding() -> Iterator[Comparison]:
    def side(who: str, dtype: str) -> Side:
        return self_timed(HELPERS / "bench_ggml", LIBGGML, who, dtype)

    for dtype in "F16 BF16 F8_E4M3 Q1_0 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K".split():  # noqa: SIM905
        yield Comparison(
            f"{dtype} to 512 MiB of F32, one thread",
            side("ours", dtype),
            {"ggml": side("theirs", dtype)} if dtype.startswith("Q") else {},
            {"`memset`": side("fill", dtype)},
        )


def encoding() -> Iterator[Comparison]:
    for dtype in ["Q4_K", "Q6_K"]:
        yield Comparison(
            f"64 MiB of F32 to {dtype}, plainly, on one thread without AVX-512",
            self_timed(HELPERS / "bench_ggml", LIBGGML, "avx2", dtype),
            {"ggml": self_timed(HELPERS / "bench_ggml", LIBGGML, "encode", dtype)},
        )


def dequantising() -> Iterator[Comparison]:
    for scheme in ["gptq", "awq", "fp8"]:
        file = workloads.quantised() / scheme / "model.safetensors"
        yield Comparison(
            f"Dequantise {scheme.upper()} to 1 GiB",
            reading.load("f32", file, 2),
            {"torch": python_job("dequantise", file, scheme, gib=2)},
            {"`memset`": reading.load("fill", file, 2)},
            warm=(file,),
        )


def converting() -> Iterator[Comparison]:
    model, output = workloads.llama(), Path(f"{OUTPUT}.gguf")
    file, wide = model / "model.safetensors", workloads.llama_gguf() / "model.gguf"
    yield Comparison(
        "2.2 GB from safetensors to GGUF",
        writer(PROGRAM, "convert", model, "-o", output),
        limit={"`cp`": writer("cp", file, output)},
        rounds=3,
        warm=(file,),
    )

    def values() -> str:
        return str(weightmap.open(output).hash()["hash"])

    def error() -> str:
        """Equal to four digits is within 0.1%."""
        return f"{weightmap.open(wide).diff(weightmap.open(output))['overall']['rms']:.4g}"

    convert = [PROGRAM, "convert", "-o", output, "--imatrix=none"]
    for mix, check in [("Q8_0", values), ("Q4_K_M", error)]:
        yield Comparison(
            f"2.2 GB to {mix}, rounded plainly",
            writer(*convert, wide, "--quant", mix, check=check),
            {
                "llama-quantize": writer(
                    LLAMA_CPP / "llama-quantize", wide, output, mix, THREADS, check=check
                )
            },
            rounds=3,
            warm=(wide,),
            headline=f"Quantise 2.2 GB to {mix}",
        )
    larger = workloads.llama_times_ten()
    yield Comparison(
        "22 GB to Q4_0, rounded plainly", writer(*convert, larger, "--quant=q4_0"), rounds=1
    )


def families() -> Iterator[Comparison]:
    output = Path(f"{OUTPUT}.gguf")

    def shapes() -> str:
        return str(
            [(name, each.shape, each.dtype) for name, each in weightmap.open(output).items()]
        )

    models = {"dense": workloads.dense, "MoE": workloads.experts, "hybrid": workloads.hybrid}
    for (kind, workload), mix in itertools.product(models.items(), ["BF16", "Q8_0"]):
        model = workload()
        size = (model / "model.safetensors").stat().st_size
        theirs = python_job("llama_cpp_convert", model, output, mix.lower())
        yield Comparison(
            f"A {kind} model of {size / 1e9:.1f} GB to {mix}",
            writer(PROGRAM, "convert", model, "-o", output, "--quant", mix, check=shapes),
            {"convert_hf_to_gguf.py": writing(theirs, check=shapes)},
            rounds=3,
            warm=(model,),
        )


def with_importance(dtypes: list[str], rounds: int) -> Iterator[Comparison]:
    folder, output = workloads.measured_layers(), Path(f"{OUTPUT}.gguf")
    source, guide = folder / "model.gguf", ["--imatrix", folder / "imatrix.gguf"]
    for dtype in dtypes:
        ours = [PROGRAM, "convert", source, "-o", output, f"--tensor-type=*={dtype}", *guide]
        mix = "IQ2_M" if dtype == "IQ2_S" else dtype  # its mix IQ2_S is of the type IQ2_XS
        theirs = [LLAMA_CPP / "llama-quantize", "--pure", *guide, source, output, mix, THREADS]
        yield Comparison(
            f"176 MB to {dtype}, with importance",
            writer(*ours, gib=1),
            {"llama-quantize": writer(*theirs, gib=1)},
            rounds=rounds,
        )


def codebooks() -> Iterator[Comparison]:
    return with_importance(["IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"], rounds=1)


def importance() -> Iterator[Comparison]:
    dtypes = "Q2_K Q3_K IQ4_XS IQ4_NL Q4_0 Q4_1 Q4_K Q5_0 Q5_1 Q5_K Q6_K Q8_0"
    yield from with_importance(dtypes.split(), rounds=3)
    convert = [PROGRAM, "convert", workloads.llama(), "--imatrix=none", "-o"]
    yield Comparison(
        "2.2 GB to Q4_K_M, Q6_K and Q8_0 at once, rounded plainly",
        writer(*convert, f"{OUTPUT}.{{quant}}.gguf", "--quant=q4_k_m,q6_k,q8_0"),
        rounds=3,
        warm=(workloads.llama(),),
    )


def merging() -> Iterator[Comparison]:
    model, adapter, output = workloads.llama(), workloads.adapter(), Path(f"{OUTPUT}.merged")

    def change() -> str:
        return f"{weightmap.open(model).diff(weightmap.open(output))['overall']['rms']:.3g}"

    yield Comparison(
        "Merge a rank-16 adapter into 2.2 GB",
        writer(PROGRAM, "convert", model, "--lora", adapter, "-o", f"{output}/", check=change),
        {"PEFT": writing(python_job("peft_merge", model, adapter, output, gib=6), check=change)},
        rounds=3,
        warm=(model, adapter),
        headline="Merge an adapter into 2.2 GB",
    )
    larger = [workloads.llama_times_ten(), "--lora", workloads.adapter_times_ten()]
    yield Comparison(
        "The same into 22 GB", writer(PROGRAM, "convert", *larger, "-o", f"{output}/"), rounds=1
    )


def blending() -> Iterator[Comparison]:
    base, tuned, output = workloads.llama(), workloads.llama_tuned(), Path(f"{OUTPUT}.merged")

    def change() -> str:
        return f"{weightmap.open(base).diff(weightmap.open(output))['overall']['rms']:.3g}"

    cases: list[tuple[str, str, list[object]]] = [
        ("mean", "linear", [base, tuned]),
        ("task", "task_arithmetic", [tuned, f"--base={base}", "--weights=0.5"]),
        ("slerp", "slerp", [base, tuned]),
    ]
    for method, theirs, operands in cases:
        peer = python_job("mergekit_merge", theirs, base, tuned, output, gib=6)
        yield Comparison(
            f"`merge` of two models of 2.2 GB, by `{method}`",
            writer(
                PROGRAM, "merge", *operands, "--method", method, "-o", f"{output}/", check=change
            ),
            {"mergekit": writing(peer, check=change)},
            rounds=3,
            warm=(base, tuned),
        )


def checking() -> Iterator[Comparison]:
    base, tuned = (
        workloads.llama() / "model.safetensors",
        workloads.llama_tuned() / "model.safetensors",
    )
    largest = max(row["max"] for row in weightmap.open(base).stats()["tensors"])
    yield Comparison(
        "`stats`, 2.2 GB",
        process(PROGRAM, "stats", base, answer=str(largest)),
        {"torch": python_job("torch_stats", base, gib=2)},
        rounds=3,
    )
    gap = weightmap.open(base).diff(weightmap.open(tuned))["overall"]["max_abs"]
    yield Comparison(
        "`diff`, 2.2 GB twice",
        process(PROGRAM, "diff", base, tuned, "--tolerance=1", answer=str(gap)),
        {"torch": python_job("torch_diff", base, tuned, gib=2)},
        rounds=3,
        headline="Compare two models",
    )
    file = workloads.llama_gguf() / "model.gguf"
    yield Comparison(
        "`hash`, 2.2 GB",
        process(PROGRAM, "hash", file),
        {"llama-gguf-hash": process(LLAMA_CPP / "llama-gguf-hash", "--xxh64", file)},
        rounds=3,
        warm=(file,),
    )
    folder = workloads.llama_downloaded()
    yield Comparison(
        "`verify` with a SHA-256, 2.2 GB",
        process(PROGRAM, "verify", folder),
        {"`openssl dgst`": process("openssl", "dgst", "-sha256", folder / "model.safetensors")},
        rounds=3,
        warm=(folder,),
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
            {"huggingface_hub": python_job("hub_metadata", hub.url)},
            rounds=3,
            headline="List 163 remote shards",
        )
    with servers.nginx(workloads.llama()) as (url, _, _):
        file, output = f"{url}/model.safetensors", f"{OUTPUT}.safetensors"
        yield Comparison(
            "2.2 GB from nginx to a file",
            writer(PROGRAM, "convert", file, "-o", output),
            {"curl": writer("curl", "-sSf", file, "-o", output)},
            rounds=3,
            warm=(workloads.llama(),),
        )


ALL = [
    listing,
    reading.loading,
    reading.cold,
    reading.python,
    reading.layouts,
    decoding,
    encoding,
    dequantising,
    converting,
    families,
    importance,
    codebooks,
    running.kernel,
    merging,
    blending,
    ranks.joining,
    checking,
    remote,
    gpu.gpu,
    running.tuning,
    running.wide,
    running.large,
    runtimes.runtimes,
]
GROUPS = {group.__name__: group for group in ALL}


def time_groups(names: list[str]) -> None:
    print(results.HEADING)
    finished = []
    for name in names:
        for comparison in GROUPS[name]():
            finished.append(compare(comparison))
            print(results.row(finished[-1]), flush=True)
    (BUILD / "speed.svg").write_text(results.chart(finished))


def print_table(rows: Iterator[str]) -> None:
    print()
    for row in rows:
        print(row, flush=True)


def main(names: list[str]) -> None:
    known = [*GROUPS, "quality"]
    if set(names) - set(known):
        sys.exit(f"the groups are: {' '.join(known)}")
    if timed := [name for name in names or known if name in GROUPS]:
        time_groups(timed)
    if "quality" in (names or known):
        print_table(quality.small_rows())
    if "tuning" in (names or known):
        print_table(quality.tuned_rows())
    if "runtimes" in (names or known):
        print_table(runtimes.rows())
    if "large" in (names or known):
        print_table(quality.large_rows())
        (BUILD / "quality.svg").write_text(quality_chart.draw(quality.subject(quality.LARGE)))


if __name__ == "__main__":
    main(sys.argv[1:])
