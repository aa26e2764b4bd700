"""The mistake of an incorrect kernel is named by `check`, `ops` and `suite`."""

import numpy as np
import pytest
from support.assertions import DiagnosticPattern, assert_has_diagnostic, get_single_finding, list_codes
from support.checks import check_trace, make_runtime_options, write_adapter
from support.harness import run_for_report, save_model
from support.networks import Builder
from support.suites import get_groups, run_suite, write_models

RNG = np.random.default_rng(0)
X = RNG.normal(size=(8, 16)).astype(np.float32)
LEVELS = RNG.integers(-128, 128, X.shape, np.int8)
WEIGHT, BIAS = RNG.normal(size=(16, 16)).astype(np.float32), RNG.normal(size=16).astype(np.float32)
SCALES = RNG.uniform(0.5, 2, 16).astype(np.float32)
STEP = np.float32(1 / 128)


def get_kernel_evidence(directory, op_type, x, operands, attributes, observed):
    builder = Builder()
    result = getattr(builder, op_type)(builder.input("x", x.shape, x.dtype), *operands, name="kernel", **attributes)
    tensors = {"kernel:0": observed, "y": observed.astype(np.float32)}
    finding = get_single_finding(check_trace(directory, builder.model(y=result), {"x": x}, tensors))
    assert finding["nodes"] == ["kernel"]
    return finding["diagnostics"]["evidence"]


CAUSES = {
    "wrapped_result": ("QuantizeLinear", X, [STEP, np.int8(0)], {}, np.int64(np.rint(X / STEP)).astype(np.int8)),
    "floored_result": ("QuantizeLinear", X, [STEP * 8, np.int8(0)], {}, np.int8(np.floor(X / STEP / 8))),
    "saturated_result": ("Add", LEVELS, [np.int8(100)], {}, np.int8(np.minimum(np.int64(LEVELS) + 100, 127))),
    "ignored_attribute": ("Gemm", X, [WEIGHT, BIAS], {"alpha": 0.5}, X @ WEIGHT + BIAS),
    "misread_attribute": ("Gemm", X, [WEIGHT], {}, X @ WEIGHT.T),
    "ignored_operand": ("Gemm", X, [WEIGHT, BIAS], {}, X @ WEIGHT),
    "lost_scale": ("DequantizeLinear", LEVELS, [STEP, np.int8(3)], {}, np.float32(LEVELS) - 3),
    "lost_zero_point": ("DequantizeLinear", LEVELS, [STEP, np.int8(3)], {}, LEVELS * STEP),
    "lost_channel_parameters": ("DequantizeLinear", LEVELS, [SCALES], {}, LEVELS * SCALES[0]),
    "omitted_node": ("Relu", X, [], {}, X),
}


@pytest.mark.parametrize("code", CAUSES)
def test_mistake_is_named_with_remedy(tmp_path, code):
    cause, remedy = list_codes(get_kernel_evidence(tmp_path, *CAUSES[code]))[-2:]
    assert (cause, remedy.startswith("remedy_")) == (code, True)


def test_saturating_cast_is_named(tmp_path):
    x = np.int32(LEVELS) * 3
    evidence = get_kernel_evidence(tmp_path, "Cast", x, [], {"to": 3}, np.int8(np.clip(x, -128, 127)))
    assert_has_diagnostic(evidence, "saturated_result", dtype="int8")


def test_other_value_of_enumeration_is_named(tmp_path):
    observed = np.pad(X, 2, mode="edge")
    evidence = get_kernel_evidence(tmp_path, "Pad", X, [np.full(4, 2)], {"mode": "reflect"}, observed)
    assert_has_diagnostic(evidence, "misread_attribute", attribute="mode", value="reflect", effective_value="edge")


def test_mistake_that_only_resembles_error_is_not_named(tmp_path):
    evidence = get_kernel_evidence(tmp_path, "Gemm", X, [WEIGHT, BIAS], {}, X @ WEIGHT + BIAS / 50)
    assert not any(code.startswith("remedy_") for code in list_codes(evidence))


def test_ops_names_mistake(tmp_path):
    builder = Builder()
    path = save_model(tmp_path, "model.onnx", builder.model(y=builder.Elu(builder.input("x", X.shape), alpha=2.0)))
    options = write_adapter(tmp_path, 'if model.graph.node[0].op_type == "Elu": del model.graph.node[0].attribute[:]')
    report = run_for_report(tmp_path, "ops", path, *options)
    assert report["verdict"] == "defect"
    assert_has_diagnostic(report["operators"], "ignored_attribute", attribute="alpha", value="2")


def test_ops_reports_saturating_sums_as_precision(tmp_path):
    builder = Builder()
    product = builder.MatMulInteger(builder.input("x", X.shape, np.uint8), np.full((16, 4), 127, np.int8))
    body = """
        if model.graph.node[0].op_type == "MatMulInteger":
            pairs = 127 * np.int32(inputs["x"]).reshape(8, 8, 2).sum(axis=2)
            sums = np.minimum(pairs, 32767).sum(axis=1, keepdims=True)
            edit_result = lambda name, result: np.int32(np.broadcast_to(sums, result.shape))
    """
    path = save_model(tmp_path, "model.onnx", builder.model(y=product))
    report = run_for_report(tmp_path, "ops", path, *write_adapter(tmp_path, body))
    assert report["verdict"] == "precision", report["text"]
    assert_has_diagnostic(report["operators"], "format_int16_sums")


def convolve_with_saturation(x, weight, zero_point, is_channels_last):
    """Returns the sums of a convolution with stride 2 and padding 1, without and with saturating pairs."""
    padded = np.pad(np.int64(x), [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=zero_point)
    patches = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]
    products = np.einsum("nchwij,mcij->nmhw" + ("ijc" if is_channels_last else "cij"), patches, np.int64(weight))
    pairs = products.reshape(*products.shape[:4], -1, 2).sum(axis=-1)
    offsets = zero_point * np.int64(weight).sum(axis=(1, 2, 3))[:, None, None]
    return pairs.sum(axis=-1) - offsets, np.clip(pairs, -32768, 32767).sum(axis=-1) - offsets


@pytest.mark.parametrize(("loss_sign", "verdict"), [(1, "precision"), (-1, "defect")])
@pytest.mark.parametrize(("op_type", "is_channels_last"), [("Conv", True), ("ConvInteger", False)])
def test_saturating_convolution_is_recognised_in_trace(tmp_path, op_type, is_channels_last, loss_sign, verdict):
    rng = np.random.default_rng(0)
    x, weight = rng.integers(0, 256, (2, 4, 9, 9), np.uint8), rng.integers(-127, 128, (6, 4, 3, 3), np.int8)
    sums, saturated_sums = convolve_with_saturation(x, weight, 200, is_channels_last)
    observed = np.int32(sums + loss_sign * (saturated_sums - sums))
    builder = Builder()
    operands = [builder.input("x", x.shape, np.uint8), weight, np.uint8(200)]
    if op_type == "Conv":
        operands = [builder.DequantizeLinear("x", STEP, np.uint8(200)), builder.DequantizeLinear(weight, STEP)]
        observed = np.float32(observed * STEP**2)
    result = getattr(builder, op_type)(*operands, strides=[2, 2], pads=[1] * 4, name="kernel")
    report = check_trace(tmp_path, builder.model(y=result), {"x": x}, {"kernel:0": observed, "y": np.float32(observed)})
    finding = get_single_finding(report, verdict)
    assert finding["nodes"][0] == "kernel"
    if verdict == "precision":
        expected_format = [DiagnosticPattern("format_int16_sums")]
        assert_has_diagnostic(finding["diagnostics"], "undeclared_format", format=expected_format)


# Fuses a Pad into an AveragePool as ONNX Runtime does, and then excludes the padding from every average.
FUSING_ADAPTER = """
import pathlib, onnx, onnxruntime_adapter

class Adapter(onnxruntime_adapter.Adapter):
    def fuse(self, path):
        model = onnx.load(path)
        nodes = {node.op_type: node for node in model.graph.node}
        outputs = [output.name for output in model.graph.output]
        if {"Pad", "AveragePool"} <= nodes.keys() and nodes["Pad"].output[0] not in outputs:
            pool = nodes["AveragePool"]
            pool.input[0] = nodes["Pad"].input[0]
            pool.attribute.append(onnx.helper.make_attribute("pads", [1] * 4))
            pool.attribute.append(onnx.helper.make_attribute("count_include_pad", IS_FUSION_CORRECT))
            model.graph.node.remove(nodes["Pad"])
        return model

    def explain(self, path):
        optimised_path = pathlib.Path(__file__).with_name("optimised.onnx")
        onnx.save(self.fuse(path), optimised_path)
        return {"optimised": str(optimised_path)}

    def run(self, path, inputs, outputs):
        model = self.fuse(path)
        for attribute in (attribute for node in model.graph.node for attribute in node.attribute):
            if attribute.name == "count_include_pad":
                attribute.i = 0
        return super().run(model.SerializeToString(), inputs, outputs)
"""


def build_padded_pool(*, has_pad_node):
    builder = Builder()
    x = builder.input("x", [1, 3, 6, 6])
    if has_pad_node:
        return builder.model(y=builder.AveragePool(builder.Pad(x, [0, 0, 1, 1] * 2), kernel_shape=[3, 3]))
    return builder.model(y=builder.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1))


@pytest.mark.parametrize(
    ("is_fusion_correct", "expected_groups"), [(1, [["alone", "fused"]]), (0, [["alone"], ["fused"]])]
)
def test_suite_groups_by_kernel_that_ran(tmp_path, is_fusion_correct, expected_groups):
    (tmp_path / "fusing.py").write_text(FUSING_ADAPTER.replace("IS_FUSION_CORRECT", str(is_fusion_correct)))
    models = write_models(
        tmp_path, alone=build_padded_pool(has_pad_node=False), fused=build_padded_pool(has_pad_node=True)
    )
    report = run_suite(tmp_path, models, *make_runtime_options(tmp_path / "fusing.py"))
    assert sorted(names for _, names in get_groups(report)) == expected_groups, report["text"]
