"""ONNX Runtime with four incorrect kernels, one that crashes and one that hangs. suite.py passes it to `--runtime`."""

import os
import signal
import time
from typing import Any

import numpy as np
import onnx
import onnxruntime_adapter
from onnx import helper, numpy_helper


def get_attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def override_attributes(node: onnx.NodeProto, **overrides: Any) -> list[onnx.NodeProto]:
    return [helper.make_node(node.op_type, node.input, node.output, node.name, **get_attributes(node) | overrides)]


def append_operator(node: onnx.NodeProto, op_type: str, operand: np.ndarray, **attributes: Any) -> list[onnx.NodeProto]:
    output_name = node.output[0]
    node.output[0] = f"{output_name}/right"
    constant = helper.make_node("Constant", [], [f"{output_name}/operand"], value=numpy_helper.from_array(operand))
    return [
        node,
        constant,
        helper.make_node(op_type, [node.output[0], constant.output[0]], [output_name], **attributes),
    ]


def miscompile_node(node: onnx.NodeProto, element_types: dict[str, int]) -> list[onnx.NodeProto]:
    attributes = get_attributes(node)
    if node.op_type == "LSTM" and attributes.get("direction") == b"bidirectional":
        return append_operator(node, "Gather", np.array([1, 0]), axis=1)  # swaps the two directions
    if node.op_type == "Conv" and max(attributes.get("dilations", [1])) > 1:
        return override_attributes(node, dilations=[1, 1], pads=[size // 2 for size in attributes["kernel_shape"]] * 2)
    if node.op_type == "AveragePool":
        return override_attributes(node, count_include_pad=0)
    if node.op_type == "ReduceMean" and element_types[node.input[0]] == onnx.TensorProto.FLOAT16:
        return append_operator(node, "Mul", np.array(8 / 7, np.float16))  # simulates an incorrect element count
    if node.op_type == "Mish":
        os.kill(os.getpid(), signal.SIGSEGV)
    if node.op_type == "Softsign":
        time.sleep(1e6)
    return [node]


class Adapter:
    def __init__(self) -> None:
        self.base_adapter = onnxruntime_adapter.Adapter(threads="1")
        self.description = f"{self.base_adapter.description}, with injected bugs"

    def run(self, model: str, inputs: dict[str, np.ndarray], outputs: list[str]) -> Any:
        if log_path := os.environ.get("PLANTED_LOG"):
            with open(log_path, "a") as file:
                print(model, file=file)
        faulty_model = onnx.load(model)
        graph = onnx.shape_inference.infer_shapes(faulty_model).graph
        element_types = {
            value_info.name: value_info.type.tensor_type.elem_type
            for value_info in [*graph.input, *graph.value_info, *graph.output]
        }
        del faulty_model.graph.node[:]
        faulty_model.graph.node.extend(
            replacement for node in graph.node for replacement in miscompile_node(node, element_types)
        )
        return self.base_adapter.run(faulty_model.SerializeToString(), inputs, outputs)
