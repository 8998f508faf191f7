"""Normalises arguments into the types that the extension takes."""

import os
from collections.abc import Iterable, Sequence

from ._errors import ArgumentError

Path = str | os.PathLike[str]
Size = int | str
Globs = str | Iterable[str]


def path(value: Path | None) -> str | None:
    return None if value is None else os.fsdecode(value)


def strings(value: str | Iterable[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def size(value: Size | None) -> int | None:
    """Bytes, from a number or from text such as "500MB" and "8GiB"."""
    if not isinstance(value, str):
        return None if value is None else int(value)
    unit = value.lstrip("0123456789.")
    number, unit = value.removesuffix(unit), unit.strip().lower().removesuffix("b")
    if not number or unit not in ("", "k", "m", "g", "t", "ki", "mi", "gi", "ti"):
        raise ArgumentError(f"a size is like 4096, '500MB' or '8GiB', not {value!r}")
    power = "kmgt".index(unit[0]) + 1 if unit else 0
    factor: int = (1024 if "i" in unit else 1000) ** power
    return round(float(number) * factor)


def size_limits(values: Size | Sequence[Size] | None) -> list[tuple[str, int]]:
    """Each as the name of a mix and 0, or as "" and bytes. Text may have several, with commas."""
    if isinstance(values, str):
        values = values.split(",")
    many = values if isinstance(values, Sequence) else [values] if values else []
    return [
        (each, 0) if isinstance(each, str) and each[:1].isalpha() else ("", size(each) or 0)
        for each in many
    ]


def adapters(
    locations: Path | Sequence[Path] | None, scales: float | Sequence[float]
) -> list[tuple[str, float]]:
    """Each adapter with its scale. A single scale applies to all."""
    many = [locations] if isinstance(locations, str | os.PathLike) else list(locations or [])
    each = list(scales) if isinstance(scales, Sequence) else [scales] * len(many)
    if len(each) != len(many) or (not many and scales != 1):
        raise ArgumentError("lora_scale goes with lora: one number, or one for each adapter")
    return [(os.fsdecode(at), float(scale)) for at, scale in zip(many, each, strict=True)]
