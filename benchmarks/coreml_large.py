"""Runs large Core ML programs end to end, and checks their outputs, run time and peak memory.

The directory contains NAME.mlmodelc, NAME.inputs.npz and NAME.expected.json for each program. The JSON file has each
output's `shape`, `norm` and `samples` (flat[::stride][:32]), from an independent float64 implementation.
"""

import argparse
import json
import math
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tool
from measure import GIB, measure_command, print_header, print_row

MAX_RELATIVE_ERROR = 1e-9  # relative to each output's RMS
MAX_SLOWDOWN = 1.5
MAX_PEAK_BYTES = 2 * GIB

DECLARATION_PATTERN = re.compile(r"tensor<\w+, \[([\d, ]*)\]> (\w+)")
CONTRACTION_PATTERN = re.compile(r"(\w+) = (conv|linear|matmul|einsum)\((.*?)\)[\[;]")


def count_contraction_flops(program_text: str) -> int:
    """Counts one multiplication and one addition per term of each matrix multiplication and convolution."""
    shapes = {
        name: [int(size) for size in re.findall(r"\d+", sizes)]
        for sizes, name in DECLARATION_PATTERN.findall(program_text)
    }
    true_constants = set(re.findall(r"(\w+) = const\(.*\(true\)", program_text))
    flop_count = 0
    for result, operator, argument_text in CONTRACTION_PATTERN.findall(program_text):
        arguments = dict(re.findall(r"(\w+) = \(?(\w+)", argument_text))
        if operator in ("conv", "linear"):
            reduction_size = math.prod(shapes[arguments["weight"]][1:])
        elif operator == "einsum":
            reduction_size = shapes[arguments["values"]][-1]
        else:
            reduction_size = shapes[arguments["x"]][-2 if arguments.get("transpose_x") in true_constants else -1]
        flop_count += 2 * reduction_size * math.prod(shapes[result])
    return flop_count


def measure_blas_flop_rate() -> float:
    """Returns the maximum FLOP/s of five float64 matrix multiplications with NumPy's BLAS on all cores."""
    size = 2048
    left, right, result = np.random.default_rng(0).random((3, size, size))
    times = []
    for _ in range(5):
        start_time = time.perf_counter()
        np.matmul(left, right, out=result)
        times.append(time.perf_counter() - start_time)
    return 2 * size**3 / min(times)


def compute_max_error(outputs_path: Path, expected_path: Path) -> float:
    """Returns the maximum error of the samples and the norms, relative to each output's RMS."""
    errors = []
    with np.load(outputs_path) as actual_outputs:
        for name, expected in json.loads(expected_path.read_text()).items():
            if list(actual_outputs[name].shape) != expected["shape"]:
                return math.inf
            flat_values = actual_outputs[name].ravel()
            samples = flat_values[:: expected["stride"]][:32]
            errors.append(
                np.abs(samples - expected["samples"]).max() / (expected["norm"] / math.sqrt(flat_values.size))
            )
            errors.append(abs(np.linalg.norm(flat_values) / expected["norm"] - 1))
    return float(np.max(errors))


def benchmark_run_command(executable: str, model_path: Path, repeat_count: int) -> bool:
    flop_count = count_contraction_flops((model_path / "model.mil").read_text())
    with tempfile.TemporaryDirectory() as temp_directory:
        outputs_path = Path(temp_directory) / "out.npz"
        inputs_path = model_path.with_suffix(".inputs.npz")
        flop_rates, measurements = [], []
        for _ in range(repeat_count):
            measurements.append(
                measure_command([executable, "run", model_path, "--exact", "--inputs", inputs_path, "-o", outputs_path])
            )
            flop_rates.append(measure_blas_flop_rate())
            time.sleep(0.2)  # BLAS threads busy-wait briefly after each call
        error = compute_max_error(outputs_path, model_path.with_suffix(".expected.json"))
    seconds = min(measurement.seconds for measurement in measurements)
    peak_bytes = max(measurement.peak_bytes for measurement in measurements)
    slowdown = seconds / (flop_count / max(flop_rates))
    passed = error <= MAX_RELATIVE_ERROR and slowdown <= MAX_SLOWDOWN and peak_bytes <= MAX_PEAK_BYTES
    cells = [f"{flop_count / 1e9:.0f}", f"{max(flop_rates) / 1e9:.0f}", f"{seconds:.2f} s", f"{slowdown:.2f}"]
    print_row([model_path.stem, *cells, f"{peak_bytes / GIB:.2f} GiB", f"{error:.1e}", "yes" if passed else "NO"])
    return passed


def benchmark_check_command(executable: str, model_path: Path) -> bool:
    report, measurement = tool.run_with_report(
        executable, "check", model_path, "--inputs", model_path.with_suffix(".inputs.npz")
    )
    node_count = sum(
        operator["count"] for operator in tool.run_with_report(executable, "inspect", model_path)[0]["operators"]
    )
    passed = report["verdict"] != "inconclusive" and report["checked_nodes"] == node_count and not report["unchecked"]
    cells = [
        f"{report['checked_nodes']} of {node_count}",
        f"{measurement.seconds:.1f} s",
        f"{measurement.peak_bytes / GIB:.2f} GiB",
    ]
    print_row([model_path.stem, report["verdict"], *cells, "yes" if passed else "NO"])
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", default="", metavar="PREFIX", help="select programs by name prefix")
    parser.add_argument("--repeats", type=int, default=1, metavar="N", help="report the best of N measurements")
    parser.add_argument("--skip-check", action="store_true", help="only `run --exact`")
    tool.add_tool_option(parser)
    arguments = parser.parse_args()
    model_paths = sorted(arguments.directory.glob(f"{arguments.only}*.mlmodelc"))
    if not model_paths:
        parser.error(f"{arguments.directory} contains no matching .mlmodelc")

    print_header("program", "GFLOP", "BLAS GFLOP/s", "`run --exact`", "slowdown", "memory", "error", "passes")
    results = [benchmark_run_command(arguments.tool, model_path, arguments.repeats) for model_path in model_paths]
    if not arguments.skip_check:
        print()
        print_header("program", "verdict", "nodes checked", "`check`", "memory", "passes")
        results += [benchmark_check_command(arguments.tool, model_path) for model_path in model_paths]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
