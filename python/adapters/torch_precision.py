"""Converts a graph to another floating-point type, as `module.to(dtype)` converts its source module."""

from __future__ import annotations

import math
from typing import Any

import torch
from adapter_support import AdapterError
from torch import fx

# Source code writes a mask value as `torch.finfo(dtype).min`, which export records as one of these magnitudes.
TYPE_LIMITS = {torch.finfo(dtype).max for dtype in (torch.bfloat16, torch.float32, torch.float64)}


def is_convertible(dtype: torch.dtype) -> bool:
    """An 8-bit float is a quantised encoding, not the type in which the model computes."""
    return bool(dtype.is_floating_point and dtype.itemsize > 1)


def narrow_operand(operand: Any, other_operands: list[Any], dtype: torch.dtype) -> Any:
    """Converts a wider `operand` to `dtype` if one of `other_operands` has that type and is not a scalar."""
    is_wider = isinstance(operand, torch.Tensor) and operand.is_floating_point() and operand.itemsize > dtype.itemsize
    has_narrow_operand = any(
        isinstance(other, torch.Tensor) and other.dtype == dtype and other.dim() > 0 for other in other_operands
    )
    return operand.to(dtype) if is_wider and has_narrow_operand else operand


class PrecisionConverter:
    """Converts the inputs and weights to `dtype`, and preserves the explicit upcasts.

    In a float32 export, `x.float()` and the cast back, `x.to(input_dtype)`, have the same arguments. Both are
    preserved, and the value is converted back when an operator combines it with a tensor of type `dtype`.
    """

    def __init__(self, graph: fx.Graph, dtype: torch.dtype) -> None:
        self.graph, self.dtype = graph, dtype
        self.upcast_values: set[fx.Node] = set()  # values that may be wider than `dtype`

    def convert_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self.dtype) if is_convertible(tensor.dtype) else tensor

    def is_upcast_dtype(self, value: Any) -> bool:
        return isinstance(value, torch.dtype) and value.is_floating_point and value.itemsize > self.dtype.itemsize

    def convert_literal(self, value: Any) -> Any:
        if isinstance(value, torch.dtype) and is_convertible(value) and not self.is_upcast_dtype(value):
            return self.dtype
        if isinstance(value, float) and abs(value) in TYPE_LIMITS:
            return math.copysign(min(abs(value), torch.finfo(self.dtype).max), value)
        return value

    def convert_arguments(self, target: str, arguments: dict[str, Any]) -> dict[str, Any]:
        if target == "aten.view.dtype":
            raise AdapterError(f"cannot convert {target} to {self.dtype}, because it reinterprets bits; omit dtype=")
        operands: list[fx.Node] = []
        fx.node.map_arg(arguments, operands.append)

        def convert_argument(value: Any) -> Any:
            if not isinstance(value, fx.Node):
                return self.convert_literal(value)
            if value not in self.upcast_values or len(set(operands)) == 1:
                return value
            narrowed_value = self.graph.call_function(narrow_operand, (value, operands, self.dtype))
            self.upcast_values.add(narrowed_value)
            return narrowed_value

        return {
            name: list(map(convert_argument, value)) if isinstance(value, list) else convert_argument(value)
            for name, value in arguments.items()
        }

    def record_results(self, arguments: dict[str, Any], results: list[fx.Node]) -> None:
        """Records `results` as upcast if one of the converted `arguments` is."""
        leaves: list[Any] = []
        fx.node.map_aggregate(arguments, leaves.append)
        if any(
            leaf in self.upcast_values if isinstance(leaf, fx.Node) else self.is_upcast_dtype(leaf) for leaf in leaves
        ):
            self.upcast_values.update(results)
