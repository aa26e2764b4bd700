"""`report` renders every output format from stored JSON. tests/browser tests the HTML in a browser."""

import json
import re
from xml.etree import ElementTree

import pytest
from support.harness import get_report_validator, run_tensorblame
from support.reports import INJECTION_NAME, prepare_command_lines

VERDICT_FORMATS = ["html", "markdown", "junit"]
OUTPUT_FORMATS = {
    **dict.fromkeys(["defect", "rounding", "identical", "overflow", "trace"], VERDICT_FORMATS),
    **dict.fromkeys(["ops", "suite"], [*VERDICT_FORMATS, "csv"]),
    **dict.fromkeys(["fix", "rewrite", "inspect", "operators"], []),
    "compare": ["html", "markdown"],
}
ESCAPED_NAME = INJECTION_NAME.replace("\u202e", "")


@pytest.fixture(scope="module")
def command_lines(tmp_path_factory):
    return prepare_command_lines(tmp_path_factory.mktemp("reports"))


def make_output_options(directory, name, output_formats):
    return [
        argument
        for output_format in output_formats
        for argument in (f"--{output_format}", directory / f"{name}.{output_format}")
    ]


@pytest.mark.parametrize("kind", OUTPUT_FORMATS)
def test_report_renders_identical_output_from_json(command_lines, tmp_path, kind):
    output_formats = OUTPUT_FORMATS[kind]
    first = run_tensorblame(*command_lines[kind], *make_output_options(tmp_path, "first", ["json", *output_formats]))
    repeated = run_tensorblame(
        "report", tmp_path / "first.json", *make_output_options(tmp_path, "again", {"html", *output_formats})
    )
    assert (repeated.returncode, repeated.stderr, repeated.stdout) == (0, "", first.stdout)
    for output_format in output_formats:
        assert (tmp_path / f"again.{output_format}").read_bytes() == (tmp_path / f"first.{output_format}").read_bytes()
    page = (tmp_path / "again.html").read_text()
    assert "<img" not in page
    assert "<!--" not in page


def test_html_embeds_json_report(command_lines, tmp_path):
    page = run_tensorblame(*command_lines["defect"], "--html", "-").stdout
    embedded = json.loads(re.search(r'<script id="data" type="application/json">(.*?)</script>', page)[1])
    assert embedded["report"] == json.loads(run_tensorblame(*command_lines["defect"], "--json", "-").stdout)
    assert "Chart.js Contributors" in page
    assert "Permission is hereby granted" in page


def test_markdown_starts_with_verdict_and_escapes_names(command_lines):
    process_result = run_tensorblame(*command_lines["defect"], "--markdown", "-")
    assert process_result.returncode == 1
    assert process_result.stdout.startswith('## defect: output "logits\\</script>\\<img')
    assert '\n### 1. graph: Softmax "\\</script>' in process_result.stdout
    rows = [line for line in process_result.stdout.splitlines() if line.startswith("|")]
    assert [len(re.findall(r"(?<!\\)\|", row)) for row in rows] == [7, 7, 7]


@pytest.mark.parametrize(
    ("kind", "results"),
    [("defect", ["graph", "defect"]), ("overflow", ["precision"] * 2), ("rounding", ["rounding"]), ("identical", [])],
)
def test_junit_failures_match_exit_status(command_lines, kind, results):
    process_result = run_tensorblame(*command_lines[kind], "--junit", "-")
    suite = ElementTree.fromstring(process_result.stdout).find("testsuite")
    assert sorted(failure.get("type") for failure in suite.iter("failure")) == sorted(results)
    assert (int(suite.get("failures")), process_result.returncode) == (len(results), min(len(results), 1))
    assert len(results) < 2 or ESCAPED_NAME in suite[1].get("name")


def test_report_without_newer_fields_is_rendered(command_lines):
    first = run_tensorblame(*command_lines["defect"], "--json", "-").stdout
    newer_fields = {
        "profile",
        "profile_sample",
        "stale_acceptances",
        "error_map",
        "neighbourhood",
        "accepted",
        "headroom",
        "code",
        "diagnostics",
    }
    old_report = json.loads(
        first, object_hook=lambda fields: {key: fields[key] for key in fields.keys() - newer_fields}
    )
    assert (
        run_tensorblame("report", "-", input=json.dumps(old_report)).stdout
        == run_tensorblame(*command_lines["defect"]).stdout
    )


@pytest.mark.parametrize("kind", [kind for kind in OUTPUT_FORMATS if kind not in ("inspect", "operators")])
def test_report_without_diagnostics_is_rendered(command_lines, tmp_path, kind):
    """The released version wrote only text, with no "code" or "diagnostics" keys."""
    text_formats = [output_format for output_format in OUTPUT_FORMATS[kind] if output_format != "html"]
    first = run_tensorblame(*command_lines[kind], *make_output_options(tmp_path, "first", ["json", *text_formats]))
    report_json = (tmp_path / "first.json").read_text()
    released_report = json.loads(
        report_json,
        object_hook=lambda fields: {key: value for key, value in fields.items() if key not in ("code", "diagnostics")},
    )
    assert released_report != json.loads(report_json)
    get_report_validator()(released_report)
    (tmp_path / "released.json").write_text(json.dumps(released_report))

    repeated = run_tensorblame(
        "report", tmp_path / "released.json", *make_output_options(tmp_path, "again", ["html", *text_formats])
    )
    assert (repeated.returncode, repeated.stderr, repeated.stdout) == (0, "", first.stdout)
    for output_format in text_formats:
        assert (tmp_path / f"again.{output_format}").read_bytes() == (tmp_path / f"first.{output_format}").read_bytes()
    assert (tmp_path / "again.html").read_text().lower().startswith("<!doctype html>")


@pytest.mark.parametrize(
    ("transform", "options", "message"),
    [
        (lambda text: text[:200], [], "this is not JSON"),
        (lambda text: "[1, 2]", [], "not a tensorblame report"),
        (lambda text: "[" * 100_000 + "]" * 100_000, [], "nested deeper than"),
        (lambda text: text.replace('"schema_version": 1', '"schema_version": 2'), [], "later release"),
        (lambda text: text.replace('"verdict"', '"mood"'), [], "malformed report: key 'verdict' not found"),
        (lambda text: text, ["--csv", "out.csv"], "a diff report does not support csv output"),
        (lambda text: text, ["--junit", "stored.json"], "one of the inputs"),
    ],
)
def test_invalid_report_is_rejected_without_output(command_lines, tmp_path, transform, options, message):
    (tmp_path / "stored.json").write_text(transform(run_tensorblame(*command_lines["identical"], "--json", "-").stdout))
    process_result = run_tensorblame("report", "stored.json", "--html", "out.html", *options, cwd=tmp_path)
    assert (process_result.returncode, process_result.stdout) == (2, "")
    assert "stored.json: " in process_result.stderr
    assert message in process_result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["stored.json"]
