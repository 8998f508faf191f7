"""safetensors' `safe_open`, over every format and location."""

from __future__ import annotations

import os
from typing import Any

from . import _core
from ._arguments import Path
from ._errors import ArgumentError
from ._model import open
from ._tensor import Tensor, to_numpy, to_torch, wants_torch

_SUFFIXES = (".safetensors", ".gguf", ".bin", ".pt", ".pth", ".ckpt", ".npy", ".npz")


def _names_one_file(source: Path | bytes) -> bool:
    if isinstance(source, bytes):
        return True
    location = os.fsdecode(source)
    is_remote = "://" in location
    return location.partition("?")[0].endswith(_SUFFIXES) if is_remote else os.path.isfile(location)


class safe_open:
    """Opens a file as safetensors does: a shard is just that shard.

    A folder, an index or a repository is the whole model. Other keywords go to `weightmap.open`.
    """

    def __init__(
        self,
        filename: Path | bytes,
        framework: str,
        device: Any = "cpu",
        *,
        backend: str = "mmap",
        **options: Any,
    ) -> None:
        self._torch, self._device = wants_torch(framework), "cpu" if device is None else device
        if backend not in ("mmap", "pread"):
            raise ArgumentError(f"the backend is 'mmap' or 'pread', not {backend!r}")
        if not self._torch and str(self._device) != "cpu":
            raise ArgumentError(f"NumPy has no device {device!r}")
        self._copy = backend == "pread"
        self._model = open(filename, **{"single": _names_one_file(filename), **options})

    @property
    def diagnostics(self) -> list[dict[str, str]]:
        return self._model.diagnostics

    def __enter__(self) -> safe_open:
        return self

    def __exit__(self, *details: object) -> None:
        self._model.close()

    def keys(self) -> list[str]:
        return sorted(self._model)

    def _in_stored_order(self) -> list[Tensor]:
        files = {file: number for number, file in enumerate(self._model.files)}
        return sorted(
            self._model.values(),
            key=lambda tensor: (files.get(tensor.file or "", 0), tensor.offset or 0, tensor.nbytes),
        )

    def offset_keys(self) -> list[str]:
        return [tensor.name for tensor in self._in_stored_order()]

    def metadata(self) -> dict[str, str] | None:
        """A value that is not a string is given as its JSON."""
        import json

        items = _core.metadata(self._model._handle).items()
        return {
            key: value if isinstance(value, str) else json.dumps(value) for key, value in items
        } or None

    def _read(self, tensors: list[Tensor], copy: bool = False) -> list[Any]:
        if self._torch:
            return to_torch(tensors, self._device, copy or self._copy, pack_f4=True)
        # Code written for safetensors may write to its arrays.
        return to_numpy(tensors, copy=True)

    def get_tensor(self, name: str) -> Any:
        return self._read([self._model[name]])[0]

    def get_tensors(self) -> dict[str, Any]:
        tensors = self._in_stored_order()
        return {t.name: array for t, array in zip(tensors, self._read(tensors), strict=True)}

    def get_slice(self, name: str) -> Slice:
        return Slice(self, self._model[name])


class Slice:
    """A tensor of which only the part that is indexed gets read."""

    def __init__(self, file: safe_open, tensor: Tensor) -> None:
        self._file, self._tensor = file, tensor

    def get_shape(self) -> list[int]:
        return list(self._tensor.shape)

    def get_dtype(self) -> str:
        return self._tensor.dtype_name

    def __getitem__(self, key: Any) -> Any:
        return self._file._read([self._tensor[key]])[0]
