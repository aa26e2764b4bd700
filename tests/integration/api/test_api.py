"""Tests the Python package on in-memory arrays and models. The tests that need PyTorch are in tests/torch."""

import dataclasses
import json
import os
import signal
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import tensorblame
from support.harness import EXECUTABLE, ROOT, run_for_report, save_model
from support.networks import TOKENS, Builder, build_transformer
from tensorblame.testing import assert_same_model

REFERENCE = build_transformer()
CORRECT = build_transformer(decomposed=True, dtype=np.float16)
FAULTY = build_transformer(decomposed=True, faults=[("mask", 1)])
X = np.random.default_rng(0).normal(size=(4, 6)).astype(np.float32)


def build_subtraction_model():
    b = Builder()
    return b.model(y=b.Sub(b.input("a", [4, 6]), b.input("b", [4, 6]), name="minus"))


def find_untyped_keys(result, document):
    """Returns the keys of `document` that have no field in `result`."""
    if isinstance(document, list):
        return {key for pair in zip(result, document, strict=True) for key in find_untyped_keys(*pair)}
    if not isinstance(document, dict) or isinstance(result, dict):
        return set()
    names = {field.name.rstrip("_"): field.name for field in dataclasses.fields(result)}
    nested_keys = [
        find_untyped_keys(getattr(result, names[key]), value) for key, value in document.items() if key in names
    ]
    return set(document.keys() - names.keys()).union(*nested_keys)


def assert_all_keys_typed(result):
    assert find_untyped_keys(result, json.loads(result.json)) <= {
        "schema_version",
        "command",
        "profile",
        "profile_sample",
        "error_map",
        "neighbourhood",
    }


def test_diff_matches_command_line(tmp_path):
    paths = save_model(tmp_path, "reference.onnx", REFERENCE), save_model(tmp_path, "candidate.onnx", FAULTY)
    expected = run_for_report(tmp_path, "diff", *paths, inputs=TOKENS)
    report = tensorblame.diff(*paths, tmp_path / "inputs.npz")
    assert (report.verdict, report.passed, bool(report)) == ("defect", False, False)
    assert report.text == expected["text"]
    assert repr(report).startswith("defect")
    assert json.loads(report.json)["findings"] == expected["findings"]
    assert report.outputs[0].abs_diff_hist.counts == expected["outputs"][0]["abs_diff_hist"]["counts"]
    assert_all_keys_typed(report)


def test_finding_exposes_code_and_diagnostics():
    finding = tensorblame.diff(REFERENCE, FAULTY, TOKENS).findings[0]
    diagnostic = finding.diagnostics.summary[0]
    assert finding.code == diagnostic.code == "missing_mask"
    assert isinstance(diagnostic.fields, dict)


def test_in_memory_models_and_inputs_are_not_modified():
    before = FAULTY.SerializeToString(), TOKENS["ids"].copy()
    report = tensorblame.diff(REFERENCE, FAULTY, TOKENS, at="Softmax")
    assert report.findings[0].nodes[0] == "softmax1"
    assert (report.candidate.path, report.samples[0].inputs[0].source) == ("candidate.onnx", "<inputs>")
    assert report.tensors
    assert FAULTY.SerializeToString() == before[0]
    np.testing.assert_array_equal(TOKENS["ids"], before[1])


@pytest.mark.parametrize(
    "convert_layout",
    [
        lambda x: x,
        np.asfortranarray,
        lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x.astype(">f4"),
        lambda x: x.astype(np.float64),
        lambda x: np.rec.fromarrays([np.zeros(x.shape, np.uint8), x], names="pad,x")["x"],
        lambda x: x.tolist(),
    ],
)
def test_run_accepts_any_array_layout(convert_layout):
    ones = np.broadcast_to(np.float32(1), X.shape)
    for inputs in ({"b": ones, "a": convert_layout(X)}, (convert_layout(X), ones)):
        np.testing.assert_array_equal(tensorblame.run(build_subtraction_model(), inputs)["y"], X - 1)


def test_in_place_rounding_does_not_modify_input_array():
    b = Builder(np.float16)
    x = X.astype(np.float64)
    tensorblame.run(b.model(y=b.input("x", [4, 6])), x)
    np.testing.assert_array_equal(x, X)


def test_check_accepts_multiple_samples_and_options():
    report = tensorblame.check(build_subtraction_model(), [(X, X), {"a": X, "b": X / 3}], rtol=0, atol=0, threads=1)
    assert len(report.samples) == 2
    assert (report.verdict, report.passed) == ("rounding", False)
    b = Builder()
    resized_report = tensorblame.check(b.model(y=b.Exp(b.input("x", ["n", 2]))), shape={"x": (5, 2)}, seed=3)
    assert (resized_report.samples[0].inputs[0].shape, resized_report.seed) == ([5, 2], 3)


def test_in_memory_trace_and_reference_dump():
    inputs = {"a": X, "b": X / 2}
    assert tensorblame.check(build_subtraction_model(), inputs, trace={"y": X / 2}).verdict == "identical"
    assert tensorblame.check(build_subtraction_model(), inputs, trace={"y": X * 1.5}).findings[0].nodes[0] == "minus"
    assert tensorblame.diff({"y": X * 1.5}, build_subtraction_model(), inputs).verdict == "defect"


def test_runtime_defaults_to_current_interpreter():
    report = tensorblame.check(REFERENCE, TOKENS, runtime="onnxruntime")
    assert (report.verdict, report.simulated) == ("rounding", False)


def test_compare_decodes_infinity_from_json():
    report = tensorblame.compare({"x": X}, {"x": X})
    assert (report.verdict, report.outputs[0].sqnr_db) == ("identical", float("inf"))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, np.int8, np.bool_])
def test_statistics(dtype):
    low_precision_array = X.astype(dtype)
    result = tensorblame.statistics(X, low_precision_array, atol=0.01, rtol=0)
    errors = np.abs(X.astype(np.float64) - low_precision_array.astype(np.float64))
    assert (result.max_abs_diff, result.matching) == (errors.max(), (errors <= 0.01).sum())
    assert (result.actual_dtype, result.shape) == (np.dtype(dtype).name, [4, 6])
    assert sum(result.abs_diff_hist.counts) + result.abs_diff_hist.beyond == X.size


def test_run_returns_writable_arrays_that_do_not_alias_inputs():
    b = Builder()
    outputs = tensorblame.run(b.model(y=b.Identity(b.input("x", [4, 6]))), X)
    assert outputs["y"].flags.writeable
    assert not np.shares_memory(outputs["y"], X)
    np.testing.assert_array_equal(outputs["y"], X, strict=True)


def test_model_paths_need_no_temporary_directory(tmp_path, monkeypatch):
    path = save_model(tmp_path, "model.onnx", build_subtraction_model())
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    assert "<iframe" in tensorblame.diff(path, path, (X, X))._repr_html_()
    np.testing.assert_array_equal(tensorblame.run(path, (X, X))["y"], X - X)


def test_concurrent_calls_use_their_own_inputs():
    with ThreadPoolExecutor(4) as pool:
        outputs = list(
            pool.map(lambda scale: tensorblame.run(build_subtraction_model(), (X * scale, X))["y"], range(8))
        )
    for scale, output in enumerate(outputs):
        np.testing.assert_array_equal(output, X * scale - X)


def test_invalid_rewrite_rule_raises_error(tmp_path):
    with pytest.raises(tensorblame.Error, match="--rule"):
        tensorblame.rewrite(build_subtraction_model(), tmp_path / "output.onnx", rule="Sub(a, b")


def test_errors_are_exceptions(tmp_path):
    with pytest.raises(tensorblame.Error, match="cannot open"):
        tensorblame.check(tmp_path / os.fsdecode(b"-\xff.onnx"))
    with pytest.raises(tensorblame.Error, match="--rtol must be a number"):
        tensorblame.check(build_subtraction_model(), rtol=-1)
    with pytest.raises(tensorblame.Error, match="--no-such"):
        tensorblame.check(build_subtraction_model(), no_such=1)
    with pytest.raises(tensorblame.Error, match=r"\[4, 6\] and \[6, 4\]"):
        tensorblame.statistics(X, X.T)
    with pytest.raises(TypeError, match="model must be a path"):
        tensorblame.check(3)
    with pytest.raises(TypeError, match="array of numbers"):
        tensorblame.run(build_subtraction_model(), {"a": "text"})
    b = Builder()
    with pytest.raises(tensorblame.UnsupportedError, match="Mystery"):
        tensorblame.run(b.model(y=b.Mystery(b.input("x", [1]))))


def test_assertion_message_contains_report():
    assert assert_same_model(REFERENCE, CORRECT, TOKENS).verdict == "rounding"
    with pytest.raises(AssertionError, match=r'(?s)defect.*Softmax "softmax1".*applies a mask'):
        assert_same_model(REFERENCE, FAULTY, TOKENS)


def build_long_running_model():
    b, body = Builder(), Builder(prefix="body/")
    loop_inputs = [body.input("step", [], np.int64), body.input("go", [], np.bool_), body.input("x", [600, 600])]
    results = [body.Identity(loop_inputs[1]), body.Tanh(body.MatMul("x", "x"))]
    graph = onnx.helper.make_graph(
        body.nodes, "body", body.inputs, map(onnx.helper.make_empty_tensor_value_info, results)
    )
    return b.model(y=b.Loop(np.int64(90_000), np.True_, b.input("start", [600, 600]), body=graph))


def test_call_releases_gil_and_stops_on_sigint():
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()  # the timer thread needs the GIL
    with pytest.raises(KeyboardInterrupt):
        tensorblame.run(build_long_running_model())
    assert tensorblame.check(build_subtraction_model()).passed


def test_sigint_kills_hung_runtime(tmp_path):
    pid_file = tmp_path / "pid"
    (tmp_path / "hang.py").write_text(
        "import os, pathlib, time\n"
        "class Adapter:\n"
        "    def run(self, *_):\n"
        f"        pathlib.Path({str(pid_file)!r}).write_text(str(os.getpid()))\n"
        "        time.sleep(1000)\n"
    )

    def send_interrupt():
        while not pid_file.exists() or not pid_file.read_text():
            time.sleep(0.01)
        signal.raise_signal(signal.SIGINT)

    threading.Thread(target=send_interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        tensorblame.check(build_subtraction_model(), runtime=tmp_path / "hang.py")
    assert not Path("/proc", pid_file.read_text()).exists()


def test_inspect_ops_and_suite(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(EXECUTABLE).parent}{os.pathsep}{os.environ['PATH']}")
    inspection = tensorblame.inspect(build_subtraction_model())
    assert [port.name for port in inspection.inputs] == ["a", "b"]
    operators = tensorblame.ops(build_subtraction_model(), runtime="onnxruntime")
    assert "Sub" in [operator.op_type for operator in operators.operators]
    suite_report = tensorblame.suite(ROOT / "demo", store=tmp_path)
    assert [(model.name, model.verdict) for model in suite_report.models] == [("demo", "defect")]
    for result in (inspection, operators, suite_report):
        assert_all_keys_typed(result)


def test_fix_and_rewrite(tmp_path):
    b = Builder()
    model = b.model(y=b.Sqrt(b.Pow(b.input("x", [4, 6]), 2.0, name="square")))
    fixed = tensorblame.fix(model, tmp_path / "fixed.onnx", X * 1000, precision="fp16")
    assert fixed.outcome == "repaired"
    assert "square" in [node.name for node in fixed.regions[0].nodes]
    rewritten = tensorblame.rewrite(model, tmp_path / "rewritten.onnx", rule="Pow(x, 2) => Mul(x, x)")
    assert rewritten.passed
    assert rewritten.diff.verdict in ("identical", "rounding")
    for result in (fixed, rewritten):
        assert_all_keys_typed(result)


def test_fix_corrects_defect(tmp_path):
    model = build_transformer(faults=[("axis", 1)])
    fixed = tensorblame.fix(model, tmp_path / "fixed.onnx", TOKENS, reference=REFERENCE)
    assert (fixed.passed, [finding.nodes[0] for finding in fixed.corrected]) == (True, ["softmax1"])
    assert tensorblame.diff(REFERENCE, tmp_path / "fixed.onnx", TOKENS).verdict == "identical"
    assert_all_keys_typed(fixed)


def test_result_is_saved_rendered_and_reloaded(tmp_path):
    report = tensorblame.diff(REFERENCE, FAULTY, TOKENS)
    for name in ("report.json", "report.html", "report.md", "report.xml"):
        report.save(tmp_path / name)
        assert "softmax1" in (tmp_path / name).read_text()
    loaded = tensorblame.report(tmp_path / "report.json")
    assert (loaded.findings, loaded.text, loaded.passed) == (report.findings, report.text, False)
    assert report._repr_html_().count("<") == 2


def test_mapping_and_report_file_options(tmp_path):
    files = {"json": tmp_path / "report.json", "html": tmp_path / "report.html"}
    report = tensorblame.diff(REFERENCE, FAULTY, TOKENS, pair={"logits": "logits"}, **files)
    assert [tensor.name for tensor in report.tensors] == ["logits"]
    assert files["json"].read_text() == report.json
    assert "softmax1" in files["html"].read_text()
    with pytest.raises(ValueError, match="no tensors"):
        tensorblame.diff(REFERENCE, FAULTY, [])


def test_stored_result_preserves_pass_status(tmp_path):
    (tmp_path / "known.json").write_text(
        '{"schema_version": 1, "accepted": [{"op_type": "Softmax", "reason": "Meant."}]}'
    )
    for result in (
        tensorblame.diff(REFERENCE, FAULTY, TOKENS, accept=tmp_path / "known.json"),
        tensorblame.inspect(REFERENCE),
        tensorblame.ops(REFERENCE, TOKENS),
        tensorblame.fix(REFERENCE, tmp_path / "fixed.onnx", TOKENS),
        tensorblame.rewrite(REFERENCE, tmp_path / "same.onnx", TOKENS, rule="Add(a, b) => Add(b, a)"),
    ):
        result.save(tmp_path / "stored.json")
        loaded = tensorblame.report(tmp_path / "stored.json")
        assert (type(loaded), loaded.passed, result.passed) == (type(result), True, True)


def test_diff_accepts_coremltools_model():
    import coremltools as ct
    from coremltools.converters.mil.mil import Builder as mb

    @mb.program(input_specs=[mb.TensorSpec((4, 6)), mb.TensorSpec((4, 6))])
    def program(a, b):
        return mb.add(x=a, y=b, name="y")

    model = ct.convert(program, skip_model_load=True, compute_precision=ct.precision.FLOAT32)
    assert tensorblame.diff(build_subtraction_model(), model).findings[0].nodes == ["y"]


def test_json_output_does_not_overwrite_model(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(REFERENCE.SerializeToString())
    with pytest.raises(tensorblame.Error, match="model.onnx"):
        tensorblame.diff(path, FAULTY, TOKENS, json=path)
    assert path.read_bytes() == REFERENCE.SerializeToString()
