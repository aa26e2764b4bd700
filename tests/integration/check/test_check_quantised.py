"""`check` on ONNX Runtime's optimisations of quantised graphs, which lose precision but are not defects."""

import numpy as np
import pytest
from support.adapters import FAULTY_ADAPTER, check_with_runtime
from support.assertions import DiagnosticPattern, assert_has_diagnostic, get_single_finding
from support.checks import check_trace
from support.harness import run_for_report, run_model, save_model
from support.models import parse_model
from support.networks import Builder

RNG = np.random.default_rng(3)


def build_qdq_layer(op_type, shape, weight):
    builder = Builder()

    def add_qdq(x):
        return builder.DequantizeLinear(builder.QuantizeLinear(x, 0.04, np.uint8(128)), 0.04, np.uint8(128))

    layer = getattr(builder, op_type)(add_qdq(builder.input("x", shape)), weight, np.ones(8), name="layer")
    return builder.model(y=add_qdq(layer))


@pytest.mark.parametrize(
    ("op_type", "shape", "weight"), [("Conv", [1, 8, 9, 9], [8, 8, 3, 3]), ("Gemm", [40, 72], [72, 8])]
)
def test_runtime_weight_quantisation_is_rounding(tmp_path, op_type, shape, weight):
    report = check_with_runtime(tmp_path, build_qdq_layer(op_type, shape, RNG.normal(size=weight) / 9), "onnxruntime")
    assert report["verdict"] == "rounding", report["text"]
    assert_has_diagnostic(
        report["diagnostics"]["notes"], "narrower_format", format=[DiagnosticPattern("format_int8_weights")]
    )


def test_runtime_activation_quantisation_does_not_mask_wrong_scale(tmp_path):
    builder = Builder()
    packed, steps = RNG.integers(0, 256, (64, 4, 16), np.uint8), RNG.uniform(0.01, 0.02, 64 * 4)
    attributes = {"K": 128, "N": 64, "bits": 4, "block_size": 32, "accuracy_level": 4, "domain": "com.microsoft"}
    model = builder.model(
        y=builder.MatMulNBits(builder.input("x", [16, 128]), packed, steps, name="layer", **attributes)
    )
    report = check_with_runtime(tmp_path, model, "onnxruntime")
    assert report["verdict"] == "rounding", report["text"]
    assert check_with_runtime(tmp_path, model, f"{FAULTY_ADAPTER}:node=layer,scale=1.03")["verdict"] == "defect"


RESIZE_MODEL = """g (TYPE[1, 2, 9, 9] x) => (TYPE[1, 2, 18, 18] y) <float[4] scales = {1, 1, 2, 2}> {
    y = Resize <mode = "linear"> (x, , scales) }"""


def test_truncating_integer_resize_is_precision(tmp_path):
    report = check_with_runtime(tmp_path, parse_model(RESIZE_MODEL.replace("TYPE", "uint8")), "onnxruntime")
    assert_has_diagnostic(
        get_single_finding(report, "precision")["diagnostics"],
        "undeclared_format",
        format=[DiagnosticPattern("format_truncated_integers")],
    )


@pytest.mark.parametrize(
    ("round_to_integer", "verdict"),
    [
        (lambda y: np.floor(y + 0.5), "rounding"),
        (lambda y: np.ceil(y - 0.5), "rounding"),
        (np.floor, "precision"),
        (lambda y: np.round(y) - 2, "defect"),
    ],
    ids=["ties up", "ties down", "floor", "offset"],
)
def test_integer_resize_may_break_ties_either_way(tmp_path, round_to_integer, verdict):
    x = RNG.integers(10, 200, (1, 2, 9, 9), np.uint8)
    unrounded = run_model(tmp_path, parse_model(RESIZE_MODEL.replace("TYPE", "float")), {"x": np.float32(x)})["y"]
    model = parse_model(RESIZE_MODEL.replace("TYPE", "uint8"))
    report = check_trace(tmp_path, model, {"x": x}, {"y": np.uint8(round_to_integer(unrounded))})
    assert report["verdict"] == verdict, report["text"]


def test_tie_breaking_difference_in_small_output_is_rounding(tmp_path):
    model = parse_model("""g (float[2] x) => (float[2] y) <float step = {1}, uint8 zero = {0}> {
        a = QuantizeLinear (x, step, zero) b = DequantizeLinear (a, step, zero) c = Sqrt (b)
        d = QuantizeLinear (c, step, zero) y = DequantizeLinear (d, step, zero) }""")
    path, inputs = save_model(tmp_path, "model.onnx", model), {"x": np.float32([9, 30])}
    for observed, verdict in ([3, 6], "rounding"), ([3, 9], "defect"):
        np.savez(tmp_path / "trace.npz", y=np.float32(observed))
        report = run_for_report(tmp_path, "check", path, "--trace", tmp_path / "trace.npz", inputs=inputs)
        assert report["verdict"] == verdict, report["text"]
