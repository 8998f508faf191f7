"""--size, --tensor-type, --types-from, and several mixes at once."""

import re

import pytest
from support import ROOT, codes, failure, query, run, said, text
from wide_models import random_importance, types_in, write_importance, write_model


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model.gguf", layers=4)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.gguf"


@pytest.mark.parametrize("size", [600_000, 777_777, 1_000_000, 1_400_000])
def test_a_size_is_nearly_filled_and_never_exceeded(model, out, size):
    foreseen = query("convert", model, "-o", out, f"--size={size}", "--dry-run")
    assert not out.exists()
    run("convert", model, "-o", out, f"--size={size}")
    assert 0.99 * size < out.stat().st_size == foreseen["total_bytes"] <= size
    chosen = {row["name"]: row["dtype"] for row in foreseen["types"][0]["tensors"]}
    assert chosen.items() <= types_in(out).items()


def test_several_sizes_and_the_size_of_a_mix(model, out, tmp_path):
    run("convert", model, "-o", tmp_path / "{quant}.gguf", "--size=700KB,q5_k_m")
    run("convert", model, "-o", out, "--size=700KB")
    assert out.read_bytes() == (tmp_path / "700KB.gguf").read_bytes()
    run("convert", model, "-f", "-o", out, "--quant=q5_k_m")
    assert 0.99 < (tmp_path / "q5_k_m.gguf").stat().st_size / out.stat().st_size <= 1


@pytest.mark.parametrize(("mix", "number"), [("q8_0", 7), ("q6_k", 18), ("f16", 1)])
def test_a_sized_file_declares_the_nearest_mix(model, out, mix, number):
    run("convert", model, "-o", out, f"--size={mix}")
    assert query("meta", out)["metadata"]["general.file_type"] == number


def test_a_size_counts_every_shard(model, out, tmp_path):
    run("convert", model, "-o", out, "--size=800000", "--max-shard-size=200KB")
    sizes = [file.stat().st_size for file in tmp_path.glob("out-*.gguf")]
    assert len(sizes) > 3 and 790_000 < sum(sizes) <= 800_000


def test_a_size_that_cannot_be_met_gives_the_least_that_can(model, out):
    said = failure("convert", model, "-o", out, "--size=100KB", status=2)
    least = int(re.search(r"--size (\d+)", said)[1])
    failure("convert", model, "-o", out, f"--size={least - 1}", status=2)
    run("convert", model, "-o", out, f"--size={least}")
    assert set(types_in(out).values()) == {"IQ2_XXS", "Q2_K", "F32"}


def test_with_room_for_everything_nothing_is_lost(model, out):
    run("convert", model, "-o", out, "--size=1GB")
    assert query("diff", model, out)["equal"]


def test_a_dry_run_shows_the_choice(model, out):
    assert re.search(
        r"attn_v\.weight +Q6_K", text("convert", model, "-o", out, "--quant=q4_k_m", "--dry-run")
    )
    shown = text(
        "convert",
        model,
        "-o",
        out,
        "--quant=q4_0",
        "--dry-run",
        "--tensor-type=blk.[013].attn_v.weight=q8_0",
    )
    assert re.search(r"blk\.\*\.attn_v\.weight +Q8_0 +0-1,3\n", shown)
    assert re.search(r"blk\.\*\.attn_q\.weight +Q4_0 +0-3\n", shown)


def test_a_plan_takes_a_size(model):
    nodes = ["plan", model, "--node=a=900KB"]
    assert not query(*nodes, status=1)["fits"]
    assert not query(*nodes, "--size=890KB", status=1)["nodes"][0]["shortfall_bytes"]
    assert "least that can be met" in failure(*nodes, "--size=1KB", status=2)
    assert "leave out --quant" in failure(*nodes, "--size=1MB", "--quant=q4_0", status=2)


def test_the_last_type_that_is_named_wins_over_a_size(model, out):
    names = ["--tensor-type=*.attn_?.weight=q8_0", "--tensor-type=*.attn_k.weight=f16"]
    run("convert", model, "-o", out, "--size=1MB", *names)
    types = types_in(out)
    assert [types[f"blk.2.attn_{letter}.weight"] for letter in "qkv"] == ["Q8_0", "F16", "Q8_0"]
    assert out.stat().st_size <= 10**6


def test_a_glob_that_matches_no_matrix_is_reported(model, out):
    result = query("convert", model, "-o", out, "--quant=q4_0", "--tensor-type=attn_v=q8_0")
    assert "'attn_v'" in said(result, "idle-option")


def test_types_come_from_another_gguf(model, out, tmp_path):
    other = tmp_path / "other.gguf"
    run("convert", model, "-o", other, "--size=900KB")
    run("convert", model, "-o", out, "--types-from", other)
    assert types_in(out) == types_in(other) and len(set(types_in(out).values())) > 3


def test_a_tensor_that_the_other_gguf_lacks_is_named(model, out, tmp_path):
    other = tmp_path / "other.gguf"
    run("convert", model, "-o", other, "--quant=q5_0", "--drop=blk.3.attn_q.*")
    result = query("convert", model, "-o", out, "--quant=q4_0", "--types-from", other)
    assert "blk.3.attn_q.weight" in said(result, "idle-option")
    assert [types_in(out)[f"blk.{i}.attn_q.weight"] for i in (2, 3)] == ["Q5_0", "Q4_0"]
    stranger = ROOT / "tests/models/llama/model.safetensors"
    assert "has none of" in failure("convert", model, "-f", "-o", out, "--types-from", stranger)


@pytest.mark.parametrize("imatrix", [None, "estimate", "file"])
def test_several_mixes_are_what_each_would_be_alone(imatrix, out, tmp_path):
    source = write_model(tmp_path / "model.gguf", experts=3)
    if imatrix == "file":
        imatrix = write_importance(tmp_path / "i.gguf", random_importance(experts=3))
    options = ["--imatrix", imatrix] if imatrix else []
    mixes = ["q3_k_m", "Q4_0", "f32"]
    run("convert", source, "-o", tmp_path / "m-{quant}.gguf", "--quant", ",".join(mixes), *options)
    for mix in mixes:
        run("convert", source, "-f", "-o", out, "--quant", mix, *options)
        is_same = out.read_bytes() == (tmp_path / f"m-{mix}.gguf").read_bytes()
        assert is_same, mix


def test_several_mixes_in_shards(model, tmp_path):
    pattern = tmp_path / "{quant}" / "m.gguf"
    run("convert", model, "-o", pattern, "--quant=q8_0,f16", "--max-shard-size=500KB")
    assert query("diff", model, tmp_path / "f16")["equal"]
    assert query("diff", model, tmp_path / "q8_0", "--tolerance=0.002")["equal"]


def test_no_mix_is_written_if_one_is_in_the_way(model, tmp_path):
    (tmp_path / "m-q6_k.gguf").write_text("mine")
    failure("convert", model, "-o", tmp_path / "m-{quant}.gguf", "--quant=q4_0,q6_k", status=2)
    assert not (tmp_path / "m-q4_0.gguf").exists()


def test_the_result_gives_bits_and_says_when_rows_forced_other_types(model, out, tmp_path):
    assert text("convert", model, "-o", out, "--quant=q8_0").startswith("Q8_0: 8.54 bits for each")
    odd = write_model(tmp_path / "odd.gguf", width=96)
    job = ["convert", odd, "-f", "-o", tmp_path / "{quant}.gguf", "--quant=q4_k_s,q5_k_m,q6_k"]
    shown = run(*job)
    lines = (shown.stdout + shown.stderr).splitlines()
    assert sum(b"force" in line for line in lines) == 1
    result = query(*job)
    assert [each["forced_count"] for each in result["types"]] == [15, 15, 15]
    assert codes(result) == ["no-estimate", "forced-type"] and "--size q4_k_s,q5_k_m,q6_k " in said(
        result, "forced-type"
    )
    assert "forced-type" not in codes(query("convert", odd, "-f", "-o", out, "--size=100kB"))


@pytest.mark.parametrize(
    ("output", "options", "words"),
    [
        ("o.gguf", "--quant=q4_0,q8_0", "Put {quant} in the output's name"),
        ("{quant}.gguf", "--quant=q4_k,q4_k_m", "Q4_K_M twice"),
        ("o.gguf", "--size=1MB --quant=q4_0", "leave out --quant"),
        ("o.gguf", "--size=0", "above zero"),
        ("o.gguf", "--imatrix=estimate", "Add --quant or --size"),
        ("o.gguf", "--tensor-type=*=iq1_s", "cannot give 'iq1_s'"),
        ("o.gguf", "--size=1MB,q4_0", "Put {quant} in the output's name"),
        ("{quant}.gguf", "--size=1MB,1000kB", "1MB twice"),
        ("o.gguf", "--size=q4", "cannot quantise to 'q4'"),
        ("{quant}.gguf", "--size=mxfp4,nvfp4,nvfp4", "nvfp4 twice"),
        ("o.safetensors", "--size=1MB", "ends in .gguf"),
    ],
)
def test_options_that_do_not_go_together(model, output, options, words, tmp_path):
    assert words in failure("convert", model, "-o", tmp_path / output, *options.split(), status=2)
