"""`diff` accepts the output of ONNX Runtime's quantisers, and locates a fault that precedes quantisation."""

import numpy as np
import pytest
from support.assertions import assert_has_diagnostic, assert_no_diagnostic, get_single_finding
from support.harness import run_diff
from support.networks import Builder
from support.quantisers import (
    INT8_QUANTISERS,
    OPERATOR_FORMAT,
    QUANTISERS,
    quantise_statically,
    quantise_to_int4,
)

WIDTH = 64
FEATURES = {"x": np.random.default_rng(0).normal(0.5, 1, (24, WIDTH)).astype(np.float32)}
IMAGE = {"x": np.random.default_rng(0).normal(0, 4, (1, 4, 8, 8)).astype(np.float32)}


def build_perceptron(*, outlier=8.0, transform=np.copy, activation="Tanh"):
    """The second weight has an outlier and is passed through `transform`. Each bias is below the quantisation error."""
    rng = np.random.default_rng(1)
    builder = Builder()
    x = builder.input("x", [24, WIDTH])
    for index in range(3):
        weight = rng.normal(0, 0.05, (WIDTH, WIDTH))
        if index == 1:
            weight[40, 50] = outlier
            weight = transform(weight)
        x = builder.Add(builder.MatMul(x, weight, name=f"layer{index}"), rng.normal(0, 0.004, WIDTH))
        x = getattr(builder, activation if index == 1 else "Tanh")(x, name=f"activation{index}")
    return builder.model(y=x)


def build_clipped_convnet(*, pads=(1, 1, 1, 1), bias_factor=1.0):
    """Each Clip is active at both limits. `pads` and `bias_factor` apply to the second convolution."""
    rng = np.random.default_rng(1)
    builder = Builder()
    x = builder.input("x", [1, 4, 8, 8])
    for index, input_count in enumerate([4, 8, 8, 8]):
        weight, bias = rng.normal(0, 0.2, (8, input_count, 3, 3)), rng.normal(size=8)
        layer_pads, factor = (pads, bias_factor) if index == 1 else ((1, 1, 1, 1), 1.0)
        x = builder.Clip(builder.Conv(x, weight, bias * factor, pads=layer_pads, name=f"layer{index}"), 0.0, 6.0)
    return builder.model(y=x)


def assert_all_weights_match(report):
    assert report["verdict"] in ("rounding", "precision"), report["text"]
    assert_no_diagnostic(report["diagnostics"], "unmatched_quantised_weights")
    assert_no_diagnostic(report["diagnostics"], "negligible_fault")


def get_single_fault(report):
    """Returns the only finding whose cause is not `precision`. The quantisation loss can be a finding of its own."""
    faults = [finding for finding in report["findings"] if finding["cause"] != "precision"]
    assert (report["verdict"], len(faults)) == ("defect", 1), report["text"]
    return faults[0]


def zero_column(weight):
    return weight * (np.arange(WIDTH) != 3)


def change_element(weight):
    weight[5, 7] += 0.3
    return weight


@pytest.mark.parametrize("outlier", [0.1, 8.0, 40.0])
@pytest.mark.parametrize("quantiser", QUANTISERS)
def test_quantised_perceptron_is_not_defect(tmp_path, quantiser, outlier):
    candidate = QUANTISERS[quantiser](tmp_path, build_perceptron(outlier=outlier), FEATURES)
    assert_all_weights_match(run_diff(tmp_path, build_perceptron(outlier=outlier), candidate, FEATURES))


@pytest.mark.parametrize("quantiser", QUANTISERS)
def test_wrong_activation_is_located_below_quantisation_error(tmp_path, quantiser):
    candidate = QUANTISERS[quantiser](tmp_path, build_perceptron(activation="Softsign"), FEATURES)
    finding = get_single_fault(run_diff(tmp_path, build_perceptron(), candidate, FEATURES))
    assert finding["nodes"][0] == "activation1"
    assert_has_diagnostic(finding["diagnostics"], "op_type_mismatch")


@pytest.mark.parametrize("quantiser", ["dynamic", "qdq"])
def test_missing_node_is_located_beyond_quantisers(tmp_path, quantiser):
    def build_model(has_transpose):
        rng = np.random.default_rng(1)
        builder = Builder()
        x = builder.MatMul(builder.input("x", [24, WIDTH]), rng.normal(0, 0.1, (WIDTH, 24)), name="first")
        x = builder.Softmax(x, name="softmax")
        x = builder.Transpose(x) if has_transpose else x
        x = builder.MatMul(x, rng.normal(size=(24, WIDTH)), name="second")
        return builder.model(y=builder.MatMul(builder.Tanh(x), rng.normal(size=(WIDTH, WIDTH))))

    report = run_diff(
        tmp_path, build_model(True), QUANTISERS[quantiser](tmp_path, build_model(False), FEATURES), FEATURES
    )
    assert [node.removesuffix("_quant") for node in get_single_fault(report)["nodes"]] == ["second", "softmax"]


@pytest.mark.parametrize(
    "transform",
    [np.transpose, change_element, lambda weight: weight * 1.5, zero_column],
    ids=["transposed", "element", "scaled", "column"],
)
@pytest.mark.parametrize("quantiser", QUANTISERS)
def test_wrong_weight_is_located(tmp_path, quantiser, transform):
    candidate = QUANTISERS[quantiser](tmp_path, build_perceptron(transform=transform), FEATURES)
    report = run_diff(tmp_path, build_perceptron(), candidate, FEATURES)
    if transform is zero_column and quantiser.endswith("per_channel"):
        # ONNX Runtime gives a zero channel the scale 1, so the file encodes the reference's channel too.
        finding = get_single_finding(report, "precision")
    else:
        finding = get_single_fault(report)
        assert_has_diagnostic(finding["diagnostics"], "weight_mismatch")
    assert finding["nodes"][0].startswith("layer1"), finding


@pytest.mark.parametrize("factor", [1, 0], ids=["healthy", "zeroed_element"])
def test_wrong_element_of_quantised_vector_is_located(tmp_path, factor):
    def build_model(element_factor):
        rng = np.random.default_rng(1)
        gains = rng.uniform(0.8, 1.2, WIDTH)
        gains[[5, 40]] = element_factor, 18  # the outlier makes the wrong element's error only seven steps
        builder = Builder()
        x = builder.Mul(builder.Tanh(builder.input("x", [24, WIDTH])), gains, name="gain")
        return builder.model(y=builder.MatMul(x, rng.normal(0, 0.1, (WIDTH, WIDTH))))

    quantise = quantise_statically(op_types_to_quantize=["Mul", "MatMul"])
    report = run_diff(tmp_path, build_model(1), quantise(tmp_path, build_model(factor), FEATURES), FEATURES)
    if factor == 1:
        assert_all_weights_match(report)
    else:
        assert get_single_fault(report)["nodes"][0] == "gain"


@pytest.mark.parametrize("quantiser", INT8_QUANTISERS)
def test_quantised_convnet_is_not_defect(tmp_path, quantiser):
    candidate = QUANTISERS[quantiser](tmp_path, build_clipped_convnet(), IMAGE)
    assert_all_weights_match(run_diff(tmp_path, build_clipped_convnet(), candidate, IMAGE))


@pytest.mark.parametrize("fault", [{"pads": (0, 0, 2, 2)}, {"bias_factor": 0.9}], ids=["pads", "bias"])
@pytest.mark.parametrize("quantiser", ["qdq", "qoperator", "qoperator_per_channel"])
def test_wrong_convolution_is_located(tmp_path, quantiser, fault):
    candidate = QUANTISERS[quantiser](tmp_path, build_clipped_convnet(**fault), IMAGE)
    finding = get_single_fault(run_diff(tmp_path, build_clipped_convnet(), candidate, IMAGE))
    assert finding["nodes"][0].startswith("layer1"), finding


@pytest.mark.parametrize("axis", [-1, 0], ids=["healthy", "wrong_axis"])
@pytest.mark.parametrize("quantiser", ["qdq", "qoperator"])
@pytest.mark.parametrize("mask_value", [np.finfo(np.float32).min, -np.inf])
def test_quantiser_whose_range_includes_mask_value(tmp_path, quantiser, axis, mask_value):
    def build_model(softmax_axis):
        rng = np.random.default_rng(1)
        builder = Builder()
        x = builder.input("x", [24, WIDTH])
        mask = np.triu(np.full((24, WIDTH), mask_value), 30)
        if np.isinf(mask_value):  # a quantised constant cannot store infinity
            mask = builder.Log(builder.cast(builder.Greater(x, -1.0), np.float32))
        masked_scores = builder.Add(builder.MatMul(x, rng.normal(0, 0.1, (WIDTH, WIDTH))), mask)
        probabilities = builder.Softmax(masked_scores, axis=softmax_axis, name="softmax")
        return builder.model(y=builder.MatMul(probabilities, rng.normal(size=(WIDTH, WIDTH))))

    report = run_diff(tmp_path, build_model(-1), QUANTISERS[quantiser](tmp_path, build_model(axis), FEATURES), FEATURES)
    if axis == -1:
        assert report["verdict"] == "precision", report["text"]
        assert_all_weights_match(report)
    else:
        assert get_single_fault(report)["nodes"][0].startswith("softmax")


def test_wrong_computed_mask_is_located_before_its_quantiser(tmp_path):
    def build_model(choices):
        rng = np.random.default_rng(1)
        builder = Builder()
        mask = builder.Where(builder.input("valid", [24, WIDTH], np.bool_), *choices, name="mask")
        scores = builder.Add(builder.MatMul(builder.input("x", [24, WIDTH]), rng.normal(0, 0.1, (WIDTH, WIDTH))), mask)
        return builder.model(y=builder.MatMul(builder.Softmax(scores), rng.normal(size=(WIDTH, WIDTH))))

    inputs = {**FEATURES, "valid": np.random.default_rng(2).random((24, WIDTH)) < 0.7}
    quantise = quantise_statically(op_types_to_quantize=["MatMul", "Add", "Softmax"], **OPERATOR_FORMAT)
    report = run_diff(
        tmp_path, build_model([0.0, -20.0]), quantise(tmp_path, build_model([-20.0, 0.0]), inputs), inputs
    )
    assert get_single_fault(report)["nodes"][0] == "mask"


def test_quantised_embedding_table_is_matched(tmp_path):
    table = np.random.default_rng(1).normal(0, 0.05, (50, WIDTH))
    table[3, 5] = 9
    builder = Builder()
    model = builder.model(y=builder.Tanh(builder.Gather(table, builder.input("ids", [12], np.int64))))
    report = run_diff(tmp_path, model, QUANTISERS["dynamic"](tmp_path, model, None), {"ids": np.arange(12)})
    assert_all_weights_match(report)
    assert_has_diagnostic(get_single_finding(report, "precision")["diagnostics"], "weight_outlier", max_abs_value=9)


def test_weight_that_graph_normalises_and_quantises_is_not_defect(tmp_path):
    rng = np.random.default_rng(1)
    builder = Builder()
    direction = builder.constant(rng.normal(size=(WIDTH, WIDTH)))
    unit_weight = builder.Div(direction, builder.ReduceL2(direction, np.array([0])))
    weight = builder.Mul(unit_weight, rng.lognormal(2, 0.4, (1, WIDTH)))
    model = builder.model(y=builder.Gemm(builder.input("x", [24, WIDTH]), weight, np.zeros(WIDTH)))
    assert_all_weights_match(run_diff(tmp_path, model, QUANTISERS["qdq"](tmp_path, model, FEATURES), FEATURES))


def test_large_transposed_weight_is_matched_per_channel(tmp_path):
    weight = np.random.default_rng(1).normal(0, 0.05, (1000, 1100))
    builder = Builder()
    model = builder.model(y=builder.Gemm(builder.input("x", [2, 1100]), weight, np.zeros(1000), transB=1))
    inputs = {"x": np.random.default_rng(2).normal(size=(2, 1100)).astype(np.float32)}
    assert_all_weights_match(
        run_diff(tmp_path, model, QUANTISERS["dynamic_per_channel"](tmp_path, model, None), inputs)
    )


def test_levels_are_matched_through_data_movement(tmp_path):
    """The position table is gathered at constant indices, and the token table is also transposed."""
    tokens, positions = np.random.default_rng(1).normal(0, 0.05, (2, 50, WIDTH))
    tokens[3, 5] = positions[4, 6] = 40
    builder = Builder()
    table = builder.constant(tokens)
    x = builder.Add(
        builder.Gather(table, builder.input("ids", [12], np.int64)), builder.Gather(positions, np.arange(12))
    )
    model = builder.model(y=builder.MatMul(builder.Tanh(x), builder.Transpose(table)))
    report = run_diff(tmp_path, model, QUANTISERS["dynamic"](tmp_path, model, None), {"ids": np.arange(12)})
    assert_all_weights_match(report)


@pytest.mark.parametrize("outlier", [0.1, 40.0])
def test_outlier_is_reported_with_costliest_weight(tmp_path, outlier):
    model = build_perceptron(outlier=outlier)
    report = run_diff(tmp_path, model, QUANTISERS["dynamic"](tmp_path, model, None), FEATURES)
    if outlier < 1:
        assert report["verdict"] == "rounding", report["text"]
        return
    finding = get_single_finding(report, "precision")
    assert finding["nodes"] == ["layer1_quant"]
    assert_has_diagnostic(finding["diagnostics"], "excessive_compression")
    assert_has_diagnostic(finding["diagnostics"], "weight_outlier", max_abs_value=outlier)


@pytest.mark.parametrize("seed", range(4))
def test_unmatched_weight_is_reported_and_is_not_defect(tmp_path, seed):
    def build_model(rotation):
        rng = np.random.default_rng(seed)
        builder = Builder()
        x = builder.MatMul(builder.input("x", [24, WIDTH]), rng.normal(0, 0.1, (WIDTH, WIDTH)) @ rotation)
        x = builder.MatMul(x, rotation.T @ rng.normal(0, 0.1, (WIDTH, WIDTH)))
        return builder.model(y=builder.Sigmoid(builder.Add(x, rng.normal(0, 0.02, WIDTH))))

    rotation, _ = np.linalg.qr(np.random.default_rng(9).normal(size=(WIDTH, WIDTH)))
    candidate = quantise_to_int4(tmp_path, build_model(rotation), None)
    report = run_diff(tmp_path, build_model(np.eye(WIDTH)), candidate, FEATURES)
    assert report["verdict"] in ("rounding", "precision"), report["text"]
    assert_has_diagnostic(report["diagnostics"], "unmatched_quantised_weights", weight_count=2)


@pytest.mark.parametrize("activation", ["Tanh", "Softsign"])
@pytest.mark.parametrize("quantiser", ["dynamic", "qdq"])
def test_merged_weight_is_matched_with_its_parts(tmp_path, quantiser, activation):
    def build_model(is_merged, op_type):
        weights = np.random.default_rng(1).normal(0, 0.05, (3, WIDTH, WIDTH))
        builder = Builder()
        x = builder.input("x", [24, WIDTH])
        if is_merged:
            product = builder.MatMul(x, np.concatenate(weights, axis=1))
            limits = [np.array([index * WIDTH]) for index in range(4)]
            parts = [builder.Slice(product, *limits[index : index + 2], np.array([1])) for index in range(3)]
        else:
            parts = [builder.MatMul(x, weight) for weight in weights]
        gate = getattr(builder, op_type)(parts[0], name="activation")
        return builder.model(y=builder.Add(builder.Mul(gate, parts[1]), parts[2]))

    candidate = QUANTISERS[quantiser](tmp_path, build_model(True, activation), FEATURES)
    report = run_diff(tmp_path, build_model(False, "Tanh"), candidate, FEATURES)
    if activation == "Tanh":
        assert_all_weights_match(report)
    else:
        assert get_single_fault(report)["nodes"][0] == "activation"


@pytest.mark.parametrize(("divisor", "verdict"), [(32768.0, "rounding"), (10000.0, "defect")])
def test_wrong_float16_divisor_is_found_despite_larger_bias(tmp_path, divisor, verdict):
    def build_model(dtype, full_scale):
        rng = np.random.default_rng(0)
        builder = Builder(dtype)
        x = builder.Div(builder.input("x", [24, WIDTH]), full_scale, name="normalise")
        for _ in range(2):
            x = builder.Tanh(
                builder.Add(builder.MatMul(x, rng.normal(0, 0.1, (WIDTH, WIDTH))), rng.normal(0, 0.3, WIDTH))
            )
        return builder.model(y=x)

    report = run_diff(tmp_path, build_model(np.float32, 32768.0), build_model(np.float16, divisor), FEATURES)
    assert report["verdict"] == verdict, report["text"]
    assert [finding["nodes"][0] for finding in report["findings"]] == ["normalise"] * (verdict == "defect")


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize(("level_error", "verdict"), [(0, "rounding"), (2, "defect")])
def test_small_float_weight_on_grid(tmp_path, axis, level_error, verdict):
    def build_model(weight):
        builder = Builder()
        return builder.model(y=builder.MatMul(builder.input("x", [8, 5]), weight, name="layer"))

    weight = np.random.default_rng(3).normal(size=(5, 6))
    step = np.abs(weight).max(axis, keepdims=True) / 127
    levels = np.round(weight / step)
    levels.flat[np.abs(levels).argmin()] += level_error
    report = run_diff(tmp_path, build_model(weight), build_model(levels * step))
    assert report["verdict"] == verdict, report["text"]
