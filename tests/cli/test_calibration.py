"""--calibrate. tests/python/test_resuming.py has what becomes of a job that is killed."""

import re
import shutil

import numpy as np
import pytest
from support import ROOT, codes, failure, floats, query, run, said
from wide_models import types_in

MODEL = ROOT / "examples/tiny-llama"
QUICK = ["--quant=q4_0", "--calibrate", "--tokens=256"]


def convert(output, *options, source=MODEL):
    return query("convert", source, "-o", output, *options)


def test_it_beats_the_estimate_and_says_by_how_much(tmp_path):
    estimated, calibrated = tmp_path / "estimated.gguf", tmp_path / "calibrated.gguf"
    convert(estimated, "--quant=q4_0")
    result = convert(calibrated, "--quant=q4_0", "--calibrate", "--tokens=2048")
    assert not result["warnings"] and types_in(calibrated) == types_in(estimated)
    source, before, after = query("eval", MODEL, estimated, calibrated, "--tokens=2048")["models"]
    assert after["kl_divergence"] < 0.85 * before["kl_divergence"]
    assert result["calibration"]["models"] == [source, after]


def test_the_forecast_comes_first_and_the_divergence_last(tmp_path):
    done = run("convert", MODEL, "-o", tmp_path / "m.gguf", *QUICK)
    assert re.search(rb"256 tokens takes up to [\d.]+ MiB of memory, and a minute", done.stderr)
    assert done.stdout.index(b"wrote") < done.stdout.index(b"KL divergence")
    assert [file.name for file in tmp_path.iterdir()] == ["m.gguf"]


def test_threads_shards_and_other_outputs_change_nothing(tmp_path):
    mixes = ["Q4_0", "Q8_0", "Q5_1"]
    options = [f"--quant={','.join(mixes)}", "--threads=3", "--max-shard-size=50kB"]
    together = convert(tmp_path / "{quant}.gguf", *options, *QUICK[1:])["calibration"]["models"]
    for mix, row in zip(mixes, together[1:], strict=True):
        alone = tmp_path / "alone" / f"{mix}.gguf"
        result = convert(alone, f"--quant={mix}", "--threads=1", *QUICK[1:])
        assert query("diff", alone, min(tmp_path.glob(f"{mix}-*")))["equal"]
        if mix == "Q8_0":
            assert codes(result, "warning") == ["idle-option"]
        else:
            assert result["calibration"]["models"][1]["kl_divergence"] == row["kl_divergence"]


def test_tensors_keep_their_meaning(tmp_path):
    convert(tmp_path / "wide.gguf", "--quant=f32")
    convert(tmp_path / "m.gguf", *QUICK)
    for name in ["blk.1.ffn_down.weight", "blk.1.attn_q.weight", "token_embd.weight"]:
        wide, rounded = (floats(tmp_path / file, name) for file in ["wide.gguf", "m.gguf"])
        assert np.corrcoef(wide, rounded)[0, 1] > 0.98


@pytest.mark.parametrize("factor", [0, 1e-3])
def test_a_matrix_near_zero_is_not_replaced_by_its_repair(factor, tmp_path):
    source, output, name = tmp_path / "wide.gguf", tmp_path / "m.gguf", "blk.1.ffn_down.weight"
    convert(source, "--quant=f32")
    down = floats(source, name).astype("<f4")
    source.write_bytes(source.read_bytes().replace(down.tobytes(), (down * factor).tobytes()))
    convert(output, *QUICK, source=source)
    assert np.linalg.norm(floats(output, name) - down * factor) <= 0.6 * np.linalg.norm(
        down * factor
    )


def test_the_users_text_counts_and_is_safe(tmp_path):
    text, output = tmp_path / "own.gguf", tmp_path / "m.gguf"
    shutil.copy(ROOT / "LICENSE", text)
    convert(tmp_path / "usual.gguf", *QUICK)
    result = convert(output, "--quant=q4_0", "--calibrate", "--text", text)
    assert f"only {result['calibration']['tokens']} tokens" in said(result, "fewer-tokens")
    usual, own = query("eval", MODEL, tmp_path / "usual.gguf", output, "--text", text)["models"][1:]
    assert own["kl_divergence"] < 0.8 * usual["kl_divergence"]
    run("convert", MODEL, "-o", text, *QUICK, "--text", text, "--force", status=2)
    assert text.read_bytes() == (ROOT / "LICENSE").read_bytes()


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "0 tokens"), (b"Hello.", "at least 256"), (b"\xff" * 999, "UTF-8")]
)
def test_a_text_that_will_not_do_is_refused(content, cause, tmp_path):
    text = tmp_path / "text.txt"
    text.write_bytes(content)
    message = failure("convert", MODEL, "-o", tmp_path / "m.gguf", *QUICK, "--text", text)
    assert "text.txt" in message and cause in message


def test_a_singular_covariance_does_no_harm(tmp_path):
    (tmp_path / "text.txt").write_text("~" * 999)
    result = convert(tmp_path / "m.gguf", *QUICK, "--text", tmp_path / "text.txt")
    plain = tmp_path / "plain.gguf"
    convert(plain, "--quant=q4_0", "--imatrix=none")
    usual = query("eval", MODEL, plain, "--tokens=2048")["models"][1]["kl_divergence"]
    assert result["calibration"]["models"][1]["kl_divergence"] < 2 * usual


@pytest.mark.parametrize("value", [0, 1e18, 3e38])
def test_an_overflow_writes_no_nan(value, tmp_path):
    source, output = tmp_path / "wide.gguf", tmp_path / "m.gguf"
    convert(source, "--quant=f32")
    norm = floats(source, "blk.0.ffn_norm.weight").astype("<f4")
    source.write_bytes(source.read_bytes().replace(norm.tobytes(), (norm * 0 + value).tobytes()))
    convert(output, *QUICK, source=source)
    for name in ["blk.0.ffn_up.weight", "blk.0.ffn_down.weight", "blk.1.attn_output.weight"]:
        assert np.corrcoef(floats(source, name), floats(output, name))[0, 1] > 0.95


def test_a_bound_on_memory_takes_fewer_tokens_or_gives_the_least(tmp_path):
    command = [
        "convert",
        MODEL,
        "-o",
        tmp_path / "m.gguf",
        "--quant=q4_0",
        "--calibrate",
        "--dry-run",
    ]
    free = query(*command)["calibration"]
    least = int(re.findall(r"--memory (\d+)MiB", failure(*command, "--memory=1MiB", status=2))[0])
    bounded = query(*command, f"--memory={least}MiB")
    assert (free["tokens"], bounded["calibration"]["tokens"]) == (8192, 1024)
    assert bounded["calibration"]["memory_bytes"] <= least << 20 < free["memory_bytes"]
    assert "fewer-tokens" in codes(bounded)
    failure(*command, f"--memory={least - 1}MiB", status=2)
    assert "8192 tokens" in failure(*command, f"--memory={least}MiB", "--tokens=8192", status=2)
    assert not list(tmp_path.iterdir())


def test_a_size_goes_by_the_models_own_sensitivities(tmp_path):
    """A block whose output is zero does not matter, which no name could tell."""
    source, output = tmp_path / "wide.gguf", tmp_path / "m.gguf"
    convert(source, "--quant=f32")
    down = floats(source, "blk.1.ffn_down.weight").astype("<f4")
    source.write_bytes(source.read_bytes().replace(down.tobytes(), (down * 1e-2).tobytes()))
    convert(tmp_path / "guessed.gguf", "--size=q5_0", source=source)
    convert(output, "--size=q5_0", "--calibrate", "--tokens=1024", source=source)
    guessed, measured = types_in(tmp_path / "guessed.gguf"), types_in(output)
    assert measured["blk.1.ffn_up.weight"] == "IQ4_NL" != guessed["blk.1.ffn_up.weight"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--calibrate"], "add --quant or --size"),
        ([*QUICK, "--imatrix=none"], "not both"),
        (["--quant=q4_0", "--tokens=512"], "for --calibrate"),
        (["--quant=q4_0", "--memory=1GiB"], "bounds --calibrate"),
        (["--quant=q4_0", "--calibrate", "--tokens=9"], "at least 256"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, cause, tmp_path):
    assert cause in failure("convert", MODEL, "-o", tmp_path / "m.gguf", *options, status=2)


def test_a_part_of_a_model_is_refused(tmp_path):
    convert(tmp_path / "whole.gguf")
    command = ["convert", tmp_path / "whole.gguf", "-o", tmp_path / "m.gguf", *QUICK]
    assert "attn_v" in failure(*command, "--drop=blk.1.attn_v.*")
