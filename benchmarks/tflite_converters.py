"""Converts ONNX models to TFLite for converted.py, and runs the results on LiteRT.

onnx2tf pins its dependencies, so it needs an environment of its own, whose `onnx2tf` and `onnxsim`
commands are on PATH. Without `onnxsim` it ignores the input shapes, and writes transformers that cannot run.
"""

import functools
import math
import subprocess
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import onnx
from onnx import numpy_helper

from cases import INPUTS_FILE

if TYPE_CHECKING:
    from converters import Conversion

Arrays = dict[str, np.ndarray]
SIGNATURE_KEY = "serving_default"
# With these operators in int8, masks and the variances of norms do not fit their ranges.
FLOAT_OPERATORS = ("PADV2", "DIV", "SQRT", "SELECT", "SELECT_V2", "SOFTMAX")
# Likewise for the operators with these names, which are the parts of a layer norm, an erf and a masked score.
FLOAT_SCOPES = ("LayerNormalization|layer_norm", "_erf_", r"attention/self/(Where|Add)_output")
MAX_FLOAT16_CONSTANT = 1e4  # the limit of ONNX Runtime's float16 converter


def replace_infinite_constants(model: onnx.ModelProto) -> None:
    """onnx2tf multiplies a mask value by 0 or 1, which gives NaN if the value is infinite in float16."""
    attribute_tensors = [field.t for node in model.graph.node for field in node.attribute if field.HasField("t")]
    for tensor in (*model.graph.initializer, *attribute_tensors):
        if tensor.data_type == onnx.TensorProto.FLOAT and math.prod(tensor.dims) == 1:
            values = np.nan_to_num(
                numpy_helper.to_array(tensor), posinf=MAX_FLOAT16_CONSTANT, neginf=-MAX_FLOAT16_CONSTANT
            )
            tensor.CopyFrom(numpy_helper.from_array(np.asarray(values), tensor.name))


def prepare_onnx2tf_command(model: onnx.ModelProto, inputs_path: Path, output_directory: Path) -> list[str]:
    """Saves a copy of `model`, which onnx2tf overwrites, and returns the command for the shapes of `inputs_path`."""
    onnx.save(model, model_path := output_directory / "model.onnx")
    shapes = [f"{name}:{','.join(map(str, array.shape))}" for name, array in np.load(inputs_path).items()]
    return ["onnx2tf", "-i", str(model_path), "-o", str(output_directory), "-ois", *shapes]


@functools.lru_cache(maxsize=2)
def run_onnx2tf(source_path: Path, modification_time: int, precision: str) -> bytes:
    del modification_time  # only a part of the cache key, because mutants reuse a path
    model = onnx.load(source_path)
    if precision == "float16":
        replace_infinite_constants(model)
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        command = prepare_onnx2tf_command(model, source_path.with_name(INPUTS_FILE), directory)
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
        return (directory / f"model_{precision}.tflite").read_bytes()


def convert_with_onnx2tf(conversion: "Conversion", *, precision: Literal["float32", "float16"]) -> None:
    source_path = conversion.source_path
    conversion.target_path.write_bytes(run_onnx2tf(source_path, source_path.stat().st_mtime_ns, precision))


def load_signature_runner(model_path: Path) -> Any:
    from ai_edge_litert.interpreter import Interpreter

    return Interpreter(str(model_path)).get_signature_runner(SIGNATURE_KEY)


def encode_inputs(runner: Any, inputs: Arrays) -> Arrays:
    """Returns `inputs` in the layout, type and quantisation of the model."""
    encoded_inputs = {}
    for name, details in runner.get_input_details().items():
        array = inputs[name] if inputs[name].shape == tuple(details["shape"]) else np.moveaxis(inputs[name], 1, -1)
        scale, zero_point = details["quantization"]
        if scale:
            limits = np.iinfo(details["dtype"])
            array = np.clip(np.round(array / scale) + zero_point, limits.min, limits.max)
        encoded_inputs[name] = np.ascontiguousarray(array, details["dtype"])
    return encoded_inputs


def quantise_to_int8(conversion: "Conversion") -> None:
    """Quantises weights and activations with ai-edge-quantizer, calibrated on the samples of the model's shape."""
    from ai_edge_quantizer import qtyping, quantizer, recipe

    convert_with_onnx2tf(conversion, precision="float32")
    runner = load_signature_runner(conversion.target_path)
    inputs = dict(np.load(conversion.source_path.with_name(INPUTS_FILE)))
    samples = [dict(np.load(path)) for path in conversion.calibration_paths]
    samples = [sample for sample in samples if all(sample[name].shape == inputs[name].shape for name in inputs)]
    model = quantizer.Quantizer(conversion.target_path.read_bytes(), recipe.static_wi8_ai8())
    # LiteRT 2.5 returns zeros for an int8 BATCH_MATMUL whose weight has the default scale for each channel.
    model.add_static_config(".*", "BATCH_MATMUL", 8, 8, qtyping.QuantGranularity.TENSORWISE)
    for scope, operator in [(".*", name) for name in FLOAT_OPERATORS] + [(scope, "*") for scope in FLOAT_SCOPES]:
        model.update_quantization_recipe(scope, operator, algorithm_key="no_quantize")
    ranges = model.calibrate({SIGNATURE_KEY: [encode_inputs(runner, sample) for sample in samples]})
    conversion.target_path.write_bytes(model.quantize(ranges).quantized_model)


def run_tflite_model(model_path: Path) -> np.ndarray:
    """Returns the real values of the only output on XNNPACK."""
    runner = load_signature_runner(model_path)
    ((name, output),) = runner(**encode_inputs(runner, dict(np.load(model_path.with_name(INPUTS_FILE))))).items()
    scale, zero_point = runner.get_output_details()[name]["quantization"]
    return np.asarray((output.astype(np.float64) - zero_point) * (scale or 1))
