"""Saves in-memory models to files, which the engine memory-maps. The user's object is never modified."""

import copy
import os
import sys
from pathlib import Path
from typing import Any

from ._arrays import is_lazy_instance

_PROTOBUF_LIMIT = 2**31 - 2**20


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def is_path_or_paths(value: object) -> bool:
    return is_path(value) or (isinstance(value, list) and bool(value) and all(map(is_path, value)))


def is_exported_program(model: object) -> bool:
    return is_lazy_instance(model, "torch.export", "ExportedProgram")


def is_pytorch_model(model: object) -> bool:
    """An ONNXProgram is callable too."""
    is_function = (
        callable(model) and "torch" in sys.modules and not is_lazy_instance(model, "torch.onnx", "ONNXProgram")
    )
    return is_function or is_exported_program(model)


def _save_proto(model: Any, path: Path) -> None:
    import onnx

    if any(map(onnx.external_data_helper.uses_external_data, model.graph.initializer)):
        raise ValueError("the ModelProto refers to external data; load the external data, or pass the model's path")
    try:
        is_within_limit = model.ByteSize() < _PROTOBUF_LIMIT
    except Exception:  # some versions of protobuf raise when a message exceeds the size limit
        is_within_limit = False
    if is_within_limit:
        path.write_bytes(model.SerializeToString())
    else:
        onnx.save(copy.deepcopy(model), path, save_as_external_data=True, location=f"{path.name}.data")


def save_model(model: Any, stem: Path, inputs: Any = None) -> str:
    """Saves `model` as `stem` plus the suffix of its format, and returns that path. `inputs` are used for tracing."""
    if is_lazy_instance(model, "onnx", "ModelProto"):
        _save_proto(model, path := stem.with_suffix(".onnx"))
    elif is_lazy_instance(model, "torch.onnx", "ONNXProgram"):
        model.save(path := stem.with_suffix(".onnx"), external_data=True)
    elif is_pytorch_model(model):
        from ._tracing import save_pytorch_model

        if not is_exported_program(model) and (inputs is None or is_path_or_paths(inputs)):
            raise TypeError("inputs must be arrays or tensors, because an nn.Module or a function is run on them")
        path = save_pytorch_model(model, stem, inputs)
    elif is_lazy_instance(model, "coremltools.models", "MLModel"):
        # The package on disk may be older than the in-memory spec, and `MLModel.save` would modify that package.
        import coremltools

        path = stem.with_suffix(".mlpackage")
        coremltools.utils.save_spec(model.get_spec(), str(path), weights_dir=model.weights_dir)
    else:
        raise TypeError(
            f"{stem.name} must be a path, an onnx.ModelProto, an nn.Module, a function of torch tensors, "
            f"an ExportedProgram, an ONNXProgram or a coremltools MLModel, got {type(model).__name__}"
        )
    return str(path)
