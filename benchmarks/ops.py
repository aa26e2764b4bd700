"""Runs `ops` on CLIP's variation tables and on a captured training step, with and without injected faults."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tool
from measure import GIB, measure_command, print_header, print_row

BENCHMARK_DIRECTORY = Path(__file__).parent
BACKEND_PATH = BENCHMARK_DIRECTORY.parent / "examples/backend.py"
FAULTY_OPERATORS = {
    "aten.addmm.default",
    "aten.sigmoid.default",
    "aten._softmax.default",
    "aten.native_layer_norm.default",
    "aten.bmm.default",
    "aten.mm.default",
    "aten.embedding_dense_backward.default",
    "aten.rsub.Scalar",
    "aten.cat.default",
    "aten.convolution.default",
}
SCALE_AND_OFFSET_OPERATORS = ("aten.addmm.default", "aten.sigmoid.default")
ReportValidator = Callable[[tool.Report], str | None]


def get_variation_rows(report: tool.Report) -> list[dict[str, Any]]:
    return [row | {"op_type": group["op_type"]} for group in report["operators"] for row in group["variations"]]


def is_passing(row: dict[str, Any]) -> bool:
    return row["verdict"] in ("identical", "rounding") and row["isolated"] in ("Done", "Fallback")


def create_fault_free_validator(
    max_unchecked_count: int, expected_counts: tuple[int, int] | None = None
) -> ReportValidator:
    def validate_report(report: tool.Report) -> str | None:
        rows = get_variation_rows(report)
        if expected_counts not in (None, (len(report["operators"]), len(rows))):
            return f"expected {expected_counts} operators and variations"
        if false_positives := [row for row in rows if row["verdict"] in ("defect", "precision")]:
            return f"false positive for {false_positives[0]['op_type']}: {false_positives[0]['detail']}"
        backward_rows = [row for row in rows if "backward" in row["op_type"]]
        if not backward_rows or not all(map(is_passing, backward_rows)):
            return "not every backward operator passes"
        if report["dtype"] != "bfloat16" or sum(not is_passing(row) for row in rows) > max_unchecked_count:
            return "too few variations pass in bfloat16"
        return None

    return validate_report


def validate_injected_faults(report: tool.Report) -> str | None:
    reported_operators = {row["op_type"] for row in get_variation_rows(report) if row["verdict"] == "defect"}
    if reported_operators != FAULTY_OPERATORS:
        return (
            f"false negatives: {sorted(FAULTY_OPERATORS - reported_operators)}; "
            f"false positives: {sorted(reported_operators - FAULTY_OPERATORS)}"
        )
    if (
        other_failures := {row["op_type"] for row in get_variation_rows(report) if not is_passing(row)}
        - FAULTY_OPERATORS
    ):
        return f"unexpected failures: {sorted(other_failures)}"
    scale_and_offset_rows = [row for row in get_variation_rows(report) if row["op_type"] in SCALE_AND_OFFSET_OPERATORS]
    if not all(row["verdict"] == "defect" and row["pcc"] > 0.9999 for row in scale_and_offset_rows):
        return "a scale or offset fault is undetected, or has PCC <= 0.9999"
    return None


def capture_training_step(python_executable: str, executable: str, step_path: Path) -> None:
    """Runs clip_step.py with the package installed alongside `executable`, or else with this checkout's package."""
    installed_packages = (
        list(Path(executable).parents[1].glob("lib/*/site-packages/tensorblame")) if "/" in executable else []
    )
    package_directory = installed_packages[0].parent if installed_packages else BENCHMARK_DIRECTORY.parent / "python"
    subprocess.run(
        [python_executable, BENCHMARK_DIRECTORY / "clip_step.py", step_path],
        check=True,
        env=os.environ | {"PYTHONPATH": str(package_directory)},
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pasted", type=Path, help="the table as copied from its page: 43 operators, 204 variations")
    parser.add_argument("markdown", type=Path, help="a table as Markdown")
    parser.add_argument("--step", type=Path, help="cache file for the captured step (default: no cache)")
    parser.add_argument(
        "--python", default=sys.executable, metavar="PATH", help="interpreter with torch and transformers"
    )
    tool.add_tool_option(parser)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as temp_directory:
        step_path, report_path = (
            arguments.step or Path(temp_directory, "clip_step.pt2"),
            Path(temp_directory, "report.json"),
        )
        if not step_path.exists():
            capture_training_step(arguments.python, arguments.tool, step_path)
        cases: list[tuple[str, Path, str, ReportValidator]] = [
            ("pasted table", arguments.pasted, "torch", create_fault_free_validator(4, (43, 204))),
            # Two rows of this table have no shapes.
            ("Markdown table", arguments.markdown, "torch", create_fault_free_validator(2)),
            ("training step", step_path, "torch", create_fault_free_validator(0)),
            (
                "training step, partial back end",
                step_path,
                f"torch:backend={BACKEND_PATH}:healthy",
                create_fault_free_validator(0),
            ),
            (
                "pasted table, ten bugs",
                arguments.pasted,
                f"torch:backend={BACKEND_PATH}:faulty",
                validate_injected_faults,
            ),
        ]
        print_header("case", "operators", "variations", "pass", "defect", "result", "seconds", "peak GiB")
        all_passed = True
        for label, source_path, runtime, validate_report in cases:
            options = ("--runtime", runtime, "--python", arguments.python, "--json", report_path)
            measurement = measure_command([arguments.tool, "ops", source_path, *options], (0, 1, 3))
            report = json.loads(report_path.read_text())
            rows, failure = get_variation_rows(report), validate_report(report)
            all_passed &= failure is None
            defect_count = sum(row["verdict"] == "defect" for row in rows)
            counts = map(str, (len(report["operators"]), len(rows), sum(map(is_passing, rows)), defect_count))
            print_row(
                [
                    label,
                    *counts,
                    failure or "passed",
                    f"{measurement.seconds:.1f}",
                    f"{measurement.peak_bytes / GIB:.2f}",
                ]
            )
    return 0 if all_passed else 1


if __name__ == "__main__":
    sys.exit(main())
