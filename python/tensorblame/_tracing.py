"""Saves a PyTorch model for the engine: exported if torch.export can trace it, and otherwise recorded."""

import inspect
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from . import _native
from ._arrays import flatten_argument, is_container, is_static_argument, split_samples
from ._errors import Error
from ._recorder import Recorder, flatten_outputs
from ._recording import Recording

_Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def _to_traceable(value: Any) -> Any:
    """Copies `value` if it is a tensor, because tracing merges arguments that are the same object into one input."""
    if is_static_argument(value):
        return value
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    array = np.array(value)
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _list_tensors(arguments: _Arguments) -> list[Any]:
    return [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, torch.Tensor)]


def _cast_to_parameter_dtype(module: Any, arguments: _Arguments) -> _Arguments:
    """Casts float inputs if none has the parameters' dtype, a mismatch that tracing accepts and eager mode rejects."""
    parameter_dtypes = {weight.dtype for weight in module.parameters() if weight.is_floating_point()}
    if len(parameter_dtypes) != 1 or any(x.dtype in parameter_dtypes for x in _list_tensors(arguments)):
        return arguments
    (dtype,) = parameter_dtypes
    converted: _Arguments = tree_map_only(
        torch.Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, arguments
    )
    return converted


def _get_label(model: Any) -> str:
    is_module = isinstance(model, torch.nn.Module)
    return f"{type(model).__name__}.forward" if is_module else getattr(model, "__name__", type(model).__name__)


def _get_signature(model: Any) -> inspect.Signature:
    try:
        return inspect.signature(model.forward if isinstance(model, torch.nn.Module) else model)
    except ValueError:  # PyTorch's built-in functions declare none
        return inspect.signature(lambda *args: None)


def _bind_sample(model: Any, sample: Mapping[str, Any] | tuple[Any, ...]) -> _Arguments:
    def convert_argument(argument: Any) -> Any:
        return tree_map(_to_traceable, argument, is_leaf=lambda item: not is_container(item))

    if not isinstance(sample, Mapping):
        return tuple(map(convert_argument, sample)), {}
    parameters = _get_signature(model).parameters
    matched_names = [name for name in parameters if name in sample]
    has_var_keyword = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    if len(matched_names) < len(sample) and not (matched_names and has_var_keyword):
        return _bind_sample(model, tuple(sample.values()))
    # Signature order lets the inputs be matched by position with an export that renames them.
    return (), {name: convert_argument(sample[name]) for name in dict.fromkeys([*matched_names, *sample])}


def _bind_samples(model: Any, inputs: Any) -> list[_Arguments]:
    sample_arguments = [_bind_sample(model, sample) for sample in split_samples(inputs)]
    for args, kwargs in sample_arguments:
        try:
            _get_signature(model).bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(
                f"the inputs do not match {_get_label(model)}: {error}. "
                "Several samples are a list of tuples, or of mappings."
            ) from None
    if not isinstance(model, torch.nn.Module):
        return sample_arguments
    return [_cast_to_parameter_dtype(model, arguments) for arguments in sample_arguments]


def _export_module(module: Any, sample_arguments: list[_Arguments]) -> Any:
    # Axes whose size differs between samples are dynamic. Tracing specialises sizes 0 and 1.
    dynamic_shapes = torch.export.AdditionalInputs()
    for arguments in sample_arguments:
        dynamic_shapes.add(*arguments)
    args, kwargs = max(
        sample_arguments, key=lambda arguments: sum(size > 1 for x in _list_tensors(arguments) for size in x.shape)
    )
    with torch.no_grad():
        return torch.export.export(
            module, args, kwargs, dynamic_shapes=dynamic_shapes if len(sample_arguments) > 1 else None
        )


def list_supported_targets() -> set[str]:
    _, _, document = _native.execute_command("inspect", {"operators": True}, b"", b"")
    return {entry["op_type"] for entry in json.loads(document)["operators"] if entry["domain"] == "aten"}


def _record_call(model: Any, arguments: _Arguments, directory: Path) -> None:
    args, kwargs = arguments
    directory.mkdir()
    recording = Recording(directory)
    recorder = Recorder(recording, list_supported_targets())
    signature = _get_signature(model)
    for name, argument in signature.bind(*args, **kwargs).arguments.items():
        is_var_keyword = signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
        for key, value in argument.items() if is_var_keyword else [(name, argument)]:
            for leaf_name, leaf in flatten_argument(key, value):
                if isinstance(leaf, torch.Tensor):
                    recording.add_input(leaf_name, leaf)
    try:
        outputs = dict(flatten_outputs(recorder.record_call(model, *args, **kwargs)))
        if not outputs:
            raise TypeError("it returns no tensor")
        for path, tensor in outputs.items():
            recording.add_output(path if path[:1].isalpha() else f"output.{path}".rstrip("."), tensor)
    finally:
        recorder.restore_state()
    recording.save(f"{_get_label(model)}, recorded from PyTorch {torch.__version__}")


def save_pytorch_model(model: Any, stem: Path, inputs: Any) -> Path:
    """Returns the path of the saved model. An export is preferred, because it is valid for other inputs too."""
    program_path = stem.with_suffix(".pt2")
    if isinstance(model, torch.export.ExportedProgram):
        torch.export.save(model, program_path)
        return program_path
    sample_arguments = _bind_samples(model, inputs)
    reason = "it is not an nn.Module"
    if isinstance(model, torch.nn.Module):
        try:
            torch.export.save(_export_module(model, sample_arguments), program_path)
            return program_path
        except Exception as error:
            reason = f"torch.export raised {type(error).__name__}"
    if len(sample_arguments) > 1:
        raise Error(
            f"{stem.name}: {_get_label(model)} is recorded, because {reason}. A recording is valid for one sample, "
            f"got {len(sample_arguments)}; make one call for each"
        )
    try:
        _record_call(model, sample_arguments[0], stem)
    except Exception as error:
        raise Error(f"{stem.name}: cannot run {_get_label(model)}: {type(error).__name__}: {error}") from error
    return stem
