"""Runs `check` on LiteRT."""

from .assertions import assert_no_diagnostic
from .checks import make_runtime_options
from .harness import run_for_report
from .tflite_files import save_tflite

KERNEL_SETS = ("reference", "builtin", "xnnpack")


def assert_runtime_agrees(directory, builder, outputs, kernels):
    path = save_tflite(directory / "model.tflite", builder.build_model(*outputs))
    runtime_options = make_runtime_options(f"litert:kernels={kernels}")
    report = run_for_report(directory, "check", path, *runtime_options, inputs=builder.get_input_values())
    assert [finding for finding in report["findings"] if finding["cause"] != "precision"] == [], report["text"]
    assert report["diagnostics"]["unchecked"] == [], report["text"]
    assert_no_diagnostic(report["diagnostics"], "negligible_runtime_fault")
    assert_no_diagnostic(report["diagnostics"], "fault_caused_by_capture")
