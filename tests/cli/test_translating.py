"""What a GGUF that runs holds, read back by gguf-py. tests/peers has llama.cpp run them."""

import json
import shutil

import gguf
import numpy as np
import pytest
from packing import legacy_file, legacy_header
from safetensors.numpy import load_file, save_file
from support import ROOT, failure, query, run

MODELS = ROOT / "tests" / "models"


@pytest.fixture
def llama(tmp_path):
    return shutil.copytree(MODELS / "llama", tmp_path / "llama")


def configure(folder, **changes):
    (folder / "config.json").write_text(
        json.dumps(json.loads((folder / "config.json").read_bytes()) | changes)
    )


def convert(folder, *args):
    output = folder / "out" / "m.gguf"
    run("convert", folder, "-o", output, "--force", *args)
    reader = gguf.GGUFReader(output)
    return {k: field.contents() for k, field in reader.fields.items()}, {
        t.name: t for t in reader.tensors
    }


def test_names_rows_and_settings(llama):
    keys, tensors = convert(llama, "--quant=f32")
    query_weight = load_file(llama / "model.safetensors")["model.layers.0.self_attn.q_proj.weight"]
    rotary = query_weight.reshape(4, 2, 4, 32).swapaxes(1, 2).reshape(32, 32)
    np.testing.assert_array_equal(tensors["blk.0.attn_q.weight"].data, rotary)
    assert "output.weight" not in tensors and tensors["rope_freqs.weight"].data[-1] == 8
    assert (
        keys["llama.attention.head_count_kv"],
        keys["tokenizer.ggml.pre"],
        keys["tokenizer.ggml.eos_token_id"],
    ) == (2, "gpt-2", 1)
    assert keys["tokenizer.chat_template"] == "{{ messages[0].content }}"
    assert query("diff", llama, llama / "out/m.gguf")["equal"]


@pytest.mark.parametrize("mix", ["Q4_0", "Q5_1", "Q4_K_S", "Q4_K_M", "Q5_K_M", "Q6_K"])
def test_rows_that_are_not_whole_blocks_fall_back(llama, mix):
    kinds = {name: t.tensor_type.name for name, t in convert(llama, "--quant", mix)[1].items()}
    usual = {"Q4_K": "Q5_0", "Q5_K": "Q5_1", "Q6_K": "Q8_0"}.get(mix[:4], mix)
    assert [kinds[f"blk.0.{name}.weight"] for name in ["attn_q", "ffn_down", "attn_norm"]] == [
        usual,
        "F16",
        "F32",
    ]


@pytest.mark.parametrize(
    ("kind", "model", "word"),
    [
        ("sentencepiece", "llama", "▁the"),
        ("metaspace", "llama", "▁the"),
        ("wordpiece", "bert", "▁the"),
        ("llama", "gpt2", "Ġthe"),
    ],
)
def test_each_kind_of_tokenizer(llama, kind, model, word):
    keys, _ = convert(llama, "--vocab-only", "--vocab-dir", MODELS / kind)
    assert keys["tokenizer.ggml.model"] == model and word in keys["tokenizer.ggml.tokens"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-16-le"])
def test_sidecars_as_windows_editors_save_them(llama, encoding):
    run("convert", llama, "-o", llama / "out", "--max-shard-size=5kB")
    folder = llama / "out"
    run("convert", folder, "-o", llama / "clean.gguf")
    plan = query("plan", folder, "--node=a=1GB", "--context=9")
    for path in folder.glob("*.json"):
        text = json.dumps(json.loads(path.read_bytes()), indent=2, ensure_ascii=False)
        path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    run("convert", folder, "-o", llama / "edited.gguf")
    assert (llama / "edited.gguf").read_bytes() == (llama / "clean.gguf").read_bytes()
    assert query("plan", folder, "--node=a=1GB", "--context=9") == plan


@pytest.mark.parametrize("spell", [float, str])
def test_other_spellings_of_a_setting(llama, spell):
    def results():
        return convert(llama)[0], query("plan", llama, "--node=a=1GB", "--context=9")

    configure(llama, rms_norm_eps=1e-5)
    usual = results()
    numbers = {"num_key_value_heads": 2, "num_hidden_layers": 1, "rms_norm_eps": 1e-5}
    configure(llama, **{k: spell(v) for k, v in numbers.items()}, tie_word_embeddings="True")
    assert results() == usual


def test_a_setting_that_is_no_number_is_not_taken_for_zero(llama):
    configure(llama, num_key_value_heads="N/A")
    assert "num_key_value_heads" in failure("convert", llama, "-o", llama / "m.gguf")
    plan = query("plan", llama, "--node=a=1GB", "--context=9", status=1)
    assert plan["nodes"][0]["kv_bytes"] is None


@pytest.mark.parametrize("kind", ["linear", "yarn"])
def test_rope_scaling(llama, kind):
    configure(llama, rope_scaling={"type": kind, "factor": 4})
    keys, _ = convert(llama)
    assert (keys["llama.rope.scaling.type"], keys["llama.rope.scaling.factor"]) == (kind, 4)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": "mamba"}, "mamba"),
        ({"hidden_act": "relu"}, "hidden_act"),
        ({"hidden_size": 64}, "shape"),
        ({"num_hidden_layers": 2}, "blk.1"),
        ({"rope_scaling": {"type": "longrope"}}, "longrope"),
        ({"rope_theta": float("inf")}, "rope_theta"),
        ({"tie_word_embeddings": False}, "lm_head"),
        ({"model_type": "gpt2"}, "no rule"),
    ],
)
def test_what_would_not_run_is_refused(llama, changes, words):
    configure(llama, **changes)
    assert words in failure("convert", llama, "-o", llama / "m.gguf")


def test_experts_are_stacked(tmp_path):
    folder = tmp_path / "moe"
    # llama.cpp has no dense layers among the experts, so the last one takes the first one's place.
    run(
        "convert",
        ROOT / "examples/tiny-moe",
        "-o",
        folder,
        "--drop=*.layers.0.*",
        "--rename=layers.3=layers.0",
    )
    configure(folder, norm_topk_prob=True, mlp_only_layers=[])
    keys, tensors = convert(
        folder, "--vocab-dir", MODELS / "llama", "--layers=0-1", "--allow=wrong-tokenizer"
    )
    assert keys["qwen3moe.block_count"] == 2 and len(keys["tokenizer.ggml.tokens"]) == 256
    expert = run("get", folder, "model.layers.1.mlp.experts.2.up_proj.weight", "--raw").stdout
    assert tensors["blk.1.ffn_up_exps.weight"].data[2].tobytes() == expert


def test_gemmas_norms_get_their_one(llama):
    tensors = load_file(llama / "model.safetensors")
    extra = {
        "pre_feedforward_layernorm": 32,
        "post_feedforward_layernorm": 32,
        "self_attn.q_norm": 8,
        "self_attn.k_norm": 8,
    }
    save_file(
        tensors | {f"model.layers.0.{k}.weight": np.ones(n, "f2") for k, n in extra.items()},
        llama / "model.safetensors",
    )
    configure(
        llama,
        model_type="gemma3_text",
        head_dim=8,
        query_pre_attn_scalar=8,
        rope_scaling=None,
        layer_types=["sliding_attention"],
    )
    keys, converted = convert(llama)
    np.testing.assert_array_equal(
        converted["output_norm.weight"].data, tensors["model.norm.weight"].astype("f4") + 1
    )
    assert keys["gemma3.attention.sliding_window_pattern"] == 2


def test_metas_names(llama):
    renames = {
        "model.embed_tokens": "tok_embeddings",
        "model.": "",
        "self_attn.q_proj": "attention.wq",
        "self_attn.k_proj": "attention.wk",
        "self_attn.v_proj": "attention.wv",
        "self_attn.o_proj": "attention.wo",
        "mlp.gate_proj": "feed_forward.w1",
        "mlp.down_proj": "feed_forward.w2",
        "mlp.up_proj": "feed_forward.w3",
        "input_layernorm": "attention_norm",
        "post_attention_layernorm": "ffn_norm",
    }
    folder = llama / "meta"
    run(
        "convert",
        llama,
        "-o",
        folder / "m.safetensors",
        *(f"--rename={old}={new}" for old, new in renames.items()),
    )
    tensors = load_file(folder / "m.safetensors")
    save_file(
        tensors | {"output.weight": tensors["tok_embeddings.weight"].copy()},
        folder / "m.safetensors",
    )
    (folder / "params.json").write_text(
        json.dumps(
            {
                "dim": 32,
                "n_heads": 4,
                "n_kv_heads": 2,
                "n_layers": 1,
                "norm_eps": 1e-5,
                "use_scaled_rope": True,
            }
        )
    )
    shutil.copy(MODELS / "sentencepiece/tokenizer.model", folder)
    keys, converted = convert(folder, "--context-length=99")
    np.testing.assert_array_equal(
        converted["blk.0.attn_q.weight"].data, tensors["layers.0.attention.wq.weight"]
    )
    assert (keys["llama.context_length"], keys["llama.feed_forward_length"]) == (99, 8)
    assert (
        query("plan", folder, "--node=a=1GB", "--context=10")["nodes"][0]["kv_bytes"]
        == 10 * 2 * 16 * 2
    )


def test_a_legacy_file_gives_its_vocabulary(tmp_path):
    header = legacy_header(
        b"tjgg", 3, [3, 2, 2, 1, 1, 2, 0], [(b"<unk>", 0), (b" a", -1), (b"b", -2)]
    )
    names = ["tok_embeddings.weight", "layers.0.feed_forward.w1.weight"]
    (tmp_path / "m").write_bytes(
        legacy_file(header, dict.fromkeys(names, (0, [3, 2], bytes(24))), True)
    )
    run("convert", tmp_path / "m", "-o", tmp_path / "m.gguf", "--vocab-only")
    keys = query("meta", tmp_path / "m.gguf")["metadata"]
    assert keys["tokenizer.ggml.scores"] == [0, -1, -2]
    assert keys["tokenizer.ggml.tokens"][0] == "<unk>"
