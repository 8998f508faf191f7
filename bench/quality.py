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

TUNED_ON = {
    "gpt2": "openai-community",
    "SmolLM2-135M-Instruct": "HuggingFaceTB",
}  # and their owners
HELD_OUT = {"pythia-160m": "EleutherAI"}
MIXES = ["Q3_K_M", "Q4_0", "IQ4_XS", "Q4_K_M"]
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
    def theirs(self, mix: str, *, is_measured: bool) -> Point:
        options = ["--imatrix", self.importance] if is_measured else []
        output_of(NEWEST_LLAMA_CPP / "llama-quantize", *options, self.wide, OUTPUT, mix, THREADS)
        return self.judge(OUTPUT)


@functools.cache
def subject(name: str) -> Subject:
    made = Subject(
        *(HOME / f"{name}.{ending}" for ending in ["f16.gguf", "logits", "imatrix.gguf"])
    )
    if not made.importance.exists():
        judging, calibrating = text("judging.txt", JUDGING), text("calibrating.txt", CALIBRATING)
        source = snapshot_download(
            f"{(TUNED_ON | HELD_OUT)[name]}/{name}",
            allow_patterns=["model.safetensors", "*.json", "*.txt"],
            ignore_patterns=["onnx/*"],
        )
        output_of(PROGRAM, "convert", source, "-o", made.wide, "--quant", "F16", "--force")
        saving = ["--kl-divergence-base", made.logits]
        llama_cpp("perplexity", made.wide, "-f", judging, "--chunks", 16, *saving)
        measuring = ["--chunks", 24, "--no-ppl", "-o", made.importance]
        llama_cpp("imatrix", made.wide, "-f", calibrating, *measuring)
    return made


def estimated(model: Subject, mix: str) -> tuple[Point, Point]:
    return model.ours("--quant", mix, "--imatrix", "estimate"), model.theirs(mix, is_measured=False)


def measured(model: Subject, mix: str) -> tuple[Point, Point]:
    theirs = model.theirs(mix, is_measured=True)
    return model.ours("--quant", mix, "--imatrix", model.importance), theirs


def sized(model: Subject, mix: str) -> tuple[Point, Point]:
    theirs = model.theirs(mix, is_measured=True)
    return model.ours("--size", theirs.size, "--imatrix", model.importance), theirs


CONTESTS: dict[str, Callable[[Subject, str], tuple[Point, Point]]] = {
    "The estimate, against no importance": estimated,
    "A measured file, for both": measured,
    "`--size` of its output, and that file": sized,
}
Results = dict[tuple[str, str, str], tuple[Point, Point]]  # by contest, model and mix


def change(ratios: list[float]) -> str:
    return f"{statistics.geometric_mean(ratios) - 1:+.0%}"


def rows(results: Results) -> Iterator[str]:
    """Fills the results as it goes."""
    yield f"| Contest | Model | {' | '.join(MIXES)} | Mean |"
    yield f"|---|---|{'--:|' * (len(MIXES) + 1)}"
    for title, contest in CONTESTS.items():
        ratios: dict[str, list[float]] = {}
        for name in TUNED_ON | HELD_OUT:
            cells = []
            for mix in MIXES:
                ours, theirs = results[title, name, mix] = contest(subject(name), mix)
                ratios.setdefault(name, []).append(ours.divergence / theirs.divergence)
                cells.append(f"{ours.divergence:.4f} / {theirs.divergence:.4f}")
            yield f"| {title} | {name} | {' | '.join(cells)} | {change(ratios[name])} |"
        both = [ratio for name in TUNED_ON for ratio in ratios[name]]
        yield f"| {title} | {' and '.join(TUNED_ON)} |{' |' * len(MIXES)} **{change(both)}** |"
