"""Settings and modules that change a model's answers are followed or reported. In tests/peers,
transformers and llama.cpp are the judges of these rules."""

import json
import shutil

import numpy as np
import pytest
from lora import QUERY, assert_reads, factors, product, write_adapter
from safetensors.numpy import load_file, save_file
from support import ROOT, codes, failure, floats, names, query, raw, refusal, said

SLIDING, FULL = "sliding_attention", "full_attention"
WIDTH, HEAD, EXPERTS, EXPERT_WIDTH = 32, 8, 4, 16
HEAD_NORMS = {"self_attn.q_norm.weight": HEAD, "self_attn.k_norm.weight": HEAD}
GATE_UP = "mlp.experts.gate_up_proj"


class Folder:
    """A Llama of one layer, and what can be made of it."""

    def __init__(self, path):
        self.path = shutil.copytree(ROOT / "tests/models/llama", path)
        self.weights, self.output = path / "model.safetensors", path.parent / "m.gguf"
        self.configure(rope_scaling=None)

    def write(self, name, content):
        (self.path / name).parent.mkdir(exist_ok=True)
        (self.path / name).write_text(json.dumps(content))

    def configure(self, **changes):
        self.write("config.json", json.loads((self.path / "config.json").read_bytes()) | changes)

    def put(self, shapes, without=()):
        kept = {
            k: t for k, t in load_file(self.weights).items() if not set(k.split(".")) & {*without}
        }
        new = {f"model.layers.0.{name}": np.ones(shape, "f2") for name, shape in shapes.items()}
        save_file(kept | new, self.weights)

    def chain(self, *modules):
        """Makes it a model of sentence-transformers."""
        listed = [("", "Transformer"), *((f"{i + 1}_{m}", m) for i, m in enumerate(modules))]
        prefix = "sentence_transformers.models."
        self.write("modules.json", [{"path": path, "type": prefix + m} for path, m in listed])

    def convert(self, *options):
        result = query("convert", self.path, "-o", self.output, "--force", *options)
        return query("meta", self.output)["metadata"], result

    def keys_alone(self, *options):
        return self.convert("--vocab-only", *options)

    def refused_as(self, code, *options):
        return refusal(code, "convert", self.path, "-o", self.output, "--force", *options)

    def refusal(self):
        return failure("convert", self.path, "-o", self.output, "--force")


@pytest.fixture
def llama(tmp_path):
    return Folder(tmp_path / "model")


@pytest.fixture
def experts(llama):
    shapes = {"mlp.gate.weight": (EXPERTS, WIDTH), GATE_UP: (EXPERTS, 2 * EXPERT_WIDTH, WIDTH)}
    shapes["mlp.experts.down_proj"] = (EXPERTS, WIDTH, EXPERT_WIDTH)
    llama.put(shapes | HEAD_NORMS, without=["mlp"])
    llama.configure(model_type="qwen3_moe", num_experts=EXPERTS, num_experts_per_tok=2)
    llama.configure(moe_intermediate_size=EXPERT_WIDTH, norm_topk_prob=True, head_dim=HEAD)
    assert llama.convert()[0]["qwen3moe.expert_count"] == EXPERTS
    return llama


@pytest.fixture
def gemma(llama):
    """Of two layers, the first of which slides."""
    llama.put({f"{at}_feedforward_layernorm.weight": WIDTH for at in ["pre", "post"]} | HEAD_NORMS)
    tensors = load_file(llama.weights)
    save_file(tensors | {k.replace(".0.", ".1."): t for k, t in tensors.items()}, llama.weights)
    llama.configure(model_type="gemma3_text", head_dim=HEAD, query_pre_attn_scalar=HEAD)
    llama.configure(num_hidden_layers=2, layer_types=[SLIDING, FULL])
    assert "newer-runtime" not in codes(llama.convert()[1])
    return llama


@pytest.mark.parametrize(
    ("settings", "number"),
    [
        ({"pooling_mode_mean_tokens": True}, 1),
        ({"pooling_mode_mean_tokens": False, "pooling_mode_lasttoken": True}, 3),
        ({"pooling_mode": "cls"}, 2),
    ],
)
def test_a_decoder_is_pooled_too(llama, settings, number):
    llama.chain("Pooling", "Normalize")
    llama.write("1_Pooling/config.json", settings)
    keys, result = llama.convert()
    assert (keys["llama.pooling_type"], result["warnings"]) == (number, [])


@pytest.mark.parametrize("mode", ["max", ["cls", "mean"]])
def test_pooling_that_llama_cpp_lacks(llama, mode):
    llama.chain("Pooling")
    llama.write("1_Pooling/config.json", {"pooling_mode": mode})
    assert "pooling_mode" in llama.refused_as("other-answers")
    assert "llama.pooling_type" not in llama.convert("--allow=other-answers")[0]


def test_a_dense_module_is_refused(llama):
    llama.chain("Pooling", "Dense")
    llama.write("1_Pooling/config.json", {"pooling_mode": "mean"})
    assert "2_Dense" in llama.refusal()


@pytest.mark.parametrize(
    ("scaling", "words"),
    [
        ({"rope_type": "yarn", "factor": 4, "truncate": False}, "truncate"),
        ("yarn", "no object"),
        (["linear", 4], "no object"),
        (4, "no object"),
    ],
)
def test_rope_scaling_that_cannot_be_followed(llama, scaling, words):
    llama.configure(rope_scaling=scaling)
    assert words in llama.refusal()


def test_more_experts_used_than_there_are(experts):
    experts.configure(num_experts_per_tok=9)
    assert "num_experts_per_tok of 9, and only 4 experts" in experts.refusal()


def test_an_expert_width_that_the_tensors_contradict(experts):
    experts.configure(moe_intermediate_size=24)
    assert "shape" in experts.refusal()


def test_fused_experts_of_rank_two(experts):
    experts.put({GATE_UP: (EXPERTS, 2 * EXPERT_WIDTH)})
    assert GATE_UP in experts.refusal()


def test_gemma_cut_to_its_sliding_layers(gemma):
    keys, result = gemma.convert("--layers=0", "--keep-rest")
    assert keys["gemma3.block_count"] == 1 and codes(result).count("newer-runtime") == 1


def test_a_config_of_sliding_layers_alone(gemma):
    before = gemma.convert()[1]["warnings"]
    gemma.configure(layer_types=[SLIDING, SLIDING])
    result = gemma.convert()[1]
    assert result["warnings"] == before and "newer-runtime" in codes(result, "note")
    gemma.configure(use_bidirectional_attention=True)
    gemma.refused_as("will-not-load")


def test_sliding_layers_without_a_period_are_listed(gemma):
    gemma.configure(layer_types=[FULL, SLIDING])
    keys, result = gemma.convert()
    assert keys["gemma3.attention.sliding_window_pattern"] == [False, True]
    assert "newer-runtime" in codes(result, "note")


def test_a_window_that_looks_ahead(gemma):
    gemma.configure(is_causal=False)
    assert "is_causal" in gemma.refusal()
    gemma.configure(use_bidirectional_attention=True)
    assert gemma.convert()[0]["general.architecture"] == "gemma-embedding"
    gemma.configure(layer_types=[FULL, FULL], use_bidirectional_attention=False)
    assert gemma.convert()[0]["gemma3.attention.causal"] is False


def test_a_null_is_causal_is_false_as_in_transformers(llama):
    assert "llama.attention.causal" not in llama.convert()[0]
    llama.configure(is_causal=None)
    assert llama.convert()[0]["llama.attention.causal"] is False


@pytest.mark.parametrize("kind", ["gpt2", "gpt_neox", "deepseek_v2", "t5"])
def test_is_causal_without_grouped_heads(llama, kind):
    llama.write("config.json", {"model_type": kind, "is_causal": False, "num_experts_per_tok": 2})
    keys, _ = llama.convert("--vocab-only")
    assert keys[f"{keys['general.architecture']}.attention.causal"] is False


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model_type": "llama4_text", "is_causal": False}, "within the chunks"),
        ({"model_type": "phi", "partial_rotary_factor": 0.4}, "rotates 3 of a head's 8"),
        ({"model_type": "phi", "partial_rotary_factor": 0.1}, "rotates 0 of a head's 8"),
    ],
)
def test_settings_that_llama_cpp_would_run_otherwise(llama, settings, words):
    llama.configure(**settings)
    assert words in llama.refusal()


def test_longrope_depends_on_the_context_that_is_set(llama):
    factors = {"rope_type": "longrope", "long_factor": [2] * 4, "short_factor": [1] * 4}
    llama.configure(model_type="phi3", rope_scaling=factors, max_position_embeddings=64)
    llama.configure(original_max_position_embeddings=16)
    assert "-c 16" in said(llama.keys_alone()[1], "slight-difference")
    assert "slight-difference" not in codes(llama.keys_alone("--context-length=16")[1])


def test_a_refusal_spells_a_setting_as_the_config_does(llama):
    llama.configure(model_type="granitemoehybrid", mamba_conv_bias=False, layer_types=[FULL])
    assert "only with mamba_conv_bias = true" in llama.refusal()


def test_an_embedder_gets_the_head_that_llama_cpp_needs(llama):
    llama.put({"self_attn.q_norm.weight": WIDTH, "self_attn.k_norm.weight": 2 * HEAD}, ["lm_head"])
    tensors = load_file(llama.weights)
    renamed = {k.replace("input_layer", "post_feedforward_layer"): t for k, t in tensors.items()}
    save_file(renamed, llama.weights)
    llama.configure(model_type="olmo2", architectures=["Olmo2Model"], tie_word_embeddings=False)
    result = llama.convert()[1]
    assert "embeddings-only" in codes(result, "note") and not result["warnings"]
    assert raw(llama.output, "output.weight") == raw(llama.output, "token_embd.weight")


def test_qwen2_with_heads_of_another_size(llama):
    shapes = {"self_attn.o_proj.weight": (WIDTH, 16)}
    for part, rows in {"q": 16, "k": 8, "v": 8}.items():
        shapes[f"self_attn.{part}_proj.weight"] = (rows, WIDTH)
        shapes[f"self_attn.{part}_proj.bias"] = rows
    llama.put(shapes)
    llama.configure(model_type="qwen2", head_dim=4)
    assert "heads of 4" in llama.refused_as("will-not-load")
    assert llama.convert("--allow=will-not-load")[0]["qwen2.attention.key_length"] == 4


def test_heads_that_do_not_divide_the_width(llama):
    llama.configure(model_type="bert", num_attention_heads=12)
    assert "its 12 heads do not divide" in llama.refusal()


def test_cache_scales_beside_plain_weights(llama):
    llama.convert()
    wanted = llama.output.read_bytes()
    llama.put({"self_attn.k_scale": 1, "self_attn.v_scale": 1, "mixer.k_scale": 1})
    assert not llama.convert()[1]["warnings"] and llama.output.read_bytes() == wanted


WINDOW = {"sliding_window": 8}
LIMITED = [
    ({"model_type": "mistral"} | WINDOW, 8),
    ({"model_type": "qwen2", "use_sliding_window": True, "max_window_layers": 0} | WINDOW, 8),
    ({"model_type": "smollm3", "layer_types": [SLIDING]} | WINDOW, 8),
    ({"model_type": "llama4_text", "attention_chunk_size": 16, "head_dim": 8}, 16),
    ({"model_type": "llama4_text", "floor_scale": 32, "head_dim": 8}, 31),
    ({"rope_scaling": {"rope_type": "dynamic", "factor": 2}}, 64),
]


@pytest.mark.parametrize(("settings", "limit"), LIMITED)
def test_the_context_ends_where_llama_cpp_would_depart(llama, settings, limit):
    def context_and_codes(*options):
        keys, result = llama.keys_alone(*options)
        length = keys[f"{keys['general.architecture']}.context_length"]
        return length, [code for code in codes(result) if "context" in code]

    llama.configure(max_position_embeddings=64, **settings)
    assert context_and_codes() == (limit, ["context-limited"])
    assert context_and_codes(f"--context-length={limit}") == (limit, [])
    assert context_and_codes(f"--context-length={limit + 1}") == (limit + 1, ["long-context"])


@pytest.mark.parametrize(
    ("option", "key"),
    [("--norm-eps", "attention.layer_norm_rms_epsilon"), ("--rope-base", "rope.freq_base")],
)
def test_an_option_does_not_replace_the_models_own_setting(llama, option, key):
    llama.configure(rms_norm_eps=0.5, rope_theta=0.5)
    assert not llama.convert(option, 0.5)[1]["warnings"]
    assert option in llama.refused_as("other-answers", option, 0.25)
    assert llama.convert(option, 0.25, "--allow=other-answers")[0][f"llama.{key}"] == 0.25


@pytest.mark.parametrize(
    "settings",
    [
        {"hidden_act": "relu"},
        {"rope_scaling": {"rope_type": "yarn", "factor": 4, "beta_fast": 1}},
        {"rope_scaling": {"rope_type": "longrope"}},
    ],
)
def test_other_answers_can_be_allowed(llama, settings):
    llama.configure(**settings)
    llama.refused_as("other-answers")
    assert codes(llama.convert("--allow=other-answers")[1], "warning") == ["other-answers"]


def test_a_bias_without_a_place_is_not_to_be_dropped_in_silence(experts):
    experts.put({"self_attn.o_proj.bias": WIDTH})
    assert "--drop" not in experts.refused_as("other-answers")
    assert "o_proj.bias" in said(experts.convert("--allow=other-answers")[1], "other-answers")


def test_qwen3_coders_use_qk_norm_is_no_news(experts):
    experts.configure(use_qk_norm=True)
    assert "unknown-setting" not in codes(experts.convert()[1])


def test_an_unknown_text_model_is_refused_under_its_own_name(llama):
    llama.write("config.json", {"model_type": "mistral3", "text_config": {"model_type": "novel"}})
    assert "architecture 'novel' inside 'mistral3'" in llama.refusal()


def test_an_unknown_wrapper_names_its_text_model(llama):
    text = json.loads((llama.path / "config.json").read_bytes())
    llama.write("config.json", {"model_type": "novel", "text_config": text})
    assert "rules for the llama inside" in llama.refusal()
    llama.write("config.json", text)
    llama.convert()


def test_an_unknown_architecture_names_the_family_that_its_tensors_fit(llama):
    llama.configure(model_type="novel")
    assert "the names of llama's" in llama.refusal()
    llama.put(HEAD_NORMS)
    assert "the names of qwen3's" in llama.refusal()
    llama.put({"novelty.weight": WIDTH})
    assert "the names of" not in llama.refusal()


@pytest.mark.parametrize(("is_tied", "change"), [(True, 0), (True, 1), (False, 0)])
def test_a_tied_head_that_is_a_copy_is_written_once(llama, is_tied, change):
    weights = load_file(llama.weights)
    head = weights["lm_head.weight"] = weights["model.embed_tokens.weight"].copy()
    head[-1, -1] += change
    save_file(weights, llama.weights)
    llama.configure(tie_word_embeddings=is_tied)
    llama.convert()
    assert ("output.weight" in names(llama.output)) == (not is_tied or change != 0)
    assert query("diff", llama.path, llama.output)["equal"]


def test_too_many_layers(llama):
    llama.configure(num_hidden_layers=4097)
    assert "4097 layers" in llama.refusal() and "4096" in llama.refusal()
    llama.configure(num_hidden_layers=513)
    assert "512" in llama.refused_as("will-not-load")


def test_gemma2s_own_query_scale_comes_back(gemma, tmp_path):
    gemma.put({}, without=["q_norm", "k_norm"])
    gemma.configure(model_type="gemma2", query_pre_attn_scalar=4 * HEAD)
    gemma.convert("--quant=f32")
    query("convert", gemma.output, "-o", tmp_path / "back", "--target=transformers")
    assert query("info", tmp_path / "back")["config"]["query_pre_attn_scalar"] == 4 * HEAD
    assert query("info", gemma.output)["config"]["query_pre_attn_scalar"] == HEAD
    name = "model.layers.0.self_attn.q_proj.weight"
    assert raw(tmp_path / "back", name) == raw(gemma.path, name, "--dtype=f32")


@pytest.mark.parametrize("scalar", [HEAD, 4 * HEAD])
def test_an_adapter_needs_gemma2s_query_scale(gemma, tmp_path, scalar):
    key, name = "gemma2.attention.query_pre_attn_scalar", "blk.0.attn_q.weight"
    gemma.put({}, without=["q_norm", "k_norm"])
    gemma.configure(model_type="gemma2", query_pre_attn_scalar=scalar)
    gemma.convert("--quant=f32")
    lora = f"--lora={write_adapter(tmp_path / 'queries', factors(QUERY))}"
    want = floats(gemma.output, name) + 3 * product().ravel() * np.sqrt(HEAD / scalar)
    assert_reads(gemma.output, name, want, lora)

    query("convert", gemma.output, "-o", tmp_path / "old.gguf", "--unset", key)
    assert f"--set {key}=" in refusal("missing-key", "ls", tmp_path / "old.gguf", lora)
    other = write_adapter(tmp_path / "other", factors("model.layers.0.self_attn.o_proj"))
    query("ls", tmp_path / "old.gguf", "--lora", other)
    query("convert", tmp_path / "old.gguf", "-o", tmp_path / "set.gguf", f"--set={key}={scalar}")
    assert_reads(tmp_path / "set.gguf", name, want, lora)


# ---- Tensors that no rule maps ----


def rename(folder, old, new):
    tensors = load_file(folder.weights)
    save_file({name.replace(old, new): t for name, t in tensors.items()}, folder.weights)


def add(folder, name):
    save_file(load_file(folder.weights) | {name: np.ones(2, "f2")}, folder.weights)


def test_weights_under_other_names_are_to_be_renamed(llama):
    rename(llama, ".mlp.", ".ffn.")
    advice = llama.refused_as("unmapped-tensor")
    assert "--rename" in advice and "--drop" not in advice
    llama.convert("--rename=.ffn.=.mlp.")


@pytest.mark.parametrize("root", ["net.ema", "state_dict"])
def test_a_model_under_a_key_needs_root(llama, root):
    rename(llama, "model.", f"{root}.model.")
    add(llama, "callbacks.best_score")
    advice = llama.refused_as("unmapped-tensor")
    assert f"--root {root};" in advice and "--drop" not in advice
    llama.convert("--root", root)


def test_only_a_tensor_outside_the_layers_may_be_dropped(llama):
    add(llama, "v_head.weight")
    assert "--drop" in llama.refused_as("unmapped-tensor")
    llama.put(HEAD_NORMS)
    assert "--drop" not in llama.refused_as("unmapped-tensor", "--drop=v_head.*")


def test_no_shard_is_blamed_for_anothers_tensor(llama, tmp_path):
    add(llama, "v_head.weight")
    query("convert", llama.path, "-o", tmp_path / "shards", "--max-shard-size=5kB")
    assert "-00001-of-" not in failure("convert", tmp_path / "shards", "-o", llama.output)


def test_a_gemma_gets_the_space_prefix_that_ollama_assumes(gemma, tmp_path):
    key, output = "tokenizer.ggml.add_space_prefix", tmp_path / "o.gguf"
    assert key not in gemma.convert()[0]
    result = query("convert", gemma.output, "-o", output, "--set=tokenizer.ggml.model=llama")
    assert codes(result, "warning") == ["assumed-setting"]
    assert query("meta", output)["metadata"][key] is False


def test_ollamas_names_for_the_rotary_bases(gemma, tmp_path):
    gemma.convert()
    job = ["convert", gemma.output]
    for key, name, base in [("freq_base", "global", 500), ("freq_base_swa", "local", 50)]:
        job += [f"--unset=gemma3.rope.{key}", f"--set=gemma3.rope.{name}.freq_base={base}.0"]
    message = refusal("missing-key", *job, "-o", tmp_path / "o.gguf")
    assert "gemma3.rope.freq_base, gemma3.rope.freq_base_swa" in message
    query(*job, "-o", tmp_path / "back", "--target=transformers")
    config = query("info", tmp_path / "back")["config"]
    assert (config["rope_theta"], config["rope_local_base_freq"]) == (500, 50)
