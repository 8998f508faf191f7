"""Lazy tensors, and reading them into arrays."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _core, _dtypes, _indexing
from ._errors import ArgumentError, SubscriptError, UnsupportedError

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray

_CPU = (1, 0)


class Tensor:
    """A tensor that has not been read. Indexing, casts and weighted sums are lazy too."""

    # NumPy's scalars then leave a product to this class, and its arrays do not.
    __array_priority__ = -1.0
    __slots__ = (
        "_handle",
        "_is_direct",
        "_recipe",
        "dtype_name",
        "file",
        "name",
        "nbytes",
        "shape",
        "tied_to",
    )

    name: str
    shape: tuple[int, ...]
    dtype_name: str
    """As the file has it: "BF16", "Q4_K"."""
    nbytes: int
    """As stored."""
    file: str | None
    tied_to: str | None
    """The name of the earlier tensor that has the very same storage."""

    def __init__(
        self,
        handle: _core.TensorHandle,
        name: str,
        recipe: tuple[Callable[..., Tensor], Any],
        is_direct: bool = False,
    ) -> None:
        # The recipe makes this tensor again when it is unpickled, and keeps its inputs alive.
        self._handle, self.name, self._recipe = handle, name, recipe
        self._is_direct = is_direct
        self.dtype_name, shape, self.nbytes, self.file, self.tied_to = _core.describe_tensor(handle)
        self.shape = tuple(shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of `numpy()`: float32 for a dtype that is packed or quantised."""
        return _dtypes.to_numpy(self.dtype_name if _dtypes.is_plain(self.dtype_name) else "F32")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def offset(self) -> int | None:
        """Where the tensor lies in `file`, if it is one run of bytes there."""
        return _core.offset(self._handle)

    def astype(self, dtype: Any, saturate: bool = False) -> Tensor:
        """A cast. Reading a value that does not fit is an error, unless `saturate` clamps it."""
        name = _dtypes.name_of(dtype)
        handle = _core.cast(self._handle, {"dtype": name, "saturate": saturate})
        return Tensor(handle, self.name, (Tensor.astype, (self, name, saturate)), self._is_direct)

    @property
    def T(self) -> Tensor:
        """The axes in reverse. A packed or quantised tensor is decoded for this."""
        return self._decoded()._transposed()

    def _transposed(self) -> Tensor:
        handle = _core.transpose(self._handle)
        return Tensor(handle, self.name, (Tensor._transposed, (self,)), self._is_direct)

    def _decoded(self) -> Tensor:
        return self if _dtypes.is_plain(self.dtype_name) else self.astype("F32")

    def _plus(self, own: float, other: object, weight: float) -> Tensor:
        """`sum()` starts from 0. Any other number or array would have to be read."""
        if isinstance(other, Tensor):
            return _weighted_sum((self, own), (other, weight))
        if isinstance(other, int) and other == 0:
            return self * own
        return NotImplemented  # type: ignore[no-any-return]

    def __add__(self, other: Tensor) -> Tensor:
        return self._plus(1, other, 1)

    def __radd__(self, other: Tensor | int) -> Tensor:
        return self._plus(1, other, 1)

    def __sub__(self, other: Tensor) -> Tensor:
        return self._plus(1, other, -1)

    def __mul__(self, factor: float) -> Tensor:
        if not isinstance(factor, numbers.Real):
            return NotImplemented
        return _weighted_sum((self, float(factor)))

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> Tensor:
        if not isinstance(divisor, numbers.Real):
            return NotImplemented
        return self * (1 / float(divisor))

    def __neg__(self) -> Tensor:
        return self * -1

    def _sliced(self, key: tuple[Any, ...]) -> Tensor:
        try:
            handle = _core.slice(self._handle, [_indexing.fields(item) for item in key])
        except ArgumentError as error:
            raise SubscriptError(*error.args) from None
        return Tensor(handle, self.name, (Tensor._sliced, (self, key)), self._is_direct)

    def __getitem__(self, key: Any) -> Tensor:
        """Indexes as NumPy does. A key with arrays in it reads the rows that it needs at once."""
        key = key if isinstance(key, tuple) else (key,)
        if not all(map(_indexing.is_basic, key)):
            return _from_array(self.name, self._gather(key))
        try:
            return self._sliced(key)
        except SubscriptError:
            # A slice that splits a quantised block needs the dequantised values.
            if _dtypes.is_plain(self.dtype_name):
                raise
        return self._decoded()._sliced(key)

    def _gather(self, key: tuple[Any, ...]) -> NDArray[Any]:
        slices, axis, positions, after = _indexing.split_advanced(key, self.shape)
        runs = np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1)
        cuts = [slice(run[0], run[-1] + 1) if run.size else slice(0) for run in runs]
        decoded = self._decoded()
        parts = [decoded[(*slices[:axis], cut, *slices[axis + 1 :])] for cut in cuts]
        return np.asarray(np.concatenate(to_numpy(parts, copy=True), axis)[after], order="C")

    def numpy(self, copy: bool = False) -> NDArray[Any]:
        """The values. Without `copy`, a read-only view of the file where possible."""
        return to_numpy([self], copy)[0]

    def torch(self, device: Any = "cpu", copy: bool = False) -> torch.Tensor:
        """The values. Without `copy`, a private mapping of the file where possible."""
        return to_torch([self], device, copy)[0]

    def tobytes(self) -> bytes:
        """The stored form: little-endian and row-major, with any blocks as they are."""
        return bytes(_core.load([self._handle], {})[0])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        """BF16 and FP8 become float32, unless a dtype or the mapping itself is asked for."""
        if copy is not False:
            widens = dtype is None and _dtypes.is_narrow(self.dtype_name)
            return np.asarray((self.astype("F32") if widens else self).numpy(bool(copy)), dtype)
        try:
            buffer = _core.load([self._decoded()._handle], {"map": True, "must_map": True})[0]
        except BufferError as error:
            raise ArgumentError(*error.args) from None
        return np.asarray(np.frombuffer(buffer, self.dtype).reshape(self.shape), dtype, copy=False)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if stream is not None or dl_device not in (None, _CPU):
            raise BufferError("weightmap's tensors are on the CPU")
        tensor = self._decoded()
        options = {"map": not copy, "must_map": copy is False, "writable": True}
        buffer = _core.load([tensor._handle], options)[0]
        versioned = max_version is not None and max_version[0] >= 1
        return _core.to_dlpack(
            tensor._handle, buffer, _dtypes.dlpack_code(tensor.dtype_name), versioned
        )

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{self.name} is a scalar, and has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __int__(self) -> int:
        return int(self.numpy())

    def __float__(self) -> float:
        return float(self.numpy())

    def __eq__(self, other: object) -> Any:
        """Compares the values, as an array does."""
        return self.numpy() == other

    def __ne__(self, other: object) -> Any:
        return self.numpy() != other

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe

    def __repr__(self) -> str:
        return f"<weightmap.Tensor {self.name!r} {self.dtype_name} {list(self.shape)}>"


def _weighted_sum(*terms: tuple[Tensor, float]) -> Tensor:
    handle = _core.weighted_sum([(tensor._handle, weight) for tensor, weight in terms])
    return Tensor(handle, terms[0][0].name, (_weighted_sum, terms))


def _from_array(name: str, array: NDArray[Any]) -> Tensor:
    described = (name, _dtypes.name_of(array.dtype), array.shape, array.ctypes.data)
    handle = _core.find(_core.from_tensors([described]), name)
    assert handle is not None
    return Tensor(handle, name, (_from_array, (name, array)))


def _load(tensors: list[Tensor], **options: Any) -> list[Any]:
    options["as_in_file"] = any(tensor._is_direct for tensor in tensors)
    return _core.load([tensor._handle for tensor in tensors], options)


def to_numpy(tensors: list[Tensor], copy: bool, threads: int | None = None) -> list[NDArray[Any]]:
    decoded = [tensor._decoded() for tensor in tensors]
    buffers = _load(decoded, map=not copy, threads=threads)
    return [
        np.frombuffer(buffer, tensor.dtype).reshape(tensor.shape)
        for tensor, buffer in zip(decoded, buffers, strict=True)
    ]


def _torch_form(tensor: Tensor) -> tuple[tuple[int, ...], torch.dtype]:
    import torch

    shape = tensor.shape
    if tensor.dtype_name != "F4":
        return shape, getattr(torch, _dtypes.array_name(tensor.dtype_name))
    if shape[-1] % 2:
        raise UnsupportedError(f"{tensor.name} is F4 with rows of odd length. Cast it.")
    return (*shape[:-1], shape[-1] // 2), getattr(torch, _dtypes.PACKED_F4)


def to_torch(
    tensors: list[Tensor],
    device: Any,
    copy: bool,
    threads: int | None = None,
    pack_f4: bool = False,
) -> list[torch.Tensor]:
    """With `pack_f4`, F4 stays two values to an item, as safetensors gives it."""
    import torch

    device = torch.device(device)
    tensors = [t if pack_f4 and t.dtype_name == "F4" else t._decoded() for t in tensors]
    forms = [_torch_form(tensor) for tensor in tensors]
    if device.type != "cpu":
        from ._device import load

        return load([tensor._handle for tensor in tensors], forms, device, threads)
    buffers = _load(tensors, map=not copy, writable=True, threads=threads)
    return [
        torch.frombuffer(buffer, dtype=dtype).view(shape)
        if tensor.nbytes
        else torch.empty(shape, dtype=dtype, device=device)
        for tensor, buffer, (shape, dtype) in zip(tensors, buffers, forms, strict=True)
    ]


def wants_torch(framework: str) -> bool:
    if framework not in ("numpy", "np", "torch", "pt", "pytorch"):
        raise ArgumentError(f"the framework is 'numpy' or 'torch', not {framework!r}")
    return framework not in ("numpy", "np")
