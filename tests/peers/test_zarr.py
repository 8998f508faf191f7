"""Virtual Zarr, read by stock zarr, xarray, VirtualiZarr, Icechunk and Dask."""

import asyncio
import pickle
import runpy
import shutil

import distributed
import icechunk
import ml_dtypes
import numpy as np
import obstore.store
import pytest
import safetensors.torch
import servers
import torch
import virtualizarr
import weightmap
import weightmap.virtualizarr
import weightmap.zarr
import xarray as xr
import zarr
from corpus_cases import CORPUS
from obspec_utils.registry import ObjectStoreRegistry
from peers import hub
from support import ROOT, run, write_vectors
from zarr.abc.store import OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.core.buffer import default_buffer_prototype

EXAMPLE = ROOT / "examples" / "tiny-moe"
EVERY_DTYPE = CORPUS / "safetensors" / "every-dtype"


def stored(folder):
    return {
        k: v
        for f in folder.glob("*.safetensors")
        for k, v in safetensors.torch.load_file(f).items()
    }


def assert_same(arrays, tensors):
    assert sorted(arrays) == sorted(tensors)
    for name, tensor in tensors.items():
        array = np.asarray(arrays[name][...])
        assert (f"torch.{array.dtype.name}", array.shape) == (str(tensor.dtype), tensor.shape)
        same = array.tobytes() == tensor.reshape(-1).view(torch.uint8).numpy().tobytes()
        assert same, name


def storage(refs, remote=False):
    over_http = {"remote_protocol": "http", "remote_options": {"asynchronous": True}}
    return {"fo": str(refs), "asynchronous": True} | (over_http if remote else {})


def read_both_ways(refs, remote=False):
    group = zarr.open_group("reference://", mode="r", storage_options=storage(refs, remote))
    options = {"storage_options": storage(refs, remote), "consolidated": False}
    return dict(group.arrays()), xr.open_dataset(
        "reference://", engine="zarr", backend_kwargs=options
    )


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("model", ["gpt2", "every dtype"])
def test_stock_readers(tmp_path, model, version):
    folder, size = (hub.fetch(hub.GPT2), "8MiB") if model == "gpt2" else (EVERY_DTYPE, "20")
    run("refs", folder, "-o", tmp_path / "r.json", "--zarr-format", version, "--chunk-size", size)
    for arrays in read_both_ways(tmp_path / "r.json"):
        assert_same(arrays, stored(folder))


def test_xarrays_kerchunk_engine_reads_version_2(tmp_path):
    run("refs", EXAMPLE, "-o", tmp_path / "r.json", "--zarr-format=2")
    assert_same(xr.open_dataset(str(tmp_path / "r.json"), engine="kerchunk"), stored(EXAMPLE))


@pytest.mark.parametrize("version", [2, 3])
def test_a_sharded_bf16_model_over_http(home, tmp_path, version):
    with servers.Files(EXAMPLE) as server:
        run(
            "refs",
            f"{server.url}/",
            "-o",
            tmp_path / "r.json",
            "--zarr-format",
            version,
            "--chunk-size=1KiB",
        )
        arrays, dataset = read_both_ways(tmp_path / "r.json", remote=True)
        before = server.sent()
        assert arrays["lm_head.weight"][100].dtype == ml_dtypes.bfloat16
        # The chunk, or only the row where zarr reads a part of a chunk.
        assert server.sent() - before in (1024, arrays["lm_head.weight"].shape[1] * 2)
        assert_same(arrays, stored(EXAMPLE))
        assert_same(dataset, stored(EXAMPLE))


def test_unsigned_integers_have_the_same_bits(tmp_path):
    run("refs", EXAMPLE, "-o", tmp_path / "r.json", "--as-unsigned")
    want = {name: tensor.view(torch.uint16) for name, tensor in stored(EXAMPLE).items()}
    assert_same(read_both_ways(tmp_path / "r.json")[0], want)


def all_arrays(group):
    members = group.members(max_depth=None)
    return {
        weightmap.zarr.tensor_name(path): node
        for path, node in members
        if isinstance(node, zarr.Array)
    }


@pytest.mark.parametrize("nested", [False, True])
def test_odd_names_come_back(tmp_path, nested):
    names = [
        "",
        ".",
        "a/b",
        "__x",
        "zarr.json",
        "a..b",
        "w",
        "w.absmax",
        "b\\c",
        "é.0",
        "c.c.0",
        "x[0]*",
    ]
    model = weightmap.open(write_vectors(tmp_path / "m", {n: n.encode() + b"!" for n in names}))
    model.references(tmp_path / "r.json", nested=nested)
    for group in [
        zarr.open_group("reference://", mode="r", storage_options=storage(tmp_path / "r.json")),
        zarr.open_group(weightmap.zarr.Store(model, nested=nested), mode="r"),
    ]:
        assert {k: v[:].tobytes() for k, v in all_arrays(group).items()} == {
            n: n.encode() + b"!" for n in names
        }


@pytest.mark.parametrize("source", [EXAMPLE, EVERY_DTYPE])
def test_virtualizarr_to_icechunk_and_back(tmp_path, source):
    folder = shutil.copytree(source, tmp_path / "model")
    prefix = f"{folder.as_uri()}/"
    registry = ObjectStoreRegistry({"file://": obstore.store.LocalStore()})
    parser = weightmap.virtualizarr.Parser(chunk_size=1000)
    assert_same(
        all_arrays(
            zarr.open_group(weightmap.virtualizarr.Parser(nested=True)(prefix, registry), mode="r")
        ),
        stored(source),
    )
    virtual = virtualizarr.open_virtual_dataset(
        prefix, registry=registry, parser=parser, loadable_variables=[]
    )
    config = icechunk.RepositoryConfig.default()
    config.set_virtual_chunk_container(
        icechunk.VirtualChunkContainer(prefix, icechunk.local_filesystem_store(str(folder)))
    )
    place = icechunk.local_filesystem_storage(str(tmp_path / "repository"))
    session = icechunk.Repository.create(place, config).writable_session("main")
    virtual.vz.to_icechunk(session.store)
    session.commit("weights")
    repository = icechunk.Repository.open(
        place,
        config,
        authorize_virtual_chunk_access={prefix: icechunk.credentials.LocalFileSystemAccess},
    )
    assert_same(
        xr.open_zarr(repository.readonly_session("main").store, consolidated=False, chunks=None),
        stored(source),
    )


def test_the_xarray_engine_is_lazy(web):
    values = np.arange(40 * 100 * 500, dtype="f4").reshape(40, 100, 500)
    safetensors.torch.save_file(
        {"w": torch.from_numpy(values), "x[0]": torch.ones(1)},
        web.folder / "m.safetensors",
        {"k": "v"},
    )
    dataset = xr.open_dataset(
        f"{web.url}/m.safetensors",
        engine="weightmap",
        drop_variables=["x[0]"],
        dims={"w": ["a", "b", "c"]},
    )
    assert (list(dataset), dataset.attrs, dataset.w.attrs, len(web.log)) == (
        ["w"],
        {"k": "v"},
        {"original_dtype": "F32"},
        1,
    )
    np.testing.assert_array_equal(dataset.w.isel(a=30, c=[7, 2]), values[30][:, [7, 2]])
    np.testing.assert_array_equal(
        dataset.w.isel(a=[39, 20], b=slice(9, 2, -3), c=[1, 1, 0]),
        values[[39, 20], 9:2:-3][..., [1, 1, 0]],
    )
    assert web.sent() < values.nbytes / 10
    widened = {
        name: tensor.float()
        if "bfloat" in str(tensor.dtype) or "float8" in str(tensor.dtype)
        else tensor
        for name, tensor in stored(EVERY_DTYPE).items()
    }
    assert_same(xr.open_dataset(EVERY_DTYPE, engine="weightmap"), widened)
    chunked = xr.open_dataset(web.folder / "m.safetensors", chunks={}, chunk_size="1MB")
    assert chunked.w.data.chunksize == (5, 100, 500) and float(chunked.w.max()) == values.max()


@pytest.mark.parametrize(
    "case",
    [
        "gguf/every-block-type",
        "torch/views",
        "torch/meta-llama3",
        "quantised/gptq-4bit",
        "safetensors/sub-byte",
        "safetensors/every-dtype",
    ],
)
def test_the_store_decodes(case):
    model = weightmap.open(CORPUS / case, dequantize=True)
    for dtype, read in [(None, np.asarray), ("stored", weightmap.Tensor.numpy)]:
        store = pickle.loads(pickle.dumps(weightmap.zarr.Store(model, chunk_size=300, dtype=dtype)))
        arrays = all_arrays(zarr.open_group(store, mode="r"))
        assert {k: np.asarray(v[...]).tobytes() for k, v in arrays.items()} == {
            k: read(v).tobytes() for k, v in model.items()
        }


def test_the_store_gets_parts_and_lists(web):
    content = np.random.default_rng(0).bytes(3_000_017)
    write_vectors(web.folder / "m.bin", {"a": content})
    store = weightmap.zarr.Store(f"{web.url}/m.bin", chunk_size=1_000_000)
    size = zarr.open_array(store, path="a", mode="r").chunks[0]
    last = content[2 * size :].ljust(size, b"\0")
    parts = {
        RangeByteRequest(5, 50): last[5:50],
        OffsetByteRequest(size - 9): last[-9:],
        SuffixByteRequest(70): last[-70:],
    }

    async def check():
        before = web.sent()
        got = await store.get_partial_values(
            default_buffer_prototype(), [("a/c/2", p) for p in parts]
        )
        assert [part.to_bytes() for part in got] == list(parts.values())
        assert web.sent() - before < 200
        assert [key async for key in store.list()] == [
            "zarr.json",
            "a/zarr.json",
            "a/c/0",
            "a/c/1",
            "a/c/2",
        ]
        assert await store.exists("a/c/2") and not await store.exists("a/c/3")
        with pytest.raises(ValueError, match="read-only"):
            await store.delete("a/c/0")

    asyncio.run(check())


def test_dask_workers_each_read_only_their_chunks(web):
    tensors = {
        f"h.{i}.{part}": torch.randn(512, 1024).bfloat16() for i in range(4) for part in "ab"
    }
    safetensors.torch.save_file(tensors | {"head": torch.ones(4 << 20)}, web.folder / "whole")
    run("convert", web.folder / "whole", "-o", web.folder / "model", "--max-shard-size=4MiB")
    layer_norms = runpy.run_path(ROOT / "examples/dask_layer_norms.py")["layer_norms"]
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with distributed.Client(processes=True, **options) as client:
        norms = layer_norms(f"{web.url}/model/", client, "256KiB")
    want = {
        f"h.{i}": torch.cat([tensors[f"h.{i}.{part}"] for part in "ab"]).double().norm().item()
        for i in range(4)
    }
    assert norms == pytest.approx(want)
    # Each process reads the start of each shard, for its header.
    data = [seen for seen in web.log if not seen.headers["range"].startswith("bytes=0-")]
    assert sum(len(seen.reply.body) for seen in data) <= sum(t.nbytes for t in tensors.values())
