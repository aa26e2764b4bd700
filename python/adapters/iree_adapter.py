"""Compiles a model with IREE for the host CPU, and runs it."""

from __future__ import annotations

import functools
import importlib.metadata
import io
import math
import os
import re

import numpy as np
import onnx
from adapter_support import AdapterError, reraise_as_adapter_error
from iree import compiler, runtime
from iree.compiler import ir
from iree.compiler.extras import onnx_importer

MIN_OPSET = 17  # IREE lowers few operators of earlier opsets
DEFAULT_FLAGS = {
    "hal-target-device": "local",
    "hal-local-target-device-backends": "llvm-cpu",
    "llvmcpu-target-cpu": "host",
}
PACKED_TYPES = {onnx.TensorProto.INT4, onnx.TensorProto.UINT4, onnx.TensorProto.FLOAT4E2M1}
MAX_SHAPE_TENSOR_ELEMENT_COUNT = 1024  # shape inference reads only constants with an element for each axis or output
InputShapes = tuple[tuple[str, tuple[int, ...]], ...]


def load_small_external_tensors(model: onnx.ModelProto, directory: str) -> None:
    attribute_tensors = [attribute.t for node in model.graph.node for attribute in node.attribute]
    for tensor in [*model.graph.initializer, *attribute_tensors]:
        if tensor.data_location == tensor.EXTERNAL and math.prod(tensor.dims) <= MAX_SHAPE_TENSOR_ELEMENT_COUNT:
            onnx.external_data_helper.load_external_data_for_tensor(tensor, directory)
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")


@reraise_as_adapter_error("prepare the model")
def load_with_shapes(path: str, shapes: InputShapes) -> onnx.ModelProto:
    # Opset conversion and shape inference serialise the model, which is limited to 2 GB, so weights are loaded last.
    model = onnx.load(path, format="protobuf", load_external_data=False)
    load_small_external_tensors(model, os.path.dirname(path))
    model.graph.name = "main"
    declared_inputs = {value.name: value for value in model.graph.input}
    del model.graph.input[:]  # inputs that are not in `shapes` have initialisers
    for name, shape in shapes:
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(name, declared_inputs[name].type.tensor_type.elem_type, shape)
        )
    model.ir_version = max(model.ir_version, 4)
    if any(opset.domain in ("", "ai.onnx") and opset.version < MIN_OPSET for opset in model.opset_import):
        model = onnx.version_converter.convert_version(model, MIN_OPSET)
    model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    onnx.load_external_data_for_model(model, os.path.dirname(path))
    return model


def to_mlir(model: onnx.ModelProto) -> bytes:
    model_info = onnx_importer.ModelInfo(model)
    module = model_info.create_module(context=ir.Context()).operation
    onnx_importer.NodeImporter.define_function(model_info.main_graph, module).import_all()
    bytecode = io.BytesIO()
    module.write_bytecode(bytecode)
    return bytecode.getvalue()


@functools.lru_cache(maxsize=2)
def compile_model(path: str, shapes: InputShapes, flags: tuple[str, ...]) -> tuple[bytes, list[int]]:
    """Returns the compiled module, and the ONNX element type of each output."""
    model = load_with_shapes(path, shapes)
    element_types = {value.type.tensor_type.elem_type for value in [*model.graph.input, *model.graph.output]}
    if element_types & PACKED_TYPES:
        raise AdapterError("IREE's Python interface cannot pass 4-bit inputs or outputs")
    if onnx.TensorProto.DOUBLE in element_types:  # IREE would otherwise reinterpret float64 buffers as float32
        flags += ("--iree-input-demote-f64-to-f32=false",)
    try:
        binary = bytes(compiler.compile_str(to_mlir(model), input_type="onnx", extra_args=flags))
    except compiler.CompilerToolError as error:  # the message can contain the entire model
        error_lines = re.findall(r"error: .{1,400}", str(error))
        raise RuntimeError(f"iree-compile failed: {error_lines[0] if error_lines else str(error)[:800]}") from None
    return binary, [value.type.tensor_type.elem_type for value in model.graph.output]


@reraise_as_adapter_error("convert an output")
def to_array(result: object, element_type: int) -> np.ndarray | None:
    if not isinstance(result, runtime.DeviceArray):
        return None
    array = np.array(result.to_host())
    if array.dtype.kind != "i" or element_type == onnx.TensorProto.UNDEFINED:
        return array
    # IREE's integer buffers are signless, and its Python interface labels them all as signed.
    declared_dtype = onnx.helper.tensor_dtype_to_np_dtype(element_type)
    return array.view(f"u{array.itemsize}") if declared_dtype.kind == "u" else array


class Adapter:
    def __init__(self, **flags: str) -> None:
        """Each KEY=VALUE in `flags` becomes the compiler flag --iree-KEY=VALUE."""
        self.flags = tuple(f"--iree-{key}={value}" for key, value in (DEFAULT_FLAGS | flags).items())
        if flags:  # report an invalid flag at start-up, not as a failure of each model
            compiler.compile_str("module {}", extra_args=self.flags)
        self.config = runtime.Config("local-task")
        version = importlib.metadata.version("iree-base-compiler")
        self.description = ", ".join([f"iree {version}", "llvm-cpu", *map("=".join, flags.items())])

    def run(self, model: str, inputs: dict[str, np.ndarray], outputs: list[str]) -> dict[str, np.ndarray | None]:
        shapes = tuple((name, array.shape) for name, array in inputs.items())
        binary, output_types = compile_model(model, shapes, self.flags)
        module = runtime.load_vm_module(runtime.VmModule.copy_buffer(self.config.vm_instance, binary), self.config)
        with reraise_as_adapter_error("convert an input"):
            arguments = [runtime.asdevicearray(self.config.device, array) for array in inputs.values()]
        results = module.main(*arguments)
        results = results if isinstance(results, (tuple, list)) else [results]
        return dict(zip(outputs, map(to_array, results, output_types)))
