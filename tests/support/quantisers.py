"""Quantisers for ONNX models. Each takes a scratch directory, a model and calibration inputs."""

import numpy as np
import onnx
from onnxruntime import quantization

from support.harness import save_model


def quantise_dynamically(**options):
    def quantise(directory, model, _inputs):
        quantization.quantize_dynamic(save_model(directory, "float.onnx", model), directory / "int8.onnx", **options)
        return onnx.load(directory / "int8.onnx")

    return quantise


def quantise_statically(**options):
    def quantise(directory, model, inputs):
        class Calibration(quantization.CalibrationDataReader):
            samples = iter([inputs])

            def get_next(self):
                return next(self.samples, None)

        path = save_model(directory, "float.onnx", model)
        quantization.quantize_static(path, directory / "int8.onnx", Calibration(), **options)
        return onnx.load(directory / "int8.onnx")

    return quantise


def quantise_to_int4(_directory, model, _inputs):
    """Maps the largest magnitude of each block to the lowest level, as ONNX Runtime's symmetric quantiser does."""
    constants = {constant.name: constant for constant in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type != "MatMul" or node.input[1] not in constants:
            continue
        name = node.input[1]
        row_count, column_count = constants[name].dims
        blocks = onnx.numpy_helper.to_array(constants[name]).T.reshape(column_count, -1, 32)
        scales = np.take_along_axis(blocks, np.abs(blocks).argmax(-1, keepdims=True), -1) / -8
        levels = np.clip(np.round(blocks / np.where(scales == 0, 1, scales)) + 8, 0, 15).astype(np.uint8)
        constants[name].CopyFrom(onnx.numpy_helper.from_array(levels[..., ::2] | levels[..., 1::2] << 4, name))
        model.graph.initializer.append(onnx.numpy_helper.from_array(scales.ravel(), f"{name}_scales"))
        sizes = {"K": row_count, "N": column_count, "bits": 4, "block_size": 32}
        inputs = [*node.input, f"{name}_scales"]
        node.CopyFrom(
            onnx.helper.make_node("MatMulNBits", inputs, node.output, node.name, domain="com.microsoft", **sizes)
        )
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


OPERATOR_FORMAT = {"quant_format": quantization.QuantFormat.QOperator, "activation_type": quantization.QuantType.QUInt8}
INT8_QUANTISERS = {
    "dynamic": quantise_dynamically(),
    "dynamic_unsigned": quantise_dynamically(weight_type=quantization.QuantType.QUInt8),
    "qdq": quantise_statically(),
    "qdq_per_channel": quantise_statically(per_channel=True),
    "qoperator": quantise_statically(**OPERATOR_FORMAT),
    "qoperator_per_channel": quantise_statically(per_channel=True, **OPERATOR_FORMAT),
}
QUANTISERS = {
    **INT8_QUANTISERS,
    "dynamic_per_channel": quantise_dynamically(per_channel=True),
    "int4": quantise_to_int4,
}
