"""Reads Kerchunk references by the letter of the specifications, with no Zarr library."""

import base64
import itertools
import json
from pathlib import Path
from urllib.parse import unquote

import numpy as np
from support import IS_WINDOWS


def local(address):
    return Path(address[2:].replace("\\", "/") if IS_WINDOWS else address)


def arrays(refs):
    """{path: (shape, chunk shape, metadata)}"""
    found = {}
    for key, value in refs.items():
        path, _, name = key.rpartition("/")
        node = json.loads(value) if name in ("zarr.json", ".zarray") else {}
        if "shape" in node:
            chunks = (
                node["chunks"]
                if "chunks" in node
                else node["chunk_grid"]["configuration"]["chunk_shape"]
            )
            found[path] = node["shape"], chunks, node
    return found


def name_of(path):
    return ".".join("" if part == "%" else unquote(part) for part in path.split("/"))


def resolve(reference):
    if isinstance(reference, str):
        return base64.b64decode(reference.removeprefix("base64:"))
    address, offset, size = reference
    with local(address).open("rb") as file:
        file.seek(offset)
        return file.read(size)


def content(refs, path, width):
    shape, chunks, node = arrays(refs)[path]
    grid = [-(-extent // size) for extent, size in zip(shape, chunks, strict=True)]
    whole = np.zeros([n * size for n, size in zip(grid, chunks, strict=True)], f"V{width}")
    for place in itertools.product(*map(range, grid)):
        digits = [*map(str, place)]
        key = "/".join(["c", *digits]) if node["zarr_format"] == 3 else ".".join(digits) or "0"
        chunk = np.frombuffer(resolve(refs[f"{path}/{key}"]), whole.dtype).reshape(chunks)
        whole[tuple(slice(at * n, at * n + n) for at, n in zip(place, chunks, strict=True))] = chunk
    return whole[(*map(slice, shape), ...)].tobytes()
