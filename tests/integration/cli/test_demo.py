"""`demo` and its bundled models."""

import os
import subprocess
import sys

from support.harness import ROOT, run_tensorblame, snapshot_directory


def test_demo_reports_mask_fault_and_removes_temporary_files(tmp_path):
    process_result = run_tensorblame("demo", env=os.environ | {"TMPDIR": str(tmp_path)})
    assert process_result.returncode == 0
    assert f"$ tensorblame diff {tmp_path}/tensorblame-" in process_result.stdout
    assert '1. graph   Softmax "node_softmax"' in process_result.stdout
    assert "and 2 more locations" in process_result.stdout
    assert "\n2. " not in process_result.stdout
    assert snapshot_directory(tmp_path) == {}


def test_demo_output_equals_diff_of_saved_models(work_directory):
    demo = run_tensorblame("demo", "--keep", "kept", "--json", "-")
    repeated = run_tensorblame("diff", "kept/reference.onnx", "kept/candidate.onnx", "--json", "-")
    assert (demo.returncode, repeated.returncode) == (0, 1)
    assert demo.stdout == repeated.stdout
    assert snapshot_directory(work_directory / "kept") == snapshot_directory(ROOT / "demo")


def test_demo_does_not_overwrite_existing_models(work_directory):
    (work_directory / "reference.onnx").write_text("mine")
    assert run_tensorblame("demo", "--keep", ".").returncode == 2
    assert (work_directory / "reference.onnx").read_text() == "mine"


def test_make_demo_reproduces_committed_models(tmp_path):
    subprocess.run([sys.executable, ROOT / "tools/make_demo.py", tmp_path], check=True)
    assert snapshot_directory(tmp_path) == snapshot_directory(ROOT / "demo")
