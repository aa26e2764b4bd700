"""`suite` on a runtime: groups, limits, the store and baselines."""

import json
import os
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from support.adapters import run_reproducer
from support.assertions import DiagnosticPattern
from support.harness import run_tensorblame, wait_until
from support.models import build_mlp, parse_model
from support.suites import (
    build_chain,
    consume_run_log,
    get_groups,
    get_verdicts,
    list_stored_models,
    make_title_pattern,
    run_suite,
    start_suite,
    strip_volatile_fields,
    write_faulty_adapter,
    write_models,
)


def format_leaky_relu(alpha):
    return f"LeakyRelu <alpha = {alpha}>"


def test_failures_are_grouped_by_discriminating_condition(tmp_path):
    models = write_models(
        tmp_path,
        steep_a=build_chain("Sin", format_leaky_relu(2.0)),
        steep_b=build_chain(format_leaky_relu(3.0), "Cos", width=4),
        steep_c=build_chain(format_leaky_relu(0.5), "Sin", format_leaky_relu(1.5)),
        gentle=build_chain(format_leaky_relu(0.25), "Neg", format_leaky_relu(0.125)),
        double_a=build_chain("Neg", "Sin", "Neg", kind="double"),
        double_b=build_chain("Neg", kind="double"),
    )
    report = run_suite(tmp_path, models, *write_faulty_adapter(tmp_path), "--repro", tmp_path / "bugs")
    assert get_groups(report) == [
        (
            make_title_pattern("group_wrong_result", op_type="LeakyRelu", conditions=["alpha>1"]),
            ["steep_a", "steep_b", "steep_c"],
        ),
        (
            make_title_pattern("group_wrong_result", op_type="Neg", conditions=["type=float64"]),
            ["double_a", "double_b"],
        ),
    ]
    # `summary` is rendered from the title and the model count, and has no diagnostic.
    assert [group["summary"] for group in report["groups"]] == [
        "LeakyRelu, alpha>1: 3 models",
        "Neg, type=float64: 2 models",
    ]
    assert (report["status"], report["schema_version"], get_verdicts(report)["gentle"]) == (1, 1, "identical")
    assert report["groups"][0]["example"] == "steep_b"
    assert [node.op_type for node in onnx.load(tmp_path / "bugs/group-1/model.onnx").graph.node] == ["LeakyRelu"]
    assert run_reproducer(tmp_path / "bugs/group-1").returncode == 1
    assert strip_volatile_fields(run_suite(tmp_path, tmp_path / "store")) == strip_volatile_fields(report)
    repeated = run_tensorblame("suite", tmp_path / "store", "--repro", tmp_path / "bugs")
    assert repeated.returncode == 2
    assert "already exists" in repeated.stderr


FAILURE_INJECTION_BODY = """
if node.op_type == "Cos":
    os.kill(os.getpid(), signal.SIGSEGV)
if node.op_type == "Tan":
    time.sleep(1000)
if node.op_type == "Erf":
    allocation = b"x" * (700 << 20)
    time.sleep(1000)
if node.op_type == "Atan":
    raise ValueError(f"cannot lower node '{node.output[0]}' of {model}")
"""


@pytest.mark.parametrize("options", [[], ["--no-fork"]])
def test_suite_continues_after_model_crash(options, tmp_path):
    models = write_models(
        tmp_path,
        crash=build_chain("Sin", "Cos"),
        no_a=build_chain("Atan"),
        no_b=build_chain("Sin", "Atan"),
        z=build_chain("Abs"),
    )
    (models / "cut.onnx").write_bytes((models / "z.onnx").read_bytes()[:30])
    report = run_suite(tmp_path, models, *write_faulty_adapter(tmp_path, FAILURE_INJECTION_BODY), "--jobs", 1, *options)
    assert [(group["kind"], group["op_type"], group["models"]) for group in report["groups"]] == [
        ("refusal", "Atan", ["no_a", "no_b"]),
        ("crash", "Cos", ["crash"]),
        ("load", None, ["cut"]),
    ]
    assert get_verdicts(report)["z"] == "identical"
    assert report["groups"][2]["diagnostics"]["title"] == [
        DiagnosticPattern("group_load_error", reason="the file is truncated, corrupt or not an ONNX model")
    ]


def test_time_and_memory_limits_are_enforced(tmp_path):
    runtime = write_faulty_adapter(tmp_path, FAILURE_INJECTION_BODY)
    models = write_models(tmp_path, hang=build_chain("Tan"), oom=build_chain("Erf"))
    assert get_groups(run_suite(tmp_path, models / "oom.onnx", *runtime, "--memory", 0.5)) == [
        (make_title_pattern("group_out_of_memory", op_type="Erf"), [str(models / "oom")])
    ]
    hang_arguments = [models / "hang.onnx", *runtime]
    assert get_groups(run_suite(tmp_path, *hang_arguments, "--timeout", 0.5)) == [
        (make_title_pattern("group_timeout", op_type="Tan"), [str(models / "hang")])
    ]
    assert run_suite(tmp_path, *hang_arguments, "--timeout", 0.5, "--reuse")["models"][0]["reused"]
    model_timeout_report = run_suite(
        tmp_path, *hang_arguments, "--model-timeout", 0.5, "--reuse"
    )  # different limits invalidate the cached result
    assert get_groups(model_timeout_report) == [
        (make_title_pattern("group_timeout", label="The whole check"), [str(models / "hang")])
    ]
    assert model_timeout_report["status"] == 3


def test_runtime_state_is_isolated_between_models(tmp_path):
    body = 'assert os.environ.setdefault("SEEN", node.op_type) == node.op_type'
    models = write_models(tmp_path, a=build_chain("Abs"), b=build_chain("Neg"))
    assert run_suite(tmp_path, models, *write_faulty_adapter(tmp_path, body), "--jobs", 1)["status"] == 0


def test_reuse_option_runs_only_changed_models(tmp_path):
    compiler = tmp_path / "compiler"
    compiler.write_text("#!/bin/sh\n")
    compiler.chmod(0o755)
    runtime = write_faulty_adapter(tmp_path, 'if name == "b": subprocess.run([DIRECTORY / "compiler"])')
    models = write_models(tmp_path, a=build_chain("Abs"), b=build_chain("Neg"))
    onnx.save(build_mlp(), models / "c.onnx", save_as_external_data=True, location="c.data", size_threshold=0)

    def get_executed_models(*options, reuse_option="--reuse"):
        assert run_suite(tmp_path, models, *runtime, reuse_option, *options)["status"] == 0
        return sorted(set(consume_run_log(tmp_path)))

    assert get_executed_models() == ["a", "b", "c"]
    os.utime(models / "a.onnx", (0, 0))
    assert get_executed_models() == []
    write_models(tmp_path, a=build_chain("Sin"))
    weights = np.fromfile(models / "c.data", np.float32)
    (weights / 2).tofile(models / "c.data")
    assert get_executed_models() == ["a", "c"]
    compiler.write_text("#!/bin/sh\n# rebuilt\n")
    next((tmp_path / "store").glob("a-*/result.json")).write_text('{"schema_version": 1, "na')
    assert get_executed_models() == ["a", "b"]
    write_faulty_adapter(tmp_path, "pass")
    assert get_executed_models() == ["a", "b", "c"]
    assert get_executed_models(reuse_option="--rerun") == ["a", "b", "c"]
    assert get_executed_models("--seed", 1) == ["a", "b", "c"]


def test_completed_run_is_not_reused_by_default(tmp_path):
    runtime = write_faulty_adapter(tmp_path, 'if (DIRECTORY / "device_fault").exists(): node.op_type = "Neg"')
    models = write_models(tmp_path, a=build_chain("Abs"))
    assert get_verdicts(run_suite(tmp_path, models, *runtime)) == {"a": "identical"}
    (tmp_path / "device_fault").touch()
    assert get_verdicts(run_suite(tmp_path, models, *runtime, "--reuse")) == {"a": "identical"}
    (model,) = run_suite(tmp_path, models, *runtime)["models"]
    assert (model["verdict"], model["reused"]) == ("defect", False)


@pytest.mark.parametrize(("options", "expected_runs"), [([], ["b", "c"]), (["--rerun"], ["a", "b", "c"])])
def test_resumed_run_reuses_only_its_own_results(options, expected_runs, tmp_path):
    body = """
    if name == "b" and (DIRECTORY / "block").exists():
        (DIRECTORY / "is_blocked").touch()
        time.sleep(1000)
    """
    models = write_models(tmp_path, a=build_chain("Abs"), b=build_chain("Abs"), c=build_chain("Abs"))
    arguments = [models, *write_faulty_adapter(tmp_path, body), "--jobs", "1"]
    run_suite(tmp_path, *arguments)
    (tmp_path / "block").touch()
    process = start_suite(tmp_path, *arguments)
    wait_until((tmp_path / "is_blocked").exists)
    process.kill()
    process.wait()
    (tmp_path / "block").unlink()
    consume_run_log(tmp_path)
    for run_options, expected in ((options, expected_runs), ([], ["a", "b", "c"])):
        run_suite(tmp_path, *arguments, *run_options)
        assert consume_run_log(tmp_path) == expected


def test_store_without_run_ids_is_readable(tmp_path):
    models = write_models(tmp_path, a=build_chain("Abs"))
    report = run_suite(tmp_path, models)
    (record_path,) = (tmp_path / "store").glob("*/result.json")
    record = json.loads(record_path.read_text())
    del record["run_id"]
    record_path.write_text(json.dumps(record))
    assert strip_volatile_fields(run_suite(tmp_path, tmp_path / "store")) == strip_volatile_fields(report)
    assert [run_suite(tmp_path, models, *options)["models"][0]["reused"] for options in (["--reuse"], [])] == [
        True,
        False,
    ]


def test_killed_suite_resumes_and_cleans_up(tmp_path):
    body = """
    if name == "m3" and (DIRECTORY / "hold").exists():
        (DIRECTORY / "pid").write_text(str(os.getpid()))
        time.sleep(1000)
    """
    models = write_models(
        tmp_path, **{f"m{index}": build_chain(format_leaky_relu(index / 2 + 0.25)) for index in range(6)}
    )
    arguments = [models, *write_faulty_adapter(tmp_path, body), "--jobs", "1"]
    (tmp_path / "hold").touch()
    (temporary := tmp_path / ("long" * 30)).mkdir()
    process = start_suite(tmp_path, *arguments, env=os.environ | {"TMPDIR": str(temporary)})
    wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
    process.kill()
    process.wait()
    command_line = Path(f"/proc/{(tmp_path / 'pid').read_text()}/cmdline")
    wait_until(lambda: not any(temporary.iterdir()) and not (command_line.exists() and command_line.read_bytes()))
    assert list_stored_models(tmp_path / "store") == consume_run_log(tmp_path)[:-1] == ["m0", "m1", "m2"]

    (tmp_path / "hold").unlink()
    resumed = run_suite(tmp_path, *arguments)
    assert consume_run_log(tmp_path) == ["m3", "m4", "m5"]
    assert strip_volatile_fields(resumed) == strip_volatile_fields(run_suite(tmp_path, *arguments, store="other"))


def test_baseline_separates_regressions_from_known_failures(tmp_path):
    failing_model, passing_model, runtime = (
        build_chain(format_leaky_relu(2.0)),
        build_chain("Abs"),
        write_faulty_adapter(tmp_path),
    )
    models = write_models(
        tmp_path, known=failing_model, fixed=failing_model, regressed=passing_model, removed=passing_model
    )
    run_suite(tmp_path, models, *runtime)
    options = [models, *runtime, "--baseline", (tmp_path / "report.json").rename(tmp_path / "before.json")]
    write_models(tmp_path, fixed=passing_model)
    assert [
        run_suite(tmp_path, *options, *extra_options)["status"] for extra_options in ([], ["--only-regressions"])
    ] == [1, 0]

    write_models(tmp_path, regressed=failing_model, new=failing_model, new_and_good=passing_model)
    (models / "removed.onnx").unlink()
    report = run_suite(tmp_path, *options, "--only-regressions", "--junit", tmp_path / "junit.xml")
    changes = {change["name"]: change["kind"] for change in report["changes"]}
    assert changes == {"new": "regression", "regressed": "regression", "fixed": "fix", "removed": "missing"}
    assert report["status"] == 1
    totals = ElementTree.parse(tmp_path / "junit.xml").find("testsuite").attrib
    assert (totals["tests"], totals["failures"], totals["skipped"]) == ("5", "2", "1")

    (tmp_path / "before.json").write_text(json.dumps(report | {"schema_version": 2}))
    assert "later release" in run_tensorblame("suite", *options).stderr


def test_rounding_group_reports_required_tolerance(tmp_path):
    benign = parse_model(
        "g (float16[8, 64] x) => (float16[8, 64] y) { a = Sin (x) e = Exp (a) f = Exp (e) y = Sin (f) }"
    )
    models = write_models(tmp_path, half=benign, single=build_chain("Sin"))
    report = run_suite(tmp_path, models)
    (group,) = report["groups"]
    assert (report["status"], group["kind"], group["models"]) == (0, "rounding", ["half"])
    assert group["op_type"] in ("Exp", "Sin")
    assert "needs rtol = atol" in report["text"]
    for factor, status in ((1.01, 0), (0.9, 1)):
        tolerance = group["needed_tolerance"] * factor
        assert run_suite(tmp_path, models, "--rtol", tolerance, "--atol", tolerance)["status"] == status


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--runtime", "onnxruntime:optimise=wrong", "--python", sys.executable], "optimise takes"),
        (["--runtime", "onnxruntime", "--python", "/no/python"], "cannot start /no/python"),
        (["--store", "models"], "contains other files"),
        (["--json", "models/a.onnx"], "one of the inputs"),
        (["--json", "out", "--csv", "./out"], "two output formats"),
        (["--only-regressions"], "--baseline"),
        (["--reuse", "--rerun"], "--rerun excludes --reuse"),
        (["missing"], "no such file"),
    ],
)
def test_usage_errors_exit_2(options, message, tmp_path):
    write_models(tmp_path, a=build_chain("Abs"))
    process_result = run_tensorblame(
        "suite", "models", *options, cwd=tmp_path, env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    )
    assert process_result.returncode == 2, process_result.stderr
    assert message in process_result.stderr
