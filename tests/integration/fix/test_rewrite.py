"""`rewrite`: rule syntax, graph edits, and preservation of unmatched content."""

import numpy as np
import onnx
import pytest
from onnx import parser
from support.harness import run_for_report, run_tensorblame, save_model
from support.mixed_precision import (
    NORM_INPUTS,
    add_metadata_and_unknown_field,
    build_rms_norm_model,
    compute_relative_error,
    has_metadata_and_unknown_field,
    run_on_onnxruntime,
)

CUBE_RULE = "Cast(Pow(Cast(x, to=float32), y), to=float16) => Pow(x, Cast(y, to=float16))"
X = {"x": np.float32([[1, 2, 3], [0.5, 5, 4]])}


def build_model(body, constants="", outputs="float[2, 3] y", functions=""):
    imports = '<ir_version: 10, opset_import: ["": 20, "local": 1]>'
    return parser.parse_model(f"{imports} g (float[2, 3] x) => ({outputs}) <{constants}> {{ {body} }} {functions}")


def run_rewrite(directory, model, *rules, inputs=X):
    """Returns the report, plus the match counts, the output model and its operator types."""
    options = [item for rule in rules for item in ("--rule", rule)]
    output = directory / "out.onnx"
    report = run_for_report(
        directory, "rewrite", save_model(directory, "in.onnx", model), "-o", output, *options, inputs=inputs
    )
    report["places"] = [len(rule["places"]) for rule in report["rules"]]
    if output.exists():
        onnx.checker.check_model(output, full_check=True)
        report["model"] = onnx.load(output)
        report["operators"] = [node.op_type for node in report["model"].graph.node]
    return report


FLOAT32_CUBE_BODY = """h = Cast<to = 10>(x)  wide = Cast<to = 1>(h)  [power] cube = Pow(wide, three)
               [narrow] half = Cast<to = 10>(cube)  y = Cast<to = 1>(half)"""


def test_match_is_replaced_reported_and_diffed(tmp_path):
    report = run_rewrite(tmp_path, build_model(FLOAT32_CUBE_BODY, "float three = {3}"), CUBE_RULE)
    assert [node["name"] for node in report["rules"][0]["places"][0]["nodes"]] == ["narrow", "power", "wide"]
    assert (report["status"], report["diff"]["verdict"]) == (0, "identical")
    assert report["operators"] == ["Cast", "Cast", "Pow", "Cast"]
    assert list(report["model"].graph.node[2].input)[0] == "h"


def test_intermediates_with_other_consumers_are_preserved(tmp_path):
    model = build_model(
        FLOAT32_CUBE_BODY + " z = Neg(wide)", "float three = {3}", "float[2, 3] y, float[2, 3] z, float[2, 3] cube"
    )
    report = run_rewrite(tmp_path, model, CUBE_RULE)
    assert (report["places"], report["diff"]["verdict"]) == ([1], "identical")
    assert [index for index in (1, 2, 5) if model.graph.node[index] not in report["model"].graph.node] == []


def test_non_equivalent_rewrite_is_written_and_fails(tmp_path):
    report = run_rewrite(tmp_path, build_model("y = Softmax<axis = 1>(x)"), "Softmax(x, axis=1) => Softmax(x, axis=0)")
    assert (report["status"], report["diff"]["verdict"], report["operators"]) == (1, "defect", ["Softmax"])


@pytest.mark.parametrize(
    ("body", "rule", "operators"),
    [
        ("y = Pow(x, two)", "Pow(x, 2) => Mul(x, x)", ["Mul"]),
        ("c = Constant<value_float = 0.1>() y = Mul(x, c)", "Mul(x, 0.1) => Div(x, 10)", ["Div"]),
        ("n = Neg(x) y = Add(n, n)", "Add(a, a) => Mul(2, a)", ["Neg", "CastLike", "Mul"]),
        ("n = Neg(x) y = Add(n, n)", "Add(a, a) => Mul(a, float32([2]))", ["Neg", "Mul"]),
        ("y = Relu(x)", "Relu(x) => Clip(x, 0, None)", ["Clip"]),
        ("y = Relu(x)", "Relu(x) => Reshape(LeakyRelu(x, alpha=0), [2, -1])", ["LeakyRelu", "Reshape"]),
        ('y = Gelu<approximate = "none">(x)', "Gelu(x, approximate='none') => com.microsoft.Gelu(x)", ["Gelu"]),
        ("s = Softmax<axis = 0>(x) y = Log(s)", "Log(Softmax(x, axis=a)) => LogSoftmax(x, axis=a)", ["LogSoftmax"]),
        ("s = Softmax(x) y = Log(s)", "Log(Softmax(x, axis=a)) => LogSoftmax(x, axis=a)", ["LogSoftmax"]),
        ("a = Neg(x) b = Neg(a) c = Neg(b) d = Neg(c) y = Exp(d)", "Neg(Neg(x)) => x", ["Exp"]),
        ("a = Neg(x) y = Neg(a)", "Neg(Neg(x)) => x", ["Identity"]),
        ("y = Relu(x)", "Relu(x) => Max(x, 0); Max(x, 0) => Elu(x, alpha=0); Elu(x, alpha=0) => Clip(x, 0)", ["Clip"]),
    ],
)
def test_rules_produce_expected_operators(tmp_path, body, rule, operators):
    report = run_rewrite(tmp_path, build_model(body, "float two = {2}" if "two" in body else ""), rule)
    assert (report["status"], report["operators"]) == (0, operators)
    assert (
        compute_relative_error(
            run_on_onnxruntime(tmp_path / "out.onnx", X), run_on_onnxruntime(tmp_path / "in.onnx", X)
        )
        < 1e-6
    )
    consumed_names = {name for node in report["model"].graph.node for name in node.input}
    assert {constant.name for constant in report["model"].graph.initializer} <= consumed_names


@pytest.mark.parametrize("rule", ["Pow(x, 3) => x", "Pow(x, x) => x", "Pow(x) => x", "Pow(x, float16(2)) => x"])
def test_no_output_is_written_without_match(tmp_path, rule):
    report = run_rewrite(tmp_path, build_model("y = Pow(x, two)", "float two = {2}"), rule)
    assert report["status"] == 1
    assert report["places"] == [0]
    assert report["output"] is None
    assert "operators" not in report


def test_subgraphs_and_functions_are_rewritten(tmp_path):
    body = """a = Pow(x, two)
              [choose] b = If(yes) <then_branch = t () => (float[2, 3] s) { s = Pow(a, two) },
                                    else_branch = e () => (float[2, 3] r) { r = Neg(a) }>
              y = local.Square(b)"""
    function = """<domain: "local", opset_import: ["": 20]>
                  Square (a) => (b) { two = Constant<value_float = 2.0>()  b = Pow(a, two) }"""
    model = build_model(body, "float two = {2}, bool yes = {1}", functions=function)
    report = run_rewrite(tmp_path, model, "Pow(x, 2) => Mul(x, Mul(x, 1))")
    assert [location["inside"] for location in report["rules"][0]["places"]] == ["", "choose", "Square"]
    assert "Pow" not in onnx.printer.to_text(report["model"])
    assert compute_relative_error(run_on_onnxruntime(tmp_path / "out.onnx", X), X["x"] ** 8) < 1e-6


def test_unmatched_bytes_are_preserved(tmp_path):
    model = add_metadata_and_unknown_field(build_rms_norm_model())
    output_model = run_rewrite(tmp_path, model, "Tanh(x) => Tanh(x)", inputs=NORM_INPUTS)["model"]
    assert has_metadata_and_unknown_field(output_model)
    for node in model.graph.node:
        if node.op_type == "Tanh":  # replacement nodes inherit metadata but not unknown fields
            node.DiscardUnknownFields()
    assert (tmp_path / "out.onnx").read_bytes() == model.SerializeToString()


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_rule_file_allows_bom_comments_and_crlf(tmp_path, line_end):
    text = "\ufeff# two hunches\r\nPow(x, 2)\r\n\t=> Mul(x, x)  # cheaper\r\n\r\nTanh(x) => Neg(Tanh(Neg(x)))\r\n"
    text = text.replace("\r\n", line_end)
    (tmp_path / "rules.txt").write_bytes(text.encode())
    arguments = (
        save_model(tmp_path, "in.onnx", build_rms_norm_model()),
        "--rules",
        tmp_path / "rules.txt",
        "-o",
        tmp_path / "out.onnx",
    )
    assert [len(rule["places"]) for rule in run_for_report(tmp_path, "rewrite", *arguments)["rules"]] == [3, 3]
    (tmp_path / "rules.txt").write_bytes(text.replace("Neg(x)", "Neg(z)").encode())
    assert "rules.txt, line 5, column 25: " in run_tensorblame("rewrite", *arguments).stderr


@pytest.mark.parametrize(
    ("marked_rule", "expected_error"),
    [
        ("Pow(x, y ^=> x", "expected ',' or ')'"),
        ("Pow(x, y) ^-> x", 'expected "=>"'),
        ("Pow(x, y) =>^", "but the rule ends"),
        ("Pow(x, y) => Mul(x, ^z)", '"z" does not appear'),
        ("Pow(x, y) => x ^y", "the end of the rule"),
        ("^x => Neg(x)", "starts with an operator"),
        ("Cast(x, to=^float17) => x", "is not a type"),
        ("Cast(to=1, ^x) => x", "inputs come before attributes"),
        ("Gelu(x, approximate=^'tanh) => x", "unterminated string literal"),
        ("Neg(^Poww(x, y)) => x", "unknown operator"),
        ("Pow(x, y) => ^com.microsoft.Power(x, y)", "unknown operator"),
        ("Tanh(x) => Neg(Softmax(x, axes=^1))", 'unknown attribute "axes" of Softmax'),
        ("Pow(x, y) => ^RMSNormalization(x, y)", "in opset 20"),
        ("Pow(x, y) => Mul(x, ^int64(0.5))", "not a valid int64 value"),
        ("Neg(" * 65 + "^x", "deeper than the limit"),
    ],
)
def test_invalid_rule_error_marks_column(tmp_path, marked_rule, expected_error):
    rule, column = marked_rule.replace("^", ""), marked_rule.index("^") + 1
    process_result = run_tensorblame(
        "rewrite", save_model(tmp_path, "in.onnx", build_rms_norm_model()), "--rule", rule, "-o", tmp_path / "out.onnx"
    )
    message, source_line, caret = process_result.stderr.splitlines()
    assert process_result.returncode == 2, message
    assert f"--rule, column {column}: " in message
    assert expected_error in message
    assert (source_line, caret) == ("  " + rule, " " * (column + 1) + "^")
    assert not (tmp_path / "out.onnx").exists()
