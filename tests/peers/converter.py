"""Runs llama.cpp's own converter. It brings a gguf package of its own, so it lives in another
process, which is kept since it is slow to start."""

import functools
import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

from peers.llama_cpp import SOURCE

# It reads a config through transformers, which now renames these.
RENAMED = ["global_head_dim", "num_global_key_value_heads", "rotary_pct", "rotary_emb_base"]
RENAMED += ["partial_rotary_factor", "rope_scaling", "layer_types"]


@functools.cache
def program():
    sys.path[:0] = [str(SOURCE), str(SOURCE / "gguf-py")]
    import convert_hf_to_gguf
    from conversion.base import ModelBase, TextModel
    from conversion.deepseek import DeepseekV32Model
    from conversion.gpt2 import GPT2Model

    recognise, modify = TextModel.get_vocab_base_pre, GPT2Model.modify_tensors
    load = ModelBase.load_hparams

    def load_as_written(folder: Path, is_mistral_format: bool) -> object:
        written = json.loads((folder / "config.json").read_bytes())
        # With transformers' defaults filled in, it takes every Nemotron-H to have experts.
        if "hybrid_override_pattern" in written:
            return written
        kept = {key: written[key] for key in RENAMED if key in written}
        return load(folder, is_mistral_format) | kept

    def recognise_or_pass(self: object, tokenizer: object) -> str:
        """It knows pre-tokenizers only by the ids that published vocabularies give."""
        try:
            return str(recognise(self, tokenizer))
        except NotImplementedError:
            return "unrecognised"

    def modify_or_drop(self: object, data: object, name: str, layer: int | None) -> object:
        """It refuses the attention masks that the published GPT-2 stores."""
        return [] if name.endswith(".attn.bias") else modify(self, data, name, layer)

    TextModel.get_vocab_base_pre, GPT2Model.modify_tensors = recognise_or_pass, modify_or_drop
    ModelBase.load_hparams = staticmethod(load_as_written)
    # It insists on a setting that transformers 5 no longer reads.
    DeepseekV32Model.set_vocab = TextModel._set_vocab_gpt2
    return convert_hf_to_gguf.main


def convert_here(arguments):
    sys.argv[1:] = arguments
    main = program()
    # It keeps --no-mtp in the model's class.
    for kind in sys.modules["conversion.base"].ModelBase._model_classes.values():
        for model in kind.values():
            model.no_mtp = False
    # It adds one architecture's names to the table for all.
    names = sys.modules["gguf"].TensorNameMap
    with mock.patch.dict(names.block_mappings_cfg):
        main()


@functools.cache
def worker():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def convert_as_llama_cpp_does(folder, output, kind="f32", *options, keeps_mtp=False):
    arguments = [str(folder), "--outfile", str(output), "--outtype", kind, *options]
    # Unless it is told, it insists on the drafting layers that these families are published with.
    config = json.loads((folder / "config.json").read_bytes())
    insists = config["model_type"].startswith(("qwen3_5", "qwen3_next", "qwen4", "mimo"))
    if insists and not keeps_mtp and "--mmproj" not in options:
        arguments.append("--no-mtp")
    worker().submit(convert_here, arguments).result(600)
    return output
