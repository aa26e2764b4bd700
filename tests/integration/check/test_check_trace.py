"""`check --trace`: verification of tensors captured on a device."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from onnx import helper
from support.assertions import (
    DiagnosticPattern,
    assert_has_diagnostic,
    assert_has_match,
    assert_no_diagnostic,
    get_single_finding,
)
from support.checks import MATRIX_INPUTS, WEIGHTS, build_layers, capture_tensors, check_trace
from support.harness import run_for_report, run_model, save_model
from support.networks import IMAGE, TOKENS, Builder, build_convnet, build_transformer


def compute_trace(matmul=lambda x, w: x @ w, activation=np.tanh):
    tensors, x = {}, MATRIX_INPUTS["x"]
    for index, weight in enumerate(WEIGHTS.astype(np.float32)):
        tensors[f"product{index}:0"] = x = matmul(x, weight).astype(np.float32)
        tensors[f"activation{index}:0"] = x = activation(x).astype(np.float32)
    return tensors | {"y": x}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_correct_trace_passes_with_all_nodes_checked(tmp_path, dtype):
    model = build_transformer(decomposed=True, dtype=dtype)
    report = check_trace(tmp_path, model, TOKENS, capture_tensors(model, TOKENS))
    assert (report["verdict"], report["notes"], report["simulated"]) == ("rounding", [], False), report["text"]
    assert (report["checked_nodes"], report["unchecked_nodes"]) == (len(model.graph.node), 0)


@pytest.mark.parametrize(("fault", "node"), [("axis", "softmax1"), ("epsilon", "norm1"), ("transposed", "out1")])
def test_only_faulty_node_is_reported(tmp_path, fault, node):
    finding = get_single_finding(
        check_trace(
            tmp_path, build_transformer(), TOKENS, capture_tensors(build_transformer(faults=[(fault, 1)]), TOKENS)
        )
    )
    assert (finding["cause"], finding["nodes"], finding["repeats"]) == ("runtime", [node], [])


def test_partial_trace_localises_fault_between_tensors(tmp_path):
    tensors = capture_tensors(build_convnet(faults=[("pads", 3)]), IMAGE)
    partial_trace = {name: x for name, x in tensors.items() if name.startswith(("relu", "y"))}
    finding = get_single_finding(check_trace(tmp_path, build_convnet(), IMAGE, partial_trace))
    assert (finding["nodes"][0], len(finding["nodes"])) == ("conv3", 3)


def test_trace_without_outputs_is_inconclusive(tmp_path):
    report = check_trace(tmp_path, build_layers(), MATRIX_INPUTS, {"activation2:0": compute_trace()["activation2:0"]})
    assert (report["verdict"], report["checked_nodes"], report["unchecked_nodes"]) == ("inconclusive", 6, 7)


@pytest.mark.parametrize("faults", [(), [("pads", 3)], [("element", 0)]])
def test_renamed_and_transposed_trace_matches_by_value(tmp_path, faults):
    tensors = [
        x
        for name, x in capture_tensors(build_convnet(faults=faults), IMAGE).items()
        if name.startswith(("conv", "relu"))
    ]
    tensors = {f"hook{index}": x for index, x in enumerate(tensors)} | {
        "result": capture_tensors(build_convnet(faults=faults), IMAGE)["y"]
    }
    if not faults:
        tensors["hook1"] = tensors["hook1"].transpose(0, 2, 3, 1)
    report = check_trace(tmp_path, build_convnet(), IMAGE, tensors)
    assert [finding["nodes"] for finding in report["findings"]] == [[f"conv{layer}"] for _, layer in faults]
    assert (report["status"], report["notes"]) == (len(faults), []), report["text"]


def test_diff_accepts_trace_as_reference(tmp_path):
    tensors = capture_tensors(build_transformer(), TOKENS)
    hooks = [tensors[f"{kind}{n}:0"] for n in range(3) for kind in ("norm", "softmax", "out", "up", "layer")]
    np.savez(tmp_path / "hooks.npz", **{f"module.{n}": x for n, x in enumerate([*hooks, tensors["logits"]])})
    candidate = save_model(tmp_path, "candidate.onnx", build_transformer(decomposed=True, faults=[("transposed", 1)]))
    finding = get_single_finding(run_for_report(tmp_path, "diff", tmp_path / "hooks.npz", candidate, inputs=TOKENS))
    assert finding["cause"] == "graph"
    assert "out1" in finding["nodes"]


def test_overflow_is_reproduced_from_outputs_only(tmp_path):
    model = build_layers("Relu", np.float16, gain=20)
    report = check_trace(tmp_path, model, MATRIX_INPUTS, run_model(tmp_path, model, MATRIX_INPUTS))
    assert get_single_finding(report, "precision")["cause"] == "precision"
    assert_has_diagnostic(report["diagnostics"]["notes"][0], "reproduced_by_simulation")


def round_to_dtype(x, dtype):
    return x.astype(dtype).astype(np.float32)


@pytest.mark.parametrize(
    ("kernels", "expected_note"),
    [
        (
            {"matmul": lambda x, w: round_to_dtype(x, bfloat16) @ round_to_dtype(w, bfloat16)},
            DiagnosticPattern("narrower_format", format=[DiagnosticPattern("format_bfloat16")]),
        ),
        (
            {"matmul": lambda x, w: round_to_dtype(x, np.float16) @ round_to_dtype(w, np.float16)},
            DiagnosticPattern("narrower_format", format=[DiagnosticPattern("format_float16_or_tf32")]),
        ),
        ({"activation": lambda x: np.tanh(x) * (1 + 1e-4 * np.sin(40 * x))}, DiagnosticPattern("approximate_kernel")),
    ],
)
def test_low_precision_kernel_is_reported_as_note(tmp_path, kernels, expected_note):
    report = check_trace(tmp_path, build_layers(), MATRIX_INPUTS, compute_trace(**kernels))
    assert (report["verdict"], report["findings"]) == ("rounding", []), report["text"]
    assert_has_match(report["diagnostics"]["notes"][0], expected_note)


def test_fault_below_bfloat16_noise_is_defect(tmp_path):
    finding = get_single_finding(
        check_trace(tmp_path, build_layers(), MATRIX_INPUTS, compute_trace(matmul=lambda x, w: 1.003 * x @ w))
    )
    assert (finding["nodes"], len(finding["repeats"])) == (["product0"], 5)
    assert_has_diagnostic(finding["diagnostics"]["evidence"], "scaled_tensor", scale=pytest.approx(1.003, abs=5e-6))


def compute_16_bit_trace(dtype, matmul=lambda x, w: x @ w, activation=np.tanh):
    """Returns the trace of a device that stores every tensor and weight in `dtype`."""
    return compute_trace(
        lambda x, w: round_to_dtype(matmul(round_to_dtype(x, dtype), round_to_dtype(w, dtype)), dtype),
        lambda x: round_to_dtype(activation(x), dtype),
    )


def check_16_bit_trace(directory, dtype, is_declared, **kernels):
    tensors = compute_16_bit_trace(dtype, **kernels)
    return check_trace(directory, build_layers(dtype=dtype if is_declared else np.float32), MATRIX_INPUTS, tensors)


def matmul_with_bfloat16_accumulator(x, w):
    total = np.zeros((len(x), w.shape[1]), np.float32)
    for column, row in zip(x.T, w, strict=True):
        total = round_to_dtype(total + np.outer(column, row), bfloat16)
    return total


def truncate_to_bfloat16(x):
    return (x.view(np.uint32) & 0xFFFF0000).view(np.float32)


SCALED_RESULT = DiagnosticPattern("scaled_tensor", baseline=[DiagnosticPattern("expected_baseline")])
OFFSET_RESULT = DiagnosticPattern("offset_tensor", baseline=[DiagnosticPattern("expected_baseline")])


@pytest.mark.parametrize("is_declared", [True, False])
@pytest.mark.parametrize(
    ("dtype", "kernels", "node", "expected_evidence"),
    [
        (bfloat16, {"matmul": lambda x, w: 1.015 * x @ w}, "product", SCALED_RESULT),
        (bfloat16, {"matmul": lambda x, w: 1.08 * x @ w}, "product", SCALED_RESULT),
        (bfloat16, {"matmul": lambda x, w: x[:, 1:] @ w[1:]}, "product", DiagnosticPattern("kernel_error")),
        (bfloat16, {"activation": lambda x: np.tanh(x) + 0.01}, "activation", OFFSET_RESULT),
        (np.float16, {"matmul": lambda x, w: 1.003 * x @ w}, "product", SCALED_RESULT),
    ],
)
def test_small_fault_is_distinguished_from_16_bit_rounding(
    tmp_path, dtype, is_declared, kernels, node, expected_evidence
):
    findings = check_16_bit_trace(tmp_path, dtype, is_declared, **kernels)["findings"]
    node_names = [location["nodes"][0] for finding in findings for location in (finding, *finding["repeats"])]
    assert sorted(node_names) == [f"{node}{index}" for index in range(len(WEIGHTS))]
    assert_has_match(findings[0]["diagnostics"]["evidence"], expected_evidence)


@pytest.mark.parametrize("is_declared", [True, False])
@pytest.mark.parametrize(
    ("matmul", "exceeds_one_percent"),
    [(np.matmul, False), (matmul_with_bfloat16_accumulator, True), (lambda x, w: truncate_to_bfloat16(x @ w), True)],
)
def test_correct_bfloat16_kernels_are_not_defects(tmp_path, is_declared, matmul, exceeds_one_percent):
    report = check_16_bit_trace(tmp_path, bfloat16, is_declared, matmul=matmul)
    if exceeds_one_percent and not is_declared:
        assert_has_diagnostic(get_single_finding(report, "precision")["diagnostics"], "undeclared_format")
        return
    assert (report["verdict"], report["findings"]) == ("rounding", []), report["text"]


def test_rounded_scalar_factor_is_not_reported_as_bias(tmp_path):
    builder = Builder(bfloat16)
    model = builder.model(
        y=builder.Mul(builder.input("x", [48, 64]), builder.Exp(builder.ReduceMax(builder.input("z", [2]), name="top")))
    )
    inputs = {"x": round_to_dtype(MATRIX_INPUTS["x"], bfloat16), "z": np.float32([0, 8.03])}
    unrounded_scalar_result = round_to_dtype(inputs["x"] * np.exp(inputs["z"][1]), bfloat16)
    report = check_trace(tmp_path, model, inputs, {"top:0": np.float32([8]), "y": unrounded_scalar_result})
    assert report["verdict"] == "rounding", report["text"]


@pytest.mark.parametrize(("indices", "verdict"), [([[2, 0]], "rounding"), ([[1, 0]], "defect")])
def test_topk_accepts_any_tied_index(tmp_path, indices, verdict):
    builder = Builder()
    model = builder.model(y=builder.TopK(builder.input("x", [1, 3]), [2], outputs=2, name="top")[1])
    tensors = {"top:1": np.int64(indices), "y": np.float32(indices)}
    report = check_trace(tmp_path, model, {"x": np.float32([[5, 1, 5]])}, tensors)
    assert (report["verdict"] == "defect") == (verdict == "defect"), report["text"]


def build_lstm(reverse_is_wrong=False):
    rng = np.random.default_rng(6)
    w, r = rng.normal(size=(2, 32, 64)) / 8, rng.normal(size=(2, 32, 8)) / 3
    builder = Builder()
    x = builder.Tanh(builder.Reshape(builder.input("x", [48, 64]), [12, 4, 64]))
    if reverse_is_wrong:  # both directions run forwards
        directions = [builder.LSTM(x, w[[side]], r[[side]], hidden_size=8) for side in (0, 1)]
        y = builder.Concat(*directions, axis=1, name="lstm")
    else:
        y = builder.LSTM(x, w, r, hidden_size=8, direction="bidirectional", name="lstm")
    return builder.model(y=builder.MatMul(y, WEIGHTS[0, :8], name="head"))


def test_wrong_lstm_reverse_direction_is_detected(tmp_path):
    tensors = capture_tensors(build_lstm(reverse_is_wrong=True), MATRIX_INPUTS)
    finding = get_single_finding(
        check_trace(tmp_path, build_lstm(), MATRIX_INPUTS, {name: tensors[name] for name in ("n1:0", "lstm:0", "y")})
    )
    assert finding["nodes"] == ["lstm"]
    assert_has_diagnostic(finding["diagnostics"]["evidence"], "axis_index", axis=1, index=1)


def build_quantised_layers():
    builder = Builder()
    x = builder.input("x", [48, 64])
    for index, weight in enumerate(WEIGHTS):
        step = 0.5 if index == 4 else 0.04
        codes = builder.QuantizeLinear(
            builder.MatMul(x, weight, name=f"product{index}"), step, np.int8(0), name=f"levels{index}"
        )
        x = builder.DequantizeLinear(codes, step, np.int8(0), name=f"real{index}")
    return builder.model(y=x)


def compute_quantised_trace(round_to_code):
    tensors, x = {}, MATRIX_INPUTS["x"]
    for index, weight in enumerate(WEIGHTS.astype(np.float32)):
        step = np.float32(0.5 if index == 4 else 0.04)
        tensors[f"real{index}:0"] = x = np.clip(round_to_code(x @ weight / step), -128, 127).astype(np.float32) * step
    return tensors | {"y": x}


def test_propagated_tie_breaking_differences_are_rounding(tmp_path):
    tensors = compute_quantised_trace(lambda steps: np.round(steps + 2e-3))
    for partial_trace in (tensors, {"y": tensors["y"]}):
        report = check_trace(tmp_path, build_quantised_layers(), MATRIX_INPUTS, partial_trace)
        assert report["verdict"] == "rounding", report["text"]
        assert report["model_error"] > 0.1, report["text"]
    assert tensors["y"].tolist() != run_model(tmp_path, build_quantised_layers(), MATRIX_INPUTS)["y"].tolist()
    assert report["layer_shares"][0]["node"] == "product4"
    assert report["layer_shares"][0]["share"] > 0.9


def test_truncating_quantiser_is_defect(tmp_path):
    assert (
        check_trace(tmp_path, build_quantised_layers(), MATRIX_INPUTS, compute_quantised_trace(np.floor))["verdict"]
        == "defect"
    )


def test_trace_without_inputs_is_inconclusive(tmp_path):
    assert check_trace(tmp_path, build_layers(), None, MATRIX_INPUTS | compute_trace())["verdict"] == "rounding"
    report = check_trace(tmp_path, build_layers(), None, compute_trace())
    assert (report["verdict"], report["findings"]) == ("inconclusive", [])
    assert_has_diagnostic(report["diagnostics"]["unchecked"][0], "trace_inputs_missing")


def test_gelu_negative_tail_is_rounding(tmp_path):
    builder = Builder()
    x = builder.input("x", [48, 64])
    model = builder.model(y=builder.Mul(builder.Mul(x, 0.5), builder.Add(builder.Erf(builder.Mul(x, 0.5**0.5)), 1.0)))
    inputs = {"x": 2 * MATRIX_INPUTS["x"] - 5}
    report = check_trace(tmp_path, model, inputs, {"y": capture_tensors(model, inputs)["y"]})
    assert (report["verdict"], report["notes"]) == ("rounding", []), report["text"]


def test_long_matmul_with_activation_outliers_is_rounding(tmp_path):
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(64, 1536)).astype(np.float32), rng.normal(size=(1536, 576)).astype(np.float32)
    x[0, [0, -1]] = 3e4
    weight[-1, 8:] = -weight[0, 8:]
    builder = Builder()
    model = builder.model(y=builder.MatMul(builder.input("x", x.shape), weight))
    sequential_sum = sum(np.outer(column, row) for column, row in zip(x.T, weight, strict=True))
    report = check_trace(tmp_path, model, {"x": x}, {"y": sequential_sum})
    assert report["verdict"] == "rounding", report["text"]
    assert_no_diagnostic(report["diagnostics"], "negligible_runtime_fault")


@pytest.mark.parametrize("value", [0, np.nan])
def test_constant_trace_tensor_is_unmatched(tmp_path, value):
    tensors = {f"hook{index}": x for index, x in enumerate(list(compute_trace().values())[1:])}
    report = check_trace(
        tmp_path, build_layers(), MATRIX_INPUTS, {"scratch": np.full_like(MATRIX_INPUTS["x"], value)} | tensors
    )
    assert report["verdict"] == "rounding", report["text"]
    assert_has_diagnostic(report["diagnostics"]["notes"][0], "unmatched_trace_tensors", first_tensor="scratch")


def test_trace_tensor_with_nans_matches_by_value(tmp_path):
    builder = Builder()
    model = builder.model(y=builder.IsNaN(builder.Sqrt(builder.input("x", [48, 64]))))
    roots = np.where(MATRIX_INPUTS["x"] < 0, np.nan, np.abs(MATRIX_INPUTS["x"]) ** 0.5)
    report = check_trace(tmp_path, model, MATRIX_INPUTS, {"hook": roots, "y": np.float32(MATRIX_INPUTS["x"] < 0)})
    assert (report["findings"], report["notes"]) == ([], []), report["text"]


def test_missing_transpose_is_not_treated_as_layout_change(tmp_path):
    builder = Builder()
    model = builder.model(y=builder.Flatten(builder.Transpose(builder.input("x", [48, 64]), name="turn")))
    report = check_trace(tmp_path, model, MATRIX_INPUTS, {"turn:0": MATRIX_INPUTS["x"], "y": MATRIX_INPUTS["x"]})
    assert get_single_finding(report)["nodes"] == ["turn"]


def test_raw_intermediate_takes_its_shape_from_the_input_in_the_trace(tmp_path):
    builder = Builder()
    builder.input("x", ["batch", 3])
    builder.nodes += [helper.make_node("Neg", ["x"], ["negated"]), helper.make_node("Relu", ["negated"], ["result"])]
    model_path = save_model(tmp_path, "model.onnx", builder.model(y="result"))
    x = np.arange(-7, 8, dtype=np.float32).reshape(5, 3)
    (tmp_path / "trace").mkdir()
    for name, array in {"x": x, "negated": -x, "y": np.maximum(-x, 0)}.items():
        array.tofile(tmp_path / f"trace/{name}.bin")
    report = run_for_report(tmp_path, "check", model_path, "--trace", tmp_path / "trace")
    assert report["status"] == 0, report["text"]
