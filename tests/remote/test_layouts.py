"""A tensor that is transposed, packed or deflated is fetched about once, whatever reads it."""

import json
import os
import zipfile

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import IS_WINDOWS, codes, query, raw, run

NAME = "blk.0.ffn_up.weight"


def words(rng, *shape):
    return rng.integers(-(2**31), 2**31, shape, np.int32)


def write_packed(folder, scheme):
    """Of 3072 x 4096, which is several bands."""
    rng = np.random.default_rng(0)
    tensors = {
        "qweight": words(rng, 4096, 384) if scheme == "awq" else words(rng, 512, 3072),
        "qzeros": words(rng, 32, 384),
        "scales": rng.random((32, 3072)).astype("f2"),
    }
    if scheme == "gptq":
        tensors["g_idx"] = rng.permutation(np.arange(4096, dtype="i4") // 128)
    save_file({NAME.replace("weight", k): v for k, v in tensors.items()}, folder / "m.safetensors")
    settings = {"quant_method": scheme, "bits": 4, "group_size": 128, "desc_act": scheme == "gptq"}
    (folder / "config.json").write_text(json.dumps({"quantization_config": settings}))
    return folder / "m.safetensors"


def write_transposed(folder, save=np.savez):
    values = np.random.default_rng(0).integers(0, 0x3C00, (2600, 4096), "u2").view("f2")
    save(folder / "m.npz", **{NAME: np.asfortranarray(values)})
    return folder / "m.npz", values


def fetched(web, *command, **options):
    web.log.clear()
    return run(*command, **options).stdout, web.sent()


@pytest.mark.parametrize("kind", ["awq", "gptq", "transposed"])
def test_commands_fetch_once(web, tmp_path, kind):
    if kind == "transposed":
        file, values = write_transposed(tmp_path)
        assert raw(file, NAME) == values.tobytes()
    else:
        file = write_packed(tmp_path, kind)
    source, output = [f"{web.url}/{file.name}", "--dequantize"], tmp_path / "out"
    most = 1.2 * file.stat().st_size
    want = raw(file, NAME, "--dequantize")
    # Each of these is one tile, which is read without a band.
    for first in [0, 2047, 2580]:
        row = len(want) // (2600 if kind == "transposed" else 3072)
        piece = raw(file, NAME, "--dequantize", f"--slice={first}:{first + 20}")
        assert piece == want[first * row :][: 20 * row]
    got, sent = fetched(web, "get", *source, NAME, "--raw")
    assert got == want and sent < most
    assert fetched(web, "convert", *source, "-o", f"{output}.safetensors")[1] < most
    assert fetched(web, "diff", *source, f"{output}.safetensors")[1] < most

    mixes = ["--container-only", "--quant=q8_0,q4_0", "-o"]
    assert fetched(web, "convert", *source, *mixes, f"{output}-{{quant}}.gguf")[1] < most
    run("convert", f"{output}.safetensors", *mixes, f"{output}-plain-{{quant}}.gguf")
    assert raw(f"{output}-q8_0.gguf", NAME) == raw(f"{output}-plain-q8_0.gguf", NAME)


@pytest.mark.skipif(IS_WINDOWS, reason="Wine chooses the folder, and needs TMPDIR itself")
def test_with_no_room_for_a_temporary_file(web, tmp_path):
    file, values = write_transposed(tmp_path)
    os.environ["TMPDIR"] = str(tmp_path / "absent")
    got, sent = fetched(web, "get", f"{web.url}/{file.name}", NAME, "--raw")
    assert got == values.tobytes() and sent > 1.5 * values.nbytes


def test_a_deflated_member_backwards(web, tmp_path):
    values = np.random.default_rng(0).integers(0, 256, (12288, 4096), "u1")
    with (
        zipfile.ZipFile(tmp_path / "m.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=0) as archive,
        archive.open("w.npy", "w") as member,
    ):
        np.save(member, values)
    got, sent = fetched(web, "get", f"{web.url}/m.npz", "w", "--raw", "--slice=::-1", "--threads=1")
    assert got == values[::-1].tobytes() and sent < 4.5 * values.nbytes


def test_a_deflated_member_transposed(tmp_path):
    file, values = write_transposed(tmp_path, np.savez_compressed)
    assert raw(file, NAME, "--threads=4") == values.tobytes()
    assert raw(file, NAME, "--direct") == values.tobytes()


@pytest.mark.parametrize("suffix", [".safetensors", ".npz"])
def test_verify_takes_one_pass_for_the_digest_and_the_values(hub, tmp_path, suffix):
    rng = np.random.default_rng(0)
    tensors = {f"t{i}": rng.random(7**i, "f4") for i in range(9)} | {"empty": np.zeros(0, "f4")}
    tensors["t8"][-1] = tensors["t1"][0] = np.nan
    file = tmp_path / f"model{suffix}"
    save_file(tensors, file) if suffix == ".safetensors" else np.savez(file, **tensors)
    hub.publish_digests()
    result = query("verify", f"hf://owner/name/{file.name}", status=1)
    assert result["sha256_count"] == 1
    assert [finding["tensor"] for finding in result["findings"]] == ["t1", "t8"]
    # An archive's CRCs are a pass of their own.
    passes = (hub.sent() + hub.cdn.sent()) / file.stat().st_size
    assert passes < (1.1 if suffix == ".safetensors" else 2.1)


def test_direct_is_for_local_files(web, tmp_path):
    save_file({"w": np.ones(4)}, tmp_path / "m.safetensors")
    assert codes(query("ls", f"{web.url}/m.safetensors", "--direct")) == ["idle-option"]
