"""Masks, unspecified rows and quantised weights of ONNX Runtime's attention operators."""

import numpy as np
import pytest
from support.assertions import assert_has_diagnostic, assert_no_diagnostic, get_single_defect
from support.checks import check_trace, make_runtime_options, run_check
from support.harness import run_diff, run_model
from support.networks import Builder

MICROSOFT = {"domain": "com.microsoft"}
LENGTH, WIDTH = 6, 32
X = np.random.default_rng(0).normal(size=(2, LENGTH, WIDTH)).astype(np.float32)
INPUTS = {"x": X}


def assert_passes(report):
    assert report["verdict"] in ("identical", "rounding"), report["text"]


def assert_defect(report, cause, node):
    finding = get_single_defect(report)
    assert (finding["cause"], finding["nodes"][0]) == (cause, node), report["text"]


def build_grouped_layers(lengths, layer_count=1, past="", bias="", **attributes):
    builder = Builder()
    x = builder.input("x", X.shape)
    for index in range(layer_count):
        x, _, _ = builder.GroupQueryAttention(
            *(x, x, x, past, past, np.int32(lengths) - 1, np.int32(LENGTH), "", "", "", bias),
            name=f"attention{index}",
            outputs=3,
            num_heads=2,
            kv_num_heads=2,
            **attributes,
            **MICROSOFT,
        )
    return builder.model(y=x)


def test_right_padded_prompt_has_no_finding_on_onnxruntime(tmp_path):
    """ONNX Runtime computes the padded rows from uninitialised memory, so they may even be NaN."""
    report = run_check(tmp_path, build_grouped_layers([6, 3], 2), INPUTS, *make_runtime_options())
    assert (report["findings"], report["unchecked_nodes"]) == ([], 0), report["text"]


def test_only_padded_rows_are_unspecified(tmp_path):
    model = build_grouped_layers([6, 3], 2)
    y = run_model(tmp_path, model, INPUTS)["y"]
    y[1, 3:] = 7
    report = check_trace(tmp_path, model, INPUTS, {"y": y})
    assert_passes(report)
    assert_has_diagnostic(report["diagnostics"], "implementation_defined_result")
    y[1, 2] *= 1.2
    assert get_single_defect(check_trace(tmp_path, model, INPUTS, {"y": y}))["cause"] == "runtime"


@pytest.mark.parametrize(("runtime_window", "is_valid"), [(2, False), (3, True), (4, True), (5, False)])
def test_local_window_of_either_release_is_accepted(tmp_path, runtime_window, is_valid):
    y = run_model(tmp_path, build_grouped_layers([6, 6], local_window_size=runtime_window), INPUTS)["y"]
    report = check_trace(
        tmp_path, build_grouped_layers([6, 6], local_window_size=3), INPUTS, {"attention0:0": y, "y": y}
    )
    if is_valid:
        assert_passes(report)
    else:
        assert_defect(report, "runtime", "attention0")


@pytest.mark.parametrize(("row_value", "causes"), [(0, []), (1, ["runtime"])])
def test_runtime_may_zero_fully_masked_grouped_row(tmp_path, row_value, causes):
    model = build_grouped_layers([6, 6], bias=np.where(np.tri(LENGTH, k=-1), 0, -np.inf)[None, None])
    y = run_model(tmp_path, model, INPUTS)["y"]
    assert np.isnan(y[:, 0]).all()
    y[:, 0] = row_value
    report = check_trace(tmp_path, model, INPUTS, {"attention0:0": y, "y": y})
    assert [finding["cause"] for finding in report["findings"]] == causes, report["text"]


def test_quantised_cache_is_unsupported_but_valid(tmp_path):
    model = build_grouped_layers([6, 6], past=np.zeros((2, 2, 0, 16), np.int8), k_quant_type="PER_TENSOR")
    report = run_check(tmp_path, model, INPUTS)
    assert (report["verdict"], report["findings"]) == ("inconclusive", []), report["text"]
    assert "k_quant_type=PER_TENSOR" in report["text"]


def build_multi_head_attention(mask="", bias="", **attributes):
    builder = Builder()
    x = builder.input("x", X.shape)
    return builder.model(
        23,
        y=builder.MultiHeadAttention(x, x, x, "", mask, bias, name="attention", num_heads=2, **attributes, **MICROSOFT),
    )


@pytest.mark.parametrize("has_masked_row", [False, True])
def test_fully_masked_row_differs_between_operators(tmp_path, has_masked_row):
    bias = np.where(np.tri(LENGTH, k=-has_masked_row), 0, -np.inf)[None, None]
    builder = Builder()
    x = builder.input("x", X.shape)
    reference = builder.model(23, y=builder.Attention(x, x, x, bias, q_num_heads=2, kv_num_heads=2))
    report = run_diff(tmp_path, reference, build_multi_head_attention(bias=bias), INPUTS)
    if has_masked_row:
        assert_defect(report, "graph", "attention")
    else:
        assert_passes(report)


@pytest.mark.parametrize(("masked_row_count", "verdict"), [(1, "rounding"), (LENGTH - 1, "inconclusive")])
def test_fully_masked_row_is_nan_on_onnxruntime(tmp_path, masked_row_count, verdict):
    model = build_multi_head_attention(bias=np.where(np.tri(LENGTH, k=-masked_row_count), 0, -np.inf)[None, None])
    report = run_check(tmp_path, model, INPUTS, *make_runtime_options())
    assert (report["verdict"], report["findings"]) == (verdict, []), report["text"]
    assert_has_diagnostic(report["diagnostics"], "nan_in_exact_mode", output="y")


@pytest.mark.parametrize("filter_value", [-1e4, -1e9, float(np.finfo(np.float32).min)])
def test_left_padded_causal_attention_passes_on_onnxruntime(tmp_path, filter_value):
    mask = np.int32(np.arange(LENGTH) >= [[0], [3]])
    model = build_multi_head_attention(mask, unidirectional=1, mask_filter_value=filter_value)
    assert_passes(run_check(tmp_path, model, INPUTS, *make_runtime_options()))


def quantise_weight(weight, axis=None):
    """Returns the int8 levels, the scale and the zero point."""
    scale = np.abs(weight).max(axis) / 127
    return np.round(weight / scale).astype(np.int8), scale, np.zeros_like(scale, np.int8)


def build_encoder(is_quantised, faulty_node=None):
    rng, builder = np.random.default_rng(1), Builder()
    ids = builder.input("ids", [2, LENGTH], np.int32)
    words, positions = rng.normal(size=(20, WIDTH)), rng.normal(size=(LENGTH, WIDTH))
    scale, shift = rng.uniform(0.5, 1.5, WIDTH), rng.normal(size=WIDTH) / 4
    weight, bias = rng.normal(size=(WIDTH, 3 * WIDTH)) / 8, rng.normal(size=3 * WIDTH)
    if faulty_node == "embedding":
        positions = np.roll(positions, 1, 0)
    if faulty_node == "attention":
        weight = np.roll(weight, WIDTH, 1)
    embedding, attention = {"name": "embedding", "outputs": 2}, {"name": "attention", "num_heads": 2}
    if not is_quantised:
        x, _ = builder.EmbedLayerNormalization(ids, "", words, positions, "", scale, shift, **embedding, **MICROSOFT)
        return builder.model(y=builder.Attention(x, weight, bias, **attention, **MICROSOFT))
    levels, scales, zero_points = zip(
        *map(quantise_weight, (words, positions)), [""] * 3, *map(quantise_weight, (scale, shift)), strict=True
    )
    x, _ = builder.QEmbedLayerNormalization(ids, "", *levels, "", *scales, *zero_points, **embedding, **MICROSOFT)
    x, x_scale, x_zero_point = builder.DynamicQuantizeLinear(x, outputs=3)
    weight, weight_scale, weight_zero_point = quantise_weight(weight, 0)
    operands = x, weight, bias, x_scale, weight_scale, "", x_zero_point, weight_zero_point
    return builder.model(y=builder.QAttention(*operands, **attention, **MICROSOFT))


@pytest.mark.parametrize("faulty_node", [None, "embedding", "attention"])
def test_quantised_weights_are_matched(tmp_path, faulty_node):
    inputs = {"ids": np.arange(2 * LENGTH, dtype=np.int32).reshape(2, LENGTH)}
    report = run_diff(tmp_path, build_encoder(False), build_encoder(True, faulty_node), inputs)
    if faulty_node:
        assert get_single_defect(report)["nodes"][0] == faulty_node, report["text"]
    else:
        assert_passes(report)
        assert_no_diagnostic(report["diagnostics"], "unmatched_quantised_weights")


@pytest.mark.parametrize("op_type", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_skip_norm_returns_statistics(tmp_path, op_type):
    builder = Builder()
    x = builder.input("x", X.shape)
    _, mean, inverse_stddev = getattr(builder, op_type)(x, X[0], np.ones(WIDTH), outputs=3, epsilon=0.5, **MICROSOFT)
    outputs = run_model(tmp_path, builder.model(mean=mean, inverse_stddev=inverse_stddev), INPUTS)
    expected_mean = (X + X[0]).mean(-1, keepdims=True) * (op_type == "SkipLayerNormalization")
    variance = np.square(X + X[0] - expected_mean).mean(-1, keepdims=True)
    np.testing.assert_allclose(outputs["mean"], expected_mean, atol=1e-6)
    np.testing.assert_allclose(outputs["inverse_stddev"], (variance + 0.5) ** -0.5, rtol=1e-5)
