"""Checks `tensorblame suite`: failure grouping, resumption, Dask, log import, and overhead per model."""

import argparse
import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import onnx

from suite_models import write_models
from tool import Report, add_tool_option

FAULTY_ADAPTER_PATH = Path(__file__).with_name("planted_adapter.py")
FAULTY_OPERATORS = {"LSTM", "Conv", "AveragePool", "ReduceMean"}
FATAL_OPERATORS = {"Mish": "crash", "Softsign": "timeout"}
BACKEND_TEST_DIRECTORIES = ("simple", "pytorch-converted", "pytorch-operator", "node")


class SuiteHarness:
    def __init__(self, arguments: argparse.Namespace, directory: Path) -> None:
        self.arguments, self.directory = arguments, directory
        self.expected_bugs = write_models(directory / "models", 90, arguments.seed, tuple(FATAL_OPERATORS))
        self.faulty_options = [directory / "models", "--runtime", FAULTY_ADAPTER_PATH, "--timeout", "3"]

    def start_suite(self, store_name: str, *options: Any, **environment: str) -> subprocess.Popen[bytes]:
        command = [
            self.arguments.tool,
            "suite",
            *options,
            "--store",
            self.directory / store_name,
            "--python",
            sys.executable,
        ]
        command += ["--json", self.directory / "report.json"]
        return subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, env=os.environ | environment)

    def wait_for_report(self, process: subprocess.Popen[bytes]) -> Report:
        if process.wait() not in (0, 1, 3):
            sys.exit(f"tensorblame exited with {process.returncode}")
        return dict(json.loads((self.directory / "report.json").read_text()))

    def run_suite(self, store_name: str, *options: Any, **environment: str) -> Report:
        return self.wait_for_report(self.start_suite(store_name, *options, **environment))

    def list_stored_models(self, store_name: str) -> set[str]:
        return {json.loads(file.read_text())["name"] for file in (self.directory / store_name).glob("*/result.json")}

    def wait_until_half_complete(self, store_name: str, process: subprocess.Popen[bytes]) -> None:
        while (
            process.poll() is None
            and len(list((self.directory / store_name).glob("*/result.json"))) < len(self.expected_bugs) / 2
        ):
            time.sleep(0.02)


def normalise_report(report: Report) -> Any:
    """Returns `report` without timings and store paths."""
    models = [model | {"seconds": 0, "analysis_seconds": 0, "reused": False} for model in report["models"]]
    groups = [
        group | {"reproducer": group["reproducer"] and Path(group["reproducer"]).parts[-2:]}
        for group in report["groups"]
    ]
    return report | {"models": models, "groups": groups, "notes": []}


def check_planted(harness: SuiteHarness) -> bool:
    report = harness.run_suite("plain", *harness.faulty_options)
    groups = [group for group in report["groups"] if group["kind"] != "rounding"]
    for group in report["groups"]:
        print(f"  {group['summary']}")
    reported_bugs = {
        name: {group["op_type"] for group in groups if name in group["models"]} for name in harness.expected_bugs
    }
    correct_count = sum(reported_bugs[name] == bugs for name, bugs in harness.expected_bugs.items())
    fault_free_models = [model for model in report["models"] if not harness.expected_bugs[model["name"]]]
    false_positive_count = sum(not model["passed"] or bool(reported_bugs[model["name"]]) for model in fault_free_models)
    scripts = [Path(group["reproducer"]) / "reproduce.py" for group in groups if group["reproducer"]]
    reproduced_count = sum(
        subprocess.run([sys.executable, script], capture_output=True).returncode == 1 for script in scripts
    )
    print(
        f"  {correct_count} of {len(reported_bugs)} models in the expected groups; "
        f"{false_positive_count} false positives in {len(fault_free_models)} fault-free models"
    )
    print(f"  {reproduced_count} of {len(groups)} groups have a reproducer that fails")
    expected = sorted([(bug, "wrong_result") for bug in FAULTY_OPERATORS] + list(FATAL_OPERATORS.items()))
    is_exact = sorted((group["op_type"] or "", group["kind"]) for group in groups) == expected
    return (
        is_exact
        and correct_count >= 0.97 * len(reported_bugs)
        and false_positive_count == 0
        and reproduced_count == len(groups)
    )


def check_resume(harness: SuiteHarness) -> bool:
    process = harness.start_suite("killed", *harness.faulty_options)
    harness.wait_until_half_complete("killed", process)
    process.kill()
    process.wait()
    stored_models = harness.list_stored_models("killed")
    log_path = harness.directory / "runs.log"
    report = harness.run_suite("killed", *harness.faulty_options, PLANTED_LOG=str(log_path))
    executed_models = [
        Path(line).stem for line in log_path.read_text().splitlines() if Path(line).stem in harness.expected_bugs
    ]
    uninterrupted_report = harness.run_suite("plain", *harness.faulty_options, "--reuse")
    reports_match = normalise_report(report) == normalise_report(uninterrupted_report)
    print(
        f"  killed after {len(stored_models)}; then ran {len(executed_models)}, "
        f"of which {len(stored_models & set(executed_models))} again; same: {reports_match}"
    )
    return (
        reports_match
        and 0 < len(stored_models) < len(harness.expected_bugs)
        and sorted(executed_models) == sorted(harness.expected_bugs.keys() - stored_models)
    )


@contextlib.contextmanager
def start_dask_cluster(python_executable: str, directory: Path) -> Iterator[tuple[str, list[subprocess.Popen[bytes]]]]:
    def start_dask_process(*dask_arguments: Any) -> subprocess.Popen[bytes]:
        common_options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [
            python_executable,
            "-m",
            "dask",
            *dask_arguments,
            *common_options,
            "--scheduler-file",
            directory / "scheduler.json",
        ]
        return subprocess.Popen(command, stderr=subprocess.DEVNULL, cwd=directory)

    processes = [
        start_dask_process("scheduler", "--port", "0"),
        *(start_dask_process("worker", "--nthreads", "1", "--no-nanny") for _ in range(2)),
    ]
    try:
        while not (directory / "scheduler.json").exists():
            if processes[0].poll() is not None:
                sys.exit(f"{python_executable} cannot start Dask; install `distributed`")
            time.sleep(0.1)
        time.sleep(0.1)
        yield json.loads((directory / "scheduler.json").read_text())["address"], processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def check_dask(harness: SuiteHarness) -> bool:
    local_report = normalise_report(harness.run_suite("plain", *harness.faulty_options, "--reuse"))
    with start_dask_cluster(sys.executable, harness.directory) as (address, workers):
        distributed_report = harness.run_suite("dask", *harness.faulty_options, "--scheduler", address)
        process = harness.start_suite("dask-killed", *harness.faulty_options, "--scheduler", address)
        harness.wait_until_half_complete("dask-killed", process)
        workers[0].kill()
        completed_count = len(harness.list_stored_models("dask-killed"))
        reports_match = [
            normalise_report(report) == local_report
            for report in (distributed_report, harness.wait_for_report(process))
        ]
    print(
        f"  same report on two workers: {reports_match[0]}; "
        f"with one killed after {completed_count} models: {reports_match[1]}"
    )
    return all(reports_match) and completed_count < len(harness.expected_bugs)


def check_notes(harness: SuiteHarness) -> bool:
    report = harness.run_suite("unused", harness.arguments.notes)
    lines = [line for line in harness.arguments.notes.read_text().splitlines() if "matching values" in line]
    reported_lines = [
        f"{model['name']}/inference_comparison.log:{model['matching']['line']}" for model in report["models"]
    ]
    passed_lines = [model["matching"]["line"] for model in report["models"] if model["passed"]]
    print(
        f"  {len(reported_lines)} rows in {len(report['groups'])} groups; "
        f"{len(set(reported_lines) & set(lines))} lines as written"
    )
    print("  not failures:", *passed_lines)
    return sorted(reported_lines) == sorted(lines) and len(passed_lines) == sum(
        line.endswith("= 100.0%") for line in lines
    )


def get_memory_usage(pid: int) -> tuple[int, int]:
    """Returns the peak RSS of `pid` and the current anonymous RSS of its process tree, in KiB."""
    with contextlib.suppress(OSError, KeyError):
        status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
        child_pids = [
            int(child_pid)
            for file in Path(f"/proc/{pid}/task").glob("*/children")
            for child_pid in file.read_text().split()
        ]
        anonymous_rss = int(status["RssAnon"].split()[0])
        return int(status["VmHWM"].split()[0]), anonymous_rss + sum(
            get_memory_usage(child_pid)[1] for child_pid in child_pids
        )
    return 0, 0


def check_overhead(harness: SuiteHarness) -> bool:
    job_count, overhead_seconds, peak_memory = os.cpu_count() or 1, [], []
    for model_count in (200, 2000):
        write_models(harness.directory / f"many-{model_count}", model_count, harness.arguments.seed)
        options = [harness.directory / f"many-{model_count}", "--runtime", "onnxruntime:threads=1", "--jobs", job_count]
        start_time, memory_samples = time.perf_counter(), []
        process = harness.start_suite(f"store-{model_count}", *options)
        while process.poll() is None:
            memory_samples.append(get_memory_usage(process.pid))
            time.sleep(0.02)
        seconds = time.perf_counter() - start_time
        report = harness.wait_for_report(process)
        analysis_seconds = sum(model["analysis_seconds"] for model in report["models"]) / model_count
        overhead_seconds.append(seconds * job_count / model_count - analysis_seconds)
        peak_memory.append(max(process_tree_rss for _, process_tree_rss in memory_samples))
        start_time = time.perf_counter()
        reused_report = harness.run_suite(f"store-{model_count}", *options, "--reuse")
        reused_count = sum(model["reused"] for model in reused_report["models"])
        print(
            f"  {model_count} models, {job_count} parallel jobs: {seconds:.1f} s; "
            f"each {analysis_seconds * 1e3:.1f} ms of analysis and runtime, "
            f"and {overhead_seconds[-1] * 1e3:.1f} ms of overhead\n"
            f"    {max(memory_samples)[0] / 1024:.0f} MiB in the main process, "
            f"{peak_memory[-1] / 1024:.0f} MiB in total; "
            f"{reused_count} reused in {time.perf_counter() - start_time:.2f} s"
        )
        if not all(model["passed"] for model in report["models"]):
            return False
    return overhead_seconds[-1] < 0.05 and peak_memory[-1] < 1.15 * peak_memory[0]


def check_backend(harness: SuiteHarness) -> bool:
    """Prints the largest groups without validating them, because attributing each bug requires manual review."""
    arguments, data_directory = harness.arguments, Path(onnx.__file__).parent / "backend/test/data"
    link_directory = (arguments.keep or harness.directory) / "backend"
    for name in BACKEND_TEST_DIRECTORIES:
        tests = sorted((data_directory / name).iterdir())
        if name == "node" and arguments.sample:
            tests = random.Random(arguments.seed).sample(tests, arguments.sample)
        (link_directory / name).mkdir(parents=True, exist_ok=True)
        for test in tests:
            with contextlib.suppress(FileExistsError):
                (link_directory / name / test.name).symlink_to(test)
    report = harness.run_suite(
        str(link_directory.with_name("backend-store")),
        link_directory,
        "--runtime",
        arguments.runtime,
        "-j",
        arguments.jobs,
        "--reuse",
    )
    verdicts = [model["verdict"] for model in report["models"]]
    print(
        f"  {report['runtimes']}:",
        ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in sorted(set(verdicts))),
    )
    for group in report["groups"][:5]:
        print(f"  {group['summary']}", *group["evidence"], sep="\n      ")
    return len(verdicts) == len(list(link_directory.glob("*/*/model.onnx")))


def get_check_name(check: Callable[[SuiteHarness], bool]) -> str:
    return check.__name__.removeprefix("check_")


def main() -> None:
    checks: list[Callable[[SuiteHarness], bool]] = [
        check_planted,
        check_resume,
        check_dask,
        check_notes,
        check_overhead,
        check_backend,
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    add_tool_option(parser)
    parser.add_argument("--only", nargs="+", choices=[get_check_name(check) for check in checks])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--notes", type=Path, metavar="FILE", help="log lines with grep's file prefixes; required for the notes check"
    )
    parser.add_argument("--runtime", default="onnxruntime", help="runtime for ONNX's backend tests")
    parser.add_argument("--jobs", type=int, default=0, metavar="N", help="job count for ONNX's backend tests")
    parser.add_argument("--sample", type=int, metavar="N", help="run a random sample of N ONNX node tests")
    parser.add_argument(
        "--keep",
        type=lambda text: Path(text).resolve(),
        metavar="DIR",
        help="directory for the backend tests' result store",
    )
    arguments = parser.parse_args()
    results = []
    with tempfile.TemporaryDirectory() as directory:
        harness = SuiteHarness(arguments, Path(directory))
        for check in checks:
            if get_check_name(check) in (arguments.only or [get_check_name(check)]) and (
                check is not check_notes or arguments.notes
            ):
                print(get_check_name(check), flush=True)
                results.append(check(harness))
                print("  passed" if results[-1] else "  FAILED", flush=True)
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
