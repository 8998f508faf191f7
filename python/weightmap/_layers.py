"""A model's tensors, layer by layer."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, overload

from . import _display
from ._tensor import Tensor


class Layer(Mapping[str, Tensor]):
    """One layer's tensors, by their short names."""

    def __init__(
        self,
        model: Mapping[str, Tensor],
        name: str,
        stack: str,
        number: int,
        nbytes: int,
        short_names: list[str],
    ) -> None:
        self.name, self.stack, self.number, self.nbytes = name, stack, number, nbytes
        self._model, self._short_names = model, short_names

    @functools.cached_property
    def _members(self) -> frozenset[str]:
        return frozenset(self._short_names)

    def __eq__(self, other: object) -> bool:
        mine = (self._model, self.name, self._short_names)
        return isinstance(other, Layer) and mine == (other._model, other.name, other._short_names)

    def __getitem__(self, short_name: str) -> Tensor:
        if short_name not in self._members:
            raise KeyError(short_name)
        return self._model[f"{self.name}.{short_name}" if self.name else short_name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._short_names)

    def __len__(self) -> int:
        return len(self._short_names)

    def __repr__(self) -> str:
        return f"<weightmap.Layer {self.name!r}: {len(self)} tensors, {_display.size(self.nbytes)}>"


class Layers(Sequence[Layer]):
    """The layers, stack by stack. With `embeddings` and `rest`, they hold every tensor once."""

    def __init__(self, groups: list[Layer]) -> None:
        *self._layers, self.embeddings, self.rest = groups

    @overload
    def __getitem__(self, index: int) -> Layer: ...
    @overload
    def __getitem__(self, index: slice) -> list[Layer]: ...
    def __getitem__(self, index: Any) -> Any:
        return self._layers[index]

    def __len__(self) -> int:
        return len(self._layers)

    def __repr__(self) -> str:
        return f"<weightmap.Layers: {len(self)} layers>"
