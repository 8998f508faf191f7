"""Runs the program under test, and builds small checkpoints byte by byte."""

import json
import os
import shlex
import struct
import subprocess
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent
PROGRAM = shlex.split(os.environ.get("WEIGHTMAP_PROGRAM", str(ROOT / "build" / "weightmap")))
IS_WINDOWS = PROGRAM[-1].endswith(".exe")
IS_EMULATED = len(PROGRAM) > 1
IS_SANITIZED = "-asan" in PROGRAM[-1]


def run(*args, status=0, timeout=600, **options):
    command = [*PROGRAM, *map(str, args)]
    done = subprocess.run(command, capture_output=True, timeout=timeout, **options)
    assert done.returncode == status, done.stderr.decode(errors="replace")
    return done


def text(*args, **options):
    return run(*args, **options).stdout.decode()


def refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")


def query(*args, **options):
    return json.loads(run(*args, "--json", **options).stdout, parse_constant=refuse_constant)


def failure(*args, status=3, **options):
    done = run(*args, status=status, **options)
    assert done.stdout == b""
    return done.stderr.decode()


def codes(result, level=None):
    """Of the diagnostics in a command's JSON, in order."""
    return [each["code"] for each in result["diagnostics"] if level in (None, each["level"])]


def said(result, code):
    """The messages that have that code, of which there must be one."""
    messages = [each["message"] for each in result["diagnostics"] if each["code"] == code]
    assert messages, result["diagnostics"]
    return "\n".join(messages)


def told(code, *args):
    """What opening a model says under that code."""
    return said(query("ls", *args), code)


def refusal(code, *args, **options):
    """The message with which a command is refused, under that code."""
    result = query(*args, status=3, **options)
    assert codes(result, "error") == [code], result
    return result["diagnostics"][-1]["message"]


def names(*args, **options):
    return [tensor["name"] for tensor in query("ls", *args, **options)["tensors"]]


def warnings(*args):
    return "\n".join(query("ls", *args)["warnings"])


def raw(source, name, *args):
    return run("get", source, name, "--raw", *args).stdout


def floats(source, name, *args):
    return np.frombuffer(raw(source, name, "--dtype", "f32", *args), "<f4")


def write_header(path, header, data=b""):
    encoded = header if isinstance(header, bytes) else json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(encoded)) + encoded + data)
    return path


def write_bytes_as(path, tensors):
    """Writes safetensors from {name: (dtype, shape, bytes)}."""
    header, data = {}, bytearray()
    for name, (dtype, shape, content) in tensors.items():
        offsets = [len(data), len(data) + len(content)]
        header[name] = {"dtype": dtype, "shape": list(shape), "data_offsets": offsets}
        data += content
    return write_header(path, header, data)


def write_vectors(path, tensors):
    """Writes safetensors from {name: bytes}, as U8 vectors."""
    return write_bytes_as(path, {name: ("U8", [len(v)], v) for name, v in tensors.items()})


def write_shards(folder, shards, index="model.safetensors.index.json"):
    """Writes {file: {name: bytes}}, and an index unless that is None."""
    for file, tensors in shards.items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        write_vectors(folder / file, tensors)
    if index:
        weight_map = {name: file for file, tensors in shards.items() for name in tensors}
        total = sum(len(v) for tensors in shards.values() for v in tensors.values())
        content = {"metadata": {"total_size": total}, "weight_map": weight_map}
        (folder / index).write_text(json.dumps(content, indent=2))
    return folder
