"""Runs ONNX's node and model tests and prints the results: python tests/conformance/onnx_conformance.py [--tool PATH]

A case must pass, be rejected with the name of an unsupported feature, or be listed in KNOWN_INCORRECT_CASES. A
random case is compared only by its shapes and types.
"""

import argparse
import collections
import functools
import re
import sys
import tempfile
from pathlib import Path

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[1]))

import numpy as np
import onnx
from onnx.backend.test.loader import DATA_DIR
from onnx_backend_cases import iterate_operators, load_backend_cases
from support import harness
from support.harness import run_tensorblame, save_model, write_input_arguments

# Newer ONNX releases omit some of these test directories.
MODEL_KINDS = [
    kind for kind in ("simple", "pytorch-converted", "pytorch-operator", "real") if Path(DATA_DIR, kind).exists()
]

# Patterns of the names of cases whose expected values ONNX 1.24 has corrected. These cases count as not passed.
MASK_BEFORE_SOFTCAP_PATTERN = r"attention_.*qk_matmul_(bias|softcap)(_[34]d_mask)?(_causal)?$"
FRACTIONAL_CORNERS_PATTERN = r"resize_downsample_scales_.*_align_corners"
KNOWN_INCORRECT_CASES = {}
if onnx.defs.onnx_opset_version() <= 26:
    KNOWN_INCORRECT_CASES = {
        MASK_BEFORE_SOFTCAP_PATTERN: "Masks before the soft cap; qk_matmul_output_mode follows that order.",
        FRACTIONAL_CORNERS_PATTERN: "Aligns corners to a fractional size instead of length_resized.",
        r"qlinearmatmul_.D_int8": "Wraps where the specification saturates.",
    }

# The expected values contain low-precision accumulation error that exceeds the tolerance of these cases.
ABSOLUTE_TOLERANCES = {r"attention_.*bf16": 2**-7, r"attention_.*fp16": 2**-10, r"dft_inverse": 2**-20}


@functools.cache
def get_supported_operators():
    return set(run_tensorblame("inspect", "--operators").stdout.split())


def get_exclusion_reason(case):
    """Returns the reason for excluding `case` from the pass rate, or None."""
    domains, op_types = map(set, zip(*iterate_operators(case.model.graph), strict=True))
    types = {output.type.tensor_type.elem_type for output in case.model.graph.output}
    if "ai.onnx.ml" in domains:
        return "ai.onnx.ml"
    if "ai.onnx.preview.training" in domains:
        return "training"
    if onnx.TensorProto.STRING in types | {weight.data_type for weight in case.model.graph.initializer}:
        return "string"
    is_random_dropout = case.name.startswith("training_dropout") and "zero_ratio" not in case.name
    return "random" if is_random_dropout or op_types & {"Bernoulli", "RandomUniformLike"} else None


def mentions_unsupported_feature(case, message):
    unsupported = {op_type for _, op_type in iterate_operators(case.model.graph)} - get_supported_operators()
    reasons = [*unsupported, "type string", "training mode", "an output_shape other than"]
    return "not supported" in message and any(reason in message for reason in reasons)


def is_within_tolerance(actual, expected, case):
    if actual.shape != expected.shape or (expected.dtype.isbuiltin == 1 and actual.dtype != expected.dtype):
        return False
    if get_exclusion_reason(case) == "random":  # the expected values are one draw of NumPy's generator
        return True
    if actual.dtype.kind != "f":
        return np.array_equal(actual, expected.astype(actual.dtype))
    atol = max([case.atol, *(value for name, value in ABSOLUTE_TOLERANCES.items() if re.search(name, case.name))])
    return np.allclose(actual.astype(np.float64), expected.astype(np.float64), case.rtol, atol, equal_nan=True)


def run_case(case, directory):
    path = save_model(directory, "model.onnx", case.model)
    process_result = run_tensorblame(
        "run", path, *write_input_arguments(directory, case.inputs), "-o", directory / "out.npz", "--threads", 1
    )
    if process_result.returncode != 0:
        return (
            "refused by name"
            if process_result.returncode == 3 and mentions_unsupported_feature(case, process_result.stderr)
            else process_result.stderr
        )
    with np.load(directory / "out.npz") as outputs:
        if all(is_within_tolerance(outputs[name], expected, case) for name, expected in case.expected.items()):
            return "passed"
    return "disputed" if any(re.search(pattern, case.name) for pattern in KNOWN_INCORRECT_CASES) else "a wrong value"


def count_outcomes(kinds, directory):
    """Returns the outcome counts, the exclusion counts by reason, and the failures by case name."""
    counts, excluded_counts, failures = collections.Counter(), collections.Counter(), {}
    for case in (case for kind in kinds for case in load_backend_cases(kind)):
        outcome, reason = run_case(case, directory), get_exclusion_reason(case)
        allowed_outcomes = {None: ["passed", "refused by name", "disputed"], "random": ["passed"]}
        if outcome not in allowed_outcomes.get(reason, ["refused by name"]):
            failures[case.name] = outcome
        (excluded_counts if reason else counts)[reason or outcome] += 1
    return counts, excluded_counts, failures


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition(":")[0])
    parser.add_argument("--tool", default=harness.EXECUTABLE, help="the tensorblame executable")
    harness.EXECUTABLE = parser.parse_args().tool
    print(f"| tests of onnx {onnx.__version__} | counted | passed | refused by name | disputed | wrong | left out |")
    print("|---|---:|---:|---:|---:|---:|---|")
    all_failures = {}
    for title, kinds in ("nodes", ["node"]), ("models", MODEL_KINDS):
        with tempfile.TemporaryDirectory() as directory:
            counts, excluded_counts, failures = count_outcomes(kinds, Path(directory))
        passed = f"{counts['passed']:,} ({counts['passed'] / counts.total():.1%})"
        reasons = ", ".join(f"{count} {reason}" for reason, count in excluded_counts.most_common()) or "none"
        columns = f"{counts.total():,}", passed, counts["refused by name"], counts["disputed"], len(failures), reasons
        print(f"| {title} |", " | ".join(map(str, columns)), "|")
        all_failures |= failures
    print("\nIn a disputed test, a later release of ONNX has corrected the expected values.")
    for name, outcome in all_failures.items():
        print(f"- {name}: {outcome}")
    return bool(all_failures)


if __name__ == "__main__":
    sys.exit(main())
