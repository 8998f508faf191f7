"""A drop-in replacement for `safetensors.torch` that loads every format and location."""

from collections.abc import Container, Mapping
from typing import Any

import torch

from . import _dtypes, _saving
from ._arguments import Path
from ._safe_open import safe_open

__all__ = ["load", "load_file", "load_model", "save", "save_file", "save_model"]

State = Mapping[str, torch.Tensor]


def load_file(
    filename: Path,
    device: Any = "cpu",
    *,
    backend: str = "mmap",
    direct: bool = False,
    **options: Any,
) -> dict[str, torch.Tensor]:
    """On the CPU the tensors map the file, unless the backend is "pread" or the read is direct.

    Other keywords go to `weightmap.open`.
    """
    with safe_open(filename, "torch", device, backend=backend, direct=direct, **options) as file:
        return file.get_tensors()


def load(data: bytes) -> dict[str, torch.Tensor]:
    with safe_open(bytes(data), "torch") as file:
        return file.get_tensors()


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    last = sum(
        (count - 1) * step for count, step in zip(tensor.shape, tensor.stride(), strict=True)
    )
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()


def _overlapping(state: State) -> list[list[str]]:
    """The sets of names whose tensors overlap in memory."""
    spans = sorted(
        (str(tensor.device), tensor.untyped_storage().nbytes(), *_span(tensor), name)
        for name, tensor in state.items()
        if tensor.numel() and not tensor.is_meta
    )
    groups: list[list[str]] = []
    latest, reach = None, 0
    for device, storage_size, start, end, name in spans:
        if (device, storage_size) != latest or start >= reach:
            groups.append([])
            latest, reach = (device, storage_size), end
        groups[-1].append(name)
        reach = max(reach, end)
    return [sorted(group) for group in groups if len(group) > 1]


def _aliases(state: State, preferred: Container[str] = ()) -> dict[str, str]:
    """For each name that need not be stored, the name that holds all of its values."""
    aliases: dict[str, str] = {}
    for group in _overlapping(state):
        whole = [
            name for name in group if state[name].nbytes == state[name].untyped_storage().nbytes()
        ]
        if not whole:
            raise RuntimeError(f"{group} overlap in memory, and none holds it all. Clone them.")
        kept = min(whole, key=lambda name: name not in preferred)
        aliases |= {name: kept for name in group if name != kept}
    return aliases


def _check(tensors: Any) -> None:
    if not isinstance(tensors, Mapping):
        raise ValueError(f"give a dict of tensors by name, not a {type(tensors).__name__}")
    for name, tensor in tensors.items():
        if not isinstance(tensor, torch.Tensor):
            raise ValueError(f"{name} is a {type(tensor).__name__}, not a tensor")
        if tensor.layout != torch.strided:
            raise ValueError(f"{name} is sparse, which safetensors cannot hold. Call to_dense().")
    if shared := _overlapping(tensors):
        raise RuntimeError(
            f"{shared} share memory, and would come back as separate tensors. "
            "Use save_model(), or clone them."
        )
    for name, tensor in tensors.items():
        if not tensor.is_contiguous():
            raise ValueError(
                f"{name} is not contiguous. Call contiguous() on it, "
                "or use save_model(..., force_contiguous=True)."
            )


def _describe(name: str, tensor: torch.Tensor) -> _saving.Described:
    shape = tuple(tensor.shape)
    if str(tensor.dtype).endswith(_dtypes.PACKED_F4):
        return name, "F4", (*shape[:-1], 2 * (shape or (1,))[-1]), tensor.data_ptr()
    return name, _dtypes.name_of(tensor.dtype), shape, tensor.data_ptr()


def _write(tensors: State, metadata: Mapping[str, str] | None, path: Path | None) -> bytes:
    _check(tensors)
    # A conjugate or a negation can be just a flag on the tensor.
    ready = {name: tensor.cpu().resolve_conj().resolve_neg() for name, tensor in tensors.items()}
    return _saving.write([_describe(*item) for item in ready.items()], metadata, path)


def save(tensors: State, metadata: Mapping[str, str] | None = None) -> bytes:
    return _write(tensors, metadata, None)


def save_file(tensors: State, filename: Path, metadata: Mapping[str, str] | None = None) -> None:
    _write(tensors, metadata, filename)


def save_model(
    model: torch.nn.Module,
    filename: Path,
    metadata: Mapping[str, str] | None = None,
    force_contiguous: bool = True,
) -> None:
    """Stores tied weights once, and notes their other names in the metadata."""
    state = model.state_dict()
    aliases = _aliases(state)
    stored = {
        name: tensor.contiguous() if force_contiguous else tensor
        for name, tensor in state.items()
        if name not in aliases
    }
    save_file(stored, filename, {**aliases, **(metadata or {})})


def load_model(
    model: torch.nn.Module,
    filename: Path,
    strict: bool = True,
    device: Any = "cpu",
    *,
    backend: str = "mmap",
    **options: Any,
) -> tuple[set[str], list[str]]:
    """Loads weights that may be tied. Returns the missing and the unexpected keys."""
    with safe_open(filename, "torch", device, backend=backend, **options) as file:
        stored = file.get_tensors()
        first_names = {name: tensor.tied_to or name for name, tensor in file._model.items()}
    aliases = _aliases(model.state_dict(), stored)
    outcome = model.load_state_dict(stored, strict=False)
    missing = set(outcome.missing_keys) - set(aliases)
    # A second copy of a tied weight is unexpected, unless the file ties them as well.
    doubled = [
        name
        for name, kept in aliases.items()
        if name in stored and first_names[name] != first_names.get(kept)
    ]
    unexpected = [*outcome.unexpected_keys, *doubled]
    problems = [
        f"{kind} key(s) in state_dict: " + ", ".join(f'"{name}"' for name in sorted(names))
        for kind, names in [("Missing", missing), ("Unexpected", unexpected)]
        if names
    ]
    if strict and problems:
        raise RuntimeError(
            f"{filename} does not fit {type(model).__name__}. " + ". ".join(problems)
        )
    return missing, unexpected
