"""Times `diff` and `run --exact` in passes: multiples of one warm PyTorch float64 forward pass on the same inputs.

tensorblame's time covers the whole process. PyTorch's covers only the forward pass, with the weights already converted.
"""

import argparse
import functools
import sys
from collections.abc import Callable
from pathlib import Path

import tool
from cases import add_model_arguments, select_cases
from measure import GIB, Measurement, print_header, print_row
from speed import describe_machine, run_baseline, run_diff

MAX_DIFF_PASSES = 1.5
MAX_SHORT_PROMPT_PASSES = 4
MAX_RUN_PASSES = 0.7


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    tool.add_tool_option(parser)
    parser.add_argument("--repeats", type=int, default=1, metavar="N", help="report tensorblame's fastest of N runs")
    arguments = parser.parse_args()

    @functools.cache
    def time_pass(directory: Path) -> float:
        return run_baseline("time_forward_pass", directory.name.partition("-")[0]).seconds

    def report_job(label: str, directory: Path, measure_job: Callable[[], Measurement], max_passes: float) -> bool:
        result = min((measure_job() for _ in range(arguments.repeats)), key=lambda measurement: measurement.seconds)
        passes = result.seconds / time_pass(directory)
        figures = (result.seconds, result.peak_bytes / GIB, time_pass(directory), passes, max_passes)
        print_row([label, *(f"{figure:.2f}" for figure in figures)])
        return passes <= max_passes

    print_header("job", "seconds", "GiB", "seconds of a pass", "passes", "target")
    are_targets_met = True
    for label, directory, case in select_cases(arguments.models / "speed", arguments.only):
        max_passes = MAX_SHORT_PROMPT_PASSES if case.reference.endswith(".pt2") else MAX_DIFF_PASSES
        measure_diff = functools.partial(run_diff, arguments.tool, directory, case)
        are_targets_met &= report_job(f"`diff`, {label}", directory, measure_diff, max_passes)
        if case.culprits:
            measure_run = functools.partial(tool.run_exact, arguments.tool, directory / case.reference)
            are_targets_met &= report_job(f"`run --exact`, {directory.name}", directory, measure_run, MAX_RUN_PASSES)
    print(f"\n{describe_machine()}.")
    return 0 if are_targets_met else 1


if __name__ == "__main__":
    sys.exit(main())
