"""`release`: its files, its card and its Modelfile."""

import hashlib
import json
import re
import shlex
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml
from support import IS_WINDOWS, ROOT, codes, failure, query, run, said, text

MODELS = ROOT / "tests/models"
DOCUMENTS = ["Modelfile", "README.md", "SHA256SUMS", "divergence.svg"]
LADDER = ["Q3_K_M", "IQ4_XS", "Q4_K_M", "Q5_K_M", "Q6_K", "Q8_0"]
QUICK = ["--quant=q8_0", "--base-model=owner/tiny"]


@pytest.fixture(autouse=True)
def beside_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples/tiny-llama", "tiny")
    Path("tiny/README.md").write_text("---\nlicense: mit\nlanguage: [en, de]\n---\n")


def listing(folder="out"):
    return sorted(path.name for path in Path(folder).iterdir())


def card():
    _, front, body = Path("out/README.md").read_text("utf-8").split("---\n", 2)
    return yaml.safe_load(front), body


def edit(path, **changes):
    path = Path(path)
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


def command_in(body):
    return shlex.split(re.search("^weightmap (release .*)", body, re.M)[1])


def test_the_ladder_is_converts_and_the_card_has_evals_figures():
    Path("tiny/LICENSE").write_text("Its terms.")
    result = query("release", "tiny", "-o", "out", "--base-model=owner/tiny")
    files = [f"tiny-{mix}.gguf" for mix in LADDER]
    assert listing() == sorted([*files, *DOCUMENTS, "LICENSE"]) and not result["warnings"]
    assert sorted(Path(file["path"]).name for file in result["files"]) == listing()
    assert all(Path(each["path"]).stat().st_size == each["size_bytes"] for each in result["files"])
    run("convert", "tiny", "-o", "tiny-{quant}.gguf", "--quant", ",".join(LADDER))
    sums = "".join(f"{hashlib.sha256(Path(f).read_bytes()).hexdigest()}  {f}\n" for f in files)
    assert Path("out/SHA256SUMS").read_text() == sums

    front, body = card()
    assert front.items() >= {"base_model": "owner/tiny", "base_model_relation": "quantized"}.items()
    assert (front["license"], front["language"]) == ("mit", ["en", "de"])
    scores = query("eval", "tiny", *(f"out/{file}" for file in files), "--tokens=2048")["models"]
    rows = {row[0]: row[1:] for row in re.findall(r"\]\((.*gguf)\) .* \| (\S+) \| (\S+) ±", body)}
    for file, score, types in zip(files, scores[1:], result["types"], strict=True):
        assert rows[file] == (f"{types['bits_per_weight']:.2f}", f"{score['kl_divergence']:.5f}")
    close = [score["path"] for score in scores[1:] if score["kl_divergence"] <= 0.05]
    best = Path(min(close, key=lambda path: Path(path).stat().st_size))
    assert Path(result["recommended"]) == best and f"**Take `{best.name}`**" in body
    assert Path("out/Modelfile").read_text().startswith(f"FROM ./{best.name}\n")
    chart = ElementTree.parse("out/divergence.svg")
    assert len(chart.findall("{*}circle")) == 6
    assert {label.text for label in chart.findall("{*}text")} >= set(LADDER)


@pytest.mark.parametrize(
    "options",
    [
        ["--size=q4_0,400KB", "--repo=me/tiny-GGUF"],
        ["--quant=q4_0,f16", "--calibrate", "--tokens=256", "--max-shard-size=30KB"],
    ],
    ids=["sizes", "calibrated"],
)
def test_the_cards_command_makes_the_same_release(options, tmp_path):
    result = query("release", tmp_path / "tiny", "-o", "out", *options)
    body = card()[1]
    assert tmp_path.name not in body and "±" in body
    assert ("llama-server -hf me/tiny-GGUF:" in body) == ("--repo=me/tiny-GGUF" in options)
    assert ("reader-limit" in codes(result)) == ("--calibrate" in options)
    run(*command_in(body))
    assert {*Path("tiny-GGUF/SHA256SUMS").read_text().splitlines()} == {
        *Path("out/SHA256SUMS").read_text().splitlines()
    }


def test_it_prints_the_upload_and_uploads_nothing():
    shown = text("release", "tiny", "-o", "my out", *QUICK)
    assert 'hf upload tiny-GGUF "my out" .' in shown and "KL divergence" in shown
    odd = query("release", "tiny", "-o", "it's $HOME", *QUICK, "--repo=me/x", "--dry-run")
    assert shlex.split(odd["upload"]) == ["hf", "upload", "me/x", "it's $HOME", "."]
    assert not Path("it's $HOME").exists() and len(odd["files"]) == 5


def test_nothing_is_replaced_without_force_and_other_files_stay():
    Path("out").mkdir()
    Path("out/README.md").write_text("Mine.")
    assert "--force" in failure("release", "tiny", "-o", "out", *QUICK, status=2)
    assert listing() == ["README.md"]
    Path("out/old-Q2_K.gguf").write_text("Old.")
    assert "old-Q2_K.gguf" in said(
        query("release", "tiny", "-o", "out", *QUICK, "-f"), "files-stay"
    )
    assert "README.md" in failure("release", "tiny", "-o", "tiny", *QUICK, "-f", status=2)


def test_what_the_card_lacks_is_a_warning():
    Path("tiny/README.md").unlink()
    warned = said(query("release", "tiny", "-o", "out", "--quant=q8_0"), "metadata-left-out")
    assert "--base-model" in warned and "no licence" in warned
    assert not {"base_model", "license"} & card()[0].keys()


@pytest.mark.skipif(IS_WINDOWS, reason="Its file names cannot have these characters")
def test_a_strangers_text_stays_text():
    licence = 'x"\nbase_model: evil\n---\n<script>'
    Path("tiny/README.md").write_text(f"---\nlicense: {json.dumps(licence)}\n---\n")
    folder = Path("tiny").rename("a <b>`$(c)`\n```")
    run("release", folder, "-o", "out", *QUICK)
    front, body = card()
    assert (front["license"], front["base_model"]) == (licence, "owner/tiny")
    assert "a-b-c-Q8_0.gguf" in listing() and command_in(body)[1] == "a <b>`$(c)`?```"
    assert "<" not in re.sub("```sh\n.*?\n```\n", "", body, flags=re.S)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["-o", "m.gguf"], "Name a folder"),
        (["-o", "out", "--name=a b"], "Make it a-b"),
        (["-o", "out", "--repo=https://a/b"], "owner/name"),
        (["-o", "out", "--base-model=a/b)c"], "owner/name"),
        (["-o", "out", "--quant=q4_0", "--size=1MB"], "leave out --quant"),
        (["-o", "out", "--memory=1GB"], "bounds --calibrate"),
        ([], "-o"),
    ],
)
def test_bad_options(options, words):
    assert words in failure("release", "tiny", *options, status=2)
    assert listing(".") == ["tiny"]


def test_a_gguf_loses_its_type_from_the_name():
    run("convert", "tiny", "-o", "Tiny-1.5-BF16.gguf", "--quant=bf16")
    run("release", "Tiny-1.5-BF16.gguf", "-o", "out", *QUICK)
    assert "Tiny-1.5-Q8_0.gguf" in listing() and card()[0]["language"] == ["en", "de"]


def test_a_model_that_cannot_be_measured_says_so():
    edit("tiny/config.json", is_causal=False)
    result = query("release", "tiny", "-o", "out", "--quant=q8_0,q4_k_m")
    assert "does not predict" in said(result, "not-measured")
    assert "divergence.svg" not in listing() and "was not measured" in card()[1]
    assert result["recommended"].endswith("Q4_K_M.gguf")


def test_an_adapter_finds_a_base_on_this_machine():
    shutil.copytree(MODELS / "adapter", "poet")
    shutil.copytree(MODELS / "llama", "base")
    edit("poet/adapter_config.json", base_model_name_or_path="/gone/for/good")
    assert "as --lora" in failure("release", "poet", "-o", "out")
    edit("poet/adapter_config.json", base_model_name_or_path="base")
    run("release", "poet", "-o", "out", "--quant=f32", "--base-model=owner/base")
    run("convert", "base", "--lora=poet", "-o", "m.gguf", "--quant=f32")
    assert Path("out/Poet-F32.gguf").read_bytes() == Path("m.gguf").read_bytes()
    front, body = card()
    assert front["base_model_relation"] == "finetune"
    assert command_in(body)[:4] == ["release", "base", "--lora", "poet"]


@pytest.mark.parametrize(
    ("template", "lines", "warns"),
    [
        (
            "{{ '<|im_start|>system\\nBe brief.<|im_end|>\\n' }}",
            ['SYSTEM """Be brief."""', 'PARAMETER stop "<|im_end|>"'],
            False,
        ),
        ("{{ '<|im_start|>system\n' + m + '<|im_end|>' }}{{ tools }}", ["{{ .Role }}\n"], True),
        ("{{ '[INST]' + m }}", [], True),
    ],
)
def test_the_modelfile_has_the_chat_format_or_warns(template, lines, warns):
    Path("tiny/chat_template.jinja").write_text(template)
    result = query("release", "tiny", "-o", "out", *QUICK)
    modelfile = Path("out/Modelfile").read_text()
    assert all(line in modelfile for line in lines) and ("TEMPLATE" in modelfile) == bool(lines)
    assert ("SYSTEM" in modelfile) == ("brief" in template)
    assert ("ollama-template" in codes(result)) == warns
