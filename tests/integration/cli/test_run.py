"""`run`: output types, intermediate tensors and input sources."""

import numpy as np
from support.harness import run_model, run_tensorblame, save_model, snapshot_directory
from support.models import UNARY_INPUT, build_fp16_model, build_unary_model, parse_graph


def test_run_writes_declared_types_or_float64(tmp_path):
    declared, exact = (
        run_model(tmp_path, build_fp16_model(), {"x": UNARY_INPUT}, *mode)["y"] for mode in ([], ["--exact"])
    )
    x_fp16, x_fp64 = UNARY_INPUT.astype(np.float16), UNARY_INPUT.astype(np.float64)
    np.testing.assert_array_equal(declared, np.exp(x_fp16.astype(np.float64)).astype(np.float16) + x_fp16, strict=True)
    np.testing.assert_allclose(exact, np.exp(x_fp64) + x_fp64, rtol=1e-13, strict=True)


def test_run_all_includes_intermediate_tensors(tmp_path):
    assert list(run_model(tmp_path, build_fp16_model(), {"x": UNARY_INPUT})) == ["y"]
    trace = run_model(tmp_path, build_fp16_model(), {"x": UNARY_INPUT}, "--all")
    assert list(trace) == ["h", "t", "y"]
    np.testing.assert_array_equal(trace["y"], trace["t"] + trace["h"])


def test_run_writes_each_sequence_element(tmp_path):
    model = parse_graph("(float[3, 4] x) => (seq(float[3, 4]) both) { t = Neg(x)  both = SequenceConstruct(x, t) }")
    trace = run_model(tmp_path, model, {"x": UNARY_INPUT}, "--all")
    assert list(trace) == ["t", "both.0", "both.1"]
    np.testing.assert_array_equal(trace["both.1"], -UNARY_INPUT)


def test_run_accepts_named_files_and_directories(work_directory):
    (work_directory / "lr=1").mkdir()
    np.save(work_directory / "lr=1/x.npy", UNARY_INPUT)
    np.save(work_directory / "other.npy", UNARY_INPUT)
    for inputs in ("x.npy", "x=other.npy", "lr=1", "lr=1/x.npy", "x=lr=1/x.npy"):
        y = run_model(work_directory, build_unary_model(), {}, "--inputs", inputs)["y"]
        np.testing.assert_allclose(y, np.exp(UNARY_INPUT) + UNARY_INPUT, atol=1e-6)


def test_run_generates_inputs_from_shape_and_seed(tmp_path):
    first, repeated, other = (
        run_model(tmp_path, build_unary_model(), {}, "--shape", "x=5x4", "--seed", seed)["y"] for seed in (1, 1, 2)
    )
    assert first.shape == (5, 4)
    np.testing.assert_array_equal(repeated, first)
    assert other.tolist() != first.tolist()


def test_unsupported_operator_exits_3_and_preserves_output(work_directory):
    save_model(work_directory, "b.onnx", build_unary_model("acme.Warp"))
    (work_directory / "out.npz").write_text("old")
    before = snapshot_directory(work_directory)
    process_result = run_tensorblame("run", "b.onnx", "-o", "out.npz")
    assert process_result.returncode == 3
    assert "Warp" in process_result.stderr
    assert snapshot_directory(work_directory) == before
