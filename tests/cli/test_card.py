"""The keys that describe a model: from its card, its name and its generation_config.json."""

import json
import shutil

import gguf
import pytest
import yaml
from support import ROOT, query, run

MODELS = ROOT / "tests" / "models"
CARD = (MODELS / "card" / "README.md").read_text()


@pytest.fixture
def llama(tmp_path):
    return shutil.copytree(MODELS / "llama", tmp_path / "tiny-llama-v1.5")


def convert(folder, *args, source=None):
    """The general keys, and the warnings."""
    output = folder.parent / "m.gguf"
    said = run("convert", source or folder, "-o", output, "--force", *args, cwd=folder).stderr
    keys = query("meta", output)["metadata"]
    general = {k.removeprefix("general."): v for k, v in keys.items() if k.startswith("general.")}
    return general, "".join(line for line in said.decode().splitlines() if "warning" in line)


def with_card(folder, front_matter, *args):
    (folder / "README.md").write_bytes(f"---\n{front_matter}\n---\ntext".encode())
    return convert(folder, *args)


@pytest.mark.parametrize("start, ending", [("", "\n"), ("\ufeff", "\r\n"), ("\n \n", "\n")])
def test_a_whole_card(llama, start, ending):
    (llama / "README.md").write_bytes((start + CARD.replace("\n", ending)).encode())
    keys, said = convert(llama)
    theirs = yaml.load(CARD.split("---")[1], yaml.BaseLoader)
    wanted = {
        name.replace("_", "."): theirs[name]
        for name in [
            "license_name",
            "license_link",
            "description",
            "author",
            "organization",
            "version",
        ]
    } | {
        "type": "model",
        "name": "Tiny Llama v1.5",
        "license": "mit,apache-2.0",
        "tags": ["chat", "it's", "text-generation"],
        "languages": ["en", "no", "fr"],
        "base_model.count": 2,
        "base_model.0.name": "Base Llama 7b v2",
        "base_model.0.organization": "Tiny Org",
        "base_model.0.repo_url": "https://huggingface.co/tiny-org/base-llama-7b-v2",
        "base_model.1.repo_url": "https://example.org/other",
        "dataset.count": 1,
        "dataset.0.name": "Web_Text",
        "dataset.0.repo_url": "https://huggingface.co/datasets/corpus-org/web_text",
    }
    assert not said and {key: keys.get(key) for key in wanted} == wanted


@pytest.mark.parametrize("style", [None, "'", '"', "|", ">"])
@pytest.mark.parametrize("flow", [False, True])
def test_what_pyyaml_writes(llama, style, flow):
    tags = ["a: b", "- c", "#d", "e #f", "it's", '"g"', "\\", "é🦙", " h ", "[i]", "null", "j\n"]
    tags += ["k\n\n l\nm\n\n", "\x1b\t\x85", "some words " * 9 + "end", "\n n", "o,p", "q:r"]
    card = {"other": [{"a": [1, {"b": None}]}, [], tags], "long " * 30: {"a"}, "tags": tags}
    written = yaml.dump(card, default_style=style, default_flow_style=flow, width=30)
    keys, said = with_card(llama, written)
    assert "*id001" in written and not said and keys["tags"] == tags


@pytest.mark.parametrize(
    "front_matter",
    [
        "a: &x mit\nlicense: *x\ntags: [*x, &y b, *y]",
        "a: &x\n- b\n- &y 'c: d'\ntags: *x\nlicense: *y # comment",
        "a:\n  &x\n  !!seq\n  - b\ntags:\n  *x",
        "a: !!str &x |-\n  mit\nlicense: *x",
        "a:\n- &x b: &y license\n*y : *x",
        "a: &x\nlicense: *x\ntags: [!!str null, !!null 'b', ! c]",
        "a: &x {license: mit, tags: [b]}\ntags: [c]\n<<: *x",
        "a: &x\n  license: mit\nb: &y {<<: {tags: [c]}, license: gpl}\n<<: [*x, *y]",
        "? license\n: mit\n? a\n? tags\n: - b",
        "? a\n: &x\n- b\ntags: *x",
        "{a, ? license : mit, b: [c: d], 'tags':[e]}",
    ],
)
def test_anchors_tags_and_keys_are_read_as_pyyaml_reads_them(llama, front_matter):
    keys, said = with_card(llama, front_matter)
    theirs = yaml.safe_load(front_matter)
    assert not said and keys.get("license") == theirs.get("license")
    assert keys.get("tags", []) == [tag for tag in theirs.get("tags", []) if tag]


def aliases(first, each, count):
    """Each line's node has the one before it in place of any {}."""
    lines = [f"k{i + 1}: &k{i + 1} " + each.replace("{}", f"*k{i}") for i in range(count)]
    return "\n".join([f"k0: &k0 {first}", *lines])


@pytest.mark.parametrize(
    ("front_matter", "words"),
    [
        ("a: 'b", "never closed on line 3"),
        ("a: b: c", "needs quotes"),
        ("a: - b", "needs quotes"),
        ("a: [b c", "closing bracket"),
        ("a: b\nc", "a key and a colon"),
        ("a: [b] c", "stray text"),
        ("a:\n    b: c\n  d: e", "wrong indent on line 5"),
        ("a: @b", "misplaced"),
        ('a: "\\q"', "bad escape"),
        ("a: | b", "after |"),
        ("a: *b", "no anchor"),
        ("a: &b [*b]", "no anchor"),
        ("a: & b", "bad anchor"),
        ("a: !!python/tuple [b]", "unknown tag"),
        ("<<: b", "merge key"),
        ("? [a]\n: b", "as a key"),
        (aliases("a", "[{}, {}]", 40), "json-values"),
        (aliases("b" * 100_000, "[{}, {}]", 14), "header-bytes"),
        (aliases("c", "[{}]", 200), "nesting"),
        ("a: \0", "UTF-8"),
        ("a: " + "[" * 5000, "nesting"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_a_card_that_cannot_be_read_is_a_warning(llama, front_matter, words):
    keys, said = with_card(llama, "license: mit\n" + front_matter)
    assert "README.md" in said and words in said
    assert "license" not in keys and keys["name"] == "Tiny Llama v1.5"


@pytest.mark.parametrize(
    ("card", "words"),
    [
        ("", ""),
        ("# Title\n---\nlicense: mit\n---\n", ""),
        ("---\n---", ""),
        ("---\nlicense:\ntags: []\n---", ""),
        ("---\nlicense: mit\n", "to end its front matter"),
        ("---\n- license\n---", "without keys"),
        ("---\nlicense: {id: mit}\n---", "under license"),
    ],
)
def test_cards_with_nothing_to_give(llama, card, words):
    (llama / "README.md").write_text(card)
    keys, said = convert(llama)
    assert words in said and bool(words) == bool(said) and not {"license", "tags"} & set(keys)


@pytest.mark.parametrize(
    ("card", "saved_from", "name", "size"),
    [
        ("model_name: my-own\nsize_label: huge", "a/b", "my-own", "huge"),
        ("", "org/chat-9k-128k-A3b-GPT", "Chat 9k 128k A3b GPT", "9K-A3B"),
        ("", "moe-8x0.5b", "Moe 8x0.5b", "8x0.5B"),
        ("", "/home/someone/run-7", "Tiny Llama v1.5", None),
        ("", "./out", "Tiny Llama v1.5", None),
        # llama.cpp would refuse to load the vocabulary under these names.
        ("", "org/dolphi3-tuned", "Dolphi 3 Tuned", None),
        ("name: From PHI-3 and Modern-BERT", "", "From PHI 3 and Modern BERT", None),
    ],
)
def test_name_and_size(llama, card, saved_from, name, size):
    config = json.loads((llama / "config.json").read_bytes()) | {"_name_or_path": saved_from}
    (llama / "config.json").write_text(json.dumps(config))
    keys, _ = with_card(llama, card)
    count = sum(int(t.n_elements) for t in gguf.GGUFReader(llama.parent / "m.gguf").tensors)
    assert (keys["name"], keys["size_label"]) == (name, size or gguf.size_label(count, 0, 0, 0))


@pytest.mark.parametrize(
    "source", [".", "./", "sub/..", "model.safetensors", "../tiny-llama-v1.5/"]
)
def test_the_name_is_the_same_however_the_folder_is_reached(llama, source):
    (llama / "sub").mkdir()
    assert convert(llama, source=source)[0]["name"] == "Tiny Llama v1.5"


@pytest.mark.parametrize(
    ("place", "name"),
    [
        ("models--owner--tiny-7b/snapshots/0123abcd", "Tiny 7b"),
        ("models--gpt2/snapshots/0123abcd", "Gpt2"),
        ("models--owner--tiny-7b/snapshots/0123abcd/draft", "Draft"),
        ("runs/snapshots/best", "Best"),
    ],
)
def test_a_snapshot_in_the_hubs_cache_has_its_repositorys_name(llama, tmp_path, place, name):
    assert convert(shutil.copytree(llama, tmp_path / place), source=".")[0]["name"] == name


def sample_with(folder, **settings):
    (folder / "generation_config.json").write_text(json.dumps(settings))
    said = convert(folder)[1]
    fields = gguf.GGUFReader(folder.parent / "m.gguf").fields
    return {
        key.removeprefix("general.sampling."): (field.types[0].name, field.contents())
        for key, field in fields.items()
        if key.startswith("general.sampling.")
    }, said


def test_sampling_defaults(llama):
    given = {"temperature": 1, "top_k": 20.0, "top_p": "0.75", "repetition_penalty": 1.125}
    harmless = {"do_sample": True, "num_beams": 1, "bad_words_ids": None, "min_length": 0}
    harmless |= {"transformers_version": "4.44.0", "suppress_tokens": [], "min_p": None}
    assert sample_with(llama, **given, **harmless, sequence="top_k;temp", eos_token_id=1) == (
        {
            "sequence": ("STRING", "top_k;temp"),
            "top_k": ("INT32", 20),
            "top_p": ("FLOAT32", 0.75),
            "temp": ("FLOAT32", 1),
            "penalty_repeat": ("FLOAT32", 1.125),
        },
        "",
    )


@pytest.mark.parametrize(
    "setting",
    [{"num_beams": 4}, {"bad_words_ids": [[3]]}, {"new": True}, {"top_p": 2}, {"top_k": 0.5}],
    ids=str,
)
def test_a_sampling_setting_that_is_lost_is_a_warning(llama, setting):
    keys, said = sample_with(llama, **setting, eos_token_id=1)
    assert not keys and "generation_config.json" in said and next(iter(setting)) in said
