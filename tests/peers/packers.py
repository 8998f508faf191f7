"""Has the quantisers' own libraries write small checkpoints, and dequantise them again.

Usage: packers.py FOLDER SEED COUNT, with the packages of packers.txt on PYTHONPATH.
Writes COUNT cases for each packer to FOLDER/PACKER/N. The weights of each are in N.npz.
FOLDER/whole gets a few models that can be run.
"""

import copy
import gc
import json
import random
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
import transformers
from safetensors.torch import save_file

TOKENS = list(range(1, 600, 25))


def random_weight(outputs, inputs):
    """Rows without negative values get a zero point of 0, and those with no others the largest."""
    weight = torch.randn(outputs, inputs) * 0.1
    signs = torch.randint(-1, 6, (outputs, 1))
    return torch.where(signs.abs() == 1, weight.abs() * signs, weight)


def random_layer(outputs, inputs):
    layer = torch.nn.Linear(inputs, outputs, bias=False)
    layer.weight.data = random_weight(outputs, inputs)
    return layer


def random_llama(width=128):
    config = transformers.LlamaConfig(
        hidden_size=width,
        intermediate_size=2 * width,
        num_hidden_layers=1,
        num_attention_heads=2,
        vocab_size=64,
    )
    model = transformers.LlamaForCausalLM(config).eval()
    for layer in projections(model).values():
        layer.weight.data = random_weight(*layer.weight.shape)
    return model


def projections(model):
    return {name: layer for name, layer in model.named_modules() if name.endswith("_proj")}


def save(folder, tensors, config, file="config.json"):
    save_file(
        {f"l.{name}": value.contiguous() for name, value in tensors.items()},
        folder / "model.safetensors",
    )
    content = {"quantization_config": config} if file == "config.json" else config
    (folder / file).write_text(json.dumps(content))


def gptqmodel_integers(folder, rng, number):
    from gptqmodel import __version__
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.quantization import FORMAT, QuantizeConfig, Quantizer
    from gptqmodel.utils import model as formats

    bits = [4, 2, 3, 8][number % 4]
    outputs, inputs = 32 * rng.randint(1, 4), 128 * rng.randint(1, 3)
    if bits != 3 and rng.random() < 0.5:
        outputs, inputs = outputs - rng.randint(0, 20), inputs - rng.randint(0, 10)
    choices = {
        "group_size": rng.choice([-1, 16, 32, 64, 128]),
        "sym": rng.random() < 0.3,
        "desc_act": rng.random() < 0.5,
    }
    form = rng.choice([FORMAT.GPTQ, FORMAT.GPTQ, FORMAT.GPTQ_V2])
    config = QuantizeConfig(
        bits, format=form, act_group_aware=False, offload_to_disk=False, **choices
    )
    config.meta_set_versionable("quantizer", [f"gptqmodel:{__version__}"])
    size = inputs if config.group_size < 0 else config.group_size
    group_of = (torch.randperm(inputs) if config.desc_act else torch.arange(inputs)) // size

    layer = random_layer(outputs, inputs)
    quantizer = Quantizer(config)
    quantizer.configure(perchannel=True)
    scales, zeros = [], []
    for group in range(group_of.max() + 1):
        columns = layer.weight.data[:, group_of == group]
        quantizer.find_params(columns, weight=True)
        layer.weight.data[:, group_of == group] = quantizer.quantize(columns)
        scales.append(quantizer.scale)
        zeros.append(quantizer.zero)
    packed = TorchLinear(bits, in_features=inputs, out_features=outputs, bias=False, **choices)
    packed.pack_original(layer, torch.cat(scales, 1), torch.cat(zeros, 1), group_of.int())

    if form == FORMAT.GPTQ:
        formats.convert_gptq_v2_to_v1_format_module(packed, config)
    settings = config.to_dict()
    file = rng.choice(["config.json", "quantize_config.json", "transformers"])
    if file == "transformers":
        file, settings = "config.json", transformers.GPTQConfig.from_dict(settings).to_dict()
    else:
        settings.pop(rng.choice(["format", "checkpoint_format", "neither"]), None)
    save(folder, packed.state_dict(), settings, file)
    if form == FORMAT.GPTQ:
        formats.convert_gptq_v1_to_v2_format_module(packed, bits, torch.int32)
    packed.scales = packed.scales.float()
    return {"l.weight": super(TorchLinear, packed).dequantize_weight().T}


def gptqmodel_fp8(folder, rng, number):
    from gptqmodel.nn_modules.qlinear.fp8 import TorchFP8Linear
    from gptqmodel.quantization.config import FP8Config

    method = ["row", "block", "tensor"][number % 3]
    choices = {
        "format": rng.choice(["float8_e4m3fn", "float8_e5m2"]),
        "weight_scale_method": method,
        "weight_block_size": rng.choice([[32, 32], [16, 64]]) if method == "block" else None,
    }
    outputs, inputs = 64 * rng.randint(1, 3), 64 * rng.randint(1, 3)
    packed = TorchFP8Linear(8, -1, True, False, inputs, outputs, **choices)
    packed.pack_original(random_layer(outputs, inputs), None, None)
    save(folder, packed.state_dict(), FP8Config(offload_to_disk=False, **choices).to_dict())
    return {"l.weight": packed.dequantize_weight(dtype=torch.float32).T}


def rounding_of(model, **choices):
    from auto_round import AutoRound

    return AutoRound(
        model,
        tokenizer=SimpleNamespace(save_pretrained=lambda folder: None),
        iters=0,
        disable_opt_rtn=True,
        disable_model_free=True,
        low_cpu_mem_usage=False,
        device_map="cpu",
        # Otherwise the values depend on whether the processor has BF16.
        amp=False,
        **choices,
    )


def lift_saved_files(folder):
    saved = next(folder.rglob("config.json")).parent
    for file in list(saved.iterdir()):
        file.rename(folder / file.name)


def auto_round(folder, rng, number):
    from auto_round.export.export_to_awq.utils import WQLinear_GEMM, dequantize_gemm

    forms = ["auto_round", "auto_round:gptqmodel", "auto_gptq", "auto_round:auto_awq", "auto_awq"]
    form = forms[number % len(forms)]
    widths = {
        "auto_round": range(2, 9),
        "auto_gptq": [2, 3, 4, 8],
        "auto_round:gptqmodel": [2, 3, 4],
    }.get(form, [4])
    bits = rng.choice(widths)
    exceptions = {}
    if "awq" not in form and bits < 5 and rng.random() < 0.5:
        exceptions = {
            "model.layers.0.mlp.up_proj": {"bits": rng.choice([2, 3]), "group_size": 32},
            "model.layers.0.mlp.down_proj": {"bits": 16},
        }
    rounding = rounding_of(
        random_llama(),
        bits=bits,
        group_size=rng.choice([-1, 32, 64, 128]),
        # Symmetric weights go to the GPTQ packer, which lacks 5 to 7 bits.
        sym=bits == 8 or (bits < 5 and number >= len(forms) and rng.random() < 0.4),
        layer_config=exceptions,
    )
    model, _ = rounding.quantize_and_save(str(folder), format=form)
    lift_saved_files(folder)

    def weight_of(layer):
        layer.scales = layer.scales.float()
        if isinstance(layer, WQLinear_GEMM):
            return dequantize_gemm(layer.qweight, layer.qzeros, layer.scales, 4, layer.group_size).T
        layer.bias = None
        if hasattr(layer, "g_idx"):
            # With one, which is always in order, forward() works only for square layers.
            del layer.g_idx
        return layer(torch.eye(layer.infeatures)).T

    packed = {name: layer for name, layer in projections(model).items() if hasattr(layer, "scales")}
    return {f"{name}.weight": weight_of(layer) for name, layer in packed.items()}


def auto_round_fp8(folder, rng, number):
    scheme = ["MXFP8", "FP8_BLOCK", "FPW8A16"][number % 3]
    forms = ["auto_round", "llm_compressor"] + ["fp8"] * (scheme == "FP8_BLOCK")
    rounding = rounding_of(random_llama(rng.choice([128, 256])), scheme=scheme)
    # Until it is saved, the model holds the values that the codes stand for.
    model, _ = rounding.quantize()
    want = {f"{name}.weight": layer.weight.clone() for name, layer in projections(model).items()}
    rounding.save_quantized(str(folder), format=forms[number // 3 % len(forms)])
    lift_saved_files(folder)
    return want


def compressed_tensors(folder, rng, number):
    from compressed_tensors import quantization as library

    def weights(strategy):
        extra = {
            "block": {"block_structure": rng.choice([[32, 32], [128, 128], [48, 80], [16, 64]])},
            "group": {"group_size": rng.choice([16, 32, 64])},
        }
        return {"type": "float", "strategy": strategy} | extra.get(strategy, {})

    per_tensor = {"type": "float", "strategy": "tensor"}
    first = ["block", "group", "channel", "tensor"][number % 4]
    config = library.QuantizationConfig(
        config_groups={
            "mlp": {"targets": ["re:.*mlp.*_proj"], "weights": weights(first)},
            "attention": {
                "targets": ["re:.*attn.*_proj"],
                "weights": weights(rng.choice(["channel", "tensor"])),
                "input_activations": rng.choice([None, per_tensor]),
            },
        },
        kv_cache_scheme=rng.choice([None, per_tensor]),
    )
    model = random_llama()
    library.apply_quantization_config(model, config)
    for name, value in model.named_parameters():
        if name.endswith("_scale"):
            value.data.uniform_(0.002, 0.01)
    return compress(model, folder)


def transformers_fp8(folder, rng, number):
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

    block = rng.choice([(128, 128), (32, 32), (16, 64), (1, 32)])
    config = transformers.FineGrainedFP8Config(
        weight_block_size=block, scale_fmt=["float", "ue8m0"][number % 2]
    )
    quantizer = SimpleNamespace(quantization_config=config)
    weight = random_weight(block[0] * rng.randint(1, 4), block[1] * rng.randint(1, 4))
    made = Fp8Quantize(quantizer).convert({"l.weight": weight})
    save(folder, {name[2:]: value for name, value in made.items()}, config.to_dict())
    codes, scales = made["l.weight"], made["l.weight_scale_inv"]
    return {"l.weight": Fp8Dequantize(quantizer)._dequantize_one(codes, scales, torch.float32)}


def modelopt(folder, rng, number):
    import modelopt.torch.quantization as library
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.quantization.qtensor import FP8QTensor
    from safetensors.torch import load_file

    recipes = [
        library.FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG,
        library.FP8_DEFAULT_CFG,
        library.FP8_PER_CHANNEL_PER_TOKEN_CFG,
    ]
    recipe = copy.deepcopy(recipes[number % 3])
    if rng.random() < 0.5:
        recipe["quant_cfg"] += library.FP8_KV_CFG["quant_cfg"]
    model = random_llama(rng.choice([128, 256]))
    model.config.architectures = [type(model).__name__]
    library.quantize(model, recipe, lambda model: model(torch.randint(64, (1, 8))))
    export_hf_checkpoint(model, export_dir=folder)
    if rng.random() < 0.3:
        model.config.quantization_config = None
        model.config.save_pretrained(folder)

    stored = load_file(folder / "model.safetensors")

    def weight_of(name):
        codes, scale = stored[name], stored[name + "_scale"]
        blocks = {-1: 128, -2: 128} if scale.ndim == 4 else None
        scale = scale[:, 0, :, 0] if blocks else scale.reshape(-1, 1)
        tensor = FP8QTensor(codes.shape, torch.float32, codes)
        return tensor.dequantize(scale=scale, block_sizes=blocks)

    return {f"{name}.weight": weight_of(f"{name}.weight") for name in projections(model)}


def calibrated(model, groups):
    """Gives the layers compressed-tensors' scales and zero points, from their extremes."""
    from compressed_tensors import quantization as library
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    config = library.QuantizationConfig(config_groups=groups, ignore=["lm_head"])
    library.apply_quantization_config(model, config)
    for layer in projections(model).values():
        weight = layer.weight.data
        overall = None
        if hasattr(layer, "weight_global_scale"):
            overall = layer.weight_global_scale.data = generate_gparam(weight.min(), weight.max())
        parts = weight.reshape(*layer.weight_scale.shape, -1)
        scale, zero = calculate_qparams(
            parts.amin(-1), parts.amax(-1), layer.quantization_scheme.weights, overall
        )
        layer.weight_scale.data.copy_(scale)
        if hasattr(layer, "weight_zero_point"):
            layer.weight_zero_point.data.copy_(zero)
    return model


def compress(model, folder):
    """Saves the model, and leaves it with the weights that compressed-tensors decodes."""
    from compressed_tensors.compressors import ModelCompressor

    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    compressor.decompress_model(model)
    return {f"{name}.weight": layer.weight for name, layer in projections(model).items()}


def compressed_integers(folder, rng, number):
    def weights(bits):
        size = rng.choice([None, 16, 32, 128])
        grouping = {"strategy": "group", "group_size": size} if size else {"strategy": "channel"}
        return {"num_bits": bits, "symmetric": rng.random() < 0.5} | grouping

    groups = {
        "mlp": {
            "targets": ["re:.*mlp.*_proj"],
            "weights": weights([4, 8, 2, 3, 5, 6, 7][number % 7]),
        },
        "attention": {"targets": ["re:.*attn.*_proj"], "weights": weights(rng.choice([4, 8]))},
    }
    # With activations of 8 bits, as in W8A8, the weights are not packed.
    if number % 2:
        groups["attention"]["weights"] = weights(8)
        groups["attention"]["input_activations"] = {"strategy": "tensor", "symmetric": False}
    return compress(calibrated(random_llama(), groups), folder)


def compressed_fp4(folder, rng, number):
    preset = ["NVFP4", "MXFP4", "NVFP4A16", "MXFP4A16"][number % 4]
    return compress(calibrated(random_llama(), {preset: ["Linear"]}), folder)


def auto_round_fp4(folder, rng, number):
    rounding = rounding_of(random_llama(), scheme="MXFP4")
    model, _ = rounding.quantize()
    want = {f"{name}.weight": layer.weight.clone() for name, layer in projections(model).items()}
    rounding.save_quantized(str(folder), format=["auto_round", "llm_compressor"][number % 2])
    lift_saved_files(folder)
    return want


def export_by_modelopt(model, recipe, folder):
    """Saves the model, and gives the weights that ModelOpt decodes."""
    import modelopt.torch.quantization as library
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.quantization.qtensor import INT8QTensor, MXFP4QTensor, NVFP4QTensor
    from safetensors.torch import load_file

    model.config.architectures = [type(model).__name__]
    shapes = {f"{name}.weight": layer.weight.shape for name, layer in projections(model).items()}
    library.quantize(model, copy.deepcopy(getattr(library, recipe)), None)
    export_hf_checkpoint(model, export_dir=folder)
    stored = load_file(folder / "model.safetensors")

    def weight_of(name):
        made = (shapes[name], torch.float32, stored[name])
        scale = stored[name + "_scale"]
        if scale.dtype == torch.uint8:
            scale = scale.reshape(-1, 1)
            return MXFP4QTensor(*made).dequantize(scale=scale, block_sizes={-1: 32})
        if name + "_scale_2" not in stored:
            return INT8QTensor(*made).dequantize(scale=scale[:, None], block_sizes=None)
        overall = stored[name + "_scale_2"]
        sizes = {-1: shapes[name][1] // scale.shape[1]}
        return NVFP4QTensor(*made).dequantize(scale=scale, double_scale=overall, block_sizes=sizes)

    return {name: weight_of(name) for name in shapes}


def modelopt_fp4_and_int8(folder, rng, number):
    recipes = [
        "W4A16_NVFP4",
        "INT8_WEIGHT_ONLY",
        "NVFP4_DEFAULT",
        "MXFP4_DEFAULT",
        "W4A8_NVFP4_FP8",
    ]
    return export_by_modelopt(random_llama(), recipes[number % len(recipes)] + "_CFG", folder)


def modelopt_as_it_runs(folder, rng, number):
    """It decodes few of these, so the weights are those of its own simulated layers."""
    import modelopt.torch.quantization as library
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.export.unified_export_hf import requantize_resmooth_fused_llm_layers

    recipes = ["INT4_AWQ", "INT8_SMOOTHQUANT", "INT4_BLOCKWISE_WEIGHT_ONLY", "W4A8_AWQ_BETA"]
    recipe = copy.deepcopy(getattr(library, recipes[number % len(recipes)] + "_CFG"))
    model = random_llama(rng.choice([128, 256]))
    model.config.architectures = [type(model).__name__]
    library.quantize(model, recipe, lambda model: model(torch.randint(64, (1, 8))))
    # The export begins with this, which moves some scales of inputs into the norms.
    requantize_resmooth_fused_llm_layers(model)
    want = {}
    for name, layer in projections(model).items():
        factors = layer.input_quantizer.pre_quant_scale
        quantizer = layer.weight_quantizer
        # W4A8's second step, to FP8, is left to the runtime.
        if isinstance(quantizer, torch.nn.Sequential):
            quantizer = quantizer[0]
        weight = quantizer(layer.weight)
        want[f"{name}.weight"] = weight if factors is None else weight * factors
    export_hf_checkpoint(model, export_dir=folder)
    return want


def load_in_8_bits(model, folder):
    """Saves the model, and gives the weights that bitsandbytes decodes."""
    from bitsandbytes.functional import int8_vectorwise_dequant

    with tempfile.TemporaryDirectory() as plain:
        model.save_pretrained(plain)
        config = transformers.BitsAndBytesConfig(load_in_8bit=True)
        model = type(model).from_pretrained(plain, quantization_config=config, device_map="cpu")
        model.save_pretrained(folder)
    return {
        f"{name}.weight": int8_vectorwise_dequant(layer.weight.data, layer.weight.SCB)
        for name, layer in projections(model).items()
    }


def bitsandbytes_int8(folder, rng, number):
    return load_in_8_bits(random_llama(rng.choice([40, 128])), folder)


def convert_by_mlx(model, folder, choose=None, **choices):
    """Saves the model as mlx-lm's conversion does, but for the tokenizer, and gives MLX's."""
    from mlx_lm import utils

    with tempfile.TemporaryDirectory() as plain:
        model.save_pretrained(plain)
        converted, config = utils.load_model(Path(plain))
    converted, config = utils.quantize_model(converted, config, quant_predicate=choose, **choices)
    utils.save_model(folder, converted)
    utils.save_config(config, folder / "config.json")
    return converted


def mlx(folder, rng, number):
    import mlx.core as mx

    kinds = [{"bits": bits} for bits in [4, 2, 3, 5, 6, 8]]
    kinds += [{"mode": mode, "bits": None} for mode in ["mxfp4", "nvfp4", "mxfp8"]]
    kind = kinds[number % len(kinds)]
    own = {
        "lm_head": {"bits": rng.choice([3, 6, 8]), "group_size": rng.choice([32, 128])},
        "model.layers.0.mlp.up_proj": {"bits": 8},
        "model.layers.0.mlp.down_proj": False,
    }
    model = convert_by_mlx(
        random_llama().to(rng.choice([torch.bfloat16, torch.float16])),
        folder,
        lambda name, layer: own.get(name, True),
        group_size=kind["bits"] and rng.choice([32, 64, 128]),
        **kind,
    )

    def weight_of(layer):
        parts = [layer.scales]
        if layer.mode == "affine":
            parts = [layer.scales.astype(mx.float32), layer.biases.astype(mx.float32)]
        settings = {"group_size": layer.group_size, "bits": layer.bits, "mode": layer.mode}
        values = mx.dequantize(layer.weight, *parts, **settings, dtype=mx.float32)
        return torch.tensor(np.array(values))

    layers = model.named_modules()
    return {f"{name}.weight": weight_of(layer) for name, layer in layers if "scales" in layer}


def torchao(folder, rng, number):
    from torchao import quantization as ao

    kinds = [
        ao.Int8WeightOnlyConfig(version=2),
        ao.Float8WeightOnlyConfig(),
        ao.Int8WeightOnlyConfig(version=2, granularity=ao.PerTensor()),
        ao.Int8DynamicActivationInt8WeightConfig(version=2),
        ao.IntxWeightOnlyConfig(
            torch.int4, ao.PerGroup(32), mapping_type=ao.MappingType.ASYMMETRIC
        ),
    ]
    with tempfile.TemporaryDirectory() as plain:
        random_llama().save_pretrained(plain)
        config = transformers.TorchAoConfig(kinds[number % len(kinds)])
        model = transformers.AutoModelForCausalLM.from_pretrained(plain, quantization_config=config)
    model.save_pretrained(folder, max_shard_size=rng.choice(["1GB", "100KB"]))
    return {
        f"{name}.weight": layer.weight.dequantize() for name, layer in projections(model).items()
    }


def whole_model(kind, **settings):
    """It has room for the tokenizer of tiny.py, and weights so large that attention matters."""
    sizes = {"hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32, "vocab_size": 608}
    config = transformers.AutoConfig.for_model(kind, **sizes | settings)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for weight in model.parameters():
        weight.data += torch.randn_like(weight) * 0.1
    return model


def write_whole_models(root):
    """One of each main kind. Beside each folder are its logits after TOKENS."""

    def by_transformers(name, write):
        model = whole_model("llama", intermediate_size=256)
        weights = write(copy.deepcopy(model), root / name)
        assert not model.load_state_dict(weights, strict=False).unexpected_keys
        np.save(root / name, model(torch.tensor([TOKENS])).logits[0].detach().numpy())

    def by_mlx(name, model):
        import mlx.core as mx

        converted = convert_by_mlx(model, root / name, group_size=32, bits=4)
        np.save(root / name, np.array(converted(mx.array([TOKENS]))[0]))

    def compressing(preset, dtype=torch.float32):
        def write(model, folder):
            for layer in projections(model).values():
                layer.to(dtype)
            return compress(calibrated(model, {preset: ["Linear"]}), folder)

        return write

    by_transformers("w8a8", compressing("W8A8"))
    by_transformers("w4a16", compressing("W4A16", torch.float16))
    by_transformers("nvfp4", lambda model, to: export_by_modelopt(model, "W4A16_NVFP4_CFG", to))
    by_transformers("bitsandbytes", load_in_8_bits)
    by_mlx("mlx", whole_model("llama"))
    by_mlx("mlx_experts", whole_model("mixtral", num_local_experts=4))


PACKERS = [
    transformers_fp8,
    compressed_tensors,
    modelopt,
    auto_round,
    auto_round_fp8,
    gptqmodel_integers,
    gptqmodel_fp8,
    compressed_integers,
    compressed_fp4,
    auto_round_fp4,
    modelopt_fp4_and_int8,
    modelopt_as_it_runs,
    bitsandbytes_int8,
    mlx,
    torchao,
]

if __name__ == "__main__":
    root, seed, count = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    for packer in PACKERS:
        for number in range(count):
            folder = root / packer.__name__ / str(number)
            folder.mkdir(parents=True)
            rng = random.Random(f"{seed} {packer.__name__} {number}")
            torch.manual_seed(rng.getrandbits(32))
            # AutoRound collects garbage many times a model, and would go through every import.
            gc.freeze()
            want = packer(folder, rng, number)
            np.savez(
                folder.with_suffix(".npz"),
                **{name: value.detach().float().numpy() for name, value in want.items()},
            )
    torch.manual_seed(seed)
    write_whole_models(root / "whole")
