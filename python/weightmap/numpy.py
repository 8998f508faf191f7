"""A drop-in replacement for `safetensors.numpy` that loads every format and location."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _dtypes, _saving
from ._arguments import Path
from ._safe_open import safe_open

__all__ = ["load", "load_file", "save", "save_file"]


def load_file(filename: Path, *, backend: str = "mmap", **options: Any) -> dict[str, NDArray[Any]]:
    """Other keywords go to `weightmap.open`."""
    with safe_open(filename, "numpy", backend=backend, **options) as file:
        return file.get_tensors()


def load(data: bytes) -> dict[str, NDArray[Any]]:
    with safe_open(bytes(data), "numpy") as file:
        return file.get_tensors()


def _write(
    tensors: Mapping[str, NDArray[Any]], metadata: Mapping[str, str] | None, path: Path | None
) -> bytes:
    packed = {
        name: np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        for name, array in tensors.items()
    }
    described = [
        (name, _dtypes.name_of(a.dtype), a.shape, a.ctypes.data) for name, a in packed.items()
    ]
    return _saving.write(described, metadata, path)


def save(
    tensor_dict: Mapping[str, NDArray[Any]], metadata: Mapping[str, str] | None = None
) -> bytes:
    return _write(tensor_dict, metadata, None)


def save_file(
    tensor_dict: Mapping[str, NDArray[Any]],
    filename: Path,
    metadata: Mapping[str, str] | None = None,
) -> None:
    _write(tensor_dict, metadata, filename)
