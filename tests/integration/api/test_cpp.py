"""The installed C++ library."""

import subprocess

from support.harness import ROOT

MODELS = [ROOT / "demo/reference.onnx", ROOT / "demo/candidate.onnx"]


def test_cpp_example_builds_against_installed_library(tmp_path):
    prefix, build = tmp_path / "prefix", tmp_path / "build"
    subprocess.run(["cmake", "--install", ROOT / "build/dev", "--prefix", prefix], check=True)
    subprocess.run(
        ["cmake", "-GNinja", ROOT / "examples/cpp", "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}"], check=True
    )
    subprocess.run(["cmake", "--build", build], check=True)

    def run_example(*models):
        return subprocess.run([build / "same_model", *models], capture_output=True, text=True, check=False)

    faulty, missing = run_example(*MODELS), run_example(MODELS[0], tmp_path / "missing.onnx")
    assert (faulty.returncode, missing.returncode, run_example(MODELS[0], MODELS[0]).returncode) == (1, 2, 0)
    assert faulty.stdout.startswith("node_softmax: The reference applies a mask")
    assert "missing.onnx: cannot open" in missing.stderr
