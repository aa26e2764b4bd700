"""Compares the time of `diff` with the time that onnx2tf's per-operator check (-cotof) adds to a conversion.

It uses the exports that converted.py has written, and the environment that tflite_converters.py describes.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import onnx

import tool
from cases import INPUTS_FILE
from converters import REFERENCE_FILE
from measure import CommandError, Measurement, measure_command, print_header, print_row
from tflite_converters import prepare_onnx2tf_command

MODEL_NAMES = ("resnet18", "minilm", "whisper_tiny")
MIN_SPEEDUP = 10


def measure_conversion(model_directory: Path, output_directory: Path, *options: str) -> Measurement:
    model = onnx.load(model_directory / REFERENCE_FILE)
    command = prepare_onnx2tf_command(model, model_directory / INPUTS_FILE, output_directory)
    # onnx2tf writes temporary files to the working directory.
    return measure_command(["env", f"--chdir={output_directory}", *command, *options])


def measure_model(executable: str, model_directory: Path) -> float:
    """Prints the model's row, and returns the ratio of the CPU times."""
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        unchecked = measure_conversion(model_directory, directory)
        checked = measure_conversion(model_directory, directory, "-cotof")
        if not (directory / "model_op_error_report.json").exists():
            raise CommandError(f"onnx2tf -cotof wrote no per-operator report: {checked.stdout[-1000:]}")
        models = model_directory / REFERENCE_FILE, directory / "model_float32.tflite"
        report, diff = tool.run_with_report(executable, "diff", *models, "--inputs", model_directory / INPUTS_FILE)
    extra_cpu_seconds = checked.cpu_seconds - unchecked.cpu_seconds
    times = (
        unchecked.cpu_seconds,
        checked.seconds - unchecked.seconds,
        extra_cpu_seconds,
        diff.seconds,
        diff.cpu_seconds,
    )
    speedup = extra_cpu_seconds / diff.cpu_seconds
    print_row([model_directory.name, *(f"{seconds:.1f}" for seconds in times), report["verdict"], f"{speedup:.1f}"])
    return speedup


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the model directory of converted.py")
    tool.add_tool_option(parser)
    parser.add_argument("--only", nargs="+", choices=MODEL_NAMES, default=MODEL_NAMES, help="select models by name")
    arguments = parser.parse_args()
    time_titles = (f"{name}: {unit}" for name in ("-cotof", "diff") for unit in ("seconds", "CPU seconds"))
    print_header("model", "conversion: CPU seconds", *time_titles, "verdict", "ratio of CPU seconds")
    speedups = [measure_model(arguments.tool, arguments.models / "converted" / name) for name in arguments.only]
    return 0 if min(speedups) >= MIN_SPEEDUP else 1


if __name__ == "__main__":
    sys.exit(main())
