"""Tokenizers: extended by fine-tuning, saved by older versions, and with files missing, stale or
in disagreement."""

import json
import shutil

from peers.families import ROWS, original
from peers.judging import TOKEN_ASPECTS, load_tokenizer
from peers.tiny import sentencepiece_model
from peers.variations import Stage, variation
from tokenizers import AddedToken, processors
from transformers import AutoTokenizer

CONFIG, MAP = "tokenizer_config.json", "special_tokens_map.json"
PIECES = ["llama2 tokens", "gemma tokens"]
BYTE_LEVEL = ["llama3", "glm", "qwen2", "qwen35", "gpt2", "neox", "cohere"]
BYTES = [f"{kind} tokens" for kind in BYTE_LEVEL]
GENERATIVE = [*PIECES, *BYTES, "gemma4 tokens"]
ENCODING = ["bert", "modernbert", "roberta", "xlm_roberta", "t5"]
TEMPLATES = [
    "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}",
    "{{ bos_token }}{{ messages[0].content }}«é»{{ eos_token }}\n",
    "{{ tools }}\n\n  {{ messages[0].content }}",
]


def retouch(case, change, **options):
    """Loads the tokenizer, changes it and saves it."""
    tokenizer = AutoTokenizer.from_pretrained(case.folder, **options)
    change(tokenizer)
    tokenizer.save_pretrained(case.folder)
    return tokenizer


def may_space_padding(case, name):
    """No prompt has the padding token, so it alone is no cause for llama.cpp to run the merges."""
    if name == "pad_token":
        case.may_warn("a space after each special token.*tokenizer-corner", "text around tokens")


def may_stop_elsewhere(case):
    case.may_warn("will also stop at", "extra stops")
    case.may_warn("no file names an eos_token", "extra stops")


def may_keep_another_frame(case):
    case.may_warn("as for training.*prompt-needed", "frame")
    if case.kind == "gemma4":
        case.may_warn("begins every text with <bos>", "frame")
    if case.kind == "neox":
        case.may_warn("GPTNeoXTokenizer of transformers drops them", "frame")


def may_take_cls_for_bos(case):
    if case.kind == "modernbert":
        case.may_warn("so the chat template gets that too")


def may_frame_otherwise(case):
    may_keep_another_frame(case)
    case.may_warn("the add_[be]os_token of .* disagree")
    case.may_warn("so the chat template gets that too", "template's tokens")
    case.may_refuse("so the chat template gets that too.*other-tokens")
    may_stop_elsewhere(case)


def may_number_otherwise(case):
    ids = ["added tokens", "text around tokens", "hidden tokens", "template's tokens"]
    case.may_warn("disagree on the ids|leave a gap|transformers overlooks", *ids)


@variation(Stage.TRAINING, weight=2)
def added_tokens(case):
    texts = [
        "<tool>",
        "</tool>",
        "<|pad|>",
        "<｜User｜>",
        "[INST]",
        "New_Word",
        "two words",
        "日本",
    ]
    texts += ["ing", "<tool>s", "<think>"]
    special = case.rng.random() < 0.5
    chosen = case.rng.sample(texts, 3)
    case.story.append(f"{chosen}, special={special}")
    retouch(case, lambda tokenizer: tokenizer.add_tokens(chosen, special_tokens=special))
    if case.kind == "bert" and "ing" in chosen:
        case.may_warn("never gives: ##ing")
    if "<｜User｜>" in chosen and not special:
        case.may_warn("does not normalise text that begins like", "text around tokens")
    if case.kind == "bert" and not special:
        case.may_warn("rule for spaces, case or whole words", *TOKEN_ASPECTS)


@variation(Stage.TRAINING, weight=2)
def added_tokens_with_rules(case):
    rule = case.rng.choice(["lstrip", "rstrip", "single_word", "normalized"])
    token = AddedToken(
        "<Ruled>", special=case.rng.random() < 0.5, **{"normalized": False, rule: True}
    )
    case.story.append(repr(token))
    retouch(case, lambda tokenizer: tokenizer.add_tokens([token]))
    case.may_warn("<Ruled>.* rule for spaces", "added tokens", "text around tokens")


@variation(Stage.TRAINING)
def more_tokens_than_embeddings(case):
    retouch(case, lambda t: t.add_tokens([f"<x{i}>" for i in range(ROWS + 2 - len(t))], True))
    case.may_warn("which is no token|no file names an eos_token")
    case.may_refuse("have no embedding.*wrong-tokenizer")


@variation(Stage.TRAINING, *GENERATIVE, weight=2)
def new_special_token(case):
    name = case.rng.choice(["eos_token", "eos_token", "bos_token", "pad_token", "unk_token"])
    text = case.rng.choice(["<|im_end|>", "<|turn_over|>", "<END>"])
    tokenizer = retouch(case, lambda tokenizer: tokenizer.add_special_tokens({name: text}))
    case.story.append(f"{name} is {text}")
    may_space_padding(case, name)
    for file in ["config.json", "generation_config.json"]:
        if name != "unk_token" and case.rng.random() < 0.5:
            case.edit(file, **{f"{name}_id": tokenizer.convert_tokens_to_ids(text)})
    may_frame_otherwise(case)


@variation(Stage.TRAINING, weight=2)
def chat_templates(case):
    names = case.rng.choice([["default"], ["default", "tool_use", "rag"], ["tool_use", "my-own"]])
    templates = dict(zip(names, case.rng.sample(TEMPLATES, len(names)), strict=True))
    tokenizer = load_tokenizer(case)
    tokenizer.chat_template = templates["default"] if len(names) == 1 else templates
    in_files = case.rng.random() < 0.5
    tokenizer.save_pretrained(case.folder, save_jinja_files=in_files)
    case.story.append(f"{names}, in_files={in_files}")
    may_take_cls_for_bos(case)


@variation(Stage.TRAINING, *GENERATIVE)
def framing_switched(case):
    name, value = case.rng.choice(["add_bos_token", "add_eos_token"]), case.rng.random() < 0.6
    case.story.append(f"{name}={value}")
    retouch(case, lambda tokenizer: setattr(tokenizer, name, value))
    may_keep_another_frame(case)


@variation(Stage.TRAINING, *GENERATIVE, weight=2)
def own_post_processor(case):
    single = case.rng.choice(["$A <END>", "<GO> $A", "<GO> $A <END>", "<GO> <END> $A", "$A"])

    def change(tokenizer):
        tokenizer.add_tokens(["<GO>", "<END>"], special_tokens=True)
        ids = [(text, tokenizer.convert_tokens_to_ids(text)) for text in ["<GO>", "<END>"]]
        frame = processors.TemplateProcessing(single=single, special_tokens=ids)
        tokenizer.backend_tokenizer.post_processor = frame

    case.story.append(single)
    retouch(case, change)
    may_frame_otherwise(case)
    case.may_warn("puts 2 tokens before a text", "frame")


@variation(Stage.TRAINING, "llama2 tokens", "roberta tokens", "xlm_roberta tokens", *BYTES)
def prefix_space_switched(case):
    retouch(
        case, lambda tokenizer: None, add_prefix_space=case.kind not in ["llama2", "xlm_roberta"]
    )
    may_prefix_otherwise(case)


def may_prefix_otherwise(case):
    if case.kind == "xlm_roberta":
        case.may_refuse("puts no space before a word")
    case.may_warn("puts a space before a text, which llama.cpp does not", *TOKEN_ASPECTS)
    case.may_warn("disagree; .* space is put before a text")


@variation(Stage.TRAINING, *GENERATIVE, "roberta tokens", "modernbert tokens")
def merges_appended(case):
    """As when a vocabulary is extended to another language, in the place of its last words."""
    definition = case.read("tokenizer.json")
    vocab, merges = definition["model"]["vocab"], definition["model"]["merges"]
    parts = {part for pair in merges for part in pair}
    added = {token["content"] for token in definition["added_tokens"]}
    spare = sorted({"".join(pair) for pair in merges} - parts - added)
    for pair, old in zip([["H", "e"], ["l", "d"]], case.rng.sample(spare, 2), strict=True):
        if "".join(pair) not in vocab and vocab.keys() >= set(pair):
            vocab["".join(pair)] = vocab.pop(old)
            merges[:] = [each for each in merges if "".join(each) != old] + [pair]
    case.write("tokenizer.json", definition)
    (case.folder / "tokenizer.model").unlink(missing_ok=True)


@variation(Stage.SAVING, weight=3)
def definition_edited(case):
    definition = case.read("tokenizer.json")
    model = definition["model"]
    digits = {"type": "Digits", "individual_digits": True}
    steps = [step for step in [digits, definition["pre_tokenizer"]] if step]
    cut = {"direction": "Right", "max_length": 8, "strategy": "LongestFirst", "stride": 0}
    harmless = [{"truncation": cut}, {"decoder": None}, {"post_processor": None}]
    if not definition["normalizer"]:
        harmless.append({"normalizer": {"type": "NFC"}})
    other = [{"normalizer": {"type": kind}} for kind in ["NFKC", "Lowercase"]]
    other += [{"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}]
    if "merges" in model:
        other += [{"model": model | {"ignore_merges": not model["ignore_merges"]}}]
    change = case.rng.choice(harmless + other)
    case.write("tokenizer.json", definition | change)
    case.story.append(f"tokenizer.json with {change!s:.200}")
    if change in other:
        case.may_refuse("unknown pre-tokenizer|cannot split text as.*other-tokens")
        case.may_warn("cannot split text as|to NFKC|merges do not lead to", *TOKEN_ASPECTS)
        may_take_another_class(case)
    if change == {"post_processor": None}:
        case.may_refuse("around every text.*other-tokens")
        may_frame_otherwise(case)


def save_as_before(case, version):
    """Adds what transformers 4 saved. Its early versions had no added_tokens_decoder."""
    tokenizer = load_tokenizer(case)
    specials = dict(tokenizer.special_tokens_map)
    if tokenizer.extra_special_tokens:
        specials["additional_special_tokens"] = list(map(str, tokenizer.extra_special_tokens))
    added = tokenizer.added_tokens_decoder
    config = case.read(CONFIG) | specials
    for key in ["backend", "extra_special_tokens", "is_local", "local_files_only"]:
        config.pop(key, None)
    if config.setdefault("tokenizer_class", type(tokenizer).__name__) == "TokenizersBackend":
        config["tokenizer_class"] = "PreTrainedTokenizerFast"
    elif case.rng.random() < 0.3 and not config["tokenizer_class"].endswith("Fast"):
        config["tokenizer_class"] += "Fast"
    framed = tokenizer("").input_ids
    if case.kind not in ENCODING:
        config["add_bos_token"] = tokenizer.bos_token_id in framed[:1]
        config["add_eos_token"] = tokenizer.eos_token_id in framed[config["add_bos_token"] :]
    if version == "late":
        config["added_tokens_decoder"] = {i: token.__getstate__() for i, token in added.items()}
    flags = {token.content: token.__getstate__() for token in added.values()}
    for name in tokenizer.special_tokens_map:
        if case.rng.random() < 0.5:
            specials[name] = {k: v for k, v in flags[specials[name]].items() if k != "special"}
            if version == "early":
                config[name] = {"__type": "AddedToken"} | specials[name]
    case.write(CONFIG, config)
    case.write(MAP, specials)
    model = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
    if beyond := {t.content: i for i, t in added.items() if t.content not in model["vocab"]}:
        case.write("added_tokens.json", beyond)
    if case.kind in ["qwen2", "gpt2", "bert"]:
        tokenizer.backend_tokenizer.model.save(str(case.folder))
    if "merges" in model:
        definition = case.read("tokenizer.json")
        definition["model"]["merges"] = [" ".join(pair) for pair in model["merges"]]
        case.write("tokenizer.json", definition)
    case.story.append(f"as {version} transformers 4 saved it")


def is_as_saved(case):
    """By transformers 5, and so that it still loads."""
    try:
        return load_tokenizer(case) and case.read(CONFIG)["backend"] and case.read("tokenizer.json")
    except Exception:
        return False


def perhaps_as_before(case):
    if is_as_saved(case) and case.rng.random() < 0.7:
        save_as_before(case, case.rng.choice(["early", "late"]))


@variation(Stage.SAVING, weight=2)
def saved_by_transformers_4(case):
    save_as_before(case, case.rng.choice(["early", "late"]))


@variation(Stage.SAVING, "llama2 tokens", weight=2)
def older_sentencepiece_pipelines(case):
    replace = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    steps = [{"type": "Prepend", "prepend": "▁"}, replace]
    scheme = case.rng.choice(["first", "always", "never"])
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme}
    normalizer, pre_tokenizer = case.rng.choice(
        [
            ({"type": "Sequence", "normalizers": steps}, None),
            (None, metaspace | {"split": case.rng.random() < 0.3}),
        ]
    )
    case.edit("tokenizer.json", normalizer=normalizer, pre_tokenizer=pre_tokenizer)
    case.edit(CONFIG, legacy=case.rng.random() < 0.5)
    case.may_warn("splits text at each space", *TOKEN_ASPECTS)
    case.may_warn("rule for spaces", "added tokens", "text around tokens")
    may_prefix_otherwise(case)


def may_lack_settings(case):
    """Whatever was in a file that is gone, or in an older one."""
    may_frame_otherwise(case)
    may_number_otherwise(case)
    may_prefix_otherwise(case)
    may_take_another_class(case)
    case.may_warn("special_tokens_map.json gives the")
    case.may_warn("no file says whether a text begins with the bos_token", "frame")
    case.may_warn("rule for spaces", "added tokens", "text around tokens")


def may_take_another_class(case):
    others = ["hidden tokens", "frame", "template's tokens"]
    case.may_warn("while transformers would use", *TOKEN_ASPECTS, *others)


@variation(Stage.EDITING, weight=6)
def tokenizer_files_missing(case):
    perhaps_as_before(case)
    files = [CONFIG, MAP, "added_tokens.json", "tokenizer.json", "tokenizer.model", "vocab.json"]
    there = [file for file in files if (case.folder / file).exists()]
    for file in case.rng.sample(there, min(len(there), case.rng.randint(1, 2))):
        (case.folder / file).unlink()
        case.story.append(f"no {file}")
    if case.kind == "t5":
        # Without its config, the class adds a hundred tokens.
        case.may_warn("no embedding: <extra_id_")
    may_lack_settings(case)


@variation(Stage.EDITING, weight=6)
def tokenizer_file_stale(case):
    """One file is from before the tokenizer was extended."""
    old = case.beside(original(case.name, case.kind), "old")
    perhaps_as_before(old)
    if is_as_saved(case):
        case.rng.choice([added_tokens, new_special_token][: 1 + (case.kind != "bert")])(case)
        perhaps_as_before(case)
    files = [CONFIG, MAP, "added_tokens.json", "tokenizer.json"]
    file = case.rng.choice([file for file in files if (old.folder / file).exists()])
    shutil.copyfile(old.folder / file, case.folder / file)
    case.story.append(f"a stale {file}")
    may_lack_settings(case)


@variation(Stage.EDITING, *PIECES)
def sentencepiece_model_of_another(case):
    if case.read("tokenizer.json"):
        (case.folder / "tokenizer.model").write_bytes(
            sentencepiece_model(split_digits=True, pad_id=3)
        )
        case.may_warn("tokenizer.model has other tokens")


@variation(Stage.EDITING, weight=5)
def tokenizer_setting_edited(case):
    perhaps_as_before(case)
    names = ["add_bos_token", "add_eos_token", "add_prefix_space", "legacy", "split_special_tokens"]
    names += ["clean_up_tokenization_spaces"]
    if case.kind == "bert":
        names += ["do_lower_case", "strip_accents", "tokenize_chinese_chars", "do_basic_tokenize"]
    name, value = case.rng.choice(names), case.rng.choice([True, False, None])
    case.edit(CONFIG, **{name: value})
    may_frame_otherwise(case)
    may_prefix_otherwise(case)
    if name == "split_special_tokens" and value:
        case.may_warn(name, "added tokens", "text around tokens")
    if name in ["do_lower_case", "strip_accents"]:
        case.may_warn("do_lower_case or strip_accents of .* disagree")
    if name == "tokenize_chinese_chars" and not value:
        case.may_warn("each Chinese character", *TOKEN_ASPECTS)
        case.may_refuse("each Chinese character.*other-tokens")


@variation(Stage.EDITING, weight=4)
def special_token_edited(case):
    perhaps_as_before(case)
    file = case.rng.choice([CONFIG, MAP])
    names = ["bos_token", "eos_token", "pad_token", "unk_token"]
    name = case.rng.choice(
        ["cls_token", "sep_token", "mask_token"] if case.kind == "bert" else names
    )
    known = [token["content"] for token in case.read("tokenizer.json").get("added_tokens", [])]
    value = case.rng.choice([None, "<|typed|>", case.rng.choice(known or ["e"]), ...])
    if value is ...:
        case.edit(file, name)
    else:
        case.edit(file, **{name: value})
    if name in ["cls_token", "sep_token"] and value is None:
        case.may_refuse("no cls_token or no sep_token")
    if case.kind == "bert" and file == MAP:
        # From there, a new token is lowercased before it is matched.
        case.may_warn("typed.*rule for spaces", "added tokens", "text around tokens")
    case.may_warn(f"special_tokens_map.json gives the {name}")
    may_space_padding(case, name)
    may_frame_otherwise(case)


def with_reserved_token(case):
    """Adds one, and gives some of the files that then list it."""
    if not is_as_saved(case):
        return []
    retouch(case, lambda tokenizer: tokenizer.add_tokens(["<reserved>"], special_tokens=True))
    perhaps_as_before(case)
    files = [CONFIG, MAP, "added_tokens.json", "tokenizer.json"]
    there = [file for file in files if "<reserved>" in str(case.read(file))]
    return case.rng.sample(there, case.rng.randint(1, len(there)))


@variation(Stage.EDITING, weight=3)
def reserved_token_renamed(case):
    for file in with_reserved_token(case):
        path = case.folder / file
        path.write_bytes(path.read_bytes().replace(b"<reserved>", b"<tool_call>"))
        case.story.append(f"renamed in {file}")
    may_number_otherwise(case)


@variation(Stage.EDITING, weight=3)
def special_flag_cleared(case):
    """As people do to have a token printed."""
    chosen = case.rng.choice(["<reserved>", "<reserved>", case.read(CONFIG).get("bos_token")])
    for file in with_reserved_token(case):
        content = case.read(file)
        listed = content.get("added_tokens") or content.get("added_tokens_decoder", {}).values()
        for token in listed:
            token["special"] &= token["content"] != chosen
        case.write(file, content)
        case.story.append(f"{chosen} cleared in {file}")


@variation(Stage.EDITING, weight=3)
def list_of_special_tokens_edited(case):
    tokens = case.rng.sample(["<user>", "<bot>", "<|im_start|>", "<img>"], 2)
    if is_as_saved(case) and case.kind != "bert" and case.rng.random() < 0.4:
        retouch(case, lambda tokenizer: tokenizer.add_tokens(tokens))
        case.story.append(f"{tokens} added, not as special")
    perhaps_as_before(case)
    named = dict(zip(["image_token", "audio_token"], tokens, strict=True))
    choices = [{"additional_special_tokens": value} for value in [tokens, [], None]]
    choices += [{"extra_special_tokens": value} for value in [tokens, named, {}]] + [named]
    case.edit(case.rng.choice([CONFIG, CONFIG, MAP]), **case.rng.choice(choices))


@variation(Stage.EDITING, weight=3)
def tokenizer_class_edited(case):
    perhaps_as_before(case)
    names = ["PreTrainedTokenizerFast", "TokenizersBackend", None]
    if case.kind != "bert":
        names += ["LlamaTokenizerFast", "GPT2Tokenizer", "Qwen2Tokenizer"]
    case.edit(CONFIG, "tokenizer_class")
    if name := case.rng.choice(names):
        file = case.rng.choice([CONFIG, CONFIG, "config.json"])
        # Gemma 3's config may yet become a wrapper's text_config, in which no class counts.
        case.edit(CONFIG if case.model_type == "gemma3_text" else file, tokenizer_class=name)
    may_lack_settings(case)


@variation(Stage.EDITING)
def template_edited_in_one_place(case):
    (case.folder / "chat_template.jinja").write_bytes(TEMPLATES[0].replace("\n", "\r\n").encode())
    case.edit(CONFIG, chat_template=case.rng.choice([None, *TEMPLATES[:2]]))
    case.may_warn("another chat_template")
    may_take_cls_for_bos(case)


@variation(Stage.EDITING, *GENERATIVE, weight=4)
def stop_tokens(case):
    ids = [token["id"] for token in case.read("tokenizer.json").get("added_tokens", [])]
    ids = sorted({*ids, *case.rng.sample(range(300, 600), 3)})
    for file in case.rng.sample(["config.json", "generation_config.json"], case.rng.randint(1, 2)):
        chosen = case.rng.sample(ids, case.rng.randint(1, min(5, len(ids))))
        value = case.rng.choice([chosen, chosen, chosen, chosen[0], None, ...])
        if value is ...:
            case.edit(file, "eos_token_id")
        else:
            case.edit(file, eos_token_id=value)
    if case.rng.random() < 0.3:
        (case.folder / "generation_config.json").unlink(missing_ok=True)
        case.story.append("no generation_config.json")
    case.may_warn("so it will not stop at", "missed stops")
    may_stop_elsewhere(case)
