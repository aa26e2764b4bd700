"""Models that ONNX Runtime's quantisers and its graph optimiser rewrote with com.microsoft operators."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from support.adapters import write_wrapper_adapter
from support.assertions import assert_has_diagnostic, assert_no_diagnostic, get_single_defect
from support.checks import MATRIX_INPUTS, WEIGHTS, make_runtime_options, run_check
from support.harness import run_diff, save_model
from support.networks import Builder

MICROSOFT = {"domain": "com.microsoft"}
NCHWC = {"domain": "com.microsoft.nchwc"}


def quantise_blocks(weight, bits, block_size=32):
    """Returns packed rows and their scales, for the default zero point."""
    blocks = weight.reshape(*weight.shape[:-1], -1, block_size)
    scales = np.abs(blocks).max(-1) / (2 ** (bits - 1) - 1)
    levels = (np.rint(blocks / scales[..., None]) + 2 ** (bits - 1)).astype(np.uint8).reshape(weight.shape)
    return (levels if bits == 8 else levels[..., ::2] | levels[..., 1::2] << 4), scales


def build_embedding_pair(directory, gain):
    def build_model(is_quantised):
        builder = Builder()
        indices = builder.input("x", [24], np.int64)
        if is_quantised:
            table, scales = quantise_blocks(gain * WEIGHTS[0], 4)
            x = builder.GatherBlockQuantized(table, indices, scales, block_size=32, name="weighted", **MICROSOFT)
        else:
            x = builder.Gather(WEIGHTS[0], indices)
        return builder.model(y=builder.MatMul(builder.Tanh(x), WEIGHTS[1]))

    return build_model(False), build_model(True), {"x": np.arange(24) * 2}


def build_expert_pair(directory, gain):
    first, second = WEIGHTS[:3], WEIGHTS[3:, :, :32]
    attributes = {"k": 2, "activation_type": "swiglu", "swiglu_fusion": 1, "normalize_routing_weights": 1} | MICROSOFT

    def build_model(is_quantised):
        builder = Builder()
        x = builder.input("x", [48, 64])
        logits = builder.MatMul(x, WEIGHTS[5, :, :3])
        if is_quantised:
            weights = *quantise_blocks(first, 8, 16), "", *quantise_blocks(gain * second, 8, 16)
            x = builder.QMoE(x, logits, *weights, expert_weight_bits=8, block_size=16, name="weighted", **attributes)
        else:
            x = builder.MoE(x, logits, first, "", second, **attributes)
        return builder.model(y=builder.Tanh(x))

    return build_model(False), build_model(True), MATRIX_INPUTS


def build_lstm_pair(directory, gain):
    def build_model(recurrent_gain):
        builder = Builder()
        x, lengths = builder.input("x", [16, 3, 64]), np.array([16, 9, 12], np.int32)
        weights = WEIGHTS[:2], recurrent_gain * 3 * WEIGHTS[2:4, :, :16]
        states = builder.LSTM(x, *weights, "", lengths, hidden_size=16, direction="bidirectional", name="weighted")
        return builder.model(y=builder.Neg(states))

    path = directory / "quantised.onnx"
    quantize_dynamic(build_model(gain), path, per_channel=True, reduce_range=True)
    return build_model(1), onnx.load(path), {"x": MATRIX_INPUTS["x"].reshape(16, 3, 64)}


def make_codebook_pair_builder(code_type):
    def build_codebook_pair(directory, gain):
        def build_model(first_gain):
            builder = Builder()
            x = builder.MatMul(builder.input("x", [48, 64]), first_gain * WEIGHTS[0, :, :40], name="weighted")
            return builder.model(y=builder.Tanh(x))

        quantiser = MatMulBnb4Quantizer(build_model(gain), code_type, 64)
        quantiser.process()
        return build_model(1), quantiser.model.model, MATRIX_INPUTS

    return build_codebook_pair


PAIR_BUILDERS = {
    "GatherBlockQuantized": build_embedding_pair,
    "QMoE": build_expert_pair,
    "DynamicQuantizeLSTM": build_lstm_pair,
    "MatMulBnb4-FP4": make_codebook_pair_builder(0),
    "MatMulBnb4-NF4": make_codebook_pair_builder(1),
}


@pytest.mark.parametrize("name", PAIR_BUILDERS)
def test_packed_weights_match_their_originals(name, tmp_path):
    reference, candidate, inputs = PAIR_BUILDERS[name](tmp_path, 1)
    report = run_diff(tmp_path, reference, candidate, inputs)
    assert report["verdict"] in ("rounding", "precision"), report["text"]
    assert_no_diagnostic(report["diagnostics"], "unmatched_quantised_weights")
    assert run_check(tmp_path, candidate, inputs, *make_runtime_options())["verdict"] in ("identical", "rounding")


@pytest.mark.parametrize("name", PAIR_BUILDERS)
def test_packed_weight_with_wrong_scale_is_defect(name, tmp_path):
    finding = get_single_defect(run_diff(tmp_path, *PAIR_BUILDERS[name](tmp_path, 1.5)))
    assert finding["op_type"] == name.partition("-")[0]
    assert finding["nodes"][0].startswith("weighted")


def test_runtime_may_route_equal_logits_to_either_expert(tmp_path):
    builder = Builder()
    y = builder.MoE(builder.input("x", [48, 64]), np.zeros((48, 3)), WEIGHTS[:3], "", WEIGHTS[3:], k=1, **MICROSOFT)
    report = run_check(tmp_path, builder.model(y=y), MATRIX_INPUTS, *make_runtime_options())
    assert report["verdict"] == "rounding", report["text"]
    assert_has_diagnostic(report["diagnostics"], "implementation_defined_result")


def test_wrong_kernel_of_quantised_lstm_is_defect(tmp_path):
    _, model, inputs = build_lstm_pair(tmp_path, 1)
    body = """
        edited = onnx.load(model)
        for node in edited.graph.node:
            if node.op_type == "DynamicQuantizeLSTM":
                node.attribute.append(onnx.helper.make_attribute("clip", 2.0))
        model = str(DIRECTORY / "edited.onnx")
        onnx.save(edited, model)
    """
    report = run_check(tmp_path, model, inputs, *make_runtime_options(write_wrapper_adapter(tmp_path, body)))
    assert get_single_defect(report)["op_type"] == "DynamicQuantizeLSTM"


IMAGE_INPUTS = {"x": MATRIX_INPUTS["x"].reshape(1, 3, 32, 32)}


def build_residual_network(activation="Relu"):
    """Has padded channels, a depthwise convolution, a residual and pools."""
    rng, builder = np.random.default_rng(0), Builder()

    def add_conv(x, output_count, input_count, **attributes):
        weight = rng.normal(size=(output_count, input_count, 3, 3)) / np.sqrt(4.5 * input_count)
        return builder.Conv(x, weight, rng.normal(size=output_count), pads=[1] * 4, **attributes)

    x = builder.MaxPool(builder.Relu(add_conv(builder.input("x", [1, 3, 32, 32]), 32, 3)), kernel_shape=[2, 2])
    x = add_conv(x, 20, 32, strides=[2, 2])
    branch = getattr(builder, activation)(add_conv(add_conv(x, 20, 1, group=20), 48, 20), name="activation")
    x = builder.Relu(builder.Add(x, add_conv(branch, 20, 48)))
    return builder.model(y=builder.Flatten(builder.GlobalAveragePool(x)))


def optimise_model(directory, model):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(directory / "optimised.onnx"), 3
    onnxruntime.InferenceSession(save_model(directory, "source.onnx", model), options)
    optimised = onnx.load(directory / "optimised.onnx")
    assert NCHWC["domain"] in {node.domain for node in optimised.graph.node}
    return optimised


def test_graph_with_blocked_channels_matches_its_source(tmp_path):
    source = build_residual_network()
    optimised = optimise_model(tmp_path, source)
    assert run_diff(tmp_path, source, optimised, IMAGE_INPUTS)["verdict"] in ("identical", "rounding")
    assert run_check(tmp_path, optimised, IMAGE_INPUTS, *make_runtime_options())["verdict"] == "rounding"
    report = run_diff(tmp_path, source, optimise_model(tmp_path, build_residual_network("Tanh")), IMAGE_INPUTS)
    assert any(name.startswith("activation") for name in get_single_defect(report)["nodes"]), report["text"]


@pytest.mark.parametrize(("block_size", "verdict"), [(8, "rounding"), (16, "rounding"), (4, "defect")])
def test_block_size_of_any_processor_is_accepted(block_size, verdict, tmp_path):
    weight, inputs = WEIGHTS[0, :32, :32, None, None], {"x": MATRIX_INPUTS["x"].reshape(1, 32, 8, 12)}
    builder = Builder()
    reference = builder.model(y=builder.Conv(builder.input("x", [1, 32, 8, 12]), weight))
    builder = Builder()
    blocked_weight = weight.reshape([32 // block_size, block_size] * 2).transpose(0, 2, 3, 1).reshape(weight.shape)
    x = builder.Conv(builder.ReorderInput(builder.input("x", [1, 32, 8, 12]), **NCHWC), blocked_weight, **NCHWC)
    report = run_diff(tmp_path, reference, builder.model(y=builder.ReorderOutput(x, channels=32, **NCHWC)), inputs)
    assert report["verdict"].replace("identical", "rounding") == verdict, report["text"]


@pytest.mark.parametrize("block_size", [8, 16])
def test_fault_is_reported_under_block_size_of_file(block_size, tmp_path):
    weight, inputs = WEIGHTS[0, :32, :32, None, None], {"x": MATRIX_INPUTS["x"].reshape(1, 32, 8, 12)}
    builder = Builder()
    reference = builder.model(y=builder.Tanh(builder.Conv(builder.input("x", [1, 32, 8, 12]), weight)))
    builder = Builder()
    blocked_weight = weight.reshape([32 // block_size, block_size] * 2).transpose(0, 2, 3, 1).reshape(weight.shape)
    x = builder.Conv(builder.ReorderInput(builder.input("x", [1, 32, 8, 12]), **NCHWC), blocked_weight, **NCHWC)
    candidate = builder.model(y=builder.Softsign(builder.ReorderOutput(x, channels=32, **NCHWC), name="activation"))
    assert [finding["nodes"] for finding in run_diff(tmp_path, reference, candidate, inputs)["findings"]] == [
        ["activation"]
    ]
