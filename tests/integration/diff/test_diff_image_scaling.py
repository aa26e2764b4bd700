"""The scale and bias of a Core ML image input, against a reference's normalisation or the range of the given inputs."""

import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from support.assertions import assert_has_diagnostic, get_single_defect
from support.harness import run_for_report, save_model
from support.networks import Builder

GENERATOR = np.random.default_rng(0)
KERNEL = GENERATOR.normal(size=(4, 3, 3, 3)).astype(np.float32)
PIXELS = GENERATOR.integers(0, 256, (1, 3, 8, 8), np.uint8)
MEAN, DEVIATION = np.reshape([0.485, 0.456, 0.406], (1, 3, 1, 1)).astype(np.float32), 0.226
SCALE, BIAS = 1 / (255 * DEVIATION), -MEAN / DEVIATION
PASSING_VERDICTS = ("identical", "rounding")

# Each key is the maximum input value that the normalisation expects.
NORMALISATIONS = {
    None: lambda builder, x: x,
    255: lambda builder, x: builder.Add(builder.Mul(x, SCALE), BIAS),
    1: lambda builder, x: builder.Div(builder.Sub(x, MEAN), DEVIATION),
}


def write_reference(directory, max_input_value):
    builder = Builder()
    x = NORMALISATIONS[max_input_value](builder, builder.input("x", PIXELS.shape))
    return save_model(directory, "reference.onnx", builder.model(y=builder.Relu(builder.Conv(x, KERNEL))))


def write_candidate(directory, scale, bias, *, normalise=None, precision="FLOAT32"):
    @mb.program(input_specs=[mb.TensorSpec(PIXELS.shape)], opset_version=ct.target.iOS18)
    def program(x):
        return mb.relu(x=mb.conv(x=normalise(x) if normalise else x, weight=KERNEL), name="y")

    image = ct.ImageType("x", PIXELS.shape, scale, np.broadcast_to(bias, MEAN.shape).ravel().tolist())
    options = {"minimum_deployment_target": ct.target.iOS18, "compute_precision": ct.precision[precision]}
    ct.convert(program, inputs=[image], **options).save(str(directory / "candidate.mlpackage"))
    return directory / "candidate.mlpackage"


@pytest.mark.parametrize("precision", ["FLOAT32", "FLOAT16"])
@pytest.mark.parametrize("max_input_value", [255, 1])
def test_scaling_that_equals_the_reference_normalisation_passes(max_input_value, precision, tmp_path):
    models = write_reference(tmp_path, max_input_value), write_candidate(tmp_path, SCALE, BIAS, precision=precision)
    for inputs in (None, {"x": PIXELS}, {"x": (PIXELS / 255 * max_input_value).astype(np.float32)}):
        for model_pair in (models, models[::-1]):
            report = run_for_report(tmp_path, "diff", *model_pair, inputs=inputs)
            assert report["verdict"] in PASSING_VERDICTS, report["text"]


@pytest.mark.parametrize("max_input_value", [255, 1])
@pytest.mark.parametrize(("scale", "bias"), [(SCALE * 1.5, BIAS), (SCALE, -BIAS)])
def test_scaling_that_differs_from_the_reference_normalisation_is_a_defect(scale, bias, max_input_value, tmp_path):
    models = write_reference(tmp_path, max_input_value), write_candidate(tmp_path, scale, bias)
    finding = get_single_defect(run_for_report(tmp_path, "diff", *models))
    assert any("__scaled__" in name or "__biased__" in name for name in finding["nodes"])


@pytest.mark.parametrize(
    "normalise",
    [
        lambda x: mb.real_div(x=mb.sub(x=x, y=MEAN), y=DEVIATION),
        lambda x: mb.batch_norm(x=x, mean=MEAN.ravel(), variance=np.full(3, DEVIATION**2, np.float32), epsilon=0.0),
    ],
)
def test_normalisation_in_both_models_follows_the_image_scaling(normalise, tmp_path):
    models = write_reference(tmp_path, 1), write_candidate(tmp_path, 1 / 255, 0, normalise=normalise)
    report = run_for_report(tmp_path, "diff", *models)
    assert report["verdict"] in PASSING_VERDICTS, report["text"]


@pytest.mark.parametrize(("scale", "bias"), [(SCALE * 255, BIAS), (SCALE / 255, BIAS), (SCALE, 0), (1, 0)])
def test_scaling_that_contradicts_the_given_inputs_is_inconclusive(scale, bias, tmp_path):
    models = write_reference(tmp_path, None), write_candidate(tmp_path, scale, bias)
    report = run_for_report(tmp_path, "diff", *models, inputs={"x": (PIXELS * SCALE + BIAS).astype(np.float32)})
    assert (report["verdict"], report["status"]) == ("inconclusive", 3)
    assert_has_diagnostic(report["diagnostics"]["unchecked"], "image_range_mismatch", input="x")


@pytest.mark.parametrize(
    ("pixel_range", "expected_status"),
    [((-15, 270), 0), ((-17, 255), 3), ((0, 272), 3), ((90, 107), 0), ((90, 105), 3)],
)
def test_range_tolerance_is_sixteen_pixel_levels(pixel_range, expected_status, tmp_path):
    models = write_reference(tmp_path, None), write_candidate(tmp_path, 2 / 255, -1)
    pixels = np.linspace(*pixel_range, PIXELS.size).reshape(PIXELS.shape)
    report = run_for_report(tmp_path, "diff", *models, inputs={"x": (pixels * 2 / 255 - 1).astype(np.float32)})
    assert report["status"] == expected_status
