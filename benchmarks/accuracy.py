"""Checks that `tensorblame diff` passes fault-free pairs of real exports and locates each injected fault."""

import argparse
import sys
from pathlib import Path

import tool
from cases import Case, add_model_arguments, select_cases
from measure import GIB, CommandError, print_header, print_row

# Smaller than the weights of one full-size Phi export, so the limit is met only if the weights are streamed.
MEMORY_LIMIT_GIB = 2.5


def evaluate_case(executable: str, label: str, directory: Path, case: Case) -> bool:
    try:
        report, measurement = tool.run_diff(executable, directory, case)
    except CommandError as error:
        print_row([label, "", f"failed: {error}", "", ""])
        return False
    peak_gib = measurement.peak_bytes / GIB
    failure = tool.validate_report(report, case) or (
        f"over {MEMORY_LIMIT_GIB} GiB" if peak_gib > MEMORY_LIMIT_GIB else None
    )
    result = f"failed: {failure}" if failure else "passed"
    print_row([label, report["verdict"], result, f"{measurement.seconds:.1f}", f"{peak_gib:.2f}"])
    return failure is None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    tool.add_tool_option(parser)
    parser.add_argument("--set", default="accuracy", help="the subdirectory: accuracy (default) or coreml")
    arguments = parser.parse_args()

    cases = select_cases(arguments.models / arguments.set, arguments.only)
    print_header("case", "verdict", "result", "seconds", "peak GiB")
    passed_count = sum(evaluate_case(arguments.tool, *case) for case in cases)
    print(f"\n{passed_count} of {len(cases)} passed")
    return 0 if passed_count == len(cases) else 1


if __name__ == "__main__":
    sys.exit(main())
