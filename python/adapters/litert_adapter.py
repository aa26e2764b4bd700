"""Runs a TFLite model on LiteRT."""

from __future__ import annotations

import math
import os
from typing import Any

import ai_edge_litert
import numpy as np
from adapter_support import AdapterError
from ai_edge_litert.interpreter import Interpreter, OpResolverType

Arrays = dict[str, np.ndarray]

CPU_RESOLVERS = {
    "xnnpack": OpResolverType.AUTO,
    "builtin": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "reference": OpResolverType.BUILTIN_REF,
}
DEFAULT_SIGNATURE_KEY = "serving_default"


def split_signature_key(model: str) -> tuple[str, str]:
    """Splits "FILE.tflite:KEY" into the file and the key, which is empty if `model` has no such suffix."""
    stem, separator, key = model.rpartition(".tflite:")
    return (stem + ".tflite", key) if separator and not os.path.exists(model) else (model, "")


def select_default_key(signatures: dict[str, Any]) -> str:
    return DEFAULT_SIGNATURE_KEY if DEFAULT_SIGNATURE_KEY in signatures else min(signatures, default="")


def run_by_index(interpreter: Interpreter, inputs: Arrays, outputs: list[str]) -> Arrays:
    """Runs subgraph 0, whose inputs and outputs are in the order of `inputs` and `outputs`."""
    input_details, output_details = interpreter.get_input_details(), interpreter.get_output_details()
    for details, array in zip(input_details, inputs.values()):
        if tuple(details["shape"]) != array.shape:
            interpreter.resize_tensor_input(details["index"], array.shape)
    interpreter.allocate_tensors()
    for details, array in zip(input_details, inputs.values()):
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()
    return {name: interpreter.get_tensor(details["index"]) for name, details in zip(outputs, output_details)}


class Adapter:
    def __init__(self, kernels: str = "xnnpack", threads: str = "1", precision: str = "f16") -> None:
        if kernels not in (*CPU_RESOLVERS, "gpu"):
            raise ValueError(f"kernels must be xnnpack, builtin, reference or gpu, got {kernels!r}")
        if precision not in ("f16", "f32"):
            raise ValueError(f"precision must be f16 or f32, got {precision!r}")
        self.kernels, self.thread_count, self.gpu_precision = kernels, int(threads), precision
        self.description = f"litert {ai_edge_litert.__version__}, {kernels}"
        self.fallbacks: list[str] = []
        self.status = "Unknown"
        if kernels == "gpu":
            from ai_edge_litert import compiled_model

            self.description += f", precision={precision}"
            self.precision_options = {"float": "precision=f32"}
            runtime_path = os.path.dirname(compiled_model.__file__)
            self.environment = compiled_model.Environment.create(
                options=compiled_model.EnvironmentOptions(runtime_path=runtime_path)
            )

    def run(self, model: str, inputs: Arrays, outputs: list[str]) -> Arrays:
        self.status = "Unknown"
        run_file = self.run_on_gpu if self.kernels == "gpu" else self.run_on_cpu
        return run_file(*split_signature_key(model), inputs, outputs)

    def explain(self, model: str) -> dict[str, str]:
        return {"otherwise": self.status}

    def run_on_cpu(self, path: str, key: str, inputs: Arrays, outputs: list[str]) -> Arrays:
        interpreter = Interpreter(
            path, num_threads=self.thread_count, experimental_op_resolver_type=CPU_RESOLVERS[self.kernels]
        )
        signatures = interpreter.get_signature_list()
        if signatures:
            results: Arrays = inputs | interpreter.get_signature_runner(key or select_default_key(signatures))(**inputs)
        else:
            results = run_by_index(interpreter, inputs, outputs)
        if missing_names := set(outputs) - results.keys():
            raise AdapterError(f"the signature lacks the outputs {sorted(missing_names)}")
        return results

    def run_on_gpu(self, path: str, key: str, inputs: Arrays, outputs: list[str]) -> Arrays:
        """Operators that the accelerator does not support are errors, so that none runs on the CPU unnoticed."""
        from ai_edge_litert import compiled_model

        options = compiled_model.Options(
            hardware_accelerators=compiled_model.HardwareAccelerator.GPU,
            gpu_options=compiled_model.GpuOptions(enforce_f32=self.gpu_precision == "f32"),
        )
        with compiled_model.CompiledModel.from_file(path, environment=self.environment, options=options) as model:
            self.status = "Done"
            key = key or select_default_key(model.get_signature_list())
            input_buffers = {name: model.create_input_buffer_by_name(key, name) for name in inputs}
            output_buffers = {name: model.create_output_buffer_by_name(key, name) for name in outputs}
            for name, array in inputs.items():
                if tuple(model.get_input_tensor_details(key)[name]["shape"]) != array.shape:
                    raise AdapterError(f"the GPU accelerator needs the stored shape of {name!r}, got {array.shape}")
                input_buffers[name].write(np.array(array))
            model.run_by_name(key, input_buffers, output_buffers)
            results = {}
            for name, details in model.get_output_tensor_details(key).items():
                elements = output_buffers[name].read(math.prod(details["shape"]), np.dtype(details["dtype"]).type)
                results[name] = np.reshape(elements, details["shape"])
            return results
