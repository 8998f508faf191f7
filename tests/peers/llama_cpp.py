"""llama.cpp's programs and libggml. The judge is the build of scripts/make-llama-cpp. The older
one in the tests' environment stands for the runtimes that people have installed."""

import contextlib
import ctypes
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import requests
import servers


@dataclass(frozen=True)
class Build:
    programs: Path
    libraries: Path


PREFIX = Path(sys.prefix)
SOURCE = PREFIX.with_name("llama.cpp")
NEWEST = Build(SOURCE / "build" / "bin", SOURCE / "build" / "bin")
B9222 = Build(PREFIX / "bin", PREFIX / "lib")
EXACT = ["-fa", "off", "-ctk", "f32", "-ctv", "f32"]
GGML = ctypes.CDLL(NEWEST.libraries / "libggml-base.so")
GGML.ggml_type_name.restype = ctypes.c_char_p
GGML.ggml_row_size.restype = ctypes.c_size_t


def tool(name, *args, build=NEWEST):
    command = [build.programs / f"llama-{name}", *map(str, args)]
    done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=900)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-3000:]
    return done


@contextlib.contextmanager
def serving(*options):
    """Runs llama-server on loopback, and gives a function that posts to it."""
    port = servers.free_port()
    command = [NEWEST.programs / "llama-server", *map(str, options), "-c", "512", "-t", "1"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    url = f"http://127.0.0.1:{port}"
    with (
        tempfile.TemporaryDirectory() as home,
        servers.running(command, port, cwd=home, env=servers.environment(Path(home))),
        requests.Session() as session,
    ):
        session.trust_env = False
        deadline = time.monotonic() + 120
        while not session.get(f"{url}/health", timeout=60).ok:
            assert time.monotonic() < deadline, "the model did not load"
            time.sleep(0.05)
        yield lambda path, **body: session.post(url + path, json=body, timeout=600).json()


def token_ids(file, text):
    return json.loads(
        tool("tokenize", "-m", file, "-p", text, "--ids", "--no-escape", "--log-disable").stdout
    )


def last_logits(file, prompt):
    """The prompt's tokens, and the logits after the last."""
    with tempfile.TemporaryDirectory() as folder:
        exact = [*EXACT, "-c", 256, "-t", 1]
        tool(
            "debug",
            "-m",
            file,
            "-p",
            prompt,
            *exact,
            "--save-logits",
            "--logits-output-dir",
            folder,
        )
        tokens, logits = sorted(Path(folder).glob("*.bin"))
        return np.fromfile(tokens, np.int32).tolist(), np.fromfile(logits, np.float32)


def pointer(array):
    return array.ctypes.data_as(ctypes.c_void_p)


def decode(number, data):
    """ggml's values for blocks of a type."""
    data = np.frombuffer(data, np.uint8)
    count = len(data) * 256 // GGML.ggml_row_size(number, ctypes.c_int64(256))
    values = np.empty(count, np.float32)
    function = getattr(GGML, f"dequantize_row_{GGML.ggml_type_name(number).decode()}")
    function(pointer(data), pointer(values), ctypes.c_int64(count))
    return values
