"""A remote ONNX model is listed without its values being fetched."""

from support import names, raw


def field(number, content):
    size = bytes(len(content) >> shift & 127 | 128 * (shift < 21) for shift in [0, 7, 14, 21])
    return bytes([number * 8 + 2]) + size + content


def test_values_are_leapt_over(web, tmp_path):
    header = b"\x08\x80\x80\x80\x02\x10\x02"  # 4 MiB of U8
    tensors = [header + field(8, b"%d" % i) + field(9, bytes([i]) * (4 << 20)) for i in range(6)]
    graph = b"".join(field(5, tensor) for tensor in tensors)
    (tmp_path / "model.onnx").write_bytes(b"\x08\x08" + field(7, graph) + field(8, b"\x10\x11"))
    assert names(f"{web.url}/model.onnx") == list("012345")
    assert web.sent() < 1 << 20 and len(web.log) <= 8
    assert raw(f"{web.url}/", "3") == b"\3" * (4 << 20)
