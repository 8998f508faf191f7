"""Jobs on a whole model. Each job gives what its command prints with --json."""

from __future__ import annotations

import abc
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from . import _arguments, _core, _dtypes
from ._arguments import Globs, Path, Size
from ._errors import ArgumentError, show, warn

Progress = Callable[[int, int], object]
Report = dict[str, Any]
Nodes = Mapping[str, Size]
Context = int | Literal["max"]


def _plan_options(
    nodes: Nodes, fill: bool, context: Context, reserve: Size, kv_dtype: Any
) -> dict[str, Any]:
    return {
        "nodes": [(str(name), _arguments.size(size)) for name, size in nodes.items()],
        "fill": fill,
        "context": 0 if context == "max" else context,
        "longest_context": context == "max",
        "reserve": _arguments.size(reserve),
        "kv_dtype": None if kv_dtype is None else _dtypes.name_of(kv_dtype),
    }


def verify_references(
    location: Path,
    *,
    allow: str | Iterable[str] = (),
    anonymous: bool = False,
    timeout: int | None = None,
    attempts: int | None = None,
    limits: Mapping[str, int] | None = None,
) -> Report:
    """Checks that the files that Kerchunk references point to have not changed."""
    options = {
        "allow": _arguments.strings(allow),
        "anonymous": anonymous,
        "timeout": timeout,
        "attempts": attempts,
        "limits": list((limits or {}).items()),
    }
    report = _core.verify_references(os.fsdecode(location), options)
    show(report["diagnostics"])
    return report


class Jobs(abc.ABC):
    """The part of `Model` that runs jobs."""

    @property
    @abc.abstractmethod
    def _handle(self) -> _core.ModelHandle: ...

    def _run(self, job: Callable[[_core.ModelHandle, Report], Report], **options: Any) -> Report:
        report = job(self._handle, options)
        show(report["diagnostics"])
        return report

    def convert(
        self,
        output: Path,
        *,
        target: str | None = None,
        dtype: Any = None,
        quant: str | None = None,
        size: Size | Sequence[Size] | None = None,
        calibrate: bool = False,
        text: Path | None = None,
        tokens: int | None = None,
        memory: Size | None = None,
        imatrix: Path | None = None,
        tensor_types: Mapping[str, str] | None = None,
        types_from: Path | None = None,
        base: Path | None = None,
        mmproj: Path | None = None,
        mtp: str | None = None,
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
        allow: str | Iterable[str] = (),
        dry_run: bool = False,
        force: bool = False,
        progress: Progress | None = None,
    ) -> Report:
        """Writes a .safetensors file, a .gguf file or a folder, as `weightmap convert` does.

        With target="transformers", a GGUF becomes a folder that transformers loads. With "mlx" or
        "compressed-tensors" and a `quant`, a model is quantised for those runtimes.
        A value of None in `metadata` removes the key. `progress` gets (done, total) in bytes.
        With `calibrate`, the forecast and the stages go to the logger "weightmap", as INFO.
        """
        return self._run(
            _core.convert,
            output=_arguments.path(output),
            target=target,
            dtype=None if dtype is None else _dtypes.name_of(dtype),
            quant=quant,
            sizes=_arguments.size_limits(size),
            calibrate=calibrate,
            text=_arguments.path(text),
            tokens=tokens,
            memory=_arguments.size(memory),
            imatrix=_arguments.path(imatrix),
            tensor_types=list((tensor_types or {}).items()),
            types_from=_arguments.path(types_from),
            base=_arguments.path(base),
            mtp=mtp,
            mmproj=_arguments.path(mmproj),
            saturate=saturate,
            layers=layers,
            keep_rest=keep_rest,
            only=_arguments.strings(only),
            drop=_arguments.strings(drop),
            rename=[(old, new or "") for old, new in (rename or {}).items()],
            metadata=list((metadata or {}).items()),
            max_shard_size=_arguments.size(max_shard_size),
            container_only=container_only,
            vocab_only=vocab_only,
            vocab_dir=_arguments.path(vocab_dir),
            context_length=context_length,
            norm_eps=norm_eps,
            rope_base=rope_base,
            allow=_arguments.strings(allow),
            dry_run=dry_run,
            force=force,
            progress=progress,
        )

    def release(
        self,
        output: Path,
        *,
        quant: str | None = None,
        size: Size | Sequence[Size] | None = None,
        calibrate: bool = False,
        text: Path | None = None,
        tokens: int | None = None,
        memory: Size | None = None,
        name: str | None = None,
        repo: str | None = None,
        base_model: str | None = None,
        max_shard_size: Size | None = None,
        dry_run: bool = False,
        force: bool = False,
        progress: Progress | None = None,
    ) -> Report:
        """Writes a folder that is ready to upload, as `weightmap release` does."""
        return self._run(
            _core.release,
            output=_arguments.path(output),
            quant=quant,
            sizes=_arguments.size_limits(size),
            calibrate=calibrate,
            text=_arguments.path(text),
            tokens=tokens,
            memory=_arguments.size(memory),
            name=name,
            repo=repo,
            base_model=base_model,
            max_shard_size=_arguments.size(max_shard_size),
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
        stack: Globs = (),
        others: Sequence[Jobs] = (),
        shared_dims: bool = False,
        force: bool = False,
    ) -> dict[str, Any]:
        """Kerchunk references, as `weightmap refs` makes them. `dims` has names for each glob.

        `stack` is "layers", "step" or both; the steps are this model and `others`.
        Gives the references; or with `output` writes them there, and gives the job's report.
        """
        references, report = self._references(
            _arguments.path(output),
            chunk_size=chunk_size,
            dims=dims,
            drop=drop,
            stack=stack,
            others=others,
            shared_dims=shared_dims,
            zarr_format=zarr_format,
            base_url=base_url,
            nested=nested,
            as_unsigned=as_unsigned,
            force=force,
        )
        return references if output is None else report

    def _references(
        self,
        output: str | None,
        *,
        chunk_size: Size | None,
        dims: Mapping[str, Sequence[str]] | None,
        drop: Globs,
        stack: Globs,
        others: Sequence[Jobs],
        **options: Any,
    ) -> tuple[dict[str, Any], Report]:
        """The references are empty if they went to `output`."""
        import json

        axes = _arguments.strings(stack or ())
        if not set(axes) <= {"layers", "step"}:
            raise ArgumentError(f"stack is 'layers', 'step' or a list of both, not {stack!r}")
        text = bytearray()
        report = self._run(
            _core.references,
            output=text if output is None else output,
            chunk_size=_arguments.size(chunk_size),
            dims=[
                (glob, ",".join(_arguments.strings(names))) for glob, names in (dims or {}).items()
            ],
            drop=_arguments.strings(drop),
            stack_layers="layers" in axes,
            stack_steps="step" in axes,
            others=[other._handle for other in others],
            **options,
        )
        return json.loads(text or "{}"), report

    def plan(
        self,
        nodes: Nodes,
        *,
        fill: bool = False,
        context: Context = 0,
        reserve: Size = 0,
        kv_dtype: Any = None,
        quant: str | None = None,
        size: Size | None = None,
        device_map: Path | None = None,
        topology: Path | None = None,
        force: bool = False,
    ) -> Report:
        """Assigns layer ranges to the nodes, in order: {"desk": "24GiB", "mini": "8GB"}."""
        return self._run(
            _core.plan,
            **_plan_options(nodes, fill, context, reserve, kv_dtype),
            quant=quant,
            size=_arguments.size(size),
            device_map=_arguments.path(device_map),
            topology=_arguments.path(topology),
            force=force,
        )

    def split(
        self,
        nodes: Nodes,
        output: Path,
        *,
        node: str | None = None,
        fill: bool = False,
        context: Context = 0,
        reserve: Size = 0,
        kv_dtype: Any = None,
        quant: str | None = None,
        size: Size | None = None,
        imatrix: Path | None = None,
        topology: Path | None = None,
        max_shard_size: Size | None = None,
        force: bool = False,
        progress: Progress | None = None,
    ) -> Report:
        """If the plan fits, writes each node's share, or that of `node`, inside `output`."""
        return self._run(
            _core.split,
            **_plan_options(nodes, fill, context, reserve, kv_dtype),
            output=_arguments.path(output),
            node=node,
            quant=quant,
            size=_arguments.size(size),
            imatrix=_arguments.path(imatrix),
            topology=_arguments.path(topology),
            max_shard_size=_arguments.size(max_shard_size),
            force=force,
            progress=progress,
        )

    def report(
        self,
        output: Path,
        nodes: Nodes | None = None,
        *,
        fill: bool = False,
        context: Context = 0,
        reserve: Size = 0,
        kv_dtype: Any = None,
        quant: str | None = None,
        size: Size | None = None,
        values: bool = False,
        other: Jobs | None = None,
        force: bool = False,
        progress: Progress | None = None,
    ) -> Report:
        """Writes one self-contained HTML page, with the placement if nodes are given.

        With `values` it shows each tensor's values, and with `other` how they differ there.
        """
        if not nodes and (fill or context or reserve or kv_dtype is not None or quant or size):
            warn("idle-option", "without `nodes` the page has no plan, so its options do nothing")
        return self._run(
            _core.page,
            values=values,
            other=None if other is None else other._handle,
            progress=progress,
            **_plan_options(nodes or {}, fill, context, reserve, kv_dtype),
            output=_arguments.path(output),
            quant=quant,
            size=_arguments.size(size),
            force=force,
        )

    def verify(self, *globs: str, progress: Progress | None = None) -> Report:
        """Checks format, checksums and values. With partial=True, missing data is a finding."""
        return self._run(_core.verify, globs=list(globs), progress=progress)

    def stats(self, *globs: str, progress: Progress | None = None) -> Report:
        return self._run(_core.stats, globs=list(globs), progress=progress)

    def hash(self, *globs: str, progress: Progress | None = None) -> Report:
        return self._run(_core.hash, globs=list(globs), progress=progress)

    def diff(
        self, other: Jobs, *globs: str, tolerance: float = 0, progress: Progress | None = None
    ) -> Report:
        """Compares this model, A, with another, B."""
        return self._run(
            _core.diff,
            other=other._handle,
            globs=list(globs),
            tolerance=tolerance,
            progress=progress,
        )

    def eval(
        self,
        *others: Jobs,
        text: Path | None = None,
        context: int = 0,
        tokens: int = 0,
        progress: Progress | None = None,
    ) -> Report:
        """Runs this model and the others on a text file, for their perplexity and their KL
        divergence from this one."""
        return self._run(
            _core.eval,
            others=[other._handle for other in others],
            text=_arguments.path(text),
            context=context,
            tokens=tokens,
            progress=progress,
        )
