"""Runs a model on OpenVINO."""

from __future__ import annotations

import sys

# Importing openvino imports its model converter, which sends telemetry. Only the core API is required.
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]

import numpy as np
import openvino as ov
from adapter_support import AdapterError, pack_elements, reraise_as_adapter_error, unpack_elements

PRECISION_PROPERTY = "INFERENCE_PRECISION_HINT"
# Element types that NumPy does not support, by OpenVINO type name. OpenVINO exchanges them as raw buffers.
EXTENDED_TYPE_NAMES = {
    "bf16": "bfloat16",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f8e8m0": "float8_e8m0fnu",
    "f4e2m1": "float4_e2m1fn",
    "i4": "int4",
    "u4": "uint4",
}


@reraise_as_adapter_error("convert an input")
def to_tensor(array: np.ndarray, element_type: ov.Type) -> ov.Tensor:
    if element_type.get_type_name() not in EXTENDED_TYPE_NAMES:
        return ov.Tensor(np.array(array))
    tensor = ov.Tensor(element_type, array.shape)
    tensor.data.reshape(-1).view(np.uint8)[:] = pack_elements(array)
    return tensor


@reraise_as_adapter_error("convert an output")
def to_array(tensor: ov.Tensor) -> np.ndarray:
    array = np.array(tensor.data)
    dtype_name = EXTENDED_TYPE_NAMES.get(tensor.element_type.get_type_name())
    return unpack_elements(array.reshape(-1).view(np.uint8), dtype_name, tuple(tensor.shape)) if dtype_name else array


def match_input_names(ports: list[ov.ConstOutput], input_names: list[str]) -> list[str]:
    """Returns the name in `input_names` of each of `ports`.

    OpenVINO renames a port when it removes the node that consumes it, such as a Dropout, but preserves the order.
    """
    matched_names = [next((name for name in input_names if name in port.get_names()), None) for port in ports]
    unmatched_names = [name for name in input_names if name not in matched_names]
    if None in matched_names and matched_names.count(None) != len(unmatched_names):
        raise AdapterError(f"cannot match {matched_names.count(None)} renamed ports to the inputs {unmatched_names}")
    return [unmatched_names.pop(0) if name is None else name for name in matched_names]


def normalise_precision(name: str) -> str | None:
    """Returns the type name for `name` or its legacy spelling, such as FP32, or None if it leaves the type open."""
    type_name = name.lower().replace("fp", "f")
    return None if type_name in ("dynamic", "undefined", "unspecified") else type_name


class Adapter:
    def __init__(self, device: str = "CPU", precision: str | None = None, **properties: str) -> None:
        self.core = ov.Core()
        self.device = device
        self.properties = properties | ({PRECISION_PROPERTY: precision} if precision else {})
        # Report an invalid `device` or property at start-up, not as a failure of each model.
        parameter = ov.opset8.parameter([1], np.float32)
        probe_model = self.core.compile_model(
            ov.Model([ov.opset8.relu(parameter)], [parameter]), device, self.properties
        )
        self.description = f"openvino {ov.__version__.split('-')[0]}, {device}"
        self.precision_options = {"float": "precision=f32", "int8_activations": "DYNAMIC_QUANTIZATION_GROUP_SIZE=0"}
        self.fallbacks: list[str] = []
        if PRECISION_PROPERTY in probe_model.get_property("SUPPORTED_PROPERTIES"):
            actual_precision = probe_model.get_property(PRECISION_PROPERTY).get_type_name()
            self.description += f", precision={actual_precision}"
            requested_precision = normalise_precision(self.properties.get(PRECISION_PROPERTY, "dynamic"))
            if requested_precision not in (None, actual_precision):
                self.fallbacks.append(
                    f"{device} does not support {requested_precision}, so it computed in {actual_precision}"
                )

    def run(self, model: str, inputs: dict[str, np.ndarray], outputs: list[str]) -> dict[str, np.ndarray]:
        compiled_model = self.core.compile_model(self.core.read_model(model), self.device, self.properties)
        request = compiled_model.create_infer_request()
        for port, name in zip(compiled_model.inputs, match_input_names(compiled_model.inputs, list(inputs))):
            request.set_tensor(port, to_tensor(inputs[name], port.get_element_type()))
        request.infer(share_outputs=True)
        # Output ports are renamed too, so they are matched by index.
        if len(compiled_model.outputs) != len(outputs):
            raise AdapterError(f"cannot match {len(compiled_model.outputs)} ports to the outputs {outputs}")
        return {name: to_array(request.get_output_tensor(index)) for index, name in enumerate(outputs)}
