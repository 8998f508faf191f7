"""Several models as one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from . import _core
from ._arguments import Path
from ._errors import ArgumentError, show
from ._model import Model, as_model

_METHODS = ("mean", "task", "slerp")


class _Merged(Model):
    def __init__(
        self, models: list[Model], method: str, base: Model | None, weights: list[float]
    ) -> None:
        self._arguments, self._options = (models, method, base, weights), {}
        options = {
            "models": [model._handle for model in models],
            "method": _METHODS.index(method),
            "base": None if base is None else base._handle,
            "weights": [("", weight) for weight in weights],
        }
        self._take(_core.merge(options))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Merged, self._arguments


def merge(
    *models: Model | Path,
    method: Literal["mean", "task", "slerp"] = "mean",
    base: Model | Path | None = None,
    weights: Sequence[float] | None = None,
) -> Model:
    """A model whose tensors are weighted sums of these models'. Its `convert` writes it."""
    if method not in _METHODS:
        raise ArgumentError(f"the method is 'mean', 'task' or 'slerp', not {method!r}")
    weights = [1.0] * len(models) if weights is None else list(weights)
    if len(weights) != len(models):
        raise ArgumentError(f"there are {len(weights)} weights for {len(models)} models")
    opened = [as_model(model) for model in models]
    merged = _Merged(opened, method, None if base is None else as_model(base), weights)
    show(merged.diagnostics)
    return merged
