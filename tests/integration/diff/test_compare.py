"""`compare`: two sets of tensors, with no model."""

import json

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from support.assertions import DiagnosticPattern, assert_has_diagnostic
from support.harness import run_tensorblame

RNG = np.random.default_rng(0)
X = RNG.standard_normal((50, 203), np.float32)
NOISE = RNG.standard_normal(X.shape, np.float32)


def run_compare(directory, expected, actual, *options):
    paths = directory / "expected.safetensors", directory / "actual.safetensors"
    for path, tensors in zip(paths, (expected, actual), strict=True):
        safetensors.numpy.save_file(tensors if isinstance(tensors, dict) else {"y": tensors}, path)
    process_result = run_tensorblame("compare", *paths, "--json", directory / "report.json", *options)
    assert process_result.returncode != 2, process_result.stderr
    return json.loads((directory / "report.json").read_text()) | {
        "status": process_result.returncode,
        "text": process_result.stdout,
    }


def replace_element(array, value):
    array = array.copy()
    array[3, 7] = value
    return array


VERDICT_CASES = {
    "equal": (X, X, "identical", 0),
    "stored as float16": (X, X.astype(np.float16), "rounding", 0),
    "stored as bfloat16": (X.astype(ml_dtypes.bfloat16), X, "rounding", 0),
    "stored as float8": (X, X.astype(ml_dtypes.float8_e4m3fn), "rounding", 0),
    "noise of one roundoff": (X, (X + NOISE * 2**-11).astype(np.float16), "rounding", 0),
    "equal infinities": (replace_element(X, -np.inf), replace_element(X, -np.inf), "rounding", 0),
    "noise of many roundoffs": (X, X + NOISE * 1e-5, "inconclusive", 3),
    "noise in float8": (X, (X + NOISE * 0.1).astype(ml_dtypes.float8_e4m3fn), "inconclusive", 3),
    "one wrong element": (X, replace_element(X, X[3, 7] + 0.1).astype(np.float16), "inconclusive", 3),
    "noise behind a mask constant": (
        replace_element(X, -1e9),
        replace_element(X + NOISE * 0.1, -1e9),
        "inconclusive",
        3,
    ),
    "an index off by one": (np.array([2**60]), np.array([2**60 + 1]), "inconclusive", 3),
    "NaN on both sides": (replace_element(X, np.nan), replace_element(X, np.nan), "inconclusive", 3),
    "NaN": (X, replace_element(X, np.nan), "defect", 1),
    "infinity": (replace_element(X, np.inf), X, "defect", 1),
    "another shape": (X, X.reshape(203, 50), "defect", 1),
    "another size": (X, X[1:], "defect", 1),
}


@pytest.mark.parametrize("case", VERDICT_CASES)
def test_compare_verdicts(tmp_path, case):
    expected, actual, verdict, status = VERDICT_CASES[case]
    report = run_compare(tmp_path, expected, actual)
    assert (report["verdict"], report["status"]) == (verdict, status)
    assert report["text"].startswith(verdict)
    assert "simulated" not in report["text"].lower()


def test_gate_sets_exit_status_of_inconclusive_pair(tmp_path):
    actual = X + NOISE * 1e-3
    report = run_compare(tmp_path, X, actual)
    assert_has_diagnostic(report["diagnostics"]["unchecked"][0], "tensors_exceed_rounding", tensor_count=1)
    required_tolerance = report["outputs"][0]["needed_tolerance"]
    assert required_tolerance == pytest.approx((abs(actual - X) / (1 + abs(X))).max())
    for tolerance, status in ((required_tolerance * 1.001, 0), (required_tolerance * 0.999, 1)):
        report = run_compare(tmp_path, X, actual, "--rtol", tolerance, "--atol", tolerance)
        assert (report["verdict"], report["status"]) == ("inconclusive", status)
    assert run_compare(tmp_path, {"y": X, "lost": X}, {"y": actual}, "--min-pcc", 0.9)["status"] == 3


def test_tensors_match_by_name_then_shape_and_order(tmp_path):
    expected = {"a": X, "b": -X, "c": X[0], "d": X[1], "e": X[:2]}
    report = run_compare(tmp_path, expected, {"b": -X, "p": X[0], "q": X[1], "r": X, "s": X[:3]})
    assert {output["name"]: output["reference_name"] for output in report["outputs"]} == {
        "b": "b",
        "p": "c",
        "q": "d",
        "r": "a",
    }
    assert report["diagnostics"]["unchecked"] == [
        DiagnosticPattern("unmatched_file_tensor", tensor=name) for name in ("s", "e")
    ]
    assert report["verdict"] == "inconclusive"


def test_classification_scores_match_numpy(tmp_path):
    expected, actual = X.astype(np.float64) + 100, X.astype(np.float64) + NOISE * 0.3
    log_p, log_q = (item - np.log(np.exp(item).sum(1, keepdims=True)) for item in (expected, actual))
    centred, error = (item - item.mean(1, keepdims=True) for item in (expected, actual - expected))
    assert run_compare(tmp_path, {"logits": expected}, {"logits": actual})["outputs"][0]["scores"] == pytest.approx(
        {
            "top1": (expected.argmax(1) == actual.argmax(1)).mean(),
            "kl_divergence": (np.exp(log_p) * (log_p - log_q)).sum(1).mean(),
            "centred_error": np.linalg.norm(error) / np.linalg.norm(centred),
        },
        rel=1e-9,
    )


def test_raw_file_infers_type_and_shape_from_counterpart(tmp_path):
    np.savez(tmp_path / "expected.npz", first=X[0], second=X.astype(np.float16))
    (tmp_path / "device").mkdir()
    X[0].tofile(tmp_path / "device/output.0.bin")
    X.astype(np.float16).tofile(tmp_path / "device/output.1.bin")
    assert run_tensorblame("compare", tmp_path / "expected.npz", tmp_path / "device").stdout.startswith("identical")
    np.save(tmp_path / "x.npy", X)
    process_result = run_tensorblame(
        "compare", tmp_path / "x.npy", tmp_path / "device/output.1.bin", "--dtype", "float16"
    )
    assert process_result.stdout.startswith("rounding")
