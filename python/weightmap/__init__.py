"""Opens model checkpoints without loading them."""

from ._core import version as __version__
from ._errors import (
    ArgumentError,
    Error,
    ExistsError,
    FormatError,
    ModelWarning,
    NotFoundError,
    TransferError,
    UnsupportedError,
)
from ._jobs import verify_references
from ._layers import Layer, Layers
from ._merging import merge
from ._model import Model, families, open
from ._reading import iterate, read
from ._safe_open import safe_open
from ._tensor import Tensor

SafetensorError = Error

__all__ = [
    "ArgumentError",
    "Error",
    "ExistsError",
    "FormatError",
    "Layer",
    "Layers",
    "Model",
    "ModelWarning",
    "NotFoundError",
    "SafetensorError",
    "Tensor",
    "TransferError",
    "UnsupportedError",
    "__version__",
    "families",
    "iterate",
    "merge",
    "open",
    "read",
    "safe_open",
    "verify_references",
]
