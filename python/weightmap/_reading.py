"""Reading many tensors: at once, into the caller's arrays, or in batches."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from . import _arguments, _core
from ._errors import ArgumentError
from ._tensor import Tensor, to_numpy, to_torch, wants_torch

Key = TypeVar("Key")


def _is_plain_memory(target: Any) -> bool:
    if isinstance(target, np.ndarray):
        little = target.dtype == target.dtype.newbyteorder("<")
        return bool(target.flags.c_contiguous and target.flags.writeable and little)
    # A subclass such as DTensor, or a lazy negation or conjugate, is not just its bytes.
    return (
        type(target).__name__ in ("Tensor", "Parameter")
        and str(getattr(target, "layout", None)) == "torch.strided"
        and target.is_contiguous()
        and not (target.is_meta or target.is_conj() or target.is_neg())
    )


def _cast_for_target(key: object, tensor: Tensor, target: Any) -> Tensor:
    if not _is_plain_memory(target):
        raise ArgumentError(
            f"out[{key!r}] is not a contiguous, writable array or torch tensor with memory of its "
            "own. Leave it out, and copy what is read."
        )
    if tuple(target.shape) != tensor.shape:
        raise ArgumentError(
            f"out[{key!r}] has shape {tuple(target.shape)}, and {tensor.name} has {tensor.shape}"
        )
    return tensor.astype(target.dtype)


def _read_into(tensors: Mapping[Key, Tensor], out: Mapping[Key, Any], threads: int | None) -> None:
    if unknown := [key for key in out if key not in tensors]:
        raise ArgumentError(f"out has {unknown[0]!r}, which is not among the tensors to read")
    by_device: dict[str, list[tuple[Tensor, Any]]] = {}
    for key, target in out.items():
        pair = _cast_for_target(key, tensors[key], target), target
        by_device.setdefault(str(getattr(target, "device", "cpu")), []).append(pair)
    for device, pairs in by_device.items():
        handles, targets = [tensor._handle for tensor, _ in pairs], [target for _, target in pairs]
        if device == "cpu":
            places = [t.ctypes.data if isinstance(t, np.ndarray) else t.data_ptr() for t in targets]
            _core.load_into(handles, places, {"threads": threads})
        else:
            from ._device import send

            send(handles, targets, threads)


def read(
    tensors: Mapping[Key, Tensor],
    framework: str = "numpy",
    *,
    device: Any = "cpu",
    copy: bool = True,
    threads: int | None = None,
    out: Mapping[Key, Any] | None = None,
) -> dict[Key, Any]:
    """Reads many tensors, slices or casts in one call that keeps all threads busy.

    The framework is "numpy" or "torch". Without `copy`, what can be mapped is not read. A tensor
    whose key is in `out` goes into that array or torch tensor, in its dtype and on its device.
    """
    as_torch = wants_torch(framework)
    out = out or {}
    _read_into(tensors, out, threads)
    listed = [tensor for key, tensor in tensors.items() if key not in out]
    arrays: Iterator[Any]
    if as_torch:
        arrays = iter(to_torch(listed, device, copy, threads))
    else:
        arrays = iter(to_numpy(listed, copy, threads))
    return {key: out[key] if key in out else next(arrays) for key in tensors}


def _batches(tensors: Mapping[Key, Tensor], max_bytes: int) -> Iterator[dict[Key, Tensor]]:
    batch: dict[Key, Tensor] = {}
    size = 0
    for key, tensor in tensors.items():
        decoded = tensor._decoded()
        if batch and size + decoded.nbytes > max_bytes:
            yield batch
            batch, size = {}, 0
        batch[key] = decoded
        size += decoded.nbytes
    yield batch


def iterate(
    tensors: Mapping[Key, Tensor],
    framework: str = "numpy",
    *,
    device: Any = "cpu",
    threads: int | None = None,
    batch_size: _arguments.Size = "128MiB",
) -> Iterator[tuple[Key, Any]]:
    """Gives each key with its array, in order, and prefetches the next batch.

    Onto a GPU, a batch is read on the stream that is current when it is asked for.
    It holds two batches. A tensor that is larger than `batch_size` is a batch of its own.
    """
    from concurrent.futures import ThreadPoolExecutor

    streams = None
    if wants_torch(framework):
        import torch

        from ._device import ASYNCHRONOUS

        # The current device and stream are thread-local.
        device = torch.empty(0, device=device).device
        streams = getattr(torch, device.type) if device.type in ASYNCHRONOUS else None
    with ThreadPoolExecutor(1, "weightmap") as thread:
        ready: dict[Key, Any] = {}
        for batch in _batches(tensors, _arguments.size(batch_size) or 0):
            if streams:
                # torch reuses a tensor's memory at once on the stream that it was allocated on,
                # which is safe only if that is also the stream that has used it.
                thread.submit(streams.set_stream, streams.current_stream(device)).result()
            coming = thread.submit(read, batch, framework, device=device, threads=threads)
            yield from ((key, ready.pop(key)) for key in list(ready))
            ready = coming.result()
        yield from ((key, ready.pop(key)) for key in list(ready))
