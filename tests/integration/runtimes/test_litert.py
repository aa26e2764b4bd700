"""`check`, `ops` and `suite` with the litert adapter."""

import sys

import numpy as np
import pytest
from support.adapters import run_reproducer
from support.assertions import get_single_defect
from support.harness import run_for_report
from support.suites import run_suite
from support.tflite_files import TfliteBuilder, save_tflite
from support.tflite_models import build_tflite_conversion

FAULTY_ADAPTER = """
import pathlib, tempfile, flatbuffers, litert_adapter
from ai_edge_litert import schema_py_generated as schema

class Adapter(litert_adapter.Adapter):
    def run(self, model, inputs, outputs):
        tables = schema.ModelT.InitFromPackedBuf(pathlib.Path(model).read_bytes())
        for code in tables.operatorCodes:
            if code.builtinCode == schema.BuiltinOperator.MAX_POOL_2D:
                code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.AVERAGE_POOL_2D
        builder = flatbuffers.Builder()
        builder.Finish(tables.Pack(builder), file_identifier=b"TFL3")
        with tempfile.NamedTemporaryFile(suffix=".tflite") as file:
            pathlib.Path(file.name).write_bytes(builder.Output())
            return super().run(file.name, inputs, outputs)
"""

# Like the GPU accelerator, this does not write a padding whose only consumer is a convolution.
MERGING_ADAPTER = """
import litert_adapter
from ai_edge_litert.interpreter import Interpreter

class Adapter(litert_adapter.Adapter):
    def run(self, model, inputs, outputs):
        results, interpreter = super().run(model, inputs, outputs), Interpreter(model)
        operators, names = interpreter._get_ops_details(), [t["name"] for t in interpreter.get_tensor_details()]
        for index in (operator["outputs"][0] for operator in operators if operator["op_name"] == "PAD"):
            consumers = [operator["op_name"] for operator in operators if index in operator["inputs"]]
            if consumers == ["CONV_2D"] and names[index] in results:
                results[names[index]] *= 0
        return results
"""


def write_faulty_adapter(directory):
    """Returns the options for a runtime whose MAX_POOL_2D averages."""
    (directory / "faulty.py").write_text(FAULTY_ADAPTER)
    return ["--runtime", directory / "faulty.py", "--python", sys.executable]


@pytest.mark.parametrize("mode", ["float", "int8"])
def test_kernel_fault_is_located_and_reproduced(mode, tmp_path):
    path = save_tflite(tmp_path / "model.tflite", build_tflite_conversion(mode))
    report = run_for_report(tmp_path, "check", path, *write_faulty_adapter(tmp_path), "--repro", tmp_path / "bug")
    finding = get_single_defect(report)
    assert (finding["cause"], finding["nodes"]) == ("runtime", ["pooled"])
    assert (tmp_path / "bug/finding-1/model.tflite").exists()
    process_result = run_reproducer(tmp_path / "bug/finding-1")
    assert (process_result.returncode, "Traceback" in process_result.stderr) == (1, False), process_result.stderr


def test_padding_that_the_runtime_merges_is_observed(tmp_path):
    builder, rng = TfliteBuilder(), np.random.default_rng(0)
    x = builder.add_input("x", rng.normal(size=(1, 6, 6, 4)).astype(np.float32))
    padded = builder.add("PAD", x, [[0, 0], [1, 1], [1, 1], [0, 0]])
    y = builder.add("CONV_2D", padded, rng.normal(size=(4, 3, 3, 4)), np.zeros(4), stride_w=1, stride_h=1)
    path = save_tflite(tmp_path / "model.tflite", builder.build_model(y))
    (tmp_path / "merging.py").write_text(MERGING_ADAPTER)
    report = run_for_report(tmp_path, "check", path, "--runtime", tmp_path / "merging.py", "--python", sys.executable)
    assert (report["status"], report["checked_nodes"]) == (0, 2), report["text"]


def test_ops_and_suite_report_faulty_operator(tmp_path):
    (tmp_path / "models").mkdir()
    path = save_tflite(tmp_path / "models/model.tflite", build_tflite_conversion())
    assert run_for_report(tmp_path, "ops", path, "--runtime", "litert", "--python", sys.executable)["status"] == 0
    assert run_for_report(tmp_path, "ops", path, *write_faulty_adapter(tmp_path))["status"] == 1
    (group,) = run_suite(tmp_path, tmp_path / "models", *write_faulty_adapter(tmp_path))["groups"]
    assert group["summary"].startswith("MAX_POOL_2D")
