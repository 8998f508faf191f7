"""Runs the sides of a comparison in turn, and checks that they agree."""

import dataclasses
import mmap
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parent.parent
BUILD = ROOT / "build"
HELPERS = BUILD / "bench"
PROGRAM = BUILD / "weightmap"
# Only ggml is optimised in the newest build, so what is timed is conda-forge's.
NEWEST_LLAMA_CPP = Path(sys.prefix).with_name("llama.cpp") / "build" / "bin"
LLAMA_CPP = Path(sys.prefix) / "bin"
LIBGGML = Path(sys.prefix) / "lib" / "libggml-base.so"
OUTPUT = BUILD / "workloads" / "output"
THREADS = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Sample:
    seconds: float
    answer: str | None = None  # sides that give one must give the same
    peak_mib: float = 0


Side = Callable[[], Sample]


@dataclass(frozen=True)
class Comparison:
    work: str
    ours: Side
    peers: dict[str, Side] = field(default_factory=dict)
    limit: dict[str, Side] = field(default_factory=dict)  # at most one
    rounds: int = 5
    warm: tuple[Path, ...] = ()  # read once before the first round
    cold: Path | None = None  # evicted before every side
    headline: str | None = None  # its name in the chart


@dataclass(frozen=True)
class Timing:
    median: float
    spread: float | None  # the median distance from that, as a share of it; None for one run
    peak_mib: float


@dataclass(frozen=True)
class Result:
    comparison: Comparison
    ours: Timing
    peers: dict[str, Timing]  # the fastest first
    limit: dict[str, Timing]


def touch_memory(gib: int) -> None:
    """Touches memory and frees it.

    A virtual machine hands idle memory back to its host, and then pays far more for the first
    touch than a real one. Without this, a side's time depends on which side ran before it.
    """
    with mmap.mmap(-1, gib << 30, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        for at in range(0, len(memory), 2 << 20):
            memory[at] = 1


def output_of(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command} failed: {done.stderr[-2000:]}")
    return done.stdout


def process(*command: object, answer: str | None = None) -> Side:
    """Times a whole process, from spawn to exit."""

    def measure() -> Sample:
        seconds, kib = output_of(HELPERS / "bench_process", *command).split()
        return Sample(float(seconds), answer, int(kib) / 1024)

    return measure


def writing(side: Side, gib: int = 3, check: Callable[[], str] | None = None) -> Side:
    """For a side that writes OUTPUT, which is then checked, and removed unsynced."""

    def measure() -> Sample:
        touch_memory(gib)
        sample = dataclasses.replace(side(), answer=check() if check else None)
        for file in OUTPUT.parent.glob(f"{OUTPUT.name}.*"):
            shutil.rmtree(file) if file.is_dir() else file.unlink()
        return sample

    return measure


def writer(*command: object, gib: int = 3, check: Callable[[], str] | None = None) -> Side:
    return writing(process(*command), gib, check)


def self_timed(*command: object, gib: int = 0) -> Side:
    """Runs a process that prints its own seconds, its answer or "-", and perhaps its peak KiB."""

    def measure() -> Sample:
        if gib:
            touch_memory(gib)
        seconds, answer, *kib = output_of(*command).splitlines()[-1].split()
        return Sample(float(seconds), None if answer == "-" else answer, int(*kib) / 1024)

    return measure


def python_job(
    job: str, *operands: object, gib: int = 0, threads: int = THREADS, repeated: bool = False
) -> Side:
    """Runs a job of peers.py in a fresh interpreter. Imports are not timed."""
    script = Path(__file__).with_name("peers.py")
    return self_timed(sys.executable, script, job, threads, gib, 5 if repeated else 0, *operands)


def scaled(side: Side, factor: float) -> Side:
    return lambda: Sample(side().seconds * factor)


def _summarise(samples: tuple[Sample, ...]) -> Timing:
    middle = statistics.median(sample.seconds for sample in samples)
    spread = statistics.median(abs(sample.seconds - middle) for sample in samples) / middle
    return Timing(
        middle, spread if samples[1:] else None, max(sample.peak_mib for sample in samples)
    )


def compare(comparison: Comparison) -> Result:
    def measure(side: Side) -> Sample:
        if comparison.cold:
            with comparison.cold.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            # A virtual disk is slower just after a long read, which a side that spends seconds on
            # its imports would not feel.
            time.sleep(5)
        return side()

    os.sync()
    for file in comparison.warm:
        output_of(PROGRAM, "hash", file)
    sides = {"": comparison.ours} | comparison.peers | comparison.limit
    rounds = [[measure(side) for side in sides.values()] for _ in range(comparison.rounds)]
    answers = {sample.answer for samples in rounds for sample in samples} - {None}
    if len(answers) > 1:
        raise RuntimeError(f"{comparison.work}: the sides disagree: {answers}")
    timings = dict(zip(sides, map(_summarise, zip(*rounds, strict=True)), strict=True))
    fastest_first = sorted(comparison.peers, key=lambda name: timings[name].median)
    return Result(
        comparison,
        timings[""],
        {name: timings[name] for name in fastest_first},
        {name: timings[name] for name in comparison.limit},
    )
