"""Classifies tensorblame's reports on the pairs of converted.py, and compares the totals with the targets."""

import re
from collections import Counter
from dataclasses import dataclass
from enum import Enum

import tool
from converted_pairs import Pair

MIN_TOP1_AGREEMENT = 0.8  # of a pair that `diff` passes
MIN_LOCATED_FRACTION = 0.97
MAX_NODE_RANK = 3  # the faulty node must be among this many leading nodes of the first finding
UNSUPPORTED_OPERATOR_CODES = ("unsupported", "unsupported_attribute")


class Outcome(Enum):
    CORRECT = "correct"
    LOCATED = "located"
    DETECTED_ONLY = "detected only"
    MISSED = "missed"
    UNSUPPORTED_OPERATOR = "unsupported operator"
    FALSE_DEFECT = "false defect"
    FALSE_PRECISION = "false precision"
    FALSE_PASS = "false pass"
    INCONCLUSIVE = "inconclusive"
    NO_VERDICT = "no verdict"  # a timeout, a crash or an input error


# One of these fails the benchmark, whether its pair is healthy or faulty.
FORBIDDEN_OUTCOMES = (
    Outcome.FALSE_DEFECT,
    Outcome.FALSE_PRECISION,
    Outcome.FALSE_PASS,
    Outcome.INCONCLUSIVE,
    Outcome.NO_VERDICT,
)


@dataclass(frozen=True)
class Result:
    split: str
    command: str
    has_fault: bool
    outcome: Outcome
    cpu_seconds: float


def _locate_fault(report: tool.Report, pair: Pair) -> tuple[Outcome, str]:
    """Returns the outcome, and the reason that the fault was not located.

    Converters rename and fuse nodes, so a finding also locates the faulty node if it has it as a reference node, or
    has its name with a suffix such as `_quant`. A further finding is valid only for a lossy converter's precision.
    """
    (faulty_node,) = pair.case.culprits
    name_pattern = re.compile(re.escape(faulty_node) + r"(_[A-Za-z].*)?")
    findings = []
    for finding in report["findings"]:
        nodes = finding["nodes"][:MAX_NODE_RANK]
        is_match = any(map(name_pattern.fullmatch, nodes + finding["reference_nodes"][:MAX_NODE_RANK]))
        findings.append(finding | {"nodes": [faulty_node] if is_match else nodes})
    failure = tool.validate_report(report | {"findings": findings}, pair.case)
    if failure is None and len(findings) > 1 and not pair.case.is_compressed:
        failure = f"also reports {', '.join(findings[1]['nodes'])}"
    if failure is None:
        return Outcome.LOCATED, ""
    return Outcome.DETECTED_ONLY if report["verdict"] == "defect" else Outcome.MISSED, failure


def classify_report(report: tool.Report, pair: Pair) -> tuple[Outcome, str]:
    """Returns the outcome, and the text that explains it."""
    verdict = report["verdict"]
    if verdict == "inconclusive":
        codes = {diagnostic["code"] for diagnostic in report["diagnostics"]["unchecked"]}
        codes.discard("output_not_computed")  # a consequence of another entry
        is_unsupported = bool(codes) and codes.issubset(UNSUPPORTED_OPERATOR_CODES)
        return Outcome.UNSUPPORTED_OPERATOR if is_unsupported else Outcome.INCONCLUSIVE, "; ".join(report["unchecked"])
    has_low_agreement = pair.top1_agreement is not None and pair.top1_agreement < MIN_TOP1_AGREEMENT
    # `check --runtime` gives no finding for the model's own quantisation error.
    if report["command"] == "diff" and verdict in ("identical", "rounding") and has_low_agreement:
        return Outcome.FALSE_PASS, ""
    if pair.case.culprits:
        return _locate_fault(report, pair)
    if tool.validate_report(report, pair.case) is not None:
        summary = "; ".join(finding["summary"] for finding in report["findings"][:1])
        return Outcome.FALSE_DEFECT if verdict == "defect" else Outcome.FALSE_PRECISION, summary
    return Outcome.CORRECT, ""


def print_totals(results: list[Result]) -> None:
    groups: dict[tuple[str, bool, str], list[Result]] = {}
    for result in results:
        groups.setdefault((result.split, result.has_fault, result.command), []).append(result)
    for (split, has_fault, command), group in sorted(groups.items()):
        outcome_counts = Counter(result.outcome for result in group)
        counts = ", ".join(
            f"{outcome_counts[outcome]} {outcome.value}" for outcome in Outcome if outcome_counts[outcome]
        )
        cpu_seconds = sum(result.cpu_seconds for result in group)
        pair_kind = "faulty" if has_fault else "healthy"
        print(f"- {split}, `{command}` on {len(group)} {pair_kind} pairs: {counts}; {cpu_seconds:.0f} CPU seconds")


def are_targets_met(results: list[Result]) -> bool:
    fault_outcomes = [result.outcome for result in results if result.has_fault]
    return fault_outcomes.count(Outcome.LOCATED) >= MIN_LOCATED_FRACTION * len(fault_outcomes) and not any(
        result.outcome in FORBIDDEN_OUTCOMES for result in results
    )
