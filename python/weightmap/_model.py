"""A model: a read-only mapping of lazy tensors."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from . import _core, _display
from ._arguments import Path, adapters, strings
from ._errors import ArgumentError, MissingTensorError, show
from ._jobs import Jobs
from ._layers import Layer, Layers
from ._tensor import Tensor


def open(
    source: Path | bytes,
    *,
    single: bool = False,
    partial: bool = False,
    strict: bool = False,
    allow: str | Iterable[str] = (),
    dequantize: bool = False,
    standard: bool = False,
    lora: Path | Sequence[Path] | None = None,
    lora_scale: float | Sequence[float] = 1.0,
    root: str | None = None,
    mmap: bool = True,
    direct: bool = False,
    threads: int | None = None,
    revision: str | None = None,
    anonymous: bool = False,
    timeout: int | None = None,
    attempts: int | None = None,
    limits: Mapping[str, int] | None = None,
) -> Model:
    """Opens a model from its headers alone.

    `source` is a file, a folder, an index or any member of a shard set, local or at an http(s)://,
    hf:// or s3:// address; or the bytes of one file. The options are the command line's.
    """
    options = {
        "single": single,
        "partial": partial,
        "strict": strict,
        "allow": strings(allow),
        "dequantize": dequantize,
        "standard": standard,
        "root": root,
        "no_mmap": not mmap,
        "direct": direct,
        "threads": threads,
        "revision": revision,
        "anonymous": anonymous,
        "timeout": timeout,
        "attempts": attempts,
        "limits": list((limits or {}).items()),
        "loras": adapters(lora, lora_scale),
    }
    in_memory = isinstance(source, bytes | bytearray | memoryview)
    model = Model(bytes(source) if in_memory else os.fsdecode(source), options)  # type: ignore[arg-type]
    show(model.diagnostics)
    return model


def families() -> list[dict[str, Any]]:
    """What `weightmap families --json` lists."""
    return list(_core.families()["families"])


def _absolute(location: str) -> str:
    """The location, independent of the working directory."""
    is_fixed = "://" in location or os.path.isabs(location)
    return location if is_fixed else os.path.join(os.getcwd(), location)


@functools.lru_cache(maxsize=64)
def _reopen(token: bytes, source: str | bytes, options: tuple[tuple[str, Any], ...]) -> Model:
    """A worker gets the same models with each task, and reads their headers only once."""
    given = {key: list(value) if isinstance(value, tuple) else value for key, value in options}
    model = Model(source, given)
    model._token = token
    return model


class Model(Mapping[str, Tensor], Jobs):
    """Tensors by name, in natural order. `weightmap.open` makes one."""

    def __init__(self, source: str | bytes, options: dict[str, Any]) -> None:
        # A zero-copy view would not keep the bytes object alive.
        options = options | {"no_mmap": True} if isinstance(source, bytes) else options
        self._take(_core.open(source, options))
        self._token = os.urandom(16)
        if self.location and self.location.startswith("hf://"):
            source, options = self.location, options | {"revision": None}
        elif isinstance(source, str):
            source = _absolute(source)
        loras = [(_absolute(location), scale) for location, scale in options.get("loras", [])]
        self._source, self._options = source, options | {"loras": loras}

    def _take(self, handle: _core.ModelHandle) -> None:
        self._opened: _core.ModelHandle | None = handle
        facts = _core.describe_model(handle)
        self.format: str = facts["format"]
        self.location: str | None = facts["location"]
        self.files: list[str] = facts["files"]
        self.diagnostics: list[dict[str, str]] = facts["diagnostics"]
        self.warnings: list[str] = facts["warnings"]
        self.foreign_globals: list[str] = facts["globals"]
        self.nbytes: int = facts["bytes"]
        self._count: int = facts["count"]

    @property
    def _handle(self) -> _core.ModelHandle:
        if self._opened is None:
            raise ArgumentError("the model is closed")
        return self._opened

    def close(self) -> None:
        """Releases the files. Tensors and arrays that were taken from the model stay valid."""
        self._opened = None

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        options = [(k, tuple(v) if isinstance(v, list) else v) for k, v in self._options.items()]
        return _reopen, (self._token, self._source, tuple(options))

    def __getitem__(self, name: str) -> Tensor:
        handle = (
            _core.find(self._handle, name) if isinstance(name, str) and "\0" not in name else None
        )
        if handle is None:
            raise MissingTensorError(
                f"{self.location or self.files[0]} has no tensor called {name!r}"
            )
        recipe = (Model.__getitem__, (self, name))
        return Tensor(handle, name, recipe, bool(self._options.get("direct")))

    def __iter__(self) -> Iterator[str]:
        return iter(_core.select(self._handle, {}))

    def __len__(self) -> int:
        return self._count

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def select(self, *globs: str) -> dict[str, Tensor]:
        """The tensors whose whole names match any of the globs."""
        return {name: self[name] for name in _core.select(self._handle, {"globs": list(globs)})}

    @functools.cached_property
    def metadata(self) -> dict[str, Any]:
        return _core.metadata(self._handle)

    @functools.cached_property
    def _described(self) -> dict[str, Any]:
        report = _core.config(self._handle, {})
        show(report["diagnostics"])
        return report

    @property
    def config(self) -> dict[str, Any]:
        """The hyper-parameters under transformers' names, whatever the format. It may be empty."""
        return dict(self._described["config"])

    @property
    def family(self) -> str | None:
        """The model type, if it is among `weightmap.families()`."""
        name: str | None = self._described["family"]
        return name

    @functools.cached_property
    def parameter_count(self) -> int:
        """Tied tensors count once, and a quantised group as the weight that it stands for."""
        return _core.count_parameters(self._handle)

    @functools.cached_property
    def buffer_count(self) -> int:
        """The number of values in known buffers, such as masks. They are not parameters."""
        return _core.count_buffers(self._handle)

    @functools.cached_property
    def _groups(self) -> list[tuple[str, str, int, int, list[str]]]:
        # Layers refer to the model, so caching them here would keep its files open too long.
        return _core.layers(self._handle, {})

    @property
    def layers(self) -> Layers:
        return Layers([Layer(self, *group) for group in self._groups])

    def find_layers(self, prefix: str | None = None, count: int | None = None) -> Layers:
        """`prefix` is the one stack to use, and only numbers below `count` are layers."""
        groups = _core.layers(self._handle, {"prefix": prefix, "count": count})
        return Layers([Layer(self, *group) for group in groups])

    def __repr__(self) -> str:
        return (
            f"<weightmap.Model {self.location or 'in memory'!r}: {self.format}, "
            f"{len(self):,} tensors, {_display.size(self.nbytes)}>"
        )

    def _repr_html_(self) -> str:
        return _display.model_html(self)


def as_model(source: Model | Path | bytes, **options: Any) -> Model:
    return source if isinstance(source, Model) else open(source, **options)
