"""The estimate of importance, which quantising makes by default."""

import json
import shutil

import numpy as np
import pytest
from support import ROOT, codes, floats, query, said
from wide_models import types_in

MODEL = ROOT / "examples/tiny-llama"


def convert(output, *options, source=MODEL):
    return query("convert", source, "-o", output, *options)


def scrambled(tmp_path):
    """The model, with other ids for its tokens."""
    folder = shutil.copytree(MODEL, tmp_path / "model")
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    vocab = tokenizer["model"]["vocab"]
    tokenizer["model"]["vocab"] = {token: -number % 512 for token, number in vocab.items()}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


def imatrix_key(file):
    return query("meta", file)["metadata"].get("quantize.imatrix.file")


# IQ4_NL always has a search, so all of its gain is the estimate's.
@pytest.mark.parametrize(("mix", "share"), [("q4_0", 0.75), ("iq4_nl", 0.88)])
def test_it_lowers_the_divergence(mix, share, tmp_path):
    plain, estimated = tmp_path / "plain.gguf", tmp_path / "estimated.gguf"
    convert(plain, f"--quant={mix}", "--imatrix=none")
    assert not convert(estimated, f"--quant={mix}")["warnings"]
    _, before, after = query("eval", MODEL, plain, estimated, "--tokens=1024")["models"]
    assert after["kl_divergence"] < share * before["kl_divergence"]
    assert types_in(plain) == types_in(estimated)
    assert (imatrix_key(plain), imatrix_key(estimated)) == (None, "estimate")


def test_threads_shards_and_other_outputs_change_nothing(tmp_path):
    mixes = ["Q4_0", "Q8_0", "BF16"]
    options = [f"--quant={','.join(mixes)}", "--threads=3", "--max-shard-size=50kB"]
    convert(tmp_path / "{quant}.gguf", *options)
    for mix in mixes:
        alone = tmp_path / "alone" / f"{mix}.gguf"
        convert(alone, f"--quant={mix}", "--threads=1")
        assert query("diff", alone, min(tmp_path.glob(f"{mix}-*")))["equal"]
        assert (imatrix_key(alone) is not None) == (mix == "Q4_0")


@pytest.mark.parametrize(
    ("option", "cause"), [("--only=blk.*", "token_embd"), ("--drop=blk.1.attn_v.*", "attn_v")]
)
def test_a_part_is_rounded_plainly(option, cause, tmp_path):
    whole, plain, part = (tmp_path / f"{name}.gguf" for name in ["whole", "plain", "part"])
    convert(whole)
    convert(plain, "--quant=q4_0", option, "--imatrix=none", source=whole)
    assert cause in said(convert(part, "--quant=q4_0", option, source=whole), "no-estimate")
    assert part.read_bytes() == plain.read_bytes()


def test_the_first_layers_are_not_expected_to_predict(tmp_path):
    source = scrambled(tmp_path)
    short = convert(tmp_path / "m.gguf", "--quant=q4_0", "--layers=0", "--keep-rest", source=source)
    assert "no-better-than-chance" not in codes(short)
    assert imatrix_key(tmp_path / "m.gguf") == "estimate"


def test_a_wrong_tokenizer_is_noticed(tmp_path):
    result = convert(tmp_path / "m.gguf", "--quant=q4_0", source=scrambled(tmp_path))
    assert codes(result, "warning") == ["no-better-than-chance"]


def test_nvfp4_has_a_scale_however_it_is_rounded(tmp_path):
    """Only the down projections have rows of whole blocks."""
    source, name = tmp_path / "wide.gguf", "blk.0.ffn_down.weight"
    convert(source, "--quant=f32")
    wide = floats(source, name).astype("<f4")
    source.write_bytes(source.read_bytes().replace(wide.tobytes(), (wide / 1024).tobytes()))
    for options in [["--imatrix=none"], [], ["--calibrate", "--tokens=256"]]:
        output = tmp_path / "m.gguf"
        result = convert(output, "--quant=nvfp4", "--force", *options, source=source)
        assert types_in(output)[name] == "NVFP4"
        error = 1024 * floats(output, name, "--dequantize") - wide
        assert np.linalg.norm(error) < (0.6 if "--calibrate" in options else 0.12) * np.linalg.norm(
            wide
        )
    measured = query("eval", source, output, "--tokens=2048")["models"][1]
    assert result["calibration"]["models"][1]["kl_divergence"] == measured["kl_divergence"]
