"""How a model looks in a notebook."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._layers import Layer
    from ._model import Model

_MAX_GROUPS = 40
_MAX_ROWS = 50


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1000:
            return f"{count:.3g} {unit}"
        count /= 1024
    return f"{count:.3g} TiB"


def _text(value: object) -> str:
    import html

    return html.escape(str(value).encode(errors="replace").decode())


def _group(title: str, layer: Layer, nbytes: int, total: int) -> str:
    rows = "".join(
        f'<tr><td style="text-align:left">{_text(name)}<td>{_text(tensor.dtype_name)}'
        f"<td>{list(tensor.shape)}<td>{size(tensor.nbytes)}"
        for name, tensor in itertools.islice(layer.items(), _MAX_ROWS)
    )
    more = f"<tr><td>and {len(layer) - _MAX_ROWS:,} more" if len(layer) > _MAX_ROWS else ""
    return (
        f'<details><summary><meter value="{nbytes}" max="{total}"></meter> {_text(title)}: '
        f"{size(nbytes)}</summary><table>{rows}{more}</table></details>"
    )


def model_html(model: Model) -> str:
    """A line for each run of identical layers, which expands to the tensors of the first."""
    layers = model.layers
    groups = [("embeddings", layers.embeddings, layers.embeddings.nbytes)]
    for _, alike in itertools.groupby(layers, lambda layer: (layer.stack, layer.nbytes, [*layer])):
        first, *others = alike
        title = first.name + (f" to {others[-1].number}" if others else "")
        groups.append((title, first, first.nbytes * (len(others) + 1)))
    groups.append(("the rest", layers.rest, layers.rest.nbytes))
    shown = "".join(_group(*group, model.nbytes) for group in groups[:_MAX_GROUPS] if group[1])
    more = f"and {len(groups) - _MAX_GROUPS:,} more" if len(groups) > _MAX_GROUPS else ""
    return (
        f"<div><p><b>{_text(model.location or 'in memory')}</b>: {model.format}, "
        f"{len(model):,} tensors in {len(layers):,} layers, {size(model.nbytes)}</p>"
        f"{shown}{more}</div>"
    )
