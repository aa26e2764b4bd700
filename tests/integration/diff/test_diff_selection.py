"""The `diff` options --pair, --at, --from, --to and --mask, tolerance gates, and output matching."""

import numpy as np
import pytest
from support.assertions import DiagnosticPattern, assert_has_diagnostic
from support.harness import run_diff, run_model, run_tensorblame, save_model
from support.networks import IMAGE, TOKENS, Builder, build_convnet, build_transformer


def test_pair_option_reports_declared_precision_statistics(tmp_path):
    reference, candidate = build_transformer(), build_transformer(decomposed=True, dtype=np.float16)
    expected = run_model(tmp_path, reference, TOKENS, "--all")["layer1:0"].astype(float)
    actual = run_model(tmp_path, candidate, TOKENS, "--all")["w/layer1:0"].astype(float)
    (tensor,) = run_diff(tmp_path, reference, candidate, TOKENS, "--pair", "layer1:0=w/layer1:0")["tensors"]
    assert tensor["max_abs_diff"] == pytest.approx(np.abs(expected - actual).max())
    assert tensor["pcc"] == pytest.approx(np.corrcoef(expected.ravel(), actual.ravel())[0, 1])


def test_at_option_matches_operator_present_only_in_reference(tmp_path):
    candidate = build_transformer(decomposed=True, faults=[("axis", 1)])
    tensors = run_diff(tmp_path, build_transformer(), candidate, TOKENS, "--at", "LayerNormalization")["tensors"]
    assert [tensor["reference_name"] for tensor in tensors] == ["norm0:0", "norm1:0", "norm2:0"]
    assert [tensor["relative_error"] > 0.01 for tensor in tensors] == [False, False, True]


@pytest.mark.parametrize(
    ("options", "status"),
    [
        (("--to", "layer0"), 0),
        (("--to", "layer1:0"), 1),
        (("--from", "layer1:0"), 0),
        (("--from", "layer0:0=w/layer0:0", "--to", "w/attended1:0"), 1),
    ],
)
def test_from_and_to_options_restrict_comparison(tmp_path, options, status):
    report = run_diff(
        tmp_path, build_transformer(), build_transformer(decomposed=True, faults=[("axis", 1)]), TOKENS, *options
    )
    assert report["status"] == status, report["text"]


@pytest.mark.parametrize(("faults", "expected_nodes"), [((), []), ([("pads", 4)], [["conv4"]])])
def test_submodel_is_compared_with_full_model(tmp_path, faults, expected_nodes):
    chunk = build_convnet(folded=True, first_layer=2, layers=5, faults=faults)
    chunk.graph.node[-1].input[0] = "f/relu4:0"
    report = run_diff(tmp_path, build_convnet(), chunk, IMAGE, "--from", "relu1:0", "--to", "relu4:0=y")
    assert [finding["nodes"] for finding in report["findings"]] == expected_nodes
    assert report["status"] == len(expected_nodes)


@pytest.mark.parametrize(
    "option", [("--pair", "nothing"), ("--from", "relu1=nothing"), ("--at", "nothing"), ("--mask", "nothing")]
)
def test_unknown_name_is_usage_error(tmp_path, option):
    path = save_model(tmp_path, "model.onnx", build_convnet())
    process_result = run_tensorblame("diff", path, path, *option)
    assert process_result.returncode == 2
    assert "nothing" in process_result.stderr


@pytest.mark.parametrize(
    ("gate", "status"),
    [(("--atol", "1e-6"), 1), (("--atol", "0.5"), 0), (("--min-pcc", "0.9999999999"), 1), (("--min-pcc", "0.99"), 0)],
)
def test_gate_changes_exit_status_but_not_verdict(tmp_path, gate, status):
    report = run_diff(tmp_path, build_transformer(), build_transformer(dtype=np.float16), TOKENS, *gate)
    assert (report["verdict"], report["status"]) == ("rounding", status)


def test_classification_scores_match_numpy(tmp_path):
    reference, candidate = build_transformer(), build_transformer(faults=[("axis", 2)])
    expected, actual = (
        run_model(tmp_path, model, TOKENS)["logits"][0].astype(float) for model in (reference, candidate)
    )
    log_p, log_q = (x - np.log(np.exp(x).sum(-1, keepdims=True)) for x in (expected, actual))
    centred, other = (x - x.mean(-1, keepdims=True) for x in (expected, actual))
    scores = run_diff(tmp_path, reference, candidate, TOKENS)["outputs"][0]["scores"]
    assert scores["top1"] == pytest.approx((expected.argmax(-1) == actual.argmax(-1)).mean())
    assert scores["kl_divergence"] == pytest.approx((np.exp(log_p) * (log_p - log_q)).sum(-1).mean())
    assert scores["centred_error"] == pytest.approx(np.linalg.norm(centred - other) / np.linalg.norm(centred))


def build_multi_output_model(**outputs):
    builder = Builder()
    x = builder.input("x", [4, 8])
    factories = {
        "wide": lambda: builder.Exp(x),
        "narrow": lambda: builder.ReduceMax(x, [1]),
        "other": lambda: builder.Sin(x),
    }
    return builder.model(**{name: factories[kind]() for name, kind in outputs.items()})


@pytest.mark.parametrize(
    ("outputs", "verdict"),
    [
        ({"b": "narrow", "a": "wide"}, "identical"),
        ({"first": "narrow", "second": "wide"}, "identical"),
        ({"a": "wide"}, "inconclusive"),
        ({"a": "other", "b": "narrow"}, "defect"),
    ],
)
def test_outputs_match_by_name_then_shape(tmp_path, outputs, verdict):
    assert (
        run_diff(tmp_path, build_multi_output_model(a="wide", b="narrow"), build_multi_output_model(**outputs))[
            "verdict"
        ]
        == verdict
    )


def test_swapped_outputs_of_equal_shape_are_inconclusive(tmp_path):
    reference, swapped = (
        build_multi_output_model(a="wide", b="other"),
        build_multi_output_model(start="other", end="wide"),
    )
    report = run_diff(tmp_path, reference, swapped)
    assert report["verdict"] == "inconclusive"
    assert_has_diagnostic(report["diagnostics"]["unchecked"][0], "swapped_outputs")
    assert run_diff(tmp_path, reference, swapped, None, "--to", "a=end", "--to", "b=start")["verdict"] == "identical"
    assert run_diff(tmp_path, reference, build_multi_output_model(b="other", a="wide"))["verdict"] == "identical"


def test_second_sample_exposes_padding_fault(tmp_path):
    def build_model(masked):
        builder = Builder()
        ids, mask = (builder.input(name, ["batch", "sequence"], np.int64) for name in ("input_ids", "attention_mask"))
        x = builder.Gather(np.random.default_rng(0).normal(size=(40, 16)), ids)
        if masked:
            x = builder.Mul(x, builder.Unsqueeze(builder.cast(mask, np.float32), [2]))
        return builder.model(y=builder.MatMul(builder.ReduceSum(x, [1], keepdims=0, name="pool"), np.eye(16)[::-1]))

    report = run_diff(tmp_path, build_model(True), build_model(False))
    assert [(finding["nodes"][0], finding["sample"]) for finding in report["findings"]] == [("pool", 1)]


def build_padded_model(fill_value, slope=1.0):
    builder = Builder()
    x, mask = builder.input("x", [2, 4, 8]), builder.input("mask", [2, 4], np.int64)
    is_valid = builder.Unsqueeze(builder.cast(mask, bool), builder.constant([2], np.int64))
    return builder.model(
        y=builder.Where(is_valid, builder.Mul(builder.Tanh(x), slope, name="slope"), fill_value, name="fill"),
        pooled=builder.Sin(builder.Flatten(x)),
    )


def test_mask_option_excludes_only_padded_positions(tmp_path):
    x = np.random.default_rng(0).normal(size=(2, 4, 8)).astype(np.float32)
    inputs = {"x": x, "mask": np.array([[1, 1, 1, 1], [1, 1, 0, 0]])}
    assert run_diff(tmp_path, build_padded_model(0.0), build_padded_model(7.0), inputs)["verdict"] == "defect"

    report = run_diff(tmp_path, build_padded_model(0.0), build_padded_model(7.0), inputs, "--mask", "mask")
    assert report["verdict"] == "identical", report["text"]
    assert [output["count"] for output in report["outputs"]] == [6 * 8, x.size]
    assert_has_diagnostic(
        report["diagnostics"]["notes"], "mask_applied", output="y", retained_count=6, position_count=8
    )

    report = run_diff(tmp_path, build_padded_model(0.0), build_padded_model(7.0, slope=1.5), inputs, "--mask", "mask")
    assert [finding["nodes"][0] for finding in report["findings"]] == ["slope"]
    assert report["outputs"][0]["relative_error"] == pytest.approx(0.5)


def test_mask_option_ignores_output_with_other_axes(tmp_path):
    def build_sequence_first_model(fill_value):
        builder = Builder()
        x, mask = builder.input("x", [2, 4, 8]), builder.input("mask", [2, 4], np.int64)
        return builder.model(
            y=builder.Transpose(
                builder.Where(builder.Unsqueeze(builder.cast(mask, bool), [2]), x, fill_value), perm=[1, 0, 2]
            )
        )

    inputs = {"mask": np.array([[1, 1, 1, 1], [1, 1, 0, 0]])}
    report = run_diff(
        tmp_path, build_sequence_first_model(0.0), build_sequence_first_model(7.0), inputs, "--mask", "mask"
    )
    assert report["verdict"] == "defect"
    assert report["diagnostics"]["notes"] == [DiagnosticPattern("mask_has_no_effect", output="y")]


def test_wrong_output_is_replaced_when_outputs_are_permuted(tmp_path):
    """The rounding error is estimated with the faulty output replaced, so replacing another one would inflate it."""

    def build_model(output_names, *, is_faulty):
        builder = Builder()
        x = builder.input("x", [4, 8])
        first, second = builder.Tanh(x, name="tanh"), builder.Sigmoid(x, name="sigmoid")
        values = {"a": second if is_faulty else first, "b": builder.Add(first, second)}
        return builder.model(**{name: values[name] for name in output_names})

    report = run_diff(tmp_path, build_model("ab", is_faulty=False), build_model("ba", is_faulty=True))
    assert report["verdict"] == "defect"
    assert report["unchecked"] == []
    assert max(output["rounding_floor"] for output in report["outputs"]) < 1e-5
