"""What torch.save and torch.jit.save write reads equal to torch."""

import argparse
import json
import shutil
import zipfile

import bitsandbytes.functional
import numpy as np
import pytest
import torch
from huggingface_hub import save_torch_state_dict
from peers.equal import assert_reads_equal
from peers.hub import GPT2, MINILM, fetch
from safetensors.torch import save_file
from support import codes, failure, floats, names, query, raw, warnings
from transformers import AutoModel, AutoModelForCausalLM

BASE = torch.arange(6 * 700 * 500, dtype=torch.float32).reshape(6, 700, 500)
COMPLEX = torch.complex(BASE[0, :3], -BASE[1, :3])
VIEWS = {
    "whole": BASE,
    "transposed": BASE.permute(2, 0, 1),
    "stepped": BASE[1::2, 5:, ::7],
    "broadcast": BASE[0, :, :1].expand(3, 700, 9),
    "overlapping": BASE[0, 0].unfold(0, 10, 3),
    "channels_last": BASE[None, :, :9, :9].contiguous(memory_format=torch.channels_last),
    "scalar": BASE[2, 3, 4],
    "empty": BASE[:0],
    "c128": COMPLEX.to(torch.complex128),
}


class Subclass(torch.Tensor):
    pass


@pytest.fixture
def file(tmp_path):
    return tmp_path / "m.pt"


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_views(file, protocol, zipped):
    torch.save(VIEWS, file, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    assert_reads_equal(file, VIEWS)
    assert warnings(file, "--strict") == ""


@pytest.mark.parametrize("way", ["zip", "non-zip", "shards", "module"])
@pytest.mark.parametrize("name", [GPT2, MINILM])
def test_real_models(name, way, file, tmp_path):
    model = (AutoModelForCausalLM if name == GPT2 else AutoModel).from_pretrained(fetch(name))
    want = model.state_dict()
    if way == "shards":
        want = {key: value.clone() for key, value in want.items()}
        save_torch_state_dict(want, tmp_path, max_shard_size="40MB", safe_serialization=False)
    elif way == "module":
        torch.save(model, file)
        want |= dict(model.named_buffers())
    else:
        torch.save(want, file, _use_new_zipfile_serialization=way == "zip")
        assert query("info", file)["parameter_count"] == model.num_parameters()
    assert_reads_equal(tmp_path, want)
    assert warnings(tmp_path) == ""


def test_a_training_checkpoint(file):
    weight = torch.nn.Parameter(torch.ones(2))
    weight.note = "state"
    cycle = {"w": BASE[0, 0].as_subclass(Subclass)}
    cycle["self"] = cycle
    content = {"ema": {"a": weight}, "state_dict": {"a": weight, "b": weight}, "cycle": cycle}
    torch.save(
        content | {"epoch": 7, "best": np.float64(0.5), "args": argparse.Namespace(lr=0.1)}, file
    )
    assert names(file) == ["cycle.w", "ema.a", "state_dict.a", "state_dict.b"]
    assert query("meta", file)["metadata"] == {"epoch": 7, "best": 0.5, "args.lr": 0.1}
    assert "argparse.Namespace" in query("info", file)["foreign_globals"]
    rooted = query("ls", file, "--root", "state_dict")["tensors"]
    assert [(t["name"], t.get("tied_to")) for t in rooted] == [("a", None), ("b", "a")]
    assert query("info", file, "--root", "state_dict")["parameter_count"] == 2
    assert "state_dict" in failure("ls", file, "--root", "model")


def test_flags_that_alter_values(file):
    views = {"conj": COMPLEX.conj(), "neg": COMPLEX.clone().conj().imag, "plain": COMPLEX}
    torch.save(views, file)
    assert_reads_equal(file, {k: v.resolve_conj().resolve_neg() for k, v in views.items()})


def test_packed_f4(file):
    torch.save(
        {
            "t": torch.tensor([[0x21, 0xF7], [0, 0x10]], dtype=torch.uint8)
            .view(torch.float4_e2m1fn_x2)
            .T
        },
        file,
    )
    assert query("get", file, "t")["values"] == [[0.5, 1, 0, 0], [6, -6, 0, 0.5]]


def test_what_has_no_plain_values_is_mentioned(file):
    torch.save(
        {
            "m": torch.empty(2, device="meta"),
            "q": torch.quantize_per_tensor(torch.ones(2), 0.5, 3, torch.qint8),
        },
        file,
    )
    assert codes(query("ls", file)) == ["no-values", "not-decoded"]
    assert query("meta", file)["metadata"] == {"q.q_scale": 0.5, "q.q_zero_point": 3}
    torch.save({f"{i}.weight": torch.empty(0) for i in range(3)}, file)
    assert codes(query("ls", file)) == ["no-values"]


def test_repacked_archives(file, tmp_path):
    torch.serialization.set_crc32_options(False)
    torch.save(VIEWS, tmp_path / "no-crc.pt")
    torch.serialization.set_crc32_options(True)
    assert_reads_equal(tmp_path / "no-crc.pt", VIEWS)
    torch.save(VIEWS, file)
    with zipfile.ZipFile(file) as archive:
        archive.extractall(tmp_path / "out")
    assert_reads_equal(tmp_path / "out", VIEWS)
    assert_reads_equal(tmp_path / "out" / "m", VIEWS)
    assert_reads_equal(shutil.make_archive(tmp_path / "again", "zip", tmp_path, "out"), VIEWS)


def test_an_archive_past_4_gib(file):
    with torch.serialization.skip_data():
        torch.save(
            {"hole": torch.empty(2**32 + 64, dtype=torch.uint8), "after": torch.zeros(4)}, file
        )
    after = query("ls", file, "after")["tensors"][0]
    assert after["offset"] > 2**32
    with file.open("r+b") as stream:
        stream.seek(after["offset"])
        stream.write(torch.arange(4.0).numpy().tobytes())
    assert (
        floats(file, "after").tolist()
        == torch.load(file, mmap=True)["after"].tolist()
        == [0, 1, 2, 3]
    )


def test_frozen_torchscript(file):
    layer = torch.nn.Linear(3, 2).eval()
    torch.jit.save(torch.jit.freeze(torch.jit.script(layer)), file)
    found = {raw(file, name) for name in names(file)}
    assert found == {value.numpy().tobytes() for value in layer.state_dict().values()}


def test_meta_shards_with_copies_of_heads(tmp_path):
    wq, wk, wo = torch.randn(16, 16), torch.randn(8, 16), torch.randn(16, 16)
    (tmp_path / "params.json").write_text(json.dumps({"dim": 16, "n_heads": 4, "n_kv_heads": 2}))
    for rank in range(4):
        slices = {"wq": wq.chunk(4)[rank], "wk": wk.chunk(2)[rank // 2], "wo": wo.chunk(4, 1)[rank]}
        shard = {
            f"layers.0.attention.{name}.weight": value.clone() for name, value in slices.items()
        }
        torch.save(
            shard | {"norm.weight": torch.ones(16) + rank}, tmp_path / f"consolidated.0{rank}.pth"
        )
    want = {
        f"layers.0.attention.{name}.weight": value
        for name, value in {"wq": wq, "wk": wk, "wo": wo}.items()
    }
    assert_reads_equal(tmp_path / "consolidated.02.pth", want | {"norm.weight": torch.ones(16)})
    (tmp_path / "consolidated.03.pth").unlink()
    assert "consolidated.03.pth is missing" in failure("ls", tmp_path)


@pytest.mark.parametrize(("kind", "nested"), [("nf4", False), ("nf4", True), ("fp4", False)])
def test_bitsandbytes(tmp_path, kind, nested):
    codes, state = bitsandbytes.functional.quantize_4bit(
        torch.randn(130, 192), quant_type=kind, compress_statistics=nested
    )
    companions = {
        f"l.weight.{key}": value.clone() for key, value in state.as_dict(packed=True).items()
    }
    save_file({"l.weight": codes} | companions, tmp_path / "model.safetensors")
    want = bitsandbytes.functional.dequantize_4bit(codes, state).numpy()
    assert names(tmp_path, "--dequantize") == ["l.weight"]
    assert query("info", tmp_path)["parameter_count"] == want.size
    got = floats(tmp_path, "l.weight", "--dequantize", "--slice", "3:,1::3")
    np.testing.assert_allclose(got, want[3:, 1::3].ravel(), rtol=1e-6 if kind == "nf4" else 1e-4)
