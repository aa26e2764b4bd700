"""Models with random operators in `diff`, under a runtime and against a trace."""

import numpy as np
import onnx
import pytest
from support.adapters import write_wrapper_adapter
from support.assertions import assert_has_diagnostic, get_single_defect
from support.checks import MATRIX_INPUTS, WEIGHTS, check_trace, make_runtime_options, run_check
from support.harness import run_diff, run_model
from support.networks import Builder
from support.random_models import RANDOM_OPERATORS, SHAPE, build_noisy_model


@pytest.mark.parametrize("op_type", RANDOM_OPERATORS)
def test_diff_shares_draw_and_finds_wrong_parameter(op_type, tmp_path):
    reference = build_noisy_model(op_type)
    assert run_diff(tmp_path, reference, reference, MATRIX_INPUTS)["verdict"] == "identical"
    finding = get_single_defect(run_diff(tmp_path, reference, build_noisy_model(op_type, 0.5), MATRIX_INPUTS))
    assert finding["op_type"] == {"Bernoulli": "Mul", "Multinomial": "Add"}.get(op_type, op_type)


def build_two_draws(names, order):
    builder = Builder()
    x = builder.input("x", SHAPE)
    draws = {index: builder.RandomNormalLike(x, name=names[index]) for index in dict.fromkeys(order)}
    return builder.model(y=builder.Add(builder.Mul(draws[0], x), draws.get(1, draws[0])))


@pytest.mark.parametrize(
    ("names", "order", "verdict"),
    [("ab", (1, 0), "identical"), ("cd", (1, 0), "identical"), ("bc", (0, 1), "identical"), ("cd", (0, 0), "defect")],
)
def test_diff_accepts_reordered_draws_but_not_reused_draw(names, order, verdict, tmp_path):
    report = run_diff(tmp_path, build_two_draws("ab", (0, 1)), build_two_draws(names, order), MATRIX_INPUTS)
    assert report["verdict"] == verdict, report["text"]


def test_diff_gives_independent_nodes_different_draws(tmp_path):
    def build_model(names, gain):
        builder = Builder()
        x = builder.input("x", SHAPE)
        difference = builder.Sub(*(builder.RandomNormalLike(x, name=name) for name in names))
        return builder.model(y=builder.Add(x, builder.Mul(difference, gain, name="gain")))

    report = run_diff(tmp_path, build_model("ab", 2.0), build_model("cd", 5.0), MATRIX_INPUTS)
    assert get_single_defect(report)["nodes"] == ["gain"]


@pytest.mark.parametrize("sign", [1, -1])
def test_dropout_must_retain_values_of_its_input(sign, tmp_path):
    builder = Builder()
    model = builder.model(y=builder.Dropout(builder.input("x", SHAPE), 0.25, True, name="draw"))
    is_retained = np.random.default_rng(1).random(SHAPE) > 0.25
    draw = (sign * MATRIX_INPUTS["x"] * is_retained / 0.75).astype(np.float32)
    report = check_trace(tmp_path, model, MATRIX_INPUTS, {"draw": draw, "y": draw})
    assert report["verdict"] == ("identical" if sign == 1 else "defect"), report["text"]


def test_diff_on_runtime_compares_outputs_of_same_draw(tmp_path):
    model = build_noisy_model("RandomNormal")
    report = run_diff(tmp_path, model, model, MATRIX_INPUTS, *make_runtime_options())
    assert report["verdict"] in ("identical", "rounding"), report["text"]
    assert report["outputs"][0]["output_error"] < 1e-5


@pytest.mark.parametrize("op_type", RANDOM_OPERATORS)
def test_runtime_draw_has_simulated_distribution(op_type, tmp_path):
    model = build_noisy_model(op_type)
    report = run_check(tmp_path, model, MATRIX_INPUTS, *make_runtime_options())
    assert report["verdict"] == "rounding", report["text"]
    assert report["unchecked_nodes"] == 0


@pytest.mark.parametrize(
    ("op_type", "node", "edit", "code"),
    [
        ("RandomNormal", "draw", "node.attribute.remove(node.attribute[1])", "incorrect_distribution"),
        ("Dropout", "before", "node.op_type = 'Gemm'; node.attribute.append(ALPHA)", "incorrect_kernel"),
        ("Dropout", "after", "node.op_type = 'Gemm'; node.attribute.append(ALPHA)", "incorrect_kernel"),
    ],
)
def test_runtime_fault_is_found_at_and_around_draw(op_type, node, edit, code, tmp_path):
    body = f"""
        edited, ALPHA = onnx.load(model), onnx.helper.make_attribute("alpha", 2.0)
        for node in edited.graph.node:
            if node.name == "{node}":
                {edit}
        model = str(DIRECTORY / "edited.onnx")
        onnx.save(edited, model)
    """
    runtime = write_wrapper_adapter(tmp_path, body)
    finding = get_single_defect(
        run_check(tmp_path, build_noisy_model(op_type), MATRIX_INPUTS, *make_runtime_options(runtime))
    )
    assert finding["nodes"] == [node]
    assert_has_diagnostic(finding["diagnostics"], code)


@pytest.mark.parametrize(
    ("has_draw", "scale", "gain", "verdict"),
    [
        (True, 0.25, 1, "rounding"),
        (True, 0.25, 1.1, "defect"),
        (True, 1, 1, "defect"),
        (False, 0.25, 1, "inconclusive"),
    ],
)
def test_trace_supplies_draw(has_draw, scale, gain, verdict, tmp_path):
    draw = np.random.default_rng(0).normal(1, scale, SHAPE).astype(np.float32)
    tensors = {"y": (gain * (draw + MATRIX_INPUTS["x"]) @ WEIGHTS[1]).astype(np.float32)}
    report = check_trace(
        tmp_path, build_noisy_model("RandomNormal"), MATRIX_INPUTS, tensors | ({"draw": draw} if has_draw else {})
    )
    assert report["verdict"] == verdict, report["text"]


def test_bernoulli_gives_one_with_probability_of_input(tmp_path):
    builder = Builder()
    model = builder.model(y=builder.Bernoulli(builder.input("x", [3, 4000])))
    probabilities = np.array([[0], [0.2], [1]], np.float32)
    y = run_model(tmp_path, model, {"x": probabilities.repeat(4000, 1)})["y"]
    np.testing.assert_allclose(y.mean(1, keepdims=True), probabilities, atol=0.02)


def test_draw_in_subgraph_is_inconclusive(tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18]> g (float[48, 64] x) => (float[48, 64] y) {'
        " flag = Constant <value = bool {1}> ()"
        " y = If (flag) <then_branch = a () => (float[48, 64] t) { t = RandomNormalLike (x) },"
        " else_branch = b () => (float[48, 64] e) { e = Neg (x) }> }"
    )
    assert run_check(tmp_path, model, MATRIX_INPUTS, *make_runtime_options())["verdict"] == "inconclusive"
