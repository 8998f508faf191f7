"""Runs the sides of a comparison in turn, checks that they agree, and prints one table."""

import mmap
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent
BUILD = ROOT / "build"
PROGRAM = BUILD / "weightmap"
LIBGGML = Path(sys.prefix) / "lib" / "libggml-base.so"
OUTPUT = BUILD / "workloads" / "output"
THREADS = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Sample:
    seconds: float
    answer: str | None = None  # sides that give one must give the same
    peak_mib: float | None = None


Side = Callable[[], Sample]


@dataclass(frozen=True)
class Comparison:
    work: str
    ours: Side
    peers: dict[str, Side]
    rounds: int = 7
    fills_memory: bool = False


def touch_memory() -> None:
    """Touches and frees 6 GiB.

    A virtual machine hands idle memory back to its host, and then pays far more for the first
    touch than a real one. Without this, a side's time depends on which side ran before it.
    """
    with mmap.mmap(-1, 6 << 30, flags=mmap.MAP_PRIVATE) as memory:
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
        seconds, kib = output_of(BUILD / "bench" / "bench_process", *command).split()
        return Sample(float(seconds), answer, int(kib) / 1024)

    return measure


def writer(*command: object) -> Side:
    """Times a process that writes OUTPUT, which is removed, unsynced, before it is timed again."""

    def measure() -> Sample:
        sample = process(*command)()
        for file in OUTPUT.parent.glob(f"{OUTPUT.name}.*"):
            file.unlink()
        return sample

    return measure


def self_timed(*command: object) -> Side:
    """Runs a process that prints its own seconds and its answer."""

    def measure() -> Sample:
        seconds, answer = output_of(*command).split()
        return Sample(float(seconds), answer)

    return measure


def peer(job: str, *operands: object) -> Side:
    """Runs a job of peers.py in a fresh interpreter. Imports are not timed."""
    return self_timed(sys.executable, Path(__file__).with_name("peers.py"), job, THREADS, *operands)


def median(samples: list[Sample]) -> float:
    return statistics.median(sample.seconds for sample in samples)


def words(samples: list[Sample]) -> str:
    middle = median(samples)
    spread = statistics.median(abs(sample.seconds - middle) for sample in samples) / middle
    return f"{middle * 1e3:,.{2 if middle < 0.01 else 1 if middle < 0.1 else 0}f} ms ±{spread:.0%}"


def print_heading() -> None:
    print("| Work | weightmap | Peak | Peer | Peer's time | Speed-up |\n|---|--:|--:|---|--:|--:|")


def compare(comparison: Comparison) -> None:
    sides = [comparison.ours, *comparison.peers.values()]

    def measure(side: Side) -> Sample:
        if comparison.fills_memory:
            touch_memory()
        return side()

    # The first round only warms the cache.
    rounds = [[measure(side) for side in sides] for _ in range(comparison.rounds + 1)][1:]
    answers = {sample.answer for samples in rounds for sample in samples} - {None}
    if len(answers) > 1:
        raise RuntimeError(f"{comparison.work}: the sides disagree: {answers}")
    ours, *theirs = (list(samples) for samples in zip(*rounds, strict=True))
    peak = max(sample.peak_mib or 0 for sample in ours)
    lead = f"{comparison.work} | {words(ours)} | {f'{peak:.0f} MiB' if peak else ''}"
    for name, samples in zip(comparison.peers, theirs, strict=True):
        print(
            f"| {lead} | {name} | {words(samples)} | {median(samples) / median(ours):.2f}x |",
            flush=True,
        )
        lead = " | | "
