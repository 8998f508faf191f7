"""A small model whose tokenizer's files a test can change.

In tests/peers, transformers and llama.cpp are the judges of the rules that these tests check.
"""

import json
import shutil

import numpy as np
from safetensors.numpy import load_file, save_file
from support import ROOT, codes, failure, query, refusal

MODELS = ROOT / "tests" / "models"
DEFINITION, CONFIG, MAP = "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"
NORMAL, UNKNOWN, CONTROL, USER, UNUSED, BYTE = range(1, 7)
ROWS = 40
DIFFERS, CONFLICT, CORNER = "tokenizer-differs", "tokenizer-conflict", "tokenizer-corner"


class Folder:
    """A model with eight spare rows for tokens."""

    def __init__(self, path):
        self.path = shutil.copytree(MODELS / "llama", path)
        self.output = path.parent / "m.gguf"
        tensors = load_file(path / "model.safetensors")
        tensors["model.embed_tokens.weight"] = np.ones((ROWS, 32), "f2")
        save_file(tensors, path / "model.safetensors")
        self.edit("config.json", vocab_size=ROWS)
        self.write(CONFIG, {"bos_token": "<s>", "eos_token": "</s>"})

    def read(self, name):
        path = self.path / name
        return json.loads(path.read_bytes()) if path.exists() else {}

    def write(self, name, content):
        (self.path / name).parent.mkdir(exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content)
        (self.path / name).write_bytes(text.encode())

    def edit(self, name, **changes):
        self.write(name, self.read(name) | changes)

    def take(self, kind):
        """Another kind of tokenizer, with no config."""
        (self.path / DEFINITION).unlink()
        self.write(CONFIG, {})
        shutil.copytree(MODELS / kind, self.path, dirs_exist_ok=True)

    def add(self, *texts, first=32, **flags):
        new = [{"id": first + i, "content": text} | flags for i, text in enumerate(texts)]
        self.edit(DEFINITION, added_tokens=self.read(DEFINITION)["added_tokens"] + new)

    def frame(self, single):
        definition = self.read(DEFINITION)
        ids = {token["content"]: {"ids": [token["id"]]} for token in definition["added_tokens"]}
        slots = [{"SpecialToken" if s in ids else "Sequence": {"id": s}} for s in single.split()]
        template = {"type": "TemplateProcessing", "single": slots, "special_tokens": ids}
        self.edit(DEFINITION, post_processor={"type": "Sequence", "processors": [template]})

    def convert(self, *expected, args=()):
        """The tokenizer's keys. The warnings must have just these codes. `result` has the rest."""
        self.result = query("convert", self.path, "-o", self.output, "--force", *args)
        # The tiny SentencePiece vocabularies have no room for them.
        self.result["diagnostics"] = [
            each for each in self.result["diagnostics"] if "<0xFF>" not in each["message"]
        ]
        assert codes(self.result, "warning") == [*expected], self.result["diagnostics"]
        keys = query("meta", self.output)["metadata"]
        return {k.removeprefix("tokenizer.").removeprefix("ggml."): v for k, v in keys.items()}

    def notes(self):
        return codes(self.result, "note")

    def refusal(self, code=None):
        """The message. Damaged files are refused with no code."""
        command = ["convert", self.path, "-o", self.output, "--force"]
        return refusal(code, *command) if code else failure(*command)

    def overridden(self, code, *args):
        """The keys of a model that is refused under that code, unless it is allowed."""
        self.refusal(code)
        return self.convert(code, args=["--allow", code, *args])

    def back(self, *args):
        """The JSON files that the last GGUF goes back to, and the codes of the warnings."""
        folder = self.path.parent / "back"
        command = ["convert", self.output, "-o", folder, "--target", "transformers", "--force"]
        warnings = codes(query(*command, *args), "warning")
        return {
            file.name: json.loads(file.read_bytes()) for file in folder.glob("*.json")
        }, warnings

    def make_embedder(self):
        self.edit("config.json", architectures=["LlamaModel"])


def stops(keys):
    return [keys.get(f"{name}_token_id") for name in ["eos", "eot", "eom"]]


def decoder(**tokens):
    return {str(i): {"content": f"<{name}>", "special": True} for name, i in tokens.items()}


def split_by(model, *patterns, digits=True, **options):
    split = {"type": "Split", "behavior": "Isolated"} | options
    steps = [split | {"pattern": {"Regex": pattern}} for pattern in patterns]
    steps += [{"type": "Digits", "individual_digits": True}] * digits
    steps += [{"type": "ByteLevel", "use_regex": False, "add_prefix_space": False}]
    model.edit(DEFINITION, pre_tokenizer={"type": "Sequence", "pretokenizers": steps})
