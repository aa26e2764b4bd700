"""Runs `suite` and extracts results from its reports and store."""

import json
import subprocess
import sys
import textwrap

import onnx

from support.assertions import DiagnosticPattern
from support.harness import EXECUTABLE, run_for_report
from support.models import parse_model

# Miscomputes LeakyRelu with alpha > 1 and Neg in float64. Logs each full-model run to runs.log.
FAULT_INJECTION_ADAPTER = """
import os, pathlib, signal, subprocess, time, onnx, onnxruntime_adapter
DIRECTORY = pathlib.Path(__file__).parent
class Adapter(onnxruntime_adapter.Adapter):
    def run(self, model, inputs, outputs):
        name = pathlib.Path(model).stem
        if not name.startswith("piece"):
            with open(DIRECTORY / "runs.log", "a") as log:
                print(name, file=log)
        faulty = onnx.load(model)
        for node in faulty.graph.node:
            if node.op_type == "LeakyRelu" and node.attribute[0].f > 1:
                node.attribute[0].f = 0.01
            if node.op_type == "Neg" and next(iter(inputs.values())).dtype == "float64":
                node.op_type = "Abs"
{body}
        return super().run(faulty.SerializeToString(), inputs, outputs)
"""


def write_faulty_adapter(directory, body=""):
    """Writes the adapter and returns its command-line options. `body` runs for each `node` of the model `name`."""
    (directory / "injected_faults.py").write_text(
        FAULT_INJECTION_ADAPTER.format(body=textwrap.indent(textwrap.dedent(body), " " * 12))
    )
    return "--runtime", f"{directory / 'injected_faults.py'}:threads=1", "--python", sys.executable


def consume_run_log(directory):
    """Returns the names of the models that the adapter has run, and clears the log."""
    log = directory / "runs.log"
    runs = sorted(log.read_text().split()) if log.exists() else []
    log.unlink(missing_ok=True)
    return runs


def build_chain(*steps, kind="float", width=16):
    lines = [f"v{index + 1} = {step} (v{index})" for index, step in enumerate(steps)]
    return parse_model(f"g ({kind}[2, {width}] v0) => ({kind}[2, {width}] v{len(steps)}) {{ {' '.join(lines)} }}")


def write_models(directory, **models):
    (directory / "models").mkdir(exist_ok=True)
    for name, model in models.items():
        onnx.save(model, directory / "models" / f"{name}.onnx")
    return directory / "models"


def run_suite(directory, *arguments, store="store"):
    return run_for_report(
        directory, "suite", *arguments, "--store", directory / store, *([] if "--jobs" in arguments else ["--jobs", 1])
    )


def start_suite(directory, *arguments, store="store", **process_options):
    command = [EXECUTABLE, "suite", *arguments, "--store", directory / store, "--json", directory / "report.json"]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, **process_options)


def get_groups(report):
    """Returns the title diagnostics and the model names of each group."""
    return [(group["diagnostics"]["title"], group["models"]) for group in report["groups"]]


def make_title_pattern(code, *, op_type=None, conditions=None, label=None):
    """Returns the pattern of a group title whose subject is `label`, or `op_type` with optional `conditions`."""
    subject = [
        DiagnosticPattern("subject_label", label=label)
        if label
        else DiagnosticPattern("subject_operator", op_type=op_type)
    ]
    if conditions:
        subject.append(DiagnosticPattern("subject_conditions", conditions=conditions))
    return [DiagnosticPattern(code, subject=subject)]


def get_verdicts(report):
    return {model["name"]: model["verdict"] for model in report["models"]}


def list_stored_models(directory):
    return sorted(json.loads(file.read_text())["name"] for file in directory.glob("*/result.json"))


def strip_volatile_fields(report):
    """Returns the models and groups of `report` without timings, cache flags and store paths."""
    return (
        [model | {"seconds": 0, "analysis_seconds": 0, "reused": False} for model in report["models"]],
        [group | {"reproducer": bool(group["reproducer"])} for group in report["groups"]],
    )
