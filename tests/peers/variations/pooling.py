"""Models that sentence-transformers has made into embedders."""

import torch
from peers.families import FAMILIES
from peers.variations import Stage, variation
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

EMBEDDERS = [name for name, row in FAMILIES.items() if not row.head and not row.has_towers]
OLD_NAMES = {
    "mean": "mean_tokens",
    "cls": "cls_token",
    "lasttoken": "lasttoken",
    "max": "max_tokens",
    "weightedmean": "weightedmean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
}
USUAL = ["mean", "cls", "lasttoken"]


def width_of(case):
    return FAMILIES[case.name].settings["hidden_size"]


def save_embedder(case, modes, *more):
    pooling = modules.Pooling(width_of(case), modes[0] if len(modes) == 1 else tuple(modes))
    parts = [modules.Transformer(str(case.folder)), pooling, *more]
    if case.rng.random() < 0.5:
        parts.append(modules.Normalize())
    SentenceTransformer(modules=parts, device="cpu").save(str(case.folder), create_model_card=False)
    case.embeds = True
    if case.name == "phi":
        case.may_refuse("has no lm_head.bias, which llama.cpp needs")
    if case.name in ["deepseek_v4", "qwen4_exp_text"]:
        case.may_refuse("gives no embeddings")
    case.story.append(str(parts[1:]))
    listed = case.read("modules.json")
    if case.rng.random() < 0.5:
        flags = {f"pooling_mode_{old}": new in modes for new, old in OLD_NAMES.items()}
        case.write("1_Pooling/config.json", {"word_embedding_dimension": width_of(case)} | flags)
        for module in listed:
            module["type"] = "sentence_transformers.models." + module["type"].split(".")[-1]
        case.story.append("in the older spelling")
    if case.rng.random() < 0.2:
        (case.folder / "1_Pooling").rename(case.folder / "pooler")
        listed[1]["path"] = "pooler"
        case.story.append("in another folder")
    case.write("modules.json", listed)


@variation(Stage.MODELLING, *EMBEDDERS, weight=3)
def usual_pooling(case):
    save_embedder(case, [case.rng.choice(USUAL)])


@variation(Stage.MODELLING, *EMBEDDERS)
def pooling_beyond_llama_cpp(case):
    save_embedder(case, case.rng.choice([["max"], ["weightedmean"], ["cls", "mean"]]))
    case.may_refuse("[Pp]ool")
    case.may_warn("[Pp]ool", "outputs")


@variation(Stage.MODELLING, *EMBEDDERS)
def dense_module(case):
    activation = case.rng.choice([torch.nn.Tanh(), torch.nn.Identity()])
    dense = modules.Dense(width_of(case), 16, case.rng.random() < 0.5, activation)
    save_embedder(case, [case.rng.choice(USUAL)], dense)
    case.may_refuse("Dense")
