"""Writes runtime adapters, and runs `check` and reproducers with them."""

import subprocess
import sys
import textwrap

from support.harness import ROOT, run_for_report, save_model

FAULTY_ADAPTER = ROOT / "examples/faulty_adapter.py"


def write_wrapper_adapter(directory, body):
    """Writes an adapter that runs `body` before ONNX Runtime. `body` may use `model`, `inputs` and `types`."""
    (directory / "wrapper.py").write_text(
        "import os, pathlib, signal, subprocess, sys, time, onnx, onnxruntime_adapter\n"
        f"DIRECTORY = pathlib.Path({str(directory)!r})\n"
        "class Adapter(onnxruntime_adapter.Adapter):\n"
        "    def run(self, model, inputs, outputs):\n"
        "        types = [node.op_type for node in onnx.load(model, load_external_data=False).graph.node]\n"
        f"{textwrap.indent(textwrap.dedent(body), ' ' * 8)}\n"
        "        return super().run(model, inputs, outputs)\n"
    )
    return directory / "wrapper.py"


def check_with_runtime(directory, model, runtime, *options, python=sys.executable, **process_options):
    path = save_model(directory, "model.onnx", model)
    return run_for_report(
        directory, "check", path, "--runtime", runtime, "--python", python, *options, **process_options
    )


def run_reproducer(directory, python=sys.executable):
    return subprocess.run(
        [python, directory / "reproduce.py"], capture_output=True, text=True, timeout=120, check=False
    )
