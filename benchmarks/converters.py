"""The third-party tools that converted.py applies to an fp32 model. Options not given here are the defaults."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

from tflite_converters import convert_with_onnx2tf, quantise_to_int8

if TYPE_CHECKING:
    from networks import Network

REFERENCE_FILE, COREML_REFERENCE_FILE = "fp32.onnx", "fp32.mlpackage"
CALIBRATION_FILE_PATTERN = "calibration-{}.npz"


class Cost(IntEnum):
    """Limits the run time: the larger a model is, the lower the maximum cost of its converters."""

    LOW = 0
    MEDIUM = 1
    HIGH = 2
    HIGHEST = 3


@dataclass(frozen=True)
class Conversion:
    """The arguments of a converter. The calibration files are in the directory of `source_path`."""

    source_path: Path
    target_path: Path
    transformer_type: str | None  # the `model_type` of ONNX Runtime's transformer optimiser
    load_network: Callable[[], "Network"]  # returns the PyTorch model, which has no injected fault

    @property
    def calibration_paths(self) -> list[Path]:
        return sorted(self.source_path.parent.glob(CALIBRATION_FILE_PATTERN.format("*")))


@dataclass(frozen=True)
class Converter:
    convert_model: Callable[[Conversion], None]  # the result does not refer to the source's external data
    cost: Cost = Cost.LOW
    fault_count: int = 0  # the default number of faulty pairs per model
    source_format: Literal["onnx", "pytorch", "coreml"] = "onnx"  # no faults are injected into PyTorch models
    is_lossy: bool = True  # if true, `precision` is a valid verdict for a fault-free pair
    requires_transformer: bool = False
    target_suffix: str | None = None  # of the converted file, if it differs from that of the source


class CalibrationReader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, sample_paths: Iterable[Path]) -> None:
        self.samples = (dict(np.load(path)) for path in sample_paths)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.samples, None)


def disable_converter_warnings() -> None:
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)


def quantise_dynamic(conversion: Conversion, *, per_channel: bool) -> None:
    model = onnx.load(conversion.source_path)
    # quantize_dynamic transposes a Gemm's weight without updating its value_info, and then fails in shape inference.
    weight_names = {initializer.name for initializer in model.graph.initializer}
    value_infos = [value_info for value_info in model.graph.value_info if value_info.name not in weight_names]
    del model.graph.value_info[:]
    model.graph.value_info.extend(value_infos)
    quantization.quantize_dynamic(model, conversion.target_path, per_channel=per_channel)


def quantise_static(conversion: Conversion, *, quant_format: quantization.QuantFormat, per_channel: bool) -> None:
    reader = CalibrationReader(conversion.calibration_paths)
    quantization.quantize_static(
        conversion.source_path, conversion.target_path, reader, quant_format=quant_format, per_channel=per_channel
    )


def quantise_int4(conversion: Conversion, **options: Any) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(onnx.load(conversion.source_path), **options)
    quantiser.process()
    quantiser.model.save_model_to_file(str(conversion.target_path))


def convert_to_float16(conversion: Conversion) -> None:
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(conversion.source_path))
    model.convert_float_to_float16()
    model.save_model_to_file(str(conversion.target_path))


def optimise_transformer(conversion: Conversion) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    model = optimize_model(str(conversion.source_path), conversion.transformer_type)
    model.save_model_to_file(str(conversion.target_path))


def save_optimised_graph(conversion: Conversion) -> None:
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(conversion.target_path)
    # Given a path instead of bytes, ONNX Runtime would keep references to the source's external data.
    onnxruntime.InferenceSession(onnx.load(conversion.source_path).SerializeToString(), options)


def slim_graph(conversion: Conversion) -> None:
    import onnxslim

    onnx.save(onnxslim.slim(onnx.load(conversion.source_path)), conversion.target_path)


def quantise_pt2e(conversion: Conversion) -> None:
    """Quantises the PyTorch module statically with torchao's x86 quantiser, and exports the result to ONNX."""
    import torch
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer

    from models import export_network

    network = conversion.load_network()
    dynamic_shapes = [dict.fromkeys(network.dynamic_axes, torch.export.Dim.AUTO)] * len(network.inputs)
    program = torch.export.export(
        network.module, tuple(network.inputs.values()), dynamic_shapes=dynamic_shapes if network.dynamic_axes else None
    )
    quantiser = x86_inductor_quantizer.X86InductorQuantizer()
    quantiser.set_global(x86_inductor_quantizer.get_default_x86_inductor_quantization_config())
    module = program.module(check_guards=False)
    module.graph.eliminate_dead_code()  # the quantiser raises IndexError on an unused layer, such as BERT's pooler
    module = prepare_pt2e(module, quantiser)
    with torch.no_grad():
        for batch in CalibrationReader(conversion.calibration_paths).samples:
            module(*(torch.from_numpy(batch[name]) for name in network.inputs))
    export_network(replace(network, module=convert_pt2e(module), dynamic_axes={}), "dynamo", conversion.target_path)


def compress_coreml(conversion: Conversion, *, method: Literal["int8", "palettise", "prune"]) -> None:
    """Compresses the weights of the fp32 Core ML model at `source_path`, which is converted first if it is missing."""
    import coremltools as ct
    import transformers
    from coremltools.optimize import coreml as optimise

    from coreml_models import convert_network
    from neural_engine import MaskedEncoder

    if not conversion.source_path.exists():
        network = conversion.load_network()
        if isinstance(network.module.model, transformers.BertModel):
            # coremltools 9 does not support `new_ones`, which transformers uses to create the mask.
            network = replace(network, module=MaskedEncoder(network.module.model))
        staging_path = conversion.source_path.with_stem("partial")
        convert_network(network, ct.precision.FLOAT32, ct.target.iOS18).save(str(staging_path))
        staging_path.rename(conversion.source_path)
    compress_weights, config = {
        "int8": (optimise.linear_quantize_weights, optimise.OpLinearQuantizerConfig()),
        # The default mode, k-means, takes minutes per model.
        "palettise": (optimise.palettize_weights, optimise.OpPalettizerConfig(mode="uniform", nbits=6)),
        "prune": (optimise.prune_weights, optimise.OpMagnitudePrunerConfig(target_sparsity=0.25)),
    }[method]
    model = ct.models.MLModel(str(conversion.source_path), skip_model_load=True)
    compress_weights(model, optimise.OptimizationConfig(config)).save(str(conversion.target_path))


_quantise_qdq = partial(quantise_static, quant_format=quantization.QuantFormat.QDQ)
_quantise_qoperator = partial(quantise_static, quant_format=quantization.QuantFormat.QOperator)
_quantise_int4_qdq = partial(quantise_int4, quant_format=quantization.QuantFormat.QDQ, is_symmetric=True)

CONVERTERS = {
    "dynamic": Converter(partial(quantise_dynamic, per_channel=False), fault_count=2),
    "dynamic_per_channel": Converter(partial(quantise_dynamic, per_channel=True), Cost.MEDIUM, fault_count=1),
    "qdq": Converter(partial(_quantise_qdq, per_channel=False), Cost.MEDIUM, fault_count=2),
    "qdq_per_channel": Converter(partial(_quantise_qdq, per_channel=True), Cost.HIGH, fault_count=1),
    "qoperator": Converter(partial(_quantise_qoperator, per_channel=False), Cost.MEDIUM, fault_count=1),
    "qoperator_per_channel": Converter(partial(_quantise_qoperator, per_channel=True), Cost.HIGH, fault_count=1),
    # The int4 quantiser rewrites only MatMul weights, which a convolutional network does not have.
    "int4": Converter(quantise_int4, fault_count=1, requires_transformer=True),
    "int4_qdq": Converter(
        partial(_quantise_int4_qdq, block_size=32), Cost.HIGH, fault_count=1, requires_transformer=True
    ),
    "int4_per_channel": Converter(
        partial(_quantise_int4_qdq, channel_wised_quantize=True), Cost.HIGH, requires_transformer=True
    ),
    "float16": Converter(convert_to_float16, fault_count=1),
    "transformer_optimiser": Converter(optimise_transformer, is_lossy=False, requires_transformer=True),
    "optimised_graph": Converter(save_optimised_graph, is_lossy=False),
    "onnxslim": Converter(slim_graph, is_lossy=False),
    "pt2e": Converter(quantise_pt2e, Cost.HIGHEST, source_format="pytorch"),
    "coreml_int8": Converter(
        partial(compress_coreml, method="int8"), Cost.HIGHEST, fault_count=1, source_format="coreml"
    ),
    "coreml_palettise": Converter(
        partial(compress_coreml, method="palettise"), Cost.HIGHEST, fault_count=1, source_format="coreml"
    ),
    "coreml_prune": Converter(
        partial(compress_coreml, method="prune"), Cost.HIGHEST, fault_count=1, source_format="coreml"
    ),
    "tflite_float32": Converter(
        partial(convert_with_onnx2tf, precision="float32"), Cost.HIGHEST, is_lossy=False, target_suffix=".tflite"
    ),
    "tflite_float16": Converter(
        partial(convert_with_onnx2tf, precision="float16"), Cost.HIGHEST, target_suffix=".tflite"
    ),
    "tflite_int8": Converter(quantise_to_int8, Cost.HIGHEST, target_suffix=".tflite"),
}
