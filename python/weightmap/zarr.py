"""A model as a read-only Zarr store. Unlike references, it also serves what must be decoded."""

import asyncio
import itertools
import json
import math
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import zarr.abc.store
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest
from zarr.core.buffer import Buffer, BufferPrototype

from . import _zarr_dtypes
from ._arguments import Globs, Size, strings
from ._zarr_layout import Checkpoints, Layout, chunk_shape, grid_shape, open_all, tensor_name

__all__ = ["Store", "tensor_name"]

# zarr 3.1, the last for Python 3.11, does not load data types from entry points.
_zarr_dtypes.register()


def _bounds(request: ByteRequest | None, size: int) -> tuple[int, int]:
    if request is None:
        return 0, size
    if isinstance(request, RangeByteRequest):
        return min(request.start, size), min(request.end, size)
    if isinstance(request, OffsetByteRequest):
        return min(request.offset, size), size
    return max(size - request.suffix, 0), size


class Store(zarr.abc.store.Store):
    """Each tensor is a Zarr v3 array. BF16, FP8, quantised and packed dtypes are float32.

    `source` may be a list, for stack="step". `dtype` casts every float array as it is read, and
    "stored" keeps BF16 and FP8. Other options are those of `Model.references`, and the rest go to
    `weightmap.open`.
    """

    supports_writes = False
    supports_deletes = False
    supports_listing = True

    def __init__(
        self,
        source: Checkpoints,
        *,
        chunk_size: Size | None = None,
        nested: bool = False,
        dims: Mapping[str, Sequence[str]] | None = None,
        drop: Globs = (),
        stack: Globs = (),
        shared_dims: bool = False,
        dtype: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(read_only=True)
        models = open_all(source, stack, **options)
        arrangement = {
            "chunk_size": chunk_size,
            "nested": nested,
            "dims": dims,
            "drop": strings(drop),
            "stack": stack,
            "shared_dims": shared_dims,
        }
        self.model = models[0]
        self._identity = ([model._token for model in models], dtype, arrangement)
        self._layout = Layout(models, dtype, **arrangement)
        self._nodes = self._layout.nodes

    @property
    def diagnostics(self) -> Sequence[Mapping[str, str]]:
        """The diagnostics of all the models."""
        return [each for model in self._layout.models for each in model.diagnostics]

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        # Version 0.1 pickled the options in the layout's place.
        if isinstance(state["_layout"], tuple):
            options = dict(
                zip(["chunk_size", "dims", "drop", "nested"], state["_layout"], strict=True)
            )
            Store.__init__(self, self.model, dtype="stored", **options)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Store) and self._identity == other._identity

    def __repr__(self) -> str:
        return f"<weightmap.zarr.Store of {self.model!r}>"

    def _metadata(self, key: str) -> bytes | None:
        path, _, name = key.rpartition("/")
        node = self._nodes.get(path) if name == "zarr.json" else None
        return None if node is None else json.dumps(node).encode()

    def _chunk(self, key: str) -> tuple[str, list[int]] | None:
        """The array's path and the chunk's index in its grid."""
        parts = key.split("/")
        place: list[int] = []
        while parts and parts[-1].isdecimal():
            place.insert(0, int(parts.pop()))
        path = "/".join(parts[:-1])
        node = self._nodes.get(path, {})
        if parts[-1:] != ["c"] or "shape" not in node or len(place) != len(node["shape"]):
            return None
        inside = all(at < count for at, count in zip(place, grid_shape(node), strict=True))
        return (path, place) if inside else None

    def _read_chunk(self, path: str, place: Sequence[int], request: ByteRequest | None) -> Any:
        """Reads just the rows that the range touches. A chunk at an edge is padded with zeros."""
        if (labels := self._layout.coordinates.get(path)) is not None:
            return np.frombuffer(labels, np.uint8)[slice(*_bounds(request, len(labels)))]
        stacked = len(self._layout.stacked_shape(path))
        tensor = self._layout.tensor(path, place[:stacked])
        place, shape = place[stacked:], chunk_shape(self._nodes[path])[stacked:]
        part = tensor[
            tuple(slice(at * n, (at + 1) * n) for at, n in zip(place, shape, strict=True))
        ]
        start, end = _bounds(request, math.prod(shape) * tensor.dtype.itemsize)
        axis = next((axis for axis, size in enumerate(shape) if size > 1), len(shape))
        row_bytes = math.prod(shape[axis + 1 :]) * tensor.dtype.itemsize
        first, last = start // row_bytes, -(-end // row_bytes)
        rows = part[(*[0] * axis, slice(first, last))] if axis < len(shape) else part
        content = rows.numpy(copy=True).reshape(-1).view(np.uint8)[start - first * row_bytes :]
        wanted = max(end - start, 0)
        return (
            content[:wanted]
            if len(content) >= wanted
            else np.pad(content, (0, wanted - len(content)))
        )

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        if (text := self._metadata(key)) is not None:
            return prototype.buffer.from_bytes(text[slice(*_bounds(byte_range, len(text)))])
        if (chunk := self._chunk(key)) is None:
            return None
        return prototype.buffer.from_array_like(
            await asyncio.to_thread(self._read_chunk, *chunk, byte_range)
        )

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> "list[Buffer | None]":
        return await asyncio.gather(*(self.get(key, prototype, part) for key, part in key_ranges))

    async def exists(self, key: str) -> bool:
        return self._metadata(key) is not None or self._chunk(key) is not None

    async def set(self, key: str, value: Buffer) -> None:
        self._check_writable()

    async def delete(self, key: str) -> None:
        self._check_writable()

    def _keys(self, prefix: str, chunks_below: bool = True) -> Iterator[str]:
        for path, node in self._nodes.items():
            folder = f"{path}/".lstrip("/")
            within = prefix.startswith(folder)
            if not within and not folder.startswith(prefix):
                continue
            keys: Iterable[str] = ["zarr.json"]
            if "shape" in node and (within or chunks_below):
                places = itertools.product(*map(range, grid_shape(node)))
                keys = itertools.chain(keys, ("/".join(["c", *map(str, at)]) for at in places))
            yield from (folder + key for key in keys if (folder + key).startswith(prefix))

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for key in self._keys(prefix):
            yield key

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        folder = f"{prefix.rstrip('/')}/".lstrip("/")
        keys = self._keys(folder, chunks_below=False)
        for name in dict.fromkeys(key[len(folder) :].partition("/")[0] for key in keys):
            yield name

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")
