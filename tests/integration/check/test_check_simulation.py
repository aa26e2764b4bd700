"""`check` without a trace or runtime simulates the declared precision."""

import numpy as np
from support.assertions import assert_has_diagnostic, get_single_finding
from support.checks import MATRIX_INPUTS, build_layers, run_check


def test_simulation_reports_rounding_or_overflow(tmp_path):
    report = run_check(tmp_path, build_layers(dtype=np.float16), MATRIX_INPUTS)
    assert (report["verdict"], report["simulated"]) == ("rounding", True)
    finding = get_single_finding(
        run_check(tmp_path, build_layers("Relu", np.float16, gain=20), MATRIX_INPUTS), "precision"
    )
    assert finding["op_type"] == "MatMul"
    assert_has_diagnostic(finding["diagnostics"]["summary"], "overflow", dtype="float16")
