"""Faults that the generated samples of `diff` do not reach, as edits of an ONNX model without its external data."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Inputs = dict[str, NDArray[Any]]
MAX_POSITION_ROW_COUNT = 2048  # a larger table holds tokens


class NotApplicableError(Exception):
    """The model has no location for the fault."""


@dataclass
class Injection:
    """A model to edit, and the inputs that the edit turns into an input which exposes the fault."""

    model: onnx.ModelProto
    directory: Path
    inputs: Inputs
    rng: np.random.Generator
    compute_tensor: Callable[[str, Inputs], NDArray[Any]]  # in the unedited model
    reference: onnx.ModelProto | None = None  # set if the reference is edited too
    has_given_inputs: bool = False  # `diff` gets the example inputs, because generated ones have several sizes

    def measure_maximum(self, tensor_name: str, inputs: Inputs) -> float:
        return float(np.abs(self.compute_tensor(tensor_name, inputs)).max())

    def choose_node(self, predicate: Callable[[onnx.NodeProto], bool]) -> onnx.NodeProto:
        nodes: list[onnx.NodeProto] = [node for node in self.model.graph.node if predicate(node)]
        if not nodes:
            raise NotApplicableError
        return nodes[self.rng.integers(len(nodes))]

    def add_node(self, op_type: str, *operands: str | NDArray[Any], **attributes: Any) -> str:
        """Appends a node, and returns its output. `sort_nodes` restores the order."""
        graph = self.model.graph
        name = f"injected_{len(graph.node)}"
        names = []
        for index, operand in enumerate(operands):
            if not isinstance(operand, str):
                graph.initializer.append(numpy_helper.from_array(operand, f"{name}_{index}"))
            names.append(operand if isinstance(operand, str) else f"{name}_{index}")
        graph.node.append(helper.make_node(op_type, names, [name], name, **attributes))
        return name

    def require_tokens(self) -> NDArray[Any]:
        if "input_ids" not in self.inputs:
            raise NotApplicableError
        return self.inputs["input_ids"]

    def set_length(self, length: int) -> None:
        ids = self.require_tokens()
        if not self.model.graph.input[0].type.tensor_type.shape.dim[1].dim_param:
            raise NotApplicableError
        self.inputs = {name: np.ones((1, length), value.dtype) for name, value in self.inputs.items()}
        self.inputs["input_ids"] = self.rng.choice(ids.ravel(), (1, length))

    def choose_table(self, holds_tokens: bool) -> onnx.TensorProto:
        self.require_tokens()
        gathered = {node.input[0] for node in self.model.graph.node if node.op_type == "Gather"}
        table: onnx.TensorProto
        for table in self.model.graph.initializer:
            is_table = table.name in gathered and len(table.dims) == 2 and table.dims[0] > 64
            if is_table and (table.dims[0] > MAX_POSITION_ROW_COUNT) == holds_tokens:
                return table
        raise NotApplicableError

    def edit_table(self, table: onnx.TensorProto, rows: slice, edit: Callable[[NDArray[Any]], NDArray[Any]]) -> None:
        values = numpy_helper.to_array(table, str(self.directory)).copy()
        values[rows] = edit(values[rows])
        table.CopyFrom(numpy_helper.from_array(values, table.name))


def sort_nodes(graph: onnx.GraphProto) -> None:
    producers = {output: node for node in graph.node for output in node.output}
    ordered: dict[str, onnx.NodeProto] = {}

    def visit_node(node: onnx.NodeProto) -> None:
        if node.output[0] not in ordered:
            for name in node.input:
                if name in producers:
                    visit_node(producers[name])
            ordered[node.output[0]] = onnx.NodeProto.FromString(node.SerializeToString())

    for node in graph.node:
        visit_node(node)
    del graph.node[:]
    graph.node.extend(ordered.values())


def edit_token_rows(injection: Injection, edit: Callable[[NDArray[Any]], NDArray[Any]]) -> None:
    table = injection.choose_table(holds_tokens=True)
    row = int(injection.rng.integers(table.dims[0] - 2))
    injection.edit_table(table, slice(row, row + 2), edit)
    injection.inputs["input_ids"][0, 1] = row


def zero_token_rows(injection: Injection) -> None:
    edit_token_rows(injection, np.zeros_like)


def swap_token_rows(injection: Injection) -> None:
    edit_token_rows(injection, lambda rows: rows[::-1].copy())


def shift_position_rows(injection: Injection) -> None:
    row = int(injection.rng.integers(40, 160))
    injection.set_length(row + 16)
    injection.edit_table(injection.choose_table(holds_tokens=False), slice(row, None), lambda rows: np.roll(rows, 1, 0))


def clamp_positions(injection: Injection) -> None:
    limit = int(injection.rng.integers(40, 160))
    injection.set_length(limit + 16)
    table = injection.choose_table(holds_tokens=False)
    node = injection.choose_node(lambda node: node.op_type == "Gather" and node.input[0] == table.name)
    node.input[1] = injection.add_node("Min", node.input[1], np.array(limit))


def replace_token_id(injection: Injection) -> None:
    table = injection.choose_table(holds_tokens=True)
    token = np.array(injection.rng.integers(1, table.dims[0]))
    node = injection.choose_node(lambda node: node.op_type == "Gather" and node.input[0] == table.name)
    is_token = injection.add_node("Equal", node.input[1], token)
    node.input[1] = injection.add_node("Where", is_token, np.array(0), node.input[1])
    injection.inputs["input_ids"][0, 1] = token


def add_sliding_window(injection: Injection) -> None:
    window = int(injection.rng.choice([32, 64, 128]))
    injection.set_length(2 * window)
    node = injection.choose_node(lambda node: node.op_type == "Softmax")
    length = injection.add_node("Gather", injection.add_node("Shape", node.input[0]), np.array(-1))
    positions = injection.add_node("Range", np.array(0), length, np.array(1))
    distances = injection.add_node("Sub", injection.add_node("Unsqueeze", positions, np.array([1])), positions)
    is_near = injection.add_node("Less", distances, np.array(window))
    node.input[0] = injection.add_node("Where", is_near, node.input[0], np.array(-1e9, np.float32))


def remove_nan_guard(injection: Injection) -> None:
    if "attention_mask" not in injection.inputs:
        raise NotApplicableError
    guards = {node.output[0] for node in injection.model.graph.node if node.op_type == "IsNaN"}
    node = injection.choose_node(lambda node: node.op_type == "Where" and node.input[0] in guards)
    node.op_type = "Identity"
    del node.input[:2]
    injection.inputs["attention_mask"][-1] = 0


def clamp_activation(injection: Injection) -> None:
    """Limits the input of a Relu or a norm to a value that unit-variance inputs do not reach."""
    name, value = next(iter(injection.inputs.items()))
    if value.dtype != np.float32:
        raise NotApplicableError
    node = injection.choose_node(lambda node: node.op_type in ("Relu", "LayerNormalization"))
    limit = 1.5 * injection.measure_maximum(
        node.input[0], {name: injection.rng.standard_normal(value.shape, np.float32)}
    )
    node.input[0] = injection.add_node("Min", node.input[0], np.array(limit, np.float32))
    injection.inputs[name] = 16 * value


def clamp_special_token_activation(injection: Injection) -> None:
    """Limits the input of a norm to a value between those that random tokens and real text reach."""
    ids = injection.require_tokens()
    node = injection.choose_node(lambda node: node.op_type == "LayerNormalization")
    random_inputs = injection.inputs | {"input_ids": injection.rng.integers(1000, 30000, ids.shape)}
    random_maximum = injection.measure_maximum(node.input[0], random_inputs)
    limit = np.array(
        max(1.3 * random_maximum, 0.7 * injection.measure_maximum(node.input[0], injection.inputs)), np.float32
    )
    node.input[0] = injection.add_node("Clip", node.input[0], -limit, limit)


def remove_norm_epsilon(injection: Injection) -> None:
    """Makes the first norm divide by zero on silence or a black image, unless a bias precedes it."""
    name, value = next(iter(injection.inputs.items()))
    norms = [node for node in injection.model.graph.node if node.op_type.endswith("Normalization")]
    if value.dtype != np.float32 or not norms:
        raise NotApplicableError
    next(attribute for attribute in norms[0].attribute if attribute.name == "epsilon").f = 0
    injection.inputs[name] = np.zeros_like(value)


def add_mean_pooling(injection: Injection, add_divisor: Callable[[str], str]) -> onnx.NodeProto:
    """Appends the pooling of a sentence embedding to both models, and returns its division.

    `add_divisor` receives the mask, with the shape [batch, sequence, 1].
    """
    output = injection.model.graph.output[0]
    if "attention_mask" not in injection.inputs or len(output.type.tensor_type.shape.dim) != 3:
        raise NotApplicableError
    mask = injection.add_node("Cast", "attention_mask", to=onnx.TensorProto.FLOAT)
    mask = injection.add_node("Unsqueeze", mask, np.array([2]))
    total = injection.add_node("ReduceSum", injection.add_node("Mul", output.name, mask), np.array([1]))
    mean = injection.add_node("Div", total, add_divisor(mask))
    output.CopyFrom(helper.make_tensor_value_info(mean, onnx.TensorProto.FLOAT, None))
    injection.reference = copy.deepcopy(injection.model)
    return injection.choose_node(lambda node: node.name == mean)


def remove_pooling_epsilon(injection: Injection) -> None:
    def add_token_count(mask: str) -> str:
        count = injection.add_node("ReduceSum", mask, np.array([1]))
        return injection.add_node("Max", count, np.array(1e-9, np.float32))

    division = add_mean_pooling(injection, add_token_count)
    division.input[1] = injection.choose_node(lambda node: node.name == division.input[1]).input[0]
    injection.inputs["attention_mask"][-1] = 0


def freeze_pooling_length(injection: Injection) -> None:
    def add_length(mask: str) -> str:
        length = injection.add_node("Gather", injection.add_node("Shape", mask), np.array(1))
        return injection.add_node("Cast", length, to=onnx.TensorProto.FLOAT)

    length = injection.require_tokens().shape[1]
    add_mean_pooling(injection, add_length).input[1] = injection.add_node("Identity", np.array(length, np.float32))
    injection.has_given_inputs = True
    injection.set_length(length + 5)


def freeze_shape(injection: Injection) -> None:
    """Replaces a computed shape with its value on the example inputs, as a tracer does."""
    node = injection.choose_node(lambda node: node.op_type == "Shape")
    shape = numpy_helper.from_array(injection.compute_tensor(node.output[0], injection.inputs))
    node.CopyFrom(helper.make_node("Constant", [], [node.output[0]], node.name, value=shape))
    injection.has_given_inputs = True
    injection.set_length(injection.require_tokens().shape[1] + 5)


def truncate_division(injection: Injection) -> None:
    """Splits each token id into a shard and a row after an offset, with a division that should round down."""
    table = injection.choose_table(holds_tokens=True)
    offset, shard_size = np.array(injection.rng.integers(8, 104)), np.array(4)
    node = injection.choose_node(lambda node: node.op_type == "Gather" and node.input[0] == table.name)
    ids = injection.add_node("Sub", node.input[1], offset)
    first_row = injection.add_node("Mul", injection.add_node("Div", ids, shard_size), shard_size)
    ids = injection.add_node("Add", first_row, injection.add_node("Mod", ids, shard_size))
    node.input[1] = injection.add_node("Add", ids, offset)
    injection.inputs["input_ids"][0, 1] = offset - 1


FAULTS: dict[str, Callable[[Injection], None]] = {
    fault.__name__: fault
    for fault in (
        zero_token_rows,
        swap_token_rows,
        shift_position_rows,
        clamp_positions,
        replace_token_id,
        add_sliding_window,
        remove_nan_guard,
        clamp_activation,
        clamp_special_token_activation,
        remove_norm_epsilon,
        remove_pooling_epsilon,
        freeze_pooling_length,
        freeze_shape,
        truncate_division,
    )
}
