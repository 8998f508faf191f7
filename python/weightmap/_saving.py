"""Writes arrays as safetensors, for `weightmap.numpy` and `weightmap.torch`."""

from collections.abc import Mapping

from . import _arguments, _core

# A name, a dtype, a shape, and the address of row-major values.
Described = tuple[str, str, tuple[int, ...], int]


def write(
    tensors: list[Described], metadata: Mapping[str, str] | None, path: _arguments.Path | None
) -> bytes:
    """Gives the file's bytes if there is no path. The caller keeps the values alive."""
    content = bytearray()
    options = {
        "output": content if path is None else _arguments.path(path),
        "force": True,
        "metadata": list((metadata or {}).items()),
    }
    _core.save(_core.from_tensors(tensors), options)
    return bytes(content)
