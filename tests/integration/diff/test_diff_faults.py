"""`diff` localises injected faults and reports no finding for equivalent graphs."""

import numpy as np
import pytest
from support.assertions import (
    Containing,
    DiagnosticPattern,
    assert_has_diagnostic,
    assert_has_match,
    get_single_defect,
)
from support.harness import run_diff
from support.models import CHAIN_INPUTS, build_relu_chain, draw_matrix, parse_model
from support.networks import IMAGE, TOKENS, Builder, build_convnet, build_transformer, shuffle_nodes

parametrize_float_types = pytest.mark.parametrize("dtype", [np.float32, np.float16])


def test_model_is_identical_to_reordered_copy(tmp_path):
    report = run_diff(tmp_path, build_transformer(), shuffle_nodes(build_transformer(), 0), TOKENS)
    assert (report["verdict"], report["status"]) == ("identical", 0)


@parametrize_float_types
@pytest.mark.parametrize("reference_decomposed", [False, True])
def test_equivalent_transformers_differ_by_rounding(tmp_path, dtype, reference_decomposed):
    reference = build_transformer(decomposed=reference_decomposed)
    report = run_diff(tmp_path, reference, build_transformer(decomposed=not reference_decomposed, dtype=dtype), TOKENS)
    assert (report["verdict"], report["findings"], report["notes"]) == ("rounding", [], []), report["text"]
    output = report["outputs"][0]
    assert output["rounding_floor"] / 5 < output["relative_error"] < output["rounding_floor"] * 3
    assert sum(part["share"] for part in report["error_shares"]) == pytest.approx(1)


@parametrize_float_types
@pytest.mark.parametrize("equalised", [False, True])
def test_folded_norms_and_equalised_scales_are_rounding(tmp_path, dtype, equalised):
    report = run_diff(tmp_path, build_convnet(), build_convnet(folded=True, equalised=equalised, dtype=dtype), IMAGE)
    assert (report["verdict"], report["notes"]) == ("rounding", []), report["text"]


# These faults have a different diagnostic for each value of `reference_decomposed`.
HEAD_SCALE = pytest.approx(0.35355, abs=5e-5)
SCALE_SUMMARIES = {
    False: DiagnosticPattern("literal_mismatch", reference_value=[DiagnosticPattern("float_scalar", value=HEAD_SCALE)]),
    True: DiagnosticPattern("scaled_tensor", scale=HEAD_SCALE),
}
GELU_SUMMARIES = {
    False: DiagnosticPattern("attribute_mismatch", attribute="approximate", candidate_value="tanh"),
    True: DiagnosticPattern("inferred_attribute_mismatch", attribute="approximate", expected_value="none"),
}


@parametrize_float_types
@pytest.mark.parametrize("reference_decomposed", [False, True])
@pytest.mark.parametrize(
    ("kind", "node", "cause", "expected_summary"),
    [
        ("mask", "softmax1", "graph", DiagnosticPattern("missing_mask")),
        (
            "axis",
            "softmax1",
            "graph",
            DiagnosticPattern("attribute_mismatch", attribute="axis", candidate_value="-2", reference_value="-1"),
        ),
        (
            "epsilon",
            "norm1",
            "graph",
            DiagnosticPattern(
                "attribute_mismatch", attribute="epsilon", candidate_value="0.01", reference_value="1e-05"
            ),
        ),
        (
            "transposed",
            "out1",
            "weights",
            DiagnosticPattern("transposed_tensor", baseline=[DiagnosticPattern("reference_baseline")]),
        ),
        ("bias", "up1", "graph", DiagnosticPattern("missing_node", reference_op_type="Add")),
        ("relu", "relu1", "graph", DiagnosticPattern("extra_node", op_type="Relu")),
        ("scale", "scale1", "graph", SCALE_SUMMARIES),
        ("gelu", "gelu1", "graph", GELU_SUMMARIES),
    ],
)
def test_injected_fault_is_localised_and_described(
    tmp_path, dtype, reference_decomposed, kind, node, cause, expected_summary
):
    candidate = build_transformer(dtype=dtype, faults=[(kind, 1)])
    finding = get_single_defect(
        run_diff(tmp_path, build_transformer(decomposed=reference_decomposed), candidate, TOKENS)
    )
    assert node in finding["nodes"]
    assert len(finding["nodes"]) <= 4
    assert (finding["cause"], finding["repeats"]) == (cause, [])
    if isinstance(expected_summary, dict):
        expected_summary = expected_summary[reference_decomposed]
    assert_has_match(finding["diagnostics"]["summary"], expected_summary)


def test_wrong_epsilon_is_found_in_decomposed_norm(tmp_path):
    finding = get_single_defect(
        run_diff(tmp_path, build_transformer(), build_transformer(decomposed=True, faults=[("epsilon", 2)]), TOKENS)
    )
    assert finding["nodes"] == ["norm2"]
    assert_has_diagnostic(
        finding["diagnostics"]["summary"],
        "literal_mismatch",
        candidate_value=[DiagnosticPattern("float_scalar", value=pytest.approx(0.01))],
        reference_value=[DiagnosticPattern("float_scalar", value=pytest.approx(1e-5))],
    )


def test_wrong_mask_is_reported_once_at_producer(tmp_path):
    finding = get_single_defect(
        run_diff(tmp_path, build_transformer(), build_transformer(faults=[("diagonal", 0)]), TOKENS)
    )
    assert (finding["nodes"], finding["repeats"]) == (["triangle"], [])


def test_wrong_reshape_is_reported(tmp_path):
    finding = get_single_defect(
        run_diff(tmp_path, build_transformer(), build_transformer(faults=[("heads", 1)]), TOKENS)
    )
    assert finding["nodes"][0].endswith("_heads1")


def test_fault_in_every_layer_is_single_finding(tmp_path):
    candidate = build_transformer(decomposed=True, layers=5, faults=[("mask", layer) for layer in range(5)])
    finding = get_single_defect(run_diff(tmp_path, build_transformer(layers=5), candidate, TOKENS))
    assert [location["nodes"] for location in [finding, *finding["repeats"]]] == [[f"softmax{n}"] for n in range(5)]


def test_findings_are_ranked_by_isolated_error(tmp_path):
    faults = [("gelu", 0), ("transposed", 1), ("epsilon", 2)]
    report = run_diff(tmp_path, build_transformer(decomposed=True), build_transformer(faults=faults), TOKENS)
    assert [finding["nodes"][0] for finding in report["findings"]] == ["out1", "norm2", "gelu0"]
    for finding, fault in zip(report["findings"], [faults[1], faults[2], faults[0]], strict=True):
        isolated_report = run_diff(tmp_path, build_transformer(), build_transformer(faults=[fault]), TOKENS)
        assert finding["damage"] == pytest.approx(isolated_report["outputs"][0]["relative_error"], rel=0.05)


@pytest.mark.parametrize("folded", [False, True])
def test_faults_in_adjacent_layers_are_separate_findings(tmp_path, folded):
    report = run_diff(
        tmp_path, build_convnet(folded=folded), build_convnet(faults=[("pads", 2), ("element", 3)]), IMAGE
    )
    assert sorted(finding["nodes"][0] for finding in report["findings"]) == ["conv2", "conv3"], report["text"]


def test_single_wrong_weight_element_is_found_in_float16(tmp_path):
    finding = get_single_defect(
        run_diff(tmp_path, build_convnet(), build_convnet(dtype=np.float16, faults=[("element", 4)]), IMAGE)
    )
    assert (finding["cause"], finding["nodes"]) == ("weights", ["conv4"])
    assert_has_diagnostic(finding["diagnostics"]["summary"], "element_mismatch", mismatch_count=1, element_count=576)


@pytest.mark.parametrize("options", [("--threads", "1"), ("--threads", "4")])
def test_findings_are_independent_of_threads_and_node_order(tmp_path, options):
    candidate = shuffle_nodes(build_transformer(decomposed=True, faults=[("axis", 0), ("bias", 2)]), 7)
    report = run_diff(tmp_path, shuffle_nodes(build_transformer(), 8), candidate, TOKENS, *options)
    assert sorted(finding["nodes"][0] for finding in report["findings"]) == ["softmax0", "up2"]


def test_missing_final_operator_is_reported(tmp_path):
    finding = get_single_defect(
        run_diff(
            tmp_path,
            build_relu_chain(add_final_node=lambda builder, x: builder.Softmax(x, name="soft")),
            build_relu_chain(),
            CHAIN_INPUTS,
        )
    )
    assert finding["nodes"][0] == "head"
    assert_has_diagnostic(
        finding["diagnostics"]["summary"], "missing_node", reference_op_type="Softmax", reference_node="soft"
    )


def test_output_shape_mismatch_is_reported(tmp_path):
    finding = get_single_defect(
        run_diff(
            tmp_path,
            build_relu_chain(),
            build_relu_chain(add_final_node=lambda builder, x: builder.ReduceMax(x, [0], name="pool")),
            CHAIN_INPUTS,
        )
    )
    assert finding["nodes"] == ["pool"]


def test_skip_connection_from_wrong_tensor_is_reported(tmp_path):
    assert (
        get_single_defect(run_diff(tmp_path, build_relu_chain(), build_relu_chain(skip_from=1), CHAIN_INPUTS))["nodes"][
            0
        ]
        == "skip"
    )


def test_scale_cancelled_in_later_layer_is_rounding(tmp_path):
    report = run_diff(tmp_path, build_relu_chain(depth=12), build_relu_chain(depth=12, input_scale=3.0), CHAIN_INPUTS)
    assert report["verdict"] == "rounding", report["text"]


def build_shifted_chain(shift, activation="Softmax"):
    builder = Builder()
    x = builder.Add(builder.input("x", [6, 16]), shift, name="shift")
    for layer in range(6):
        x = builder.Add(
            x, builder.Mul(builder.MatMul(builder.input(f"other{layer}", [6, 16]), draw_matrix(layer)), 0.1)
        )
        x = builder.MatMul(x, np.eye(16)[::-1])
    return builder.model(y=getattr(builder, activation)(x, name="activation"))


def test_difference_without_output_effect_is_note(tmp_path):
    report = run_diff(tmp_path, build_shifted_chain(0.3), build_shifted_chain(0.7), CHAIN_INPUTS)
    assert (report["verdict"], report["findings"]) == ("rounding", [])
    assert_has_diagnostic(report["diagnostics"]["notes"][0], "negligible_fault", node="shift")


def test_damage_includes_differences_that_are_no_finding(tmp_path):
    report = run_diff(tmp_path, build_shifted_chain(0.3), build_shifted_chain(0.7, "Sigmoid"), CHAIN_INPUTS)
    finding = get_single_defect(report)
    assert finding["nodes"][0] == "activation"
    assert finding["damage"] == pytest.approx(report["outputs"][0]["output_error"], rel=1e-3)
    assert_has_diagnostic(report["diagnostics"]["notes"], "negligible_fault", node="shift")


def test_fault_is_localised_across_layout_change(tmp_path):
    def build_model(channels_last, faulty_layer=-1):
        builder = Builder()
        x = builder.input("x", [6, 16])
        x = x if channels_last else builder.Transpose(x)
        for layer in range(8):
            x = builder.MatMul(x, draw_matrix(layer)) if channels_last else builder.MatMul(draw_matrix(layer).T, x)
            x = builder.LeakyRelu(x, alpha=0.3 if layer == faulty_layer else 0.1, name=f"leak{layer}")
        return builder.model(y=x if channels_last else builder.Transpose(x))

    assert run_diff(tmp_path, build_model(True), build_model(False), CHAIN_INPUTS)["status"] == 0
    assert get_single_defect(run_diff(tmp_path, build_model(True), build_model(False, faulty_layer=3), CHAIN_INPUTS))[
        "nodes"
    ] == ["leak3"]


def test_faults_in_joined_branches_are_separate_findings(tmp_path):
    def build_model(alpha, offset):
        builder = Builder()
        x = builder.input("x", [6, 16])
        left = builder.LeakyRelu(builder.MatMul(x, draw_matrix(1)), alpha=alpha, name="left")
        right = builder.Gemm(x, draw_matrix(2), np.linspace(0, offset, 16), name="right")
        return builder.model(y=builder.MatMul(builder.Tanh(builder.Add(left, right)), draw_matrix(3)))

    report = run_diff(tmp_path, build_model(0.1, 1.0), build_model(0.3, 2.0), CHAIN_INPUTS)
    assert sorted(finding["nodes"] for finding in report["findings"]) == [["left"], ["right"]], report["text"]


def test_unrelated_models_are_defect(tmp_path):
    builder = Builder()
    x = builder.input("x", [6, 16])
    for layer in range(40):
        x = builder.Tanh(builder.MatMul(x, draw_matrix(200 + layer)))
    finding = get_single_defect(run_diff(tmp_path, build_relu_chain(depth=30), builder.model(y=x), CHAIN_INPUTS))
    assert_has_diagnostic(finding["diagnostics"]["summary"], "unmatched_region")


def test_unknown_operator_is_inconclusive(tmp_path):
    model = build_relu_chain(add_final_node=lambda builder, x: builder.Frobnicate(x, name="custom", domain="example"))
    report = run_diff(tmp_path, model, model, CHAIN_INPUTS)
    assert (report["verdict"], report["status"]) == ("inconclusive", 3)
    assert_has_diagnostic(report["diagnostics"]["unchecked"][0], "unsupported", message=Containing("Frobnicate"))


def test_fault_before_unknown_operator_is_reported(tmp_path):
    def add_custom_op(builder, x):
        return builder.Frobnicate(x, domain="example")

    report = run_diff(
        tmp_path,
        build_relu_chain(add_final_node=add_custom_op),
        build_relu_chain(add_final_node=add_custom_op, skip_from=1),
        CHAIN_INPUTS,
    )
    assert report["verdict"] == "inconclusive"
    assert_has_diagnostic(report["diagnostics"]["unchecked"], "unconfirmed_fault", op_type="Add", node="skip")


def test_fault_in_loop_body_is_attributed_to_body(tmp_path):
    def build_loop(op_type):
        return parse_model(f"""g (float[4] x) => (float[4] y) <int64 n = {{3}}, bool yes = {{1}}> {{
            y = Loop (n, yes, x) <body = b (int64 i, bool go, float[4] h) => (bool more, float[4] next) {{
                more = Identity (go) next = {op_type} (h) }}> }}""")

    (finding,) = run_diff(tmp_path, build_loop("Tanh"), build_loop("Softsign"))["findings"]
    assert_has_diagnostic(finding["diagnostics"]["summary"], "control_flow_body_mismatch")
