"""weightmap's dtypes in NumPy, torch and DLPack."""

import functools
from typing import Any

import numpy as np

from ._errors import ArgumentError, UnsupportedError

# The name in NumPy or ml_dtypes, which is also torch's, and DLPack's code.
_PLAIN = {
    "BOOL": ("bool", 6),
    "U8": ("uint8", 1),
    "U16": ("uint16", 1),
    "U32": ("uint32", 1),
    "U64": ("uint64", 1),
    "I8": ("int8", 0),
    "I16": ("int16", 0),
    "I32": ("int32", 0),
    "I64": ("int64", 0),
    "F16": ("float16", 2),
    "F32": ("float32", 2),
    "F64": ("float64", 2),
    "BF16": ("bfloat16", 4),
    "C32": ("complex32", 5),
    "C64": ("complex64", 5),
    "C128": ("complex128", 5),
    "F8_E4M3": ("float8_e4m3fn", 10),
    "F8_E4M3FNUZ": ("float8_e4m3fnuz", 11),
    "F8_E5M2": ("float8_e5m2", 12),
    "F8_E5M2FNUZ": ("float8_e5m2fnuz", 13),
    "F8_E8M0": ("float8_e8m0fnu", 14),
}
_NAMES = {theirs: ours for ours, (theirs, _) in _PLAIN.items()}
PACKED_F4 = "float4_e2m1fn_x2"


def is_plain(name: str) -> bool:
    """Whether each value has bytes of its own. Any other dtype reaches arrays as F32."""
    return name in _PLAIN


def is_narrow(name: str) -> bool:
    """Whether NumPy has the float only through ml_dtypes, and accumulates in low precision."""
    return name == "BF16" or name.startswith("F8_")


def array_name(name: str) -> str:
    return _PLAIN[name][0]


def dlpack_code(name: str) -> int:
    return _PLAIN[name][1]


@functools.cache
def to_numpy(name: str) -> "np.dtype[Any]":
    theirs = array_name(name)
    if hasattr(np, theirs):
        return np.dtype(theirs)
    import ml_dtypes

    if not hasattr(ml_dtypes, theirs):
        raise UnsupportedError(f"this version of ml_dtypes has no {theirs}. Upgrade it.")
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, theirs))
    return dtype


def name_of(dtype: Any) -> str:
    """Our name for a dtype, given as a NumPy or torch dtype, its name, or our name."""
    if isinstance(dtype, str):
        return _NAMES.get(dtype, dtype)
    is_torch = type(dtype).__module__ == "torch"
    theirs = str(dtype).removeprefix("torch.") if is_torch else np.dtype(dtype).name
    if theirs not in _NAMES:
        raise ArgumentError(f"weightmap has no dtype for {theirs}. Cast the values first.")
    return _NAMES[theirs]
