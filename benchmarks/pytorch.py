"""Checks pretrained models as .pt2 archives: against PyTorch in float64, against their ONNX exports, and for speed.

Models that are missing from the directory are exported first.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import tool
from cases import EXPECTED_FILE, INPUTS_FILE, MANIFEST_FILE, Case, add_model_arguments, read_cases, write_cases
from measure import GIB, measure_command, print_header, print_row

if TYPE_CHECKING:
    import torch

    from networks import Network

PROGRAM_FILE = "model.pt2"
_TRANSFORMER_FAULTS = ["softmax_axis", "norm_epsilon", "transposed_weight"]
FAULTS = {
    "bert_long": [*_TRANSFORMER_FAULTS, "one_mask"],
    "gpt2": [*_TRANSFORMER_FAULTS, "one_mask"],
    "vit": _TRANSFORMER_FAULTS,
    "whisper": _TRANSFORMER_FAULTS,
    "resnet50_trained": ["conv_padding", "leaky_relu", "transposed_weight"],
}
TIMED_MODEL = "bert_long"
SECTIONS = ("exact", "diff", "sbs", "verify")
MAX_RELATIVE_ERROR = 1e-9  # relative to the RMS
MIN_SBS_SPEEDUP, MIN_VERIFY_SPEEDUP = 5, 50


def save_program(network: "Network", directory: Path) -> "torch.export.ExportedProgram":
    """Writes the .pt2 archive, and the inputs under the exported program's input names."""
    import torch

    directory.mkdir(parents=True, exist_ok=True)
    program = torch.export.export(network.module, tuple(network.inputs.values()))
    torch.export.save(program, directory / PROGRAM_FILE)
    inputs = network.with_input_names(program.graph_signature.user_inputs).inputs
    np.savez(directory / INPUTS_FILE, allow_pickle=False, **{name: x.numpy() for name, x in inputs.items()})
    return program


def export_model(name: str, directory: Path) -> None:
    import onnx_ir as ir
    import torch

    import faults
    from models import export_network, write_faulty_model
    from networks import NETWORK_FACTORIES

    network = NETWORK_FACTORIES[name]()
    program = save_program(network, directory)
    source_path = directory / "dynamo.onnx"
    ir.save(torch.onnx.export(program, verbose=False).model, source_path, external_data=f"{source_path.name}.data")
    export_network(network, "torchscript", directory / "torchscript.onnx")
    cases = [Case(exporter, PROGRAM_FILE, f"{exporter}.onnx", []) for exporter in ("dynamo", "torchscript")]
    for fault_name in FAULTS[name]:
        faulty_nodes = write_faulty_model(
            getattr(faults, f"inject_{fault_name}"), source_path, directory / f"{fault_name}.onnx", share_weights=True
        )
        cases.append(Case(fault_name, PROGRAM_FILE, f"{fault_name}.onnx", faulty_nodes))
    np.savez(directory / EXPECTED_FILE, network.to(torch.float64).forward().numpy())
    write_cases(directory, cases)


def check_exact_output(executable: str, directory: Path) -> bool:
    with tempfile.TemporaryDirectory() as temp_directory:
        output_path = Path(temp_directory) / "out.npz"
        measurement = measure_command(
            [
                executable,
                "run",
                directory / PROGRAM_FILE,
                "--exact",
                "--inputs",
                directory / INPUTS_FILE,
                "-o",
                output_path,
            ]
        )
        (actual,), (expected,) = np.load(output_path).values(), np.load(directory / EXPECTED_FILE).values()
    error = float(np.abs(actual - expected).max() / np.sqrt(np.mean(expected**2)))
    print_row([directory.name, f"{error:.1e}", f"{measurement.seconds:.2f}", f"{measurement.peak_bytes / GIB:.2f}"])
    return error <= MAX_RELATIVE_ERROR


def check_fault_location(executable: str, directory: Path, case: Case) -> bool:
    """The finding must list the faulty node first, at most one other node, and the module and source line."""
    report, measurement = tool.run_diff(executable, directory, case)
    failure, location = tool.validate_report(report, case), ""
    if case.culprits and not failure:
        finding = report["findings"][0]
        location = f"{finding['scope']}, {finding['line']}"
        if (
            finding["nodes"][0] != case.culprits[0]
            or len(finding["nodes"]) > 2
            or not (finding["scope"] and finding["line"])
        ):
            failure = f"reports {', '.join(finding['nodes'])}"
    result = f"failed: {failure}" if failure else "passed"
    print_row([f"{directory.name}/{case.name}", report["verdict"], result, location, f"{measurement.seconds:.1f}"])
    return failure is None


def _run_baseline(*arguments: str | Path) -> tuple[list[str], int]:
    measurement = measure_command([sys.executable, Path(__file__).with_name("peers.py"), *arguments])
    return measurement.stdout.splitlines(), measurement.peak_bytes


def _get_child_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def check_speedup(executable: str, directory: Path, baseline: str) -> bool:
    """Compares `diff` with `baseline`. `verify` takes minutes, so it has a timeout and is compared by CPU time."""
    case = next(case for case in read_cases(directory) if case.name == "softmax_axis")
    for path in (directory / PROGRAM_FILE, directory / "dynamo.onnx.data"):
        path.read_bytes()  # warms the page cache for both tools
    start_cpu_seconds = _get_child_cpu_seconds()
    report, measurement = tool.run_diff(executable, directory, case)
    if baseline == "sbs":
        tensorblame_seconds, min_speedup, unit = measurement.seconds, MIN_SBS_SPEEDUP, "s"
        lines, peak_bytes = _run_baseline("time_side_by_side", directory / PROGRAM_FILE, directory / case.candidate)
    else:
        tensorblame_seconds, min_speedup, unit = (
            _get_child_cpu_seconds() - start_cpu_seconds,
            MIN_VERIFY_SPEEDUP,
            "CPU s",
        )
        lines, peak_bytes = _run_baseline(
            "time_onnx_verifier", directory / PROGRAM_FILE, str(1.2 * min_speedup * tensorblame_seconds)
        )
    baseline_seconds, progress = float(lines[-1]), f" for {lines[-2]}" if baseline == "verify" else ""
    cells = (
        f"{tensorblame_seconds:.2f} {unit}, {measurement.peak_bytes / GIB:.2f} GiB",
        f"{baseline_seconds:.1f} {unit}{progress}, {peak_bytes / GIB:.2f} GiB",
    )
    print_row([baseline, *cells, f"{baseline_seconds / tensorblame_seconds:.1f}"])
    return tool.validate_report(report, case) is None and baseline_seconds >= min_speedup * tensorblame_seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    tool.add_tool_option(parser)
    parser.add_argument("--parts", nargs="*", choices=SECTIONS, default=SECTIONS)
    arguments = parser.parse_args()

    root_directory = arguments.models / "pytorch"
    directories = [root_directory / name for name in FAULTS if name.startswith(arguments.only)]
    if not directories:
        parser.error(f"--only must be a prefix of one of {', '.join(FAULTS)}")
    for directory in directories:
        if not (directory / MANIFEST_FILE).exists():
            export_model(directory.name, directory)

    results = []
    if "exact" in arguments.parts:
        print_header("model", "max error / RMS", "seconds", "peak GiB")
        results += [check_exact_output(arguments.tool, directory) for directory in directories]
    if "diff" in arguments.parts:
        print_header("case", "verdict", "result", "location", "seconds")
        for directory in directories:
            results += [check_fault_location(arguments.tool, directory, case) for case in read_cases(directory)]
    if (
        baselines := [baseline for baseline in ("sbs", "verify") if baseline in arguments.parts]
    ) and root_directory / TIMED_MODEL in directories:
        print_header("baseline", "tensorblame", "baseline time and memory", "speedup")
        results += [check_speedup(arguments.tool, root_directory / TIMED_MODEL, baseline) for baseline in baselines]
    print(f"\n{sum(results)} of {len(results)} passed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
