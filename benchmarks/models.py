"""Exports the benchmark models and injects their faults. Skips directories that are already complete."""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes.common import RemoveUnusedNodesPass
from onnxruntime import quantization

import faults
from cases import EXPECTED_FILE, INPUTS_FILE, MANIFEST_FILE, Case, write_cases
from converters import CalibrationReader
from networks import NETWORK_FACTORIES, Network

OPSET = 18
EXPORTERS = ("torchscript", "dynamo")
PRECISIONS = {"fp32": torch.float32, "fp16": torch.float16}

SPEED_FAULTS: dict[str, faults.Fault] = {
    "resnet50-fp32": faults.inject_conv_padding,
    "bert-fp32": faults.inject_softmax_axis,
    "phi4-fp16": faults.inject_one_mask,
}
_TRANSFORMER_FAULTS: list[faults.Fault] = [
    faults.inject_one_mask,
    faults.inject_norm_epsilon,
    faults.inject_transposed_weight,
]
_CONVOLUTION_FAULTS: list[faults.Fault] = [
    faults.inject_conv_padding,
    faults.inject_leaky_relu,
    faults.inject_transposed_weight,
]
ACCURACY_FAULTS: dict[str, list[faults.Fault]] = {
    **{f"resnet18-{precision}": _CONVOLUTION_FAULTS for precision in PRECISIONS},
    **{f"{name}-{precision}": _TRANSFORMER_FAULTS for name in ("distilbert", "gpt2") for precision in PRECISIONS},
    "phi24-fp16": [faults.inject_every_mask],
}
RUNTIME_MODELS = ("lstm", "resnet50_trained", "t5", "bert_trained")


def export_network(network: Network, exporter: str, path: Path) -> None:
    """Writes the graph to `path` and all weights to one external data file in the same directory."""
    input_names, dynamic_axes = list(network.inputs), network.dynamic_axes
    use_dynamo = exporter == "dynamo"
    # Above 2 GB, the TorchScript exporter writes one file per weight, so it exports to a staging directory.
    with tempfile.TemporaryDirectory(dir=path.parent) as staging_directory, torch.no_grad():
        staging_path = Path(staging_directory) / path.name
        program = torch.onnx.export(
            network.module,
            tuple(network.inputs.values()),
            None if use_dynamo else str(staging_path),
            input_names=input_names,
            output_names=[network.output_name],
            opset_version=OPSET,
            dynamo=use_dynamo,
            dynamic_shapes=[dynamic_axes] * len(input_names) if dynamic_axes and use_dynamo else None,
            dynamic_axes=dict.fromkeys([*input_names, network.output_name], dynamic_axes)
            if dynamic_axes and not use_dynamo
            else None,
            verbose=False,
        )
        ir.save(ir.load(staging_path) if program is None else program.model, path, external_data=f"{path.name}.data")


def write_faulty_model(fault: faults.Fault, source_path: Path, target_path: Path, *, share_weights: bool) -> list[str]:
    model = ir.load(source_path)
    faulty_nodes = fault(model.graph)
    RemoveUnusedNodesPass()(model)
    ir.save(model, target_path, external_data=None if share_weights else f"{target_path.name}.data")
    return faulty_nodes


def build_speed_case(network: Network, directory: Path) -> list[Case]:
    """Writes both exports and a faulty copy of one. The copy has a separate weight file, as a converted model would."""
    reference_path, candidate_path = directory / "model.onnx", directory / "fault.onnx"
    export_network(network, "torchscript", reference_path)
    fault = SPEED_FAULTS[directory.name]
    faulty_nodes = write_faulty_model(fault, reference_path, candidate_path, share_weights=False)
    export_network(network, "dynamo", directory / "dynamo.onnx")
    return [
        Case(fault.__name__.removeprefix("inject_"), reference_path.name, candidate_path.name, faulty_nodes),
        Case("healthy", reference_path.name, "dynamo.onnx", []),
    ]


def build_short_prompt_case(network: Network, directory: Path) -> list[Case]:
    torch.export.save(torch.export.export(network.module, tuple(network.inputs.values())), directory / "model.pt2")
    export_network(network, "torchscript", directory / "model.onnx")
    return [Case("healthy", "model.pt2", "model.onnx", [])]


def build_accuracy_cases(network: Network, directory: Path) -> list[Case]:
    """Writes both exports and injects faults into them alternately.

    The models of each pair come from different exporters, so they cannot be matched by name.
    """
    reference_path, source_path = (directory / f"{exporter}.onnx" for exporter in EXPORTERS)
    for path in (reference_path, source_path):
        export_network(network, path.stem, path)
    cases = [Case("clean", reference_path.name, source_path.name, [])]
    for fault in ACCURACY_FAULTS[directory.name]:
        candidate_path = source_path.with_suffix(f".{fault.__name__.removeprefix('inject_')}.onnx")
        faulty_nodes = write_faulty_model(fault, source_path, candidate_path, share_weights=True)
        cases.append(
            Case(fault.__name__.removeprefix("inject_"), reference_path.name, candidate_path.name, faulty_nodes)
        )
        reference_path, source_path = source_path, reference_path
    return cases


def build_runtime_cases(network: Network, directory: Path) -> list[Case]:
    """Writes an export and its statically quantised copy. Each case names a node for fault injection by an adapter."""
    model_path, quantised_path = directory / "fp32.onnx", directory / "int8.onnx"
    export_network(replace(network, dynamic_axes={}), "torchscript", model_path)
    nodes = list(ir.load(model_path).graph)
    lstm_nodes = [node for node in nodes if node.op_type == "LSTM"]
    contraction_nodes = lstm_nodes or [node for node in nodes if node.op_type in ("Conv", "MatMul")]
    faulty_nodes = [str(contraction_nodes[len(contraction_nodes) // 2].name)]
    cases = [Case("fp32", model_path.name, model_path.name, faulty_nodes)]
    if not lstm_nodes:
        calibration_reader = CalibrationReader([directory / INPUTS_FILE])
        quantization.quantize_static(
            model_path,
            quantised_path,
            calibration_reader,
            per_channel=True,
            op_types_to_quantize=["Conv", "MatMul", "Gemm"],
        )
        cases.append(Case("int8", model_path.name, quantised_path.name, faulty_nodes))
    return cases


def build_model_directory(directory: Path, build_cases: Callable[[Network, Path], list[Case]]) -> None:
    name, precision = directory.name.split("-")
    directory.mkdir(parents=True, exist_ok=True)
    network = NETWORK_FACTORIES[name]().to(PRECISIONS[precision])
    np.savez(directory / INPUTS_FILE, allow_pickle=False, **{key: x.numpy() for key, x in network.inputs.items()})
    cases = build_cases(network, directory)
    # Convert to float32 after the export, so that the expected output is computed from the exported weights.
    np.savez(
        directory / EXPECTED_FILE,
        allow_pickle=False,
        **{network.output_name: network.to(torch.float32).forward().numpy()},
    )
    write_cases(directory, cases)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the output directory")
    parser.add_argument("--only", default="", metavar="PREFIX", help="for example speed or accuracy/gpt2")
    arguments = parser.parse_args()

    builders = {f"speed/{name}": build_speed_case for name in SPEED_FAULTS}
    builders |= {"speed/smollm13-fp32": build_short_prompt_case}
    builders |= {f"accuracy/{name}": build_accuracy_cases for name in ACCURACY_FAULTS}
    builders |= {f"runtimes/{name}-fp32": build_runtime_cases for name in RUNTIME_MODELS}
    for name, build_cases in builders.items():
        if name.startswith(arguments.only) and not (arguments.models / name / MANIFEST_FILE).exists():
            print(f"building {name}", flush=True)
            build_model_directory(arguments.models / name, build_cases)


if __name__ == "__main__":
    main()
