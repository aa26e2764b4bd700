"""Scores the search for inputs on pretrained models, in the directory that converted.py builds.

A fault counts if ONNX Runtime shows it on some input, and the samples do not reach it. It is exposed if `diff` reports
a defect, or an input on which only the candidate fails. `diff` gets no inputs, except for a frozen size. The time that
the search adds is measured on the healthy conversions.
"""

import argparse
import collections
import itertools
import json
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

import tool
from cases import INPUTS_FILE
from measure import print_header, print_row
from unreached_faults import FAULTS, Injection, Inputs, NotApplicableError, sort_nodes

REFERENCE_FILE = "fp32.onnx"
DEFAULT_MODELS = ["minilm", "e5_small", "reranker", "distilbert_sst2", "resnet18", "resnet50", "whisper_tiny"]
DEFAULT_CONVERSIONS = ["float16", "onnxslim", "optimised_graph", "transformer_optimiser", "dynamic", "int4"]
SEARCH_NOTES = {
    "unexposed_difference",
    "unexposed_table_rows",
    "untested_difference",
    "length_not_searched",
    "searched_input_not_checked",
    "search_failed",
    "candidate_fails_searched_input",
}
MIN_FAULT_ERROR = 1e-3
MIN_EXPOSED_FRACTION = 0.9
MAX_ADDED_TIME_FRACTION = 0.25


def run_first_output(model: onnx.ModelProto, path: Path, inputs: Inputs) -> NDArray[Any]:
    path.write_bytes(model.SerializeToString())
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # an edit can leave an unused constant, or make a run fail
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    return np.asarray(session.run([model.graph.output[0].name], inputs)[0])


def has_search_note(report: tool.Report) -> bool:
    return any(note["code"] in SEARCH_NOTES for note in report["diagnostics"]["notes"])


def inject_fault(directory: Path, work_directory: Path, fault_name: str, repeat: int) -> Injection:
    def load_reference() -> onnx.ModelProto:
        return onnx.load(directory / REFERENCE_FILE, load_external_data=False)

    def compute_tensor(tensor_name: str, inputs: Inputs) -> NDArray[Any]:
        model = load_reference()
        model.graph.output[0].CopyFrom(onnx.ValueInfoProto(name=tensor_name))
        return run_first_output(model, work_directory / "probe.onnx", inputs)

    rng = np.random.default_rng(zlib.crc32(f"{directory.name} {fault_name} {repeat}".encode()))
    with np.load(directory / INPUTS_FILE) as inputs:
        injection = Injection(load_reference(), directory, dict(inputs), rng, compute_tensor)
    FAULTS[fault_name](injection)
    sort_nodes(injection.model.graph)
    injection.reference = injection.reference or load_reference()
    return injection


def has_effect(injection: Injection, reference_path: Path, candidate_path: Path) -> bool:
    """Writes both models, and returns whether ONNX Runtime shows the fault on `injection.inputs`."""
    assert injection.reference is not None
    expected = run_first_output(injection.reference, reference_path, injection.inputs)
    try:
        actual = run_first_output(injection.model, candidate_path, injection.inputs)
    except (Fail, InvalidArgument, RuntimeException):
        return True
    if actual.shape != expected.shape:
        return True
    is_negligible = np.linalg.norm(actual - expected) < MIN_FAULT_ERROR * np.linalg.norm(expected)
    return bool(np.isfinite(expected).all() and not is_negligible)


def score_fault(executable: str, injection: Injection, work_directory: Path) -> str:
    """Returns "exposed", "fails", "noted" or "missed", or the reason why the fault does not count."""
    paths = work_directory / "reference.onnx", work_directory / "candidate.onnx"
    if not has_effect(injection, *paths):
        return "no effect"
    options = ("--inputs", str(injection.directory / INPUTS_FILE)) if injection.has_given_inputs else ()
    report, _ = tool.run_with_report(executable, "diff", *paths, *options)
    if any(item["code"] == "candidate_fails_searched_input" for item in report["diagnostics"]["unchecked"]):
        return "fails"
    if report["verdict"] != "defect":
        return "noted" if has_search_note(report) else "missed"
    evidence = [item["code"] for finding in report["findings"] for item in finding["diagnostics"]["evidence"]]
    return "exposed" if "needs_searched_input" in evidence else "reached"


def score_faults(arguments: argparse.Namespace, directory: Path) -> Iterator[tuple[str, str]]:
    # External data must be a regular file beside its model.
    with tempfile.TemporaryDirectory() as work_directory:
        for path in directory.glob(f"{REFERENCE_FILE}.data"):
            shutil.copy(path, work_directory)
        checksums = set()  # a repeat can give the same fault
        for fault_name, repeat in itertools.product(arguments.faults, range(arguments.repeats)):
            try:
                injection = inject_fault(directory, Path(work_directory), fault_name, repeat)
            except NotApplicableError:
                continue
            if (checksum := zlib.crc32(injection.model.SerializeToString())) not in checksums:
                checksums.add(checksum)
                yield fault_name, score_fault(arguments.tool, injection, Path(work_directory))


def measure_cpu_seconds(*command: str | Path) -> tuple[tool.Report, float]:
    """Returns the faster of two runs, so that the page cache is warm. One thread excludes the spinning of idle ones."""
    runs = [tool.run_with_report(*command, "--threads", "1") for _ in range(2)]
    return runs[0][0], min(measurement.cpu_seconds for _, measurement in runs)


def measure_healthy_pairs(arguments: argparse.Namespace) -> bool:
    """Prints the CPU time of each pair with and without the search, and returns whether the targets are met."""
    print_header("model", "conversion", "seconds without search", "seconds", "added", "findings or notes of the search")
    total_seconds, total_baseline_seconds, alarm_count = 0.0, 0.0, 0
    for model_name in arguments.only:
        directory = arguments.models / model_name
        for conversion in arguments.conversions:
            if not (directory / f"{conversion}.onnx").exists():
                continue
            command = [arguments.tool, "diff", directory / REFERENCE_FILE, directory / f"{conversion}.onnx"]
            command += ["--inputs", directory / INPUTS_FILE]
            baseline_report, baseline_seconds = measure_cpu_seconds(*command, "--no-search")
            report, seconds = measure_cpu_seconds(*command)
            has_alarm = has_search_note(report) or report["verdict"] != baseline_report["verdict"]
            alarm_count += has_alarm
            total_seconds += seconds
            total_baseline_seconds += baseline_seconds
            cells = [f"{baseline_seconds:.2f}", f"{seconds:.2f}", f"{seconds / baseline_seconds - 1:.0%}"]
            print_row([model_name, conversion, *cells, json.dumps(report["notes"]) if has_alarm else "none"])
    added_fraction = total_seconds / total_baseline_seconds - 1 if total_baseline_seconds else 0
    print(f"\nThe search adds {added_fraction:.0%} to the time, and {alarm_count} false alarms.")
    return added_fraction <= MAX_ADDED_TIME_FRACTION and alarm_count == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the model directory of converted.py")
    parser.add_argument("--only", nargs="+", default=DEFAULT_MODELS, help="select models by name")
    parser.add_argument("--faults", nargs="*", choices=FAULTS, default=list(FAULTS), help="default: all")
    parser.add_argument("--conversions", nargs="*", default=DEFAULT_CONVERSIONS, help="the healthy pairs")
    parser.add_argument("--repeats", type=int, default=2, help="faults of each kind in each model (default: 2)")
    tool.add_tool_option(parser)
    arguments = parser.parse_args()

    print_header("model", "fault", "outcome")
    counts: collections.Counter[str] = collections.Counter()
    for model_name in arguments.only:
        for fault_name, outcome in score_faults(arguments, arguments.models / model_name):
            counts[outcome] += 1
            print_row([model_name, fault_name, outcome])
    exposed_count = counts["exposed"] + counts["fails"]
    fault_count = exposed_count + counts["noted"] + counts["missed"]
    print(f"\nOf {fault_count} faults: {exposed_count} exposed, {counts['noted']} noted, {counts['missed']} missed.")
    print(f"On {counts['fails']} of the exposing inputs the candidate fails, which is inconclusive.")
    print(f"Not counted: {counts['reached']} that the samples reach, {counts['no effect']} with no effect.\n")
    is_healthy = measure_healthy_pairs(arguments)
    sys.exit(not is_healthy or counts["missed"] > 0 or exposed_count < MIN_EXPOSED_FRACTION * fault_count)


if __name__ == "__main__":
    main()
