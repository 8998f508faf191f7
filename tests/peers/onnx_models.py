"""Small ONNX models, made by onnx. Run as a program, it writes the corpus's cases of them."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

sys.path.append(str(Path(__file__).parent.parent))
from corpus_cases import CORPUS, digest

UNDECODED = ["INT4", "UINT4", "INT2", "UINT2"]
DTYPES = {
    **{"FLOAT": "F32", "DOUBLE": "F64", "FLOAT16": "F16", "BFLOAT16": "BF16", "BOOL": "BOOL"},
    **{f"INT{bits}": f"I{bits}" for bits in [8, 16, 32, 64]},
    **{f"UINT{bits}": f"U{bits}" for bits in [8, 16, 32, 64]},
    **{"COMPLEX64": "C64", "COMPLEX128": "C128", "FLOAT4E2M1": "F4", "FLOAT8E8M0": "F8_E8M0"},
    **{f"FLOAT8{form}": f"F8_{form}" for form in ["E5M2", "E4M3FNUZ", "E5M2FNUZ"]},
    **{"FLOAT8E4M3FN": "F8_E4M3", "FLOAT6E2M3": "F6_E2M3", "FLOAT6E3M2": "F6_E3M2"},
    **{name: name for name in UNDECODED},
}


def values(type_name, shape=(3, 4), seed=0):
    dtype = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, type_name))
    random = np.random.default_rng([seed, *type_name.encode()])
    if type_name == "BOOL":
        return random.random(shape) < 0.5
    if "INT" in type_name:
        return random.integers(-(2**63), 2**63, shape).astype(dtype)
    numbers = random.normal(size=shape) * 2
    if "COMPLEX" in type_name:
        numbers = numbers + 1j * random.normal(size=shape)
    return np.asarray(abs(numbers) if type_name == "FLOAT8E8M0" else numbers).astype(dtype)


def tensor(name, type_name="FLOAT", shape=(3, 4), typed=False):
    array = values(type_name, shape, sum(name.encode()))
    if typed:
        return helper.make_tensor(name, getattr(TensorProto, type_name), shape, array.ravel())
    return numpy_helper.from_array(array, name)


def graph(initializers=(), nodes=(), **more):
    return helper.make_graph(nodes, "graph", [], [], initializers, **more)


def model(*args, **more):
    return helper.make_model(graph(*args, **more), producer_name="tests")


def every_type(typed):
    tensors = [tensor(name, name, typed=typed) for name in DTYPES]
    tensors += [
        tensor("scalar", "INT64", (), typed),
        tensor("empty", "FLOAT", (0, 2), typed),
        tensor("odd", "INT4", (5,), typed),
    ]
    return model(tensors), {t.name: t for t in tensors}


def nested():
    expected = {
        "w": tensor("w"),
        "bias": tensor("", shape=(2,)),
        "table": tensor("", "INT64", (65,), typed=True),
        "choice.then_branch.inner": tensor("inner"),
        "choice.else_branch.inner": tensor("inner", "FLOAT16"),
        "choice.else_branch.looped.body.deep": tensor("deep"),
        "custom.weights.0": tensor("", shape=(70,)),
        "custom.graphs.0.listed": tensor("listed"),
        "Block.gain": tensor("", shape=(3,)),
        "sparse.values": tensor("sparse", shape=(2,)),
        "sparse.indices": numpy_helper.from_array(np.array([1, 7])),
    }

    def constant(name, value):
        return helper.make_node("Constant", [], [name], value=value)

    def branch(name, nodes=()):
        return graph([expected[name]], nodes)

    body = branch("choice.else_branch.looped.body.deep")
    nodes = [
        constant("bias", expected["bias"]),
        constant("table", expected["table"]),
        constant("axes", tensor("", "INT64", (2,))),
        constant("epsilon", tensor("", shape=())),
        helper.make_node(
            "If",
            ["condition"],
            ["choice"],
            then_branch=branch("choice.then_branch.inner"),
            else_branch=branch(
                "choice.else_branch.inner", [helper.make_node("Loop", [], ["looped"], body=body)]
            ),
        ),
        helper.make_node(
            "Custom",
            [],
            ["custom"],
            weights=[expected["custom.weights.0"]],
            graphs=[branch("custom.graphs.0.listed")],
        ),
        helper.make_node("LinearRegressor", [], ["line"], coefficients=[0.5, 2.0]),
    ]
    words = helper.make_tensor("words", TensorProto.STRING, [1], [b"word"])
    sparse = helper.make_sparse_tensor(
        expected["sparse.values"], expected["sparse.indices"], [3, 4]
    )
    made = model([expected["w"], words], nodes, sparse_initializer=[sparse])
    gain = constant("gain", expected["Block.gain"])
    made.functions.append(helper.make_function("tests", "Block", [], ["gain"], [gain], []))
    made.training_info.add().initialization.CopyFrom(graph([tensor("moment")]))
    helper.set_model_props(made, {"author": "nobody"})
    return made, expected


def plain():
    tensors = [tensor("a"), tensor("b", "FLOAT16", (5,)), tensor("c", "INT8", (2, 2, 2))]
    return model(tensors), {t.name: t for t in tensors}


EXTERNAL = {"save_as_external_data": True, "size_threshold": 0}
CASES = {
    "raw": (lambda: every_type(typed=False), {}),
    "typed": (lambda: every_type(typed=True), {}),
    "nested": (nested, {}),
    "external": (plain, EXTERNAL | {"location": "weights.data"}),
    "file-for-each": (plain, EXTERNAL | {"all_tensors_to_one_file": False}),
}


def answer(proto):
    array = numpy_helper.to_array(proto)
    type_name = TensorProto.DataType.Name(proto.data_type)
    found = {"shape": list(array.shape), "dtype": DTYPES[type_name]}
    found["raw"] = digest(numpy_helper.from_array(array).raw_data)
    if "FLOAT" in type_name:
        found["f32"] = digest((array.astype("<f4") + np.float32(0)).tobytes())
    return found


def write_case(name, folder):
    """Gives the case, with onnx's answers."""
    make, options = CASES[name]
    made, expected = make()
    folder.mkdir(parents=True)
    onnx.save(made, folder / "model.onnx", **options)
    return {"open": "model.onnx", "tensors": {key: answer(t) for key, t in expected.items()}}


if __name__ == "__main__":
    for name in CASES:
        case = write_case(name, CORPUS / "onnx" / name)
        (CORPUS / "onnx" / name / "case.json").write_text(json.dumps(case) + "\n")
