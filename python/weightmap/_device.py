"""Host-to-device transfer: the reader fills pinned buffers while earlier ones are copied."""

from __future__ import annotations

import collections
from typing import Any

import torch

from . import _core

BUFFER_BYTES = 8 << 20
FILLED_AT_ONCE = 24
COPIED_AT_ONCE = 8
ASYNCHRONOUS = ("cuda", "xpu")


class Ring:
    """A ring of staging buffers, used on the caller's thread. Copies use the current stream."""

    def __init__(self, targets: list[torch.Tensor]) -> None:
        self._targets = [target.detach().view(-1).view(torch.uint8) for target in targets]
        self._device = targets[0].device
        self._pins = self._device.type in ASYNCHRONOUS
        # A copy to any other device is synchronous, as one to the CPU is.
        self._streams = getattr(torch, self._device.type if self._pins else "cpu")
        self._filling: collections.deque[torch.Tensor] = collections.deque()
        self._copying: collections.deque[tuple[torch.Tensor, Any]] = collections.deque()

    def acquire(self) -> int:
        if self._copying and (len(self._copying) >= COPIED_AT_ONCE or self._copying[0][1].query()):
            buffer, copied = self._copying.popleft()
            copied.synchronize()
        else:
            buffer = torch.empty(
                BUFFER_BYTES, dtype=torch.uint8, device="cpu", pin_memory=self._pins
            )
        self._filling.append(buffer)
        return buffer.data_ptr()

    def commit(self, address: int, segments: list[tuple[int, int, int]]) -> None:
        """The segments are contiguous, starting at the address."""
        buffer = self._filling.popleft()
        sizes = [size for _, _, size in segments]
        start = address - buffer.data_ptr()
        filled = buffer[start : start + sum(sizes)]
        parts = [self._targets[number][offset : offset + size] for number, offset, size in segments]
        if len(parts) == 1:
            parts[0].copy_(filled, non_blocking=self._pins)
        else:
            # Small tensors are copied in one transfer, and split on the device.
            arrived = filled.to(self._device, non_blocking=self._pins)
            torch.split_with_sizes_copy(arrived, sizes, out=parts)
        copied = self._streams.Event()
        copied.record(self._streams.current_stream(self._device))
        self._copying.append((buffer, copied))

    def drain(self) -> None:
        for _, copied in self._copying:
            copied.synchronize()


def send(
    tensors: list[_core.TensorHandle], targets: list[torch.Tensor], threads: int | None
) -> None:
    """The targets are contiguous, on one device, and of the tensors' sizes in bytes."""
    if not targets or targets[0].is_meta:
        return
    ring = Ring(targets)
    sizes = {"depth": FILLED_AT_ONCE, "buffer_size": BUFFER_BYTES}
    try:
        _core.load_through(tensors, {"ring": ring, "threads": threads, **sizes})
    finally:
        ring.drain()
