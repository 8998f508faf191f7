"""--target mlx and compressed-tensors. tests/peers/test_runtimes.py has their own libraries."""

import json
import shutil

import pytest
from support import ROOT, codes, failure, query, run, said

MODEL = ROOT / "examples/tiny-llama"
QUANTS = [
    *(("mlx", f"int{bits}") for bits in [2, 3, 4, 5, 6]),
    *(("compressed-tensors", quant) for quant in ["w4a16", "nvfp4", "fp8"]),
]


def convert(output, target, quant, *options, source=MODEL):
    return query("convert", source, "-o", output, "--target", target, "--quant", quant, *options)


@pytest.mark.parametrize(("target", "quant"), QUANTS)
def test_the_estimate_beats_plain_rounding(target, quant, tmp_path):
    convert(tmp_path / "plain", target, quant, "--imatrix=none")
    convert(tmp_path / "estimated", target, quant)
    rows = query("eval", MODEL, tmp_path / "plain", tmp_path / "estimated", "--tokens=1024")
    _, plain, estimated = (row["kl_divergence"] for row in rows["models"])
    assert estimated < 0.95 * plain < 0.5


@pytest.mark.parametrize(("target", "quant"), [("mlx", "int4"), ("compressed-tensors", "nvfp4")])
def test_calibration_measures_the_folder_that_it_writes(target, quant, tmp_path):
    result = convert(tmp_path / "out", target, quant, "--calibrate", "--tokens=256")
    proved = result["calibration"]["models"][1]
    measured = query("eval", MODEL, tmp_path / "out", "--tokens=2048")["models"][1]
    assert proved["kl_divergence"] == pytest.approx(measured["kl_divergence"], rel=1e-3)
    assert proved["tensor_bytes"] == measured["tensor_bytes"]
    assert not list(tmp_path.glob("out/.*"))


def test_several_outputs_threads_and_shards_change_nothing(tmp_path):
    options = ["--threads=3", "--max-shard-size=30kB"]
    convert(tmp_path / "{quant}", "mlx", "int4,int8", *options)
    convert(tmp_path / "alone", "mlx", "int8", "--threads=1")
    assert query("diff", tmp_path / "alone", tmp_path / "int8")["equal"]


def test_rows_that_are_not_whole_groups_are_named(tmp_path):
    result = convert(tmp_path / "out", "mlx", "int4")
    assert "groups of 64" in said(result, "forced-type")
    config = json.loads((tmp_path / "out/config.json").read_bytes())
    assert config["quantization"] == {"group_size": 64, "bits": 4, "mode": "affine"}
    assert config["rope_theta"] == config["rope_parameters"]["rope_theta"]


def test_experts_and_routers_without_a_tokenizer(tmp_path):
    source = shutil.copytree(ROOT / "examples/tiny-moe", tmp_path / "model")
    config = json.loads((source / "config.json").read_bytes())
    config |= {"num_hidden_layers": 3, "mlp_only_layers": []}
    (source / "config.json").write_text(json.dumps(config))
    all_sparse = ["--drop=model.layers.0.*", "--rename=layers.3=layers.0"]
    result = convert(tmp_path / "out", "compressed-tensors", "w4a16", *all_sparse, source=source)
    assert "no-estimate" in codes(result, "note")
    settings = json.loads((tmp_path / "out/config.json").read_bytes())["quantization_config"]
    assert settings["config_groups"]["group_0"]["weights"]["group_size"] == 32
    assert {"lm_head", "model.layers.1.mlp.gate"} <= set(settings["ignore"])
    names = [each["name"] for each in query("ls", tmp_path / "out")["tensors"]]
    assert "model.layers.1.mlp.experts.7.up_proj.weight_packed" in names


def test_a_quantised_source_is_first_decoded(tmp_path):
    convert(tmp_path / "fp8", "compressed-tensors", "fp8")
    command = ["convert", tmp_path / "fp8", "-o", tmp_path / "out", "--target=mlx", "--quant=int8"]
    assert "--dequantize" in failure(*command)
    run(*command, "--dequantize")
    assert (
        query("eval", MODEL, tmp_path / "out", "--tokens=256")["models"][1]["kl_divergence"] < 0.01
    )


def test_a_dry_run_writes_nothing(tmp_path):
    result = convert(tmp_path / "out", "compressed-tensors", "nvfp4", "--dry-run")
    assert result["types"][0]["quant"] == "nvfp4" and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ([], 2, "int2, int3"),
        (["--quant=q4_k_m"], 2, "int2, int3"),
        (["--quant=int4,int4"], 2, "twice"),
        (["--quant=int4,int8"], 2, "{quant}"),
        (["--size=1MB"], 2, "takes no --size"),
        (["--quant=int4", "--layers=0"], 2, "takes no --layers"),
        (["--quant=int4", "--drop=*.1.mlp.up_proj.*"], 3, "the whole model"),
        (["--quant=int4", "--rename=model.norm=model.other"], 3, "no rule maps"),
    ],
)
def test_bad_requests(options, status, words, tmp_path):
    command = ["convert", MODEL, "-o", tmp_path / "out", "--target=mlx", *options]
    assert words in failure(*command, status=status)
    assert not list(tmp_path.iterdir())


def test_sources_that_are_refused(tmp_path):
    options = ["-o", tmp_path / "out", "--target=mlx", "--quant=int4"]
    run("convert", MODEL, "-o", tmp_path / "m.gguf")
    assert "--target transformers makes one" in failure("convert", tmp_path / "m.gguf", *options)
    config = shutil.copytree(MODEL, tmp_path / "other") / "config.json"
    config.write_text(config.read_text().replace('"llama"', '"olmo"'))
    assert "'olmo'" in failure("convert", config.parent, *options)
