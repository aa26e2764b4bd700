"""The runtime subprocess, adapters, extracted models and reproducers."""

import os
import shutil
import signal
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support.adapters import FAULTY_ADAPTER, check_with_runtime, run_reproducer, write_wrapper_adapter
from support.assertions import Containing, DiagnosticPattern, assert_has_diagnostic, assert_no_diagnostic
from support.element_types import FLOAT8_TYPES, NUMPY_TYPES, SUB_BYTE_INTEGER_TYPES, assert_types_round_trip
from support.harness import EXECUTABLE, ROOT, run_for_report, run_tensorblame, save_model, wait_until
from support.model_cache import write_cached_model
from support.models import build_mlp, parse_model

FAILURES = {
    "crash": ("os.kill(os.getpid(), signal.SIGSEGV)", "runtime_crash", "Segmentation fault", "crashed"),
    "exit": ("os._exit(0)", "runtime_crash", "exited with status 0", "crashed"),
    "hang": ("time.sleep(600)", "runtime_timeout", "no answer within 2 s", "no answer"),
    "refusal": ("raise RuntimeError('no kernel for it')", "runtime_error", "no kernel for it", "reported an error"),
}

GRAPHS = {
    "nested captures and reused names": """
        g (float[2] x) => (float[2] y) <int64 n = {3}, bool yes = {1}, float[2] w = {0.5, 2}> {
            h = Relu (x)
            y = Loop (n, yes, x) <body = b (int64 i, bool go, float[2] x) => (bool more, float[2] next) {
                more = Identity (go)
                next = If (go) <
                    then_branch = t () => (float[2] r) { s = Mul (x, w) r = Add (s, h) },
                    else_branch = e () => (float[2] r) { r = Neg (h) }>
            }>
        }""",
    "functions": """
        g (float[2] x) => (float[2] y) { a = local.Leak <slope = 0.25> (x) y = local.Leak <slope = 0.5> (a) }
        <domain: "local", opset_import: ["": 18, "ai.onnx.ml": 1]>
        Leak <slope> (p) => (q) {
            t = LeakyRelu <alpha: float = @slope> (p)
            q = ai.onnx.ml.Scaler <offset = [1.0], scale = [2.0]> (t)
        }""",
    "attributes and absent inputs": """
        g (float[1, 1, 2, 2] x) => (float[1, 1, 4, 4] y) <float[4] scales = {1, 1, 2, 2}> {
            big = Resize <mode = "linear"> (x, , scales)
            shape = Shape (big)
            fill = ConstantOfShape <value = float[1] {0.5}> (shape)
            turned = Transpose <perm = [0, 1, 3, 2]> (big)
            y = Add (turned, fill)
        }""",
    "sequences and strings": """
        g (float[2] x) => (float[2] y) <int64 first = {0}, string[2] digits = {"1", "2"}> {
            list = SequenceConstruct (x, x)
            item = SequenceAt (list, first)
            numbers = Cast <to = 1> (digits)
            y = Add (item, numbers)
        }""",
    "scalars and empty tensors": """
        g (float x, float[0, 2] none) => (float y, float[0, 2] z) { a = Abs (x) y = Neg (a) z = Add (none, a) }""",
}


def get_check_error(directory, *options, **process):
    process_result = run_tensorblame("check", save_model(directory, "model.onnx", build_mlp()), *options, **process)
    assert process_result.returncode == 2
    return process_result.stderr


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize(
    ("runtime", "description"),
    [
        ("onnxruntime", "CPUExecutionProvider"),
        ("onnxruntime:optimise=none,session.disable_prepacking=1", "optimise=none"),
        ("onnx_reference", "onnx.reference"),
        (f"{ROOT}/examples/adapter.py:threads=2", "my device, 2 threads"),
    ],
    ids=["default", "options", "reference", "example"],
)
def test_correct_runtime_passes(runtime, description, tmp_path):
    report = check_with_runtime(tmp_path, build_mlp(), runtime)
    assert report["status"] == 0
    assert description in str(report)


@pytest.mark.parametrize(
    ("runtime", "additional_types"), [("onnxruntime", []), ("onnx_reference", ["FLOAT4E2M1", "FLOAT8E8M0"])]
)
def test_dtypes_round_trip_through_runtime(runtime, additional_types, tmp_path):
    type_names = [*NUMPY_TYPES, "BFLOAT16", *FLOAT8_TYPES, *SUB_BYTE_INTEGER_TYPES, *additional_types]
    assert_types_round_trip(tmp_path, runtime, type_names, opset=25)


@pytest.mark.parametrize("command", ["check", "ops", "suite"])
def test_adapter_failure_is_not_attributed_to_runtime(command, tmp_path):
    script = write_wrapper_adapter(tmp_path, "inputs = {name: None for name in inputs}")
    model = save_model(tmp_path, "model.onnx", build_mlp())
    destination = ["--store" if command == "suite" else "--repro", tmp_path / "results"]
    report = run_for_report(tmp_path, command, model, "--runtime", script, "--python", sys.executable, *destination)
    assert report["status"] == 3
    assert "adapter failed, not the runtime: cannot convert an input" in str(report)
    assert "runtime_error" not in str(report).replace("'runtime_error': 0", "")
    assert not list(tmp_path.rglob("reproduce.py"))


def test_option_values_may_contain_commas(tmp_path):
    (tmp_path / "echo.py").write_text(
        "class Adapter:\n  def __init__(self, **options): raise ValueError(sorted(options.items()))"
    )
    runtime = f"{tmp_path / 'echo.py'}:a=x:1x2,y:3,b=k=1\\,j=2,c=3,"
    message = get_check_error(tmp_path, "--runtime", runtime, "--python", sys.executable)
    assert "[('a', 'x:1x2,y:3'), ('b', 'k=1,j=2'), ('c', '3')]" in message


@pytest.mark.parametrize("runtime", ["onnxruntime", "onnx_reference"])
def test_linked_external_data_reaches_runtime(runtime, tmp_path):
    model = write_cached_model(tmp_path, build_mlp())
    report = run_for_report(tmp_path, "check", model, "--runtime", runtime, "--python", sys.executable)
    assert (report["status"], report["unchecked_nodes"]) == (0, 0), report["text"]


def test_runtime_error_is_reported_for_linked_external_data(tmp_path):
    script = write_wrapper_adapter(tmp_path, "if 'Tanh' in types: raise RuntimeError('no kernel for it')")
    model = write_cached_model(tmp_path, build_mlp())
    report = run_for_report(tmp_path, "check", model, "--runtime", script, "--python", sys.executable)
    assert_has_diagnostic(report["diagnostics"]["unchecked"], "runtime_error", message=Containing("no kernel for it"))


def test_many_outputs_fit_file_descriptor_limit(tmp_path):
    names = [f"a_rather_long_name_for_output_{index}" for index in range(3000)]
    model = build_mlp()
    model.graph.node.extend(helper.make_node("Neg", ["x"], [name]) for name in names)
    model.graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names)
    command = [EXECUTABLE, "check", save_model(tmp_path, "model.onnx", model), "--python", sys.executable]
    limited_command = ["sh", "-c", 'ulimit -n 64 && exec "$@" --runtime onnxruntime:optimise=none', "sh", *command]
    assert subprocess.run(limited_command, capture_output=True, timeout=120, check=False).returncode == 0


def test_verbose_subprocess_is_reused_and_cleaned_up(tmp_path):
    verbose_body = """
        print('{"refused": "no"}\\n' * 20000)
        os.write(2, b'\\xff' * 200000)
        with open(DIRECTORY / "pids", "a") as pids: print(os.getpid(), file=pids)
        assert not list(pathlib.Path(os.environ["TMPDIR"]).glob("output-*"))
    """
    (tmp_path / "temporary").mkdir()
    (tmp_path / "numpy.py").write_text("raise SystemExit('the working directory is on sys.path')")
    environment = os.environ | {"TMPDIR": str(tmp_path / "temporary")}
    assert (
        check_with_runtime(
            tmp_path, build_mlp(), write_wrapper_adapter(tmp_path, verbose_body), cwd=tmp_path, env=environment
        )["status"]
        == 0
    )
    pids = (tmp_path / "pids").read_text().split()
    assert len(pids) > 1
    assert len(set(pids)) == 1
    assert not is_running(pids[0])
    assert not list((tmp_path / "temporary").iterdir())


@pytest.mark.parametrize("kind", FAILURES)
def test_runtime_failure_is_reported_with_reproducer(kind, tmp_path):
    action, code, message, reproducer_message = FAILURES[kind]
    script = write_wrapper_adapter(tmp_path, f"if 'Tanh' in types: print('last words', file=sys.stderr); {action}")
    model = parse_model("g (float[2] x) => (float[2] y) { y = Tanh (x) }")
    report = check_with_runtime(tmp_path, model, script, "--timeout", 2 if kind == "hang" else 100, "--repro", tmp_path)
    assert report["status"] == (3 if kind == "refusal" else 1)
    diagnostics = (
        report["diagnostics"]["unchecked"] if kind == "refusal" else report["findings"][0]["diagnostics"]["summary"]
    )
    assert_has_diagnostic(diagnostics, code, message=Containing(message, "last words"))
    process_result = run_reproducer(tmp_path / "finding-1")
    assert process_result.returncode == 1, process_result.stderr
    assert reproducer_message in process_result.stdout


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_signal_terminates_subprocesses(signal_number, tmp_path):
    blocking_body = """
        helper = subprocess.Popen(["sleep", "600"])
        (DIRECTORY / "pids.tmp").write_text(f"{os.getpid()} {helper.pid}")
        (DIRECTORY / "pids.tmp").rename(DIRECTORY / "pids")
        helper.wait()
    """
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    options = "--runtime", write_wrapper_adapter(tmp_path, blocking_body), "--python", sys.executable
    with subprocess.Popen(
        [EXECUTABLE, "check", save_model(tmp_path, "model.onnx", build_mlp()), *options],
        env=os.environ | {"TMPDIR": str(temporary)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs inherit SIG_IGN
    ) as process:
        try:
            wait_until((tmp_path / "pids").exists)
        finally:
            process.send_signal(signal_number)
    assert process.returncode == -signal_number
    wait_until(lambda: not any(map(is_running, (tmp_path / "pids").read_text().split())))
    assert not list(temporary.iterdir())


@pytest.mark.parametrize(("runtime", "package"), [("onnxruntime", "onnxruntime"), ("iree", "iree-base-compiler")])
def test_missing_runtime_error_shows_install_command(runtime, package, tmp_path):
    venv.create(tmp_path / "bare")
    message = get_check_error(tmp_path, "--runtime", runtime, env=os.environ | {"VIRTUAL_ENV": str(tmp_path / "bare")})
    assert f"{tmp_path}/bare/bin/python -m pip install {package}" in message
    assert "Traceback" not in message


@pytest.mark.parametrize(
    ("runtime", "message"),
    [
        ("tensorrt", 'no runtime "tensorrt"'),
        ("onnxruntime:fast", "not KEY=VALUE"),
        ("onnxruntime:threads=1,threads=2", "given twice"),
        ("onnxruntime:optimise=most", "optimise takes none, basic"),
        ("onnxruntime:optimize=none", "no option optimize"),
        ("onnxruntime:provider=Cuda", "no provider Cuda"),
        ("onnxruntime:python=/no/such/python", "cannot start /no/such/python"),
    ],
)
def test_invalid_runtime_is_usage_error(runtime, message, tmp_path):
    assert message in get_check_error(tmp_path, "--runtime", runtime, "--python", sys.executable)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("", "class named Adapter"),
        ("import my_sdk", "No module named 'my_sdk'; install it for "),
        ("class Adapter(:", "SyntaxError"),
        ("raise SystemExit('no board')", "no board"),
        ("class Adapter:\n  def run(self, *_): return {}", "every name in `outputs`"),
    ],
)
def test_invalid_adapter_script_is_usage_error(script, message, tmp_path):
    (tmp_path / "my:script.py").write_text(script)
    assert message in get_check_error(tmp_path, "--runtime", tmp_path / "my:script.py", "--python", sys.executable)


@pytest.mark.parametrize(("provider", "message"), [("CUDA", "is not available"), ("Azure", "left nodes")])
def test_provider_fallback_is_reported(provider, message, tmp_path):
    report = check_with_runtime(tmp_path, build_mlp(), f"onnxruntime:provider={provider}ExecutionProvider")
    assert_has_diagnostic(
        report["diagnostics"]["unchecked"],
        "runtime_fallback",
        message=Containing(f"{provider}ExecutionProvider {message}"),
    )


@pytest.mark.parametrize("name", GRAPHS)
def test_extracted_models_are_valid_and_equivalent(name, tmp_path):
    validating_body = """
        if "piece" in os.path.basename(model):
            subgraph = onnx.load(model)
            for shapeless in [each for each in subgraph.graph.output if not each.type.tensor_type.HasField("shape")]:
                subgraph.graph.output.remove(shapeless)  # valid for runtimes, but onnx.checker rejects it
            onnx.checker.check_model(subgraph, full_check=True)
            (DIRECTORY / "version").write_text(str(subgraph.ir_version))
    """
    report = check_with_runtime(tmp_path, parse_model(GRAPHS[name]), write_wrapper_adapter(tmp_path, validating_body))
    assert report["findings"] == []
    assert "Error" not in str(report)  # the class name of an exception that the adapter raised
    for code in ("runtime_error", "capture_error"):
        assert_no_diagnostic(report["diagnostics"], code)
    assert (tmp_path / "version").read_text() == "8"


def test_large_weights_are_written_once(tmp_path):
    measuring_body = """
        if (weight_file := pathlib.Path(model).with_name("weights.bin")).exists():
            (DIRECTORY / "size").write_text(str(weight_file.stat().st_size))
        if "Tanh" in types: raise RuntimeError("narrow me down")
    """
    report = check_with_runtime(tmp_path, build_mlp(width=1280), write_wrapper_adapter(tmp_path, measuring_body))
    assert_has_diagnostic(
        report["diagnostics"]["unchecked"][0],
        "runtime_error",
        scope=[DiagnosticPattern("node_scope", op_type="Tanh", node="squash")],
    )
    assert int((tmp_path / "size").read_text()) <= 2 * 1280 * 1280 * 4


def test_reproducer_fails_until_runtime_is_fixed(tmp_path):
    model = build_mlp()
    model.graph.node[1].output[0] = model.graph.node[2].input[0] = 'b"""\'\n# <b>`x`'
    check_with_runtime(tmp_path, model, f"{FAULTY_ADAPTER}:node=squash,optimise=basic", "--repro", tmp_path / "bug")
    assert [path.name for path in (tmp_path / "bug").iterdir()] == ["finding-1"]
    directory = (tmp_path / "bug/finding-1").rename(tmp_path / "attachment")
    onnx.checker.check_model(directory / "model.onnx", full_check=True)
    assert [node.name for node in onnx.load(directory / "model.onnx").graph.node] == ["squash"]
    inputs, expected, observed = (np.load(directory / f"{name}.npz") for name in ("inputs", "expected", "observed"))
    [result] = expected
    np.testing.assert_allclose(expected[result], np.tanh(inputs["a"]), rtol=1e-6)
    np.testing.assert_allclose(observed[result], 1.05 * expected[result], rtol=1e-5)
    readme = (directory / "README.md").read_text()
    assert "optimise=basic" in readme
    assert "\n# <b>" not in readme

    process_result = run_reproducer(directory)
    assert process_result.returncode == 1, process_result.stderr
    assert "is wrong" in process_result.stdout
    (directory / "case.json").write_text((directory / "case.json").read_text().replace('"squash"', '"no node"'))
    assert run_reproducer(directory).returncode == 0
    (directory / "adapter.py").write_text("import a_missing_runtime")
    assert run_reproducer(directory).returncode == 2


def test_existing_reproducers_and_adapter_are_not_overwritten(tmp_path):
    script = write_wrapper_adapter(tmp_path, "pass")
    assert "one of the inputs" in get_check_error(tmp_path, "--runtime", script, "--json", script)
    (tmp_path / "finding-1").mkdir()
    assert "already exists" in get_check_error(tmp_path, "--repro", tmp_path)
    assert "cannot write" in get_check_error(tmp_path, "--repro", script)


@pytest.mark.parametrize(("has_numpy", "selected"), [(True, "own"), (False, "active")])
def test_default_python_is_adjacent_interpreter_only_with_numpy(has_numpy, selected, tmp_path):
    for name in ("own", "active"):
        (tmp_path / name / "bin").mkdir(parents=True)
        (tmp_path / name / "bin/python").write_text(f"#!/bin/sh\necho the {name} one\n")
        (tmp_path / name / "bin/python").chmod(0o755)
    (tmp_path / "own/lib/python3.12/site-packages" / ("numpy" if has_numpy else "pip")).mkdir(parents=True)
    command = [shutil.copy(EXECUTABLE, tmp_path / "own/bin"), "check", save_model(tmp_path, "model.onnx", build_mlp())]
    environment = os.environ | {"VIRTUAL_ENV": str(tmp_path / "active")}
    process_result = subprocess.run(
        [*command, "--runtime", "onnxruntime"], env=environment, capture_output=True, text=True
    )
    assert f"the {selected} one" in process_result.stderr
