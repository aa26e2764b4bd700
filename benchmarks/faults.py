"""Injects faults into an ONNX graph, preserving its tensor names.

A fault function modifies the graph in place and returns the faulty nodes' names in execution order. Weights remain in
their external data file unless the fault modifies them. The function's name without `inject_` is the case name.
"""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

Fault = Callable[[ir.Graph], list[str]]


def _find_nodes(graph: ir.Graph, *op_types: str) -> list[ir.Node]:
    return [node for node in graph if node.op_type in op_types]


def _get_middle_node(nodes: list[ir.Node]) -> ir.Node:
    return nodes[len(nodes) // 2]


def _get_node_names(*nodes: ir.Node) -> list[str]:
    return [str(node.name) for node in nodes]


def _find_mask_addition(softmax: ir.Node) -> ir.Node:
    node = softmax
    while node.op_type in ("Softmax", "Cast"):
        node = node.predecessors()[0]
    if node.op_type != "Add":
        raise ValueError(f"no mask is added before {softmax.name}")
    return node


def _remove_masks(graph: ir.Graph, softmaxes: list[ir.Node]) -> list[str]:
    for softmax in softmaxes:
        addition = _find_mask_addition(softmax)
        scores = addition.inputs[0]
        assert scores is not None
        addition.outputs[0].replace_all_uses_with(scores)
        graph.remove(addition, safe=True)
    return _get_node_names(*softmaxes)


def inject_one_mask(graph: ir.Graph) -> list[str]:
    """Removes the padding or causal mask of one attention layer."""
    return _remove_masks(graph, [_get_middle_node(_find_nodes(graph, "Softmax"))])


def inject_every_mask(graph: ir.Graph) -> list[str]:
    """Removes the padding or causal mask of every attention layer."""
    return _remove_masks(graph, _find_nodes(graph, "Softmax"))


def inject_softmax_axis(graph: ir.Graph) -> list[str]:
    """Normalises one attention layer over the query axis instead of the key axis."""
    node = _get_middle_node(_find_nodes(graph, "Softmax"))
    node.attributes.add(ir.AttrInt64("axis", -2))
    return _get_node_names(node)


def inject_norm_epsilon(graph: ir.Graph) -> list[str]:
    """Sets one LayerNormalization's epsilon to 1e-2. In fp16, the effect can be smaller than the rounding error."""
    node = _get_middle_node(_find_nodes(graph, "LayerNormalization"))
    node.attributes.add(ir.AttrFloat32("epsilon", 1e-2))
    return _get_node_names(node)


def inject_conv_padding(graph: ir.Graph) -> list[str]:
    """Moves one Conv's padding to one side, which preserves the shape and shifts the output."""
    node = _get_middle_node([conv for conv in _find_nodes(graph, "Conv") if any(conv.attributes.get_ints("pads", ()))])
    top, left, bottom, right = node.attributes["pads"].as_ints()
    node.attributes.add(ir.AttrInt64s("pads", [0, 0, top + bottom, left + right]))
    return _get_node_names(node)


def inject_leaky_relu(graph: ir.Graph) -> list[str]:
    """Replaces one Relu with a LeakyRelu of slope 0.01."""
    node = _get_middle_node(_find_nodes(graph, "Relu"))
    node.op_type = "LeakyRelu"
    return _get_node_names(node)


def inject_transposed_weight(graph: ir.Graph) -> list[str]:
    """Swaps the last two axes of one square matrix or convolution kernel."""
    square_weights = {
        node: (weight, tensor)
        for node in _find_nodes(graph, "MatMul", "Gemm", "Conv")
        if (weight := node.inputs[1]) is not None
        and (tensor := weight.const_value) is not None
        and tensor.shape[-1] == tensor.shape[-2] != 1
    }
    node = _get_middle_node(list(square_weights))
    weight, tensor = square_weights[node]
    weight.const_value = ir.tensor(np.ascontiguousarray(tensor.numpy().swapaxes(-1, -2)), name=weight.name)
    return _get_node_names(node)
