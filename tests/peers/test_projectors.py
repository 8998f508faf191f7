"""Vision projectors: what libmtmd makes of a picture against transformers, and our file against
that of llama.cpp's converter. Each is a row of PROJECTORS."""

import fnmatch
import functools
import json
import shutil

import numpy as np
import pytest
from peers.converter import convert_as_llama_cpp_does
from peers.families import TOLERANCE, distance
from peers.families.row import only_theirs
from peers.hub import SMOLVLM, fetch
from peers.libmtmd import look
from peers.llama_cpp import tool
from peers.projectors import PROJECTORS, features, picture
from peers.test_converter import contents
from peers.tiny import edit_json
from PIL import Image, ImageDraw
from safetensors.numpy import load_file
from support import failure, query, said


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Gives a row's folder and its model."""

    @functools.cache
    def save(name):
        folder = tmp_path_factory.mktemp("saved") / "model"
        folder.mkdir()
        return folder, PROJECTORS[name].save(name, folder)

    return save


def convert(folder, into, quant="f32", options=()):
    """The two files, and the warnings that the second brings."""
    files = into / "m.gguf", into / "p.gguf"
    outputs = ["-o", files[0], "--mmproj", files[1]]
    both = query("convert", folder, *outputs, "--quant", quant, *options)
    alone = query("convert", folder, "-o", into / "alone.gguf", "--dry-run")
    assert said(alone, "left-out").count("--mmproj") == (not options)
    return files, [line for line in both["warnings"] if line not in alone["warnings"]]


def link_smolvlm(folder):
    folder.mkdir()
    for file in fetch(SMOLVLM).iterdir():
        (folder / file.name).symlink_to(file)
    return folder


def nest_image_processor(folder):
    """As a processor saves it in transformers 5. The file that it leaves there no longer counts."""
    settings = json.loads((folder / "preprocessor_config.json").read_bytes())
    whole = {"image_processor": settings, "processor_class": "Processor"}
    (folder / "processor_config.json").write_text(json.dumps(whole))
    edit_json(folder / "preprocessor_config.json", image_mean=[0.1] * 3, do_normalize=True)


@pytest.mark.parametrize("is_published", [False, True], ids=["saved", "published"])
@pytest.mark.parametrize("name", PROJECTORS)
def test_a_picture_gives_the_same_tokens(saved, name, is_published, tmp_path):
    row, (folder, model) = PROJECTORS[name], saved(name)
    folder = shutil.copytree(folder, tmp_path / "model")
    if not is_published:
        nest_image_processor(folder)
    elif row.publish:
        row.publish(folder)
    files, warnings = convert(folder, tmp_path, options=row.options)
    assert len(warnings) == len(row.warnings), warnings
    assert all(words in line for words, line in zip(row.warnings, warnings, strict=True))
    assert distance(look(*files, row.picture), row.expected(model, row.picture)) < TOLERANCE


@pytest.mark.parametrize("name", [name for name in PROJECTORS if PROJECTORS[name].is_renamed])
def test_transformers_own_names_give_the_same_file(saved, name, tmp_path):
    folder, model = saved(name)
    first = convert(folder, tmp_path)[0][1]
    again = shutil.copytree(folder, tmp_path / "again/model")
    model.save_pretrained(again, save_original_format=False)
    assert (
        load_file(again / "model.safetensors").keys()
        != load_file(folder / "model.safetensors").keys()
    )
    assert convert(again, again.parent)[0][1].read_bytes() == first.read_bytes()


def test_qwens_limits_on_a_picture_are_followed(saved, tmp_path):
    row, (folder, model) = PROJECTORS["qwen3_vl"], saved("qwen3_vl")
    folder = shutil.copytree(folder, tmp_path / "model")
    size, large = {"shortest_edge": 256, "longest_edge": 4 * 256}, np.full((64, 64, 3), 200, "u1")
    edit_json(folder / "preprocessor_config.json", size=size)
    got = look(*convert(folder, tmp_path)[0], large)
    assert len(got) == 4 and distance(got, row.expected(model, large, size=size)) < TOLERANCE


@pytest.mark.parametrize(("quant", "most"), [("f16", 0.01), ("bf16", 0.05), ("q8_0", 0.1)])
@pytest.mark.parametrize("name", PROJECTORS)
def test_each_type_runs(saved, name, quant, most, tmp_path):
    row, (folder, model) = PROJECTORS[name], saved(name)
    files, _ = convert(folder, tmp_path, quant, row.options)
    assert distance(look(*files, row.picture), row.expected(model, row.picture)) < most


@pytest.mark.parametrize(
    "changes",
    [
        {"do_normalize": False},
        {"rescale_factor": 0.01},
        {"do_rescale": False, "image_mean": [99, 120, 140], "image_std": [50, 60, 70]},
        {"image_mean": 0.25, "image_std": 0.75},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_colours_are_prepared_as_the_processor_says(saved, changes, tmp_path):
    row, (folder, model) = PROJECTORS["idefics3"], saved("idefics3")
    folder = shutil.copytree(folder, tmp_path / "model")
    edit_json(folder / "preprocessor_config.json", **changes)
    got = look(*convert(folder, tmp_path)[0], row.picture)
    assert distance(got, row.expected(model, row.picture, **changes)) < TOLERANCE
    assert distance(got, row.expected(model, row.picture)) > 4 * TOLERANCE


def test_a_large_picture_is_cut_into_the_same_tiles(saved, tmp_path):
    row, (folder, model) = PROJECTORS["idefics3"], saved("idefics3")
    folder = shutil.copytree(folder, tmp_path / "model")
    size, large = {"longest_edge": 144}, picture(96, 144)
    edit_json(folder / "preprocessor_config.json", size=size)
    got = look(*convert(folder, tmp_path)[0], large)
    want = features(model, row.prepare(large, size=size)).detach().numpy()
    assert got.shape == want.shape == (7 * 4, 64)
    # The last is the whole picture, which each shrinks with its own filter.
    assert distance(got[:-4], want[:-4]) < TOLERANCE


def test_llama_cpp_fills_gemmas_square_with_black(saved, tmp_path):
    row, (folder, model) = PROJECTORS["gemma3"], saved("gemma3")
    wide = np.full((32, 64, 3), 200, np.uint8)
    framed = np.pad(wide, [(16, 16), (0, 0), (0, 0)])
    got = look(*convert(folder, tmp_path)[0], wide)[:4]
    assert distance(got, row.expected(model, framed)[:4]) < TOLERANCE
    assert distance(got, row.expected(model, wide)[:4]) > 0.1


@pytest.mark.parametrize(
    ("name", "wide"),
    [("idefics3", np.full((24, 48, 3), 200, np.uint8)), ("qwen3_vl", picture(64, 128))],
    ids=["idefics3", "qwen3_vl"],
)
def test_a_picture_of_another_shape_gives_the_same_tokens(saved, name, wide, tmp_path):
    row, (folder, model) = PROJECTORS[name], saved(name)
    got = look(*convert(folder, tmp_path)[0], wide)
    assert distance(got[:4], row.expected(model, wide)[:4]) < TOLERANCE


# ---- llama.cpp's converter ----

EXPLAINED = [
    ("general.basename general.*.version", only_theirs, "It guesses these from a name."),
    ("general.quantization_version", only_theirs, "We write it where there are blocks."),
    (
        "general.dataset.*.repo_url",
        lambda ours, theirs: ours.replace("/datasets/", "/") == theirs,
        "Its address is that of a model, and leads nowhere.",
    ),
]
KINDS = ["f32", "f16", "bf16", "q8_0"]
JOBS = [(name, kind) for name in PROJECTORS for kind in KINDS] + [("real", "f16")]


@pytest.fixture(scope="module")
def theirs(request, saved, tmp_path_factory):
    root = tmp_path_factory.mktemp("theirs")
    tests = [item for item in request.session.items if "theirs" in item.fixturenames]
    chosen = {(test.callspec.params["name"], test.callspec.params["kind"]) for test in tests}
    for name in {name for name, _ in chosen}:
        if name == "real":
            link_smolvlm(root / name)
            continue
        shutil.copytree(saved(name)[0], root / name)
        for change in filter(None, [PROJECTORS[name].publish, PROJECTORS[name].help_converter]):
            change(root / name)
    for name, kind in chosen:
        convert_as_llama_cpp_does(root / name, root / f"{name}.{kind}", kind, "--mmproj")
    return root


def differences(our_file, their_file, explained):
    ours, theirs = contents(our_file), contents(their_file)
    for key in sorted({*ours, *theirs}):
        our_form, our_value = ours.get(key, (None, None))
        their_form, their_value = theirs.get(key, (None, None))
        has_other_form = our_form and their_form and our_form != their_form
        name = f"{key}:form" if has_other_form else key
        if (has_other_form or not np.array_equal(our_value, their_value)) and not any(
            any(fnmatch.fnmatch(name, glob) for glob in globs.split())
            and holds(our_value, their_value)
            for globs, holds, _ in explained
        ):
            yield f"{key} is {our_form} {our_value!s:.80}, not {their_form} {their_value!s:.80}"


@pytest.mark.parametrize(("name", "kind"), JOBS)
def test_each_difference_from_the_converter_is_explained(theirs, name, kind, tmp_path):
    row = PROJECTORS["idefics3" if name == "real" else name]
    files, _ = convert(theirs / name, tmp_path, kind, row.options)
    found = list(differences(files[1], theirs / f"{name}.{kind}", EXPLAINED + row.explained))
    assert not found, "\n".join(found)


@pytest.mark.parametrize(("name", "kind"), [("llama4", "f32")])
def test_llama_4_is_refused_while_llama_cpp_transposes_its_tokens(theirs, saved, name, kind):
    row, (folder, model) = PROJECTORS[name], saved(name)
    job = ["convert", folder, "-o", theirs / "m.gguf", "--quant", kind]
    assert "column by column" in failure(*job, "--mmproj", theirs / "p.gguf")
    query(*job)
    by_rows = row.expected(model, row.picture).reshape(3, 3, -1).swapaxes(0, 1).reshape(9, -1)
    assert distance(look(theirs / "m.gguf", theirs / f"{name}.{kind}", row.picture), by_rows) > 0.5


def test_an_audio_tower_is_left_out_with_a_note(saved, tmp_path):
    files = ["-o", tmp_path / "m.gguf", "--mmproj", tmp_path / "p.gguf", "--dry-run"]
    notes = said(query("convert", saved("gemma4+clipped")[0], *files), "left-out")
    assert "model.audio_tower" in notes and "vision" not in notes


# ---- A real model ----


def test_smolvlm_describes_a_picture(tmp_path):
    folder = link_smolvlm(tmp_path / "model")
    # As published it makes seventeen tiles of every picture, which takes eight times as long.
    settings = json.loads((folder / "preprocessor_config.json").read_bytes())
    (folder / "preprocessor_config.json").unlink()
    settings["size"] = {"longest_edge": 512}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    files, warnings = convert(folder, tmp_path)
    assert not warnings
    picture = Image.new("RGB", (512, 512), "white")
    ImageDraw.Draw(picture).ellipse((96, 96, 416, 416), "red")
    picture.save(tmp_path / "picture.png")
    asked = ["--image", tmp_path / "picture.png", "-p", "Describe this picture."]
    quick = ["--temp", 0, "-n", 20, "--no-warmup", "-t", 1]
    said = tool("mtmd-cli", "-m", files[0], "--mmproj", files[1], *asked, *quick).stdout.lower()
    assert b"red" in said
    assert b"circ" in said


@pytest.mark.parametrize("name", ["qwen3_vl", "llama4"])
def test_a_release_has_the_projector_or_says_why_not(saved, name, tmp_path):
    result = query("release", saved(name)[0], "-o", tmp_path, "--name=m", "--quant=f32")
    modelfile = (tmp_path / "Modelfile").read_text()
    assert ("mmproj-m.gguf" in modelfile) == (name == "qwen3_vl")
    if name == "llama4":
        assert "column by column" in said(result, "partial-output")
        return
    row, files = PROJECTORS[name], (tmp_path / "m-F32.gguf", tmp_path / "mmproj-m.gguf")
    assert (
        distance(look(*files, row.picture), row.expected(saved(name)[1], row.picture)) < TOLERANCE
    )
