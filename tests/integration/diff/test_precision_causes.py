"""`diff` names the costliest quantised layer and a saturating quantiser, and passes near-ties of set selections."""

import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import types
from onnx import TensorProto, helper
from support.assertions import assert_has_diagnostic, assert_no_diagnostic, get_single_finding
from support.harness import run_diff, run_for_report, save_model
from support.networks import Builder

WIDTH = 32
INPUTS = {"x": np.random.default_rng(0).normal(size=(40, WIDTH)).astype(np.float32)}


def add_quantised_weight(builder, weight, max_level):
    step = np.abs(weight).max() / max_level
    return builder.DequantizeLinear(np.rint(weight / step).astype(np.int8), step)


def add_symmetric_quantiser(builder, x, limit):
    levels = builder.QuantizeLinear(x, limit / 127, np.int8(0), name="quantise")
    return builder.DequantizeLinear(levels, limit / 127, np.int8(0))


def build_parallel_layers(is_quantised, gains, max_levels, table_row_count=0):
    """Sums one layer for each of `gains`. An unquantised table adds to the size of the model."""
    rng = np.random.default_rng(1)
    builder = Builder()
    x = total = builder.input("x", [40, WIDTH])
    for index, (gain, max_level) in enumerate(zip(gains, max_levels, strict=True)):
        weight = rng.normal(size=(WIDTH, WIDTH))
        weight = add_quantised_weight(builder, weight, max_level) if is_quantised else weight
        total = builder.Add(total, builder.Mul(builder.MatMul(x, weight, name=f"layer{index}"), gain))
    if table_row_count:
        total = builder.Add(total, builder.Gather(np.zeros((table_row_count, WIDTH), np.float32), [0]))
    return builder.model(y=total)


@pytest.mark.parametrize("costliest_index", [0, 17, 47])
def test_costliest_layer_is_found_despite_coarser_weight(tmp_path, costliest_index):
    gains, max_levels = np.ones(48), np.full(48, 7)
    gains[costliest_index] = 3
    gains[30], max_levels[30] = 0.1, 3
    report = run_diff(tmp_path, *(build_parallel_layers(flag, gains, max_levels) for flag in (False, True)), INPUTS)
    finding = get_single_finding(report, "precision")
    assert finding["nodes"] == [f"layer{costliest_index}"]
    assert report["layer_shares"][0]["share"] == pytest.approx(9 / 55, rel=0.3)


@pytest.mark.parametrize(
    ("max_level", "verdict", "ranked_nodes"), [(127, "rounding", []), (7, "precision", ["layer1"])]
)
def test_large_model_is_ranked_only_for_finding(tmp_path, max_level, verdict, ranked_nodes):
    models = (build_parallel_layers(flag, [1.0, 3.0], [max_level] * 2, 2**18) for flag in (False, True))
    report = run_diff(tmp_path, *models, INPUTS)
    assert report["verdict"] == verdict, report["text"]
    assert [layer["node"] for layer in report["layer_shares"][:1]] == ranked_nodes


def test_costliest_activation_quantiser_is_named_without_majority(tmp_path):
    def build_model(is_quantised):
        builder = Builder()
        x = builder.input("x", [40, WIDTH])
        for index, step in enumerate([0.25, 0.35, 0.25, 0.25, 0.25]):
            x = builder.Neg(x, name=f"layer{index}")
            if is_quantised:
                scale = step * (1 + index / 50)  # distinct grids have independent errors
                x = builder.DequantizeLinear(builder.QuantizeLinear(x, scale, np.int8(0)), scale, np.int8(0))
        return builder.model(hidden=x)

    report = run_diff(tmp_path, build_model(False), build_model(True), INPUTS)
    finding = get_single_finding(report, "precision")
    assert (finding["nodes"], finding["code"]) == (["layer1"], "coarse_quantiser")
    assert report["layer_shares"][0]["share"] < 0.5


def diff_clipped_layer(directory, inputs, limit, max_level):
    def build_model(is_quantised):
        builder = Builder()
        x, weight = builder.input("x", [40, WIDTH]), np.random.default_rng(1).normal(size=(WIDTH, WIDTH))
        if is_quantised:
            x, weight = add_symmetric_quantiser(builder, x, limit), add_quantised_weight(builder, weight, max_level)
        return builder.model(hidden=builder.MatMul(x, weight, name="layer"))

    return run_diff(directory, build_model(False), build_model(True), inputs)


@pytest.mark.parametrize(
    ("limit", "max_level", "expected_codes"),
    [
        (4, 15, []),
        (1.9, 15, ["saturation"]),  # neither cause exceeds 10% alone
        (1.5, 3, ["excessive_compression", "saturation"]),
    ],
)
def test_saturation_is_reported_beside_rounding(tmp_path, limit, max_level, expected_codes):
    inputs = {"x": np.clip(INPUTS["x"], -2.75, 2.75)}
    report = diff_clipped_layer(tmp_path, inputs, limit, max_level)
    assert [finding["code"] for finding in report["findings"]] == expected_codes, report["text"]
    assert_no_diagnostic(report["diagnostics"], "minor_saturation")


def test_saturation_without_significant_error_is_note(tmp_path):
    x = INPUTS["x"].copy()
    x[0, 0] = 4.5
    report = diff_clipped_layer(tmp_path, {"x": np.where(x == 4.5, x, np.clip(x, -2, 2))}, 2, 31)
    assert report["verdict"] == "rounding", report["text"]
    assert_has_diagnostic(report["diagnostics"]["notes"], "minor_saturation", node="quantise", max_abs_value=4.5)


def build_suppression(dtype, gain):
    builder = Builder(dtype)
    scores = builder.Div(builder.Mul(builder.input("x", [1, 1, 3]), gain, name="gain"), gain)
    boxes = builder.constant([[[2.0 * index, 0, 2 * index + 1, 1] for index in range(3)]], np.float32)
    thresholds = (builder.constant([0.5], np.float32) for _ in range(2))
    selection = builder.NonMaxSuppression(boxes, builder.cast(scores, np.float32), [3], *thresholds, name="select")
    model = builder.model()
    model.graph.output.append(helper.make_tensor_value_info(selection, TensorProto.INT64, None))
    return model


@pytest.mark.parametrize(("gain", "verdict"), [(2.0, "rounding"), (2.0**-24, "precision")])
def test_resized_selection_is_rounding_only_at_near_tie(tmp_path, gain, verdict):
    inputs = {"x": np.float32([[[0.5001, 0.9, 0.3]]])}
    report = run_diff(tmp_path, build_suppression(np.float32, gain), build_suppression(np.float16, gain), inputs)
    assert report["verdict"] == verdict, report["text"]
    assert_note = assert_has_diagnostic if verdict == "rounding" else assert_no_diagnostic
    assert_note(report["diagnostics"]["notes"], "flipped_near_tie", node="select")
    if verdict == "rounding":
        assert "differs in 3 of 6 elements" in report["text"]  # the absent row is all zeros


def test_near_tie_that_causes_infinity_is_precision(tmp_path):
    def build_model(dtype):
        builder = Builder(dtype)
        x = builder.input("x", [256])
        return builder.model(y=builder.Reciprocal(builder.Sub(builder.Floor(x), 3.0)))

    inputs = {"x": np.float32([2.9999] + [1.5] * 255)}
    report = run_diff(tmp_path, build_model(np.float32), build_model(np.float16), inputs)
    assert report["verdict"] == "precision", report["text"]


def test_check_compares_resized_selection(tmp_path):
    path = save_model(tmp_path, "model.onnx", build_suppression(np.float16, 2.0))
    report = run_for_report(tmp_path, "check", path, inputs={"x": np.float32([[[0.5001, 0.9, 0.3]]])})
    assert report["verdict"] == "rounding", report["text"]
    assert_has_diagnostic(report["diagnostics"]["notes"], "flipped_near_tie", node="select")


@pytest.mark.parametrize(("offset", "verdict"), [(0.0, "rounding"), (4096.0, "precision")])
def test_reordered_argsort_is_rounding_only_if_scores_are_accurate(tmp_path, offset, verdict):
    def convert_program(name, precision):
        @mb.program([mb.TensorSpec((4000,), types.fp32)], opset_version=ct.target.iOS17)
        def build_program(x):
            return mb.argsort(x=mb.sub(x=mb.add(x=x, y=offset), y=offset), name="rank")

        options = {"compute_precision": precision, "minimum_deployment_target": ct.target.iOS17}
        ct.convert(build_program, skip_model_load=True, **options).save(str(tmp_path / name))
        return tmp_path / name

    paths = convert_program("a.mlpackage", ct.precision.FLOAT32), convert_program("b.mlpackage", ct.precision.FLOAT16)
    inputs = {"x": np.random.default_rng(0).uniform(1, 2, 4000).astype(np.float32)}
    report = run_for_report(tmp_path, "diff", *paths, inputs=inputs)
    assert report["verdict"] == verdict, report["text"]
    assert report["outputs"][0]["output_error"] > 0.3
