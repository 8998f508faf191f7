"""Has the quantisers' own libraries write small checkpoints, and dequantise them again.

Usage: packers.py FOLDER SEED COUNT, with the packages of packers.txt on PYTHONPATH.
Writes COUNT cases for each packer to FOLDER/PACKER/N. The weights of each are in N.npz.
"""

import gc
import json
import random
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
import transformers
from safetensors.torch import save_file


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
    from compressed_tensors.compressors import ModelCompressor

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
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    compressor.decompress_model(model)
    return {f"{name}.weight": layer.weight for name, layer in projections(model).items()}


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
    import copy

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


PACKERS = [
    transformers_fp8,
    compressed_tensors,
    modelopt,
    auto_round,
    auto_round_fp8,
    gptqmodel_integers,
    gptqmodel_fp8,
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
