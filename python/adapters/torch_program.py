"""Converts tensorblame's JSON graph to an fx module.

Nothing is unpickled, and no name from a model is emitted as Python source.
"""

from __future__ import annotations

import importlib
import json
import math
import operator
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import fx
from torch_precision import PrecisionConverter

Json = dict[str, Any]

# Operators that a graph may apply to symbolic sizes.
_OPERATOR_NAMES = "add sub mul truediv floordiv mod pow neg pos eq ne lt le gt ge and_ or_ lshift rshift"
SIZE_OPERATORS = {f"_operator.{name}": getattr(operator, name) for name in _OPERATOR_NAMES.split()}
_SYMBOLIC_FUNCTION_NAMES = "sym_int sym_float sym_not sym_max sym_min sym_ite _sym_sqrt"
SIZE_OPERATORS |= {f"torch.{name}": getattr(torch, name) for name in _SYMBOLIC_FUNCTION_NAMES.split()}
SIZE_OPERATORS |= {"math.trunc": math.trunc}
IO_OPERATORS = ("from_file", "_print", "save")
STRICT_VIEW_OPERATORS = ("aten.view.default", "aten._unsafe_view.default")


def find_operator(target: str) -> Any:
    target_match = re.fullmatch(r"(aten|quantized_decomposed)\.(\w+)\.(\w+)", target, re.ASCII)
    if target_match and target_match[2] not in IO_OPERATORS:
        namespace, name, overload_name = target_match.groups()
        if namespace == "quantized_decomposed":
            importlib.import_module("torch.ao.quantization.fx._decomposed")  # registers the operators
        overload = getattr(getattr(getattr(torch.ops, namespace), name, None), overload_name, None)
        if isinstance(overload, torch._ops.OpOverload):
            return overload
    raise NotImplementedError(f"{target} is not an ATen operator that may be called")


class Program:
    """The graph as an fx module whose arguments are the inputs and the constants."""

    def __init__(
        self,
        path: Path,
        arrays: dict[str, np.ndarray],
        device: torch.device,
        dtype: torch.dtype | None,
        copy_views: bool,
    ) -> None:
        """If `copy_views` is true, a view that is incompatible with the strides becomes a copy."""
        graph_json = json.loads(path.read_bytes())
        self.device = device
        self.source_tensors = {
            tensor_spec["name"]: self.convert_input(tensor_spec, arrays[tensor_spec["name"]])
            for tensor_spec in graph_json["inputs"]
        }
        self.source_tensors |= {
            tensor_spec["name"]: self.load_constant(tensor_spec, path) for tensor_spec in graph_json["constants"]
        }
        self.graph = fx.Graph()
        self.precision_converter = PrecisionConverter(self.graph, dtype) if dtype else None
        self.values: dict[str, Any] = {}
        self.arguments: dict[fx.Node, torch.Tensor] = {}
        self.node_names: dict[fx.Node, str] = {}
        for node in graph_json["nodes"]:
            if copy_views and node["target"] in STRICT_VIEW_OPERATORS:
                node["target"], node["arguments"]["shape"] = "aten.reshape.default", node["arguments"].pop("size")
            self.add_node(node)
        self.graph.output(tuple(self.get_value(name) for name in graph_json["outputs"]))
        self.outputs: list[str] = graph_json["outputs"]
        self.module = fx.GraphModule(torch.nn.Module(), self.graph)

    @staticmethod
    def convert_input(tensor_spec: Json, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(getattr(torch, tensor_spec["dtype"]))

    @staticmethod
    def load_constant(tensor_spec: Json, path: Path) -> torch.Tensor:
        dtype = getattr(torch, tensor_spec["dtype"])
        byte_count = math.prod(tensor_spec["shape"]) * dtype.itemsize
        if byte_count == 0:
            return torch.empty(tensor_spec["shape"], dtype=dtype)
        raw_bytes = np.memmap(path.with_name("weights.bin"), np.uint8, "c", tensor_spec["offset"], byte_count)
        return torch.frombuffer(raw_bytes, dtype=dtype).reshape(tensor_spec["shape"])

    def get_value(self, name: str) -> Any:
        if name not in self.values:
            tensor = self.source_tensors[name]
            if self.precision_converter:
                tensor = self.precision_converter.convert_tensor(tensor)
            last_placeholder = next(reversed(self.arguments), None)
            with self.graph.inserting_after(last_placeholder) if last_placeholder else self.graph.inserting_before():
                self.values[name] = self.graph.placeholder(f"operand_{len(self.arguments)}")
            self.arguments[self.values[name]] = tensor.to(self.device)
        return self.values[name]

    def decode_argument(self, argument: Any) -> Any:
        if isinstance(argument, list):
            return [self.decode_argument(element) for element in argument]
        if isinstance(argument, dict):
            ((kind, name),) = argument.items()
            if kind == "float":
                return float(name)
            return (
                self.source_tensors[name].item()
                if kind == "number" and name in self.source_tensors
                else self.get_value(name)
            )
        if isinstance(argument, str) and argument.startswith("torch."):
            torch_attribute = getattr(torch, argument.removeprefix("torch."), None)
            return (
                torch_attribute
                if isinstance(torch_attribute, (torch.dtype, torch.layout, torch.memory_format))
                else argument
            )
        return argument

    def bind_arguments(self, schema: Any, arguments: Json) -> tuple[list[Any], Json]:
        """Binds `arguments` to `schema`, positionally where possible, because back ends read `node.args`."""
        if unknown_names := arguments.keys() - {parameter.name for parameter in schema.arguments}:
            raise TypeError(f"{schema.name} has no argument {min(unknown_names)!r}")
        positional_arguments, keyword_arguments = [], {}
        positional_count = 0
        for parameter in schema.arguments:
            value = arguments.get(parameter.name, parameter.default_value)
            is_device_parameter = "Device" in str(parameter.type)
            if is_device_parameter and (value is not None or self.device.type != "cpu"):
                value = arguments[parameter.name] = self.device
            # These operators depend on the memory layout, which tensorblame graphs assume to be row-major.
            if schema.name in ("aten::as_strided", "aten::resize_") and parameter.name == "self":
                value = self.graph.call_method("clone", (value,), {"memory_format": torch.contiguous_format})
            # Graph values are immutable. In training, normalisation mutates its running statistics even if its schema
            # does not declare it.
            is_running_statistic = parameter.name.startswith("running_") and (
                arguments.get("training") or arguments.get("use_input_stats")
            )
            is_mutated = is_running_statistic or (parameter.alias_info and parameter.alias_info.is_write)
            if is_mutated and isinstance(value, fx.Node):
                value = self.graph.call_method("clone", (value,))
            # Attention stores `logsumexp` in float32, regardless of the type of its other operands.
            if parameter.name == "logsumexp" and value in self.arguments and self.arguments[value].element_size() < 4:
                value = self.graph.call_method("float", (value,))
            if not parameter.kwarg_only:
                positional_arguments.append(value)
                positional_count = len(positional_arguments) if parameter.name in arguments else positional_count
            elif parameter.name in arguments:
                keyword_arguments[parameter.name] = value
        return positional_arguments[:positional_count], keyword_arguments

    def add_node(self, node: Json) -> None:
        arguments = {name: self.decode_argument(argument) for name, argument in node["arguments"].items()}
        if node["target"] in SIZE_OPERATORS:
            call, has_single_output = (
                self.graph.call_function(SIZE_OPERATORS[node["target"]], tuple(arguments.values())),
                True,
            )
        else:
            function = find_operator(node["target"])
            if self.precision_converter:
                arguments = self.precision_converter.convert_arguments(node["target"], arguments)
            positional_arguments, keyword_arguments = self.bind_arguments(function._schema, arguments)
            call = self.graph.call_function(function, tuple(positional_arguments), keyword_arguments)
            return_schemas = function._schema.returns
            has_single_output = len(return_schemas) == 1 and not isinstance(return_schemas[0].type, torch.ListType)
        self.node_names[call] = node["name"]
        # Uninitialised values are unspecified; tensorblame uses zeros.
        if node["target"].startswith(("aten.empty", "aten.new_empty")):
            call = self.graph.call_method("zero_", (call,))
        for index, name in enumerate(node["outputs"]):
            if name is not None:
                self.values[name] = (
                    call if has_single_output else self.graph.call_function(operator.getitem, (call, index))
                )
        if self.precision_converter and node["target"] not in SIZE_OPERATORS:
            # After its first result, an operator returns indices, or statistics whose type it selects itself.
            result_names = node["outputs"] if len(return_schemas) == 1 else node["outputs"][:1]
            self.precision_converter.record_results(arguments, [self.values[name] for name in result_names if name])
