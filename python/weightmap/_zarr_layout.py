"""A model's Zarr metadata, as the library lays it out, for the readers that decode."""

import json
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import unquote

from ._arguments import Globs, Size
from ._model import Model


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
        if isinstance(value, str)
    }


def decoded_nodes(
    model: Model,
    chunk_size: Size | None,
    dims: Mapping[str, Sequence[str]] | None,
    drop: Globs,
    nested: bool = False,
) -> dict[str, dict[str, Any]]:
    return nodes_in(
        model._references(None, chunk_size, dims, drop, nested=nested, metadata_only=True)
    )


def chunk_shape(node: Mapping[str, Any]) -> tuple[int, ...]:
    return tuple(node["chunk_grid"]["configuration"]["chunk_shape"])


def grid_shape(node: Mapping[str, Any]) -> tuple[int, ...]:
    return tuple(
        -(-extent // size) for extent, size in zip(node["shape"], chunk_shape(node), strict=True)
    )
