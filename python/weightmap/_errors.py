"""The exceptions. Each is also the built-in one that Python code would expect."""

import os
import sys
import warnings
from collections.abc import Iterable, Mapping


class Error(Exception):
    """The base of all that weightmap raises."""

    code: str | None = None
    """For a refusal, its diagnostic's code."""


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
    """The input is valid, but the operation is not supported for it."""


class TransferError(Error, OSError):
    """A disk or a server failed."""


class NotFoundError(TransferError, FileNotFoundError):
    """There is no such file."""


class ExistsError(TransferError, FileExistsError):
    """The output is there already."""


class ModelWarning(UserWarning):
    """Something about a model or a job that is worth knowing."""

    code: str
    """Its diagnostic's code."""


def exception(status: int, message: str, code: str | None) -> Exception:
    """The exception for a wm_error."""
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
    made = classes.get(status, Error)(message)
    if isinstance(made, Error):
        made.code = code
    return made


def warn(code: str, message: str) -> None:
    """Warns at the first line outside this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(os.path.dirname(__file__)):
        level, frame = level + 1, frame.f_back
    warning = ModelWarning(message)
    warning.code = code
    warnings.warn(warning, stacklevel=level)


def show(diagnostics: Iterable[Mapping[str, str]]) -> None:
    """Notes go to the log, and the rest are warnings."""
    for each in diagnostics:
        if each["level"] == "note":
            import logging  # at the top, it would double the time to import weightmap

            logging.getLogger("weightmap").info("%s [%s]", each["message"], each["code"])
        else:
            warn(each["code"], each["message"])
