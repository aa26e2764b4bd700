"""IREE and OpenVINO, which tools/test_runtimes.sh installs."""

import os

import pytest
from support.adapters import FAULTY_ADAPTER, check_with_runtime, run_reproducer
from support.assertions import Containing, DiagnosticPattern
from support.element_types import FLOAT8_TYPES, NUMPY_TYPES, assert_types_round_trip
from support.harness import ROOT, run_for_report, run_tensorblame, save_model
from support.model_cache import write_cached_model
from support.models import build_mlp, parse_model

PYTHON = os.environ.get("RUNTIMES_PYTHON", str(ROOT / "build/runtimes/bin/python"))
RUNTIMES = {"iree": "", "openvino": "precision=f32"}


@pytest.mark.parametrize("name", RUNTIMES)
def test_correct_model_with_old_opset_passes(name, tmp_path):
    report = check_with_runtime(tmp_path, build_mlp(opset=11), f"{name}:{RUNTIMES[name]}", python=PYTHON)
    assert report["status"] == 0
    assert name in report["text"]


@pytest.mark.parametrize("name", RUNTIMES)
def test_injected_fault_is_localised_and_reproduced(name, tmp_path):
    runtime = f"{FAULTY_ADAPTER}:node=squash,on={name},{RUNTIMES[name]}"
    report = check_with_runtime(tmp_path, build_mlp(), runtime, "--repro", tmp_path, python=PYTHON)
    assert [finding["nodes"] for finding in report["findings"]] == [["squash"]]
    process_result = run_reproducer(tmp_path / "finding-1", PYTHON)
    assert process_result.returncode == 1, process_result.stderr
    assert "is wrong" in process_result.stdout


def test_dtypes_round_trip_through_iree(tmp_path):
    identity_types = ["INT16", "UINT16", "UINT32", "UINT64", *FLOAT8_TYPES]
    cast_types = [name for name in [*NUMPY_TYPES, "BFLOAT16"] if name not in identity_types]
    assert_types_round_trip(tmp_path, "iree", cast_types, identity_types, python=PYTHON)


def test_dtypes_round_trip_through_openvino(tmp_path):
    type_names = [*NUMPY_TYPES, "BFLOAT16", "FLOAT8E4M3FN", "FLOAT8E5M2", "FLOAT8E8M0", "FLOAT4E2M1", "INT4", "UINT4"]
    # The CPU device computes wider integers in int32.
    assert_types_round_trip(
        tmp_path, "openvino:precision=FP32", type_names, opset=25, max_magnitude=2**30, python=PYTHON
    )


def test_type_that_adapter_cannot_pass_is_not_runtime_error(tmp_path):
    model = parse_model("g (float[2] x) => (int4[2] y) { y = Cast <to = 22> (x) }", opset=21)
    report = check_with_runtime(tmp_path, model, "iree", python=PYTHON)
    assert report["diagnostics"]["unchecked"] == [
        DiagnosticPattern("unsupported", message=Containing("adapter", "4-bit"))
    ]


def test_openvino_renamed_ports_are_matched(tmp_path):
    model = parse_model("""g (float[2] a, float[2] unused, float[2] b) => (float[2] y, float[2] z) {
        p = Dropout (a) q = Dropout (b) y = Sub (p, q) z = Identity (y) }""")
    report = check_with_runtime(tmp_path, model, "openvino:device=AUTO:CPU,-GPU,precision=f32", python=PYTHON)
    assert (report["status"], report["unchecked_nodes"]) == (0, 0), report["text"]


@pytest.mark.parametrize("name", RUNTIMES)
def test_linked_external_data_reaches_runtime(name, tmp_path):
    model = write_cached_model(tmp_path, build_mlp(width=64, opset=11))
    report = run_for_report(
        tmp_path, "check", model, "--shape", "batch=1", "--runtime", f"{name}:{RUNTIMES[name]}", "--python", PYTHON
    )
    assert (report["status"], report["unchecked_nodes"]) == (0, 0), report["text"]


@pytest.mark.parametrize("runtime", ["iree:nonsense=1", "openvino:device=nonsense"])
def test_invalid_option_is_usage_error(runtime, tmp_path):
    process_result = run_tensorblame(
        "check", save_model(tmp_path, "model.onnx", build_mlp()), "--runtime", runtime, "--python", PYTHON
    )
    assert process_result.returncode == 2
    assert "nonsense" in process_result.stderr


def test_openvino_loads_no_telemetry(tmp_path):
    (tmp_path / "spy.py").write_text(
        "import sys\n"
        "from openvino_adapter import Adapter\n"
        "assert not [name for name in sys.modules if 'telemetry' in name]\n"
    )
    assert (
        check_with_runtime(tmp_path, build_mlp(), f"{tmp_path / 'spy.py'}:precision=f32", python=PYTHON)["status"] == 0
    )
