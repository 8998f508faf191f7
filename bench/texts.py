"""Texts that judge a model, and others of the same kinds for llama-imatrix.

The prose is Debian's `fortunes`, and the code is Python's standard library. chat.txt is
model-written. None of it is in weightmap's built-in texts.
"""

import sysconfig
from pathlib import Path

KINDS = ["prose", "code", "chat"]
FORTUNES = Path("/usr/share/games/fortunes")
# Those that judge, and those that calibrate.
TOPICS = (
    ["literature", "science", "people", "law"],
    ["wisdom", "computers", "politics", "education", "medicine", "work"],
)
MODULES = (
    ["calendar", "configparser", "csv", "difflib", "gettext", "tarfile"],
    ["cmd", "ftplib", "ipaddress", "pprint", "random", "tempfile"],
)


def in_turn(lists: list[list[str]]) -> list[str]:
    """So that a few chunks have some of each."""
    return [each for row in zip(*lists, strict=False) for each in row]


def passages(kind: str, part: int) -> list[str]:
    if kind == "prose":
        return in_turn([(FORTUNES / topic).read_text().split("\n%\n") for topic in TOPICS[part]])
    if kind == "code":
        library = Path(sysconfig.get_path("stdlib"))
        sources = [(library / f"{name}.py").read_text().splitlines() for name in MODULES[part]]
        return in_turn(
            [["\n".join(lines[at : at + 25]) for at in range(150, 400, 25)] for lines in sources]
        )
    talks = Path(__file__).with_name("chat.txt").read_text().split("\n\nUser: ")
    half = len(talks) // 2 - 1
    talks = talks[:1] + [f"User: {talk}" for talk in talks[1:]]
    return talks[half:] if part else talks[:half]


def judging(kind: str, folder: Path) -> Path:
    (folder / f"{kind}.txt").write_text("\n\n".join(passages(kind, 0)))
    return folder / f"{kind}.txt"


def calibrating(folder: Path) -> Path:
    """About 1,500 tokens of each kind, and then more prose."""
    prose, code, chat = ("\n\n".join(passages(kind, 1)) for kind in KINDS)
    (folder / "calibrating.txt").write_text("\n\n".join([chat[:6500], code[:4500], prose]))
    return folder / "calibrating.txt"
