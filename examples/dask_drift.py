"""Plots how far each layer has moved over a training run, from one stacked dataset.

python dask_drift.py PICTURE CHECKPOINT...
"""

import sys
from collections.abc import Sequence

import xarray as xr
from distributed import Client
from matplotlib import cm, colors, figure, ticker


def layer_drift(checkpoints: Sequence[str], client: Client) -> xr.DataArray:
    """By step and layer: the distance from the first checkpoint, over that one's norm."""
    run = xr.open_dataset(
        checkpoints,
        engine="weightmap",
        stack=["step", "layers"],
        dtype="float32",
        chunks={},
    )
    layers = run[[name for name in run if "layer" in run[name].dims]]
    start = layers.isel(step=0, drop=True)

    def squares(arrays: xr.Dataset) -> xr.DataArray:
        within = set(arrays.dims) - {"step", "layer"}
        return (arrays**2).sum(within, skipna=False).to_dataarray().sum("variable", skipna=False)

    drift: xr.DataArray = (squares(layers - start) / squares(start)) ** 0.5
    return drift.compute(scheduler=client)


def plot(drift: xr.DataArray, path: str) -> None:
    picture = figure.Figure(figsize=(7, 3.6), layout="constrained")
    axes = picture.subplots()
    scale = cm.ScalarMappable(colors.Normalize(0, int(drift.layer.max())), "viridis")
    for layer in drift.layer.values:
        axes.plot(drift.step, drift.sel(layer=layer), color=scale.to_rgba(layer), linewidth=1)
    axes.set(xlabel="step", ylabel="distance from the first checkpoint")
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    picture.colorbar(scale, ax=axes, label="layer")
    picture.savefig(path)


if __name__ == "__main__":
    with Client(n_workers=2, host="127.0.0.1", dashboard_address=None) as cluster:
        plot(layer_drift(sys.argv[2:], cluster), sys.argv[1])
