"""docs/diagnostics.md lists the diagnostics that the sources declare."""

import json
import runpy

import pytest
from support.harness import ROOT, run_tensorblame


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(ROOT / "tools/list_diagnostics.py"))


def test_diagnostic_list_is_up_to_date(script):
    assert script["PAGE"].read_text() == script["generate_page"](), "run: python tools/list_diagnostics.py"


def test_row_is_generated_from_wrapped_declarations(script):
    (spec,) = script["parse_specs"](
        'inline constexpr DiagnosticSpec<Text, Integer> kMissingInput{\n    "missing_input", "node", "input_index"};'
    )
    templates = script["parse_templates"]('{kMissingInput,\n "Node \\"{node}\\" lacks "\n "input {input_index:,}."},')
    assert script["format_row"](spec, templates["kMissingInput"]) == (
        '| `missing_input` | `node`, `input_index` (integer) | Node "{node}" lacks input {input_index}. |'
    )


def test_reported_diagnostics_have_the_listed_fields(script):
    (finding,) = json.loads(run_tensorblame("demo", "--json", "-").stdout)["findings"]
    rows = [line.split(" | ") for line in script["PAGE"].read_text().splitlines() if line.startswith("| `")]
    fields_by_code = {row[0].strip("|` "): row[1].split("`")[1::2] for row in rows}
    for diagnostic in finding["diagnostics"]["summary"] + finding["diagnostics"]["evidence"]:
        assert list(diagnostic["fields"]) == fields_by_code[diagnostic["code"]]
