"""Reading TFLite files that LiteRT's schema classes write."""

import random
import sys

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import OpResolverType
from flatbuffers import flexbuffers
from support.checks import make_runtime_options
from support.harness import run_for_report, run_model_file, run_tensorblame
from support.tflite_files import (
    Operator,
    Quantisation,
    Tensor,
    TfliteBuilder,
    add_signature,
    make_model,
    run_reference_kernels,
    save_tflite,
    serialise_model,
)

X = np.float32([[1, -2, 3, 4]])
WEIGHT = np.arange(12, dtype=np.float32).reshape(3, 4)


def build_linear_model():
    builder = TfliteBuilder()
    return builder.build_model(builder.add("FULLY_CONNECTED", builder.add_input("x", X), WEIGHT, output_name="y"))


def make_unary_subgraph(operator_name):
    x, y = Tensor("x", X), Tensor("y", X)
    return [x], [Operator(operator_name, [x], [y])], [y]


def make_composite_subgraph(decomposition_index):
    x, y = Tensor("x", X), Tensor("y", X)
    options = {"name": "odml.example", "decompositionSubgraphIndex": decomposition_index, "compositeAttributes": []}
    return [x], [Operator("STABLEHLO_COMPOSITE", [x], [y], options)], [y]


def build_control_flow_model():
    """Doubles `x` three times in a loop, and then negates it in a branch."""

    def make_state():
        return [Tensor("count", np.int32([0])), Tensor("value", X)]

    x, y, final_state = Tensor("x", X), Tensor("y", X), make_state()
    zero, one, limit = (Tensor(f"constant{value}", np.int32([value]), True) for value in (0, 1, 3))
    operators = [
        Operator("WHILE", [zero, x], final_state, {"cond_subgraph_index": 1, "body_subgraph_index": 2}),
        Operator("EQUAL", [final_state[0], limit], [is_complete := Tensor("is_complete", np.array([True]))]),
        Operator("IF", [is_complete, final_state[1]], [y], {"then_subgraph_index": 3, "else_subgraph_index": 4}),
    ]
    test_state, condition = make_state(), Tensor("condition", np.array([True]))
    (count, value), next_state = make_state(), make_state()
    body = [Operator("ADD", [count, one], next_state[:1]), Operator("ADD", [value, value], next_state[1:])]
    return make_model(
        ([x], operators, [y]),
        (test_state, [Operator("LESS", [test_state[0], limit], [condition])], [condition]),
        ([count, value], body, next_state),
        make_unary_subgraph("NEG"),
        make_unary_subgraph("ABS"),
    )


def get_error_message(*arguments):
    process_result = run_tensorblame(*arguments)
    assert process_result.returncode == 2
    return process_result.stderr


@pytest.mark.parametrize(
    ("build_model", "expected"),
    [
        (build_control_flow_model, -8 * X),
        (lambda: make_model(make_composite_subgraph(1), make_unary_subgraph("NEG")), -X),
    ],
    ids=["control_flow", "composite"],
)
def test_subgraphs_execute_and_are_written(build_model, expected, tmp_path):
    path = save_tflite(tmp_path / "model.tflite", build_model())
    np.testing.assert_array_equal(run_model_file(tmp_path, path, x=X)["y"], expected)
    report = run_for_report(tmp_path, "ops", path, "--runtime", "litert", "--python", sys.executable, inputs={"x": X})
    assert report["status"] == 0, report["text"]


def test_conversions_and_local_response_norm_match_builtin_kernels(tmp_path):
    builder = TfliteBuilder()
    x = builder.add_input("x", np.random.default_rng(0).normal(size=(1, 2, 2, 8)).astype(np.float32))
    levels = builder.convert(x, Quantisation(np.float32(0.01), 131, np.uint8))
    options = {"radius": 2, "bias": 1.5, "alpha": 0.3, "beta": 0.75}
    model = builder.build_model(builder.add("LOCAL_RESPONSE_NORMALIZATION", levels, output_name="y", **options))
    actual = run_model_file(tmp_path, save_tflite(tmp_path / "model.tflite", model), x=x.value)["y"]
    # The reference kernel of LiteRT 2.5 omits the last channel of each window.
    (expected,) = run_reference_kernels(model, [x.value], OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_signature_key_selects_subgraph_and_port_names(tmp_path):
    model = make_model(make_unary_subgraph("NEG"), make_unary_subgraph("ABS"))
    add_signature(model, "negate", 0, ["operand"], ["negation"])
    add_signature(model, "serving_default", 1, ["operand"], ["magnitude"])
    path = save_tflite(tmp_path / "model.tflite", model)
    np.testing.assert_array_equal(run_model_file(tmp_path, path, operand=X)["magnitude"], abs(X))
    np.testing.assert_array_equal(run_model_file(tmp_path, f"{path}:negate", operand=X)["negation"], -X)
    assert "negate, serving_default" in get_error_message("inspect", f"{path}:decode")


def test_blockwise_int4_weight_is_dequantised(tmp_path):
    levels, scales = np.random.default_rng(0).integers(-8, 8, (3, 4)), np.float16([[1, 2], [0.5, 4], [3, 0.25]])
    model = build_linear_model()
    tensors = model.subgraphs[0].tensors
    weight, nibbles = tensors[1], levels.ravel() & 15
    weight.type, model.buffers[weight.buffer].data = schema.TensorType.INT4, np.uint8(nibbles[::2] | nibbles[1::2] << 4)
    details = schema.BlockwiseQuantizationT(scales=len(tensors), zeroPoints=-1, blockSize=2)
    weight.quantization = schema.QuantizationParametersT(
        detailsType=schema.QuantizationDetails.BlockwiseQuantization, details=details
    )
    tensors.append(schema.TensorT([3, 2], schema.TensorType.FLOAT16, len(model.buffers), "scales"))
    model.buffers.append(schema.BufferT(np.frombuffer(scales.tobytes(), np.uint8)))
    actual = run_model_file(tmp_path, save_tflite(tmp_path / "model.tflite", model), x=X)["y"]
    np.testing.assert_array_equal(actual, X @ (levels * scales.repeat(2, axis=1)).T)


def test_buffer_beyond_four_gigabytes_is_read(tmp_path):
    model, offset = build_linear_model(), 5 << 30
    model.buffers[1] = schema.BufferT(offset=offset, size=WEIGHT.nbytes)
    path = save_tflite(tmp_path / "model.tflite", model)
    assert "download or convert the model again" in get_error_message("run", path, "-o", tmp_path / "out.npz")
    with path.open("r+b") as sparse_file:
        sparse_file.seek(offset)
        sparse_file.write(WEIGHT.tobytes())
    np.testing.assert_array_equal(run_model_file(tmp_path, path, x=X)["y"], X @ WEIGHT.T)
    path.unlink()


def test_scale_of_zero_affects_only_operators_that_rescale(tmp_path):
    quantisation = Quantisation(np.float32(1), -3, np.int8)
    x, levels = (Tensor(name, X, quantisation=quantisation) for name in ("x", "levels"))
    y, axes = Tensor("y", X), Tensor("axes", np.int32([1]), True)
    operators = [Operator("REVERSE_V2", [x, axes], [levels]), Operator("DEQUANTIZE", [levels], [y])]
    model = make_model(([x], operators, [levels, y]))
    for tensor in model.subgraphs[0].tensors:
        if tensor.quantization:
            tensor.quantization.scale = [0.0]
    actual = run_model_file(tmp_path, save_tflite(tmp_path / "model.tflite", model), x=x.stored_value)
    expected_levels, expected_values = run_reference_kernels(model, [x.stored_value])
    np.testing.assert_array_equal(actual["levels"], expected_levels)
    np.testing.assert_array_equal(actual["y"], expected_values)


def test_custom_options_after_the_flatbuffer_reach_the_runtime(tmp_path):
    options, offset = flexbuffers.Dumps({"window_size": 8, "stride": 4, "magnitude_squared": True}), 4096
    x = Tensor("x", np.random.default_rng(0).normal(size=(16, 1)).astype(np.float32))
    spectrogram, y = (Tensor(name, np.zeros((1, 3, 5), np.float32)) for name in ("spectrogram", "y"))
    model = make_model(([x], [Operator("CUSTOM", [x], [spectrogram]), Operator("NEG", [spectrogram], [y])], [y]))
    model.operatorCodes[0].customCode = "AudioSpectrogram"
    operator = model.subgraphs[0].operators[0]
    operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize = offset, len(options)
    path = save_tflite(tmp_path / "model.tflite", model)
    assert f"at offset {offset}" in get_error_message("inspect", path)
    path.write_bytes(path.read_bytes().ljust(offset, b"\0") + options)
    report = run_for_report(tmp_path, "check", path, *make_runtime_options("litert"), inputs={"x": x.value})
    assert (report["verdict"], report["checked_nodes"]) == ("inconclusive", 1), report["text"]


def test_custom_operator_is_unchecked(tmp_path):
    model = make_model(make_unary_subgraph("CUSTOM"))
    model.operatorCodes[0].customCode = "DetectionPostProcess"
    report = run_for_report(tmp_path, "check", save_tflite(tmp_path / "model.tflite", model))
    assert report["verdict"] == "inconclusive"
    assert "DetectionPostProcess" in report["text"]


def test_recursive_subgraph_is_rejected(tmp_path):
    path = save_tflite(tmp_path / "model.tflite", make_model(make_composite_subgraph(0)))
    assert "subgraph" in get_error_message("inspect", path)


def test_corrupt_files_do_not_crash(tmp_path):
    content, rng, path = serialise_model(build_control_flow_model()), random.Random(0), tmp_path / "model.tflite"
    path.write_bytes(content[: len(content) // 2])
    assert "truncated or corrupt" in get_error_message("inspect", path)
    for _ in range(60):
        corrupt_content = bytearray(content)
        for _ in range(3):
            corrupt_content[rng.randrange(len(content))] = rng.randrange(256)
        path.write_bytes(corrupt_content)
        assert run_tensorblame("inspect", path).returncode in (0, 2)
