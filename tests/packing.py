"""Packs weights the way the formats' own writers do, for tests that need no peer."""

import struct

import numpy as np


def bit_stream(values, bits):
    """Packs along the last axis into int32 words, least significant bit first."""
    stream = (values[..., None] >> np.arange(bits) & 1).astype(np.uint8)
    stream = stream.reshape(*values.shape[:-1], -1)
    stream = np.pad(stream, [(0, 0)] * (stream.ndim - 1) + [(0, -stream.shape[-1] % 32)])
    packed = np.packbits(stream, axis=-1, bitorder="little")
    return np.ascontiguousarray(packed).view("<i4")


def random_groups(rng, outputs, inputs, bits, group_of, symmetric=False):
    groups = group_of.max() + 1
    codes = rng.integers(0, 2**bits, (outputs, inputs))
    zeros = rng.integers(0, 2**bits, (groups, outputs))
    if symmetric:
        zeros[:] = 2 ** (bits - 1)
    scales = (rng.uniform(0.1, 0.4, (groups, outputs)) / 2**bits).astype(np.float16)
    weight = scales[group_of].T.astype(np.float32) * (codes - zeros[group_of].T).astype(np.float32)
    return codes, zeros, scales, np.ascontiguousarray(weight)


def gptq(
    rng,
    outputs,
    inputs,
    bits=4,
    size=32,
    reorder=False,
    version=1,
    subtrahends=None,
    symmetric=False,
):
    """Gives a random layer's tensors, and the weight that they stand for.

    Version 1 takes one from each zero point. GPTQModel instead takes `subtrahends`, in turn, from
    the packed words, so that a zero point of 0 borrows from its neighbour.
    """
    group_of = np.arange(inputs) // size
    group_of = rng.permutation(group_of) if reorder else group_of
    codes, zeros, scales, weight = random_groups(rng, outputs, inputs, bits, group_of, symmetric)
    if subtrahends:
        words = bit_stream(zeros, bits).view("<u4")
        stored = (words - np.resize(np.uint32(subtrahends), words.shape[1])).view("<i4")
    else:
        stored = bit_stream((zeros - (version == 1)) % 2**bits, bits)
    tensors = {
        "qweight": np.ascontiguousarray(bit_stream(codes, bits).T),
        "qzeros": stored,
        "scales": scales,
    }
    return tensors | ({"g_idx": group_of.astype(np.int32)} if reorder else {}), weight


def awq(rng, outputs, inputs, size=32):
    codes, zeros, scales, weight = random_groups(rng, outputs, inputs, 4, np.arange(inputs) // size)
    order = np.arange(outputs).reshape(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].ravel()
    tensors = {
        "qweight": bit_stream(codes.T[:, order], 4),
        "qzeros": bit_stream(zeros[:, order], 4),
    }
    return tensors | {"scales": scales}, weight


def packed_integers(rng, outputs, inputs, bits=4, size=32, symmetric=True, reorder=False):
    """compressed-tensors' tensors of a random layer, its settings, and the weight."""
    group_of = np.arange(inputs) // (size or inputs)
    group_of = rng.permutation(group_of) if reorder else group_of
    codes, zeros, scales, weight = random_groups(rng, outputs, inputs, bits, group_of, symmetric)
    tensors = {
        "weight_packed": bit_stream(codes, bits),
        "weight_scale": scales.T.copy(),
        "weight_shape": np.array(weight.shape),
    }
    if not symmetric:
        tensors["weight_zero_point"] = bit_stream(zeros, bits).T.copy()
    if reorder:
        tensors["weight_g_idx"] = group_of.astype(np.int32)
    settings = {"type": "int", "num_bits": bits, "group_size": size, "symmetric": symmetric}
    return tensors, settings | {"actorder": "group" if reorder else None}, weight


# Type number: values in a block, bits, whether there is an offset.
LEGACY_TYPES = {
    2: (32, 4, False),
    3: (32, 4, True),
    4: (16, 4, False),
    5: (16, 4, True),
    6: (32, 5, False),
    7: (32, 5, True),
    8: (32, 8, False),
}


def legacy_blocks(rng, shape, number, era):
    """Random blocks of a legacy GGML type in era 1, 2 or 3, and their values."""
    size, bits, has_offset = LEGACY_TYPES[number]
    count = int(np.prod(shape)) // size
    kind = "<f4" if number in (2, 3, 8) and era < 3 else "<f2"
    scale = (rng.uniform(0.1, 0.4, (count, 1)) / 2**bits).astype(np.float16).astype(kind)
    offset = rng.uniform(-0.2, -0.05, (count, 1)).astype(np.float16).astype(kind)
    codes = rng.integers(0, 2**bits, (count, size))
    fields = [scale, offset] if has_offset else [scale]
    if bits == 8:
        fields.append((codes - 128).astype(np.int8))
    else:
        fields += [bit_stream(codes >> 4, 1)] if bits == 5 else []
        low, high = (codes[:, ::2], codes[:, 1::2]) if era == 1 else (codes[:, :16], codes[:, 16:])
        fields.append((low & 15 | (high & 15) << 4).astype(np.uint8))
    values = scale.astype("f4") * (codes - (0 if has_offset else 2 ** (bits - 1))).astype("f4")
    values += offset.astype("f4") if has_offset else 0
    return np.hstack([field.view(np.uint8) for field in fields]).tobytes(), values.reshape(shape)


def legacy_header(magic, version, fields, tokens):
    """`tokens` are bytes, or pairs of bytes and a score."""
    out = (
        magic
        + (struct.pack("<I", version) if version else b"")
        + struct.pack(f"<{len(fields)}i", *fields)
    )
    for token in tokens:
        text, *score = token if isinstance(token, tuple) else [token]
        out += struct.pack("<I", len(text)) + text + struct.pack(f"<{len(score)}f", *score)
    return out


def legacy_file(header, tensors, aligned):
    """`tensors` is {name: (type number, shape, bytes)}."""
    out = bytearray(header)
    for name, (number, shape, data) in tensors.items():
        out += (
            struct.pack(f"<{3 + len(shape)}I", len(shape), len(name), number, *shape[::-1])
            + name.encode()
        )
        out += bytes(-len(out) % 32 if aligned else 0) + data
    return bytes(out)


def finish_gguf(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def modelopt_int4(rng, outputs, inputs, size):
    """The tensors, and the weight that they stand for."""
    codes = rng.integers(-8, 8, (outputs, inputs))
    scales = rng.uniform(0.01, 0.02, (outputs, -(-inputs // size))).astype("f2")
    pairs = (codes[::2] & 15 | (codes[1::2] & 15) << 4).astype("u1")
    weight = codes.astype("f4") * scales.astype("f4").repeat(size, 1)[:, :inputs]
    return {"weight": pairs, "weight_scale": scales}, weight
