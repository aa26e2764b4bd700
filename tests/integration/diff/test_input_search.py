"""`diff` on differences that its samples do not reach."""

import json

import numpy as np
import pytest
from onnx import TensorProto, helper
from support.assertions import assert_has_diagnostic, get_single_defect, get_single_finding, list_codes
from support.harness import run_diff, run_for_report, run_tensorblame, save_model
from support.networks import Builder

RNG = np.random.default_rng(11)
WEIGHTS = RNG.normal(size=(3, 8, 8)) / 4
TABLE = RNG.normal(size=(5000, 8))


def assert_passes_without_notes(report):
    assert (report["status"], report["notes"]) == (0, []), report["text"]


def get_searched_defect(directory, reference, candidate, inputs=None):
    """Returns the finding, after checking that only the search exposes it and that the saved input reproduces it."""
    saved_path = directory / "saved.npz"
    assert run_diff(directory, reference, candidate, inputs, "--no-search")["status"] == 0
    finding = get_single_defect(run_diff(directory, reference, candidate, inputs, "--save-inputs", saved_path))
    assert_has_diagnostic(finding["diagnostics"], "needs_searched_input")
    repeated = get_single_defect(run_diff(directory, reference, candidate, None, "--inputs", saved_path, "--no-search"))
    assert (repeated["nodes"], repeated["damage"]) == (finding["nodes"], pytest.approx(finding["damage"]))
    return finding


def build_two_layers(add_activation, has_bias=False):
    builder = Builder()
    x = builder.MatMul(builder.input("x", [4, 8]), WEIGHTS[0], name="first")
    if has_bias:
        x = builder.Add(x, WEIGHTS[2][0])
    return builder.model(y=builder.MatMul(add_activation(builder, x), WEIGHTS[1], name="second"))


def add_relu(builder, x):
    return builder.Relu(x, name="activation")


def add_relu6(builder, x):
    return builder.Clip(x, 0.0, 6.0, name="activation")


def add_norm(builder, x, epsilon=None):
    norm = builder.ReduceL2(x, [-1])
    return builder.Div(x, norm if epsilon is None else builder.Add(norm, epsilon), name="divide")


def test_relu_for_relu6_is_defect(tmp_path):
    finding = get_searched_defect(tmp_path, build_two_layers(add_relu6), build_two_layers(add_relu))
    assert finding["nodes"][0] == "activation"


def test_equivalent_and_unreachable_clamps_pass(tmp_path):
    split_clamp = build_two_layers(lambda builder, x: builder.Min(builder.Relu(x), 6.0))
    assert_passes_without_notes(run_diff(tmp_path, build_two_layers(add_relu6), split_clamp))
    reference = build_two_layers(lambda builder, x: add_relu6(builder, builder.Tanh(x)))
    candidate = build_two_layers(lambda builder, x: add_relu(builder, builder.Tanh(x)))
    assert_passes_without_notes(run_diff(tmp_path, reference, candidate))


@pytest.mark.parametrize("has_bias", [False, True])
def test_removed_epsilon_is_defect_or_note(tmp_path, has_bias):
    reference = build_two_layers(lambda builder, x: add_norm(builder, x, 1e-9), has_bias)
    candidate = build_two_layers(add_norm, has_bias)
    if not has_bias:
        assert "divide" in get_searched_defect(tmp_path, reference, candidate)["nodes"]
        return
    report = run_diff(tmp_path, reference, candidate)
    assert report["status"] == 0
    assert_has_diagnostic(report["diagnostics"]["notes"], "unexposed_difference", node="divide", condition="zeros")


def build_attention(window=None, is_inclusive=False, table=TABLE, dtype=np.float32, mask_value=-1e9, offset=0.0):
    builder = Builder(dtype)
    ids = builder.input("input_ids", ["batch", "sequence"], np.int64)
    is_real = builder.cast(builder.input("attention_mask", ["batch", "sequence"], np.int64), bool)
    x = builder.Gather(table, ids, name="embed")
    positions = builder.Range(0, builder.Gather(builder.Shape(ids), 1), 1)
    distances = builder.Sub(builder.Unsqueeze(positions, [1]), positions)
    is_visible = builder.And(builder.GreaterOrEqual(distances, 0), builder.Unsqueeze(is_real, [1]))
    if window is not None:
        compare = builder.LessOrEqual if is_inclusive else builder.Less
        is_visible = builder.And(is_visible, compare(distances, window, name="window"))
    scores = builder.MatMul(builder.MatMul(x, WEIGHTS[0] / 4), builder.Transpose(x, perm=[0, 2, 1]))
    scores = builder.Add(builder.Add(scores, offset), builder.Where(is_visible, 0.0, mask_value), name="add_mask")
    return builder.model(y=builder.MatMul(builder.Softmax(scores), x))


@pytest.mark.parametrize("changes", [{}, {"window": 40, "is_inclusive": True}])
def test_wrong_sliding_window_is_defect(tmp_path, changes):
    finding = get_searched_defect(tmp_path, build_attention(window=40), build_attention(**changes))
    assert_has_diagnostic(finding["diagnostics"], "needs_searched_input", input="an input of length 53")


def test_equivalent_sliding_window_passes(tmp_path):
    assert_passes_without_notes(run_diff(tmp_path, build_attention(40), build_attention(39, is_inclusive=True)))


def test_window_beyond_search_limit_is_note(tmp_path):
    report = run_diff(tmp_path, build_attention(window=32768), build_attention())
    assert report["status"] == 0
    assert_has_diagnostic(report["diagnostics"]["notes"], "length_not_searched", length=32768)


def test_wrong_embedding_row_is_defect_and_padding_rows_pass(tmp_path):
    table = TABLE.copy()
    table[3210] = 0
    finding = get_searched_defect(tmp_path, build_attention(), build_attention(table=table))
    assert (finding["cause"], finding["nodes"][0]) == ("weights", "embed")
    padded_table = np.pad(TABLE, [(0, 24), (0, 0)])
    assert_passes_without_notes(run_diff(tmp_path, build_attention(), build_attention(table=padded_table)))


def test_mask_overflow_under_left_padding_is_precision(tmp_path):
    options = {"mask_value": -65504.0, "offset": -25.0}
    report = run_diff(tmp_path, build_attention(**options), build_attention(dtype=np.float16, **options))
    finding = get_single_finding(report, "precision")
    assert finding["nodes"][0] == "add_mask"
    assert_has_diagnostic(finding["diagnostics"], "needs_searched_input", input="an input with padding on the left")


def build_remainder(truncates):
    builder = Builder()
    x = builder.input("x", [4, 8], np.int64)
    return builder.model(y=builder.cast(builder.Mod(x, 4, fmod=int(truncates), name="remainder"), np.float32))


def test_truncating_remainder_is_defect(tmp_path):
    assert get_searched_defect(tmp_path, build_remainder(False), build_remainder(True))["nodes"][0] == "remainder"


def build_mean(frozen_length=None):
    builder = Builder()
    x = builder.MatMul(builder.input("x", ["batch", "sequence", 8]), WEIGHTS[0])
    length = frozen_length or builder.cast(builder.Gather(builder.Shape(x), 1), np.float32)
    return builder.model(y=builder.Div(builder.ReduceSum(x, [1]), length, name="divide"))


def test_constant_frozen_at_given_length_is_defect(tmp_path):
    inputs = {"x": RNG.normal(size=(1, 12, 8)).astype(np.float32)}
    assert get_searched_defect(tmp_path, build_mean(), build_mean(12.0), inputs)["nodes"][0] == "divide"


def build_conditional(else_operator):
    def build_branch(op_type):
        output = helper.make_tensor_value_info(op_type, TensorProto.FLOAT, None)
        return helper.make_graph([helper.make_node(op_type, ["x"], [op_type], op_type)], op_type, [], [output])

    builder = Builder()
    builder.input("x", [4, 8])
    flag = builder.input("flag", [], bool)
    return builder.model(y=builder.If(flag, then_branch=build_branch("Exp"), else_branch=build_branch(else_operator)))


def test_fault_in_other_branch_is_defect(tmp_path):
    inputs = {"x": RNG.normal(size=(4, 8)).astype(np.float32), "flag": np.array(True)}
    reference = build_conditional("Tanh")
    assert get_searched_defect(tmp_path, reference, build_conditional("Sigmoid"), inputs)["nodes"][0] == "Sigmoid"
    assert_passes_without_notes(run_diff(tmp_path, reference, reference, inputs))


def test_input_of_one_model_is_note(tmp_path):
    candidate = build_two_layers(lambda builder, x: builder.Add(add_relu(builder, x), builder.input("state", [4, 8])))
    report = run_diff(tmp_path, build_two_layers(add_relu), candidate)
    assert (report["status"], list_codes(report["diagnostics"]["notes"])) == (0, ["unmatched_inputs"])
    assert_has_diagnostic(report["diagnostics"]["notes"], "unmatched_inputs", inputs=["state"])


def test_reproducer_and_suite_use_search(tmp_path):
    reference = save_model(tmp_path, "reference.onnx", build_two_layers(add_relu6))
    candidate = save_model(tmp_path, "candidate.onnx", build_two_layers(add_relu))
    assert run_tensorblame("diff", reference, candidate, "--repro", tmp_path / "repro").returncode == 1
    inputs_path = tmp_path / "repro/finding-1/model_inputs.npz"
    get_single_defect(run_for_report(tmp_path, "diff", reference, candidate, "--inputs", inputs_path, "--no-search"))

    manifest = tmp_path / "manifest.json"
    manifest.write_text(json.dumps([{"reference": reference.name, "candidate": candidate.name}]))
    arguments = ("suite", manifest, "--store", tmp_path / "store")
    assert run_tensorblame(*arguments).returncode == 1
    assert run_tensorblame(*arguments, "--no-search").returncode == 0
    for no_search, options in [(True, ()), (False, ("--no-search",))]:
        entry = {"reference": reference.name, "candidate": candidate.name, "no_search": no_search}
        manifest.write_text(json.dumps([entry]))
        assert run_tensorblame(*arguments, *options).returncode == (0 if no_search else 1)
