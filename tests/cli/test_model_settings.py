"""Settings and modules that change a model's answers are followed or reported. In tests/peers,
transformers and llama.cpp are the judges of these rules."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import ROOT, failure, query, raw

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
        said = query("convert", self.path, "-o", self.output, "--force", *options)["warnings"]
        return query("meta", self.output)["metadata"], said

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
    assert "sliding window" not in str(llama.convert()[1])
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
    keys, said = llama.convert()
    assert (keys["llama.pooling_type"], said) == (number, [])


@pytest.mark.parametrize("mode", ["max", ["cls", "mean"]])
def test_pooling_that_llama_cpp_lacks(llama, mode):
    llama.chain("Pooling")
    llama.write("1_Pooling/config.json", {"pooling_mode": mode})
    assert "pooling_mode" in llama.refusal()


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
    keys, said = gemma.convert("--layers=0", "--keep-rest")
    (warning,) = [line for line in said if "sliding window" in line]
    assert keys["gemma3.block_count"] == 1 and "--layers 0-1 keeps" in warning


def test_a_config_of_sliding_layers_alone(gemma):
    gemma.configure(layer_types=[SLIDING, SLIDING])
    assert "each of the 2 layers a sliding window" in str(gemma.convert()[1])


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
    assert "run it with -c 16" in str(llama.convert("--vocab-only")[1])
    assert "long_factor" not in str(llama.convert("--vocab-only", "--context-length=16")[1])


def test_a_refusal_spells_a_setting_as_the_config_does(llama):
    llama.configure(model_type="granitemoehybrid", mamba_conv_bias=False)
    assert "only with mamba_conv_bias = true" in llama.refusal()


def test_an_embedder_gets_the_head_that_llama_cpp_needs(llama):
    llama.put({"self_attn.q_norm.weight": WIDTH, "self_attn.k_norm.weight": 2 * HEAD}, ["lm_head"])
    tensors = load_file(llama.weights)
    renamed = {k.replace("input_layer", "post_feedforward_layer"): t for k, t in tensors.items()}
    save_file(renamed, llama.weights)
    llama.configure(model_type="olmo2", architectures=["Olmo2Model"], tie_word_embeddings=False)
    assert "gives embeddings" in llama.convert()[1][0]
    assert raw(llama.output, "output.weight") == raw(llama.output, "token_embd.weight")


def test_qwen2_with_heads_of_another_size(llama):
    shapes = {"self_attn.o_proj.weight": (WIDTH, 16)}
    for part, rows in {"q": 16, "k": 8, "v": 8}.items():
        shapes[f"self_attn.{part}_proj.weight"] = (rows, WIDTH)
        shapes[f"self_attn.{part}_proj.bias"] = rows
    llama.put(shapes)
    llama.configure(model_type="qwen2", head_dim=4)
    assert "heads of 4" in llama.refusal()


def test_heads_that_do_not_divide_the_width(llama):
    llama.configure(model_type="bert", num_attention_heads=12)
    assert "its 12 heads do not divide" in llama.refusal()


def test_cache_scales_beside_plain_weights(llama):
    llama.convert()
    wanted = llama.output.read_bytes()
    llama.put({"self_attn.k_scale": 1, "self_attn.v_scale": 1, "mixer.k_scale": 1})
    assert llama.convert()[1] == [] and llama.output.read_bytes() == wanted
