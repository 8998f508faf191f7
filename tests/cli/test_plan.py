"""weightmap plan and split."""

import itertools
import json
import re
import shutil
from fractions import Fraction

import gguf
import numpy as np
import pytest
from corpus_cases import CORPUS
from packing import finish_gguf
from safetensors.numpy import load_file
from support import ROOT, failure, names, query, raw, run, said, text, write_header, write_vectors

EXAMPLE = ROOT / "examples" / "tiny-moe"
LLAMA = ROOT / "tests" / "models" / "llama"
TWO = ["--node", "a=100kB", "--node", "b=100kB"]


def nodes(capacities):
    return [f"--node=n{i}={size}" for i, size in enumerate(capacities)]


@pytest.mark.parametrize("seed", range(40))
def test_no_cut_is_better(tmp_path, seed):
    rng = np.random.default_rng(seed)
    count, reserve = int(rng.integers(1, 8)), int(rng.integers(0, 2) * 7)
    order = ["wte.weight", *(f"h.{i}.w" for i in range(count)), "lm_head.weight"]
    # Each name takes a stretch of the file, and some take the stretch of an earlier one.
    ends = np.cumsum([0, *rng.integers(1, 60, len(order))]).tolist()
    stretches = [(ends[i], ends[i + 1]) for i in range(len(order))]
    stretches = [
        stretches[rng.integers(i + 1) if rng.random() < 0.3 else i] for i in range(len(order))
    ]
    header = {
        name: {"dtype": "U8", "shape": [b - a], "data_offsets": [a, b]}
        for name, (a, b) in zip(order, stretches, strict=True)
    }
    model = write_header(tmp_path / "m", header, bytes(ends[-1]))
    capacities = [int(c) for c in rng.integers(20, 300, rng.integers(1, 5))]

    def loads(cuts):
        edges = [0, *(cut + 1 for cut in cuts), len(order)]
        return [sum(b - a for a, b in set(stretches[i:j])) for i, j in itertools.pairwise(edges)]

    def fullest(cuts):
        return max(
            Fraction(load + reserve, c) for load, c in zip(loads(cuts), capacities, strict=True)
        )

    best = min(
        map(fullest, itertools.combinations_with_replacement(range(count + 1), len(capacities) - 1))
    )
    plan = query("plan", model, *nodes(capacities), "--reserve", reserve, status=int(best > 1))
    cuts = np.cumsum([len(node["layers"]) for node in plan["nodes"]])[:-1]
    assert [name for node in plan["nodes"] for name in node["layers"]] == [
        f"h.{i}" for i in range(count)
    ]
    assert [node["weight_bytes"] for node in plan["nodes"]] == loads(cuts)
    assert fullest(cuts) == best and plan["fits"] == (best <= 1)


def test_equal_cuts_are_made_even(tmp_path):
    model = write_vectors(
        tmp_path / "m", {"wte.weight": bytes(900)} | {f"h.{i}.w": bytes(10) for i in range(9)}
    )
    plan = query("plan", model, *nodes([900, 1000, 1000, 1000]))
    assert [len(node["layers"]) for node in plan["nodes"]] == [0, 3, 3, 3]


@pytest.mark.parametrize(
    ("config", "tied"),
    [
        ({"tie_word_embeddings": True}, True),
        ({"architectures": ["GPT2LMHeadModel"]}, True),
        ({"architectures": ["LlamaForCausalLM"], "tie_word_embeddings": False}, False),
        ({"architectures": ["BertModel"], "tie_word_embeddings": True}, False),
    ],
)
def test_a_head_that_is_not_stored_counts_on_both(tmp_path, config, tied):
    write_vectors(
        tmp_path / "model.safetensors",
        {"wte.weight": bytes(100), "h.0.w": bytes(10), "h.1.w": bytes(10)},
    )
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert (
        sum(node["weight_bytes"] for node in query("plan", tmp_path, *TWO)["nodes"])
        == 120 + 100 * tied
    )
    assert query("plan", tmp_path, "--node=one=120")["fits"]
    run("split", tmp_path, *TWO, "-o", tmp_path / "out")
    assert ("wte.weight" in names(tmp_path / "out" / "b")) == tied


def test_a_model_that_does_not_fit(tmp_path):
    size = query("info", EXAMPLE)["total_bytes"]
    assert "by 5 B" in text(
        "plan", EXAMPLE, f"--node=a={size - 5}", "--topology", tmp_path / "t", status=1
    )
    assert (
        query("split", EXAMPLE, f"--node=a={size - 5}", "-o", tmp_path / "o", status=1)[
            "shortfall_bytes"
        ]
        == 5
    )
    assert not list(tmp_path.iterdir())


def test_a_layer_stays_with_the_cache_that_it_reads(tmp_path):
    config = {"model_type": "gemma4_text", "num_hidden_layers": 8, "num_kv_shared_layers": 4}
    config["layer_types"] = ["sliding_attention", "full_attention"] * 4
    (tmp_path / "config.json").write_text(json.dumps(config))
    write_vectors(
        tmp_path / "model.safetensors", {f"model.layers.{i}.w": bytes(100) for i in range(8)}
    )
    for sizes, options in [([200, 800], ["--fill"]), ([700, 800], ["--fill"]), ([700, 700], [])]:
        plan = query("plan", tmp_path, *nodes(sizes), *options)
        assert [len(node["layers"]) for node in plan["nodes"]] == [2, 6]
        assert "model.layers.2 to model.layers.7 stay on one node" in str(plan["assumptions"])
    assert query("plan", tmp_path, *nodes([500, 500]), status=1)["shortfall_bytes"] == 100


def test_cakes_master_has_the_embedding_and_the_head(tmp_path):
    options = [*TWO, "--topology", tmp_path / "t.yml"]
    master, worker = query("split", EXAMPLE, *options, "-o", tmp_path)["nodes"]
    outside = {name for name in names(EXAMPLE) if ".layers." not in name}
    assert set(master["other_tensors"]) == outside <= set(names(tmp_path / "a"))
    assert not worker["other_tensors"] and len(worker["layers"]) > len(master["layers"]) - 1
    assert master["weight_bytes"] + worker["weight_bytes"] == query("info", EXAMPLE)["total_bytes"]


def test_machines_have_one_placement_with_rpc_arguments():
    machines = ["--node=gpu=1GB", "--node=10.0.0.2:50052=1GB", "--node=mini.local:50052=1GB"]
    plan = query("plan", LLAMA, "--quant=q8_0", *machines)
    assert "--rpc 10.0.0.2:50052,mini.local:50052 --tensor-split " in plan["llama_cpp"]["arguments"]
    assert plan["nodes"] == plan["llama_cpp"]["devices"][:3] and plan["nodes"][2]["name"] == "gpu"
    local = text("plan", LLAMA, "--quant=q8_0", "--node=cuda:0=1GB", "--node=a;b:8000=1GB")
    assert "--rpc" not in local and "name each node HOST:PORT" in local


@pytest.mark.parametrize(
    "options", [["--quant=q4_0"], ["--quant=q4_0", "--imatrix=none"], ["--size=300kB"]]
)
def test_quantised_shares_are_the_whole_conversion(options, tmp_path):
    def hashes(*sources):
        rows = [row for each in sources for row in query("hash", each, "--partial")["tensors"]]
        return {(row["name"], row["hash"]) for row in rows}

    two = ["--node=a=1MB", "--node=b=1MB"]
    source = ROOT / "examples/tiny-llama"
    run("convert", source, "-o", tmp_path / "whole.gguf", *options)
    split = ["split", source, *options, "-o", tmp_path, "--max-shard-size=50kB"]
    for node in "ab":
        run(*split, *two, "--for", node)
    assert hashes(tmp_path / "a", tmp_path / "b") == hashes(tmp_path / "whole.gguf")
    assert all(file["kept"] for file in query(*split, *two)["files"])
    (tmp_path / "a").rename(tmp_path / "c")
    moved = query(*split, "--node=c=1MB", "--node=b=9MB", "--force")
    assert moved["kept_bytes"] == sum(node["weight_bytes"] for node in moved["nodes"])
    assert hashes(tmp_path / "c", tmp_path / "b") == hashes(tmp_path / "whole.gguf")
    assert not list(tmp_path.glob("*/.weightmap-*.tmp*"))


def test_an_unknown_architecture_gets_no_number(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    config = json.loads((EXAMPLE / "config.json").read_bytes())
    (tmp_path / "config.json").write_text(json.dumps(config | {"model_type": "mamba"}))
    plan = query("plan", tmp_path, *TWO, "--context=8", status=1)
    assert [node["kv_bytes"] for node in plan["nodes"]] == [None, None] and not plan["fits"]
    assert "mamba" in said(plan, "unknown-cache")
    assert "is not known" in text("plan", tmp_path, *TWO, "--context=8", status=1)
    assert "It fits, if" in text("plan", tmp_path, *TWO, "--context=8", "--reserve=1kB")
    assert "--container-only" in query("plan", tmp_path, *TWO, "--quant=q8_0")["assumptions"][0]


@pytest.mark.parametrize(
    ("architecture", "keys", "values"),
    [
        ("llama", {"attention.head_count_kv": 2}, 4 * 100 * 2 * 32),
        ("llama", {"attention.head_count_kv": [1, 2, 0, 4]}, 100 * 7 * 32),
        (
            "gemma2",
            {
                "attention.sliding_window": 10,
                "attention.key_length": 8,
                "attention.value_length": 8,
            },
            220 * 4 * 16,
        ),
        (
            "deepseek2",
            {
                "attention.key_length_mla": 9,
                "attention.kv_lora_rank": 24,
                "rope.dimension_count": 8,
            },
            4 * 100 * 32,
        ),
    ],
)
def test_the_cache_of_a_gguf(tmp_path, architecture, keys, values):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", architecture)
    for key, value in (
        {"block_count": 4, "embedding_length": 64, "attention.head_count": 4} | keys
    ).items():
        (writer.add_array if isinstance(value, list) else writer.add_uint32)(
            f"{architecture}.{key}", value
        )
    for layer in range(4):
        writer.add_tensor(f"blk.{layer}.w", np.zeros(8, "f4"))
    finish_gguf(writer)
    for args, size in [([], 2 * values), (["--kv-dtype=q8_0"], values // 32 * 34)]:
        assert (
            query("plan", tmp_path / "m.gguf", "--node=a=1GB", "--context=100", *args)["nodes"][0][
                "kv_bytes"
            ]
            == size
        )


@pytest.mark.parametrize(
    "args",
    [
        [],
        ["--node=a"],
        ["--node=a=0"],
        ["--node=a=1", "--node=a=2"],
        ["--node=a=1", "--quant=q9"],
        ["--node=a=1", f"--context={2**62}"],
    ],
)
def test_bad_nodes(args):
    failure("plan", EXAMPLE, *args, status=2)


@pytest.mark.parametrize("source", [EXAMPLE, CORPUS / "gguf/split", CORPUS / "torch/meta-llama2"])
def test_the_shares_are_the_model(tmp_path, source):
    result = query(
        "split", source, "--node=a=1MB", "--node=b=1MB", "-o", tmp_path, "--max-shard-size=40kB"
    )
    want = {row["name"]: row["hash"] for row in query("hash", source)["tensors"]}
    got = {
        row["name"]: row["hash"]
        for node in "ab"
        for row in query("hash", tmp_path / node, "--strict")["tensors"]
    }
    assert got == want
    for node in result["nodes"]:
        assert query("info", tmp_path / node["name"])["total_bytes"] == node["weight_bytes"]


def test_a_second_run_keeps_what_was_finished(tmp_path):
    command = ["split", EXAMPLE, *TWO, "-o", tmp_path, "--max-shard-size=20kB", "--for=b"]
    first = query(*command)["files"]
    before = {path: path.read_bytes() for path in (tmp_path / "b").iterdir()}
    assert {"config.json", "model.safetensors.index.json"} < {
        path.name for path in before
    } and not (tmp_path / "a").exists()
    lost = sorted(before)[2]
    lost.rename(lost.with_name(".weightmap-0123.tmp"))
    again = query(*command)["files"]
    assert [file["path"].endswith(lost.name) for file in again] == [
        not file["kept"] for file in again
    ] and len(again) == len(first)
    assert {path: path.read_bytes() for path in (tmp_path / "b").iterdir()} == before


def test_a_fine_tune_is_not_taken_for_finished_work(tmp_path):
    command = ["split", tmp_path / "m", "--node=a=1GB", "-o", tmp_path / "out"]
    write_vectors(tmp_path / "m", {"h.0.w": bytes(3_000_000)})
    run(*command)
    write_vectors(tmp_path / "m", {"h.0.w": bytes(1_500_000) + b"x" + bytes(1_499_999)})
    assert "--force" in failure(*command, status=2)
    assert not load_file(tmp_path / "out/a/model.safetensors")["h.0.w"].any()
    run(*command, "--force")
    assert raw(tmp_path / "out/a", "h.0.w") == raw(tmp_path / "m", "h.0.w")


@pytest.mark.parametrize("args", [["--node=../x=1GB"], ["--node=a=1GB", "--for=b"]])
def test_a_split_stays_in_its_folder(tmp_path, args):
    failure("split", EXAMPLE, *args, "-o", tmp_path / "out", status=2)
    assert not list(tmp_path.iterdir())


def test_a_small_node_is_filled_on_request():
    unequal = ["--node=gpu=80kB", "--node=cpu=64GiB"]
    plan = query("plan", EXAMPLE, *unequal)
    assert not plan["nodes"][0]["layers"] and "it gets 2" in said(plan, "uneven-plan")
    plan = query("plan", EXAMPLE, *unequal, "--fill")
    assert [len(node["layers"]) for node in plan["nodes"]] == [2, 2] and not plan["warnings"]
    plan = query("plan", EXAMPLE, "--node=gpu=1MB", "--node=cpu=64GiB", "--fill")
    assert plan["nodes"][1]["total_bytes"] == 0 and set(plan["device_map"].values()) == {0}
    assert query("plan", EXAMPLE, *nodes([80_000, 70_000]), "--fill", status=1)["shortfall_bytes"]
    assert not query("plan", EXAMPLE, *TWO)["warnings"]


def test_loose_tensors_go_with_their_own_stack(tmp_path):
    row = """encoder.conv1.weight encoder.layers.0.w encoder.layer_norm.weight
        decoder.embed_positions.weight decoder.layers.0.w decoder.odd.weight"""
    model = write_vectors(tmp_path / "m", {name: bytes(10) for name in row.split()})
    plan = query("split", model, *nodes([30, 30]), "-o", tmp_path / "out")
    for node, stack in zip(["n0", "n1"], ["encoder", "decoder"], strict=True):
        assert {name.split(".")[0] for name in names(tmp_path / "out" / node)} == {stack}
    guesses = [line for line in plan["assumptions"] if "guess" in line]
    assert guesses[0].endswith("encoder.layers, decoder.layers")
    assert guesses[1].endswith(": decoder.odd.weight")
    assert not [line for line in query("plan", EXAMPLE, *TWO)["assumptions"] if "guess" in line]


def test_the_longest_context():
    longest = query("plan", EXAMPLE, "--node=a=160kB", "--context=max")["context"]
    assert query("plan", EXAMPLE, "--node=a=160kB", "--context", longest)["fits"]
    run("plan", EXAMPLE, "--node=a=160kB", "--context", longest + 1, status=1)
    trained = json.loads((EXAMPLE / "config.json").read_bytes())["max_position_embeddings"]
    assert f"is {trained:,} tokens" in text("plan", EXAMPLE, "--node=a=1GB", "--context=max")
    assert "longest" not in text("plan", EXAMPLE, "--node=a=1kB", "--context=max", status=1)
    assert "unknown" in failure("plan", CORPUS / "gguf/split", *TWO, "--context=max")


def test_the_largest_quantisation():
    def needs(quant):
        plan = query("plan", LLAMA, "--node=gpu=1GB", "--quant", quant)
        return plan["llama_cpp"]["devices"][0]["total_bytes"]

    assert query("plan", LLAMA, f"--node=gpu={needs('q8_0')}", "--quant=max")["quant"] == "Q8_0"
    less = query("plan", LLAMA, f"--node=gpu={needs('q8_0') - 1}", "--quant=max")
    assert needs(less["quant"]) < needs("q8_0") and less["llama_cpp"]["fits"]
    none = text("plan", LLAMA, f"--node=gpu={needs('q2_k') - 1}", "--quant=max", status=1)
    assert "largest" not in none and "--node cpu=SIZE" in none
    failure("plan", LLAMA, *TWO, "--quant=max", "--context=max", status=2)


@pytest.mark.parametrize("node", ["cpu", "gpu"])
def test_there_is_one_verdict_where_only_the_weights_fit(node, tmp_path):
    job = [LLAMA.parent / "gguf/llama.gguf", f"--node={node}=100kB"]
    plan = query("plan", *job, status=1)
    assert plan["shortfall_bytes"] and not plan["nodes"][0]["shortfall_bytes"]
    assert not plan["fits"] and not plan["llama_cpp"]["fits"]
    assert text("plan", *job, status=1).splitlines()[-1].startswith("It does not fit")
    assert query("split", *job, "-o", tmp_path)["fits"]


def test_a_gguf_has_arguments_for_llama_cpp_and_no_device_map(tmp_path):
    model = LLAMA.parent / "gguf/llama.gguf"
    shown = text("plan", model, *nodes(["1GB", "1GB"]), "--context=100", "--kv-dtype=q8_0")
    assert re.search(r"For llama.cpp: -c 100 -np 1 -ngl \d --tensor-split \d,\d -ctk q8_0", shown)
    assert "-ngl 0\n" in text("plan", model, "--node=cpu=1GB")
    small = query("plan", model, "--node=gpu=1kB", "--node=cpu=1GB", "--fill")["llama_cpp"]
    assert small["arguments"].endswith("-ngl 0 --device none")
    assert small["fits"] and small["devices"][0]["total_bytes"] == 0
    odd = query("plan", model, "--node=gpu=1GB", "--kv-dtype=f8_e4m3")
    assert odd["llama_cpp"] is None and "F8_E4M3" in said(odd, "plan-differs")
    assert "--target transformers" in failure("plan", model, *TWO, "--device-map", tmp_path / "m")
    assert query("plan", EXAMPLE, *TWO)["llama_cpp"] is None


@pytest.mark.parametrize("source", [EXAMPLE, LLAMA.parent / "gguf/llama.gguf"])
def test_a_share_says_what_it_is(tmp_path, source):
    layers = query("split", source, *nodes(["1MB", "9MB"]), "-o", tmp_path)["nodes"][1]["layers"]
    assert text("meta", tmp_path / "n1", "weightmap.share.layers").strip() == ",".join(layers)
    warning = said(query("ls", tmp_path / "n1"), "share")
    assert "'n1'" in warning and layers[0] in warning and layers[-1] in warning
    assert not query("ls", tmp_path / "n1", "--partial")["warnings"]
    run("split", source, "--node=all=1MB", "-o", tmp_path)
    assert not query("ls", tmp_path / "all")["warnings"]


def test_a_head_that_the_device_map_moves_is_mentioned(tmp_path):
    row = ["shared.weight", "encoder.block.0.w", "decoder.block.0.w", "lm_head.weight"]
    model = write_vectors(tmp_path / "m", {name: bytes(10) for name in row})
    plan = query("plan", model, *TWO, "--device-map", tmp_path / "map.json")
    assert plan["device_map"]["lm_head"] == plan["device_map"]["decoder.embed_tokens"] == 0
    assert "10 bytes" in said(plan, "plan-differs")


def test_a_rotary_embedding_goes_with_its_stacks_first_layer(tmp_path):
    layers = [f"{stack}.{i}.w" for stack in ["visual.blocks", "model.layers"] for i in range(2)]
    write_vectors(tmp_path / "model.safetensors", dict.fromkeys(layers, bytes(10)))
    (tmp_path / "config.json").write_text('{"model_type": "unknown", "rope_theta": 1e4}')
    device_map = query("plan", tmp_path, *TWO)["device_map"]
    assert device_map["visual.rotary_emb"] == device_map["visual.blocks.0"] == 0
    assert device_map["model.rotary_emb"] == device_map["model.layers.0"] == 1
