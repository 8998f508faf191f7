"""A model's family and config, the standard view, and the roles in the report."""

import json
import re
import shutil

import pytest
from pages import page_tensors
from support import ROOT, failure, names, query, raw, run, text, write_vectors

LLAMA = ROOT / "tests/models/llama"
EXAMPLE = ROOT / "examples/tiny-moe"


@pytest.fixture
def gguf(tmp_path):
    run("convert", LLAMA, "-o", tmp_path / "m.gguf")
    return tmp_path / "m.gguf"


def test_info_shows_the_family_and_its_sizes():
    shown = text("info", EXAMPLE)
    assert re.search(r"family +qwen3_moe\n +width +32\n", shown)
    assert re.search(r"experts +8\n", shown)


def test_a_gguf_has_the_config_of_its_source(gguf):
    source, converted = query("info", LLAMA), query("info", gguf)
    assert source["family"] == converted["family"] == "llama"
    sizes = "hidden_size num_hidden_layers num_key_value_heads head_dim vocab_size rms_norm_eps"
    for name in [*sizes.split(), "tie_word_embeddings", "max_position_embeddings", "rope_theta"]:
        assert converted["config"][name] == source["config"][name], name


def test_an_unknown_family_keeps_its_config(tmp_path):
    write_vectors(tmp_path / "model.safetensors", {"t": b"1"})
    assert query("info", tmp_path)["config"] == {}
    config = {"model_type": "novel", "hidden_size": 5}
    (tmp_path / "config.json").write_text(json.dumps(config))
    info = query("info", tmp_path)
    assert (info["family"], info["config"]) == (None, config)
    assert "novel (not known)" in text("info", tmp_path)
    assert "Leave out --standard" in failure("ls", tmp_path, "--standard")


def test_info_does_without_a_config_that_is_broken(tmp_path):
    shutil.copy(LLAMA / "model.safetensors", tmp_path)
    (tmp_path / "config.json").write_text("{")
    done = run("info", tmp_path)
    assert b"config.json" in done.stderr and b"parameters" in done.stdout


def test_the_standard_view_is_the_same_from_both_formats(gguf):
    assert names(LLAMA, "--standard") == names(gguf, "--standard") == names(gguf)
    name = "blk.0.attn_q.weight"
    assert raw(LLAMA, name, "--standard") == raw(gguf, name)
    assert raw(gguf, name) != raw(LLAMA, "model.layers.0.self_attn.q_proj.weight")


def test_the_standard_view_of_a_part(tmp_path):
    run("convert", LLAMA, "-o", tmp_path / "part", "--only=*.mlp.*", "--rename=up_proj=novel")
    assert names(tmp_path / "part", "--standard", "*.0.*") == [
        "blk.0.ffn_down.weight",
        "blk.0.ffn_gate.weight",
        "model.layers.0.mlp.novel.weight",
    ]


@pytest.mark.parametrize("output", ["folder", "m.gguf"])
def test_standard_names_do_not_go_beside_the_sources_config(tmp_path, output):
    assert "--standard" in failure(
        "convert", LLAMA, "--standard", "-o", tmp_path / output, status=2
    )


def roles_in(source, tmp_path):
    run("report", source, "-o", tmp_path / "page.html")
    return {tensor["short"]: tensor["role"] for tensor in page_tensors(tmp_path / "page.html")}


def test_roles_come_from_the_rules(tmp_path, gguf):
    roles = roles_in(EXAMPLE, tmp_path)
    assert roles["mlp.gate.weight"] == "router" and roles["lm_head.weight"] == "head"
    assert roles["mlp.experts.3.up_proj.weight"] == "expert"
    assert roles["self_attn.q_norm.weight"] == "norm" and "other" not in roles.values()
    assert roles_in(gguf, tmp_path)["attn_output.weight"] == "attention"


def test_roles_are_guessed_for_an_unknown_family(tmp_path):
    want = {"a.embed.w": "embedding", "b.attn.w": "attention", "c.fc1.w": "feed-forward"}
    want |= {"d.LayerNorm.w": "norm", "e.w": "other"}
    source = write_vectors(tmp_path / "m.safetensors", dict.fromkeys(want, b"1"))
    assert roles_in(source, tmp_path) == want


def test_the_families_are_listed():
    rows = {(row["name"], row["setting"]): row for row in query("families")["families"]}
    plain, embedder = rows["gemma3_text", None], rows["gemma3_text", "use_bidirectional_attention"]
    assert (plain["architecture"], embedder["architecture"]) == ("gemma3", "gemma-embedding")
    assert plain["wrappers"] == ["gemma3"]
    assert plain["converts"] and not rows["falcon", None]["converts"]
    assert len(text("families").splitlines()) == len(rows) + 1


def test_the_manual_has_the_same_families():
    page = (ROOT / "docs/reference/families.md").read_text(encoding="utf-8")
    table = page.partition("## The families")[2].partition("\n## ")[0]
    rows = [line.split("|")[1:4] for line in table.splitlines() if line.startswith("| `")]
    written = [[re.findall("`(.*?)`", cell) for cell in row] for row in rows]
    listed = query("families")["families"]
    assert sorted(written) == sorted(
        [list(filter(None, [row["name"], row["setting"]])), row["wrappers"], [row["architecture"]]]
        for row in listed
        if row["converts"]
    )
    unconverted = re.search(r"knows only the sizes of (.*?)\.\s", table, re.S)[1]
    assert set(re.findall("`(.*?)`", unconverted)) == {
        row["name"] for row in listed if not row["converts"]
    }
