"""Small ONNX models shared by several test modules."""

import numpy as np
import onnx
import onnx.parser
from onnx import TensorProto, helper, numpy_helper

from support.networks import Builder


def parse_model(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>\n{text}')


def build_mlp(width=8, opset=18):
    """Builds MatMul "project" -> Tanh "squash" -> MatMul "mix"."""
    generator = np.random.default_rng(0)
    weights = [
        numpy_helper.from_array((generator.normal(size=(width, width)) / width**0.5).astype(np.float32), name)
        for name in ("v", "w")
    ]
    nodes = [
        helper.make_node("MatMul", ["x", "v"], ["a"], "project"),
        helper.make_node("Tanh", ["a"], ["b"], "squash"),
        helper.make_node("MatMul", ["b", "w"], ["y"], "mix"),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", width]) for name in "xy")
    graph = helper.make_graph(nodes, "layers", [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


UNARY_INPUT = np.linspace(-2, 2, 12, dtype=np.float32).reshape(3, 4)


def parse_graph(text):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18, "acme": 1]> graph {text}')


def build_unary_model(op_type="Exp"):
    return parse_graph(f"(float[n, 4] x) => (float[n, 4] y) {{ t = {op_type}(x)  y = Add(t, x) }}")


def build_fp16_model():
    return parse_graph("(float[n, 4] x) => (float16[n, 4] y) { h = Cast<to = 10>(x)  t = Exp(h)  y = Add(t, h) }")


def build_long_running_model():
    """Builds a chain of 10,000 MatMul nodes that takes minutes to run."""
    steps = " ".join(f"t{index + 1} = MatMul(t{index}, t0)" for index in range(10000))
    return parse_graph(f"(float[1024, 1024] t0) => (float[1024, 1024] t10000) {{ {steps} }}")


CHAIN_INPUTS = {"x": np.random.default_rng(3).normal(size=(6, 16)).astype(np.float32)}


def draw_matrix(seed):
    return np.random.default_rng(seed).normal(size=(16, 16)) / 4


def build_relu_chain(*, add_final_node=None, input_scale=1.0, depth=3, skip_from=0):
    builder = Builder()
    stages = [builder.Mul(builder.input("x", [6, 16]), input_scale)]
    for layer in range(depth):
        stages.append(builder.Relu(builder.MatMul(stages[-1], draw_matrix(layer), name=f"product{layer}")))
    x = builder.Add(stages[-1], stages[skip_from], name="skip")
    x = builder.MatMul(builder.Div(x, input_scale), draw_matrix(99), name="head")
    return builder.model(y=add_final_node(builder, x) if add_final_node else x)
