"""Assertions on JSON reports and their diagnostics."""

import functools
import json
import re

from support.harness import ROOT

SPEC_DECLARATION = re.compile(r"inline constexpr DiagnosticSpec<[^>]*>\s+(\w+)\{([^}]*)\};")


@functools.cache
def list_diagnostic_specs():
    """Returns (C++ constant name, code, field names) for each declaration in src/**/diagnostics.h."""
    specs = []
    for header in sorted(ROOT.glob("src/**/diagnostics.h")):
        for constant_name, arguments in SPEC_DECLARATION.findall(header.read_text()):
            code, *field_names = re.findall(r'"(\w+)"', arguments)
            specs.append((constant_name, code, field_names))
    return specs


class DiagnosticPattern:
    """Equals each JSON diagnostic that has `code` and the specified `fields`. Other fields may have any value.

    The value of a field with nested diagnostics is a list of patterns. Raises ValueError if `code` or a field name is
    not declared, so that a negative assertion cannot pass because of a misspelt or removed name.
    """

    def __init__(self, code, /, **fields):
        declared_fields = {spec_code: field_names for _, spec_code, field_names in list_diagnostic_specs()}
        if code not in declared_fields:
            raise ValueError(f"code {code!r} is not declared in src/**/diagnostics.h")
        if unknown_fields := fields.keys() - declared_fields[code]:
            raise ValueError(f"code {code!r} has fields {declared_fields[code]}, got {sorted(unknown_fields)}")
        self.code, self.fields = code, fields

    def __eq__(self, diagnostic):
        return diagnostic["code"] == self.code and all(
            value == diagnostic["fields"][name] for name, value in self.fields.items()
        )

    def __repr__(self):
        return f"{self.code}({', '.join(f'{name}={value!r}' for name, value in self.fields.items())})"


class Containing:
    """Equals each string or list that contains all `parts`, as substrings or elements."""

    def __init__(self, *parts):
        self.parts = parts

    def __eq__(self, value):
        return all(part in value for part in self.parts)

    def __repr__(self):
        return f"Containing({', '.join(map(repr, self.parts))})"


def flatten_diagnostics(diagnostics):
    """Returns all diagnostics, including nested ones, in a diagnostic, a list of them or a "diagnostics" object."""
    if isinstance(diagnostics, list):
        return [diagnostic for element in diagnostics for diagnostic in flatten_diagnostics(element)]
    if not isinstance(diagnostics, dict):
        return []
    if "fields" in diagnostics:
        return [diagnostics, *flatten_diagnostics(diagnostics["fields"])]
    return flatten_diagnostics(list(diagnostics.values()))


def list_codes(diagnostics):
    return [diagnostic["code"] for diagnostic in diagnostics]


def assert_has_match(diagnostics, pattern):
    __tracebackhide__ = True
    if pattern not in flatten_diagnostics(diagnostics):
        raise AssertionError(f"expected {pattern} in {json.dumps(diagnostics)}")


def assert_has_diagnostic(diagnostics, code, /, **fields):
    __tracebackhide__ = True
    assert_has_match(diagnostics, DiagnosticPattern(code, **fields))


def assert_no_diagnostic(diagnostics, code, /, **fields):
    __tracebackhide__ = True
    if (pattern := DiagnosticPattern(code, **fields)) in flatten_diagnostics(diagnostics):
        raise AssertionError(f"expected no {pattern} in {json.dumps(diagnostics)}")


def get_single_finding(report, verdict="defect"):
    assert report["verdict"] == verdict, report["text"]
    assert len(report["findings"]) == 1, report["text"]
    return report["findings"][0]


def get_single_defect(report):
    assert (report["verdict"], report["status"]) == ("defect", 1), report["text"]
    assert len(report["findings"]) == 1, report["text"]
    return report["findings"][0]
