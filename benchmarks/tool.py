"""Runs the tensorblame executable, and validates its report against the injected fault."""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

from cases import INPUTS_FILE, Case
from measure import Measurement, measure_command

Report = dict[str, Any]

_VERDICT_EXIT_CODES = (0, 1, 3)
FAULT_SCALE = "1.5"


def add_tool_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tool", default="tensorblame", metavar="PATH", help="the executable (default: from PATH)")


def run_exact(executable: str, model_path: Path) -> Measurement:
    with tempfile.TemporaryDirectory() as temp_directory:
        output_path = Path(temp_directory) / "out.npz"
        return measure_command(
            [executable, "run", model_path, "--exact", "--inputs", model_path.with_name(INPUTS_FILE), "-o", output_path]
        )


def run_with_report(*command: str | Path, timeout_seconds: float | None = None) -> tuple[Report, Measurement]:
    with tempfile.TemporaryDirectory() as temp_directory:
        report_path = Path(temp_directory) / "report.json"
        measurement = measure_command([*command, "--json", report_path], _VERDICT_EXIT_CODES, timeout_seconds)
        return json.loads(report_path.read_text()), measurement


def run_diff(
    executable: str, directory: Path, case: Case, timeout_seconds: float | None = None
) -> tuple[Report, Measurement]:
    arguments = (directory / case.reference, directory / case.candidate, "--inputs", directory / INPUTS_FILE)
    return run_with_report(executable, "diff", *arguments, timeout_seconds=timeout_seconds)


def run_check(
    executable: str, model_path: Path, *options: str | Path, timeout_seconds: float | None = None
) -> tuple[Report, Measurement]:
    arguments = (model_path, "--inputs", model_path.with_name(INPUTS_FILE), *options)
    return run_with_report(executable, "check", *arguments, timeout_seconds=timeout_seconds)


def format_faulty_runtime(runtime: str, node_name: str) -> str:
    """Returns the --runtime value for an adapter that scales the output of `node_name`."""
    return (
        f"{Path(__file__).parents[1] / 'examples/faulty_adapter.py'}:node={node_name},scale={FAULT_SCALE},on={runtime}"
    )


def validate_report(report: Report, case: Case) -> str | None:
    """Returns a description of how `report` differs from the expectation in `case`, or None if it matches."""
    expected_verdicts: tuple[str, ...] = ("defect",) if case.culprits else ("identical", "rounding")
    if case.is_compressed and not case.culprits:
        expected_verdicts += ("precision",)
    if report["verdict"] not in expected_verdicts:
        return f"expected {' or '.join(expected_verdicts)}"
    if not case.culprits:
        return None

    if not report["findings"]:
        return "no finding"
    first_finding, *other_findings = report["findings"]
    faulty_node, *repeated_nodes = case.culprits
    if faulty_node not in first_finding["nodes"]:
        return f"reports {', '.join(first_finding['nodes'])} instead of {faulty_node}"
    if (repeat_count := len(first_finding.get("repeats", []))) != len(repeated_nodes):
        return f"{repeat_count} repeats instead of {len(repeated_nodes)}"
    # An fp16 model with a single fault may also have valid precision findings. A repeated fault must be the only
    # finding.
    if unexpected_findings := [
        finding for finding in other_findings if repeated_nodes or finding["cause"] != "precision"
    ]:
        return f"also reports {', '.join(unexpected_findings[0]['nodes'])}"
    return None
