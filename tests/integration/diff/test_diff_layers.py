"""The report on a language model's logits, and `--layers`."""

import numpy as np
import pytest
from support.assertions import assert_has_diagnostic, get_single_defect
from support.harness import run_diff, run_tensorblame, save_model
from support.networks import Builder

POSITION_COUNT, WIDTH, VOCABULARY_SIZE, LAYER_COUNT = 12, 16, 40, 5
INPUTS = {"input_ids": np.arange(POSITION_COUNT, dtype=np.int64)[None] * 3}


def build_decoder(faulty_layer=None, window=POSITION_COUNT, has_labels=True, cache_gains=()):
    """Each layer mixes the last `window` positions. `faulty_layer` has the wrong activation function.

    Each of `cache_gains` adds a cache output to one layer.
    """
    rng, builder, caches = np.random.default_rng(0), Builder(), {}

    def draw_weight(*shape):
        return (rng.standard_normal(shape) / np.sqrt(WIDTH)).astype(np.float32)

    mixing = np.triu(np.tril(draw_weight(POSITION_COUNT, POSITION_COUNT)), 1 - window)
    x = builder.Gather(draw_weight(VOCABULARY_SIZE, WIDTH), builder.input("input_ids", [1, POSITION_COUNT], np.int64))
    for layer in range(LAYER_COUNT):
        prefix = f"/layers.{layer}/" if has_labels else f"node{layer}"
        mixed = builder.MatMul(mixing, x, name=f"{prefix}mix")
        projected = builder.MatMul(mixed, draw_weight(WIDTH, WIDTH), name=f"{prefix}project")
        if cache_gains:
            cache = builder.Mul(projected, cache_gains[layer], name=f"{prefix}write")
            caches[f"present.{layer}" if has_labels else f"new_cache{layer}"] = cache
        activation = builder.Softsign if layer == faulty_layer else builder.Tanh
        x = builder.Add(x, activation(projected, name=f"{prefix}activation"), name=f"{prefix}residual")
    return builder.model(logits=builder.MatMul(x, draw_weight(WIDTH, VOCABULARY_SIZE)), **caches)


def test_headline_gives_first_divergent_position(tmp_path):
    report = run_diff(tmp_path, build_decoder(), build_decoder(window=7), INPUTS)
    logits, positions = report["logits"], report["outputs"][0]["positions"]
    assert (logits["positions"], logits["first_divergent_position"]) == (POSITION_COUNT, 7)
    assert logits["top1"] == pytest.approx(report["outputs"][0]["scores"]["top1"])
    assert logits["kl_divergence"] == pytest.approx(report["outputs"][0]["scores"]["kl_divergence"])
    assert [position["centred_error"] > 1e-3 for position in positions] == [False] * 7 + [True] * 5
    assert "over 12 positions" in report["text"]
    assert "first divergence at position 7" in report["text"]
    assert {point["layer"] for point in report["profile"]} == {None, *range(LAYER_COUNT)}


@pytest.mark.parametrize("has_labels", [True, False])
@pytest.mark.parametrize(
    ("layers", "includes_fault"),
    [("2:3", True), (":3", True), ("1:", True), (":2", False), ("3:4", False), ("3:9", False)],
)
def test_layers_limit_the_comparison(tmp_path, layers, includes_fault, has_labels):
    candidate = build_decoder(faulty_layer=2, has_labels=has_labels)
    report = run_diff(tmp_path, build_decoder(), candidate, INPUTS, "--layers", layers)
    if includes_fault:
        assert get_single_defect(report)["nodes"] == ["/layers.2/activation" if has_labels else "node2activation"]
    else:
        assert report["verdict"] == "identical", report["text"]
    code = "last_layers_selected" if layers in ("1:", "3:9") else "layers_selected"
    assert_has_diagnostic(report["diagnostics"]["notes"], code)


@pytest.mark.parametrize("has_labels", [True, False])
@pytest.mark.parametrize(
    ("layers", "selected_layers"), [("2:3", [2]), (":3", [0, 1, 2]), ("2:", [2, 3, 4]), (":2", [0, 1]), ("3:", [3, 4])]
)
def test_caches_of_selected_layers_are_compared(tmp_path, layers, selected_layers, has_labels):
    candidate = build_decoder(has_labels=has_labels, cache_gains=[2.0, 2.0, 3.0, 2.0, 2.0])
    report = run_diff(tmp_path, build_decoder(cache_gains=[2.0] * LAYER_COUNT), candidate, INPUTS, "--layers", layers)
    names = [output["reference_name"] for output in report["outputs"]]
    assert names[1:] == [f"present.{layer}" for layer in selected_layers]
    if 2 in selected_layers:
        assert get_single_defect(report)["nodes"][0] == ("/layers.2/write" if has_labels else "node2write")
    else:
        assert report["verdict"] == "identical", report["text"]


@pytest.mark.parametrize("is_faulty", [True, False])
@pytest.mark.parametrize("layers", ["2:", "1:2"])
def test_renamed_output_has_layer_of_reference_output(tmp_path, layers, is_faulty):
    def build_model(output_name, faulty_layer=None):
        builder = Builder()
        x = builder.input("x", [8, WIDTH])
        for layer, weight in enumerate(np.random.default_rng(0).normal(size=(3, WIDTH, WIDTH)) / 4):
            x = builder.MatMul(x, weight.T if layer == faulty_layer else weight, name=f"/layers.{layer}/project")
            x = builder.Tanh(x, name=f"/layers.{layer}/activation")
        return builder.model(**{output_name: x})

    report = run_diff(
        tmp_path, build_model("y"), build_model("out", 2 if is_faulty else None), None, "--layers", layers
    )
    if is_faulty and layers == "2:":
        assert get_single_defect(report)["nodes"][0] == "/layers.2/project"
    else:
        assert report["verdict"] == "identical", report["text"]


@pytest.mark.parametrize("layers", ["1:2", "3:"])
def test_extra_caches_of_selected_layers_are_a_note(tmp_path, layers):
    candidate = build_decoder(cache_gains=[2.0] * LAYER_COUNT)
    report = run_diff(tmp_path, build_decoder(), candidate, INPUTS, "--layers", layers)
    assert report["verdict"] == "identical", report["text"]
    assert_has_diagnostic(report["diagnostics"]["notes"], "extra_cache_outputs", model="candidate")


@pytest.mark.parametrize(
    ("layers", "has_labels", "message"),
    [
        ("2", True, "the form A:B"),
        ("-1:2", True, "the form A:B"),
        ("2:2", True, "selects no layer"),
        ("5:6", True, "has layers 0 to 4"),
        ("0:1", False, "no layer index"),
    ],
)
def test_invalid_layer_range_is_rejected(tmp_path, layers, has_labels, message):
    path = save_model(tmp_path, "m.onnx", build_decoder(has_labels=has_labels))
    process_result = run_tensorblame("diff", path, path, f"--layers={layers}")
    assert process_result.returncode == 2
    assert message in process_result.stderr
