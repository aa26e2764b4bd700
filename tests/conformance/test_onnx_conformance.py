"""ONNX's backend node and model tests. onnx_conformance.py prints the pass rates."""

import re

import numpy as np
import pytest
from onnx_backend_cases import load_backend_cases
from onnx_conformance import FRACTIONAL_CORNERS_PATTERN, MASK_BEFORE_SOFTCAP_PATTERN, MODEL_KINDS, count_outcomes
from support.harness import run_for_report, save_model

MIN_PASS_RATE = 0.97


def test_onnx_node_tests_pass(tmp_path):
    counts, _, failures = count_outcomes(["node"], tmp_path)
    assert not failures
    assert counts["passed"] >= MIN_PASS_RATE * counts.total()


def test_outputs_of_older_onnx_tests_are_not_defects(tmp_path):
    cases = [
        case
        for case in load_backend_cases("node")
        if re.search(f"{MASK_BEFORE_SOFTCAP_PATTERN}|{FRACTIONAL_CORNERS_PATTERN}", case.name)
    ]
    assert cases
    for case in cases:
        path, trace = save_model(tmp_path, "model.onnx", case.model), tmp_path / "trace.npz"
        np.savez(trace, **case.expected)
        assert run_for_report(tmp_path, "check", path, "--trace", trace, inputs=case.inputs)["findings"] == [], (
            case.name
        )
        np.savez(trace, **{name: value * 1.1 for name, value in case.expected.items()})
        assert run_for_report(tmp_path, "check", path, "--trace", trace, inputs=case.inputs)["verdict"] == "defect"


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_onnx_model_tests_pass(kind, tmp_path):
    counts, _, failures = count_outcomes([kind], tmp_path)
    assert not failures
    assert counts.keys() == {"passed"}
