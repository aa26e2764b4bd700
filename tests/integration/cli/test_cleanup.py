"""After a write failure or a signal, no partial file, temporary file or subprocess remains."""

import contextlib
import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.adapters import write_wrapper_adapter
from support.harness import EXECUTABLE, run_tensorblame, save_model, wait_until
from support.models import build_long_running_model, build_mlp
from support.reports import build_overflowing_model

BLOCKING_ADAPTER_BODY = """
    helper = subprocess.Popen(["sleep", "600"])
    (DIRECTORY / "stuck").touch()
    helper.wait()
"""


@pytest.fixture
def work_directory(tmp_path):
    """The working directory. Its `temporary` subdirectory is used as TMPDIR."""
    directory = tmp_path / "work"
    (directory / "temporary").mkdir(parents=True)
    onnx.save(build_mlp(width=64), directory / "a.onnx", save_as_external_data=True, location="a.data")
    faulty = build_mlp(width=64)
    faulty.graph.node[1].op_type = "Erf"
    save_model(directory, "b.onnx", faulty)
    save_model(directory, "wide.onnx", build_overflowing_model(np.float32))
    np.savez(directory / "x.npz", x=np.ones(4))
    (directory / "pair.json").write_text(json.dumps([{"reference": "a.onnx", "candidate": "b.onnx"}]))
    for existing_name in "out.npz", "out.onnx", "out.onnx.data", "out.json", "out.html":
        (directory / existing_name).write_text("old")
    return directory


def snapshot_files(directory):
    """Returns contents by path, including staging directories and excluding complete store records."""
    paths = [path for path in directory.rglob("*") if path.is_file() or "tensorblame-" in path.name]
    complete_records = [
        path
        for path in paths
        if path.name in ("result.json", "tensorblame-store.json") and json.loads(path.read_text())
    ]
    return {path: path.is_file() and path.read_bytes() for path in paths if path not in complete_records}


def find_processes(directory):
    process_links = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        with contextlib.suppress(OSError):
            process_links += [link] if link.readlink() == directory else []
    return process_links


def make_process_options(directory):
    return {
        "cwd": directory,
        "env": os.environ | {"TMPDIR": str(directory / "temporary"), "PYTHONDONTWRITEBYTECODE": "1"},
    }


def assert_no_files_or_processes_remain(directory, initial_files):
    wait_until(lambda: not find_processes(directory))
    assert snapshot_files(directory) == initial_files


@pytest.mark.parametrize(
    ("command_line", "max_file_size"),
    [
        *[(f"run a.onnx -o out.{kind}", 100) for kind in ("npz", "npy", "safetensors", "json", "pb", "bin")],
        ("inspect a.onnx --json out.json", 100),
        ("compare x.npz x.npz --json out.json", 100),
        ("diff a.onnx b.onnx --json out.json --html out.html", 100_000),  # only out.html exceeds the limit
        ("diff a.onnx b.onnx --repro bugs", 1000),
        ("check a.onnx --markdown out.md", 10),
        ("check a.onnx --runtime onnxruntime --json out.json", 100),
        ("check a.onnx --runtime onnxruntime --shape batch=400 --python PYTHON", 50_000),
        ("ops a.onnx --csv out.csv", 10),
        ("fix wide.onnx -o out.onnx", 100),
        ("rewrite a.onnx --rule Tanh(x)=>Erf(x) -o out.onnx", 20_000),
        ("suite pair.json --store store --json out.json", 10),
        ("suite pair.json --store store --json out.json", 1000),
        ("report report.json --html out.html", 100),
        ("demo", 100),
        ("demo --keep kept", 100),
    ],
)
def test_write_failure_leaves_no_files_or_processes(work_directory, command_line, max_file_size):
    run_tensorblame("inspect", "a.onnx", "--json", "report.json", cwd=work_directory)
    initial_files = snapshot_files(work_directory)
    process_result = run_tensorblame(
        *command_line.replace("PYTHON", sys.executable).split(),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, max_file_size)),
        **make_process_options(work_directory),
    )
    assert process_result.returncode == 2, process_result.stderr
    assert "cannot write" in process_result.stderr
    assert ".tensorblame-" not in process_result.stderr
    assert_no_files_or_processes_remain(work_directory, initial_files)


def interrupt_and_verify(directory, arguments, has_started, signal_number=signal.SIGINT):
    initial_files = snapshot_files(directory)
    with subprocess.Popen(
        [EXECUTABLE, *arguments, "--threads", "1"],
        preexec_fn=lambda: signal.signal(signal_number, signal.SIG_DFL),  # background jobs inherit SIG_IGN
        **make_process_options(directory),
    ) as process:
        try:
            wait_until(lambda: process.poll() is not None or has_started())
        finally:
            process.send_signal(signal_number)
    assert process.returncode == -signal_number
    assert_no_files_or_processes_remain(directory, initial_files)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    ("command_line", "staging_pattern"),
    [
        ("run endless.onnx -o out.npz", ".*/out.npz"),
        ("diff endless.onnx endless.onnx --json out.json --repro bugs", ".tensorblame-*"),
        ("check endless.onnx --html out.html", ".tensorblame-*"),
        ("fix endless.onnx -o out.onnx", ".tensorblame-*"),
        ("rewrite endless.onnx --rule MatMul(a,b)=>MatMul(b,a) -o out.onnx", ".*/out.onnx"),
        ("suite endless.onnx --store store --json out.json", "temporary/*"),
    ],
)
def test_signal_during_analysis_leaves_no_files_or_processes(
    work_directory, command_line, staging_pattern, signal_number
):
    save_model(work_directory, "endless.onnx", build_long_running_model())
    interrupt_and_verify(
        work_directory, command_line.split(), lambda: any(work_directory.glob(staging_pattern)), signal_number
    )


@pytest.mark.parametrize(
    "command_line",
    ["diff a.onnx b.onnx", "ops a.onnx", "suite a.onnx --store store", "suite a.onnx --store store --no-fork"],
)
def test_signal_during_runtime_call_leaves_no_files_or_processes(work_directory, command_line):
    options = (
        "--runtime",
        write_wrapper_adapter(work_directory.parent, BLOCKING_ADAPTER_BODY),
        "--python",
        sys.executable,
        "--repro",
        "bugs",
    )
    interrupt_and_verify(
        work_directory,
        [*command_line.split(), *options, "--json", "out.json"],
        (work_directory.parent / "stuck").exists,
    )
