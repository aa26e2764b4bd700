"""`suite --scheduler`, on a scheduler and two workers that these tests start on loopback."""

import json
import os
import subprocess
import sys

import pytest
from support.harness import ROOT, run_tensorblame, wait_until
from support.suites import (
    build_chain,
    consume_run_log,
    get_groups,
    make_title_pattern,
    run_suite,
    start_suite,
    strip_volatile_fields,
    write_faulty_adapter,
    write_models,
)

PYTHON = os.environ.get("RUNTIMES_PYTHON", str(ROOT / "build/runtimes/bin/python"))

# The first run of m3 records its Dask worker's name, then blocks until that worker is killed.
BLOCKING_ADAPTER_BODY = """
if name == "m3" and (DIRECTORY / "hold").exists():
    (DIRECTORY / "hold").write_text(os.environ["WORKER"])
    (DIRECTORY / "hold").rename(DIRECTORY / "held")
    time.sleep(1000)
"""


@pytest.fixture
def cluster(tmp_path):
    file = tmp_path / "scheduler.json"
    common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file]

    def start_process(*arguments, **environment):
        return subprocess.Popen([PYTHON, "-m", "dask", *arguments, *common], cwd=tmp_path, env=os.environ | environment)

    scheduler = start_process("scheduler", "--port", "0")
    workers = {name: start_process("worker", "--nthreads", "1", "--no-nanny", WORKER=name) for name in "ab"}
    try:
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        yield json.loads(file.read_text())["address"], workers
    finally:
        for process in (scheduler, *workers.values()):
            process.kill()
            process.wait()


def test_cluster_report_matches_local_after_worker_failure(cluster, tmp_path):
    address, workers = cluster
    models = write_models(
        tmp_path, **{f"m{n}": build_chain("Sin", f"LeakyRelu <alpha = {n / 4 + 0.1}>") for n in range(8)}
    )
    _, runtime, *_ = write_faulty_adapter(tmp_path, BLOCKING_ADAPTER_BODY)
    arguments = [models, "--runtime", f"{runtime},python={sys.executable}", "--python", PYTHON]
    local = run_suite(tmp_path, *arguments)
    assert get_groups(local) == [
        (
            make_title_pattern("group_wrong_result", op_type="LeakyRelu", conditions=["alpha>1"]),
            ["m4", "m5", "m6", "m7"],
        )
    ]
    names = consume_run_log(tmp_path)

    arguments += ["--scheduler", address]
    assert strip_volatile_fields(run_suite(tmp_path, *arguments, store="shared")) == strip_volatile_fields(local)
    reused_report = run_suite(tmp_path, *arguments, "--reuse", store="shared")
    assert {model["reused"] for model in reused_report["models"]} == {True}
    assert consume_run_log(tmp_path) == names

    (tmp_path / "hold").touch()
    process = start_suite(tmp_path, *arguments, store="killed")
    wait_until((tmp_path / "held").exists)
    workers[(tmp_path / "held").read_text()].kill()
    assert process.wait(120) == 1
    assert strip_volatile_fields(json.loads((tmp_path / "report.json").read_text())) == strip_volatile_fields(local)
    assert consume_run_log(tmp_path) == sorted([*names, "m3"])

    manifest = tmp_path / "manifest.json"
    entries = [
        {"model": str(models / "m0.onnx"), "runtime": "onnxruntime:python=/no/python"},
        {"model": str(models / "m1.onnx")},
    ]
    manifest.write_text(json.dumps({"models": entries}))
    partial_report = run_suite(tmp_path, manifest, *arguments[1:], store="partial")
    assert partial_report["status"] == 3
    assert [model["verdict"] == "inconclusive" for model in partial_report["models"]] == [True, False]
    assert "cannot start /no/python" in partial_report["text"]

    process_result = run_tensorblame(
        "suite", *arguments[:2], "onnxruntime:python=/no/python", *arguments[3:], "--store", tmp_path / "bad"
    )
    assert process_result.returncode == 2
    assert "cannot start /no/python" in process_result.stderr
