"""Plans against transformers and Accelerate, and comparisons across a conversion."""

import json
import re
import shutil

import pytest
import torch
import transformers
import yaml
from peers import hub, tiny
from support import ROOT, query, run

SIZES = tiny.SIZES | {
    "num_hidden_layers": 7,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
WINDOW = {"sliding_window": 6}
ON_REQUEST = WINDOW | {"use_sliding_window": True, "max_window_layers": 3}
EXPERTS = {
    "num_experts": 2,
    "num_local_experts": 2,
    "num_experts_per_tok": 1,
    "moe_intermediate_size": 8,
}
LATENT = {
    "kv_lora_rank": 24,
    "qk_rope_head_dim": 8,
    "q_lora_rank": 16,
    "num_key_value_heads": 4,
    "first_k_dense_replace": 7,
}
GEMMA4 = WINDOW | {"head_dim": 16, "global_head_dim": 32, "hidden_size_per_layer_input": 0}
PLAIN = (
    "llama gemma gpt2 gpt_neox phi phi3 olmo olmo2 granite cohere stablelm starcoder2 smollm3 glm4"
)
CASES = [
    *((kind, {}) for kind in PLAIN.split()),
    *(
        (kind, WINDOW)
        for kind in ["mistral", "gemma2", "gemma3_text", "cohere2", "phi3", "qwen2", "qwen3"]
    ),
    *((kind, ON_REQUEST) for kind in ["qwen2", "qwen3"]),
    *((kind, EXPERTS) for kind in ["mixtral", "olmoe", "qwen2_moe", "qwen3_moe"]),
    ("qwen3_moe", EXPERTS | ON_REQUEST),
    ("seed_oss", {}),
    *((kind, WINDOW) for kind in ["ministral3", "olmo3", "exaone4", "starcoder2"]),
    ("smollm3", WINDOW | {"use_sliding_window": True}),
    ("gemma4_text", GEMMA4),
    ("gemma4_text", GEMMA4 | {"num_hidden_layers": 9, "num_kv_shared_layers": 3}),
    ("gemma4_text", GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}),
    ("gpt_oss", EXPERTS | WINDOW),
    ("deepseek_v2", LATENT),
    ("deepseek_v3", LATENT),
    ("glm4_moe_lite", LATENT | {"mlp_layer_types": ["dense"] * 7}),
    ("glm4_moe", {"first_k_dense_replace": 7}),
    *((kind, EXPERTS) for kind in ["minimax_m2", "granitemoe"]),
    ("qwen2_moe", EXPERTS | ON_REQUEST),
    ("llama4_text", EXPERTS | {"attention_chunk_size": 6, "intermediate_size_mlp": 8}),
]


def cache_bytes(folder, context):
    return query("plan", folder, "--node=a=1TB", "--context", context)["nodes"][0]["kv_bytes"]


def test_every_known_family_is_among_the_cases():
    table = (ROOT / "src/models/family/known/unconverted.c").read_text()
    rows = re.findall(r'\.model_type = "(\w+)"(.*?)^};', table, re.M | re.S)
    known = {kind for kind, row in rows if "WM_FAMILY_UNKNOWN_CACHE" not in row}
    assert known and known <= {kind for kind, _ in CASES}


@pytest.mark.parametrize(("kind", "settings"), CASES)
def test_the_cache_is_what_transformers_allocates(tmp_path, kind, settings):
    settings = SIZES | settings
    if kind in ("gpt2", "gpt_neox"):
        del settings["num_key_value_heads"]
    model = tiny.random_model(kind, **settings).to(
        torch.bfloat16 if settings.get("sliding_window") else torch.float32
    )
    model.save_pretrained(tmp_path)
    cache = transformers.StaticCache(model.config, max_cache_len=20)
    model(torch.arange(3)[None], cache=cache)
    # A layer that uses an earlier one's keys allocates nothing.
    filled = [layer for layer in cache.layers if layer.keys is not None]
    want = sum(layer.keys.nbytes + layer.values.nbytes for layer in filled)
    assert cache_bytes(tmp_path, 20) == want
    # Older configs say only what differs from the defaults.
    written = json.loads((tmp_path / "config.json").read_bytes())
    kept = {"model_type", "dtype", "n_embd", "n_head", "n_layer", *settings}
    (tmp_path / "config.json").write_text(
        json.dumps({k: v for k, v in (written | settings).items() if k in kept})
    )
    assert cache_bytes(tmp_path, 20) == want


@pytest.mark.parametrize("tied", [False, True])
def test_transformers_loads_with_the_device_map(tmp_path, tied):
    model = tiny.random_model("llama", **SIZES, tie_word_embeddings=tied)
    model.save_pretrained(tmp_path)
    run(
        "plan", tmp_path, "--node=cpu=2MB", "--node=disk=2MB", "--device-map", tmp_path / "map.json"
    )
    device_map = json.loads((tmp_path / "map.json").read_bytes())
    assert (device_map["model.layers.0"], device_map["model.layers.6"], device_map["lm_head"]) == (
        "cpu",
        "disk",
        "cpu" if tied else "disk",
    )
    loaded = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, device_map=device_map, offload_folder=tmp_path / "offload"
    )
    tokens = torch.arange(9)[None]
    torch.testing.assert_close(loaded(tokens).logits, model(tokens).logits)


def test_the_topology_has_cakes_form(tmp_path):
    plan = query(
        "plan",
        ROOT / "examples/tiny-moe",
        "--node=no=100kB",
        "--node=10.0.0.2:99=100kB",
        "--topology",
        tmp_path / "t.yml",
    )
    assert yaml.safe_load((tmp_path / "t.yml").read_text()) == {
        "no": {"host": "no:10128", "layers": plan["nodes"][0]["layers"]},
        "10.0.0.2:99": {"host": "10.0.0.2:99", "layers": plan["nodes"][1]["layers"]},
    }


def test_transformers_runs_the_shares_put_together(tmp_path):
    folder = hub.fetch(hub.SMOLLM)
    run("split", folder, "--node=a=200MB", "--node=b=200MB", "-o", tmp_path)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "b")("Hi").input_ids
    want = transformers.AutoModelForCausalLM.from_pretrained(folder).state_dict()
    unloaded = set(want)
    for node in "ab":
        share, loading = transformers.AutoModelForCausalLM.from_pretrained(
            tmp_path / node, output_loading_info=True
        )
        held = set(want) - set(loading["missing_keys"])
        assert all(torch.equal(share.state_dict()[name], want[name]) for name in held)
        unloaded -= held
    assert not unloaded


@pytest.mark.parametrize("name", [hub.SMOLLM, hub.GPT2])
def test_plan_and_diff_know_the_conversion(tmp_path, name):
    folder, output = hub.fetch(name), tmp_path / "m.gguf"
    run("convert", folder, "-o", output, "--quant=f32")
    assert query("diff", folder, output)["equal"] and query("diff", output, folder)["mapped"]
    run("convert", folder, "-o", output, "--quant=q4_k_m", "--force")
    result = query("diff", folder, output, status=1)
    assert not result["only_in_a"] + result["only_in_b"] + result["reshaped"]
    assert all(0 < row["cosine_distance"] < 0.01 for row in result["changed"] + result["layers"])
    nodes = ["--node=a=1GB", "--node=b=1GB", "--context=64"]
    before, after = query("plan", folder, "--quant=q4_k_m", *nodes), query("plan", output, *nodes)
    for ours, theirs in zip(before["nodes"], after["nodes"], strict=True):
        assert ours | {"layers": len(ours["layers"])} == theirs | {"layers": len(theirs["layers"])}


def test_verify_knows_the_hubs_cache(tmp_path):
    assert query("verify", hub.fetch(hub.MINILM))["sha256_count"] == 1
    torch.save({"a": torch.ones(9)}, tmp_path / "m.pt")
    assert (
        query("verify", shutil.move(tmp_path / "m.pt", tmp_path / "renamed.bin"))["crc_count"] > 1
    )
