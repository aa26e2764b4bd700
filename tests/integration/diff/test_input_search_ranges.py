"""A difference on doubtful input values is a note, and one on valid values is a defect."""

import numpy as np
import pytest
from support.assertions import assert_has_diagnostic, get_single_defect, list_codes
from support.harness import run_diff
from support.networks import Builder


def assert_passes_without_notes(report):
    assert (report["status"], report["notes"]) == (0, []), report["text"]


def assert_has_only_note(report, code, **fields):
    assert (report["status"], list_codes(report["diagnostics"]["notes"])) == (0, [code]), report["text"]
    assert_has_diagnostic(report["diagnostics"]["notes"], code, **fields)


def add_relu(builder, x):
    return builder.Relu(x, name="activation")


def add_relu6(builder, x):
    return builder.Clip(x, 0.0, 6.0, name="activation")


def add_split_relu6(builder, x):
    return builder.Min(builder.Relu(x), 6.0)


def build_model(add_activation, name="g", count=64, is_negated=False):
    builder = Builder()
    y, g = builder.Tanh(builder.input("x", [4, 64])), builder.input(name, [count])
    return builder.model(y=y, z=add_activation(builder, builder.Neg(g) if is_negated else g))


@pytest.mark.parametrize(("name", "count"), [("g", 4), ("discount", 64), ("account_balance", 64), ("resized", 64)])
def test_float_input_is_searched(tmp_path, name, count):
    reference = build_model(add_relu6, name, count)
    finding = get_single_defect(run_diff(tmp_path, reference, build_model(add_relu, name, count)))
    assert finding["nodes"][0] == "activation"
    assert_has_diagnostic(finding["diagnostics"], "needs_searched_input")
    assert_passes_without_notes(run_diff(tmp_path, reference, build_model(add_split_relu6, name, count)))


def test_sign_of_float_parameter_is_note(tmp_path):
    models = (build_model(add, count=4) for add in (add_relu, lambda builder, x: builder.Abs(x, name="activation")))
    report = run_diff(tmp_path, *models, {"g": np.arange(1, 5, dtype=np.float32)})
    assert_has_only_note(report, "unexposed_difference", node="activation")


@pytest.mark.parametrize("is_negated", [False, True])
@pytest.mark.parametrize("name", ["frame_counts", "frameCount"])
def test_input_without_probes_is_note(tmp_path, name, is_negated):
    reference = build_model(add_relu6, name, is_negated=is_negated)
    report = run_diff(tmp_path, reference, build_model(add_relu, name, is_negated=is_negated))
    assert_has_only_note(report, "unexposed_difference" if is_negated else "untested_difference", node="activation")
    assert_passes_without_notes(run_diff(tmp_path, reference, reference))


def test_resize_factors_are_not_scaled(tmp_path):
    def build_resize(**attributes):
        builder = Builder()
        x, factors = builder.input("x", [1, 1, 8, 8]), builder.input("factors", [4])
        return builder.model(y=builder.Resize(x, "", factors, name="resize", **attributes))

    inputs = {"factors": np.array([1, 1, 2, 3], np.float32)}
    candidate = build_resize(coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    assert_has_only_note(run_diff(tmp_path, build_resize(), candidate, inputs), "untested_difference", node="resize")


@pytest.mark.parametrize("is_negated", [False, True])
@pytest.mark.parametrize("scale", [1, 100])
def test_clamp_beyond_searched_magnitude_is_note(tmp_path, scale, is_negated):
    def run_with_limit(limit):
        candidate = build_model(lambda builder, x: builder.Clip(x, 0.0, limit, name="clamp"), is_negated=is_negated)
        inputs = {"g": np.linspace(-2, 2, 64, dtype=np.float32) * scale}
        return run_diff(tmp_path, build_model(add_relu, is_negated=is_negated), candidate, inputs)

    assert_has_only_note(run_with_limit(300.0), "unexposed_difference", node="clamp")
    assert_passes_without_notes(run_with_limit(65504.0))


def test_output_of_wrong_size_is_defect(tmp_path):
    def build_selection(add_comparison):
        builder = Builder()
        return builder.model(y=builder.NonZero(add_comparison(builder, builder.Neg(builder.input("x", [4, 64])))))

    reference = build_selection(lambda builder, x: builder.Greater(x, 6.0))
    candidate = build_selection(lambda builder, x: builder.Greater(x, 60.0, name="compare"))
    report = run_diff(tmp_path, reference, candidate)
    assert_has_diagnostic(report["diagnostics"]["unchecked"], "compared_output_shape_mismatch", output="y")
    finding = get_single_defect(report)
    assert "compare" in finding["nodes"]
    assert_has_diagnostic(finding["diagnostics"], "needs_searched_input")
    candidate = build_selection(lambda builder, x: builder.Less(6.0, x))
    assert_passes_without_notes(run_diff(tmp_path, reference, candidate))
