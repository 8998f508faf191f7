"""The weights as training leaves them: under a wrapper's names, pickled, or with more tensors."""

import peft
import torch
from peers.judging import load_model
from peers.tiny import random_model
from peers.variations import Stage, variation
from safetensors.torch import load_file, save_file
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

WEIGHTS = "model.safetensors"


def store(case, tensors):
    (case.folder / WEIGHTS).unlink()
    if case.rng.random() < 0.5:
        torch.save(tensors, case.folder / "pytorch_model.bin")
    else:
        save_file(
            {name: t.clone().contiguous() for name, t in tensors.items()}, case.folder / WEIGHTS
        )


def on_each_layer(model, wrap):
    layers = next(part for part in model.modules() if isinstance(part, torch.nn.ModuleList))
    for i, layer in enumerate(layers):
        layers[i] = wrap(layer)
    return model


def with_adapter(model):
    names = r"q|q_proj|q_a_proj|v_proj|qkv_proj|Wqkv|c_attn|query|query_key_value"
    is_transposed = model.config.model_type == "gpt2"
    config = peft.LoraConfig(
        r=2, target_modules=rf".*\.({names})", init_lora_weights=False, fan_in_fan_out=is_transposed
    )
    return peft.get_peft_model(model, config)


def parameters_of(model):
    """Under the names of the modules themselves, which some wrappers hide from state_dict."""
    weights = dict(model.named_parameters(remove_duplicate=False))
    saved = {tensor.data_ptr() for tensor in model.state_dict().values()}
    weights |= {
        name: buffer for name, buffer in model.named_buffers() if buffer.data_ptr() in saved
    }
    return {name: weight.data for name, weight in weights.items()}


WRAPPERS = {
    "none": lambda model: model.state_dict(),
    "compiled": lambda model: torch.compile(model).state_dict(),
    "parallel": lambda model: torch.nn.DataParallel(model).state_dict(),
    "both": lambda model: torch.compile(torch.nn.DataParallel(model)).state_dict(),
    "compiled layers": lambda model: on_each_layer(model, torch.compile).state_dict(),
    "checkpointed layers": lambda model: parameters_of(on_each_layer(model, checkpoint_wrapper)),
    "PEFT's base": lambda model: {
        name: weight
        for name, weight in with_adapter(model).state_dict().items()
        if "lora_" not in name
    },
}


def loaded_whole(case):
    """None if transformers would not use the weights as they are stored."""
    try:
        return load_model(case)
    except Exception:
        return None


@variation(Stage.PACKING, weight=4)
def state_dict_of_a_wrapper(case):
    """transformers does not load these, so it is shown the weights before they are wrapped."""
    name = case.rng.choice(list(WRAPPERS))
    if model := loaded_whole(case):
        case.story.append(name)
        case.afterwards.append(lambda: store(case, WRAPPERS[name](model)))


@variation(Stage.PACKING)
def adapter_not_merged(case):
    if model := loaded_whole(case):
        case.afterwards.append(lambda: store(case, with_adapter(model).state_dict()))
        case.must_refuse("lora_[AB]")


@variation(Stage.PACKING, weight=2)
def tensors_of_older_versions(case):
    tensors = load_file(case.folder / WEIGHTS)
    if case.name == "gpt2":
        tensors = {name.removeprefix("transformer."): t for name, t in tensors.items()}
        tensors["h.0.attn.bias"] = torch.ones(1, 1, 256, 256).tril()
        tensors["h.0.attn.masked_bias"] = torch.tensor(-1e4)
    elif case.name == "bert":
        tensors = {
            "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): t
            for name, t in tensors.items()
        }
        tensors["bert.embeddings.position_ids"] = torch.arange(256)[None]
        tensors["cls.predictions.bias"] = torch.ones(640)
    elif case.embeds and "embeddings.word_embeddings.weight" in tensors:
        tensors["embeddings.position_ids"] = torch.arange(256)[None]
    elif "model.layers.0.self_attn.o_proj.weight" in tensors:
        tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = torch.ones(8)
        tensors["model.layers.0.self_attn.k_scale"] = torch.tensor(0.5)
    store(case, tensors)


@variation(Stage.PACKING, weight=2)
def tying_contradicted(case):
    """The config ties a head that is stored and differs, or unties one that is not stored."""
    case.edit(
        "config.json", tie_word_embeddings=not case.read("config.json").get("tie_word_embeddings")
    )
    case.may_warn("tie_word_embeddings")


@variation(Stage.PACKING, "gemma3_text")
def inside_a_vision_model(case):
    """transformers is shown the text model alone."""
    if case.embeds or not (text := loaded_whole(case)):
        return

    def wrap():
        vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
        vision |= {"num_attention_heads": 2, "image_size": 28, "patch_size": 14}
        whole = random_model(
            "gemma3",
            text_config=text.config,
            vision_config=vision,
            mm_tokens_per_image=4,
            tie_word_embeddings=text.config.tie_word_embeddings,
        )
        whole.model.language_model, whole.lm_head = text.model, text.lm_head
        whole.generation_config = text.generation_config
        whole.save_pretrained(case.folder, save_original_format=case.rng.random() < 0.5)

    case.afterwards.append(wrap)


@variation(Stage.PACKING)
def narrow_shards(case):
    if model := loaded_whole(case):
        (case.folder / WEIGHTS).unlink()
        config = case.read("config.json")
        dtype = case.rng.choice([torch.float16, torch.bfloat16])
        fused = case.rng.random() < 0.5
        model.to(dtype).save_pretrained(
            case.folder, max_shard_size="100KB", save_original_format=not fused
        )
        case.write("config.json", config)
