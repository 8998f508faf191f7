"""A model's Zarr metadata, as the library lays it out, for the readers that decode."""

import base64
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import unquote

import numpy as np

from . import _core, _dtypes
from ._arguments import Globs, Path, strings
from ._errors import ArgumentError, show, warn
from ._model import Model, as_model
from ._tensor import Tensor

Checkpoints = Model | Path | Sequence[Model | Path]


def tensor_name(path: str) -> str:
    """The name of the tensor behind an array's path, flat or nested."""
    parts = path.strip("/").split("/")
    return ".".join(
        "" if part == "%" else unquote(part, errors="surrogateescape") for part in parts
    )


def nodes_in(references: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The metadata of each group and array, by path. The root's is empty."""
    return {
        key.removesuffix("zarr.json").removesuffix("/"): json.loads(value)
        for key, value in references["refs"].items()
        if key.endswith("zarr.json")
    }


def coordinates_in(references: Mapping[str, Any]) -> dict[str, bytes]:
    """The one chunk of each leading dimension's labels, by its name."""
    return {
        key.removesuffix("/c/0"): base64.b64decode(value.removeprefix("base64:"))
        for key, value in references["refs"].items()
        if isinstance(value, str) and value.startswith("base64:")
    }


def _checkpoints_of_run(folder: Path, options: Mapping[str, Any]) -> list[str]:
    reaching = {key: options.get(key) for key in ("anonymous", "revision", "timeout", "attempts")}
    report = _core.list_checkpoints(os.fsdecode(folder), reaching)
    show(report["diagnostics"])
    return list(report["checkpoints"])


def open_all(source: Checkpoints, stack: Globs, **options: Any) -> list[Model]:
    sources: Sequence[Any] = source if isinstance(source, list | tuple) else [source]
    if "step" in strings(stack or ()) and isinstance(source, str | os.PathLike):
        sources = _checkpoints_of_run(source, options) or sources
    if not sources:
        raise ArgumentError("the list of checkpoints is empty")
    if "allow" in options:
        # An iterator would serve only the first checkpoint.
        options["allow"] = strings(options["allow"])
    if options and any(isinstance(each, Model) for each in sources):
        names = ", ".join(options)
        warn("idle-option", f"these have no effect on a model that is open already: {names}")
    return [as_model(each, **options) for each in sources]


class Layout:
    """The groups and arrays of a dataset, and the tensors behind each array.

    NumPy and Dask add up an array in its own type, so with no `dtype` BF16 and FP8 become float32.
    """

    def __init__(self, models: Sequence[Model], dtype: Any, **options: Any) -> None:
        keeps_stored = isinstance(dtype, str) and dtype == "stored"
        references, report = models[0]._references(
            None,
            others=models[1:],
            dtype=None if dtype is None or keeps_stored else _dtypes.name_of(dtype),
            metadata_only=True,
            **options,
        )
        self.nodes = nodes_in(references)
        self.coordinates = coordinates_in(references)
        self._models, self._members = models, report["members"]
        if dtype is None:
            self._widen_narrow_floats()

    @property
    def models(self) -> Sequence[Model]:
        return self._models

    def _widen_narrow_floats(self) -> None:
        for node in self.nodes.values():
            if "data_type" in node and _dtypes.is_narrow(_dtypes.name_of(node["data_type"])):
                node["data_type"] = "float32"

    def stacked_shape(self, path: str) -> tuple[int, ...]:
        """The lengths of the leading dimensions."""
        shape = self.nodes[path]["shape"]
        return tuple(shape[: len(shape) - self._tensor(path, 0).ndim])

    def tensor(self, path: str, place: Sequence[int]) -> Tensor:
        """The tensor at an index along the leading dimensions."""
        return self._tensor(path, int(np.ravel_multi_index(place, self.stacked_shape(path))))

    def tensors(self, path: str) -> list[Tensor]:
        """In row-major order of the leading dimensions."""
        return [self._tensor(path, number) for number in range(len(self._members[path]))]

    def _tensor(self, path: str, number: int) -> Tensor:
        checkpoint, name = self._members[path][number]
        tensor: Tensor = self._models[checkpoint][name]
        dtype = _dtypes.name_of(self.nodes[path]["data_type"])
        return tensor if tensor.dtype_name == dtype else tensor.astype(dtype)


def chunk_shape(node: Mapping[str, Any]) -> tuple[int, ...]:
    return tuple(node["chunk_grid"]["configuration"]["chunk_shape"])


def grid_shape(node: Mapping[str, Any]) -> tuple[int, ...]:
    return tuple(
        -(-extent // size) for extent, size in zip(node["shape"], chunk_shape(node), strict=True)
    )
