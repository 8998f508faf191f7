"""weightmap refs: stacked arrays, the names of dimensions, and checking references later."""

import json
import os

import numpy as np
import pytest
import references
from safetensors.numpy import save_file
from support import ROOT, codes, failure, query, run, write_header

MOE = ROOT / "examples" / "tiny-moe"


def values(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype("f4")


@pytest.fixture
def make(tmp_path):
    """Gives the references, and the warnings as "CODE: MESSAGE"."""

    def run_refs(*args):
        said = query("refs", *args, "-o", tmp_path / "refs.json")["diagnostics"]
        warnings = [f"{d['code']}: {d['message']}" for d in said if d["level"] == "warning"]
        return json.loads((tmp_path / "refs.json").read_bytes())["refs"], warnings

    return run_refs


def dimensions(refs):
    return {path: node["dimension_names"] for path, (_, _, node) in references.arrays(refs).items()}


def labels(refs, name):
    return np.frombuffer(references.content(refs, name, 8), "<i8").tolist()


@pytest.mark.parametrize("version", [2, 3])
def test_layers_and_experts_become_axes(make, tmp_path, version):
    tensors = {
        f"h.{layer}.experts.{expert}.w": values(layer * 16 + expert, 7, 5)
        for layer in range(12)
        for expert in range(11)
    }
    save_file(tensors | {"head": values(0, 3)}, tmp_path / "m")
    refs, warnings = make(
        tmp_path / "m", "--stack=layers", "--chunk-size=40", "--zarr-format", version
    )
    assert sorted(references.arrays(refs)) == ["expert", "experts.w", "head", "layer"]
    assert references.arrays(refs)["experts.w"][0] == [12, 11, 7, 5] and not warnings
    assert references.content(refs, "experts.w", 4) == np.stack([*tensors.values()]).tobytes()
    assert (labels(refs, "layer"), labels(refs, "expert")) == ([*range(12)], [*range(11)])


def test_a_stack_has_no_gaps(make, tmp_path):
    tensors = {f"h.{i}.norm": values(i, 4) for i in range(4)}
    tensors |= {f"h.{i}.mlp": values(i, 6 if i else 9, 4) for i in range(4)}
    save_file(tensors, tmp_path / "m")
    refs, warnings = make(tmp_path / "m", "--stack=layers")
    axes = {path: labels(refs, names[0]) for path, names in dimensions(refs).items()}
    assert (axes["norm"], axes["mlp"], axes["mlp_2"]) == ([0, 1, 2, 3], [0], [1, 2, 3])
    assert dimensions(refs)["norm"][0] == "layer" and "mlp_2" in warnings[0]


def test_a_number_that_is_spelt_twice(tmp_path):
    save_file({"h.1.w": values(0, 2), "h.01.w": values(1, 2)}, tmp_path / "m")
    assert "--drop" in failure("refs", tmp_path / "m", "-o", tmp_path / "r", "--stack=layers")


def test_two_stacks_keep_their_names(make, tmp_path):
    tensors = {f"encoder.block.{i}.w": values(i, 2) for i in range(3)}
    save_file(tensors | {f"decoder.block.{i}.w": values(i, 2) for i in range(2)}, tmp_path / "m")
    found = dimensions(make(tmp_path / "m", "--stack=layers")[0])
    assert (found["encoder.block.w"][0], found["decoder.block.w"][0]) == ("layer", "layer_2")


def test_header_keys_that_a_stack_cannot_keep_are_named(make, tmp_path):
    header = {
        f"h.{i}.w": {"dtype": "U8", "shape": [1], "data_offsets": [i, i + 1], "scale": i}
        for i in range(2)
    }
    refs, warnings = make(write_header(tmp_path / "m", header, bytes(2)), "--stack=layers")
    assert "scale" not in refs["w/zarr.json"] and warnings[0].startswith("metadata-left-out")


def checkpoints(folder, names, **extra):
    for seed, name in enumerate(names):
        (folder / name).mkdir()
        tensors = {f"h.{i}.w": values(seed * 9 + i, 3, 2) for i in range(2)}
        save_file(tensors | (extra if seed else {}), folder / name / "model.safetensors")
    return [folder / name for name in names]


def test_steps_are_read_from_the_names_and_sorted(make, tmp_path):
    given = checkpoints(tmp_path, ["checkpoint-1000", "checkpoint-1500", "checkpoint-150"])
    refs, warnings = make(*given, "--stack=step", "--stack=layers", "--base-url=https://x.test/run")
    assert labels(refs, "step") == [150, 1000, 1500] and not warnings
    assert refs["w/c/0/0/0/0"][0] == "https://x.test/run/checkpoint-150/model.safetensors"
    refs, _ = make(*given, "--stack=step", "--stack=layers")
    want = [[values(seed * 9 + i, 3, 2) for i in range(2)] for seed in [2, 0, 1]]
    assert references.content(refs, "w", 4) == np.array(want).tobytes()


def test_a_runs_folder_stands_for_its_checkpoints(make, tmp_path):
    (folder := tmp_path / "run").mkdir()
    given = checkpoints(folder, ["checkpoint-1000", "checkpoint-200", "logs"])
    assert make(folder, "--stack=step") == make(*given[:2], "--stack=step")
    (given[2] / "model.safetensors").rename(folder / "model.safetensors")
    assert labels(make(folder, "--stack=step")[0], "step") == [200, 1000]
    assert "left-out" in codes(query("refs", folder, "--stack=step", "-o", tmp_path / "r.json"))


@pytest.mark.parametrize(
    ("names", "steps"),
    [
        ("ck-500 ck-1k", [500, 1000]),
        ("ck-1.5k ck-1.75k ck-2M", [1500, 1750, 2_000_000]),
        ("e-1.0 e-2", [1, 2]),
        ("5ep 10ep", [5, 10]),
        ("v2.model.8 v2.model.16", [8, 16]),
        ("e-0.25 e-0.5", None),
        ("e-1 e-1.5 e-2", None),
        ("ck-500 ck-1e3", None),
        ("ck-2e3 ck-2e4", None),
        ("ck-500 ck-1_000", None),
        ("t-90min t-2h", None),
        ("t-1 t-99999999999T", None),
    ],
)
def test_a_step_is_read_whole_or_not_at_all(make, tmp_path, names, steps):
    given = checkpoints(tmp_path, names.split())
    refs, warnings = make(*given, "--stack=step")
    assert labels(refs, "step") == (steps or list(range(len(given))))
    assert [warning.split(":")[0] for warning in warnings] == ["assumed-setting"] * (not steps)
    assert refs["h.0.w/c/0/0/0"][0].replace("\\", "/").split("/")[-2] == given[0].name


def test_steps_without_numbers_and_tensors_that_come_later(make, tmp_path):
    refs, warnings = make(*checkpoints(tmp_path, "abc", head=values(0, 2)), "--stack=step")
    assert labels(refs, "step") == [0, 1, 2] and warnings[0].startswith("assumed-setting")
    assert labels(refs, dimensions(refs)["head"][0]) == [1, 2] and "head" in warnings[1]


def test_stacking_is_asked_for_and_guards_every_checkpoint(tmp_path):
    given = checkpoints(tmp_path, "ab")
    assert "--stack step" in failure("refs", *given, "-o", tmp_path / "r.json", status=2)
    assert "'layers' or 'step'" in failure("refs", MOE, "-o", "x", "--stack=layer", status=2)
    second = given[1] / "model.safetensors"
    assert "file of the source" in failure("refs", *given, "--stack=step", "-o", second, status=2)


def test_shared_dimensions_say_what_they_run_over(make):
    found = dimensions(make(MOE, "--stack=layers", "--shared-dims")[0])
    assert found["model.embed_tokens.weight"] == found["lm_head.weight"] == ["token", "hidden"]
    assert found["self_attn.k_proj.weight"] == ["layer", "key", "hidden"]
    assert found["self_attn.o_proj.weight"] == ["layer", "hidden", "attention"]
    assert found["input_layernorm.weight"] == ["layer", "hidden"]
    experts = {tuple(names[1:]) for path, names in found.items() if "experts" in path}
    assert experts == {
        ("expert", "expert_intermediate", "hidden"),
        ("expert", "hidden", "expert_intermediate"),
    }


def test_shared_dimensions_of_an_unknown_model_go_by_length(make, tmp_path):
    save_file({"a": values(0, 3, 5), "b": values(0, 5, 5)}, tmp_path / "m")
    assert dimensions(make(tmp_path / "m", "--shared-dims")[0]) == {
        "a": ["size_3", "size_5"],
        "b": ["size_5", "size_5_axis_1"],
    }


@pytest.mark.parametrize(
    ("dims", "cause"),
    [
        ("[ab]=x,y", "3 long in a and 4 in b"),
        ("a=x,x", "used twice"),
        ("a=x,", "empty"),
        ("a=x,scalar", "the scalar"),
    ],
)
def test_dimensions_that_xarray_could_not_open(tmp_path, dims, cause):
    tensors = {"a": values(0, 3, 5), "b": values(0, 4, 5), "scalar": np.ones((), "f4")}
    save_file(tensors, tmp_path / "m")
    assert cause in failure("refs", tmp_path / "m", "-o", tmp_path / "r", "--dims", dims, status=2)


def test_tensors_of_one_shape_have_the_same_chunks(make, tmp_path):
    tensors = {"a": values(0, 1009, 8), "b": values(1, 1009, 8)}
    save_file(tensors, tmp_path / "m")
    refs, _ = make(tmp_path / "m", "--chunk-size=4KiB")
    assert references.arrays(refs)["a"][1] == references.arrays(refs)["b"][1]
    assert all(references.content(refs, k, 4) == v.tobytes() for k, v in tensors.items())


@pytest.mark.parametrize("size", [10, 2_000_000])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda t: t | {"0": values(0, 2)}, "another size"),
        (lambda t: {"a": t["a"], "c": t["b"]}, "other bytes"),
        (lambda t: {"a": t["a"] + 1, "b": t["b"]}, "other bytes"),
    ],
)
def test_verify_finds_a_file_that_was_saved_again(make, tmp_path, size, change, cause):
    tensors = {"a": values(0, size), "b": values(1, 3)}
    save_file(tensors, tmp_path / "m")
    make(tmp_path / "m")
    assert b"No findings in 1 referenced file." in run("verify", tmp_path / "refs.json").stdout
    save_file(change(tensors), tmp_path / "m")
    [finding] = query("verify", tmp_path / "refs.json", status=1)["findings"]
    assert cause in finding["message"]


def test_verify_says_what_samples_cannot_show(make, tmp_path):
    save_file({"a": values(0, 2_000_000)}, tmp_path / "m")
    make(tmp_path / "m")
    os.utime(tmp_path / "m", (1e9, 1e9))
    result = query("verify", tmp_path / "refs.json", status=1)
    assert len(result["findings"]) == 1 and codes(result) == ["not-checked"]
    (tmp_path / "m").unlink()
    assert len(query("verify", tmp_path / "refs.json", status=1)["findings"]) == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"version": 1, "refs": {}}, "do not record their sources"),
        ({"refs": {}, "sources": [{"url": "m"}]}, "source 1 is damaged"),
        (
            {"refs": {}, "sources": [{"url": "m", "size": "9", "xxh64": "0" * 16, "ranges": []}]},
            "damaged",
        ),
        ({"model_type": "llama"}, "weight"),
    ],
)
def test_verify_refuses_other_json(tmp_path, content, cause):
    (tmp_path / "r.json").write_text(json.dumps(content))
    assert cause in failure("verify", tmp_path / "r.json")
