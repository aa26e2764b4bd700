"""Builds the directory that src/formats/aten/recording.cpp reads: a program in torch.export's schema, and constants.

The executable embeds this module and `_recorder`, so they import nothing else from their package.
"""

import collections
import ctypes
import json
import math
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

Json = dict[str, Any]
ViewKey = tuple[Any, ...]

_RECORDING_VERSION = 1
_CONSTANT_ALIGNMENT = 64
# The ScalarType codes of torch.export's schema.
_DTYPE_CODES = {
    **{"uint8": 1, "int8": 2, "int16": 3, "int32": 4, "int64": 5, "float16": 6, "float32": 7, "float64": 8},
    **{"complex32": 9, "complex64": 10, "complex128": 11, "bool": 12, "bfloat16": 13, "uint16": 28},
    **{"float8_e4m3fn": 29, "float8_e5m2": 30, "float8_e4m3fnuz": 31, "float8_e5m2fnuz": 32},
    **{"uint32": 34, "uint64": 35},
}
_SELECTION_OPERATORS = frozenset(["topk", "sort", "argsort", "argmax", "argmin", "max", "min"])
_NONE = {"as_none": True}


def get_step_name(name: str, step: int) -> str:
    return f"{name}@step{step}" if step else name


def list_tensors(value: Any) -> list[torch.Tensor]:
    """Returns the tensors in the arguments or results of an operator."""
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in list_tensors(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def _get_view_key(tensor: torch.Tensor) -> ViewKey:
    """Tensors with equal keys are the same view of the same storage. The weak reference prevents address reuse."""
    storage = StorageWeakRef(tensor.untyped_storage())
    return storage, tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype, tensor.is_conj()


def _encode_meta(tensor: torch.Tensor) -> Json:
    return {
        "dtype": _DTYPE_CODES.get(str(tensor.dtype).removeprefix("torch."), 0),
        "sizes": [{"as_int": size} for size in tensor.shape],
        "strides": [{"as_int": stride} for stride in tensor.stride()],
        "storage_offset": {"as_int": tensor.storage_offset()},
        "device": {"type": tensor.device.type},
    }


def _encode_float(value: float) -> float | str:
    return value if math.isfinite(value) else json.dumps(value)


def _encode_name(name: str) -> Json:
    return {"as_tensor": {"name": name}}


class Recording:
    """A graph under construction. A tensor that no node produced becomes a constant when it is first read."""

    def __init__(self, directory: Path, locate_weight: Callable[[torch.Tensor], Json | None] = lambda _: None) -> None:
        """`locate_weight` returns the manifest entry of a tensor that need not be copied to `directory`."""
        self.directory, self.locate_weight = directory, locate_weight
        self.step = 0  # selects the suffix of new names
        self.external_storages: set[StorageWeakRef] = set()  # those of the inputs and constants
        self._name_counts: collections.Counter[tuple[str, int]] = collections.Counter()
        self._value_names: dict[ViewKey, str] = {}
        self._weight_names: dict[ViewKey, str] = {}
        self._nodes: list[Json] = []
        self._metas: Json = {}
        self._input_kinds: dict[str, str] = {}
        self._locations: Json = {}  # of the elements of each input and constant
        self._outputs: list[tuple[str, str]] = []
        self._dependencies: dict[str, list[str]] = {}  # the operands of each computed value that is not frozen
        self._selections: dict[str, tuple[list[Json], torch.Tensor]] = {}  # the node's outputs, and the indices
        (directory / "constants.bin").write_bytes(b"")

    def name_weights(self, weights: Iterable[tuple[str, torch.Tensor]]) -> None:
        for path, weight in weights:
            self._weight_names.setdefault(_get_view_key(weight), path)

    def add_input(self, name: str, tensor: torch.Tensor) -> None:
        self._add_external_tensor(get_step_name(name, self.step), tensor, "user_input")

    def add_output(self, name: str, tensor: torch.Tensor) -> None:
        self._outputs.append((self._get_value_name(tensor), get_step_name(name, self.step)))

    def contains_tensor(self, tensor: torch.Tensor) -> bool:
        return _get_view_key(tensor) in self._value_names

    def encode_arguments(self, arguments: Mapping[str, Any]) -> tuple[list[Json], list[str]]:
        """Returns a node's inputs, and the names of its operands. Call it before the operator overwrites any."""
        operand_names: list[str] = []
        inputs = [{"name": name, "arg": self._encode_value(value, operand_names)} for name, value in arguments.items()]
        return inputs, operand_names

    def add_node(self, target: str, inputs: list[Json], operand_names: list[str], result: Any, metadata: Json) -> None:
        stem = target.split(".")[1]
        name = self._reserve_name(stem)
        outputs: list[Json] = []
        for output_name, tensor in self._name_results(name, result):
            if tensor is None:
                outputs.append(_NONE)
                continue
            value_name = self._add_value(get_step_name(output_name, self.step), tensor)
            outputs.append(_encode_name(value_name))
            self._dependencies[value_name] = operand_names
            if stem in _SELECTION_OPERATORS and tensor.dtype == torch.int64:
                self._selections[value_name] = outputs, tensor.clone()
        node_name = get_step_name(name, self.step)
        self._nodes.append(
            {"name": node_name, "target": target, "inputs": inputs, "outputs": outputs, "metadata": metadata}
        )

    def freeze_selections(self, tensor: torch.Tensor) -> None:
        """Replaces the top-k and sort indices on which `tensor` depends by constants, since Python has read it.

        Python bakes sizes or a list of experts into the later nodes, which another choice would contradict.
        """
        pending_names = [self._value_names.get(_get_view_key(tensor), "")]
        while pending_names:
            name = pending_names.pop()
            pending_names += self._dependencies.pop(name, [])
            if name in self._selections:
                outputs, indices = self._selections.pop(name)
                outputs[outputs.index(_encode_name(name))] = _NONE
                self._input_kinds[name] = "parameter"
                self._locations[name] = {"offset": self._write_elements(indices)}

    def save(self, description: str, unloaded_tensors: Iterable[str] = ()) -> None:
        """`unloaded_tensors` names the tensors of a checkpoint that the model did not load."""
        graph = {
            "inputs": [_encode_name(name) for name in self._input_kinds],
            "outputs": [_encode_name(value_name) for value_name, _ in self._outputs],
            "nodes": self._nodes,
            "tensor_values": self._metas,
        }
        signature = {
            "input_specs": [{kind: {}} for kind in self._input_kinds.values()],
            "output_specs": [{"user_output": {"user_input_name": name}} for _, name in self._outputs],
        }
        program = {"schema_version": {"major": 8}, "graph_module": {"graph": graph, "signature": signature}}
        manifest = {
            "version": _RECORDING_VERSION,
            "description": description,
            "tensors": self._locations,
            "unloaded_tensors": sorted(unloaded_tensors),
        }
        for file_name, document in (("program.json", program), ("pytorch_recording.json", manifest)):
            (self.directory / file_name).write_text(json.dumps(document, separators=(",", ":")))

    def _reserve_name(self, stem: str) -> str:
        """Numbers the uses of `stem` within the current step, as torch.export does."""
        while True:
            count = self._name_counts[stem, self.step]
            self._name_counts[stem, self.step] += 1
            name = f"{stem}_{count}" if count else stem
            if get_step_name(name, self.step) not in self._metas:
                return name

    def _name_results(self, name: str, result: Any) -> list[tuple[str, torch.Tensor | None]]:
        if not isinstance(result, list | tuple):
            return [(name, result if isinstance(result, torch.Tensor) else None)]
        return [entry for index, item in enumerate(result) for entry in self._name_results(f"{name}.{index}", item)]

    def _add_value(self, name: str, tensor: torch.Tensor) -> str:
        self._value_names[_get_view_key(tensor)] = name
        self._metas[name] = _encode_meta(tensor)
        return name

    def _add_external_tensor(self, name: str, tensor: torch.Tensor, kind: str) -> str:
        self._input_kinds[name] = kind
        self._locations[name] = self.locate_weight(tensor) or {"offset": self._write_elements(tensor)}
        self.external_storages.add(StorageWeakRef(tensor.untyped_storage()))
        return self._add_value(name, tensor)

    def _write_elements(self, tensor: torch.Tensor) -> int:
        """Appends the row-major elements of `tensor` to the constants file, and returns their byte offset."""
        if tensor.is_meta or type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise TypeError(f"expected a plain tensor with values, got a {type(tensor).__name__} on {tensor.device}")
        elements = tensor.detach().resolve_conj().resolve_neg().cpu().contiguous()
        with open(self.directory / "constants.bin", "ab") as file:
            file.write(bytes(-file.tell() % _CONSTANT_ALIGNMENT))
            offset = file.tell()
            if elements.nbytes:
                file.write((ctypes.c_char * elements.nbytes).from_address(elements.data_ptr()))
        return offset

    def _get_value_name(self, tensor: torch.Tensor) -> str:
        key = _get_view_key(tensor)
        if name := self._value_names.get(key):
            return name
        name = self._weight_names.get(key)
        if name is None or name in self._metas:
            name = get_step_name(self._reserve_name(name or "constant"), self.step)
        return self._add_external_tensor(name, tensor, "parameter")

    def _encode_value(self, value: Any, operand_names: list[str]) -> Json:
        if isinstance(value, torch.Tensor):
            operand_names.append(self._get_value_name(value))
            return _encode_name(operand_names[-1])
        if isinstance(value, list | tuple):
            if all(type(item) is int for item in value):
                return {"as_ints": list(value)}
            return {"as_optional_tensors": [self._encode_value(item, operand_names) for item in value]}  # of unions
        if value is None:
            return _NONE
        if isinstance(value, int):
            return {"as_bool" if isinstance(value, bool) else "as_int": value}
        if isinstance(value, float):
            return {"as_float": _encode_float(value)}
        if isinstance(value, complex):
            return {"as_complex": {"real": _encode_float(value.real), "imag": _encode_float(value.imag)}}
        if isinstance(value, str | torch.dtype | torch.layout | torch.memory_format | torch.device):
            return {"as_string": str(value)}
        return {f"as_{type(value).__name__}": True}
