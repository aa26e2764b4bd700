"""Runs a model on ONNX Runtime."""

from __future__ import annotations

import ctypes
import os
import shutil
import tempfile
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads this variable on import

import numpy as np
import onnxruntime as ort
from adapter_support import pack_elements, reraise_as_adapter_error, unpack_elements

CPU_PROVIDER = "CPUExecutionProvider"
OPTIMISATION_LEVELS = {
    "none": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
# Element types that NumPy does not support, by ONNX type code. ONNX Runtime exchanges them only as raw buffers.
EXTENDED_TYPE_NAMES = {
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    21: "uint4",
    22: "int4",
    23: "float4_e2m1fn",
    24: "float8_e8m0fnu",
    25: "uint2",
    26: "int2",
}
EXTENDED_TYPE_CODES = {name: type_code for type_code, name in EXTENDED_TYPE_NAMES.items()}


@reraise_as_adapter_error("convert an input")
def to_value(array: np.ndarray) -> ort.OrtValue:
    type_code = EXTENDED_TYPE_CODES.get(array.dtype.name)
    if type_code is None:
        return ort.OrtValue.ortvalue_from_numpy(np.asarray(array, order="C"))
    raw_bytes = pack_elements(array)
    value = ort.OrtValue.ortvalue_from_shape_and_type(list(array.shape), type_code)
    ctypes.memmove(value.data_ptr(), raw_bytes.ctypes.data, raw_bytes.size)
    return value


@reraise_as_adapter_error("convert an output")
def to_array(value: ort.OrtValue) -> np.ndarray | None:
    if not value.has_value() or not value.is_tensor():
        return None
    if value.element_type() not in EXTENDED_TYPE_NAMES:
        return np.asarray(value.numpy())
    raw_bytes = np.frombuffer(ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes()), np.uint8)
    return unpack_elements(raw_bytes, EXTENDED_TYPE_NAMES[value.element_type()], value.shape())


class Adapter:
    def __init__(
        self, provider: str = CPU_PROVIDER, optimise: str = "all", threads: str = "0", **settings: str
    ) -> None:
        """Keys of `settings` that contain a dot are session configuration entries; the others are provider options."""
        ort.disable_telemetry_events()
        if provider not in ort.get_all_providers():
            raise ValueError(f"no provider {provider}; available: {', '.join(ort.get_available_providers())}")
        if optimise not in OPTIMISATION_LEVELS:
            raise ValueError(f"optimise takes {', '.join(OPTIMISATION_LEVELS)}, not {optimise}")
        self.provider = provider
        self.provider_settings = {key: value for key, value in settings.items() if "." not in key}
        if provider == CPU_PROVIDER and self.provider_settings:
            raise ValueError(f"no option {min(self.provider_settings)}; expected provider, optimise or threads")
        self.optimisation_level, self.thread_count = OPTIMISATION_LEVELS[optimise], int(threads)
        self.session_settings = {key: value for key, value in settings.items() if "." in key}
        if provider != CPU_PROVIDER:
            self.session_settings["session.record_ep_graph_assignment_info"] = "1"
        self.options = self.create_session_options()
        self.description = f"onnxruntime {ort.__version__}, {provider}"
        if optimise != "all":
            self.description += f", optimise={optimise}"
        self.precision_options = {
            "int16_sums": "session.x64quantprecision=1",
            "int8_weights": "session.disable_quant_qdq=1",
            "int8_activations": "session.qdq_matmulnbits_accuracy_level=1",
        }
        if provider == "CUDAExecutionProvider":
            self.precision_options["float"] = "use_tf32=0"
        self.fallbacks: list[str] = []
        self.notes: list[str] = []
        self.placement: dict[str, Any] = {}

    def create_session_options(self) -> ort.SessionOptions:
        options = ort.SessionOptions()
        options.graph_optimization_level = self.optimisation_level
        options.intra_op_num_threads = self.thread_count
        options.log_severity_level = 4  # errors are raised as exceptions
        for key, value in self.session_settings.items():
            options.add_session_config_entry(key, value)
        return options

    def run(self, model: str, inputs: dict[str, np.ndarray], outputs: list[str]) -> dict[str, np.ndarray | None]:
        self.placement = {}
        session = ort.InferenceSession(model, self.options, [(self.provider, self.provider_settings)])
        session.disable_fallback()
        self.record_fallbacks(session)
        output_names = list(dict.fromkeys(outputs))
        values = session.run_with_ort_values(output_names, {name: to_value(array) for name, array in inputs.items()})
        return {name: to_array(value) for name, value in zip(output_names, values)}

    @reraise_as_adapter_error("read the assignment of nodes to providers")
    def record_fallbacks(self, session: ort.InferenceSession) -> None:
        self.fallbacks, self.notes = [], []
        self.placement = {"otherwise": "Done" if self.provider == CPU_PROVIDER else "Unknown"}
        if self.provider not in session.get_providers():
            self.fallbacks = [f"{self.provider} is not available, so all nodes ran on {session.get_providers()[0]}"]
            self.placement = {"otherwise": "Fallback"}
        # Since version 1.24.
        elif self.provider != CPU_PROVIDER and hasattr(session, "get_provider_graph_assignment_info"):
            partitions = session.get_provider_graph_assignment_info()
            fallback_partitions = [partition for partition in partitions if partition.ep_name != self.provider]
            op_types = ", ".join(
                sorted({node.op_type for partition in fallback_partitions for node in partition.get_nodes()})
            )
            # A partial fallback is only a note: every provider assigns some nodes, such as shape arithmetic, to the
            # CPU.
            messages = self.fallbacks if len(fallback_partitions) == len(partitions) else self.notes
            messages += (
                [f"{self.provider} left nodes of these types to {CPU_PROVIDER}: {op_types}"]
                if fallback_partitions
                else []
            )
            partition_statuses = [
                ("Done" if partition.ep_name == self.provider else "Fallback", partition) for partition in partitions
            ]
            self.placement["status"] = {
                node.name: status for status, partition in partition_statuses for node in partition.get_nodes()
            }
            if len({status for status, _ in partition_statuses}) == 1:
                self.placement["otherwise"] = partition_statuses[0][0]

    def explain(self, model: str) -> dict[str, Any]:
        output_directory = os.path.join(tempfile.gettempdir(), f"optimised-{os.getpid()}")
        shutil.rmtree(output_directory, ignore_errors=True)
        os.mkdir(output_directory)
        options = self.create_session_options()
        options.optimized_model_filepath = os.path.join(output_directory, "model.onnx")
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights.bin")
        options.add_session_config_entry("session.disable_prepacking", "1")
        try:
            ort.InferenceSession(model, options, [(self.provider, self.provider_settings)])
        except Exception:  # a provider that compiles its nodes cannot serialise them
            return self.placement
        return self.placement | {"optimised": options.optimized_model_filepath}
