"""Records the ATen calls of one eager execution, each with its module path and source line."""

import functools
import os
import sys
import threading
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ._recording import Json, Recording, list_tensors

_TORCH_DIRECTORY = os.path.dirname(torch.__file__) + os.sep
_MODULE_CALL_CODE = torch.nn.Module._call_impl.__code__
_PYTHON_READS = frozenset(
    getattr(torch.Tensor, name) for name in ("tolist", "numpy", "__array__", "item", "__int__", "__index__", "__bool__")
)


class _Schema(NamedTuple):
    target: str
    parameter_names: list[str]
    written_names: list[str]


@functools.cache
def _read_schema(operator: Any) -> _Schema:
    parameters = operator._schema.arguments
    written_names = [
        parameter.name for parameter in parameters if parameter.alias_info and parameter.alias_info.is_write
    ]
    return _Schema(str(operator), [parameter.name for parameter in parameters], written_names)


def bind_arguments(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Json:
    return {**dict(zip(_read_schema(operator).parameter_names, args, strict=False)), **kwargs}


def list_mutated_tensors(operator: Any, arguments: Json) -> list[torch.Tensor]:
    names = _read_schema(operator).written_names
    if arguments.get("training") or arguments.get("use_input_stats"):  # a normalisation's schema omits these writes
        names = [*names, "running_mean", "running_var"]
    return list_tensors([arguments.get(name) for name in names])


def flatten_outputs(value: Any, path: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """Yields each tensor in nested mappings, sequences and dataclasses, with its keys and indices joined by dots."""
    if isinstance(value, torch.Tensor):
        yield path, value
        return
    if not isinstance(value, Mapping) and hasattr(value, "__dataclass_fields__"):
        value = {name: getattr(value, name) for name in value.__dataclass_fields__}
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from flatten_outputs(item, f"{path}.{key}" if path else str(key))


class EagerDispatchMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # avoids a wrapper around each call, and the import of torch._dynamo


class _PythonReadObserver(TorchFunctionMode):
    """Sees the integers that Python reads. Any function mode also disables PyTorch's fused transformer layers."""

    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self.recording = recording

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _PYTHON_READS and not args[0].is_floating_point():
            self.recording.freeze_selections(args[0])
        return func(*args, **(kwargs or {}))


class Recorder(EagerDispatchMode):
    def __init__(self, recording: Recording, supported_targets: Container[str]) -> None:
        """A composite operator that is not among `supported_targets` is recorded as its decomposition."""
        super().__init__()
        self.recording, self.supported_targets = recording, supported_targets
        self._module_paths: dict[torch.nn.Module, str] = {}
        self._storage_snapshots: dict[StorageWeakRef, tuple[Any, Any]] = {}
        self._module_snapshots: list[tuple[dict[str, Any], dict[str, Any]]] = []

    def add_module(self, root: torch.nn.Module) -> None:
        """Names the submodules and weights of `root`. A module that is called without this is added then."""
        for path, module in root.named_modules():
            if module not in self._module_paths:
                self._module_paths[module] = path
                self._module_snapshots += [(state, dict(state)) for state in (vars(module), module._buffers)]
        self.recording.name_weights([*root.named_parameters(), *root.named_buffers()])

    def record_call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        thread_id = threading.get_ident()

        def add_called_module(module: torch.nn.Module, _: Any) -> None:
            if threading.get_ident() == thread_id and module not in self._module_paths:
                self.add_module(module)

        hook = torch.nn.modules.module.register_module_forward_pre_hook(add_called_module)
        # In inference mode, composite operators such as `linear` reach the dispatch mode undecomposed.
        with hook, torch.inference_mode(), _PythonReadObserver(self.recording), self:
            return function(*args, **kwargs)

    def restore_state(self) -> None:
        """Reverts the writes to weights and buffers, and the assignments to module attributes."""
        for storage, snapshot in self._storage_snapshots.values():
            storage.copy_(snapshot)
        for state, snapshot in self._module_snapshots:
            state.clear()
            state.update(snapshot)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, target = kwargs or {}, _read_schema(func).target
        if target == "aten.detach_.default":  # its schema declares a write, but it changes no value
            return func(*args)
        if target not in self.supported_targets:
            with self:
                if (decomposed_result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return decomposed_result
        metadata = self._get_call_metadata()
        arguments = bind_arguments(func, args, kwargs)
        inputs, operand_names = self.recording.encode_arguments(arguments)
        mutated_tensors = list_mutated_tensors(func, arguments)
        for tensor in mutated_tensors:
            self._snapshot_external_storage(tensor.untyped_storage())
        result = func(*args, **kwargs)
        if isinstance(result, int) and args and isinstance(args[0], torch.Tensor):  # such as a tensor used as an index
            self.recording.freeze_selections(args[0])
        # A call that returns only Python values, or views that already exist, adds nothing to the graph.
        if mutated_tensors or not all(map(self.recording.contains_tensor, list_tensors(result))):
            self.recording.add_node(target, inputs, operand_names, result, metadata)
        return result

    def _snapshot_external_storage(self, storage: Any) -> None:
        reference = StorageWeakRef(storage)
        if reference in self.recording.external_storages and reference not in self._storage_snapshots:
            self._storage_snapshots[reference] = storage, storage.clone()

    def _get_call_metadata(self) -> Json:
        """Returns the innermost module, and the innermost source line outside PyTorch, of the current call."""
        stack_trace, module_stack = "", ""
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code is not Recorder.record_call.__code__ and not (stack_trace and module_stack):
            file_name = frame.f_code.co_filename
            if not module_stack and frame.f_code is _MODULE_CALL_CODE:
                module_stack = f",{self._module_paths.get(frame.f_locals['self'], '')},"
            elif not stack_trace and file_name != __file__ and not file_name.startswith(_TORCH_DIRECTORY):
                stack_trace = f'File "{file_name}", line {frame.f_lineno}'
            frame = frame.f_back
        return {"nn_module_stack": module_stack, "stack_trace": stack_trace}
