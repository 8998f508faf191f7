"""Asks libllama about a GGUF. Each build has its own process, since it aborts on some files."""

import ctypes
import functools
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int32, c_size_t, c_void_p
from types import SimpleNamespace

import numpy as np
from peers.llama_cpp import B9222, NEWEST


def structure(*runs):
    fields = [(name, kind) for kind, names in runs for name in names.split()]
    return type("Structure", (ctypes.Structure,), {"_fields_": fields})


# As in each build's llama.h.
MODEL_PARAMS = {
    NEWEST: structure(
        (c_void_p, "devices tensor_buft_overrides"),
        (c_int32, "n_gpu_layers split_mode load_mode lazy_mode main_gpu"),
        (c_void_p, "tensor_split progress_callback progress_callback_user_data kv_overrides"),
        (c_bool, "vocab_only check_tensors use_extra_bufts no_host no_alloc load_mtp"),
    ),
    B9222: structure(
        (c_void_p, "devices tensor_buft_overrides"),
        (c_int32, "n_gpu_layers split_mode main_gpu"),
        (c_void_p, "tensor_split progress_callback progress_callback_user_data kv_overrides"),
        (c_bool, "vocab_only use_mmap use_direct_io use_mlock check_tensors use_extra_bufts"),
        (c_bool, "no_host no_alloc"),
    ),
}
THREADS_TO_CACHE_TYPES = [
    (c_int32, "n_threads n_threads_batch ctx_type"),
    (c_int32, "rope_scaling_type pooling_type attention_type flash_attn_type"),
    (c_float, "rope_freq_base rope_freq_scale yarn_ext_factor yarn_attn_factor yarn_beta_fast"),
    (c_float, "yarn_beta_slow yarn_orig_ctx defrag_thold"),
    (c_void_p, "cb_eval cb_eval_user_data"),
    (c_int32, "type_k type_v"),
]
ABORT_TO_SAMPLERS = [
    (c_void_p, "abort_callback abort_callback_data"),
    (c_bool, "embeddings offload_kqv no_perf op_offload swa_full kv_unified"),
    (c_void_p, "samplers"),
    (c_size_t, "n_samplers"),
]
CONTEXT_PARAMS = {
    NEWEST: structure(
        (c_int32, "n_ctx n_batch n_ubatch n_seq_max n_rs_seq n_outputs_max n_outputs_max_per_seq"),
        *THREADS_TO_CACHE_TYPES,
        (c_size_t, "moe_cache_size"),
        (c_float, "moe_cache_cpu_share"),
        *ABORT_TO_SAMPLERS,
        (c_void_p, "ctx_other"),
    ),
    B9222: structure(
        (c_int32, "n_ctx n_batch n_ubatch n_seq_max n_rs_seq"),
        *THREADS_TO_CACHE_TYPES,
        *ABORT_TO_SAMPLERS,
    ),
}
BATCH = structure((c_int32, "n_tokens"), (c_void_p, "token embd pos n_seq_id seq_id logits"))
LOGGER = ctypes.CFUNCTYPE(None, c_int32, c_char_p, c_void_p)
RANK = 4
FLOATS = POINTER(c_float)
# The result, and then the arguments.
FUNCTIONS = {
    "log_set": (None, LOGGER, c_void_p),
    "backend_init": (None,),
    "model_free": (None, c_void_p),
    "model_get_vocab": (c_void_p, c_void_p),
    "model_n_embd_inp": (c_int32, c_void_p),
    "model_n_embd_out": (c_int32, c_void_p),
    "model_n_cls_out": (c_int32, c_void_p),
    "model_has_encoder": (c_bool, c_void_p),
    "model_chat_template": (c_char_p, c_void_p, c_char_p),
    "vocab_n_tokens": (c_int32, c_void_p),
    "vocab_bos": (c_int32, c_void_p),
    "vocab_eos": (c_int32, c_void_p),
    "vocab_is_eog": (c_bool, c_void_p, c_int32),
    "vocab_get_attr": (c_int32, c_void_p, c_int32),
    "vocab_get_text": (c_char_p, c_void_p, c_int32),
    "tokenize": (c_int32, c_void_p, c_char_p, c_int32, c_void_p, c_int32, c_bool, c_bool),
    "free": (None, c_void_p),
    "adapter_lora_init": (c_void_p, c_void_p, c_char_p),
    "set_adapters_lora": (c_int32, c_void_p, POINTER(c_void_p), c_size_t, FLOATS),
    "pooling_type": (c_int32, c_void_p),
    "batch_get_one": (BATCH, c_void_p, c_int32),
    "encode": (c_int32, c_void_p, BATCH),
    "decode": (c_int32, c_void_p, BATCH),
    "get_logits": (FLOATS, c_void_p),
    "get_embeddings": (FLOATS, c_void_p),
    "get_embeddings_seq": (FLOATS, c_void_p, c_int32),
}
UNKNOWN, CONTROL = 1, 8
LOG = []


@LOGGER
def keep_log(level, text, data):
    LOG.append(text.decode(errors="replace"))


@functools.cache
def library(build):
    loaded = ctypes.CDLL(build.libraries / "libllama.so")
    functions = FUNCTIONS | {
        "model_default_params": (MODEL_PARAMS[build],),
        "model_load_from_file": (c_void_p, c_char_p, MODEL_PARAMS[build]),
        "context_default_params": (CONTEXT_PARAMS[build],),
        "init_from_model": (c_void_p, c_void_p, CONTEXT_PARAMS[build]),
    }
    llama = SimpleNamespace()
    for name, (result, *arguments) in functions.items():
        setattr(llama, name, ctypes.CFUNCTYPE(result, *arguments)((f"llama_{name}", loaded)))
    llama.log_set(keep_log, None)
    llama.backend_init()
    return llama


def require(result):
    assert result, "llama.cpp failed:\n" + "".join(LOG[-5:])
    return result


def tokenize(llama, vocabulary, text, framed):
    data = text.encode()
    ids = np.empty(3 * len(data) + 8, np.int32)
    count = llama.tokenize(vocabulary, data, len(data), ids.ctypes.data, len(ids), framed, True)
    return ids[:count].tolist()


def forward(llama, model, tokens, embeds, adapter=None):
    options = llama.context_default_params()
    options.n_ctx = options.n_batch = options.n_ubatch = 64 * (len(tokens) // 64 + 1)
    options.n_threads = options.n_threads_batch = 1
    # No flash attention and an F32 cache, so that it rounds as little as it can.
    options.flash_attn_type = options.type_k = options.type_v = 0
    options.embeddings = embeds
    context = require(llama.init_from_model(model, options))
    try:
        if adapter:
            loaded = c_void_p(require(llama.adapter_lora_init(model, bytes(adapter))))
            require(llama.set_adapters_lora(context, loaded, 1, c_float(1)) == 0)
        ids, wanted = np.array(tokens, np.int32), np.ones(len(tokens), np.int8)
        batch = llama.batch_get_one(ids.ctypes.data, len(ids))
        batch.logits = wanted.ctypes.data
        if llama.model_has_encoder(model):
            require(llama.encode(context, batch) == 0)
        require(llama.decode(context, batch) == 0)
        rows, width = len(ids), llama.model_n_embd_out(model)
        if not embeds:
            values = llama.get_logits(context)
            width = llama.vocab_n_tokens(llama.model_get_vocab(model))
        elif llama.pooling_type(context):
            values, rows = llama.get_embeddings_seq(context, 0), 1
            width = llama.model_n_cls_out(model) if llama.pooling_type(context) == RANK else width
        else:
            values = llama.get_embeddings(context)
        return np.ctypeslib.as_array(require(values), (rows, width)).copy()
    finally:
        llama.free(context)


def examine_here(build, file, texts, tokens, embeds, templates, adapter):
    llama = library(build)
    LOG.clear()
    options = llama.model_default_params()
    options.n_gpu_layers, options.vocab_only = 0, not tokens
    model = require(llama.model_load_from_file(bytes(file), options))
    try:
        vocabulary = llama.model_get_vocab(model)
        ids = range(llama.vocab_n_tokens(vocabulary))
        found = {
            name: llama.model_chat_template(model, None if name == "default" else name.encode())
            for name in {"default", *templates}
        }
        return SimpleNamespace(
            framed={text: tokenize(llama, vocabulary, text, True) for text in texts},
            bare={text: tokenize(llama, vocabulary, text, False) for text in texts},
            pieces=[llama.vocab_get_text(vocabulary, i).decode(errors="replace") for i in ids],
            bos=llama.vocab_bos(vocabulary),
            eos=llama.vocab_eos(vocabulary),
            stops={i for i in ids if llama.vocab_is_eog(vocabulary, i)},
            hidden={i for i in ids if llama.vocab_get_attr(vocabulary, i) & (UNKNOWN | CONTROL)},
            templates={name: text.decode() for name, text in found.items() if text is not None},
            outputs=forward(llama, model, tokens, embeds, adapter) if tokens else None,
        )
    finally:
        llama.model_free(model)


def allocate_here(file, tokens, sequences):
    llama = library(NEWEST)
    model = require(llama.model_load_from_file(bytes(file), llama.model_default_params()))
    options = llama.context_default_params()
    options.n_ctx, options.n_seq_max = tokens, sequences
    options.n_batch = options.n_ubatch = sequences
    options.kv_unified, options.swa_full = True, False
    LOG.clear()
    try:
        llama.free(require(llama.init_from_model(model, options)))
    finally:
        llama.model_free(model)
    return [
        sum(map(float, re.findall(rf"{kind} buffer size = +([\d.]+) MiB", "".join(LOG)))) * 2**20
        for kind in ["KV", "RS"]
    ]


WORKERS = {}


def ask(build, function, *arguments):
    """Calls a function in that build's process."""
    if build not in WORKERS:
        WORKERS[build] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    try:
        return WORKERS[build].submit(function, *arguments).result(300)
    except BrokenProcessPool:
        del WORKERS[build]
        raise AssertionError("llama.cpp crashed") from None


def examine(file, texts=(), tokens=(), embeds=False, templates=(), adapter=None, build=NEWEST):
    """What llama.cpp makes of a file: the ids of `texts`, with the tokens around them and without;
    its special tokens; the named `templates`; and for `tokens`, the logits or the embeddings."""
    return ask(build, examine_here, build, file, texts, tokens, embeds, templates, adapter)


def allocated(file, tokens, sequences):
    """The bytes of llama.cpp's KV cache for so many tokens in F16, and of its recurrent state for
    so many sequences. It tells them only to a hundredth of a MiB."""
    return ask(NEWEST, allocate_here, file, tokens, sequences)
