"""The diagnostic codes that src declares, their message templates, and the assertions that match them."""

import re
from collections import Counter

import pytest
from support.assertions import DiagnosticPattern, assert_has_diagnostic, assert_no_diagnostic, list_diagnostic_specs
from support.harness import ROOT

OVERFLOW = {
    "code": "overflow",
    "fields": {"subject": [{"code": "node_input", "fields": {"tensor": "x"}}], "dtype": "float16"},
}


def read_sources(pattern):
    return "".join(path.read_text() for path in sorted(ROOT.glob(pattern)))


def test_every_code_has_exactly_one_message_template():
    specs = list_diagnostic_specs()
    assert len(specs) == read_sources("src/**/diagnostics.h").count("DiagnosticSpec<") > 0
    assert [code for code, count in Counter(code for _, code, _ in specs).items() if count > 1] == []
    template_counts = Counter(re.findall(r'\{(k\w+),\s*"', read_sources("src/report/messages/*_messages.cpp")))
    assert dict(template_counts) == {constant_name: 1 for constant_name, _, _ in specs}


def test_assertions_match_nested_diagnostics_by_field():
    assert_has_diagnostic({"summary": [OVERFLOW]}, "node_input", tensor="x")
    assert_has_diagnostic([OVERFLOW], "overflow", subject=[DiagnosticPattern("node_input")])
    assert_no_diagnostic([OVERFLOW], "overflow", subject=[DiagnosticPattern("node_input", tensor="y")])
    with pytest.raises(AssertionError, match="bfloat16.* in .*float16"):
        assert_has_diagnostic([OVERFLOW], "overflow", dtype="bfloat16")
    with pytest.raises(AssertionError, match="expected no node_input"):
        assert_no_diagnostic([OVERFLOW], "node_input")


@pytest.mark.parametrize("assertion", [assert_has_diagnostic, assert_no_diagnostic])
def test_assertions_reject_undeclared_codes_and_fields(assertion):
    with pytest.raises(ValueError, match="'overflows' is not declared"):
        assertion([OVERFLOW], "overflows")
    with pytest.raises(ValueError, match=r"got \['data_type'\]"):
        assertion([OVERFLOW], "overflow", data_type="float16")
