"""`check --runtime`: fault localisation in a runtime, and reproducers."""

import textwrap

import numpy as np
import onnx
import pytest
from support.adapters import run_reproducer
from support.assertions import (
    Containing,
    DiagnosticPattern,
    assert_has_diagnostic,
    assert_has_match,
    get_single_finding,
)
from support.checks import MATRIX_INPUTS, RNG, WEIGHTS, build_layers, make_runtime_options, run_check
from support.harness import run_for_report, save_model
from support.networks import TOKENS, Builder, build_transformer


def test_few_elements_outside_default_tolerance_are_rounding(tmp_path):
    builder = Builder()
    model = builder.model(
        y=builder.MatMul(builder.MatMul(builder.input("x", [4000, 64]), 1e3 * WEIGHTS[0]), 1e3 * WEIGHTS[1])
    )
    report = run_check(tmp_path, model, {"x": RNG.normal(size=(4000, 64)).astype(np.float32)}, *make_runtime_options())
    (output,) = report["outputs"]
    assert 0 < output["count"] - output["matching"] < output["count"] / 50
    assert (report["verdict"], report["status"]) == ("rounding", 0), report["text"]
    assert output["needed_tolerance"] > 1e-3


def write_graph_editing_adapter(directory, body):
    """Writes an ONNX Runtime adapter that first runs `body` to edit `graph` or `nodes`. Returns its options."""
    header = """
        import os, time
        import onnx
        from onnxruntime_adapter import Adapter as Base

        class Adapter(Base):
            def run(self, path, inputs, outputs):
                model = onnx.load(path)
                graph, nodes = model.graph, {node.name: node for node in model.graph.node}
        BODY
                return super().run(model.SerializeToString(), inputs, outputs)
    """
    (directory / "device.py").write_text(textwrap.dedent(header).replace("BODY", textwrap.indent(body, " " * 8)))
    return make_runtime_options(directory / "device.py")


WRONG_KERNEL = 'if "activation3" in nodes: nodes["activation3"].op_type = "Softsign"'
WRONG_FUSION = """
if {"product3", "activation3"} <= nodes.keys() and "product3:0" not in outputs:
    nodes["activation3"].op_type = "Softsign"
"""


@pytest.mark.parametrize(
    ("body", "nodes", "expected_summary"),
    [
        (WRONG_KERNEL, ["activation3"], DiagnosticPattern("incorrect_kernel", op_type="Tanh")),
        (WRONG_FUSION, ["product3", "activation3"], DiagnosticPattern("fusion_fault", node_count=2)),
        (
            'if "product4" in nodes: os.abort()',
            ["product4"],
            DiagnosticPattern("runtime_crash", scope=[DiagnosticPattern("node_scope", node="product4")]),
        ),
    ],
)
def test_runtime_fault_is_localised_and_reproduced(tmp_path, body, nodes, expected_summary):
    finding = get_single_finding(
        run_check(
            tmp_path,
            build_layers(),
            MATRIX_INPUTS,
            *write_graph_editing_adapter(tmp_path, body),
            "--repro",
            tmp_path / "bug",
        )
    )
    assert finding["cause"] == "runtime"
    assert finding["nodes"] == nodes
    assert_has_match(finding["diagnostics"]["summary"], expected_summary)
    reproducer_model = onnx.load(tmp_path / "bug/finding-1/model.onnx")
    onnx.checker.check_model(reproducer_model, full_check=True)
    assert [node.name for node in reproducer_model.graph.node] == nodes
    assert run_reproducer(tmp_path / "bug/finding-1").returncode == 1


def test_runtime_error_is_localised_and_inconclusive(tmp_path):
    report = run_check(
        tmp_path,
        build_layers(),
        MATRIX_INPUTS,
        *write_graph_editing_adapter(tmp_path, 'if "product2" in nodes: raise ValueError("no way")'),
    )
    assert report["verdict"] == "inconclusive"
    assert_has_diagnostic(
        report["diagnostics"]["unchecked"][0],
        "runtime_error",
        scope=[DiagnosticPattern("node_scope", node="product2")],
        message=Containing("no way"),
    )


def test_fault_caused_by_instrumentation_is_note(tmp_path):
    body = 'if "product3:0" in outputs: nodes["activation3"].op_type = "Softsign"'
    report = run_check(tmp_path, build_layers(), MATRIX_INPUTS, *write_graph_editing_adapter(tmp_path, body))
    assert report["verdict"] == "rounding"
    assert_has_diagnostic(report["diagnostics"]["notes"][0], "fault_caused_by_capture", node="activation3")


def test_unsupported_operator_uses_runtime_value_and_is_unchecked(tmp_path):
    model = build_layers()
    node = next(node for node in model.graph.node if node.name == "activation2")
    node.op_type, node.domain = "Mystery", "example"
    model.opset_import.append(onnx.helper.make_opsetid("example", 1))
    implement_custom_op = (
        'if "activation2" in nodes: nodes["activation2"].op_type, nodes["activation2"].domain = "Sin", ""\n'
    )
    report = run_check(tmp_path, model, MATRIX_INPUTS, *write_graph_editing_adapter(tmp_path, implement_custom_op))
    assert (report["verdict"], report["checked_nodes"], report["unchecked_nodes"]) == ("inconclusive", 12, 1)
    assert get_single_finding(
        run_check(
            tmp_path, model, MATRIX_INPUTS, *write_graph_editing_adapter(tmp_path, implement_custom_op + WRONG_KERNEL)
        )
    )["nodes"] == ["activation3"]


@pytest.mark.parametrize("option", ["--runtime", "--reference-runtime"])
def test_diff_verifies_runtime_of_either_model(tmp_path, option):
    path = save_model(tmp_path, "model.onnx", build_layers())
    report = run_for_report(
        tmp_path,
        "diff",
        path,
        path,
        option,
        *write_graph_editing_adapter(tmp_path, WRONG_KERNEL)[1:],
        inputs=MATRIX_INPUTS,
    )
    finding = get_single_finding(report)
    assert (finding["nodes"], finding["in_reference"]) == (["activation3"], option != "--runtime")
    assert report["outputs"][0]["relative_error"] == pytest.approx(finding["damage"], rel=0.3)


@pytest.mark.parametrize(
    ("reference", "candidate", "inputs"),
    [
        (build_transformer(decomposed=True), build_transformer(faults=[("axis", 1)]), TOKENS),
        (build_layers("Relu", gain=20), build_layers("Relu", np.float16, gain=20), MATRIX_INPUTS),
    ],
    ids=["graph", "overflow"],
)
def test_reproducer_demonstrates_model_fault(tmp_path, reference, candidate, inputs):
    paths = save_model(tmp_path, "reference.onnx", reference), save_model(tmp_path, "candidate.onnx", candidate)
    report = run_for_report(tmp_path, "diff", *paths, "--repro", tmp_path / "bug", inputs=inputs)
    reproducer_model = onnx.load(tmp_path / "bug/finding-1/model.onnx")
    assert [node.name for node in reproducer_model.graph.node] == report["findings"][0]["nodes"]
    assert run_reproducer(tmp_path / "bug/finding-1").returncode == 1


@pytest.mark.parametrize(
    ("body", "x"),
    [
        (lambda builder, x: builder.Sigmoid(builder.Sub(x, 10.0)), MATRIX_INPUTS["x"]),
        (lambda builder, x: builder.GlobalAveragePool(x), np.full((1, 2, 512, 512), 0.7, np.float32)),
        (lambda builder, x: builder.TopK(x, [20], sorted=0, outputs=2)[0], MATRIX_INPUTS["x"]),
    ],
    ids=["tail of a sigmoid", "long sum", "unsorted"],
)
def test_worst_case_error_of_correct_kernels_passes(tmp_path, body, x):
    builder = Builder()
    report = run_check(
        tmp_path, builder.model(y=body(builder, builder.input("x", x.shape))), {"x": x}, *make_runtime_options()
    )
    assert report["status"] == 0, report["text"]


@pytest.mark.parametrize("amplitude", [0.001, 0.03])
def test_norm_amplifying_summation_error_is_not_defect(tmp_path, amplitude):
    x = (0.7 + amplitude * (RNG.random((1, 2, 1024, 1024)) < 0.1)).astype(np.float32)
    builder = Builder()
    model = builder.model(y=builder.InstanceNormalization(builder.input("x", x.shape), [1.0, 2.0], [0.0, 1.0]))
    report = run_check(tmp_path, model, {"x": x}, *make_runtime_options())
    assert report["verdict"] in ("rounding", "precision"), report["text"]


def test_wrong_fusion_is_detected_under_quantisation_noise(tmp_path):
    builder = Builder()
    x = builder.input("x", [48, 64])
    for index in range(24):
        x = builder.Tanh(builder.MatMul(x, 2 * WEIGHTS[index % 6], name=f"product{index}"), name=f"activation{index}")
        x = builder.DequantizeLinear(builder.QuantizeLinear(x, 0.01, np.int8(0)), 0.01, np.int8(0))
    report = run_check(
        tmp_path, builder.model(y=x), MATRIX_INPUTS, *write_graph_editing_adapter(tmp_path, WRONG_FUSION)
    )
    assert get_single_finding(report)["nodes"] == ["product3", "activation3"]


@pytest.mark.parametrize(
    ("body", "nodes"), [("pass", []), (WRONG_KERNEL, ["activation3"]), (WRONG_FUSION, ["product3"])]
)
def test_large_model_is_captured_in_segments(tmp_path, body, nodes):
    builder = Builder()
    x = first = builder.input("x", [100_000, 64])
    for index, weight in enumerate(WEIGHTS[:5]):
        x = builder.Tanh(builder.MatMul(x, weight, name=f"product{index}"), name=f"activation{index}")
        first = x if index == 0 else first
    report = run_check(
        tmp_path, builder.model(y=builder.Add(x, first)), None, *write_graph_editing_adapter(tmp_path, body)
    )
    assert [finding["nodes"][0] for finding in report["findings"]] == nodes
    assert (report["status"], report["unchecked_nodes"]) == (len(nodes), 0), report["text"]
