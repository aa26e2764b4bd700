"""`check`: an explanation excuses only the elements, and only the amount of error, that it accounts for."""

import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn
from support.assertions import DiagnosticPattern, assert_has_diagnostic, assert_no_diagnostic, get_single_finding
from support.checks import MATRIX_INPUTS, WEIGHTS, check_trace, run_check, write_adapter
from support.harness import run_for_report, save_model
from support.networks import Builder

X = MATRIX_INPUTS["x"]
WEIGHT = WEIGHTS[0].astype(np.float32)


def assert_passes(report):
    assert (report["verdict"] in ("identical", "rounding"), report["findings"]) == (True, []), report["text"]


def assert_kernel_defect(report, node):
    finding = get_single_finding(report)
    assert (finding["cause"], node in finding["nodes"]) == ("runtime", True), report["text"]
    assert finding["diagnostics"]["summary"][0]["code"] in ("incorrect_kernel", "incorrect_region")
    return finding


@pytest.mark.parametrize("is_faulty", [False, True])
@pytest.mark.parametrize(
    ("add_kernel", "compute_kernel"),
    [
        (lambda builder, x: builder.MatMul(x, WEIGHT, name="kernel"), lambda x: x @ WEIGHT),
        (lambda builder, x: builder.Relu(x, name="kernel"), lambda x: np.fmax(x, 0)),
        (
            lambda builder, x: builder.ReduceMax(x, [1], name="kernel"),
            lambda x: np.nanmax(x, axis=1, keepdims=True),
        ),
    ],
    ids=["propagates", "drops", "skips"],
)
def test_nan_operand_excuses_only_dependent_elements(tmp_path, add_kernel, compute_kernel, is_faulty):
    builder = Builder()
    result = add_kernel(builder, builder.input("x", X.shape))
    model = builder.model(y=builder.Where(builder.IsNaN(result), 0.0, result))
    x = X.copy()
    x[3, 5] = np.nan
    observed = compute_kernel(x)
    if is_faulty:
        observed[7] = -5
    report = check_trace(tmp_path, model, {"x": x}, {"kernel:0": observed, "y": np.nan_to_num(observed)})
    if not is_faulty:
        return assert_passes(report)
    finding = assert_kernel_defect(report, "kernel")
    assert finding["diagnostics"]["evidence"][0]["fields"]["index"][0] == 7


def round_with_sparse_errors(quotients):
    """Adds one step to 1% of the elements, all far from a tie."""
    is_selected = np.abs(quotients - np.round(quotients)) < 0.005
    return np.round(quotients) + is_selected


ROUNDING_MODES = {
    "nearest": (np.round, False),
    "flipped ties": (lambda quotients: np.round(quotients + 0.03), False),
    "floor": (np.floor, True),
    "truncate": (np.trunc, True),
    "sparse errors": (round_with_sparse_errors, True),
}
STEP = 2.0**-5


def add_qdq(builder, x, name):
    return builder.DequantizeLinear(builder.QuantizeLinear(x, STEP, np.int8(0), name=name), STEP, np.int8(0))


def fake_quantise(x, round_to_level=np.round):
    return (np.clip(round_to_level(x.astype(np.float64) / STEP), -128, 127) * STEP).astype(np.float32)


@pytest.mark.parametrize("mode", ROUNDING_MODES)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_tie_excuses_only_nearby_elements(tmp_path, dtype, mode):
    round_to_level, is_faulty = ROUNDING_MODES[mode]
    builder = Builder(dtype)
    model = builder.model(y=add_qdq(builder, builder.input("x", X.shape), "quantiser"))
    x = X.astype(dtype).astype(np.float32)
    report = check_trace(tmp_path, model, {"x": x}, {"y": fake_quantise(x, round_to_level)})
    assert_kernel_defect(report, "quantiser") if is_faulty else assert_passes(report)


@pytest.mark.parametrize("mode", ["nearest", "flipped ties", "floor", "truncate"])
def test_directed_rounding_is_detected_after_unobserved_quantiser(tmp_path, mode):
    round_to_level, is_faulty = ROUNDING_MODES[mode]
    builder = Builder()
    product = builder.MatMul(add_qdq(builder, builder.input("x", X.shape), "first"), WEIGHT)
    model = builder.model(y=add_qdq(builder, product, "second"))
    report = check_trace(
        tmp_path, model, MATRIX_INPUTS, {"y": fake_quantise(fake_quantise(X) @ WEIGHT, round_to_level)}
    )
    assert_kernel_defect(report, "second") if is_faulty else assert_passes(report)


@pytest.mark.parametrize(("factor", "is_faulty"), [(1.002, False), (1.03, True)])
def test_float8_tie_distance_follows_level_spacing(tmp_path, factor, is_faulty):
    builder = Builder()
    zero_point = np.zeros((), float8_e4m3fn)
    levels = builder.QuantizeLinear(builder.input("x", X.shape), STEP, zero_point, name="quantiser")
    model = builder.model(y=builder.DequantizeLinear(levels, STEP, zero_point))
    observed = (X * factor / STEP).astype(float8_e4m3fn).astype(np.float32) * np.float32(STEP)
    report = check_trace(tmp_path, model, MATRIX_INPUTS, {"y": observed})
    assert_kernel_defect(report, "quantiser") if is_faulty else assert_passes(report)


@pytest.mark.parametrize("is_faulty", [False, True])
def test_infinite_scale_excuses_only_undefined_levels(tmp_path, is_faulty):
    builder = Builder()
    levels = builder.QuantizeLinear(builder.input("x", X.shape), np.inf, np.int8(0), name="quantiser")
    observed = np.where(X > 1, -128, int(is_faulty)).astype(np.int8)
    tensors = {"quantiser:0": observed, "y": observed.astype(np.float32)}
    report = check_trace(tmp_path, builder.model(y=levels), {"x": np.where(X > 1, -np.inf, X)}, tensors)
    assert_no_diagnostic(report["diagnostics"], "negligible_runtime_fault")
    assert [finding["nodes"] for finding in report["findings"]] == [["quantiser"]] * is_faulty, report["text"]


# Adds pairs of products in 16 bits, with saturation, and then adds OFFSET.
SATURATING_KERNEL = """
if "product" in nodes:
    weight = onnx.numpy_helper.to_array(model.graph.initializer[0]).astype(np.int32)
    products = inputs["x"].astype(np.int32)[:, :, None] * weight
    sums = np.clip(products[:, ::2] + products[:, 1::2], -32768, 32767).sum(axis=1) + OFFSET
    edit_result = lambda name, result: sums.astype(result.dtype)
"""


@pytest.mark.parametrize(
    ("max_weight", "offset", "verdict"), [(82, 0, "rounding"), (127, 0, "precision"), (127, 5000, "defect")]
)
def test_saturating_16_bit_sums_are_narrower_format(tmp_path, max_weight, offset, verdict):
    rng = np.random.default_rng(0)
    builder = Builder()
    weight = rng.integers(-max_weight, max_weight + 1, (64, 64)).astype(np.int8)
    model = builder.model(y=builder.MatMulInteger(builder.input("x", X.shape, np.uint8), weight, name="product"))
    options = write_adapter(tmp_path, SATURATING_KERNEL.replace("OFFSET", str(offset)))
    report = run_check(tmp_path, model, {"x": rng.integers(0, 256, X.shape, np.uint8)}, *options)
    assert report["verdict"] == verdict, report["text"]
    assert [finding["nodes"] for finding in report["findings"]] == [["product"]] * (verdict != "rounding")
    if verdict != "defect":
        assert_has_diagnostic(report["diagnostics"], "narrower_format", format=[DiagnosticPattern("format_int16_sums")])


def test_saturation_does_not_explain_larger_error_of_same_sign(tmp_path):
    rng = np.random.default_rng(0)
    weight, x = rng.integers(-127, 128, (64, 40)).astype(np.int8), rng.integers(0, 256, X.shape, np.uint8)
    pairs = (x.astype(np.int32)[:, :, None] * weight).reshape(len(x), -1, 2, 40).sum(axis=2)
    sums, losses = pairs.sum(axis=1, dtype=np.int32), (np.clip(pairs, -32768, 32767) - pairs).sum(axis=1)
    sums.flat[np.where(losses < 0, losses, -np.inf).argmax()] -= 100_000
    builder = Builder()
    product = builder.MatMulInteger(builder.input("x", X.shape, np.uint8), weight, name="product")
    report = check_trace(tmp_path, builder.model(y=product), {"x": x}, {"product:0": sums, "y": np.float32(sums)})
    assert get_single_finding(report, "defect")["nodes"][0] == "product"


@pytest.mark.parametrize(
    ("loss_sign", "offset", "verdict"), [(1, 0, "precision"), (1, 5000, "defect"), (-1, 0, "defect")]
)
@pytest.mark.parametrize("op_type", ["MatMulInteger", "Gemm", "MatMul"])
def test_saturating_16_bit_sums_are_recognised_in_trace(tmp_path, op_type, loss_sign, offset, verdict):
    rng = np.random.default_rng(0)
    weight, x = rng.integers(-127, 128, (64, 40)).astype(np.int8), rng.integers(0, 256, X.shape, np.uint8)
    products = x.astype(np.int32)[:, :, None] * weight
    pairs = products[:, ::2] + products[:, 1::2]
    sums = (pairs + loss_sign * (np.clip(pairs, -32768, 32767) - pairs)).sum(axis=1, dtype=np.int32) + offset
    builder = Builder()
    levels = builder.input("x", X.shape, np.uint8)
    if op_type != "MatMulInteger":
        left, right = builder.DequantizeLinear(levels, STEP), builder.DequantizeLinear(weight.T.copy(), STEP)
        if op_type == "Gemm":
            product = builder.Gemm(left, right, transB=1, name="product")
        else:
            product = builder.MatMul(left, builder.Transpose(right), name="product")
        sums = np.float32(sums * STEP**2)
    else:
        product = builder.MatMulInteger(levels, weight, name="product")
    report = check_trace(tmp_path, builder.model(y=product), {"x": x}, {"product:0": sums, "y": np.float32(sums)})
    finding = get_single_finding(report, verdict)
    assert finding["nodes"][0] == "product"
    if verdict == "precision":
        assert_has_diagnostic(
            finding["diagnostics"], "undeclared_format", format=[DiagnosticPattern("format_int16_sums")]
        )


def build_row_mean():
    builder = Builder()
    return builder.model(y=builder.Tanh(builder.ReduceMean(builder.input("x", X.shape), [1], name="mean")))


def test_runtime_shape_mismatch_is_defect_at_first_node(tmp_path):
    body = 'if "mean" in nodes: nodes["mean"].attribute.append(onnx.helper.make_attribute("keepdims", 0))'
    report = run_check(tmp_path, build_row_mean(), MATRIX_INPUTS, *write_adapter(tmp_path, body))
    finding = assert_kernel_defect(report, "mean")
    assert_has_diagnostic(finding["diagnostics"], "output_shape_mismatch", shape=[48], expected_shape=[48, 1])


def test_trace_may_flatten_tensor(tmp_path):
    mean = X.mean(axis=1)
    assert_passes(check_trace(tmp_path, build_row_mean(), MATRIX_INPUTS, {"mean:0": mean, "y": np.tanh(mean)}))


def test_runtime_may_return_scalar_as_vector(tmp_path):
    builder = Builder()
    model = builder.model(y=builder.Tanh(builder.ReduceMean(builder.input("x", X.shape), keepdims=0)))
    options = write_adapter(tmp_path, "edit_result = lambda name, result: np.atleast_1d(result)")
    assert_passes(run_check(tmp_path, model, MATRIX_INPUTS, *options))


ROUND_TO_FLOAT16 = """
if "product" in nodes:
    graph_nodes, product = list(model.graph.node), nodes["product"]
    casts = []
    for index, name in enumerate(product.input):
        casts.append(onnx.helper.make_node("Cast", [name], [f"narrow{index}"], to=onnx.TensorProto.FLOAT16))
        casts.append(onnx.helper.make_node("Cast", [f"narrow{index}"], [f"wide{index}"], to=onnx.TensorProto.FLOAT))
        product.input[index] = f"wide{index}"
    position = graph_nodes.index(product)
    graph_nodes = [node.SerializeToString() for node in graph_nodes[:position] + casts + graph_nodes[position:]]
    model.graph.ClearField("node")
    model.graph.node.extend(map(onnx.NodeProto.FromString, graph_nodes))
    self.options.graph_optimization_level = type(self.options.graph_optimization_level).ORT_DISABLE_ALL
"""


@pytest.mark.parametrize(("gain", "verdict"), [(15, "rounding"), (70, "precision")])
def test_narrower_runtime_format_is_precision_above_one_percent(tmp_path, gain, verdict):
    builder = Builder()
    product = builder.MatMul(builder.input("x", X.shape), WEIGHT, name="product")
    model = builder.model(y=builder.Sin(builder.Mul(product, float(gain))))
    report = run_check(tmp_path, model, MATRIX_INPUTS, *write_adapter(tmp_path, ROUND_TO_FLOAT16))
    assert report["verdict"] == verdict, report["text"]
    expected_format = [DiagnosticPattern("format_float16_or_tf32")]
    assert_has_diagnostic(report["diagnostics"]["notes"], "narrower_format", format=expected_format)
    if verdict == "precision":
        finding = get_single_finding(report, verdict)
        assert finding["nodes"] == ["product"]
        assert_has_diagnostic(finding["diagnostics"], "undeclared_format", format=expected_format)
        assert_has_diagnostic(finding["diagnostics"], "runtime_precision_option", option="arithmetic=wide")


def test_output_mask_applies_to_runtime_precision(tmp_path):
    builder = Builder()
    product = builder.MatMul(builder.input("x", X.shape), WEIGHT, name="product")
    model = builder.model(y=builder.Add(product, builder.Unsqueeze(builder.input("mask", [48]), [1])))
    path, inputs = save_model(tmp_path, "model.onnx", model), {"x": X, "mask": np.float32(np.arange(48) < 40)}
    options = write_adapter(tmp_path, ROUND_TO_FLOAT16)
    assert_passes(run_for_report(tmp_path, "diff", path, path, "--mask", "mask", *options, inputs=inputs))


@pytest.mark.parametrize(("limit", "verdict"), [(np.inf, "precision"), (65504, "precision"), (1024, "defect")])
def test_undeclared_float16_overflow_is_not_defect(tmp_path, limit, verdict):
    builder = Builder()
    model = builder.model(y=builder.Exp(builder.input("x", X.shape), name="exp"))
    x = (5 * X).astype(np.float16).astype(np.float32)
    with np.errstate(over="ignore"):
        observed = np.minimum(np.exp(x).astype(np.float16).astype(np.float32), limit)
    finding = get_single_finding(check_trace(tmp_path, model, {"x": x}, {"y": observed}), verdict)
    assert finding["nodes"][0] == "exp"


def build_chaotic_model():
    """Iterates the logistic map, which doubles an error in each step, and then wraps the result."""
    builder = Builder()
    x = builder.Sigmoid(builder.MatMul(builder.input("x", X.shape), WEIGHT, name="product"), name="activation")
    for _ in range(12):
        x = builder.Mul(builder.Mul(x, 4.0), builder.Sub(1.0, x))
    return builder.model(y=builder.Mod(x, 0.5, fmod=1))


# With fusion, the sigmoid's operand differs by a few roundoffs, as it would after summing in another order.
REORDERED_FUSION = """
if {"product", "activation"} <= nodes.keys() and "product:0" not in outputs:
    weight = next(tensor for tensor in model.graph.initializer if tensor.name == nodes["product"].input[1])
    values = onnx.numpy_helper.to_array(weight)
    noise = np.random.default_rng(SEED).normal(size=values.shape) * NOISE
    weight.CopyFrom(onnx.numpy_helper.from_array((values * (1 + noise)).astype(np.float32), weight.name))
"""


@pytest.mark.parametrize("seed", range(4))
def test_chaotic_region_within_measured_noise_passes(tmp_path, seed):
    body = REORDERED_FUSION.replace("SEED", str(seed)).replace("NOISE", "1e-6")
    assert_passes(run_check(tmp_path, build_chaotic_model(), MATRIX_INPUTS, *write_adapter(tmp_path, body)))


def test_fusion_fault_is_found_in_chaotic_model(tmp_path):
    body = REORDERED_FUSION.replace("SEED", "0").replace("NOISE", "0.01")
    finding = get_single_finding(
        run_check(tmp_path, build_chaotic_model(), MATRIX_INPUTS, *write_adapter(tmp_path, body))
    )
    assert finding["nodes"] == ["product", "activation"]
    assert_has_diagnostic(finding["diagnostics"], "fusion_fault", node_count=2)


@pytest.mark.parametrize(
    ("ulp_distance", "relative_error", "verdict"),
    [(2, 2.0**-21, "rounding"), (6, 2.0**-21, "rounding"), (7, 2.0**-21, "rounding"), (6, 0.25, "defect")],
)
def test_fusion_may_cross_discontinuity_within_rounding_distance(tmp_path, ulp_distance, relative_error, verdict):
    builder = Builder()
    phase = builder.Mul(builder.input("x", X.shape), np.full(64, 2.0), name="scale")
    model = builder.model(y=builder.Mod(phase, 1.0, fmod=1, name="wrap"))
    x = 0.2 + np.abs(X) / 20
    x[0, 0] = 0.5 - ulp_distance * 2.0**-25
    body = f"""
    if {{"scale", "wrap"}} <= nodes.keys() and "scale:0" not in outputs:
        factor = next(tensor for tensor in model.graph.initializer if tensor.name == nodes["scale"].input[1])
        factor.CopyFrom(onnx.numpy_helper.from_array(np.full(64, 2 + 2 * {relative_error}, np.float32), factor.name))
    """
    report = run_check(tmp_path, model, {"x": x}, *write_adapter(tmp_path, body))
    assert (report["verdict"], report["notes"]) == (verdict, []), report["text"]


@pytest.mark.parametrize(("epsilon", "verdict"), [(0.0, "precision"), (0.01, "rounding")])
def test_flushed_tail_is_precision_if_model_amplifies_it(tmp_path, epsilon, verdict):
    builder = Builder()
    softplus = builder.Softplus(builder.Mul(builder.input("x", X.shape), 8.0, name="scale"), name="softplus")
    model = builder.model(y=builder.Log(builder.Add(softplus, epsilon, name="shift")))
    tensors = {"scale:0": 8 * X, "softplus:0": np.log(1 + np.exp(8 * X))}
    tensors["shift:0"] = tensors["softplus:0"] + np.float32(epsilon)
    with np.errstate(divide="ignore"):
        report = check_trace(tmp_path, model, MATRIX_INPUTS, tensors | {"y": np.log(tensors["shift:0"])})
    assert report["verdict"] == verdict, report["text"]
    if verdict == "precision":
        finding = get_single_finding(report, verdict)
        assert finding["nodes"] == ["softplus"]
        assert_has_diagnostic(finding["diagnostics"], "insufficient_runtime_precision")
