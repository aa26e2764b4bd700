"""`fix --reference` corrects wrong attributes and constants. ONNX Runtime verifies the written models."""

import numpy as np
import onnx
import onnxruntime
import pytest
from support.assertions import assert_has_diagnostic
from support.attention_layers import (
    HIDDEN_STATES,
    WIDTH,
    build_fused_attention,
    build_separate_attention,
    compute_frequencies,
    draw_weights,
    interleave_columns,
)
from support.harness import run_for_report, save_model, snapshot_directory
from support.mixed_precision import NORM_INPUTS, build_rms_norm_model, compute_relative_error
from support.networks import IMAGE, TOKENS, Builder, build_convnet, build_transformer
from support.quantisers import QUANTISERS

WEIGHTS = draw_weights()
FEATURES = {"x": np.random.default_rng(0).normal(size=(6, WIDTH)).astype(np.float32)}


def run_fix(directory, reference, model, inputs, **save_options):
    onnx.save(model, directory / "in.onnx", **save_options)
    arguments = ["--reference", save_model(directory, "reference.onnx", reference), "-o", directory / "out.onnx"]
    return run_for_report(directory, "fix", directory / "in.onnx", *arguments, inputs=inputs)


def assert_is_corrected(directory, report, inputs, tolerance=1e-4):
    assert (report["status"], report["outcome"], report["verified"]) == (0, "repaired", True), report["text"]
    sessions = (onnxruntime.InferenceSession(directory / name) for name in ("out.onnx", "reference.onnx"))
    actual, expected = (session.run(None, inputs)[0] for session in sessions)
    assert compute_relative_error(actual, expected) < tolerance


def list_constant_names(path):
    return [constant.name for constant in onnx.load(path).graph.initializer]


@pytest.mark.parametrize(
    ("kind", "reference_decomposed"), [("axis", False), ("epsilon", True), ("transposed", True), ("scale", False)]
)
def test_fault_in_every_layer_is_corrected(tmp_path, kind, reference_decomposed):
    model = build_transformer(faults=[(kind, layer) for layer in range(3)])
    report = run_fix(tmp_path, build_transformer(decomposed=reference_decomposed), model, TOKENS)
    assert_is_corrected(tmp_path, report, TOKENS)
    assert [len(finding["repeats"]) for finding in report["corrected"]] == [2]
    assert report["outputs"][0]["after"] < 1e-5 < report["outputs"][0]["before"]


def test_list_attribute_and_weight_are_corrected_together(tmp_path):
    report = run_fix(tmp_path, build_convnet(), build_convnet(faults=[("pads", 2), ("element", 3)]), IMAGE)
    assert_is_corrected(tmp_path, report, IMAGE)
    assert sorted(finding["nodes"][0] for finding in report["corrected"]) == ["conv2", "conv3"]


def test_shared_tables_and_merged_weight_are_corrected_in_external_data(tmp_path):
    reference = build_separate_attention(frequencies=compute_frequencies(5e5))
    model = build_fused_attention({"o1": interleave_columns(WEIGHTS["o1"])})
    report = run_fix(tmp_path, reference, model, HIDDEN_STATES, save_as_external_data=True, location="in.data")
    (tmp_path / "in.data").unlink()
    assert_is_corrected(tmp_path, report, HIDDEN_STATES)
    assert list_constant_names(tmp_path / "out.onnx") == [constant.name for constant in model.graph.initializer]


def build_tied_chain(*weight_names):
    builder = Builder()
    constants = {name: builder.constant(WEIGHTS[name]) for name in dict.fromkeys(weight_names)}
    x = builder.input("x", [6, WIDTH])
    for layer, name in enumerate(weight_names):
        x = builder.Tanh(builder.MatMul(x, constants[name], name=f"layer{layer}"))
    return builder.model(y=x)


def test_shared_constant_is_kept_for_its_correct_consumer(tmp_path):
    report = run_fix(tmp_path, build_tied_chain("q0", "k0", "v0"), build_tied_chain("q0", "k0", "q0"), FEATURES)
    assert_is_corrected(tmp_path, report, FEATURES)
    assert list_constant_names(tmp_path / "out.onnx") == ["c0", "c1", "c0_corrected"]


@pytest.mark.parametrize("quantiser", ["dynamic", "qdq", "int4"])
def test_wrong_quantised_weight_is_replaced_by_original(tmp_path, quantiser):
    model = QUANTISERS[quantiser](tmp_path, build_tied_chain("q0", "o1"), FEATURES)
    report = run_fix(tmp_path, build_tied_chain("q0", "k0"), model, FEATURES)
    assert_is_corrected(tmp_path, report, FEATURES, tolerance=0.1)


def test_overflow_is_repaired_after_correction(tmp_path):
    model = build_rms_norm_model(np.float16)
    weight = model.graph.initializer[0]
    weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight).T, weight.name))
    report = run_fix(tmp_path, build_rms_norm_model(), model, NORM_INPUTS)
    assert (report["outcome"], len(report["corrected"]), len(report["regions"])) == ("repaired", 1, 1), report["text"]


def test_nothing_is_written_if_another_defect_remains(tmp_path):
    (tmp_path / "out.onnx").write_text("mine")
    model = build_transformer(faults=[("axis", 0), ("relu", 1)])
    report = run_fix(tmp_path, build_transformer(), model, TOKENS, save_as_external_data=True, location="in.data")
    assert (report["status"], report["outcome"], report["output"]) == (1, "impossible", None)
    assert_has_diagnostic(report["diagnostics"]["notes"], "finding_after_correction", node="relu1")
    files = snapshot_directory(tmp_path)
    assert files["out.onnx"] == b"mine"
    assert files.keys() == {"in.onnx", "in.data", "reference.onnx", "inputs.npz", "report.json", "out.onnx"}


def test_nothing_is_written_if_no_defect_can_be_corrected(tmp_path):
    def build_activation(has_upper_bound):
        builder = Builder()
        x = builder.input("x", [6, WIDTH])
        return builder.model(y=builder.Clip(x, 0.0, 6.0) if has_upper_bound else builder.Relu(x, name="relu"))

    report = run_fix(tmp_path, build_activation(True), build_activation(False), FEATURES)
    assert (report["status"], report["outcome"], report["output"]) == (1, "impossible", None), report["text"]
    assert_has_diagnostic(report["diagnostics"]["notes"], "finding_after_correction", node="relu")
    assert not (tmp_path / "out.onnx").exists()
