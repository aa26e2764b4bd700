"""`suite` sources (test data directories, SHARK runs, manifests and logs) and output formats."""

import csv
import json
import random
import sys
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support.assertions import assert_has_diagnostic
from support.harness import run_tensorblame
from support.models import parse_model
from support.suites import build_chain, get_groups, get_verdicts, make_title_pattern, run_suite, write_models

X = np.linspace(-2, 2, 32, dtype=np.float32).reshape(2, 16)
ONNXRUNTIME_OPTIONS = ("--runtime", "onnxruntime", "--python", sys.executable)


def format_match_line(matching, count, tolerance=1e-3):
    """Formats a comparison result in SHARK's log format."""
    fraction = matching / count
    return f"matching values with (rtol,atol) = {[tolerance, tolerance]}: {matching} of {count} = {fraction * 100}%"


def get_match_lines(report):
    return {model["name"]: model["matching"] and model["matching"]["line"] for model in report["models"]}


def write_onnx_test(directory, model, result):
    (directory / "test_data_set_0").mkdir(parents=True)
    onnx.save(model, directory / "model.onnx")
    for name, array in (("input_0", X), ("output_0", result)):
        onnx.save_tensor(numpy_helper.from_array(array), directory / "test_data_set_0" / f"{name}.pb")


def write_shark_test(directory, model, golden, output):
    directory.mkdir(parents=True)
    onnx.save(model, directory / "model.onnx")
    for name, array in (("input", X), ("golden_output", golden), ("output", output)):
        array.astype(np.float32).tofile(directory / f"{name}.0.bin")


def test_onnx_test_data_is_discovered(tmp_path):
    write_onnx_test(tmp_path / "data/node/right", build_chain("Sin"), np.sin(X))
    write_onnx_test(tmp_path / "data/node/wrong", build_chain("Sin"), np.where(X > 0, np.cos(X), np.sin(X)))
    (tmp_path / "data/node/loop").symlink_to(tmp_path / "data")
    assert get_verdicts(run_suite(tmp_path, tmp_path / "data")) == {"node/right": "rounding", "node/wrong": "defect"}
    report = run_suite(tmp_path, tmp_path / "data", *ONNXRUNTIME_OPTIONS)
    assert get_groups(report) == [
        (
            make_title_pattern("group_labelled_unchecked", label="The stored expected outputs may be wrong"),
            ["node/wrong"],
        )
    ]
    assert get_match_lines(report) == {"node/right": format_match_line(32, 32), "node/wrong": format_match_line(16, 32)}
    assert get_verdicts(run_suite(tmp_path, tmp_path / "data/node/right")) == {"right": "rounding"}


def test_expected_outputs_cover_unsupported_operator(tmp_path):
    model = parse_model("g (float[2, 16] x) => (float[2, 16] y) { y = ai.onnx.ml.Binarizer (x) }")
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    write_onnx_test(tmp_path / "data/right", model, (X > 0).astype(np.float32))
    write_onnx_test(tmp_path / "data/wrong", model, (X > 1).astype(np.float32))
    onnx.save(model, tmp_path / "data/bare.onnx")
    report = run_suite(tmp_path, tmp_path / "data", *ONNXRUNTIME_OPTIONS)
    assert get_verdicts(report) == {"bare": "inconclusive", "right": "identical", "wrong": "inconclusive"}
    assert [(group["kind"], *group["models"]) for group in report["groups"]] == [
        ("gross_mismatch", "wrong"),
        ("unchecked", "bare"),
    ]


def test_nan_in_expected_outputs_is_accepted(tmp_path):
    result = np.where(X < 0, np.nan, np.sqrt(abs(X)))
    write_onnx_test(tmp_path / "data/meant", build_chain("Sqrt"), result)
    write_onnx_test(tmp_path / "data/unmeant", build_chain("Sqrt"), np.nan_to_num(result))
    assert get_verdicts(run_suite(tmp_path, tmp_path / "data", *ONNXRUNTIME_OPTIONS)) == {
        "meant": "rounding",
        "unmeant": "inconclusive",
    }


def test_stored_outputs_identify_suspected_operator(tmp_path):
    run_directory = tmp_path / "test-run"
    leaky_output = np.where(X > 0, X, 2 * X)
    write_shark_test(
        run_directory / "bad_a", build_chain("LeakyRelu <alpha = 2.0>", "Sin"), np.sin(leaky_output), np.sin(X)
    )
    write_shark_test(
        run_directory / "bad_b", build_chain("LeakyRelu <alpha = 2.0>", "Sin", "Neg"), -np.sin(leaky_output), -np.sin(X)
    )
    correct_output = np.sin(np.where(X > 0, X, X / 2))
    write_shark_test(
        run_directory / "good", build_chain("LeakyRelu <alpha = 0.5>", "Sin"), correct_output, correct_output
    )
    report = run_suite(tmp_path, run_directory)
    assert get_groups(report) == [
        (make_title_pattern("group_suspected_cause", op_type="LeakyRelu", conditions=["alpha=2"]), ["bad_a", "bad_b"])
    ]
    assert get_match_lines(report)["bad_a"] == format_match_line(
        int(np.isclose(np.sin(X), np.sin(leaky_output), 1e-3, 1e-3).sum()), 32
    )
    assert run_suite(tmp_path, run_directory, *ONNXRUNTIME_OPTIONS)["status"] == 0


def test_shark_run_with_dynamic_shapes_and_missing_files(tmp_path):
    run_directory = tmp_path / "test-run"
    write_shark_test(
        run_directory / "open", parse_model("g (float[a, b] x) => (float[a, b] y) { y = Abs (x) }"), abs(X), abs(X)
    )
    (run_directory / "open/commands").mkdir()
    (run_directory / "open/commands/compiled_inference.commands.log").write_text(
        "run --input='2x16xf32=@/old/input.0.bin'"
    )
    (run_directory / "open/inference_comparison.log").write_text(format_match_line(32, 32, 1e-5))
    for name, operation in (("a", "torch.aten.pow"), ("b", "torch.aten.pow"), ("c", "torch.aten.erf")):
        (run_directory / name / "detail").mkdir(parents=True)
        (run_directory / name / "compilation.log").write_text(
            "Failed test at stage compilation with exception:\nfailure"
        )
        detail = f"/{name}/model.mlir:{ord(name)}:5: error: failed to legalize operation '{operation}'\n  %4 = ..."
        (run_directory / name / "detail/compilation.detail.log").write_text(detail)
    write_shark_test(run_directory / "unfinished", build_chain("Abs"), abs(X), abs(X))
    (run_directory / "unfinished/output.0.bin").unlink()
    (run_directory / "cleaned").mkdir()
    (run_directory / "cleaned/inference_comparison.log").write_text(format_match_line(1, 3) + "\nTest Result:\n")
    report = run_suite(tmp_path, run_directory)
    assert [(group["kind"], group["models"]) for group in report["groups"]] == [
        ("refusal", ["a", "b"]),
        ("refusal", ["c"]),
        ("gross_mismatch", ["cleaned"]),
        ("unchecked", ["unfinished"]),
    ]
    assert (get_verdicts(report)["open"], get_match_lines(report)["open"]) == (
        "identical",
        format_match_line(32, 32, 1e-5),
    )


def test_manifest_supports_pairs_and_options(tmp_path):
    write_models(tmp_path, a=build_chain("Sin", "Relu"), b=build_chain("Sin", "Abs"))
    np.savez(tmp_path / "positive.npz", v0=abs(X))
    entries = [
        {"name": "made up", "candidate": "models/b.onnx"},
        {"name": "positive", "candidate": "models/b.onnx", "inputs": "positive.npz"},
        {"candidate": "models/a.onnx", "runtime": "onnxruntime"},
    ]
    text = json.dumps({"reference": "models/a.onnx", "models": entries}, indent=1)
    (tmp_path / "pairs.json").write_text(f"\ufeff// nightly\n{text}", newline="\r\n")
    report = run_suite(tmp_path, tmp_path / "pairs.json", "--python", sys.executable, "--no-search")
    assert {model["name"]: model["passed"] for model in report["models"]} == {
        "made up": False,
        "positive": True,
        "models/a": True,
    }
    assert get_groups(report) == [(make_title_pattern("group_graph_mismatch", op_type="Abs"), ["made up"])]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"model": "a", "rtoll": 1}]', 'model 1: unknown option "rtoll"'),
        ('["a", {"model": "b", "seed": -1}]', 'model 2: "seed" must be an integer'),
        ('[{"model": "a", "model": "b"}]', "given twice"),
        ('[{"candidate": "a"}]', 'needs a "reference"'),
        ('["a.onnx", "a.pt2"]', 'two models are named "a"'),
        ('{"models": [\n"a",]}', "line 2"),
        ('[{"model": "a", "no_search": "yes"}]', '"no_search" must be true or false'),
        ("[]", "no model"),
        ("[" * 100_000, "nested"),
    ],
    ids=range(9),
)
def test_invalid_manifest_is_rejected(text, message, tmp_path):
    (tmp_path / "bad.json").write_text(text)
    process_result = run_tensorblame("suite", tmp_path / "bad.json", "--store", tmp_path / "store")
    assert process_result.returncode == 2, process_result.stderr
    assert message in process_result.stderr


def test_match_lines_use_python_float_formatting():
    generator = random.Random(0)
    expected = {}
    for index in range(500):
        count = generator.randint(1, 10 ** generator.randint(1, 9))
        matching = generator.choice([0, 1, count - 1, count, generator.randint(0, count)])
        expected[f"m{index}"] = format_match_line(matching, count, generator.choice([0.0, 1e-5, 1e-4, 2.5e-3, 1.0]))
    log = "".join(f"run/{name}/inference_comparison.log:{text}\n" for name, text in expected.items())
    assert get_match_lines(json.loads(run_tensorblame("suite", "-", "--json", "-", input=log).stdout)) == expected


MATCH_COUNTS = {
    "EfficientNet_b2_vaiq": (92, 1000),
    "gc_efficientnetv2_rw_t.agc_in1k": (377, 1000),
    "efficientnet-lite4-11-qdq": (997, 1000),
    "t5_Opset17": (1703898, 1703936),
    "model--whole": (64, 64),
}
LOG_TEXT = "Some notes on matching values with care\n" + "".join(
    f"{name}/inference_comparison.log:{format_match_line(*counts)}\n" for name, counts in MATCH_COUNTS.items()
)


@pytest.mark.parametrize(
    "text",
    [
        LOG_TEXT,
        "\ufeff" + LOG_TEXT.replace("\n", "\r\n"),
        LOG_TEXT.replace(" ", "\xa0"),
        LOG_TEXT.replace("\n", " "),
        LOG_TEXT.replace("]: ", "]:\n   ").replace("%\n", "%`\n- `"),
        LOG_TEXT + LOG_TEXT,
        LOG_TEXT.replace("\n", "\n\x1b[35m\x1b[K").replace("matching values", "\x1b[01;31mmatching values\x1b[m"),
    ],
    ids=["plain", "windows", "web page", "one line", "wrapped list", "twice", "coloured"],
)
def test_log_lines_are_grouped_by_model_family(text, tmp_path):
    (tmp_path / "notes.txt").write_text(text, newline="")
    report = run_suite(tmp_path, tmp_path / "notes.txt")
    assert get_match_lines(report) == {name: format_match_line(*counts) for name, counts in MATCH_COUNTS.items()}
    assert get_groups(report) == [
        (
            make_title_pattern("group_major_mismatch", label="efficientnet"),
            ["EfficientNet_b2_vaiq", "gc_efficientnetv2_rw_t.agc_in1k"],
        ),
        (make_title_pattern("group_minor_mismatch", label="efficientnet"), ["efficientnet-lite4-11-qdq"]),
        (make_title_pattern("group_minor_mismatch", label="t5"), ["t5_Opset17"]),
    ]
    assert [model["name"] for model in report["models"] if model["passed"]] == ["model--whole"]
    assert report["status"] == 3
    assert_has_diagnostic(report["diagnostics"]["notes"], "results_from_log_lines")


@pytest.mark.parametrize(
    ("text", "message"),
    [("\n" + format_match_line(3, 2), "line 2"), (format_match_line(1, 20)[:-9], "line 1"), ("", "no line")],
)
def test_invalid_log_is_rejected(text, message):
    process_result = run_tensorblame("suite", "-", input=text)
    assert process_result.returncode == 2, process_result.stderr
    assert message in process_result.stderr


def test_names_are_escaped_in_every_output_format(tmp_path):
    name = '=1+1,"<b>&`|\x1b[2J'
    write_onnx_test(tmp_path / "data" / name, build_chain("Sin"), np.cos(X))
    format_options = [
        part
        for output_format in ("markdown", "csv", "junit")
        for part in (f"--{output_format}", tmp_path / output_format)
    ]
    report = run_suite(tmp_path, tmp_path / "data", *format_options)
    displayed = name.replace("\x1b", "\\x1b")
    assert report["groups"][0]["models"] == [name]
    assert "\x1b" not in report["text"]
    (row,) = csv.DictReader((tmp_path / "csv").read_text().splitlines())
    assert (row["name"], row["verdict"], row["line"]) == ("'" + displayed, "defect", get_match_lines(report)[name])
    (case,) = ElementTree.parse(tmp_path / "junit").iter("testcase")
    assert (case.get("name"), case.find("failure").get("message")) == (displayed, "Sin")
    assert f"`{get_match_lines(report)[name]}`" in (tmp_path / "markdown").read_text()


def test_markdown_fits_github_issue_size_limit():
    names = ("".join(random.Random(index).choices("abcdefgh", k=12)) for index in range(3000))
    log = "".join(f"{name}: {format_match_line(1, 2)}\n" for name in names)
    text = run_tensorblame("suite", "-", "--markdown", "-", input=log).stdout
    assert 50_000 < len(text) < 65_536
    assert "Omitted to fit the length limit" in text
