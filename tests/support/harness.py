"""Runs the tensorblame executable as a subprocess and reads its results."""

import functools
import json
import os
import subprocess
import time
from pathlib import Path

import fastjsonschema
import numpy as np
import onnx

ROOT = Path(__file__).parents[2]
EXECUTABLE = os.environ.get("TENSORBLAME", str(ROOT / "build/dev/tensorblame"))


@functools.cache
def get_report_validator():
    """Compiles the report schema, modified to reject undeclared properties."""

    def forbid_unknown_fields(schema):
        return (
            schema | {"additionalProperties": False}
            if schema.get("type") == "object" and "allOf" not in schema
            else schema
        )

    return fastjsonschema.compile(
        json.loads((ROOT / "schema/report.schema.json").read_text(), object_hook=forbid_unknown_fields)
    )


def run_tensorblame(*args, **options):
    """Runs the executable with `args`, and validates any JSON report against the schema."""
    arguments = [*map(str, args)]
    process_result = subprocess.run(
        [EXECUTABLE, *arguments], capture_output=True, text=True, timeout=120, check=False, **options
    )
    if "--json" in arguments[:-1] and process_result.returncode in (0, 1, 3) and process_result.stdout:
        target = arguments[arguments.index("--json") + 1]
        get_report_validator()(
            json.loads(process_result.stdout if target == "-" else Path(options.get("cwd", ""), target).read_text())
        )
    return process_result


def save_model(directory, name, model):
    onnx.save(model, directory / name)
    return directory / name


def write_input_arguments(directory, inputs):
    if not inputs:
        return []
    np.savez(directory / "inputs.npz", **inputs)
    return ["--inputs", directory / "inputs.npz"]


def run_model(directory, model, inputs, *options):
    """Runs `model` on `inputs` and returns its outputs by name."""
    path = save_model(directory, "model.onnx", model)
    process_result = run_tensorblame(
        "run", path, *write_input_arguments(directory, inputs), "-o", directory / "out.npz", *options
    )
    assert process_result.returncode == 0, process_result.stderr
    with np.load(directory / "out.npz") as outputs:
        return dict(outputs)


def run_for_report(directory, *arguments, inputs=None, **process_options):
    """Returns the JSON report, plus the exit code as "status" and stdout as "text"."""
    process_result = run_tensorblame(
        *arguments, *write_input_arguments(directory, inputs), "--json", directory / "report.json", **process_options
    )
    assert process_result.returncode in (0, 1, 3), process_result.stderr
    return json.loads((directory / "report.json").read_text()) | {
        "status": process_result.returncode,
        "text": process_result.stdout,
    }


def run_diff(directory, reference, candidate, inputs=None, *options):
    paths = save_model(directory, "reference.onnx", reference), save_model(directory, "candidate.onnx", candidate)
    return run_for_report(directory, "diff", *paths, *options, inputs=inputs)


def wait_until(predicate):
    for _ in range(2400):
        if predicate():
            return
        time.sleep(0.05)
    raise TimeoutError("predicate is still false after 120 s")


def snapshot_directory(directory):
    return {path.name: path.is_file() and path.read_bytes() for path in directory.iterdir()}


def run_model_file(directory, model, **inputs):
    process_result = run_tensorblame(
        "run", model, *write_input_arguments(directory, inputs), "-o", directory / "out.npz"
    )
    assert process_result.returncode == 0, process_result.stderr
    with np.load(directory / "out.npz") as outputs:
        return dict(outputs)
