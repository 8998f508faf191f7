"""A model: a read-only mapping of lazy tensors."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from . import _arguments, _core, _display, _dtypes
from ._arguments import Globs, Path, Size
from ._errors import ArgumentError, MissingTensorError, warn
from ._layers import Layer, Layers
from ._tensor import Tensor

Progress = Callable[[int, int], object]
Report = dict[str, Any]


def open(
    source: Path | bytes,
    *,
    single: bool = False,
    partial: bool = False,
    strict: bool = False,
    dequantize: bool = False,
    root: str | None = None,
    mmap: bool = True,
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
        "dequantize": dequantize,
        "root": root,
        "no_mmap": not mmap,
        "threads": threads,
        "revision": revision,
        "anonymous": anonymous,
        "timeout": timeout,
        "attempts": attempts,
        "limits": list((limits or {}).items()),
    }
    in_memory = isinstance(source, bytes | bytearray | memoryview)
    model = Model(bytes(source) if in_memory else os.fsdecode(source), options)  # type: ignore[arg-type]
    warn(model.warnings)
    return model


@functools.lru_cache(maxsize=8)
def _reopen(token: bytes, source: str | bytes, options: tuple[tuple[str, Any], ...]) -> Model:
    """A worker gets the same model with each task, and reads its headers only once."""
    model = Model(source, dict(options) | {"limits": list(dict(options)["limits"])})
    model._token = token
    return model


class Model(Mapping[str, Tensor]):
    """Tensors by name, in natural order. `weightmap.open` makes one."""

    def __init__(self, source: str | bytes, options: dict[str, Any]) -> None:
        # A view of memory that is Python's would not keep it alive.
        options = options | {"no_mmap": True} if isinstance(source, bytes) else options
        self._opened: _core.ModelHandle | None = _core.open(source, options)
        facts = _core.describe_model(self._opened)
        self.format: str = facts["format"]
        self.location: str | None = facts["location"]
        self.files: list[str] = facts["files"]
        self.warnings: list[str] = facts["warnings"]
        self.foreign_globals: list[str] = facts["globals"]
        self.nbytes: int = facts["bytes"]
        self._count: int = facts["count"]
        self._token = os.urandom(16)
        if self.location and self.location.startswith("hf://"):
            source, options = self.location, options | {"revision": None}
        elif isinstance(source, str) and "://" not in source:
            source = source if os.path.isabs(source) else os.path.join(os.getcwd(), source)
        self._source, self._options = source, options

    @property
    def _handle(self) -> _core.ModelHandle:
        if self._opened is None:
            raise ArgumentError("the model is closed")
        return self._opened

    def close(self) -> None:
        """Lets go of the files. Tensors and arrays that were taken from the model stay valid."""
        self._opened = None

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        options = self._options | {"limits": tuple(self._options["limits"])}
        return _reopen, (self._token, self._source, tuple(options.items()))

    def __getitem__(self, name: str) -> Tensor:
        handle = (
            _core.find(self._handle, name) if isinstance(name, str) and "\0" not in name else None
        )
        if handle is None:
            raise MissingTensorError(f"{self.files[0]} has no tensor called {name!r}")
        return Tensor(handle, name, (Model.__getitem__, (self, name)))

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
    def parameter_count(self) -> int:
        """Tied tensors count once, and a quantised group as the weight that it stands for."""
        return _core.count_parameters(self._handle)

    @functools.cached_property
    def _groups(self) -> list[tuple[str, str, int, int, list[str]]]:
        # Layers refer to the model, so keeping them here would keep its files open too long.
        return _core.layers(self._handle, {})

    @property
    def layers(self) -> Layers:
        return Layers([Layer(self, *group) for group in self._groups])

    def find_layers(self, prefix: str | None = None, count: int | None = None) -> Layers:
        """`prefix` is the one stack to use, and only numbers below `count` are layers."""
        groups = _core.layers(self._handle, {"prefix": prefix, "count": count})
        return Layers([Layer(self, *group) for group in groups])

    def _run(self, job: Callable[[_core.ModelHandle, Report], Report], **options: Any) -> Report:
        report = job(self._handle, options)
        warn(report["warnings"])
        return report

    def convert(
        self,
        output: Path,
        *,
        dtype: Any = None,
        quant: str | None = None,
        saturate: bool = False,
        layers: str | None = None,
        keep_rest: bool = False,
        only: Globs = (),
        drop: Globs = (),
        rename: Mapping[str, str] | None = None,
        metadata: Mapping[str, str | None] | None = None,
        max_shard_size: Size | None = None,
        container_only: bool = False,
        vocab_only: bool = False,
        vocab_dir: Path | None = None,
        context_length: int | None = None,
        norm_eps: float | None = None,
        rope_base: float | None = None,
        dry_run: bool = False,
        force: bool = False,
        progress: Progress | None = None,
    ) -> Report:
        """Writes a .safetensors file, a .gguf file or a folder, as `weightmap convert` does.

        A value of None in `metadata` removes the key. `progress` gets bytes done and in all.
        """
        return self._run(
            _core.convert,
            output=_arguments.path(output),
            dtype=None if dtype is None else _dtypes.name_of(dtype),
            quant=quant,
            saturate=saturate,
            layers=layers,
            keep_rest=keep_rest,
            only=_arguments.globs(only),
            drop=_arguments.globs(drop),
            rename=[(old, new or "") for old, new in (rename or {}).items()],
            metadata=list((metadata or {}).items()),
            max_shard_size=_arguments.size(max_shard_size),
            container_only=container_only,
            vocab_only=vocab_only,
            vocab_dir=_arguments.path(vocab_dir),
            context_length=context_length,
            norm_eps=norm_eps,
            rope_base=rope_base,
            dry_run=dry_run,
            force=force,
            progress=progress,
        )

    def references(
        self,
        output: Path | None = None,
        *,
        zarr_format: int = 3,
        chunk_size: Size | None = None,
        base_url: str | None = None,
        nested: bool = False,
        dims: Mapping[str, Sequence[str]] | None = None,
        drop: Globs = (),
        as_unsigned: bool = False,
        force: bool = False,
    ) -> dict[str, Any]:
        """Kerchunk references, as `weightmap refs` makes them. `dims` has names for each glob.

        Gives the references; or with `output` writes them there, and gives the job's report.
        """
        return self._references(
            _arguments.path(output),
            chunk_size,
            dims,
            drop,
            zarr_format=zarr_format,
            base_url=base_url,
            nested=nested,
            as_unsigned=as_unsigned,
            force=force,
        )

    def _references(
        self,
        output: str | None,
        chunk_size: Size | None,
        dims: Mapping[str, Sequence[str]] | None,
        drop: Globs,
        **options: Any,
    ) -> dict[str, Any]:
        import json

        text = bytearray()
        report = self._run(
            _core.references,
            output=text if output is None else output,
            chunk_size=_arguments.size(chunk_size),
            dims=[
                (glob, ",".join(_arguments.globs(names))) for glob, names in (dims or {}).items()
            ],
            drop=_arguments.globs(drop),
            **options,
        )
        return dict(json.loads(text)) if output is None else report

    def __repr__(self) -> str:
        return (
            f"<weightmap.Model {self.location or 'in memory'!r}: {self.format}, "
            f"{len(self):,} tensors, {_display.size(self.nbytes)}>"
        )

    def _repr_html_(self) -> str:
        return _display.model_html(self)


def as_model(source: Model | Path | bytes, **options: Any) -> Model:
    return source if isinstance(source, Model) else open(source, **options)
