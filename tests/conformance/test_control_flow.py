"""If, Loop, Scan, lists and optionals, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from onnx import parser
from support.harness import run_model, run_tensorblame, save_model, write_input_arguments

X = np.arange(12, dtype=np.float32).reshape(3, 4) / 4 - 1


def build_model(body, outputs="float[] y"):
    header = '<ir_version: 10, opset_import: ["": 18, "local": 1]>'
    constants = "<int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 last = {-1}, bool yes = {1}, bool no = {0}>"
    return parser.parse_model(f"{header} g (float[3, 4] x, int64 n) => ({outputs}) {constants} {{ {body} }}")


def format_loop(trip_count, condition, continue_expression):
    return f"""y, z = Loop({trip_count}, {condition}, x) <body = b (int64 i, bool c, float[3, 4] sum)
            => (bool more, float[3, 4] next, float[4] row) {{
        more = {continue_expression}
        next = Add(sum, x)
        row = Gather(next, i) }}>"""


def format_scan(attributes, size):
    return f"""start = Constant<value_floats = {[1.0] * size}>()
        y, z = Scan(start, x, x) <num_scan_inputs = 2, {attributes}
            body = b (float[{size}] s, float[{size}] p, float[{size}] q) => (float[{size}] t, float[{size}] u) {{
                m = Mul(s, p) t = Add(m, q) u = Neg(t) }}>"""


SINGLE_OUTPUT_CASES = {
    "branches with different captures": """c = Greater(n, one) a = Neg(x) b = Abs(x)
        y = If(c) <then_branch = t () => (float[] r) { r = Add(a, x) },
                   else_branch = e () => (float[] r) { r = Mul(b, b) }>""",
    "captures from two levels up": """c = Greater(n, zero) d = Greater(n, two)
        y = If(c) <then_branch = t () => (float[] r) {
                       a = Neg(x)
                       r = If(d) <then_branch = u () => (float[] s) { s = Mul(a, x) },
                                  else_branch = v () => (float[] s) <float k = {3}> { s = Mul(k, x) }> },
                   else_branch = e () => (float[] r) { r = Identity(x) }>""",
    "a list built in a loop": """empty = SequenceEmpty() first = SequenceInsert(empty, x)
        all = Loop(n, yes, first) <body = b (int64 i, bool c, seq(float[]) s) => (bool d, seq(float[]) t) {
            d = Identity(c) f = Cast<to = 1>(i) a = Add(x, f) t = SequenceInsert(s, a, last) }>
        y = ConcatFromSequence<axis = -1, new_axis = 1>(all)""",
    "erase and pick": """a = Neg(x) b = Abs(x) s = SequenceConstruct(x, a, b, x)
        t = SequenceErase(s, n) u = SequenceErase(t) p = SequenceAt(u, last)
        count = SequenceLength(u) f = Cast<to = 1>(count) y = Mul(p, f)""",
    "split into rows": "s = SplitToSequence<axis = 1, keepdims = 0>(x) y = SequenceAt(s, n)",
    "split unevenly": "s = SplitToSequence(x, two) y = SequenceAt(s, last)",
    "split by lengths": """lengths = Constant<value_ints = [1, 0, 3]>() s = SplitToSequence<axis = -1>(x, lengths)
        t = SequenceErase(s, zero) y = ConcatFromSequence<axis = 1>(t)""",
    "map": """s = SplitToSequence(x)
        t = SequenceMap(s, x, s) <body = b (float[] p, float[] q, float[] r) => (float[] u) {
            m = Mul(p, q) u = Add(m, r) }>
        y = ConcatFromSequence<axis = 0>(t)""",
    "optionals": """c = Greater(n, one)
        o = If(c) <then_branch = t () => (optional(float[]) r) { r = Optional(x) },
                   else_branch = e () => (optional(float[]) r) { r = Optional<type: type_proto = float[]>() }>
        has = OptionalHasElement(o)
        y = If(has) <then_branch = t () => (float[] r) { r = OptionalGetElement(o) },
                     else_branch = e () => (float[] r) { r = Neg(x) }>""",
}
TWO_OUTPUT_CASES = {
    "for": format_loop("n", "", "Identity(c)"),
    "for with break": format_loop("n", "", "Less(i, one)"),
    "while": format_loop('""', "yes", "Less(i, two)"),
    "while false": format_loop("n", "no", "Identity(c)"),
    "scan": format_scan("", 4),
    "scan backwards": format_scan("scan_input_directions = [1, 0], scan_output_directions = [1],", 4),
    "scan columns": format_scan("scan_input_axes = [1, -1], scan_output_axes = [-1],", 3),
}


@pytest.mark.parametrize("n", [0, 1, 3])
@pytest.mark.parametrize("case", SINGLE_OUTPUT_CASES | TWO_OUTPUT_CASES)
def test_control_flow_matches_onnxruntime(tmp_path, case, n):
    model = (
        build_model(SINGLE_OUTPUT_CASES[case])
        if case in SINGLE_OUTPUT_CASES
        else build_model(TWO_OUTPUT_CASES[case], "float[] y, float[] z")
    )
    inputs = {"x": X, "n": np.array(n)}
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)
    for actual, expected_value in zip(run_model(tmp_path, model, inputs).values(), expected, strict=True):
        np.testing.assert_allclose(actual, expected_value, rtol=1e-6, strict=True)


def test_loop_body_rounds_each_iteration_unless_exact(tmp_path):
    model = build_model(
        """big = Constant<value_float = 16777216.0>() step = Constant<value_float = 1.0>()
        y = Loop(n, yes, big) <body = b (int64 i, bool c, float s) => (bool c, float t) { t = Add(s, step) }>"""
    )
    inputs = {"x": X, "n": np.array(4)}
    assert run_model(tmp_path, model, inputs)["y"] == 2**24
    assert run_model(tmp_path, model, inputs, "--exact")["y"] == 2**24 + 4


def run_graph_body(directory, body, n=0):
    inputs = write_input_arguments(directory, {"x": X, "n": np.array(n)})
    return run_tensorblame(
        "run", save_model(directory, "model.onnx", build_model(body)), *inputs, "-o", directory / "out.npz"
    )


def test_unknown_operator_fails_only_in_executed_branch(tmp_path):
    body = """c = Greater(n, zero) ["choice"] y = If(c) <
        then_branch = t () => (float[] r) { r = local.Mystery(x) }, else_branch = e () => (float[] r) { r = Neg(x) }>"""
    assert run_graph_body(tmp_path, body, n=0).returncode == 0
    process_result = run_graph_body(tmp_path, body, n=1)
    assert process_result.returncode == 3
    assert 'If "choice": then_branch: Mystery "r"' in process_result.stderr


def test_nested_loops_share_iteration_limit(tmp_path):
    process_result = run_graph_body(
        tmp_path,
        """y = Loop(n, yes, x) <body = outer (int64 i, bool c, float[] s) => (bool c, float[] t) {
            t = Loop(n, yes, s) <body = inner (int64 j, bool d, float[] u) => (bool d, float[] u) {}> }>""",
        n=900_000,
    )
    assert process_result.returncode == 3
    assert "limit of 1000000 trips" in process_result.stderr


INVALID_CASES = {
    "outside a list of 1": "s = SequenceConstruct(x) y = SequenceAt(s, one)",
    "outside a list of 0": "s = SequenceEmpty() t = SequenceErase(s) y = SequenceAt(t, zero)",
    "must be a list": "s = SequenceConstruct(x) e = SequenceAt(s, zero) y = SequenceAt(e, zero)",
    "allows only non-numeric types": "y = SequenceAt(x, zero)",
    "requires at least one tensor": "s = SequenceEmpty() y = ConcatFromSequence<axis = 0>(s)",
    "split must be at least 1, got 0": "s = SplitToSequence(x, zero) y = SequenceAt(s, zero)",
    "do not add up": "k = Constant<value_ints = [1, 1]>() s = SplitToSequence(x, k) y = SequenceAt(s, zero)",
    "optional is empty": "o = Optional<type: type_proto = float[]>() y = OptionalGetElement(o)",
    "needs 2 outputs": "y = Loop(one, yes, x) <body = b (int64 i, bool c, float[] s) => (bool c) {}>",
    "takes 2 inputs": "y = Loop(one, yes, x) <body = b (int64 i, bool c) => (bool c, bool c) {}>",
    "different lengths": format_scan("scan_input_axes = [0, 1],", 4),
}


@pytest.mark.parametrize("message", INVALID_CASES)
def test_invalid_control_flow_nodes_are_rejected(tmp_path, message):
    process_result = run_graph_body(tmp_path, INVALID_CASES[message])
    assert process_result.returncode == 2
    assert message in process_result.stderr
