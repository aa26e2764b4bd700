"""`diff` on equivalent graphs with overflow, underflow, cancellation or quantisation error."""

import numpy as np
import pytest
from support.assertions import assert_has_diagnostic
from support.harness import run_diff
from support.networks import TOKENS, Builder, build_transformer

RNG = np.random.default_rng(4)
INPUTS = {"x": RNG.normal(size=(32, 64)).astype(np.float32)}
WEIGHT = RNG.normal(size=(64, 64)) / 8


def build_network(body, dtype):
    builder = Builder(dtype)
    return builder.model(
        y=builder.MatMul(body(builder, builder.MatMul(builder.input("x", [32, 64]), WEIGHT)), WEIGHT.T)
    )


def diff_against_float16(tmp_path, body):
    return run_diff(tmp_path, build_network(body, np.float32), build_network(body, np.float16), INPUTS)


def get_first_precision_finding(report):
    assert (report["verdict"], report["status"]) == ("precision", 1), report["text"]
    assert report["findings"][0]["cause"] == "precision"
    return report["findings"][0]


def test_overflow_is_attributed_to_first_node(tmp_path):
    candidate = build_transformer(decomposed=True, dtype=np.float16, table_scale=200)
    reference = build_transformer(table_scale=200)
    for model in (reference, candidate):  # output the attention result, which the large residual would mask
        model.graph.node[-1].input[0] = next(node for node in model.graph.node if node.name == "out2").output[0]
    finding = get_first_precision_finding(run_diff(tmp_path, reference, candidate, TOKENS))
    assert_has_diagnostic(finding["diagnostics"]["summary"], "overflow", dtype="float16")
    assert finding["op_type"] == "Pow"


def test_overflow_without_output_effect_is_note(tmp_path):
    report = diff_against_float16(
        tmp_path, lambda builder, x: builder.Tanh(builder.Pow(builder.Mul(x, 30.0), 3.0, name="cube"))
    )
    assert (report["verdict"], report["findings"]) == ("rounding", [])
    assert_has_diagnostic(report["diagnostics"]["notes"][0], "benign_overflow", node="cube", dtype="float16")


def test_first_contributing_overflow_is_primary_location(tmp_path):
    def build_body(builder, x):
        def add_term(name, weight):  # returns approximately `weight`, or zero if the Pow node overflows
            return builder.Mul(
                builder.Div(6e4, builder.Pow(builder.Add(builder.Abs(x), 300.0), 2.0, name=name)), weight
            )

        return builder.Mul(x, builder.Add(add_term("first", 0.2), add_term("second", 0.8)))

    finding = get_first_precision_finding(diff_against_float16(tmp_path, build_body))
    assert (finding["nodes"], [location["nodes"] for location in finding["repeats"]]) == (["first"], [["second"]])


def test_benign_overflow_is_not_grouped_with_significant_overflow(tmp_path):
    def build_body(builder, x):
        x = builder.Tanh(builder.Mul(builder.Mul(x, 300.0), 300.0, name="harmless"))
        return builder.Div(builder.Div(builder.Mul(builder.Mul(x, 300.0), 300.0, name="harmful"), 300.0), 300.0)

    assert get_first_precision_finding(diff_against_float16(tmp_path, build_body))["nodes"] == ["harmful"]


def test_underflow_is_reported(tmp_path):
    def build_body(builder, x):
        scaled_input = builder.Mul(x, 2.0**-13)
        return builder.Div(
            scaled_input, builder.Sqrt(builder.ReduceMean(builder.Pow(scaled_input, 2.0, name="square"), [-1]))
        )

    finding = get_first_precision_finding(diff_against_float16(tmp_path, build_body))
    assert finding["nodes"] == ["square"]
    assert_has_diagnostic(finding["diagnostics"]["summary"], "underflow", dtype="float16")


def test_unrepresentable_constant_is_precision_finding(tmp_path):
    def build_body(builder, x):
        return builder.Mul(builder.Mul(builder.Mul(x, 1e4), 1e-9, name="tiny"), 1e4)

    finding = get_first_precision_finding(diff_against_float16(tmp_path, build_body))
    assert finding["nodes"] == ["tiny"]
    assert_has_diagnostic(
        finding["diagnostics"]["summary"], "out_of_range_value", expected=pytest.approx(1e-9, rel=1e-6, abs=0), actual=0
    )


def test_cancellation_is_reported(tmp_path):
    def build_body(builder, x):
        shifted = builder.Add(x, 20.0)
        mean = builder.ReduceMean(shifted, [-1])
        variance = builder.Sub(
            builder.ReduceMean(builder.Mul(shifted, shifted), [-1]), builder.Mul(mean, mean), name="variance"
        )
        return builder.Div(x, builder.Sqrt(builder.Abs(variance)))

    finding = get_first_precision_finding(diff_against_float16(tmp_path, build_body))
    assert finding["nodes"] == ["variance"]
    assert_has_diagnostic(finding["diagnostics"]["summary"], "error_amplification")


def test_overflow_in_reference_is_reported(tmp_path):
    def build_body(builder, x):
        return builder.Div(builder.Exp(builder.Mul(x, 4.0), name="exp"), 1024.0)

    finding = get_first_precision_finding(
        run_diff(tmp_path, build_network(build_body, np.float16), build_network(build_body, np.float32), INPUTS)
    )
    assert (finding["nodes"], finding["in_reference"]) == (["exp"], True)


def test_nan_in_both_models_is_inconclusive(tmp_path):
    model = build_network(lambda builder, x: builder.Sqrt(x), np.float32)
    report = run_diff(tmp_path, model, model, INPUTS)
    assert report["verdict"] == "inconclusive"
    assert_has_diagnostic(report["diagnostics"]["unchecked"][0], "nan_in_exact_mode", output="y")


def build_quantised_model(*, scale=0.03, read_zero_point=0, relu=False):
    builder = Builder()
    x = builder.MatMul(builder.input("x", [32, 64]), WEIGHT)
    zero = np.uint8(0 if relu else 128)
    x = builder.QuantizeLinear(x, scale, zero, name="quantise")
    x = builder.DequantizeLinear(x, scale, zero + np.uint8(read_zero_point), name="dequantise")
    steps = np.abs(WEIGHT.T).max(axis=0) / 127
    weight = builder.DequantizeLinear(np.round(WEIGHT.T / steps).astype(np.int8), steps, axis=1)
    return builder.model(y=builder.MatMul(x, weight))


@pytest.mark.parametrize(
    ("has_relu", "options", "verdict"),
    [
        (False, {}, "rounding"),
        (True, {"relu": True}, "rounding"),
        (False, {"relu": True}, "precision"),
        (False, {"scale": 0.003}, "precision"),
        (False, {"read_zero_point": 9}, "defect"),
    ],
)
def test_quantiser_errors_are_classified(tmp_path, has_relu, options, verdict):
    reference = build_network(lambda builder, x: builder.Relu(x) if has_relu else x, np.float32)
    report = run_diff(tmp_path, reference, build_quantised_model(**options), INPUTS)
    assert report["verdict"] == verdict, report["text"]
    if verdict != "rounding":
        assert set(report["findings"][0]["nodes"]) <= {"quantise", "dequantise"}


def test_double_rounded_weight_is_not_defect(tmp_path):
    double_rounded = WEIGHT.astype(np.float16)
    double_rounded.ravel()[1::97] *= np.float16(1 + 2.0**-9)

    def build_model(weight, dtype):
        builder = Builder(dtype)
        return builder.model(y=builder.Tanh(builder.MatMul(builder.input("x", [32, 64]), weight)))

    report = run_diff(tmp_path, build_model(WEIGHT, np.float32), build_model(double_rounded, np.float16), INPUTS)
    assert (report["verdict"], report["notes"]) == ("rounding", []), report["text"]
