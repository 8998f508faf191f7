"""How far quantised models stray from their 16-bit sources, ours beside llama-quantize's.

The measure is llama-perplexity's mean KL divergence, as a geometric mean over three kinds of text.
llama-quantize gets its importance from other text of the same three kinds.
"""

import functools
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import texts
import trained
from harness import BUILD, LLAMA_CPP, NEWEST_LLAMA_CPP, PROGRAM, THREADS, output_of
from huggingface_hub import snapshot_download

SMALL = ["gpt2", "SmolLM2-135M-Instruct", "pythia-160m"]
# auto-round gives a GGUF of pythia that predicts no better than chance.
FOR_TUNING = "SmolLM2-135M-Instruct"
LARGE = "SmolLM2-1.7B-Instruct"
OWNERS = {"gpt2": "openai-community", "SmolLM2": "HuggingFaceTB", "pythia": "EleutherAI"}
CODEBOOK_MIXES = ["IQ2_M", "IQ3_XXS"]
USUAL_MIXES = ["Q3_K_M", "IQ4_XS", "Q4_K_M"]
MIXES = CODEBOOK_MIXES + USUAL_MIXES
HOME = BUILD / "workloads" / "quality"
CONTEXT, CHUNKS = 256, 6  # of each kind of text

PEER, TUNED = "llama-quantize", "auto-round"
ESTIMATED, GUIDED, SIZED = "`--quant`", "`--quant` with that file", "`--size`"
CALIBRATED, CALIBRATED_SIZE = "`--calibrate`", "`--calibrate --size`"


@dataclass(frozen=True)
class Point:
    size: int
    by_text: tuple[float, ...]

    @property
    def divergence(self) -> float:
        return statistics.geometric_mean(self.by_text)


def llama_cpp(program: str, model: Path, *options: object) -> str:
    # The newest build runs GPT-2's Q6_K head so inexactly, in any file, that it hides all else.
    build = LLAMA_CPP if model.name.startswith("gpt2") else NEWEST_LLAMA_CPP
    tool = build / f"llama-{program}"
    return output_of(tool, "-m", model, "-c", CONTEXT, "-t", THREADS, *options)


@dataclass(frozen=True)
class Subject:
    name: str
    points: dict[tuple[str, str], Point] = field(default_factory=dict)  # by contest and mix

    def file(self, ending: str) -> Path:
        return HOME / f"{self.name}.{ending}"

    @property
    def wide(self) -> Path:
        return self.file("f16.gguf")

    @property
    def importance(self) -> Path:
        return self.file("imatrix.gguf")

    def output(self, contest: str, mix: str) -> Path:
        """A file that a timed row has left here is not made again."""
        return self.file(f"{''.join(filter(str.isalpha, contest))}.{mix}.output.gguf")

    def judge(self, file: Path) -> Point:
        def divergence(kind: str) -> float:
            base = ["--kl-divergence", "--kl-divergence-base", self.file(f"{kind}.logits")]
            return float(re.findall(r"Mean +KLD: +(\S+)", llama_cpp("perplexity", file, *base))[0])

        return Point(file.stat().st_size, tuple(map(divergence, texts.KINDS)))

    def make(self, contest: str, mixes: list[str]) -> None:
        if contest == PEER:
            for mix in mixes:
                files = ["--imatrix", self.importance, self.wide, self.output(PEER, mix)]
                output_of(NEWEST_LLAMA_CPP / "llama-quantize", *files, mix, THREADS)
            return
        command = [PROGRAM, "convert", self.wide]
        command += ["--calibrate"] if contest in (CALIBRATED, CALIBRATED_SIZE) else []
        command += ["--imatrix", self.importance] if contest == GUIDED else []
        if contest in (SIZED, CALIBRATED_SIZE):
            for mix in mixes:
                size = self.points[PEER, mix].size
                output_of(*command, "--size", size, "-o", self.output(contest, mix))
        elif mixes:
            output_of(*command, "--quant", ",".join(mixes), "-o", self.output(contest, "{quant}"))

    def measure(self, contest: str, mixes: list[str]) -> None:
        mixes = [mix for mix in mixes if (contest, mix) not in self.points]
        self.make(contest, [mix for mix in mixes if not self.output(contest, mix).exists()])
        for mix in mixes:
            self.points[contest, mix] = self.judge(self.output(contest, mix))
            self.output(contest, mix).unlink()

    def ratios(self, contest: str, mixes: list[str]) -> list[float]:
        """Ours over llama-quantize's, for each of those mixes that was measured, on each text."""
        return [
            ours / theirs
            for mix in mixes
            if (contest, mix) in self.points
            for ours, theirs in zip(
                self.points[contest, mix].by_text, self.points[PEER, mix].by_text, strict=True
            )
        ]


def source_of(name: str) -> Path:
    if name in trained.MODELS:
        return trained.train(name, HOME / name)
    wanted = ["model.safetensors", "*.json", "*.txt"]
    repository = f"{OWNERS[name.split('-')[0]]}/{name}"
    return Path(snapshot_download(repository, allow_patterns=wanted, ignore_patterns=["onnx/*"]))


@functools.cache
def subject(name: str) -> Subject:
    made = Subject(name)
    HOME.mkdir(parents=True, exist_ok=True)
    for stale in HOME.glob(f"{name}.*.output.gguf"):
        stale.unlink()
    if not made.importance.exists():
        output_of(PROGRAM, "convert", source_of(name), "-o", made.wide, "--quant=F16", "--force")
        for kind in texts.KINDS:
            saving = ["--chunks", CHUNKS, "--kl-divergence-base", made.file(f"{kind}.logits")]
            llama_cpp("perplexity", made.wide, "-f", texts.judging(kind, HOME), *saving)
        measuring = ["--chunks", 3 * CHUNKS, "--no-ppl", "-o", made.importance]
        llama_cpp("imatrix", made.wide, "-f", texts.calibrating(HOME), *measuring)
    return made


# ---- The tables ----


def change(ratios: list[float]) -> str:
    return f"{statistics.geometric_mean(ratios) - 1:+.0%}" if ratios else ""


def line(contest: str, title: str, cells: list[str], models: list[Subject]) -> str:
    def ratios(mixes: list[str]) -> list[float]:
        return [ratio for model in models for ratio in model.ratios(contest, mixes)]

    means = [change(ratios(CODEBOOK_MIXES)), change(ratios(USUAL_MIXES))]
    return f"| {' | '.join([contest, title, *cells, *means, change([max(ratios(MIXES))])])} |"


def row(contest: str, name: str, mixes: list[str]) -> str:
    model, cells = subject(name), dict.fromkeys(MIXES, "")
    model.measure(PEER, mixes)
    model.measure(contest, mixes)
    for mix in mixes:
        ours, theirs = model.points[contest, mix], model.points[PEER, mix]
        cells[mix] = f"{ours.divergence:.4f} / {theirs.divergence:.4f}"
    return line(contest, name, list(cells.values()), [model])


def heading() -> Iterator[str]:
    yield f"| We use | Model | {' | '.join(MIXES)} | First two | Last three | Worst case |"
    yield f"|---|---|{'--:|' * (len(MIXES) + 3)}"


def small_rows() -> Iterator[str]:
    yield from heading()
    for contest in [ESTIMATED, GUIDED, SIZED, CALIBRATED, CALIBRATED_SIZE]:
        for name in SMALL:
            mixes = ["Q4_K_M"] if contest in (SIZED, CALIBRATED_SIZE) else USUAL_MIXES
            # SmolLM2-135M's rows are not whole blocks of a codebook.
            has_codebooks = contest == CALIBRATED and not name.startswith("Smol")
            yield row(contest, name, MIXES if has_codebooks else mixes)
        yield line(contest, "**The three**", [""] * len(MIXES), list(map(subject, SMALL)))
    for name in trained.MODELS:
        for contest in [ESTIMATED, CALIBRATED]:
            yield row(contest, name, ["Q3_K_M"])


def tuned_rows() -> Iterator[str]:
    """Of the files that the timed row has left."""
    yield from heading()
    for contest in [TUNED, CALIBRATED]:
        yield row(contest, FOR_TUNING, ["Q4_K_M"])


def large_rows() -> Iterator[str]:
    yield from heading()
    yield row(ESTIMATED, LARGE, ["Q3_K_M", "Q4_K_M"])
    yield row(CALIBRATED, LARGE, ["IQ3_XXS", "Q3_K_M", "Q4_K_M"])
    yield row(CALIBRATED_SIZE, LARGE, ["Q4_K_M"])
