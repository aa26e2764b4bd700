"""Scores tensorblame on pretrained models that went through real quantisers and optimisers.

A healthy pair is an fp32 model and one converter's output. In a faulty pair the converter's input is a mutant, so the
fault lies beneath the converter's noise. Missing pairs are built first. The top-1 agreement and the relative error are
measured on ONNX Runtime, independently of tensorblame. Reports are cached under a hash of the executable.
"""

import argparse
import functools
import hashlib
import json
import os
import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import tool
from cases import INPUTS_FILE, Case
from converted_models import MODELS
from converted_pairs import BuildError, Pair, get_pair, write_json
from converted_scoring import Outcome, Result, are_targets_met, classify_report, print_totals
from converters import CONVERTERS, REFERENCE_FILE, disable_converter_warnings
from measure import CommandError, print_header, print_row

REFERENCE_PAIR = Pair(Case("fp32", REFERENCE_FILE, REFERENCE_FILE, []), None, None)  # only `check` runs on it


@dataclass(frozen=True)
class Job:
    directory: Path
    pair: Pair
    command: Literal["diff", "check"]


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    report: tool.Report


def run_job(arguments: argparse.Namespace, job: Job) -> Run:
    """Returns the cached run, or runs tensorblame. A timeout or a crash is not cached, as it can depend on the load."""
    case = job.pair.case
    # The hash is computed for each job, because a build can replace the executable while the benchmark runs.
    executable_hash = hashlib.sha256(Path(arguments.tool).read_bytes()).hexdigest()[:16]
    cache_path = job.directory / "results" / executable_hash / f"{case.name}.{job.command}.json"
    candidate_path = job.directory / case.candidate
    if cache_path.exists() and cache_path.stat().st_mtime >= candidate_path.stat().st_mtime:
        cached_run = Run(**json.loads(cache_path.read_text()))
        if cached_run.seconds <= arguments.timeout:
            return cached_run
    operands: tuple[str | Path, ...] = (job.directory / case.reference, candidate_path)
    if job.command == "check":
        operands = (candidate_path, "--runtime", "onnxruntime", "--python", sys.executable)
    thread_count = max(1, (os.cpu_count() or 1) // arguments.jobs)
    options = ("--inputs", job.directory / INPUTS_FILE, "--threads", str(thread_count))
    report, measurement = tool.run_with_report(
        arguments.tool, job.command, *operands, *options, timeout_seconds=arguments.timeout
    )
    run = Run(measurement.seconds, measurement.cpu_seconds, report)
    cache_path.parent.mkdir(parents=True, exist_ok=True)
    write_json(cache_path, asdict(run))
    return run


def score_job(arguments: argparse.Namespace, job: Job) -> tuple[Result, list[str]]:
    """Returns the result and its table row."""
    pair = job.pair
    try:
        run = run_job(arguments, job)
    except CommandError as error:
        outcome, detail, cpu_seconds, run_cells = Outcome.NO_VERDICT, str(error), 0.0, ["", "", ""]
    else:
        outcome, detail = classify_report(run.report, pair)
        cpu_seconds = run.cpu_seconds
        run_cells = [run.report["verdict"], f"{run.seconds:.1f}", f"{cpu_seconds:.1f}"]
    pair_cells = [
        f"{job.directory.name}/{pair.case.name}",
        "" if pair.top1_agreement is None else f"{pair.top1_agreement:.0%}",
        "" if pair.relative_error is None else f"{pair.relative_error:.2g}",
    ]
    detail = ": ".join(filter(None, (pair.fault_description, detail[:200])))
    result = Result(MODELS[job.directory.name].split, job.command, bool(pair.case.culprits), outcome, cpu_seconds)
    return result, [*pair_cells, job.command, *run_cells, outcome.value, detail]


def select_fault_indices(arguments: argparse.Namespace, converter_name: str) -> range:
    converter = CONVERTERS[converter_name]
    if converter.source_format == "pytorch" or converter_name not in arguments.fault_converters:
        return range(0)
    return range(converter.fault_count if arguments.faults is None else arguments.faults)


def create_jobs(arguments: argparse.Namespace, model_name: str, build_failures: list[str]) -> Iterator[Job]:
    """Yields the jobs of one model, and appends a description of each missing pair to `build_failures`."""
    directory = arguments.models / "converted" / model_name
    for converter_name in arguments.converters:
        if MODELS[model_name].get_exclusion_reason(converter_name) is not None:
            continue
        for fault_index in (None, *select_fault_indices(arguments, converter_name)):
            try:
                pair = get_pair(directory, converter_name, fault_index, allow_build=not arguments.no_build)
            except BuildError as error:
                build_failures.append(f"{model_name}/{converter_name}: {error}")
                continue
            yield Job(directory, pair, "diff")
            if arguments.check and fault_index is None and pair.case.candidate.endswith(".onnx"):
                yield Job(directory, pair, "check")
    if arguments.check and directory.exists():
        yield Job(directory, REFERENCE_PAIR, "check")


def print_exclusions(arguments: argparse.Namespace) -> None:
    for model_name in arguments.model_names:
        reasons = {name: MODELS[model_name].get_exclusion_reason(name) for name in arguments.converters}
        for reason in dict.fromkeys(filter(None, reasons.values())):
            print(f"- {model_name} with {', '.join(name for name in reasons if reasons[name] == reason)}: {reason}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the model directory; missing pairs are built")
    tool.add_tool_option(parser)
    selection = parser.add_mutually_exclusive_group()
    selection.add_argument(
        "--split", choices=("development", "held-out", "all"), default="development", help="default: development"
    )
    selection.add_argument("--only", dest="model_names", nargs="+", choices=MODELS, help="select models by name")
    parser.add_argument("--converters", nargs="+", choices=CONVERTERS, default=list(CONVERTERS), help="default: all")
    parser.add_argument(
        "--faults", type=int, help="faulty pairs per model and converter (default: 0 to 2, by converter)"
    )
    parser.add_argument(
        "--fault-converters",
        nargs="+",
        choices=CONVERTERS,
        default=list(CONVERTERS),
        help="the subset of --converters that gets faulty pairs (default: all)",
    )
    parser.add_argument("--check", action="store_true", help="also run `check --runtime onnxruntime` on healthy models")
    parser.add_argument("--timeout", type=float, default=150, metavar="SECONDS", help="for each run (default: 150)")
    parser.add_argument("--jobs", type=int, default=1, help="concurrent runs, which share the cores (default: 1)")
    building = parser.add_mutually_exclusive_group()
    building.add_argument("--build-only", action="store_true", help="build the pairs without running tensorblame")
    building.add_argument("--no-build", action="store_true", help="score the cached pairs, and list the missing ones")
    arguments = parser.parse_args()
    if arguments.jobs < 1:
        parser.error(f"--jobs must be at least 1, got {arguments.jobs}")
    if not arguments.build_only:
        arguments.tool = shutil.which(arguments.tool) or parser.error(f"--tool {arguments.tool} is not an executable")
    if arguments.model_names is None:
        arguments.model_names = [name for name, model in MODELS.items() if arguments.split in ("all", model.split)]
    if all(
        MODELS[model].get_exclusion_reason(name) for model in arguments.model_names for name in arguments.converters
    ):
        parser.error("none of --converters applies to the selected models")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    disable_converter_warnings()

    build_failures: list[str] = []
    jobs = [job for name in arguments.model_names for job in create_jobs(arguments, name, build_failures)]
    results = []
    if not arguments.build_only:
        print_header(
            "pair", "top-1", "relative error", "command", "verdict", "seconds", "CPU seconds", "outcome", "detail"
        )
        with ThreadPoolExecutor(arguments.jobs) as executor:
            for result, row in executor.map(functools.partial(score_job, arguments), jobs):
                print_row(row)
                results.append(result)
    print()
    print_totals(results)
    print_exclusions(arguments)
    for build_failure in build_failures:
        print(f"- not built: {build_failure}")
    return 0 if are_targets_met(results) and not build_failures else 1


if __name__ == "__main__":
    sys.exit(main())
