"""A folder that weightmap writes is loaded by the library that wrote its source."""

import diffusers
import peft
import pytest
import sentence_transformers
import torch
import transformers
from peers import tiny
from sentence_transformers.sentence_transformer import modules
from support import query


def convert(source, *args):
    output = source.with_name("out")
    assert query("convert", source, "-o", output, *args)["warnings"] == []
    return output


def write_tokenizer(folder, **options):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "hello", "world"]
    tokenizer = transformers.BertTokenizer({word: i for i, word in enumerate(words)}, **options)
    tokenizer.save_pretrained(folder)
    return tokenizer


def test_sentence_transformers(tmp_path):
    tiny.random_model("bert", transformers.AutoModel, **tiny.SIZES).save_pretrained(tmp_path / "b")
    write_tokenizer(tmp_path / "b")
    steps = [modules.Transformer(str(tmp_path / "b")), modules.Pooling(64, "cls")]
    steps += [modules.Dense(64, 8), modules.Normalize()]
    model = sentence_transformers.SentenceTransformer(modules=steps, device="cpu")
    model.save(str(tmp_path / "in"), create_model_card=False)
    output = convert(tmp_path / "in", "--max-shard-size=100kB")
    loaded = sentence_transformers.SentenceTransformer(str(output), device="cpu")
    want, got = (each.encode(["hello world"], convert_to_tensor=True) for each in (model, loaded))
    assert want.shape == (1, 8)
    torch.testing.assert_close(got, want)


@pytest.mark.parametrize("args", [[], ["--max-shard-size=20kB"]])
@pytest.mark.parametrize("safe", [True, False])
def test_diffusers(tmp_path, safe, args):
    torch.manual_seed(0)
    model = diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=4).eval()
    model.save_pretrained(tmp_path / "in", safe_serialization=safe)
    loaded = diffusers.AutoencoderKL.from_pretrained(convert(tmp_path / "in", *args))
    image = torch.randn(1, 3, 8, 8)
    torch.testing.assert_close(loaded(image).sample, model(image).sample)


@pytest.mark.parametrize("safe", [True, False])
def test_peft(tmp_path, safe):
    settings = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    model = peft.get_peft_model(tiny.random_model("llama", **tiny.SIZES), settings).eval()
    model.save_pretrained(tmp_path / "in", safe_serialization=safe)
    base = tiny.random_model("llama", **tiny.SIZES)
    loaded = peft.PeftModel.from_pretrained(base, convert(tmp_path / "in"))
    tokens = torch.arange(9)[None]
    torch.testing.assert_close(loaded(tokens).logits, model(tokens).logits)


def test_named_templates_come_and_go(tmp_path):
    for name, template in [("a", {"default": "A", "tool_use": "tools of A"}), ("b", None)]:
        tiny.random_model("llama", **tiny.SIZES).save_pretrained(tmp_path / name)
        write_tokenizer(tmp_path / name, chat_template=template)
        output = convert(tmp_path / name, "--force")
        assert transformers.AutoTokenizer.from_pretrained(output).chat_template == template


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("smollm3", {"no_rope_layers": [1, 0, 1], "pad_token_id": 0}),
        ("qwen3_moe", {"mlp_only_layers": [0, 2], "num_experts": 8, "moe_intermediate_size": 8}),
    ],
)
def test_the_first_layers_are_a_model(tmp_path, kind, settings):
    model = tiny.random_model(kind, **tiny.SIZES | settings)
    model.save_pretrained(tmp_path / "in")
    output = convert(tmp_path / "in", "--layers=0-1", "--keep-rest")
    loaded = transformers.AutoModelForCausalLM.from_pretrained(output)
    want, got = (m(torch.arange(9)[None], output_hidden_states=True) for m in (model, loaded))
    torch.testing.assert_close(got.hidden_states[2], model.model.norm(want.hidden_states[2]))
    key = next(iter(settings))
    assert getattr(loaded.config, key) == {"no_rope_layers": [1, 0], "mlp_only_layers": [0]}[key]
