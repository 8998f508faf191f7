"""The exceptions. Each is also the built-in one that Python code would expect."""

import os
import sys
import warnings
from collections.abc import Iterable


class Error(Exception):
    """The base of all that weightmap raises."""


class ArgumentError(Error, ValueError):
    """The call is wrong."""


class SubscriptError(ArgumentError, IndexError):
    """A subscript does not fit the tensor."""


class MissingTensorError(Error, KeyError):
    """The model has no tensor of that name."""

    __str__ = Error.__str__


class FormatError(Error, ValueError):
    """The input is damaged, incomplete, beyond a limit, or not a model."""


class UnsupportedError(Error, ValueError):
    """The input is sound, but this cannot be done with it."""


class TransferError(Error, OSError):
    """A disk or a server failed."""


class NotFoundError(TransferError, FileNotFoundError):
    """There is no such file."""


class ExistsError(TransferError, FileExistsError):
    """The output is there already."""


class ModelWarning(UserWarning):
    """Something about a model or a job that is worth knowing."""


def class_of(status: int) -> type[Exception]:
    """For a wm_status."""
    classes: dict[int, type[Exception]] = {
        1: ArgumentError,
        2: FormatError,
        3: FormatError,
        4: UnsupportedError,
        5: FormatError,
        6: UnsupportedError,
        7: NotFoundError,
        8: TransferError,
        9: MemoryError,
        11: ExistsError,
    }
    return classes.get(status, Error)


def warn(messages: Iterable[str]) -> None:
    """Warns at the first line outside this package."""
    for message in messages:
        level, frame = 1, sys._getframe()
        while frame.f_back and frame.f_code.co_filename.startswith(os.path.dirname(__file__)):
            level, frame = level + 1, frame.f_back
        warnings.warn(message, ModelWarning, stacklevel=level)
