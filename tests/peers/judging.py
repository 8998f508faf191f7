"""Holds llama.cpp, on our GGUF of a folder, against transformers on that folder."""

import hashlib
import json
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from types import SimpleNamespace

import torch
import transformers
from peers.families import FAMILIES, ROWS, TOKENS, TOLERANCE, distance, outputs_of
from peers.libllama import examine
from peers.tiny import SAMPLES, TEXT
from sentence_transformers import SentenceTransformer
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from support import PROGRAM, query

# llama.cpp's WordPiece does not decompose Hangul, whatever the file says.
PLAIN_TEXTS = [text.replace("안녕하세요", "") for text in SAMPLES] + [TEXT[:400]]
PLAIN_TEXTS.append("one  two   three    four")
FRAMED_TEXT = "the value of a name"
# It also stops at tokens that are spelled like these, and hides them.
STOPS_BY_TEXT = r"</s>|<eos>|<end_of_turn>|<turn\|>|<\|(endoftext|end_of_text|im_end|eo[tm]_id)\|>"
STOPS_BY_TEXT += r"|\[PAD\]|<PAD>"
# A stop token that is spelled so is hidden, even if the tokenizer does not call it special.
HAS_BARS = r"<[|｜].*[|｜]>"
TOKEN_ASPECTS = ["plain text", "leading space", "added tokens", "text around tokens"]
KNOWN_OUTPUTS = {}


@dataclass
class Case:
    """A folder, and what its variations allow us to say about it."""

    name: str
    kind: str
    folder: object
    rng: object
    story: list = field(default_factory=list)
    warnings: dict = field(default_factory=dict)
    refusals: list = field(default_factory=list)
    afterwards: list = field(default_factory=list)  # changes that transformers is not shown
    embeds: bool = False
    is_beyond_use: bool = False

    def may_warn(self, pattern, *aspects):
        """Such a warning is true here, and excuses a difference in those aspects."""
        self.warnings.setdefault(pattern, set()).update(aspects)

    def may_refuse(self, pattern):
        self.refusals.append(pattern)

    def must_refuse(self, pattern):
        self.may_refuse(pattern)
        self.is_beyond_use = True

    def beside(self, source, name):
        """Another case, on a copy of `source`."""
        folder = shutil.copytree(source, self.folder.parent / name)
        return Case(self.name, self.kind, folder, self.rng, self.story)

    def read(self, name):
        path = self.folder / name
        return json.loads(path.read_bytes()) if path.exists() else {}

    def write(self, name, value):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(json.dumps(value))

    def edit(self, name, *absent, **changes):
        self.story.append(f"{name}: without {absent}, with {changes}")
        self.write(name, {k: v for k, v in self.read(name).items() if k not in absent} | changes)

    @property
    def model_type(self):
        return self.name.split("+")[0]

    @property
    def settings(self):
        """Those of the text model, which a wrapper keeps apart from its own."""
        config = self.read("config.json")
        return config.get("text_config", config)

    def write_settings(self, settings):
        config = self.read("config.json")
        is_wrapped = "text_config" in config
        self.write("config.json", config | {"text_config": settings} if is_wrapped else settings)

    def configure(self, *absent, **changes):
        self.story.append(f"settings: without {absent}, with {changes}")
        self.write_settings({k: v for k, v in self.settings.items() if k not in absent} | changes)


def load_tokenizer(case):
    tokenizer = transformers.AutoTokenizer.from_pretrained(case.folder)
    assert tokenizer.vocab_size > 100, (
        "with no file of tokens, transformers makes a blank tokenizer"
    )
    return tokenizer


def load_model(case):
    is_embedder = (case.folder / "modules.json").exists()
    auto = transformers.AutoModel if is_embedder else FAMILIES[case.name].auto
    model, report = auto.from_pretrained(
        case.folder, output_loading_info=True, dtype="float32", attn_implementation="eager"
    )
    assert not report["missing_keys"], "transformers made up weights"
    return model


def work_out_outputs(case):
    # First, since sentence-transformers does not say when weights are missing.
    model = load_model(case)
    if (case.folder / "modules.json").exists():
        return their_sentence_vector(case), None
    stops = None if case.embeds else model.generation_config.eos_token_id
    return outputs_of(model), stops


def their_outputs(case):
    """And the stops. Most cases change only the tokenizer, so these are kept."""
    patterns = ["config.json", "generation_config.json", "model*", "*.bin", "modules.json", "*/*"]
    files = sorted(file for pattern in patterns for file in case.folder.glob(pattern))
    key = (case.name, *(hashlib.sha1(file.read_bytes()).digest() for file in files))
    if key not in KNOWN_OUTPUTS:
        KNOWN_OUTPUTS[key] = work_out_outputs(case)
    return KNOWN_OUTPUTS[key]


def their_sentence_vector(case):
    model = SentenceTransformer(str(case.folder), device="cpu").float().eval()
    # In llama.cpp, that step is up to the caller.
    if type(model[-1]).__name__ == "Normalize":
        del model[-1]
    ids = torch.tensor([TOKENS])
    with torch.no_grad():
        features = model({"input_ids": ids, "attention_mask": torch.ones_like(ids)})
    return features["sentence_embedding"].numpy()


def ask_transformers(case):
    """What it makes of the folder. For a part that it cannot load, there is only the error."""
    theirs = SimpleNamespace(tokenizer=None, outputs=None, stops=None, errors=[])
    try:
        theirs.tokenizer = load_tokenizer(case)
    except Exception as error:
        theirs.errors.append(repr(error)[:300])
    try:
        theirs.outputs, theirs.stops = their_outputs(case)
    except Exception as error:
        theirs.errors.append(repr(error)[:300])
    return theirs


def texts_for(case, tokenizer):
    """By aspect. Tokens without an embedding are left out, as no model can take them."""
    added = [
        token.content
        for i, token in tokenizer.added_tokens_decoder.items()
        # A normalised token is out of reach if it contains one that is not.
        if i < ROWS and i in tokenizer(token.content).input_ids
    ]
    # llama.cpp takes the marks in such tokens for the spaces that they stand for.
    added = [text for text in added if "▁" not in text]
    inner, leading, space = added, [" the value", "  the value"], " "
    if case.kind == "llama2":
        # docs/reference/tokenizers.md names these two differences, which every such tokenizer has.
        leading, space = [], ""
        if not tokenizer.chat_template:
            inner = [text for text in added if text not in ["<s>", "</s>", "<unk>"]]
    mixed = [text for text in PLAIN_TEXTS if any(token in text for token in added)]
    return {
        "plain text": [text for text in PLAIN_TEXTS if text not in mixed],
        "leading space": leading,
        "added tokens": [f"the{text}" for text in added],
        "text around tokens": mixed
        + [f"a {t}{space}The{t}value\n{t}{t}\n{t.lower()}" for t in inner],
    }


def token_differences(tokenizer, texts, ours):
    for aspect, samples in texts.items():
        for text in samples:
            want = tokenizer(text, add_special_tokens=False).input_ids
            if ours.bare[text] != want:
                yield aspect, f"{text[:60]!r} gives {ours.bare[text][:30]}, not {want[:30]}"
    text = FRAMED_TEXT
    got = str(ours.framed[text]).replace(str(ours.bare[text])[1:-1], "...")
    bare = tokenizer(text, add_special_tokens=False).input_ids
    want = str(tokenizer(text).input_ids).replace(str(bare)[1:-1], "...")
    if got != want and max(tokenizer(text).input_ids) < ROWS:
        yield "frame", f"{got}, not {want}"


def own_pieces(case):
    """transformers calls all of SentencePiece's added tokens special, even markup and indents."""
    file = case.folder / "tokenizer.model"
    if case.read("tokenizer.json") or not file.exists():
        return set()
    pieces = ModelProto.FromString(file.read_bytes()).pieces
    return {each.piece for each in pieces if each.type == each.USER_DEFINED}


def hiding_differences(case, tokenizer, ours):
    unjudged = own_pieces(case)
    for i, token in tokenizer.added_tokens_decoder.items():
        # Hiding a run of spaces would take the indentation from an answer.
        if i >= ROWS or token.content in unjudged or not token.content.strip("▁"):
            continue
        ends_answers = i in ours.stops and re.fullmatch(HAS_BARS, token.content)
        hidden = bool(token.special or ends_answers or re.fullmatch(STOPS_BY_TEXT, token.content))
        if (i in ours.hidden) != hidden:
            yield "hidden tokens", f"{token!r} is {'printed' if hidden else 'hidden'}"


def templates_of(tokenizer):
    templates = tokenizer.chat_template or {}
    return templates if isinstance(templates, dict) else {"default": templates}


def template_differences(tokenizer, ours):
    templates = templates_of(tokenizer)
    if ours.templates != templates:
        yield "templates", f"{ours.templates}, not {templates}"
    for name, got in [("bos_token", ours.bos), ("eos_token", ours.eos)]:
        want = getattr(tokenizer, f"{name}_id")
        if name in str(templates) and want is not None and want < ROWS and got != want:
            yield "template's tokens", f"{name} is {got}, not {want}"


def stop_differences(theirs, ours):
    listed = theirs.stops if isinstance(theirs.stops, list) else [theirs.stops]
    want = {i for i in listed if i is not None and 0 <= i < ROWS}
    if missed := want - ours.stops:
        yield "missed stops", f"does not stop at {missed}"
    # With no stop at all transformers writes to its limit, which nobody wants of llama.cpp.
    extra = {i for i in ours.stops - want if not re.fullmatch(STOPS_BY_TEXT, ours.pieces[i])}
    if want and extra:
        yield "extra stops", f"also stops at {extra}"


def context_of(file):
    keys = query("meta", file)["metadata"]
    return keys[f"{keys['general.architecture']}.context_length"]


def differences(case, theirs, file, runs):
    tokenizer = theirs.tokenizer
    texts = texts_for(case, tokenizer) if tokenizer else {}
    every = [FRAMED_TEXT, *(text for samples in texts.values() for text in samples)]
    templates = [*templates_of(tokenizer)] if tokenizer else []
    try:
        ours = examine(file, every, TOKENS if runs else (), case.embeds, templates)
    except AssertionError as error:
        yield "llama.cpp", str(error)
        return
    if tokenizer:
        yield from token_differences(tokenizer, texts, ours)
        yield from hiding_differences(case, tokenizer, ours)
        yield from template_differences(tokenizer, ours)
    if theirs.outputs is not None:
        yield from stop_differences(theirs, ours)
        rows = slice(None) if case.embeds else slice(context_of(file))
        if runs and (off := distance(ours.outputs[rows], theirs.outputs[rows])) >= TOLERANCE:
            yield "outputs", f"off by {off:.1%}"


def judge(case):
    """Gives the outcome in a word, and a list of faults."""
    theirs = ask_transformers(case)
    case.story += theirs.errors
    if theirs.tokenizer and len(theirs.tokenizer) > ROWS:
        case.may_warn("have no embedding")
    for change in case.afterwards:
        change()
    file = case.folder.parent / "model.gguf"
    command = [*PROGRAM, "convert", case.folder, "-o", file, "--quant=f32"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    said = done.stderr.replace(str(case.folder), "FOLDER")
    case.story.append(said)
    if done.returncode:
        has_cause = theirs.errors or any(re.search(p, said) for p in case.refusals)
        return "refused", [] if done.returncode == 3 and has_cause else ["refused without cause"]

    warnings = [line for line in said.splitlines() if "warning" in line]
    faults = [
        f"warned without cause: {line}"
        for line in warnings
        if not theirs.errors and not any(re.search(pattern, line) for pattern in case.warnings)
    ]
    if case.is_beyond_use:
        faults.append("not refused")
    # After these notes the answers are right: in the judge, and as far as the context goes.
    sound = ["[newer-runtime]"] + ["[context-limited]"] * (not case.embeds)
    excuses = "\n".join(line for line in said.splitlines() if not line.endswith(tuple(sound)))
    excused = set().union(*(a for p, a in case.warnings.items() if re.search(p, excuses)))
    found = dict(differences(case, theirs, file, "running" not in excused))
    faults += [f"{aspect}: {words}" for aspect, words in found.items() if aspect not in excused]
    return "unjudged" if theirs.errors else "warned" if found else "same", faults
