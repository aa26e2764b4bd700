"""Verdicts on outputs with large elements, a common offset, flipped decisions or declared intermediate types."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from support.assertions import assert_has_diagnostic, assert_no_diagnostic, get_single_finding
from support.checks import check_trace, run_check
from support.harness import run_diff, run_for_report
from support.networks import Builder

RNG = np.random.default_rng(11)
INPUTS = {"x": RNG.normal(size=(40, 24)).astype(np.float32)}
WEIGHT = RNG.normal(size=(24, 60)) / 24**0.5


def add_projection(builder, weight=WEIGHT):
    return builder.MatMul(builder.input("x", [40, 24]), weight, name="project")


def add_quantiser(builder, x, low, high, name="quantise"):
    scale = (high - low) / 255
    zero_point = np.uint8(round(-low / scale))
    return builder.DequantizeLinear(builder.QuantizeLinear(x, scale, zero_point, name=name), scale, zero_point)


def assert_is_rounding(report):
    assert (report["verdict"], report["findings"]) == ("rounding", []), report["text"]


def build_detector(quantisation, axis):
    """`quantisation` is None, "shared" or "separate"."""
    builder = Builder()
    features = builder.Sigmoid(add_projection(builder))
    if axis == 0:
        features = builder.Transpose(features)
    boxes, scores = builder.Split(features, [4, 56], axis=axis, outputs=2)
    boxes = builder.Mul(boxes, 512.0)
    if quantisation == "separate":
        boxes, scores = add_quantiser(builder, boxes, 0, 512, "boxes"), add_quantiser(builder, scores, 0, 1, "scores")
    detections = builder.Concat(boxes, scores, axis=axis, name="concat")
    return builder.model(y=add_quantiser(builder, detections, 0, 512) if quantisation == "shared" else detections)


@pytest.mark.parametrize("axis", [0, 1])
def test_scores_quantised_with_boxes_are_precision_finding(tmp_path, axis):
    reference = build_detector(None, axis)
    assert_is_rounding(run_diff(tmp_path, reference, build_detector("separate", axis), INPUTS))

    report = run_diff(tmp_path, reference, build_detector("shared", axis), INPUTS)
    finding = get_single_finding(report, "precision")
    assert (finding["nodes"], finding["code"]) == (["concat"], "coarse_quantiser")
    assert report["outputs"][0]["relative_error"] < 0.02
    assert report["outputs"][0]["output_error"] == pytest.approx(1)
    assert 'output "y" differs by 100%' in report["text"]


def test_fix_restores_scores_quantised_with_boxes(tmp_path):
    run_diff(tmp_path, build_detector(None, 1), build_detector("shared", 1), INPUTS)
    paths = tmp_path / "candidate.onnx", "--reference", tmp_path / "reference.onnx"
    output = run_for_report(tmp_path, "fix", *paths, "--output", tmp_path / "fixed.onnx", inputs=INPUTS)["outputs"][0]
    assert output["before"] == pytest.approx(1)
    assert output["after"] < 0.01


@pytest.mark.parametrize("hiding_bias", [np.full(60, -90.0), np.r_[-1e4, np.zeros(59)], np.r_[-1e9, np.full(59, 90.0)]])
def test_offset_or_mask_does_not_hide_saturation(tmp_path, hiding_bias):
    def build_model(limit):
        builder = Builder()
        x = builder.input("x", [40, 24])
        x = add_quantiser(builder, x, -limit, limit) if limit else x
        return builder.model(logits=builder.Add(builder.MatMul(x, WEIGHT), hiding_bias))

    assert_is_rounding(run_diff(tmp_path, build_model(None), build_model(4), INPUTS))
    finding = get_single_finding(run_diff(tmp_path, build_model(None), build_model(1), INPUTS), "precision")
    assert finding["nodes"] == ["quantise"]
    assert_has_diagnostic(finding["diagnostics"]["summary"], "saturation")


@pytest.mark.parametrize("output_kind", ["probabilities", "inactive_channels", "padded_rows"])
def test_tiny_slices_of_healthy_model_are_rounding(tmp_path, output_kind):
    def build_model(is_quantised):
        builder = Builder()
        x = add_projection(builder)
        if output_kind == "probabilities":
            x, high = builder.Softmax(builder.Add(x, np.r_[10.0, np.zeros(59)])), 1
        elif output_kind == "inactive_channels":
            x, high = builder.Mul(builder.Relu(x), np.repeat([1, 1e-3, 0], 20)), 5
        else:
            x, high = builder.Mul(builder.Abs(x), np.repeat([40, 1e-6], 20)[:, None]), 200
        return builder.model(y=add_quantiser(builder, x, 0, high) if is_quantised else x)

    report = run_diff(tmp_path, build_model(False), build_model(True), INPUTS)
    assert_is_rounding(report)
    assert report["outputs"][0]["output_error"] == report["outputs"][0]["relative_error"]


def test_mask_value_does_not_hide_wrong_kernel(tmp_path):
    builder = Builder()
    bias = np.r_[-1e9, np.zeros(59)].astype(np.float32)
    model = builder.model(logits=builder.Add(builder.Tanh(add_projection(builder), name="activation"), bias))
    projection = INPUTS["x"] @ WEIGHT.astype(np.float32)

    def check_activation(activation):
        tensors = {"project:0": projection, "activation:0": activation, "logits": activation + bias}
        return check_trace(tmp_path, model, INPUTS, tensors)

    assert_is_rounding(check_activation(np.tanh(projection)))
    finding = get_single_finding(check_activation(np.clip(projection, -1, 1)))
    assert (finding["cause"], finding["nodes"]) == ("runtime", ["activation"])


@pytest.mark.parametrize(("clipped_row_count", "verdict"), [(7, "rounding"), (9, "precision")])
def test_top1_agreement_below_limit_is_precision_finding(tmp_path, clipped_row_count, verdict):
    scores = np.random.default_rng(0).uniform(-3, 3, size=(40, 2000)).astype(np.float32)
    scores[:, 5] = 3.5
    scores[:clipped_row_count, [0, 5]] = 4.5, 5.5  # both saturate, and the first becomes the top class
    builder = Builder()
    model = builder.model(logits=add_quantiser(builder, builder.input("x", [40, 2000]), -4, 4))
    report = run_check(tmp_path, model, {"x": scores})
    assert report["verdict"] == verdict, report["text"]
    assert report["outputs"][0]["output_error"] < 0.02
    if verdict == "precision":
        finding = get_single_finding(report, "precision")
        assert finding["nodes"] == ["quantise"]
        assert_has_diagnostic(finding["diagnostics"]["evidence"], "low_top1_agreement", agreement=31 / 40)


def build_classifier(dtype, gain=1.0):
    builder = Builder(dtype)
    scores = builder.Mul(builder.input("x", [1, 4]), gain, name="gain")
    label = builder.ArgMax(scores, axis=1, keepdims=0, name="select")
    model = builder.model()
    model.graph.output.append(helper.make_tensor_value_info(label, TensorProto.INT64, None))
    return model


def test_flipped_argmax_is_rounding_with_note(tmp_path):
    inputs = {"x": np.float32([[0.5, 3, -1, 3.0001]])}
    report = run_diff(tmp_path, build_classifier(np.float32), build_classifier(np.float16), inputs)
    assert_is_rounding(report)
    assert_has_diagnostic(report["diagnostics"]["notes"], "flipped_near_tie", node="select", flipped_count=1)
    assert report["outputs"][0]["output_error"] == 1
    assert "differs in 1 of 1 element" in report["text"]


def test_tie_from_overflow_is_precision_finding(tmp_path):
    inputs = {"x": np.float32([[0.5, 3, -1, 6]])}
    report = run_diff(tmp_path, build_classifier(np.float32, 3e4), build_classifier(np.float16, 3e4), inputs)
    finding = get_single_finding(report, "precision")
    assert finding["nodes"] == ["gain"]
    assert_has_diagnostic(finding["diagnostics"]["summary"], "overflow")
    assert_no_diagnostic(report["diagnostics"], "flipped_near_tie")


@pytest.mark.parametrize(("score_range", "verdict"), [(1, "rounding"), (200, "precision")])
def test_reordered_topk_is_rounding_only_if_scores_are_accurate(tmp_path, score_range, verdict):
    def build_model(is_quantised):
        builder = Builder()
        scores = builder.Reshape(builder.Sigmoid(add_projection(builder)), [-1])
        scores = add_quantiser(builder, scores, 0, score_range) if is_quantised else scores
        _, indices = builder.TopK(scores, [200], outputs=2, name="rank")
        return builder.model(y=builder.Gather(np.random.default_rng(0).normal(size=(2400, 3)), indices))

    report = run_diff(tmp_path, build_model(False), build_model(True), INPUTS)
    assert report["verdict"] == verdict, report["text"]
    assert report["outputs"][0]["output_error"] > 0.5
    assert_note = assert_has_diagnostic if verdict == "rounding" else assert_no_diagnostic
    assert_note(report["diagnostics"]["notes"], "flipped_near_tie", node="rank")


@pytest.mark.parametrize(("limit", "verdict"), [(100, "rounding"), (8000, "precision")])
def test_integer_cast_flips_are_near_ties_only_if_format_resolves_integers(tmp_path, limit, verdict):
    def build_model(dtype):
        builder = Builder(dtype)
        indices = builder.cast(builder.input("x", [2000]), np.int64)
        return builder.model(y=builder.Gather(builder.constant(np.sin(np.arange(8200.0) ** 2)), indices))

    inputs = {"x": np.random.default_rng(0).uniform(0, limit, 2000).astype(np.float32)}
    report = run_diff(tmp_path, build_model(np.float32), build_model(np.float16), inputs)
    assert report["verdict"] == verdict, report["text"]


@pytest.mark.parametrize("op_type", ["RMSNormalization", "LayerNormalization"])
def test_norm_overflows_only_in_declared_stash_type(tmp_path, op_type):
    def check_norm(stash_type, gain):
        builder = Builder(np.float16)
        x = builder.Mul(builder.input("x", [40, 24]), gain)
        norm = getattr(builder, op_type)(x, np.linspace(1, 2, 24), stash_type=stash_type, name="norm")
        return run_check(tmp_path, builder.model(opset=23, y=norm), INPUTS)

    assert_is_rounding(check_norm(TensorProto.FLOAT16, 10.0))
    wide_report = check_norm(TensorProto.FLOAT, 500.0)
    assert_is_rounding(wide_report)
    assert_has_diagnostic(wide_report["diagnostics"]["notes"], "intermediate_overflow", node="norm")

    finding = get_single_finding(check_norm(TensorProto.FLOAT16, 500.0), "precision")
    assert finding["nodes"] == ["norm"]
    assert_has_diagnostic(finding["diagnostics"]["summary"], "overflow", dtype="float16")
