"""Runs each model on ONNX Runtime and prints its relative error against PyTorch in fp32.

This verifies, independently of tensorblame, that fault-free exports are correct and that injected faults change the
output.
"""

import argparse
import functools
from pathlib import Path

import numpy as np
import onnxruntime

from cases import EXPECTED_FILE, INPUTS_FILE, add_model_arguments, select_cases
from measure import print_header, print_row


@functools.cache
def measure_relative_error(model_path: Path) -> float:
    session = onnxruntime.InferenceSession(model_path, providers=["CPUExecutionProvider"])
    ((name, expected),) = np.load(model_path.with_name(EXPECTED_FILE)).items()
    (actual,) = session.run([name], dict(np.load(model_path.with_name(INPUTS_FILE))))
    return float(np.linalg.norm(actual.astype(np.float64) - expected) / np.linalg.norm(expected))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    parser.add_argument("--group", choices=("accuracy", "speed"), default="accuracy")
    arguments = parser.parse_args()

    # For fp16 models, the CPU provider logs a warning for every constant that it cannot fold.
    onnxruntime.set_default_logger_severity(3)
    cases = select_cases(arguments.models / arguments.group, arguments.only)
    print_header("case", "reference", "candidate")
    for label, directory, case in cases:
        print_row(
            [label, *(f"{measure_relative_error(directory / name):.1e}" for name in (case.reference, case.candidate))]
        )


if __name__ == "__main__":
    main()
