"""ONNX Runtime runs a small network on the card, with no part of it left to the CPU."""

import numpy
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from workload import STEP_BYTES, fill, options, require, require_values

WIDTH = 256
random = numpy.random.default_rng(0)
weights = random.random((WIDTH, WIDTH), "float32")
inputs = random.random((64, WIDTH), "float32")

graph = helper.make_graph(
    [
        helper.make_node("MatMul", ["x", "w"], ["product"]),
        helper.make_node("Relu", ["product"], ["y"]),
    ],
    "layer",
    [helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, WIDTH])],
    [helper.make_tensor_value_info("y", TensorProto.FLOAT, [None, WIDTH])],
    [numpy_helper.from_array(weights, "w")],
)
model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])
settings = onnxruntime.SessionOptions()
settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
session = onnxruntime.InferenceSession(
    model.SerializeToString(), settings, ["CUDAExecutionProvider"]
)
session.disable_fallback()
require(session.get_providers()[0] == "CUDAExecutionProvider", "it runs on the CPU")
print(f"ONNX Runtime {onnxruntime.__version__}")


def work():
    require_values(session.run(None, {"x": inputs})[0], lambda: inputs @ weights, "the output")


def allocate():
    return onnxruntime.OrtValue.ortvalue_from_shape_and_type([STEP_BYTES], numpy.uint8, "cuda")


work()
if options.lease_bytes:
    got_bytes = fill(allocate, options.lease_bytes)
    print(f"it was refused after {got_bytes >> 20} MiB")
    require(got_bytes >= options.lease_bytes // 2, "it was refused too early")
    work()
