"""The norm of each layer, on a Dask cluster whose workers each read only their own chunks.

python dask_layer_norms.py MODEL [SCHEDULER_ADDRESS]
"""

import sys

import weightmap
import xarray as xr
from distributed import Client


def layer_norms(source: str, client: Client, chunk_size: str = "64MiB") -> dict[str, float]:
    model = weightmap.open(source)
    dataset = xr.open_dataset(
        source, engine="weightmap", dtype="float64", chunks={}, chunk_size=chunk_size
    )
    squares = {
        layer.name: sum((dataset[t.name].data ** 2).sum() for t in layer.values())
        for layer in model.layers
    }
    totals = client.compute(list(squares.values()), sync=True)
    return {name: float(total) ** 0.5 for name, total in zip(squares, totals, strict=True)}


if __name__ == "__main__":
    local = {"n_workers": 2, "host": "127.0.0.1", "dashboard_address": None}
    with Client(sys.argv[2]) if sys.argv[2:] else Client(**local) as cluster:
        for name, norm in layer_norms(sys.argv[1], cluster).items():
            print(f"{name} {norm:.6f}")
