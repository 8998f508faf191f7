"""Asks llama.cpp's libmtmd what a projector makes of a picture, in libllama's process."""

import ctypes
import functools
from ctypes import POINTER, c_bool, c_char_p, c_int32, c_size_t, c_void_p
from types import SimpleNamespace

import numpy as np
from peers import libllama
from peers.libllama import FLOATS, LOGGER, require, structure
from peers.llama_cpp import NEWEST

# As in the mtmd.h of the newest build.
PARAMS = structure(
    (c_bool, "use_gpu"),
    (c_void_p, "device"),
    (c_bool, "print_timings"),
    (c_int32, "n_threads"),
    (c_char_p, "image_marker media_marker"),
    (c_int32, "flash_attn_type"),
    (c_bool, "warmup"),
    (c_int32, "image_min_tokens image_max_tokens"),
    (c_void_p, "cb_eval cb_eval_user_data"),
    (c_int32, "batch_max_tokens"),
    (c_void_p, "progress_callback progress_callback_user_data"),
)
TEXT = structure((c_char_p, "text"), (c_size_t, "text_len"), (c_bool, "add_special parse_special"))
FUNCTIONS = {
    "log_set": (None, LOGGER, c_void_p),
    "context_params_default": (PARAMS,),
    "init_from_file": (c_void_p, c_char_p, c_void_p, PARAMS),
    "free": (None, c_void_p),
    "bitmap_init": (c_void_p, c_int32, c_int32, c_char_p),
    "bitmap_free": (None, c_void_p),
    "input_chunks_init": (c_void_p,),
    "input_chunks_size": (c_size_t, c_void_p),
    "input_chunks_get": (c_void_p, c_void_p, c_size_t),
    "input_chunks_free": (None, c_void_p),
    "input_chunk_get_type": (c_int32, c_void_p),
    "input_chunk_get_n_tokens": (c_size_t, c_void_p),
    "tokenize": (c_int32, c_void_p, c_void_p, POINTER(TEXT), POINTER(c_void_p), c_size_t),
    "encode_chunk": (c_int32, c_void_p, c_void_p),
    "get_output_embd": (FLOATS, c_void_p),
}
IMAGE = 1
M_PERTURB = -6


@functools.cache
def library():
    loaded = ctypes.CDLL(NEWEST.libraries / "libmtmd.so")
    mtmd = SimpleNamespace()
    for name, (result, *arguments) in FUNCTIONS.items():
        setattr(mtmd, name, ctypes.CFUNCTYPE(result, *arguments)((f"mtmd_{name}", loaded)))
    mtmd.log_set(libllama.keep_log, None)
    return mtmd


def encode(mtmd, context, marker, picture, width):
    bitmap = c_void_p(mtmd.bitmap_init(picture.shape[1], picture.shape[0], picture.tobytes()))
    chunks = mtmd.input_chunks_init()
    require(mtmd.tokenize(context, chunks, TEXT(marker, len(marker), False, True), bitmap, 1) == 0)
    rows = []
    for i in range(mtmd.input_chunks_size(chunks)):
        chunk = mtmd.input_chunks_get(chunks, i)
        if mtmd.input_chunk_get_type(chunk) == IMAGE:
            require(mtmd.encode_chunk(context, chunk) == 0)
            shape = mtmd.input_chunk_get_n_tokens(chunk), width
            rows.append(np.ctypeslib.as_array(mtmd.get_output_embd(context), shape).copy())
    mtmd.input_chunks_free(chunks)
    mtmd.bitmap_free(bitmap)
    return np.concatenate(rows)


def look_here(model_file, projector_file, picture):
    llama, mtmd = libllama.library(NEWEST), library()
    libllama.LOG.clear()
    model = require(llama.model_load_from_file(bytes(model_file), llama.model_default_params()))
    options = mtmd.context_params_default()
    options.use_gpu = options.warmup = False
    options.n_threads, options.flash_attn_type = 1, 0
    # For Pixtral it clears fresh memory by multiplying it by zero, which keeps any NaN that malloc
    # left there. With this setting glibc fills each allocation with zeros.
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(M_PERTURB, 0xFF)
    try:
        context = require(mtmd.init_from_file(bytes(projector_file), model, options))
        tokens = encode(mtmd, context, options.media_marker, picture, llama.model_n_embd_inp(model))
        mtmd.free(context)
        return tokens
    finally:
        mallopt(M_PERTURB, 0)
        llama.model_free(model)


def look(model_file, projector_file, picture):
    """For rows of RGB bytes: what the text model gets for each of their tokens."""
    return libllama.ask(NEWEST, look_here, model_file, projector_file, picture)
