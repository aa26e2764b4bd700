"""Single operators against ONNX Runtime, against their formulas, and on invalid input."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx_backend_cases import iterate_operators, load_backend_cases
from random_attention import ATTENTION_OPERATORS
from random_contrib_operators import CONTRIB_OPERATORS
from support.harness import run_model, run_tensorblame, save_model, write_input_arguments
from support.onnx_operator_cases import (
    CASES,
    MICROSOFT_DOMAIN,
    QUANTISING_CASES,
    draw_codes,
    draw_normal,
    make_case,
    to_float32,
    to_int32,
)
from support.random_models import RANDOM_OPERATORS


def run_on_onnxruntime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip((output.name for output in model.graph.output), session.run(None, inputs), strict=True))


def assert_outputs_close(actual, expected, exact=False):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        is_float = value.dtype.kind == "f"
        assert actual[name].shape == value.shape
        assert actual[name].dtype == (np.float64 if exact and is_float else value.dtype)
        if is_float:
            np.testing.assert_allclose(actual[name], value, rtol=1e-5, atol=1e-5)
        else:
            np.testing.assert_array_equal(actual[name], value)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_declared_and_exact_modes_match_onnxruntime(case, tmp_path):
    model, inputs = case.build_model_and_inputs()
    expected = run_on_onnxruntime(model, inputs)
    assert_outputs_close(run_model(tmp_path, model, inputs), expected)
    assert_outputs_close(run_model(tmp_path, model, inputs, "--exact"), expected, exact=True)


@pytest.mark.parametrize("case", QUANTISING_CASES, ids=str)
def test_quantisers_match_onnx_runtime(case, tmp_path):
    model, inputs = case.build_model_and_inputs()
    assert_outputs_close(run_model(tmp_path, model, inputs), run_on_onnxruntime(model, inputs))


X = draw_normal(3, 4)
X_FLOAT64 = X.astype(np.float64)
# Operators that the ONNX Runtime version of the tests lacks, or has only for a GPU.
FORMULAS = [
    *((make_case(op_type, 17, X), X_FLOAT64) for op_type in ("MemcpyFromHost", "MemcpyToHost")),
    (make_case("Expm1", 29, X), np.expm1(X_FLOAT64)),
    (make_case("Log1p", 29, np.abs(X)), np.log1p(np.abs(X_FLOAT64))),
    (make_case("SwiGLU", 28, X, -X, alpha=2.0), -X_FLOAT64 * X_FLOAT64 / (1 + np.exp(-2 * X_FLOAT64))),
    (
        make_case("GeGLU", 29, X, -X, approximate="tanh"),
        -X_FLOAT64 * X_FLOAT64 / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (X_FLOAT64 + 0.044715 * X_FLOAT64**3))),
    ),
    (make_case("HammingWindow", 29, 6, alpha=0.75, beta=0.25), 0.75 - 0.25 * np.cos(np.arange(6) * np.pi / 3)),
    (make_case("Gemm", 29, X.reshape(2, 2, 3), X), X_FLOAT64.reshape(2, 2, 3) @ X_FLOAT64),
    (make_case("ScatterND", 29, [0, 5, 9], [[0], [0], [1]], [-1, -3, 2], reduction="mean"), [-2, 3, 9]),
]


@pytest.mark.parametrize(("case", "expected"), FORMULAS, ids=[str(case) for case, _ in FORMULAS])
def test_exact_mode_matches_formula(case, expected, tmp_path):
    np.testing.assert_allclose(
        run_model(tmp_path, *case.build_model_and_inputs(), "--exact")["y"], expected, rtol=1e-12
    )


def build_chain(x, nodes, **weights):
    graph = helper.make_graph(
        [
            helper.make_node(op_type, inputs.split(), outputs.split(), **attributes)
            for op_type, inputs, outputs, attributes in nodes
        ],
        "chain",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x.shape)],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10), {"x": x}


@pytest.mark.parametrize(("zero", "expected"), [(np.uint8(9), X_FLOAT64), (np.int8(-128), np.maximum(X_FLOAT64, 0))])
def test_exact_mode_preserves_only_quantiser_clamp_at_zero(zero, expected, tmp_path):
    nodes = [
        ("QuantizeLinear", "x scale zero", "q", {}),
        ("Concat", "q q", "twice", {"axis": 0}),
        ("Gather", "twice rows", "picked", {}),
        ("DequantizeLinear", "picked scale zero", "y", {}),
    ]
    model, inputs = build_chain(X, nodes, scale=np.float32(0.001), zero=zero, rows=[3, 1, 5])
    np.testing.assert_allclose(run_model(tmp_path, model, inputs, "--exact")["y"], expected, atol=1e-14)


def test_exact_mode_multiplies_unrounded_codes(tmp_path):
    nodes = [
        ("DynamicQuantizeLinear", "x", "q scale zero", {}),
        ("MatMulInteger", "q weight zero", "sums", {}),
        ("Cast", "sums", "real", {"to": onnx.TensorProto.FLOAT}),
        ("Mul", "real scale", "y", {}),
    ]
    weight = draw_codes(np.int8, 4, 5)
    np.testing.assert_allclose(
        run_model(tmp_path, *build_chain(X, nodes, weight=weight), "--exact")["y"], X_FLOAT64 @ weight, atol=1e-11
    )


LIST_NODES = [
    ("SplitToSequence", "x", "rows", {"keepdims": 0}),
    ("SequenceErase", "rows place", "fewer", {}),
    ("ConcatFromSequence", "fewer", "y", {"axis": -1, "new_axis": 1}),
]


def test_sequences_match_onnxruntime(tmp_path):
    model, inputs = build_chain(X, LIST_NODES, place=-2)
    assert_outputs_close(run_model(tmp_path, model, inputs), run_on_onnxruntime(model, inputs))


IMAGE = draw_normal(1, 2, 4, 4)
INVALID_CASES = [
    (make_case("Gather", 13, X, [3]), "index 3 is out of bounds for an axis of size 3"),
    (make_case("GatherElements", 13, X, np.zeros((1, 5), np.int64)), "exceeds input shape [3, 4]"),
    (make_case("GatherND", 13, X, [[0, 0, 0]]), "is incompatible with input shape [3, 4]"),
    (make_case("ScatterND", 13, X, [[0]], draw_normal(1, 5)), "the updates must have the shape [1, 4]"),
    (make_case("Reshape", 13, X, [5, -1]), "[3, 4] cannot be reshaped to [5, -1]"),
    (make_case("Concat", 13, X, X.T, axis=0), "cannot be concatenated along axis 0"),
    (make_case("Split", 13, X, [2, 2], outputs="ab"), "do not add up"),
    (make_case("Slice", 13, X, [0], [1], [0], [0]), "slice step must be nonzero"),
    (make_case("Squeeze", 13, X, [0]), "its size is not 1"),
    (make_case("Pad", 13, X, [2**62, 0, 2**62, 0]), "cannot be padded"),
    (make_case("Tile", 13, X, [2**40, 1]), "past the limit"),
    (make_case("Range", 11, 0, 5, 0), "too many elements"),
    (make_case("TopK", 11, X, [5], outputs="vi"), "k=5 is out of range"),
    (make_case("Einsum", 12, X, equation="ij->k"), "a label that is in no operand"),
    (make_case("Conv", 11, IMAGE, draw_normal(1, 2, 3, 3), strides=[0, 1]), "strides must have 2 values in [1,"),
    (make_case("MaxPool", 12, IMAGE, kernel_shape=[9, 9]), "exceeds input size 4"),
    (make_case("Resize", 13, X, None, to_float32(1, np.nan)), "cannot be resized"),
    (
        make_case("Resize", 13, X, None, to_float32(1, 2), mode="area"),
        '"area" of the attribute "mode" is not supported',
    ),
    (
        make_case("RNN", 14, IMAGE[0], draw_normal(1, 3, 4), draw_normal(1, 3, 3), None, to_int32(1, 1, 1, 3)),
        "length 3 is out of range",
    ),
    (make_case("DequantizeLinear", 13, draw_codes(np.int8, 3, 4), to_float32(1, 2, 3)), "do not broadcast"),
    (make_case("Dropout", 6, X), "training mode"),
    (make_case("Multinomial", 7, X[:, :0]), "at least one class"),
    (
        make_case(
            "MatMulNBits",
            MICROSOFT_DOMAIN,
            X,
            draw_codes(np.uint8, 3, 1, 8),
            X[:, 0],
            None,
            to_int32(0, 0, 0, 1),
            K=4,
            N=3,
            block_size=16,
        ),
        "index 1 is out of bounds",
    ),
    (
        make_case(
            "QMoE",
            MICROSOFT_DOMAIN,
            *[X, X, draw_codes(np.uint8, 4, 4, 2), X, None, draw_codes(np.uint8, 4, 4, 2), X],
            weights_prepacked=1,
        ),
        "CUDA kernel's layout are not supported",
    ),
    (make_case("Relu", 14, X, alpha=0.5), 'the attribute "alpha" is not supported'),
    (
        make_case("Attention", MICROSOFT_DOMAIN, IMAGE[0], draw_normal(4, 12), None, to_int32(1, 1, 1), num_heads=2),
        "must have 2, 4 or 8 elements",
    ),
]


@pytest.mark.parametrize(("case", "message"), INVALID_CASES, ids=[case.op_type for case, _ in INVALID_CASES])
def test_invalid_node_error_names_node_and_reason(case, message, tmp_path):
    model, inputs = case.build_model_and_inputs()
    path = save_model(tmp_path, "model.onnx", model)
    process_result = run_tensorblame("run", path, *write_input_arguments(tmp_path, inputs), "-o", tmp_path / "out.npz")
    assert process_result.returncode == (3 if "not supported" in process_result.stderr else 2)
    assert f'{case.op_type} "{case.outputs[0]}"' in process_result.stderr
    assert message in process_result.stderr


def test_every_operator_has_test():
    all_cases = [*CASES, *QUANTISING_CASES, *(case for case, _ in FORMULAS)]
    tested_operators = {
        (MICROSOFT_DOMAIN if case.opset == MICROSOFT_DOMAIN else "ai.onnx", case.op_type) for case in all_cases
    }
    tested_operators |= {
        ("ai.onnx", name) for case in load_backend_cases("node") for _, name in iterate_operators(case.model.graph)
    }
    tested_operators |= {("ai.onnx", op_type) for op_type in RANDOM_OPERATORS}
    tested_operators |= {("ai.onnx", node[0]) for node in LIST_NODES}
    tested_operators |= {tuple(op_type.rsplit(".", 1)) for op_type in ATTENTION_OPERATORS + CONTRIB_OPERATORS}
    operator_entries = json.loads(run_tensorblame("inspect", "--operators", "--json", "-").stdout)["operators"]
    assert {
        (case["domain"], case["op_type"])
        for case in operator_entries
        if case["domain"] not in ("coreml", "aten", "tflite", "ggml")
    } <= tested_operators
