"""Runs the model through adapter.py on inputs.npz, and compares the outputs with expected.npz.

Exit status: 1 if the fault reproduces, 0 if it is fixed, and 2 if the runtime cannot be started.
"""

from __future__ import annotations

import json
import multiprocessing
import runpy
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

REPRODUCER_DIRECTORY = Path(__file__).resolve().parent
EXIT_FIXED, EXIT_FAULTY, EXIT_NOT_STARTED = 0, 1, 2


def load_arrays(file_name: str) -> dict[str, np.ndarray]:
    return dict(np.load(REPRODUCER_DIRECTORY / file_name)) if (REPRODUCER_DIRECTORY / file_name).exists() else {}


def cast_array(array: np.ndarray, dtype_name: str) -> np.ndarray:
    if array.dtype.name == dtype_name:
        return array
    import ml_dtypes  # .npz files store these types as wider NumPy types

    return array.astype(getattr(ml_dtypes, dtype_name))


def describe_mismatch(expected: np.ndarray, actual: Any, rtol: float, atol: float) -> str | None:
    if np.shape(actual) != expected.shape:
        return f"has the shape {np.shape(actual)}, not {expected.shape}"
    if expected.dtype.kind != "f" and rtol == atol == 0:
        mismatch_mask = actual.astype(expected.dtype) != expected
    else:
        mismatch_mask = ~np.isclose(actual.astype(np.float64), expected.astype(np.float64), rtol, atol, equal_nan=True)
    if not mismatch_mask.any():
        return None
    absolute_errors = np.where(mismatch_mask, np.abs(actual.astype(np.float64) - expected), -1)
    max_error_index = np.unravel_index(np.argmax(absolute_errors), expected.shape)
    format_spec = ".7g" if expected.dtype.kind == "f" else ""
    return (
        f"is wrong in {mismatch_mask.sum()} of {mismatch_mask.size} elements (rtol {rtol:.3g}, atol {atol:.3g}); "
        f"at {list(map(int, max_error_index))} it is "
        f"{actual[max_error_index].item():{format_spec}}, not {expected[max_error_index].item():{format_spec}}"
    )


def run_case(case: dict[str, Any]) -> tuple[int, str]:
    sys.path.insert(0, str(REPRODUCER_DIRECTORY))  # for the adapter's imports; required under PYTHONSAFEPATH
    from adapter_support import AdapterError

    try:
        adapter = runpy.run_path(str(REPRODUCER_DIRECTORY / "adapter.py"))["Adapter"](**case["options"])
        inputs = load_arrays("inputs.npz")
        if not getattr(adapter, "takes_float32", False):
            inputs = {name: cast_array(array, case["input_types"][name]) for name, array in inputs.items()}
    except Exception as error:
        return EXIT_NOT_STARTED, f"Cannot start: {error}"
    runtime_description = getattr(adapter, "description", "adapter.py")
    try:
        outputs = adapter.run(str(REPRODUCER_DIRECTORY / case["model"]), inputs, case["outputs"])
    except (AdapterError, ImportError) as error:
        return EXIT_NOT_STARTED, f"The adapter failed, not the runtime: {error}"
    except Exception as error:
        return EXIT_FAULTY, f"FAIL: {runtime_description} reported an error: {error}"
    failures = [
        f"FAIL: on {runtime_description}, {name!r} {mismatch}"
        for name, expected in load_arrays("expected.npz").items()
        if (mismatch := describe_mismatch(expected, outputs[name], case["rtol"], case["atol"]))
    ]
    return (
        (EXIT_FAULTY, "\n".join(failures))
        if failures
        else (EXIT_FIXED, f"PASS: {runtime_description} gives the expected outputs")
    )


def run_case_and_send_result(case: dict[str, Any], sender: Connection) -> None:
    sender.send(run_case(case))


def run_case_in_subprocess(case: dict[str, Any]) -> tuple[int, str]:
    """Runs `case` in a subprocess, because the fault may be a crash or a hang."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.Process(target=run_case_and_send_result, args=(case, sender))
    process.start()
    sender.close()
    try:
        if not receiver.poll(case["timeout"]):
            return EXIT_FAULTY, f"FAIL: the runtime timed out: no answer within {case['timeout']:g} s"
        status, message = receiver.recv()
        return status, message
    except EOFError:
        process.join()
        return EXIT_FAULTY, f"FAIL: the runtime crashed, with exit code {process.exitcode}"
    finally:
        process.kill()


if __name__ == "__main__":
    exit_status, verdict = run_case_in_subprocess(json.loads((REPRODUCER_DIRECTORY / "case.json").read_bytes()))
    print(verdict)
    sys.exit(exit_status)
