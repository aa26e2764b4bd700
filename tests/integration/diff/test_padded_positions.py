"""A difference that lies only at padded positions is a note, for every command."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from support.assertions import assert_has_diagnostic, assert_no_diagnostic, get_single_defect, get_single_finding
from support.checks import check_trace, run_check, write_adapter
from support.harness import run_diff, run_for_report, run_model, save_model
from support.networks import Builder
from support.suites import run_suite

LENGTH, WIDTH = 12, 16
RNG = np.random.default_rng(0)
TABLE, WEIGHTS = RNG.normal(size=(50, WIDTH)), RNG.normal(size=(3, WIDTH, WIDTH)) / 4
LENGTHS = np.array([LENGTH, 7])
MASK = np.int64(np.arange(LENGTH) < LENGTHS[:, None])
IDS = RNG.integers(1, 50, MASK.shape) * MASK
INPUTS = {"ids": IDS, "attention_mask": MASK}
MARKER_INPUTS = {
    "attention_mask": INPUTS,
    "arg1": {"ids": IDS, "arg1": MASK},
    "lengths": {"ids": IDS, "lengths": LENGTHS},
    "is_padding": {"ids": IDS},
}


def add_real_positions(builder, ids, marker):
    if marker == "is_padding":
        return builder.Not(builder.Equal(ids, np.int64(0), name="is_padding"))
    if marker == "lengths":
        return builder.Less(np.arange(LENGTH), builder.Unsqueeze(builder.input(marker, [2], np.int64), [1]))
    return builder.cast(builder.input(marker, MASK.shape, np.int64), bool)


def build_encoder(
    marker="attention_mask",
    *,
    fill=None,
    masks_keys=True,
    is_causal=False,
    add_head=None,
    dtype=np.float32,
    mask_value=-1e4,
):
    """`fill` replaces the attention's result at the padded positions."""
    builder = Builder(dtype)
    ids = builder.input("ids", IDS.shape, np.int64)
    is_real = add_real_positions(builder, ids, marker)
    x = builder.Gather(TABLE, ids)
    query, key, value = (builder.MatMul(x, weight) for weight in WEIGHTS)
    scores = builder.MatMul(query, builder.Transpose(key, perm=[0, 2, 1]))
    if masks_keys:
        scores = builder.Where(builder.Unsqueeze(is_real, [1]), scores, mask_value)
    if is_causal:
        scores = builder.Where(np.tri(LENGTH, dtype=bool), scores, 3 * mask_value)
    context = builder.MatMul(builder.Softmax(scores, name="softmax"), value)
    if fill is not None:
        context = builder.Where(builder.Unsqueeze(is_real, [2]), context, fill, name="fill")
    hidden = builder.Add(context, x, name="residual")
    return builder.model(hidden=add_head(builder, hidden) if add_head else hidden)


def assert_only_padding_differs(report, node):
    assert (report["status"], report["findings"]) == (0, []), report["text"]
    notes = report["diagnostics"]["notes"]
    assert_has_diagnostic(notes, "padded_positions_excluded", padded_count=5, position_count=24)
    assert_has_diagnostic(notes, "padding_only_difference", node=node)


@pytest.mark.parametrize("marker", MARKER_INPUTS)
def test_padded_difference_is_note_for_each_marker(tmp_path, marker):
    report = run_diff(tmp_path, build_encoder(marker), build_encoder(marker, fill=0.0), MARKER_INPUTS[marker])
    assert_only_padding_differs(report, "fill")


@pytest.mark.parametrize("permutation", [[1, 0, 2], [0, 2, 1]])
def test_positions_may_be_on_other_axes(tmp_path, permutation):
    def add_head(builder, x):
        return builder.Transpose(x, perm=permutation)

    models = build_encoder(add_head=add_head), build_encoder(fill=0.0, add_head=add_head)
    assert_only_padding_differs(run_diff(tmp_path, *models, INPUTS, "--atol", "1e-4"), "fill")


def test_rounding_of_reference_does_not_make_padded_difference_a_defect(tmp_path):
    def add_quantiser(builder, x):
        scale, zero_point = np.float32(0.1), np.int8(0)
        return builder.DequantizeLinear(builder.QuantizeLinear(x, scale, zero_point), scale, zero_point)

    # An output that the fault leaves unchanged makes the report compare the declared-mode runs.
    reference, candidate = build_encoder(add_head=add_quantiser), build_encoder(fill=0.0)
    for model in (reference, candidate):
        gather = next(node for node in model.graph.node if node.op_type == "Gather")
        model.graph.node.append(helper.make_node("Identity", gather.output, ["embedding"]))
        model.graph.output.append(helper.make_tensor_value_info("embedding", TensorProto.FLOAT, None))
    assert_only_padding_differs(run_diff(tmp_path, reference, candidate, INPUTS), "fill")


def test_ignored_mask_is_defect(tmp_path):
    report = run_diff(tmp_path, build_encoder(), build_encoder(masks_keys=False), INPUTS)
    assert get_single_defect(report)["nodes"][0] == "softmax"
    assert_no_diagnostic(report["diagnostics"], "padded_positions_excluded")


@pytest.mark.parametrize("mask_value", [-1e4, -np.inf])
def test_ignored_mask_of_causal_model_is_defect(tmp_path, mask_value):
    def compare_variant(**changes):
        options = {"is_causal": True, "mask_value": mask_value}
        return run_diff(tmp_path, build_encoder(**options), build_encoder(**options, **changes), INPUTS)

    assert_has_diagnostic(get_single_defect(compare_variant(masks_keys=False))["diagnostics"], "left_padding_leaks")
    assert_only_padding_differs(compare_variant(fill=0.0), "fill")


def test_ignored_padding_id_of_causal_model_is_defect(tmp_path):
    def build_model(masks_keys=True, fill=None):
        builder = Builder()
        ids = builder.input("ids", IDS.shape, np.int64)
        is_visible = np.tri(LENGTH, dtype=bool)
        if masks_keys:
            is_visible = builder.Greater(builder.Mul(builder.Unsqueeze(ids, [1]), np.int64(is_visible)), 0)
        x = builder.Gather(TABLE, ids)
        scores = builder.MatMul(builder.MatMul(x, WEIGHTS[0] / 4), builder.Transpose(x, perm=[0, 2, 1]))
        context = builder.MatMul(builder.Softmax(builder.Where(is_visible, scores, -1e4)), x)
        if fill is not None:
            context = builder.Where(builder.Unsqueeze(builder.cast(ids, bool), [2]), context, fill, name="fill")
        return builder.model(hidden=builder.Add(context, x))

    finding = get_single_defect(run_diff(tmp_path, build_model(), build_model(masks_keys=False), {"ids": IDS}))
    assert_has_diagnostic(finding["diagnostics"], "left_padding_leaks")
    assert_only_padding_differs(run_diff(tmp_path, build_model(), build_model(fill=0.0), {"ids": IDS}), "fill")


@pytest.mark.parametrize("is_mask_skipped", [False, True])
def test_runtime_that_skips_mask_of_causal_model_is_defect(tmp_path, is_mask_skipped):
    builder = Builder()
    x, mask = builder.input("x", [2, LENGTH, WIDTH]), builder.input("attention_mask", MASK.shape, np.int64)
    scores = builder.Add(builder.MatMul(x, WEIGHTS[0][:, :LENGTH]), np.triu(np.full((LENGTH, LENGTH), -3e4), 1))
    bias = builder.Mul(builder.Unsqueeze(builder.Sub(1.0, builder.cast(mask, np.float32)), [1]), -1e4)
    model = builder.model(y=builder.MatMul(builder.Softmax(builder.Add(scores, bias, name="masking")), x))
    body = 'if "masking" in nodes: nodes["masking"].op_type = "Identity"; del nodes["masking"].input[1]'
    options = write_adapter(tmp_path, body if is_mask_skipped else "pass")
    report = run_check(tmp_path, model, {"attention_mask": MASK}, *options)
    if is_mask_skipped:
        assert get_single_finding(report)["nodes"] == ["masking"]
    else:
        assert report["status"] == 0, report["text"]


MASK_ONLY_FUTURE = """
def edit_result(name, result):
    return np.where(np.tri(12, dtype=bool), np.float32(0), result) if name == "bias:0" else result
"""


@pytest.mark.parametrize("is_faulty", [False, True])
def test_runtime_that_miscomputes_mask_of_causal_model_is_defect(tmp_path, is_faulty):
    builder = Builder()
    x, mask = builder.input("x", [2, LENGTH, WIDTH]), builder.input("attention_mask", MASK.shape, np.int64)
    is_real = builder.Unsqueeze(builder.cast(mask, np.float32), [1])
    bias = builder.Mul(builder.Sub(builder.Mul(is_real, np.tri(LENGTH)), 1.0), 1e4, name="bias")
    scores = builder.Add(builder.MatMul(x, WEIGHTS[0][:, :LENGTH]), bias)
    model = builder.model(y=builder.MatMul(builder.Softmax(scores), x))
    options = write_adapter(tmp_path, MASK_ONLY_FUTURE if is_faulty else "pass")
    report = run_check(tmp_path, model, {"attention_mask": MASK}, *options)
    assert report["status"] == is_faulty, report["text"]
    if is_faulty:
        assert_has_diagnostic(report["findings"][0]["diagnostics"], "left_padding_leaks")


@pytest.mark.parametrize("gain", [1.0, 1.01])
def test_selected_layers_are_compared_without_padding(tmp_path, gain):
    def build_model(fill, gain):
        def add_head(builder, x):
            is_real = builder.Unsqueeze(builder.cast("attention_mask", bool), [2])
            x = builder.Sin(builder.Tanh(x, name="/layers.0/tanh"), name="/layers.1/sin")
            x = builder.Cos(builder.Where(is_real, x, fill, name="/layers.1/fill"))
            return builder.Mul(builder.Sin(x), gain, name="/layers.1/gain")

        return build_encoder(add_head=add_head)

    report = run_diff(tmp_path, build_model(0.5, 1.0), build_model(2.0, gain), INPUTS, "--layers", "1:")
    if gain == 1:
        assert_only_padding_differs(report, "/layers.1/fill")
    else:
        assert get_single_defect(report)["nodes"][0] == "/layers.1/gain"


def test_padded_difference_that_pooling_reads_is_defect(tmp_path):
    def add_head(builder, x):
        # The width equals the length, so the output has the shape of the mask.
        return builder.MatMul(builder.ReduceMean(x, [1], keepdims=0), WEIGHTS[0][:, :LENGTH])

    report = run_diff(tmp_path, build_encoder(add_head=add_head), build_encoder(fill=0.0, add_head=add_head), INPUTS)
    assert get_single_defect(report)["nodes"][0] == "fill"


@pytest.mark.parametrize("fill", [np.nan, np.inf])
def test_nonfinite_value_at_padded_position_is_defect(tmp_path, fill):
    report = run_diff(tmp_path, build_encoder(), build_encoder(fill=fill), INPUTS)
    assert get_single_defect(report)["nodes"][0] == "fill"


def test_real_fault_is_reported_beside_padded_difference(tmp_path):
    def build_model(fill, gain):
        return build_encoder(fill=fill, add_head=lambda builder, x: builder.Mul(builder.Tanh(x), gain, name="gain"))

    report = run_diff(tmp_path, build_model(0.0, 1.0), build_model(3.0, 1.01), INPUTS)
    assert get_single_defect(report)["nodes"][0] == "gain"
    assert_has_diagnostic(report["diagnostics"]["notes"], "padding_only_difference", node="fill")


def test_inpainted_positions_are_not_padding(tmp_path):
    def build_model(gain):
        builder = Builder()
        x, mask = builder.input("x", [2, LENGTH]), builder.input("mask", MASK.shape, bool)
        estimate = builder.Mul(builder.ReduceSum(builder.Where(mask, x, 0.0), [1]), gain, name="gain")
        return builder.model(y=builder.Where(mask, x, estimate))

    report = run_diff(tmp_path, build_model(0.1), build_model(0.2), {"mask": MASK == 1})
    assert get_single_defect(report)["nodes"][0] == "gain"


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("first_wrong_position", "is_faulty"), [(7, False), (6, True)])
def test_trace_may_differ_at_padded_positions(tmp_path, dtype, first_wrong_position, is_faulty):
    model = build_encoder(dtype=dtype)
    hidden = run_model(tmp_path, model, INPUTS)["hidden"].copy()
    hidden[1, first_wrong_position:] = 0
    report = check_trace(tmp_path, model, INPUTS, {"hidden": hidden})
    assert report["verdict"] == ("defect" if is_faulty else "rounding"), report["text"]
    if not is_faulty:
        assert_has_diagnostic(report["diagnostics"]["notes"], "padding_only_difference")


ZERO_PADDED_QUERIES = """
def edit_result(name, result):
    if name in ("residual:0", "hidden"):
        result = result.copy()
        result[1, (FIRST):] = 0
    return result
"""


@pytest.mark.parametrize("first_wrong_position", [7, 6])
def test_runtime_may_differ_at_padded_positions(tmp_path, first_wrong_position):
    options = write_adapter(tmp_path, ZERO_PADDED_QUERIES.replace("FIRST", str(first_wrong_position)))
    report = run_check(tmp_path, build_encoder(), INPUTS, *options)
    if first_wrong_position == 7:
        assert_only_padding_differs(report, "residual")
    else:
        assert get_single_finding(report)["nodes"] == ["residual"]


def test_suite_passes_padded_difference(tmp_path):
    (directory := tmp_path / "models").mkdir()
    save_model(directory, "encoder.onnx", build_encoder())
    # The last row of the generated edge-case sample is padded from position 9.
    body = ZERO_PADDED_QUERIES.replace("FIRST", '12 if inputs["attention_mask"].all() else 9')
    report = run_suite(tmp_path, directory, *write_adapter(tmp_path, body))
    assert (report["verdict"], report["groups"]) == ("rounding", []), report["text"]


@pytest.mark.parametrize(("offset", "is_node_kept"), [(3000.0, False), (1e5, True)])
def test_fix_ignores_error_but_not_overflow_at_padded_positions(tmp_path, offset, is_node_kept):
    builder = Builder()
    x, mask = builder.input("x", [2, LENGTH, WIDTH]), builder.input("attention_mask", MASK.shape, np.int64)
    shift = builder.Mul(builder.Unsqueeze(builder.Sub(1.0, builder.cast(mask, np.float32)), [2]), offset / 4)
    shift = builder.Mul(shift, 4.0)
    path = save_model(tmp_path, "model.onnx", builder.model(y=builder.Sub(builder.Add(builder.Tanh(x), shift), shift)))
    report = run_for_report(
        tmp_path, "fix", path, "-o", tmp_path / "fixed.onnx", "--budget", "0.01", inputs={"attention_mask": MASK}
    )
    assert report["status"] == 0, report["text"]
    assert bool(report["regions"]) == is_node_kept, report["text"]
    assert_has_diagnostic(report["diagnostics"]["notes"], "padded_positions_excluded", mask="attention_mask")
