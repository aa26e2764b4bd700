"""Compares the TFLite operators with LiteRT's kernels. For a longer run of the random graphs:

TFLITE_GRAPH_COUNT=3000 TFLITE_FIRST_SEED=300 pytest tests/conformance/test_tflite_operators.py -k random
"""

import os

import numpy as np
import pytest
from support.harness import run_for_report, run_model_file
from support.tflite_checks import KERNEL_SETS, assert_runtime_agrees
from support.tflite_files import (
    CONTRACTIONS,
    INT8_OPERATORS,
    TfliteBuilder,
    run_reference_kernels,
    save_tflite,
)
from tflite_operator_cases import CASES, build_random_graph, draw_input

GRAPH_COUNT = int(os.environ.get("TFLITE_GRAPH_COUNT", "36"))
FIRST_SEED = int(os.environ.get("TFLITE_FIRST_SEED", "0"))
GRAPHS_PER_FILE = min(GRAPH_COUNT // 3, 100)
CASE_NAMES = {
    "float": list(CASES),
    "int8": [name for name in CASES if name in INT8_OPERATORS],
    "int16": [*CONTRACTIONS, "ADD", "MUL"],
    "dynamic": list(CONTRACTIONS),
}
# tests/integration/formats/test_tflite_reader.py has these.
OTHER_OPERATORS = {"IF", "WHILE", "STABLEHLO_COMPOSITE", "QUANTIZE", "DEQUANTIZE", "LOCAL_RESPONSE_NORMALIZATION"}


def build_operator_cases(mode):
    builder, rng = TfliteBuilder(mode), np.random.default_rng(0)
    outputs = []
    for name in CASE_NAMES[mode]:
        for index in range(8 if name in (*CONTRACTIONS, "STRIDED_SLICE") else 3):
            outputs.append(CASES[name](builder, rng, draw_input(builder, rng, f"{name}_input{index}")))
            outputs[-1].name = f"{name}_{index}"
    return builder, outputs


def test_every_operator_has_a_case(tmp_path):
    operators = run_for_report(tmp_path, "inspect", "--operators")["operators"]
    assert {entry["op_type"] for entry in operators if entry["domain"] == "tflite"} == {*CASES, *OTHER_OPERATORS}


@pytest.mark.parametrize("mode", ["float", "int8"])
def test_operators_match_reference_kernels(mode, tmp_path):
    builder, outputs = build_operator_cases(mode)
    model, inputs = builder.build_model(*outputs), builder.get_input_values()
    actual = run_model_file(tmp_path, save_tflite(tmp_path / "model.tflite", model), **inputs)
    # In a case of several int8 operators, a flipped tie can move the result by more than one level.
    atol = 2e-5 if mode == "float" else 2
    failures = [
        output.name
        for output, expected in zip(outputs, run_reference_kernels(model, inputs.values()), strict=True)
        if (actual[output.name].shape, actual[output.name].dtype) != (expected.shape, expected.dtype)
        or not np.allclose(np.float64(actual[output.name]), np.float64(expected), rtol=1e-5, atol=atol)
    ]
    assert failures == []


@pytest.mark.parametrize("mode", CASE_NAMES)
def test_correct_kernels_pass_node_by_node(mode, tmp_path):
    builder, outputs = build_operator_cases(mode)
    for kernels in KERNEL_SETS:
        assert_runtime_agrees(tmp_path, builder, outputs, kernels)


@pytest.mark.parametrize("mode", ["dynamic", "int8"])
def test_quantised_operators_with_constant_operands_pass(mode, tmp_path):
    builder, rng = TfliteBuilder(mode), np.random.default_rng(0)
    features = builder.add("NEG", rng.normal(size=(1, 4, 100, 8)))
    for width in (293, 101):
        features = builder.add("FULLY_CONNECTED", features, rng.normal(size=(8, 8)), keep_num_dims=True)
        features = builder.add("RESIZE_BILINEAR", features, [4, width])
    y = builder.add("ADD", builder.add_input("x", np.zeros(features.shape, np.float32)), features)
    for kernels in ("reference", "xnnpack"):
        assert_runtime_agrees(tmp_path, builder, [y], kernels)


def test_exact_ties_may_round_away_from_zero(tmp_path):
    builder = TfliteBuilder("int8")
    x = builder.add_input("x", np.random.default_rng(0).uniform(-1, 1, (1, 32, 16, 8)).astype(np.float32))
    y = builder.add("AVERAGE_POOL_2D", x, stride_w=1, stride_h=2, filter_width=1, filter_height=2)
    assert_runtime_agrees(tmp_path, builder, [y], "reference")


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + GRAPH_COUNT // GRAPHS_PER_FILE))
def test_random_graphs_match_reference_kernels(seed, tmp_path):
    builder, rng = TfliteBuilder(("float", "int8", "dynamic")[seed % 3]), np.random.default_rng(seed)
    case_names = [*CASES, *CONTRACTIONS, *CONTRACTIONS]
    outputs = [build_random_graph(builder, rng, f"x{index}", case_names, 4) for index in range(GRAPHS_PER_FILE)]
    assert_runtime_agrees(tmp_path, builder, outputs, "reference")
