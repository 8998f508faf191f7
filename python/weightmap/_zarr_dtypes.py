"""BF16 and the FP8 kinds as Zarr data types. zarr finds them through its entry points."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import ml_dtypes
import numpy as np
from zarr.core.dtype.common import HasEndianness, HasItemSize
from zarr.dtype import ZDType, data_type_registry

# Every version of zarr that finds the entry points imports this module, and must not be broken.
try:
    from zarr.errors import DataTypeValidationError
except ImportError:
    from zarr.dtype import DataTypeValidationError  # type: ignore[no-redef]


@dataclass(frozen=True, kw_only=True)
class _Float(ZDType[Any, Any], HasItemSize):
    """The name is the same in ml_dtypes and in both versions of Zarr."""

    _zarr_v3_name: ClassVar[str]
    dtype_cls: ClassVar[Any]

    def __init_subclass__(cls, name: str) -> None:
        cls._zarr_v3_name = name
        cls.dtype_cls = type(np.dtype(getattr(ml_dtypes, name)))

    @classmethod
    def _if_named(cls, name: object) -> Self:
        if name != cls._zarr_v3_name:
            raise DataTypeValidationError(f"{name!r} is not {cls._zarr_v3_name}")
        return cls()

    @classmethod
    def from_native_dtype(cls, dtype: Any) -> Self:
        return cls._if_named(dtype.name)

    @classmethod
    def _from_json_v2(cls, data: Any) -> Self:
        return cls._if_named(data.get("name") if isinstance(data, dict) else data)

    @classmethod
    def _from_json_v3(cls, data: Any) -> Self:
        return cls._from_json_v2(data)

    def to_native_dtype(self) -> Any:
        return np.dtype(getattr(ml_dtypes, self._zarr_v3_name))

    def to_json(self, zarr_format: Any) -> Any:
        name = self._zarr_v3_name
        return {"name": name, "object_codec_id": None} if zarr_format == 2 else name

    @property
    def item_size(self) -> int:
        return int(self.to_native_dtype().itemsize)

    def _check_scalar(self, data: object) -> bool:
        return isinstance(data, int | float | str | np.generic)

    def cast_scalar(self, data: Any) -> Any:
        return self.to_native_dtype().type(float(data))

    def default_scalar(self) -> Any:
        return np.zeros((), self.to_native_dtype())[()]

    def from_json_scalar(self, data: Any, *, zarr_format: Any) -> Any:
        if isinstance(data, str) and data.startswith("0x"):
            return np.array(int(data, 16), f"u{self.item_size}").view(self.to_native_dtype())[()]
        return self.cast_scalar(data)

    def to_json_scalar(self, data: Any, *, zarr_format: Any) -> Any:
        value = float(data)
        return {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}.get(str(value), value)


@dataclass(frozen=True, kw_only=True)
class BFloat16(_Float, HasEndianness, name="bfloat16"):
    def to_native_dtype(self) -> Any:
        dtype = np.dtype(ml_dtypes.bfloat16)
        return dtype.newbyteorder(">") if self.endianness == "big" else dtype


class Float8E4M3FN(_Float, name="float8_e4m3fn"):
    pass


class Float8E4M3FNUZ(_Float, name="float8_e4m3fnuz"):
    pass


class Float8E5M2(_Float, name="float8_e5m2"):
    pass


class Float8E5M2FNUZ(_Float, name="float8_e5m2fnuz"):
    pass


class Float8E8M0FNU(_Float, name="float8_e8m0fnu"):
    pass


def register() -> None:
    for kind in _Float.__subclasses__():
        data_type_registry.register(kind._zarr_v3_name, kind)
