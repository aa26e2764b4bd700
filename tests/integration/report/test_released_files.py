"""The reports and the suite store in release_0_1_0/ still open.

Release 0.1.0 wrote these files, so do not regenerate them. Their absolute paths were made relative, and the store's
reproducer directory was removed.
"""

import json
import shutil
from pathlib import Path

import pytest
import tensorblame
from support.harness import get_report_validator, run_for_report, run_tensorblame

RELEASE_DIRECTORY = Path(__file__).with_name("release_0_1_0")


@pytest.mark.parametrize(
    ("command", "expected_text", "expected_passed"),
    [
        ("diff", 'graph   LeakyRelu "y"', False),
        ("check", 'precision   Exp "e"', False),
        ("compare", 'tensor "y" differs by 18%', False),
        ("ops", "1 operator, 1 variation: 1 pass", True),
        ("suite", "Exp loses precision: 1 model", False),
        ("fix", "2 of 3 nodes kept in float32", True),
        ("rewrite", "LeakyRelu(x) => Relu(x)", False),
        ("inspect", "ONNX, opset 20; 1 node", True),
    ],
)
def test_released_report_is_rendered_and_loaded(command, expected_text, expected_passed, tmp_path):
    report_path = RELEASE_DIRECTORY / f"{command}.json"
    get_report_validator()(json.loads(report_path.read_text()))
    process_result = run_tensorblame("report", report_path, "--html", tmp_path / "report.html")
    assert process_result.returncode == 0, process_result.stderr
    assert expected_text in process_result.stdout
    assert (tmp_path / "report.html").read_text().lower().startswith("<!doctype html>")

    result = tensorblame.report(report_path)
    assert expected_text in result.text
    assert result.passed == expected_passed


def test_released_store_matches_released_baseline(tmp_path):
    store_directory = shutil.copytree(RELEASE_DIRECTORY / "store", tmp_path / "store")
    report = run_for_report(tmp_path, "suite", store_directory, "--baseline", RELEASE_DIRECTORY / "suite.json")
    verdicts = {model["name"]: model["verdict"] for model in report["models"]}
    assert verdicts == {"healthy": "rounding", "overflow": "precision"}
    assert [(group["kind"], group["op_type"], group["models"]) for group in report["groups"]] == [
        ("precision", "Exp", ["overflow"])
    ]
    assert report["changes"] == []
