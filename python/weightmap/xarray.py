"""The engine behind `xarray.open_dataset(source, engine="weightmap")`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import xarray as xr
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.core import indexing

from . import _arguments
from ._model import as_model
from ._tensor import Tensor
from ._zarr_layout import chunk_shape, decoded_nodes, tensor_name

__all__ = ["Backend"]


class _Array(BackendArray):
    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.shape, self.dtype = tensor, tensor.shape, tensor.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.OUTER_1VECTOR
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> Any:
        # Beside an array, NumPy would take integers as arrays too, and move the axes.
        integers = tuple(slice(None) if hasattr(item, "shape") else item for item in key)
        arrays = [
            item if hasattr(item, "shape") else slice(None)
            for item in key
            if not isinstance(item, int)
        ]
        return self.tensor[integers][tuple(arrays)].numpy(copy=True)


def _as_glob(name: str) -> str:
    return "".join(f"[{letter}]" if letter in "*?[" else letter for letter in name)


class Backend(BackendEntrypoint):
    """Each tensor is a lazy variable. Quantised and packed dtypes are float32."""

    description = "Open model checkpoints (safetensors, GGUF, PyTorch) without loading them"
    open_dataset_parameters = ("filename_or_obj", "drop_variables")

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        chunk_size: _arguments.Size | None = None,
        dims: Mapping[str, Sequence[str]] | None = None,
        **options: Any,
    ) -> xr.Dataset:
        """`chunk_size` is what `chunks={}` gives. Other keywords go to `weightmap.open`."""
        model = as_model(filename_or_obj, **options)
        drop = [_as_glob(name) for name in _arguments.globs(drop_variables or ()) if name in model]
        nodes = decoded_nodes(model, chunk_size, dims, drop)
        attributes = nodes.pop("")["attributes"]
        variables = {
            tensor_name(path): xr.Variable(
                node["dimension_names"],
                indexing.LazilyIndexedArray(_Array(model[tensor_name(path)])),
                node["attributes"],
                {
                    "preferred_chunks": dict(
                        zip(node["dimension_names"], chunk_shape(node), strict=True)
                    )
                },
            )
            for path, node in nodes.items()
        }
        return xr.Dataset(variables, attrs=attributes)

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        is_path = isinstance(filename_or_obj, str | os.PathLike)
        suffixes = (".safetensors", ".safetensors.index.json", ".gguf")
        return is_path and os.fsdecode(filename_or_obj).endswith(suffixes)
