"""User-supplied inputs, generated inputs, and input matching between two models."""

import numpy as np
import pytest
from onnx import numpy_helper, parser
from support.harness import run_diff, run_model, run_tensorblame, save_model, write_input_arguments

HEADER = '<ir_version: 10, opset_import: ["": 18]>'
FORMULAS = {"odd": "2*T + 1", "past_and_one": "past_sequence_length + 1"}  # the parser accepts only identifiers


def build_model(inputs, body="", **tables):
    """The output is `y`, or the inputs if `body` is empty. `tables` maps initializer names to row counts."""
    model = parser.parse_model(f"{HEADER} g ({inputs}) => ({'float[] y' if body else inputs}) {{ {body} }}")
    for axis in (axis for value in model.graph.input for axis in value.type.tensor_type.shape.dim):
        if axis.dim_param in FORMULAS:
            axis.dim_param = FORMULAS[axis.dim_param]
    for name, rows in tables.items():
        table = np.random.default_rng(rows).standard_normal((rows, 4), np.float32)
        model.graph.initializer.append(numpy_helper.from_array(table, name))
    return model


def get_runtime_inputs(directory, inputs, body="", *options, user_inputs=None, **tables):
    """Returns the input tensors that `run` passes to the model, by name."""
    model = build_model(inputs, body, **tables)
    if body:
        model.graph.output.extend(model.graph.input)
    return run_model(directory, model, user_inputs, *options)


def get_samples(report):
    return [{input_entry["name"]: input_entry for input_entry in sample["inputs"]} for sample in report["samples"]]


def get_sample_shapes(directory, inputs):
    report = run_diff(directory, build_model(inputs), build_model(inputs))
    return [[entry["shape"] for entry in sample.values()] for sample in get_samples(report)]


def test_user_inputs_are_converted_to_declared_types(tmp_path):
    user_inputs = {"n": np.array([1, -2], np.int32), "x": np.array([0.1, 1e300]), "flag": np.array([0.0, 1.0])}
    values = get_runtime_inputs(tmp_path, "float[2] x, int64[2] n, bool[2] flag", user_inputs=user_inputs)
    np.testing.assert_array_equal(values["x"], np.array([0.1, np.finfo(np.float32).max], np.float32), strict=True)
    np.testing.assert_array_equal(values["n"], np.array([1, -2], np.int64), strict=True)
    np.testing.assert_array_equal(values["flag"], np.array([False, True]), strict=True)


def test_unnamed_tensors_match_by_shape_type_and_order(tmp_path):
    np.savez(tmp_path / "given.npz", np.full(2, 1), np.full(3, 2.0), np.full(2, 3.0), np.full(2, 4.0))
    values = get_runtime_inputs(
        tmp_path, "float[2] a, float[2] b, float[3] c, int64[2] d", "", "--inputs", tmp_path / "given.npz"
    )
    assert {name: array[0] for name, array in values.items()} == {"a": 3, "b": 4, "c": 2, "d": 1}


def test_unmatched_file_name_matches_by_input_role(tmp_path):
    (directory := tmp_path / "given").mkdir()
    np.save(directory / "mask.npy", [[1, 0]])
    np.save(directory / "tokens.npy", [[7, 8]])
    values = get_runtime_inputs(
        tmp_path, "int64[1, 2] input_ids, int64[1, 2] attention_mask", "", "--inputs", directory
    )
    assert values["input_ids"].tolist() == [[7, 8]]


def test_generated_inputs_are_consistent_with_user_inputs(tmp_path):
    np.save(tmp_path / "prompt.npy", np.full((3, 7), 5))
    values = get_runtime_inputs(
        tmp_path, "int64[?, ?] input_ids, int64[?, ?] attention_mask", "", "--inputs", tmp_path / "prompt.npy"
    )
    assert values["input_ids"].tolist() == [[5] * 7] * 3
    assert values["attention_mask"].tolist() == [[1] * 7] * 3


SIGNATURE_MESSAGE = "model.onnx takes ids: int32 [batch, 2]"


@pytest.mark.parametrize(
    ("user_inputs", "options", "message"),
    [
        ({"idz": np.zeros((1, 2))}, [], SIGNATURE_MESSAGE),
        ({"ids": np.zeros((1, 3))}, [], SIGNATURE_MESSAGE),
        ({"arr_0": np.zeros(2)}, [], SIGNATURE_MESSAGE),
        ({"ids": np.array([[1, 2**31]])}, [], "contains 2147483648"),
        ({"ids": np.array([[1, 0.5]])}, [], "contains 0.5"),
        ({"ids": np.array([[1, np.nan]])}, [], "contains nan"),
        ({}, ["--shape", "ids=1x3"], SIGNATURE_MESSAGE),
        ({}, ["--shape", "length=3"], SIGNATURE_MESSAGE),
        ({}, ["--shape", "batch=3x3"], "one size"),
        ({}, ["--shape", "batch=9000000000"], "exceeds the limit"),
    ],
)
def test_incompatible_inputs_are_rejected(tmp_path, user_inputs, options, message):
    model = save_model(tmp_path, "model.onnx", build_model("int32[batch, 2] ids"))
    process_result = run_tensorblame(
        "run", model, *write_input_arguments(tmp_path, user_inputs), *options, "-o", tmp_path / "out.npz"
    )
    assert process_result.returncode == 2
    assert message in process_result.stderr


def test_generated_values_are_determined_by_seed(tmp_path):
    first, repeated, other = (
        get_runtime_inputs(tmp_path, "float[9999] x, float[9999] z", "", "--seed", seed) for seed in (1, 1, 2)
    )
    assert first["x"].tolist() == repeated["x"].tolist()
    assert abs(np.corrcoef([first["x"], first["z"], other["x"], other["z"]]) - np.eye(4)).max() < 0.05
    assert (first["x"].mean(), first["x"].std()) == pytest.approx((0, 1), abs=0.05)


GATHER_CASES = {
    "plain": "y = Gather(small, x)",
    "smallest of two": "a = Gather(large, x) b = Gather(small, x) y = Add(a, b)",
    "moved and cast": "t = Transpose(x) c = Cast<to = 6>(t) y = Gather(small, c)",
    "table behind a cast": "h = Cast<to = 10>(small) g = Gather(h, x) y = Cast<to = 1>(g)",
    "in a subgraph": """c = Constant<value = bool {1}>()
        y = If(c) <then_branch = t () => (float[] r) { r = Gather(small, x) },
                   else_branch = e () => (float[] r) { r = Gather(large, x) }>""",
}


@pytest.mark.parametrize("case", GATHER_CASES)
def test_token_ids_cover_embedding_table(tmp_path, case):
    assert set(get_runtime_inputs(tmp_path, "int64[4, 50] x", GATHER_CASES[case], small=7, large=500)["x"].flat) == set(
        range(7)
    )


@pytest.mark.parametrize(
    ("inputs", "body", "expected"),
    [
        ("bool[1, 4] mask", "", [1, 1, 1, 1]),
        ("bool[1, 4] key_padding_mask", "", [0, 0, 0, 0]),
        ("float[1, 4] mask, float[1, 4] x", "y = Mul(x, mask)", [1, 1, 1, 1]),
        ("float[1, 4] mask, float[4, 1] x", "t = Transpose(mask) y = Add(x, t)", [0, 0, 0, 0]),
        ("int64[1, 4] position_ids", "", [0, 1, 2, 3]),
        ("int64[1, 4] position_ids", "y = Gather(table, position_ids)", [0, 1, 2, 2]),
        ("int64[1, 1] position_ids, float[1, 2, past, 8] past_key", "", [5]),
        ("int64[1, 4] token_type_ids", "y = Gather(table, token_type_ids)", [0, 0, 1, 1]),
        ("int32[B] lengths, float[B, T, 8] x", "", [16]),
        ("bool[1] use_cache_branch, int64[B, S] input_ids, float[B, 2, P, 8] past_key", "", [0]),
        ("bool[1] use_cache_branch, int64[B, 1] input_ids, float[B, 2, P, 8] past_key", "", [1]),
    ],
)
def test_generated_values_match_input_role(tmp_path, inputs, body, expected):
    values = get_runtime_inputs(tmp_path, inputs, body, table=3)
    values.pop("y", None)
    assert next(iter(values.values())).ravel().tolist() == expected


DECODER_INPUTS = """int64[batch, sequence_length] input_ids, int64[batch, past_and_one] attention_mask,
    float[batch, 2, past_sequence_length, 8] "past_key_values.0.key" """


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ("float[1, 8] x", [[[1, 8]]]),
        ("float[N, C, H, W] x", [[[1, 3, 224, 224]], [[2, 3, 224, 224]], [[1, 3, 99, 131]]]),
        ("float[1, ?, ?, 3] x", [[[1, 224, 224, 3]], [[1, 99, 131, 3]]]),
        ("float[1, 4, h, w] latent", [[[1, 4, 32, 32]]]),
        ("float[B, T] input_values, int64[B, ?] attention_mask", [[[1, 16000]] * 2, [[2, 12000]] * 2]),
        ("float[seq, batch, 8] x, float[1, ?, 4] h0", [[[16, 1, 8], [1, 1, 4]], [[23, 2, 8], [1, 2, 4]]]),
        ("float[1, odd, 2] a, float[1, T, 2] b", [[[1, 33, 2], [1, 16, 2]], [[1, 47, 2], [1, 23, 2]]]),
        (DECODER_INPUTS, [[[1, 16], [1, 16], [1, 2, 0, 8]], [[2, 23], [2, 30], [2, 2, 7, 8]]]),
        ("int64[1, 1] input_ids, int64[1, 64] mask, float[1, 2, P, 8] past", [[[1, 1], [1, 64], [1, 2, 63, 8]]] * 2),
        (
            "int64[B, S] input_ids, int64[B, ?] attention_mask, int64[B, T] decoder_input_ids",
            [[[1, 20], [1, 20], [1, 16]], [[2, 13], [2, 13], [2, 23]]],
        ),
    ],
)
def test_dynamic_sizes_are_resolved(tmp_path, inputs, expected):
    assert get_sample_shapes(tmp_path, inputs) == expected


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("input_ids=3x40", [(3, 40), (3, 40), (3, 2, 0, 8)]),
        ("past_sequence_length=9", [(1, 16), (1, 25), (1, 2, 9, 8)]),
    ],
)
def test_shape_option_overrides_sizes(tmp_path, option, expected):
    assert [
        array.shape for array in get_runtime_inputs(tmp_path, DECODER_INPUTS, "", "--shape", option).values()
    ] == expected


def test_sequence_length_is_bounded_by_position_table(tmp_path):
    body = """zero = Constant<value_int = 0>() one = Constant<value_int = 1>()
        shape = Shape(ids) length = Gather(shape, one) positions = Range(zero, length, one)
        a = Gather(words, ids) b = Gather(places, positions) y = Add(a, b)"""
    assert get_runtime_inputs(tmp_path, "int64[B, S] ids", body, words=6, places=10)["ids"].shape == (1, 8)


def test_second_sample_exposes_missing_mask(tmp_path):
    inputs = "float[B, S] x, int64[B, S] attention_mask"
    masked = build_model(inputs, "m = Cast<to = 1>(attention_mask) e = Exp(x) p = Mul(e, m) y = ReduceSum(p)")
    report = run_diff(tmp_path, masked, build_model(inputs, "e = Exp(x) y = ReduceSum(e)"))
    assert report["verdict"] == "defect"
    assert report["findings"][0]["sample"] == 1


def test_odd_image_size_exposes_wrong_ceil_mode(tmp_path):
    pool = "p = MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = {}> (x) y = GlobalAveragePool (p)"
    report = run_diff(tmp_path, *(build_model("float[1, 3, H, W] x", pool.format(mode)) for mode in (0, 1)))
    assert [(finding["op_type"], finding["sample"]) for finding in report["findings"]] == [("MaxPool", 1)]


def test_inputs_match_by_shape_and_receive_equal_values(tmp_path):
    reference = build_model("float[N, 4] x, int64[N] ids", "g = Gather(table, ids) y = Sub(g, x)", table=9)
    candidate = build_model(
        "int32[5] arg0, float16[5, 4] arg1", "f = Cast<to = 1>(arg1) g = Gather(table, arg0) y = Sub(g, f)", table=9
    )
    report = run_diff(tmp_path, reference, candidate)
    assert report["verdict"] == "identical"
    assert [sample["x"]["shape"] for sample in get_samples(report)] == [[5, 4]]


@pytest.mark.parametrize(
    ("reference_input", "candidate_input", "perm"),
    [
        ("float[1, 3, 5, 5] x", "float[1, 5, 5, 3] image", "0, 3, 1, 2"),
        ("float[N, H, W, 3] x", "float[N, 3, H, W] x", "0, 2, 3, 1"),
        ("float[N, 8, T] x", "float[N, T, 8] x", "0, 2, 1"),
        ("float[N, 4, 4, 4] x", "float[N, 4, 4, 4] x", "0, 1, 2, 3"),
    ],
)
def test_inputs_match_across_layouts(tmp_path, reference_input, candidate_input, perm):
    candidate = build_model(
        candidate_input, f"t = Transpose<perm = [{perm}]>({candidate_input.split()[-1]}) y = Abs(t)"
    )
    report = run_diff(tmp_path, build_model(reference_input, "y = Abs(x)"), candidate)
    assert report["verdict"] == "identical"
    assert ("transposed" in get_samples(report)[0]["x"]["source"]) == (reference_input != candidate_input)


def test_unmatched_input_receives_neutral_values(tmp_path):
    reference = build_model(
        "float[B, S] x, int64[B, S] attention_mask", "m = Cast<to = 1>(attention_mask) y = Mul(x, m)"
    )
    candidate = build_model(
        "float[B, S] x, int64[B, S] token_type_ids", "t = Cast<to = 1>(token_type_ids) y = Add(x, t)"
    )
    report = run_diff(tmp_path, reference, candidate)
    assert report["verdict"] == "identical"
    assert "candidate.onnx only" in get_samples(report)[1]["token_type_ids"]["source"]


@pytest.mark.parametrize("name", ["x", "other"])
def test_unmatchable_inputs_are_rejected(tmp_path, name):
    reference = save_model(tmp_path, "a.onnx", build_model("float[1, 3] x", "y = Neg(x)"))
    candidate = save_model(tmp_path, "b.onnx", build_model(f"float[3, 1] {name}", f"y = Neg({name})"))
    process_result = run_tensorblame("diff", reference, candidate)
    assert process_result.returncode == 2
    assert f"b.onnx takes {name}: float32 [3, 1]" in process_result.stderr
