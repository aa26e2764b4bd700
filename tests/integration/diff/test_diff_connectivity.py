"""`diff` on connectivity faults: missing operators, swapped edges and branches."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from support.assertions import DiagnosticPattern, assert_has_diagnostic, get_single_defect
from support.harness import run_diff
from support.models import CHAIN_INPUTS, build_relu_chain, draw_matrix
from support.networks import Builder


def build_residual_blocks(*, fault=None):
    """Builds residual blocks, each with a decomposed RMS norm and four MatMul nodes."""
    builder = Builder()
    x = builder.Tanh(builder.input("x", [6, 16]))
    for layer in range(4):
        root = builder.Sqrt(builder.ReduceMean(builder.Mul(x, x, name=f"square{layer}"), [-1]))
        h = builder.Mul(builder.Div(x, root), draw_matrix(50 + layer)[0] + 1)
        for step in range(4):
            h = builder.Tanh(builder.MatMul(h, draw_matrix(4 * layer + step)), name=f"tanh{layer}.{step}")
        x = {("branch", layer): x, ("residual", layer): h}.get(fault) or builder.Add(x, h, name=f"add{layer}")
    return builder.model(y=x)


@pytest.mark.parametrize(("kind", "producer"), [("branch", "add0"), ("residual", "tanh1.3")])
def test_missing_add_with_multiple_consumers_is_single_finding(tmp_path, kind, producer):
    finding = get_single_defect(
        run_diff(tmp_path, build_residual_blocks(), build_residual_blocks(fault=(kind, 1)), CHAIN_INPUTS)
    )
    assert {producer, "square2"} <= set(finding["nodes"])
    assert finding["repeats"] == []


def build_channel_shuffle(order=(0, 2, 1), swap_outputs=False):
    builder = Builder()
    x = builder.Reshape(builder.MatMul(builder.input("x", [6, 16]), draw_matrix(0)), [6, 2, 8])
    x = builder.Reshape(builder.Transpose(x, perm=order, name="shuffle"), [6, 16])
    halves = builder.Split(x, axis=1, num_outputs=2, outputs=2, name="split")
    left, right = reversed(halves) if swap_outputs else halves
    return builder.model(
        y=builder.MatMul(builder.Concat(left, builder.MatMul(right, draw_matrix(1)[:8, :8]), axis=1), draw_matrix(2))
    )


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2)])
def test_wrong_transpose_is_reported_even_if_identity(tmp_path, order):
    assert (
        get_single_defect(run_diff(tmp_path, build_channel_shuffle(), build_channel_shuffle(order), CHAIN_INPUTS))[
            "nodes"
        ][0]
        == "shuffle"
    )


def test_swapped_node_outputs_are_single_finding(tmp_path):
    finding = get_single_defect(
        run_diff(tmp_path, build_channel_shuffle(), build_channel_shuffle(swap_outputs=True), CHAIN_INPUTS)
    )
    assert "split" in finding["nodes"]


def test_transposed_square_tensor_is_not_layout_change(tmp_path):
    def build_model(order):
        builder = Builder()
        x = builder.Transpose(builder.Reshape(builder.input("x", [6, 16]), [1, 6, 4, 4]), perm=order, name="turn")
        x = builder.Conv(x, draw_matrix(0)[:6, :6, None, None])
        return builder.model(y=builder.Conv(x, draw_matrix(1).ravel()[:108].reshape(2, 6, 3, 3)))

    assert (
        "turn"
        in get_single_defect(run_diff(tmp_path, build_model([0, 1, 2, 3]), build_model([0, 1, 3, 2]), CHAIN_INPUTS))[
            "nodes"
        ]
    )


def test_wrong_operator_is_localised_inside_norm(tmp_path):
    candidate = build_residual_blocks()
    node = [node for node in candidate.graph.node if node.op_type == "ReduceMean"][1]
    node.op_type = "ReduceSum"
    finding = get_single_defect(run_diff(tmp_path, build_residual_blocks(), candidate, CHAIN_INPUTS))
    assert finding["nodes"] == [node.name]
    assert finding["diagnostics"]["summary"] == [
        DiagnosticPattern("op_type_mismatch", op_type="ReduceSum", reference_op_type="ReduceMean")
    ]


def build_two_output_model(first, second):
    builder = Builder()
    x = builder.input("x", [6, 16])
    return builder.model(**dict(sorted({first: builder.Relu(x), second: builder.Tanh(x)}.items())))


def test_renamed_outputs_match_by_value(tmp_path):
    report = run_diff(tmp_path, build_two_output_model("a", "b"), build_two_output_model("d", "c"), CHAIN_INPUTS)
    assert {(output["reference_name"], output["name"]) for output in report["outputs"]} == {("a", "d"), ("b", "c")}
    assert (report["verdict"], report["findings"]) == ("inconclusive", [])


def test_swapped_output_names_are_defect(tmp_path):
    report = run_diff(tmp_path, build_two_output_model("a", "b"), build_two_output_model("b", "a"), CHAIN_INPUTS)
    assert report["verdict"] == "defect"
    assert_has_diagnostic(report["findings"][0]["diagnostics"]["summary"], "wrong_tensor")


def wrap_in_if(model):
    def build_branch(nodes, constants=()):
        result = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
        return helper.make_graph(nodes, "branch", [], [result], constants)

    builder = Builder(prefix="outer/")
    then_branch = build_branch(model.graph.node, model.graph.initializer)
    else_branch = build_branch([helper.make_node("Neg", ["x"], ["negated"])])
    is_nonempty = builder.cast(builder.Size(builder.input("x", [6, 16])), bool)
    return builder.model(out=builder.If(is_nonempty, then_branch=then_branch, else_branch=else_branch))


def test_fault_is_localised_inside_executed_branch(tmp_path):
    assert (
        run_diff(tmp_path, build_relu_chain(), wrap_in_if(build_relu_chain()), CHAIN_INPUTS)["verdict"] == "identical"
    )
    assert (
        get_single_defect(
            run_diff(tmp_path, build_relu_chain(), wrap_in_if(build_relu_chain(skip_from=1)), CHAIN_INPUTS)
        )["nodes"][0]
        == "skip"
    )


def test_computed_mask_is_reported_against_constant_reference_mask(tmp_path):
    def build_model(diagonal):
        builder = Builder()
        mask_values = np.full((6, 16), -1e4)
        mask = (
            np.triu(mask_values, 1)
            if diagonal is None
            else builder.Trilu(mask_values, np.int64(diagonal), name="triangle")
        )
        return builder.model(
            y=builder.MatMul(builder.Softmax(builder.Add(builder.input("x", [6, 16]), mask)), draw_matrix(0))
        )

    assert (
        get_single_defect(run_diff(tmp_path, build_model(None), build_model(2), CHAIN_INPUTS))["nodes"][0] == "triangle"
    )


def test_input_unused_by_candidate_is_reported(tmp_path):
    def build_model(first):
        builder = Builder()
        inputs = {name: builder.input(name, [6, 16]) for name in "ab"}
        return builder.model(y=builder.Sub(inputs[first], builder.Mul(inputs["b"], 2.0)))

    (finding,) = run_diff(tmp_path, build_model("a"), build_model("b"))["findings"]
    assert_has_diagnostic(
        finding["diagnostics"]["summary"][-1],
        "wrong_operand",
        reference_tensor="a",
        detail=[DiagnosticPattern("unused_in_candidate")],
    )
