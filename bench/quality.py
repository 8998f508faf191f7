"""How far quantised models stray from their 16-bit sources, ours beside llama-quantize's.

The measure is llama-perplexity's mean KL divergence. The texts are from Debian's `fortunes`, and
that which judges has no part in the calibration.
"""

import functools
import re
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import BUILD, NEWEST_LLAMA_CPP, PROGRAM, THREADS, output_of
from huggingface_hub import snapshot_download

SMALL = ["gpt2", "SmolLM2-135M-Instruct", "pythia-160m"]
LARGE = "SmolLM2-1.7B-Instruct"
OWNERS = {"gpt2": "openai-community", "SmolLM2": "HuggingFaceTB", "pythia": "EleutherAI"}
MIXES = ["Q3_K_M", "Q4_0", "IQ4_XS", "Q4_K_M"]
LARGE_MIXES = ["Q3_K_M", "Q4_K_M"]
FORTUNES = Path("/usr/share/games/fortunes")
JUDGING = ["literature", "science", "people", "law"]
CALIBRATING = ["wisdom", "computers", "politics", "education", "medicine", "work"]
HOME = BUILD / "workloads" / "quality"
OUTPUT = HOME / "output.gguf"


@dataclass(frozen=True)
class Point:
    size: int
    divergence: float


def text(name: str, topics: list[str]) -> Path:
    """The topics' entries in turn, so that a few chunks have some of each."""
    entries = [(FORTUNES / topic).read_text().split("\n%\n") for topic in topics]
    HOME.mkdir(parents=True, exist_ok=True)
    (HOME / name).write_text(
        "\n\n".join(each for row in zip(*entries, strict=False) for each in row)
    )
    return HOME / name


def llama_cpp(program: str, model: Path, *options: object) -> str:
    return output_of(
        NEWEST_LLAMA_CPP / f"llama-{program}", "-m", model, "-c", 256, "-t", THREADS, *options
    )


@dataclass(frozen=True)
class Subject:
    wide: Path  # in F16
    logits: Path  # of that, on the judging text
    importance: Path  # from the calibrating text

    def judge(self, file: Path) -> Point:
        said = llama_cpp("perplexity", file, "--kl-divergence", "--kl-divergence-base", self.logits)
        return Point(file.stat().st_size, float(re.findall(r"Mean +KLD: +(\S+)", said)[0]))

    def ours(self, *options: object) -> Point:
        output_of(PROGRAM, "convert", self.wide, "-o", OUTPUT, "--force", *options)
        return self.judge(OUTPUT)

    @functools.cache  # noqa: B019
    def theirs(self, mix: str) -> Point:
        files = ["--imatrix", self.importance, self.wide, OUTPUT]
        output_of(NEWEST_LLAMA_CPP / "llama-quantize", *files, mix, THREADS)
        return self.judge(OUTPUT)


@functools.cache
def subject(name: str) -> Subject:
    made = Subject(
        *(HOME / f"{name}.{ending}" for ending in ["f16.gguf", "logits", "imatrix.gguf"])
    )
    if not made.importance.exists():
        judging, calibrating = text("judging.txt", JUDGING), text("calibrating.txt", CALIBRATING)
        source = snapshot_download(
            f"{OWNERS[name.split('-')[0]]}/{name}",
            allow_patterns=["model.safetensors", "*.json", "*.txt"],
            ignore_patterns=["onnx/*"],
        )
        output_of(PROGRAM, "convert", source, "-o", made.wide, "--quant", "F16", "--force")
        saving = ["--kl-divergence-base", made.logits]
        llama_cpp("perplexity", made.wide, "-f", judging, "--chunks", 16, *saving)
        measuring = ["--chunks", 24, "--no-ppl", "-o", made.importance]
        llama_cpp("imatrix", made.wide, "-f", calibrating, *measuring)
    return made


# Our options, given the model and the mix of llama-quantize's file.
CONTESTS: dict[str, Callable[[Subject, str], list[object]]] = {
    "`--quant`": lambda model, mix: ["--quant", mix],
    "`--quant` with that file": lambda model, mix: ["--quant", mix, "--imatrix", model.importance],
    "`--size` of its output": lambda model, mix: ["--size", model.theirs(mix).size],
}
Results = dict[tuple[str, str, str], tuple[Point, Point]]  # by contest, model and mix


def change(ratios: list[float]) -> str:
    return f"{statistics.geometric_mean(ratios) - 1:+.0%}"


def ratios_of(results: Results, contest: str, names: list[str]) -> list[float]:
    return [
        ours.divergence / theirs.divergence
        for (title, name, _), (ours, theirs) in results.items()
        if title == contest and name in names
    ]


def row(results: Results, contest: str, name: str, mixes: list[str]) -> str:
    model, cells = subject(name), dict.fromkeys(MIXES, "")
    for mix in mixes:
        ours, theirs = model.ours(*CONTESTS[contest](model, mix)), model.theirs(mix)
        results[contest, name, mix] = ours, theirs
        cells[mix] = f"{ours.divergence:.4f} / {theirs.divergence:.4f}"
    mean = change(ratios_of(results, contest, [name]))
    return f"| {contest} | {name} | {' | '.join(cells.values())} | {mean} |"


def rows(results: Results) -> Iterator[str]:
    """Fills the results as it goes."""
    yield f"| We use | Model | {' | '.join(MIXES)} | Mean |"
    yield f"|---|---|{'--:|' * (len(MIXES) + 1)}"
    yield row(results, "`--quant`", LARGE, LARGE_MIXES)
    for contest in CONTESTS:
        for name in SMALL:
            yield row(results, contest, name, MIXES)
        mean = change(ratios_of(results, contest, SMALL))
        yield f"| {contest} | The three small ones |{' |' * len(MIXES)} **{mean}** |"
