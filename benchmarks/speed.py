"""Times tensorblame and the baseline tools, each in a separate process, and prints a Markdown table.

tensorblame's time covers the whole process, including model loading and report output. Baselines are timed in-process,
for the job only. Peak memory is measured for the whole process in both cases.
"""

import argparse
import os
import platform
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

import tool
from cases import INPUTS_FILE, Case, add_model_arguments, select_cases
from measure import GIB, CommandError, Measurement, measure_command, print_header, print_row

STATISTICS_JOB = "statistics/64M"
COMPARE_JOB = "compare/256MB"
BASELINE_PACKAGES = ("torch", "onnxruntime", "polygraphy", "numpy")


@dataclass(frozen=True)
class Job:
    name: str
    measure_tensorblame: Callable[[], Measurement]
    baseline_name: str
    measure_baseline: Callable[[], Measurement]


def run_baseline(*job_arguments: str | Path) -> Measurement:
    measurement = measure_command([sys.executable, Path(__file__).with_name("peers.py"), *job_arguments])
    return replace(measurement, seconds=float(measurement.stdout.splitlines()[-1]))


def run_diff(executable: str, directory: Path, case: Case) -> Measurement:
    report, measurement = tool.run_diff(executable, directory, case)
    if failure := tool.validate_report(report, case):
        raise CommandError(f"incorrect result, measurement discarded: {report['verdict']}, {failure}")
    return measurement


def run_check(executable: str, model_path: Path, case: Case) -> Measurement:
    with tempfile.TemporaryDirectory() as directory:
        runtime_options = (
            "--runtime",
            tool.format_faulty_runtime("onnxruntime", case.culprits[0]),
            "--python",
            sys.executable,
        )
        report, measurement = tool.run_check(executable, model_path, *runtime_options, "--repro", directory)
        if tool.validate_report(report, case) or not Path(directory, "finding-1/model.onnx").exists():
            raise CommandError(f"incorrect result, measurement discarded: {report['verdict']}")
    return measurement


def write_tensor_pair(directory: Path) -> tuple[Path, Path]:
    """Writes two files of 64M fp32 elements, which remain in the page cache for both tools."""
    rng = np.random.default_rng(0)
    paths = directory / "expected.npy", directory / "actual.npy"
    expected = rng.standard_normal(64 * 2**20, np.float32)
    np.save(paths[0], expected)
    np.save(paths[1], expected + 1e-4 * rng.standard_normal(expected.size, np.float32))
    return paths


def generate_jobs(arguments: argparse.Namespace, temp_directory: Path) -> Iterator[Job]:
    if COMPARE_JOB.startswith(arguments.only):
        tensor_paths = write_tensor_pair(temp_directory)
        measure_compare = partial(
            measure_command, [arguments.tool, "compare", *tensor_paths, "--rtol", "1e-3", "--atol", "1e-3"]
        )
        yield Job(
            COMPARE_JOB,
            measure_compare,
            "`np.load` and `np.isclose`",
            partial(run_baseline, "time_isclose", *tensor_paths),
        )
        if arguments.only:
            return
    if STATISTICS_JOB.startswith(arguments.only):
        measure_statistics = partial(run_baseline, "time_tensorblame_statistics")
        yield Job(
            STATISTICS_JOB,
            measure_statistics,
            "`VerificationInfo.from_tensors`",
            partial(run_baseline, "time_torch_statistics"),
        )
        if arguments.only:
            return
    for _, directory, case in select_cases(arguments.models / "speed", arguments.only):
        if not case.culprits:
            continue
        reference_path, candidate_path = directory / case.reference, directory / case.candidate
        yield Job(
            f"{directory.name} `diff`",
            partial(run_diff, arguments.tool, directory, case),
            "Polygraphy `mark all`",
            partial(run_baseline, "time_mark_all", reference_path, candidate_path, directory / INPUTS_FILE),
        )
        if directory.name.startswith("bert"):
            yield Job(
                f"{directory.name} `check --repro`",
                partial(run_check, arguments.tool, reference_path.resolve(), case),
                "Polygraphy `debug reduce`",
                partial(
                    run_baseline,
                    "time_debug_reduce",
                    reference_path.resolve(),
                    (directory / INPUTS_FILE).resolve(),
                    case.culprits[0],
                ),
            )


def measure_fastest_run(name: str, measure_job: Callable[[], Measurement], repeat_count: int) -> Measurement | None:
    """Returns the fastest of `repeat_count` runs. On failure, prints the error and returns None."""
    try:
        return min((measure_job() for _ in range(repeat_count)), key=lambda measurement: measurement.seconds)
    except CommandError as error:
        print(f"{name}: {error}", file=sys.stderr)
        return None


def format_measurement(measurement: Measurement | None) -> str:
    return f"{measurement.seconds:.3g} s, {measurement.peak_bytes / GIB:.2f} GiB" if measurement else "failed"


def format_ratios(tensorblame_result: Measurement | None, baseline_result: Measurement | None) -> list[str]:
    if not (tensorblame_result and baseline_result):
        return ["", ""]
    return [
        f"{baseline_result.seconds / tensorblame_result.seconds:.2f}x",
        f"{baseline_result.peak_bytes / tensorblame_result.peak_bytes:.2f}x",
    ]


def describe_machine() -> str:
    cpu_model_match = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{cpu_model_match[1] if cpu_model_match else platform.machine()}, {len(os.sched_getaffinity(0))} cores"


def print_table(jobs: list[Job], arguments: argparse.Namespace) -> int:
    baseline_titles = (
        ()
        if arguments.skip_peers
        else ("baseline", "baseline time and memory", "time, baseline / tensorblame", "memory, baseline / tensorblame")
    )
    print_header("job", "tensorblame", *baseline_titles)
    all_completed = True
    for job in jobs:
        tensorblame_result = measure_fastest_run(job.name, job.measure_tensorblame, arguments.repeats)
        cells = [job.name, format_measurement(tensorblame_result)]
        all_completed &= tensorblame_result is not None
        if not arguments.skip_peers:
            baseline_result = measure_fastest_run(job.baseline_name, job.measure_baseline, arguments.repeats)
            cells += [
                job.baseline_name,
                format_measurement(baseline_result),
                *format_ratios(tensorblame_result, baseline_result),
            ]
            all_completed &= baseline_result is not None
        print_row(cells)

    versions = [] if arguments.skip_peers else [f"{package} {version(package)}" for package in BASELINE_PACKAGES]
    print(f"\n{'; '.join([describe_machine(), f'fastest of {arguments.repeats}', *versions])}.")
    return 0 if all_completed else 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    tool.add_tool_option(parser)
    parser.add_argument("--skip-peers", action="store_true", help="time only tensorblame")
    parser.add_argument("--repeats", type=int, default=1, metavar="N", help="report each tool's fastest of N runs")
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")

    with tempfile.TemporaryDirectory() as temp_directory:
        return print_table(list(generate_jobs(arguments, Path(temp_directory))), arguments)


if __name__ == "__main__":
    sys.exit(main())
