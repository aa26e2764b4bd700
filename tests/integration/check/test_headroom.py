"""Float16 headroom reporting and float16 accumulation."""

import numpy as np
import pytest
from support.assertions import assert_has_diagnostic
from support.harness import run_for_report, run_model, save_model
from support.networks import Builder

FLOAT16_MAX = 65504


def run_check(directory, model, x, *options):
    return run_for_report(
        directory, "check", save_model(directory, "model.onnx", model), *options, inputs={"x": np.float32(x)}
    )


def index_headroom(report):
    return {(entry["node"], entry["inner"]): entry for entry in report["headroom"]}


def test_headroom_is_measured_after_overflow(tmp_path):
    builder = Builder(np.float16)
    x = builder.Mul(builder.Mul(builder.input("x", [2]), 1000.0, name="up"), 1e-3, name="down")
    report = run_check(tmp_path, builder.model(y=x), [100, 1e-3])
    entries = index_headroom(report)
    assert report["verdict"] == "precision"
    assert report["checked_nodes"] == 4
    assert report["headroom"][0]["node"] == "up"
    assert (entries["up", None]["largest"], entries["up", None]["overflowed"]) == (1e5, 1)
    assert entries["down", None]["headroom"] == pytest.approx(FLOAT16_MAX / 100, rel=0.01)
    assert "Closest to overflow" in report["text"]


def test_float32_has_no_headroom_table(tmp_path):
    builder = Builder()
    assert run_check(tmp_path, builder.model(y=builder.Exp(builder.input("x", [2]))), [1, 2])["headroom"] == []


def test_layer_norm_intermediate_overflow_is_note(tmp_path):
    builder = Builder(np.float16)
    model = builder.model(y=builder.LayerNormalization(builder.input("x", [1, 4]), np.ones(4), name="norm"))
    report = run_check(tmp_path, model, [[400, 0, 0, 0]])
    assert report["verdict"] == "rounding"
    assert index_headroom(report)["norm", "squares"]["largest"] == 300**2
    assert_has_diagnostic(
        report["diagnostics"]["notes"][0],
        "intermediate_overflow",
        intermediate="squares",
        op_type="LayerNormalization",
        node="norm",
    )


def test_attention_logit_maximum_is_reported(tmp_path):
    builder = Builder(np.float16)
    x = builder.input("x", [1, 1, 2, 4])
    report = run_check(
        tmp_path, builder.model(23, y=builder.Attention(x, x, x, name="attend")), [[[[100] * 4, [1] * 4]]]
    )
    assert index_headroom(report)["attend", "logits"]["largest"] == pytest.approx(4e4)


def matmul_with_fp16_accumulator(left, right):
    total = np.zeros((len(left), right.shape[1]), np.float16)
    for column, row in zip(np.float32(left).T, np.float32(right), strict=True):
        total = np.float16(total + np.outer(column, row))
    return total


@pytest.mark.parametrize(("rows", "depth", "columns", "size"), [(1, 1300, 5, 1), (13, 70, 250, 1), (7, 40, 19, 1e-3)])
def test_fp16_accumulation_rounds_after_each_term(tmp_path, rows, depth, columns, size):
    rng = np.random.default_rng(0)
    left, right = (np.float16(size * rng.normal(size=shape)) for shape in [(rows, depth), (depth, columns)])
    builder = Builder(np.float16)
    model = builder.model(y=builder.MatMul(builder.input("x", [rows, depth]), right))
    low_precision, high_precision = (
        run_model(tmp_path, model, {"x": np.float32(left)}, "--accumulate", accumulator)["y"]
        for accumulator in ("fp16", "fp32")
    )
    np.testing.assert_array_equal(low_precision, matmul_with_fp16_accumulator(left, right))
    assert low_precision.tolist() != high_precision.tolist()


@pytest.mark.parametrize("groups", [1, 2])
def test_partial_sum_overflow_requires_accumulate_option(tmp_path, groups):
    builder = Builder(np.float16)
    weight = np.tile([300.0, 300.0, -300.0, -299.0], (2, 2 // groups, 1))
    model = builder.model(y=builder.Conv(builder.input("x", [1, 2, 4]), weight, group=groups, name="sum"))
    x = np.full((1, 2, 4), 128)
    assert run_check(tmp_path, model, x)["verdict"] == "identical"
    report = run_check(tmp_path, model, x, "--accumulate", "fp16")
    assert (report["verdict"], report["findings"][0]["nodes"]) == ("precision", ["sum"])
    assert_has_diagnostic(report["findings"][0]["diagnostics"]["summary"], "overflow", dtype="float16")
