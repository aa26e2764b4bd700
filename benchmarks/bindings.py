"""Compares the run time of the Python package with that of the CLI. Requires tensorblame to be installed."""

import argparse
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorblame

import tool
from cases import add_model_arguments, select_cases
from measure import print_header, print_row
from scale import prepare_model_pair

DEMO_DIRECTORY = Path(__file__).resolve().parents[1] / "demo"
MAX_OVERHEAD_RATIO = 1.05
MAX_STATISTICS_MICROSECONDS = 50


def measure_minimum_times(jobs: list[Callable[[], object]], repeat_count: int) -> list[float]:
    """Returns each job's minimum time. The jobs are interleaved, so that load changes affect them equally."""

    def time_job(job: Callable[[], object]) -> float:
        start_time = time.perf_counter()
        job()
        return time.perf_counter() - start_time

    times_by_round = [[time_job(job) for job in jobs] for _ in range(repeat_count)]
    return [min(times) for times in zip(*times_by_round, strict=True)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    parser.add_argument("--repeats", type=int, default=5)
    tool.add_tool_option(parser)
    arguments = parser.parse_args()

    def measure_overhead_ratio(command: str, *model_paths: Path) -> float:
        command_line = [arguments.tool, command, *model_paths, "--json", "-"]
        cli_seconds, python_seconds = measure_minimum_times(
            [
                lambda: subprocess.run(command_line, capture_output=True),
                lambda: getattr(tensorblame, command)(*model_paths),
            ],
            arguments.repeats,
        )
        print_row(
            [
                f"`{command}`, {model_paths[0].parent.name}",
                f"{cli_seconds * 1e3:.1f}",
                f"{python_seconds * 1e3:.1f}",
                f"{python_seconds / cli_seconds:.2f}",
            ]
        )
        return python_seconds / cli_seconds

    print_header("job", "command line, ms", "Python, ms", "ratio")
    synthetic_directory = prepare_model_pair("nodes", 1, arguments.models / "scale")
    pairs = [
        (directory / "reference.onnx", directory / "candidate.onnx")
        for directory in (DEMO_DIRECTORY, synthetic_directory)
    ]
    export_cases = select_cases(arguments.models / "speed", arguments.only)
    pairs += [
        (directory / case.reference, directory / case.candidate)
        for label, directory, case in export_cases
        if case.culprits and not label.startswith("phi")
    ]
    ratios = [
        ratio
        for pair in pairs
        for ratio in (measure_overhead_ratio("diff", *pair), measure_overhead_ratio("check", pair[1]))
    ]
    expected, actual = np.random.default_rng(0).normal(size=(2, 16, 16)).astype(np.float32)
    microseconds = 1e3 * min(timeit.repeat(lambda: tensorblame.statistics(expected, actual), number=1000))
    print(f"\nstatistics of 256 elements: {microseconds:.1f} microseconds")
    return 0 if max(ratios) <= MAX_OVERHEAD_RATIO and microseconds < MAX_STATISTICS_MICROSECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
