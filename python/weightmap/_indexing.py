"""NumPy's subscripts, as the library takes them."""

import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import SubscriptError

_RANGE, _INDEX, _ELLIPSIS, _NEW_AXIS = range(4)
_OMITTED = -(2**63)


def _bound(value: Any) -> int:
    return _OMITTED if value is None else max(min(operator.index(value), 2**62), -(2**62))


def is_basic(item: Any) -> bool:
    if isinstance(item, bool | np.bool_):
        raise SubscriptError("a single boolean is no subscript. Use None to add an axis.")
    return item is None or item is ... or isinstance(item, slice | int | np.integer)


def fields(item: Any) -> tuple[int, int, int, int]:
    """The fields of a wm_slice."""
    if isinstance(item, slice):
        return _RANGE, _bound(item.start), _bound(item.stop), _bound(item.step)
    if item is None or item is ...:
        return _NEW_AXIS if item is None else _ELLIPSIS, 0, 0, 0
    return _INDEX, _bound(item), 0, 0


def _positions(item: Any, extent: int) -> NDArray[np.int64]:
    array = np.asarray(item)
    if array.size and array.dtype.kind not in "iu":
        raise SubscriptError("a subscript is an integer, a slice, ..., None, or an array of those")
    if array.size and not (-extent <= array.min() and array.max() < extent):
        raise SubscriptError(f"a subscript is outside an axis of {extent} items")
    return array.astype(np.int64) % max(extent, 1)


def _without_masks(key: tuple[Any, ...], shape: tuple[int, ...]) -> list[tuple[Any, int]]:
    """Each subscript with the first axis that it applies to; a mask becomes its positions."""
    items = [item if is_basic(item) else np.asarray(item) for item in key]
    is_mask = [isinstance(item, np.ndarray) and item.dtype == bool for item in items]
    spans = [
        item.ndim if mask else int(item is not None and item is not ...)
        for item, mask in zip(items, is_mask, strict=True)
    ]
    if sum(spans) > len(shape):
        raise SubscriptError(f"too many subscripts for the shape {shape}")
    placed: list[tuple[Any, int]] = []
    axis = 0
    for item, mask, span in zip(items, is_mask, spans, strict=True):
        if mask and item.shape != shape[axis : axis + span]:
            raise SubscriptError(f"a mask of shape {item.shape} does not fit the shape {shape}")
        parts = item.nonzero() if mask else [item]
        placed += [(part, axis + i) for i, part in enumerate(parts)]
        axis += len(shape) - sum(spans) if item is ... else span
    return placed


def split_advanced(
    key: tuple[Any, ...], shape: tuple[int, ...]
) -> tuple[list[slice], int, NDArray[np.int64], tuple[Any, ...]]:
    """Splits a key with advanced indexing into what to read, and what NumPy then does.

    Gives a slice for each axis; an axis and the only positions along it that are needed; and the
    key that picks the result from what those two leave.
    """
    slices = [slice(None)] * len(shape)
    after: list[Any] = []
    gathered: tuple[int, NDArray[np.int64]] | None = None
    for item, axis in _without_masks(key, shape):
        if item is None or item is ...:
            after.append(item)
        elif isinstance(item, slice):
            slices[axis] = item
            after.append(slice(None))
        else:
            positions = _positions(item, shape[axis])
            if gathered is None and isinstance(item, np.ndarray):
                gathered = axis, np.unique(positions)
                positions = np.searchsorted(gathered[1], positions)
            elif positions.size:
                slices[axis] = slice(positions.min(), positions.max() + 1)
                positions = positions - positions.min()
            after.append(positions)
    assert gathered is not None
    return slices, *gathered, tuple(after)
