"""`ops` on ONNX models, and on operator tables without a runtime. tests/torch covers the torch runtime."""

import csv
import sys
import textwrap

import numpy as np
import pytest
from support.adapters import run_reproducer, write_wrapper_adapter
from support.assertions import Containing, DiagnosticPattern, assert_has_diagnostic, assert_has_match
from support.harness import run_for_report, run_tensorblame, save_model
from support.models import build_mlp, parse_model
from support.networks import build_convnet, build_transformer
from support.operator_tables import OPERATOR_TABLE


def run_ops(directory, model, *options, runtime=None, inputs=None):
    runtime_options = ("--runtime", runtime, "--python", sys.executable) if runtime else ()
    return run_for_report(
        directory, "ops", save_model(directory, "model.onnx", model), *runtime_options, *options, inputs=inputs
    )


def run_ops_on_table(directory, text, *options):
    (directory / "table.md").write_bytes(text.encode())
    return run_for_report(directory, "ops", directory / "table.md", *options)


def group_by_op_type(report, field):
    return {group["op_type"]: [row[field] for row in group["variations"]] for group in report["operators"]}


def get_detail_diagnostics(report, op_type):
    """Returns the `detail` diagnostics of the only signature of `op_type`."""
    (diagnostics,) = group_by_op_type(report, "diagnostics")[op_type]
    return diagnostics["detail"]


def write_corrupting_adapter(directory, op_type, transform):
    """Writes an adapter that replaces the result `y` of each `op_type` node with the expression `transform`."""
    (directory / "corrupting_adapter.py").write_text(
        textwrap.dedent(f"""
        import numpy as np, onnx, onnxruntime_adapter
        class Adapter(onnxruntime_adapter.Adapter):
            def run(self, model, inputs, outputs):
                results = super().run(model, inputs, outputs)
                if [node.op_type for node in onnx.load(model).graph.node] != [{op_type!r}]:
                    return results
                return {{name: np.asarray({transform}).astype(y.dtype) for name, y in results.items()}}
        """)
    )
    return directory / "corrupting_adapter.py"


FLOAT16_MODEL = """g (float16[16, 256] x, float16[256, 32] w) => (float16[32, 16] y) {
    product = MatMul (x, w) squashed = Sigmoid (x) again = MatMul (squashed, w)
    sum = Add (product, again) y = Transpose (sum) }"""


def test_nodes_are_grouped_by_signature(tmp_path):
    report = run_ops(tmp_path, build_mlp(), "--shape", "x=5x8")
    assert group_by_op_type(report, "count") == {"MatMul": [2], "Tanh": [1]}
    assert group_by_op_type(report, "signature")["MatMul"] == ["Tensor<[5, 8]> input0 = ?, Tensor<[8, 8]> input1 = ?"]
    assert (report["simulated"], report["verdict"], report["status"]) == (True, "rounding", 0)
    assert (
        group_by_op_type(report, "isolated")
        == group_by_op_type(report, "status")
        == {"MatMul": ["Unknown"], "Tanh": ["Unknown"]}
    )
    assert "input0 [5, 8], input1 [8, 8]" in report["text"]


def test_declared_precision_is_measured_on_real_activations(tmp_path):
    x = np.linspace(-3, 12, 64).astype(np.float16)
    model = parse_model("g (float16[64] x) => (float16[64] y, float16[64] z) { y = Tanh (x) z = Exp (x) }")
    report = run_ops(tmp_path, model, inputs={"x": x})
    exact = np.tanh(x.astype(np.float64))
    error = np.linalg.norm(exact.astype(np.float16) - exact) / np.linalg.norm(exact)
    assert group_by_op_type(report, "error") == {"Exp": ["inf"], "Tanh": [pytest.approx(error)]}
    assert group_by_op_type(report, "verdict") == {"Exp": ["precision"], "Tanh": ["rounding"]}
    assert run_ops(tmp_path, model, "--random", inputs={"x": x})["verdict"] == "rounding"


@pytest.mark.parametrize("options", [(), ("--random",)])
@pytest.mark.parametrize(
    "build", [build_convnet, build_transformer, lambda: build_transformer(decomposed=True, dtype=np.float16)]
)
def test_correct_runtime_passes(build, options, tmp_path):
    report = run_ops(tmp_path, build(), *options, runtime="onnxruntime")
    assert (report["verdict"], report["status"]) == ("rounding", 0), report["text"]
    assert {status for statuses in group_by_op_type(report, "isolated").values() for status in statuses} == {"Done"}


def test_status_is_derived_from_optimised_graph(tmp_path):
    model = parse_model("""g (float[4, 2] x) => (float[4, 2] y)
        <float[2, 2] w = {1, 2, 3, 4}, float[2] b = {0.3, 0.7}> {
        same = Identity (x) folded = Sqrt (w) product = MatMul (same, folded) sum = Add (product, b)
        y = Relu (sum) }""")
    report = run_ops(tmp_path, model, runtime="onnxruntime")
    fused = {"Add": ["Done"], "MatMul": ["Done"], "Relu": ["Done"]}
    assert group_by_op_type(report, "status") == fused | {"Identity": ["Removed"], "Sqrt": ["Removed"]}
    assert {(group["completed"], group["score"]) for group in report["operators"]} == {("all", 1)}
    assert group_by_op_type(report, "host_copies")["Relu"] == [0]
    unoptimised = run_ops(tmp_path, model, runtime="onnxruntime:optimise=none")
    assert group_by_op_type(unoptimised, "status") == fused | {"Identity": ["Done"], "Sqrt": ["Done"]}


def test_missing_provider_is_inconclusive_fallback(tmp_path):
    report = run_ops(tmp_path, build_mlp(), runtime="onnxruntime:provider=CUDAExecutionProvider")
    assert (
        group_by_op_type(report, "status")
        == group_by_op_type(report, "isolated")
        == {"MatMul": ["Fallback"], "Tanh": ["Fallback"]}
    )
    assert (report["verdict"], report["operators"][0]["score"]) == ("inconclusive", 0)


def test_status_is_unknown_without_runtime_support(tmp_path):
    report = run_ops(tmp_path, build_mlp(), runtime="onnx_reference")
    assert group_by_op_type(report, "status") == {"MatMul": ["Unknown"], "Tanh": ["Unknown"]}
    assert group_by_op_type(report, "host_copies") == {"MatMul": [None], "Tanh": [None]}


@pytest.mark.parametrize(
    ("op_type", "transform", "expected_detail"),
    [
        (
            "MatMul",
            "y * np.float32(1.003)",
            DiagnosticPattern("scaled_tensor", baseline=[DiagnosticPattern("expected_baseline")]),
        ),
        (
            "Sigmoid",
            "y + np.float32(0.002)",
            DiagnosticPattern(
                "offset_tensor", baseline=[DiagnosticPattern("expected_baseline")], offset=pytest.approx(0.002, rel=0.2)
            ),
        ),
        ("Transpose", "np.where(y == y.max(), y * 1.004, y)", DiagnosticPattern("kernel_error")),
        ("Add", "y[None]", DiagnosticPattern("output_shape_mismatch", shape=[1, 16, 32], expected_shape=[16, 32])),
    ],
)
def test_fault_undetected_by_pcc_is_defect_with_reproducer(op_type, transform, expected_detail, tmp_path):
    adapter = write_corrupting_adapter(tmp_path, op_type, transform)
    report = run_ops(tmp_path, parse_model(FLOAT16_MODEL), "--repro", tmp_path / "bugs", runtime=adapter)
    assert [group["op_type"] for group in report["operators"] if group["verdict"] == "defect"] == [op_type]
    assert_has_match(get_detail_diagnostics(report, op_type), expected_detail)
    assert (group_by_op_type(report, "pcc")[op_type][0] or 1) > 0.99999
    assert (report["status"], group_by_op_type(report, "failure")[op_type]) == (1, [1])
    assert run_reproducer(tmp_path / "bugs/finding-1").returncode == 1
    (tmp_path / "bugs/finding-1/adapter.py").write_text("from onnxruntime_adapter import Adapter\n")
    assert run_reproducer(tmp_path / "bugs/finding-1").returncode == 0


@pytest.mark.parametrize(("scale", "verdict"), [(1.003, "defect"), (1, "rounding")])
def test_scalar_result_is_retested_with_more_operands(scale, verdict, tmp_path):
    model = parse_model("g (float16[1] x) => (float16[1] y) { y = Exp (x) }")
    adapter = write_corrupting_adapter(tmp_path, "Exp", f"y * np.float32({scale})")
    report = run_ops(tmp_path, model, runtime=adapter, inputs={"x": np.float16([3])})
    assert report["verdict"] == verdict
    assert (DiagnosticPattern("operator_bias") in get_detail_diagnostics(report, "Exp")) == (verdict == "defect")


def test_truncated_results_are_not_defect(tmp_path):
    truncating_adapter = write_corrupting_adapter(
        tmp_path, "MatMul", "(y.astype(np.float32).view(np.uint32) & 0xFFFF0000).view(np.float32)"
    )
    report = run_ops(tmp_path, build_mlp(64), "--shape", "x=16x64", runtime=truncating_adapter)
    assert report["verdict"] == "rounding"
    assert get_detail_diagnostics(report, "MatMul") == [
        DiagnosticPattern("operator_narrower_format", format=[DiagnosticPattern("format_bfloat16")])
    ]


@pytest.mark.parametrize(
    ("failure", "verdict"), [("os.kill(os.getpid(), signal.SIGSEGV)", "defect"), ("raise ValueError", "inconclusive")]
)
def test_runtime_failure_affects_only_its_row(failure, verdict, tmp_path):
    report = run_ops(
        tmp_path,
        parse_model(FLOAT16_MODEL),
        runtime=write_wrapper_adapter(tmp_path, f"if types == ['Sigmoid']: {failure}"),
    )
    assert group_by_op_type(report, "isolated") == {
        "Add": ["Done"],
        "MatMul": ["Done"],
        "Sigmoid": ["Failed"],
        "Transpose": ["Done"],
    }
    assert report["verdict"] == verdict


def test_nodes_after_unsupported_operator_are_tested(tmp_path):
    model = parse_model("g (float[40] x) => (float[40] y) { noise = RandomNormalLike (x) y = Tanh (noise) }")
    report = run_ops(tmp_path, model, runtime="onnxruntime")
    assert group_by_op_type(report, "verdict") == {"RandomNormalLike": ["inconclusive"], "Tanh": ["rounding"]}
    assert group_by_op_type(report, "isolated")["RandomNormalLike"] == ["Done"]
    assert report["status"] == 3


def test_names_are_escaped_in_every_output_format(tmp_path):
    model = build_mlp()
    model.graph.node[1].op_type = "=a|<b>\x1b"
    report = run_ops(tmp_path, model, "--csv", tmp_path / "out.csv", "--markdown", tmp_path / "out.md")
    assert "\x1b" not in report["text"]
    assert "'=a|<b>\\x1b" in [row["operator"] for row in csv.DictReader((tmp_path / "out.csv").open())]
    assert r"### =a\|\<b>\\x1b" in (tmp_path / "out.md").read_text()


def test_table_result_is_independent_of_text_formatting(tmp_path):
    report = run_ops_on_table(tmp_path, OPERATOR_TABLE)
    assert (report["dtype"], report["verdict"]) == ("bfloat16", "rounding")
    assert group_by_op_type(report, "count") == {
        "aten._softmax.default": [1],
        "aten.cat.default": [1],
        "aten.embedding.default": [1, 1],
    }
    assert 1e-4 < group_by_op_type(report, "error")["aten._softmax.default"][0] < 2**-8
    assert group_by_op_type(report, "status")["aten._softmax.default"] == [
        "Unknown"
    ]  # the input table's status is ignored
    plain_text = OPERATOR_TABLE.replace("<br>", "\n").replace("|", "\t").replace("#", "")
    for text in (
        "\ufeff" + OPERATOR_TABLE.replace("\n", "\r\n"),
        plain_text,
        " ".join(plain_text.split()),
        plain_text.replace(" ", "\xa0"),
    ):
        assert run_ops_on_table(tmp_path, text)["operators"] == report["operators"]
    assert run_ops_on_table(tmp_path, OPERATOR_TABLE, "--seed", 1)["operators"] != report["operators"]


def test_markdown_output_round_trips_as_table(tmp_path):
    first = run_ops_on_table(tmp_path, OPERATOR_TABLE, "--dtype", "fp16", "--markdown", tmp_path / "out.md")
    repeated = run_tensorblame("ops", "-", "--markdown", "-", input=(tmp_path / "out.md").read_text())
    assert first["dtype"] == "float16"
    assert repeated.stdout.split("From `")[0] == (tmp_path / "out.md").read_text().split("From `")[0]


@pytest.mark.parametrize(
    ("row", "fragment"),
    [
        ("aten.exp.default 0 Tensor<[1, s0 + 1]> self = ?", '"s0 + 1" is symbolic'),
        ("aten.exp.default 0 Tensor self = ?", 'no shape for "self"'),
        ("aten.exp.default 0 Tensor<[100000, 100000]> self = ?", "elements"),
        (
            "aten.mm.default 0 Tensor<[2, 3]> self = ?, Tensor<[4, 5]> mat2 = ?",
            "shapes [2, 3] and [4, 5] cannot be multiplied",
        ),
        ("aten.invented.default 0 Tensor<[2]> self = ?", "not supported"),
    ],
)
def test_unrunnable_row_reports_reason(row, fragment, tmp_path):
    report = run_ops_on_table(tmp_path, OPERATOR_TABLE + row)
    assert (report["status"], sum(group["verdict"] == "inconclusive" for group in report["operators"])) == (3, 1)
    assert_has_diagnostic(
        get_detail_diagnostics(report, row.split()[0]), "table_row_not_runnable", message=Containing(fragment)
    )


def test_truncated_table_is_inconclusive(tmp_path):
    report = run_ops_on_table(tmp_path, OPERATOR_TABLE[: OPERATOR_TABLE.index("### aten.embedding")])
    assert report["status"] == 3
    assert_has_diagnostic(
        report["diagnostics"]["unchecked"][0],
        "table_incomplete",
        message=Containing("is missing 2 of the 4 variations"),
    )


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("some notes", (), "neither a model nor a table"),
        (OPERATOR_TABLE.replace("<[2, 4]>]", "<[2, 4"), (), 'table.md:15: the value of "tensors" is truncated'),
        (OPERATOR_TABLE, ("--dtype", "int8"), "--dtype must be one of"),
        (OPERATOR_TABLE, ("--shape", "x=1"), "need a model"),
        (OPERATOR_TABLE, ("--markdown", "table.md"), "one of the inputs"),
        (OPERATOR_TABLE, ("--csv", "-", "--json", "-"), "two output formats"),
        (OPERATOR_TABLE, ("--runtime", "onnxruntime", "--python", sys.executable), "use --runtime torch"),
    ],
)
def test_invalid_usage_is_rejected(text, options, message, tmp_path):
    (tmp_path / "table.md").write_text(text)
    process_result = run_tensorblame("ops", "table.md", *options, cwd=tmp_path)
    assert process_result.returncode == 2
    assert message in process_result.stderr
