"""Loads the onnx package's backend tests as models and NumPy arrays."""

import functools
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.test.loader import DATA_DIR, load_model_tests


@dataclass
class BackendCase:
    name: str
    model: onnx.ModelProto
    inputs: dict
    expected: dict
    rtol: float
    atol: float


def iterate_operators(graph):
    for node in graph.node:
        yield node.domain, node.op_type
        for attribute in node.attribute:
            yield from iterate_operators(attribute.g)


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def read_value(path, kind):
    if kind.HasField("sequence_type"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
    if kind.HasField("optional_type"):
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(path.read_bytes()))
    return onnx.load_tensor(path)


def get_non_weight_inputs(model):
    weights = {weight.name for weight in model.graph.initializer}
    return [declared for declared in model.graph.input if declared.name not in weights]


def load_model_and_values(test):
    if test.model:
        return test.model, *test.data_sets[0]
    if test.url:  # Light models have constant weights, and ONNX's runner uses a linear ramp as their input.
        stem = Path(DATA_DIR, "light", f"light_{test.model_name}")
        model = onnx.load(f"{stem}.onnx")
        shape = [size.dim_value or 1 for size in get_non_weight_inputs(model)[0].type.tensor_type.shape.dim]
        ramp = np.linspace(0, 1, np.prod(shape), endpoint=False, dtype=np.float32).reshape(shape)
        return model, [ramp], [onnx.load_tensor(f"{stem}_output_0.pb")]
    model = onnx.load(Path(test.model_dir, "model.onnx"))

    def read_values(role, declared):
        directory = Path(test.model_dir, "test_data_set_0")
        return [read_value(directory / f"{role}_{index}.pb", item.type) for index, item in enumerate(declared)]

    return model, read_values("input", get_non_weight_inputs(model)), read_values("output", model.graph.output)


def embed_value(graph, name, kind, value):
    """Adds `value` to `graph` as initializers, with nodes that construct a sequence or optional."""
    if kind.HasField("tensor_type"):
        graph.initializer.append(numpy_helper.from_array(as_array(value), name))
        return
    if kind.HasField("optional_type"):
        op_type, element_type, items = "Optional", kind.optional_type.elem_type, [] if value is None else [value]
    else:
        op_type, element_type, items = (
            "SequenceConstruct" if value else "SequenceEmpty",
            kind.sequence_type.elem_type,
            value,
        )
    names = [f"{name}/{index}" for index in range(len(items))]
    graph.node.insert(0, helper.make_node(op_type, names, [name]))
    for item_name, item in zip(names, items, strict=True):
        embed_value(graph, item_name, element_type, item)


def prepare_case(test):
    """Converts `test` to a BackendCase. Inputs that .npz cannot store are embedded in the model."""
    model, user_inputs, expected_outputs = load_model_and_values(test)
    inputs, expected = {}, {}
    for declared, value in zip(get_non_weight_inputs(model), user_inputs, strict=True):
        array = as_array(value) if declared.type.HasField("tensor_type") else None
        if array is not None and array.dtype.isbuiltin == 1 and array.dtype.kind in "biuf":
            inputs[declared.name] = array
        else:
            embed_value(model.graph, declared.name, declared.type, value)
            model.graph.input.remove(declared)
    for declared, value in zip(model.graph.output, expected_outputs, strict=True):
        if isinstance(value, list):
            expected |= {f"{declared.name}.{index}": as_array(item) for index, item in enumerate(value)}
        elif value is not None:
            expected[declared.name] = as_array(value)
    return BackendCase(test.name.removeprefix("test_"), model, inputs, expected, test.rtol, test.atol)


@functools.cache
def load_backend_cases(kind):
    with warnings.catch_warnings(action="ignore"):  # Some cases overflow intentionally.
        return sorted(map(prepare_case, load_model_tests(kind=kind)), key=lambda case: case.name)
