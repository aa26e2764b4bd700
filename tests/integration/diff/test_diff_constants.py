"""`diff` names the relation of a wrong constant to the reference's."""

import numpy as np
import pytest
from support.assertions import (
    DiagnosticPattern,
    assert_has_diagnostic,
    assert_has_match,
    assert_no_diagnostic,
    get_single_defect,
)
from support.attention_layers import (
    HEAD_SIZE,
    HIDDEN_STATES,
    WIDTH,
    add_named_constant,
    build_fused_attention,
    build_separate_attention,
    compute_frequencies,
    draw_weights,
    interleave_columns,
)
from support.harness import run_diff
from support.networks import Builder
from support.quantisers import QUANTISERS

WEIGHTS = draw_weights()
FEATURES = {"x": np.random.default_rng(0).normal(size=(6, WIDTH)).astype(np.float32)}
LOW_FREQUENCY_DIVISORS = np.where(np.arange(HEAD_SIZE // 2) < 4, 1.0, 8.0)


def get_summary(finding):
    return finding["diagnostics"]["summary"]


def diff_attention(directory, reference, candidate):
    return run_diff(directory, reference, candidate, HIDDEN_STATES)


def build_dense_chain(**weights):
    builder = Builder()
    x = builder.input("x", [6, WIDTH])
    for name in ("q0", "k0", "v0", "o0"):
        weight = add_named_constant(builder, f"{name}.weight", (WEIGHTS | weights)[name])
        x = builder.Tanh(builder.MatMul(x, weight, name=name))
    return builder.model(y=x)


def permute_column_blocks(weight, order):
    return np.hstack([np.hsplit(weight, len(order))[index] for index in order])


@pytest.mark.parametrize("quantiser", [None, "dynamic", "qdq_per_channel", "int4"])
@pytest.mark.parametrize(
    ("weight", "relation"),
    [
        (permute_column_blocks(WEIGHTS["k0"], [0, 2, 3, 1]), DiagnosticPattern("permuted_blocks", order=[0, 2, 3, 1])),
        (interleave_columns(WEIGHTS["k0"], 16), DiagnosticPattern("rotary_permutation", head_size=16, head_count=8)),
        (WEIGHTS["k0"].T, DiagnosticPattern("transposed_tensor")),
        (WEIGHTS["o0"], DiagnosticPattern("misassigned_constant", reference_tensor="o0.weight")),
    ],
    ids=["blocks", "rotary", "transposed", "other_layer"],
)
def test_relation_of_weight_is_named(tmp_path, quantiser, weight, relation):
    candidate = build_dense_chain(k0=weight)
    if quantiser:
        candidate = QUANTISERS[quantiser](tmp_path, candidate, FEATURES)
    finding = get_single_defect(run_diff(tmp_path, build_dense_chain(), candidate, FEATURES))
    assert (finding["cause"], finding["nodes"][0][:2]) == ("weights", "k0")
    assert_has_match(get_summary(finding), relation)


def test_relation_that_one_element_violates_is_not_stated(tmp_path):
    weight = permute_column_blocks(WEIGHTS["k0"], [1, 0])
    weight[-1, -1] += 1
    finding = get_single_defect(run_diff(tmp_path, build_dense_chain(), build_dense_chain(k0=weight), FEATURES))
    assert_no_diagnostic(get_summary(finding), "permuted_blocks")
    assert_has_diagnostic(get_summary(finding), "element_mismatch")


def test_gain_without_its_offset_is_not_another_weight(tmp_path):
    def build_gain(has_offset):
        builder = Builder()
        gain = builder.constant(WEIGHTS["q0"][0])
        x = builder.Mul(builder.input("x", [6, WIDTH]), builder.Add(gain, 1.0) if has_offset else gain, name="gain")
        return builder.model(y=builder.MatMul(builder.Tanh(x), WEIGHTS["o0"]))

    finding = get_single_defect(run_diff(tmp_path, build_gain(True), build_gain(False), FEATURES))
    assert finding["nodes"] == ["gain"]
    assert_has_diagnostic(get_summary(finding), "offset_tensor", offset=pytest.approx(-1))


def test_swapped_layers_are_one_finding(tmp_path):
    candidate = build_dense_chain(q0=WEIGHTS["v0"], v0=WEIGHTS["q0"])
    finding = get_single_defect(run_diff(tmp_path, build_dense_chain(), candidate, FEATURES))
    assert [location["nodes"][0] for location in [finding, *finding["repeats"]]] == ["q0", "v0"]
    assert_has_diagnostic(
        get_summary(finding), "swapped_constants", reference_tensor="v0.weight", other_tensor="v0.weight"
    )


def test_swapped_parallel_projections_are_named(tmp_path):
    def build_gated_layer(gate, up):
        builder = Builder()
        x = builder.Tanh(builder.input("x", [6, WIDTH]))
        gate = builder.MatMul(x, add_named_constant(builder, "gate.weight", gate), name="gate")
        up = builder.MatMul(x, add_named_constant(builder, "up.weight", up), name="up")
        return builder.model(y=builder.MatMul(builder.Mul(builder.Sigmoid(gate), up), WEIGHTS["o0"]))

    weights = WEIGHTS["q0"], WEIGHTS["k0"]
    finding = get_single_defect(
        run_diff(tmp_path, build_gated_layer(*weights), build_gated_layer(*weights[::-1]), FEATURES)
    )
    assert sorted(finding["nodes"][:2]) == ["gate", "up"]
    assert_has_diagnostic(get_summary(finding), "swapped_constants", reference_tensor="up.weight")


def test_filter_in_another_memory_order_is_named(tmp_path):
    def build_convolution(weight):
        builder = Builder()
        return builder.model(y=builder.Tanh(builder.Conv(builder.input("x", [1, 4, 6, 6]), weight, name="conv")))

    weight = np.random.default_rng(0).normal(0, 0.2, (8, 4, 3, 3))
    candidate = build_convolution(weight.transpose(0, 2, 3, 1).reshape(weight.shape))
    finding = get_single_defect(run_diff(tmp_path, build_convolution(weight), candidate))
    assert_has_diagnostic(get_summary(finding), "memory_order_mismatch", axes=[0, 2, 3, 1])


def test_expert_order_is_named(tmp_path):
    def build_experts(order):
        builder = Builder()
        experts = np.stack([WEIGHTS[f"{role}0"] for role in order])
        return builder.model(y=builder.Tanh(builder.MatMul(builder.input("x", [6, WIDTH]), experts, name="experts")))

    finding = get_single_defect(run_diff(tmp_path, build_experts("qkvo"), build_experts("kvoq"), FEATURES))
    assert_has_diagnostic(
        get_summary(finding), "permuted_blocks", unit=[DiagnosticPattern("unit_experts")], order=[1, 2, 3, 0]
    )


def build_lstm_step(gate_order, *, is_unrolled=False):
    """`gate_order` lists the gates of the weights. The unrolled cell reads PyTorch's order, "ifco"."""
    rng = np.random.default_rng(2)
    shapes = [(8, WIDTH), (8, 8), (8,)]
    gates = {gate: [rng.normal(0, 0.2, shape) for shape in shapes] for gate in "ifco"}
    weight, state_weight, bias = (np.concatenate([gates[gate][index] for gate in gate_order]) for index in range(3))
    builder = Builder()
    x = builder.Tanh(builder.input("x", [1, 6, WIDTH]))
    state, cell = builder.input("state", [1, 6, 8]), builder.input("cell", [1, 6, 8])
    if is_unrolled:
        sums = builder.Add(builder.Add(builder.MatMul(x, weight.T), builder.MatMul(state, state_weight.T)), bias)
        i, f, c, o = builder.Split(sums, axis=-1, num_outputs=4, outputs=4)
        cell = builder.Add(builder.Mul(builder.Sigmoid(f), cell), builder.Mul(builder.Sigmoid(i), builder.Tanh(c)))
        state = builder.Mul(builder.Sigmoid(o), builder.Tanh(cell))
    else:
        operands = weight[None], state_weight[None], np.tile(bias / 2, 2)[None], "", state, cell
        _, state = builder.LSTM(x, *operands, hidden_size=8, name="lstm", outputs=2)
    return builder.model(y=builder.MatMul(state, rng.normal(size=(8, 8))))


@pytest.mark.parametrize("is_unrolled", [False, True])
def test_gate_order_is_named(tmp_path, is_unrolled):
    reference = build_lstm_step("ifco" if is_unrolled else "iofc", is_unrolled=is_unrolled)
    assert run_diff(tmp_path, reference, build_lstm_step("iofc"))["status"] == 0
    finding = get_single_defect(run_diff(tmp_path, reference, build_lstm_step("ifco")))
    assert finding["nodes"] == ["lstm"]
    assert_has_diagnostic(
        get_summary(finding),
        "gate_order",
        gates="input, forget, cell, output",
        expected_gates="input, output, forget, cell",
    )


@pytest.mark.parametrize(
    "candidate",
    [
        build_fused_attention(),
        build_separate_attention(stores_tables=True),
        build_fused_attention(
            {name: interleave_columns(WEIGHTS[name]) for name in ("q0", "k0", "q1", "k1")}, is_interleaved=True
        ),
    ],
    ids=["fused", "stored_tables", "interleaved"],
)
def test_equivalent_attention_passes(tmp_path, candidate):
    report = diff_attention(tmp_path, build_separate_attention(), candidate)
    assert (report["status"], report["findings"]) == (0, []), report["text"]


@pytest.mark.parametrize("quantiser", [None, "int4"])
@pytest.mark.parametrize(
    ("weights", "relation"),
    [
        ({"q1": interleave_columns(WEIGHTS["q1"])}, DiagnosticPattern("rotary_permutation", head_size=HEAD_SIZE)),
        (
            {"k1": permute_column_blocks(WEIGHTS["k1"], [1, 0, 2, 3])},
            DiagnosticPattern("permuted_blocks", unit=[DiagnosticPattern("unit_heads")], order=[1, 0, 2, 3]),
        ),
        (
            {"k1": WEIGHTS["v1"], "v1": WEIGHTS["k1"]},
            DiagnosticPattern("misassigned_constant", reference_tensor="v1.weight"),
        ),
    ],
    ids=["rotary", "heads", "swapped"],
)
def test_wrong_part_of_merged_weight_is_named(tmp_path, quantiser, weights, relation):
    candidate = build_fused_attention(weights)
    if quantiser:
        candidate = QUANTISERS[quantiser](tmp_path, candidate, HIDDEN_STATES)
    finding = get_single_defect(diff_attention(tmp_path, build_separate_attention(), candidate))
    assert finding["nodes"] == ["qkv1"]
    assert_has_match(get_summary(finding), relation)
    assert_has_diagnostic(get_summary(finding), "merged_weight_part", reference_tensor=f"{next(iter(weights))}.weight")


def test_rotary_permutation_for_wrong_head_size_is_named(tmp_path):
    weights = {name: interleave_columns(WEIGHTS[name]) for name in ("q0", "q1", "k1")}
    candidate = build_fused_attention(weights | {"k0": interleave_columns(WEIGHTS["k0"], 16)}, is_interleaved=True)
    finding = get_single_defect(diff_attention(tmp_path, build_separate_attention(), candidate))
    assert finding["nodes"] == ["qkv0"]
    assert_has_diagnostic(get_summary(finding), "rotary_permutation", head_size=16)
    assert_has_diagnostic(get_summary(finding), "required_rotary_order", head_size=HEAD_SIZE)


ROTARY_MODELS = {
    "computed": lambda frequencies: build_separate_attention(frequencies=frequencies),
    "stored": lambda frequencies: build_separate_attention(frequencies=frequencies, stores_tables=True),
    "fused": lambda frequencies: build_fused_attention(frequencies=frequencies),
}


@pytest.mark.parametrize("candidate_form", ROTARY_MODELS)
@pytest.mark.parametrize("reference_form", ROTARY_MODELS)
def test_rotary_base_is_named(tmp_path, reference_form, candidate_form):
    reference = ROTARY_MODELS[reference_form](compute_frequencies(5e5))
    finding = get_single_defect(diff_attention(tmp_path, reference, ROTARY_MODELS[candidate_form](None)))
    assert_has_diagnostic(
        get_summary(finding),
        "rotary_mismatch",
        parameters=[DiagnosticPattern("rotary_base", base=1e4)],
        reference_parameters=[DiagnosticPattern("rotary_base", base=5e5)],
    )
    if candidate_form != "stored":
        assert finding["nodes"][0] == {"computed": "angles", "fused": "attention0"}[candidate_form]


@pytest.mark.parametrize(
    ("candidate", "parameter"),
    [
        (
            build_fused_attention(frequencies=compute_frequencies(divisors=4)),
            DiagnosticPattern("rotary_linear_scaling", divisor=4),
        ),
        (
            build_fused_attention(frequencies=compute_frequencies(divisors=LOW_FREQUENCY_DIVISORS)),
            DiagnosticPattern("rotary_frequency_scaling", min_divisor=pytest.approx(1, rel=0.01)),
        ),
        (build_fused_attention(amplitude=1.25), DiagnosticPattern("rotary_amplitude", amplitude=1.25)),
        (
            build_separate_attention(stores_tables=True, interleaves_tables=True),
            DiagnosticPattern("rotary_interleaved"),
        ),
    ],
    ids=["linear", "low_frequencies", "amplitude", "interleaved"],
)
def test_rotary_scaling_and_interleaving_are_named(tmp_path, candidate, parameter):
    finding = get_single_defect(diff_attention(tmp_path, build_separate_attention(), candidate))
    base = DiagnosticPattern("rotary_base", base=1e4)
    assert_has_diagnostic(get_summary(finding), "rotary_mismatch", parameters=[base, parameter])


def test_window_of_mask_is_named(tmp_path):
    finding = get_single_defect(
        diff_attention(tmp_path, build_separate_attention(window_size=4), build_separate_attention())
    )
    assert finding["nodes"][0] == "masked0"
    assert_has_diagnostic(
        get_summary(finding),
        "window_mismatch",
        window=[DiagnosticPattern("no_window")],
        reference_window=[DiagnosticPattern("sliding_window", window_size=4)],
    )


def test_window_attribute_is_named(tmp_path):
    reference = build_separate_attention(window_size=7)
    assert diff_attention(tmp_path, reference, build_fused_attention(window_size=7))["status"] == 0
    finding = get_single_defect(diff_attention(tmp_path, reference, build_fused_attention(window_size=5)))
    assert finding["nodes"] == ["attention0"]
    assert_has_diagnostic(get_summary(finding), "window_attribute_mismatch", candidate_value=5, reference_window_size=7)
