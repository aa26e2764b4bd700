"""`--accept` suppresses the failure status of listed findings only."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
from support.assertions import DiagnosticPattern, assert_has_diagnostic
from support.harness import run_diff, run_for_report, run_model, run_tensorblame, save_model
from support.networks import TOKENS, Builder, build_transformer

GELU_FAULTS = [("gelu", 0), ("gelu", 2)]
GELU_ENTRY = {"op_type": "Gelu", "reason": "The device has only the tanh form."}


def write_accept_file(directory, *entries):
    (directory / "accept.json").write_text(json.dumps({"accepted": entries}))
    return "--accept", directory / "accept.json"


def diff_with_faults(directory, faults, *options):
    return run_diff(directory, build_transformer(), build_transformer(faults=faults), TOKENS, *options)


def test_accepted_finding_is_reported_and_passes(tmp_path):
    report = diff_with_faults(
        tmp_path, GELU_FAULTS, *write_accept_file(tmp_path, GELU_ENTRY), "--junit", tmp_path / "out.xml"
    )
    assert (report["verdict"], report["status"], report["stale_acceptances"]) == ("defect", 0, [])
    assert [finding["accepted"] for finding in report["findings"]] == [GELU_ENTRY["reason"]]
    assert f"Accepted: {GELU_ENTRY['reason']}" in report["text"]
    totals = ElementTree.parse(tmp_path / "out.xml").find("testsuite").attrib
    assert (totals["tests"], totals["failures"], totals["skipped"]) == ("2", "0", "1")


@pytest.mark.parametrize(
    ("entries", "status", "rejection_reasons", "stale_entry_numbers"),
    [
        ([{"node": "gelu*", "cause": "graph", "max_damage": 0.01}], 0, [], []),
        ([{"node": "gelu0"}, {"node": "gelu2"}], 0, [], []),
        ([{"node": "gelu0"}], 1, [DiagnosticPattern("location_not_accepted", node="gelu2")], []),
        (
            [{"node": "gelu*", "max_damage": 1e-5}],
            1,
            [DiagnosticPattern("acceptance_limit_exceeded", entry_number=1, max_output_error=1e-5)],
            [],
        ),
        ([{"node": "gelu*", "cause": "weights"}], 1, [], [1]),
        ([{"node": "gelu*"}, {"op_type": "Softmax"}], 0, [], [2]),
    ],
)
def test_every_location_must_match_within_limit(tmp_path, entries, status, rejection_reasons, stale_entry_numbers):
    report = diff_with_faults(
        tmp_path, GELU_FAULTS, *write_accept_file(tmp_path, *(entry | {"reason": "known"} for entry in entries))
    )
    assert report["status"] == status
    assert report["diagnostics"]["notes"] == [
        DiagnosticPattern("finding_not_accepted", op_type="Gelu", reason=[reason]) for reason in rejection_reasons
    ]
    assert report["diagnostics"]["stale_acceptances"] == [
        DiagnosticPattern("stale_acceptance", entry_number=number) for number in stale_entry_numbers
    ]
    text = " ".join(report["text"].split())
    assert ("so the run passes" in text) == (status == 0)
    assert [message for message in report["notes"] + report["stale_acceptances"] if message not in text] == []


def test_unlisted_finding_or_failed_gate_fails(tmp_path):
    report = diff_with_faults(
        tmp_path, [*GELU_FAULTS, ("axis", 1)], *write_accept_file(tmp_path, {"op_type": "Softmax", "reason": "known"})
    )
    assert report["status"] == 1
    assert [(finding["op_type"], finding["accepted"]) for finding in report["findings"]] == [
        ("Gelu", None),
        ("Softmax", "known"),
    ]
    assert (
        diff_with_faults(tmp_path, GELU_FAULTS, *write_accept_file(tmp_path, GELU_ENTRY), "--atol", 1e-7)["status"] == 1
    )


def test_accepted_defect_does_not_mask_precision_loss(tmp_path):
    def build_model(dtype, approximation):
        builder = Builder(dtype)
        underflowing_product = builder.Mul(
            builder.Mul(builder.Gelu(builder.input("x", [32, 32]), approximate=approximation), 1e-4), 1e-4
        )
        return builder.model(y=builder.Mul(builder.Mul(underflowing_product, 1e4), 1e4))

    report = run_diff(
        tmp_path,
        build_model(np.float32, "none"),
        build_model(np.float16, "tanh"),
        None,
        *write_accept_file(tmp_path, GELU_ENTRY),
    )
    assert report["status"] != 0
    assert_has_diagnostic(report["diagnostics"]["unchecked"][0], "unaccepted_output_error", output="y")


def test_accept_file_allows_bom_comments_and_crlf(tmp_path):
    np.savez(tmp_path / "trace.npz", **run_model(tmp_path, build_transformer(faults=[("axis", 1)]), TOKENS, "--all"))
    text = '\ufeff// ours\n{"schema_version": 1, "accepted": [\n{"node": "softmax1", "reason": "Bug 12"}\n]}\n'
    (tmp_path / "accept.json").write_text(text, newline="\r\n")
    options = "--trace", tmp_path / "trace.npz", "--accept", tmp_path / "accept.json"
    report = run_for_report(
        tmp_path, "check", save_model(tmp_path, "m.onnx", build_transformer()), *options, inputs=TOKENS
    )
    assert (report["verdict"], report["status"]) == ("defect", 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gelu0", "line 1"),
        ("[]", "must have the form"),
        ('{"accepted": ["gelu0"]}', "entry 1: expected an object"),
        ('{"accepted": [{"nodes": "a", "reason": "b"}]}', 'did you mean "node"?'),
        ('{"accepted": [{"node": "a", "node": "c", "reason": "b"}]}', "given twice"),
        ('{"accepted": [{"node": "", "op_type": "Add", "reason": "b"}]}', '"node" must be a non-empty string'),
        ('{"accepted": [{"reason": "b"}]}', 'one of "node", "op_type" or "scope" is required'),
        ('{"accepted": [{"node": "a"}]}', '"reason" is required'),
        ('{"accepted": [{"node": "a", "reason": "b", "max_damage": "5%"}]}', "0.05 for 5%"),
        ('{"accepted": [{"node": "a", "reason": "b", "cause": "defect"}]}', "must be graph, weights"),
        ('{"schema_version": 2, "accepted": []}', "later release"),
    ],
)
def test_invalid_accept_file_is_rejected(tmp_path, text, message):
    (tmp_path / "accept.json").write_text(text)
    process_result = run_tensorblame(
        "check", save_model(tmp_path, "m.onnx", build_transformer(layers=1)), "--accept", tmp_path / "accept.json"
    )
    assert (process_result.returncode, process_result.stdout) == (2, "")
    assert "accept.json: " in process_result.stderr
    assert message in process_result.stderr
