"""--mmproj: its files, types, warnings and refusals. In tests/peers, llama.cpp is the judge."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import ROOT, codes, failure, floats, names, query, run, said, write_bytes_as

RNG = np.random.default_rng(0)
IMAGES = "preprocessor_config.json"


def edit(path, section=None, **changes):
    content = json.loads(path.read_bytes())
    (content[section] if section else content).update(changes)
    path.write_text(json.dumps(content))


def wrap(folder, kind, tower, shapes, images, **text):
    """The tiny Llama as a text model, with random tensors of these shapes beside it."""
    shutil.copytree(ROOT / "tests/models/llama", folder)
    tensors = load_file(folder / "model.safetensors")
    tensors |= {name: np.asarray(RNG.random(shape), "f2") for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors")
    text = json.loads((folder / "config.json").read_bytes()) | text
    config = {"model_type": kind, "text_config": text, "vision_config": tower}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / IMAGES).write_text(json.dumps(images))
    return folder


def with_biases(prefix, shapes):
    weights = {f"{prefix}{name}.weight": shape for name, shape in shapes.items()}
    return weights | {f"{prefix}{name}.bias": shape[:1] for name, shape in shapes.items()}


@pytest.fixture
def model(tmp_path):
    layer = {f"self_attn.{part}_proj": (32, 32) for part in ["q", "k", "v", "out"]}
    layer |= {"layer_norm1": (32,), "layer_norm2": (32,), "mlp.fc1": (8, 32), "mlp.fc2": (32, 8)}
    ends = {"embeddings.patch_embedding": (32, 3, 2, 2), "post_layernorm": (32,)}
    shapes = with_biases("model.vision_model.", ends)
    for number in range(2):
        shapes |= with_biases(f"model.vision_model.encoder.layers.{number}.", layer)
    shapes["model.vision_model.embeddings.position_embedding.weight"] = 16, 32
    shapes["model.connector.modality_projection.proj.weight"] = 32, 128
    tower = {"hidden_size": 32, "intermediate_size": 8, "num_hidden_layers": 2}
    tower |= {"num_attention_heads": 2, "image_size": 8, "patch_size": 2}
    images = {"size": {"longest_edge": 16}, "max_image_size": {"longest_edge": 8}}
    return wrap(tmp_path / "model", "idefics3", tower, shapes, images)


def both(model, *more):
    first, second = model.with_name("m.gguf"), model.with_name("p.gguf")
    return ["convert", model, "-o", first, "--mmproj", second, *more]


def warnings_of(*command):
    return "\n".join(query(*command)["warnings"])


def alone(model):
    result = query("convert", model, "-o", model.with_name("m.gguf"), "--dry-run")
    return said(result, "left-out")


def written(model):
    return sorted(path.name for path in model.parent.iterdir() if path != model)


def keys(model):
    return query("meta", model.with_name("p.gguf"))["metadata"]


def test_both_files_are_foreseen_and_written(model, tmp_path):
    foreseen = query(*both(model, "--dry-run"))
    assert written(model) == []
    result = query(*both(model))
    sizes = [(tmp_path / name).stat().st_size for name in ["m.gguf", "p.gguf"]]
    assert [file["size_bytes"] for file in result["files"]] == sizes
    assert (foreseen["files"], foreseen["total_bytes"]) == (result["files"], sum(sizes))
    assert "left-out" not in codes(result)
    source = floats(model, "model.vision_model.encoder.layers.1.mlp.fc1.weight")
    assert np.array_equal(floats(tmp_path / "p.gguf", "v.blk.1.ffn_up.weight"), source)
    assert keys(model)["clip.vision.preproc_image_size"] == 16
    run("convert", model, "-o", tmp_path / "alone.gguf")
    assert (tmp_path / "alone.gguf").read_bytes() == (tmp_path / "m.gguf").read_bytes()


def test_the_option_is_named_only_where_it_works(model):
    assert "--mmproj" in alone(model)
    (model / IMAGES).unlink()
    assert "--mmproj" not in alone(model)
    assert f"has no {IMAGES}" in failure(*both(model))
    assert written(model) == []


@pytest.mark.parametrize(
    ("options", "matrix", "ragged"),
    [
        ([], "F16", "F16"),
        (["--quant=q4_k_m"], "F16", "F16"),
        (["--size=1MB"], "F16", "F16"),
        (["--quant=q8_0"], "Q8_0", "F16"),
        (["--dtype=bf16"], "BF16", "BF16"),
    ],
)
def test_types(model, tmp_path, options, matrix, ragged):
    run(*both(model, *options))
    types = {row["name"]: row["dtype"] for row in query("ls", tmp_path / "p.gguf")["tensors"]}
    assert (types["v.blk.0.ffn_up.weight"], types["v.blk.0.ffn_down.weight"]) == (matrix, ragged)
    assert types["v.patch_embd.weight"] == types["v.position_embd.weight"] == "F32"
    assert types["v.blk.0.ffn_up.bias"] == "F32"


def test_several_mixes_share_one_projector(model, tmp_path):
    command = ["convert", model, "-o", tmp_path / "m-{quant}.gguf", "--quant=q8_0,f32", "--mmproj"]
    assert "serves every mix" in failure(*command, tmp_path / "p-{quant}.gguf", status=2)
    assert "taken for one model" in failure(*command, tmp_path / "m-f32.gguf", status=2)
    run(*command, tmp_path / "shared.gguf")
    assert written(model) == ["m-f32.gguf", "m-q8_0.gguf", "shared.gguf"]
    run(*both(model))
    assert (tmp_path / "shared.gguf").read_bytes() == (tmp_path / "p.gguf").read_bytes()


def test_options_that_shape_the_model_spare_the_projector(model, tmp_path):
    run(*both(model, "--layers=0", "--set=a.b=c", "--max-shard-size=4KB"))
    assert "v.blk.1.ln1.weight" in names(tmp_path / "p.gguf")
    assert "a.b" not in keys(model)


def test_an_old_projector_takes_force(model, tmp_path):
    (tmp_path / "p.gguf").write_bytes(b"old")
    assert "p.gguf already exists" in failure(*both(model), status=2)
    assert "takes --force" in warnings_of(*both(model, "--dry-run"))
    assert (written(model), (tmp_path / "p.gguf").read_bytes()) == (["p.gguf"], b"old")
    assert query(*both(model, "--force"))["replaced"] == [str(tmp_path / "p.gguf")]


def test_a_failure_in_the_projector_leaves_no_model(model):
    tensors = load_file(model / "model.safetensors")
    tensors["model.connector.modality_projection.proj.weight"] = np.full((32, 128), 1e6, "f4")
    save_file(tensors, model / "model.safetensors")
    assert "--saturate" in failure(*both(model, "--quant=f16"))
    assert written(model) == []
    run(*both(model, "--quant=f16", "--saturate"))


@pytest.mark.parametrize(
    "path", ["m.gguf", "./M.GGUF", "model/../m.gguf", "new/../m.gguf", "m-00001-of-00002.gguf"]
)
def test_the_two_outputs_are_apart(model, tmp_path, path):
    command = ["convert", model, "-o", "m.gguf", "--force", "--mmproj"]
    assert "taken for one model" in failure(*command, path, status=2, cwd=tmp_path)
    run(*command, "model/m.gguf", cwd=tmp_path)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--container-only"], "applies only"),
        (["--vocab-only"], "applies only"),
        (["-o", "m.safetensors"], "applies only"),
        (["--mmproj", "p.bin"], "one local .gguf file"),
        (["--mmproj", "p"], "one local .gguf file"),
    ],
)
def test_misuse(model, tmp_path, options, words):
    assert words in failure(*both(model, *options), status=2, cwd=tmp_path)


def test_a_model_without_a_projector(model, tmp_path):
    assert "none of the tensors" in failure(*both(model, "--drop=*vision*", "--drop=*connector*"))
    assert "leave out --mmproj" in failure(*both(model, "--drop=*post_layernorm.bias"))
    plain = shutil.copytree(ROOT / "tests/models/llama", tmp_path / "plain")
    assert "'llama', and weightmap knows the projectors only of idefics3" in failure(*both(plain))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("model.vision_model.probe", "no rule for Idefics3's projector"),
        ("model.connector.modality_projection.proj.bias", "no place for"),
    ],
)
def test_a_tensor_without_a_place_is_refused(model, name, words):
    tensors = load_file(model / "model.safetensors") | {name: np.ones(32, "f2")}
    save_file(tensors, model / "model.safetensors")
    assert words in failure(*both(model))
    assert "--container-only" not in failure(*both(model))
    run(*both(model, "--drop", name))


@pytest.mark.parametrize(
    ("file", "section", "changes", "words"),
    [
        ("config.json", None, {"novel": 1}, "config.json has novel, which is no setting"),
        ("config.json", "vision_config", {"novel": 1}, "config.json has novel"),
        (IMAGES, None, {"do_center_crop": True}, f"{IMAGES} has do_center_crop"),
        (IMAGES, "size", {"shortest_edge": 3}, "has size.shortest_edge"),
        (IMAGES, None, {"do_resize": False}, "resizes pictures all the same"),
        (IMAGES, None, {"do_image_splitting": False}, "into tiles all the same"),
        (IMAGES, "max_image_size", {"longest_edge": 4}, "tiles of 4 pixels"),
        ("processor_config.json", None, {"novel": 1}, "processor_config.json has novel"),
    ],
)
def test_a_setting_that_is_not_followed_is_reported(model, file, section, changes, words):
    (model / "processor_config.json").write_text('{"image_seq_len": 4}')
    assert words not in warnings_of(*both(model, "--dry-run"))
    edit(model / file, section, **changes)
    assert words in warnings_of(*both(model))


@pytest.mark.parametrize(
    ("file", "section", "changes", "words"),
    [
        ("config.json", "vision_config", {"hidden_act": "relu"}, "hidden_act"),
        ("config.json", "vision_config", {"intermediate_size": 32}, "swaps the two matrices"),
        ("config.json", "vision_config", {"num_attention_heads": 5}, "does not divide"),
        ("config.json", "vision_config", {"patch_size": 0}, "no usable patch_size"),
        ("config.json", "vision_config", {"num_hidden_layers": 1}, "does not fit the numbers"),
        ("config.json", "vision_config", {"image_size": 16}, "has the shape"),
        ("config.json", None, {"vision_config": 3}, "other than an object"),
        ("config.json", None, {"scale_factor": 3}, "does not divide a side"),
        (IMAGES, None, {"image_std": [1, 0, 1]}, "do not normalise"),
        (IMAGES, None, {"image_mean": [1, 1]}, "no usable image_mean"),
        (IMAGES, None, {"image_mean": "red"}, "no usable image_mean"),
    ],
)
def test_a_setting_that_cannot_run_is_refused(model, file, section, changes, words):
    edit(model / file, section, **changes)
    assert words in failure(*both(model))
    assert "--mmproj" not in alone(model)


def test_qwen3s_mergers_are_numbered_by_their_layers(tmp_path):
    block = {"attn.qkv": (24, 8), "attn.proj": (8, 8), "norm1": (8,), "norm2": (8,)}
    block |= {"mlp.linear_fc1": (4, 8), "mlp.linear_fc2": (8, 4)}
    merger = {"norm": (32,), "linear_fc1": (32, 32), "linear_fc2": (32, 32)}
    shapes = with_biases("visual.", {"patch_embed.proj": (8, 3, 2, 2, 2)})
    shapes |= with_biases("visual.merger.", merger | {"norm": (8,)})
    shapes |= {"visual.pos_embed.weight": (4, 8)}
    shapes |= {f"model.layers.0.self_attn.{part}_norm.weight": (8,) for part in "qk"}
    for number in range(3):
        shapes |= with_biases(f"visual.blocks.{number}.", block)
    for number in range(2):
        shapes |= with_biases(f"visual.deepstack_merger_list.{number}.", merger)
    tower = {"depth": 3, "hidden_size": 8, "intermediate_size": 4, "num_heads": 2, "patch_size": 2}
    tower |= {"num_position_embeddings": 4, "deepstack_visual_indexes": [2, 0]}
    images = {"patch_size": 2, "min_pixels": 64, "max_pixels": 1600}
    text = {"model_type": "qwen3_vl_text", "head_dim": 8}
    text["rope_scaling"] = {"mrope_section": [2, 1, 1]}
    model = wrap(tmp_path / "model", "qwen3_vl", tower, shapes, images, **text)
    assert "4 to 100 tokens, which only a llama.cpp newer" in said(
        query(*both(model)), "newer-runtime"
    )
    assert keys(model)["clip.vision.image_max_pixels"] == 1600
    assert keys(model)["clip.vision.is_deepstack_layers"] == [True, False, True]
    source = floats(model, "visual.deepstack_merger_list.0.norm.bias")
    assert np.array_equal(floats(tmp_path / "p.gguf", "v.deepstack.2.norm.bias"), source)
    edit(model / "config.json", "vision_config", deepstack_visual_indexes=[2, 3])
    assert "tower's 3 layers" in failure(*both(model, "--force"))


def test_mistrals_projector_has_the_embedding_of_a_token(tmp_path):
    layer = {f"attention.{part}_proj": (8, 8) for part in "qkvo"}
    layer |= {f"feed_forward.{part}_proj": (8, 8) for part in ["gate", "up", "down"]}
    layer |= {"attention_norm": (8,), "ffn_norm": (8,)}
    last = {"norm": (8,), "patch_merger.merging_layer": (8, 32)}
    last |= {"linear_1": (32, 8), "linear_2": (32, 32)}
    shapes = {"vision_tower.patch_conv.weight": (8, 3, 2, 2), "vision_tower.ln_pre.weight": (8,)}
    shapes |= {f"vision_tower.transformer.layers.0.{name}.weight": layer[name] for name in layer}
    shapes |= {f"multi_modal_projector.{name}.weight": last[name] for name in last}
    tower = {"num_hidden_layers": 1, "hidden_size": 8, "intermediate_size": 8, "patch_size": 2}
    tower |= {"num_attention_heads": 2}
    images = {"size": {"longest_edge": 40}}
    model = wrap(tmp_path / "model", "mistral3", tower, shapes, images, model_type="mistral")
    assert "has no [IMG_BREAK]" in failure(*both(model))
    assert "--mmproj" not in alone(model)
    tokenizer = (model / "tokenizer.json").read_bytes()
    (model / "tokenizer.json").write_bytes(tokenizer.replace(b"</s>", b"[IMG_BREAK]"))
    assert "--image-max-tokens 100" in warnings_of(*both(model))
    row = floats(model, "model.embed_tokens.weight").reshape(32, 32)[1]
    assert np.array_equal(floats(tmp_path / "p.gguf", "v.token_embd.img_break"), row)


def test_the_text_models_settings_may_be_repeated_at_the_top(model):
    before = warnings_of(*both(model, "--dry-run"))
    edit(model / "config.json", **json.loads((model / "config.json").read_bytes())["text_config"])
    edit(model / "config.json", model_type="idefics3")
    assert warnings_of(*both(model)) == before


@pytest.mark.parametrize("name", ["layers.0.mlp.up_proj", "vision_model.encoder.layers.0.mlp.fc1"])
def test_a_quantised_source(model, tmp_path, name):
    path = model / "model.safetensors"
    tensors = {key: ("F16", old.shape, old.tobytes()) for key, old in load_file(path).items()}
    tensors[f"model.{name}.weight"] = "F8_E4M3", (8, 32), bytes([0x38, 0x40] * 128)
    tensors[f"model.{name}.weight_scale_inv"] = "F32", (1, 1), np.float32(0.5).tobytes()
    write_bytes_as(path, tensors)
    scheme = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    edit(model / "config.json", quantization_config=scheme)
    assert "quantiz" not in warnings_of(*both(model))
    file, prefix = ("p.gguf", "v.") if "vision" in name else ("m.gguf", "")
    assert floats(tmp_path / file, f"{prefix}blk.0.ffn_up.weight").tolist() == [0.5, 1] * 128


def test_the_processors_own_image_settings_count(model):
    nested = {"image_processor": {"image_mean": [0, 0.25, 0.5], "image_std": 2}}
    (model / "processor_config.json").write_text(json.dumps(nested))
    run(*both(model))
    assert keys(model)["clip.vision.image_mean"] == [0, 0.25, 0.5]
    assert keys(model)["clip.vision.image_std"] == [2, 2, 2]
