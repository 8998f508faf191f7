"""Families with experts, latent attention or recurrent layers, beyond what their rows can say."""

import json
import re

import gguf
import numpy as np
import pytest
import torch
import transformers
from peers.converter import convert_as_llama_cpp_does
from peers.families import FAMILIES, TOKENS, TOLERANCE, distance, outputs_of, save_family
from peers.families.editing import rewrite_config, rewrite_weights
from peers.libllama import allocated, examine
from peers.llama_cpp import EXACT, tool
from peers.tiny import edit_json, random_model
from support import codes, failure, query, refusal, run, said
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

HYBRIDS = ("qwen3_5", "qwen3_next", "lfm2", "granitemoehybrid", "nemotron_h")
HYBRIDS += ("falcon_h1", "qwen4_exp", "glm5_next")
LATENT = ("deepseek", "glm4_moe_lite")


def answers(folder, tokens=TOKENS):
    return outputs_of(transformers.AutoModelForCausalLM.from_pretrained(folder), tokens)


def convert(folder, *options):
    output = folder.with_suffix(".gguf")
    result = query("convert", folder, "-o", output, "--force", *options or ["--quant=f32"])
    return output, codes(result, "warning")


def error_of(file, want, tokens=TOKENS):
    return distance(examine(file, tokens=tokens).outputs, want)


def their_file(folder):
    return convert_as_llama_cpp_does(folder, folder.with_name("theirs.gguf"))


def change_rope(folder, **changes):
    rewrite_config(folder, lambda config: config["rope_parameters"].update(changes))


# ---- The cache ----


def planned(source, context):
    plan = query("plan", source, "--node=a=1TB", "--context", context, "--kv-dtype=f16")
    return plan["nodes"][0]["kv_bytes"]


@pytest.mark.parametrize(
    "name", [name for name in FAMILIES if name.startswith(HYBRIDS + LATENT) and "v4" not in name]
)
def test_the_cache_is_what_llama_cpp_allocates(name, tmp_path):
    tokens, sequences = 32768, 256
    folder = save_family(name, tmp_path / "model")
    file, _ = convert(folder)
    cache, state = allocated(file, tokens, sequences)
    for source in [folder, file]:
        for_tokens = planned(source, 2 * tokens) - planned(source, tokens)
        for_sequences = (planned(source, tokens) - for_tokens) * sequences
        assert (for_tokens, for_sequences) == pytest.approx((cache, state), abs=2**20 / 199)
    assert cache and bool(state) == (name.startswith(HYBRIDS) and "+attention" not in name)


WINDOWED = ["deepseek_v4", "gemma3n_text", "inkling2_text", "lfm3", "mimo_v2_flash", "muse_glimmer"]


@pytest.mark.parametrize("name", WINDOWED)
def test_beyond_its_windows_the_cache_grows_as_in_llama_cpp(name, tmp_path):
    file, _ = convert(save_family(name, tmp_path / "model"))
    short, long = (allocated(file, tokens, 1)[0] for tokens in [2**16, 2**17])
    assert planned(file, 2**17) - planned(file, 2**16) == pytest.approx(long - short, rel=0.01)


# ---- Packed weights ----


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    """gpt-oss in MXFP4, and the same model as transformers decodes it."""
    root, random = tmp_path_factory.mktemp("mxfp4"), torch.Generator().manual_seed(0)
    folder, plain = save_family("gpt_oss", root / "packed"), save_family("gpt_oss", root / "plain")
    decoded = {}

    def pack(weights):
        for name in [name for name in weights if name.endswith("_proj")]:
            experts, inputs, outputs = weights.pop(name).shape
            shape = (experts, outputs, inputs // 32)
            codes = torch.randint(256, (*shape, 16), dtype=torch.uint8, generator=random)
            scales = torch.randint(119, 123, shape, dtype=torch.uint8, generator=random)
            weights |= {f"{name}_blocks": codes, f"{name}_scales": scales}
            decoded[name] = convert_moe_packed_tensors(codes, scales, dtype=torch.float32)
        return weights

    rewrite_weights(folder, pack)
    rewrite_weights(plain, lambda weights: weights | decoded)
    kept = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens"]
    method = {"quant_method": "mxfp4", "modules_to_not_convert": [*kept, "lm_head"]}
    edit_json(folder / "config.json", quantization_config=method)
    return folder, plain


def mxfp4_in(file):
    tensors = gguf.GGUFReader(file).tensors
    return {t.name: t.data.tobytes() for t in tensors if t.tensor_type.name == "MXFP4"}


def test_mxfp4_is_repacked_under_any_mix(packed, tmp_path):
    folder, _ = packed
    want = mxfp4_in(their_file(folder))
    assert len(want) == 9
    mixes = [[f"--quant={mix}"] for mix in ["f32", "bf16", "q8_0", "q4_k_m"]]
    for options in [["--threads=2"], ["--dequantize", "--quant=q4_0"], *mixes]:
        file, warnings = convert(folder, *options)
        assert mxfp4_in(file) == want and set(warnings) <= {"no-better-than-chance"}
    run("convert", file, "-o", tmp_path / "again.gguf", "--quant=q4_0")
    assert mxfp4_in(tmp_path / "again.gguf") == want


def test_mxfp4_gives_transformers_answers(packed, tmp_path):
    folder, plain = packed
    file, want = convert(folder)[0], answers(plain)
    # To multiply by blocks, llama.cpp rounds the activations to 8 bits.
    assert error_of(file, want) < 0.05
    run("convert", file, "-o", tmp_path / "floats.gguf", "--quant=f32")
    assert not mxfp4_in(tmp_path / "floats.gguf")
    assert error_of(tmp_path / "floats.gguf", want) < TOLERANCE
    assert query("diff", folder, file)["equal"]
    run("convert", file, "-o", tmp_path / "back", "--target=transformers")
    assert distance(answers(tmp_path / "back"), want) < 1e-5


@pytest.mark.parametrize("name", ["deepseek_v3", "minimax_m2", "qwen3_5_moe_text", "qwen3_next"])
def test_fp8_converts_directly(name, tmp_path):
    folder, plain = save_family(name, tmp_path / "fp8"), save_family(name, tmp_path / "plain")
    # Some draws leave a token between two experts, where llama.cpp's rounding picks the other.
    decoded, random = {}, torch.Generator().manual_seed(0)

    def pack(weights):
        for key, weight in list(weights.items()):
            if weight.ndim == 2 and "layers" in key and "gate.weight" not in key:
                rows, columns = weight.shape
                scales = (1 + torch.rand(-(-rows // 32), -(-columns // 32), generator=random)) / 256
                wide = torch.kron(scales, torch.ones(32, 32))[:rows, :columns]
                codes = (weight / wide).to(torch.float8_e4m3fn)
                weights |= {key: codes, f"{key}_scale_inv": scales}
                decoded[key] = codes.float() * wide
        return weights

    rewrite_weights(folder, pack)
    rewrite_weights(plain, lambda weights: weights | decoded)
    method = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [32, 32]}
    edit_json(folder / "config.json", quantization_config=method)
    file, warnings = convert(folder)
    assert error_of(file, answers(plain)) < TOLERANCE and not warnings
    assert query("diff", file, convert(plain)[0])["equal"]


# ---- Positions ----


@pytest.mark.parametrize("rope", ["silent", "unscaled", "untruncated"])
def test_gpt_oss_has_its_usual_yarn_unless_told(rope, tmp_path):
    folder = save_family("gpt_oss", tmp_path / "model")
    usual = {"rope_type": "yarn", "factor": 32.0, "original_max_position_embeddings": 4096}
    parameters = {"unscaled": {"rope_type": "default"}, "untruncated": usual | {"truncate": False}}
    edit_json(folder / "config.json", rope_parameters=parameters.get(rope))
    file, warnings = convert(folder)
    want = answers(folder)
    assert error_of(file, want) < TOLERANCE
    truncates = query("meta", file)["metadata"].get("gpt-oss.rope.scaling.yarn_truncate")
    assert truncates is (None if rope == "unscaled" else False)
    assert warnings == ([] if rope == "unscaled" else ["slight-difference"])
    run("convert", file, "-o", tmp_path / "back", "--target=transformers")
    assert distance(answers(tmp_path / "back"), want) < 1e-5


def test_kimis_betas_are_given_on_llama_cpps_command_line(tmp_path):
    folder = save_family("deepseek_v3+kimi", tmp_path / "model")
    change_rope(folder, beta_fast=1.0)
    message = refusal("other-answers", "convert", folder, "-o", tmp_path / "m.gguf")
    options = re.search(r"--yarn-beta-fast \S+ --yarn-beta-slow [\d.]*\d", message)[0].split()
    file, _ = convert(folder, "--quant=f32", "--allow=other-answers")
    saving = ["--save-logits", "--logits-output-dir", tmp_path / "logits"]
    tool("debug", "-m", file, "-p", "one two three four " * 4, *EXACT, "-t", 1, *saving, *options)
    tokens, logits = sorted((tmp_path / "logits").glob("*.bin"))
    tokens = np.fromfile(tokens, np.int32).tolist()
    want = answers(folder, tokens)
    assert distance(np.fromfile(logits, np.float32), want[-1]) < TOLERANCE
    assert error_of(file, want, tokens) > TOLERANCE


def test_llama4_beyond_its_first_chunk(tmp_path):
    folder = save_family("llama4_text", tmp_path / "model")
    # Time goes with the heads and the square of the tokens.
    one_head = {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 16}
    random_model("llama4_text", **FAMILIES["llama4_text"].settings | one_head).save_pretrained(
        folder
    )
    tokens = np.random.default_rng(0).integers(4, 600, 8192 + 48).tolist()
    got = examine(convert(folder)[0], tokens=tokens).outputs
    assert distance(got[-48:], answers(folder, tokens)[-48:]) < TOLERANCE


# ---- What llama.cpp cannot follow ----


def test_llama_cpp_chooses_other_groups_than_deepseek_v2(tmp_path):
    folder = save_family("deepseek_v2", tmp_path / "model")
    edit_json(folder / "config.json", topk_method="group_limited_greedy", n_group=4, topk_group=2)
    assert "group_limited_greedy" in failure("convert", folder, "-o", tmp_path / "m.gguf")
    want, theirs = answers(folder), their_file(folder)
    run("convert", theirs, "-o", tmp_path / "m.gguf", "--set=tokenizer.ggml.pre=llama-bpe")
    assert error_of(tmp_path / "m.gguf", want) > 10 * TOLERANCE
    run("convert", theirs, "-o", tmp_path / "back", "--target=transformers", "--vocab-dir", folder)
    assert distance(answers(tmp_path / "back"), want) < 1e-5


def sections(*sizes):
    return {"rope_parameters": {"partial_rotary_factor": 0.5, "mrope_section": sizes}}


FULL = "full_attention"
YARN = {"rope_type": "yarn", "factor": 4.0}
REFUSED = [
    ("qwen3_5_text", {"rms_norm_eps": 0.01}, "rms_norm_eps"),
    ("lfm2", {"is_causal": False}, "centres the convolutions"),
    ("qwen3_5_text", {"linear_key_head_dim": 32}, "one size for both"),
    ("qwen3_5_text", {"linear_num_key_heads": 4}, "does not divide"),
    ("qwen3_5_text", sections(6, 1, 1), "three even sections"),
    ("qwen3_5_text", sections(3, 3), "mrope_section"),
    ("qwen3_next", {"mlp_only_layers": [1]}, "experts in every layer"),
    ("qwen3_next", {"norm_topk_prob": False}, "norm_topk_prob = true"),
    ("gpt_oss", {"swiglu_limit": 5.0}, "swiglu_limit = 7"),
    ("gpt_oss", {"layer_types": [FULL] * 3}, "no layer with a sliding window"),
    ("deepseek_v3", {"rope_interleave": False}, "rope_interleave = true"),
    ("deepseek_v3", {"rope_parameters": YARN}, "given and equal"),
    ("deepseek_v3", {"rope_parameters": YARN | {"mscale": 1, "mscale_all_dim": 2}}, "and equal"),
    ("deepseek_v3", {"rope_parameters": YARN | {"rope_type": "linear"}}, "follows only yarn"),
    ("deepseek_v3", {"num_hidden_layers": 27}, "27 layers to have none"),
    ("deepseek_v3", {"n_group": 5}, "n_group of 5"),
    ("deepseek_v3", {"scoring_func": "softmax"}, "scoring_func"),
    ("glm4_moe_lite", {"mlp_layer_types": ["dense", "sparse", "dense"]}, "after a sparse one"),
    ("qwen2_moe", {"norm_topk_prob": True}, "norm_topk_prob = false"),
    ("olmoe", {"clip_qkv": 8.0}, "clip_qkv"),
    ("llama4_text", {"no_rope_layers": [1, 0, 1, 0]}, "every fourth"),
    ("llama4_text", {"use_qk_norm": False}, "unless there are 128"),
    ("llama4_text", {"moe_layers": [0]}, "moe_layers"),
    ("lfm2", {"conv_bias": True}, "conv_bias = false"),
    ("lfm2_moe", {"routed_scaling_factor": 2.0}, "routed_scaling_factor = 1"),
    ("granitemoehybrid", {"time_step_limit": [0.0, 0.5]}, "does not limit"),
    ("granitemoehybrid", {"mamba_expand": 4}, "mamba_expand = 2"),
    ("nemotron_h", {"use_conv_bias": False}, "use_conv_bias = true"),
    ("nemotron_h", {"layers_block_type": ["mamba", "mlp", "moe"]}, "both mlp and moe"),
    ("nemotron_h", {"layers_block_type": None, "hybrid_override_pattern": "M?"}, "type of layer"),
]


@pytest.mark.parametrize(("name", "changes", "words"), REFUSED)
def test_a_setting_is_refused_by_name(name, changes, words, tmp_path):
    folder = save_family(name, tmp_path / "model")
    edit_json(folder / "config.json", **changes)
    assert words in failure("convert", folder, "-o", tmp_path / "m.gguf")


# ---- Other forms ----


def set_experts_apart(name, tensor, is_gpt_oss):
    """As the quantisers that turn a stack into linear modules name them."""
    stem, _, kind = name.rpartition(".")
    if not stem.endswith("experts") or "_proj" not in kind:
        return {name: tensor}
    suffix = "bias" if kind.endswith("_bias") else "weight"
    if is_gpt_oss and suffix == "weight":
        tensor = tensor.mT
    parts = {kind.removesuffix("_bias"): tensor}
    if kind.startswith("gate_up"):
        gate, up = (tensor[:, ::2], tensor[:, 1::2]) if is_gpt_oss else tensor.chunk(2, 1)
        parts = {"gate_proj": gate, "up_proj": up}
    return {
        f"{stem}.{i}.{part}.{suffix}": expert
        for part, stack in parts.items()
        for i, expert in enumerate(stack)
    }


SPARSE = "mixtral qwen2_moe qwen3_moe olmoe deepseek_v3 glm4_moe minimax_m2 gpt_oss granitemoe"
SPARSE += " granitemoehybrid lfm2_moe nemotron_h+experts qwen3_next gemma4_text+26b_a4b"


@pytest.mark.parametrize("name", SPARSE.split())
def test_experts_may_be_stacked_or_apart(name, tmp_path):
    folder = save_family(name, tmp_path / "model")
    want = convert(folder)[0].read_bytes()
    stacked = FAMILIES[name].auto.from_pretrained(folder).state_dict()
    apart = {}
    for key, tensor in stacked.items():
        apart |= set_experts_apart(key, tensor, name == "gpt_oss")
    assert len(apart) > len(stacked)
    for weights in [stacked, apart]:
        if json.loads((folder / "config.json").read_bytes()).get("tie_word_embeddings"):
            del weights["lm_head.weight"]
        rewrite_weights(folder, lambda _, weights=weights: weights)
        assert convert(folder)[0].read_bytes() == want
        assert query("convert", folder, "-o", tmp_path / "out", "-f")["warnings"] == []
        loaded = FAMILIES[name].auto.from_pretrained(tmp_path / "out").state_dict()
        assert all(torch.equal(loaded[key], stacked[key]) for key in stacked)


@pytest.mark.parametrize("name", ["qwen2", "qwen3_5_moe_text", "bert"])
def test_the_converters_fused_tensors_come_back(name, tmp_path):
    row, folder = FAMILIES[name], save_family(name, tmp_path / "model")
    if row.help_converter:
        row.help_converter(folder)
    fusing = ["f32", "--fuse-qkv", "--fuse-gate-up-exps"]
    files = [their_file(folder), convert_as_llama_cpp_does(folder, tmp_path / "f.gguf", *fusing)]
    assert not query("diff", *files, status=1)["equal"]
    for file in files:
        back = ["--target=transformers", "--vocab-dir", folder]
        run("convert", file, "-o", file.with_suffix(""), *back)
    assert query("diff", *(file.with_suffix("") for file in files))["equal"]


@pytest.mark.parametrize("name", ["gpt_oss", "qwen2_moe", "olmoe", "minimax_m2"])
def test_a_tied_head_is_written_where_llama_cpp_needs_one(name, tmp_path):
    folder = save_family(name, tmp_path / "model")
    edit_json(folder / "config.json", tie_word_embeddings=True)
    rewrite_weights(folder, lambda old: {key: old[key] for key in old if key != "lm_head.weight"})
    assert error_of(convert(folder)[0], answers(folder)) < TOLERANCE


@pytest.mark.parametrize("name", ["qwen3_5_text", "lfm2_moe", "granitemoehybrid", "nemotron_h"])
def test_the_first_layers_of_a_hybrid_run_if_one_has_attention(name, tmp_path):
    folder = save_family(name, tmp_path / "model")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    del model.model.layers[3:]
    file, warnings = convert(folder, "--quant=f32", "--layers=0-2")
    assert error_of(file, outputs_of(model)) < TOLERANCE and not warnings
    for source in [folder, file]:
        refusal("will-not-load", "convert", source, "-o", tmp_path / "one.gguf", "--layers=0-0")


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("nemotron_h", {"mlp_bias": True}),
        ("granitemoehybrid", {"layer_types": [FULL] * 3}),
        ("granitemoehybrid", {"position_embedding_type": "rope", "attention_bias": True}),
        ("qwen2_moe", {"qkv_bias": False}),
        ("deepseek_v3", {"topk_group": 3, "norm_topk_prob": False, "first_k_dense_replace": 0}),
        ("deepseek_v2", {"n_group": 4, "topk_group": 2, "q_lora_rank": None}),
    ],
)
def test_settings_that_no_published_model_has(name, changes, tmp_path):
    folder = save_family(name, tmp_path / "model")
    random_model(name, **FAMILIES[name].settings | changes).save_pretrained(folder)
    want, (file, _) = answers(folder), convert(folder)
    assert error_of(file, want) < TOLERANCE
    run("convert", file, "-o", tmp_path / "back", "--target=transformers")
    assert distance(answers(tmp_path / "back"), want) < 1e-5


def test_llama_cpp_needs_a_recurrent_layer_in_a_hybrid(tmp_path):
    folder = save_family("lfm2", tmp_path / "model")
    settings = FAMILIES["lfm2"].settings | {"layer_types": [FULL] * 4}
    random_model("lfm2", **settings).save_pretrained(folder)
    file, warnings = convert(folder, "--allow=will-not-load")
    assert "will-not-load" in warnings
    with pytest.raises(AssertionError, match="crashed"):
        examine(file, tokens=TOKENS)


def test_blocks_that_only_draft_do_not_come_back(tmp_path):
    folder = save_family("glm4_moe+air", tmp_path / "model")
    # llama.cpp's converter follows only the usual factor.
    change_rope(folder, partial_rotary_factor=0.5)
    want, planned_before = answers(folder), planned(folder, 100)
    assert json.loads((folder / "config.json").read_bytes())["num_nextn_predict_layers"] == 1

    def add_drafter(weights):
        last = {key: weights[key] for key in weights if "layers.2." in key}
        return weights | {key.replace("layers.2.", "layers.3."): last[key] for key in last}

    rewrite_weights(folder, add_drafter)
    theirs, back = their_file(folder), tmp_path / "back"
    result = query("convert", theirs, "-o", back, "--target=transformers", "--vocab-dir", folder)
    assert "blk.3." in said(result, "left-out") and not result["warnings"]
    assert distance(answers(back), want) < 1e-5
    shorter = ["--target=transformers", "--vocab-dir", folder, "--layers=0-1"]
    run("convert", theirs, "-o", tmp_path / "shorter", *shorter)
    assert json.loads((tmp_path / "shorter/config.json").read_bytes())["num_hidden_layers"] == 2
    assert planned(theirs, 100) == planned(folder, 100) == planned_before


@pytest.mark.parametrize("name", ["deepseek_v32", "glm_moe_dsa"])
def test_sparse_attention_selects_as_in_transformers(name, tmp_path):
    folder = save_family(name, tmp_path / "model")
    dense = answers(folder)
    rewrite_config(folder, lambda config: config.update(index_topk=40))
    want, (file, _) = answers(folder), convert(folder)
    assert distance(examine(file, tokens=TOKENS).outputs, want) < TOLERANCE < distance(dense, want)
    assert "sparse attention" in failure("eval", file, "--tokens=64")
    run("eval", file, "--tokens=64", "--context=40")
    run("convert", folder, "-o", tmp_path / "q.gguf", "--quant=q4_0", "--calibrate", "--tokens=256")


def pack_as_deepseek(weights):
    """Experts in FP4, and the attention's matrices in FP8; both with exponents for scales."""
    random, packed = torch.Generator().manual_seed(0), {}
    for name, weight in weights.items():
        if ".experts." in name:
            rows, columns = weight.shape
            codes = torch.randint(-128, 128, (rows, columns // 2), generator=random).to(torch.int8)
            shape = (rows, columns // 32)
        elif name.endswith(("wq_a.weight", "wo_b.weight")):
            codes, shape = (weight * 32).to(torch.float8_e4m3fn), (1, 1)
        else:
            continue
        exponents = torch.randint(121, 124, shape, generator=random).to(torch.uint8)
        packed |= {name: codes, name[:-6] + "scale": exponents.view(torch.float8_e8m0fnu)}
    return weights | packed


def test_a_size_keeps_wide_what_every_mix_does(tmp_path):
    folder = save_family("glm5_next", tmp_path / "model")

    def types(*options):
        tensors = query("ls", convert(folder, *options)[0])["tensors"]
        pattern = r"\.(hc_|indexer|ssm_|attn_kv_a_mqa|attn_[kv]_b|attn_q_[ab])"
        return {row["name"]: row["dtype"] for row in tensors if re.search(pattern, row["name"])}

    mixed = types("--quant=q4_0")
    assert "Q8_0" in mixed.values() and types("--size=q4_0") == mixed


def test_deepseek_v4_as_it_is_published(tmp_path):
    """The text is longer than a summary of 128 tokens, and has more of 4 than are selected."""
    folder, tokens = save_family("deepseek_v4", tmp_path / "model"), TOKENS * 3
    FAMILIES["deepseek_v4"].publish(folder)
    rewrite_weights(folder, pack_as_deepseek)
    rewrite_weights(folder, lambda weights: {k: weights[k] for k in weights if "mtp" not in k})
    packing = {"quant_method": "fp8", "scale_fmt": "ue8m0", "weight_block_size": [128, 128]}
    settings = {"quantization_config": packing, "expert_dtype": "fp4", "index_topk": 30}
    rewrite_config(folder, lambda config: config.update(settings))
    (ours, warnings), theirs = convert(folder), their_file(folder)
    run("convert", theirs, "-o", tmp_path / "back", "--target=transformers", "--vocab-dir", folder)
    want = answers(tmp_path / "back", tokens)
    assert not warnings and error_of(ours, want, tokens) < 4 * TOLERANCE

    exact = query("diff", convert(folder, "--quant=mxfp4_moe")[0], theirs, status=1)
    assert not [row for row in exact["changed"] if "_exps" in row["name"] and row["max_abs"]]
