"""A VirtualiZarr parser for every format whose tensors lie in plain byte ranges."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from obspec_utils.registry import ObjectStoreRegistry
from virtualizarr.manifests import ChunkManifest, ManifestArray, ManifestGroup, ManifestStore
from zarr.core.metadata.v3 import ArrayV3Metadata

from ._arguments import Globs, Size
from ._model import open
from ._zarr_layout import coordinates_in, grid_shape, nodes_in

__all__ = ["Parser"]


def _chunks_by_array(references: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    chunks: dict[str, dict[str, Any]] = {}
    for key, value in references["refs"].items():
        if isinstance(value, list):
            path, _, place = f"{key}/".rpartition("/c/")
            entry = dict(zip(("path", "offset", "length"), value, strict=True))
            chunks.setdefault(path, {})[place.rstrip("/").replace("/", ".") or "0"] = entry
    for path, labels in coordinates_in(references).items():
        chunks[path] = {"0": {"path": "", "offset": 0, "length": len(labels), "data": labels}}
    return chunks


def _location(url: str) -> str:
    return url2pathname(urlsplit(url).path) if url.startswith("file://") else url


class Parser:
    """weightmap reads the headers itself; the registry serves the chunks.

    The options are those of `Model.references`, with URLs for `others`. The rest go to
    `weightmap.open`.
    """

    def __init__(
        self,
        *,
        chunk_size: Size | None = None,
        base_url: str | None = None,
        nested: bool = False,
        dims: Mapping[str, Sequence[str]] | None = None,
        drop: Globs = (),
        as_unsigned: bool = False,
        stack: Globs = (),
        others: Sequence[str] = (),
        shared_dims: bool = False,
        **options: Any,
    ) -> None:
        self._opening, self._others = options, list(others)
        self._layout: dict[str, Any] = {
            "chunk_size": chunk_size,
            "base_url": base_url,
            "nested": nested,
            "dims": dims,
            "drop": drop,
            "as_unsigned": as_unsigned,
            "stack": stack,
            "shared_dims": shared_dims,
        }

    def __call__(self, url: str, registry: ObjectStoreRegistry[Any]) -> ManifestStore:
        with ExitStack() as opened:
            model, *others = (
                opened.enter_context(open(_location(each), **self._opening))
                for each in [url, *self._others]
            )
            references = model.references(others=others, **self._layout)
        chunks = _chunks_by_array(references)
        members: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {}
        # A group comes before its members, so going backwards finds each one complete.
        nodes = nodes_in(references)
        root = nodes.pop("")
        for path, node in reversed(nodes.items()):
            parent, _, name = path.rpartition("/")
            arrays, groups = members.setdefault(parent, ({}, {}))
            if node["node_type"] == "group":
                groups[name] = ManifestGroup(*members[path])
            else:
                manifest = ChunkManifest(chunks.get(path, {}), shape=grid_shape(node))
                arrays[name] = ManifestArray(ArrayV3Metadata.from_dict(node), manifest)
        arrays, groups = members.get("", ({}, {}))
        group = ManifestGroup(dict(reversed(arrays.items())), groups, root["attributes"])
        return ManifestStore(group, registry=registry)
