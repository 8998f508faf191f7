"""The engine behind `xarray.open_dataset(source, engine="weightmap")`."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.core import indexing

from . import _arguments
from ._tensor import Tensor, to_numpy
from ._zarr_layout import Layout, chunk_shape, open_all, tensor_name

__all__ = ["Backend"]


def _part_of(tensor: Tensor, key: tuple[Any, ...]) -> Tensor:
    # Beside an array, NumPy would take integers as arrays too, and move the axes.
    integers = tuple(slice(None) if hasattr(item, "shape") else item for item in key)
    arrays = [
        item if hasattr(item, "shape") else slice(None) for item in key if not isinstance(item, int)
    ]
    return tensor[integers][tuple(arrays)]


class _Array(BackendArray):
    """Tensors of one shape, along any leading dimensions."""

    def __init__(self, tensors: list[Tensor], stacked_shape: tuple[int, ...]) -> None:
        self.tensors, self.stacked_shape = tensors, stacked_shape
        self.shape, self.dtype = stacked_shape + tensors[0].shape, tensors[0].dtype

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Version 0.1 pickled a single tensor.
        if "tensor" in state:
            state |= {"tensors": [state.pop("tensor")], "stacked_shape": ()}
        self.__dict__.update(state)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.OUTER_1VECTOR
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> Any:
        own = key[len(self.stacked_shape) :]
        picks = [np.arange(n)[item] for n, item in zip(self.stacked_shape, key, strict=False)]
        parts = [
            _part_of(self.tensors[np.ravel_multi_index(place, self.stacked_shape)], own)
            for place in itertools.product(*map(np.ravel, picks))
        ]
        shape = [len(pick) for pick in picks if pick.ndim]
        if not parts:
            return np.empty((*shape, *_part_of(self.tensors[0], own).shape), self.dtype)
        values = to_numpy(parts, copy=True)
        joined = values[0] if len(values) == 1 else np.stack(values)
        return joined.reshape(*shape, *parts[0].shape) if shape else joined


def _as_glob(name: str) -> str:
    return "".join(f"[{letter}]" if letter in "*?[" else letter for letter in name)


def _variable(layout: Layout, path: str) -> Any:
    node = layout.nodes[path]
    if path in layout.coordinates:
        return xr.Variable(path, np.frombuffer(layout.coordinates[path], "<i8"))
    array = _Array(layout.tensors(path), layout.stacked_shape(path))
    chunks = dict(zip(node["dimension_names"], chunk_shape(node), strict=True))
    return xr.Variable(
        node["dimension_names"],
        indexing.LazilyIndexedArray(array),
        node["attributes"],
        {"preferred_chunks": chunks},
    )


def _open_groups(
    source: Any,
    nested: bool,
    *,
    drop_variables: str | Iterable[str] | None = None,
    chunk_size: _arguments.Size | None = None,
    dims: Mapping[str, Sequence[str]] | None = None,
    stack: _arguments.Globs = (),
    shared_dims: bool = False,
    dtype: Any = None,
    **options: Any,
) -> dict[str, xr.Dataset]:
    models = open_all(source, stack, **options)
    dropped = _arguments.strings(drop_variables or ())
    layout = Layout(
        models,
        dtype,
        chunk_size=chunk_size,
        dims=dims,
        drop=[_as_glob(name) for name in dropped if any(name in model for model in models)],
        stack=stack,
        shared_dims=shared_dims,
        nested=nested,
    )
    groups: dict[str, dict[str, Any]] = {}
    for path, node in layout.nodes.items():
        parent, _, name = path.rpartition("/")
        if node["node_type"] == "group":
            groups[path] = {}
        elif name not in dropped and tensor_name(path) not in dropped:
            # A name in a tree cannot hold a slash, so there it stays escaped.
            groups[parent][name if nested else tensor_name(name)] = _variable(layout, path)
    return {
        f"/{path}": xr.Dataset(variables, attrs=layout.nodes[path]["attributes"])
        for path, variables in groups.items()
    }


class Backend(BackendEntrypoint):
    """Each tensor is a lazy variable. BF16, FP8, quantised and packed dtypes are float32.

    The options are those of `weightmap.zarr.Store`, with `drop_variables` for `drop`, and
    `open_datatree` for `nested`. `chunk_size` is what `chunks={}` gives.
    """

    description = "Open model checkpoints (safetensors, GGUF, PyTorch) without loading them"
    open_dataset_parameters = ("filename_or_obj", "drop_variables")
    supports_groups = True

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        chunk_size: _arguments.Size | None = None,
        dims: Mapping[str, Sequence[str]] | None = None,
        **options: Any,
    ) -> xr.Dataset:
        options |= {"drop_variables": drop_variables, "chunk_size": chunk_size, "dims": dims}
        return _open_groups(filename_or_obj, False, **options)["/"]

    def open_groups_as_dict(self, filename_or_obj: Any, **options: Any) -> dict[str, xr.Dataset]:
        """A group for each dot in a name."""
        return _open_groups(filename_or_obj, True, **options)

    def open_datatree(self, filename_or_obj: Any, **options: Any) -> xr.DataTree:
        return xr.DataTree.from_dict(self.open_groups_as_dict(filename_or_obj, **options))

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        is_path = isinstance(filename_or_obj, str | os.PathLike)
        suffixes = (".safetensors", ".safetensors.index.json", ".gguf")
        return is_path and os.fsdecode(filename_or_obj).endswith(suffixes)
