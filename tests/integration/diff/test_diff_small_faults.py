"""`diff` on faults whose output error is comparable to weight rounding error."""

import ml_dtypes
import numpy as np
from support.harness import run_diff
from support.networks import Builder

RNG = np.random.default_rng(7)
INPUTS = {"x": RNG.normal(size=(32, 64)).astype(np.float32)}
WEIGHTS = RNG.normal(size=(3, 64, 64)) / 8


def build_residual_network(weights, branch_scale, dtype=np.float32):
    builder = Builder(dtype)
    x = builder.input("x", [32, 64])
    for layer, weight in enumerate(weights):
        x = builder.Add(x, builder.MatMul(builder.Tanh(x), weight * branch_scale, name=f"product{layer}"))
    return builder.model(y=x)


def get_finding_nodes(report):
    assert report["verdict"] == "defect", report["text"]
    return [finding["nodes"][0] for finding in report["findings"]]


def test_bfloat16_representable_weights_do_not_mask_wrong_scale(tmp_path):
    weights = WEIGHTS.astype(ml_dtypes.bfloat16).astype(np.float64)
    scaled = weights * np.reshape([1, 1.03, 1], (3, 1, 1))
    report = run_diff(tmp_path, build_residual_network(weights, 1 / 8), build_residual_network(scaled, 1 / 8), INPUTS)
    assert get_finding_nodes(report) == ["product1"]


def test_large_residual_does_not_mask_wrong_float16_weight(tmp_path):
    faulty = WEIGHTS.copy()
    faulty[1] = np.roll(faulty[1], 1)
    report = run_diff(
        tmp_path, build_residual_network(WEIGHTS, 2**-10), build_residual_network(faulty, 2**-10, np.float16), INPUTS
    )
    assert get_finding_nodes(report) == ["product1"]
