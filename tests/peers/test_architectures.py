"""For every architecture and source, llama.cpp's logits on our GGUF match transformers'."""

import json
import re

import numpy as np
import pytest
import sentencepiece
import torch
from packing import awq, gptq, legacy_blocks, legacy_file, legacy_header
from peers.llama_cpp import last_logits
from peers.tiny import SIZES, TEXT, edit_json, random_model, save, sentencepiece_model
from safetensors.torch import save_file
from support import failure, names, query, run
from transformers import AutoModelForCausalLM

PROMPT = " ".join(TEXT.split()[:30])
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
LINEAR = {"rope_type": "linear", "factor": 4.0}
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 20, "sliding_window": 8, "num_hidden_layers": 7}
MODELS = {
    "llama": ("llama", {}),
    "llama, tied with biases": (
        "llama",
        {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True},
    ),
    "llama 3 rope": ("llama", {"rope_scaling": LLAMA3}),
    "llama, linear rope": ("llama", {"rope_scaling": LINEAR}),
    "mistral": ("mistral", {"head_dim": 32}),
    "mixtral": ("mixtral", {"num_local_experts": 12}),
    "qwen2": ("qwen2", {}),
    "qwen2, yarn": ("qwen2", {"rope_scaling": YARN}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "qwen3 moe": (
        "qwen3_moe",
        {
            "num_experts": 4,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": 32,
            "norm_topk_prob": True,
        },
    ),
    "gemma 3": ("gemma3_text", GEMMA),
    "gemma 3, another pattern": (
        "gemma3_text",
        GEMMA | {"sliding_window_pattern": 2, "rope_local_base_freq": 100, "rope_scaling": LINEAR},
    ),
    "gpt2": ("gpt2", {"intermediate_size": 256}),
}
RNG = np.random.default_rng(0)


def assert_runs_alike(model, source, *options, quant="f32", tolerance=0.005):
    output = source / "out" / "m.gguf"
    run("convert", source, "-o", output, *(["--quant", quant] if quant else []), *options)
    tokens, got = last_logits(min(output.parent.iterdir()), PROMPT)
    with torch.no_grad():
        want = model(torch.tensor([tokens])).logits[0, -1].numpy()
    assert len(tokens) > 40
    assert np.linalg.norm(got - want) < tolerance * np.linalg.norm(want)
    return tokens


@pytest.mark.parametrize("name", MODELS)
def test_architecture(name, tmp_path):
    kind, settings = MODELS[name]
    model = random_model(kind, **SIZES | settings)
    assert_runs_alike(model, save(model, tmp_path))


@pytest.mark.parametrize("name", ["mixtral", "llama, tied with biases"])
def test_a_pickled_state_dict_into_split_files(name, tmp_path):
    model = random_model(MODELS[name][0], **SIZES | MODELS[name][1])
    (save(model, tmp_path) / "model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    assert_runs_alike(model, tmp_path, "--max-shard-size=200KB")


def test_the_first_layers_alone(tmp_path):
    save(random_model("llama", **SIZES), tmp_path)
    run("convert", tmp_path, "-o", tmp_path / "short", "--layers=0-1", "--keep-rest")
    short, report = AutoModelForCausalLM.from_pretrained(
        tmp_path / "short", output_loading_info=True
    )
    assert not any(report.values())
    assert_runs_alike(short, tmp_path, "--layers=0-1")


def fp8(rng, outputs, inputs):
    codes = torch.tensor(rng.normal(size=(outputs, inputs))).to(torch.float8_e4m3fn)
    scales = torch.tensor(rng.uniform(0.05, 0.2, (outputs // 32, inputs // 32))).float()
    return {"weight": codes, "weight_scale_inv": scales}, codes.float() * torch.kron(
        scales, torch.ones(32, 32)
    )


@pytest.mark.parametrize("pack", [gptq, awq, fp8])
def test_quantised_sources(pack, tmp_path):
    model = random_model("llama", **SIZES)
    tensors = dict(model.state_dict())
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        weight = tensors.pop(name)
        packed, values = pack(RNG, *weight.shape)
        weight.copy_(torch.as_tensor(values))
        tensors |= {
            name.removesuffix("weight") + key: torch.as_tensor(value)
            for key, value in packed.items()
        }
    save_file(tensors, save(model, tmp_path) / "model.safetensors")
    edit_json(
        tmp_path / "config.json",
        quantization_config={"bits": 4, "group_size": 32, "weight_block_size": [32, 32]},
    )
    assert_runs_alike(model, tmp_path)


def meta_names(model):
    """Views of the model's weights under Meta's names. Q and K get an axis for rotary pairs."""
    renames = {
        "model.": "",
        "embed_tokens": "tok_embeddings",
        "lm_head": "output",
        r"self_attn.(.)_proj": r"attention.w\1",
        "mlp.gate_proj": "feed_forward.w1",
        "mlp.down_proj": "feed_forward.w2",
        "mlp.up_proj": "feed_forward.w3",
        "input_layernorm": "attention_norm",
        "post_attention_layernorm": "ffn_norm",
    }
    for name, weight in model.state_dict().items():
        for old, new in renames.items():
            name = re.sub(old, new, name)
        rotary = name.endswith(("wq.weight", "wk.weight"))
        yield name, weight.view(-1, 2, 8, 64).transpose(1, 2) if rotary else weight, weight.shape


def test_meta_shards(tmp_path):
    scaling = LLAMA3 | {"original_max_position_embeddings": 8192, "rope_theta": 500000.0}
    model = random_model(
        "llama", **SIZES | {"rope_scaling": scaling, "max_position_embeddings": 131072}
    )
    for rank in range(2):
        shard = {}
        for name, view, shape in meta_names(model):
            whole = view.reshape(shape)
            axis = int(name.endswith(("wo.weight", "w2.weight")))
            shard[name] = (whole.chunk(2, axis)[rank] if whole.ndim == 2 else whole).clone()
        torch.save(shard, tmp_path / f"consolidated.0{rank}.pth")
    params = {
        "dim": 64,
        "n_layers": 3,
        "n_heads": 4,
        "n_kv_heads": 2,
        "norm_eps": 1e-6,
        "rope_theta": 500000.0,
        "use_scaled_rope": True,
    }
    (tmp_path / "params.json").write_text(json.dumps(params))
    assert "--vocab-dir" in failure("convert", tmp_path, "-o", tmp_path / "m.gguf")
    (tmp_path / "vocab").mkdir()
    (tmp_path / "vocab" / "tokenizer.model").write_bytes(sentencepiece_model())
    assert_runs_alike(model, tmp_path, "--vocab-dir", tmp_path / "vocab")


@pytest.mark.parametrize(
    ("magic", "era", "number"),
    [(b"lmgg", 1, 2), (b"fmgg", 1, 3), (b"tjgg", 1, 4), (b"tjgg", 2, 8), (b"tjgg", 3, 6)],
)
@pytest.mark.parametrize("quant", ["f32", None])
def test_legacy_ggml(magic, era, number, quant, tmp_path):
    pieces = sentencepiece.SentencePieceProcessor(model_proto=sentencepiece_model())
    tokens = [" ⁇ ".encode(), b"", b"", *(bytes([i]) for i in range(256))]
    tokens += [pieces.id_to_piece(i).replace("▁", " ").encode() for i in range(259, 600)]
    scored = (
        tokens
        if magic == b"lmgg"
        else [(text, pieces.get_score(i)) for i, text in enumerate(tokens)]
    )
    model = random_model("llama", **SIZES | {"vocab_size": 600, "rms_norm_eps": 1e-3})
    tensors = {}
    for name, view, shape in meta_names(model):
        data, values = (
            legacy_blocks(RNG, shape, number, era)
            if len(shape) == 2
            else (view.numpy().tobytes(), view.numpy())
        )
        view.copy_(torch.tensor(values).view(view.shape))
        tensors[name] = (number if len(shape) == 2 else 0, shape, data)
    header = legacy_header(
        magic, 0 if magic == b"lmgg" else era, [600, 64, 32, 4, 3, 16, 2], scored
    )
    (tmp_path / "m.bin").write_bytes(legacy_file(header, tensors, magic == b"tjgg"))
    # On quantised weights, llama.cpp also rounds the activations to 8 bits.
    seen = assert_runs_alike(
        model, tmp_path, "--norm-eps=1e-3", quant=quant, tolerance=0.005 if quant else 0.1
    )
    assert seen == [1, *pieces.encode(PROMPT)]


@pytest.mark.parametrize(
    ("config", "extra", "option", "words"),
    [
        ({"model_type": "falcon"}, {}, "--force", "architecture 'falcon'"),
        ({"hidden_act": "gelu"}, {}, "--force", "hidden_act"),
        ({"rope_parameters": {"rope_type": "longrope"}}, {}, "--force", "longrope"),
        ({"num_key_value_heads": 4}, {}, "--force", "num_key_value_heads"),
        ({}, {"score.weight": torch.ones(2)}, "--force", "score.weight"),
        ({}, {"model.layers.0.mlp.up_proj.bias": torch.ones(96)}, "--force", "up_proj.bias"),
        ({}, {}, "--drop=lm_head.*", "no lm_head.weight"),
        ({}, {}, "--layers=1-2", "blk.0"),
    ],
)
def test_what_would_not_run_is_refused(config, extra, option, words, tmp_path):
    model = random_model("qwen2", **SIZES)
    save_file(model.state_dict() | extra, save(model, tmp_path) / "model.safetensors")
    edit_json(tmp_path / "config.json", **config)
    output = tmp_path / "out" / "m.gguf"
    assert words in failure("convert", tmp_path, "-o", output, option)
    assert not output.parent.exists()
    run("convert", tmp_path, "-o", output, "--container-only")
    assert names(output) == names(tmp_path) and query("info", output)["format"] == "gguf"
