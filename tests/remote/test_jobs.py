"""Splitting, converting and checking models that are on a server."""

import os
import shutil
import subprocess
import time

import numpy as np
import pytest
import wide_models
from safetensors.numpy import save_file
from servers import Reply
from support import IS_WINDOWS, PROGRAM, ROOT, failure, floats, query, raw, run, text, write_vectors

LAYER = 1 << 20


def write_model(path, seed=0, size=LAYER):
    rng = np.random.default_rng(seed)
    return write_vectors(path, {f"h.{i}.w": rng.bytes(size) for i in range(8)})


@pytest.fixture
def split(web, tmp_path):
    write_model(tmp_path / "m.safetensors")
    nodes = ["--node=a=1GB", "--node=b=1GB", "--for=b", "--max-shard-size=1MiB"]
    return ["split", f"{web.url}/m.safetensors", *nodes, "-o", tmp_path / "out"]


def test_a_machine_pulls_only_its_layers_and_only_once(web, split, tmp_path):
    web.fault = lambda number, reply: Reply(403) if web.sent() > 2 * LAYER else None
    run(*split, status=4)
    web.fault = lambda number, reply: None
    assert [file["kept"] for file in query(*split)["files"]] == [True, True, False, False, False]
    assert web.sent() < 4.3 * LAYER
    assert raw(tmp_path / "out/b", "h.7.w") == raw(tmp_path / "m.safetensors", "h.7.w")


def test_a_changed_source_is_not_mixed_in(split, tmp_path):
    run(*split)
    os.utime(write_model(tmp_path / "m.safetensors", seed=1), (1, 1))
    assert "another model" in failure(*split, status=2)
    run(*split, "--force")
    assert raw(tmp_path / "out/b", "h.4.w") == raw(tmp_path / "m.safetensors", "h.4.w")


def share_of(tmp_path):
    want = {
        row["name"]: row["hash"] for row in query("hash", tmp_path / "m.safetensors")["tensors"]
    }
    rows = query("hash", tmp_path / "out/b", "--partial")["tensors"]
    assert all(row["hash"] == want[row["name"]] for row in rows)
    assert not list(tmp_path.glob("out/b/.weightmap-*.tmp*"))
    return [row["name"] for row in rows]


@pytest.mark.parametrize("shard", ["1MiB", "2GiB"])
def test_a_new_plan_fetches_only_what_the_node_lacks(shard, web, split, tmp_path):
    split[split.index("--max-shard-size=1MiB")] = f"--max-shard-size={shard}"
    run(*split)
    web.log.clear()
    split[split.index("--node=a=1GB")] = "--node=a=600MB"
    assert "another plan" in failure(*split, status=2)
    result = query(*split, "--force")
    assert (result["kept_count"], result["kept_bytes"]) == (4, 4 * LAYER)
    assert web.sent() < 1.4 * LAYER and len(share_of(tmp_path)) == 5


def cut_short(web, split):
    split.remove("--max-shard-size=1MiB")
    web.fault = lambda number, reply: Reply(403) if web.sent() > 2 * LAYER else None
    run(*split, "--threads=1", status=4)
    web.fault = lambda number, reply: None
    web.log.clear()


def test_a_run_that_is_cut_short_keeps_its_whole_tensors(web, split, tmp_path):
    cut_short(web, split)
    assert "2.00 MiB in 2 tensors were there already" in text(*split)
    assert web.sent() < 2.3 * LAYER and len(share_of(tmp_path)) == 4


@pytest.mark.skipif(IS_WINDOWS, reason="the signal would be Wine's")
def test_so_does_one_that_is_killed(web, split, tmp_path):
    split.remove("--max-shard-size=1MiB")
    write_model(tmp_path / "m.safetensors", size=4 * LAYER)
    web.fault = lambda number, reply: time.sleep(0.5) if web.sent() > 4 * LAYER else None
    with subprocess.Popen([*PROGRAM, *map(str, split), "--threads=1"]) as process:
        while process.poll() is None and not list(tmp_path.glob("out/b/*.journal")):
            time.sleep(0.01)
        process.kill()
    web.fault = lambda number, reply: None
    assert 0 < query(*split)["kept_count"] < 4 and len(share_of(tmp_path)) == 4


def test_what_was_left_of_a_changed_source_is_not_used(web, split, tmp_path):
    cut_short(web, split)
    os.utime(write_model(tmp_path / "m.safetensors", seed=1), (1, 1))
    assert query(*split)["kept_count"] == 0 and len(share_of(tmp_path)) == 4


def test_a_folder_never_has_shards_of_two_sources(web, split, tmp_path):
    run(*split)
    os.utime(write_model(tmp_path / "m.safetensors", seed=1), (1, 1))
    (tmp_path / "out/b/model-00001-of-00004.safetensors").unlink()
    failure(*split, status=2)
    web.log.clear()
    web.fault = lambda number, reply: Reply(403) if web.sent() > 5 * LAYER else None
    run(*split, "--force", status=4)
    assert 0 < len(share_of(tmp_path)) < 4


def test_checks_give_the_same_over_http(web, tmp_path):
    rng = np.random.default_rng(0)
    model = write_vectors(tmp_path / "m.safetensors", {f"t{i}": rng.bytes(9**i) for i in range(8)})
    for command in ["hash", "stats"]:
        assert query(command, f"{web.url}/m.safetensors") == query(command, model)
    assert query("diff", model, f"{web.url}/m.safetensors")["equal"]


def test_verify_uses_the_hubs_digest(hub, tmp_path):
    model = write_model(tmp_path / "model.safetensors")
    hub.publish_digests()
    assert query("verify", "hf://owner/name")["sha256_count"] == 1
    model.write_bytes(model.read_bytes()[:-1] + b"?")
    assert "SHA-256" in query("verify", "hf://owner/name", status=1)["findings"][0]["message"]


def test_the_way_back_from_a_server(web, tmp_path):
    local = shutil.copy(ROOT / "tests/models/gguf/llama.gguf", tmp_path)
    for source, name in [(local, "local"), (f"{web.url}/llama.gguf", "remote")]:
        run("convert", source, "-o", tmp_path / name, "--target=transformers")
    for name in ["model.safetensors", "config.json", "tokenizer.json"]:
        assert (tmp_path / "remote" / name).read_bytes() == (tmp_path / "local" / name).read_bytes()


def test_several_mixes_fetch_the_source_once(web, tmp_path):
    source = wide_models.write_model(tmp_path / "m.gguf", layers=8)
    output = tmp_path / "out" / "{quant}.gguf"
    run("convert", f"{web.url}/m.gguf", "-o", output, "--quant=q4_k_m,q6_k,q8_0")
    assert web.sent() < 1.3 * source.stat().st_size and len(list(output.parent.iterdir())) == 3


def test_an_estimate_fetches_the_source_once(web, tmp_path):
    source = tmp_path / "m.gguf"
    run("convert", ROOT / "examples/tiny-llama", "-o", source, "--quant=f32")
    run("convert", f"{web.url}/m.gguf", "-o", tmp_path / "{quant}.gguf", "--quant=q4_0,q5_0,f16")
    assert query("meta", tmp_path / "q4_0.gguf")["metadata"]["quantize.imatrix.file"] == "estimate"
    # The tokens' embeddings are also looked up.
    assert web.sent() < 1.3 * source.stat().st_size


def test_a_calibration_fetches_each_layer_once(web, tmp_path):
    source = tmp_path / "m.gguf"
    run("convert", ROOT / "examples/tiny-llama", "-o", source, "--quant=f32")
    options = ["--quant=q4_0,q5_0", "--calibrate", "--tokens=256"]
    run("convert", f"{web.url}/m.gguf", "-o", tmp_path / "{quant}.gguf", *options)
    # The tied head is also looked up as the embedding, and read again to measure the outputs.
    assert web.sent() < 1.1 * source.stat().st_size + 2 * (512 * 96 * 4)


@pytest.mark.parametrize("name", ["llama.gguf", "llama.dat"])
def test_importance_and_types_from_a_server(web, name, tmp_path):
    source = ROOT / "tests/models/gguf/llama.gguf"
    shutil.copy(ROOT / "tests/models/imatrix" / name, tmp_path)
    run("convert", source, "-o", tmp_path / "a.gguf", "--quant=q4_0", "--imatrix", tmp_path / name)
    options = [f"--imatrix={web.url}/{name}", f"--types-from={web.url}/a.gguf"]
    run("convert", source, "-o", tmp_path / "b.gguf", *options)
    assert query("diff", tmp_path / "a.gguf", tmp_path / "b.gguf")["equal"]


def test_a_slice_of_a_merged_tensor_fetches_only_what_it_needs(web, tmp_path):
    weight, left = np.ones([4096, 512], "f4"), np.arange(8192, dtype="f4").reshape(4096, 2)
    (tmp_path / "tuned").mkdir()
    (tmp_path / "tuned/adapter_config.json").write_text('{"peft_type": "LORA", "r": 2}')
    factors = {"w.lora_A.weight": weight[:2], "w.lora_B.weight": left}
    save_file(factors, tmp_path / "tuned/adapter_model.safetensors")
    save_file({"w.weight": weight}, tmp_path / "m.safetensors")
    options = ["--lora", f"{web.url}/tuned/", "--slice=3000"]
    assert set(floats(f"{web.url}/m.safetensors", "w.weight", *options)) == {1 + 4 * 12001}
    assert web.sent() < weight.nbytes / 8
