"""Generated inputs have sizes and layouts that the models accept."""

import numpy as np
import pytest
from support.assertions import assert_has_diagnostic, assert_no_diagnostic, get_single_defect
from support.harness import run_diff, run_for_report, run_tensorblame, save_model
from support.networks import Builder


def draw_weight(*shape):
    return np.random.default_rng(0).normal(size=shape) / 4


def build_waveform_model(stride=100):
    builder = Builder()
    x = builder.Unsqueeze(builder.input("input", ["batch", "sequence"]), [1])
    frames = builder.Conv(x, draw_weight(2, 1, 400), strides=[stride], name="frames")
    return builder.model(y=builder.ReduceMax(frames, [2]))


def build_line_recogniser():
    builder = Builder()
    x = builder.MaxPool(builder.input("x", [1, 1, "height", "width"]), kernel_shape=[40, 4], strides=[40, 4])
    return builder.model(y=builder.Squeeze(x, [2]))


def build_skip_connection():
    builder = Builder()
    x = builder.input("x", [1, 1, "height", "width"])
    pooled = builder.MaxPool(x, kernel_shape=[64, 64], strides=[64, 64])
    return builder.model(y=builder.Add(x, builder.Tile(pooled, [1, 1, 64, 64])))


def build_position_table(position_count):
    builder = Builder()
    x = builder.Conv(builder.input("x", [1, 2, "frames"]), draw_weight(4, 2, 2), strides=[2])
    return builder.model(y=builder.Add(x, draw_weight(4, position_count)))


def build_patch_embedding():
    builder = Builder()
    patches = builder.Conv(builder.input("x", [1, "channels", "h", "w"]), draw_weight(2, 1, 14, 14), strides=[14, 14])
    return builder.model(y=builder.Add(builder.Reshape(patches, [1, 2, -1]), draw_weight(2, 19 * 19)))


def build_token_blocks():
    builder = Builder()
    return builder.model(y=builder.Reshape(builder.input("input_ids", [1, "sequence"], np.int64), [1, -1, 35]))


def check_model(directory, model, *options):
    return run_for_report(directory, "check", save_model(directory, "model.onnx", model), *options)


def get_first_input_shapes(report):
    return [sample["inputs"][0]["shape"] for sample in report["samples"]]


@pytest.mark.parametrize(
    ("model", "is_valid"),
    [
        (build_waveform_model(), lambda shape: shape[1] >= 2 * 400),
        (build_line_recogniser(), lambda shape: 40 <= shape[2] < 80 and shape[3] in (224, 131)),
        (build_skip_connection(), lambda shape: shape[2] % 64 == shape[3] % 64 == 0),
        (build_position_table(750), lambda shape: shape[2] // 2 == 750),
        (build_token_blocks(), lambda shape: shape[1] % 35 == 0),
    ],
    ids=["window", "height", "skip connection", "position table", "token blocks"],
)
def test_sizes_satisfy_graph_constraints(tmp_path, model, is_valid):
    report = check_model(tmp_path, model)
    assert report["status"] == 0, report["text"]
    assert all(map(is_valid, get_first_input_shapes(report))), report["text"]
    assert_no_diagnostic(report["diagnostics"], "edge_case_sample_skipped")


def test_channel_count_and_image_size_are_solved_together(tmp_path):
    _, channel_count, height, width = get_first_input_shapes(check_model(tmp_path, build_patch_embedding()))[0]
    assert (channel_count, height // 14, width // 14) == (1, 19, 19)


def test_skip_connection_gets_non_square_sample(tmp_path):
    assert get_first_input_shapes(check_model(tmp_path, build_skip_connection()))[-1] == [1, 1, 128, 192]


def test_solved_waveform_exposes_wrong_stride(tmp_path):
    finding = get_single_defect(run_diff(tmp_path, build_waveform_model(), build_waveform_model(stride=200)))
    assert finding["nodes"][0] == "frames"


@pytest.mark.parametrize("command", ["check", "run", "diff", "fix"])
def test_failure_on_generated_inputs_names_shape_option(tmp_path, command):
    builder = Builder()
    x = builder.input("x", [1, "length"])
    path = save_model(tmp_path, "model.onnx", builder.model(y=builder.Add(x, builder.Concat(x, x, x, x, axis=1))))
    arguments = {"check": [], "diff": [path], "run": ["-o", tmp_path / "y.npz"], "fix": ["-o", tmp_path / "y.onnx"]}
    process_result = run_tensorblame(command, path, *arguments[command], "--shape", "length=5")
    assert process_result.returncode == 2
    assert "the inputs were generated (shapes: x=1x5), so set dynamic sizes with --shape" in process_result.stderr


def test_failure_on_user_inputs_does_not_mention_generation(tmp_path):
    np.save(tmp_path / "input.npy", np.zeros((1, 16), np.float32))
    path = save_model(tmp_path, "model.onnx", build_waveform_model())
    process_result = run_tensorblame("check", path, "--inputs", tmp_path / "input.npy")
    assert (process_result.returncode, "generated" in process_result.stderr) == (2, False)


def build_convolution(shape, permutation=None, gain=1.0):
    builder = Builder()
    x = builder.input("x", shape)
    x = builder.Transpose(x, perm=permutation, name="layout") if permutation else x
    x = builder.Tanh(builder.Conv(x, draw_weight(4, 3, 2, 2)))
    return builder.model(y=builder.Sin(builder.Mul(x, gain, name="gain")))


def test_ambiguous_layout_is_inconclusive(tmp_path):
    reference, candidate = build_convolution([1, 3, 3, 3]), build_convolution([1, 3, 3, 3], [0, 3, 1, 2])
    for models, layout in [((reference, candidate), "channels-last"), ((candidate, reference), "channels-first")]:
        report = run_diff(tmp_path, *models)
        assert (report["verdict"], report["findings"]) == ("inconclusive", [])
        assert_has_diagnostic(report["diagnostics"]["unchecked"], "ambiguous_input_layout", input="x", layout=layout)
    assert run_diff(tmp_path, reference, candidate, None, "--from", "x=layout")["verdict"] == "identical"


@pytest.mark.parametrize(
    ("permutation", "gain", "node"), [([0, 3, 1, 2], 2.0, "gain"), ([0, 1, 3, 2], 1.0, "layout"), (None, 2.0, "gain")]
)
def test_ambiguous_layout_does_not_hide_fault(tmp_path, permutation, gain, node):
    report = run_diff(tmp_path, build_convolution([1, 3, 3, 3]), build_convolution([1, 3, 3, 3], permutation, gain))
    assert get_single_defect(report)["nodes"][0] == node


def test_only_valid_layout_of_dynamic_image_passes(tmp_path):
    report = run_diff(tmp_path, build_convolution([1, *"CHW"]), build_convolution([1, None, None, None], [0, 3, 1, 2]))
    assert report["verdict"] == "identical", report["text"]


@pytest.mark.parametrize(
    ("name", "values", "has_scores"),
    [
        ("y", 3 * draw_weight(1, 4000), True),
        ("waveform", 3 * draw_weight(1, 4000), False),
        ("y", np.tanh(draw_weight(1, 4000)), False),
        ("y", 3000 * np.sin(np.arange(4000) / 9)[None], False),
    ],
    ids=["scores", "name", "range", "tone"],
)
def test_waveform_output_has_no_class_scores(tmp_path, name, values, has_scores):
    builder = Builder()
    model = builder.model(**{name: builder.Mul(builder.input("x", [1, 4000]), 0.9)})
    report = run_diff(tmp_path, model, model, {"x": np.float32(values)})
    assert (report["outputs"][0]["scores"] is not None) == has_scores
