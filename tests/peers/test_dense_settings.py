"""Settings of the dense families that no published size has: each is followed, or refused."""

import pytest
from peers.families import FAMILIES, TOKENS, TOLERANCE, distance, model_of, outputs_of, save_family
from peers.families.editing import rewrite_config, rewrite_weights
from peers.families.gemma4 import FULL, SLIDING
from peers.families.mistral3 import YARN
from peers.hub import SMOLVLM, fetch
from peers.libllama import examine
from peers.llama_cpp import B9222
from support import codes, failure, query, refusal, run, said

STRETCHED = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
LINEAR = {"rope_type": "linear", "factor": 3.0}
DYNAMIC = {"rope_type": "dynamic", "factor": 3.0}
TIED = {"tie_word_embeddings": True}
LONGROPE = FAMILIES["phi3+long"].settings["rope_scaling"]


def full_rope(**settings):
    sliding = {"rope_type": "default", "rope_theta": 50.0}
    return {"rope_parameters": {SLIDING: sliding, FULL: {"rope_theta": 500.0} | settings}}


FOLLOWED = [
    ("gemma4_text+31b", full_rope(rope_type="default")),
    ("gemma4_text+31b", full_rope(rope_type="proportional", factor=3.0, partial_rotary_factor=0.3)),
    ("gemma4_text+31b", {"rope_parameters": None, "layer_types": None, "num_hidden_layers": 8}),
    ("gemma4_text+31b", {"tie_word_embeddings": False, "global_head_dim": 16}),
    ("gemma4_text+e2b", {"attention_k_eq_v": True, "num_global_key_value_heads": 4}),
    ("ministral3", {"rope_parameters": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}}),
    ("ministral3", {"rope_parameters": YARN | {"mscale_all_dim": 0.5}}),
    ("ministral3", {"rope_parameters": YARN | {"attention_factor": 1.5}}),
    ("ministral3", {"rope_parameters": YARN | {"llama_4_scaling_beta": 0.0}}),
    ("phi3+long", {"rope_scaling": LONGROPE | {"attention_factor": 1.5}}),
    ("phi3+long", {"rope_scaling": LONGROPE | {"factor": 100.0}}),
    ("gemma2", {"rope_scaling": LINEAR, "layer_types": [SLIDING, SLIDING, FULL]}),
    ("olmo3", {"layer_types": [FULL] * 5}),
    ("olmo3", {"layer_types": [SLIDING, FULL] * 2 + [SLIDING]}),
    ("cohere2", {"sliding_window_pattern": 2, "rope_scaling": STRETCHED}),
    ("glm4", {"rope_scaling": STRETCHED}),
    ("smollm3", {"rope_scaling": STRETCHED}),
    ("phi", TIED | {"num_key_value_heads": 2, "rope_scaling": LINEAR}),
    ("gpt_neox", TIED),
    ("gemma2", {"attn_logit_softcapping": None, "final_logit_softcapping": None}),
]


def vary(name, changes, folder):
    """Saves a model of the row with other settings, and returns it."""
    fixed = {"pad_token_id": None, "attn_implementation": "eager"}
    model = model_of(name, FAMILIES[name].settings | changes | fixed)
    model.save_pretrained(save_family(name, folder))
    return model


@pytest.mark.parametrize(("name", "changes"), FOLLOWED)
def test_followed_there_and_back(name, changes, tmp_path):
    want = outputs_of(vary(name, changes, tmp_path / "model"))
    file, back = tmp_path / "m.gguf", tmp_path / "back"
    run("convert", tmp_path / "model", "-o", file, "--quant=f32")
    assert distance(examine(file, tokens=TOKENS).outputs, want) < TOLERANCE
    run("convert", file, "-o", back, "--target", "transformers")
    returned = FAMILIES[name].auto.from_pretrained(back, attn_implementation="eager")
    assert distance(outputs_of(returned), want) < 1e-5


def sizes(**layers):
    return {"per_layer_config": {name[1:]: settings for name, settings in layers.items()}}


WIDE = {"head_dim": 32}
REFUSED = [
    ("gemma4_text+e4b", {"use_bidirectional_attention": "all"}, "bidirectional"),
    ("gemma4_text+e4b", {"num_kv_shared_layers": 2}, "num_kv_shared_layers"),
    ("gemma4_text+e4b", full_rope(**STRETCHED), "yarn"),
    ("gemma4_text+e4b", sizes(_2=WIDE), "per_layer_config for other layers"),
    ("gemma4_text+e4b", sizes(_2=WIDE, _5={"head_dim": 64}), "per_layer_config that says more"),
    ("gemma4_text+e4b", sizes(_2=WIDE, _5=WIDE | {"sliding_window": 3}), "per_layer_config"),
    ("smollm3", {"no_rope_layers": [1] * 5}, "no_rope_layers"),
    ("phi3+long", {"rope_scaling": LONGROPE | {"long_factor": [1.0]}}, "long_factor"),
    ("phi3", {"rope_scaling": LINEAR}, "linear"),
    ("phi3", {"head_dim": 32}, "make up the hidden_size"),
    ("gemma2", {"layer_types": [FULL] * 3}, "no sliding layers"),
    ("gemma", {"tie_word_embeddings": False}, "tie_word_embeddings"),
    ("olmo3", full_rope(rope_type="default"), "one for all"),
    ("cohere2", {"layer_types": [FULL] * 5}, "no sliding layers"),
    ("exaone4", {"sliding_window": 8, "layer_types": [SLIDING, FULL, SLIDING]}, "64 layers"),
    ("exaone4+32b", {"sliding_window": None, "layer_types": [FULL] * 64}, "no sliding_window"),
    ("starcoder2", {"use_bias": False}, "use_bias"),
    ("phi", {"qk_layernorm": True}, "qk_layernorm"),
    ("gpt_neox", {"hidden_act": "relu"}, "hidden_act"),
    ("qwen2_5_vl", {"rope_parameters": {"mrope_section": [1, 1, 1]}}, "mrope_section"),
    ("qwen3_vl", {"rope_parameters": {"mrope_section": [24, 20, 20]}}, "mrope_section"),
    ("qwen2_5_vl", {"rms_norm_eps": 0.01}, "rms_norm_eps"),
    ("qwen3_vl", {"rope_parameters": {"mrope_section": [12, 2, 2]}}, "unrotated"),
    ("qwen3_vl_moe", {"mlp_only_layers": [1]}, "mlp_only_layers"),
]


def edited(name, changes, folder):
    save_family(name, folder)
    rewrite_config(folder, lambda config: config.get("text_config", config).update(changes))
    return folder


@pytest.mark.parametrize(("name", "changes", "words"), REFUSED)
def test_refused(name, changes, words, tmp_path):
    folder = edited(name, changes, tmp_path / "model")
    assert words in failure("convert", folder, "-o", tmp_path / "m.gguf")


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("phi3", {"sliding_window": 8}),
        ("starcoder2", {"sliding_window": 8}),
        ("qwen3", {"sliding_window": 8, "use_sliding_window": True, "max_window_layers": 1}),
        ("llama4_text", {"attention_chunk_size": 8}),
        ("llama4_text", {"floor_scale": 9, "attn_scale": 1.0}),
        ("llama", {"max_position_embeddings": 8, "rope_scaling": DYNAMIC}),
    ],
)
def test_the_context_is_the_length_up_to_which_llama_cpp_is_right(name, changes, tmp_path):
    model, file = vary(name, changes, tmp_path / "model"), tmp_path / "m.gguf"
    result = query("convert", tmp_path / "model", "-o", file, "--quant=f32")
    assert query("info", file)["config"]["max_position_embeddings"] == 8
    assert "context-limited" in codes(result, "note")
    got = examine(file, tokens=TOKENS).outputs
    assert distance(got[:8], outputs_of(model, TOKENS[:8])) < TOLERANCE
    assert distance(got, outputs_of(model)) > TOLERANCE


RECURRENT = "linear_attention"
NEWER = [
    ("gemma3_text", {"layer_types": [SLIDING] * 4}),
    ("gemma3_text", {"layer_types": [FULL, SLIDING, SLIDING, FULL]}),
    ("gemma3_text+embedding", {"layer_types": [FULL, SLIDING, SLIDING, FULL]}),
    ("gemma2", {"layer_types": [FULL, SLIDING, SLIDING]}),
    ("gpt_oss", {"layer_types": [FULL, SLIDING, FULL]}),
    ("cohere2", {"layer_types": [FULL, SLIDING, SLIDING, FULL, FULL]}),
    ("olmo3", {"layer_types": [FULL, SLIDING, SLIDING, FULL, FULL]}),
    ("qwen3_5_text", {"layer_types": [FULL, RECURRENT, RECURRENT, FULL]}),
    ("qwen3_next", {"layer_types": [RECURRENT, FULL, FULL, RECURRENT]}),
    ("nemotron_h", {"ssm_state_size": 20}),
    ("modernbert", {"layer_types": [SLIDING, FULL, FULL]}),
    ("modernbert", {"hidden_activation": "silu"}),
    ("modernbert", {"hidden_activation": "relu"}),
    ("modernbert+classifier", {"classifier_pooling": "cls"}),
    ("modernbert+classifier", {"classifier_activation": "tanh"}),
]


@pytest.mark.parametrize(("name", "changes"), NEWER)
def test_what_only_the_newest_llama_cpp_follows(name, changes, tmp_path):
    def error_in(**build):
        try:
            got = examine(file, tokens=TOKENS, embeds=FAMILIES[name].embeds, **build).outputs
        except AssertionError:
            return float("inf")
        return distance(got, want)

    want, file = outputs_of(vary(name, changes, tmp_path / "model")), tmp_path / "m.gguf"
    result = query("convert", tmp_path / "model", "-o", file, "--quant=f32")
    assert error_in() < TOLERANCE < error_in(build=B9222)
    assert "config.json" in said(result, "newer-runtime")
    run("convert", file, "-o", tmp_path / "back", "--target", "transformers")
    returned = FAMILIES[name].auto.from_pretrained(tmp_path / "back", attn_implementation="eager")
    assert distance(outputs_of(returned), want) < 1e-5


def test_a_head_that_llama_cpp_would_not_use(tmp_path):
    folder = save_family("gemma2", tmp_path / "model")
    rewrite_weights(folder, lambda old: old | {"lm_head.weight": -old["model.embed_tokens.weight"]})
    assert "lm_head" in refusal("other-answers", "convert", folder, "-o", tmp_path / "m.gguf")


DEEPER = {"num_hidden_layers": 9, "layer_types": [SLIDING, SLIDING, FULL] * 3}


@pytest.mark.parametrize(
    ("name", "shared", "kept"), [("31b", 0, 3), ("e2b", 6, 3), ("e2b", 6, 6), ("e4b", 3, 3)]
)
def test_a_shorter_gemma4(name, shared, kept, tmp_path):
    name, folder, whole = f"gemma4_text+{name}", tmp_path / "model", tmp_path / "whole.gguf"
    model = vary(name, DEEPER | {"num_kv_shared_layers": shared}, folder)
    del model.model.layers[kept:]
    want, options = outputs_of(model), [f"--layers=0-{kept - 1}", "--keep-rest", "--force"]
    run("convert", folder, "-o", whole, "--quant=f32")
    for source, target in [(folder, []), (whole, ["--target=transformers"])]:
        file, short = tmp_path / "m.gguf", tmp_path / "short"
        assert not query("convert", source, "-o", file, "--quant=f32", *options)["warnings"]
        assert distance(examine(file, tokens=TOKENS).outputs, want) < TOLERANCE
        assert not query("convert", source, "-o", short, *target, *options)["warnings"]
        loaded, report = FAMILIES[name].auto.from_pretrained(short, output_loading_info=True)
        assert distance(outputs_of(loaded), want) < 1e-5 and not any(report.values())
        job = ["convert", source, "-o", short, *target, *options[1:], "--layers=0-3"]
        assert "Give --layers 0-5" in failure(*job, status=2)


CACHED = "gemma4_text+e2b gemma4_text+31b ministral3 mistral3+mistral qwen2_5_vl qwen3_vl idefics3"
CACHED += " smollm3 phi3 gemma2 olmo3 glm4 cohere2 exaone4 exaone4+32b starcoder2 phi gpt_neox"


@pytest.mark.parametrize("name", CACHED.split())
def test_the_cache_of_the_gguf_is_the_folders(name, tmp_path):
    folder, file = save_family(name, tmp_path / "model"), tmp_path / "m.gguf"
    run("convert", folder, "-o", file)
    before, after = (
        query("plan", *source, "--node=a=1TB", "--context=20")["nodes"][0]["kv_bytes"]
        for source in [[folder, "--quant=f16"], [file]]
    )
    assert before == after > 0


def test_the_text_model_of_the_real_smolvlm(tmp_path):
    folder = fetch(SMOLVLM)
    model = FAMILIES["idefics3"].auto.from_pretrained(folder, dtype="float32")
    result = query("convert", folder, "-o", tmp_path / "m.gguf", "--quant=f32")
    got = examine(tmp_path / "m.gguf", tokens=TOKENS).outputs
    assert distance(got, outputs_of(model)) < TOLERANCE
    assert "vision_model" in said(result, "left-out") and "unknown-setting" not in codes(result)
