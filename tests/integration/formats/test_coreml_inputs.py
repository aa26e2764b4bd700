"""Input constraints of Core ML packages written by coremltools."""

import coremltools as ct
import numpy as np
import onnx.parser
import pytest
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import get_new_symbol, types
from onnx import numpy_helper
from support.coreml_files import CONTROL_FLOW_PROGRAM, write_compiled_model
from support.harness import run_for_report, run_model_file, save_model

RNG = np.random.default_rng(0)
SCALE, BIAS = 1 / 64, [-2.0, -1.5, -1.0]
KERNEL = RNG.normal(size=(4, 3, 3, 3)).astype(np.float32)
PIXELS = RNG.integers(0, 256, (1, 3, 8, 8), np.uint8)
SCALED = (PIXELS * SCALE + np.reshape(BIAS, (3, 1, 1))).astype(np.float32)


def write_package(directory, function, specs, **options):
    program = mb.program(input_specs=specs, opset_version=ct.target.iOS18)(function)
    options = {"minimum_deployment_target": ct.target.iOS18, "compute_precision": ct.precision.FLOAT32} | options
    ct.convert(program, **options).save(str(directory / "m.mlpackage"))
    return directory / "m.mlpackage"


def write_onnx_equivalent(directory, text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return save_model(directory, "m.onnx", model)


def get_input_fields(report, key):
    return [[input_entry[key] for input_entry in sample["inputs"]] for sample in report["samples"]]


def double_input(x):
    return mb.add(x=x, y=x, name="y")


@pytest.mark.parametrize(
    ("layout", "bias", "name"),
    [("RGB", BIAS, "RGB"), ("BGR", BIAS, "BGR"), ("GRAYSCALE", -1.0, "grey"), ("GRAYSCALE_FLOAT16", -1.0, "grey")],
)
def test_image_input_accepts_raw_pixels(tmp_path, layout, bias, name):
    pixels = PIXELS[:, : np.size(bias)]
    image = ct.ImageType("x", pixels.shape, SCALE, bias, color_layout=ct.colorlayout[layout])
    spec = mb.TensorSpec(pixels.shape, types.fp16 if layout.endswith("16") else types.fp32)
    model = write_package(tmp_path, double_input, [spec], inputs=[image])
    expected = 2 * (pixels * SCALE + np.reshape(bias, (-1, 1, 1)))
    np.testing.assert_array_equal(run_model_file(tmp_path, model, x=pixels)["y"], expected)
    generated = (run_model_file(tmp_path, model)["y"] / 2 - np.reshape(bias, (-1, 1, 1))) / SCALE
    assert np.setdiff1d(generated, range(256)).tolist() == []
    assert generated.max() > 200
    (note,) = run_for_report(tmp_path, "inspect", model)["notes"]
    assert f"({name})" in note
    assert "by 0.01562 and adds -" in note
    assert (
        "do not appear to be pixels"
        in run_for_report(tmp_path, "check", model, inputs={"x": expected})["samples"][0]["inputs"][0]["source"]
    )


@pytest.mark.parametrize("precision", ["FLOAT32", "FLOAT16"])
def test_image_classifier_is_compared_after_preprocessing(tmp_path, precision):
    def classify_image(x):
        return mb.softmax(x=mb.reduce_mean(x=mb.relu(x=mb.conv(x=x, weight=KERNEL)), axes=[2, 3]))

    options = {"classifier_config": ct.ClassifierConfig(list("abcd")), "compute_precision": ct.precision[precision]}
    image = ct.ImageType("x", PIXELS.shape, SCALE, BIAS)
    model = write_package(tmp_path, classify_image, [mb.TensorSpec(PIXELS.shape)], inputs=[image], **options)
    text = """g (float[1, 3, 8, 8] input) => (float[1, 4] y) {
        c = Conv(input, w) r = Relu(c) p = GlobalAveragePool(r) f = Flatten(p) y = Softmax(f) }"""
    source = write_onnx_equivalent(tmp_path, text, w=KERNEL)
    reports = [
        run_for_report(tmp_path, "diff", source, model, inputs=user_inputs)
        for user_inputs in (None, {"x": PIXELS}, {"x": SCALED})
    ]
    reports.append(run_for_report(tmp_path, "diff", model, source))
    assert {report["verdict"] for report in reports} <= {"identical", "rounding"}
    assert "times 0.01562 plus -2, -1.5, -1" in get_input_fields(reports[0], "source")[0][0]
    assert reports[1]["outputs"] == reports[2]["outputs"]
    faulty = write_onnx_equivalent(tmp_path, text.replace("Relu", "Abs"), w=KERNEL)
    (finding,) = run_for_report(tmp_path, "diff", faulty, model)["findings"]
    assert finding["op_type"] == "relu"


@pytest.mark.parametrize(
    ("kind", "shape", "expected"),
    [
        (ct.TensorType, ct.EnumeratedShapes([(1, 64), (1, 32), (1, 128)], default=(1, 64)), [[1, 64], [1, 32]]),
        (ct.TensorType, ct.Shape((1, ct.RangeDim(40, 90, default=50))), [[1, 50], [1, 40]]),
        (ct.ImageType, ct.EnumeratedShapes([(1, 3, 8, 6), (1, 3, 16, 12)]), [[1, 3, 8, 6], [1, 3, 16, 12]]),
        (ct.ImageType, ct.Shape((1, 3, ct.RangeDim(4, 9), ct.RangeDim(5, 20))), [[1, 3, 4, 5], [1, 3, 9, 20]]),
    ],
)
def test_generated_shapes_satisfy_declared_constraints(tmp_path, kind, shape, expected):
    spec = mb.TensorSpec(tuple(a if a == b else get_new_symbol() for a, b in zip(*expected, strict=True)))
    model = write_package(tmp_path, double_input, [spec], inputs=[kind("x", shape)])
    assert get_input_fields(run_for_report(tmp_path, "check", model), "shape") == [[item] for item in expected]


def test_enumerated_shapes_are_selected_jointly(tmp_path):
    sizes = [f'{{"key{size}", {{{{"a", [1, {size}]}}, {{"b", [{size}, 1]}}}}}}' for size in (90, 7, 3)]
    shapes = f'("DefaultShapes", {{{{"a", [1, 3]}}, {{"b", [3, 1]}}}}), ("EnumeratedShapes", {{{", ".join(sizes)}}})'
    model = write_compiled_model(
        tmp_path,
        f"""func main<ios18>(tensor<fp32, [1, ?]> a, tensor<fp32, [?, 1]> b)
        [FlexibleShapeInformation = tuple<string, string>(({shapes}))]
        {{ tensor<fp32, [1, 1]> y = matmul(x = a, y = b); }} -> (y);""",
    )
    assert get_input_fields(run_for_report(tmp_path, "check", model), "shape") == [[[1, 3], [3, 1]], [[1, 7], [7, 1]]]
    assert get_input_fields(run_for_report(tmp_path, "check", model, "--shape", "a=1x90"), "shape") == [
        [[1, 90], [90, 1]]
    ]


def test_state_is_zero_in_first_sample_and_random_in_second(tmp_path):
    model = write_compiled_model(tmp_path, CONTROL_FLOW_PROGRAM.replace("write_state(data = chosen, input = s);", ""))
    np.testing.assert_array_equal(run_model_file(tmp_path, model)["y"], 0)
    first, second = get_input_fields(run_for_report(tmp_path, "check", model), "source")
    assert "zeros" in first[0]
    assert "random" in second[0]


def test_generated_magnitude_input_is_non_negative(tmp_path):
    text = "func main<ios18>(tensor<fp32, [64]> mic_mag, tensor<fp32, [64]> image) { } -> (mic_mag, image);"
    outputs = run_model_file(tmp_path, write_compiled_model(tmp_path, text))
    assert outputs["image"].min() < 0 < outputs["mic_mag"].min()


def test_optional_input_uses_default_value(tmp_path):
    optional = ct.TensorType("x", (3,), default_value=np.full(3, 1.5, np.float32))
    model = write_package(tmp_path, double_input, [mb.TensorSpec((3,))], inputs=[optional])
    assert run_model_file(tmp_path, model)["y"].tolist() == [3, 3, 3]
    assert run_model_file(tmp_path, model, x=np.float32([1, 2, 3]))["y"].tolist() == [2, 4, 6]


@pytest.mark.parametrize("dtype", [types.int32, types.fp32, types.fp16])
def test_token_ids_match_across_dtypes(tmp_path, dtype):
    table = RNG.normal(size=(5000, 4)).astype(np.float32)

    def embed_tokens(x):
        return mb.gather(x=table, indices=mb.cast(x=x, dtype="int32"))

    model = write_package(tmp_path, embed_tokens, [mb.TensorSpec((1, 64), dtype)])
    source = write_onnx_equivalent(
        tmp_path, "g (int64[1, n] ids) => (float[1, n, 4] y) { y = Gather(table, ids) }", table=table
    )
    report = run_for_report(tmp_path, "diff", source, model)
    assert report["verdict"] == "identical"
    assert "token ids below" in get_input_fields(report, "source")[0][0]
