"""`diff` and `fix` with a TFLite model."""

import json

import numpy as np
import pytest
from onnx import numpy_helper
from support.assertions import assert_has_diagnostic, get_single_defect
from support.harness import run_for_report, save_model
from support.models import parse_model
from support.tflite_files import TfliteBuilder, save_tflite
from support.tflite_models import IMAGE, build_onnx_original, build_tflite_conversion


def run_tflite_diff(directory, candidate, reference_format="onnx"):
    if reference_format == "onnx":
        reference_path, image = save_model(directory, "reference.onnx", build_onnx_original()), IMAGE
    else:
        reference_path = save_tflite(directory / "reference.tflite", build_tflite_conversion())
        image = IMAGE.transpose(0, 2, 3, 1)
    candidate_path = save_tflite(directory / "candidate.tflite", candidate)
    return run_for_report(directory, "diff", reference_path, candidate_path, inputs={"x": image})


@pytest.mark.parametrize("reference_format", ["onnx", "tflite"])
@pytest.mark.parametrize("mode", ["float", "dynamic", "int8"])
def test_wrong_fused_activation_is_located(mode, reference_format, tmp_path):
    healthy_report = run_tflite_diff(tmp_path, build_tflite_conversion(mode), reference_format)
    assert healthy_report["verdict"] in ("identical", "rounding"), healthy_report["text"]
    if reference_format == "onnx":
        assert_has_diagnostic(healthy_report["diagnostics"], "output_transposed")
    report = run_tflite_diff(tmp_path, build_tflite_conversion(mode, "RELU6"), reference_format)
    assert report["findings"][0]["nodes"][0] == "features", report["text"]
    assert "operator 0" in report["text"]
    if mode != "int8":  # in int8, the activation is the range of a quantiser
        get_single_defect(report)


@pytest.mark.parametrize(("mask_value", "is_defect"), [(np.finfo(np.float32).min, False), (-np.inf, True)])
def test_mask_that_is_multiplied_by_zero_must_be_finite(mask_value, is_defect, tmp_path):
    reference = parse_model("""g (float[4, 8] x, bool[4, 8] is_masked) => (float[4, 8] y) <float zero = {0}> {
        mask = Where(is_masked, lowest, zero)
        scores = Add(x, mask)
        y = Softmax(scores)
    }""")
    reference.graph.initializer.append(numpy_helper.from_array(np.float32([-np.inf]), "lowest"))
    builder = TfliteBuilder()
    x = builder.add_input("x", np.random.default_rng(0).normal(size=(4, 8)).astype(np.float32))
    indicator = builder.add("CAST", builder.add_input("is_masked", ~np.tri(4, 8, dtype=bool)))
    scores = builder.add("ADD", x, builder.add("MUL", indicator, [mask_value]))
    candidate = builder.build_model(builder.add("SOFTMAX", scores, output_name="y", beta=1))
    paths = save_model(tmp_path, "reference.onnx", reference), save_tflite(tmp_path / "candidate.tflite", candidate)
    report = run_for_report(tmp_path, "diff", *paths, inputs=builder.get_input_values())
    assert report["status"] == int(is_defect), report["text"]


def test_fix_writes_recipe_for_lossy_operators(tmp_path):
    model = build_tflite_conversion("int8")
    for tensor in model.subgraphs[0].tensors:
        if tensor.name == "y":
            tensor.quantization.scale = tensor.quantization.scale * 40
    model_path = save_tflite(tmp_path / "int8.tflite", model)
    reference_path = save_tflite(tmp_path / "float.tflite", build_tflite_conversion())
    arguments = ["fix", model_path, "--reference", reference_path, "--budget", "0.03", "-o", tmp_path / "recipe.json"]
    run_for_report(tmp_path, *arguments, inputs={"x": IMAGE.transpose(0, 2, 3, 1)})
    expected = [{"regex": "^y;", "operation": "*", "algorithm_key": "no_quantize"}]
    assert json.loads((tmp_path / "recipe.json").read_text()) == expected
