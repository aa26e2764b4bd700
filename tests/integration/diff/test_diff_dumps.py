"""A dump from hooks is a true reference: its systematic differences are the candidate's defects."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from support.assertions import assert_has_diagnostic, assert_no_diagnostic, get_single_defect
from support.attention_layers import HIDDEN_STATES, build_fused_attention, build_separate_attention
from support.checks import capture_tensors
from support.harness import run_for_report, save_model
from support.networks import Builder

RNG = np.random.default_rng(0)
FEATURES = {"x": RNG.normal(0, 0.2, (12, 32)).astype(np.float32)}
LAYERS = [(RNG.normal(1, 0.2, 32), RNG.normal(0, 0.04, (32, 32))) for _ in range(3)]


def diff_against_dump(directory, tensors, candidate, inputs):
    np.savez(directory / "hooks.npz", **{f"module.{index}": tensor for index, tensor in enumerate(tensors)})
    path = save_model(directory, "candidate.onnx", candidate)
    return run_for_report(directory, "diff", directory / "hooks.npz", path, inputs=inputs)


def build_normalised_layers(epsilon=2e-5, *, is_decomposed=False):
    builder = Builder()
    x = builder.input("x", [12, 32])
    for layer, (gain, weight) in enumerate(LAYERS):
        if is_decomposed:
            x = builder.Sub(x, builder.ReduceMean(x, [-1]))
            variance = builder.Add(builder.ReduceMean(builder.Mul(x, x), [-1]), epsilon, name=f"norm{layer}")
            x = builder.Mul(builder.Div(x, builder.Sqrt(variance)), gain)
        else:
            x = builder.LayerNormalization(x, gain, epsilon=epsilon, name=f"norm{layer}")
        x = builder.Tanh(builder.MatMul(x, weight))
    return builder.model(y=x)


def round_to_bfloat16(x):
    return x.astype(bfloat16).astype(np.float32)


def truncate_to_tf32(x):
    return (x.astype(np.float32).view(np.uint32) & 0xFFFFE000).view(np.float32)


def round_to_tf32(x):
    return truncate_to_tf32((x.astype(np.float32).view(np.uint32) + 0x1000).view(np.float32))


def compute_dump(round_operand=np.float32, round_result=np.float32):
    tensors, x = [], FEATURES["x"]
    for gain, weight in LAYERS:
        x = round_result((x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 2e-5) * gain)
        product = round_result(round_operand(x) @ round_operand(weight))
        tensors += [x, product, round_result(np.tanh(product))]
        x = tensors[-1]
    return tensors


@pytest.mark.parametrize("is_decomposed", [False, True])
def test_wrong_epsilon_is_one_defect_with_both_values(tmp_path, is_decomposed):
    candidate = build_normalised_layers(1e-6, is_decomposed=is_decomposed)
    finding = get_single_defect(diff_against_dump(tmp_path, compute_dump(), candidate, FEATURES))
    assert [location["nodes"] for location in [finding, *finding["repeats"]]] == [["norm0"], ["norm1"], ["norm2"]]
    summary = finding["diagnostics"]["summary"]
    if is_decomposed:
        assert_has_diagnostic(summary, "float_scalar", value=2e-5)
    else:
        assert_has_diagnostic(summary, "inferred_attribute_mismatch", candidate_value="1e-06", expected_value="2e-05")


@pytest.mark.parametrize(
    "rounding",
    [(), (round_to_bfloat16, round_to_bfloat16), (round_to_tf32,), (lambda x: np.float32(np.float16(x)),) * 2],
    ids=["float32", "bfloat16", "tf32", "float16"],
)
def test_rounding_of_dump_is_no_defect(tmp_path, rounding):
    report = diff_against_dump(tmp_path, compute_dump(*rounding), build_normalised_layers(), FEATURES)
    assert (report["verdict"], report["findings"]) == ("rounding", []), report["text"]


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_other_elementwise_function_is_defect(tmp_path, approximate):
    def build_model(mode):
        builder = Builder()
        x = builder.MatMul(builder.input("x", [12, 32]), 25 * LAYERS[0][1], name="hook0")
        return builder.model(y=builder.MatMul(builder.Gelu(x, approximate=mode, name="hook1"), LAYERS[1][1]))

    tensors = capture_tensors(build_model("tanh"), FEATURES)
    dump = [tensors[name] for name in ("hook0:0", "hook1:0", "y")]
    report = diff_against_dump(tmp_path, dump, build_model(approximate), FEATURES)
    assert [finding["nodes"] for finding in report["findings"]] == ([] if approximate == "tanh" else [["hook1"]])


@pytest.mark.parametrize("is_interleaved", [False, True])
def test_projections_match_parts_of_merged_projection(tmp_path, is_interleaved):
    tensors = capture_tensors(build_separate_attention(), HIDDEN_STATES)
    dump = [*(tensors[f"{role}{layer}:0"] for layer in range(2) for role in "qkvo"), tensors["y"]]
    report = diff_against_dump(tmp_path, dump, build_fused_attention(is_interleaved=is_interleaved), HIDDEN_STATES)
    assert_no_diagnostic(report["diagnostics"]["notes"], "unmatched_trace_tensors")
    if not is_interleaved:
        assert report["verdict"] == "rounding", report["text"]
        return
    finding = get_single_defect(report)
    assert [location["nodes"] for location in [finding, *finding["repeats"]]] == [["attention0"], ["attention1"]]
    assert_has_diagnostic(
        finding["diagnostics"]["summary"], "inferred_attribute_mismatch", attribute="rotary_interleaved"
    )
