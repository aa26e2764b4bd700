"""Checks pretrained models on real runtimes, with and without a fault injected by the adapter."""

import argparse
import sys

import tool
from cases import Case, add_model_arguments, select_cases
from measure import GIB, CommandError, print_header, print_row

RUNTIMES = ("onnxruntime", "openvino", "iree")
MIN_CHECKED_FRACTION = 0.95


def validate_runtime_report(report: tool.Report, case: Case, *, has_fault: bool) -> str | None:
    if report["checked_nodes"] < MIN_CHECKED_FRACTION * (report["checked_nodes"] + report["unchecked_nodes"]):
        return f"too few nodes checked: {'; '.join(report['unchecked'])}"
    if has_fault:
        return tool.validate_report(report, case)
    if report["verdict"] in ("identical", "rounding"):
        return None
    return "; ".join(
        [f"{finding['op_type']}: {finding['summary']}" for finding in report["findings"]] + report["unchecked"]
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    tool.add_tool_option(parser)
    parser.add_argument("--runtime", choices=RUNTIMES, action="append", help="default: all three")
    parser.add_argument(
        "--python", default=sys.executable, metavar="PATH", help="interpreter with the runtimes installed"
    )
    arguments = parser.parse_args()

    print_header("model", "runtime", "fault", "verdict", "nodes checked", "result", "seconds", "peak GiB")
    all_passed = True
    for label, directory, case in select_cases(arguments.models / "runtimes", arguments.only):
        for runtime_name in arguments.runtime or RUNTIMES:
            for has_fault in (False, True):
                runtime = tool.format_faulty_runtime(runtime_name, case.culprits[0]) if has_fault else runtime_name
                cells = [label, runtime_name, "injected" if has_fault else "none"]
                try:
                    options = ("--runtime", runtime, "--python", arguments.python)
                    report, measurement = tool.run_check(arguments.tool, directory / case.candidate, *options)
                except CommandError as error:
                    print_row([*cells, "", "", str(error), "", ""])
                    all_passed = False
                    continue
                failure = validate_runtime_report(report, case, has_fault=has_fault)
                all_passed &= failure is None
                coverage = f"{report['checked_nodes']} of {report['checked_nodes'] + report['unchecked_nodes']}"
                resource_cells = (f"{measurement.seconds:.1f}", f"{measurement.peak_bytes / GIB:.2f}")
                print_row([*cells, report["verdict"], coverage, failure or "passed", *resource_cells])
    return 0 if all_passed else 1


if __name__ == "__main__":
    sys.exit(main())
