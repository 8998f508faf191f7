"""Stacked datasets, by every way in, against torch's own stacks."""

import functools
import pickle
import runpy
import shutil
import warnings

import distributed
import numpy as np
import obstore.store
import pytest
import torch
import transformers
import virtualizarr
import weightmap
import weightmap.virtualizarr
import weightmap.zarr
import xarray as xr
from obspec_utils.registry import ObjectStoreRegistry
from safetensors.torch import load_file, save_file
from support import ROOT, run

STEPS = range(0, 50, 5)
LAYERS = range(4)
OPTIONS = {"stack": ["step", "layers"], "shared_dims": True, "chunk_size": "2KiB"}
REGISTRY = ObjectStoreRegistry({"file://": obstore.store.LocalStore()})


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=96,
        hidden_size=32,
        intermediate_size=80,
        num_hidden_layers=len(LAYERS),
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    model = transformers.LlamaForCausalLM(config).bfloat16()
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3)
    for step in range(STEPS.stop):
        if step in STEPS:
            model.save_pretrained(folder / f"checkpoint-{step}")
        ids = torch.randint(96, (2, 16))
        model(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return sorted(folder.iterdir())


@pytest.fixture(scope="module")
def stacks(checkpoints):
    """By short name: [step, layer, ...]."""
    saved = [load_file(checkpoints[0].parent / f"checkpoint-{i}/model.safetensors") for i in STEPS]
    names = [name[15:] for name in saved[0] if name.startswith("model.layers.0.")]
    return {
        name: torch.stack(
            [torch.stack([each[f"model.layers.{i}.{name}"] for i in LAYERS]) for each in saved]
        ).float()
        for name in names
    }


def by_references(checkpoints, folder, version=3):
    flags = ["--stack=step", "--stack=layers", "--shared-dims", "--chunk-size=2KiB"]
    run("refs", *checkpoints, "-o", folder / "r.json", *flags, "--zarr-format", version)
    if version == 2:
        return xr.open_dataset(str(folder / "r.json"), engine="kerchunk")
    storage = {"fo": str(folder / "r.json"), "asynchronous": True}
    return xr.open_zarr("reference://", storage_options=storage, consolidated=False)


def parser_for(checkpoints):
    return weightmap.virtualizarr.Parser(others=[c.as_uri() for c in checkpoints[1:]], **OPTIONS)


WAYS = {
    "references": by_references,
    "version 2": lambda given, folder: by_references(given, folder, 2),
    "store": lambda given, _: xr.open_zarr(
        weightmap.zarr.Store(given, dtype="float32", **OPTIONS), consolidated=False
    ),
    "engine": lambda given, _: xr.open_dataset(given, engine="weightmap", dtype="F32", **OPTIONS),
    "parser": lambda given, _: xr.open_zarr(
        parser_for(given)(given[0].as_uri(), REGISTRY), consolidated=False, zarr_format=3
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_in_gives_torchs_stacks(checkpoints, stacks, tmp_path, way):
    dataset = WAYS[way](checkpoints, tmp_path)
    assert dataset.step.values.tolist() == [*STEPS] and dataset.layer.values.tolist() == [*LAYERS]
    assert set(dataset.dims) == {
        *("step", "layer", "token", "hidden", "intermediate", "query", "key", "value", "attention")
    }
    for name in ["mlp.down_proj.weight", "input_layernorm.weight"]:
        np.testing.assert_array_equal(dataset[name].values.astype("f4"), stacks[name])
    assert dataset["lm_head.weight"].dims == ("step", "token", "hidden")


@pytest.mark.parametrize(
    "key",
    [
        {"step": 3, "layer": -1, "intermediate": 5, "hidden": 2},
        {"step": [7, 0, 7], "hidden": slice(9, 2, -3)},
        {"layer": slice(1, 3), "intermediate": [70, 3]},
        {"step": [1, 4], "layer": [3, 0], "hidden": [4, 4]},
        {"step": slice(0), "hidden": 1},
    ],
)
def test_the_engine_indexes_a_stack_as_xarray_does(checkpoints, stacks, key):
    lazy = WAYS["engine"](checkpoints, None)["mlp.up_proj.weight"]
    want = xr.DataArray(stacks["mlp.up_proj.weight"].numpy(), dims=lazy.dims)
    np.testing.assert_array_equal(lazy.isel(key).values, want.isel(key).values, strict=True)


def test_the_engine_takes_the_folder_of_a_run(checkpoints):
    dataset = xr.open_dataset(checkpoints[0].parent, engine="weightmap", stack="step")
    assert dataset.step.values.tolist() == [*STEPS]


def test_a_virtual_dataset_stays_virtual(checkpoints):
    url = checkpoints[0].as_uri()
    dataset = virtualizarr.open_virtual_dataset(url, REGISTRY, parser_for(checkpoints))
    manifest = dataset["mlp.up_proj.weight"].data.manifest
    assert len({entry["path"] for entry in manifest.dict().values()}) == len(STEPS)
    assert dataset.step.values.tolist() == [*STEPS]


def test_a_tree(checkpoints, stacks):
    tree = xr.open_datatree(checkpoints, engine="weightmap", dtype="float32", **OPTIONS)
    store = weightmap.zarr.Store(checkpoints, dtype="float32", nested=True, **OPTIONS)
    assert tree.equals(xr.open_datatree(store, engine="zarr", consolidated=False))
    want = stacks["self_attn.q_proj.weight"]
    np.testing.assert_array_equal(tree["self_attn/q_proj/weight"].sel(step=10), want[2])
    plain = xr.open_datatree(checkpoints[0], engine="weightmap", dtype="float32")
    np.testing.assert_array_equal(plain["model/layers/1/self_attn/q_proj/weight"], want[0, 1])


def test_sums_of_narrow_floats(tmp_path):
    ones = torch.ones(10_000)
    tensors = {"ones": ones.bfloat16(), "small": ones.to(torch.float8_e4m3fn)}
    tensors |= {"ids": torch.arange(3), "wide": ones.double()}
    save_file(tensors, file := tmp_path / "m.safetensors")

    def through_store(**more):
        return xr.open_zarr(weightmap.zarr.Store(file, **more), consolidated=False)

    def through_engine(**more):
        return xr.open_dataset(file, engine="weightmap", **more)

    with warnings.catch_warnings(record=True, action="always") as warned:
        for dataset in [through_engine(), through_engine(chunks={}), through_store()]:
            assert float(dataset.ones.sum()) == float(dataset.small.sum()) == 10_000
            assert dataset.ids.dtype == np.int64 and dataset.wide.dtype == np.float64
            assert dataset.ones.original_dtype == "BF16"
        for opener in [through_engine, through_store]:
            stored = opener(dtype="stored")
            assert [stored.ones.dtype.name, stored.small.dtype.name] == [
                "bfloat16",
                "float8_e4m3fn",
            ]
            assert opener(dtype="bfloat16").wide.dtype.name == "bfloat16"
    assert weightmap.ModelWarning not in [each.category for each in warned]


def test_the_front_ends_carry_refusals(tmp_path):
    ranks = shutil.copytree(ROOT / "tests/models/distributed/hub", tmp_path / "step-1")
    both = [ranks, shutil.copytree(ranks, tmp_path / "step-2")]
    for opener in [weightmap.zarr.Store, functools.partial(xr.open_dataset, engine="weightmap")]:
        with pytest.raises(weightmap.UnsupportedError) as caught:
            opener(ranks)
        assert caught.value.code == "unknown-ranks"
        with pytest.warns(weightmap.ModelWarning) as warned:
            opener(both, stack="step", allow=iter(["unknown-ranks"]))
        assert [each.message.code for each in warned] == ["unknown-ranks"] * 2
    with pytest.warns(weightmap.ModelWarning):
        store = pickle.loads(pickle.dumps(weightmap.zarr.Store(ranks, allow="unknown-ranks")))
    assert [each["code"] for each in store.diagnostics] == ["unknown-ranks"]


def test_drift_on_a_cluster(checkpoints, stacks, tmp_path):
    example = runpy.run_path(ROOT / "examples/dask_drift.py")
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.Client(processes=True, n_workers=2, **options) as client:
        drift = example["layer_drift"]([str(path) for path in checkpoints], client)
    whole = torch.cat([stack.flatten(2) for stack in stacks.values()], 2).double()
    want = (whole - whole[0]).norm(dim=2) / whole[0].norm(dim=1)
    np.testing.assert_allclose(drift.transpose("step", "layer"), want, rtol=1e-5)
    assert want[-1].min() > 0.01
    example["plot"](drift, tmp_path / "drift.svg")
    assert "<svg" in (tmp_path / "drift.svg").read_text()


def test_options_for_opening_are_not_passed_over(checkpoints):
    with pytest.warns(weightmap.ModelWarning, match="no effect.*stak"):
        weightmap.zarr.Store(weightmap.open(checkpoints[0]), dtype="float32", stak="layers")
