"""`diff` classifies weight compression as rounding or precision loss, and weight corruption as a defect."""

import numpy as np
import pytest
from support.assertions import get_single_defect
from support.harness import run_diff
from support.networks import Builder

SIZE = 32
INPUTS = {"x": np.random.default_rng(0).normal(size=(8, SIZE)).astype(np.float32)}


def add_matmul(builder, x, weight, name):
    return builder.MatMul(x, weight, name=name)


def build_network(second_layer=add_matmul):
    builder = Builder()
    x = builder.input("x", [8, SIZE])
    for index, layer in enumerate([add_matmul, second_layer, add_matmul]):
        weight = np.random.default_rng(index + 1).normal(size=(SIZE, SIZE)) / np.sqrt(SIZE)
        x = builder.Tanh(layer(builder, x, weight, f"layer{index}"))
    return builder.model(y=x)


def make_transformed_layer(transform):
    return lambda builder, x, weight, name: add_matmul(builder, x, transform(weight), name)


def round_to_int8_grid(weight):
    step = np.abs(weight).max(0) / 127
    return np.round(weight / step) * step


def make_int8_layer(*, noise_std=0.0, factor=1.0, zero_point=0, max_row_scale=1.0):
    """`max_row_scale` bounds the per-row scales that move from the activation to the weight, as in SmoothQuant."""

    def add_layer(builder, x, weight, name):
        rows = np.geomspace(1 / max_row_scale, max_row_scale, SIZE)
        weight = weight * rows[:, None]
        step = np.abs(weight).max() / 120
        codes = np.round(weight / step + np.random.default_rng(9).normal(0, noise_std, weight.shape)).astype(np.int8)
        return builder.MatMul(
            builder.Div(x, rows), builder.DequantizeLinear(codes, step * factor, np.int8(zero_point), name=name)
        )

    return add_layer


def make_int4_layer(*, factor=1.0):
    def add_layer(builder, x, weight, name):
        blocks = weight.T.reshape(SIZE, -1, 16)
        steps = np.abs(blocks).max(-1, keepdims=True) / 7
        codes = (np.round(blocks / steps) + 8).astype(np.uint8)
        packed = codes[..., ::2] | codes[..., 1::2] << 4
        sizes = {"K": SIZE, "N": SIZE, "bits": 4, "block_size": 16}
        return builder.MatMulNBits(x, packed, steps.ravel() * factor, name=name, domain="com.microsoft", **sizes)

    return add_layer


COMPRESSED = {
    "on_grid": make_transformed_layer(round_to_int8_grid),
    "pruned": make_transformed_layer(lambda weight: weight * (np.abs(weight) > 0.05)),
    "calibrated": make_int8_layer(noise_std=0.8),
    "smoothed": make_int8_layer(max_row_scale=4.0),
    "four_bits": make_int4_layer(),
}
CORRUPTED = {
    "row_zeroed": make_transformed_layer(lambda weight: weight * (np.arange(SIZE) != 3)),
    "scaled_on_grid": make_transformed_layer(lambda weight: round_to_int8_grid(weight) * 1.05),
    "pruned_and_row_zeroed": make_transformed_layer(
        lambda weight: weight * (np.abs(weight) > 0.05) * (np.arange(SIZE) != 3)
    ),
    "noisy": make_transformed_layer(lambda weight: weight + np.random.default_rng(9).normal(0, 0.005, weight.shape)),
    "wrong_scale": make_int8_layer(factor=1.5),
    "wrong_zero_point": make_int8_layer(zero_point=20),
    "wrong_block_scale": make_int4_layer(factor=3.0),
}


@pytest.mark.parametrize("kind", COMPRESSED)
def test_compressed_weight_is_not_defect(tmp_path, kind):
    report = run_diff(tmp_path, build_network(), build_network(COMPRESSED[kind]), INPUTS)
    assert report["verdict"] in ("rounding", "precision"), report["text"]


@pytest.mark.parametrize("kind", CORRUPTED)
def test_corrupted_weight_is_defect(tmp_path, kind):
    assert (
        "layer1"
        in get_single_defect(run_diff(tmp_path, build_network(), build_network(CORRUPTED[kind]), INPUTS))["nodes"]
    )


def prune_two_of_four(weight):
    groups = np.abs(weight).reshape(-1, 4)
    return weight * (groups > np.median(groups, axis=1, keepdims=True)).reshape(weight.shape)


@pytest.mark.parametrize("shape", [(3, 4), (4, 8), (20, 4)])
@pytest.mark.parametrize(
    ("transform", "is_defect"),
    [
        (lambda weight: weight * (np.abs(weight) > np.quantile(np.abs(weight), 0.15)), False),
        (prune_two_of_four, False),
        (lambda weight: weight * (np.abs(weight) < np.abs(weight).max()), True),
        (lambda weight: weight * (np.arange(weight.shape[1]) != 1), True),
    ],
    ids=["smallest", "two of four", "largest", "column"],
)
def test_pruning_is_distinguished_from_corruption_in_small_weight(tmp_path, shape, transform, is_defect):
    def build_model(weight):
        builder = Builder()
        return builder.model(y=builder.Tanh(builder.MatMul(builder.input("x", [8, shape[0]]), weight)))

    weight = np.random.default_rng(0).normal(size=shape)
    report = run_diff(tmp_path, build_model(weight), build_model(transform(weight)))
    assert (report["verdict"] == "defect") == is_defect, report["text"]


def test_cross_layer_equalisation_is_not_defect(tmp_path):
    def build_model(equalised):
        builder = Builder()
        x, previous_scales = builder.input("x", [8, SIZE]), np.ones(SIZE)
        for index in range(12):
            rng = np.random.default_rng(index)
            weight = rng.normal(size=(SIZE, SIZE)) / 4
            if equalised:
                scales = rng.uniform(0.3, 3, SIZE) if index % 6 < 5 else np.ones(SIZE)
                weight, previous_scales = weight * scales / previous_scales[:, None], scales
                step = np.abs(weight).max() / 127
                weight = builder.DequantizeLinear(np.round(weight / step).astype(np.int8), step)
            x = builder.Relu(builder.MatMul(x, weight))
        return builder.model(y=x)

    report = run_diff(tmp_path, build_model(False), build_model(True), INPUTS)
    assert report["verdict"] != "defect", report["text"]


def test_identity_batch_norm_folded_into_float16_is_rounding(tmp_path):
    def build_convnet(folded):
        rng = np.random.default_rng(0)
        builder = Builder(np.float16 if folded else np.float32)
        x = builder.input("x", [1, 12, 6, 6])
        for _ in range(3):
            weight, bias = rng.normal(size=(12, 12, 1, 1)) / 3, rng.normal(size=12)
            if folded:
                x = builder.Conv(x, weight / np.sqrt(1 + 1e-5), bias / np.sqrt(1 + 1e-5))
            else:
                x = builder.BatchNormalization(
                    builder.Conv(x, weight, bias), np.ones(12), np.zeros(12), np.zeros(12), np.ones(12)
                )
            x = builder.Relu(x)
        return builder.model(y=x)

    report = run_diff(tmp_path, build_convnet(folded=False), build_convnet(folded=True))
    assert (report["verdict"], report["notes"]) == ("rounding", [])
