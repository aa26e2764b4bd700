"""The search for inputs stays within their valid range, and reports what it could not test."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from support.assertions import assert_has_diagnostic, get_single_defect, list_codes
from support.harness import run_diff
from support.networks import Builder

RNG = np.random.default_rng(12)
WEIGHTS = RNG.normal(size=(2, 8, 8)) / 4
TABLES = RNG.normal(size=(2, 3000, 8))


def assert_passes_without_notes(report):
    assert (report["status"], report["notes"]) == (0, []), report["text"]


def add_quotient(builder, x, truncates):
    """Divides by 2. Only a negative dividend tells truncation from rounding down."""
    return builder.Div(x if truncates else builder.Sub(x, builder.Mod(x, 2)), 2, name="divide")


def add_mask(builder, quotient):
    is_real = builder.Less(np.arange(8), builder.Unsqueeze(builder.Add(quotient, 4), [1]))
    return builder.cast(is_real, np.float32)


def add_lookup(builder, quotient):
    return builder.Gather(TABLES[0], quotient)


def add_cast(builder, quotient):
    return builder.cast(builder.Unsqueeze(quotient, [1]), np.float32)


def build_halving(truncates, name, count, add_consumer):
    builder = Builder()
    x = builder.MatMul(builder.input("x", [count, 8]), WEIGHTS[0])
    quotient = add_quotient(builder, builder.input(name, [count], np.int64), truncates)
    return builder.model(y=builder.Mul(x, add_consumer(builder, quotient)))


@pytest.mark.parametrize(
    ("name", "count", "add_consumer"),
    [("n", 12, add_mask), ("n", 12, add_lookup), ("frame_count", 12, add_cast), ("n", 4, add_cast)],
)
def test_length_index_or_parameter_is_never_negative(tmp_path, name, count, add_consumer):
    models = (build_halving(truncates, name, count, add_consumer) for truncates in (False, True))
    assert_passes_without_notes(run_diff(tmp_path, *models))


@pytest.mark.parametrize(("count", "inputs"), [(12, None), (4, {"n": np.array([-2, 4, 6, 8])})])
def test_signed_integers_expose_truncation(tmp_path, count, inputs):
    models = (build_halving(truncates, "n", count, add_cast) for truncates in (False, True))
    finding = get_single_defect(run_diff(tmp_path, *models, inputs))
    assert "divide" in finding["nodes"]
    assert_has_diagnostic(finding["diagnostics"], "needs_searched_input")


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_length_never_exceeds_samples(tmp_path, dtype):
    def build_model(counts_mask):
        builder = Builder()
        lengths = builder.cast(builder.Unsqueeze(builder.input("n", [12], dtype), [1]), np.float32)
        mask = builder.cast(builder.Less(np.arange(10.0), lengths), np.float32)
        total = builder.ReduceSum(builder.Mul(builder.input("x", [12, 10]), mask), [1])
        return builder.model(y=builder.Div(total, builder.ReduceSum(mask, [1]) if counts_mask else lengths))

    inputs = {"n": (np.arange(12) % 10 + 1).astype(dtype)}
    assert_passes_without_notes(run_diff(tmp_path, build_model(True), build_model(False), inputs))


def build_two_layers(add_activation, row_count=4):
    builder = Builder()
    x = builder.MatMul(builder.input("x", [row_count, 8]), WEIGHTS[0])
    return builder.model(y=builder.MatMul(add_activation(builder, x), WEIGHTS[1]))


@pytest.mark.parametrize("row_count", [4, 2048])
@pytest.mark.parametrize(("limit", "verdict"), [(50.0, "defect"), (1000.0, "identical")])
def test_clamp_counts_only_within_range_of_pixels(tmp_path, limit, verdict, row_count):
    reference = build_two_layers(lambda builder, x: builder.Relu(x), row_count)
    candidate = build_two_layers(lambda builder, x: builder.Clip(x, 0.0, limit, name="clamp"), row_count)
    report = run_diff(tmp_path, reference, candidate)
    assert report["verdict"] == verdict, report["text"]
    if verdict == "defect":
        assert get_single_defect(report)["nodes"][0] == "clamp"
    else:
        assert_has_diagnostic(report["diagnostics"]["notes"], "unexposed_difference", node="clamp")


def test_constant_that_equals_row_count_passes(tmp_path):
    reference = build_two_layers(lambda builder, x: builder.Sub(x, builder.ReduceMean(x, [0])), 2048)
    candidate = build_two_layers(
        lambda builder, x: builder.Sub(x, builder.Div(builder.ReduceSum(x, [0]), 2048.0)), 2048
    )
    assert_passes_without_notes(run_diff(tmp_path, reference, candidate))


def add_unsupported_branch(builder, condition, x):
    """Computes Relu if `condition` is true."""

    def build_branch(op_type, domain):
        output = helper.make_tensor_value_info(op_type, TensorProto.FLOAT, None)
        return helper.make_graph([helper.make_node(op_type, [x], [op_type], domain=domain)], op_type, [], [output])

    branches = {"then_branch": build_branch("Relu", ""), "else_branch": build_branch("Custom", "vendor")}
    return builder.If(condition, name="select", **branches)


def add_vendor_opset(model):
    model.opset_import.append(helper.make_opsetid("vendor", 1))
    return model


def test_region_with_unsupported_operator_is_note(tmp_path):
    def add_activation(builder, x):
        return add_unsupported_branch(builder, builder.Less(builder.ReduceMax(x, keepdims=0), 20.0), x)

    reference = build_two_layers(lambda builder, x: builder.Relu(x))
    report = run_diff(tmp_path, reference, add_vendor_opset(build_two_layers(add_activation)))
    assert (report["status"], list_codes(report["diagnostics"]["notes"])) == (0, ["untested_difference"])
    assert_has_diagnostic(report["diagnostics"]["notes"], "region_fails")


def test_branch_with_unsupported_operator_is_note(tmp_path):
    model = build_two_layers(lambda builder, x: add_unsupported_branch(builder, builder.input("flag", [], bool), x))
    report = run_diff(tmp_path, add_vendor_opset(model), model, {"flag": np.array(True)})
    assert report["status"] == 0, report["text"]
    assert_has_diagnostic(report["diagnostics"]["notes"], "searched_input_not_checked")


def test_wrong_row_in_one_of_two_computed_tables_is_defect(tmp_path):
    def build_model(tables):
        builder = Builder()
        ids = builder.input("input_ids", [1, 8], np.int64)
        rows = [
            builder.Gather(builder.cast(builder.constant(table, np.float16), np.float32), ids, name=f"embed{index}")
            for index, table in enumerate(tables)
        ]
        return builder.model(y=builder.Mul(*rows))

    tables = TABLES.copy()
    tables[1, 1234] = 0
    finding = get_single_defect(run_diff(tmp_path, build_model(TABLES), build_model(tables)))
    assert "embed1" in finding["nodes"]
    assert_passes_without_notes(run_diff(tmp_path, build_model(TABLES), build_model(TABLES)))


@pytest.mark.parametrize("is_frozen", [False, True])
def test_size_frozen_after_expensive_layers_is_inconclusive(tmp_path, is_frozen):
    def build_model(add_shape):
        builder = Builder()
        x = builder.input("x", [1, "sequence", 512])
        for weight in np.random.default_rng(0).normal(size=(4, 512, 512)) / 20:
            x = builder.Tanh(builder.MatMul(x, weight))
        return builder.model(y=builder.Softmax(builder.Reshape(x, add_shape(builder, x))))

    reference = build_model(lambda builder, x: builder.Concat(builder.Shape(x, end=2), [8, 64], axis=0))
    candidate = build_model(lambda builder, x: [1, 300 if is_frozen else -1, 8, 64])
    report = run_diff(tmp_path, reference, candidate, {"x": RNG.normal(size=(1, 300, 512)).astype(np.float32)})
    assert list_codes(report["diagnostics"]["unchecked"]) == ["candidate_fails_searched_input"] * is_frozen


def test_frozen_size_that_keeps_element_order_is_defect(tmp_path):
    def build_model(is_frozen):
        builder = Builder()
        x = builder.Tanh(builder.input("x", [1, "sequence", 12]))
        length = [18] if is_frozen else builder.Shape(x, start=1, end=2)
        x = builder.Reshape(x, builder.Concat([-1], length, axis=0), name="reshape")
        return builder.model(y=builder.Softmax(x))

    inputs = {"x": RNG.normal(size=(1, 18, 12)).astype(np.float32)}
    finding = get_single_defect(run_diff(tmp_path, build_model(False), build_model(True), inputs))
    assert_has_diagnostic(finding["diagnostics"], "needs_searched_input", input="an input of other sizes")
