"""Command-line usage, exit statuses and output file handling."""

import json
import os
import subprocess

import onnx
import pytest
from support.harness import EXECUTABLE, ROOT, run_diff, run_tensorblame, save_model, snapshot_directory
from support.models import UNARY_INPUT, build_fp16_model, build_unary_model, parse_graph


def test_version_matches_changelog():
    name, version = run_tensorblame("--version").stdout.split()
    assert name == "tensorblame"
    assert f"## {version}\n" in (ROOT / "CHANGELOG.md").read_text()


@pytest.mark.parametrize("command", ["diff", "check", "compare", "fix", "rewrite", "run", "inspect", "demo"])
def test_help_has_examples_and_all_options_are_documented(command):
    process_result = run_tensorblame(command, "--help")
    assert process_result.returncode == 0
    assert f"Examples:\n  tensorblame {command}" in process_result.stdout
    assert f"  {command} " in run_tensorblame("--help").stdout
    documentation = (ROOT / "docs/commands.md").read_text()
    options = [token for token in process_result.stdout.replace(",", " ").split() if token.startswith("--")]
    assert [option for option in options if f"`{option}" not in documentation] == []


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("", "Usage:"),
        ("blame", 'unknown command "blame"'),
        ("diff a.onnx", "CANDIDATE is required; see `tensorblame diff --help`"),
        ("diff a.onnx a.onnx extra", "extra"),
        ("dfif a.onnx a.onnx", 'unknown command "dfif" (did you mean "diff"?)'),
        ("diff a.onnx --htlm=out.html", 'unknown option "--htlm" (did you mean "--html"?)'),
        ("diff a.onnx a.onnx --input x.npy", 'did you mean "--inputs"?'),
        ("diff a.onnx a.onnx --colour", 'unknown option "--colour"; see `tensorblame diff --help`'),
        ("diff a.onnx a.onnx --at exp", 'did you mean "Exp"?'),
        ("diff a.onnx a.onnx --at Conv", "neither model has such an operator; "),
        ("diff a.onnx a.onnx --pair T", 'did you mean "t"?'),
        ("diff a.onnx a.onnx --to y=Y", 'did you mean "y"?'),
        ("diff a.onnx a.onnx --shape N=3", 'did you mean "n"?'),
        ("diff a.onnx a.onnx --inputs X=x.npy", 'did you mean "x"?'),
        ("check a.onnx --runtime onxruntime", 'did you mean "onnxruntime"?'),
        ("diff a.onnx a.onnx --html a.onnx", "one of the inputs"),
        ("diff a.onnx a.onnx --html out --junit ./out", "two output formats"),
        ("diff a.onnx a.onnx --save-inputs out.npz --json ./out.npz", "--save-inputs uses that path"),
        ("diff a.onnx a.onnx --save-inputs out.npz --html out.npz", "pass another path to --html"),
        ("diff a.onnx absent.onnx", "absent.onnx"),
        ("diff a.onnx x.npy", "not an ONNX model"),
        ("diff a.onnx a.onnx --rtol=-1", "--rtol must be a number"),
        ("diff a.onnx a.onnx --atol nan", "--atol must be a number"),
        ("diff a.onnx a.onnx --min-pcc 99", "--min-pcc must be a number"),
        ("diff a.onnx a.onnx --seed=-1", "--seed must be an integer"),
        ("diff a.onnx a.onnx --threads 1.5", "--threads must be an integer"),
        ("diff a.onnx a.onnx --shape 1x4", "such as input_ids=1x512"),
        ("diff a.onnx a.onnx --shape x=1x", "such as input_ids=1x512"),
        ("diff a.onnx a.onnx --shape x=-1x4", "such as input_ids=1x512"),
        ("diff a.onnx a.onnx --shape x=1x4 --shape x=2x4", "twice"),
        ("diff a.onnx a.onnx --inputs absent.npz", "absent.npz"),
        ("diff a.onnx a.onnx --json absent/report.json", "cannot write absent/report.json"),
        ("run a.onnx", "--output is required"),
        ("run a.onnx -o .", "not a regular file"),
        ("run a.onnx -o absent/", "names a directory"),
        ("run a.onnx -o out.npz --inputs typo=x.npy", '"typo"'),
        ("inspect", "either a MODEL or --operators"),
        ("inspect a.onnx --operators", "either a MODEL or --operators"),
        ("demo --keep a.onnx", "cannot create the directory"),
    ],
)
def test_usage_error_exits_2_without_side_effects(work_directory, command_line, message):
    before = snapshot_directory(work_directory)
    process_result = run_tensorblame(*command_line.split())
    assert (process_result.returncode, process_result.stdout) == (2, "")
    assert message in process_result.stderr
    assert snapshot_directory(work_directory) == before


@pytest.mark.parametrize(
    ("candidate", "options", "verdict", "status"),
    [
        (build_unary_model(), [], "identical", 0),
        (build_fp16_model(), [], "rounding", 0),
        (build_fp16_model(), ["--rtol", "0.1", "--atol", "0.1", "--min-pcc", "0.99"], "rounding", 0),
        (build_fp16_model(), ["--rtol", "0", "--atol", "1e-9"], "rounding", 1),
        (build_unary_model("Tanh"), [], "defect", 1),
        (build_unary_model("acme.Warp"), [], "inconclusive", 3),
    ],
)
def test_diff_exit_status(tmp_path, candidate, options, verdict, status):
    report = run_diff(tmp_path, build_unary_model(), candidate, {"x": UNARY_INPUT}, *options)
    assert (report["verdict"], report["status"]) == (verdict, status)
    assert report["text"].startswith(f"{verdict}   ")
    assert ("Gate failed" in report["text"]) == (verdict == "rounding" and status == 1)


def test_json_on_stdout_replaces_text_report(work_directory):
    stdout_result = run_tensorblame("diff", "a.onnx", "a.onnx", "--json", "-")
    run_tensorblame("diff", "a.onnx", "a.onnx", "--json", "report.json")
    assert (stdout_result.stdout, stdout_result.stderr) == ((work_directory / "report.json").read_text(), "")
    assert json.loads(stdout_result.stdout)["schema_version"] == 1


def test_options_are_repeatable_and_may_precede_paths(work_directory):
    process_result = run_tensorblame("diff", "--pair", "t", "--pair", "y=y", "a.onnx", "a.onnx", "--json", "-")
    assert {tensor["name"] for tensor in json.loads(process_result.stdout)["tensors"]} == {"t", "y"}


@pytest.mark.parametrize(
    "command_line",
    [
        "run a.onnx -o ./a.onnx",
        "run a.onnx -o link",
        "run a.onnx --inputs x=x.npy -o x.npy",
        "run a.onnx --inputs . -o x.npy",
        "diff a.onnx split.onnx --json split.onnx",
        "inspect split.onnx --json weights.bin",
    ],
)
def test_input_file_is_never_overwritten(work_directory, command_line):
    model = parse_graph("(float[n, 4] x) => (float[n, 4] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(UNARY_INPUT[0], "w"))
    onnx.save(
        model, work_directory / "split.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0
    )
    (work_directory / "link").symlink_to("a.onnx")
    before = snapshot_directory(work_directory)
    process_result = run_tensorblame(*command_line.split())
    assert process_result.returncode == 2
    assert "one of the inputs" in process_result.stderr
    assert snapshot_directory(work_directory) == before


def test_unwritable_output_is_rejected_before_execution(work_directory):
    save_model(work_directory, "b.onnx", build_unary_model("acme.Warp"))
    assert "cannot write" in run_tensorblame("run", "b.onnx", "-o", "absent/out.npz").stderr


def test_json_is_written_when_stdout_is_closed(work_directory):
    reader, writer = os.pipe()
    os.close(reader)
    process_result = subprocess.run([EXECUTABLE, "inspect", "a.onnx", "--json", "out.json"], stdout=writer, check=False)
    os.close(writer)
    assert process_result.returncode == 0
    assert json.loads((work_directory / "out.json").read_text())["model"]["nodes"] == 2
