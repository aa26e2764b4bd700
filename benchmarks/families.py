"""Synthetic ONNX model pairs that scale along one dimension. Each family stresses a different part of the engine."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper


class GraphBuilder:
    """Builds a chain of nodes from the input "x". Builders with the same `seed` generate the same weights."""

    def __init__(self, shape: Sequence[int], dtype: type[np.floating] = np.float32, seed: int = 0) -> None:
        self.shape, self.dtype, self.last_output = shape, dtype, "x"
        self.rng = np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add_constant(self, value: Any) -> str:
        array = np.asarray(value)
        name = f"model.parameters.{len(self.constants)}"
        self.constants.append(
            numpy_helper.from_array(array.astype(self.dtype) if array.dtype == float else array, name)
        )
        return name

    def add_weight(self, *shape: int, fan_in: int = 1) -> str:
        return self.add_constant(self.rng.normal(size=shape) / fan_in**0.5)

    def add_node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"/model/encoder/layers.{len(self.nodes) // 5}/feed_forward/{op_type}_{len(self.nodes) % 5}"
        self.last_output = f"{name}_output_0"
        self.nodes.append(helper.make_node(op_type, inputs, [self.last_output], name, **attributes))
        return self.last_output

    def append_node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        return self.add_node(op_type, self.last_output, *inputs, **attributes)

    def append_activation(self, *, is_faulty: bool) -> str:
        return self.append_node("Sigmoid" if is_faulty else "Tanh")

    def build_model(self, opset: int = 21) -> onnx.ModelProto:
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        graph_input = helper.make_tensor_value_info("x", element_type, self.shape)
        graph_output = helper.make_tensor_value_info(self.last_output, element_type, None)
        graph = helper.make_graph(self.nodes, "synthetic", [graph_input], [graph_output], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def build_chain(
    node_count: int,
    faulty_layers: Collection[int] = (),
    dtype: type[np.floating] = np.float32,
    width: int = 16,
    seed: int = 0,
) -> onnx.ModelProto:
    """Builds residual layers of five small nodes. Layers in `faulty_layers` use Sigmoid instead of Tanh."""
    builder = GraphBuilder([16, width], dtype, seed)
    for layer in range(node_count // 5):
        residual = builder.last_output
        builder.append_node("MatMul", builder.add_weight(width, width, fan_in=width))
        builder.append_node("Add", builder.add_weight(width))
        builder.append_activation(is_faulty=layer in faulty_layers)
        builder.append_node("Mul", builder.add_constant(0.02))
        builder.append_node("Sub", residual)
    return builder.build_model()


def build_depthwise_model(scale: int, is_faulty: bool) -> onnx.ModelProto:
    """Builds inverted residual blocks with feature maps from 56x56 to 7x7."""
    builder = GraphBuilder([scale, 32, 56, 56])
    for block in range(16):
        builder.append_node("Conv", builder.add_weight(192, 32, 1, 1, fan_in=32))
        stride = 2 if block in (2, 5, 10) else 1
        builder.append_node(
            "Conv", builder.add_weight(192, 1, 5, 5, fan_in=25), group=192, pads=[2] * 4, strides=[stride] * 2
        )
        builder.append_activation(is_faulty=is_faulty and block == 8)
        builder.append_node("Conv", builder.add_weight(32, 192, 1, 1, fan_in=96))
    return builder.build_model()


def build_transposed_conv_model(scale: int, is_faulty: bool) -> onnx.ModelProto:
    """Builds the upsampling layers of a vocoder."""
    builder = GraphBuilder([1, 512, 100 * scale])
    for block, channels in enumerate((512, 256, 128, 64)):
        weight = builder.add_weight(channels, channels // 2, 8, fan_in=channels)
        builder.append_node("ConvTranspose", weight, strides=[4], pads=[2, 2])
        builder.append_activation(is_faulty=is_faulty and block == 1)
    return builder.build_model()


def build_attention_model(scale: int, is_faulty: bool) -> onnx.ModelProto:
    """Builds attention layers whose squared sequence length is proportional to `scale`."""
    sequence_length, head_count, width = round(1024 * scale**0.5), 4, 256
    builder = GraphBuilder([sequence_length, width])

    def project_heads(input_name: str, permutation: list[int]) -> str:
        builder.add_node("MatMul", input_name, builder.add_weight(width, width, fan_in=4 * width))
        builder.append_node("Reshape", builder.add_constant([sequence_length, head_count, -1]))
        return builder.append_node("Transpose", perm=permutation)

    for layer in range(3):
        residual = builder.last_output
        queries, keys, values = (
            project_heads(residual, permutation) for permutation in ([1, 0, 2], [1, 2, 0], [1, 0, 2])
        )
        builder.add_node("MatMul", queries, keys)
        builder.append_node("Softmax", axis=-2 if is_faulty and layer == 1 else -1)
        builder.append_node("MatMul", values)
        builder.append_node("Transpose", perm=[1, 0, 2])
        builder.append_node("Reshape", builder.add_constant([sequence_length, width]))
        builder.append_node("Add", residual)
    return builder.build_model()


def build_causal_attention_model(sequence_length: int, *, is_fused: bool) -> onnx.ModelProto:
    """Builds one head of size 64, as an Attention node or as the nodes that an exporter writes."""
    width = 64
    builder = GraphBuilder([1, 1, sequence_length, width])
    queries, keys, values = (
        builder.add_node("MatMul", "x", builder.add_weight(width, width, fan_in=width)) for _ in range(3)
    )
    if is_fused:
        builder.add_node("Attention", queries, keys, values, is_causal=1)
        return builder.build_model(opset=23)
    positions = builder.add_node("Range", *(builder.add_constant(value) for value in (0, sequence_length, 1)))
    builder.append_node("Unsqueeze", builder.add_constant([1]))
    builder.append_node("GreaterOrEqual", positions)
    mask = builder.append_node("Where", builder.add_constant(0.0), builder.add_constant(-np.inf))
    builder.add_node("MatMul", queries, builder.add_node("Transpose", keys, perm=[0, 1, 3, 2]))
    builder.append_node("Div", builder.add_constant(width**0.5))
    builder.append_node("Add", mask)
    builder.append_node("Softmax")
    builder.append_node("MatMul", values)
    return builder.build_model(opset=23)


def build_recurrent_model(scale: int, is_faulty: bool) -> onnx.ModelProto:
    width = 256
    builder = GraphBuilder([300 * scale, 1, width])
    for layer in range(3):
        weights = [builder.add_weight(1, 4 * width, width, fan_in=width) for _ in range(2)]
        builder.append_node("LSTM", *weights, builder.add_weight(1, 8 * width, fan_in=4), hidden_size=width)
        builder.append_node("Squeeze", builder.add_constant([1]))
        builder.append_activation(is_faulty=is_faulty and layer == 1)
    return builder.build_model()


def build_int4_model(scale: int, is_faulty: bool) -> onnx.ModelProto:
    """Builds a model whose block-quantised weight is proportional to `scale`. The reference's weight is float32."""
    width, block_size, column_count = 1024, 32, 4096 * scale
    builder = GraphBuilder([16, width])
    builder.append_node("MatMul", builder.add_weight(width, width, fan_in=width))
    activation = builder.append_activation(is_faulty=is_faulty)
    float_weight = builder.rng.normal(size=(width // block_size, block_size, column_count)) / width**0.5
    if is_faulty:
        scales = np.abs(float_weight).max(axis=1, keepdims=True) / 7
        quantised_weight = (
            np.rint(float_weight / scales).astype(np.int8).astype(ml_dtypes.int4).reshape(width, column_count)
        )
        weight = builder.add_node(
            "DequantizeLinear",
            builder.add_constant(quantised_weight),
            builder.add_constant(scales[:, 0]),
            axis=0,
            block_size=block_size,
        )
    else:
        weight = builder.add_constant(float_weight.reshape(width, column_count))
    builder.add_node("MatMul", activation, weight)
    return builder.build_model()


@dataclass(frozen=True)
class ModelFamily:
    base_size: str  # describes the size at scale 1
    build_model: Callable[[int, bool], onnx.ModelProto]  # arguments: scale, is_faulty


MODEL_FAMILIES = {
    "nodes": ModelFamily(
        "10,000 nodes", lambda scale, is_faulty: build_chain(10_000 * scale, [1000 * scale] if is_faulty else [])
    ),
    "faults": ModelFamily(
        "100 faults", lambda scale, is_faulty: build_chain(2500 * scale, range(0, 500 * scale, 5) if is_faulty else [])
    ),
    "unrelated": ModelFamily("1,000 nodes", lambda scale, is_faulty: build_chain(1000 * scale, seed=is_faulty)),
    "depthwise": ModelFamily("one image", build_depthwise_model),
    "transposed": ModelFamily("100 frames", build_transposed_conv_model),
    "attention": ModelFamily("1,024 tokens", build_attention_model),
    "recurrent": ModelFamily("300 steps", build_recurrent_model),
    "int4": ModelFamily("4M weights", build_int4_model),
}
