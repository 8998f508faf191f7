"""Host-to-device transfer: the reader fills pinned buffers while earlier ones are copied."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from . import _core

BUFFER_BYTES = 8 << 20
FILLED_AT_ONCE = 24
COPIED_AT_ONCE = 3
# Up to this size, torch's allocator asks the driver for only 2 MiB at a time, which is slow.
SMALL_POOL_BYTES = 1 << 20
ASYNCHRONOUS = ("cuda", "xpu")


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().view(-1).view(torch.uint8)


class Buffer(NamedTuple):
    memory: torch.Tensor
    copied: Any  # an event, recorded after the last copy from the memory


class Ring:
    """A ring of staging buffers, used on the caller's thread. Copies use the current stream."""

    def __init__(self, target_of: Callable[[int], torch.Tensor], device: torch.device) -> None:
        self._target_of = target_of
        self._device = device
        self._pins = self._device.type in ASYNCHRONOUS
        # A copy to any other device is synchronous, as one to the CPU is.
        self._backend = getattr(torch, self._device.type if self._pins else "cpu")
        self._stream = self._backend.current_stream(self._device)
        self._filling: collections.deque[Buffer] = collections.deque()
        self._copying: collections.deque[Buffer] = collections.deque()

    def acquire(self) -> int:
        copying = self._copying
        if copying and (len(copying) >= COPIED_AT_ONCE or copying[0].copied.query()):
            buffer = copying.popleft()
            buffer.copied.synchronize()
        else:
            memory = torch.empty(
                BUFFER_BYTES, dtype=torch.uint8, device="cpu", pin_memory=self._pins
            )
            buffer = Buffer(memory, self._backend.Event())
        self._filling.append(buffer)
        return buffer.memory.data_ptr()

    def commit(self, address: int, segments: list[tuple[int, int, int]]) -> None:
        """The segments are contiguous, starting at the address. Several are whole tensors."""
        buffer = self._filling.popleft()
        sizes = [size for _, _, size in segments]
        start = address - buffer.memory.data_ptr()
        filled = buffer.memory[start : start + sum(sizes)]
        targets = [_bytes_of(self._target_of(number)) for number, _, _ in segments]
        if len(targets) == 1:
            _, offset, size = segments[0]
            targets[0][offset : offset + size].copy_(filled, non_blocking=self._pins)
        else:
            # Small tensors are copied in one transfer, and split on the device.
            arrived = filled.to(self._device, non_blocking=self._pins)
            torch.split_with_sizes_copy(arrived, sizes, out=targets)
        buffer.copied.record(self._stream)
        self._copying.append(buffer)

    def drain(self) -> None:
        for buffer in self._copying:
            buffer.copied.synchronize()


def _fill(ring: Ring, tensors: list[_core.TensorHandle], threads: int | None) -> None:
    sizes = {"depth": FILLED_AT_ONCE, "buffer_size": BUFFER_BYTES}
    try:
        _core.load_through(tensors, {"ring": ring, "threads": threads, **sizes})
    finally:
        ring.drain()


def send(
    tensors: list[_core.TensorHandle], targets: list[torch.Tensor], threads: int | None
) -> None:
    """The targets are contiguous, on one device, and of the tensors' sizes in bytes."""
    _fill(Ring(targets.__getitem__, targets[0].device), tensors, threads)


def load(
    tensors: list[_core.TensorHandle],
    forms: list[tuple[tuple[int, ...], torch.dtype]],
    device: torch.device,
    threads: int | None,
) -> list[torch.Tensor]:
    """Reads into new tensors of those shapes and dtypes, each with memory of its own."""

    @functools.cache
    def target_of(number: int) -> torch.Tensor:
        shape, dtype = forms[number]
        return torch.empty(shape, dtype=dtype, device=device)

    # Small ones are allocated during the read, and the rest now, to fail early if they do not fit.
    for number, (shape, dtype) in enumerate(forms):
        if math.prod(shape) * dtype.itemsize > SMALL_POOL_BYTES:
            target_of(number)
    if device.type != "meta":
        _fill(Ring(target_of, device), tensors, threads)
    return [target_of(number) for number in range(len(forms))]
